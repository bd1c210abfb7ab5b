//! Works out what a turn changed, and keeps a person's own edits out of it as far as the log allows.

use crate::{
    Footprint, Result, Workspace, heartbeat,
    manifest::{Content, Manifest},
    scan::{FileTime, Stat, folders_above, stat_below},
};
use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
    time::UNIX_EPOCH,
};
use troupe_core::{
    event::{Change, Changes, Digest, RelPath, Skipped},
    ids::RunId,
};
use troupe_task::OrTrace;

const ONLY_COPY: &str = "moved here from a path of which no copy was kept";
const CHANGED_AFTER_EDIT: &str = "someone else changed it after the agent did";
const CHANGED_AFTER_CRASH: &str = "someone else may have changed it after troupe stopped";
const GONE_AFTER_CRASH: &str = "someone else may have deleted it";
const MOVED_AFTER_CRASH: &str = "it holds the content of a file that is not brought back";

/// Who made the change to a file that differs.
enum Author {
    Turn,
    Person,
    /// The turn may have changed it, but undoing that could take back someone else's work. It holds
    /// the reason, in words for the person.
    Unclear(&'static str),
}

/// A turn's start, to compare with the workspace now.
#[derive(Clone, Debug)]
pub struct Unmeasured {
    pub turn: u32,
    /// The snapshot, or why there is none.
    pub before: std::result::Result<Digest, String>,
    pub footprint: Footprint,
}

impl Workspace {
    /// What a turn changed between its first snapshot and `after`.
    ///
    /// `after` is asked for only if the turn could have changed something. A file that was last
    /// changed while none of the turn's commands ran is the person's.
    pub fn measure(&self, turn: &Unmeasured, after: impl FnOnce() -> Result<Digest>) -> Changes {
        let footprint = &turn.footprint;
        let mut changes = Changes {
            turn: turn.turn,
            ..Changes::default()
        };
        if footprint.is_empty() {
            return changes;
        }
        let before = match &turn.before {
            Ok(before) => *before,
            Err(reason) => {
                changes.error = Some(reason.clone());
                return changes;
            }
        };
        match after().and_then(|after| self.changes(before, after)) {
            Ok((files, skipped)) => {
                changes.files = files;
                changes.skipped = skipped;
            }
            Err(error) => changes.error = Some(error.to_string()),
        }
        for change in &mut changes.files {
            if let Some(before) = footprint.landed_on.get(&change.path) {
                change.before = *before;
            }
        }
        changes.files.retain(|change| change.before != change.after);
        self.keep_own_changes(&mut changes, footprint);

        if let Some(before) = self.manifest(before).or_trace("loading a turn's snapshot") {
            changes
                .skipped
                .extend(written_out_of_sight(&before, footprint));
            self.spare_only_copies(&mut changes, &before, footprint);
            changes.folders = self.empty_folders_filled(&changes, &before, footprint);
        }
        changes
    }

    /// What a turn that was never measured had changed when troupe stopped, by the
    /// [`Heartbeat`](crate::Heartbeat) in `run_folder`. For one that still runs, that is now.
    pub fn measure_crashed(&self, mut turn: Unmeasured, run: &RunId, run_folder: &Path) -> Changes {
        if turn.footprint.is_empty() || turn.before.is_err() {
            return self.measure(&turn, || self.snapshot(run));
        }
        // The snapshot comes first, so that a running turn's last beat is not older than it.
        let after = self.snapshot(run);
        turn.footprint
            .end_at_crash(heartbeat::last_beat(run_folder));
        self.measure(&turn, || after)
    }

    /// Drops the person's changes, and counts as skipped those that may be the turn's as well.
    fn keep_own_changes(&self, changes: &mut Changes, footprint: &Footprint) {
        for skipped in std::mem::take(&mut changes.skipped) {
            match self.author_of(&skipped.path, footprint) {
                Author::Turn => changes.skipped.push(skipped),
                Author::Person => {}
                Author::Unclear(reason) => changes.skipped.push(unattributed(skipped.path, reason)),
            }
        }
        let mut left_deleted: HashSet<Digest> = HashSet::new();
        for change in std::mem::take(&mut changes.files) {
            match self.author_of(&change.path, footprint) {
                Author::Turn => changes.files.push(change),
                Author::Person => {}
                Author::Unclear(reason) => {
                    if let (Some(before), None) = (change.before, change.after) {
                        left_deleted.insert(before.content);
                    }
                    changes.skipped.push(unattributed(change.path, reason));
                }
            }
        }
        // Undoing only one half of a move would leave the file at neither path.
        let is_moved = |change: &Change| {
            change
                .after
                .is_some_and(|after| left_deleted.contains(&after.content))
        };
        for change in changes.files.extract_if(.., |change| is_moved(change)) {
            changes
                .skipped
                .push(unattributed(change.path, MOVED_AFTER_CRASH));
        }
    }

