//! The chat view: a session's events as cards, for the first page and for its stream alike.

use super::{Request, Server, stream};
use crate::views::{
    self,
    transcript::{Kind, call_diff, entry},
};
use anyhow::Result;
use futures_util::StreamExt;
use minijinja::{Value, context};
use serde::Serialize;
use std::sync::Arc;
use troupe_core::{
    event::{Choices, Event, Record},
    ids::{CallId, Seq, SessionId},
    policy::Mode,
    session::{Delivery, State},
};
use warp::reply::Response;

/// Older cards are a link away, so that a long session opens at once.
const FIRST_CARDS: usize = 300;
const RUNNING: &str = "running";

#[derive(Serialize)]
struct Card {
    kind: &'static str,
    text: String,
    /// The id of the element that a later card goes into, or takes away.
    id: Option<String>,
    diff: Option<String>,
    images: Vec<String>,
    result: Option<Box<Card>>,
}

/// One change to the page.
#[derive(Default, Serialize)]
struct Patch {
    html: String,
    into: Option<String>,
    remove: Option<String>,
    /// The reply that is being written, whole.
    live: Option<String>,
    status: Option<&'static str>,
}

fn call_element(id: &CallId) -> String {
    format!("call-{id}")
}

fn card(event: &Event) -> Option<Card> {
    let plain = |kind, text: String| Card {
        kind,
        text,
        id: None,
        diff: None,
        images: Vec::new(),
        result: None,
    };
    if let Event::Queued(message) = event {
        let images = message
            .images
            .iter()
            .map(troupe_core::model::Image::data_url)
            .collect();
        return (message.delivery != Delivery::Note).then(|| Card {
            id: Some(format!("queued-{}", message.id)),
            images,
            ..plain("queued", message.text.to_string())
        });
    }
    let entry = entry(event)?;
    Some(match (event, entry.kind) {
        (Event::Call(call), _) => Card {
            id: Some(call_element(&call.id)),
            diff: call_diff(call),
            ..plain("call", entry.text)
        },
        (_, Kind::User) => plain("user", entry.text),
        (_, Kind::Assistant) => plain("assistant", entry.text),
        (_, Kind::Result) => plain("result", entry.text),
        (_, Kind::Failure) => plain("failure", entry.text),
        (_, Kind::Context) => plain("context", entry.text),
        (_, Kind::Warning) => plain("warning", entry.text),
        (_, Kind::Status | Kind::Call) => plain("status", entry.text),
    })
}

fn delivered(event: &Event) -> Option<String> {
    match event {
        Event::User(message) => Some(format!("queued-{}", message.id.as_ref()?)),
        Event::Dropped(dropped) => Some(format!("queued-{}", dropped.id)),
        _ => None,
    }
}

fn status_after(event: &Event) -> Option<&'static str> {
    match event {
        Event::TurnStart(_) | Event::TurnResume(_) => Some(RUNNING),
        Event::TurnEnd(end) => Some(end.outcome.as_str()),
        _ => None,
    }
}

fn cards(records: &[Record]) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for event in records.iter().map(|record| &record.event) {
        let queued = delivered(event)
            .and_then(|id| cards.iter().rposition(|card| card.id.as_ref() == Some(&id)))
            .map(|n| cards.remove(n));
        let Some(mut card) = card(event) else {
            continue;
        };
        card.images
            .extend(queued.into_iter().flat_map(|queued| queued.images));
        match event {
            Event::Result(result) => {
                let id = Some(call_element(&result.call_id));
                cards
                    .iter_mut()
                    .rev()
                    .find(|call| call.id == id)
                    .into_iter()
                    .zip([card])
                    .for_each(|(call, card)| call.result = Some(Box::new(card)));
            }
            _ => cards.push(card),
        }
    }
    cards
}

/// Streamed text is on no card, so a page's stream is read from where the latest reply began.
fn reply_start(records: &[Record]) -> Seq {
    records
        .iter()
        .rfind(|record| matches!(record.event, Event::Request(_)))
        .map_or(0, |record| record.seq)
}

