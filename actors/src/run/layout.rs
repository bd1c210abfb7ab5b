//! Turns the settings into the limits of a sandbox and of snapshots. Resolving paths blocks.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};
use troupe_config::{BackendChoice, Config, Dirs};
use troupe_core::store::RunInfo;
use troupe_sandbox::{
    Backends, Layout, Quota, Toolchains, credential_paths, default_memory_mb, project_top,
};
use troupe_tools::instructions::OwnFolders;
use troupe_workspace::{Limits, Workspace};

/// A path with the links resolved in as much of it as exists.
pub(super) fn resolve(path: PathBuf) -> PathBuf {
    for folder in path.ancestors() {
        if let Ok(real) = folder.canonicalize()
            && let Ok(rest) = path.strip_prefix(folder)
        {
            return real.join(rest).components().collect();
        }
    }
    path
}

/// Paths from the settings, made absolute and resolved.
pub(super) fn resolve_all(paths: &[String], config: &Config, cwd: &Path) -> Vec<PathBuf> {
    let expanded = paths.iter().map(|path| config.dirs.expand(path, cwd));
    expanded.map(resolve).collect()
}

/// What no tool is shown: troupe's own folders, the usual credentials, and what the settings list.
pub fn hidden_paths(config: &Config, cwd: &Path) -> Vec<PathBuf> {
    let dirs = &config.dirs;
    let mut hidden = resolve_all(&config.settings.sandbox.hidden, config, cwd);
    hidden.push(resolve(dirs.config.clone()));
    hidden.push(resolve(dirs.data.clone()));
    hidden.extend(config.shared_folder().map(resolve));
    let key = config.workers_file(config.settings.workers.tls_key.as_ref());
    hidden.extend(key.map(resolve));
    let home = dirs.user.as_deref().unwrap_or(Path::new("/nonexistent"));
    for path in credential_paths(home) {
        // Most of the usual places do not exist, and asking is cheaper than resolving.
        hidden.push(if path.exists() { resolve(path) } else { path });
    }
    hidden.sort();
    hidden.dedup();
    hidden
}

/// The home folder, other people's, and removable disks. None holds another.
fn private_folders(home: Option<&Path>) -> Vec<PathBuf> {
    let mut folders = Vec::from(["/home", "/media", "/mnt"].map(PathBuf::from));
    folders.extend(home.map(Path::to_owned));
    let mut folders: Vec<PathBuf> = folders.into_iter().map(resolve).collect();
    folders.retain(|folder| folder.parent().is_some() && folder != Path::new("/tmp"));
    folders.sort();
    folders.dedup_by(|later, earlier| later.starts_with(earlier));
    folders
}

pub fn own_folders(dirs: &Dirs) -> OwnFolders {
    OwnFolders {
        config: dirs.config.clone(),
        home: dirs.user.clone(),
    }
}

/// Those of `runs` that worked in the same repository as `cwd`, or else in that folder.
pub fn runs_of_project(cwd: &Path, runs: Vec<RunInfo>) -> impl Iterator<Item = RunInfo> {
    let home = std::env::home_dir().map(resolve);
    let project = project_top(cwd, home.as_deref()).unwrap_or(cwd);
    let is_own = move |run: &RunInfo| {
        run.cwd.starts_with(project)
            && project_top(&run.cwd, home.as_deref()).unwrap_or(&run.cwd) == project
    };
    runs.into_iter().filter(is_own)
}

/// The folders of the person's own skills, and of those that they have linked in, so that their scripts can be run.
pub(super) fn own_skills(dirs: &Dirs) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for root in own_folders(dirs).skills() {
        let Ok(entries) = std::fs::read_dir(&root) else {
            continue;
        };
        let links = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_symlink());
        folders.extend(
            links
                .filter(|path| path.join("SKILL.md").exists())
                .map(resolve),
        );
        folders.push(resolve(root));
    }
    folders
}

/// The limits of a session in `cwd`, but for its own folder.
pub fn layout_for(config: &Config, cwd: &Path) -> Layout {
    let sandbox = &config.settings.sandbox;
    let secrets = config.secrets().into_iter();
    let quota = Quota {
        memory_mb: match sandbox.memory_mb {
            Some(chosen) => chosen.get().into(),
            None => default_memory_mb(),
        },
        processes: sandbox.processes.get().into(),
    };
    let home = config.dirs.user.clone().map(resolve);
    let private_folders = private_folders(home.as_deref());
    let mut toolchains = Toolchains::default();
    if let Some(home) = &home {
        toolchains = Toolchains::find(home, &private_folders, cwd);
    }
    toolchains
        .open
        .extend(resolve_all(&sandbox.readable, config, cwd));
    let hidden = hidden_paths(config, cwd);
    let skills = own_skills(&config.dirs);
    toolchains.open.extend_from_slice(&skills);
    let beside_settings = resolve(config.dirs.config.clone()).join("skills");
    let in_hidden: Vec<PathBuf> = skills
        .into_iter()
        .filter(|folder| *folder == beside_settings)
        .collect();
    toolchains
        .open
        .retain(|path| !hidden.iter().any(|hidden| path.starts_with(hidden)));
    Layout {
        private_folders,
        toolchains,
        readable: in_hidden.clone(),
        borrowed: in_hidden,
        caches: Some(resolve(config.project.caches())),
        shows_secrets: sandbox.secrets,
        quota: Some(quota),
        workspace: cwd.into(),
        home,
        hidden,
        writable: resolve_all(&sandbox.writable, config, cwd),
        network: sandbox.network,
        env: sandbox.env.resolve(),
        secrets: secrets.map(|(_, value)| value).collect(),
        ..Layout::default()
    }
}

/// The ways of confining a command that the settings allow.
pub fn backends_for(config: &Config) -> Backends {
    let sandbox = &config.settings.sandbox;
    Backends {
        bubblewrap: sandbox.backend != BackendChoice::Landlock,
        landlock: sandbox.backend != BackendChoice::Bubblewrap,
        overlays: sandbox.overlays,
    }
}

/// The snapshots of `cwd`.
pub fn workspace_for(config: &Config, cwd: &Path) -> Workspace {
    let snapshots = config.settings.snapshots;
    let limits = Limits {
        file_bytes: u64::from(snapshots.max_file_mb) * 1_000_000,
        total_bytes: u64::from(snapshots.max_total_mb) * 1_000_000,
        files: snapshots.max_files,
        keep: Duration::from_secs(u64::from(snapshots.keep_days) * 24 * 3600),
    };
    Workspace::new(cwd, &config.dirs.data, hidden_paths(config, cwd), limits)
}
