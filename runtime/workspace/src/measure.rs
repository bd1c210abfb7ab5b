//! Works out what a turn changed, and keeps a person's own edits out of it as far as the log allows.

use crate::{Result, Workspace, scan::stat_below};
use std::collections::{BTreeSet, HashMap};
use troupe_core::{
    event::{Changes, Digest, Event, Record, RelPath},
    ids::CallId,
    tool::Access,
};

/// Which files a turn can have changed, folded from its events.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub(crate) turn: u32,
    /// A command ran, which could have changed any.
    pub anything: bool,
    files: BTreeSet<String>,
    /// The calls without a result: whether each is a file tool's, and whether it has begun to write.
    open: HashMap<CallId, (bool, bool)>,
    /// When the last event was logged, in seconds.
    until: i64,
}

impl Footprint {
    pub fn apply(&mut self, record: &Record) {
        match &record.event {
            Event::TurnStart(start) | Event::TurnResume(start) => *self = Self { turn: start.turn, ..Self::default() },
            Event::Call(call) => {
                _ = self
                    .open
                    .insert(call.id.clone(), (["write_file", "edit_file"].contains(&call.name.as_str()), false))
            }
            Event::CallStart(start) if start.access != Access::Read => {
                self.open.entry(start.call_id.clone()).or_default().1 = true
            }
            Event::Result(result) => match (self.open.remove(&result.call_id), &result.seen) {
                (Some((_, true)), Some(seen)) => _ = self.files.insert(seen.path.clone()),
                (Some((is_file_tool, true)), None) => {
                    self.anything |= !is_file_tool || result.status != troupe_core::event::CallStatus::Ran
                }
                _ => {}
            },
            Event::Assistant(_) | Event::Request(_) | Event::TurnEnd(_) => {}
            _ => return,
        }
        self.until = record.time.as_second();
    }

    fn is_writing(&self) -> bool {
        self.open.values().any(|(_, writing)| *writing)
    }

    pub fn is_empty(&self) -> bool {
        !self.anything && self.files.is_empty() && !self.is_writing()
    }

    pub(crate) fn absorb(&mut self, later: &Self) {
        self.anything |= later.anything;
        if later.files.len() != self.files.len() {
            self.files.extend(later.files.iter().cloned());
        }
        self.open.clone_from(&later.open);
        self.until = later.until;
    }
}

/// A turn's start, to compare with the workspace now.
#[derive(Clone, Debug)]
pub struct Unmeasured {
    pub turn: u32,
    /// The snapshot, or why there is none.
    pub before: std::result::Result<Digest, String>,
    pub footprint: Footprint,
}

impl Workspace {
    /// `after` is asked for only if the turn could have changed something. After a crash, `late` leaves out
    /// the files that were changed once the turn could no longer have done it.
    pub fn measure(&self, turn: &Unmeasured, late: bool, after: impl FnOnce() -> Result<Digest>) -> Changes {
        let (footprint, mut changes) = (&turn.footprint, Changes { turn: turn.turn, ..Changes::default() });
        if footprint.is_empty() {
            return changes;
        }
        match turn
            .before
            .clone()
            .and_then(|before| after().and_then(|after| self.changes(before, after)).map_err(|error| error.0))
        {
            Ok(found) => (changes.files, changes.skipped) = found,
            Err(error) => changes.error = Some(error),
        }
        let too_late = |path: &RelPath| {
            late && stat_below(&self.root, path.as_path()).is_some_and(|stat| stat.changed.0 > footprint.until + 1)
        };
        let ours = |path: &RelPath| {
            footprint.is_writing()
                || (footprint.anything || footprint.files.contains(&path.to_string())) && !too_late(path)
        };
        changes.files.retain(|change| ours(&change.path));
        changes.skipped.retain(|skipped| ours(&skipped.path));
        // A file tool can write inside an ignored folder, which no snapshot enters.
        if let Ok(before) = turn.before.as_ref().map_err(drop).and_then(|id| self.manifest(*id).map_err(drop)) {
            let written = footprint
                .files
                .iter()
                .map(|path| RelPath(path.clone().into_bytes()))
                .filter(|path| before.get(&path.0).is_none());
            let unseen = written.filter_map(|path| {
                Some(troupe_core::event::Skipped { reason: before.held(&path)?.reason()?.into(), path })
            });
            changes.skipped.extend(unseen);
        }
        changes
    }
}
