//! One conversation with an agent: how it is started or opened, and what can be done with it.

use crate::{
    changes::{Diff, Forked},
    driver::DrivenRun,
    error::{Error, Result},
    message::NewMessage,
    options::Options,
    project::{Project, mode_of},
    prompts::Prompts,
    troupe::Troupe,
};
use std::{path::Path, pin::pin, sync::Arc};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use troupe_actors::{
    EventStream, RunError, SandboxSource, SessionHandle, SessionRole, SessionSpec, TaskAction,
    UndoReport, backends_for, ids::run_id, policy_for,
};
use troupe_core::{
    event::{Choices, Event, Record, is_team},
    ids::{MessageId, RunId, SessionId},
    policy::{Mode, ModeChoice, SandboxLevel},
    secrets::Masker,
    session::{Conclusion, Delivery, Input, State},
    tool::ToolKind,
};
use troupe_sandbox::{EarlyLoopback, Launch};
use troupe_task::OrTrace;
use troupe_tools::{DEFAULT_TIMEOUT, run_command};

/// The most of a person's own command's output that is kept.
const COMMAND_OUTPUT_BYTES: usize = 8192;

/// A conversation that this process drives. Clones are the same session.
///
/// [`close`](Self::close) it to hear how it ended. When the last clone is dropped without that, its turn is
/// cancelled and it is closed in the background.
#[derive(Clone)]
pub struct Session(Arc<OpenSession>);

struct OpenSession {
    driven: DrivenRun,
    handle: SessionHandle,
    /// Locked while the session closes, so that no second caller returns before the run is given up.
    is_closed: Mutex<bool>,
}

/// What [`Session::rewind`] did.
#[derive(Debug)]
pub struct Rewound {
    /// A new run that holds only the turns that were kept.
    pub fork: RunId,
    /// One for each later turn, the latest first.
    pub undone: Vec<UndoReport>,
    /// Why the turns before those in `undone` were not undone.
    pub failure: Option<Error>,
}

impl Project {
    /// Starts a session here. Nothing is stored until it is sent something.
    pub async fn start_session(&self, title: &str) -> Result<Session> {
        self.start_session_as(run_id(), title).await
    }

    /// The same, for a caller that has had to name the run ahead of time.
    pub async fn start_session_as(&self, id: RunId, title: &str) -> Result<Session> {
        self.check().await?;
        let choices = self.options.choices.clone();
        let policy = policy_for(&self.config, &choices)?;
        let mut spec = SessionSpec::new(id.root(), SessionRole::Root, title, choices);
        let commands = self.troupe.registry().tools_of_kind(ToolKind::Command);
        if commands.iter().any(|tool| policy.allows(tool)) {
            // Started now, it is ready by the time that the log is.
            spec.sandbox = SandboxSource::Own(EarlyLoopback::start(backends_for(&self.config)));
        }
        Session::start(DrivenRun::create(self, id).await?, spec, &[]).await
    }
}

impl Troupe {
    /// Takes over a stored session, for further turns. A turn that was left unfinished is closed;
    /// [`Troupe::resume`] carries it on instead.
    pub async fn open_session(&self, id: &RunId, options: impl Into<Options>) -> Result<Session> {
        let options = options.into();
        self.check_bases(&options.choices).await?;
        let (driven, records) = DrivenRun::open(self, id, &options).await?;
        if is_team(&records) {
            driven.close().await.or_trace("giving up a run");
            return Err(Error::IsATeam(id.clone()));
        }
        Session::recover(driven, options.choices, &records, false).await
    }
}

impl Session {
    /// Starts the root session of a run on its log so far. If that fails, the run is given up.
    pub(crate) async fn start(
        driven: DrivenRun,
        mut spec: SessionSpec,
        records: &[Record],
    ) -> Result<Self> {
        let runtime = driven.troupe.runtime().clone();
        spec.additions.agents = Some(troupe_teams::agent_source(runtime, driven.run.clone()));
        match driven
            .troupe
            .runtime()
            .start_session(&driven.run, spec, records)
        {
            Ok(handle) => {
                driven.listen(None);
                Ok(Self(Arc::new(OpenSession {
                    driven,
                    handle,
                    is_closed: Mutex::new(false),
                })))
            }
            Err(error) => {
                driven.close().await.or_trace("giving up a run");
                Err(error.into())
            }
        }
    }

