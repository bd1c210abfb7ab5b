//! Decides whether and how the context is rewritten before a request.

use super::{Item, ItemRole, View, estimate};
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

/// The rewrite that the context needs before the next request.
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
pub struct CompactionOptions {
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
        pressure: CompactionOptions,
    ) -> Compaction {
        let budget = self.budget(policy.max_context_tokens);
        let tight = self.size() > percent(budget, TRIGGER_PERCENT);
        let heavy = self.image_bytes() > Image::MAX_ENCODED_TOGETHER;
        let old_turns = self.start_of_kept_turns(policy.history_turns);
        if !tight && !heavy && !pressure.forced && old_turns.is_none() {
            return Compaction::None;
        }
        let kept_tokens = if pressure.forced {
            0
        } else {
            percent(budget, KEEP_PERCENT)
        };
        let newest = self.start_of_newest(kept_tokens, next_seq);
        let old_results = prune_results(newest, 300);
        let keep = self.earlier_prompts(budget);
        let pruned = self.after_prune(&old_results);
        let pruning_helps = pruned.estimate() < self.estimate();
        let pruning_is_enough = pruned.size() <= percent(budget, PRUNED_ENOUGH_PERCENT);
        if pruning_helps && (heavy || tight && pruning_is_enough) {
            return Compaction::Prune(old_results);
        }
        let before = if tight || pressure.forced {
            Some(newest)
        } else {
            old_turns
        };
        if pressure.may_summarise
            && let Some(before) = before
        {
            let room = SUMMARY_TOKENS.min(percent(budget, 10)).max(1);
            let overflow = self.start_of_overflow(budget.saturating_sub(room));
            if overflow < before && pruning_helps {
                return Compaction::Prune(old_results);
            }
            let before = before.min(overflow);
            let least = if tight { percent(budget, 5) } else { 1 };
            if self.droppable(before, &keep) >= least {
                return self.summary_up_to(before, budget);
            }
        }
        self.last_resort(budget, newest, next_seq, &keep)
    }

    fn summary_up_to(&self, before: Seq, budget: u32) -> Compaction {
        let left = budget.saturating_sub(self.size_before(before));
        Compaction::Summarise {
            part: Summarise {
                before,
                instruction: INSTRUCTION.into(),
            },
            max_output_tokens: SUMMARY_TOKENS.min(left).min(budget / 4).max(1),
        }
    }

    /// The prompts that the current one leans on: back to the request that opened the task.
    pub(crate) fn earlier_prompts(&self, budget: u32) -> Vec<Seq> {
        let mut room = budget.saturating_sub(self.setup_estimate) / 2;
        let mut keep = Vec::new();
        let mut is_complete = false;
        let prompts = self
            .items
            .iter()
            .filter(|item| item.role == ItemRole::Prompt);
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
        let sparing_prompts = |before, keep_bytes| Prune {
            keep: keep.to_vec(),
            ..prune_everything(before, keep_bytes)
        };
        let cuts = [
            prune_results(newest, 300),
            sparing_prompts(newest, 300),
            sparing_prompts(next_seq, 2000),
            sparing_prompts(next_seq, 300),
            prune_everything(next_seq, 300),
            prune_everything(next_seq, 0),
        ];
        match cuts.into_iter().find(|cut| fits(&self.after_prune(cut))) {
            Some(cut) => Compaction::Prune(cut),
            None if self.size() < budget => Compaction::None,
            None => Compaction::Full {
                size: self.size(),
                budget,
            },
        }
    }

    fn after_prune(&self, prune: &Prune) -> Self {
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
        let mut start = next_seq;
        let mut kept = 0;
        for unit in self.units().rev() {
            kept += unit.iter().map(|item| item.estimate).sum::<u32>();
            if start != next_seq && (kept > tokens || unit[0].role == ItemRole::Summary) {
                break;
            }
            start = unit[0].seq;
        }
        start
    }

    /// The first unit that a summary request of `tokens` has no room for.
    fn start_of_overflow(&self, tokens: u32) -> Seq {
        let mut total = self.setup_estimate + estimate(INSTRUCTION) + super::MESSAGE_TOKENS;
        for unit in self.units() {
            total += unit.iter().map(|item| item.estimate).sum::<u32>();
            if self.scaled(total) > tokens {
                return unit[0].seq;
            }
        }
        Seq::MAX
    }

    /// Where the last `keep` finished turns begin, once there are twice as many.
    fn start_of_kept_turns(&self, keep: u32) -> Option<Seq> {
        // A prompt that outlived a summary is all that is left of its turn.
        let summary = self
            .items
            .iter()
            .find(|item| item.role == ItemRole::Summary);
        let summarised_to = summary.map(|summary| summary.seq);
        let is_whole_turn = |item: &Item| Some(item.seq) > summarised_to;
        let prompts = self.items.iter().filter(|item| {
            self.is_current_prompt(item) || item.role == ItemRole::Prompt && is_whole_turn(item)
        });
        let mut turns: Vec<u32> = prompts.map(|item| item.turn).collect();
        turns.dedup();
        let finished = turns.len().saturating_sub(1);
        let keep = keep as usize;
        if finished < (2 * keep).max(1) {
            return None;
        }
        let first = turns[finished - keep];
        self.items
            .iter()
            .find(|item| item.turn == first)
            .map(|item| item.seq)
    }

    /// The size of a request for a summary of what was logged before `before`.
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
                || matches!(item.role, ItemRole::Section(_) | ItemRole::Summary)
        };
        self.items
            .iter()
            .filter(|item| item.seq < before && !kept(item))
            .map(|item| item.estimate)
            .sum()
    }
}

fn prune_results(before: Seq, keep_bytes: usize) -> Prune {
    Prune {
        before,
        keep_bytes,
        note: "\n[The rest was pruned to save room.]".into(),
        everything: false,
        keep: Vec::new(),
    }
}

fn prune_everything(before: Seq, keep_bytes: usize) -> Prune {
    Prune {
        everything: true,
        ..prune_results(before, keep_bytes)
    }
}
