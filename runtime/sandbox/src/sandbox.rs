//! One session's sandbox: the helpers behind its profiles, and the commands that they start.

use crate::{
    Backend, Backends, EarlyLoopback, Files, Layout, Process, Profile, SandboxError, bubblewrap,
    confine::{FileLimits, Limits},
    guard::{Ended, Guard},
    helper::{Spec, own_program},
    private_dir, remove_tree,
    runner::{self, Runner},
};
use std::{
    collections::HashMap,
    ffi::OsString,
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::{net::unix::pipe, sync::Mutex, task::spawn_blocking};
use troupe_core::policy::SandboxLevel;

pub struct Launch {
    pub argv: Vec<OsString>,
    pub profile: Profile,
    pub env: Vec<(String, String)>,
    /// Its rights end with it, so nothing that it starts may stay behind.
    pub alone: bool,
}

impl Launch {
    pub fn shell(command: &str, profile: Profile) -> Self {
        let shell = ["/bin/bash", "/usr/bin/bash"]
            .into_iter()
            .find(|path| Path::new(path).exists())
            .unwrap_or("sh");
        Self {
            argv: [shell, "-c", command].map(OsString::from).into(),
            profile,
            env: Vec::new(),
            alone: false,
        }
    }
}

#[derive(Default)]
pub struct Audit {
    /// What the command changed that it must not.
    pub breach: Option<String>,
    news: Option<String>,
}

impl Audit {
    /// All that a person should be told.
    pub fn notices(&self) -> impl Iterator<Item = troupe_core::event::Event> {
        self.breach
            .iter()
            .chain(&self.news)
            .map(troupe_core::event::Event::notice)
    }
}

pub struct Sandbox {
    layout: Arc<Layout>,
    backends: Backends,
    helpers: Arc<Mutex<Helpers>>,
    guard: Arc<parking_lot::Mutex<Guard>>,
}

/// A profile, and what existed to be mounted over. An outdated helper stays for the jobs that it runs.
type Key = (Profile, Vec<Option<u64>>);

#[derive(Default)]
struct Helpers {
    prepared: bool,
    overlay: Option<Arc<Runner>>,
    loopback: Option<Arc<Runner>>,
    /// Under bubblewrap, one for each profile. Otherwise one serves all.
    by_profile: HashMap<Option<Key>, Arc<Runner>>,
}

fn living(runner: Option<&Arc<Runner>>) -> Option<Arc<Runner>> {
    runner.filter(|runner| runner.is_alive()).cloned()
}

impl Sandbox {
    /// Starts nothing, so a team's members pay only if they run commands.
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

    pub async fn backend(&self) -> Result<Backend, SandboxError> {
        self.backends.choose().await
    }

    /// The files as this session's commands see them.
    pub async fn files(&self) -> Result<Files, SandboxError> {
        let holder = match self.layout.overlay {
            Some(_) => self.overlay(&mut *self.helpers.lock().await).await?,
            None => None,
        };
        let root = holder.map(|holder| format!("/proc/{}/root", holder.pid).into());
        let frozen = self.layout.workspace_holds_secrets()
            && self
                .backend()
                .await
                .is_ok_and(|backend| backend == Backend::Landlock);
        Ok(Files::new(self.layout.clone(), root, frozen))
    }

    async fn overlay(&self, helpers: &mut Helpers) -> Result<Option<Arc<Runner>>, SandboxError> {
        let Some(overlay) = &self.layout.overlay else {
            return Ok(None);
        };
        if living(helpers.overlay.as_ref()).is_none() {
            let (
                Backend::Bubblewrap {
                    program,
                    nests: true,
                },
                true,
            ) = (self.backend().await?, self.backends.overlays)
            else {
                return Err(SandboxError::Launch(
                    "an overlay needs a bubblewrap that can be nested".into(),
                ));
            };
            helpers.overlay = Some(
                Runner::start(
                    bubblewrap::holder(&program, Some(overlay), own_program()?),
                    None,
                )
                .await?,
            );
        }
        Ok(helpers.overlay.clone())
    }

    /// Starts the read-only helper, and all that it shares with the others, in the background.
    /// A failure is left for the first command to report.
    pub fn warm(self: &Arc<Self>, early: EarlyLoopback) {
        // Taking the lock now makes a later `stop` wait for what this starts.
        let (Ok(mut helpers), sandbox) = (self.helpers.clone().try_lock_owned(), self.clone())
        else {
            return;
        };
        tokio::spawn(async move {
            // An overlay is seen only from a loopback that was started inside it.
            if helpers.loopback.is_none() && sandbox.layout.overlay.is_none() {
                helpers.loopback = early.take().await;
            }
            let (backend, profile) = (
                sandbox.backend().await?,
                sandbox.layout.profile(SandboxLevel::ReadOnly, None),
            );
            sandbox
                .runner(&mut helpers, Some(&backend), &profile, false)
                .await
        });
    }

    async fn runner(
        &self,
        helpers: &mut Helpers,
        backend: Option<&Backend>,
        profile: &Profile,
        alone: bool,
    ) -> Result<Arc<Runner>, SandboxError> {
        let key = matches!(backend, Some(Backend::Bubblewrap { .. }))
            .then(|| (profile.clone(), self.layout.mounted(profile)));
        if let Some(runner) = living(helpers.by_profile.get(&key)).filter(|_| !alone) {
            return Ok(runner);
        }
        if !std::mem::replace(&mut helpers.prepared, true) {
            let layout = self.layout.clone();
            let stand_in = move |name: &str, mode, state: &Path| {
                remove_tree(&state.join(name))?;
                std::fs::File::options()
                    .write(true)
                    .create_new(true)
                    .mode(mode)
                    .open(state.join(name))
                    .map(drop)
            };
            let prepare = move || {
                private_dir(&layout.tmp())?;
                stand_in(bubblewrap::EMPTY, 0o600, &layout.state).and(stand_in(
                    bubblewrap::SEALED,
                    0,
                    &layout.state,
                ))
            };
            spawn_blocking(prepare)
                .await
                .map_err(std::io::Error::from)??;
        }
        let (own, mut inside) = (own_program()?, self.overlay(helpers).await?);
        let mut argv = vec![own.as_os_str().to_owned()];
        if let Some(Backend::Bubblewrap { program, nests }) = backend {
            if *nests && !profile.network {
                if living(helpers.loopback.as_ref()).is_none() {
                    helpers.loopback = Some(
                        Runner::start(bubblewrap::holder(program, None, own), inside.as_ref())
                            .await?,
                    );
                }
                inside.clone_from(&helpers.loopback);
            }
            let (layout, profile, own_network) = (
                self.layout.clone(),
                profile.clone(),
                !nests && !profile.network,
            );
            let program = program.clone();
            let built = spawn_blocking(move || {
                bubblewrap::sandbox(&program, &layout, &profile, own_network, own)
            });
            argv = built.await.map_err(std::io::Error::from)?;
        }
        let runner = Runner::start(argv, inside.as_ref()).await?;
        if !alone {
            helpers.by_profile.insert(key, runner.clone());
        }
        Ok(runner)
    }

    /// Starts a command with no input, and both its outputs on one pipe.
    pub async fn spawn(&self, launch: Launch) -> Result<(Process, pipe::Receiver), SandboxError> {
        let (output, stdout) = runner::output_pipe()?;
        Ok((
            self.spawn_with(launch, [runner::null()?, stdout.try_clone()?, stdout])
                .await?,
            output,
        ))
    }

    /// Starts a command with a pipe for each stream: input, output and errors.
    pub async fn spawn_piped(
        &self,
        launch: Launch,
    ) -> Result<(Process, pipe::Sender, pipe::Receiver, pipe::Receiver), SandboxError> {
        let ((input, stdin), (output, stdout), (errors, stderr)) = (
            pipe::pipe()?,
            runner::output_pipe()?,
            runner::output_pipe()?,
        );
        Ok((
            self.spawn_with(launch, [stdin.into_blocking_fd()?, stdout, stderr])
                .await?,
            input,
            output,
            errors,
        ))
    }

    async fn spawn_with(
        &self,
        launch: Launch,
        streams: [OwnedFd; 3],
    ) -> Result<Process, SandboxError> {
        let Launch {
            argv,
            mut profile,
            env,
            alone,
        } = launch;
        let backend = if profile.unconfined {
            None
        } else {
            Some(self.backend().await?)
        };
        let landlock = backend == Some(Backend::Landlock);
        let runner = self
            .runner(
                &mut *self.helpers.lock().await,
                backend.as_ref(),
                &profile,
                alone,
            )
            .await?;
        let (layout, guard) = (self.layout.clone(), self.guard.clone());
        let prepare = move || {
            profile.write &= !(landlock && layout.workspace_holds_secrets());
            let guarded = !profile.unconfined && (profile.write || profile.git) && !layout.private;
            if guarded {
                guard.lock().arm(layout.protected(&profile), landlock)?;
            }
            let tmp = if landlock {
                layout.tmp()
            } else {
                "/tmp".into()
            };
            let mut environment = layout.environment(&profile, &tmp);
            environment.extend(
                env.into_iter()
                    .map(|(name, value)| (name.into(), value.into())),
            );
            let limits = (!profile.unconfined).then(|| limits(&layout, &profile, landlock, tmp));
            std::io::Result::Ok((
                Spec {
                    argv,
                    env: environment,
                    cwd: layout.workspace.clone().into(),
                    limits,
                },
                guarded,
            ))
        };
        let (spec, guarded) = spawn_blocking(prepare)
            .await
            .map_err(std::io::Error::from)??;
        let mut process = runner.spawn(&spec, streams).await.inspect_err(|_| {
            _ = guarded.then(|| self.guard.lock().release(Ended::One { survivors: false }))
        })?;
        (process.owns_runner, process.guarded) = (alone, guarded);
        Ok(process)
    }

    /// Call it when a command has ended. Puts back what it did to `.git` and `.troupe`, and ends any
    /// helper that was started for it alone, so that nothing is left to use its grant.
    pub async fn release(&self, process: Process) -> Audit {
        let guarded = process.guarded;
        process.release().await;
        if !guarded {
            return Audit::default();
        }
        // Under Landlock nothing but the guard stands between `.git` and what a command left running.
        let shared = self.helpers.lock().await.by_profile.get(&None).cloned();
        let landlock = self
            .backend()
            .await
            .is_ok_and(|backend| backend == Backend::Landlock);
        self.audit(move || Ended::One {
            survivors: landlock && shared.is_some_and(|helper| helper.has_children()),
        })
        .await
    }

    async fn audit(&self, ended: impl FnOnce() -> Ended + Send + 'static) -> Audit {
        let guard = self.guard.clone();
        let (breach, news) = spawn_blocking(move || guard.lock().release(ended()))
            .await
            .unwrap_or_default();
        Audit { breach, news }
    }

    /// Ends every command and unmounts any overlay. The sandbox starts again if it is used again.
    pub async fn stop(&self) {
        let Helpers {
            overlay,
            loopback,
            by_profile,
            ..
        } = std::mem::take(&mut *self.helpers.lock().await);
        for runner in by_profile.into_values().chain(loopback).chain(overlay) {
            runner.stop().await;
        }
    }

    /// Stops, and removes the session's temporary files.
    pub async fn close(&self) -> Option<String> {
        let used = self.helpers.lock().await.prepared;
        self.stop().await;
        if !used {
            return None;
        }
        let (report, state) = (
            self.audit(|| Ended::All).await.breach,
            self.layout.state.clone(),
        );
        let tidy = move || {
            ["tmp", bubblewrap::EMPTY, bubblewrap::SEALED, "safety"]
                .iter()
                .for_each(|name| _ = remove_tree(&state.join(name)));
            std::fs::remove_dir(state).ok();
        };
        spawn_blocking(tidy).await.ok();
        report
    }
}

fn limits(layout: &Layout, profile: &Profile, landlock: bool, tmp: PathBuf) -> Limits {
    let mut writable = layout.extra_writable(profile);
    writable.extend(
        [tmp]
            .into_iter()
            .chain(profile.write.then(|| layout.workspace.clone())),
    );
    let names = |paths: Vec<PathBuf>| paths.into_iter().map(PathBuf::into_os_string).collect();
    let files = landlock.then(|| FileLimits {
        hidden: names(
            layout
                .hidden
                .iter()
                .cloned()
                .chain(["/dev".into()])
                .filter(|path| path.exists())
                .collect(),
        ),
        readable: names(
            [layout.workspace.clone()]
                .into_iter()
                .chain(layout.repository())
                .collect(),
        ),
        frozen: !profile.write && !profile.git && !profile.caches && profile.writable.is_empty(),
    });
    Limits {
        files,
        writable: names(writable),
        internet_sockets: profile.network || !landlock,
    }
}
