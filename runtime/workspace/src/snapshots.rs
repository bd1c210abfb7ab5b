//! A workspace, and the snapshots of it that are kept in troupe's home.

use crate::{
    Result, TreeId, apply,
    capture::{add_tracked, drop_caches},
    git::Repository,
    manifest::Manifest,
    objects::Objects,
    patch::{FileDiff, Side, Style},
    scan::{Rules, Scan, Scanned, paths_below, try_stat_below},
};
use parking_lot::Mutex;
use std::{
    collections::VecDeque,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use troupe_core::{
    event::{Change, Digest, GitState, RelPath, Skipped, Version},
    ids::RunId,
    secrets::{Masker, is_env_file},
};
use troupe_task::OrTrace;

/// How many snapshots beside the latest stay loaded. A team's members mostly share a few bases.
const RECENT_SNAPSHOTS: usize = 3;

/// How much a snapshot may hold, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A larger file is listed, but no copy of it is kept.
    pub file_bytes: u64,
    /// Beyond this, the largest files are left out.
    pub total_bytes: u64,
    /// A folder with more files gets no snapshot.
    pub files: usize,
    /// How long a run's snapshots are kept after its last one.
    pub keep: Duration,
}

/// The folder that a run works in, with the store of its snapshots.
pub struct Workspace {
    pub(crate) root: PathBuf,
    pub(crate) objects: Objects,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) limits: Limits,
    /// The folder that holds every workspace's store.
    pub(crate) stores: PathBuf,
    latest: Mutex<Option<LoadedSnapshot>>,
    /// Others that were asked for, the last in front.
    recent: Mutex<VecDeque<LoadedSnapshot>>,
    /// The last snapshot whose id was asked for.
    identified: Mutex<Option<(Digest, TreeId)>>,
}

struct LoadedSnapshot {
    id: Digest,
    manifest: Arc<Manifest>,
}

/// The workspace at one moment.
pub struct WorkspaceState {
    /// `None` outside a repository.
    pub git: Option<Result<GitState>>,
    /// `None` if none was asked for.
    pub snapshot: Option<Result<Digest>>,
}

impl Workspace {
    /// The workspace at `root`, with its snapshots below `home`. The `hidden` paths are never read.
    pub fn new(root: &Path, home: &Path, hidden: Vec<PathBuf>, limits: Limits) -> Self {
        let stores = home.join("snapshots");

        Self {
            root: root.into(),
            objects: Objects::new(store_folder(&stores, root)),
            hidden,
            limits,
            stores,
            latest: Mutex::default(),
            recent: Mutex::default(),
            identified: Mutex::default(),
        }
    }

    pub(crate) fn store_folder(&self) -> PathBuf {
        store_folder(&self.stores, &self.root)
    }

    /// Lists `reached`, which is the folder `named` or a private copy of it.
    pub(crate) fn scan(
        &self,
        named: &Path,
        reached: &Path,
        outer: &[Rules],
        skip: impl Fn(&Path) -> bool + Sync,
    ) -> Result<Vec<Scanned>> {
        let hidden = paths_below(named, &self.hidden);
        let skip = |path: &Path| hidden.contains(&path) || skip(path);
        Scan {
            root: reached,
            outer,
            skip: &skip,
            max_files: self.limits.files,
        }
        .run()
    }

    /// Lists the folder itself, by the ignore rules of the repository that it is in.
    fn scan_original(
        &self,
        folder: &Path,
        repository: Option<&Repository>,
    ) -> Result<Vec<Scanned>> {
        let outer = repository
            .map(|repository| repository.rules_above(folder))
            .unwrap_or_default();
        self.scan(folder, folder, &outer, |_| false)
    }

    /// Git's view, and a snapshot for `run` if one is given, from a single walk where that is possible.
    pub fn state(&self, run: Option<&RunId>) -> WorkspaceState {
        let repository = Repository::discover(&self.root);
        let opened = repository
            .as_ref()
            .and_then(|repository| repository.as_ref().ok());
        let top = opened.map_or(self.root.as_path(), Repository::top);
        let whole = if opened.is_some() || run.is_some() {
            self.scan_original(top, opened)
        } else {
            Ok(Vec::new())
        };
        let git = repository.as_ref().map(|repository| {
            let repository = repository.as_ref().map_err(Clone::clone)?;
            let scanned = whole.as_ref().map_err(Clone::clone)?;
            repository.state(&self.root, scanned, &self.hidden)
        });
        let snapshot = run.map(|run| {
            let scanned = if top == self.root {
                whole?
            } else {
                self.scan_original(&self.root, opened)?
            };
            self.store_snapshot(run, scanned, opened)
        });
        WorkspaceState { git, snapshot }
    }

