//! The editor's sessions, and what each of its requests does to them.

use crate::{
    editor::Editor,
    feed::Feed,
    updates::{self, Translator},
};
use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{collections::HashMap, pin::pin};
use troupe::{
    CancellationToken, Options, Project, Session, Troupe,
    approval::Decision,
    event::{Choices, Limit, Outcome, TurnEnd, start_of},
    ids::{RunId, new_run_id},
    policy::ModeChoice,
};

/// The sessions that the editor has open.
pub struct Sessions {
    troupe: Troupe,
    /// From the command line.
    choices: Choices,
    tabs: Mutex<HashMap<RunId, Tab>>,
}

/// A session as the editor has it open.
#[derive(Clone)]
struct Tab {
    state: TabState,
    cancel: CancellationToken,
    /// The mode that the editor has picked since its last prompt.
    picked_mode: Option<ModeChoice>,
}

#[derive(Clone)]
enum TabState {
    /// Nothing has been said yet, so nothing is stored.
    Empty(Box<Project>),
    Started(StartedTab),
}

#[derive(Clone)]
struct StartedTab {
    session: Session,
    feed: Feed,
}

impl Sessions {
    pub fn new(troupe: Troupe, choices: Choices) -> Self {
        Self {
            troupe,
            choices,
            tabs: Mutex::default(),
        }
    }

    fn find(&self, request: &Value) -> Result<(RunId, Tab)> {
        let id = RunId::new(request["sessionId"].as_str().unwrap_or_default());
        let tab = self.tabs.lock().get(&id).cloned();
        Ok((id, tab.context("there is no such session; load it first")?))
    }

    fn set_state(&self, id: &RunId, state: TabState) {
        let mut tabs = self.tabs.lock();
        if let Some(tab) = tabs.get_mut(id) {
            tab.state = state;
            return;
        }
        let tab = Tab {
            state,
            cancel: CancellationToken::new(),
            picked_mode: None,
        };
        tabs.insert(id.clone(), tab);
    }

    fn set_started(&self, session: Session, editor: &Editor) -> StartedTab {
        let translator = Translator::live(self.troupe.clone(), session.cwd());
        let feed = Feed::start(session.events(), translator, editor.clone());
        let started = StartedTab { session, feed };
        self.set_state(started.session.run_id(), TabState::Started(started.clone()));
        started
    }

    fn options_for(&self, request: &Value) -> Options {
        let of_editor = Choices {
            settings: updates::server_settings(&request["mcpServers"]),
            ..Choices::default()
        };
        Options::from(of_editor.over(&self.choices)).attended(true)
    }

    pub fn cancel(&self, request: &Value) {
        if let Ok((_, tab)) = self.find(request) {
            tab.cancel.cancel();
        }
    }

    /// Called for each request in the order of arrival, which their own tasks do not keep. A cancel that
    /// came before a prompt is not meant for it, and a mode that came before it is.
    pub fn note_arrival(&self, request: &Value) {
        let id = RunId::new(request["sessionId"].as_str().unwrap_or_default());
        let mut tabs = self.tabs.lock();
        let Some(tab) = tabs.get_mut(&id) else {
            return;
        };
        if request.get("prompt").is_some() && tab.cancel.is_cancelled() {
            tab.cancel = CancellationToken::new();
        }
        if let Ok(mode) = mode_in(request) {
            tab.picked_mode = Some(mode);
        }
    }

    fn forget_picked_mode(&self, id: &RunId, applied: Option<ModeChoice>) {
        if let Some(tab) = self.tabs.lock().get_mut(id)
            && tab.picked_mode == applied
        {
            tab.picked_mode = None;
        }
    }

