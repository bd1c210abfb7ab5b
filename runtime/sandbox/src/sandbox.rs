//! One session's sandbox: a helper for each set of rights, and the commands that they start.

use crate::{
    Backend, Backends, EarlyLoopback, Files, HostGate, Layout, Process, Rights, SandboxError,
    bubblewrap,
    caches::Caches,
    command::{Prepared, prepare_command},
    environment::{PYTHON_FOLDER, SITE_CUSTOMIZE},
    guard::{Audit, Ended, Guard},
    helper_program::helper_program,
    network, private_dir,
    protection::Protection,
    remove_tree,
    runner::{self, Runner},
    stand_ins::{self, Cover, EnvFile, EnvFiles, Sweep},
};
use std::{
    collections::HashMap,
    ffi::OsString,
    fs, io,
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::Path,
    sync::Arc,
};
use tokio::{net::unix::pipe, sync::Mutex};
use troupe_core::policy::SandboxLevel;
use troupe_task::{OrTrace, TaskError, blocking};

/// A command to start, with its rights.
pub struct Launch {
    pub argv: Vec<OsString>,
    pub rights: Rights,
    /// Added to the usual variables.
    pub env: Vec<(String, String)>,
    /// Its rights end with it, so nothing that it starts may stay behind.
    pub alone: bool,
    /// Decides which hosts it reaches through the proxy, if its rights give it that.
    pub hosts: Option<Arc<dyn HostGate>>,
}

/// What is made ready for a command outside the sandbox.
#[derive(Clone)]
pub(crate) struct Provisions {
    pub caches: Caches,
    pub covers: Vec<Cover>,
    /// What bubblewrap and the guard protect between them. It is empty under any other backend.
    pub protection: Protection,
    /// Of what bubblewrap mounts over.
    inodes: Vec<Option<u64>>,
}

impl Launch {
    /// Runs `command` with bash, or with `sh` where there is none.
    pub fn shell(command: &str, rights: Rights) -> Self {
        let shell = ["/bin/bash", "/usr/bin/bash"]
            .into_iter()
            .find(|path| Path::new(path).exists())
            .unwrap_or("sh");
        Self {
            argv: [shell, "-c", command].map(OsString::from).into(),
            rights,
            env: Vec::new(),
            alone: false,
            hosts: None,
        }
    }
}

/// Starts one session's commands, confined to its [`Layout`].
pub struct Sandbox {
    layout: Arc<Layout>,
    backends: Backends,
    helpers: Arc<Mutex<Helpers>>,
    guard: Arc<parking_lot::Mutex<Guard>>,
}

/// Which commands a bubblewrap helper serves. An outdated helper stays for the jobs that it runs.
#[derive(PartialEq, Eq, Hash)]
struct HelperKey {
    rights: Rights,
    caches: Caches,
    covers: Vec<Cover>,
    inodes: Vec<Option<u64>>,
}

#[derive(Default)]
struct Helpers {
    /// The session's own folder has been set up.
    prepared: bool,
    /// A command may have copied stand-ins to where nobody has looked.
    needs_sweep: bool,
    mount: Option<Arc<Runner>>,
    loopback: Option<Arc<Runner>>,
    /// Under bubblewrap, one for each set of rights. Otherwise one serves all.
    by_rights: HashMap<Option<HelperKey>, Arc<Runner>>,
}

fn living(runner: Option<&Arc<Runner>>) -> Option<Arc<Runner>> {
    runner.filter(|runner| runner.is_alive()).cloned()
}

