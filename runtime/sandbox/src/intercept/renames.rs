//! Lets a command rename a folder in an overlay.
//!
//! An overlay in a user namespace refuses that with `EXDEV` for a folder of a lower layer. So the helper is
//! told of each rename, and moves such a folder file by file. It acts only inside the
//! overlay, where the command may write anyway.

use super::call::Call;
use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags},
    io::Errno,
};
use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

const MAX_DEPTH: u32 = 200;
pub const CALLS: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_renameat2,
];

/// Does what the call asks, if that is to rename a folder within the overlay.
pub fn rename_folder(call: &Call<'_>, overlay: &Path) -> Option<rustix::io::Result<()>> {
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let here = libc::AT_FDCWD as u64;
    let [from_folder, from, to_folder, to, flags] = match call.number {
        libc::SYS_renameat2 => [first, second, third, fourth, fifth],
        libc::SYS_renameat => [first, second, third, fourth, 0],
        _ => [here, first, here, second, 0],
    };
    let from = path_argument(call, from_folder, from)?;
    if !fs::symlink_metadata(&from).ok()?.is_dir() {
        return None;
    }
    let to = path_argument(call, to_folder, to)?;
    let (from_parent, from_name) = open_parent(&from, overlay)?;
    let (to_parent, to_name) = open_parent(&to, overlay)?;
    let flags = RenameFlags::from_bits(flags as u32)?;
    let rename =
        |name: &OsStr| rustix::fs::renameat_with(&from_parent, name, &to_parent, &to_name, flags);
    match rename(&from_name) {
        Err(Errno::XDEV) if !flags.contains(RenameFlags::EXCHANGE) => {}
        renamed => return renamed.ok().map(Ok),
    }
    // The old folder goes last, so that a kill loses nothing.
    let draft = OsString::from(format!(".troupe-{:016x}", fastrand::u64(..)));
    let renamed = link_all(&from_parent, &from_name, &from_parent, &draft, 0)
        .ok()
        .map(|()| rename(&draft));
    let spare = if renamed == Some(Ok(())) {
        from_name
    } else {
        draft
    };
    let reached = PathBuf::from(format!("/proc/self/fd/{}", from_parent.as_raw_fd()));
    if fs::remove_dir_all(reached.join(spare)).is_err() {
        return Some(Err(Errno::IO));
    }
    renamed
}

/// The path at `address` in a process, as this one reaches it.
fn path_argument(call: &Call<'_>, folder: u64, address: u64) -> Option<PathBuf> {
    let path = call.typed_path(address).ok()?;
    // Taking it apart would drop a last `.`, which the kernel refuses to rename.
    let mut parts = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    if parts.find(|part| !part.is_empty()) == Some(b".") {
        return None;
    }
    Some(call.folder(folder).join(path))
}

/// The folder that holds `path`, and its name there, if that folder is in the overlay.
fn open_parent(path: &Path, overlay: &Path) -> Option<(OwnedFd, OsString)> {
    let parent = path.parent()?.canonicalize().ok()?;
    let inside = Path::new(".").join(parent.strip_prefix(overlay).ok()?);
    let top = OwnedFd::from(File::open(overlay).ok()?);
    let parent = open_folder(&top, inside.as_os_str()).ok()?;
    Some((parent, path.file_name()?.to_owned()))
}

/// Opens a folder below `top`, never through a link or a mount, which a command could use to lead elsewhere.
fn open_folder(top: &OwnedFd, path: &OsStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(
        top,
        path,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV,
    )
}

/// Makes the folder `to_name`, with a link to each file below `from_name`.
fn link_all(
    from_parent: &OwnedFd,
    from_name: &OsStr,
    to_parent: &OwnedFd,
    to_name: &OsStr,
    depth: u32,
) -> rustix::io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(Errno::LOOP);
    }
    let from = open_folder(from_parent, from_name)?;
    let mode = Mode::from(rustix::fs::fstat(&from)?.st_mode);
    rustix::fs::mkdirat(to_parent, to_name, mode | Mode::RWXU)?;
    if !mode.contains(Mode::RWXU) {
        // It is about to be emptied.
        rustix::fs::fchmod(&from, mode | Mode::RWXU)?;
    }
    let to = open_folder(to_parent, to_name)?;
    for entry in Dir::read_from(&from)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        if entry.file_type() == FileType::Directory {
            link_all(&from, name, &to, name, depth + 1)?;
        } else {
            rustix::fs::linkat(&from, name, &to, name, AtFlags::empty())?;
        }
    }
    Ok(())
}
