//! Token counts with OpenAI's `o200k_base`: an estimate for any other model, never the bill.

use fst::raw::{Fst, Output};
use parking_lot::Mutex;
use regex_automata::{
    Anchored, Input,
    hybrid::dfa::{Cache, DFA},
};
use std::{collections::HashMap, sync::OnceLock};
use tiktoken_rs::{O200K_BASE_PAT_STR, Rank, byte_pair_split};
use troupe_core::{context::estimate, ports::Tokenizer, text};
use troupe_task::OrTrace;

/// Each token's bytes and rank, as the build script packed them.
static VOCABULARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k_base.fst"));

/// How tiktoken's pattern ends. A DFA cannot look ahead, so [`BytePairCounter::first_piece`] does that.
const SPACES_ALTERNATIVES: &str = r"|\s+(?!\S)|\s+";
/// The place of `\s+` among the splitter's patterns.
const SPACES: usize = 1;
/// The splitter's time is quadratic in the length of some unbroken runs.
const SLICE_BYTES: usize = 4096;
/// Merging is quadratic in the length of a piece. Words and clauses are shorter than this.
const PIECE_BYTES: usize = 512;

/// A [`Tokenizer`] for `o200k_base`. It compiles its splitter when first asked.
#[derive(Default)]
pub struct Tiktoken(OnceLock<Option<BytePairCounter>>);

impl Tokenizer for Tiktoken {
    fn count(&self, mut rest: &str) -> u32 {
        let counter = self.0.get_or_init(BytePairCounter::new);
        let mut tokens = 0;
        while !rest.is_empty() {
            let slice = text::head(rest, SLICE_BYTES);
            tokens += counter
                .as_ref()
                .and_then(|counter| counter.count(slice))
                .unwrap_or_else(|| estimate(slice));
            rest = &rest[slice.len()..];
        }
        tokens
    }
}

struct BytePairCounter {
    splitter: DFA,
    states: Mutex<Cache>,
    vocabulary: Fst<&'static [u8]>,
}

impl BytePairCounter {
    fn new() -> Option<Self> {
        let words = O200K_BASE_PAT_STR.strip_suffix(SPACES_ALTERNATIVES)?;
        let splitter = DFA::new_many(&[words, r"\s+"]).or_trace("compiling the token splitter")?;
        Some(Self {
            states: Mutex::new(splitter.create_cache()),
            splitter,
            vocabulary: Fst::new(VOCABULARY).or_trace("reading the vocabulary")?,
        })
    }

    fn count(&self, mut rest: &str) -> Option<u32> {
        let mut states = self.states.lock();
        let mut tokens = 0;
        while !rest.is_empty() {
            let piece = self.first_piece(rest, &mut states)?;
            for part in piece.as_bytes().chunks(PIECE_BYTES) {
                tokens += self.merged(part);
            }
            rest = &rest[piece.len()..];
        }
        u32::try_from(tokens).ok()
    }

    /// The word, number, punctuation or space that `text` begins with.
    fn first_piece<'a>(&self, text: &'a str, states: &mut Cache) -> Option<&'a str> {
        let input = Input::new(text).anchored(Anchored::Yes);
        let found = self.splitter.try_search_fwd(states, &input);
        let found = found.or_trace("splitting text into tokens")??;
        let piece = &text[..found.offset()];
        // The last of several spaces goes with what follows.
        if found.pattern().as_usize() == SPACES
            && piece.len() < text.len()
            && let Some((last @ 1.., _)) = piece.char_indices().next_back()
        {
            return Some(&piece[..last]);
        }
        Some(piece)
    }

    /// How many tokens one piece merges into. tiktoken is given only the tokens that occur in it.
    fn merged(&self, piece: &[u8]) -> usize {
        if piece.len() == 1 || self.vocabulary.contains_key(piece) {
            return 1;
        }
        let mut ranks = HashMap::default();
        for start in 0..piece.len() {
            // A single byte is never the result of a merge.
            for (token, rank) in self
                .tokens_opening(&piece[start..])
                .filter(|(token, _)| token.len() > 1)
            {
                if !ranks.contains_key(token) {
                    ranks.insert(token.to_vec(), rank);
                }
            }
        }
        byte_pair_split(piece, &ranks).len()
    }

    /// Every token that `bytes` begins with.
    fn tokens_opening<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (&'a [u8], Rank)> {
        let mut node = self.vocabulary.root();
        let mut output = Output::zero();
        let mut length: usize = 0;
        std::iter::from_fn(move || {
            loop {
                let step = node.transition(node.find_input(*bytes.get(length)?)?);
                node = self.vocabulary.node(step.addr);
                output = output.cat(step.out);
                length += 1;
                if node.is_final() {
                    let rank = output.cat(node.final_output()).value() as Rank;
                    return Some((&bytes[..length], rank));
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packed_vocabulary_counts_as_tiktoken_does() {
        let packed = Tiktoken::default();
        let loaded = tiktoken_rs::o200k_base().unwrap();
        let source = include_str!("http.rs");
        let words: Vec<_> = source
            .split(' ')
            .chain(
                "请先 阅读测试， 解析 でした 한국어 🧑‍🚀 naïve It's <|endoftext|> 12345".split(' '),
            )
            .collect();
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let part = |_| match random.u8(..8) {
                0 => random.char(..).to_string(),
                1 => random
                    .choice([" ", "   ", "\r\n", "\t", "\u{3000}"])
                    .unwrap()
                    .to_owned(),
                2 => (0..6).map(|_| random.char('一'..'龥')).collect(),
                3 => words[words.len() - random.usize(1..=10)].to_owned(),
                _ => words[random.usize(..words.len())].to_owned(),
            };
            let sample: String = (0..40).map(part).collect();
            assert_eq!(
                packed.count(&sample) as usize,
                loaded.count_ordinary(&sample),
                "{sample:?}"
            );
        }
    }

    #[test]
    fn the_quick_estimate_stays_near_the_real_count() {
        let tokenizer = Tiktoken::default();
        let mut random = fastrand::Rng::with_seed(1);
        let encoded: String = (0..4000).map(|_| random.alphanumeric()).collect();
        let chinese = "这个函数在解析带引号的逗号时会出错，请先阅读测试，再修改实现。".repeat(40);
        let json = r#"{"id": 1024, "tags": ["a", "b"], "path": "/usr/lib/x86_64"},"#.repeat(40);
        for text in [include_str!("http.rs"), &encoded, &chinese, &json] {
            let ratio = f64::from(estimate(text)) / f64::from(tokenizer.count(text));
            assert!(
                (0.85..1.6).contains(&ratio),
                "{ratio} for {}",
                text::head(text, 40)
            );
        }
    }

    #[test]
    fn a_very_long_unbroken_run_is_counted() {
        assert!(Tiktoken::default().count(&" ".repeat(200_000)) > 0);
    }
}
