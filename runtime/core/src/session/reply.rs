//! What the machine makes of a reply: an answer, calls, a summary, or a reason to ask again.

use super::{Blocks, Machine};
use crate::{
    calls::{self, written::WrittenCalls},
    context::estimate,
    event::{AssistantMessage, Cut, Event, Limit, Origin, Outcome, Summary, SummaryFailed},
    ids::{CallId, Seq},
    model::{Reply, ToolCall, Usage},
};

const MAX_CUT_REPLIES: u32 = 3;
const UNCLEAR_CALL: &str = "Your reply holds what looks like a tool call, written as text, and \
nothing was run. If you meant to call a tool, make a proper call now. If it was an example for the \
user, answer again with each of its lines quoted by \"> \".";

impl Machine {
    /// Where the summary that is being asked for ends.
    pub(super) fn summarising(&self) -> Option<Seq> {
        let request = self.state.open_request()?;
        Some(request.mark.summarise.as_ref()?.before)
    }

    pub(super) fn budget(&self) -> u32 {
        let policy = self.state.policy.as_ref();
        let limit = policy.and_then(|policy| policy.max_context_tokens);
        self.state.view.budget(limit)
    }

    pub(super) fn replied(&mut self, reply: Reply, blocks: Option<Blocks>) {
        if let Some(before) = self.summarising() {
            return self.summarised(before, reply);
        }
        if self.prompt_was_cut(reply.usage) {
            return;
        }
        self.transient.overflows = 0;
        self.transient.refusal = None;
        let message = AssistantMessage {
            text: reply.text.into(),
            reasoning: reply.reasoning.into(),
            usage: reply.usage,
            opaque: reply.opaque,
            ..AssistantMessage::default()
        };
        // The blocks that were closed are whole, and a test will judge them.
        if reply.truncated && !(blocks.is_some() && self.awaits_fix()) {
            let mid_answer = reply.calls.is_empty();
            return self.cut_off(message, mid_answer);
        }
        self.transient.cut_replies = 0;
        if !reply.calls.is_empty() {
            return self.start_calls(message, reply.calls);
        }
        match (self.written_calls(&message.text), blocks) {
            (WrittenCalls::Calls { prose, calls }, None) => {
                let text = prose.into();
                self.start_calls(AssistantMessage { text, ..message }, calls);
            }
            // In the text style a message's calls are not sent back, so its text must show them.
            (WrittenCalls::Calls { calls, .. }, Some(_)) => self.start_calls(message, calls),
            (WrittenCalls::Unclear, None) => self.ask_again(message, UNCLEAR_CALL),
            (WrittenCalls::Unclear, Some(blocks)) => self.act_on_blocks(message, blocks, true),
            (WrittenCalls::Nothing, Some(blocks)) => self.act_on_blocks(message, blocks, false),
            (WrittenCalls::Nothing, None) => self.log(Event::Assistant(Box::new(message))),
        }
    }

    fn written_calls(&self, text: &str) -> WrittenCalls {
        match &self.transient.plan {
            Some(plan) if !plan.policy.tools.is_empty() => {
                calls::written::find(text, &plan.catalog)
            }
            _ => WrittenCalls::Nothing,
        }
    }

    /// Logs a reply that ran into the output limit, and asks for a shorter one or ends the turn.
    fn cut_off(&mut self, mut message: AssistantMessage, mid_answer: bool) {
        message.cut = Some(Cut::OutputLimit);
        let has_text = !message.text.is_empty();
        // Providers refuse a history with an empty message.
        if !has_text {
            message.text = "(cut off)".into();
        }
        self.log(Event::Assistant(Box::new(message)));
        self.transient.cut_replies += 1;
        if mid_answer && has_text || self.transient.cut_replies >= MAX_CUT_REPLIES {
            let reason = "the reply ran into the output limit";
            return self.end(Outcome::Stopped, Some(Limit::Output), reason.into());
        }
        self.tell(
            Origin::Troupe,
            "Your reply ran into the output limit, so nothing was run. Work in smaller pieces.",
        );
    }

    /// Logs a reply that is no answer and runs nothing, and tells the model why.
    pub(super) fn ask_again(&mut self, message: AssistantMessage, why: &str) {
        self.log(Event::Assistant(Box::new(message)));
        self.tell(Origin::Troupe, why);
        self.reply_failed("wrote no call that could be run");
    }

    /// Logs a message with its calls as they were meant, and starts them.
    pub(super) fn start_calls(
        &mut self,
        mut message: AssistantMessage,
        mut written: Vec<ToolCall>,
    ) {
        self.name_calls(&mut written);
        message.calls = written.len();
        self.log(Event::Assistant(Box::new(message)));
        for call in written {
            let catalog = self.transient.plan.as_ref().map(|plan| &*plan.catalog);
            let meant = calls::repair(&call, catalog.unwrap_or_default());
            let was_repaired = meant != call;
            self.log(Event::Call(meant));
            if was_repaired {
                self.log(Event::Repaired(call));
            }
        }
        self.apply_loop_policy();
    }

    /// Gives each call an id of its own. Some servers send no ids, or the same ones in every reply.
    fn name_calls(&self, calls: &mut [ToolCall]) {
        for n in 0..calls.len() {
            let id = &calls[n].id;
            let items = self.state.view.items().iter();
            let earlier = items.flat_map(|item| item.message.calls());
            let mut taken = calls[..n].iter().chain(earlier);
            if id.as_str().is_empty() || taken.any(|call| call.id == *id) {
                calls[n].id = CallId::new(format!("call_{}_{n}", self.state.next_seq));
            }
        }
    }

    fn summarised(&mut self, before: Seq, reply: Reply) {
        let text = reply.text.trim();
        if text.is_empty() {
            return self.summary_failed("the model returned no summary", reply.usage);
        }
        if reply.truncated {
            return self.summary_failed("the summary ran into the output limit", reply.usage);
        }
        let summary = Summary {
            before,
            keep: self.state.view.earlier_prompts(self.budget()),
            text: format!("Summary of the earlier conversation:\n{text}").into(),
            usage: reply.usage,
        };
        let mut after = self.state.view.clone();
        after.summarise(&summary, 0);
        // Folding a few short turns away may cost some tokens. Only a waste of real room is refused.
        let is_wasteful = after.estimate() >= self.state.view.estimate()
            && estimate(&summary.text) > self.budget() / 50;
        if is_wasteful {
            return self.summary_failed("the summary was no shorter than the history", reply.usage);
        }
        self.log(Event::Summary(summary));
    }

    pub(super) fn summary_failed(&mut self, reason: &str, usage: Option<Usage>) {
        let size = self.state.view.size();
        self.transient.summary_failed_at = Some(size.saturating_add(self.budget() / 10));
        let reason = reason.into();
        self.log(Event::SummaryFailed(SummaryFailed { reason, usage }));
    }
}
