//! One held system call: its arguments, and its answer.

use rustix::io::Errno;
use std::{
    ffi::{CStr, OsStr, OsString},
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Component, Path, PathBuf},
};

const MAX_LINKS: u32 = 40;

pub struct Call<'a> {
    listener: &'a OwnedFd,
    id: u64,
    /// The id of the thread that made it.
    pub thread: u32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// The kernel makes the call.
    Continue,
    /// The helper has made it.
    Done,
    Fail(Errno),
    /// It gives this open file.
    Open {
        file: OwnedFd,
        closes_on_exec: bool,
    },
}

impl From<io::Error> for Answer {
    fn from(error: io::Error) -> Self {
        Self::Fail(Errno::from_io_error(&error).unwrap_or(Errno::ACCESS))
    }
}

impl<'a> Call<'a> {
    /// `None` if its process has gone meanwhile.
    pub fn receive(listener: &'a OwnedFd) -> Option<Self> {
        // SAFETY: it holds only integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request takes a pointer to just this type.
        let result = unsafe {
            libc::ioctl(
                listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut call,
            )
        };
        (result == 0).then_some(Self {
            listener,
            id: call.id,
            thread: call.pid,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    pub fn answer(&self, answer: Answer) {
        let mut response = libc::seccomp_notif_resp {
            id: self.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match answer {
            Answer::Continue => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Answer::Done => {}
            Answer::Fail(errno) => response.error = -errno.raw_os_error(),
            Answer::Open {
                file,
                closes_on_exec,
            } => match self.give(&file, None, closes_on_exec) {
                Ok(descriptor) => response.val = descriptor.into(),
                Err(error) => return self.answer(error.into()),
            },
        }
        // SAFETY: the request takes a pointer to just this type.
        unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut response,
            )
        };
    }

    /// Gives the process a file, as the descriptor `replaced` or else as a new one.
    pub fn give(
        &self,
        file: &OwnedFd,
        replaced: Option<u32>,
        closes_on_exec: bool,
    ) -> io::Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: if replaced.is_some() {
                libc::SECCOMP_ADDFD_FLAG_SETFD as u32
            } else {
                0
            },
            srcfd: file.as_raw_fd() as u32,
            newfd: replaced.unwrap_or(0),
            newfd_flags: if closes_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: the request takes a pointer to just this type.
        let given = unsafe {
            libc::ioctl(
                self.listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        };
        if given < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(given)
    }

    /// An entry of the thread's folder in `/proc`.
    pub fn entry(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    /// As much of the process's memory at `address` as can be read, up to the buffer's size.
    pub fn read<'b>(&self, address: u64, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
        let memory = File::open(self.entry("mem"))?;
        let length = memory.read_at(buffer, address).map_err(|_| Errno::FAULT)?;
        Ok(&buffer[..length])
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let memory = File::options().write(true).open(self.entry("mem"))?;
        Ok(memory
            .write_all_at(bytes, address)
            .map_err(|_| Errno::FAULT)?)
    }

    /// The path at `address`, as it was typed. A null pointer gives an empty one.
    pub fn typed_path(&self, address: u64) -> io::Result<PathBuf> {
        if address == 0 {
            return Ok(PathBuf::new());
        }
        let mut buffer = [0; libc::PATH_MAX as usize];
        let text = CStr::from_bytes_until_nul(self.read(address, &mut buffer)?);
        Ok(OsStr::from_bytes(text.map_err(|_| Errno::NAMETOOLONG)?.to_bytes()).into())
    }

    /// The link in `/proc` to the folder that a relative path starts from.
    pub fn folder(&self, descriptor: u64) -> PathBuf {
        match descriptor as i32 {
            libc::AT_FDCWD => self.entry("cwd"),
            descriptor => self.entry(format_args!("fd/{descriptor}")),
        }
    }

    /// Where `typed` leads from a folder, for the process. A link at its end is followed if `follows`.
    pub fn resolve(&self, folder: u64, typed: &Path, follows: bool) -> io::Result<PathBuf> {
        let mut resolved = PathBuf::from("/");
        if !typed.is_absolute() {
            resolved = fs::read_link(self.folder(folder)).map_err(|_| Errno::BADF)?;
        }
        let reversed = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let mut pending = reversed(typed);
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match Path::new(&part).components().next() {
                Some(Component::RootDir) => resolved = "/".into(),
                Some(Component::ParentDir) => drop(resolved.pop()),
                // The helper's own would be read in place of the command's.
                Some(Component::Normal(name))
                    if resolved == Path::new("/proc")
                        && (name == "self" || name == "thread-self") =>
                {
                    resolved.push(self.thread.to_string());
                }
                Some(Component::Normal(name)) => {
                    resolved.push(name);
                    if (follows || !pending.is_empty())
                        && let Ok(target) = fs::read_link(&resolved)
                    {
                        links += 1;
                        if links > MAX_LINKS {
                            return Err(Errno::LOOP.into());
                        }
                        resolved.pop();
                        pending.extend(reversed(&target));
                    }
                }
                _ => {}
            }
        }
        Ok(resolved)
    }
}
