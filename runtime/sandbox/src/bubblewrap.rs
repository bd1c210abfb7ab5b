//! bubblewrap's command lines, built apart from running them.

use crate::{Layout, Overlay, Profile};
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

    fn in_place(&mut self, flag: &str, path: &Path) -> &mut Self {
        self.flags(flag).path(path).path(path)
    }
}

/// Runs no commands: it only holds a mount or a network for the sandboxes that are started inside it.
pub fn holder(bwrap: &Path, overlay: Option<&Overlay>, program: &Path) -> Vec<OsString> {
    let mut arguments = Arguments(vec![bwrap.into()]);
    arguments.flags("--unshare-user --dev-bind / /");
    match overlay {
        Some(Overlay { lower, upper, work }) => arguments
            .flags("--overlay-src")
            .path(lower)
            .flags("--overlay")
            .path(upper)
            .path(work)
            .path(lower),
        None => arguments.flags("--unshare-net"),
    };
    arguments.flags("--chdir / --").path(program);
    arguments.0
}

/// The folders that a command could rename to move a hidden path out from under its cover.
fn folders_above<'a>(
    hidden: &[&'a PathBuf],
    writable: impl Iterator<Item = &'a PathBuf> + Clone,
) -> BTreeSet<&'a Path> {
    let movable = |folder: &&Path| {
        writable
            .clone()
            .any(|root| folder.starts_with(root) && folder != root)
    };
    let inside = hidden
        .iter()
        .filter(|path| movable(&path.as_path()) && path.exists());
    inside
        .flat_map(|path| path.ancestors().skip(1))
        .filter(movable)
        .collect()
}

pub fn sandbox(
    bwrap: &Path,
    layout: &Layout,
    profile: &Profile,
    own_network: bool,
    program: &Path,
) -> Vec<OsString> {
    let mut arguments = Arguments(vec![bwrap.into()]);
    arguments.flags("--unshare-user --unshare-pid --unshare-ipc --as-pid-1 --cap-drop ALL");
    if own_network {
        arguments.flags("--unshare-net");
    }
    // The host's /run and /tmp hold the sockets of its services.
    arguments
        .flags("--ro-bind / / --dev /dev --proc /proc --tmpfs /run --bind")
        .path(layout.tmp())
        .path("/tmp");
    let resolver = Path::new("/etc/resolv.conf").canonicalize().ok();
    let covered = |path: &&Path| {
        ["/tmp", "/run"]
            .iter()
            .any(|top| path.starts_with(top) && *path != Path::new(top))
    };
    let repository = layout.repository();
    let programs: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let programs = programs
        .iter()
        .map(|folder| folder.parent().filter(covered).unwrap_or(folder));
    for path in resolver
        .as_deref()
        .into_iter()
        .chain(layout.home.as_deref())
        .chain(programs)
        .filter(covered)
    {
        arguments.in_place("--ro-bind-try", path);
    }
    let (around, within): (Vec<_>, Vec<_>) = layout
        .hidden
        .iter()
        .partition(|hidden| layout.workspace.starts_with(hidden) && layout.workspace != **hidden);
    for path in &around {
        arguments.flags("--tmpfs").path(path);
    }
    for folder in &repository {
        arguments.in_place("--ro-bind", folder);
    }
    let extra = layout.extra_writable(profile);
    let bind_roots = |arguments: &mut Arguments| {
        arguments.in_place(
            if profile.write { "--bind" } else { "--ro-bind" },
            &layout.workspace,
        );
        extra
            .iter()
            .for_each(|folder| _ = arguments.in_place("--bind", folder));
    };
    bind_roots(&mut arguments);
    // A mount point cannot be renamed, even where a later mount covers it and so keeps it on its parent's device.
    let pinned = folders_above(
        &within,
        extra
            .iter()
            .chain(profile.write.then_some(&layout.workspace)),
    );
    pinned
        .iter()
        .for_each(|folder| _ = arguments.in_place("--ro-bind", folder));
    if !pinned.is_empty() {
        bind_roots(&mut arguments);
    }
    for path in layout
        .protected(profile)
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| !layout.hides(path))
    {
        arguments.in_place("--ro-bind", &path);
    }
    let mut sealed = Vec::new();
    for path in within.iter().filter(|path| {
        !within
            .iter()
            .any(|outer| outer != *path && path.starts_with(outer))
    }) {
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                sealed.push(path);
                arguments.flags("--tmpfs").path(path)
            }
            Ok(_) => arguments
                .flags("--ro-bind")
                .path(layout.state.join(if profile.git { SEALED } else { EMPTY }))
                .path(path),
            Err(_) => continue,
        };
    }
    for folder in profile.writable.iter().filter(|folder| {
        within
            .iter()
            .any(|hidden| folder.starts_with(hidden) && folder != hidden)
    }) {
        arguments.in_place("--bind-try", folder);
    }
    for path in sealed {
        arguments.flags("--remount-ro").path(path);
    }
    arguments
        .flags("--ro-bind")
        .path(program)
        .path(HELPER)
        .flags("--remount-ro /run --chdir / --")
        .path(HELPER);
    arguments.0
}
