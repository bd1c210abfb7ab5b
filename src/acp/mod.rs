//! The Agent Client Protocol on standard input and output: an editor's front end to the same sessions.

mod updates;

use crate::{
    App, app,
    cli::{Exit, output},
};
use agent_client_protocol::{
    Agent, Client, Error, Stdio, on_receive_notification, on_receive_request,
    v1::{
        ConnectionTo,
        schema::{
            CancelNotification, InitializeRequest, LoadSessionRequest, NewSessionRequest,
            PromptRequest, RequestPermissionRequest, SessionNotification, SetSessionModeRequest,
        },
    },
};
use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use troupe_actors::{Audience, Brief, Part, SessionHandle, message_id, policy_for, random_id};
use troupe_core::{
    approval::{Decision, Prompt, PromptKind},
    event::{Choices, Limit, Outcome},
    ids::RunId,
    policy::ModeChoice,
    session::{Delivery, Input},
};

type Editor = ConnectionTo<Client>;

#[derive(Clone)]
struct Open {
    cwd: PathBuf,
    choices: Choices,
    /// Made with the first prompt, so that an editor's empty tab stores nothing.
    handle: Option<SessionHandle>,
    cancel: CancellationToken,
}

struct Sessions {
    app: App,
    choices: Choices,
    open: Mutex<HashMap<RunId, Open>>,
}

/// Builds a message of the protocol, which its crate then checks against the schema.
fn typed<T: DeserializeOwned>(message: Result<Value>) -> Result<T, Error> {
    message
        .and_then(|json| Ok(serde_json::from_value(json)?))
        .map_err(|error| Error::new(-32603, format!("{error:#}")))
}

fn notify(editor: &Editor, session: &RunId, update: Value) {
    typed::<SessionNotification>(Ok(json!({ "sessionId": session, "update": update })))
        .and_then(|note| editor.send_notification(note))
        .ok();
}

fn audience(editor: &Editor, cwd: &Path) -> Audience {
    let (editor, cwd) = (editor.clone(), cwd.to_owned());
    let forward = move |record: &Arc<troupe_core::event::Record>| {
        updates::of(&record.event, &cwd, false)
            .filter(|_| record.session.is_root())
            .for_each(|update| notify(&editor, &record.session.run(), update));
    };
    Audience {
        observer: Some(Arc::new(forward)),
        attended: true,
    }
}

pub async fn serve(app: &App, choices: Choices) -> Result<Exit> {
    let (sessions, interrupted) = (
        Arc::new(Sessions {
            app: app.clone(),
            choices,
            open: Mutex::default(),
        }),
        output::interruption()?,
    );
    // Each request is answered from a task of its own, so that a cancel or a permission can arrive meanwhile.
    macro_rules! answer {
        ($request:ty, $method:ident) => {{
            let sessions = sessions.clone();
            async move |request: $request, responder, editor: Editor| {
                let (sessions, responder): (_, agent_client_protocol::v1::Responder<_>) =
                    (sessions.clone(), responder);
                let request = json!(request);
                sessions.forget_cancel(&request);
                tokio::spawn(async move {
                    responder.respond_with_result(typed(sessions.$method(request, &editor).await))
                });
                Ok(())
            }
        }};
    }
    let cancelled = sessions.clone();
    let cancel = async move |note: CancelNotification, _: Editor| {
        cancelled
            .find(&json!(note))
            .iter()
            .for_each(|(_, open)| open.cancel.cancel());
        Ok(())
    };
    let connection = Agent
        .v1()
        .name("troupe")
        .on_receive_request(
            answer!(InitializeRequest, initialize),
            on_receive_request!(),
        )
        .on_receive_request(answer!(NewSessionRequest, begin), on_receive_request!())
        .on_receive_request(answer!(LoadSessionRequest, load), on_receive_request!())
        .on_receive_request(
            answer!(SetSessionModeRequest, set_mode),
            on_receive_request!(),
        )
        .on_receive_request(answer!(PromptRequest, prompt), on_receive_request!())
        .on_receive_notification(cancel, on_receive_notification!())
        .connect_to(Stdio::new());
    let ended = interrupted.run_until_cancelled(connection).await;
    let handles: Vec<SessionHandle> = sessions
        .open
        .lock()
        .drain()
        .filter_map(|(_, open)| open.handle)
        .collect();
    for handle in handles {
        handle.cancel();
        app::close(&handle).await?;
    }
    Ok(ended
        .transpose()?
        .map_or(Exit::Interrupted, |()| Exit::Done))
}

impl Sessions {
    fn find(&self, request: &Value) -> Result<(RunId, Open)> {
        let id = RunId::new(request["sessionId"].as_str().unwrap_or_default());
        let open = self
            .open
            .lock()
            .get(&id)
            .cloned()
            .context("there is no such session; load it first")?;
        Ok((id, open))
    }

    /// A cancel that came before a prompt is not meant for it.
    fn forget_cancel(&self, request: &Value) {
        if let Ok((id, open)) = self.find(request)
            && open.cancel.is_cancelled()
            && request.get("prompt").is_some()
        {
            self.open
                .lock()
                .entry(id)
                .and_modify(|open| open.cancel = CancellationToken::new());
        }
    }

    async fn initialize(&self, _: Value, _: &Editor) -> Result<Value> {
        let capabilities = json!({ "loadSession": true, "promptCapabilities": { "image": true, "embeddedContext": true }, "mcpCapabilities": { "http": true } });
        Ok(
            json!({ "protocolVersion": 1, "agentCapabilities": capabilities, "agentInfo": { "name": "troupe", "version": env!("CARGO_PKG_VERSION") } }),
        )
    }

