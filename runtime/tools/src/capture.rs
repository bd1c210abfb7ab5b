//! Takes in output of any size with flat memory, and gives back its head and tail and a spill file.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::PathBuf,
};
use troupe_core::{secrets::Masker, text};

const IN_MEMORY: usize = 256 << 10;
/// Past this, a spill file holds the start and the end.
const SPILL_BYTES: u64 = 32 << 20;
/// The start of the kept end is dropped, since it may be the second half of a secret.
const UNSAFE_EDGE: usize = 8 << 10;

pub struct Capture {
    folder: PathBuf,
    start: Vec<u8>,
    /// Not yet masked, so it has no name.
    overflow: Option<File>,
    kept: u64,
    end: Vec<u8>,
    total: u64,
}

impl Capture {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            start: Vec::new(),
            overflow: None,
            kept: 0,
            end: Vec::new(),
            total: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let whole = self.kept == self.total;
        self.total += bytes.len() as u64;
        if whole && self.overflow.is_none() && self.start.len() < IN_MEMORY {
            self.start.extend_from_slice(bytes);
            self.kept = self.total;
        } else if whole && self.kept < SPILL_BYTES && self.write_overflow(bytes).is_ok() {
            self.kept = self.total;
        }
        if self.end.len() > 2 * IN_MEMORY {
            self.end.drain(..self.end.len() - IN_MEMORY);
        }
        self.end
            .extend_from_slice(&bytes[bytes.len().saturating_sub(2 * IN_MEMORY)..]);
    }

    fn write_overflow(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = self.overflow.take().map_or_else(
            || {
                troupe_sandbox::private_dir(&self.folder)
                    .and_then(|()| tempfile::tempfile_in(&self.folder))
            },
            Ok,
        )?;
        self.overflow.insert(file).write_all(bytes)
    }

    /// At most `bytes` of masked text, and the full size if that is not all. It blocks.
    pub fn finish(mut self, masker: &Masker, bytes: usize) -> (String, Option<u64>) {
        let whole = self.total == self.start.len() as u64;
        let start =
            String::from_utf8_lossy(&masker.drain(&mut self.start.clone(), whole)).into_owned();
        if whole && start.len() <= bytes {
            return (start, None);
        }
        let mut end = masker.drain(&mut self.end.clone(), true);
        if (self.end.len() as u64) < self.total {
            end.drain(..UNSAFE_EDGE.min(end.len()));
        }
        let place = match self.spill(masker, &end) {
            Ok(path) if self.kept == self.total => {
                format!(
                    "All of it is in {}; use read_file or grep on it.",
                    path.display()
                )
            }
            Ok(path) => format!(
                "The first 32 MB and the end are in {}; use read_file or grep on it.",
                path.display()
            ),
            Err(error) => format!("It could not be saved: {error}."),
        };
        let note = format!(
            "\n[The middle of {} bytes is left out. {place}]\n",
            self.total
        );
        let half = bytes.saturating_sub(note.len()) / 2;
        (
            format!(
                "{}{note}{}",
                text::head(&start, half),
                text::tail(&String::from_utf8_lossy(&end), half)
            ),
            Some(self.total),
        )
    }

    /// Named by its content, so that the same output makes the same result.
    fn spill(&mut self, masker: &Masker, end: &[u8]) -> io::Result<PathBuf> {
        troupe_sandbox::private_dir(&self.folder)?;
        let (mut file, mut hash) = (
            tempfile::NamedTempFile::new_in(&self.folder)?,
            blake3::Hasher::new(),
        );
        let mut write = |bytes: &[u8]| {
            hash.update(bytes);
            file.write_all(bytes)
        };
        let mut pending = std::mem::take(&mut self.start);
        if let Some(overflow) = &mut self.overflow {
            overflow.rewind()?;
            while overflow.take(IN_MEMORY as u64).read_to_end(&mut pending)? > 0 {
                write(&masker.drain(&mut pending, false))?;
            }
        }
        write(&masker.drain(&mut pending, self.kept == self.total))?;
        if self.kept < self.total {
            write(b"\n[The middle was not kept.]\n")?;
            write(end)?;
        }
        let path = self
            .folder
            .join(format!("{:.10}.txt", hash.finalize().to_hex()));
        file.persist(&path)?;
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_in_any_pieces_is_masked_and_fits() {
        let (folder, masker) = (
            tempfile::tempdir().unwrap(),
            Masker::default().with([("KEY", "secret-value")]),
        );
        for (seed, output) in (0..).zip(troupe_mangle::mangled(
            &["编译 secret-value\r\nok secret-value 完成\n"],
            300,
        )) {
            let mut capture = Capture::new(folder.path().into());
            troupe_mangle::pieces(&output, seed).for_each(|piece| capture.push(piece.as_bytes()));
            let (text, cut) = capture.finish(&masker, 400);
            assert!(
                text.len() <= 400 && !text.contains("secret-value") && !text.contains('\u{fffd}'),
                "{output:?}"
            );
            assert!(cut.is_some() || text == masker.mask(&output));
        }
    }
}
