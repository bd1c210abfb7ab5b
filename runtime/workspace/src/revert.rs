//! Takes a change out of a file that has changed since.
//!
//! A merge takes changes to neighbouring lines for a conflict. That would keep the first of two entries in a
//! changelog from ever being taken back, so here only changes to the same lines conflict.

use crate::{
    Result,
    merge::{ConflictKind, Outcome, merge},
    objects::Objects,
};
use bstr::ByteSlice;
use gix::diff::blob::{Algorithm, InternedInput, diff_with_slider_heuristics};
use std::ops::Range;
use troupe_core::event::{Change, Version};

/// `now`, without `change`.
pub fn revert(objects: &Objects, change: &Change, now: Option<Version>) -> Result<Outcome> {
    let merged = merge(objects, change.after, change.before, now)?;
    let (Some(ConflictKind::Lines), Some(before), Some(after), Some(now), Some(marked)) = (
        merged.conflict,
        change.before,
        change.after,
        now,
        merged.version,
    ) else {
        return Ok(merged);
    };
    let read = |version: Version| objects.get(version.content);
    let Some(text) = combine(&read(after)?, &read(before)?, &read(now)?) else {
        return Ok(merged);
    };
    let content = objects.put(&text)?;
    Ok(Outcome {
        version: Some(Version { content, ..marked }),
        conflict: None,
    })
}

/// Lines of a text, and what takes their place.
struct Edit<'a> {
    lines: Range<usize>,
    text: Vec<&'a [u8]>,
}

fn edits<'a>(base: &[u8], changed: &'a [u8]) -> Vec<Edit<'a>> {
    let lines: Vec<&[u8]> = changed.lines_with_terminator().collect();
    let input = InternedInput::new(base, changed);
    let diff = diff_with_slider_heuristics(Algorithm::Histogram, &input);
    let edits = diff.hunks().map(|hunk| Edit {
        lines: hunk.before.start as usize..hunk.before.end as usize,
        text: lines[hunk.after.start as usize..hunk.after.end as usize].to_vec(),
    });
    edits.collect()
}

/// `base` with the edits of both sides, unless two of them are of the same lines.
fn combine(base: &[u8], one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    let mut all = edits(base, one);
    all.extend(edits(base, other));
    all.sort_by_key(|edit| (edit.lines.start, edit.lines.end));
    let clash = |pair: &[Edit<'_>]| {
        pair[0].lines.end > pair[1].lines.start || pair[0].lines == pair[1].lines
    };
    if all.windows(2).any(clash) {
        return None;
    }
    let base: Vec<&[u8]> = base.lines_with_terminator().collect();
    let mut lines = Vec::new();
    let mut done = 0;
    for edit in all {
        lines.extend_from_slice(&base[done..edit.lines.start]);
        lines.extend(edit.text);
        done = edit.lines.end;
    }
    lines.extend_from_slice(&base[done..]);
    // A last line with no end would run into what the other side has put after it.
    let has_ends = lines.iter().rev().skip(1).all(|line| line.ends_with(b"\n"));
    has_ends.then(|| lines.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn combined(base: &str, one: &str, other: &str) -> Option<String> {
        let bytes = combine(base.as_bytes(), one.as_bytes(), other.as_bytes())?;
        String::from_utf8(bytes).ok()
    }

    #[test]
    fn a_line_comes_out_from_between_later_ones() {
        assert_eq!(
            combined("a\n中\n", "a\n", "a\nb\n中\nc\n").unwrap(),
            "a\nb\nc\n"
        );
    }

    #[test]
    fn a_line_that_has_changed_since_conflicts() {
        assert_eq!(combined("a\nx\n", "a\n", "a\ny\n"), None);
    }

    #[test]
    fn a_line_that_was_put_in_among_those_that_go_conflicts() {
        assert_eq!(combined("a\nx\ny\n", "a\n", "a\nx\nnew\ny\n"), None);
    }

    #[test]
    fn two_lines_are_never_run_together() {
        assert_eq!(combined("a\nx\n", "a", "a\nx\ny\n"), None);
    }

    #[test]
    fn with_one_side_unchanged_the_other_is_the_result() {
        let base = "a\nb\r\nc\n\n中\n";
        for text in troupe_mangle::mangled(&[base], 500) {
            assert_eq!(combined(base, &text, base).unwrap(), text);
        }
    }
}
