//! Applies the events that rewrite the context: a prune, a summary and a rewind.

use super::{Item, ItemRole, View};
use crate::{
    event::{PrefixBreak, Prune, Summary},
    ids::Seq,
    model::{Message, Source, ToolCall},
    text,
};
use std::sync::Arc;

impl View {
    pub(crate) fn prune(&mut self, prune: &Prune, seq: Seq) {
        for n in 0..self.items.len() {
            let item = &self.items[n];
            if self.is_spared(item, prune) {
                continue;
            }
            if let Some(message) = shortened(&item.message, prune) {
                self.items[n] = Arc::new(Item {
                    pruned: true,
                    ..item.rewritten(item.role.clone(), message)
                });
            }
        }
        self.mend_pointers(Some(prune));
        self.rewrote(seq, PrefixBreak::Prune);
    }

    fn is_spared(&self, item: &Item, prune: &Prune) -> bool {
        item.seq >= prune.before
            || self.is_current_prompt(item)
            || prune.keep.contains(&item.seq)
            || matches!(
                item.role,
                ItemRole::Pointer { .. } | ItemRole::Section(_) | ItemRole::Summary
            )
            || !(item.is_result() || prune.everything)
    }

    pub(crate) fn summarise(&mut self, summary: &Summary, seq: Seq) {
        let old = std::mem::take(&mut self.items);
        let position = summary.before.saturating_sub(1);
        let message = Message::user(summary.text.clone());
        let first = Item::new(position, 0, Source::History, ItemRole::Summary, message);
        let mut items = vec![Arc::new(first)];
        for (n, item) in old.iter().enumerate() {
            let is_latest_section = matches!(item.role, ItemRole::Section(_))
                && !old[n + 1..].iter().any(|later| later.role == item.role);
            let is_kept_prompt = self.is_current_prompt(item)
                || item.role == ItemRole::Prompt && summary.keep.contains(&item.seq);
            if item.seq >= summary.before || is_latest_section || is_kept_prompt {
                items.push(item.clone());
            } else if item.role != ItemRole::Summary {
                self.dropped += 1;
            }
        }
        self.items = items;
        self.mend_pointers(None);
        self.rewrote(seq, PrefixBreak::Summary);
    }

    pub(crate) fn rewind(&mut self, to: Seq, seq: Seq) {
        let kept = self.items.partition_point(|item| item.seq < to);
        self.dropped += self.items.len() - kept;
        self.items.truncate(kept);
        self.rewrote(seq, PrefixBreak::Rewind);
    }

    /// A pointer whose original is gone takes its text back, as pruned as anything else of its age.
    fn mend_pointers(&mut self, prune: Option<&Prune>) {
        for n in 0..self.items.len() {
            let item = &self.items[n];
            let ItemRole::Pointer { to, original } = &item.role else {
                continue;
            };
            let Message::Tool { call, is_error, .. } = &item.message else {
                continue;
            };
            let has_original = self.items[..n]
                .iter()
                .any(|earlier| earlier.seq == *to && earlier.is_whole_result());
            if has_original {
                continue;
            }
            let whole = Message::Tool {
                call: call.clone(),
                text: original.clone(),
                images: Vec::new(),
                is_error: *is_error,
            };
            let mended = if let Some(prune) = prune
                && item.seq < prune.before
                && let Some(short) = shortened(&whole, prune)
            {
                Item {
                    pruned: true,
                    ..item.rewritten(ItemRole::Plain, short)
                }
            } else {
                item.rewritten(ItemRole::Plain, whole)
            };
            self.items[n] = Arc::new(mended);
        }
    }
}

/// The message as `prune` leaves it, unless that is no shorter.
fn shortened(message: &Message, prune: &Prune) -> Option<Message> {
    let shorten = |text: &Arc<str>| -> Arc<str> {
        if is_worth_pruning(text, prune) || !message.images().is_empty() {
            format!("{}{}", text::head(text, prune.keep_bytes), prune.note).into()
        } else {
            text.clone()
        }
    };
    let shorter = match message {
        Message::User { text, .. } => Message::user(shorten(text)),
        Message::Tool {
            call,
            text,
            is_error,
            ..
        } => Message::Tool {
            call: call.clone(),
            text: shorten(text),
            images: Vec::new(),
            is_error: *is_error,
        },
        Message::Assistant {
            text,
            reasoning,
            calls,
            opaque,
        } => Message::Assistant {
            text: shorten(text),
            reasoning: shorten(reasoning),
            calls: calls
                .iter()
                .map(|call| shortened_call(call, prune))
                .collect(),
            opaque: opaque.clone(),
        },
    };
    (shorter != *message).then_some(shorter)
}

fn shortened_call(call: &ToolCall, prune: &Prune) -> ToolCall {
    if !is_worth_pruning(&call.arguments, prune) {
        return call.clone();
    }
    let start = text::head(&call.arguments, prune.keep_bytes / 2);
    ToolCall {
        arguments: serde_json::json!({ "shortened": start }).to_string(),
        ..call.clone()
    }
}

fn is_worth_pruning(text: &str, prune: &Prune) -> bool {
    text.len() > prune.keep_bytes + 2 * prune.note.len()
}
