//! The order in which one session's calls may start.

use std::collections::VecDeque;

/// A queue of calls that says when each may start. Parallel calls share `limit` places. An
/// exclusive call waits for earlier ones and holds back later ones.
#[derive(Debug)]
pub struct CallScheduler<T> {
    limit: usize,
    waiting: VecDeque<WaitingCall<T>>,
    running: usize,
    exclusive_is_running: bool,
}

#[derive(Debug)]
struct WaitingCall<T> {
    call: T,
    exclusive: bool,
}

impl<T> CallScheduler<T> {
    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(1),
            waiting: VecDeque::new(),
            running: 0,
            exclusive_is_running: false,
        }
    }

    pub fn push(&mut self, call: T, exclusive: bool) {
        self.waiting.push_back(WaitingCall { call, exclusive });
    }

    /// The next call, if it may start now.
    pub fn start(&mut self) -> Option<T> {
        let exclusive = self.waiting.front()?.exclusive;
        let limit = if exclusive { 1 } else { self.limit };
        if self.exclusive_is_running || self.running >= limit {
            return None;
        }
        self.running += 1;
        self.exclusive_is_running = exclusive;
        self.waiting.pop_front().map(|waiting| waiting.call)
    }

    /// Frees the place of a call that has ended.
    pub fn finish(&mut self) {
        self.running = self.running.saturating_sub(1);
        self.exclusive_is_running = false;
    }

    pub fn drop_waiting(&mut self) {
        self.waiting.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_start_in_order_within_the_limit_and_exclusive_ones_alone() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limit = random.usize(1..6);
            let exclusive: Vec<bool> = (0..random.usize(1..30))
                .map(|_| random.u8(..4) == 0)
                .collect();
            let mut scheduler = CallScheduler::new(limit);
            for (n, alone) in exclusive.iter().enumerate() {
                scheduler.push(n, *alone);
            }
            let mut running = Vec::new();
            let mut started = Vec::new();
            loop {
                while let Some(n) = scheduler.start() {
                    running.push(n);
                    started.push(n);
                }
                if running.is_empty() {
                    break;
                }
                assert!(running.len() <= limit);
                assert!(running.len() == 1 || running.iter().all(|n| !exclusive[*n]));
                running.swap_remove(random.usize(..running.len()));
                scheduler.finish();
            }
            assert_eq!(
                started,
                (0..exclusive.len()).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
    }
}