    /// Stores the workspace as it is now, and keeps that for `run`.
    pub fn snapshot(&self, run: &RunId) -> Result<Digest> {
        let repository = Repository::discover_readable(&self.root);
        let scanned = self.scan_original(&self.root, repository.as_ref())?;
        self.store_snapshot(run, scanned, repository.as_ref())
    }

    fn store_snapshot(
        &self,
        run: &RunId,
        mut scanned: Vec<Scanned>,
        repository: Option<&Repository>,
    ) -> Result<Digest> {
        self.objects.check_format()?;
        self.objects.record_keep(self.limits.keep)?;
        let mut latest = self.latest.lock();
        let previous = self.previous_snapshot(latest.take());

        let tracked = repository
            .map(|repository| repository.tracked_below(&self.root))
            .unwrap_or_default();
        drop_caches(&mut scanned, &tracked);
        add_tracked(&self.root, &mut scanned, &tracked, &self.hidden);
        let manifest = match &previous {
            Some(previous) => self.capture(&self.root, scanned, &previous.manifest)?,
            None => self.capture(&self.root, scanned, &Manifest::default())?,
        };

        let snapshot = match previous {
            Some(same) if *same.manifest == manifest => same,
            _ => LoadedSnapshot {
                id: manifest.store(&self.objects)?,
                manifest: Arc::new(manifest),
            },
        };
        let id = snapshot.id;
        self.objects.sync()?;
        self.objects.add_refs(run, &[id], &[])?;
        self.objects.set_latest(id)?;
        *latest = Some(snapshot);
        Ok(id)
    }

    /// The store's last snapshot. Another process may have pruned the one that this one remembers.
    fn previous_snapshot(&self, remembered: Option<LoadedSnapshot>) -> Option<LoadedSnapshot> {
        let id = self.objects.latest()?;
        if let Some(remembered) = remembered
            && remembered.id == id
        {
            return Some(remembered);
        }
        let manifest = Manifest::load(&self.objects, id).or_trace("loading the last snapshot")?;
        Some(LoadedSnapshot {
            id,
            manifest: Arc::new(manifest),
        })
    }

    pub(crate) fn manifest(&self, id: Digest) -> Result<Arc<Manifest>> {
        if let Some(latest) = &*self.latest.lock()
            && latest.id == id
        {
            return Ok(latest.manifest.clone());
        }
        let mut recent = self.recent.lock();
        let known = recent.iter().position(|snapshot| snapshot.id == id);
        let manifest = match known.and_then(|place| recent.remove(place)) {
            Some(snapshot) => snapshot.manifest,
            None => Arc::new(Manifest::load(&self.objects, id)?),
        };
        recent.push_front(LoadedSnapshot {
            id,
            manifest: manifest.clone(),
        });
        recent.truncate(RECENT_SNAPSHOTS);
        Ok(manifest)
    }

    pub(crate) fn tree_id(&self, snapshot: Digest) -> Result<TreeId> {
        let mut identified = self.identified.lock();
        if let Some((known, id)) = *identified
            && known == snapshot
        {
            return Ok(id);
        }
        let id = TreeId::of(&*self.manifest(snapshot)?);
        *identified = Some((snapshot, id));
        Ok(id)
    }

    /// Stores the file at `path` below `root`, and gives its version. `None` if there is no file.
    pub(crate) fn store_version(&self, root: &Path, path: &RelPath) -> Result<Option<Version>> {
        let Some((mode, bytes)) = self.read_file(root, path)? else {
            return Ok(None);
        };
        let content = self.objects.put(&bytes)?;
        Ok(Some(Version { content, mode }))
    }

    /// The mode and content of the file or link at `path` below `root`, if it is small enough to store.
    pub(crate) fn read_file(
        &self,
        root: &Path,
        path: &RelPath,
    ) -> std::io::Result<Option<(u32, Vec<u8>)>> {
        if !try_stat_below(root, path.as_path())?.is_some_and(|stat| stat.is_leaf()) {
            return Ok(None);
        }
        apply::read(&root.join(path.as_path()), self.limits.file_bytes)
    }

    /// What differs between two snapshots: the changes, and the files that changed with no copy kept.
    pub fn changes(&self, before: Digest, after: Digest) -> Result<(Vec<Change>, Vec<Skipped>)> {
        if before == after {
            return Ok((Vec::new(), Vec::new()));
        }
        let before = self.manifest(before)?;
        let after = self.manifest(after)?;
        Ok(before.changes(&after))
    }

    /// Stores the content of these changes as surely as a snapshot's, and keeps it for `run`.
    pub(crate) fn keep_contents(&self, run: &RunId, changes: &[Change]) -> Result<()> {
        let contents: Vec<Digest> = changes.iter().flat_map(contents_of).collect();
        self.objects.sync()?;
        self.objects.add_refs(run, &[], &contents)?;
        Ok(())
    }

