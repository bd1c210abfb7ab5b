//! Content, stored once under its hash, and pruned when no run refers to it.

mod prune;

use crate::{
    Result, WorkspaceError,
    pack::{self, Pack, PackWriter},
};
use parking_lot::{Mutex, RwLock};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};
use tempfile::NamedTempFile;
use troupe_core::{event::Digest, ids::RunId};
use troupe_sandbox::private_dir;
use troupe_task::OrTrace;

const FORMAT: &str = "1";
/// A store takes this with its first pack, and differs in nothing else.
const FORMAT_WITH_PACKS: &str = "2";
/// Above this many new files, one sync of the file system is quicker than one for each.
const SYNC_EACH: usize = 64;

/// One workspace's store: `objects/` and `packs/` hold the content, and `refs/` a file for each run that lists
/// what the run needs. `pins/` has an empty file for each run whose references never expire, and
/// `keep` says after how many seconds the others do.
pub struct Objects {
    folder: PathBuf,
    unsynced: Mutex<Vec<PathBuf>>,
    /// Those that were there at the last look.
    packs: RwLock<Vec<Pack>>,
}

/// What a folder holds. One that is missing holds nothing.
fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries
            .map(|entry| entry.map(|entry| entry.path()))
            .collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn is_pack(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == pack::EXTENSION)
}