    /// Closes every session, and then gives the first failure.
    pub async fn close_all(&self) -> Result<()> {
        let tabs = std::mem::take(&mut *self.tabs.lock());
        let mut sessions: Vec<Session> = Vec::new();
        for tab in tabs.into_values() {
            if let TabState::Started(StartedTab { session, .. }) = tab.state {
                // None may go on working while another is being closed.
                session.cancel();
                sessions.push(session);
            }
        }
        let mut failure = None;
        for session in sessions {
            let closed = session.close().await;
            failure = failure.or(closed.err());
        }
        match failure {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }

    pub async fn initialize(&self, _: Value, _: &Editor) -> Result<Value> {
        Ok(json!({
            "protocolVersion": 1,
            "agentCapabilities": {
                "loadSession": true,
                "promptCapabilities": { "image": true, "embeddedContext": true },
                "mcpCapabilities": { "http": true, "sse": true },
            },
            "agentInfo": { "name": "troupe", "version": env!("CARGO_PKG_VERSION") },
        }))
    }

    pub async fn create(&self, request: Value, _: &Editor) -> Result<Value> {
        let cwd = request["cwd"].as_str().unwrap_or_default();
        let project = self.troupe.project(cwd, self.options_for(&request)).await?;
        project.check().await?;
        let modes = updates::modes(project.mode(None)?);
        let id = new_run_id();
        self.set_state(&id, TabState::Empty(Box::new(project)));
        Ok(json!({ "sessionId": id, "modes": modes }))
    }

    pub async fn load(&self, request: Value, editor: &Editor) -> Result<Value> {
        let typed = request["sessionId"].as_str().unwrap_or_default();
        let id = self.troupe.resolve(typed).await?.run();
        let records = self.troupe.records(&id.root()).await?;
        let start = start_of(&records).context("the session never started")?;
        let mut translator = Translator::replaying(self.troupe.clone(), &start.cwd);
        for record in &records {
            for update in translator.updates(&record.event) {
                editor.notify(&id, update).await;
            }
        }
        let known = self.tabs.lock().get(&id).map(|tab| tab.state.clone());
        let session = match known {
            Some(TabState::Started(started)) => started.session,
            _ => {
                let opened = self.troupe.open_session(&id, self.options_for(&request));
                let started = self.set_started(opened.await?, editor);
                started.feed.catch_up().await;
                started.session
            }
        };
        Ok(json!({ "modes": updates::modes(session.mode().await?) }))
    }

    pub async fn set_mode(&self, request: Value, _: &Editor) -> Result<Value> {
        let (_, tab) = self.find(&request)?;
        let mode = mode_in(&request)?;
        if let TabState::Started(started) = tab.state {
            started.session.choose(choice_of(Some(mode))).await?;
        }
        Ok(json!({}))
    }

    pub async fn prompt(&self, request: Value, editor: &Editor) -> Result<Value> {
        let (id, tab) = self.find(&request)?;
        let message = updates::message(&request["prompt"])?;
        let picked = choice_of(tab.picked_mode);
        let started = match tab.state {
            TabState::Started(started) => {
                if let Some(mode) = tab.picked_mode
                    && started.session.mode().await? != mode
                {
                    started.session.choose(picked).await?;
                }
                started
            }
            TabState::Empty(project) => {
                // The settings are read again, since they may have changed since the tab was opened.
                let choices = picked.over(&project.options().choices);
                let project = project.with_choices(choices).await?;
                let session = project.start_session_as(id.clone(), message.text());
                self.set_started(session.await?, editor)
            }
        };
        started.session.send(message).await?;
        self.forget_picked_mode(&id, tab.picked_mode);
        // A cancel must reach the session also while the editor is not reading.
        let waited = started.session.clone();
        let cancel = tab.cancel.clone();
        let idle = tokio::spawn(async move { waited.wait_or_cancel(&cancel).await });
        let end = ask_until(&started, idle, editor).await??.end;
        let reason = if tab.cancel.is_cancelled() {
            "cancelled"
        } else {
            stop_reason(end)?
        };
        Ok(json!({ "stopReason": reason }))
    }
}

fn mode_in(request: &Value) -> Result<ModeChoice> {
    let typed = request["modeId"].as_str().unwrap_or_default();
    typed.parse().map_err(anyhow::Error::msg)
}

fn choice_of(mode: Option<ModeChoice>) -> Choices {
    Choices {
        mode,
        ..Choices::default()
    }
}

/// Puts a session's approvals to the editor, until `idle` is done and the events so far are forwarded.
async fn ask_until<T>(tab: &StartedTab, idle: impl Future<Output = T>, editor: &Editor) -> T {
    let prompts = tab.session.prompts();
    let mut idle = pin!(idle);
    // The approval that the editor is showing. Events go on while it waits.
    let mut asking = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            biased;
            conclusion = &mut idle => {
                tab.feed.catch_up().await;
                return conclusion;
            }
            Some(_) = asking.join_next() => {}
            prompt = prompts.next(), if asking.is_empty() => {
                tab.feed.catch_up().await;
                let editor = editor.clone();
                let prompts = prompts.clone();
                asking.spawn(async move {
                    let decision = tokio::select! {
                        decision = editor.ask(&prompt) => decision,
                        () = prompts.settled(&prompt.id) => None,
                    };
                    prompts.answer(&prompt.id, decision.unwrap_or(Decision::Deny));
                });
            }
        }
    }
}

fn stop_reason(end: TurnEnd) -> Result<&'static str> {
    Ok(match (end.outcome, end.limit) {
        (Outcome::Done, _) => "end_turn",
        (Outcome::Interrupted, _) => "cancelled",
        (Outcome::Stopped, Some(Limit::Output | Limit::Context)) => "max_tokens",
        (Outcome::Stopped, _) => "max_turn_requests",
        (Outcome::Failed, Some(Limit::Refusal)) => "refusal",
        (Outcome::Failed, _) => bail!(end.reason),
    })
}