    fn author_of(&self, path: &RelPath, footprint: &Footprint) -> Author {
        let is_reported = footprint.reported_files().contains(&path.to_string());
        if !is_reported && !footprint.may_touch_any_file() {
            return Author::Person;
        }
        let path = path.as_path();
        let Some(stat) = stat_below(&self.root, path) else {
            return self.author_of_deletion(path, footprint);
        };
        if footprint.crashed_before(stat.changed) {
            return Author::Unclear(CHANGED_AFTER_CRASH);
        }
        // A file that is older than the turn came here with a folder, whose time tells when.
        if footprint.has_crashed()
            && footprint.began_after(stat.changed)
            && self
                .existing_folders_above(path)
                .any(|folder| footprint.crashed_before(folder.changed))
        {
            return Author::Unclear(CHANGED_AFTER_CRASH);
        }
        if footprint.accounts_for(stat.changed) {
            Author::Turn
        } else if is_reported {
            Author::Unclear(CHANGED_AFTER_EDIT)
        } else {
            Author::Person
        }
    }

    /// A file that is gone has no time. After a crash, when the person may have had days to delete
    /// it, that of the nearest folder stands in.
    fn author_of_deletion(&self, path: &Path, footprint: &Footprint) -> Author {
        if !footprint.has_crashed() {
            return Author::Turn;
        }
        let nearest = self
            .existing_folders_above(path)
            .next()
            .or_else(|| stat_below(&self.root, Path::new(".")));
        if nearest.is_some_and(|folder| footprint.was_writing_at(folder.changed)) {
            Author::Turn
        } else {
            Author::Unclear(GONE_AFTER_CRASH)
        }
    }

    /// Innermost first, without the root.
    fn existing_folders_above(&self, path: &Path) -> impl Iterator<Item = Stat> {
        folders_above(path)
            .filter_map(move |folder| stat_below(&self.root, folder))
            .filter(Stat::is_dir)
    }

    /// When a file was created. Not every file system tells.
    fn birth_of(&self, path: &RelPath) -> Option<FileTime> {
        let metadata = std::fs::symlink_metadata(self.root.join(path.as_path())).ok()?;
        let born = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some((born.as_secs() as i64, born.subsec_nanos()))
    }

    fn was_born_before(&self, footprint: &Footprint, path: &RelPath) -> bool {
        self.birth_of(path)
            .is_some_and(|born| footprint.began_after(born))
    }

    /// Counts as skipped each file that was moved here from a path with no copy. It looks added,
    /// and an undo would delete all there is of it.
    fn spare_only_copies(&self, changes: &mut Changes, before: &Manifest, footprint: &Footprint) {
        let restorable: HashSet<Digest> = changes
            .files
            .iter()
            .filter_map(|change| Some(change.before?.content))
            .collect();
        let copied_inodes: HashSet<u64> = changes
            .files
            .iter()
            .filter(|change| change.before.is_some())
            .filter_map(|change| Some(before.get(&change.path.0)?.stat.inode))
            .collect();
        // Moving a file leaves its size and its time as they were, which serves where there are no
        // birth times.
        let uncopied: HashSet<(u64, FileTime)> = changes
            .skipped
            .iter()
            .filter_map(|skipped| before.get(&skipped.path.0))
            .map(|entry| (entry.stat.size, entry.stat.modified))
            .collect();

        let is_only_copy = |change: &Change| {
            let has_new_content = change
                .after
                .is_some_and(|after| !restorable.contains(&after.content));
            if change.before.is_some() || !has_new_content {
                return false;
            }
            let Some(stat) = stat_below(&self.root, change.path.as_path()) else {
                return false;
            };
            (!copied_inodes.contains(&stat.inode) && self.was_born_before(footprint, &change.path))
                || footprint.began_after(stat.changed)
                || uncopied.contains(&(stat.size, stat.modified))
        };
        for change in changes.files.extract_if(.., |change| is_only_copy(change)) {
            changes.skipped.push(Skipped {
                path: change.path,
                reason: ONLY_COPY.into(),
                unattributed: false,
            });
        }
    }

