//! Decides whether and how the context is rewritten before a request.

use super::{Item, Role, View, estimate};
use crate::{
    event::{Prune, Summarise},
    ids::Seq,
    model::Image,
    policy::Policy,
};
use std::sync::Arc;

const TRIGGER_PERCENT: u32 = 80;
const KEEP_PERCENT: u32 = 16;
/// Pruning alone must get this low, or the cache would be missed again a few steps later.
const PRUNED_ENOUGH_PERCENT: u32 = 50;
const SUMMARY_TOKENS: u32 = 8192;
/// A shorter prompt may lean on the one before it, as "yes" does.
const SELF_CONTAINED_TOKENS: u32 = 60;

const INSTRUCTION: &str = "Summarise the conversation so far for yourself: it will be replaced by your summary. \
Call no tools. Keep what is needed to go on unprompted: what was asked and its limits, decisions, files read or \
changed, finished steps, errors, what remains, and the next step. Carry over any earlier summary. Keep exact names, \
paths and numbers. Write in the user's language.";

#[derive(Debug)]
pub enum Compaction {
    None,
    Prune(Prune),
    Summarise {
        part: Summarise,
        max_output_tokens: u32,
    },
    /// Even the prompt with everything else cut down is too much.
    Full {
        size: u32,
        budget: u32,
    },
}

/// What the turn allows, and what it asks for.
#[derive(Clone, Copy, Debug)]
pub struct Pressure {
    pub may_summarise: bool,
    /// A person asked for it.
    pub forced: bool,
}

fn percent(budget: u32, percent: u32) -> u32 {
    (u64::from(budget) * u64::from(percent) / 100) as u32
}

impl View {
    /// The next rewrite. It is asked again after each, until it says `None` or `Full`.
    pub(crate) fn compaction(
        &self,
        policy: &Policy,
        next_seq: Seq,
        pressure: Pressure,
    ) -> Compaction {
        let budget = self.budget(policy.max_context_tokens);
        let tight = self.size() > percent(budget, TRIGGER_PERCENT);
        let heavy = self.image_bytes() > Image::MAX_ENCODED_TOGETHER;
        let old_turns = self.start_of_kept_turns(policy.history_turns);
        if !tight && !heavy && !pressure.forced && old_turns.is_none() {
            return Compaction::None;
        }
        let newest = self.start_of_newest(
            if pressure.forced {
                0
            } else {
                percent(budget, KEEP_PERCENT)
            },
            next_seq,
        );
        let old_results = prune(newest, 300, false);
        let keep = self.earlier_prompts(budget);
        let pruned = self.with(&old_results);
        let enough = pruned.size() <= percent(budget, PRUNED_ENOUGH_PERCENT);
        if pruned.estimate() < self.estimate() && (heavy || tight && enough) {
            return Compaction::Prune(old_results);
        }
        let before = if tight || pressure.forced {
            Some(newest)
        } else {
            old_turns
        };
        if let Some(before) = before.filter(|_| pressure.may_summarise) {
            let least = if tight { percent(budget, 5) } else { 1 };
            let room = SUMMARY_TOKENS.min(percent(budget, 10)).max(1);
            let fits = self.start_of_overflow(budget.saturating_sub(room));
            if fits < before && pruned.estimate() < self.estimate() {
                return Compaction::Prune(old_results);
            }
            let before = before.min(fits);
            if self.droppable(before, &keep) >= least {
                let part = Summarise {
                    before,
                    instruction: INSTRUCTION.into(),
                };
                let left = budget.saturating_sub(self.size_before(before));
                return Compaction::Summarise {
                    part,
                    max_output_tokens: SUMMARY_TOKENS.min(left).min(budget / 4).max(1),
                };
            }
        }
        self.last_resort(budget, newest, next_seq, &keep)
    }

    /// The prompts that the current one leans on: back to the request that opened the task.
    pub(crate) fn earlier_prompts(&self, budget: u32) -> Vec<Seq> {
        let mut room = budget.saturating_sub(self.setup_estimate) / 2;
        let mut keep = Vec::new();
        let mut is_complete = false;
        let prompts = self.items.iter().filter(|item| item.role == Role::Prompt);
        for prompt in prompts.rev() {
            if !self.is_current_prompt(prompt) {
                if is_complete || prompt.estimate > room {
                    break;
                }
                room -= prompt.estimate;
                keep.push(prompt.seq);
            }
            is_complete = prompt.estimate >= SELF_CONTAINED_TOKENS;
        }
        keep
    }

