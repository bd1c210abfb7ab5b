//! The chat view: a session's events as cards, for the first page and for its stream alike.

use crate::{Server, http::Request, language::Language};
use anyhow::Result;
use minijinja::{Value, context};
use serde::Serialize;
use std::sync::Arc;
use troupe::{
    Delivery, Project, State,
    event::{Choices, Event, Record, start_of},
    ids::{CallId, MessageId, Seq, SessionId},
    model::Image,
    policy::Mode,
    store::RunStatus,
    task::OrTrace,
};
use troupe_views::transcript::{EntryKind, call_diff, entry};

/// Older cards are a link away, so that a long session opens at once.
const FIRST_CARDS: usize = 300;
const RUNNING: &str = "running";

/// One item of a chat, as `card.html` draws it.
#[derive(Default, Serialize)]
struct Card {
    kind: &'static str,
    text: String,
    /// The id of the element that a later card goes into, or takes away.
    id: Option<String>,
    diff: Option<String>,
    /// The page of a script's agents.
    team: Option<SessionId>,
    /// The session that the call started.
    child: Option<SessionId>,
    /// The turn whose changes it lists.
    turn: Option<u32>,
    /// The message that waits.
    message: Option<MessageId>,
    session: Option<SessionId>,
    /// A search has led here.
    is_match: bool,
    images: Vec<String>,
    result: Option<Box<Card>>,
}

impl Card {
    fn new(kind: &'static str, text: String) -> Self {
        Self {
            kind,
            text,
            ..Self::default()
        }
    }

    /// The card that shows an event, if any does.
    fn of(record: &Record) -> Option<Self> {
        let Record { event, session, .. } = record;
        if let Event::Dropped(dropped) = event {
            return Some(Self::new("dropped", dropped.reason.clone()));
        }
        if let Event::Queued(message) = event {
            if message.delivery == Delivery::Note {
                return None;
            }
            return Some(Self {
                id: Some(format!("queued-{}", message.id)),
                message: Some(message.id.clone()),
                session: Some(session.clone()),
                images: message.images.iter().map(Image::data_url).collect(),
                ..Self::new("queued", message.text.to_string())
            });
        }
        let entry = entry(event)?;
        let called = match event {
            Event::Call(call) => Some((call, None, record.seq.to_string())),
            Event::ScriptCall(inner) => {
                let place = inner.call.id.as_str().trim_start_matches("script_");
                Some((&inner.call, inner.team.clone(), place.into()))
            }
            _ => None,
        };
        if let Some((call, team, place)) = called {
            return Some(Self {
                team,
                child: (call.name == "delegate").then(|| session.child(place)),
                id: Some(call_element(&call.id)),
                diff: call_diff(call),
                ..Self::new("call", entry.text)
            });
        }
        let kind = match entry.kind {
            // These are not troupe's own words, and so are not translated.
            _ if matches!(event, Event::ScriptPrint(_) | Event::Todo(_)) => "printed",
            EntryKind::User => "user",
            EntryKind::Assistant => "assistant",
            EntryKind::Code => "code",
            EntryKind::Result => "result",
            EntryKind::Failure => "failure",
            EntryKind::Context => "context",
            EntryKind::Warning => "warning",
            EntryKind::Status | EntryKind::Call => "status",
        };
        let turn = match event {
            Event::Changes(changes) if session.is_root() => Some(changes.turn),
            _ => None,
        };
        Some(Self {
            turn,
            session: Some(session.clone()),
            ..Self::new(kind, entry.text)
        })
    }
}

fn call_element(id: &CallId) -> String {
    format!("call-{id}")
}

/// The id of the card that an event's own goes into: a call's, or that of a message which was never read.
fn parent_element(event: &Event) -> Option<String> {
    if let Event::Dropped(dropped) = event {
        return Some(format!("queued-{}", dropped.id));
    }
    event.result().map(|result| call_element(&result.call_id))
}

