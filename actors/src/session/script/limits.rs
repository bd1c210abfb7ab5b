//! What one script may use. Its engine limits its memory and its stack.

use std::time::Duration;
use troupe_core::event::InnerKind;

pub const MAX_DEPTH: usize = 4;
/// Of one call.
pub const MAX_RESULT_BYTES: usize = 8_000_000;
const MAX_CALLS: usize = 100_000;
const MAX_AGENTS: usize = 5000;
/// Of all arguments and results, which the log keeps.
const MAX_TRAFFIC_BYTES: usize = 256_000_000;
const MAX_OUTPUT_BYTES: usize = 4_000_000;
/// Each print counts for this much more, since it may be an event.
const PRINT_BYTES: usize = 40;
const TIME_FOR_A_MODEL: Duration = Duration::from_secs(600);
const TIME_FOR_A_PERSON: Duration = Duration::from_secs(3600);
const COMPUTE: Duration = Duration::from_secs(30);
/// The engine gets to stop itself first, since it can name the line.
const GRACE: Duration = Duration::from_millis(300);

/// Each method takes something that the script has used, and fails with the limit that this breaks.
#[derive(Default)]
pub struct Limits {
    time: Duration,
    /// At a stretch.
    pub compute: Duration,
    time_used: Duration,
    calls: usize,
    agents: usize,
    traffic_bytes: usize,
    output_bytes: usize,
}

fn within(is_within: bool, limit: impl FnOnce() -> String) -> Result<(), String> {
    if is_within {
        return Ok(());
    }
    Err(format!(
        "The script was stopped at its limit of {}.",
        limit()
    ))
}

impl Limits {
    pub fn new(timeout: Option<Duration>, is_whole_turn: bool) -> Self {
        let usual = if is_whole_turn {
            TIME_FOR_A_PERSON
        } else {
            TIME_FOR_A_MODEL
        };
        Self {
            time: timeout.unwrap_or(usual),
            compute: timeout.unwrap_or(COMPUTE),
            ..Self::default()
        }
    }

    pub fn spend_time(&mut self, time: Duration) -> Result<(), String> {
        self.time_used += time;
        within(self.time_used <= self.time + GRACE, || {
            format!(
                "{} s. Give it a longer timeout, or less to do",
                self.time.as_secs_f64()
            )
        })
    }

    pub fn spend_call(&mut self, kind: InnerKind) -> Result<(), String> {
        self.calls += 1;
        self.agents += usize::from(kind == InnerKind::Agent);
        within(self.calls <= MAX_CALLS, || {
            format!("{MAX_CALLS} calls. Split the work")
        })?;
        within(self.agents <= MAX_AGENTS, || {
            format!("{MAX_AGENTS} agents. Split the work")
        })
    }

    pub fn spend_traffic(&mut self, bytes: usize) -> Result<(), String> {
        self.traffic_bytes += bytes;
        within(self.traffic_bytes <= MAX_TRAFFIC_BYTES, || {
            format!(
                "{} MB of arguments and results. Let grep or a command do the filtering",
                MAX_TRAFFIC_BYTES / 1_000_000
            )
        })
    }

    pub fn spend_output(&mut self, bytes: usize) -> Result<(), String> {
        self.output_bytes += bytes + PRINT_BYTES;
        within(self.output_bytes <= MAX_OUTPUT_BYTES, || {
            format!(
                "{} MB of output. Print and return less, or write it to a file",
                MAX_OUTPUT_BYTES / 1_000_000
            )
        })
    }
}
