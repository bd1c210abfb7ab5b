//! Refuses a model that would make the machine swap, or get troupe killed. It blocks.

use super::error::{LocalError, Result};
use std::{fs, path::Path};

/// For troupe itself, the tokenizer and a pass.
const BESIDE_MODEL: u64 = 300_000_000;

/// Says how much is left over.
pub fn check(model_bytes: u64) -> Result<u64> {
    let needed = model_bytes.saturating_add(BESIDE_MODEL);
    let available = [of_machine(), of_container()]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(u64::MAX);
    available
        .checked_sub(needed)
        .ok_or(LocalError::NoMemory { needed, available })
}

fn of_machine() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// The lowest limit of this process's control group, and of those above it.
fn of_container() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group: &Path| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit).min()
}
