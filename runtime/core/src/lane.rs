//! The order in which one session's calls may start.

use std::collections::VecDeque;

/// Parallel calls share `limit` places. An exclusive call waits for earlier ones and holds back later ones.
#[derive(Debug)]
pub struct Lane<T> {
    limit: usize,
    waiting: VecDeque<(T, bool)>,
    running: usize,
    barrier: bool,
}

impl<T> Lane<T> {
    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(1),
            waiting: VecDeque::new(),
            running: 0,
            barrier: false,
        }
    }

    pub fn push(&mut self, call: T, exclusive: bool) {
        self.waiting.push_back((call, exclusive));
    }

    /// The next call, if it may start now.
    pub fn start(&mut self) -> Option<T> {
        let exclusive = self.waiting.front()?.1;
        if self.barrier || self.running >= if exclusive { 1 } else { self.limit } {
            return None;
        }
        self.running += 1;
        self.barrier = exclusive;
        self.waiting.pop_front().map(|(call, _)| call)
    }

    pub fn finish(&mut self) {
        self.running = self.running.saturating_sub(1);
        self.barrier = false;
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
            let mut lane = Lane::new(limit);
            exclusive
                .iter()
                .enumerate()
                .for_each(|(n, alone)| lane.push(n, *alone));
            let (mut running, mut started) = (Vec::new(), Vec::new());
            loop {
                while let Some(n) = lane.start() {
                    running.push(n);
                    started.push(n);
                }
                if running.is_empty() {
                    break;
                }
                assert!(
                    running.len() <= limit
                        && (running.len() == 1 || running.iter().all(|n| !exclusive[*n]))
                );
                running.swap_remove(random.usize(..running.len()));
                lane.finish();
            }
            assert_eq!(
                started,
                (0..exclusive.len()).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
    }
}
