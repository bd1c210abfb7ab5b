//! What the machine does with a reply, its calls and their results.

use super::{Effect, Machine};
use crate::{
    context::estimate,
    event::{
        AssistantMessage, CallStatus, Cut, Denied, Event, Limit, Origin, Outcome, Summary,
        SummaryFailed, ToolResult, Window,
    },
    ids::{CallId, Seq},
    model::{Fault, Message, ModelError, Reply, ToolCall, Usage},
    pace::{Progress, Verdict},
    policy::Refusal,
};

const MAX_OVERFLOWS: u32 = 6;
const MAX_CUT_REPLIES: u32 = 3;
const PAGE_BYTES: usize = 50_000;
/// A shorter result costs no more than a pointer to it.
const POINTER_FROM_BYTES: usize = 300;

impl Machine {
    fn summarising(&self) -> Option<Seq> {
        Some(
            self.state
                .turn
                .as_ref()?
                .request
                .as_ref()?
                .0
                .summarise
                .as_ref()?
                .before,
        )
    }

    fn budget(&self) -> u32 {
        self.state.view.budget(
            self.state
                .policy
                .as_ref()
                .and_then(|policy| policy.max_context_tokens),
        )
    }

    pub(super) fn replied(&mut self, reply: Reply) {
        if let Some(before) = self.summarising() {
            return self.summarised(before, reply);
        }
        (self.live.overflows, self.live.refusal) = (0, None);
        let Reply {
            text,
            reasoning,
            mut calls,
            opaque,
            usage,
            truncated,
        } = reply;
        let mut message = AssistantMessage {
            text: text.into(),
            reasoning: reasoning.into(),
            usage,
            opaque,
            ..Default::default()
        };
        if truncated {
            message.cut = Some(Cut::OutputLimit);
            let mid_answer = calls.is_empty() && !message.text.is_empty();
            // Providers refuse a history with an empty message.
            if message.text.is_empty() {
                message.text = "(cut off)".into();
            }
            self.log(Event::Assistant(Box::new(message)));
            self.live.cut_replies += 1;
            if mid_answer || self.live.cut_replies >= MAX_CUT_REPLIES {
                return self.end(
                    Outcome::Stopped,
                    Some(Limit::Output),
                    "the reply ran into the output limit".into(),
                );
            }
            return self.tell(
                Origin::Troupe,
                "Your reply ran into the output limit, so nothing was run. Work in smaller pieces.",
            );
        }
        self.live.cut_replies = 0;
        self.name_calls(&mut calls);
        message.calls = calls.len();
        let verdict = self.judge(&calls);
        self.log(Event::Assistant(Box::new(message)));
        calls
            .into_iter()
            .for_each(|call| self.log(Event::Call(call)));
        match verdict {
            Verdict::Run => self.dispatch(),
            Verdict::Warn(warning) => {
                self.live.warning = Some(warning);
                self.dispatch();
            }
            Verdict::Halt {
                outcome,
                limit,
                reason,
            } => {
                for call in self.admit() {
                    let result = ToolResult::error(
                        call.id().clone(),
                        CallStatus::NotStarted,
                        format!("Not run: {reason}."),
                    );
                    self.log(Event::Result(Box::new(result)));
                }
                self.end(outcome, Some(limit), reason);
            }
        }
    }

    fn judge(&self, calls: &[ToolCall]) -> Verdict {
        match (&self.live.plan, &self.state.turn) {
            (Some(plan), Some(turn)) if !calls.is_empty() => plan.pace.judge(&Progress {
                policy: &plan.policy,
                calls,
                steps: turn.steps - turn.spent,
                repeats: self.state.loops.repeats(calls),
            }),
            _ => Verdict::Run,
        }
    }

    /// Some servers send no ids, or the same ones in every reply.
    fn name_calls(&self, calls: &mut [ToolCall]) {
        for n in 0..calls.len() {
            let id = &calls[n].id;
            let earlier = self
                .state
                .view
                .items()
                .iter()
                .flat_map(|item| item.message.calls());
            if id.as_str().is_empty() || calls[..n].iter().chain(earlier).any(|call| call.id == *id)
            {
                calls[n].id = CallId::new(format!("call_{}_{n}", self.state.next_seq));
            }
        }
    }

    /// Takes the open calls through the execution gate, and answers those that it refuses.
    fn admit(&mut self) -> Vec<crate::policy::Admitted> {
        let Some(policy) = self.state.policy.clone() else {
            return Vec::new();
        };
        let open = self
            .state
            .slots()
            .iter()
            .filter(|slot| slot.result.is_none());
        let judged: Vec<_> = open
            .map(|slot| (slot.call.id.clone(), policy.admit(&slot.call, slot.seq)))
            .collect();
        let mut admitted = Vec::new();
        for (call_id, verdict) in judged {
            match verdict {
                Ok(call) => admitted.push(call),
                Err(refusal) => {
                    let (reason, mut status) = (refusal.to_string(), CallStatus::NotStarted);
                    if let Refusal::NotOffered { name, .. } = refusal {
                        status = CallStatus::Denied;
                        self.log(Event::Denied(Denied {
                            call_id: call_id.clone(),
                            name,
                            reason: reason.clone(),
                        }));
                    }
                    self.log(Event::Result(Box::new(ToolResult::error(
                        call_id, status, reason,
                    ))));
                }
            }
        }
        admitted
    }

