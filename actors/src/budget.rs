//! One budget for a tree of sessions, checked before each request.

use parking_lot::Mutex;
use std::time::{Duration, Instant};
use troupe_core::{event::Budget, model::Usage};

/// Counts what is spent of a [`Budget`].
pub struct BudgetMeter {
    budget: Budget,
    began: Instant,
    /// The time already used when the meter began.
    earlier: Duration,
    spent: Mutex<Spent>,
}

#[derive(Clone, Copy)]
struct Spent {
    usage: Usage,
    has_unpriced: bool,
}

impl BudgetMeter {
    pub fn new(budget: Budget, usage: Usage, earlier: Duration) -> Self {
        Self {
            budget,
            began: Instant::now(),
            earlier,
            spent: Mutex::new(Spent {
                usage,
                has_unpriced: false,
            }),
        }
    }

    pub fn add(&self, usage: Usage) {
        let mut spent = self.spent.lock();
        spent.usage += usage;
        spent.has_unpriced |= usage.cost.is_none();
    }

    pub fn tokens_left(&self) -> u64 {
        let spent = self.spent.lock().usage.tokens();
        self.budget.tokens.saturating_sub(spent)
    }

    /// Why no further request may start, if none may.
    pub fn exhausted(&self) -> Option<String> {
        let spent = *self.spent.lock();
        let tokens = self.budget.tokens;
        if spent.usage.tokens() >= tokens {
            return Some(format!("the budget of {tokens} tokens is spent"));
        }
        if let Some(cost) = self.budget.cost {
            if spent.usage.cost.unwrap_or(0.0) >= cost {
                return Some(format!("the cost budget of {cost} is spent"));
            }
            if spent.has_unpriced {
                let reason =
                    "a cost budget is set, but the model's price is unknown; set `model.price`";
                return Some(reason.into());
            }
        }
        let elapsed = self.earlier + self.began.elapsed();
        if let Some(minutes) = self.budget.minutes
            && elapsed.as_secs_f64() >= minutes * 60.0
        {
            return Some(format!("the budget of {minutes} minutes is spent"));
        }
        None
    }
}
