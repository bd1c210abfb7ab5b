//! Changes one of the person's files without losing a save that comes at the same moment.
//!
//! The new version is written as a draft and swapped with the file. Only then is the old one compared with
//! what was expected, and swapped back if it differs.

use crate::apply::has_version;
use rustix::{
    fs::{AtFlags, Mode, OFlags, RenameFlags},
    io::Errno,
};
use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
    time::Duration,
};
use troupe_core::event::{Change, Digest, Version};
use troupe_task::OrTrace;

/// How long a program that has the old file open for writing gets to finish.
const WRITER_WAIT_MS: u32 = 50;
const F_SETSIG: libc::c_int = 10;

const PREFIX: &str = ".troupe-";
const NAME_DIGITS: usize = 16;

pub fn is_draft(name: &OsStr) -> bool {
    let digits = name.as_bytes().strip_prefix(PREFIX.as_bytes());
    digits.is_some_and(|digits| {
        digits.len() == NAME_DIGITS && digits.iter().all(u8::is_ascii_hexdigit)
    })
}

/// A change to a file in an open folder, and the name of its draft. That name is the change's own, so that a
/// draft which a kill has left is found again, and never taken for another's.
pub struct Draft<'a> {
    folder: &'a OwnedFd,
    name: &'a OsStr,
    change: &'a Change,
    draft: OsString,
}

impl<'a> Draft<'a> {
    pub fn of(folder: &'a OwnedFd, name: &'a OsStr, change: &'a Change) -> Self {
        let mut key = name.as_bytes().to_vec();
        for version in [change.before, change.after] {
            key.extend(version.map_or([0; 32], |version| version.content.0));
            key.extend(version.map_or(0, |version| version.mode).to_le_bytes());
        }
        Self {
            folder,
            name,
            change,
            draft: format!("{PREFIX}{:.NAME_DIGITS$}", Digest::of(&key)).into(),
        }
    }

    /// Makes the change, whose new version has been written, and says whether the file was as it expects.
    pub fn commit(&self) -> io::Result<bool> {
        let change = self.change;
        let is_swapped = self.swap(change);
        let is_made = match is_swapped {
            Ok(true) if change.before.is_some() => self.confirm(change),
            Ok(true) => Ok(true),
            other => self.remove().and(other),
        };
        rustix::fs::fsync(self.folder)?;
        is_made
    }

    /// Deals with a draft that a kill has left.
    pub fn recover(&self) -> io::Result<()> {
        let change = self.change;
        if rustix::fs::statat(self.folder, &self.draft, AtFlags::SYMLINK_NOFOLLOW).is_err() {
            return Ok(());
        }
        let was_swapped = change.before.is_some() && self.holds(self.name, change.after);
        if was_swapped {
            return self.confirm(change).map(drop);
        }
        self.remove()
    }

    /// Writes the new version beside the file.
    pub fn write(&self, version: Version, bytes: &[u8]) -> io::Result<()> {
        let written = self.create(version, bytes);
        if written.is_err() {
            // It may never have been made.
            self.remove().ok();
        }
        written
    }

    fn create(&self, version: Version, bytes: &[u8]) -> io::Result<()> {
        if version.is_link() {
            return Ok(rustix::fs::symlinkat(
                OsStr::from_bytes(bytes),
                self.folder,
                &self.draft,
            )?);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(
            self.folder,
            &self.draft,
            flags,
            Mode::from(0o600),
        )?);
        file.write_all(bytes)?;
        if let Ok(old) = rustix::fs::statat(self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW) {
            std::os::unix::fs::fchown(&file, Some(old.st_uid), Some(old.st_gid))
                .or_trace("keeping a file's owner");
        }
        rustix::fs::fchmod(&file, Mode::from(version.mode))?;
        file.sync_data()
    }

    /// Puts the draft in the file's place, and the file in the draft's. Says whether it did.
    fn swap(&self, change: &Change) -> io::Result<bool> {
        if !self.holds(self.name, change.before) {
            return Ok(false);
        }
        let swapped = match (change.before, change.after) {
            (None, _) => self.rename(&self.draft, self.name, RenameFlags::NOREPLACE),
            (_, None) => self.rename(self.name, &self.draft, RenameFlags::NOREPLACE),
            _ => self.rename(&self.draft, self.name, RenameFlags::EXCHANGE),
        };
        match swapped {
            Err(Errno::EXIST | Errno::NOENT) => Ok(false),
            swapped => Ok(swapped.map(|()| true)?),
        }
    }

    /// Removes the old file if it is what was expected, and otherwise puts it back. Says which.
    fn confirm(&self, change: &Change) -> io::Result<bool> {
        self.wait_for_writers();
        // There is no old file to compare where the file system cannot swap.
        if self.holds(&self.draft, None) || self.holds(&self.draft, change.before) {
            return self.remove().map(|()| true);
        }
        let flags = match change.after {
            Some(_) => RenameFlags::EXCHANGE,
            None => RenameFlags::NOREPLACE,
        };
        self.rename(&self.draft, self.name, flags)
            .or_trace("putting back a file that was saved");
        self.wait_for_writers();
        if self.holds(&self.draft, None) || self.holds(&self.draft, change.after) {
            return self.remove().map(|()| false);
        }
        // It was saved twice within that moment, and only the person can tell which to keep.
        let mut kept = self.name.to_owned();
        kept.push(".troupe-saved");
        self.rename(&self.draft, &kept, RenameFlags::empty())?;
        Ok(false)
    }

    /// Waits a moment for any program that opened the file before the swap. The kernel grants a lease on a
    /// file only when nobody has it open for writing.
    fn wait_for_writers(&self) {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::openat(self.folder, &self.draft, flags, Mode::empty()) else {
            return;
        };
        // SAFETY: the descriptor is open. A broken lease would send SIGIO, which ends a process; SIGURG does not.
        unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) };
        for _ in 0..WRITER_WAIT_MS {
            // SAFETY: the descriptor is open, and the lease ends with it.
            let leased = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) };
            if leased == 0 || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn holds(&self, name: &OsStr, version: Option<Version>) -> bool {
        let folder = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        has_version(&folder.join(name), version)
    }

    /// Renames within the folder. Network file systems know no flags, and simply replace.
    fn rename(&self, from: &OsStr, to: &OsStr, flags: RenameFlags) -> rustix::io::Result<()> {
        match rustix::fs::renameat_with(self.folder, from, self.folder, to, flags) {
            Err(Errno::INVAL) => rustix::fs::renameat(self.folder, from, self.folder, to),
            renamed => renamed,
        }
    }

    fn remove(&self) -> io::Result<()> {
        match rustix::fs::unlinkat(self.folder, &self.draft, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }
}
