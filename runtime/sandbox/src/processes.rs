//! The processes below a helper, as `/proc` shows them.

use rustix::process::{Pid, Signal, kill_process};
use std::fs;

/// A living process.
#[derive(Clone, Copy, PartialEq)]
pub struct ProcessInfo {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
}

impl ProcessInfo {
    /// A zombie gives `None`.
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // After the name come the state, the parent, the group and the session.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').take(4).collect();
        if fields[0] == "Z" {
            return None;
        }
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
        })
    }
}

/// The ids of a process's children, zombies included.
pub fn children_of(pid: i32) -> Vec<i32> {
    let mut children = Vec::new();
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    for thread in threads.into_iter().flatten().flatten() {
        let listed = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(listed.split(' ').filter_map(|id| id.parse::<i32>().ok()));
    }
    children
}

/// Every living process below this one, each after its parent.
pub fn descendants() -> Vec<ProcessInfo> {
    let mut found = Vec::new();
    let mut pending = children_of(rustix::process::getpid().as_raw_pid());
    while let Some(pid) = pending.pop() {
        found.extend(ProcessInfo::read(pid));
        pending.extend(children_of(pid));
    }
    found
}

/// What is alive of a command: the processes of its session, those `known` to be its own, and all below them.
pub fn processes_of(session: i32, known: &[ProcessInfo]) -> Vec<ProcessInfo> {
    let mut ids: std::collections::HashSet<i32> = known.iter().map(|info| info.pid).collect();
    let mut all = descendants();
    all.retain(|info| {
        let is_own =
            info.session == session || ids.contains(&info.pid) || ids.contains(&info.parent);
        if is_own {
            ids.insert(info.pid);
        }
        is_own
    });
    all
}

pub fn signal(processes: &[ProcessInfo], signal: Signal) {
    for info in processes {
        if let Some(pid) = Pid::from_raw(info.pid) {
            kill_process(pid, signal).ok();
        }
    }
}