impl Objects {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            unsynced: Mutex::default(),
            packs: RwLock::default(),
        }
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let hex = digest.to_string();
        self.folder.join("objects").join(&hex[..2]).join(&hex[2..])
    }

    fn refs_folder(&self) -> PathBuf {
        self.folder.join("refs")
    }

    fn refs_file(&self, run: &RunId) -> PathBuf {
        self.refs_folder().join(run.as_str())
    }

    fn pins_folder(&self) -> PathBuf {
        self.folder.join("pins")
    }

    fn pin_file(&self, run: &RunId) -> PathBuf {
        self.pins_folder().join(run.as_str())
    }

    /// Makes the store if there is none, and refuses one in another format.
    pub fn check_format(&self) -> Result<()> {
        let file = self.folder.join("format");
        let format = fs::read_to_string(&file).unwrap_or_default();
        if format.is_empty() {
            private_dir(&self.refs_folder())?;
            fs::write(file, FORMAT)?;
        } else if format != FORMAT && format != FORMAT_WITH_PACKS {
            return Err(WorkspaceError::NewerStore {
                folder: self.folder.clone(),
                format,
            });
        }
        Ok(())
    }

    /// Stores content under its hash. It is safe from a power cut only after [`Self::sync`].
    pub fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        let path = self.path(digest);
        // A power cut can leave a name with no content behind it.
        if let Ok(known) = File::open(&path)
            && known.metadata()?.len() == bytes.len() as u64
        {
            known.set_modified(SystemTime::now())?;
            return Ok(digest);
        }
        let folder = path.parent().unwrap_or(&self.folder);
        let mut draft = NamedTempFile::new_in(folder).or_else(|_| {
            private_dir(folder)?;
            NamedTempFile::new_in(folder)
        })?;
        draft.write_all(bytes)?;
        draft.persist(&path)?;
        self.unsynced.lock().push(path);
        Ok(digest)
    }

    /// A pack for many new contents, which can be read once it is finished.
    pub fn new_pack(&self) -> io::Result<PackWriter> {
        let mut format = NamedTempFile::new_in(&self.folder)?;
        format.write_all(FORMAT_WITH_PACKS.as_bytes())?;
        format.persist(self.folder.join("format"))?;
        PackWriter::new(self.packs_folder())
    }

    fn packs_folder(&self) -> PathBuf {
        self.folder.join("packs")
    }

    /// Content from whichever pack has it, with that pack's path.
    fn read_packed(&self, digest: Digest) -> Result<(PathBuf, io::Result<Vec<u8>>)> {
        let find = |packs: &[Pack]| {
            packs
                .iter()
                .find_map(|pack| Some((pack.read(digest)?, &pack.path)))
                .map(|(read, path)| (path.clone(), read))
        };
        if let Some(found) = find(&self.packs.read()) {
            return Ok(found);
        }
        let mut packs = self.packs.write();
        let mut paths = children(&self.packs_folder())?;
        packs.retain(|pack| paths.contains(&pack.path));
        paths.retain(|path| is_pack(path) && packs.iter().all(|pack| pack.path != *path));
        packs.extend(
            paths
                .iter()
                .filter_map(|path| Pack::open(path).or_trace("opening a pack")),
        );
        find(&packs).ok_or(WorkspaceError::ContentGone)
    }

    /// Reads content back, and checks it against its hash.
    pub fn get(&self, digest: Digest) -> Result<Vec<u8>> {
        let path = self.path(digest);
        let (path, read) = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.read_packed(digest)?,
            read => (path, read),
        };
        let bytes = match read {
            Ok(bytes) => bytes,
            Err(error) => {
                let error = Arc::new(error);
                return Err(WorkspaceError::Inaccessible { path, error });
            }
        };
        if Digest::of(&bytes) != digest {
            return Err(WorkspaceError::ContentDamaged { path });
        }
        Ok(bytes)
    }

    /// Makes what was put since the last call safe from a power cut.
    pub fn sync(&self) -> io::Result<()> {
        let mut paths = self.unsynced.lock();
        if paths.len() > SYNC_EACH {
            rustix::fs::syncfs(File::open(&self.folder)?)?;
        } else {
            for path in paths.iter() {
                File::open(path)?.sync_all()?;
            }
        }
        paths.clear();
        Ok(())
    }

    /// Keeps these manifests or contents for as long as the run's snapshots are kept.
    pub fn add_refs(
        &self,
        run: &RunId,
        manifests: &[Digest],
        contents: &[Digest],
    ) -> io::Result<()> {
        let lines: String = manifests
            .iter()
            .map(|id| format!("m {id}\n"))
            .chain(contents.iter().map(|id| format!("c {id}\n")))
            .collect();
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.refs_file(run))?;
        // A kill or a full disk may have left half a line, which must not swallow the next.
        file.write_all(format!("\n{lines}").as_bytes())
    }

    /// Makes `to` refer to all that `from` does.
    pub fn share(&self, from: &RunId, to: &RunId) {
        fs::copy(self.refs_file(from), self.refs_file(to)).or_trace("sharing a run's snapshots");
    }

    /// The last snapshot, whose hashes the next one reuses.
    pub fn latest(&self) -> Option<Digest> {
        let hex = fs::read_to_string(self.folder.join("latest")).ok()?;
        Digest::from_hex(&hex)
    }

    pub fn set_latest(&self, id: Digest) -> io::Result<()> {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.folder.join("latest"))?
            .write_all(id.to_string().as_bytes())
    }

    /// Records how long this store's references are kept, for other workspaces to prune it by.
    pub fn record_keep(&self, keep: Duration) -> io::Result<()> {
        if self.recorded_keep() == Some(keep) {
            return Ok(());
        }
        // Half a number would be a shorter time.
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        draft.write_all(keep.as_secs().to_string().as_bytes())?;
        draft.persist(self.folder.join("keep"))?;
        Ok(())
    }

    /// A store of an earlier release has no record.
    fn recorded_keep(&self) -> Option<Duration> {
        let seconds = fs::read_to_string(self.folder.join("keep")).ok()?;
        seconds.parse().ok().map(Duration::from_secs)
    }

    /// The limit for a caller that works in this store's workspace. Its `keep` may be newer than
    /// the record, or may stand in for settings that are broken, so the longer one holds.
    fn own_keep(&self, keep: Duration) -> Duration {
        keep.max(self.recorded_keep().unwrap_or_default())
    }

    /// Keeps a run's references from expiring, even if it has none yet.
    pub fn pin(&self, run: &RunId) -> Result<()> {
        self.check_format()?;
        private_dir(&self.pins_folder())?;
        File::create(self.pin_file(run))?;
        Ok(())
    }

    /// Lets a pinned run's references expire, counting from now.
    pub fn unpin(&self, run: &RunId) -> io::Result<()> {
        if !self.pin_file(run).try_exists()? {
            return Ok(());
        }
        let refs = self.refs_file(run);
        if refs.try_exists()? {
            File::open(refs)?.set_modified(SystemTime::now())?;
        }
        fs::remove_file(self.pin_file(run))
    }
}

