//! The way in: it starts the actors' thread, and opens runs and sessions on it.

use crate::{
    error::RunError,
    registry::{BUILT_IN, Registration, Registry},
    retriever::RetrieverActor,
    run::{Approver, OpenLog, Run},
    services::{PendingPrompts, Services},
    session::SessionHandle,
    spec::SessionSpec,
    supervisor::{
        Supervisor,
        messages::{Describe, FindSession, RunActor, Supervise},
    },
    turn::system_prompt::{CONDUCT, ConductSection},
};
use actix::{Actor, Addr, Context, dev::channel::channel};
use std::{io, path::PathBuf, sync::Arc};
use tokio::{runtime::Handle, sync::oneshot, task::LocalSet};
use tokio_util::sync::{CancellationToken, DropGuard};
use troupe_config::{Config, Dirs};
use troupe_core::{
    control::ProcessStatus,
    event::{Choices, Event, Hit, Record, Restart, start_of},
    ids::{RunId, SessionId},
    loop_policy::DefaultLoopPolicy,
    ports::{RetrievalError, Tokenizer},
    store::{RunLog, Store},
};
use troupe_task::{OrTrace, blocking};

/// actix's own default.
const MAILBOX_CAPACITY: usize = 16;

/// One process's actors, and what they share. The actors stop when the last clone is dropped.
#[derive(Clone)]
pub struct Runtime {
    services: Arc<Services>,
    supervisor: Addr<Supervisor>,
    _built_in: Arc<Vec<Registration>>,
    _stop_thread: Arc<DropGuard>,
}

/// Where a new run works, and with what.
pub struct RunOptions {
    pub cwd: PathBuf,
    pub config: Config,
    /// Somebody answers its approvals and questions.
    pub attended: bool,
}

/// A run that another machine drives, of which this one does a part.
pub struct BorrowedRun {
    pub id: RunId,
    /// The run's own folder is made in this one.
    pub scratch: PathBuf,
    pub log: Arc<dyn RunLog>,
    pub approver: Arc<dyn Approver>,
}

impl Runtime {
    /// Starts the actors on a thread of their own. Their I/O and timers run on `tokio`. Register a store
    /// and providers before the first run.
    pub fn start(tokio: Handle, tokenizer: Arc<dyn Tokenizer>) -> io::Result<Self> {
        // The mailboxes are made here, so that nobody need wait for the thread.
        let (supervisor, supervisor_mailbox) = channel(MAILBOX_CAPACITY);
        let (retriever, retriever_mailbox) = channel(MAILBOX_CAPACITY);
        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let run_actors = move || {
            let actors = async {
                Context::with_receiver(supervisor_mailbox).run(Supervisor::default());
                Context::with_receiver(retriever_mailbox).run(RetrieverActor::default());
                stopped.await;
            };
            let _in_runtime = tokio.enter();
            tokio.block_on(LocalSet::new().run_until(actors));
        };
        std::thread::Builder::new()
            .name("actors".into())
            .spawn(run_actors)?;
        let services = Services::new(tokenizer, Addr::new(retriever));
        Ok(Self {
            _built_in: Arc::new(register_built_ins(&services.registry)),
            _stop_thread: Arc::new(stop.drop_guard()),
            services: Arc::new(services),
            supervisor: Addr::new(supervisor),
        })
    }

    pub fn registry(&self) -> &Registry {
        &self.services.registry
    }

    pub fn prompts(&self) -> &Arc<PendingPrompts> {
        &self.services.prompts
    }

    /// The store that is registered now.
    pub fn store(&self) -> Result<Arc<dyn Store>, RunError> {
        self.services.store()
    }

    /// Gives the pools their sizes, unless a run has already.
    pub fn size_pools(&self, config: &Config) {
        self.services.pools(config);
    }

    pub async fn create_run(&self, id: RunId, options: RunOptions) -> Result<Arc<Run>, RunError> {
        // A process pays for these once, and can do so while the log's files are synced.
        self.services.ledger.warm_up();
        tokio::spawn(crate::run::backends_for(&options.config).choose());
        let store = self.store()?;
        let log = store.create(&id).await?;
        let folder = options.config.dirs.run(&id);
        let open = OpenLog {
            id,
            folder,
            store,
            log,
        };
        Ok(Arc::new(self.load_run(open, options).await?))
    }

    /// Nothing of it goes into this machine's store.
    pub async fn borrow_run(
        &self,
        borrowed: BorrowedRun,
        options: RunOptions,
    ) -> Result<Arc<Run>, RunError> {
        let open = OpenLog {
            folder: borrowed.scratch.join(borrowed.id.as_str()),
            id: borrowed.id,
            store: self.store()?,
            log: borrowed.log,
        };
        let mut run = self.load_run(open, options).await?;
        run.approvals.approver = Some(borrowed.approver);
        Ok(Arc::new(run))
    }

