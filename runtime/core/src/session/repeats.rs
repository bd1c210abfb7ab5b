//! Notices a model that makes the same calls again and again.

use crate::model::ToolCall;
use serde_json::Value;
use std::{
    collections::{HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
};

/// The signs of a model going in circles.
#[derive(Clone, Debug, Default)]
pub(super) struct RepeatDetector {
    /// The signature of each recent reply, oldest first.
    recent: VecDeque<u64>,
    /// The calls made since the last summary, and between the two before.
    windows: [HashSet<u64>; 3],
    /// There was a new call or a write since the last summary.
    pub progressed: bool,
    /// Summaries in a row with no new call and no write between them.
    pub idle_summaries: u32,
}

const RECENT_REPLIES: usize = 200;

impl RepeatDetector {
    /// How many times in a row `calls`, or the pair of replies that they end, would have come.
    pub fn count(&self, calls: &[ToolCall]) -> u32 {
        let newest: Vec<u64> = [signature(calls)]
            .into_iter()
            .chain(self.recent.iter().rev().copied())
            .collect();
        let cycles = |period: usize| {
            newest
                .chunks_exact(period)
                .take_while(|cycle| *cycle == &newest[..period])
                .count()
        };
        cycles(1).max(cycles(2)) as u32
    }

    pub fn note_reply(&mut self, calls: &[ToolCall]) {
        let signature = signature(calls);
        self.progressed |= !self
            .windows
            .iter()
            .any(|window| window.contains(&signature));
        self.windows[0].insert(signature);
        self.recent.push_back(signature);
        if self.recent.len() > RECENT_REPLIES {
            self.recent.pop_front();
        }
    }

    pub fn note_summary(&mut self) {
        self.idle_summaries = if std::mem::take(&mut self.progressed) {
            0
        } else {
            self.idle_summaries + 1
        };
        self.windows.rotate_right(1);
        self.windows[0].clear();
    }
}

/// A hash that is the same for calls that differ only in spacing or the order of keys.
fn signature(calls: &[ToolCall]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for call in calls {
        call.name.hash(&mut hasher);
        match serde_json::from_str::<Value>(&call.arguments) {
            Ok(arguments) => arguments.hash(&mut hasher),
            Err(_) => call.arguments.hash(&mut hasher),
        }
    }
    hasher.finish()
}
