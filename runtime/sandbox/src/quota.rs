//! Limits on the memory and the processes of a helper's commands.
//!
//! Few people may make a cgroup, and a limit on address space breaks every runtime that reserves much of it. So the
//! helper looks at what its commands use, several times a second.

use crate::processes::{ProcessInfo, descendants, processes_of, signal};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, fs, io, time::Duration};

/// Between two looks.
pub const INTERVAL: Duration = Duration::from_millis(100);
/// The kernel's own limit counts threads, and only stops a flood between two looks.
const THREADS_A_PROCESS: u64 = 4;
/// Of the person's own limit on processes, commands leave a quarter to troupe, up to this many.
const MOST_RESERVED: u64 = 512;
const LOW_LIMIT: u64 = 20_000;

/// What all the commands of one helper may use together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub memory_mb: u64,
    pub processes: u64,
}

/// The limit that a command was ended for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exceeded {
    Memory { megabytes: u64 },
    Processes { count: u64 },
}

impl std::fmt::Display for Exceeded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Memory { megabytes } => {
                write!(
                    f,
                    "the memory limit of {megabytes} MB (`sandbox.memory_mb`)"
                )
            }
            Self::Processes { count } => {
                write!(f, "the limit of {count} processes (`sandbox.processes`)")
            }
        }
    }
}

/// Three quarters of this machine's memory.
pub fn default_memory_mb() -> u64 {
    let kilobytes = kilobytes_in("/proc/meminfo", &["MemTotal:"]);
    kilobytes.map_or(u64::MAX, |kilobytes| megabytes(kilobytes) / 4 * 3)
}

fn megabytes(kilobytes: u64) -> u64 {
    kilobytes * 1024 / 1_000_000
}

/// The sum of these fields of a file in `/proc`.
fn kilobytes_in(file: &str, fields: &[&str]) -> Option<u64> {
    let bytes = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let value = |field: &&str| {
        let rest = text.lines().find_map(|line| line.strip_prefix(field))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    fields.iter().map(value).sum()
}

/// It is quick, and counts what a fork shares once for each process.
fn resident(process: &ProcessInfo) -> u64 {
    let status = format!("/proc/{}/status", process.pid);
    kilobytes_in(&status, &["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0)
}

fn proportional(process: &ProcessInfo) -> u64 {
    let rollup = format!("/proc/{}/smaps_rollup", process.pid);
    kilobytes_in(&rollup, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
        .unwrap_or_else(|| resident(process))
}

/// The session of the command that weighs most, with the total of all. An orphan counts for the session that it is in.
fn heaviest(all: &[ProcessInfo], weight: fn(&ProcessInfo) -> u64) -> Option<(i32, u64)> {
    let mut command_of = HashMap::new();
    let mut weights: HashMap<i32, u64> = HashMap::new();
    for process in all {
        let command = command_of.get(&process.parent).copied();
        let command = command.unwrap_or(process.session);
        command_of.insert(process.pid, command);
        *weights.entry(command).or_default() += weight(process);
    }
    let (command, _) = weights.iter().max_by_key(|(_, weight)| **weight)?;
    Some((*command, weights.values().sum()))
}

impl Quota {
    /// The session of the command that is to end, if the helper's commands use too much.
    pub(crate) fn offender(self) -> Option<(i32, Exceeded)> {
        let all = descendants();
        let (command, count) = heaviest(&all, |_| 1)?;
        if count > self.processes {
            let count = self.processes;
            return Some((command, Exceeded::Processes { count }));
        }
        let is_over = |(_, kilobytes): &(i32, u64)| megabytes(*kilobytes) > self.memory_mb;
        heaviest(&all, resident).filter(is_over)?;
        let (command, _) = heaviest(&all, proportional).filter(is_over)?;
        let megabytes = self.memory_mb;
        Some((command, Exceeded::Memory { megabytes }))
    }

    /// The kernel's limit for a command, which counts all of the person's threads.
    pub(crate) fn thread_limit(self) -> u64 {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let total = load.split([' ', '/']).nth(4);
        let present: u64 = total
            .and_then(|total| total.parse().ok())
            .unwrap_or(u64::MAX);
        let wanted = present.saturating_add(self.processes * THREADS_A_PROCESS);
        wanted.min(unreserved().unwrap_or(u64::MAX))
    }
}

/// The person's own limit, less what is left to troupe.
fn unreserved() -> Option<u64> {
    let own = getrlimit(Resource::Nproc).current?;
    Some(own - (own / 4).min(MOST_RESERVED))
}

/// The kernel's limit for a helper, where the person's is low enough for several to use it up. Each user namespace is
/// counted apart, and all together only against the limit under which it was made.
pub(crate) fn helper_thread_limit() -> Option<u64> {
    unreserved().filter(|limit| *limit < LOW_LIMIT)
}

/// It runs in the forked child.
pub(crate) fn set_thread_limit(threads: u64) -> io::Result<()> {
    let limit = Rlimit {
        current: Some(threads),
        maximum: Some(threads),
    };
    Ok(setrlimit(Resource::Nproc, limit)?)
}

/// Kills a command. It is stopped first, so that it cannot start more meanwhile.
pub(crate) fn kill_command(session: i32) {
    let mut stopped = Vec::new();
    for _ in 0..20 {
        let living = processes_of(session, &stopped);
        if living == stopped {
            break;
        }
        signal(&living, Signal::STOP);
        stopped = living;
    }
    signal(&stopped, Signal::KILL);
}
