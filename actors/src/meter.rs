//! One budget for a tree of sessions, checked before each request.

use parking_lot::Mutex;
use std::time::{Duration, Instant};
use troupe_core::{event::Budget, model::Usage};

pub struct Meter {
    budget: Budget,
    began: Instant,
    /// Already used when the meter began.
    earlier: Duration,
    /// And whether some of it had no price.
    spent: Mutex<(Usage, bool)>,
}

impl Meter {
    pub fn new(budget: Budget, spent: Usage, earlier: Duration) -> Self {
        Self {
            budget,
            began: Instant::now(),
            earlier,
            spent: (spent, false).into(),
        }
    }

    pub fn add(&self, usage: Usage) {
        let mut spent = self.spent.lock();
        spent.0 += usage;
        spent.1 |= usage.cost.is_none();
    }

    /// Why no further request may start.
    pub fn exhausted(&self) -> Option<String> {
        let (
            (spent, unpriced),
            Budget {
                tokens,
                cost,
                minutes,
            },
        ) = (*self.spent.lock(), self.budget);
        match (cost, minutes) {
            _ if spent.tokens() >= tokens => {
                Some(format!("the budget of {tokens} tokens is spent"))
            }
            (Some(cost), _) if spent.cost.unwrap_or(0.0) >= cost => {
                Some(format!("the cost budget of {cost} is spent"))
            }
            (Some(_), _) if unpriced => Some(
                "a cost budget is set, but the model's price is unknown; set `model.price`".into(),
            ),
            (_, Some(minutes))
                if (self.earlier + self.began.elapsed()).as_secs_f64() >= minutes * 60.0 =>
            {
                Some(format!("the budget of {minutes} minutes is spent"))
            }
            _ => None,
        }
    }
}
