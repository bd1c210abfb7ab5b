//! Merges one file three ways: a member's version with what has landed since the member began.

use crate::{Result, objects::Objects, patch::is_binary};
use bstr::ByteSlice;
use gix::merge::blob::{Resolution, builtin_driver::text};
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use troupe_core::event::{Change, RelPath, Version};

const MINE: &str = "the task's work";
const THEIRS: &str = "already in the project";

/// Ends the name of a member's version of a file, where markers cannot hold both.
pub const SET_ASIDE: &str = ".troupe-yours";

/// A path that keeps work from landing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub path: RelPath,
    pub kind: ConflictKind,
}

/// Why a path cannot land. Its text is for the member.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConflictKind {
    Lines,
    Binary,
    Link,
    DeletedByThem,
    DeletedByMe,
    FileOrFolder,
    ReadOnlyFolder,
    TooLarge,
    Unreadable,
    /// Of the whole copy.
    TooManyFiles,
    HasMarkers,
    StillSetAside,
    /// It cannot travel between a worker and the person's machine.
    Withheld,
}

impl ConflictKind {
    /// Whether the merge has left the member's version under another name.
    pub(crate) fn sets_aside(self) -> bool {
        matches!(
            self,
            Self::Binary | Self::Link | Self::DeletedByThem | Self::FileOrFolder
        )
    }

    /// Whether the member's own work is at fault, and not a change that someone else has made.
    pub fn is_own_fault(self) -> bool {
        self == Self::ReadOnlyFolder || self.is_unstorable() || self.is_unsettled()
    }

    /// Whether no snapshot or patch can hold what is at the path.
    pub fn is_unstorable(self) -> bool {
        matches!(
            self,
            Self::TooLarge | Self::Unreadable | Self::TooManyFiles | Self::Withheld
        )
    }

    /// What keeps a file from being read for the store, unless the fault is this machine's.
    pub(crate) fn of_read_error(error: std::io::Error) -> Result<Self> {
        match error.kind() {
            ErrorKind::FileTooLarge => Ok(Self::TooLarge),
            ErrorKind::PermissionDenied => Ok(Self::Unreadable),
            _ => Err(error.into()),
        }
    }

    /// Whether it is what is left of an earlier conflict.
    pub fn is_unsettled(self) -> bool {
        matches!(self, Self::HasMarkers | Self::StillSetAside)
    }
}

impl Conflict {
    /// What is left for a person who has merged in a task's work.
    pub fn for_person(&self) -> String {
        let path = &self.path;
        match self.kind {
            ConflictKind::Lines => format!("{path} holds conflict markers"),
            kind if kind.sets_aside() => format!(
                "{path} cannot be merged; the task's version is {}",
                self.aside()
            ),
            _ => format!("{path} cannot be merged, and was left as it is"),
        }
    }

    /// Where the member's version goes. A file that stands in the way of its folder sends it to the top.
    pub(crate) fn aside(&self) -> RelPath {
        let mut name = self.path.0.clone();
        if self.kind == ConflictKind::FileOrFolder {
            name = name.replace("/", "%");
        }
        name.extend(SET_ASIDE.bytes());
        RelPath(name)
    }
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let why = match self.kind {
            ConflictKind::Lines => {
                "both sides changed the same lines; the file holds conflict markers"
            }
            ConflictKind::Withheld => {
                "it is a .env file, holds a secret or is too large, and so cannot go from this machine to the user's; take your change out"
            }
            ConflictKind::Binary => "a binary file was changed on both sides",
            ConflictKind::Link => "a symbolic link was changed on both sides",
            ConflictKind::DeletedByThem => "you changed it, and it was deleted meanwhile",
            ConflictKind::DeletedByMe => {
                "you deleted it, and it was changed meanwhile; the changed version is in place"
            }
            ConflictKind::FileOrFolder => "one side has a file where the other has a folder",
            ConflictKind::ReadOnlyFolder => "its folder is read-only in the project",
            ConflictKind::TooLarge => {
                "it is too large to land (`snapshots.max_file_mb`); restore it, delete it or add it to .gitignore"
            }
            ConflictKind::Unreadable => "it cannot be read; mend its permissions",
            ConflictKind::TooManyFiles => {
                "it holds too many files to land (`snapshots.max_files`); delete what you generated, or add it to .gitignore"
            }
            ConflictKind::HasMarkers => "it still holds conflict markers",
            ConflictKind::StillSetAside => "move it into its place, or delete it",
        };
        write!(f, "{}: {why}", self.path)?;
        if self.kind.sets_aside() {
            let aside = self.aside();
            write!(f, "; yours is now {aside}, to move into place or to delete")?;
        }
        Ok(())
    }
}

