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
    /// A command ran, which could have changed any.
    anything: bool,
    files: BTreeSet<String>,
    open: HashMap<CallId, Open>,
    /// When each writing call ran, in milliseconds. One that may have left something running has no end.
    spans: Vec<(i64, i64)>,
    began: i64,
}

/// A call with no result yet.
#[derive(Clone, Debug, Default)]
struct Open {
    is_file_tool: bool,
    lingers: bool,
    span: Option<usize>,
}

/// File times come from a coarser clock than events do.
const SLACK_MS: i64 = 30;

impl Footprint {
    pub fn apply(&mut self, record: &Record) {
        let now = record.time.as_millisecond();
        match &record.event {
            Event::TurnStart(_) | Event::TurnResume(_) => *self = Self { began: now, ..Self::default() },
            Event::Call(call) => {
                let lingers = call.arguments.contains("\"background\"")
                    || call.arguments.replace("&&", "").replace(">&", "").contains('&');
                let is_file_tool = ["write_file", "edit_file"].contains(&call.name.as_str());
                self.open.insert(call.id.clone(), Open { is_file_tool, lingers: lingers && !is_file_tool, span: None });
            }
            Event::CallStart(start) if start.access != Access::Read => {
                self.open.entry(start.call_id.clone()).or_default().span = Some(self.spans.len());
                self.spans.push((now, i64::MAX));
            }
            Event::Result(result) => {
                let Some(Open { is_file_tool, lingers, span: Some(span) }) = self.open.remove(&result.call_id) else {
                    return;
                };
                let known = result.status != troupe_core::event::CallStatus::Unknown;
                self.files.extend(result.seen.iter().map(|seen| seen.path.clone()));
                self.anything |= !is_file_tool || !known;
                self.spans[span].1 = if lingers || !known { i64::MAX } else { now };
            }
            _ => {}
        }
    }

    /// Hooks run at moments that the log does not show.
    pub fn widen(&mut self) {
        self.anything = true;
        self.spans.push((self.began, i64::MAX));
    }

    fn is_writing(&self) -> bool {
        self.open.values().any(|call| call.span.is_some())
    }

    pub fn is_empty(&self) -> bool {
        !self.anything && self.files.is_empty() && !self.is_writing()
    }

    /// A file in a folder that was moved keeps a time from before the turn.
    fn was_at_work(&self, (seconds, nanoseconds): (i64, u32)) -> bool {
        let time = seconds * 1000 + i64::from(nanoseconds / 1_000_000);
        let slack = if nanoseconds == 0 { 2000 } else { SLACK_MS };
        time < self.began
            || self.spans.iter().any(|(start, end)| (start - slack..=end.saturating_add(slack)).contains(&time))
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
    /// `after` is asked for only if the turn could have changed something. A file that was last changed while
    /// none of the turn's commands ran is the person's.
    pub fn measure(&self, turn: &Unmeasured, after: impl FnOnce() -> Result<Digest>) -> Changes {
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
        let by_command = |path: &RelPath| {
            (footprint.anything || footprint.is_writing())
                && stat_below(&self.root, path.as_path()).is_none_or(|stat| footprint.was_at_work(stat.changed))
        };
        let ours = |path: &RelPath| footprint.files.contains(&path.to_string()) || by_command(path);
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
