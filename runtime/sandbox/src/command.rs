//! Turns a command's rights into what the helper needs to start it. It blocks.

use crate::{
    Launch, Layout, Mount, Rights,
    confine::{FileLimits, Limits},
    guard::Guard,
    helper::CommandSpec,
    intercept::FileRules,
    open_files,
    protection::Protection,
    sandbox::Provisions,
};
use parking_lot::Mutex;
use std::{ffi::OsString, io, path::PathBuf};

pub(crate) struct Prepared {
    pub spec: CommandSpec,
    /// The guard was armed for it.
    pub guarded: bool,
}

impl Layout {
    /// The session's temporary folder, as its commands name it.
    pub(crate) fn tmp_inside(&self, has_mounts: bool) -> PathBuf {
        if has_mounts {
            "/tmp".into()
        } else {
            self.tmp()
        }
    }

    /// What serves as `/dev/shm` under Landlock.
    pub(crate) fn shared_memory(&self) -> PathBuf {
        self.tmp().join(".shm")
    }
}

pub(crate) fn prepare_command(
    layout: &Layout,
    guard: &Mutex<Guard>,
    launch: Launch,
    provisions: &Provisions,
    landlock: bool,
) -> io::Result<Prepared> {
    let mut rights = launch.rights;
    if landlock && layout.workspace_holds_secrets() {
        rights.write = false;
    }
    let guarded = !rights.unconfined && (rights.write || rights.git) && !layout.private;
    let protection = if landlock {
        layout.protection(&rights)
    } else {
        provisions.protection.clone()
    };
    if guarded {
        let watched = if landlock {
            protection.clone().without_git_data()
        } else {
            protection.clone().without_mounted()
        };
        guard.lock().arm(watched)?;
    }
    let mut env = layout.environment(&rights, &provisions.caches, &layout.tmp_inside(!landlock));
    for (name, value) in launch.env {
        env.push((name.into(), value.into()));
    }
    let is_overlay = matches!(layout.mount, Some(Mount::Overlay { .. }));
    let spec = CommandSpec {
        in_overlay: is_overlay && rights.write,
        open_files: open_files::original(),
        quota: layout.quota,
        argv: launch.argv,
        env,
        cwd: layout.workspace.clone().into(),
        limits: (!rights.unconfined)
            .then(|| limits(layout, &rights, provisions, &protection, landlock)),
    };
    Ok(Prepared { spec, guarded })
}

fn limits(
    layout: &Layout,
    rights: &Rights,
    provisions: &Provisions,
    protection: &Protection,
    landlock: bool,
) -> Limits {
    let mut writable = layout.extra_writable(rights);
    writable.push(layout.tmp_inside(!landlock));
    writable.extend_from_slice(&provisions.caches.writable);
    // Landlock would not let cargo move files in it otherwise.
    writable.extend(
        provisions
            .caches
            .cargo
            .iter()
            .map(|(_, mounted)| mounted.clone()),
    );
    if rights.write {
        writable.push(layout.workspace.clone());
    }
    let writable = os_strings(writable);
    Limits {
        files: landlock.then(|| file_limits(layout, rights, provisions, protection, &writable)),
        writable,
        internet_sockets: rights.network || !landlock,
    }
}

fn file_limits(
    layout: &Layout,
    rights: &Rights,
    provisions: &Provisions,
    protection: &Protection,
    writable: &[OsString],
) -> FileLimits {
    let private: Vec<PathBuf> = layout.closed_folders().cloned().collect();
    let mut hidden = [&layout.hidden[..], &private, &["/dev".into()]].concat();
    hidden.retain(|path| path.exists());
    let mut readable = vec![layout.workspace.clone()];
    readable.extend(layout.repository());
    readable.extend_from_slice(&layout.borrowed);
    readable.extend_from_slice(&provisions.caches.readable);
    readable.extend(
        layout
            .opened(rights)
            .filter_map(|path| path.canonicalize().ok()),
    );
    // A person may grant the whole of one.
    hidden
        .retain(|path| !private.contains(path) || !layout.opened(rights).any(|open| open == path));
    let covers = provisions.covers.iter();
    let rules = FileRules {
        writable: writable.to_vec(),
        protected: os_strings(protection.mounted().cloned().collect()),
        stand_ins: covers
            .map(|cover| (cover.path.clone().into(), cover.stand_in.clone().into()))
            .collect(),
        shared_memory: layout.shared_memory().into(),
    };
    FileLimits {
        hidden: os_strings(hidden),
        private: os_strings(private),
        readable: os_strings(readable),
        rules,
        frozen: !rights.write && !rights.git && !rights.downloads && rights.writable.is_empty(),
    }
}

fn os_strings(paths: Vec<PathBuf>) -> Vec<OsString> {
    paths.into_iter().map(PathBuf::into_os_string).collect()
}
