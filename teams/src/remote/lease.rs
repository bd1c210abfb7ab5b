//! The part of a team's budget that one job may spend without asking.
//!
//! Each holder is given a share of half of what is left, and a new one when its own is far from that. So the
//! leases together stay within the budget even if the coordinator dies.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troupe_actors::BudgetMeter;
use troupe_core::model::Usage;

/// What is left of a lease, or why none is given.
pub(super) type Grant = Result<Lease, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lease {
    tokens: u64,
    cost: Option<f64>,
    until: Option<Timestamp>,
}

impl Lease {
    /// What each of at most `holders` jobs should hold now.
    pub fn share(meter: &BudgetMeter, holders: usize) -> Grant {
        if let Some(reason) = meter.exhausted() {
            return Err(reason);
        }
        let parts = 2 * holders.max(1) as u64;
        Ok(Self {
            // One token lets one more request start, as it would on the coordinator.
            tokens: (meter.tokens_left() / parts).max(1),
            cost: meter.cost_left().map(|left| left / parts as f64),
            until: meter
                .time_left()
                .and_then(|left| Timestamp::now().checked_add(left).ok()),
        })
    }

    pub fn charge(&mut self, usage: Usage) {
        self.tokens = self.tokens.saturating_sub(usage.tokens());
        // With no price, it is for the coordinator to say what that means.
        self.cost = self
            .cost
            .map(|left| usage.cost.map_or(0.0, |cost| left - cost));
    }

    pub fn is_spent(&self) -> bool {
        self.tokens == 0
            || self.cost.is_some_and(|left| left <= 0.0)
            || self.until.is_some_and(|until| Timestamp::now() > until)
    }
}

/// Whether a job that holds `held` is to be given `share` instead.
pub(super) fn is_due(held: Option<&Grant>, share: &Grant) -> bool {
    let is_far = |held: f64, share: f64| held < share / 2.0 || held > share * 2.0;
    match (held, share) {
        (Some(Err(_)), Err(_)) => false,
        (Some(Ok(held)), Ok(share)) => {
            let is_cost_far = match (held.cost, share.cost) {
                (Some(held), Some(share)) => is_far(held, share),
                (held, share) => held.is_some() != share.is_some(),
            };
            let is_time_far = match (held.until, share.until) {
                (Some(held), Some(share)) => held.duration_since(share).abs().as_secs() > 1,
                (held, share) => held != share,
            };
            is_cost_far || is_time_far || is_far(held.tokens as f64, share.tokens as f64)
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;
    use troupe_core::event::Budget;

    const LARGEST_REQUEST: u64 = 500;

    /// Holders spend at random, and the coordinator renews their leases for `renewals` steps. Gives what was spent.
    fn spend(seed: u64, tokens: u64, holders: usize, renewals: usize) -> u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let budget = Budget {
            tokens,
            cost: None,
            minutes: None,
        };
        let meter = BudgetMeter::new(budget, Usage::default(), Duration::ZERO);
        let mut held: Vec<Option<Grant>> = vec![None; holders];
        let mut spent = 0;
        for step in 0..5000 {
            for grant in held.iter_mut().filter(|_| step < renewals) {
                let share = Lease::share(&meter, holders);
                if is_due(grant.as_ref(), &share) {
                    *grant = Some(share);
                }
            }
            if let Some(Ok(lease)) = &mut held[random.usize(..holders)]
                && !lease.is_spent()
            {
                let input_tokens = random.u64(1..=LARGEST_REQUEST);
                let usage = Usage {
                    input_tokens,
                    ..Usage::default()
                };
                lease.charge(usage);
                meter.add(usage);
                spent += input_tokens;
            }
        }
        spent
    }

    #[test]
    fn a_coordinator_that_dies_at_any_step_leaves_each_holder_at_most_one_request_over() {
        for seed in 0..100 {
            let holders = 1 + seed as usize % 8;
            let spent = spend(seed, 50_000, holders, 1 + 3 * seed as usize);
            assert!(
                spent < 50_000 + holders as u64 * LARGEST_REQUEST,
                "{seed}: {spent}"
            );
        }
    }

    #[test]
    fn the_whole_budget_can_be_spent() {
        for seed in 0..20 {
            let spent = spend(seed, 50_000, 8, usize::MAX);
            assert!(
                (50_000..50_000 + LARGEST_REQUEST).contains(&spent),
                "{seed}: {spent}"
            );
        }
    }

    #[test]
    fn a_request_with_no_price_spends_a_lease_of_cost() {
        let mut lease = Lease {
            tokens: 1000,
            cost: Some(1.0),
            until: None,
        };
        lease.charge(Usage::default());
        assert!(lease.is_spent());
    }
}
