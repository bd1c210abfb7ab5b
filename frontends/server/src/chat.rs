//! The chat view: a session's events as cards, for the first page and for its stream alike.

use crate::{Server, feed::Batch, http::Request, stream, templates};
use anyhow::Result;
use futures_util::StreamExt;
use minijinja::{Value, context};
use serde::Serialize;
use std::{path::Path, sync::Arc};
use troupe::{
    Delivery, Project, State,
    event::{Choices, Event, Record, start_of},
    ids::{CallId, Seq, SessionId},
    model::Image,
    policy::Mode,
    task::OrTrace,
};
use troupe_views::{
    describe_usage,
    transcript::{EntryKind, call_diff, entry},
};
use warp::reply::Response;

/// Older cards are a link away, so that a long session opens at once.
const FIRST_CARDS: usize = 300;
const RUNNING: &str = "running";

/// One item of a chat, as `card.html` draws it.
#[derive(Serialize)]
struct Card {
    kind: &'static str,
    text: String,
    /// The id of the element that a later card goes into, or takes away.
    id: Option<String>,
    diff: Option<String>,
    /// The page of a script's agents.
    team: Option<SessionId>,
    images: Vec<String>,
    result: Option<Box<Card>>,
}

impl Card {
    fn new(kind: &'static str, text: String) -> Self {
        Self {
            kind,
            text,
            id: None,
            diff: None,
            team: None,
            images: Vec::new(),
            result: None,
        }
    }

    /// The card that shows an event, if any does.
    fn of(event: &Event) -> Option<Self> {
        if let Event::Queued(message) = event {
            if message.delivery == Delivery::Note {
                return None;
            }
            return Some(Self {
                id: Some(format!("queued-{}", message.id)),
                images: message.images.iter().map(Image::data_url).collect(),
                ..Self::new("queued", message.text.to_string())
            });
        }
        let entry = entry(event)?;
        let called = match event {
            Event::Call(call) => Some((call, None)),
            Event::ScriptCall(inner) => Some((&inner.call, inner.team.clone())),
            _ => None,
        };
        if let Some((call, team)) = called {
            return Some(Self {
                team,
                id: Some(call_element(&call.id)),
                diff: call_diff(call),
                ..Self::new("call", entry.text)
            });
        }
        let kind = match entry.kind {
            EntryKind::User => "user",
            EntryKind::Assistant => "assistant",
            EntryKind::Code => "code",
            EntryKind::Result => "result",
            EntryKind::Failure => "failure",
            EntryKind::Context => "context",
            EntryKind::Warning => "warning",
            EntryKind::Status | EntryKind::Call => "status",
        };
        Some(Self::new(kind, entry.text))
    }
}

fn call_element(id: &CallId) -> String {
    format!("call-{id}")
}

/// The id of the call's card that an event's own card goes into.
fn parent_element(event: &Event) -> Option<String> {
    event.result().map(|result| call_element(&result.call_id))
}

/// The id of the queued message's card that an event takes away.
fn dequeued_element(event: &Event) -> Option<String> {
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

/// A session's cards, with each result inside its call.
fn cards(records: &[Record]) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for Record { event, .. } in records {
        let dequeued = dequeued_element(event)
            .and_then(|id| position_of(&cards, &id))
            .map(|position| cards.remove(position));
        let Some(mut card) = Card::of(event) else {
            continue;
        };
        if let Some(dequeued) = dequeued {
            card.images.extend(dequeued.images);
        }
        let Some(parent) = parent_element(event) else {
            cards.push(card);
            continue;
        };
        if let Some(position) = position_of(&cards, &parent) {
            cards[position].result = Some(Box::new(card));
        }
    }
    cards
}

fn position_of(cards: &[Card], id: &str) -> Option<usize> {
    cards
        .iter()
        .rposition(|card| card.id.as_deref() == Some(id))
}

/// Where the latest reply began. Streamed text is on no card, so a page's stream is read from here.
fn reply_start(records: &[Record]) -> Seq {
    records
        .iter()
        .rfind(|record| matches!(record.event, Event::Request(_)))
        .map_or(0, |record| record.seq)
}

/// The modes that the composer offers, each with its limit of steps.
fn mode_options(project: &Project) -> Vec<Value> {
    let modes = &project.config().settings.modes;
    Mode::ALL
        .iter()
        .map(|mode| context! { name => mode, steps => modes.policy(*mode).max_steps })
        .collect()
}

