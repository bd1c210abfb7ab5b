//! Finds the deleted and added files that are one file, renamed.

use super::{FileDiff, Side, file_type};
use bstr::ByteSlice;
use std::{cmp::Reverse, collections::HashMap};

const MIN_PERCENT: u64 = 50;
/// Scores are finer than percents, as in git.
const SCORE_PER_PERCENT: u64 = 600;
/// Beyond this many pairs, only exact renames are found.
const MAX_PAIRS: usize = 1_000_000;
/// How many deleted files of the same content an added one is paired with.
const MAX_IDENTICAL: usize = 100;
const REGULAR_FILE: u32 = 0o100_000;

/// A file that was deleted or added, and the place of its diff in the list.
#[derive(Clone, Copy)]
struct Unpaired<'a> {
    index: usize,
    side: &'a Side,
}

/// A possible rename, between the diffs at `from` and `to`.
struct Candidate {
    score: u64,
    same_name: bool,
    from: usize,
    to: usize,
}

impl Candidate {
    fn new(score: u64, old: Unpaired<'_>, new: Unpaired<'_>) -> Self {
        Self {
            score,
            same_name: file_name(old.side) == file_name(new.side),
            from: old.index,
            to: new.index,
        }
    }
}

fn file_name(side: &Side) -> Option<&[u8]> {
    side.path.rsplit_str("/").next()
}

/// Pairs deleted files with added ones that are at least half the same, best first.
pub fn find_renames(mut diffs: Vec<FileDiff>) -> Vec<FileDiff> {
    for Candidate {
        score, from, to, ..
    } in candidates(&diffs)
    {
        if diffs[from].old.is_some() && diffs[to].old.is_none() {
            diffs[to].old = diffs[from].old.take();
            diffs[to].similarity = Some((score / SCORE_PER_PERCENT).min(100) as u32);
        }
    }
    diffs.retain(|diff| diff.old.is_some() || diff.new.is_some());
    diffs
}

/// Every possible rename, best first.
fn candidates(diffs: &[FileDiff]) -> Vec<Candidate> {
    let mut deleted = Vec::new();
    let mut added = Vec::new();
    for (index, diff) in diffs.iter().enumerate() {
        match (&diff.old, &diff.new) {
            (Some(side), None) => deleted.push(Unpaired { index, side }),
            (None, Some(side)) => added.push(Unpaired { index, side }),
            _ => {}
        }
    }
    if deleted.is_empty() || added.is_empty() {
        return Vec::new();
    }
    let mut candidates = identical_pairs(&deleted, &added);
    if deleted.len() * added.len() <= MAX_PAIRS {
        candidates.extend(similar_pairs(&deleted, &added));
    }
    candidates.sort_by_key(|pair| (Reverse((pair.score, pair.same_name)), pair.to, pair.from));
    candidates
}

fn identical_pairs(deleted: &[Unpaired<'_>], added: &[Unpaired<'_>]) -> Vec<Candidate> {
    let identity = |side: &Side| (side.id, file_type(side.mode));
    let mut by_content: HashMap<_, Vec<Unpaired<'_>>> = HashMap::new();
    for old in deleted {
        by_content.entry(identity(old.side)).or_default().push(*old);
    }
    let mut pairs = Vec::new();
    for new in added {
        let Some(sources) = by_content.get(&identity(new.side)) else {
            continue;
        };
        for old in sources.iter().take(MAX_IDENTICAL) {
            pairs.push(Candidate::new(u64::MAX, *old, *new));
        }
    }
    pairs
}

fn similar_pairs(deleted: &[Unpaired<'_>], added: &[Unpaired<'_>]) -> Vec<Candidate> {
    let sources: Vec<_> = deleted
        .iter()
        .filter(|old| is_comparable(old.side))
        .map(|old| (*old, spans(old.side)))
        .collect();
    let mut pairs = Vec::new();
    if sources.is_empty() {
        return pairs;
    }
    for new in added.iter().filter(|new| is_comparable(new.side)) {
        let new_spans = spans(new.side);
        for (old, old_spans) in &sources {
            let larger = old.side.size.max(new.side.size);
            let smaller = old.side.size.min(new.side.size);
            if larger > 2 * smaller {
                continue;
            }
            let shared: u64 = old_spans
                .iter()
                .map(|(span, bytes)| new_spans.get(span).copied().unwrap_or(0).min(*bytes))
                .sum();
            let score = shared * 100 * SCORE_PER_PERCENT / larger;
            if score >= MIN_PERCENT * SCORE_PER_PERCENT {
                pairs.push(Candidate::new(score, *old, *new));
            }
        }
    }
    pairs
}

fn is_comparable(side: &Side) -> bool {
    file_type(side.mode) == file_type(REGULAR_FILE) && side.size > 0
}

/// How many bytes lie in each line, or in each 64 bytes of a longer one.
fn spans(side: &Side) -> HashMap<&[u8], u64> {
    let mut spans = HashMap::new();
    for line in side.bytes.lines_with_terminator() {
        for span in line.chunks(64) {
            *spans.entry(span).or_default() += span.len() as u64;
        }
    }
    spans
}
