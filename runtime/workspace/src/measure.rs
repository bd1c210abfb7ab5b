//! Works out what a turn changed, and keeps a person's own edits out of it as far as the log allows.

use crate::{
    Result, Workspace,
    manifest::Manifest,
    scan::{Stat, stat_below},
};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::UNIX_EPOCH,
};
use troupe_core::{
    event::{Changes, Digest, Event, Record, RelPath, Skipped},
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

/// A file's time, and how far off it may be.
fn in_milliseconds(seconds: i64, nanoseconds: u32) -> (i64, i64) {
    (
        seconds.saturating_mul(1000) + i64::from(nanoseconds / 1_000_000),
        if nanoseconds == 0 { 2000 } else { SLACK_MS },
    )
}

impl Footprint {
    pub fn apply(&mut self, record: &Record) {
        let now = record.time.as_millisecond();
        match &record.event {
            Event::TurnStart(_) | Event::TurnResume(_) => {
                *self = Self {
                    began: now,
                    ..Self::default()
                }
            }
            Event::Call(call) => {
                let lingers = call.arguments.contains("\"background\"")
                    || call
                        .arguments
                        .replace("&&", "")
                        .replace(">&", "")
                        .contains('&');
                let is_file_tool = troupe_core::policy::FILE_WRITERS.contains(&call.name.as_str());
                self.open.insert(
                    call.id.clone(),
                    Open {
                        is_file_tool,
                        lingers: lingers && !is_file_tool,
                        span: None,
                    },
                );
            }
            Event::Check(check) => {
                self.anything = true;
                self.spans
                    .push((now.saturating_sub_unsigned(check.duration_ms), now));
            }
            Event::CallStart(start) if start.access != Access::Read => {
                self.open.entry(start.call_id.clone()).or_default().span = Some(self.spans.len());
                self.spans.push((now, i64::MAX));
            }
            Event::Result(result) => {
                let Some(Open {
                    is_file_tool,
                    lingers,
                    span: Some(span),
                }) = self.open.remove(&result.call_id)
                else {
                    return;
                };
                let known = result.status != troupe_core::event::CallStatus::Unknown;
                self.files
                    .extend(result.all_seen().map(|seen| seen.path.clone()));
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

    /// Whether a file's time is surely from before the turn.
    fn precedes(&self, (seconds, nanoseconds): (i64, u32)) -> bool {
        let (time, slack) = in_milliseconds(seconds, nanoseconds);
        time + slack < self.began
    }

    /// A file in a folder that was moved keeps a time from before the turn.
    fn was_at_work(&self, (seconds, nanoseconds): (i64, u32)) -> bool {
        let (time, slack) = in_milliseconds(seconds, nanoseconds);
        time < self.began
            || self
                .spans
                .iter()
                .any(|(start, end)| (start - slack..=end.saturating_add(slack)).contains(&time))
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
        let (footprint, mut changes) = (
            &turn.footprint,
            Changes {
                turn: turn.turn,
                ..Changes::default()
            },
        );
        if footprint.is_empty() {
            return changes;
        }
        match turn.before.clone().and_then(|before| {
            after()
                .and_then(|after| self.changes(before, after))
                .map_err(|error| error.0)
        }) {
            Ok(found) => (changes.files, changes.skipped) = found,
            Err(error) => changes.error = Some(error),
        }
        let by_command = |path: &RelPath| {
            (footprint.anything || footprint.is_writing())
                && stat_below(&self.root, path.as_path())
                    .is_none_or(|stat| footprint.was_at_work(stat.changed))
        };
        let ours = |path: &RelPath| footprint.files.contains(&path.to_string()) || by_command(path);
        changes.files.retain(|change| ours(&change.path));
        changes.skipped.retain(|skipped| ours(&skipped.path));
        // A file tool can write inside an ignored folder, which no snapshot enters.
        if let Ok(before) = turn
            .before
            .as_ref()
            .map_err(drop)
            .and_then(|id| self.manifest(*id).map_err(drop))
        {
            let written = footprint
                .files
                .iter()
                .map(|path| RelPath(path.clone().into_bytes()))
                .filter(|path| before.get(&path.0).is_none());
            let unseen = written.filter_map(|path| {
                Some(Skipped {
                    reason: before.held(&path)?.reason()?.into(),
                    path,
                })
            });
            changes.skipped.extend(unseen);
            self.spare_only_copies(&mut changes, &before, footprint);
            changes.folders = self.empty_folders_filled(&changes, &before, footprint);
        }
        changes
    }

    fn birth_of(&self, path: &RelPath) -> Option<(i64, u32)> {
        let born = std::fs::symlink_metadata(self.root.join(path.as_path()))
            .ok()?
            .created()
            .ok()?;
        born.duration_since(UNIX_EPOCH)
            .ok()
            .map(|born| (born.as_secs() as i64, born.subsec_nanos()))
    }

    /// A file that was moved here from a path with no copy looks added, and an undo would delete all there is of it.
    fn spare_only_copies(&self, changes: &mut Changes, before: &Manifest, footprint: &Footprint) {
        let restorable: HashSet<Digest> = changes
            .files
            .iter()
            .filter_map(|change| Some(change.before?.content))
            .collect();
        let uncopied = changes
            .skipped
            .iter()
            .filter_map(|skipped| before.get(&skipped.path.0));
        let uncopied: HashSet<_> = uncopied
            .map(|entry| (entry.stat.size, entry.stat.modified))
            .collect();
        let copied = changes
            .files
            .iter()
            .filter(|change| change.before.is_some());
        let copied: HashSet<u64> = copied
            .filter_map(|change| Some(before.get(&change.path.0)?.stat.inode))
            .collect();
        let moved = changes.files.extract_if(.., |change| {
            let is_new = change.before.is_none()
                && change
                    .after
                    .is_some_and(|after| !restorable.contains(&after.content));
            // Not every file system tells a file's age. Moving it leaves its size and its time as they were.
            let is_old = |stat: Stat| {
                let born = self
                    .birth_of(&change.path)
                    .filter(|_| !copied.contains(&stat.inode));
                born.is_some_and(|born| footprint.precedes(born))
                    || footprint.precedes(stat.changed)
                    || uncopied.contains(&(stat.size, stat.modified))
            };
            is_new && stat_below(&self.root, change.path.as_path()).is_some_and(is_old)
        });
        let reason = "moved here from a path of which no copy was kept";
        changes.skipped.extend(moved.map(|change| Skipped {
            path: change.path,
            reason: reason.into(),
        }));
    }

    /// A snapshot lists only files, so a folder with none is known by its age.
    fn empty_folders_filled(
        &self,
        changes: &Changes,
        before: &Manifest,
        footprint: &Footprint,
    ) -> Vec<RelPath> {
        let added = changes
            .files
            .iter()
            .filter(|change| change.before.is_none())
            .map(|change| change.path.as_path());
        // A folder that was renamed is old too, but then so are its files.
        let (moved, made): (Vec<_>, Vec<_>) = added.partition(|path| {
            stat_below(&self.root, path).is_some_and(|stat| footprint.precedes(stat.changed))
        });
        let [moved, made]: [BTreeSet<RelPath>; 2] = [moved, made].map(|files| {
            let folders = files.into_iter().flat_map(|path| path.ancestors().skip(1));
            folders
                .filter(|folder| !folder.as_os_str().is_empty())
                .map(RelPath::from)
                .collect()
        });
        let is_old = |folder: &RelPath| {
            self.birth_of(folder)
                .is_some_and(|born| footprint.precedes(born))
        };
        made.difference(&moved)
            .filter(|folder| before.below(&folder.0).is_empty() && is_old(folder))
            .cloned()
            .collect()
    }
}
