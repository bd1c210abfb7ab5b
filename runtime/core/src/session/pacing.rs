//! Asks the loop policy about a reply's calls, and renews the steps of a turn that is getting somewhere.

use super::{Effect, Machine, machine::MachinePhase, state::AllowanceProgress};
use crate::{
    event::{Event, Limit, Outcome, Renewal},
    loop_policy::{LoopDecision, TurnProgress},
    model::ToolCall,
    tool::ToolKind,
};

impl Machine {
    /// Starts the calls that were just logged, unless the turn has to stop.
    pub(super) fn apply_loop_policy(&mut self) {
        if self.state.runs_script() {
            return self.dispatch();
        }
        let decision = self.loop_decision();
        let is_out_of_steps = matches!(
            decision,
            LoopDecision::Halt {
                limit: Limit::Steps,
                ..
            }
        );
        if !is_out_of_steps {
            return self.follow(decision);
        }
        match self.renewable_progress() {
            AllowanceProgress::Made => self.renew(),
            AllowanceProgress::Unknown => {
                self.phase = MachinePhase::DetectingChanges;
                let turn = self.state.turns;
                self.step.effects.push(Effect::DetectChanges { turn });
            }
            AllowanceProgress::Nothing => self.follow(decision),
        }
    }

    pub(super) fn changes_detected(&mut self, changed_files: bool) {
        self.phase = MachinePhase::Running;
        if changed_files {
            self.renew();
        } else {
            self.follow(self.loop_decision());
        }
    }

    fn renew(&mut self) {
        let number = self.state.turn.as_ref().map_or(0, |turn| turn.renewals) + 1;
        self.log(Event::Renewal(Renewal { number }));
        self.follow(self.loop_decision());
    }

    /// What the present steps have brought. It counts for nothing once no renewal is left.
    fn renewable_progress(&self) -> AllowanceProgress {
        match (&self.state.policy, &self.state.turn) {
            (Some(policy), Some(turn)) if turn.renewals < policy.renewals => turn.progress,
            _ => AllowanceProgress::Nothing,
        }
    }

    fn loop_decision(&self) -> LoopDecision {
        let Some(plan) = &self.transient.plan else {
            return LoopDecision::Run;
        };
        let Some(turn) = &self.state.turn else {
            return LoopDecision::Run;
        };
        let slots = self.state.slots().iter();
        let calls: Vec<ToolCall> = slots.map(|slot| slot.call.clone()).collect();
        plan.loop_policy.judge(&TurnProgress {
            policy: &plan.policy,
            calls: &calls,
            steps: turn.steps - turn.spent,
            repeats: self.state.repeats.count(&calls),
            is_waiting: calls
                .iter()
                .all(|call| plan.kind_of(&call.name) == ToolKind::Job),
        })
    }

    fn follow(&mut self, decision: LoopDecision) {
        match decision {
            LoopDecision::Run => self.dispatch(),
            LoopDecision::Warn(warning) => {
                self.transient.warning = Some(warning);
                self.dispatch();
            }
            LoopDecision::Halt {
                outcome,
                limit,
                reason,
            } => {
                let reason = self.with_renewals(outcome, limit, reason);
                self.halt(outcome, limit, reason);
            }
        }
    }

    /// Adds to the reason for a stop why the steps were not renewed again.
    fn with_renewals(&self, outcome: Outcome, limit: Limit, reason: String) -> String {
        let Some(policy) = &self.state.policy else {
            return reason;
        };
        let Some(turn) = &self.state.turn else {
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