    /// A unified diff that `git apply` takes.
    pub fn diff(&self, changes: &[Change], style: Style) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for change in changes {
            let old = self.side(&change.path, change.before)?;
            let new = self.side(&change.path, change.after)?;
            FileDiff::new(old, new).write(&mut out, style);
        }
        Ok(out)
    }

    fn side(&self, path: &RelPath, version: Option<Version>) -> Result<Option<Side>> {
        let Some(version) = version else {
            return Ok(None);
        };
        let bytes = self.objects.get(version.content)?;
        Ok(Some(Side::new(&path.0, version.mode, bytes)))
    }

    /// A diff that loses nothing, with paths from the top of the repository, as `git apply` reads them.
    pub fn patch(&self, changes: &[Change]) -> Result<Vec<u8>> {
        let prefix = troupe_sandbox::repository_top(&self.root)
            .and_then(|top| self.root.strip_prefix(top).ok())
            .unwrap_or(Path::new(""));
        let from_top: Vec<Change> = changes
            .iter()
            .map(|change| Change {
                path: prefix.join(change.path.as_path()).as_path().into(),
                before: change.before,
                after: change.after,
            })
            .collect();
        self.diff(&from_top, Style::Complete)
    }

    /// `known`, and the secrets in every version of the `.env` files among these changes.
    pub fn secrets_in(&self, changes: &[Change], known: &Masker) -> Masker {
        let env_files = changes.iter().filter(|change| {
            let name = change.path.as_path().file_name();
            name.is_some_and(|name| is_env_file(&name.to_string_lossy()))
        });
        let mut masker = known.clone();
        for content in env_files.flat_map(contents_of) {
            if let Some(bytes) = self
                .objects
                .get(content)
                .or_trace("reading a stored .env file")
            {
                masker = masker.with_env_file(&String::from_utf8_lossy(&bytes));
            }
        }
        masker
    }

    /// Makes each change whose file is as it expects. Returns the paths that were not, and so were left.
    ///
    /// A folder is removed with its last file, unless it is among `lasting`.
    pub fn apply(&self, changes: &[Change], lasting: &[RelPath]) -> Result<Vec<RelPath>> {
        apply::apply(&self.root, &self.objects, changes, lasting)
    }

    /// Fails if something that `apply` would write is no longer stored.
    pub fn has_content_for(&self, changes: &[Change]) -> Result<()> {
        apply::check_content(&self.objects, changes)
    }

    /// The paths that `apply` would leave.
    pub fn moved_since(&self, changes: &[Change]) -> Vec<RelPath> {
        changes
            .iter()
            .filter(|change| !apply::is_ready(&self.root, change))
            .map(|change| change.path.clone())
            .collect()
    }

    /// Lets a fork use its source's snapshots.
    pub fn share(&self, from: &RunId, to: &RunId) {
        self.objects.share(from, to);
    }

    /// Keeps all that `run` refers to, now and later, from expiring.
    pub fn pin(&self, run: &RunId) -> Result<()> {
        self.objects.pin(run)
    }

    /// Lets what `run` refers to expire again, counting from now.
    pub fn unpin(&self, run: &RunId) {
        self.objects.unpin(run).or_trace("unpinning a run");
    }

    /// Unpins `run`, and deletes the snapshots that only it refers to.
    pub fn forget(&self, run: &RunId) {
        self.objects.forget(run, self.limits.keep);
    }

    /// Deletes the expired snapshots of every workspace, at most once a day.
    pub fn prune(&self) {
        self.objects.prune_all(&self.stores, self.limits.keep);
    }
}

fn store_folder(stores: &Path, root: &Path) -> PathBuf {
    stores.join(format!("{:.24}", Digest::of(root.as_os_str().as_bytes())))
}

