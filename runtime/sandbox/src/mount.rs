//! Puts a private copy at the project's own path, in a user namespace that a helper makes for itself.

use rustix::{
    fs::{Mode, OFlags},
    process::{getgid, getuid},
    thread::UnshareFlags,
};
use serde::{Deserialize, Serialize};
use std::{
    ffi::{CStr, CString, OsString},
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

/// What is mounted over the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mount {
    /// `upper` takes the writes. Below it lies `layer`, and below that the workspace itself.
    Overlay {
        layer: PathBuf,
        upper: PathBuf,
        work: PathBuf,
        /// Nothing in it outlives the process, so nothing is synced to the disk.
        is_throwaway: bool,
    },
    /// A real copy. If it has a `.git` folder, the workspace's own is shown there, read-only.
    Bind { tree: PathBuf },
}

impl Mount {
    /// The helper's arguments, which [`enter`] takes.
    pub(crate) fn arguments(&self, workspace: &Path) -> io::Result<[OsString; 2]> {
        Ok([workspace.into(), serde_json::to_string(self)?.into()])
    }
}

/// Moves this process, which must have one thread, to namespaces of its own, and mounts there.
pub(crate) fn enter(workspace: &Path, mount: &str) -> io::Result<()> {
    let user = getuid().as_raw();
    let group = getgid().as_raw();
    // SAFETY: no descriptor table is unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    match serde_json::from_str(mount)? {
        Mount::Overlay {
            layer,
            upper,
            work,
            is_throwaway,
        } => overlay(workspace, &layer, &upper, &work, is_throwaway),
        Mount::Bind { tree } => bind(workspace, &tree),
    }
}

/// An open folder. It is named by its descriptor, which needs no escaping and outlasts a mount over it.
struct Folder(OwnedFd);

impl Folder {
    fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path, flags, Mode::empty())?))
    }
}

impl std::fmt::Display for Folder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "/proc/self/fd/{}", self.0.as_raw_fd())
    }
}

fn overlay(
    workspace: &Path,
    layer: &Path,
    upper: &Path,
    work: &Path,
    is_throwaway: bool,
) -> io::Result<()> {
    // An earlier throwaway mount leaves a mark there that refuses the next.
    crate::remove_tree(&work.join("work"))?;
    let original = Folder::open(workspace)?;
    let layer = Folder::open(layer)?;
    let upper = Folder::open(upper)?;
    let work = Folder::open(work)?;
    let mut options =
        format!("lowerdir={layer}:{original},upperdir={upper},workdir={work},userxattr");
    if is_throwaway {
        options += ",volatile";
    }
    mount("overlay", workspace, c"overlay", 0, &options)
}

fn bind(workspace: &Path, tree: &Path) -> io::Result<()> {
    let git = workspace.join(".git");
    let original_git = if tree.join(".git").is_dir() && git.is_dir() {
        Some(Folder::open(&git)?)
    } else {
        None
    };
    let flags = libc::MS_BIND | libc::MS_REC;
    let tree = Folder::open(tree)?;
    mount(&tree.to_string(), workspace, c"", flags, "")?;
    if let Some(original) = original_git {
        mount(&original.to_string(), &git, c"", flags, "")?;
        make_read_only(&git)?;
    }
    Ok(())
}

fn mount(
    source: &str,
    target: &Path,
    kind: &CStr,
    flags: libc::c_ulong,
    options: &str,
) -> io::Result<()> {
    let source = CString::new(source)?;
    let target = CString::new(target.as_os_str().as_bytes())?;
    let options = CString::new(options)?;
    // SAFETY: each pointer is to a string that ends in NUL and outlives the call.
    let result = unsafe {
        libc::mount(
            source.as_ptr(),
            target.as_ptr(),
            kind.as_ptr(),
            flags,
            options.as_ptr().cast(),
        )
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

fn make_read_only(mount_point: &Path) -> io::Result<()> {
    let path = CString::new(mount_point.as_os_str().as_bytes())?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path and the attributes outlive the call, which is given the size of the latter.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
