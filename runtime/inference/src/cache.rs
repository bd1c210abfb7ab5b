//! The keys and values of the tokens that a network has read. They are kept in pages, which sequences with the same
//! beginning share.

use crate::Config;
use half::f16;
use std::{collections::HashSet, sync::Arc};

/// The tokens of a page, and the numbers that attention works on at once.
pub const LINE: usize = 32;

const MAX_IDLE_SEQUENCES: usize = 256;

pub type Line = [f16; LINE];

/// For each layer and head: a line for each dimension of the keys, with a number for each token. Then, for each line's
/// worth of the values' dimensions, a line for each token.
#[derive(Clone)]
pub struct Page(Vec<Line>);

fn lines_per_head(config: &Config) -> usize {
    config.head_width + config.head_width.next_multiple_of(LINE)
}

fn start_of_head(config: &Config, layer: usize, head: usize) -> usize {
    (layer * config.key_heads + head) * lines_per_head(config)
}

impl Config {
    /// Of the keys and values of this many tokens.
    pub fn cache_bytes(&self, tokens: usize) -> u64 {
        let sizes = [
            self.layers,
            self.key_heads,
            lines_per_head(self),
            size_of::<f16>(),
            tokens,
        ];
        sizes
            .into_iter()
            .fold(1, |bytes, size| bytes.saturating_mul(size as u64))
    }
}

impl Page {
    fn new(config: &Config) -> Self {
        Self(vec![
            [f16::ZERO; LINE];
            start_of_head(config, config.layers, 0)
        ])
    }

    /// The keys and the values of one head.
    pub fn head(&self, config: &Config, layer: usize, head: usize) -> (&[Line], &[Line]) {
        let lines = &self.0[start_of_head(config, layer, head)..][..lines_per_head(config)];
        lines.split_at(config.head_width)
    }
}

/// The tokens that have been read. A clone costs no page until one of the two goes on.
#[derive(Clone, Default)]
pub struct Sequence {
    pub(crate) tokens: Vec<u32>,
    pub(crate) pages: Vec<Arc<Page>>,
}

impl Sequence {
    pub(crate) fn truncate(&mut self, length: usize) {
        self.tokens.truncate(length);
        self.pages.truncate(length.div_ceil(LINE));
    }

    /// How many of `tokens` it begins with.
    pub(crate) fn shared_with(&self, tokens: &[u32]) -> usize {
        let pairs = self.tokens.iter().zip(tokens);
        pairs.take_while(|(own, other)| own == other).count()
    }

    /// Keeps a token's keys and values in one layer, for all heads. It must follow the last that was kept there.
    pub(crate) fn store(
        &mut self,
        config: &Config,
        layer: usize,
        position: usize,
        keys: &[f16],
        values: &[f16],
    ) {
        if position / LINE == self.pages.len() {
            self.pages.push(Arc::new(Page::new(config)));
        }
        let page = Arc::make_mut(&mut self.pages[position / LINE]);
        let slot = position % LINE;
        let heads = keys
            .chunks(config.head_width)
            .zip(values.chunks(config.head_width));
        for (head, (key, value)) in heads.enumerate() {
            let lines = &mut page.0[start_of_head(config, layer, head)..];
            let (key_lines, value_lines) = lines.split_at_mut(config.head_width);
            for (line, number) in key_lines.iter_mut().zip(key) {
                line[slot] = *number;
            }
            for (lines, numbers) in value_lines.chunks_mut(LINE).zip(value.chunks(LINE)) {
                lines[slot][..numbers.len()].copy_from_slice(numbers);
            }
        }
    }
}

/// The sequences of finished replies.
pub struct IdleSequences {
    /// Oldest first.
    sequences: Vec<Sequence>,
    max_bytes: u64,
}

impl IdleSequences {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            sequences: Vec::new(),
            max_bytes,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sequence> {
        self.sequences.iter()
    }

    pub fn keep(&mut self, sequence: Sequence) {
        self.sequences
            .retain(|older| !sequence.tokens.starts_with(&older.tokens));
        self.sequences.push(sequence);
        while self.sequences.len() > 1
            && (self.sequences.len() > MAX_IDLE_SEQUENCES || self.bytes() as u64 > self.max_bytes)
        {
            self.sequences.remove(0);
        }
    }

    fn bytes(&self) -> usize {
        let mut seen = HashSet::new();
        let pages = self.iter().flat_map(|sequence| &sequence.pages);
        let distinct = pages.filter(|page| seen.insert(Arc::as_ptr(page)));
        distinct.map(|page| size_of_val(page.0.as_slice())).sum()
    }
}
