//! The `@@` sections of a diff of text.

use bstr::ByteSlice;
use gix::diff::blob::Hunk;
use std::ops::Range;

/// Unchanged lines on each side of a change.
const CONTEXT: u32 = 3;
const HEADING_BYTES: usize = 80;

/// Writes the changes with their context. Those whose context would touch share a section.
pub fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8], hunks: &[Hunk]) {
    let old: Vec<&[u8]> = old.lines_with_terminator().collect();
    let new: Vec<&[u8]> = new.lines_with_terminator().collect();
    let mut heading = "";
    let mut searched = 0;
    for group in hunks.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
        let first = &group[0];
        let last = &group[group.len() - 1];
        let leading = first.before.start.min(CONTEXT);
        let trailing = (old.len() as u32 - last.before.end).min(CONTEXT);
        let old_range = first.before.start - leading..last.before.end + trailing;
        let new_range = first.after.start - leading..last.after.end + trailing;

        let start = old_range.start as usize;
        heading = last_heading(&old[searched..start]).unwrap_or(heading);
        searched = start;
        let space = if heading.is_empty() { "" } else { " " };
        let header = format!(
            "@@ -{} +{} @@{space}{heading}\n",
            range_text(&old_range),
            range_text(&new_range)
        );
        out.extend_from_slice(header.as_bytes());

        let mut written = old_range.start;
        for hunk in group {
            write_lines(out, b' ', &old, written..hunk.before.start);
            write_lines(out, b'-', &old, hunk.before.clone());
            write_lines(out, b'+', &new, hunk.after.clone());
            written = hunk.before.end;
        }
        write_lines(out, b' ', &old, written..old_range.end);
    }
}

/// `start,length`, counted from 1. An empty range is named by the line before it.
fn range_text(range: &Range<u32>) -> String {
    match range.len() {
        0 => format!("{},0", range.start),
        1 => (range.start + 1).to_string(),
        length => format!("{},{length}", range.start + 1),
    }
}

/// The last line that begins as a definition does, which git shows after the `@@`.
fn last_heading<'a>(lines: &[&'a [u8]]) -> Option<&'a str> {
    let line: &'a [u8] = lines
        .iter()
        .copied()
        .rfind(|line| line[0].is_ascii_alphabetic() || b"_$".contains(&line[0]))?;
    let start = &line[..line.len().min(HEADING_BYTES)];
    let valid = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    Some(valid.trim_end())
}

fn write_lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]], range: Range<u32>) {
    for line in &lines[range.start as usize..range.end as usize] {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