impl Server {
    /// What `chat.html` shows of a session, or with none, of a new one.
    pub(super) async fn chat_view(
        &self,
        session: Option<SessionId>,
        request: &Request,
    ) -> Result<Value> {
        let records = match &session {
            Some(session) => self.troupe.records(session).await?,
            None => Vec::new(),
        };
        let mut cards = cards(&records);
        let older = if request.query.contains_key("all") {
            0
        } else {
            cards.len().saturating_sub(FIRST_CARDS)
        };
        let state = State::fold(&records);
        let cwd = start_of(&records).map_or(&self.cwd, |start| &start.cwd);
        let project = self.project_of_session(cwd, &state.choices).await?;
        let config = project.config();
        let mode = project.mode(session.is_some().then_some(&state))?;
        let status = match &session {
            Some(session) => self.session_status(session, &records).await?,
            None => None,
        };
        let knowledge = self.troupe.knowledge_bases().await;
        let knowledge = knowledge
            .or_trace("listing the knowledge bases")
            .unwrap_or_default();
        Ok(context! {
            session,
            title => state.start.as_ref().map(|start| &start.title),
            parent => state.start.as_ref().and_then(|start| start.parent.as_ref()),
            cwd,
            status,
            usage => describe_usage(&state.usage),
            warnings => config.warnings,
            cards => cards.split_off(older),
            older,
            from => records.len(),
            reply => reply_start(&records),
            modes => mode_options(&project),
            mode,
            models => config.known_models(),
            model => state.choices.model,
            presets => config.settings.presets.keys().collect::<Vec<_>>(),
            preset => config.settings.preset,
            bases => knowledge.bases,
            selected => state.bases,
        })
    }

    /// A session's folder, with the settings of the session's profile.
    async fn project_of_session(&self, cwd: &Path, choices: &Choices) -> Result<Project> {
        let mut options = self.options.clone();
        options.choices.profile = choices.profile.clone().or(options.choices.profile);
        // A session whose folder is gone can still be read.
        let folder = if cwd.is_dir() {
            cwd
        } else {
            self.cwd.as_path()
        };
        Ok(self.troupe.project(folder, options).await?)
    }

    async fn session_status(
        &self,
        session: &SessionId,
        records: &[Record],
    ) -> Result<Option<&'static str>> {
        let info = self.troupe.run_info(&session.run()).await?;
        // A run stays live for a moment after its turn ends, and the stream will not say that end again.
        let ended = records
            .iter()
            .rev()
            .find_map(|record| status_after(&record.event))
            .filter(|last| *last != RUNNING);
        Ok(ended.or(info.map(|info| info.status.as_str())))
    }

    /// The server-sent events that keep an open chat page up to date.
    pub(super) fn chat_stream(self: &Arc<Self>, session: SessionId, request: &Request) -> Response {
        let reply_start = request.param("reply").parse().unwrap_or(0);
        let mut patcher = Patcher {
            server: self.clone(),
            lang: templates::language(request),
            from: stream::first_wanted(request),
            draft: None,
        };
        let batches = self.feeds.follow(&self.troupe, session, reply_start);
        stream::reply(batches.map(move |batch| patcher.frames(&batch)))
    }
}

/// One change to the page, which `app.js` applies.
#[derive(Default, Serialize)]
struct Patch {
    html: String,
    into: Option<String>,
    remove: Option<String>,
    /// The reply that is being written, whole.
    live: Option<String>,
    status: Option<&'static str>,
}

/// Turns a session's events into patches for one open page.
struct Patcher {
    server: Arc<Server>,
    lang: &'static str,
    /// The page already has the cards of the events before this one.
    from: Seq,
    /// The text so far of the reply that is being written.
    draft: Option<String>,
}

impl Patcher {
    fn frames(&mut self, batch: &Batch) -> String {
        let mut frames = String::new();
        for Record { seq, event, .. } in &batch.records {
            self.update_draft(event);
            if *seq >= self.from
                && let Some(patch) = self.event_patch(event)
            {
                frames += &stream::frame(Some(*seq), &patch);
            }
        }
        // A chunk gives no id, so that a browser that reconnects is sent the whole of the reply again.
        frames + &stream::frame(None, &self.draft_patch())
    }

    fn update_draft(&mut self, event: &Event) {
        match event {
            Event::Chunk(chunk) => self.draft.get_or_insert_default().push_str(&chunk.text),
            Event::Request(_) | Event::Retry(_) => self.draft = Some(String::new()),
            Event::Assistant(_) | Event::TurnEnd(_) => self.draft = None,
            _ => {}
        }
    }

    /// What an event changes in the cards and the status, if anything.
    fn event_patch(&self, event: &Event) -> Option<Patch> {
        let html = Card::of(event).map(|card| self.render(card));
        let patch = Patch {
            html: html.unwrap_or_default(),
            into: parent_element(event),
            remove: dequeued_element(event),
            live: None,
            status: status_after(event),
        };
        if patch.html.is_empty() && patch.status.is_none() && patch.remove.is_none() {
            return None;
        }
        Some(patch)
    }

    fn draft_patch(&self) -> Patch {
        let html = match self.draft.as_deref() {
            None => String::new(),
            Some("") => self.render(Card::new("thinking", String::new())),
            Some(text) => self.render(Card::new("assistant", text.to_owned())),
        };
        Patch {
            live: Some(html),
            ..Patch::default()
        }
    }

    fn render(&self, card: Card) -> String {
        self.server
            .templates
            .get_template("card.html")
            .and_then(|template| template.render(context! { card, lang => self.lang }))
            .or_trace("drawing a card")
            .unwrap_or_default()
    }
}
