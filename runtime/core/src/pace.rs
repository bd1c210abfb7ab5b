//! The loop policy: when a model that keeps calling tools is warned or stopped.

use crate::{
    event::{Limit, Outcome},
    model::ToolCall,
    policy::{Policy, StepLimit},
};

/// A reply with calls, and where the turn stands.
pub struct Progress<'a> {
    pub policy: &'a Policy,
    pub calls: &'a [ToolCall],
    /// Steps taken since the turn began or was resumed.
    pub steps: u32,
    /// How many times in a row these calls, or a pair of replies ending in them, have come.
    pub repeats: u32,
}

pub enum Verdict {
    Run,
    /// Run the calls, then tell the model this.
    Warn(String),
    Halt {
        outcome: Outcome,
        limit: Limit,
        reason: String,
    },
}

pub trait LoopPolicy: Send + Sync {
    fn judge(&self, progress: &Progress<'_>) -> Verdict;
}

/// Keeps to the step limit, warns at the third and fifth repeat and stops at the eighth.
pub struct Steady;

impl LoopPolicy for Steady {
    fn judge(&self, progress: &Progress<'_>) -> Verdict {
        let Progress {
            policy,
            calls,
            steps,
            repeats,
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
            return Verdict::Halt {
                outcome,
                limit: Limit::Steps,
                reason,
            };
        }
        // Waiting on a job is the same call by nature.
        let waiting = calls.iter().all(|call| call.name == "job");
        match repeats {
            _ if waiting && repeats < 100 => Verdict::Run,
            3 | 5 => Verdict::Warn(format!(
                "You have repeated the same call {repeats} times. Try something else or answer: the turn stops at 8."
            )),
            8.. => Verdict::Halt {
                outcome,
                limit: Limit::Repeats,
                reason: format!("the model repeated the same call {repeats} times"),
            },
            _ => Verdict::Run,
        }
    }
}