/// The id of the queued message's card that an event takes away.
fn dequeued_element(event: &Event) -> Option<String> {
    match event {
        Event::User(message) => Some(format!("queued-{}", message.id.as_ref()?)),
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

/// A session's cards, with each result inside its call. That of the event `found` is marked.
fn cards(records: &[Record], found: Option<Seq>) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for record in records {
        let event = &record.event;
        let dequeued = dequeued_element(event)
            .and_then(|id| position_of(&cards, &id))
            .map(|position| cards.remove(position));
        let Some(mut card) = Card::of(record) else {
            continue;
        };
        card.is_match = found == Some(record.seq);
        // What a fork has from before its start was its source's, and so are the children.
        if records
            .first()
            .is_some_and(|start| record.time < start.time)
        {
            card.child = None;
        }
        if let Some(dequeued) = dequeued {
            card.images.extend(dequeued.images);
        }
        let Some(parent) = parent_element(event) else {
            cards.push(card);
            continue;
        };
        if let Some(position) = position_of(&cards, &parent) {
            cards[position].is_match |= card.is_match;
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

/// The presets that a new session can take, each with the mode and the model that it would then have.
fn preset_options(project: &Project) -> Vec<Value> {
    let config = project.config();
    let chosen = &project.options().choices;
    let presets = config.settings.presets.keys();
    let presets = presets.filter_map(|name| config.preset(name).or_trace("reading a preset"));
    let options = presets.map(|preset| {
        context! {
            name => preset.name,
            mode => chosen.mode.or(preset.mode).unwrap_or(config.settings.mode),
            model => chosen.model.clone().or(preset.model),
        }
    });
    options.collect()
}

impl Server {
    /// What `chat.html` shows of a session, or with none, of a new one.
    pub(super) async fn chat_view(
        &self,
        session: Option<SessionId>,
        records: Vec<Record>,
        request: &Request,
    ) -> Result<Value> {
        let mut cards = cards(&records, request.param("at").parse().ok());
        let found = cards.iter().position(|card| card.is_match);
        let older = if request.query.contains_key("all") {
            0
        } else {
            cards
                .len()
                .saturating_sub(FIRST_CARDS)
                .min(found.unwrap_or(usize::MAX))
        };
        let state = State::fold(&records);
        let cwd = start_of(&records).map_or(&self.cwd, |start| &start.cwd);
        let project = self.project_of_session(&records).await?;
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
        let chosen = &project.options().choices;
        let preset = match &state.start {
            Some(start) => start.preset.clone().unwrap_or_default(),
            None => config.preset(chosen.preset.as_ref().unwrap_or(&config.settings.preset))?,
        };
        let runs = self.runs().await?;
        let forks = runs
            .iter()
            .filter(|run| session.is_some() && run.forked_from == session);
        let source = state
            .start
            .as_ref()
            .and_then(|start| start.forked_from.as_ref());
        let source_title = source.and_then(|source| {
            let id = source.run();
            runs.iter().find(|run| run.id == id).map(|run| &run.title)
        });
        Ok(context! {
            forks => forks.collect::<Vec<_>>(),
            source,
            source_title,
            session,
            title => state.start.as_ref().map(|start| &start.title),
            parent => state.start.as_ref().and_then(|start| start.parent.as_ref()),
            cwd,
            status,
            warnings => config.warnings,
            cards => cards.split_off(older),
            older,
            from => records.len(),
            reply => reply_start(&records),
            modes => mode_options(&project),
            mode,
            models => config.known_models(),
            model => state.choices.model.as_ref().or(chosen.model.as_ref()).filter(|_| session.is_some()),
            preset_model => preset.model,
            presets => preset_options(&project),
            preset => preset.name,
            bases => knowledge.bases,
            selected => state.bases,
        })
    }

    /// A session's folder, with the settings that the session has.
    pub(super) async fn project_of_session(&self, records: &[Record]) -> Result<Project> {
        let cwd = start_of(records).map_or(&self.cwd, |start| &start.cwd);
        let saved = records.iter().rev().find_map(|record| match &record.event {
            Event::Choices(choices) => Some(Choices {
                profile: choices.profile.clone(),
                settings: choices.settings.clone(),
                ..Choices::default()
            }),
            _ => None,
        });
        let mut options = self.options.clone();
        options.choices = options.choices.over(&saved.unwrap_or_default());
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
        if session.is_root()
            && info
                .as_ref()
                .is_some_and(|run| run.status == RunStatus::Interrupted)
        {
            return Ok(Some(RunStatus::Interrupted.as_str()));
        }
        // A run stays live for a moment after its turn ends, and the stream will not say that end again.
        let ended = records
            .iter()
            .rev()
            .find_map(|record| status_after(&record.event))
            .filter(|last| *last != RUNNING);
        Ok(ended.or(info.map(|info| info.status.as_str())))
    }
}

/// One change to the page, which `chat.js` applies.
#[derive(Default, Serialize)]
pub struct Patch {
    html: String,
    into: Option<String>,
    remove: Option<String>,
    /// The reply that is being written, whole.
    live: Option<String>,
    status: Option<&'static str>,
}

/// Turns a session's events into patches for one open page.
pub struct Patcher {
    server: Arc<Server>,
    lang: Language,
    /// The page already has the cards of the events before this one.
    from: Seq,
    /// The text so far of the reply that is being written.
    draft: Option<String>,
}

impl Patcher {
    pub fn new(server: Arc<Server>, lang: Language, from: Seq) -> Self {
        Self {
            server,
            lang,
            from,
            draft: None,
        }
    }

    pub fn patches(&mut self, records: &[Record]) -> Vec<Patch> {
        let mut patches = Vec::new();
        for record in records {
            self.update_draft(&record.event);
            if record.seq >= self.from {
                patches.extend(self.event_patch(record));
            }
        }
        patches.push(self.draft_patch());
        patches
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
    fn event_patch(&self, record: &Record) -> Option<Patch> {
        let event = &record.event;
        let html = Card::of(record).map(|card| self.render(card));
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
            .and_then(|template| {
                template.render(
                    context! { card, lang => self.lang, read_only => self.server.only.is_some() },
                )
            })
            .or_trace("drawing a card")
            .unwrap_or_default()
    }
}