#[cfg(test)]
mod tests {
    use super::{
        prune::{DAY, age},
        *,
    };
    use crate::{
        Workspace,
        testing::{self, run_id, sh},
    };
    use tempfile::TempDir;

    #[test]
    fn damaged_content_is_refused() {
        let (_folder, objects) = testing::objects();
        let digest = objects.put(b"text").unwrap();
        fs::write(objects.path(digest), "next").unwrap();
        let read = objects.get(digest);
        assert!(matches!(read, Err(WorkspaceError::ContentDamaged { .. })));
    }

    #[test]
    fn content_that_a_power_cut_emptied_is_stored_again() {
        let (_folder, objects) = testing::objects();
        let digest = objects.put(b"text").unwrap();
        fs::write(objects.path(digest), "").unwrap();
        objects.put(b"text").unwrap();
        assert_eq!(objects.get(digest).unwrap(), b"text");
    }

    #[test]
    fn a_store_in_a_newer_format_is_refused() {
        let (folder, objects) = testing::objects();
        fs::write(folder.path().join("format"), "3").unwrap();
        let checked = objects.check_format();
        assert!(matches!(checked, Err(WorkspaceError::NewerStore { .. })));
    }

    #[test]
    fn content_that_cannot_be_read_is_not_said_to_be_gone() {
        let (_folder, objects) = testing::objects();
        let digest = Digest::of(b"text");
        fs::create_dir_all(objects.path(digest)).unwrap();
        let read = objects.get(digest);
        assert!(matches!(read, Err(WorkspaceError::Inaccessible { .. })));
    }

    /// A workspace that keeps snapshots for `days`. Its run has one of a file that holds `text`.
    struct Store {
        folder: TempDir,
        workspace: Workspace,
        snapshot: Digest,
    }

    impl Store {
        fn keeping(days: u32) -> Self {
            let (folder, mut workspace) = testing::workspace();
            workspace.limits.keep = DAY * days;
            sh(&workspace.root, "printf text > a");
            let snapshot = workspace.snapshot(&run_id()).unwrap();
            // The last snapshot keeps its content by itself.
            sh(&workspace.root, "rm a");
            workspace.snapshot(&run_id()).unwrap();
            Self {
                folder,
                workspace,
                snapshot,
            }
        }

        fn objects(&self) -> &Objects {
            &self.workspace.objects
        }

        /// Makes every file ten days old.
        fn age(&self) {
            sh(
                self.folder.path(),
                "find home -type f -exec touch -d '10 days ago' {} +",
            );
        }

        /// Prunes from another workspace, which keeps its own snapshots for `days`.
        fn prune_from_elsewhere(&self, days: u32) {
            let stores = self.objects().folder.parent().unwrap();
            Objects::new(stores.join("other")).prune_all(stores, DAY * days);
        }

        fn has(&self, content: &str) -> bool {
            self.objects().get(Digest::of(content.as_bytes())).is_ok()
        }

        fn first_piece(&self) -> PathBuf {
            let bytes = self.objects().get(self.snapshot).unwrap();
            let pieces: Vec<Digest> = postcard::from_bytes(&bytes).unwrap();
            self.objects().path(pieces[0])
        }

        /// Whether pruning deletes content that nothing refers to.
        fn prunes(&self) -> bool {
            self.objects().put(b"unused").unwrap();
            self.age();
            self.workspace.prune();
            !self.has("unused")
        }
    }

    #[test]
    fn another_workspace_s_shorter_limit_expires_nothing() {
        let store = Store::keeping(30);
        store.age();
        store.prune_from_elsewhere(1);
        assert!(store.has("text"));
    }

    #[test]
    fn another_workspace_prunes_a_store_by_its_record() {
        let store = Store::keeping(1);
        store.age();
        store.prune_from_elsewhere(30);
        assert!(!store.has("text"));
    }

