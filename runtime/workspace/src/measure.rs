//! Works out what a turn changed, and keeps a person's own edits out of it as far as the log allows.

use crate::{
    Footprint, Result, Workspace,
    manifest::{Content, Manifest},
    scan::{FileTime, folders_above, stat_below},
};
use std::{
    collections::{BTreeSet, HashSet},
    time::UNIX_EPOCH,
};
use troupe_core::event::{Change, Changes, Digest, RelPath, Skipped};
use troupe_task::OrTrace;

const ONLY_COPY: &str = "moved here from a path of which no copy was kept";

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
        changes
            .files
            .retain(|change| self.was_changed_by(footprint, &change.path));
        changes
            .skipped
            .retain(|skipped| self.was_changed_by(footprint, &skipped.path));

        if let Some(before) = self.manifest(before).or_trace("loading a turn's snapshot") {
            changes
                .skipped
                .extend(written_out_of_sight(&before, footprint));
            self.spare_only_copies(&mut changes, &before, footprint);
            changes.folders = self.empty_folders_filled(&changes, &before, footprint);
        }
        changes
    }

    /// Whether a file that differs was changed by the turn, as opposed to the person.
    fn was_changed_by(&self, footprint: &Footprint, path: &RelPath) -> bool {
        if footprint.reported_files().contains(&path.to_string()) {
            return true;
        }
        footprint.may_touch_any_file()
            && stat_below(&self.root, path.as_path())
                .is_none_or(|stat| footprint.accounts_for(stat.changed))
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
            });
        }
    }
    skipped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, command, describe, edit, footprint_of, ran, sh, turn, writing};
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

    #[test]
    fn a_file_that_no_editor_reported_is_left_to_the_person() {
        check(
            &[turn(1), edit(), writing(), ran(&["a"])],
            "touch a b",
            &["A a"],
        );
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
