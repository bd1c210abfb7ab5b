//! The middle of a long output, which is written to a file off the async threads.

use parking_lot::Mutex;
use std::{
    fs::File,
    io::{self, Seek, Write},
    path::PathBuf,
    sync::Arc,
};
use tokio::runtime::Handle;

/// A write starts once this much is waiting.
const BATCH_BYTES: usize = 256 << 10;

/// Bytes on their way to a file. They are not yet masked, so the file has no name.
pub(super) struct Overflow {
    folder: PathBuf,
    waiting: Mutex<Vec<u8>>,
    /// `None` before the first write. It is held through each one, which keeps them in order.
    file: Mutex<Option<io::Result<File>>>,
}

impl Overflow {
    pub(super) fn new(folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            folder,
            waiting: Mutex::default(),
            file: Mutex::default(),
        })
    }

    /// It never waits for the disk, so the caller must limit how much it pushes in all.
    pub(super) fn push(self: &Arc<Self>, bytes: &[u8]) {
        let mut waiting = self.waiting.lock();
        let was_due = waiting.len() >= BATCH_BYTES;
        waiting.extend_from_slice(bytes);
        let is_due = waiting.len() >= BATCH_BYTES;
        drop(waiting);
        if is_due
            && !was_due
            && let Ok(runtime) = Handle::try_current()
        {
            let overflow = Arc::downgrade(self);
            runtime.spawn_blocking(move || {
                if let Some(overflow) = overflow.upgrade() {
                    overflow.flush();
                }
            });
        }
    }

    /// The file with all that was pushed, to be read from its start. It blocks.
    pub(super) fn take_file(&self) -> io::Result<File> {
        let mut slot = self.file.lock();
        let mut file = self.append_waiting(slot.take())?;
        file.rewind()?;
        Ok(file)
    }

    fn flush(&self) {
        let mut slot = self.file.lock();
        let file = self.append_waiting(slot.take());
        *slot = Some(file);
    }

    /// After one failure the rest is dropped, since the file would have a gap.
    fn append_waiting(&self, file: Option<io::Result<File>>) -> io::Result<File> {
        let bytes = std::mem::take(&mut *self.waiting.lock());
        let mut file = file.unwrap_or_else(|| self.create_file())?;
        file.write_all(&bytes)?;
        Ok(file)
    }

    fn create_file(&self) -> io::Result<File> {
        troupe_sandbox::private_dir(&self.folder)?;
        tempfile::tempfile_in(&self.folder)
    }
}