    pub(super) fn dispatch(&mut self) {
        let calls = self.admit();
        if !calls.is_empty() {
            // A tenth of the budget at about four bytes a token, and half of it for all the pages of one step.
            let budget_bytes = self.budget() as usize * 4;
            let page_bytes = PAGE_BYTES
                .min(budget_bytes / 10)
                .min(budget_bytes / 2 / calls.len())
                .max(1000);
            self.step.effects.push(Effect::Run { calls, page_bytes });
        }
    }

    pub(super) fn finished(&mut self, mut result: ToolResult) {
        if self.state.open_slot(&result.call_id).is_none() {
            return;
        }
        if result.text.is_empty() {
            result.text = "(no output)".into();
        }
        if let Some((seq, call)) = self.earlier_copy(&result) {
            result.same_as = Some(seq);
            result.text = format!("[The same as the result of call {call} above.]").into();
        }
        self.log(Event::Result(Box::new(result)));
    }

    fn earlier_copy(&self, result: &ToolResult) -> Option<(Seq, CallId)> {
        if result.text.len() < POINTER_FROM_BYTES || !result.images.is_empty() || result.ends_turn {
            return None;
        }
        if let Some(item) = self.state.view.result_with(&result.text)
            && let Message::Tool { call, .. } = &item.message
        {
            return Some((item.seq, call.clone()));
        }
        let before = self
            .state
            .slots()
            .iter()
            .take_while(|slot| slot.call.id != result.call_id);
        let same = before
            .filter_map(|slot| slot.result.as_ref())
            .find(|(_, earlier)| earlier.text == result.text);
        same.map(|(seq, earlier)| (*seq, earlier.call_id.clone()))
    }

    fn summarised(&mut self, before: Seq, reply: Reply) {
        let text = format!(
            "Summary of the earlier conversation:\n{}",
            reply.text.trim()
        );
        let summary = Summary {
            before,
            text: text.into(),
            usage: reply.usage,
        };
        let mut after = self.state.view.clone();
        after.summarise(&summary, 0);
        // Folding a few short turns away may cost some tokens; only a summary that wastes real room is refused.
        let wasteful = after.estimate() >= self.state.view.estimate()
            && estimate(&summary.text) > self.budget() / 50;
        match () {
            () if reply.text.trim().is_empty() => {
                self.summary_failed("the model returned no summary".into(), reply.usage)
            }
            () if reply.truncated => {
                self.summary_failed("the summary ran into the output limit".into(), reply.usage)
            }
            () if wasteful => self.summary_failed(
                "the summary was no shorter than the history".into(),
                reply.usage,
            ),
            () => self.log(Event::Summary(summary)),
        }
    }

    fn summary_failed(&mut self, reason: String, usage: Option<Usage>) {
        self.live.summary_failed_at =
            Some(self.state.view.size().saturating_add(self.budget() / 10));
        self.log(Event::SummaryFailed(SummaryFailed { reason, usage }));
    }

    pub(super) fn request_failed(&mut self, error: ModelError) {
        if let Fault::Overflow { window } = error.kind
            && self.live.overflows < MAX_OVERFLOWS
        {
            self.live.overflows += 1;
            self.live.refusal = Some(error.message);
            let (view, request) = (
                &self.state.view,
                self.state
                    .turn
                    .as_ref()
                    .and_then(|turn| turn.request.as_ref()),
            );
            // A server that names its window may have counted the output that was asked for against it.
            let output = window
                .and(request)
                .and_then(|(mark, _)| mark.max_output_tokens)
                .unwrap_or(0);
            let (asked, known) = (view.size().saturating_add(output), view.budget(None));
            // The stated window helps only if our own count shows the request to be near it.
            let stated = window.filter(|window| *window < known && *window / 10 * 8 < asked);
            return self.log(Event::Window(Window {
                tokens: stated.unwrap_or(asked.min(known) / 10 * 9),
            }));
        }
        if self.summarising().is_some() {
            return self.summary_failed(error.message, None);
        }
        let Some((fallback, plan)) = self
            .live
            .plan
            .as_mut()
            .and_then(|plan| Some((plan.fallback.take()?, plan.clone())))
        else {
            let limit = (!matches!(error.kind, Fault::Fatal | Fault::Overflow { .. }))
                .then_some(Limit::Provider);
            return self.end(Outcome::Failed, limit, error.message);
        };
        self.log(Event::notice(format!(
            "{error}. Falling back to {} for this turn.",
            fallback.label()
        )));
        self.set_up(fallback, &plan);
        self.state.close_request();
    }
}
