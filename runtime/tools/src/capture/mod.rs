//! Takes in output of any size with bounded memory, and gives back its head and tail and a spill file.

mod overflow;

use overflow::Overflow;
use std::{
    io::{self, Read, Write},
    path::PathBuf,
    sync::Arc,
};
use troupe_core::{secrets::Masker, text};

const IN_MEMORY: usize = 256 << 10;
/// Past this, a spill file holds the start and the end.
const SPILL_BYTES: u64 = 32 << 20;
/// The start of the kept end is dropped, since it may be the second half of a secret.
const UNSAFE_EDGE: usize = 8 << 10;

/// An output that arrives in pieces: its start and its end in memory, and the middle in a file.
pub struct Capture {
    folder: PathBuf,
    start: Vec<u8>,
    /// The most that `start` holds, but for its last piece.
    in_memory: usize,
    /// What follows `start`.
    overflow: Option<Arc<Overflow>>,
    /// The bytes in `start` and `overflow` together.
    kept: u64,
    end: Vec<u8>,
    total: u64,
}

impl Capture {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            start: Vec::new(),
            in_memory: IN_MEMORY,
            overflow: None,
            kept: 0,
            end: Vec::new(),
            total: 0,
        }
    }

    /// One that can give back this much whole.
    #[must_use]
    pub fn holding(mut self, bytes: usize) -> Self {
        self.in_memory = bytes.max(IN_MEMORY);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// It does not block.
    pub fn push(&mut self, bytes: &[u8]) {
        let whole = self.kept == self.total;
        self.total += bytes.len() as u64;
        if whole && self.overflow.is_none() && self.start.len() < self.in_memory {
            self.start.extend_from_slice(bytes);
            self.kept = self.total;
        } else if whole && self.kept < SPILL_BYTES {
            self.overflow
                .get_or_insert_with(|| Overflow::new(self.folder.clone()))
                .push(bytes);
            self.kept = self.total;
        }
        if self.end.len() > 2 * IN_MEMORY {
            self.end.drain(..self.end.len() - IN_MEMORY);
        }
        self.end
            .extend_from_slice(&bytes[bytes.len().saturating_sub(2 * IN_MEMORY)..]);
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
        let end = String::from_utf8_lossy(&end);
        let head = text::head(&start, half);
        let tail = text::tail(&end, half);
        (format!("{head}{note}{tail}"), Some(self.total))
    }

    /// Writes all that was kept to a file, masked. The file is named by its content, so that the
    /// same output makes the same result.
    fn spill(&mut self, masker: &Masker, end: &[u8]) -> io::Result<PathBuf> {
        troupe_sandbox::private_dir(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        let mut hash = blake3::Hasher::new();
        let mut write = |bytes: &[u8]| {
            hash.update(bytes);
            file.write_all(bytes)
        };
        let mut pending = std::mem::take(&mut self.start);
        if let Some(overflow) = &self.overflow {
            let middle = overflow.take_file()?;
            while (&middle).take(IN_MEMORY as u64).read_to_end(&mut pending)? > 0 {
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
    use std::{fs, path::Path};

    /// A capture of about 2 MB, and those bytes.
    fn flooded(folder: &Path) -> (Capture, Vec<u8>) {
        let mut output = Vec::new();
        for number in 0..300_000 {
            writeln!(output, "{number}").unwrap();
        }
        let mut capture = Capture::new(folder.into());
        for piece in output.chunks(10_000) {
            capture.push(piece);
        }
        (capture, output)
    }

    #[test]
    fn the_thread_that_pushes_does_not_touch_the_disk() {
        let folder = tempfile::tempdir().unwrap();
        let spill = folder.path().join("spill");
        flooded(&spill);
        assert!(!spill.exists());
    }

    #[tokio::test]
    async fn a_long_output_is_saved_whole_and_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let (capture, output) = flooded(folder.path());
        let (text, _) = capture.finish(&Masker::default(), 1000);
        let (_, rest) = text.split_once("All of it is in ").unwrap();
        let (path, _) = rest.split_once(';').unwrap();
        assert!(fs::read(path).unwrap() == output);
    }

    #[test]
    fn output_in_any_pieces_is_masked_and_fits() {
        let folder = tempfile::tempdir().unwrap();
        let masker = Masker::default().with([("KEY", "secret-value")]);
        let samples = ["编译 secret-value\r\nok secret-value 完成\n"];
        for (seed, output) in (0..).zip(troupe_mangle::mangled(&samples, 300)) {
            let mut capture = Capture::new(folder.path().into());
            for piece in troupe_mangle::pieces(&output, seed) {
                capture.push(piece.as_bytes());
            }
            let (text, full_bytes) = capture.finish(&masker, 400);
            assert!(text.len() <= 400, "{output:?}");
            assert!(!text.contains("secret-value"), "{output:?}");
            assert!(!text.contains('\u{fffd}'), "{output:?}");
            if full_bytes.is_none() {
                assert_eq!(text, masker.mask(&output));
            }
        }
    }
}
