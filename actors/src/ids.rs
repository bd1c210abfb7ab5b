//! Fresh identifiers.

use std::{
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};
use troupe_core::ids::{MessageId, RunId};

/// Twelve random hexadecimal digits.
pub fn random_id() -> String {
    // Keyed by the system's randomness, unlike a generator that is seeded from the clock.
    let random = RandomState::new().hash_one(SystemTime::now());
    format!("{:012x}", random >> 16)
}

pub fn message_id() -> MessageId {
    MessageId::new(random_id())
}

pub fn run_id() -> RunId {
    RunId::new(random_id())
}
