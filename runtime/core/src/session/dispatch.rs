//! A reply's calls, from the execution gate to their results.

use super::{Effect, Machine};
use crate::{
    calls,
    event::{CallStatus, Event, Limit, Outcome, ToolResult},
    ids::{CallId, Seq},
    model::Message,
    policy::{Admitted, CallPlace, Refusal},
};

const PAGE_BYTES: usize = 50_000;
/// A shorter result costs no more than a pointer to it.
const POINTER_FROM_BYTES: usize = 300;

impl Machine {
    /// Takes the open calls through the execution gate, and answers those that it refuses.
    fn admit(&mut self) -> Vec<Admitted> {
        let Some(policy) = self.state.policy.clone() else {
            return Vec::new();
        };
        let slots = self.state.slots().iter();
        let admissions: Vec<_> = slots
            .filter(|slot| slot.result.is_none())
            .map(|slot| {
                (
                    slot.call.id.clone(),
                    policy.admit(&slot.call, CallPlace::at(slot.seq)),
                )
            })
            .collect();
        let mut admitted = Vec::new();
        let mut garbled = 0;
        for (call_id, admission) in admissions {
            match admission {
                Ok(call) => admitted.push(call),
                Err(refusal) => {
                    garbled += usize::from(self.is_garbled(&refusal));
                    self.refuse(call_id, refusal);
                }
            }
        }
        if !admitted.is_empty() {
            self.transient.failed_replies = 0;
        } else if garbled > 0 {
            self.calls_failed();
        }
        admitted
    }

    /// Whether the fault lies in how the call was written, and not in what it asked for.
    fn is_garbled(&self, refusal: &Refusal) -> bool {
        let Refusal::NotOffered { name, .. } = refusal else {
            return true;
        };
        let mut catalog = self
            .transient
            .plan
            .iter()
            .flat_map(|plan| plan.catalog.iter());
        !catalog.any(|tool| tool.name == *name)
    }

    fn refuse(&mut self, call_id: CallId, refusal: Refusal) {
        if let Some(event) = refusal.event(&call_id) {
            self.log(event);
        }
        let mut reason = refusal.to_string();
        if let Refusal::NotOffered { name, .. } = &refusal
            && let Some(plan) = &self.transient.plan
            && self.is_garbled(&refusal)
            && !plan.tools.is_empty()
        {
            reason = format!("{reason}. {}", calls::advice(name, &plan.tools));
        }
        let result = ToolResult::error(call_id, refusal.status(), reason);
        self.log(Event::Result(Box::new(result)));
    }

    /// The most bytes for one result: a tenth of the budget at about four bytes a token, and half of it
    /// for all of a step's pages.
    pub(super) fn page_bytes(&self, pages: usize) -> usize {
        let budget_bytes = self.budget() as usize * 4;
        PAGE_BYTES
            .min(budget_bytes / 10)
            .min(budget_bytes / 2 / pages)
            .max(1000)
    }

    /// Starts the open calls that pass the execution gate.
    pub(super) fn dispatch(&mut self) {
        let calls = self.admit();
        if !calls.is_empty() {
            let page_bytes = self.page_bytes(calls.len());
            self.step.effects.push(Effect::Run { calls, page_bytes });
        }
    }

    /// Ends the turn, and runs none of the open calls.
    pub(super) fn halt(&mut self, outcome: Outcome, limit: Limit, reason: String) {
        for call in self.admit() {
            let text = format!("Not run: {reason}.");
            let result = ToolResult::error(call.id().clone(), CallStatus::NotStarted, text);
            self.log(Event::Result(Box::new(result)));
        }
        self.end(outcome, Some(limit), reason);
    }

    pub(super) fn finished(&mut self, mut result: ToolResult) {
        let Some(slot) = self.state.open_slot(&result.call_id) else {
            return;
        };
        if let Some(plan) = &self.transient.plan
            && let Some(text) = &plan.text
        {
            self.transient
                .tries
                .note(&slot.call, &result, text.test.as_deref());
        }
        // Some providers refuse a result that is blank.
        if result.text.trim().is_empty() {
            result.text = "(no output)".into();
        }
        if !self.state.runs_script()
            && let Some((seq, call)) = self.earlier_copy(&result)
        {
            result.same_as = Some(seq);
            result.text = format!("[The same as the result of call {call} above.]").into();
        }
        self.log(Event::Result(Box::new(result)));
    }

    /// The earlier result with the same text, if a pointer to it is worth having.
    fn earlier_copy(&self, result: &ToolResult) -> Option<(Seq, CallId)> {
        if result.text.len() < POINTER_FROM_BYTES || !result.images.is_empty() || result.ends_turn {
            return None;
        }
        if let Some(item) = self.state.view.result_with(&result.text)
            && let Message::Tool { call, .. } = &item.message
        {
            return Some((item.seq, call.clone()));
        }
        let slots = self.state.slots().iter();
        let (seq, same) = slots
            .take_while(|slot| slot.call.id != result.call_id)
            .filter_map(|slot| slot.result.as_ref())
            .find(|(_, earlier)| earlier.text == result.text)?;
        Some((*seq, same.call_id.clone()))
    }
}
