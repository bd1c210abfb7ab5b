//! Winds down the work that a crash or a cancel has cut short.

use super::{Effect, Machine, machine::MachinePhase};
use crate::{
    event::{AssistantMessage, CallStatus, Cut, Event, Outcome, ToolResult},
    tool::Access,
};

const OUTCOME_UNKNOWN: &str = "Interrupted: troupe stopped while this call was running, so its outcome is unknown. \
It was not repeated. Check what it did before you try it again.";
const NOT_STARTED: &str = "Not run: the turn was interrupted before this call started.";

impl Machine {
    /// Takes up the log of a process that has died. A call with no result may have changed the world,
    /// so only those that cannot have are run again.
    pub(super) fn recover(&mut self, resume: bool, failure: Option<String>) {
        self.halted = !resume;
        let Some(turn) = &self.state.turn else {
            let last_end = self.state.last_end.as_ref();
            self.carry_on = resume && last_end.is_some_and(|end| end.outcome != Outcome::Done);
            return;
        };
        let has_prompt = turn.has_prompt;
        let outcome = self.outcome_if_cut_short();
        self.keep_streamed_text();
        let has_unknown_outcome = self
            .state
            .slots()
            .iter()
            .any(|slot| slot.result.is_none() && slot.started == Some(Access::Write));
        // The calls after one whose outcome is unknown may depend on it, so the model decides on them anew.
        if has_unknown_outcome || !resume {
            self.answer_open_calls(true);
        }
        if resume && has_prompt {
            return;
        }
        self.log_resume(self.state.policy.clone());
        match failure {
            Some(reason) => self.end(Outcome::Failed, None, reason),
            None => self.end(outcome, None, String::new()),
        }
    }

    pub(super) fn cancel(&mut self) {
        self.halted = true;
        self.carry_on = false;
        if self.is_idle() || self.transient.cancelled {
            return;
        }
        self.step.effects.push(Effect::Abort);
        if self.phase == MachinePhase::Preparing {
            return self.give_up(Outcome::Interrupted, String::new());
        }
        self.transient.cancelled = true;
        self.phase = MachinePhase::Running;
        self.keep_streamed_text();
        self.answer_open_calls(false);
    }

    /// A turn that has its answer is done, even if it is stopped before it could end.
    pub(super) fn outcome_if_cut_short(&self) -> Outcome {
        if self.state.has_checked_answer() {
            Outcome::Done
        } else {
            Outcome::Interrupted
        }
    }

    /// Closes the open request, and logs what it had streamed as a reply that was cut.
    fn keep_streamed_text(&mut self) {
        if let Some(request) = self.state.open_request()
            && request.mark.summarise.is_none()
            && !request.streamed.text.is_empty()
        {
            let message = AssistantMessage {
                text: request.streamed.text.as_str().into(),
                reasoning: request.streamed.reasoning.as_str().into(),
                cut: Some(Cut::Interrupted),
                ..AssistantMessage::default()
            };
            self.log(Event::Assistant(Box::new(message)));
        }
        self.state.close_request();
    }

    /// Gives an error as its result to each call that has none. Those that this process is running get
    /// one only with `running_too`.
    fn answer_open_calls(&mut self, running_too: bool) {
        let mut results = Vec::new();
        for slot in self.state.slots() {
            if slot.result.is_some() {
                continue;
            }
            let id = slot.call.id.clone();
            if slot.started.is_none() {
                results.push(ToolResult::error(id, CallStatus::NotStarted, NOT_STARTED));
            } else if running_too || !slot.running {
                results.push(ToolResult::error(id, CallStatus::Unknown, OUTCOME_UNKNOWN));
            }
        }
        for result in results {
            self.pause_script(&result.call_id);
            self.log(Event::Result(Box::new(result)));
        }
    }
}
