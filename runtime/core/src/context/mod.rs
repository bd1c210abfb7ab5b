//! The model's view of a session: appended to, and rewritten only by compaction.

mod compaction;
mod cut;
mod estimate;
mod ledger;
mod rendering;

pub use compaction::{Compaction, Pressure};
pub use estimate::estimate;
pub use ledger::{Counter, Draft};

use crate::{
    event::{PrefixBreak, Prune, RequestMark, Summary},
    ids::Seq,
    model::{Message, Quirk, Reply, Request, Setup, Source, ToolCall, ToolStyle, Usage},
    text,
};
use std::sync::{Arc, OnceLock};

/// A message in the context.
#[derive(Clone, Debug)]
pub struct Item {
    pub seq: Seq,
    /// The turn whose prompt it belongs to.
    pub turn: u32,
    pub source: Source,
    pub role: Role,
    pub message: Message,
    pub pruned: bool,
    estimate: u32,
    tokens: OnceLock<u32>,
}

/// What compaction must know of an item.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Plain,
    /// A person's words.
    Prompt,
    /// Replaces this section of the system prompt.
    Section(String),
    Summary,
    /// Stands for an earlier result, whose text it keeps in case that leaves the context.
    Pointer {
        to: Seq,
        original: Arc<str>,
    },
}

const MESSAGE_TOKENS: u32 = 4;
const IMAGE_TOKENS: u32 = 1200;

impl Item {
    pub fn new(seq: Seq, turn: u32, source: Source, role: Role, message: Message) -> Self {
        let estimate = size_of_message(&message, estimate);
        Self {
            seq,
            turn,
            source,
            role,
            message,
            pruned: false,
            estimate,
            tokens: OnceLock::new(),
        }
    }

    fn rewritten(&self, role: Role, message: Message) -> Self {
        Self::new(self.seq, self.turn, self.source, role, message)
    }

    fn is_result(&self) -> bool {
        matches!(self.message, Message::Tool { .. })
    }

    fn is_whole_result(&self) -> bool {
        self.is_result() && !self.pruned && self.role == Role::Plain
    }
}

fn setup_estimate(setup: &Setup) -> u32 {
    estimate(&setup.system_text()) + estimate(&ledger::schemas(&setup.tools))
}

/// For a provider that reports no usage of its own.
pub fn estimated_usage(request: &Request, reply: &Reply) -> Usage {
    let input = request
        .items
        .iter()
        .map(|item| item.estimate)
        .chain([setup_estimate(&request.setup)]);
    let calls = reply
        .calls
        .iter()
        .flat_map(|call| [&call.name, &call.arguments]);
    let output = [&reply.text, &reply.reasoning]
        .into_iter()
        .chain(calls)
        .map(|text| estimate(text));
    Usage {
        input_tokens: input.map(u64::from).sum(),
        output_tokens: output.map(u64::from).sum(),
        estimated: true,
        ..Usage::default()
    }
    .priced(request.setup.model.price)
}

fn size_of_message(message: &Message, count: impl Fn(&str) -> u32) -> u32 {
    let calls: u32 = message
        .calls()
        .iter()
        .map(|call| MESSAGE_TOKENS + count(&call.name) + count(&call.arguments))
        .sum();
    let reasoning = match message {
        Message::Assistant {
            reasoning,
            opaque: Some(_),
            ..
        } => count(reasoning),
        _ => 0,
    };
    MESSAGE_TOKENS
        + count(message.text())
        + calls
        + reasoning
        + IMAGE_TOKENS * message.images().len() as u32
}

#[derive(Clone, Debug, Default)]
pub struct View {
    setup: Option<Arc<Setup>>,
    setup_estimate: u32,
    items: Vec<Arc<Item>>,
    items_estimate: u32,
    /// The turn whose prompt is being worked on.
    pub(crate) turn: u32,
    /// How the provider's last count compared with our estimate, and the estimate that it covers.
    calibration: Option<(f64, u32)>,
    counted: Option<cut::Counted>,
    learned_window: Option<u32>,
    entered: usize,
    dropped: usize,
    rewritten_at: Seq,
    broken: Option<PrefixBreak>,
}

impl View {
    pub fn setup(&self) -> Option<&Arc<Setup>> {
        self.setup.as_ref()
    }

    pub fn items(&self) -> &[Arc<Item>] {
        &self.items
    }

