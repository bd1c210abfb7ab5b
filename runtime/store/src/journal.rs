//! fjall's journal files, as far as they must be handled from outside. All of it blocks.

use bstr::ByteSlice;
use rustix::fs::{SeekFrom, seek};
use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// Ends each batch of events.
const TRAILER: &[u8] = b"FJL\x03";
const BLOCK_BYTES: u64 = 1 << 16;

/// A database's journals, oldest first.
pub fn journals(database: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(database)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jnl"));
    // They are numbered.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(paths)
}

/// Cuts off the unused room of a database that nobody writes. A new journal is 64 MiB of hole, which a backup fills.
pub fn trim(database: &Path) -> io::Result<()> {
    for path in journals(database)? {
        let journal = File::options().read(true).write(true).open(path)?;
        let used = used_length(&journal)?;
        if used < journal.metadata()?.len() {
            journal.set_len(used)?;
        }
    }
    Ok(())
}

/// The place after the last byte that is not zero.
fn used_length(journal: &File) -> io::Result<u64> {
    let mut end = 0;
    while let Ok(start) = seek(journal, SeekFrom::Data(end)) {
        end = seek(journal, SeekFrom::Hole(start))?;
    }
    while end > 0 {
        let start = end.saturating_sub(BLOCK_BYTES);
        let mut block = vec![0; (end - start) as usize];
        journal.read_exact_at(&mut block, start)?;
        if let Some(last) = block.rfind_not_byteset([0]) {
            return Ok(start + last as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// The hash of all that the journals hold.
pub fn checksum(database: &Path) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    for path in journals(database)? {
        hasher.update_reader(File::open(path)?)?;
    }
    Ok(hasher.finalize().to_hex().to_string())
}

/// The start of a database's journals: all before the one at `journal`, and `length` bytes of that.
#[derive(Clone, Copy)]
pub struct Prefix {
    journal: usize,
    length: u64,
}

impl Prefix {
    /// Each that ends with a batch, shortest first.
    pub fn all(database: &Path) -> io::Result<Vec<Self>> {
        let mut prefixes = Vec::new();
        for (journal, path) in journals(database)?.iter().enumerate() {
            for place in fs::read(path)?.find_iter(TRAILER) {
                let length = (place + TRAILER.len()) as u64;
                prefixes.push(Self { journal, length });
            }
        }
        Ok(prefixes)
    }

    /// Removes all that follows it from a copy of the database.
    pub fn keep_only(self, copy: &Path) -> io::Result<()> {
        let later = journals(copy)?.into_iter().skip(self.journal);
        for (place, path) in later.enumerate() {
            let length = if place == 0 { self.length } else { 0 };
            File::options().write(true).open(path)?.set_len(length)?;
        }
        Ok(())
    }
}