/// The content on each side of a change.
fn contents_of(change: &Change) -> impl Iterator<Item = Digest> + use<> {
    [change.before, change.after]
        .into_iter()
        .flatten()
        .map(|version| version.content)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        WorkspaceError,
        testing::{self, describe, run_id, sh, tree},
    };

    /// Runs `script` between two snapshots, and gives what differs.
    fn changes_by(workspace: &Workspace, script: &str) -> (Vec<Change>, Vec<Skipped>) {
        let before = workspace.snapshot(&run_id()).unwrap();
        sh(&workspace.root, script);
        let after = workspace.snapshot(&run_id()).unwrap();
        workspace.changes(before, after).unwrap()
    }

    #[track_caller]
    fn check(setup: &str, script: &str, expected: &[&str]) {
        let (_folder, workspace) = testing::workspace();
        sh(&workspace.root, setup);
        let (changes, skipped) = changes_by(&workspace, script);
        assert_eq!(describe(&changes, &skipped), expected);
    }

    #[test]
    fn added_changed_and_deleted_files_are_found() {
        check(
            "echo 1 > b; echo 1 > c",
            "touch a; echo 22 > b; rm c",
            &["A a", "M b", "D c"],
        );
    }

    #[test]
    fn a_new_mode_is_a_change() {
        check("touch a", "chmod 755 a", &["M a"]);
    }

    #[test]
    fn a_file_written_again_with_the_same_content_is_no_change() {
        check("echo 1 > a", "rm a; echo 1 > a", &[]);
    }

    #[test]
    fn a_file_that_goes_out_of_sight_is_not_deleted() {
        check("touch a", "echo a > .gitignore", &["A .gitignore"]);
        check(
            "mkdir d; touch d/a",
            "echo d > .gitignore",
            &["A .gitignore"],
        );
    }

    #[test]
    fn a_file_that_comes_into_sight_is_not_added() {
        check(
            "touch a; echo a > .gitignore",
            "rm .gitignore",
            &["D .gitignore"],
        );
        check(
            "mkdir d; touch d/a; echo d > .gitignore",
            "rm .gitignore",
            &["D .gitignore"],
        );
    }

    #[test]
    fn a_change_to_what_is_ignored_is_skipped() {
        check(
            "echo a > .gitignore; touch a",
            "echo 1 > a",
            &["a: ignored"],
        );
        check("echo d > .gitignore; mkdir d", "rmdir d", &["d/: ignored"]);
    }

    #[test]
    fn an_ignored_file_that_git_tracks_is_kept() {
        check(
            "git init -q; echo a > .gitignore; touch a; git add -f a",
            "echo 1 > a",
            &["M a"],
        );
    }

    #[test]
    fn a_file_over_the_limit_is_skipped() {
        check(
            "",
            "printf %100s x > a; printf %101s x > b",
            &["A a", "b: larger than `snapshots.max_file_mb`"],
        );
    }

    #[test]
    fn over_the_total_the_largest_file_is_skipped() {
        check(
            "",
            "printf %90s x > a; printf %80s x > b; printf %70s x > c",
            &["A b", "A c", "a: beyond `snapshots.max_total_mb`"],
        );
    }

    #[test]
    fn caches_are_left_out() {
        check("", "mkdir __pycache__; touch __pycache__/a.pyc", &[]);
        check("", "mkdir out; touch out/CACHEDIR.TAG out/a", &[]);
        check(
            "",
            "mkdir -p env/bin; touch env/pyvenv.cfg env/bin/python",
            &[],
        );
    }

    #[test]
    fn the_files_between_caches_are_kept() {
        check(
            "",
            "mkdir b c e; touch a b/CACHEDIR.TAG b/x c/CACHEDIR.TAG d e/CACHEDIR.TAG e/x f",
            &["A a", "A d", "A f"],
        );
    }

    #[test]
    fn an_environment_made_in_a_project_does_not_hide_it() {
        check(
            "",
            "mkdir app; touch app/pyvenv.cfg app/main.py",
            &["A app/main.py", "A app/pyvenv.cfg"],
        );
    }

    #[test]
    fn reversed_changes_bring_the_tree_back() {
        let (_folder, workspace) = testing::workspace();
        let root = &workspace.root;
        sh(
            root,
            "mkdir d; echo 1 > d/a; echo 2 > b; chmod 755 b; ln -s b link",
        );
        let original = tree(root);
        let script = "rm -r d link; echo 33 > b; chmod 644 b; mkdir e; touch e/c link";
        let (changes, _) = changes_by(&workspace, script);
        let reversed: Vec<Change> = changes.iter().map(Change::reversed).collect();
        workspace.apply(&reversed, &[]).unwrap();
        assert_eq!(tree(root), original);
    }

    #[test]
    fn forgetting_the_last_run_deletes_its_content() {
        let (_folder, workspace) = testing::workspace();
        let (changes, _) = changes_by(&workspace, "echo 1 > a");
        workspace.forget(&run_id());
        let checked = workspace.has_content_for(&changes);
        assert!(matches!(checked, Err(WorkspaceError::ContentGone)));
    }

    #[test]
    fn a_fork_keeps_the_content_when_its_source_is_forgotten() {
        let (_folder, workspace) = testing::workspace();
        let (changes, _) = changes_by(&workspace, "echo 1 > a");
        workspace.share(&run_id(), &RunId::new("fork"));
        workspace.forget(&run_id());
        workspace.has_content_for(&changes).unwrap();
    }
}
