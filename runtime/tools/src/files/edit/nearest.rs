//! The part of a file that is most like a text which is not in it.

use std::collections::HashSet;
use troupe_core::{secrets::Masker, text};

const MAX_LINES: usize = 30;
const LINE_BYTES: usize = 200;

/// Numbered lines, as `read_file` shows them. `None` if the two share no word.
pub fn nearest(file: &str, wanted: &str, masker: &Masker) -> Option<String> {
    let words: HashSet<String> = text::terms(wanted).into_iter().collect();
    let masked = masker.mask(file);
    let lines: Vec<&str> = masked.lines().collect();
    let height = wanted.trim().lines().count().clamp(1, lines.len().max(1));
    let likeness = |line: &&str| {
        let own: HashSet<String> = text::terms(text::head(line, 1000)).into_iter().collect();
        let shared = own.intersection(&words).count();
        shared * shared * 100 / own.len().max(1)
    };
    let scores: Vec<usize> = lines.iter().map(likeness).collect();
    let mut best_score = 0;
    let mut start: usize = 0;
    let mut sum: usize = 0;
    for (n, score) in scores.iter().enumerate() {
        sum += score;
        if n >= height {
            sum -= scores[n - height];
        }
        if sum > best_score {
            best_score = sum;
            start = (n + 1).saturating_sub(height);
        }
    }
    if best_score == 0 {
        return None;
    }
    let numbered = lines.iter().enumerate().skip(start.saturating_sub(1));
    let shown = numbered
        .take((height + 2).min(MAX_LINES))
        .map(|(n, line)| format!("{}\t{}", n + 1, text::cut(line, LINE_BYTES, "…")));
    Some(shown.collect::<Vec<_>>().join("\n"))
}