    /// The folders that were empty before the turn and hold added files now. A snapshot lists only
    /// files, so a folder with none is known by its age.
    fn empty_folders_filled(
        &self,
        changes: &Changes,
        before: &Manifest,
        footprint: &Footprint,
    ) -> Vec<RelPath> {
        // A folder that was renamed is old too, but then so are its files.
        let mut with_old_files: BTreeSet<RelPath> = BTreeSet::new();
        let mut with_new_files: BTreeSet<RelPath> = BTreeSet::new();
        for added in changes
            .files
            .iter()
            .filter(|change| change.before.is_none())
        {
            let path = added.path.as_path();
            let folders = folders_above(path).map(RelPath::from);
            let stat = stat_below(&self.root, path);
            if stat.is_some_and(|stat| footprint.began_after(stat.changed)) {
                with_old_files.extend(folders);
            } else {
                with_new_files.extend(folders);
            }
        }
        with_new_files
            .difference(&with_old_files)
            .filter(|folder| before.below(&folder.0).is_empty())
            .filter(|folder| self.was_born_before(footprint, folder))
            .cloned()
            .collect()
    }
}

fn unattributed(path: RelPath, reason: &str) -> Skipped {
    Skipped {
        path,
        reason: reason.into(),
        unattributed: true,
    }
}

/// The files that a file tool wrote inside a folder that no snapshot enters, such as an ignored one.
fn written_out_of_sight(before: &Manifest, footprint: &Footprint) -> Vec<Skipped> {
    let mut skipped = Vec::new();
    for file in footprint.reported_files() {
        let path = RelPath(file.clone().into_bytes());
        if before.get(&path.0).is_none()
            && let Some(reason) = before.content(&path).and_then(Content::skip_reason)
        {
            skipped.push(Skipped {
                path,
                reason: reason.into(),
                unattributed: false,
            });
        }
    }
    skipped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Heartbeat,
        testing::{self, command, describe, edit, footprint_of, ran, sh, turn, writing},
    };
    use std::time::SystemTime;
    use tempfile::TempDir;
    use troupe_core::event::Event;

    /// Measures a turn with these events, during which `script` ran. The events are from long ago.
    #[track_caller]
    fn check(events: &[Event], script: &str, expected: &[&str]) {
        let (_folder, workspace) = testing::workspace();
        let run = testing::run_id();
        sh(&workspace.root, "echo build > .gitignore; mkdir build");
        let turn = Unmeasured {
            turn: 1,
            before: Ok(workspace.snapshot(&run).unwrap()),
            footprint: footprint_of(events),
        };
        sh(&workspace.root, script);
        let changes = workspace.measure(&turn, || workspace.snapshot(&run));
        assert_eq!(changes.error, None);
        assert_eq!(describe(&changes.files, &changes.skipped), expected);
    }

    /// A turn that happens as the test goes, since a file's change time cannot be set.
    struct LiveTurn {
        folder: TempDir,
        workspace: Workspace,
        unmeasured: Unmeasured,
    }

    impl LiveTurn {
        /// Begins a turn in the tree that `setup` makes.
        fn begin(setup: &str) -> Self {
            let (folder, workspace) = testing::workspace();
            sh(&workspace.root, &format!("{setup}\nsleep 0.1"));
            let unmeasured = Unmeasured {
                turn: 1,
                before: Ok(workspace.snapshot(&testing::run_id()).unwrap()),
                footprint: Footprint::default(),
            };
            let live = Self {
                folder,
                workspace,
                unmeasured,
            };
            live.log(&[turn(1)])
        }

        fn log(mut self, events: &[Event]) -> Self {
            for mut record in testing::log(events) {
                record.time = SystemTime::now().try_into().unwrap();
                self.unmeasured
                    .footprint
                    .apply(&record, &testing::editors());
            }
            self
        }

        fn run(self, script: &str) -> Self {
            sh(&self.workspace.root, script);
            self
        }

        /// A file tool does what `script` does, and reports `files`.
        fn edit(self, script: &str, files: &[&str]) -> Self {
            self.log(&[edit(), writing()])
                .run(script)
                .log(&[ran(files)])
        }

        /// A command does what `script` does, and never gives a result.
        fn start_command(self, script: &str) -> Self {
            self.log(&[command("make"), writing()]).run(script)
        }

        /// troupe dies now, and the person runs `script` some time later.
        fn crash_then(self, script: &str) -> Self {
            drop(Heartbeat::start(self.folder.path()).unwrap());
            self.run("sleep 0.4").run(script)
        }

        #[track_caller]
        fn check(self, expected: &[&str]) {
            let after = || self.workspace.snapshot(&testing::run_id());
            let changes = self.workspace.measure(&self.unmeasured, after);
            assert_eq!(describe(&changes.files, &changes.skipped), expected);
        }

