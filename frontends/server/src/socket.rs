//! The one WebSocket that keeps a page up to date. A browser allows only six event streams to one server.

use crate::{
    Server,
    chat::{Patch, Patcher},
    feed::Batch,
    http::Request,
    language::Language,
};
use anyhow::Result;
use futures_util::{SinkExt, StreamExt, stream};
use serde::Serialize;
use std::{sync::Arc, time::Duration};
use tokio::time::MissedTickBehavior;
use troupe::{
    ids::{PromptId, Seq, SessionId},
    store::RunStatus,
    task::OrTrace,
};
use warp::{
    Reply,
    reply::Response,
    ws::{Message, WebSocket, Ws},
};

/// How often the list of runs, and their prompts, are looked at.
const TICK: Duration = Duration::from_millis(250);
/// A page sends nothing.
const MAX_MESSAGE_BYTES: usize = 1024;

/// What `live.js` is told.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum News {
    /// The page's session has new events, before `next`.
    Events {
        patches: Vec<Patch>,
        next: Seq,
    },
    /// The list of runs has changed. `status` is that of the page's own run.
    Runs {
        status: Option<RunStatus>,
    },
    Prompts,
}

/// What a page has been told of.
struct OpenPage {
    server: Arc<Server>,
    session: Option<SessionId>,
    /// For a chat.
    patcher: Option<Patcher>,
    runs_version: Option<u64>,
    prompts: Option<Vec<PromptId>>,
}

impl Server {
    /// The query names the `session` that the page shows, and the event that it wants events `from`. A chat also names where
    /// its latest `reply` began.
    pub(super) async fn open_socket(
        self: Arc<Self>,
        socket: Ws,
        request: &Request,
    ) -> Result<Response> {
        let session = match request.param("session") {
            "" => None,
            typed => self
                .session(typed)
                .await
                .or_trace("finding a page's session"),
        };
        let from = request.param("from").parse().unwrap_or(0);
        let reply: Option<Seq> = request.param("reply").parse().ok();
        let page = OpenPage {
            patcher: reply.map(|_| Patcher::new(self.clone(), Language::of_page(request), from)),
            server: self,
            session,
            runs_version: None,
            prompts: None,
        };
        let socket = socket.max_message_size(MAX_MESSAGE_BYTES);
        let upgraded = socket.on_upgrade(move |socket| async move {
            page.serve(socket, reply.unwrap_or(from))
                .await
                .or_trace("updating a page");
        });
        Ok(upgraded.into_response())
    }
}

impl OpenPage {
    async fn serve(mut self, mut socket: WebSocket, from: Seq) -> Result<()> {
        let Server { feeds, troupe, .. } = &*self.server;
        let batches = self
            .session
            .clone()
            .map(|session| feeds.follow(troupe, session, from));
        let mut batches = stream::iter(batches).flatten().fuse().boxed();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let news = tokio::select! {
                Some(batch) = batches.next() => vec![self.news_of(&batch)],
                _ = ticks.tick() => self.look_around().await?,
                _ = socket.next() => return Ok(()),
            };
            for news in news {
                socket
                    .send(Message::text(serde_json::to_string(&news)?))
                    .await?;
            }
        }
    }

    fn news_of(&mut self, batch: &Batch) -> News {
        let patches = self
            .patcher
            .as_mut()
            .map(|patcher| patcher.patches(&batch.records));
        News::Events {
            patches: patches.unwrap_or_default(),
            next: batch.end(),
        }
    }

    async fn look_around(&mut self) -> Result<Vec<News>> {
        let mut news = Vec::new();
        let waiting = self.server.prompts().await?;
        let prompts: Vec<PromptId> = waiting.into_iter().map(|prompt| prompt.id).collect();
        if self.prompts.replace(prompts) != self.prompts {
            news.push(News::Prompts);
        }
        let version = self.server.run_list().await?.version;
        if self.runs_version.replace(version) != self.runs_version {
            let mut status = None;
            if let Some(session) = &self.session {
                let run = self.server.troupe.run_info(&session.run()).await?;
                status = run.map(|run| run.status);
            }
            news.push(News::Runs { status });
        }
        Ok(news)
    }
}
