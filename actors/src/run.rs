//! A run that this process drives: its log, and what its sessions share.

use crate::{
    Brief, RunError, Runtime, SessionHandle, remote::Remote, setting::Setting, tool_usage,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{collections::HashSet, path::PathBuf, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_config::{Config, Dirs};
use troupe_core::{
    approval::{Answer, Ask, DecidedBy, Decision, Prompt, PromptKind, Rule},
    event::{Choices, Event, Record},
    ids::{CallId, RunId, SessionId},
    policy::Approval,
    ports::RunLog,
    session::Envelope,
    tool::ToolSpec,
};
use troupe_sandbox::Layout;
use troupe_tools::Secrets;

/// Sees every event of a run once it is stored. It is called on the actors' thread, so it must not wait.
pub type Observer = Arc<dyn Fn(&Arc<Record>) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Audience {
    pub observer: Option<Observer>,
    /// Somebody answers at the desk.
    pub attended: bool,
}

/// Takes the messages for a run whose root is not a session.
#[async_trait]
pub trait Inbound: Send + Sync {
    async fn deliver(&self, to: SessionId, message: Envelope) -> Result<(), String>;
}

pub struct Run {
    pub id: RunId,
    pub cwd: PathBuf,
    pub log: Arc<dyn RunLog>,
    pub runtime: Runtime,
    pub secrets: Arc<Secrets>,
    pub attended: bool,
    /// Cancels a team. A session is cancelled a turn at a time.
    pub cancel: CancellationToken,
    /// Where the run keeps what is not in its log.
    pub folder: PathBuf,
    observer: Option<Observer>,
    setting: Mutex<Arc<Setting>>,
    pub(crate) rules: Mutex<Vec<Rule>>,
    pub(crate) inbound: Mutex<Option<Arc<dyn Inbound>>>,
    looked_up: Mutex<Vec<ToolSpec>>,
    warned: Mutex<HashSet<String>>,
}

/// Runs blocking work off the actors' thread. A panic in it becomes an error.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, RunError> + Send + 'static,
) -> Result<T, RunError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| RunError::Failed(crate::panic_text(error)))?
}

impl Run {
    pub(crate) async fn new(
        runtime: Runtime,
        id: RunId,
        log: Arc<dyn RunLog>,
        cwd: PathBuf,
        config: Config,
        audience: Audience,
    ) -> Result<Arc<Self>, RunError> {
        let run = blocking(move || {
            let folder = config.dirs.run(&id);
            let (folder, secrets) = (
                folder.canonicalize().unwrap_or(folder),
                Arc::new(Secrets::new(&cwd)),
            );
            secrets.add(&[config.secrets(), config.granted_secrets()].concat());
            secrets.nearby();
            Ok(Arc::new(Self {
                setting: Arc::new(Setting::load(config, &cwd, &folder, None)).into(),
                id,
                cwd,
                log,
                runtime,
                secrets,
                attended: audience.attended,
                cancel: CancellationToken::new(),
                folder,
                observer: audience.observer,
                rules: Mutex::default(),
                inbound: Mutex::default(),
                looked_up: Mutex::default(),
                warned: Mutex::default(),
            }))
        });
        let run = run.await?;
        run.log.listen(Arc::new(Remote(Arc::downgrade(&run))));
        Ok(run)
    }

    /// Takes over a stored run, with `choices` over the ones that it saved. Also gives its root's events.
    pub async fn open(
        runtime: &Runtime,
        id: &RunId,
        dirs: &Dirs,
        choices: &Choices,
        audience: Audience,
    ) -> Result<(Arc<Self>, Vec<Record>), RunError> {
        let log = runtime.store()?.open(id).await?;
        let opened = async {
            let records = log.read(&id.root(), 0).await?;
            let start = records.iter().find_map(|record| {
                if let Event::SessionStart(start) = &record.event {
                    Some(start.cwd.clone())
                } else {
                    None
                }
            });
            let saved = records.iter().rev().find_map(|record| {
                if let Event::Choices(saved) = &record.event {
                    Some((**saved).clone())
                } else {
                    None
                }
            });
            let (cwd, choices, dirs) = (
                start.unwrap_or_default(),
                choices.clone().over(&saved.unwrap_or_default()),
                dirs.clone(),
            );
            let (config, cwd) = blocking(move || match cwd.is_dir() {
                true => Ok((Config::load(&dirs, &cwd, &choices)?, cwd)),
                false => Err(RunError::Failed(format!(
                    "this run works in {}, which no longer exists; put the folder back to go on",
                    cwd.display()
                ))),
            })
            .await?;
            Ok((
                Self::new(
                    runtime.clone(),
                    id.clone(),
                    log.clone(),
                    cwd,
                    config,
                    audience,
                )
                .await?,
                records,
            ))
        };
        let opened = opened.await;
        if opened.is_err() {
            log.close().await.ok();
        }
        opened
    }

    pub fn setting(&self) -> Arc<Setting> {
        self.setting.lock().clone()
    }

