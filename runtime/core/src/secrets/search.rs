//! Finds where a masker's secrets lie in a text.

use super::Masker;
use aho_corasick::{AhoCorasick, MatchKind};
use std::collections::BTreeMap;
use troupe_task::OrTrace;

/// One secret in a text.
pub(super) struct Found<'a> {
    pub start: usize,
    pub end: usize,
    pub mask: &'a str,
}

/// The automaton for these secrets, unless there are none or they are too large for one.
pub(super) fn automaton_for(masks: &BTreeMap<String, String>) -> Option<AhoCorasick> {
    if masks.is_empty() {
        return None;
    }
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(masks.keys())
        .or_trace("building the search for secrets")
}

impl Masker {
    /// The secrets in `text`, in order and apart from each other.
    pub(super) fn find_all<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Found<'a>> {
        std::iter::successors(self.find(text, 0), move |last| self.find(text, last.end))
    }

    /// The first secret at or after `from`. Of those that start together, it is the longest.
    pub(super) fn find(&self, text: &[u8], from: usize) -> Option<Found<'_>> {
        if self.masks.is_empty() {
            return None;
        }
        let rest = &text[from..];
        let (offset, index) = match &self.automaton {
            Some(automaton) => {
                let found = automaton.find(rest)?;
                (found.start(), found.pattern().as_usize())
            }
            None => self.find_slowly(rest)?,
        };
        let (secret, mask) = &self.masks[index];
        let start = from + offset;
        Some(Found {
            start,
            end: start + secret.len(),
            mask: mask.as_str(),
        })
    }

    /// Where the first secret starts, and its index.
    fn find_slowly(&self, text: &[u8]) -> Option<(usize, usize)> {
        (0..text.len()).find_map(|at| {
            // A secret sorts after those that it starts with, so the last to fit is the longest.
            let index = self
                .masks
                .iter()
                .rposition(|(secret, _)| text[at..].starts_with(secret.as_bytes()))?;
            Some((at, index))
        })
    }

    /// Where an ending of `bytes` begins that more bytes could make into a secret.
    pub(super) fn start_of_unfinished_secret(&self, bytes: &[u8]) -> Option<usize> {
        let earliest = bytes.len().saturating_sub(self.longest);
        (earliest..bytes.len()).find(|at| self.could_start_secret(&bytes[*at..]))
    }

    fn could_start_secret(&self, bytes: &[u8]) -> bool {
        let next = self
            .masks
            .partition_point(|(secret, _)| secret.as_bytes() < bytes);
        self.masks
            .get(next)
            .is_some_and(|(secret, _)| secret.as_bytes().starts_with(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "汉 secret-one-longer secret-on secret-one";
    const MASKED: &str = "汉 [secret:B] secret-on [secret:A]";

    fn without_automaton() -> Masker {
        let secrets = [("A", "secret-one"), ("B", "secret-one-longer")];
        Masker {
            automaton: None,
            ..Masker::default().with(secrets)
        }
    }

    #[test]
    fn a_text_is_masked_without_an_automaton() {
        assert_eq!(without_automaton().mask(TEXT), MASKED);
    }

    #[test]
    fn lines_are_masked_without_an_automaton() {
        let mut lines = TEXT.as_bytes().to_vec();
        without_automaton().mask_lines(&mut lines);
        assert_eq!(String::from_utf8(lines).unwrap(), MASKED);
    }

    #[test]
    fn a_text_is_concealed_without_an_automaton() {
        let concealed = without_automaton().conceal(TEXT, &"");
        assert!(!concealed.text.contains("secret-one"));
        assert_eq!(concealed.restore(concealed.text.to_string()), TEXT);
    }
}
