//! A reply's calls in the fold, from when they are logged until they enter the context.

use super::{State, state::AllowanceProgress};
use crate::{
    context::{Item, ItemRole, View},
    event::{AssistantMessage, CallStart, CallStatus, ToolResult},
    ids::{CallId, Seq},
    model::{Message, Source, ToolCall},
    tool::Access,
};
use serde_json::Value;
use std::hash::{DefaultHasher, Hash, Hasher};

/// A reply's calls. They enter the context together with their results, in call order.
#[derive(Clone, Debug)]
pub(super) struct CallBatch {
    seq: Seq,
    message: AssistantMessage,
    slots: Vec<CallSlot>,
}

/// One call of a batch, and how far it has come.
#[derive(Clone, Debug)]
pub(super) struct CallSlot {
    pub seq: Seq,
    pub call: ToolCall,
    pub started: Option<Access>,
    /// It was started by the process that drives the session now.
    pub running: bool,
    pub result: Option<(Seq, ToolResult)>,
}

impl CallBatch {
    pub fn new(seq: Seq, message: AssistantMessage) -> Self {
        Self {
            seq,
            message,
            slots: Vec::new(),
        }
    }

    pub fn add_call(&mut self, seq: Seq, call: ToolCall) {
        self.slots.push(CallSlot {
            seq,
            call,
            started: None,
            running: false,
            result: None,
        });
    }

    pub fn mark_started(&mut self, start: &CallStart) {
        for slot in &mut self.slots {
            if slot.call.id == start.call_id {
                slot.started = Some(start.access);
                slot.running = true;
            }
        }
    }

    /// Hands the batch to a new process. Only the calls that were logged can be answered.
    pub fn resume(&mut self) {
        self.message.calls = self.slots.len();
        for slot in &mut self.slots {
            slot.running = false;
        }
    }

    fn is_complete(&self) -> bool {
        self.slots.len() >= self.message.calls
            && self.slots.iter().all(|slot| slot.result.is_some())
    }
}

impl State {
    /// The calls of the latest reply, until all of them have their results.
    pub(super) fn slots(&self) -> &[CallSlot] {
        self.turn
            .as_ref()
            .and_then(|turn| turn.batch.as_ref())
            .map_or(&[], |batch| &batch.slots)
    }

    /// The call of this id, if it has no result yet.
    pub(super) fn open_slot(&self, id: &CallId) -> Option<&CallSlot> {
        self.slots()
            .iter()
            .find(|slot| slot.call.id == *id && slot.result.is_none())
    }

    pub(super) fn apply_result(&mut self, seq: Seq, result: &ToolResult) {
        let Some(turn) = &mut self.turn else { return };
        let Some(batch) = &mut turn.batch else { return };
        for seen in result.all_seen() {
            self.seen.insert(seen.path.clone(), seen.hash.clone());
        }
        let slot = batch
            .slots
            .iter_mut()
            .find(|slot| slot.call.id == result.call_id);
        if let Some(slot) = slot {
            let wrote = slot.started.is_some_and(|access| access != Access::Read);
            let is_new =
                result.same_as.is_none() && turn.result_hashes.insert(content_hash(result));
            let progress = if is_new || wrote && result.seen.is_some() {
                AllowanceProgress::Made
            } else if wrote {
                AllowanceProgress::Unknown
            } else {
                AllowanceProgress::Nothing
            };
            turn.progress = turn.progress.max(progress);
            turn.wrote_since_check |= wrote;
            slot.result = Some((seq, result.clone()));
        }
        self.close_batch_if_complete();
    }

    /// Takes the last calls back out of the context, which no request has held yet. The script's is open again, and so is
    /// each that never started.
    pub(super) fn reopen_batch(&mut self, script: &CallId) {
        let Some(turn) = &mut self.turn else { return };
        let Some(mut batch) = self.paused_batch.take() else {
            return;
        };
        self.view.retract(batch.seq);
        batch.resume();
        for slot in &mut batch.slots {
            let is_script = slot.call.id == *script;
            slot.result
                .take_if(|(_, result)| is_script || result.status == CallStatus::NotStarted);
        }
        turn.has_replied = !batch.message.unasked;
        turn.batch = Some(batch);
    }

    /// Moves a batch into the context once every call has its result.
    pub(super) fn close_batch_if_complete(&mut self) {
        let runs_script = self.runs_script();
        let Some(turn) = &mut self.turn else { return };
        let Some(batch) = turn.batch.take_if(|batch| batch.is_complete()) else {
            return;
        };
        self.paused_batch = self.scripts.pause.is_some().then(|| batch.clone());
        let CallBatch {
            seq,
            message,
            slots,
        } = batch;
        let calls: Vec<ToolCall> = slots.iter().map(|slot| slot.call.clone()).collect();
        if !calls.is_empty() && !message.unasked {
            turn.steps += 1;
            self.repeats.note_reply(&calls);
        }
        let mut results = slots.iter().flat_map(|slot| &slot.result);
        if message.concludes && results.all(|(_, result)| result.succeeded()) {
            turn.answered = true;
            self.answer = message.text.clone();
        }
        let reply = reply_item(&self.view, seq, message, calls);
        self.view.push(reply);
        for (seq, result) in slots.into_iter().filter_map(|slot| slot.result) {
            if result.ends_turn && !turn.has_given_up {
                turn.has_given_up = result.gives_up;
                turn.answered = true;
                self.answer = result.text.clone();
            }
            if runs_script {
                turn.answered = !result.is_error;
                self.answer = result.text.clone();
            }
            let item = result_item(&self.view, seq, result);
            self.view.push(item);
        }
    }
}

fn reply_item(view: &View, seq: Seq, message: AssistantMessage, mut calls: Vec<ToolCall>) -> Item {
    // Providers refuse a history whose arguments are not a JSON object.
    for call in &mut calls {
        let arguments = serde_json::from_str::<Value>(&call.arguments);
        if !arguments.is_ok_and(|value| value.is_object()) {
            call.arguments = "{}".into();
        }
    }
    let reply = Message::Assistant {
        text: message.text,
        reasoning: message.reasoning,
        calls,
        opaque: message.opaque,
    };
    Item::new(seq, view.turn, Source::History, ItemRole::Plain, reply)
}

fn result_item(view: &View, seq: Seq, result: ToolResult) -> Item {
    let original = result
        .same_as
        .and_then(|to| view.items().iter().find(|item| item.seq == to));
    let role = match original {
        Some(item) => ItemRole::Pointer {
            to: item.seq,
            original: item.message.text().clone(),
        },
        None => ItemRole::Plain,
    };
    let source = result.source.unwrap_or(Source::ToolResult);
    let message = Message::Tool {
        call: result.call_id,
        text: result.text,
        images: result.images,
        is_error: result.is_error,
    };
    Item::new(seq, view.turn, source, role, message)
}

fn content_hash(result: &ToolResult) -> u64 {
    let mut hasher = DefaultHasher::new();
    result.text.hash(&mut hasher);
    for image in &result.images {
        image.base64.hash(&mut hasher);
    }
    hasher.finish()
}