/// The result of merging one file.
pub struct Outcome {
    /// `None` if the file is deleted.
    pub version: Option<Version>,
    /// What a person or the member must settle.
    pub conflict: Option<ConflictKind>,
}

impl Outcome {
    fn clean(version: Option<Version>) -> Self {
        Self {
            version,
            conflict: None,
        }
    }

    fn conflicted(version: impl Into<Option<Version>>, why: ConflictKind) -> Self {
        Self {
            version: version.into(),
            conflict: Some(why),
        }
    }
}

/// Whether a change leaves a conflict that troupe marked, in a file that had none.
pub fn adds_markers(objects: &Objects, change: &Change) -> Result<bool> {
    let is_marked = |version: Option<Version>| -> Result<bool> {
        match version {
            Some(version) => Ok(has_markers(&objects.get(version.content)?)),
            None => Ok(false),
        }
    };
    Ok(is_marked(change.after)? && !is_marked(change.before)?)
}

/// Whether a conflict that troupe marked is still in this content.
fn has_markers(bytes: &[u8]) -> bool {
    [format!("<<<<<<< {MINE}"), format!(">>>>>>> {THEIRS}")]
        .iter()
        .any(|marker| bytes.lines().any(|line| line == marker.as_bytes()))
}

/// The merged value, if the sides agree or only one of them changed it.
fn trivial_merge<T: PartialEq + Copy>(base: Option<T>, mine: T, theirs: T) -> Option<T> {
    if mine == theirs || base == Some(theirs) {
        Some(mine)
    } else if base == Some(mine) {
        Some(theirs)
    } else {
        None
    }
}

/// Merges two versions of a file that both began as `base`. `None` means that there is no file.
pub fn merge(
    objects: &Objects,
    base: Option<Version>,
    mine: Option<Version>,
    theirs: Option<Version>,
) -> Result<Outcome> {
    if let Some(version) = trivial_merge(Some(base), mine, theirs) {
        return Ok(Outcome::clean(version));
    }
    match (mine, theirs) {
        (Some(mine), Some(theirs)) => merge_files(objects, base, mine, theirs),
        (Some(_), None) => Ok(Outcome::conflicted(None, ConflictKind::DeletedByThem)),
        (None, Some(theirs)) => Ok(Outcome::conflicted(theirs, ConflictKind::DeletedByMe)),
        (None, None) => Ok(Outcome::clean(None)),
    }
}

