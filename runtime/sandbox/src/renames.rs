//! Lets a command rename a folder in an overlay.
//!
//! An overlay in a user namespace refuses that with `EXDEV` for a folder of a lower layer. So the helper is
//! told of each rename, and moves such a folder file by file. It acts only inside the
//! overlay, where the command may write anyway.

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags},
    io::Errno,
};
use std::{
    ffi::{CStr, OsStr, OsString},
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

const MAX_DEPTH: u32 = 200;
const CALLS: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_renameat2,
];

/// Serves the renames of every process that this thread starts from now on.
pub(crate) fn watch(overlay: &Path) -> io::Result<()> {
    let overlay = overlay.to_owned();
    let (sender, listener) = mpsc::channel();
    // Started first, since a thread that had the filter would wait for itself.
    thread::Builder::new().spawn(move || {
        if let Ok(listener) = listener.recv() {
            serve(&listener, &overlay);
        }
    })?;
    sender.send(install_filter()?).map_err(io::Error::other)
}

fn install_filter() -> io::Result<OwnedFd> {
    let instruction = |code: u32, k: u32, skipped_if_false: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skipped_if_false,
        k,
    };
    let mut program = vec![instruction(
        libc::BPF_LD | libc::BPF_W | libc::BPF_ABS,
        0,
        0,
    )];
    for call in CALLS {
        program.push(instruction(libc::BPF_JMP | libc::BPF_JEQ, *call as u32, 1));
        program.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    }
    program.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let header = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program outlives the call, which copies it.
    let listener = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &raw const header,
        )
    };
    if listener < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call gave a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// Answers each rename, until no process has the filter.
fn serve(listener: &OwnedFd, overlay: &Path) {
    let descriptor = listener.as_raw_fd();
    loop {
        let mut watched = [PollFd::new(listener, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        if polled.is_err() || !watched[0].revents().contains(PollFlags::IN) {
            return;
        }
        // SAFETY: it holds only integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request takes a pointer to just this type.
        if unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            continue;
        }
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        // All else, faults included, is left for the kernel to judge.
        match rename_folder(&call, overlay) {
            Some(Ok(())) => {}
            Some(Err(errno)) => response.error = -errno.raw_os_error(),
            None => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        }
        // SAFETY: the request takes a pointer to just this type.
        unsafe {
            libc::ioctl(
                descriptor,
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut response,
            )
        };
    }
}

/// Does what the call asks, if that is to rename a folder within the overlay.
fn rename_folder(call: &libc::seccomp_notif, overlay: &Path) -> Option<rustix::io::Result<()>> {
    let [first, second, third, fourth, fifth, _] = call.data.args;
    let here = libc::AT_FDCWD as u64;
    let [from_folder, from, to_folder, to, flags] = match i64::from(call.data.nr) {
        libc::SYS_renameat2 => [first, second, third, fourth, fifth],
        libc::SYS_renameat => [first, second, third, fourth, 0],
        _ => [here, first, here, second, 0],
    };
    let from = path_argument(call.pid, from_folder, from)?;
    if !fs::symlink_metadata(&from).ok()?.is_dir() {
        return None;
    }
    let to = path_argument(call.pid, to_folder, to)?;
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
fn path_argument(pid: u32, folder: u64, address: u64) -> Option<PathBuf> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mut bytes = [0; libc::PATH_MAX as usize];
    let memory = File::open(process.join("mem")).ok()?;
    let length = memory.read_at(&mut bytes, address).ok()?;
    let text = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
    let path = Path::new(OsStr::from_bytes(text.to_bytes()));
    // Taking it apart would drop a last `.`, which the kernel refuses to rename.
    if text
        .to_bytes()
        .rsplit(|byte| *byte == b'/')
        .find(|part| !part.is_empty())
        == Some(b".")
    {
        return None;
    }
    let start = match folder as i32 {
        libc::AT_FDCWD => process.join("cwd"),
        descriptor => process.join(format!("fd/{descriptor}")),
    };
    Some(start.join(path))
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
