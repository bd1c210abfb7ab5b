//! The projects that a worker keeps warm: their stored files, and the copies with what was built in them.

use super::scratch::Scratch;
use crate::remote::{RemoteError, entry::Job, transfer::Transfer};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_actors::{backends_for, ids::random_id, workspace_for};
use troupe_config::{Config, Dirs};
use troupe_core::{event::Digest, ids::RunId};
use troupe_sandbox::{private_dir, remove_tree};
use troupe_task::OrTrace;
use troupe_workspace::Copies;

/// Beyond this many, the copies of the one that was used longest ago are removed.
const WARM_PROJECTS: usize = 8;
/// Shorter than stored files are kept, so that none is taken for being here after it was pruned.
const STAYS_WARM: Duration = Duration::from_secs(20 * 3600);

pub(super) struct Project {
    /// An empty folder, in whose place commands see a copy.
    pub root: PathBuf,
    pub transfer: Transfer,
    pub copies: Arc<Copies>,
    copies_folder: PathBuf,
}

pub(super) struct Projects {
    /// This process's own. Its lock tells other workers that it is in use.
    folder: PathBuf,
    _lock: File,
    roots: PathBuf,
    warm: Mutex<HashMap<String, (Instant, Arc<Project>)>>,
}

/// Makes a folder for this process in `all`, and removes those of workers that have been killed.
fn own_folder(all: &Path) -> io::Result<(PathBuf, File)> {
    private_dir(all)?;
    // Held so that no folder is taken for left behind before it is locked.
    let guard = File::open(all)?;
    guard.lock()?;
    for entry in fs::read_dir(all)? {
        let path = entry?.path();
        if File::open(&path).is_ok_and(|other| other.try_lock().is_ok()) {
            remove_tree(&path).or_trace("removing a killed worker's copies");
        }
    }
    let folder = all.canonicalize()?.join(random_id());
    private_dir(&folder)?;
    let lock = File::open(&folder)?;
    lock.lock()?;
    Ok((folder, lock))
}

/// Makes a folder that only this user can enter, in a place where anyone may have been first.
fn make_guarded(folder: &Path) -> io::Result<()> {
    private_dir(folder)?;
    let found = fs::symlink_metadata(folder)?;
    let is_own = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0;
    if found.is_dir() && is_own {
        return Ok(());
    }
    Err(io::Error::other(
        "it is not this user's alone; remove it, or set TMPDIR",
    ))
}

impl Projects {
    /// It blocks.
    pub fn open(dirs: &Dirs) -> Result<Self, RemoteError> {
        let all = dirs.data.join("worker");
        let (folder, lock) = own_folder(&all).map_err(RemoteError::folder(all))?;
        // Outside troupe's home, which commands cannot see, and the same on most machines, since a session
        // that moves to another worker has paths in its context.
        let temporary = std::env::temp_dir();
        let temporary = temporary
            .canonicalize()
            .map_err(RemoteError::folder(&temporary))?;
        let user = rustix::process::geteuid().as_raw();
        Ok(Self {
            folder,
            _lock: lock,
            roots: temporary.join(format!("troupe-worker-{user}")),
            warm: Mutex::default(),
        })
    }

    /// A place for one job's temporary files.
    pub fn scratch(&self) -> Scratch {
        let path = self.folder.join(format!("job-{}", random_id()));
        Scratch { path }
    }

    /// The project that `key` names in the store. It blocks.
    pub fn find(&self, key: &str, job: &Job, config: &Config) -> Result<Arc<Project>, RemoteError> {
        let name = Path::new(&job.folder)
            .file_name()
            .unwrap_or("project".as_ref());
        let root = self
            .roots
            .join(format!("{:.12}", Digest::of(key.as_bytes())))
            .join(name);
        // Each time, since the system clears old temporary folders away.
        let made = make_guarded(&self.roots).and_then(|()| private_dir(&root));
        made.map_err(RemoteError::folder(&self.roots))?;
        let mut warm = self.warm.lock();
        let project = match warm.get(key) {
            Some((used, project)) if project.root == root && used.elapsed() < STAYS_WARM => {
                project.clone()
            }
            stale => {
                if let Some((_, stale)) = stale.filter(|(_, stale)| Arc::strong_count(stale) == 1) {
                    remove_tree(&stale.copies_folder).or_trace("removing a project's copies");
                }
                Arc::new(self.new_project(root, config))
            }
        };
        warm.insert(key.into(), (Instant::now(), project.clone()));
        if warm.len() > WARM_PROJECTS {
            let idle = warm
                .iter()
                .filter(|(_, (_, project))| Arc::strong_count(project) == 1);
            let oldest = idle
                .min_by_key(|(_, (used, _))| *used)
                .map(|(key, _)| key.clone());
            if let Some((_, cold)) = oldest.and_then(|key| warm.remove(&key)) {
                drop(warm);
                remove_tree(&cold.copies_folder).or_trace("removing a project's copies");
            }
        }
        Ok(project)
    }

    fn new_project(&self, root: PathBuf, config: &Config) -> Project {
        let workspace = Arc::new(workspace_for(config, &root));
        let id = random_id();
        let copies_folder = self.folder.join(format!("copies-{id}"));
        let copies = Copies::new(
            workspace.clone(),
            RunId::new(id),
            copies_folder.clone(),
            backends_for(config),
        );
        Project {
            root,
            transfer: Transfer::new(workspace),
            copies,
            copies_folder,
        }
    }

    /// Removes the copies. The stored files stay, for the next start. It blocks.
    pub fn remove_all(&self) {
        remove_tree(&self.folder).or_trace("removing a worker's copies");
    }
}