    /// What the person last said.
    pub fn latest_prompt(&self) -> Arc<str> {
        let prompt = self.items.iter().rfind(|item| item.role == Role::Prompt);
        prompt
            .map(|item| item.message.text().clone())
            .unwrap_or_default()
    }

    /// Our own estimate, before any provider has corrected it.
    pub fn estimate(&self) -> u32 {
        self.setup_estimate + self.items_estimate
    }

    /// The next request's size: the provider's count of the last one, and an estimate of what came since.
    pub fn size(&self) -> u32 {
        self.scaled(self.estimate())
    }

    fn scaled(&self, estimate: u32) -> u32 {
        let (scale, covered) = self.calibration.unwrap_or((1.0, 0));
        let covered = covered.min(estimate);
        (f64::from(covered) * scale + f64::from(estimate - covered) * scale.max(1.0)) as u32
    }

    pub fn budget(&self, max_context_tokens: Option<u32>) -> u32 {
        let window = self.setup.as_ref().map(|setup| setup.model.context_window);
        [window, self.learned_window, max_context_tokens]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(u32::MAX)
    }

    /// The latest text of a section of the prompt.
    pub(crate) fn section(&self, name: &str) -> Option<&Arc<str>> {
        let update = self
            .items
            .iter()
            .rev()
            .find(|item| matches!(&item.role, Role::Section(section) if section == name));
        let first = || {
            self.setup
                .as_ref()?
                .system
                .iter()
                .find(|section| section.name == name)
                .map(|s| &s.text)
        };
        update.map(|item| item.message.text()).or_else(first)
    }

    /// The whole result in the context that has exactly this text.
    pub(crate) fn result_with(&self, text: &str) -> Option<&Item> {
        self.items
            .iter()
            .map(Arc::as_ref)
            .find(|item| item.is_whole_result() && **item.message.text() == *text)
    }

    pub(crate) fn push(&mut self, item: Item) {
        self.items_estimate += item.estimate;
        self.entered += 1;
        self.items.push(Arc::new(item));
    }

    pub(crate) fn set_up(&mut self, setup: Arc<Setup>, seq: Seq) {
        if let Some(old) = self.setup.replace(setup.clone()) {
            if old.model.label() != setup.model.label() {
                self.calibration = None;
                self.rewrote(seq, PrefixBreak::Model);
            } else if old.tools != setup.tools || old.model.tool_style != setup.model.tool_style {
                self.rewrote(seq, PrefixBreak::Tools);
            }
            let same_window = old.model.context_window == setup.model.context_window;
            if old.model.label() != setup.model.label() || !same_window {
                self.learned_window = None;
            }
        }
        self.setup_estimate = setup_estimate(&setup);
    }

    /// Some servers cut a long prompt silently and report what is left, so a very low count is not believed.
    pub(crate) fn calibrate(&mut self, reported: u64) {
        let estimate = self.estimate().max(1);
        if reported > 0 {
            self.counted = Some(cut::Counted {
                tokens: u32::try_from(reported).unwrap_or(u32::MAX),
                items: self.items.len(),
            });
            self.calibration = Some((
                (reported as f64 / f64::from(estimate)).clamp(0.5, 4.0),
                estimate,
            ));
        }
    }

    pub(crate) fn learn_window(&mut self, tokens: Option<u32>) {
        self.learned_window = tokens;
    }

    fn is_current_prompt(&self, item: &Item) -> bool {
        item.role == Role::Prompt && item.turn == self.turn
    }

    pub(crate) fn prune(&mut self, prune: &Prune, seq: Seq) {
        for n in 0..self.items.len() {
            let item = &self.items[n];
            let kept = item.seq >= prune.before
                || self.is_current_prompt(item)
                || prune.keep.contains(&item.seq)
                || matches!(
                    item.role,
                    Role::Pointer { .. } | Role::Section(_) | Role::Summary
                )
                || !(item.is_result() || prune.everything);
            if !kept && let Some(message) = shortened(&item.message, prune) {
                self.items[n] = Arc::new(Item {
                    pruned: true,
                    ..item.rewritten(item.role.clone(), message)
                });
            }
        }
        self.mend_pointers(Some(prune));
        self.rewrote(seq, PrefixBreak::Prune);
    }