impl Sandbox {
    /// A sandbox that has started nothing yet, so a team's members pay only if they run commands.
    pub fn new(layout: Layout, backends: Backends) -> Self {
        let guard = Arc::new(parking_lot::Mutex::new(Guard::new(&layout.state)));
        Self {
            layout: Arc::new(layout),
            backends,
            helpers: Arc::default(),
            guard,
        }
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The kind of sandbox that confines its commands.
    pub async fn backend(&self) -> Result<Backend, SandboxError> {
        self.backends.choose().await
    }

    async fn uses_landlock(&self) -> bool {
        self.backend()
            .await
            .is_ok_and(|backend| backend == Backend::Landlock)
    }

    /// The files as this session's commands see them.
    pub async fn files(&self) -> Result<Files, SandboxError> {
        if self.layout.mount.is_none() {
            return Ok(self.files_in(None).await);
        }
        let holder = self.mount(&mut *self.helpers.lock().await).await?;
        Ok(self.files_in(holder).await)
    }

    async fn files_in(&self, holder: Option<Arc<Runner>>) -> Files {
        let root = holder.map(|holder| format!("/proc/{}/root", holder.pid).into());
        let read_only = self.layout.workspace_holds_secrets() && self.uses_landlock().await;
        Files::new(self.layout.clone(), root, read_only)
    }

    /// The helper that holds the layout's mount, if it has one. It is started if it is not running.
    async fn mount(&self, helpers: &mut Helpers) -> Result<Option<Arc<Runner>>, SandboxError> {
        let Some(mount) = &self.layout.mount else {
            return Ok(None);
        };
        if living(helpers.mount.as_ref()).is_none() {
            if let Ok(Backend::Bubblewrap { nests: false, .. }) = self.backend().await {
                let fault = "bubblewrap cannot be started inside a user namespace";
                return Err(SandboxError::Launch(fault.into()));
            }
            let arguments = mount.arguments(&self.layout.workspace)?;
            let holder = Runner::start(vec![helper_program().await?.into()], &arguments, None);
            helpers.mount = Some(holder.await?);
        }
        Ok(helpers.mount.clone())
    }

    /// Starts the read-only helper, and all that it shares with the others, in the background.
    /// A failure is left for the first command to report.
    pub fn warm(self: &Arc<Self>, early: EarlyLoopback) {
        // Taking the lock now makes a later `stop` wait for what this starts.
        let Ok(mut helpers) = self.helpers.clone().try_lock_owned() else {
            return;
        };
        let sandbox = self.clone();
        tokio::spawn(async move {
            // A mount is seen only from a loopback that was started inside it.
            if helpers.loopback.is_none() && sandbox.layout.mount.is_none() {
                helpers.loopback = early.take().await;
            }
            let backend = sandbox.backend().await?;
            let rights = sandbox.layout.rights(SandboxLevel::ReadOnly, None);
            let (provisions, _) = sandbox
                .provide(&mut helpers, Some(&backend), &rights)
                .await?;
            sandbox
                .runner(&mut helpers, Some(&backend), &rights, &provisions, false)
                .await
        });
    }

    /// Makes ready what a command needs. Also gives the files whose secrets it is to see.
    async fn provide(
        &self,
        helpers: &mut Helpers,
        backend: Option<&Backend>,
        rights: &Rights,
    ) -> Result<(Provisions, Vec<EnvFile>), SandboxError> {
        let files = self.files_in(self.mount(helpers).await?).await;
        let has_mounts = matches!(backend, Some(Backend::Bubblewrap { .. }));
        let is_prepared = helpers.prepared;
        let layout = self.layout.clone();
        let rights = rights.clone();
        let provide = move || {
            if !is_prepared {
                prepare_state(&layout)?;
            }
            let EnvFiles { covers, uncovered } = EnvFiles::prepare(&layout, &rights, &files)?;
            let mut provisions = Provisions {
                caches: Caches::prepare(
                    &layout,
                    &rights,
                    &layout.tmp_inside(has_mounts),
                    has_mounts,
                )?,
                covers,
                protection: Protection::default(),
                inodes: Vec::new(),
            };
            if has_mounts {
                provisions.protection = layout.protection(&rights);
                provisions.inodes = layout.mounted_inodes(&provisions.protection);
            }
            io::Result::Ok((provisions, uncovered))
        };
        let provided = blocking(provide).await.map_err(task_failed)??;
        helpers.prepared = true;
        Ok(provided)
    }

    /// The helper for a set of rights: a running one unless `alone`, or else a new one. No backend means unconfined.
    async fn runner(
        &self,
        helpers: &mut Helpers,
        backend: Option<&Backend>,
        rights: &Rights,
        provisions: &Provisions,
        alone: bool,
    ) -> Result<Arc<Runner>, SandboxError> {
        let key = match backend {
            Some(Backend::Bubblewrap { .. }) => Some(HelperKey {
                rights: rights.clone(),
                caches: provisions.caches.clone(),
                covers: provisions.covers.clone(),
                inodes: provisions.inodes.clone(),
            }),
            _ => None,
        };
        if !alone && let Some(runner) = living(helpers.by_rights.get(&key)) {
            return Ok(runner);
        }
        let helper = helper_program().await?;
        let mut inside = self.mount(helpers).await?;
        let mut argv = vec![helper.as_os_str().to_owned()];
        if let Some(Backend::Bubblewrap { program, nests }) = backend {
            // On the session's loopback, every other command could use its proxy.
            let shares_loopback = *nests && !rights.network && !rights.downloads;
            if shares_loopback {
                if living(helpers.loopback.as_ref()).is_none() {
                    let holder = bubblewrap::holder(program, helper);
                    helpers.loopback = Some(Runner::start(holder, &[], inside.as_ref()).await?);
                }
                inside.clone_from(&helpers.loopback);
            }
            let own_network = !shares_loopback && !rights.network;
            let provisions = provisions.clone();
            let layout = self.layout.clone();
            let rights = rights.clone();
            let program = program.clone();
            let build = move || {
                bubblewrap::sandbox(&program, &layout, &rights, &provisions, own_network, helper)
            };
            argv = blocking(build).await.map_err(task_failed)?;
        }
        let runner = Runner::start(argv, &[], inside.as_ref()).await?;
        if !alone {
            helpers.by_rights.insert(key, runner.clone());
        }
        Ok(runner)
    }

    /// Starts a command with no input, and both its outputs on one pipe.
    pub async fn spawn(&self, launch: Launch) -> Result<(Process, pipe::Receiver), SandboxError> {
        let (output, stdout) = runner::output_pipe()?;
        let streams = [runner::null()?, stdout.try_clone()?, stdout];
        let process = self.spawn_with(launch, streams).await?;
        Ok((process, output))
    }

    /// Starts a command with a pipe for each stream: input, output and errors.
    pub async fn spawn_piped(
        &self,
        launch: Launch,
    ) -> Result<(Process, pipe::Sender, pipe::Receiver, pipe::Receiver), SandboxError> {
        let (input, stdin) = pipe::pipe()?;
        let (output, stdout) = runner::output_pipe()?;
        let (errors, stderr) = runner::output_pipe()?;
        let streams = [stdin.into_blocking_fd()?, stdout, stderr];
        let process = self.spawn_with(launch, streams).await?;
        Ok((process, input, output, errors))
    }

    async fn spawn_with(
        &self,
        mut launch: Launch,
        streams: [OwnedFd; 3],
    ) -> Result<Process, SandboxError> {
        let alone = launch.alone;
        let backend = if launch.rights.unconfined {
            None
        } else {
            Some(self.backend().await?)
        };
        let landlock = backend == Some(Backend::Landlock);
        let mut helpers = self.helpers.lock().await;
        let (provisions, uncovered) = self
            .provide(&mut helpers, backend.as_ref(), &launch.rights)
            .await?;
        if launch.rights.secrets {
            // One may be a link into the home folder.
            let outside = uncovered
                .iter()
                .map(EnvFile::path)
                .filter(|path| !path.starts_with(&self.layout.workspace));
            launch.rights.readable.extend(outside.map(Path::to_owned));
        }
        let rights = &launch.rights;
        let runner = self
            .runner(&mut helpers, backend.as_ref(), rights, &provisions, alone)
            .await?;
        let has_secrets = !provisions.covers.is_empty() || !uncovered.is_empty();
        let may_copy = has_secrets && rights.write && !self.layout.is_check;
        helpers.needs_sweep |= may_copy;
        drop(helpers);
        let sweep = may_copy.then(|| self.sweep_after(&launch)).flatten();
        let has_proxy = rights.downloads && !rights.network && !rights.unconfined;
        let (proxy, channel) = match launch.hosts.take() {
            Some(gate) if has_proxy => Some(network::start_proxy(gate)?).unzip(),
            _ => (None, None),
        };
        let layout = self.layout.clone();
        let guard = self.guard.clone();
        let prepare = move || prepare_command(&layout, &guard, launch, &provisions, landlock);
        let Prepared { spec, guarded } = blocking(prepare).await.map_err(task_failed)??;
        let spawned = runner.spawn(&spec, streams, channel).await;
        if spawned.is_err() && guarded {
            self.audit(|| Ended::One { survivors: false }).await;
        }
        let mut process = spawned?;
        process.owns_runner = alone;
        process.guarded = guarded;
        process.proxy = proxy;
        process.uncovered = uncovered;
        process.sweep = sweep;
        Ok(process)
    }

    /// The whole tree is otherwise searched only when the commands end, which a private copy's do before it lands.
    fn sweep_after(&self, launch: &Launch) -> Option<Sweep> {
        let names_one = |word: &OsString| word.to_string_lossy().contains(".env");
        if launch.argv.iter().any(names_one) {
            return Some(Sweep::Everywhere);
        }
        (!self.layout.private).then_some(Sweep::Known)
    }

    /// Says what it has taken out, if anything.
    async fn sweep(&self, sweep: Sweep) -> Option<String> {
        let files = self.files().await.or_trace("reaching the .env files")?;
        let layout = self.layout.clone();
        let swept = blocking(move || sweep.run(&layout, &files)).await;
        let cleaned = swept.or_trace("looking for stand-ins")?;
        (!cleaned.is_empty()).then(|| {
            format!(
                "the lines with stand-ins were taken out of {}; a command copies the real values only with `secrets`",
                troupe_core::text::some_of(&cleaned, 10)
            )
        })
    }

    /// Call it when a command has ended. Puts back what it did to `.git` and `.troupe`, and ends any
    /// helper that was started for it alone, so that nothing is left to use its grant.
    pub async fn release(&self, mut process: Process) -> Audit {
        let guarded = process.guarded;
        let proxy = process.proxy.take();
        let uncovered = std::mem::take(&mut process.uncovered);
        let sweep = process.sweep;
        process.release().await;
        self.restore_secrets(uncovered).await;
        let mut audit = Audit::default();
        if guarded {
            audit = self.audit_command().await;
        }
        if let Some(sweep) = sweep
            && let Some(swept) = self.sweep(sweep).await
        {
            audit.breach = Some(match audit.breach {
                Some(breach) => format!("{breach}; {swept}"),
                None => swept,
            });
        }
        if let Some(proxy) = proxy {
            audit.refused = proxy.0.refused();
        }
        audit
    }

    async fn restore_secrets(&self, uncovered: Vec<EnvFile>) {
        if uncovered.is_empty() {
            return;
        }
        let Some(files) = self.files().await.or_trace("reaching the .env files") else {
            return;
        };
        let survey = self.layout.survey.clone();
        let restore = move || {
            // It may have copied them.
            survey.forget();
            for file in uncovered {
                file.restore(&files).or_trace("putting back a secret");
            }
        };
        blocking(restore).await.or_trace("putting back secrets");
    }

    async fn audit_command(&self) -> Audit {
        // Under Landlock nothing but the guard stands between `.git` and what a command left running.
        let shared = self.helpers.lock().await.by_rights.get(&None).cloned();
        let landlock = self.uses_landlock().await;
        self.audit(move || Ended::One {
            survivors: landlock && shared.is_some_and(|helper| helper.has_children()),
        })
        .await
    }

    async fn audit(&self, ended: impl FnOnce() -> Ended + Send + 'static) -> Audit {
        let guard = self.guard.clone();
        blocking(move || guard.lock().release(ended()))
            .await
            .or_trace("auditing .git and .troupe")
            .unwrap_or_default()
    }

    /// Ends every command, and all that any has left running.
    pub async fn end_commands(&self) {
        let mut helpers = self.helpers.lock().await;
        let runners = std::mem::take(&mut helpers.by_rights);
        for runner in runners.into_values().chain(helpers.loopback.take()) {
            runner.stop().await;
        }
        let needs_sweep = std::mem::take(&mut helpers.needs_sweep);
        drop(helpers);
        if needs_sweep {
            self.sweep(Sweep::Everywhere).await;
        }
    }

    /// Ends every command and takes down any mount. The sandbox starts again if it is used again.
    pub async fn stop(&self) {
        self.end_commands().await;
        let holder = self.helpers.lock().await.mount.take();
        if let Some(holder) = holder {
            holder.stop().await;
        }
    }

    /// Stops, and removes the session's temporary files. Gives the last audit's breach, if there is one.
    pub async fn close(&self) -> Option<String> {
        self.stop().await;
        let used = std::mem::take(&mut self.helpers.lock().await.prepared);
        if !used {
            return None;
        }
        let breach = self.audit(|| Ended::All).await.breach;
        let state = self.layout.state.clone();
        blocking(move || remove_state(&state))
            .await
            .or_trace("removing a sandbox's files");
        breach
    }
}

fn task_failed(error: TaskError) -> SandboxError {
    let cause = match error {
        TaskError::Panicked(_) => "task panicked",
        TaskError::Cancelled => "task was cancelled",
    };
    SandboxError::Launch(cause.into())
}

/// Makes the session's temporary folder, and the files that are mounted over hidden ones.
fn prepare_state(layout: &Layout) -> io::Result<()> {
    private_dir(&layout.tmp())?;
    // A command may have left something else there.
    private_dir(&layout.shared_memory()).ok();
    if layout.moved.is_some() {
        // An earlier command may have left a link there.
        let python = layout.tmp().join(PYTHON_FOLDER);
        remove_tree(&python)?;
        private_dir(&python)?;
        fs::write(python.join("sitecustomize.py"), SITE_CUSTOMIZE)?;
    }
    let empty = create_empty(&layout.state.join(bubblewrap::EMPTY), 0o600);
    let sealed = create_empty(&layout.state.join(bubblewrap::SEALED), 0);
    empty.and(sealed)
}

fn create_empty(path: &Path, mode: u32) -> io::Result<()> {
    remove_tree(path)?;
    fs::File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?;
    Ok(())
}

fn remove_state(state: &Path) {
    for name in [
        "tmp",
        bubblewrap::EMPTY,
        bubblewrap::SEALED,
        "safety",
        stand_ins::FOLDER,
    ] {
        remove_tree(&state.join(name)).or_trace("removing a sandbox's files");
    }
    // It stays if it holds anything else, such as what the guard displaced.
    fs::remove_dir(state).ok();
}