/// Merges a file that both sides have, and both changed.
fn merge_files(
    objects: &Objects,
    base: Option<Version>,
    mine: Version,
    theirs: Version,
) -> Result<Outcome> {
    if mine.is_link() || theirs.is_link() {
        return Ok(Outcome::conflicted(theirs, ConflictKind::Link));
    }
    let base_mode = base.map(|base| base.mode);
    let base_content = base.map(|base| base.content);
    let mode = trivial_merge(base_mode, mine.mode, theirs.mode).unwrap_or(mine.mode);
    if let Some(content) = trivial_merge(base_content, mine.content, theirs.content) {
        return Ok(Outcome::clean(Some(Version { content, mode })));
    }

    let ancestor = match base_content {
        Some(content) => objects.get(content)?,
        None => Vec::new(),
    };
    let current = objects.get(mine.content)?;
    let other = objects.get(theirs.content)?;
    if is_binary(&ancestor) || is_binary(&current) || is_binary(&other) {
        return Ok(Outcome::conflicted(theirs, ConflictKind::Binary));
    }

    let labels = text::Labels {
        ancestor: None,
        current: Some(MINE.into()),
        other: Some(THEIRS.into()),
    };
    let mut merged = Vec::new();
    let resolution = text(
        &mut merged,
        &mut Default::default(),
        labels,
        &current,
        &ancestor,
        &other,
        text::Options::default(),
    );
    let content = objects.put(&merged)?;
    let version = Version { content, mode };
    if resolution == Resolution::Conflict {
        return Ok(Outcome::conflicted(version, ConflictKind::Lines));
    }
    Ok(Outcome::clean(Some(version)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{
        self,
        File::{self, Absent, Executable, Link, Text},
    };

    #[track_caller]
    fn check([base, mine, theirs]: [File; 3], expected: File, conflict: Option<ConflictKind>) {
        let (_folder, objects) = testing::objects();
        let outcome = merge(
            &objects,
            base.store(&objects),
            mine.store(&objects),
            theirs.store(&objects),
        )
        .unwrap();
        let merged = outcome.version.map(|version| {
            let bytes = objects.get(version.content).unwrap();
            (version.mode, String::from_utf8(bytes).unwrap())
        });
        let expected = expected
            .mode_and_text()
            .map(|(mode, text)| (mode, text.to_owned()));
        assert_eq!(merged, expected);
        assert_eq!(outcome.conflict, conflict);
    }

    const MARKED: &str =
        "<<<<<<< the task's work\nmine\n=======\ntheirs\n>>>>>>> already in the project\n";

    #[test]
    fn a_change_on_one_side_is_taken() {
        check([Text("a"), Text("b"), Text("a")], Text("b"), None);
        check([Text("a"), Text("a"), Text("b")], Text("b"), None);
    }

    #[test]
    fn the_same_change_on_both_sides_is_no_conflict() {
        check([Text("a"), Text("b"), Text("b")], Text("b"), None);
        check([Absent, Text("b"), Text("b")], Text("b"), None);
        check([Text("a"), Absent, Absent], Absent, None);
    }

    #[test]
    fn changes_to_different_lines_are_both_kept() {
        check(
            [
                Text("a\nb\nc\nd\ne\n"),
                Text("A\nb\nc\nd\ne\n"),
                Text("a\nb\nc\nd\nE\n"),
            ],
            Text("A\nb\nc\nd\nE\n"),
            None,
        );
    }

    #[test]
    fn changes_to_the_same_line_are_marked() {
        check(
            [Text("base\n"), Text("mine\n"), Text("theirs\n")],
            Text(MARKED),
            Some(ConflictKind::Lines),
        );
    }

    #[test]
    fn a_file_added_on_one_side_is_added() {
        check([Absent, Text("a"), Absent], Text("a"), None);
        check([Absent, Absent, Text("a")], Text("a"), None);
    }

    #[test]
    fn different_files_added_at_one_path_are_marked() {
        check(
            [Absent, Text("mine\n"), Text("theirs\n")],
            Text(MARKED),
            Some(ConflictKind::Lines),
        );
    }

    #[test]
    fn a_file_deleted_on_one_side_is_deleted() {
        check([Text("a"), Absent, Text("a")], Absent, None);
        check([Text("a"), Text("a"), Absent], Absent, None);
    }

    #[test]
    fn a_change_against_a_deletion_is_a_conflict() {
        check(
            [Text("a"), Text("b"), Absent],
            Absent,
            Some(ConflictKind::DeletedByThem),
        );
        check(
            [Text("a"), Absent, Text("b")],
            Text("b"),
            Some(ConflictKind::DeletedByMe),
        );
    }

    #[test]
    fn the_mode_and_the_content_are_merged_apart() {
        check(
            [Text("a"), Executable("a"), Text("b")],
            Executable("b"),
            None,
        );
        check(
            [Text("a"), Text("b"), Executable("a")],
            Executable("b"),
            None,
        );
    }

    #[test]
    fn my_mode_wins_when_both_add_the_same_content() {
        check([Absent, Executable("a"), Text("a")], Executable("a"), None);
    }

    #[test]
    fn a_link_changed_on_one_side_is_taken() {
        check([Link("a"), Link("b"), Link("a")], Link("b"), None);
    }

    #[test]
    fn a_link_in_a_conflict_leaves_their_version() {
        check(
            [Link("a"), Link("b"), Link("c")],
            Link("c"),
            Some(ConflictKind::Link),
        );
        check(
            [Text("a"), Link("b"), Text("c")],
            Text("c"),
            Some(ConflictKind::Link),
        );
    }

    #[test]
    fn a_binary_changed_on_one_side_is_taken() {
        check([Text("\0a"), Text("\0b"), Text("\0a")], Text("\0b"), None);
    }

    #[test]
    fn a_binary_in_a_conflict_leaves_their_version() {
        check(
            [Text("\0a"), Text("\0b"), Text("\0c")],
            Text("\0c"),
            Some(ConflictKind::Binary),
        );
        check(
            [Text("a"), Text("\0b"), Text("c")],
            Text("c"),
            Some(ConflictKind::Binary),
        );
    }

    #[test]
    fn a_marked_conflict_is_recognised() {
        assert!(has_markers(MARKED.as_bytes()));
    }

    #[test]
    fn the_markers_of_other_tools_are_plain_text() {
        assert!(!has_markers(b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n"));
    }
}
