//! Replaces a part of a text, and leaves all the rest as it was, line endings included.

pub mod loose;
mod nearest;
mod restyle;

pub use nearest::nearest;
pub use restyle::restyle;

use std::ops::Range;
use troupe_core::text;

/// Why a replacement was not made.
#[derive(Debug, PartialEq)]
pub enum ReplaceError {
    Empty,
    Unchanged,
    NotFound,
    /// The lines on which the matches start.
    Several(Vec<usize>),
    /// The same, when none of them is exact.
    SeveralLoose(Vec<usize>),
}

/// A text after a replacement.
#[derive(Debug, PartialEq)]
pub struct Edited {
    pub text: String,
    pub places: usize,
    /// `old` differed from the file in its whitespace or its quotes.
    pub was_loose: bool,
}

/// A range of a text with LF endings, and what takes its place.
pub type Replacement = (Range<usize>, String);

/// Replaces `old` with `new`. Line endings are compared as LF. Without `all`, `old` must occur once.
pub fn replace(file: &str, old: &str, new: &str, all: bool) -> Result<Edited, ReplaceError> {
    let old = text::tidy(old);
    let new = text::tidy(new);
    if old.is_empty() {
        return Err(ReplaceError::Empty);
    }
    if old == new {
        return Err(ReplaceError::Unchanged);
    }
    let plain = file.replace("\r\n", "\n");
    let mut starts: Vec<usize> = plain.match_indices(&old).map(|(at, _)| at).collect();
    if let [only] = starts[..]
        && !all
    {
        let next = plain.ceil_char_boundary(only + 1);
        if let Some(overlapping) = plain[next..].find(&old) {
            starts.push(next + overlapping);
        }
    }
    if starts.len() > 1 && !all {
        return Err(ReplaceError::Several(line_numbers(&plain, &starts)));
    }
    let was_loose = starts.is_empty();
    let replacements = if was_loose {
        vec![replace_loosely(&plain, &old, &new)?]
    } else {
        let replacement = |at: &usize| (*at..at + old.len(), new.clone());
        starts.iter().map(replacement).collect()
    };
    Ok(Edited {
        text: splice(file, &plain, &replacements),
        places: replacements.len(),
        was_loose,
    })
}

fn replace_loosely(plain: &str, old: &str, new: &str) -> Result<Replacement, ReplaceError> {
    let is_numbered = old.lines().all(|line| numbered(line).is_some());
    let first_line = if is_numbered { numbered(old) } else { None };
    let as_in_file = |text: &str| match first_line {
        Some(_) => unnumbered(text),
        None => text.to_owned(),
    };
    let old = as_in_file(old);
    let new = as_in_file(new);
    let mut found = loose::find(plain, &old);
    // In a table, a number and a tab are data.
    if let Some((number, _)) = first_line {
        let blank_lines = old
            .lines()
            .take_while(|line| line.trim().is_empty())
            .count();
        let is_there =
            |at: usize| line_numbers(plain, &[at]) == [number.saturating_add(blank_lines)];
        found.retain(|range| is_there(range.start));
    }
    let range = match &found[..] {
        [] => return Err(ReplaceError::NotFound),
        [only] => only.clone(),
        several => {
            let starts: Vec<usize> = several.iter().map(|range| range.start).collect();
            return Err(ReplaceError::SeveralLoose(line_numbers(plain, &starts)));
        }
    };
    let (range, restyled) = restyle(plain, range, &old, &new);
    if plain[range.clone()] == restyled {
        return Err(ReplaceError::Unchanged);
    }
    Ok((range, restyled))
}

/// The number and the text of a line that was copied from `read_file`.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let (number, rest) = line.split_once('\t')?;
    Some((number.trim_start_matches(' ').parse().ok()?, rest))
}

fn unnumbered(text: &str) -> String {
    let lines = text.split_inclusive('\n');
    lines
        .map(|line| numbered(line).map_or(line, |(_, rest)| rest))
        .collect()
}

/// The line of each offset. The offsets are in order.
fn line_numbers(text: &str, offsets: &[usize]) -> Vec<usize> {
    let mut line = 1;
    let mut counted = 0;
    let number = |offset: &usize| {
        line += text[counted..*offset].matches('\n').count();
        counted = *offset;
        line
    };
    offsets.iter().map(number).collect()
}

/// Makes `replacements`, which are in order, in `file`. `plain` is `file` with LF endings.
pub fn splice(file: &str, plain: &str, replacements: &[Replacement]) -> String {
    let crlfs = file.match_indices("\r\n").enumerate();
    let crlfs_in_plain: Vec<usize> = crlfs.map(|(n, (at, _))| at - n).collect();
    let in_file = |at: usize| at + crlfs_in_plain.partition_point(|newline| *newline < at);
    let newlines: Vec<usize> = file.match_indices('\n').map(|(at, _)| at).collect();
    // The ending of the line at an offset, or else of the last line that has one.
    let is_crlf_at = |offset: usize| {
        let ending = newlines
            .get(newlines.partition_point(|at| *at < offset))
            .or(newlines.last());
        ending.is_some_and(|at| file[..*at].ends_with('\r'))
    };
    let mut out = String::with_capacity(file.len());
    let mut done = 0;
    for (range, new) in replacements {
        // Only what differs is written, so unchanged lines keep their own endings.
        let old = &plain[range.clone()];
        let lead = shared_bytes(old.chars(), new.chars());
        let trail = shared_bytes(old[lead..].chars().rev(), new[lead..].chars().rev());
        let start = in_file(range.start + lead);
        let inserted = &new[lead..new.len() - trail];
        out.push_str(&file[done..start]);
        if inserted.contains('\n') && is_crlf_at(start) {
            out.push_str(&inserted.replace('\n', "\r\n"));
        } else {
            out.push_str(inserted);
        }
        done = in_file(range.end - trail);
    }
    out.push_str(&file[done..]);
    out
}

fn shared_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    let same = a.zip(b).take_while(|(a, b)| a == b);
    same.map(|(c, _)| c.len_utf8()).sum()
}

/// New content for a whole file, with the CRLF endings that the model was never shown.
pub fn with_endings_of(old: &str, new: &str) -> String {
    let lines = old.matches('\n').count();
    if lines > 0 && old.matches("\r\n").count() == lines && !new.contains('\r') {
        return new.replace('\n', "\r\n");
    }
    new.to_owned()
}

#[cfg(test)]
mod tests;