    /// With no summary to be had, the request goes as it is while it fits, and is cut down locally once not.
    fn last_resort(&self, budget: u32, newest: Seq, next_seq: Seq, keep: &[Seq]) -> Compaction {
        let fits = |view: &Self| {
            view.size() <= percent(budget, 95) && view.image_bytes() <= Image::MAX_ENCODED_TOGETHER
        };
        if fits(self) {
            return Compaction::None;
        }
        let sparing = |before, keep_bytes| Prune {
            keep: keep.to_vec(),
            ..prune(before, keep_bytes, true)
        };
        let cuts = [
            prune(newest, 300, false),
            sparing(newest, 300),
            sparing(next_seq, 2000),
            sparing(next_seq, 300),
            prune(next_seq, 300, true),
            prune(next_seq, 0, true),
        ];
        match cuts.into_iter().find(|cut| fits(&self.with(cut))) {
            Some(cut) => Compaction::Prune(cut),
            None if self.size() < budget => Compaction::None,
            None => Compaction::Full {
                size: self.size(),
                budget,
            },
        }
    }

    fn with(&self, prune: &Prune) -> Self {
        let mut view = self.clone();
        view.prune(prune, 0);
        view
    }

    fn image_bytes(&self) -> usize {
        self.items
            .iter()
            .flat_map(|item| item.message.images())
            .map(|image| image.base64.len())
            .sum()
    }

    /// A message with the results of its calls, which no cut may part.
    fn units(&self) -> impl DoubleEndedIterator<Item = &[Arc<Item>]> {
        self.items.chunk_by(|_, next| next.is_result())
    }

    /// Where the newest `tokens` begin. The last unit is kept whatever its size.
    fn start_of_newest(&self, tokens: u32, next_seq: Seq) -> Seq {
        let (mut start, mut kept) = (next_seq, 0);
        for unit in self.units().rev() {
            kept += unit.iter().map(|item| item.estimate).sum::<u32>();
            if start != next_seq && (kept > tokens || unit[0].role == Role::Summary) {
                break;
            }
            start = unit[0].seq;
        }
        start
    }

    /// The first unit that a summary request of `tokens` has no room for.
    fn start_of_overflow(&self, tokens: u32) -> Seq {
        let mut total = self.setup_estimate + estimate(INSTRUCTION) + super::MESSAGE_TOKENS;
        let overflows = |unit: &&[Arc<Item>]| {
            total += unit.iter().map(|item| item.estimate).sum::<u32>();
            self.scaled(total) > tokens
        };
        self.units()
            .find(overflows)
            .map_or(Seq::MAX, |unit| unit[0].seq)
    }

    /// Where the last `keep` finished turns begin, once there are twice as many.
    fn start_of_kept_turns(&self, keep: u32) -> Option<Seq> {
        // A prompt that outlived a summary is all that is left of its turn.
        let summary = self.items.iter().find(|item| item.role == Role::Summary);
        let summarised_to = summary.map(|summary| summary.seq);
        let is_whole_turn = |item: &Item| Some(item.seq) > summarised_to;
        let prompts = self.items.iter().filter(|item| {
            self.is_current_prompt(item) || item.role == Role::Prompt && is_whole_turn(item)
        });
        let mut turns: Vec<u32> = prompts.map(|item| item.turn).collect();
        turns.dedup();
        let finished = turns.len().saturating_sub(1);
        let first = *turns
            .get(finished.checked_sub(keep as usize)?)
            .filter(|_| finished >= (2 * keep as usize).max(1))?;
        self.items
            .iter()
            .find(|item| item.turn == first)
            .map(|item| item.seq)
    }

    fn size_before(&self, before: Seq) -> u32 {
        let items: u32 = self
            .items
            .iter()
            .filter(|item| item.seq < before)
            .map(|item| item.estimate)
            .sum();
        self.scaled(self.setup_estimate + items + estimate(INSTRUCTION) + super::MESSAGE_TOKENS)
    }

    /// What a summary up to `before` would take away, an earlier summary aside.
    fn droppable(&self, before: Seq, keep: &[Seq]) -> u32 {
        let kept = |item: &Item| {
            self.is_current_prompt(item)
                || keep.contains(&item.seq)
                || matches!(item.role, Role::Section(_) | Role::Summary)
        };
        self.items
            .iter()
            .filter(|item| item.seq < before && !kept(item))
            .map(|item| item.estimate)
            .sum()
    }
}

fn prune(before: Seq, keep_bytes: usize, everything: bool) -> Prune {
    Prune {
        before,
        keep_bytes,
        note: "\n[The rest was pruned to save room.]".into(),
        everything,
        keep: Vec::new(),
    }
}
