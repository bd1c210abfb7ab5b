//! The model's view of a session: appended to, and rewritten only by compaction.

mod compaction;
mod cut;
mod estimate;
mod ledger;
mod rendering;
mod rewrite;

pub use compaction::{Compaction, CompactionOptions};
pub use estimate::estimate;
pub use ledger::{CountedPart, Counter, LedgerDraft};

use crate::{
    event::{PrefixBreak, RequestMark},
    ids::Seq,
    model::{Message, Quirk, Reply, Request, Setup, Source, ToolStyle, Usage},
};
use std::sync::{Arc, OnceLock};

/// A message in the context.
#[derive(Clone, Debug)]
pub struct Item {
    pub seq: Seq,
    /// The turn whose prompt it belongs to.
    pub turn: u32,
    pub source: Source,
    pub role: ItemRole,
    pub message: Message,
    pub pruned: bool,
    estimate: u32,
    tokens: OnceLock<u32>,
}

/// What compaction must know of an item.
#[derive(Clone, Debug, PartialEq)]
pub enum ItemRole {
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
    pub fn new(seq: Seq, turn: u32, source: Source, role: ItemRole, message: Message) -> Self {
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

    fn rewritten(&self, role: ItemRole, message: Message) -> Self {
        Self::new(self.seq, self.turn, self.source, role, message)
    }

    fn is_result(&self) -> bool {
        matches!(self.message, Message::Tool { .. })
    }

    fn is_whole_result(&self) -> bool {
        self.is_result() && !self.pruned && self.role == ItemRole::Plain
    }
}

fn setup_estimate(setup: &Setup) -> u32 {
    estimate(&setup.system_text()) + estimate(&ledger::schemas(&setup.tools))
}

/// troupe's own count of a request and its reply, for a provider that reports no usage.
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
    let usage = Usage {
        input_tokens: input.map(u64::from).sum(),
        output_tokens: output.map(u64::from).sum(),
        estimated: true,
        ..Usage::default()
    };
    usage.priced(request.setup.model.price)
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

/// The context: the setup and the messages that the next request will send.
#[derive(Clone, Debug, Default)]
pub struct View {
    setup: Option<Arc<Setup>>,
    setup_estimate: u32,
    items: Vec<Arc<Item>>,
    items_estimate: u32,
    /// The turn whose prompt is being worked on.
    pub(crate) turn: u32,
    calibration: Option<Calibration>,
    provider_count: Option<cut::ProviderCount>,
    learned_window: Option<u32>,
    /// How many messages have ever been added.
    entered: usize,
    /// How many of them a summary or a rewind has removed.
    dropped: usize,
    rewritten_at: Seq,
    prefix_break: Option<PrefixBreak>,
}

/// How the provider's last count compared with our estimate.
#[derive(Clone, Copy, Debug)]
struct Calibration {
    /// The provider's tokens for each of ours.
    scale: f64,
    /// How much of our estimate that count covers.
    covered: u32,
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
        let prompt = self
            .items
            .iter()
            .rfind(|item| item.role == ItemRole::Prompt);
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
        let Some(Calibration { scale, covered }) = self.calibration else {
            return estimate;
        };
        let covered = covered.min(estimate);
        (f64::from(covered) * scale + f64::from(estimate - covered) * scale.max(1.0)) as u32
    }

    /// The most tokens that a request may have: the least of the known windows and the given limit.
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
            .find(|item| matches!(&item.role, ItemRole::Section(section) if section == name));
        if let Some(update) = update {
            return Some(update.message.text());
        }
        let system = &self.setup.as_ref()?.system;
        let section = system.iter().find(|section| section.name == name)?;
        Some(&section.text)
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

    /// Takes back the items from `seq` on, which no request has held.
    pub(crate) fn retract(&mut self, seq: Seq) {
        while let Some(item) = self.items.pop_if(|item| item.seq >= seq) {
            self.items_estimate -= item.estimate;
            self.entered -= 1;
        }
    }

    pub(crate) fn set_up(&mut self, setup: Arc<Setup>, seq: Seq) {
        if let Some(old) = self.setup.replace(setup.clone()) {
            let same_model = old.model.label() == setup.model.label();
            if !same_model {
                self.calibration = None;
                self.rewrote(seq, PrefixBreak::Model);
            } else if old.tools != setup.tools || old.model.tool_style != setup.model.tool_style {
                self.rewrote(seq, PrefixBreak::Tools);
            }
            let same_window = old.model.context_window == setup.model.context_window;
            if !same_model || !same_window {
                self.learned_window = None;
            }
        }
        self.setup_estimate = setup_estimate(&setup);
    }

    /// Takes in the provider's count of the last request. Some servers cut a long prompt silently and
    /// report what is left, so a very low count is not believed.
    pub(crate) fn calibrate(&mut self, reported: u64) {
        if reported == 0 {
            return;
        }
        let estimate = self.estimate().max(1);
        self.provider_count = Some(cut::ProviderCount {
            tokens: u32::try_from(reported).unwrap_or(u32::MAX),
            items: self.items.len(),
        });
        self.calibration = Some(Calibration {
            scale: (reported as f64 / f64::from(estimate)).clamp(0.5, 4.0),
            covered: estimate,
        });
    }

    pub(crate) fn learn_window(&mut self, tokens: Option<u32>) {
        self.learned_window = tokens;
    }

    fn is_current_prompt(&self, item: &Item) -> bool {
        item.role == ItemRole::Prompt && item.turn == self.turn
    }

    /// Records that the next request will not extend the last one.
    fn rewrote(&mut self, seq: Seq, cause: PrefixBreak) {
        self.items_estimate = self.items.iter().map(|item| item.estimate).sum();
        let estimate = self.estimate();
        if let Some(calibration) = &mut self.calibration {
            calibration.covered = calibration.covered.min(estimate);
        }
        self.provider_count = None;
        self.rewritten_at = seq;
        self.prefix_break = Some(cause);
    }

    pub(crate) fn take_prefix_break(&mut self) -> Option<PrefixBreak> {
        self.prefix_break.take()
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
                    ItemRole::Plain,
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
