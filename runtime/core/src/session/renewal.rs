//! Asks the loop policy about a reply's calls, and renews the steps of a turn that is getting somewhere.

use super::{Effect, Machine, machine::Phase, state};
use crate::{
    event::{Event, Limit, Outcome, Renewal},
    model::ToolCall,
    pace::{Progress, Verdict},
};

impl Machine {
    /// Starts the calls that were just logged, unless the turn has to stop.
    pub(super) fn pace(&mut self) {
        match (self.verdict(), self.renewable_progress()) {
            (
                Verdict::Halt {
                    limit: Limit::Steps,
                    ..
                },
                state::Progress::Made,
            ) => self.renew(),
            (
                Verdict::Halt {
                    limit: Limit::Steps,
                    ..
                },
                state::Progress::Unknown,
            ) => {
                self.phase = Phase::Surveying;
                let turn = self.state.turns;
                self.step.effects.push(Effect::Survey { turn });
            }
            (verdict, _) => self.follow(verdict),
        }
    }

    pub(super) fn surveyed(&mut self, changed_files: bool) {
        self.phase = Phase::Running;
        if changed_files {
            self.renew();
        } else {
            self.follow(self.verdict());
        }
    }

    fn renew(&mut self) {
        let number = self.state.turn.as_ref().map_or(0, |turn| turn.renewals) + 1;
        self.log(Event::Renewal(Renewal { number }));
        self.follow(self.verdict());
    }

    fn renewable_progress(&self) -> state::Progress {
        match (&self.state.policy, &self.state.turn) {
            (Some(policy), Some(turn)) if turn.renewals < policy.renewals => turn.progress,
            _ => state::Progress::Nothing,
        }
    }

    fn verdict(&self) -> Verdict {
        let (Some(plan), Some(turn)) = (&self.live.plan, &self.state.turn) else {
            return Verdict::Run;
        };
        let slots = self.state.slots().iter();
        let calls: Vec<ToolCall> = slots.map(|slot| slot.call.clone()).collect();
        plan.pace.judge(&Progress {
            policy: &plan.policy,
            calls: &calls,
            steps: turn.steps - turn.spent,
            repeats: self.state.loops.repeats(&calls),
        })
    }

    fn follow(&mut self, verdict: Verdict) {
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
            } => self.halt(outcome, limit, self.with_renewals(outcome, limit, reason)),
        }
    }

    fn with_renewals(&self, outcome: Outcome, limit: Limit, reason: String) -> String {
        let (Some(policy), Some(turn)) = (&self.state.policy, &self.state.turn) else {
            return reason;
        };
        if outcome != Outcome::Stopped || limit != Limit::Steps || turn.renewals == 0 {
            reason
        } else if turn.renewals < policy.renewals {
            format!("{reason}, and those steps changed no file and found nothing new")
        } else {
            format!("{reason} {} times", turn.renewals + 1)
        }
    }
}
