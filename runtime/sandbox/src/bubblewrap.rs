//! bubblewrap's command lines, built apart from running them.

use crate::{Layout, Rights, caches::Caches, protection::Protection, sandbox::Provisions};
use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

/// Where the helper is mounted, since the real program may lie in a folder that is hidden.
const HELPER: &str = "/run/troupe/helper";

/// What stands in for a hidden file.
pub const EMPTY: &str = "empty";
/// The same, but unreadable, so that git cannot commit a hidden file as emptied.
pub const SEALED: &str = "sealed";

/// A command line that is being built. A later mount covers an earlier one, so the order matters.
struct Arguments(Vec<OsString>);

impl Arguments {
    fn flags(&mut self, flags: &str) -> &mut Self {
        self.0.extend(flags.split(' ').map(OsString::from));
        self
    }

    fn path(&mut self, path: impl AsRef<OsStr>) -> &mut Self {
        self.0.push(path.as_ref().into());
        self
    }

    /// Mounts `path` at the same path inside the sandbox.
    fn mount_in_place(&mut self, flag: &str, path: &Path) -> &mut Self {
        self.flags(flag).path(path).path(path)
    }
}

/// The command line of a helper that runs no commands: it only holds a network for the sandboxes that are started inside it.
pub fn holder(bwrap: &Path, program: &Path) -> Vec<OsString> {
    let mut arguments = Arguments(vec![bwrap.into()]);
    arguments.flags("--unshare-user --dev-bind / / --unshare-net");
    arguments.flags("--chdir / --").path(program);
    arguments.0
}

/// The folders that a command could rename to move a hidden path out from under its cover.
fn folders_above<'a>(hidden: &[&'a PathBuf], writable: &[&PathBuf]) -> BTreeSet<&'a Path> {
    let is_movable = |folder: &Path| {
        writable
            .iter()
            .any(|root| folder.starts_with(root) && folder != root.as_path())
    };
    let mut folders = BTreeSet::new();
    for &path in hidden {
        if is_movable(path) && path.exists() {
            folders.extend(path.ancestors().skip(1).filter(|folder| is_movable(folder)));
        }
    }
    folders
}

/// The command line of a helper that runs the commands of one set of rights.
pub fn sandbox(
    bwrap: &Path,
    layout: &Layout,
    rights: &Rights,
    provisions: &Provisions,
    own_network: bool,
    program: &Path,
) -> Vec<OsString> {
    let mut arguments = Arguments(vec![bwrap.into()]);
    arguments.flags("--unshare-user --unshare-pid --unshare-ipc --as-pid-1 --cap-drop ALL");
    if own_network {
        arguments.flags("--unshare-net");
    }
    mount_system(&mut arguments, layout);
    let closed: Vec<&PathBuf> = layout
        .closed_folders()
        .filter(|folder| folder.is_dir())
        .collect();
    mount_private(&mut arguments, &closed, layout, rights, &provisions.caches);
    // A hidden folder that holds the workspace is covered before the workspace is mounted, and the others after.
    let (around_workspace, mut hidden): (Vec<&PathBuf>, Vec<&PathBuf>) = layout
        .hidden
        .iter()
        .partition(|path| layout.workspace.starts_with(path) && layout.workspace != **path);
    let repository = layout.repository();
    // Most of them are out of sight already.
    hidden.retain(|path| {
        let is_in = |folder: &PathBuf| path.starts_with(folder);
        !layout.is_closed(path) || repository.iter().any(is_in) || layout.opened(rights).any(is_in)
    });
    for path in around_workspace {
        arguments.flags("--tmpfs").path(path);
    }
    for folder in &repository {
        arguments.mount_in_place("--ro-bind", folder);
    }
    let mut pinned = hidden.clone();
    pinned.extend(provisions.covers.iter().map(|cover| &cover.path));
    mount_workspace(&mut arguments, layout, rights, &pinned);
    mount_protected(&mut arguments, layout, &provisions.protection);
    for cover in &provisions.covers {
        arguments
            .flags("--ro-bind")
            .path(&cover.stand_in)
            .path(&cover.path);
    }
    cover_hidden(&mut arguments, layout, rights, &hidden, &provisions.caches);
    for folder in closed {
        arguments.flags("--remount-ro").path(folder);
    }
    arguments
        .flags("--ro-bind")
        .path(program)
        .path(HELPER)
        .flags("--remount-ro /run --chdir / --")
        .path(HELPER);
    arguments.0
}

