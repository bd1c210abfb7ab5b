//! Many contents in one file, since making a file for each is most of what a first snapshot would cost.
//!
//! A pack holds the contents end to end, then their places in the order of their hashes, then how many there are.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;
use troupe_core::event::Digest;
use troupe_sandbox::private_dir;

/// A hash, an offset and a length.
const PLACE_BYTES: usize = 32 + 8 + 8;
const COUNT_BYTES: u64 = 8;
const BUFFER_BYTES: usize = 1 << 18;
pub const EXTENSION: &str = "pack";

pub struct PackWriter {
    folder: PathBuf,
    draft: BufWriter<NamedTempFile>,
    places: HashMap<Digest, (u64, u64)>,
    length: u64,
}

impl PackWriter {
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        private_dir(&folder)?;
        Ok(Self {
            draft: BufWriter::with_capacity(BUFFER_BYTES, NamedTempFile::new_in(&folder)?),
            folder,
            places: HashMap::new(),
            length: 0,
        })
    }

    pub fn add(&mut self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        if !self.places.contains_key(&digest) {
            self.draft.write_all(bytes)?;
            self.places
                .insert(digest, (self.length, bytes.len() as u64));
            self.length += bytes.len() as u64;
        }
        Ok(())
    }

    /// Gives the pack its name, once it is safe from a power cut. An empty one gets none.
    pub fn finish(mut self) -> io::Result<()> {
        if self.places.is_empty() {
            return Ok(());
        }
        let mut places: Vec<_> = self.places.into_iter().collect();
        places.sort_unstable_by_key(|(digest, _)| digest.0);
        for (digest, (offset, length)) in &places {
            self.draft.write_all(&digest.0)?;
            self.draft.write_all(&offset.to_le_bytes())?;
            self.draft.write_all(&length.to_le_bytes())?;
        }
        self.draft.write_all(&(places.len() as u64).to_le_bytes())?;
        let draft = self.draft.into_inner()?;
        draft.as_file().sync_all()?;
        let name = format!("{:016x}.{EXTENSION}", fastrand::u64(..));
        draft.persist_noclobber(self.folder.join(name))?;
        File::open(&self.folder)?.sync_all()
    }
}

/// It can still be read after another process has removed its file.
pub struct Pack {
    pub path: PathBuf,
    file: File,
    places: Vec<u8>,
    /// Where the contents end.
    end: u64,
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the pack is damaged")
}

fn number(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

impl Pack {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let before_count = size.checked_sub(COUNT_BYTES).ok_or_else(damaged)?;
        let mut count = [0; COUNT_BYTES as usize];
        file.read_exact_at(&mut count, before_count)?;
        let length = number(&count).saturating_mul(PLACE_BYTES as u64);
        let end = before_count.checked_sub(length).ok_or_else(damaged)?;
        let mut places = vec![0; length as usize];
        file.read_exact_at(&mut places, end)?;
        Ok(Self {
            path: path.into(),
            file,
            places,
            end,
        })
    }

    fn places(&self) -> &[[u8; PLACE_BYTES]] {
        self.places.as_chunks().0
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        let places = self.places().iter();
        places.filter_map(|place| place.first_chunk().copied().map(Digest))
    }

    /// The bytes under this hash, which are not checked against it.
    pub fn read(&self, digest: Digest) -> Option<io::Result<Vec<u8>>> {
        let places = self.places();
        let found = places.binary_search_by(|place| place[..32].cmp(&digest.0));
        let place = &places[found.ok()?];
        let offset = number(&place[32..]);
        let length = number(&place[40..]);
        if offset.saturating_add(length) > self.end {
            return Some(Err(damaged()));
        }
        let mut bytes = vec![0; length as usize];
        Some(self.file.read_exact_at(&mut bytes, offset).map(|()| bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    const CONTENTS: [&[u8]; 4] = [b"one", b"", "二".as_bytes(), b"one"];

    fn written(folder: &Path) -> PathBuf {
        let mut writer = PackWriter::new(folder.into()).unwrap();
        for bytes in CONTENTS {
            writer.add(Digest::of(bytes), bytes).unwrap();
        }
        writer.finish().unwrap();
        fs::read_dir(folder)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    }

    #[test]
    fn each_content_is_kept_once_and_read_back() {
        let folder = tempfile::tempdir().unwrap();
        let pack = Pack::open(&written(folder.path())).unwrap();
        assert_eq!(pack.digests().count(), 3);
        for bytes in CONTENTS {
            assert_eq!(pack.read(Digest::of(bytes)).unwrap().unwrap(), bytes);
        }
        assert!(pack.read(Digest::of(b"other")).is_none());
    }

    #[test]
    fn a_damaged_pack_never_gives_more_than_its_file_holds() {
        let folder = tempfile::tempdir().unwrap();
        let path = written(folder.path());
        let whole = fs::read(&path).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..);
            if random.bool() {
                bytes.truncate(random.usize(..whole.len()));
            }
            fs::write(&path, &bytes).unwrap();
            let Ok(pack) = Pack::open(&path) else {
                continue;
            };
            for read in pack.digests().filter_map(|digest| pack.read(digest)?.ok()) {
                assert!(read.len() <= bytes.len());
            }
        }
    }
}
