//! The command that a turn must get to pass: it runs first, and whenever the model answers.

use super::{Effect, Machine, machine::Phase};
use crate::{
    event::{Check, Event, Limit, Origin, Outcome},
    policy::Until,
    text,
};

use std::time::Duration;

const CHECK_SECONDS: u64 = 600;
/// The first run only informs the model, which is waiting.
const OPENING_SECONDS: u64 = 120;

impl Machine {
    pub(super) fn until(&self) -> Option<&Until> {
        self.state.policy.as_ref()?.until.as_ref()
    }

    /// Starts the command if it is due, and says whether it did.
    pub(super) fn start_check(&mut self) -> bool {
        let (Some(until), Some(turn)) = (self.until(), &self.state.turn) else {
            return false;
        };
        let opening = !turn.has_replied;
        let is_due = if opening {
            turn.check.is_none()
        } else {
            turn.answered && turn.check != Some(true)
        };
        if is_due {
            let seconds = if self.text_plan().is_some() {
                self.live.tries.test_seconds()
            } else if opening {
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
            self.phase = Phase::Checking;
        }
        is_due
    }

    pub(super) fn checked(&mut self, check: Check) {
        self.phase = Phase::Running;
        let failure = (!check.passed).then_some(check.output.as_str());
        self.live.tries.tested(failure, check.timed_out);
        let attempts = self.until().map_or(0, |until| until.attempts);
        let Some(turn) = &self.state.turn else { return };
        let is_last = turn.failed_checks >= attempts;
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
        let failure = (turn.has_replied && !check.passed && is_last).then(|| {
            let answers = text::count(turn.failed_checks as usize + 1, "answer");
            format!(
                "`{command}` still fails after {answers}:\n{}",
                text::tail(output, 1000)
            )
        });
        self.log(Event::Check(check));
        if let Some(news) = news {
            self.tell(Origin::Troupe, news);
        }
        if let Some(reason) = failure {
            self.end(Outcome::Failed, Some(Limit::Check), reason);
        }
    }
}