/// Mounts the host read-only, with a `/tmp` and a `/run` that hold only what commands need of the host's.
fn mount_system(arguments: &mut Arguments, layout: &Layout) {
    // The host's /run and /tmp hold the sockets of its services.
    arguments
        .flags("--ro-bind / / --dev /dev --proc /proc --tmpfs /run --bind")
        .path(layout.tmp())
        .path("/tmp");
    let mut needed: Vec<PathBuf> = Vec::new();
    if let Ok(resolver) = Path::new("/etc/resolv.conf").canonicalize() {
        needed.push(resolver);
    }
    if let Some(home) = &layout.home {
        needed.push(home.clone());
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    for folder in std::env::split_paths(&search_path) {
        match folder.parent() {
            Some(parent) if is_below_tmp_or_run(parent) => needed.push(parent.to_owned()),
            _ => needed.push(folder),
        }
    }
    for path in &needed {
        if is_below_tmp_or_run(path) {
            arguments.mount_in_place("--ro-bind-try", path);
        }
    }
}

/// Empties the private folders, but for what commands need of them.
fn mount_private(
    arguments: &mut Arguments,
    closed: &[&PathBuf],
    layout: &Layout,
    rights: &Rights,
    caches: &Caches,
) {
    for folder in closed {
        arguments.flags("--tmpfs").path(folder);
    }
    if let Some(home) = layout
        .home
        .as_ref()
        .filter(|home| layout.is_private(home) && home.is_dir())
    {
        arguments.flags("--dir").path(home);
    }
    let mut opened: Vec<&PathBuf> = layout.opened(rights).collect();
    opened.sort();
    opened.dedup_by(|later, earlier| later.starts_with(earlier));
    for path in opened {
        if closed.iter().any(|folder| path.starts_with(folder)) || is_below_tmp_or_run(path) {
            arguments.mount_in_place("--ro-bind-try", path);
        }
    }
    if let Some((projects, own)) = &caches.cargo {
        arguments.flags("--bind").path(projects).path(own);
        for path in Caches::own_in_cargo(own) {
            arguments.mount_in_place("--ro-bind-try", &path);
        }
        if !rights.downloads {
            arguments.flags("--remount-ro").path(own);
        }
    }
}

fn is_below_tmp_or_run(path: &Path) -> bool {
    ["/tmp", "/run"]
        .iter()
        .any(|top| path.starts_with(top) && path != Path::new(top))
}

/// Mounts the workspace and the other writable folders, and pins the folders in them that lead to a hidden path.
fn mount_workspace(
    arguments: &mut Arguments,
    layout: &Layout,
    rights: &Rights,
    hidden: &[&PathBuf],
) {
    let extra = layout.extra_writable(rights);
    let workspace_flag = if rights.write { "--bind" } else { "--ro-bind" };
    let bind_roots = |arguments: &mut Arguments| {
        arguments.mount_in_place(workspace_flag, &layout.workspace);
        for folder in &extra {
            arguments.mount_in_place("--bind", folder);
        }
    };
    bind_roots(arguments);
    let mut writable: Vec<&PathBuf> = extra.iter().collect();
    if rights.write {
        writable.push(&layout.workspace);
    }
    // A mount point cannot be renamed, even where a later mount covers it and so keeps it on its parent's device.
    let pinned = folders_above(hidden, &writable);
    for folder in &pinned {
        arguments.mount_in_place("--ro-bind", folder);
    }
    if !pinned.is_empty() {
        bind_roots(arguments);
    }
}

fn mount_protected(arguments: &mut Arguments, layout: &Layout, protection: &Protection) {
    // A mount point cannot be renamed, and another put in its place.
    for folder in &protection.pinned {
        arguments.mount_in_place("--bind-try", folder);
    }
    for path in protection.mounted() {
        if let Ok(real) = path.canonicalize()
            && !layout.hides(&real)
        {
            // A private copy may be older than the path.
            arguments.mount_in_place("--ro-bind-try", &real);
        }
    }
}

/// Mounts something empty over each hidden path, and opens the writable folders that lie inside one.
fn cover_hidden(
    arguments: &mut Arguments,
    layout: &Layout,
    rights: &Rights,
    hidden: &[&PathBuf],
    caches: &Caches,
) {
    let is_inside_hidden = |path: &Path| {
        hidden
            .iter()
            .any(|outer| path.starts_with(outer) && path != outer.as_path())
    };
    let mut covered_folders = Vec::new();
    for &path in hidden {
        if is_inside_hidden(path) {
            continue;
        }
        let Ok(metadata) = path.metadata() else {
            continue;
        };
        if metadata.is_dir() {
            covered_folders.push(path);
            arguments.flags("--tmpfs").path(path);
        } else {
            let stand_in = layout.state.join(if rights.git { SEALED } else { EMPTY });
            arguments.flags("--ro-bind").path(stand_in).path(path);
        }
    }
    for folder in &rights.writable {
        if is_inside_hidden(folder) {
            arguments.mount_in_place("--bind-try", folder);
        }
    }
    for folder in &caches.writable {
        arguments.mount_in_place("--bind", folder);
    }
    for folder in layout.borrowed.iter().chain(&caches.readable) {
        arguments.mount_in_place("--ro-bind-try", folder);
    }
    for path in covered_folders {
        arguments.flags("--remount-ro").path(path);
    }
}
