//! The file that says how many events were synced, and whose lock says that the run is driven.
//!
//! fjall cuts a damaged journal without a word, so the count is kept outside it. Its own lock cannot be
//! tested without taking it, nor held before it starts repairing, so this one is held around it.

use crate::{FORMAT, Folder};
use nix::fcntl::{FcntlArg, fcntl};
use serde::Deserialize;
use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
};
use troupe_core::ports::StoreError;

const NAME: &str = "head";

/// The lease on a run. It ends when this is dropped or the process dies.
pub struct Head(File);

fn whole_file() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

impl Head {
    pub fn acquire(folder: &Folder) -> Result<Self, StoreError> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(folder.file(NAME));
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => StoreError::NotFound(folder.run.to_string()),
            _ => folder.write_error(error),
        })?;
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file())) {
            Ok(_) => Ok(Self(file)),
            Err(nix::Error::EAGAIN | nix::Error::EACCES) => {
                Err(StoreError::Busy(folder.run.clone()))
            }
            Err(error) => Err(folder.write_error(error)),
        }
    }

    /// Of one length, so that it is replaced in place and needs no more room on a full disk.
    pub fn record(&self, synced: u64) -> io::Result<()> {
        self.0.write_all_at(
            format!("{{\"format\":{FORMAT},\"synced\":{synced:<20}}}\n").as_bytes(),
            0,
        )
    }
}

pub fn is_held(folder: &Folder) -> bool {
    let mut lock = whole_file();
    let asked = File::open(folder.file(NAME))
        .is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok());
    asked && i32::from(lock.l_type) != libc::F_UNLCK
}

/// How many events the log must hold at least. A lost head proves nothing, so it asks for none.
pub fn synced(folder: &Folder) -> Result<u64, StoreError> {
    #[derive(Deserialize)]
    struct Content {
        format: u32,
        #[serde(default)]
        synced: u64,
    }
    match std::fs::read(folder.file(NAME))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Content>(&bytes).ok())
    {
        Some(Content { format, .. }) if format > FORMAT => Err(newer(folder, format)),
        content => Ok(content.map_or(0, |content| content.synced)),
    }
}

pub fn newer(folder: &Folder, format: u32) -> StoreError {
    StoreError::Newer {
        run: folder.run.clone(),
        what: format!("format {format}; this one reads format {FORMAT}"),
    }
}