        #[track_caller]
        fn check_crashed(self, expected: &[&str]) {
            let run = testing::run_id();
            let changes = self
                .workspace
                .measure_crashed(self.unmeasured, &run, self.folder.path());
            assert_eq!(describe(&changes.files, &changes.skipped), expected);
        }
    }

    #[test]
    fn a_file_that_no_editor_reported_is_left_to_the_person() {
        LiveTurn::begin("")
            .edit("touch a b", &["a"])
            .check(&["A a"]);
    }

    #[test]
    fn an_edited_file_that_the_person_then_changed_is_skipped() {
        LiveTurn::begin("")
            .edit("touch a", &["a"])
            .run("sleep 0.1; echo mine > a")
            .check(&[&format!("a: {CHANGED_AFTER_EDIT}")]);
    }

    #[test]
    fn an_edited_file_that_a_command_then_changed_is_the_turn_s() {
        LiveTurn::begin("")
            .edit("touch a", &["a"])
            .start_command("sleep 0.1; echo formatted > a")
            .log(&[ran(&[])])
            .check(&["A a"]);
    }

    #[test]
    fn what_a_command_did_before_a_crash_is_the_turn_s() {
        LiveTurn::begin("touch b c")
            .start_command("sleep 0.1; touch a; echo 1 > b; rm c")
            .crash_then("")
            .check_crashed(&["A a", "M b", "D c"]);
    }

    #[test]
    fn a_file_changed_after_a_crash_in_a_command_is_skipped() {
        LiveTurn::begin("touch b")
            .start_command("touch a")
            .crash_then("echo mine > b")
            .check_crashed(&["A a", &format!("b: {CHANGED_AFTER_CRASH}")]);
    }

    #[test]
    fn a_file_that_a_crashed_turn_cannot_have_changed_is_not_named() {
        LiveTurn::begin("touch c")
            .edit("touch a", &["a"])
            .crash_then("touch b; rm c")
            .check_crashed(&["A a"]);
    }

    #[test]
    fn with_no_heartbeat_a_change_after_the_last_event_is_skipped() {
        LiveTurn::begin("")
            .start_command("sleep 0.1; touch a")
            .check_crashed(&[&format!("a: {CHANGED_AFTER_CRASH}")]);
    }

    #[test]
    fn a_file_deleted_after_a_crash_is_skipped() {
        LiveTurn::begin("echo 1 > a")
            .start_command("")
            .crash_then("rm a")
            .check_crashed(&[&format!("a: {GONE_AFTER_CRASH}")]);
    }

    #[test]
    fn a_deletion_is_dated_by_the_nearest_folder_that_remains() {
        LiveTurn::begin("mkdir -p d/e; touch d/e/a b")
            .start_command("rm -r d/e")
            .crash_then("touch c; rm c")
            .check_crashed(&["D d/e/a"]);
    }

    #[test]
    fn a_move_is_not_undone_by_half() {
        LiveTurn::begin("echo 1 > a")
            .start_command("cp a b; rm a")
            .crash_then("touch c; rm c")
            .check_crashed(&[
                &format!("a: {GONE_AFTER_CRASH}"),
                &format!("b: {MOVED_AFTER_CRASH}"),
            ]);
    }

    #[test]
    fn a_folder_moved_in_after_a_crash_is_skipped() {
        LiveTurn::begin("mkdir d ../other; echo 1 > d/a; echo 22 > ../other/a")
            .start_command("")
            .crash_then("rm -r d; mv ../other d")
            .check_crashed(&[&format!("d/a: {CHANGED_AFTER_CRASH}")]);
    }

    #[test]
    fn a_running_command_accounts_for_every_file() {
        check(
            &[turn(1), command("make"), writing()],
            "touch a b",
            &["A a", "A b"],
        );
    }

    #[test]
    fn a_file_written_after_the_last_command_is_left_to_the_person() {
        check(
            &[turn(1), command("make"), writing(), ran(&[])],
            "touch a",
            &[],
        );
    }

    #[test]
    fn an_edit_in_an_ignored_folder_is_reported_as_skipped() {
        check(
            &[turn(1), edit(), writing(), ran(&["build/a"])],
            "touch build/a",
            &["build/a: ignored"],
        );
    }

    #[test]
    fn a_turn_with_no_snapshot_gives_the_reason() {
        let (_folder, workspace) = testing::workspace();
        let unmeasured = Unmeasured {
            turn: 1,
            before: Err("the disk is full".into()),
            footprint: footprint_of(&[turn(1), command("make"), writing()]),
        };
        let changes = workspace.measure(&unmeasured, || panic!("there is nothing to compare with"));
        assert_eq!(changes.error.as_deref(), Some("the disk is full"));
    }
}