    #[test]
    fn another_workspace_expires_nothing_in_a_store_with_no_record() {
        let store = Store::keeping(1);
        fs::remove_file(store.objects().folder.join("keep")).unwrap();
        store.age();
        store.prune_from_elsewhere(1);
        assert!(store.has("text"));
    }

    #[test]
    fn a_store_with_no_record_is_pruned_by_its_own_workspace() {
        let store = Store::keeping(1);
        fs::remove_file(store.objects().folder.join("keep")).unwrap();
        store.age();
        store.workspace.prune();
        assert!(!store.has("text"));
    }

    #[test]
    fn a_raised_limit_holds_before_the_next_snapshot() {
        let mut store = Store::keeping(1);
        store.workspace.limits.keep = DAY * 30;
        store.age();
        store.workspace.prune();
        assert!(store.has("text"));
    }

    #[test]
    fn a_snapshot_records_a_new_limit() {
        let mut store = Store::keeping(30);
        store.workspace.limits.keep = DAY;
        store.workspace.snapshot(&run_id()).unwrap();
        assert_eq!(store.objects().recorded_keep(), Some(DAY));
    }

    #[test]
    fn the_same_limit_is_not_written_again() {
        let store = Store::keeping(30);
        store.age();
        store.workspace.snapshot(&run_id()).unwrap();
        assert!(age(&store.objects().folder.join("keep")) > DAY);
    }

    #[test]
    fn references_from_the_future_have_not_expired() {
        let store = Store::keeping(1);
        store.age();
        sh(&store.objects().refs_folder(), "touch -d tomorrow *");
        store.workspace.prune();
        assert!(store.has("text"));
    }

    #[test]
    fn a_damaged_manifest_stops_the_pruning() {
        let store = Store::keeping(30);
        fs::write(store.objects().path(store.snapshot), "damaged").unwrap();
        assert!(!store.prunes());
    }

    #[test]
    fn a_missing_piece_stops_the_pruning() {
        let store = Store::keeping(30);
        fs::remove_file(store.first_piece()).unwrap();
        assert!(!store.prunes());
    }

    #[test]
    fn a_missing_manifest_does_not_stop_the_pruning() {
        let store = Store::keeping(30);
        fs::remove_file(store.objects().path(store.snapshot)).unwrap();
        assert!(store.prunes());
    }

    #[test]
    fn a_pinned_run_does_not_expire() {
        let store = Store::keeping(1);
        store.workspace.pin(&run_id()).unwrap();
        store.age();
        store.workspace.prune();
        assert!(store.has("text"));
    }

    #[test]
    fn a_pin_lasts_while_its_run_has_no_references() {
        let store = Store::keeping(1);
        let team = RunId::new("team");
        store.workspace.pin(&team).unwrap();
        store.workspace.forget(&run_id());
        assert!(store.objects().pin_file(&team).exists());
    }

    #[test]
    fn unpinning_restarts_the_age() {
        let store = Store::keeping(1);
        store.workspace.pin(&run_id()).unwrap();
        store.age();
        store.workspace.unpin(&run_id());
        store.workspace.prune();
        assert!(store.has("text"));
    }

    #[test]
    fn an_unpinned_run_expires() {
        let store = Store::keeping(1);
        store.workspace.pin(&run_id()).unwrap();
        store.workspace.unpin(&run_id());
        store.age();
        store.workspace.prune();
        assert!(!store.has("text"));
    }

    #[test]
    fn forgetting_a_run_unpins_it() {
        let store = Store::keeping(1);
        store.workspace.pin(&run_id()).unwrap();
        store.workspace.forget(&run_id());
        assert!(!store.objects().folder.exists());
    }

    #[test]
    fn a_reference_after_half_a_line_is_read() {
        let store = Store::keeping(30);
        let objects = store.objects();
        fs::write(objects.refs_file(&run_id()), "m 12ab").unwrap();
        objects.add_refs(&run_id(), &[store.snapshot], &[]).unwrap();
        store.age();
        store.workspace.prune();
        assert!(store.has("text"));
    }
}
