//! A run that this process drives: its log, and what its sessions share.

mod approvals;
mod environment;
mod events;
mod layout;
mod network;
mod plugins;
mod tool_usage;

pub use approvals::{ApprovalOutcome, ApprovalRequest, Approver};
pub(crate) use environment::Environment;
pub use environment::secrets_for;
pub use events::EventStream;
pub use layout::{
    backends_for, hidden_paths, layout_for, own_folders, runs_of_project, workspace_for,
};
pub use network::NetworkGrant;
pub use plugins::{configured_plugins, configured_servers};

use crate::{error::RunError, ids::random_id, services::Services};
use approvals::Approvals;
use events::EventPublisher;
use futures_util::future::join_all;
use parking_lot::Mutex;
use std::{collections::HashSet, path::PathBuf, sync::Arc};
use tool_usage::ToolUsage;
use troupe_config::Config;
use troupe_core::{
    event::{Choices, Record},
    ids::{RunId, SessionId},
    store::{Durability, RunLog, Store, StoreError},
    tool::ToolKind,
};
use troupe_sandbox::Layout;
use troupe_task::{OrTrace, blocking};
use troupe_tools::Secrets;
use troupe_workspace::{Copies, undo::History};

/// The folder, in the run's, of the checks' own folders.
const CHECKS: &str = "checks";

/// A root session or a team, with all its children, while this process holds its log.
pub struct Run {
    pub id: RunId,
    pub cwd: PathBuf,
    /// Where the run keeps what is not in its log.
    pub folder: PathBuf,
    pub log: Arc<dyn RunLog>,
    pub secrets: Arc<Secrets>,
    pub approvals: Approvals,
    pub(crate) services: Arc<Services>,
    pub(crate) tool_usage: ToolUsage,
    events: Arc<EventPublisher>,
    environment: Mutex<Arc<Environment>>,
    warnings_given: Mutex<HashSet<String>>,
}

/// A log that has just been created or opened, with the store that it is in.
pub(crate) struct OpenLog {
    pub id: RunId,
    /// Where the run keeps what is not in its log.
    pub folder: PathBuf,
    pub store: Arc<dyn Store>,
    pub log: Arc<dyn RunLog>,
}

impl Run {
    /// Loads what the settings call for. It reads files, so it blocks.
    pub(crate) fn load(
        services: Arc<Services>,
        OpenLog {
            id,
            folder,
            store,
            log,
        }: OpenLog,
        cwd: PathBuf,
        config: Config,
        attended: bool,
    ) -> Self {
        let folder = folder.canonicalize().unwrap_or(folder);
        let secrets = secrets_for(&config, &cwd);
        secrets.nearby();
        let environment = Environment::load(config, &cwd, &folder, None);
        let tokens = environment.plugins.token_files();
        for settings in environment
            .layout
            .toolchains
            .with_passwords
            .iter()
            .chain(tokens)
        {
            secrets.learn(settings);
        }
        Self {
            approvals: Approvals::new(services.prompts.clone(), cwd.clone(), attended),
            id,
            cwd,
            folder,
            log,
            secrets: Arc::new(secrets),
            services,
            tool_usage: ToolUsage::default(),
            events: Arc::new(EventPublisher::new(store)),
            environment: Mutex::new(Arc::new(environment)),
            warnings_given: Mutex::default(),
        }
    }

    /// The settings in force, and what was made from them.
    pub fn environment(&self) -> Arc<Environment> {
        self.environment.lock().clone()
    }

    /// Reads the settings again, between two turns. It blocks.
    pub(crate) fn reload(&self, choices: &Choices) -> Result<Arc<Environment>, RunError> {
        let earlier = self.environment();
        // A key from the command line is never logged, so the saved choices do not have it.
        let choices = earlier.config.with_unsaved(choices.clone());
        let config = Config::load(&earlier.config.dirs, &self.cwd, &choices)?;
        self.secrets.add(&config.all_secrets());
        let environment = Environment::load(config, &self.cwd, &self.folder, Some(&earlier));
        let environment = Arc::new(environment);
        *self.environment.lock() = environment.clone();
        for server in earlier.plugins.servers() {
            let mut kept = environment.plugins.servers();
            if !kept.any(|kept| Arc::ptr_eq(kept, server)) {
                let server = server.clone();
                tokio::spawn(async move { server.stop().await });
            }
        }
        Ok(environment)
    }

    /// The limits of one session's commands and files.
    pub fn layout(&self, session: &SessionId) -> Layout {
        let mut layout = Layout {
            state: self.session_folder(session),
            survey: self.secrets.survey(),
            ..self.environment().layout.clone()
        };
        layout.readable.push(self.spill_folder(session));
        layout
    }

    /// The same for a team's member, which may read the whole output of the checks.
    pub fn member_layout(&self, session: &SessionId) -> Layout {
        let mut layout = self.layout(session);
        layout.readable.push(self.folder.join(CHECKS));
        layout
    }

    /// The limits of a check that no session runs, with a temporary folder of its own.
    pub fn check_layout(&self) -> Layout {
        Layout {
            state: self.folder.join(CHECKS).join(random_id()),
            survey: self.secrets.survey(),
            ..self.environment().layout.clone()
        }
    }

    /// The run's private copies of the project.
    pub fn copies(&self) -> Arc<Copies> {
        let environment = self.environment();
        let folder = self.folder.join("copies");
        Copies::new(
            environment.workspace.clone(),
            self.id.clone(),
            folder,
            environment.backends,
        )
    }

    /// Where a session, of this run or another, keeps the outputs that were too long for its context.
    pub(crate) fn spill_folder(&self, session: &SessionId) -> PathBuf {
        self.session_folder(session).join("spill")
    }

    fn session_folder(&self, session: &SessionId) -> PathBuf {
        let run_folder = self.folder.with_file_name(session.run().as_str());
        run_folder.join("sessions").join(session.as_str())
    }

    /// Queues records for the log at once. Once they are stored, the run's event streams get them.
    pub fn append(
        &self,
        records: Vec<Arc<Record>>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        self.events.clone().append(&*self.log, records, durability)
    }

    /// Every event of the run's sessions since this process took it.
    pub fn events(&self) -> EventStream {
        self.events.subscribe()
    }

    /// The tools that change only the files which they report.
    pub(crate) fn editors(&self) -> Vec<String> {
        self.services.registry.tools_of_kind(ToolKind::Edit)
    }

    /// What each turn changed, from the events of the run's root.
    pub fn history(&self, records: &[Record]) -> History {
        History::of(records, &self.editors())
    }

    /// Notes a warning, and says whether it is the first time.
    pub(crate) fn is_first_warning(&self, warning: &str) -> bool {
        self.warnings_given.lock().insert(warning.into())
    }

    /// Stops what the run started, syncs its log and gives it up. Close its sessions first.
    pub async fn close(&self) -> Result<(), RunError> {
        let environment = self.environment();
        join_all(environment.plugins.servers().map(|server| server.stop())).await;
        let looked_up = self.tool_usage.take();
        let tidy = blocking(move || {
            environment.workspace.prune();
            tool_usage::save(&environment.config.project, looked_up).or_trace("counting tools");
        });
        let (closed, tidied) = tokio::join!(self.log.close(), tidy);
        tidied.or_trace("pruning snapshots");
        self.events.close();
        Ok(closed?)
    }
}
