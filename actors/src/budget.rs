//! One budget for a tree of sessions, checked before each request.

use parking_lot::Mutex;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{event::Budget, model::Usage};

/// Counts what is spent of a [`Budget`].
pub struct BudgetMeter {
    budget: Budget,
    began: Instant,
    /// The time already used when the meter began.
    earlier: Duration,
    spent: Mutex<Spent>,
    lease: Option<Arc<dyn Lease>>,
}

/// A part of a budget that is kept on another machine.
#[async_trait::async_trait]
pub trait Lease: Send + Sync {
    fn charge(&self, usage: Usage);

    /// Returns once some of it is left, or no more is given.
    async fn renewed(&self);

    /// Why no more is given, if none is.
    fn refusal(&self) -> Option<String>;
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
            lease: None,
        }
    }

    /// One with no limit but that of `lease`.
    pub fn leased(lease: Arc<dyn Lease>) -> Self {
        let unlimited = Budget {
            tokens: u64::MAX,
            cost: None,
            minutes: None,
        };
        Self {
            lease: Some(lease),
            ..Self::new(unlimited, Usage::default(), Duration::ZERO)
        }
    }

    /// Returns once it is known whether a request may start.
    pub async fn ready(&self) {
        if let Some(lease) = &self.lease {
            lease.renewed().await;
        }
    }

    pub fn time_left(&self) -> Option<Duration> {
        let allowed = Duration::try_from_secs_f64(self.budget.minutes? * 60.0).ok()?;
        Some(allowed.saturating_sub(self.earlier + self.began.elapsed()))
    }

    pub fn cost_left(&self) -> Option<f64> {
        let spent = self.spent.lock().usage.cost.unwrap_or(0.0);
        Some(self.budget.cost? - spent)
    }

    pub fn add(&self, usage: Usage) {
        if let Some(lease) = &self.lease {
            lease.charge(usage);
        }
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
        if let Some(lease) = &self.lease {
            return lease.refusal();
        }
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
