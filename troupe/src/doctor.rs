//! Tries the settings, the store, the model and the sandbox, and names a cure for each fault.

use crate::{
    error::{Error, Result},
    options::Options,
    probe::{ProbeError, probe},
    project::Project,
    troupe::Troupe,
};
use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
};
use troupe_actors::{backends_for, connect, layout_for};
use troupe_config::Config;
use troupe_core::{
    model::Api,
    policy::SandboxLevel,
    text::{count, some_of},
};
use troupe_sandbox::{
    Backend, Exit, Launch, Layout, Sandbox, SandboxError, private_dir, remove_tree,
};
use troupe_task::OrTrace;
use troupe_workspace::CopyKind;

/// How one part of the set-up fared.
#[derive(Clone, Debug)]
pub struct Finding {
    pub part: &'static str,
    pub is_ok: bool,
    /// What was found, or the fault and its cure. Secrets are masked.
    pub text: String,
}

impl Finding {
    fn of(part: &'static str, result: Result<String, impl Display>) -> Self {
        Self {
            part,
            is_ok: result.is_ok(),
            text: result.unwrap_or_else(|fault| fault.to_string()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Library(#[from] Error),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("cannot write in {}: {}; make room or mend its permissions, or set TROUPE_HOME to another folder", .0.display(), .1)]
    HomeUnwritable(PathBuf, io::Error),
    #[error(transparent)]
    Remote(#[from] troupe_teams::RemoteError),
    #[error(
        "Temporal and the store answer, but no worker has asked the queue `{0}` for work; start one with `troupe worker`"
    )]
    NoWorker(String),
    #[error("{0}")]
    DamagedRun(String),
    #[error("it cannot be tried without {}; cure the store's fault first: {}", .0.display(), .1)]
    NoScratch(PathBuf, io::Error),
    #[error(
        "a command could not write its own folder under {0} ({1}); check that bash is installed"
    )]
    TooTight(Backend, Exit),
    #[error("{0} let a command write outside its folder; choose the other `sandbox.backend`")]
    TooLoose(Backend),
}

impl Troupe {
    /// Tries each part that a run in `cwd` would need. The model is sent one small request.
    pub async fn doctor(&self, cwd: &Path, options: impl Into<Options>) -> Result<Vec<Finding>> {
        let project = self.project(cwd, options).await;
        let settings = project
            .as_ref()
            .map(|project| describe_settings(&project.config));
        let mut findings = vec![
            Finding::of("settings", settings),
            Finding::of("store", self.try_store().await),
        ];
        if let Ok(project) = &project {
            findings.push(Finding::of("model", try_model(project).await));
            findings.push(Finding::of("sandbox", try_sandbox(&project.config).await));
            let workers = &project.config.settings.workers;
            if workers.temporal.is_some() || workers.store.is_some() {
                findings.push(Finding::of("workers", try_workers(&project.config).await));
            }
        }
        let masker = self.masker(cwd).await?;
        for finding in &mut findings {
            finding.text = masker.mask(&finding.text).into_owned();
        }
        Ok(findings)
    }

    async fn try_store(&self) -> Result<String, Problem> {
        let home = &self.dirs().data;
        let probe = home.join(format!("doctor-{}", std::process::id()));
        let written = private_dir(home).and_then(|()| fs::write(&probe, [0; 65_536]));
        let removed = fs::remove_file(&probe);
        if let Err(error) = written.and(removed) {
            return Err(Problem::HomeUnwritable(home.clone(), error));
        }
        let runs = self.checked_runs(usize::MAX).await?;
        if let Some(fault) = runs.iter().find_map(|run| run.fault.clone()) {
            return Err(Problem::DamagedRun(fault));
        }
        Ok(format!(
            "{} in {}",
            count(runs.len(), "run"),
            home.display()
        ))
    }
}

fn describe_settings(config: &Config) -> String {
    let mut parts = vec![format!(
        "yours go in {}",
        config.dirs.settings_file().display()
    )];
    parts.extend_from_slice(&config.warnings);
    parts.join("; ")
}

async fn try_model(project: &Project) -> Result<String, Problem> {
    project.check().await?;
    let name = project.model_name(&project.options.choices)?;
    let endpoint = project.config.model(name.as_deref()).map_err(Error::from)?;
    let connected = connect(project.troupe.registry(), endpoint).await;
    let connected = connected.map_err(Error::from)?;
    let spec = &connected.spec;
    let found = format!(
        "{}, with a window of {} tokens",
        spec.label(),
        spec.context_window
    );
    // Asking the embedded model would download it.
    if spec.api == Api::Local {
        return Ok(found);
    }
    Ok(format!("{found}; {}", probe(&connected).await?))
}

async fn try_workers(config: &Config) -> Result<String, Problem> {
    const MAX_NAMED: usize = 10;
    let workers = troupe_teams::try_cluster(config).await?;
    let queue = config.settings.workers.queue.clone();
    if workers.is_empty() {
        return Err(Problem::NoWorker(queue));
    }
    Ok(format!(
        "Temporal and the store answer; on the queue `{queue}` in the last few minutes: {}",
        some_of(&workers, MAX_NAMED)
    ))
}

/// Runs a real command, and tries a real overlay, in a scratch folder.
async fn try_sandbox(config: &Config) -> Result<String, Problem> {
    let name = format!("doctor-{}", std::process::id());
    let scratch = config.dirs.data.join("scratch").join(name);
    let make = |name: &str| {
        let folder = scratch.join(name);
        let made = private_dir(&folder).and_then(|()| folder.canonicalize());
        made.map_err(|error| Problem::NoScratch(scratch.clone(), error))
    };
    let layout = Layout {
        state: scratch.join("state"),
        ..layout_for(config, &make("project")?)
    };
    let copies = CopyKind::find(&layout, backends_for(config), scratch.join("copy")).await;
    let sandbox = Sandbox::new(layout, backends_for(config));
    let passed_over = backends_for(config).why_not_bubblewrap().await;
    let tried = try_command(&sandbox, copies.unwrap_or(CopyKind::Moved)).await;
    sandbox.close().await;
    remove_tree(&scratch).or_trace("removing the scratch folder");
    match passed_over {
        Some(why) => Ok(format!(
            "{}. The stronger sandbox is not in use: {why}",
            tried?
        )),
        None => tried,
    }
}

async fn try_command(plain: &Sandbox, copies: CopyKind) -> Result<String, Problem> {
    let backend = plain.backend().await?;
    let layout = plain.layout();
    let rights = layout.rights(SandboxLevel::WorkspaceWrite, None);
    let launch = Launch::shell("echo >inside; echo >../outside", rights);
    let (mut process, _output) = plain.spawn(launch).await?;
    let exit = process.wait().await;
    if !layout.workspace.join("inside").exists() {
        return Err(Problem::TooTight(backend, exit));
    }
    if layout.workspace.with_file_name("outside").exists() {
        return Err(Problem::TooLoose(backend));
    }
    let copies = match copies {
        CopyKind::Overlay => "overlays",
        CopyKind::Mounted => "real copies, which are slower than overlays",
        CopyKind::Moved => "real copies at another path; allowing user namespaces gives overlays",
    };
    Ok(format!("{backend}; a team's private copies are {copies}"))
}