impl Server {
    pub(super) async fn chat(
        &self,
        session: Option<SessionId>,
        request: &Request,
    ) -> Result<Value> {
        let records = match &session {
            Some(session) => self.app.records(session).await?,
            None => Vec::new(),
        };
        let (mut cards, state) = (cards(&records), State::fold(&records));
        let older = if request.query.contains_key("all") {
            0
        } else {
            cards.len().saturating_sub(FIRST_CARDS)
        };
        let cwd = views::start_of(&records).map_or(self.cwd.clone(), |start| start.cwd.clone());
        let config = self
            .app
            .config(
                &cwd,
                &Choices {
                    profile: state.choices.profile.clone(),
                    ..Choices::default()
                }
                .over(&self.choices),
            )
            .await?;
        let modes: Vec<_> = Mode::ALL
            .iter()
            .map(|mode| context! { name => mode, steps => config.settings.modes.policy(*mode).max_steps })
            .collect();
        let mode = state
            .choices
            .mode
            .or(state.policy.as_ref().map(|policy| policy.mode.into()))
            .unwrap_or(config.settings.mode);
        let info = session
            .as_ref()
            .and_then(|session| self.app.store.info(&session.run()));
        // A run stays live for a moment after its turn ends, and the stream will not say that end again.
        let ended = records
            .iter()
            .rev()
            .find_map(|record| status_after(&record.event))
            .filter(|last| *last != RUNNING);
        let status = ended.or(info.map(|info| info.status.as_str()));
        Ok(context! {
            title => state.start.as_ref().map(|start| &start.title), session, cwd, status, older, modes, mode,
            parent => state.start.as_ref().and_then(|start| start.parent.as_ref()),
            cards => cards.split_off(older), from => records.len(), reply => reply_start(&records),
            usage => views::describe_usage(&state.usage),
            models => config.known_models(), model => state.choices.model,
            presets => config.settings.presets.keys().collect::<Vec<_>>(), preset => config.settings.preset,
            bases => self.app.bases().map(|bases| bases.0).unwrap_or_default(), selected => state.bases,
            warnings => config.warnings,
        })
    }

    pub(super) fn chat_stream(self: &Arc<Self>, session: SessionId, request: &Request) -> Response {
        let from = stream::start_of(request);
        let first = request
            .query
            .get("reply")
            .and_then(|seq| seq.parse().ok())
            .unwrap_or(0);
        let (server, lang, mut writing) = (
            self.clone(),
            super::pages::language(request),
            None::<String>,
        );
        let render = move |card: Card| {
            server
                .templates
                .get_template("card.html")
                .and_then(|page| page.render(context! { card, lang }))
                .unwrap_or_default()
        };
        let patches = self
            .feeds
            .follow(&self.app.store, session, first)
            .map(move |batch| {
                let mut frames = String::new();
                for Record { seq, event, .. } in &batch.records {
                    match event {
                        Event::Chunk(chunk) => {
                            writing.get_or_insert_default().push_str(&chunk.text)
                        }
                        Event::Request(_) | Event::Retry(_) => writing = Some(String::new()),
                        Event::Assistant(_) | Event::TurnEnd(_) => writing = None,
                        _ => {}
                    }
                    if *seq < from {
                        continue;
                    }
                    let status = status_after(event);
                    let into = if let Event::Result(result) = event {
                        Some(call_element(&result.call_id))
                    } else {
                        None
                    };
                    let patch = Patch {
                        html: card(event).map(&render).unwrap_or_default(),
                        into,
                        remove: delivered(event),
                        live: None,
                        status,
                    };
                    // A chunk gives no id, so that a browser that reconnects is sent the whole of the reply again.
                    if !patch.html.is_empty() || patch.status.is_some() || patch.remove.is_some() {
                        frames += &stream::frame(Some(*seq), &patch);
                    }
                }
                let draft = |text: &String| Card {
                    kind: if text.is_empty() {
                        "thinking"
                    } else {
                        "assistant"
                    },
                    text: text.clone(),
                    id: None,
                    diff: None,
                    images: Vec::new(),
                    result: None,
                };
                let live = Patch {
                    live: Some(writing.as_ref().map(draft).map(&render).unwrap_or_default()),
                    ..Patch::default()
                };
                frames + &stream::frame(None, &live)
            });
        stream::reply(patches)
    }
}