    /// Starts a stored session again. With `resume` its unfinished work goes on; without, that turn is closed.
    pub(crate) async fn recover(
        driven: DrivenRun,
        choices: Choices,
        records: &[Record],
        resume: bool,
    ) -> Result<Self> {
        let spec = SessionSpec::new(driven.run.id.root(), SessionRole::Root, "", choices);
        let session = Self::start(driven, spec, records).await?;
        if let Err(error) = session.feed(Input::Recover { resume }).await {
            session.close().await.or_trace("closing a session");
            return Err(error);
        }
        Ok(session)
    }

    pub(crate) async fn feed(&self, input: Input) -> Result<()> {
        Ok(self.0.handle.feed(input).await?)
    }

    pub(crate) fn run(&self) -> &troupe_actors::Run {
        &self.0.driven.run
    }

    pub(crate) async fn tools(&self) -> Result<Arc<troupe_tools::ToolSession>> {
        Ok(self.0.handle.tool_session().await?)
    }

    /// The narrowest mode that has a tool. `None` for a name that no mode lists.
    pub fn mode_with(&self, tool: &str) -> Option<Mode> {
        let environment = self.run().environment();
        let modes = &environment.config.settings.modes;
        Mode::ALL
            .iter()
            .copied()
            .find(|mode| modes.policy(*mode).allows(tool))
    }

    pub fn id(&self) -> &SessionId {
        self.0.handle.id()
    }

    pub fn run_id(&self) -> &RunId {
        &self.0.driven.run.id
    }

    /// The folder that it works in.
    pub fn cwd(&self) -> &Path {
        &self.0.driven.run.cwd
    }

    /// Its events and its children's, from when it was started or opened, whenever this is called.
    pub fn events(&self) -> EventStream {
        self.0.driven.run.events()
    }

    /// What it, or one of its children, waits to hear from a person.
    pub fn prompts(&self) -> Prompts {
        Prompts::of(&self.0.driven.troupe, self.run_id())
    }

    /// Masks the secrets that the session knows of.
    pub fn masker(&self) -> Arc<Masker> {
        self.0.driven.run.secrets.known()
    }

    /// Puts a message in its inbox. Returns once that is stored, without waiting for the turn.
    pub async fn send(&self, message: impl Into<NewMessage>) -> Result<()> {
        self.feed(Input::Message(message.into().0)).await
    }

    /// Sends a message, and waits until the session is idle.
    pub async fn ask(&self, message: impl Into<NewMessage>) -> Result<Conclusion> {
        self.send(message).await?;
        self.wait().await
    }

    /// Takes back a message that is still waiting.
    pub async fn withdraw(&self, message: &MessageId) -> Result<()> {
        Ok(self.0.handle.withdraw(message.clone()).await?)
    }

    /// Waits until nothing is running or queued, and every event is stored.
    pub async fn wait(&self) -> Result<Conclusion> {
        Ok(self.0.handle.idle().await?)
    }

    /// The same, and winds the turn down if `cancel` fires first.
    pub async fn wait_or_cancel(&self, cancel: &CancellationToken) -> Result<Conclusion> {
        Ok(self.0.handle.idle_or_cancel(cancel).await?)
    }

    /// Waits until it is idle, and gives any fault that no event tells of: a turn that could not begin,
    /// or a log that cannot be written.
    pub async fn unlogged_fault(&self) -> Option<String> {
        let end = match self.0.handle.idle().await {
            Ok(conclusion) => conclusion.end,
            Err(RunError::SessionEnded) => return None,
            Err(error) => return Some(error.to_string()),
        };
        let logged = self.inspect(|state| state.last_end.clone()).await.ok()?;
        let is_logged = logged.is_some_and(|logged| logged.turn > end.turn || logged == end);
        (!is_logged && !end.reason.is_empty()).then_some(end.reason)
    }

    /// Waits until it is idle, and logs why a waiting prompt could not begin its turn, for those who read only the log.
    pub async fn log_fault(&self) -> Result<()> {
        if let Some(fault) = self.unlogged_fault().await
            && self.inspect(|state| state.next_prompt().is_some()).await?
        {
            self.feed(Input::Log(Event::notice(fault))).await?;
        }
        Ok(())
    }

    /// Winds the turn down. What is queued stays queued.
    pub fn cancel(&self) {
        self.0.handle.cancel();
    }

    /// Carries on a turn that was cancelled, stopped or failed, and then what is queued.
    pub async fn resume(&self) -> Result<()> {
        self.feed(Input::Recover { resume: true }).await
    }

    /// Has the history summarised before the next request.
    pub async fn compact(&self) -> Result<()> {
        self.feed(Input::Compact).await
    }

    /// Changes its mode, model or other choices, from the next turn.
    pub async fn choose(&self, choices: Choices) -> Result<()> {
        if choices.preset.is_some() {
            return Err(Error::PresetIsFixed);
        }
        Ok(self.0.handle.choose(choices).await?)
    }

