//! What Landlock cannot do for files: take rights away inside a writable tree, guard modes and times, and show one
//! file in place of another.
//!
//! A path is read from the command's memory and then read again by the kernel, so a program that changes it in between
//! can get past this. Landlock still holds then, and the guard puts back git's config and hooks.

use super::{
    Held,
    call::{Answer, Call},
};
use crate::confine::{FCHMODAT2, REMOVEXATTRAT, SETXATTRAT};
use rustix::{
    fs::{AtFlags, Mode, OFlags},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use std::{
    ffi::{CString, OsStr, OsString},
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};
use troupe_core::secrets::is_env_file;

const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
const SHARED_MEMORY: &str = "/dev/shm";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileRules {
    /// Where modes, owners and times may be set.
    pub writable: Vec<OsString>,
    /// What may not change there, nor be moved with a folder above it.
    pub protected: Vec<OsString>,
    /// Protected files, each with what is read in its place.
    pub stand_ins: Vec<(OsString, OsString)>,
    /// The folder that serves as `/dev/shm`.
    pub shared_memory: OsString,
}

/// The places, among a call's arguments, of a path and of the folder that it starts from. With no path, the call is
/// about that descriptor itself.
#[derive(Clone, Copy)]
struct Operand {
    folder: Option<usize>,
    path: Option<usize>,
}

const fn plain(path: usize) -> Operand {
    Operand {
        folder: None,
        path: Some(path),
    }
}

const fn at(folder: usize) -> Operand {
    Operand {
        folder: Some(folder),
        path: Some(folder + 1),
    }
}

const DESCRIPTOR: Operand = Operand {
    folder: Some(0),
    path: None,
};

/// Whether a link at the end of a path is followed.
#[derive(Clone, Copy)]
enum Follow {
    Always,
    Never,
    /// Unless the flags at this place say otherwise.
    ByFlags(usize),
}

impl Follow {
    fn holds_for(self, call: &Call<'_>) -> bool {
        match self {
            Self::Always => true,
            Self::Never => false,
            Self::ByFlags(place) => call.arguments[place] as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    /// With the place of its flags.
    Open(Operand, usize),
    /// With the place of its mode.
    Access(Operand, usize),
    Truncate(Operand),
    Make(Operand),
    Remove(Operand),
    Rename(Operand, Operand),
    Link(Operand, Operand),
    Metadata(Operand, Follow),
    /// With the place of its result.
    Status(Operand, Follow, usize),
}

const CALLS: &[(i64, Kind)] = &[
    (libc::SYS_openat, Kind::Open(at(0), 2)),
    (
        libc::SYS_newfstatat,
        Kind::Status(at(0), Follow::ByFlags(3), 2),
    ),
    (libc::SYS_statx, Kind::Status(at(0), Follow::ByFlags(2), 4)),
    (libc::SYS_faccessat, Kind::Access(at(0), 2)),
    (libc::SYS_faccessat2, Kind::Access(at(0), 2)),
    (libc::SYS_truncate, Kind::Truncate(plain(0))),
    (libc::SYS_mkdirat, Kind::Make(at(0))),
    (libc::SYS_mknodat, Kind::Make(at(0))),
    (libc::SYS_symlinkat, Kind::Make(at(1))),
    (libc::SYS_unlinkat, Kind::Remove(at(0))),
    (libc::SYS_renameat, Kind::Rename(at(0), at(2))),
    (libc::SYS_renameat2, Kind::Rename(at(0), at(2))),
    (libc::SYS_linkat, Kind::Link(at(0), at(2))),
    (libc::SYS_fchmod, Kind::Metadata(DESCRIPTOR, Follow::Never)),
    (libc::SYS_fchown, Kind::Metadata(DESCRIPTOR, Follow::Never)),
    (
        libc::SYS_fsetxattr,
        Kind::Metadata(DESCRIPTOR, Follow::Never),
    ),
    (
        libc::SYS_fremovexattr,
        Kind::Metadata(DESCRIPTOR, Follow::Never),
    ),
    (libc::SYS_fchmodat, Kind::Metadata(at(0), Follow::Always)),
    (FCHMODAT2, Kind::Metadata(at(0), Follow::ByFlags(3))),
    (
        libc::SYS_fchownat,
        Kind::Metadata(at(0), Follow::ByFlags(4)),
    ),
    (
        libc::SYS_utimensat,
        Kind::Metadata(at(0), Follow::ByFlags(3)),
    ),
    (libc::SYS_setxattr, Kind::Metadata(plain(0), Follow::Always)),
    (
        libc::SYS_removexattr,
        Kind::Metadata(plain(0), Follow::Always),
    ),
    (libc::SYS_lsetxattr, Kind::Metadata(plain(0), Follow::Never)),
    (
        libc::SYS_lremovexattr,
        Kind::Metadata(plain(0), Follow::Never),
    ),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(i64, Kind)] = &[
    (libc::SYS_open, Kind::Open(plain(0), 1)),
    (libc::SYS_stat, Kind::Status(plain(0), Follow::Always, 1)),
    (libc::SYS_lstat, Kind::Status(plain(0), Follow::Never, 1)),
    (libc::SYS_access, Kind::Access(plain(0), 1)),
    (libc::SYS_creat, Kind::Truncate(plain(0))),
    (libc::SYS_mkdir, Kind::Make(plain(0))),
    (libc::SYS_mknod, Kind::Make(plain(0))),
    (libc::SYS_symlink, Kind::Make(plain(1))),
    (libc::SYS_unlink, Kind::Remove(plain(0))),
    (libc::SYS_rmdir, Kind::Remove(plain(0))),
    (libc::SYS_rename, Kind::Rename(plain(0), plain(1))),
    (libc::SYS_link, Kind::Link(plain(0), plain(1))),
    (libc::SYS_chmod, Kind::Metadata(plain(0), Follow::Always)),
    (libc::SYS_chown, Kind::Metadata(plain(0), Follow::Always)),
    (libc::SYS_lchown, Kind::Metadata(plain(0), Follow::Never)),
    (libc::SYS_utime, Kind::Metadata(plain(0), Follow::Always)),
    (libc::SYS_utimes, Kind::Metadata(plain(0), Follow::Always)),
    (libc::SYS_futimesat, Kind::Metadata(at(0), Follow::Always)),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(i64, Kind)] = &[];

/// Calls that could do the same unseen. Programs take the older way when these seem not to exist.
const NEWER_CALLS: [i64; 3] = [libc::SYS_openat2, SETXATTRAT, REMOVEXATTRAT];

fn locate(call: &Call<'_>, operand: Operand, follows: bool) -> io::Result<PathBuf> {
    let folder = operand
        .folder
        .map_or(libc::AT_FDCWD as u64, |place| call.arguments[place]);
    let typed = call.typed_path(operand.path.map_or(0, |place| call.arguments[place]))?;
    call.resolve(folder, &typed, follows)
}

/// The name of a file in `/dev/shm`.
fn shared_name(path: &Path) -> Option<&OsStr> {
    if path.parent() != Some(Path::new(SHARED_MEMORY)) {
        return None;
    }
    path.file_name()
}

impl FileRules {
    pub(super) fn held(&self) -> Vec<Held> {
        let mut held = Vec::from(NEWER_CALLS.map(Held::always));
        for &(number, kind) in CALLS.iter().chain(OLDER_CALLS) {
            let only_if = match kind {
                Kind::Status(..) if self.stand_ins.is_empty() => continue,
                Kind::Open(_, flags) if self.stand_ins.is_empty() => {
                    Some((flags as u32, WRITING as u32))
                }
                Kind::Access(_, mode) => Some((mode as u32, libc::W_OK as u32)),
                _ => None,
            };
            held.push(Held { number, only_if });
        }
        held
    }

    pub(super) fn judge(&self, call: &Call<'_>) -> io::Result<Answer> {
        let mut known = CALLS.iter().chain(OLDER_CALLS);
        let Some(&(_, kind)) = known.find(|(number, _)| *number == call.number) else {
            return Ok(Answer::Fail(Errno::NOSYS));
        };
        match kind {
            Kind::Open(operand, flags) => return self.open(call, operand, flags),
            Kind::Status(operand, follow, result) => {
                return self.status(call, operand, follow, result);
            }
            Kind::Truncate(operand) => self.refuse_protected(&locate(call, operand, true)?)?,
            Kind::Make(operand) => {
                let path = locate(call, operand, false)?;
                // `mkdir -p` needs to hear that a folder exists.
                if fs::symlink_metadata(&path).is_ok() {
                    return Ok(Answer::Fail(Errno::EXIST));
                }
                self.refuse_protected(&path)?;
            }
            Kind::Remove(operand) => {
                let path = locate(call, operand, false)?;
                if let Some(name) = shared_name(&path) {
                    rustix::fs::unlinkat(self.shared_folder()?, name, AtFlags::empty())?;
                    return Ok(Answer::Done);
                }
                self.refuse_protected(&path)?;
            }
            Kind::Rename(from, to) => {
                for operand in [from, to] {
                    let path = locate(call, operand, false)?;
                    self.refuse_protected(&path)?;
                    if self
                        .all_protected()
                        .any(|inside| inside.starts_with(&path) && inside.exists())
                    {
                        return Ok(Answer::Fail(Errno::BUSY));
                    }
                }
            }
            Kind::Link(from, to) => return self.link(call, from, to),
            Kind::Metadata(operand, follow) => {
                self.refuse_read_only(&locate(call, operand, follow.holds_for(call))?)?;
            }
            // The kernel would answer without Landlock, and programs that can do without writing would try to.
            Kind::Access(operand, _) => {
                let path = locate(call, operand, true)?;
                if !path.starts_with("/dev") {
                    self.refuse_read_only(&path)?;
                }
            }
        }
        Ok(Answer::Continue)
    }

    fn refuse_read_only(&self, path: &Path) -> io::Result<()> {
        self.refuse_protected(path)?;
        // A pipe has no path, and a file that lives only in memory has none that exists.
        let is_outside = !self.writable.iter().any(|folder| path.starts_with(folder));
        if is_outside && path.is_absolute() && fs::symlink_metadata(path).is_ok() {
            return Err(Errno::ROFS.into());
        }
        Ok(())
    }

    fn all_protected(&self) -> impl Iterator<Item = &Path> {
        let covered = self.stand_ins.iter().map(|(file, _)| file);
        self.protected.iter().chain(covered).map(Path::new)
    }

    fn refuse_protected(&self, path: &Path) -> io::Result<()> {
        if self
            .all_protected()
            .any(|protected| path.starts_with(protected))
        {
            return Err(Errno::ROFS.into());
        }
        Ok(())
    }

    fn stand_in_for(&self, path: &Path) -> Option<&OsString> {
        let mut pairs = self.stand_ins.iter();
        let (_, stand_in) = pairs.find(|(file, _)| path == Path::new(file))?;
        Some(stand_in)
    }

    /// A command could have put a link in its place.
    fn shared_folder(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::open(&self.shared_memory, flags, Mode::empty())?)
    }

    fn open(&self, call: &Call<'_>, operand: Operand, place: usize) -> io::Result<Answer> {
        let flags = call.arguments[place] as i32;
        let closes_on_exec = flags & libc::O_CLOEXEC != 0;
        let path = locate(call, operand, flags & libc::O_NOFOLLOW == 0)?;
        if let Some(name) = shared_name(&path) {
            let flags = OFlags::from_bits_retain(flags as u32)
                | OFlags::NOFOLLOW
                | OFlags::NONBLOCK
                | OFlags::CLOEXEC;
            let file = rustix::fs::openat(self.shared_folder()?, name, flags, Mode::from(0o600))?;
            return Ok(Answer::Open {
                file,
                closes_on_exec,
            });
        }
        if flags & WRITING != 0 {
            self.refuse_protected(&path)?;
        }
        match self.stand_in_for(&path) {
            Some(stand_in) => Ok(Answer::Open {
                file: File::open(stand_in)?.into(),
                closes_on_exec,
            }),
            None => Ok(Answer::Continue),
        }
    }

    /// Describes a stand-in in its file's place. `cp` refuses a file that is another once it is open.
    fn status(
        &self,
        call: &Call<'_>,
        operand: Operand,
        follow: Follow,
        result: usize,
    ) -> io::Result<Answer> {
        let typed = call.typed_path(operand.path.map_or(0, |place| call.arguments[place]))?;
        if !typed
            .file_name()
            .is_some_and(|name| is_env_file(&name.to_string_lossy()))
        {
            return Ok(Answer::Continue);
        }
        let path = locate(call, operand, follow.holds_for(call))?;
        let Some(stand_in) = self.stand_in_for(&path) else {
            return Ok(Answer::Continue);
        };
        let stand_in = CString::new(stand_in.as_encoded_bytes())?;
        let mut buffer = [0_u8; size_of::<libc::statx>()];
        let (outcome, length) = if call.number == libc::SYS_statx {
            let wanted = call.arguments[3];
            // SAFETY: the path ends in NUL, and the buffer has the size of the result.
            let outcome = unsafe {
                libc::syscall(
                    libc::SYS_statx,
                    libc::AT_FDCWD,
                    stand_in.as_ptr(),
                    0,
                    wanted,
                    buffer.as_mut_ptr(),
                )
            };
            (outcome, buffer.len())
        } else {
            // SAFETY: the path ends in NUL, and the buffer is larger than the result.
            let outcome = unsafe {
                libc::syscall(
                    libc::SYS_newfstatat,
                    libc::AT_FDCWD,
                    stand_in.as_ptr(),
                    buffer.as_mut_ptr(),
                    0,
                )
            };
            (outcome, size_of::<libc::stat>())
        };
        if outcome != 0 {
            return Err(io::Error::last_os_error());
        }
        call.write(call.arguments[result], &buffer[..length])?;
        Ok(Answer::Done)
    }

    fn link(&self, call: &Call<'_>, from: Operand, to: Operand) -> io::Result<Answer> {
        let follows =
            from.folder.is_some() && call.arguments[4] as i32 & libc::AT_SYMLINK_FOLLOW != 0;
        let from = locate(call, from, follows)?;
        let to = locate(call, to, false)?;
        if let (Some(from), Some(to)) = (shared_name(&from), shared_name(&to)) {
            let folder = self.shared_folder()?;
            rustix::fs::linkat(&folder, from, &folder, to, AtFlags::empty())?;
            return Ok(Answer::Done);
        }
        self.refuse_protected(&to)?;
        // As across mounts, which makes programs copy instead.
        if self.refuse_protected(&from).is_err() {
            return Ok(Answer::Fail(Errno::XDEV));
        }
        Ok(Answer::Continue)
    }
}