    /// Takes over a stored run, with `choices` over the ones that it saved. Also gives its root's events.
    pub async fn open_run(
        &self,
        id: &RunId,
        dirs: &Dirs,
        choices: &Choices,
        attended: bool,
    ) -> Result<(Arc<Run>, Vec<Record>), RunError> {
        let store = self.store()?;
        let log = store.open(id).await?;
        let opened = async {
            let records = log.read(&id.root(), 0).await?;
            let options = stored_options(&records, dirs, choices, attended).await?;
            let open = OpenLog {
                id: id.clone(),
                folder: options.config.dirs.run(id),
                store,
                log: log.clone(),
            };
            Ok((Arc::new(self.load_run(open, options).await?), records))
        };
        let opened = opened.await;
        if opened.is_err() {
            log.close().await.or_trace("giving up a run");
        }
        opened
    }

    async fn load_run(&self, log: OpenLog, options: RunOptions) -> Result<Run, RunError> {
        let services = self.services.clone();
        let load = move || Run::load(services, log, options.cwd, options.config, options.attended);
        Ok(blocking(load).await?)
    }

    /// Starts a session's actor on `records`, which are its log so far.
    pub fn start_session(
        &self,
        run: &Arc<Run>,
        spec: SessionSpec,
        records: &[Record],
    ) -> Result<SessionHandle, RunError> {
        let supervisor = self.supervisor.clone().recipient();
        SessionHandle::start(run.clone(), supervisor, spec, records)
    }

    /// Starts a session's actor, from its log if it has one.
    pub async fn open_session(
        &self,
        run: &Arc<Run>,
        spec: SessionSpec,
    ) -> Result<SessionHandle, RunError> {
        let records = run.log.read(&spec.id, 0).await?;
        self.start_session(run, spec, &records)
    }

    /// A session that is running in this process.
    pub async fn find_session(&self, id: &SessionId) -> Option<SessionHandle> {
        let found = self.supervisor.send(FindSession(id.clone())).await;
        found.or_trace("finding a session")?.map(SessionHandle)
    }

    /// Runs the actor that `build` makes, until it stops. After a panic `build` is called again, with
    /// word of the crash, up to three times. It gives `None` when there is nothing to run.
    pub async fn supervise<A, F>(
        &self,
        kind: &'static str,
        id: &str,
        build: impl Fn(Option<Restart>) -> F + Send + 'static,
    ) -> Result<(), RunError>
    where
        A: Actor<Context = Context<A>>,
        F: Future<Output = Option<A>> + 'static,
    {
        let run: RunActor = Box::new(move |restart| {
            let built = build(restart);
            Box::pin(async {
                if let Some(actor) = built.await {
                    Context::new().into_future(actor).await;
                }
            })
        });
        let (ended, outcome) = oneshot::channel();
        self.supervisor.do_send(Supervise {
            kind,
            id: id.into(),
            run,
            ended,
        });
        outcome.await.unwrap_or(Err(RunError::ShutDown))
    }

    /// The best passages of these knowledge bases, with no threshold.
    pub async fn search_knowledge(
        &self,
        bases: Vec<String>,
        query: &str,
        top: usize,
    ) -> Result<Vec<Hit>, RetrievalError> {
        let services = &self.services;
        services.search_knowledge(bases, query.into(), top).await
    }

    /// Lets go of a knowledge base that has been removed.
    pub fn close_base(&self, name: &str) {
        self.services.close_base(name);
    }

    pub async fn status(&self) -> ProcessStatus {
        let actors = self.supervisor.send(Describe).await;
        ProcessStatus {
            pid: std::process::id(),
            actors: actors.or_trace("listing the actors").unwrap_or_default(),
            pools: self.services.pool_status(),
            usage: *self.services.usage.lock(),
        }
    }
}

fn register_built_ins(registry: &Registry) -> Vec<Registration> {
    let mut registrations = Vec::new();
    for tool in troupe_tools::built_in() {
        registrations.push(registry.register_tool(BUILT_IN, tool.clone()));
    }
    let loop_policy = Arc::new(DefaultLoopPolicy);
    registrations.push(
        registry
            .loop_policies
            .register("steady", BUILT_IN, loop_policy),
    );
    registrations.push(
        registry
            .sections
            .register(CONDUCT, BUILT_IN, Arc::new(ConductSection)),
    );
    registrations
}

/// The folder and settings of a stored run, with `choices` over the ones that it saved.
async fn stored_options(
    records: &[Record],
    dirs: &Dirs,
    choices: &Choices,
    attended: bool,
) -> Result<RunOptions, RunError> {
    let cwd = start_of(records).map(|start| start.cwd.clone());
    let cwd = cwd.unwrap_or_default();
    let saved = records.iter().rev().find_map(|record| match &record.event {
        Event::Choices(saved) => Some(&**saved),
        _ => None,
    });
    let choices = choices.clone().over(saved.unwrap_or(&Choices::default()));
    let dirs = dirs.clone();
    let load = move || {
        if !cwd.is_dir() {
            return Err(RunError::FolderGone(cwd));
        }
        Ok(RunOptions {
            config: Config::load(&dirs, &cwd, &choices)?,
            cwd,
            attended,
        })
    };
    blocking(load).await?
}
