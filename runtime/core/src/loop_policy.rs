//! The loop policy: when a model that keeps calling tools is warned or stopped.

use crate::{
    event::{Limit, Outcome},
    model::ToolCall,
    policy::{Policy, StepLimit},
};

/// How often in a row a background job may be polled before that counts as a loop.
const MAX_WAITING_REPEATS: u32 = 100;

/// A reply with calls, and where the turn stands.
pub struct TurnProgress<'a> {
    pub policy: &'a Policy,
    pub calls: &'a [ToolCall],
    /// Steps taken since the turn began or was resumed.
    pub steps: u32,
    /// How many times in a row these calls, or a pair of replies ending in them, have come.
    pub repeats: u32,
    /// Every call only follows a background job, which is the same call each time by nature.
    pub is_waiting: bool,
}

/// What becomes of a reply's calls.
pub enum LoopDecision {
    Run,
    /// Run the calls, then tell the model this.
    Warn(String),
    Halt {
        outcome: Outcome,
        limit: Limit,
        reason: String,
    },
}

/// Decides, for each reply with calls, whether the turn goes on.
pub trait LoopPolicy: Send + Sync {
    fn judge(&self, progress: &TurnProgress<'_>) -> LoopDecision;
}

/// Keeps to the step limit, warns at the third and fifth repeat and stops at the eighth.
pub struct DefaultLoopPolicy;

impl LoopPolicy for DefaultLoopPolicy {
    fn judge(&self, progress: &TurnProgress<'_>) -> LoopDecision {
        let TurnProgress {
            policy,
            steps,
            repeats,
            is_waiting,
            ..
        } = *progress;
        let outcome = if policy.step_limit == StepLimit::Pause {
            Outcome::Stopped
        } else {
            Outcome::Failed
        };
        if policy.step_limit != StepLimit::Off && steps >= policy.max_steps {
            let reason = format!(
                "the limit of {} was reached",
                crate::text::count(policy.max_steps as usize, "step")
            );
            return LoopDecision::Halt {
                outcome,
                limit: Limit::Steps,
                reason,
            };
        }
        if is_waiting && repeats < MAX_WAITING_REPEATS {
            return LoopDecision::Run;
        }
        match repeats {
            3 | 5 => LoopDecision::Warn(format!(
                "You have repeated the same call {repeats} times. Try something else or answer: the turn stops at 8."
            )),
            8.. => LoopDecision::Halt {
                outcome,
                limit: Limit::Repeats,
                reason: format!("the model repeated the same call {repeats} times"),
            },
            _ => LoopDecision::Run,
        }
    }
}
