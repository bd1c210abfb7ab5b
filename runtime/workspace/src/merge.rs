//! Merges one file three ways: a member's version with what has landed since the member began.

use crate::{Result, objects::Objects, patch::is_binary};
use bstr::ByteSlice;
use gix::merge::blob::{Resolution, builtin_driver::text};
use troupe_core::event::Version;

const MINE: &str = "your work";
const THEIRS: &str = "already in the project";

pub struct Outcome {
    pub version: Option<Version>,
    /// What a person or the member must settle.
    pub conflict: Option<&'static str>,
}

/// Whether a conflict that troupe marked is still in this content.
pub fn has_markers(bytes: &[u8]) -> bool {
    [format!("<<<<<<< {MINE}"), format!(">>>>>>> {THEIRS}")]
        .iter()
        .any(|marker| bytes.lines().any(|line| line == marker.as_bytes()))
}

fn pick<T: PartialEq + Copy>(base: Option<T>, mine: T, theirs: T) -> Option<T> {
    match base {
        _ if mine == theirs => Some(mine),
        Some(base) if base == theirs => Some(mine),
        Some(base) if base == mine => Some(theirs),
        _ => None,
    }
}

pub fn merge(
    objects: &Objects,
    base: Option<Version>,
    mine: Option<Version>,
    theirs: Option<Version>,
) -> Result<Outcome> {
    let conflict = |version, why| {
        Ok(Outcome {
            version: Some(version),
            conflict: Some(why),
        })
    };
    let (mine, theirs) = match (pick(Some(base), mine, theirs), mine, theirs) {
        (None, Some(mine), Some(theirs)) => (mine, theirs),
        (None, Some(mine), None) => {
            return conflict(
                mine,
                "you changed it, and it was deleted meanwhile; your version is in place",
            );
        }
        (None, None, Some(theirs)) => {
            return conflict(
                theirs,
                "you deleted it, and it was changed meanwhile; the changed version is in place",
            );
        }
        (version, ..) => {
            return Ok(Outcome {
                version: version.flatten(),
                conflict: None,
            });
        }
    };
    if mine.is_link() || theirs.is_link() {
        return conflict(
            theirs,
            "a symbolic link was changed on both sides; the other side's is in place",
        );
    }
    let mode = pick(base.map(|base| base.mode), mine.mode, theirs.mode).unwrap_or(mine.mode);
    if let Some(content) = pick(base.map(|base| base.content), mine.content, theirs.content) {
        return Ok(Outcome {
            version: Some(Version { content, mode }),
            conflict: None,
        });
    }
    let ancestor = base
        .map(|base| objects.get(base.content))
        .transpose()?
        .unwrap_or_default();
    let (current, other) = (objects.get(mine.content)?, objects.get(theirs.content)?);
    if [&ancestor, &current, &other]
        .iter()
        .any(|bytes| is_binary(bytes))
    {
        return conflict(
            theirs,
            "a binary file was changed on both sides; the other side's is in place",
        );
    }
    let (mut merged, labels) = (
        Vec::new(),
        text::Labels {
            ancestor: None,
            current: Some(MINE.into()),
            other: Some(THEIRS.into()),
        },
    );
    let resolution = text(
        &mut merged,
        &mut Default::default(),
        labels,
        &current,
        &ancestor,
        &other,
        text::Options::default(),
    );
    let version = Some(Version {
        content: objects.put(&merged)?,
        mode,
    });
    Ok(Outcome {
        version,
        conflict: (resolution == Resolution::Conflict)
            .then_some("both sides changed the same lines; the file holds conflict markers"),
    })
}
