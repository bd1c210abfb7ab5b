//! Merges one file three ways: a member's version with what has landed since the member began.

use crate::{Result, objects::Objects, patch::is_binary};
use bstr::ByteSlice;
use gix::merge::blob::{Resolution, builtin_driver::text};
use troupe_core::event::Version;

const MINE: &str = "your work";
const THEIRS: &str = "already in the project";

const DELETED_BY_THEM: &str =
    "you changed it, and it was deleted meanwhile; your version is in place";
const DELETED_BY_ME: &str =
    "you deleted it, and it was changed meanwhile; the changed version is in place";
const LINK_CONFLICT: &str =
    "a symbolic link was changed on both sides; the other side's is in place";
const BINARY_CONFLICT: &str =
    "a binary file was changed on both sides; the other side's is in place";
const TEXT_CONFLICT: &str = "both sides changed the same lines; the file holds conflict markers";

/// The result of merging one file.
pub struct Outcome {
    /// `None` if the file is deleted.
    pub version: Option<Version>,
    /// What a person or the member must settle.
    pub conflict: Option<&'static str>,
}

impl Outcome {
    fn clean(version: Option<Version>) -> Self {
        Self {
            version,
            conflict: None,
        }
    }

    fn conflicted(version: Version, why: &'static str) -> Self {
        Self {
            version: Some(version),
            conflict: Some(why),
        }
    }
}

/// Whether a conflict that troupe marked is still in this content.
pub fn has_markers(bytes: &[u8]) -> bool {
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
        (Some(mine), None) => Ok(Outcome::conflicted(mine, DELETED_BY_THEM)),
        (None, Some(theirs)) => Ok(Outcome::conflicted(theirs, DELETED_BY_ME)),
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
        return Ok(Outcome::conflicted(theirs, LINK_CONFLICT));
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
        return Ok(Outcome::conflicted(theirs, BINARY_CONFLICT));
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
        return Ok(Outcome::conflicted(version, TEXT_CONFLICT));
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
    fn check([base, mine, theirs]: [File; 3], expected: File, conflict: Option<&str>) {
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
        "<<<<<<< your work\nmine\n=======\ntheirs\n>>>>>>> already in the project\n";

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
            Some(TEXT_CONFLICT),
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
            Some(TEXT_CONFLICT),
        );
    }

    #[test]
    fn a_file_deleted_on_one_side_is_deleted() {
        check([Text("a"), Absent, Text("a")], Absent, None);
        check([Text("a"), Text("a"), Absent], Absent, None);
    }

    #[test]
    fn a_changed_file_outlives_a_deletion() {
        check(
            [Text("a"), Text("b"), Absent],
            Text("b"),
            Some(DELETED_BY_THEM),
        );
        check(
            [Text("a"), Absent, Text("b")],
            Text("b"),
            Some(DELETED_BY_ME),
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
            Some(LINK_CONFLICT),
        );
        check(
            [Text("a"), Link("b"), Text("c")],
            Text("c"),
            Some(LINK_CONFLICT),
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
            Some(BINARY_CONFLICT),
        );
        check(
            [Text("a"), Text("\0b"), Text("c")],
            Text("c"),
            Some(BINARY_CONFLICT),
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
