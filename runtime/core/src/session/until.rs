//! The command that a turn must get to pass: it runs first, and whenever the model answers.

use super::{Effect, Machine, machine::MachinePhase};
use crate::{
    event::{Check, Event, Origin},
    policy::Until,
    text,
};
use std::time::Duration;

const CHECK_SECONDS: u64 = 600;
/// The first run only informs the model, which is waiting.
const OPENING_SECONDS: u64 = 120;

impl Machine {
    pub(super) fn until(&self) -> Option<&Until> {
        self.state.policy.as_ref()?.must_pass()
    }

    /// Starts the command if it is due, and says whether it did.
    pub(super) fn start_check(&mut self) -> bool {
        let Some(until) = self.until() else {
            return false;
        };
        let Some(turn) = &self.state.turn else {
            return false;
        };
        let is_opening = !turn.has_replied;
        let is_due = if is_opening {
            turn.check.is_none()
        } else {
            turn.answered && turn.check != Some(true)
        };
        if !is_due {
            return false;
        }
        let seconds = if self.text_plan().is_some() {
            self.transient.tries.test_seconds()
        } else if is_opening {
            OPENING_SECONDS
        } else {
            CHECK_SECONDS
        };
        let check = Effect::Check {
            command: until.command.clone(),
            timeout: Duration::from_secs(seconds),
            page_bytes: self.page_bytes(1),
        };
        self.step.effects.push(check);
        self.phase = MachinePhase::Checking;
        true
    }

    pub(super) fn checked(&mut self, check: Check) {
        self.phase = MachinePhase::Running;
        let failure = (!check.passed).then_some(check.output.as_str());
        self.transient.tries.tested(failure, check.timed_out);
        if self.text_plan().is_some() && self.transient.tries.needs_more_time() {
            return;
        }
        let Some(turn) = &self.state.turn else { return };

        let command = &check.command;
        let output = check.output.trim_end();
        let news = match (turn.has_replied, check.passed) {
            (true, true) => None,
            (false, true) => Some(format!(
                "`{command}` passes now, and must still pass when you finish."
            )),
            (false, false) => Some(format!(
                "`{command}` must pass when you finish. Now it fails:\n{output}"
            )),
            (true, false) if turn.wrote_since_check => Some(format!(
                "`{command}` still fails:\n{output}\n\nFind the cause and fix it."
            )),
            (true, false) => Some(format!(
                "You changed nothing, and `{command}` still fails:\n{output}\n\nFind the cause and fix it."
            )),
        };
        self.log(Event::Check(check));
        if let Some(news) = news {
            self.tell(Origin::Troupe, news);
        }
    }

    /// Why the turn has failed, if the command has turned down all the answers that it may.
    pub(super) fn out_of_attempts(&self) -> Option<String> {
        let until = self.until()?;
        let failed = self.state.turn.as_ref()?.failed_checks;
        if failed <= until.attempts {
            return None;
        }
        let command = &until.command;
        let answers = text::count(failed as usize, "answer");
        let output = text::tail(self.transient.tries.last_failure().trim_end(), 1000);
        Some(format!(
            "`{command}` still fails after {answers}:\n{output}"
        ))
    }
}
