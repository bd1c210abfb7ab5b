//! The file that says how many events were synced, and whose lock says that the run is driven.
//!
//! fjall cuts a damaged journal without a word, so the count is kept outside it. Its own lock cannot be
//! tested without taking it, nor held before it starts repairing, so this one is held around it.

use crate::{FORMAT, RunFolder};
use nix::fcntl::{FcntlArg, fcntl};
use serde::Deserialize;
use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
};
use troupe_core::store::StoreError;

const NAME: &str = "head";

/// The lease on a run. It ends when this is dropped or the process dies.
pub struct Head(File);

/// What the file holds.
#[derive(Deserialize)]
struct HeadFields {
    format: u32,
    #[serde(default)]
    synced: u64,
}

fn whole_file_lock() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

impl Head {
    /// Takes the lease, or fails at once if it is held.
    pub fn acquire(folder: &RunFolder) -> Result<Self, StoreError> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(folder.file(NAME))
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => StoreError::NotFound(folder.run.to_string()),
                _ => folder.write_error(error),
            })?;
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file_lock())) {
            Ok(_) => Ok(Self(file)),
            Err(nix::Error::EAGAIN | nix::Error::EACCES) => {
                Err(StoreError::Busy(folder.run.clone()))
            }
            Err(error) => Err(folder.write_error(error)),
        }
    }

    /// Writes the count. The line has one length, so that it is replaced in place and needs no more room on a full disk.
    pub fn record(&self, synced: u64) -> io::Result<()> {
        let line = format!("{{\"format\":{FORMAT},\"synced\":{synced:<20}}}\n");
        self.0.write_all_at(line.as_bytes(), 0)
    }
}

/// Whether any process has the lease. Asking does not take it.
pub fn is_held(folder: &RunFolder) -> bool {
    let mut lock = whole_file_lock();
    let asked = File::open(folder.file(NAME))
        .is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok());
    asked && i32::from(lock.l_type) != libc::F_UNLCK
}

/// How many events the log must hold at least. A lost head proves nothing, so it asks for none.
pub fn synced(folder: &RunFolder) -> Result<u64, StoreError> {
    let Ok(bytes) = std::fs::read(folder.file(NAME)) else {
        return Ok(0);
    };
    let Ok(fields) = serde_json::from_slice::<HeadFields>(&bytes) else {
        return Ok(0);
    };
    if fields.format > FORMAT {
        return Err(newer(folder, fields.format));
    }
    Ok(fields.synced)
}

/// The error for a run in a format that this troupe cannot read.
pub fn newer(folder: &RunFolder, format: u32) -> StoreError {
    StoreError::Newer {
        run: folder.run.clone(),
        what: format!("format {format}; this one reads format {FORMAT}"),
    }
}