    fn choices_for(&self, request: &Value) -> Choices {
        Choices {
            settings: updates::server_settings(&request["mcpServers"]),
            ..Choices::default()
        }
        .over(&self.choices)
    }

    async fn begin(&self, request: Value, _: &Editor) -> Result<Value> {
        let cwd = PathBuf::from(request["cwd"].as_str().unwrap_or_default());
        let (cwd, choices) = (
            cwd.canonicalize()
                .with_context(|| cwd.display().to_string())?,
            self.choices_for(&request),
        );
        let (config, id) = (
            self.app.config(&cwd, &choices).await?,
            RunId::new(random_id()),
        );
        self.app.check(&config, &choices)?;
        let modes = updates::modes(
            choices
                .mode
                .unwrap_or(policy_for(&config, &choices)?.mode.into()),
        );
        self.open.lock().insert(
            id.clone(),
            Open {
                cwd,
                choices,
                handle: None,
                cancel: CancellationToken::new(),
            },
        );
        Ok(json!({ "sessionId": id, "modes": modes }))
    }

    async fn load(&self, request: Value, editor: &Editor) -> Result<Value> {
        let (id, choices) = (
            self.app
                .resolve(request["sessionId"].as_str().unwrap_or_default())
                .await?
                .run(),
            self.choices_for(&request),
        );
        let records = self.app.records(&id.root()).await?;
        let cwd = &crate::views::start_of(&records)
            .context("the session never started")?
            .cwd;
        records
            .iter()
            .flat_map(|record| updates::of(&record.event, cwd, true))
            .for_each(|update| notify(editor, &id, update));
        let handle = match self.find(&request).ok().and_then(|(_, open)| open.handle) {
            Some(handle) => handle,
            None => {
                self.app
                    .open_session(&id, choices.clone(), audience(editor, cwd), false)
                    .await?
            }
        };
        let mode = handle
            .inspect(|state| {
                state
                    .choices
                    .mode
                    .or(state.policy.as_ref().map(|policy| policy.mode.into()))
            })
            .await?;
        self.open.lock().insert(
            id,
            Open {
                cwd: handle.run().cwd.clone(),
                choices,
                handle: Some(handle),
                cancel: CancellationToken::new(),
            },
        );
        Ok(json!({ "modes": updates::modes(mode.unwrap_or(ModeChoice::Coding)) }))
    }

    async fn set_mode(&self, request: Value, _: &Editor) -> Result<Value> {
        let ((id, open), mode) = (
            self.find(&request)?,
            Some(
                request["modeId"]
                    .as_str()
                    .unwrap_or_default()
                    .parse()
                    .map_err(anyhow::Error::msg)?,
            ),
        );
        self.open
            .lock()
            .entry(id)
            .and_modify(|open| open.choices.mode = mode);
        if let Some(handle) = open.handle {
            handle
                .choose(Choices {
                    mode,
                    ..Choices::default()
                })
                .await?;
        }
        Ok(json!({}))
    }

    async fn prompt(&self, request: Value, editor: &Editor) -> Result<Value> {
        let ((id, open), message) = (
            self.find(&request)?,
            updates::message(&request["prompt"], message_id(), Delivery::Queue)?,
        );
        let handle = match open.handle {
            Some(handle) => handle,
            None => {
                let run = self
                    .app
                    .runtime
                    .create_run_as(
                        id.clone(),
                        &open.cwd,
                        self.app.config(&open.cwd, &open.choices).await?,
                        audience(editor, &open.cwd),
                    )
                    .await?;
                run.session_from(
                    Brief::new(id.root(), Part::Root, &message.text, open.choices),
                    Vec::new(),
                )
                .await?
            }
        };
        self.open
            .lock()
            .entry(id.clone())
            .and_modify(|open| open.handle = Some(handle.clone()));
        let _attendant = AbortOnDropHandle::new(tokio::spawn(attend(
            self.app.clone(),
            id.clone(),
            editor.clone(),
        )));
        handle.feed(Input::Message(message)).await?;
        let end = handle.idle_or_cancel(&open.cancel).await?.end;
        let reason = match (end.outcome, end.limit) {
            _ if open.cancel.is_cancelled() => "cancelled",
            (Outcome::Done, _) => "end_turn",
            (Outcome::Interrupted, _) => "cancelled",
            (Outcome::Stopped, Some(Limit::Output | Limit::Context)) => "max_tokens",
            (Outcome::Stopped, _) => "max_turn_requests",
            (Outcome::Failed, _) => bail!(end.reason),
        };
        Ok(json!({ "stopReason": reason }))
    }
}

/// Puts a run's approvals to the editor. The protocol has no way to ask a free question, so one goes unanswered.
async fn attend(app: App, run: RunId, editor: Editor) {
    loop {
        let Prompt { id, kind, .. } = app.runtime.desk.next(&run).await;
        let decided = async {
            let PromptKind::Approval { call_id, ask, .. } = &kind else {
                return None;
            };
            let request: RequestPermissionRequest =
                typed(Ok(updates::permission(&run, call_id, ask))).ok()?;
            json!(editor.send_request(request).block_task().await.ok()?)["outcome"]["optionId"]
                .as_str()?
                .parse()
                .ok()
        };
        let decision = tokio::select! { decision = decided => decision, () = app.runtime.desk.gone(&id) => None };
        app.runtime
            .desk
            .answer(&id, decision.unwrap_or(Decision::Deny).into());
    }
}
