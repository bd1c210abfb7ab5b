//! A file that is touched while a turn is open, so that its time tells when troupe was killed.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};
use troupe_task::OrTrace;

const FILE_NAME: &str = "heartbeat";
/// The time between two touches, in milliseconds.
pub(crate) const INTERVAL_MS: u32 = 250;

/// Touches a file in a run's folder until it is dropped. It has a thread of its own, so that busy
/// workers do not delay it.
pub struct Heartbeat {
    /// Dropping it ends the thread.
    _running: mpsc::Sender<()>,
}

impl Heartbeat {
    /// Touches the file now, and then at each interval. It never makes the folder.
    pub fn start(run_folder: &Path) -> io::Result<Self> {
        let mut file = HeartbeatFile {
            path: run_folder.join(FILE_NAME),
            opened: None,
        };
        file.touch().or_trace("touching a run's heartbeat");
        let (running, stopped) = mpsc::channel::<()>();
        let interval = Duration::from_millis(INTERVAL_MS.into());
        let beat = move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                file.touch().or_trace("touching a run's heartbeat");
            }
        };
        thread::Builder::new()
            .name("heartbeat".into())
            .spawn(beat)?;
        Ok(Self { _running: running })
    }
}

struct HeartbeatFile {
    path: PathBuf,
    /// Kept open, so that a file which is deleted with its run is not made again. With a store of
    /// the caller's own, the folder may not exist until the turn's first command.
    opened: Option<File>,
}

impl HeartbeatFile {
    fn touch(&mut self) -> io::Result<()> {
        if let Some(file) = &self.opened {
            return file.set_modified(SystemTime::now());
        }
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&self.path)?;
        self.opened.insert(file).set_modified(SystemTime::now())
    }
}

/// When the file was last touched, in milliseconds. A run of an earlier release has none.
pub(crate) fn last_beat(run_folder: &Path) -> Option<i64> {
    let metadata = fs::metadata(run_folder.join(FILE_NAME)).ok()?;
    let time = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    i64::try_from(time.as_millis()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_two_intervals() {
        thread::sleep(Duration::from_millis(INTERVAL_MS.into()) * 2);
    }

    #[test]
    fn the_first_beat_is_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let _heartbeat = Heartbeat::start(folder.path()).unwrap();
        assert!(last_beat(folder.path()).is_some());
    }

    #[test]
    fn it_goes_on_beating() {
        let folder = tempfile::tempdir().unwrap();
        let _heartbeat = Heartbeat::start(folder.path()).unwrap();
        let first = last_beat(folder.path());
        let has_beaten = (0..60).any(|_| {
            wait_two_intervals();
            last_beat(folder.path()) > first
        });
        assert!(has_beaten);
    }

    #[test]
    fn it_stops_when_it_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        drop(Heartbeat::start(folder.path()).unwrap());
        let last = last_beat(folder.path());
        wait_two_intervals();
        assert_eq!(last_beat(folder.path()), last);
    }

    #[test]
    fn a_deleted_folder_is_not_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let _heartbeat = Heartbeat::start(folder.path()).unwrap();
        fs::remove_dir_all(folder.path()).unwrap();
        wait_two_intervals();
        assert!(!folder.path().exists());
    }
}