    /// Reads the settings again, between two turns. It blocks.
    pub(crate) fn reload(&self, choices: &Choices) -> Result<Arc<Setting>, RunError> {
        let earlier = self.setting();
        // A key from the command line is never logged, so the saved choices do not have it.
        let choices = choices.clone().over(&earlier.config.unsaved_choices());
        let config = Config::load(&earlier.config.dirs, &self.cwd, &choices)?;
        self.secrets
            .add(&[config.secrets(), config.granted_secrets()].concat());
        let setting = Arc::new(Setting::load(
            config,
            &self.cwd,
            &self.folder,
            Some(&earlier),
        ));
        *self.setting.lock() = setting.clone();
        let kept = |server: &Arc<_>| {
            setting
                .plugins
                .servers
                .values()
                .any(|(_, running)| Arc::ptr_eq(running, server))
        };
        for server in earlier
            .plugins
            .servers
            .values()
            .map(|(_, server)| server.clone())
            .filter(|server| !kept(server))
        {
            tokio::spawn(async move { server.stop().await });
        }
        Ok(setting)
    }

    /// Starts a session's actor, from its log if it has one.
    pub async fn session(self: &Arc<Self>, brief: Brief) -> Result<SessionHandle, RunError> {
        let records = self.log.read(&brief.id, 0).await?;
        self.session_from(brief, records).await
    }

    /// The same, for a caller that has just read the log.
    pub async fn session_from(
        self: &Arc<Self>,
        brief: Brief,
        records: Vec<Record>,
    ) -> Result<SessionHandle, RunError> {
        SessionHandle::start(self.clone(), brief, records).await
    }

    /// The limits of one session's commands and files.
    pub fn layout(&self, session: &SessionId) -> Layout {
        let state = self.state_of(session);
        Layout {
            readable: vec![state.join("spill")],
            state,
            ..self.setting().layout.clone()
        }
    }

    pub(crate) fn state_of(&self, session: &SessionId) -> PathBuf {
        self.folder
            .with_file_name(session.run().as_str())
            .join("sessions")
            .join(session.as_str())
    }

    pub fn publish(&self, records: &[Arc<Record>]) {
        self.observer
            .iter()
            .for_each(|observer| records.iter().for_each(|record| observer(record)));
    }

    pub fn set_inbound(&self, inbound: Option<Arc<dyn Inbound>>) {
        *self.inbound.lock() = inbound;
    }

    /// Waits at the desk. `None` when nobody is there, or it is cancelled.
    pub async fn ask(
        &self,
        session: &SessionId,
        kind: PromptKind,
        cancel: &CancellationToken,
    ) -> Option<Answer> {
        let prompt = Prompt {
            id: crate::random_id(),
            session: session.clone(),
            cwd: self.cwd.clone(),
            kind,
        };
        if self.attended {
            self.runtime.desk.ask(prompt, cancel).await
        } else {
            None
        }
    }

    /// Settles an approval by policy, by a remembered rule or by asking, and remembers what a person grants.
    /// Also gives whatever they said.
    pub async fn decide(
        &self,
        session: &SessionId,
        tool: &str,
        call: &CallId,
        ask: &Ask,
        approval: Approval,
        cancel: &CancellationToken,
    ) -> (Decision, DecidedBy, String) {
        if approval == Approval::Never {
            return (Decision::Deny, DecidedBy::Policy, String::new());
        }
        let project = self.setting().config.project.clone();
        let stored = project.clone();
        let mut rules = blocking(move || Ok(stored.rules()?))
            .await
            .unwrap_or_default();
        rules.extend(self.rules.lock().iter().cloned());
        if ask.is_covered_by(&rules) {
            return (Decision::Once, DecidedBy::Rule, String::new());
        }
        let kind = PromptKind::Approval {
            tool: tool.into(),
            call_id: call.clone(),
            ask: ask.clone(),
        };
        let Some(Answer { mut decision, text }) = self.ask(session, kind, cancel).await else {
            return (
                Decision::Deny,
                if self.attended {
                    DecidedBy::Cancel
                } else {
                    DecidedBy::Nobody
                },
                String::new(),
            );
        };
        let granted = ask.rules.clone();
        decision = decision.min(if ask.can_be_remembered() {
            Decision::Project
        } else {
            Decision::Once
        });
        // A rule that cannot be saved is logged as what it is: one for this session.
        if decision == Decision::Project
            && blocking(move || Ok(project.set_rules([project.rules()?, granted].concat())?))
                .await
                .is_err()
        {
            decision = Decision::Session;
        }
        if decision == Decision::Session {
            self.rules.lock().extend(ask.rules.iter().cloned());
        }
        (decision, DecidedBy::Person, text)
    }

    /// Whether this warning has not been given yet.
    pub(crate) fn is_news(&self, warning: &str) -> bool {
        self.warned.lock().insert(warning.into())
    }

    pub(crate) fn count_look_up(&self, spec: &ToolSpec) {
        self.looked_up.lock().push(spec.clone());
    }

    /// Stops what the run started, syncs its log and gives it up. Close its sessions first.
    pub async fn close(&self) -> Result<(), RunError> {
        let (setting, looked_up) = (self.setting(), std::mem::take(&mut *self.looked_up.lock()));
        self.set_inbound(None);
        futures_util::future::join_all(
            setting
                .plugins
                .servers
                .values()
                .map(|(_, server)| server.stop()),
        )
        .await;
        let tidy = blocking(move || {
            setting.workspace.prune();
            Ok(tool_usage::count(&setting.config.project, looked_up)?)
        });
        Ok(tokio::join!(self.log.close(), tidy).0?)
    }
}
