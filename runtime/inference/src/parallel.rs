//! Shares work among rayon's threads.
//!
//! candle's own pool waits for every thread at each of a token's hundreds of steps, so it crawls when a check or a
//! build takes a core.

use parking_lot::Mutex;
use rayon::prelude::*;

/// Does `work` for each item, on every core. Each thread takes the next item when it is free.
pub fn for_each<T>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().next();
    (0..threads()).into_par_iter().for_each(|_| {
        while let Some(item) = next() {
            work(item);
        }
    });
}

/// The same, with the results in the order of the items.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    items.par_iter().with_max_len(1).map(&work).collect()
}

pub fn threads() -> usize {
    rayon::current_num_threads()
}