    /// The mode of its next turn.
    pub async fn mode(&self) -> Result<ModeChoice> {
        let environment = self.0.driven.run.environment();
        self.inspect(move |state| mode_of(&environment.config, state))
            .await
    }

    /// Reads something from its state. `read` runs on the actors' thread, so it must be quick.
    pub async fn inspect<R: Send + 'static>(
        &self,
        read: impl Fn(&State) -> R + Clone + Send + 'static,
    ) -> Result<R> {
        Ok(self.0.handle.inspect(read).await?)
    }

    /// Runs the person's own command, outside the sandbox, and tells the model what it printed. Gives that too.
    pub async fn run_command(&self, command: &str, cancel: &CancellationToken) -> Result<String> {
        let tools = self.tools().await?;
        let rights = tools
            .sandbox
            .layout()
            .rights(SandboxLevel::FullAccess, None);
        let launch = Launch::shell(command, rights);
        let ran = run_command(
            &tools,
            launch,
            DEFAULT_TIMEOUT,
            cancel,
            COMMAND_OUTPUT_BYTES,
        );
        let output = ran.await.map_err(Error::Tool)?.text;
        let note = NewMessage::new(&format!("The user ran `{command}`:\n{output}"));
        self.send(note.delivery(Delivery::Note)).await?;
        Ok(output)
    }

    /// What a turn changed, or the last that changed anything, once the session is idle.
    pub async fn diff(&self, turn: Option<u32>) -> Result<Diff> {
        self.wait().await?;
        self.0.driven.troupe.diff(self.run_id(), turn).await
    }

    /// Takes back what a turn changed, once the session is idle. With no turn named, a second undo puts it back.
    pub async fn undo(&self, turn: Option<u32>) -> Result<UndoReport> {
        self.wait().await?;
        Ok(self.0.handle.undo(turn).await?)
    }

    /// Takes back every turn that stands, once the session is idle. A further [`undo`](Self::undo) puts them back.
    pub async fn undo_all(&self) -> Result<UndoReport> {
        self.wait().await?;
        Ok(self.0.handle.undo_all().await?)
    }

    pub(crate) async fn move_task(&self, task: &str, action: TaskAction) -> Result<UndoReport> {
        Ok(self.0.handle.move_task(task, action).await?)
    }

    /// Copies it, or its first `turns`, into a new run, once it is idle.
    pub async fn fork(&self, turns: Option<u32>) -> Result<Forked> {
        self.wait().await?;
        self.0.driven.troupe.fork(self.id(), turns).await
    }

    /// Forks it at turn `keep`, or before its last, and undoes every later turn.
    pub async fn rewind(&self, keep: Option<u32>) -> Result<Rewound> {
        self.wait().await?;
        let turns = self.inspect(|state| state.turns).await?;
        let keep = keep.unwrap_or(turns.saturating_sub(1));
        let fork = self.fork(Some(keep)).await?.id;
        let mut rewound = Rewound {
            fork,
            undone: Vec::new(),
            failure: None,
        };
        for turn in (keep + 1..=turns).rev() {
            match self.undo(Some(turn)).await {
                Ok(report) => rewound.undone.push(report),
                Err(error) => {
                    rewound.failure = Some(error);
                    break;
                }
            }
        }
        Ok(rewound)
    }

    /// Waits until it is idle, ends its commands, and gives up its run so that any process can take it.
    pub async fn close(&self) -> Result<Conclusion> {
        let mut is_closed = self.0.is_closed.lock().await;
        if *is_closed {
            return Err(RunError::SessionEnded.into());
        }
        let closed = close(&self.0.handle, &self.0.driven).await;
        *is_closed = true;
        closed
    }

    /// The same, and winds the turn down if `cancel` fires first.
    pub async fn close_or_cancel(&self, cancel: &CancellationToken) -> Result<Conclusion> {
        let mut closing = pin!(self.close());
        if let Some(closed) = cancel.run_until_cancelled(&mut closing).await {
            return closed;
        }
        self.cancel();
        closing.await
    }
}

async fn close(handle: &SessionHandle, driven: &DrivenRun) -> Result<Conclusion> {
    let conclusion = handle.close().await;
    let closed = driven.close().await;
    let conclusion = conclusion?;
    closed?;
    Ok(conclusion)
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        if *self.is_closed.get_mut() {
            return;
        }
        let handle = self.handle.clone();
        let driven = self.driven.clone();
        handle.cancel();
        self.driven.troupe.0.tokio.spawn(async move {
            let closed = close(&handle, &driven).await;
            closed.or_trace("closing a session that was dropped");
        });
    }
}