    pub(crate) fn summarise(&mut self, summary: &Summary, seq: Seq) {
        let old = std::mem::take(&mut self.items);
        let (position, message) = (
            summary.before.saturating_sub(1),
            Message::user(summary.text.clone()),
        );
        let mut items = vec![Arc::new(Item::new(
            position,
            0,
            Source::History,
            Role::Summary,
            message,
        ))];
        for (n, item) in old.iter().enumerate() {
            let latest_section = matches!(item.role, Role::Section(_))
                && !old[n + 1..].iter().any(|i| i.role == item.role);
            let kept_prompt = self.is_current_prompt(item)
                || item.role == Role::Prompt && summary.keep.contains(&item.seq);
            if item.seq >= summary.before || latest_section || kept_prompt {
                items.push(item.clone());
            } else if item.role != Role::Summary {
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
            let (Role::Pointer { to, original }, Message::Tool { call, is_error, .. }) =
                (&item.role, &item.message)
            else {
                continue;
            };
            if self.items[..n]
                .iter()
                .any(|earlier| earlier.seq == *to && earlier.is_whole_result())
            {
                continue;
            }
            let whole = Message::Tool {
                call: call.clone(),
                text: original.clone(),
                images: Vec::new(),
                is_error: *is_error,
            };
            self.items[n] = Arc::new(
                match prune
                    .filter(|p| item.seq < p.before)
                    .and_then(|p| shortened(&whole, p))
                {
                    Some(short) => Item {
                        pruned: true,
                        ..item.rewritten(Role::Plain, short)
                    },
                    None => item.rewritten(Role::Plain, whole),
                },
            );
        }
    }

    fn rewrote(&mut self, seq: Seq, cause: PrefixBreak) {
        self.items_estimate = self.items.iter().map(|item| item.estimate).sum();
        let estimate = self.estimate();
        if let Some((_, covered)) = &mut self.calibration {
            *covered = estimate.min(*covered);
        }
        self.counted = None;
        self.rewritten_at = seq;
        self.broken = Some(cause);
    }

    pub(crate) fn take_break(&mut self) -> Option<PrefixBreak> {
        self.broken.take()
    }

    /// The request that `mark` stands for. Every word of it comes from the log.
    pub(crate) fn request(&self, mark: &RequestMark) -> Option<Request> {
        let setup = self.setup.clone()?;
        let mut items = match &mark.summarise {
            None => self.items.clone(),
            Some(part) => {
                let ask = Item::new(
                    part.before,
                    0,
                    Source::History,
                    Role::Plain,
                    Message::user(part.instruction.clone()),
                );
                self.items
                    .iter()
                    .filter(|item| item.seq < part.before)
                    .cloned()
                    .chain([Arc::new(ask)])
                    .collect()
            }
        };
        let is_text = setup.model.tool_style == ToolStyle::Text;
        if is_text {
            items = rendering::as_text(&items);
        }
        if is_text || setup.model.quirks.contains(&Quirk::RolesInTurn) {
            items = rendering::in_turn(&items);
        }
        Some(Request {
            number: mark.request,
            purpose: mark.purpose,
            setup,
            items,
            max_output_tokens: mark.max_output_tokens,
            rewritten_at: self.rewritten_at,
        })
    }
}

/// The message as `prune` leaves it, unless that is no shorter.
fn shortened(message: &Message, prune: &Prune) -> Option<Message> {
    let long = |text: &str| text.len() > prune.keep_bytes + 2 * prune.note.len();
    let short = |text: &Arc<str>| -> Arc<str> {
        match long(text) || !message.images().is_empty() {
            true => format!("{}{}", text::head(text, prune.keep_bytes), prune.note).into(),
            false => text.clone(),
        }
    };
    let shorter = match message {
        Message::User { text, .. } => Message::user(short(text)),
        Message::Tool {
            call,
            text,
            is_error,
            ..
        } => Message::Tool {
            call: call.clone(),
            text: short(text),
            images: Vec::new(),
            is_error: *is_error,
        },
        Message::Assistant {
            text,
            reasoning,
            calls,
            opaque,
        } => {
            let call = |call: &ToolCall| match long(&call.arguments) {
                true => {
                    let start = text::head(&call.arguments, prune.keep_bytes / 2);
                    ToolCall {
                        arguments: serde_json::json!({ "shortened": start }).to_string(),
                        ..call.clone()
                    }
                }
                false => call.clone(),
            };
            let calls = calls.iter().map(call).collect();
            Message::Assistant {
                text: short(text),
                reasoning: short(reasoning),
                calls,
                opaque: opaque.clone(),
            }
        }
    };
    (shorter != *message).then_some(shorter)
}
