//! Shares work among candle's threads. They spin between the hundreds of short steps of one token, where others would sleep.

use parking_lot::Mutex;

/// Does `work` for each item, on every core. It must not be nested.
pub fn for_each<T>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().next();
    candle_core::utils::barrier_pool().execute(|_| {
        while let Some(item) = next() {
            work(item);
        }
    });
}

/// The same, with the results in the order of the items.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    for_each(items.iter().zip(&mut results), |(item, result)| {
        *result = Some(work(item));
    });
    results.into_iter().flatten().collect()
}

pub fn threads() -> usize {
    candle_core::utils::barrier_pool().n_workers() + 1
}
