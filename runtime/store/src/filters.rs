//! Lets a search skip most runs unread: for each closed run, a Bloom filter of its text's trigrams.
//!
//! They are kept in one file, which may be deleted at any time.

use crate::{
    FORMAT,
    catalog::{Catalog, FILTERS, WORTH_SAVING},
    changes::Position,
};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use troupe_core::ids::RunId;
use troupe_task::OrTrace;

const MIN_BYTES: usize = 64;
const MAX_BYTES: usize = 1 << 15;
/// How much text one search makes filters of, so that the first is not much slower than a plain scan.
const TEXT_PER_SEARCH: usize = 64_000_000;

/// The trigrams of one text.
#[derive(Debug, Serialize, Deserialize)]
pub struct Filter {
    /// Their number is a power of two.
    bits: BString,
    pub text_bytes: usize,
}

/// The filters of a home's runs, but for those that have changed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Filters {
    format: u32,
    position: Position,
    of_runs: HashMap<RunId, Filter>,
    #[serde(skip)]
    added: usize,
    #[serde(skip)]
    added_text_bytes: usize,
}

/// The same for all characters that a search takes for one another.
fn fold(letter: char) -> char {
    let letter = crate::search::narrow(letter);
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    // Some letters have several forms in each case, such as the Greek sigma.
    let upper = letter.to_lowercase().flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).next().unwrap_or(letter)
}

/// A hash of each three bytes in a row, once the text is folded.
pub fn trigrams(text: &[u8]) -> impl Iterator<Item = usize> + use<> {
    let folded = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().map(fold).collect::<String>().into_bytes()
    };
    (2..folded.len()).map(move |last| {
        let trigram = u32::from_le_bytes([folded[last - 2], folded[last - 1], folded[last], 0]);
        (trigram.wrapping_mul(0x9e37_79b1) >> 14) as usize
    })
}

impl Filter {
    fn of(text: &[u8]) -> Self {
        let size = text.len().next_power_of_two().clamp(MIN_BYTES, MAX_BYTES);
        let mut bits = vec![0_u8; size];
        for hash in trigrams(text) {
            bits[(hash / 8) & (size - 1)] |= 1 << (hash % 8);
        }
        // Text repeats itself, so it is halved until about a quarter of the bits are set.
        let ones: u32 = bits.iter().map(|byte| byte.count_ones()).sum();
        while bits.len() > MIN_BYTES.max(ones as usize) {
            let upper = bits.split_off(bits.len() / 2);
            for (low, high) in bits.iter_mut().zip(upper) {
                *low |= high;
            }
        }
        bits.shrink_to_fit();
        Self {
            bits: bits.into(),
            text_bytes: text.len(),
        }
    }

    /// False only if the text lacks one of these trigrams.
    pub fn may_hold(&self, trigrams: &[usize]) -> bool {
        let mask = self.bits.len().wrapping_sub(1);
        trigrams.iter().all(|hash| {
            let byte = self.bits.get((hash / 8) & mask);
            byte.is_none_or(|byte| byte & (1 << (hash % 8)) != 0)
        })
    }
}

impl Filters {
    pub fn load(catalog: &Catalog) -> Self {
        let saved = catalog.read_saved(FILTERS);
        let saved = saved.and_then(|bytes| postcard::from_bytes::<Self>(&bytes).ok());
        let saved = saved.filter(|filters| filters.format == FORMAT);
        let mut filters = saved.unwrap_or_default();
        match catalog.changes.take(&mut filters.position) {
            Some(changed) => filters.of_runs.retain(|run, _| !changed.contains(run)),
            None => filters.of_runs.clear(),
        }
        filters
    }

    pub fn get(&self, run: &RunId) -> Option<&Filter> {
        self.of_runs.get(run)
    }

    /// Whether a search of these runs should add the filters that they lack.
    pub fn are_wanted_for(&self, runs: &[RunId]) -> bool {
        let mut lacking = runs.iter().filter(|run| !self.of_runs.contains_key(run));
        lacking.nth(WORTH_SAVING).is_some()
    }

    pub fn has_room(&self) -> bool {
        self.added_text_bytes < TEXT_PER_SEARCH
    }

    /// Nobody may have driven the run between the loading of these and the reading of its text, without announcing it.
    pub fn add(&mut self, run: &RunId, text: &[u8]) {
        self.added += 1;
        self.added_text_bytes += text.len();
        self.of_runs.insert(run.clone(), Filter::of(text));
    }

    pub fn save(mut self, catalog: &Catalog) {
        if self.added < WORTH_SAVING && self.has_room() {
            return;
        }
        self.format = FORMAT;
        if let Some(bytes) = postcard::to_stdvec(&self).or_trace("encoding the search filters") {
            catalog.save(FILTERS, &bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_hold(filter: &Filter, word: &str) -> bool {
        filter.may_hold(&trigrams(word.as_bytes()).collect::<Vec<_>>())
    }

    #[test]
    fn letters_that_a_search_takes_for_one_another_fold_alike() {
        let has_case = |letter: &char| {
            letter.to_lowercase().ne([*letter]) || letter.to_uppercase().ne([*letter])
        };
        let letters: String = ('\0'..=char::MAX).filter(has_case).collect();
        for letter in letters.chars() {
            let pattern = crate::search::pattern(&letter.to_string()).unwrap();
            for found in pattern.find_iter(letters.as_bytes()) {
                let other = found.as_bytes().chars().next().unwrap();
                assert_eq!(fold(letter), fold(other), "{letter} and {other}");
            }
        }
    }

    #[test]
    fn a_filter_passes_every_word_of_its_text() {
        for text in troupe_mangle::mangled(&["为什么 Parse(a?)*失败 ＡＢＣ Straße ΟΔΟΣ"], 300)
        {
            let filter = Filter::of(text.repeat(20).as_bytes());
            for word in text.split_whitespace() {
                assert!(may_hold(&filter, word), "{word:?} in {text:?}");
            }
        }
    }

    #[test]
    fn a_filter_rules_out_words_that_its_text_lacks() {
        let filter = Filter::of("The parser splits each line. 解析器按行拆分。".as_bytes());
        assert!(!may_hold(&filter, "zebrafinch"));
        assert!(!may_hold(&filter, "斑马"));
    }
}
