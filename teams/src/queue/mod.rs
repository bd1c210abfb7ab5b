//! The merge queue: which trees to check next, what to land, and whose work to send back. It does no I/O.
//!
//! The work that waits is merged into one line on top of the person's files. Each start of that line is a
//! tree, and the queue lands the longest whose checks have all passed. Where one fails, it checks shorter
//! ones until a single task is left to blame.
//!
//! While the team's check fails on the person's own files, no task is blamed for it. Work that passes its own
//! checks is staged: it stays at the front of the line, and new tasks start on top of it.

mod decide;
mod line;
mod order;
mod staged;
mod trials;
mod verdicts;

pub(crate) use verdicts::{CheckResult, Failure, FailureKind};

use line::MergedLine;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};
use troupe_core::{
    event::{Change, Digest, RelPath, Tree},
    ids::TaskId,
};
use troupe_workspace::{ChangeSet, Conflict, Line, TreeId};
use verdicts::Verdicts;

/// How often in a row checked work is checked again because the person's files changed meanwhile.
const MAX_RECHECKS: u32 = 5;
/// The same for work without checks, which only has to be merged again.
const MAX_REMERGES: u32 = 100;

/// One task's work.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub task: TaskId,
    pub changes: Arc<[Change]>,
    pub checks: Vec<String>,
    pub may_change: Vec<String>,
    /// The tasks that it follows and that have not landed.
    pub after: Vec<TaskId>,
    /// Its member has an attempt left.
    pub can_retry: bool,
    /// It is a candidate's work, which is only checked.
    pub trial: Option<Trial>,
}

/// How much of what the team's check needs a candidate has to bring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trial {
    /// No other task is left to help.
    Whole,
    Part,
}

/// How a candidate has come out of its trial, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Passes,
    /// The team's check fails, as it does without anyone's work.
    PassesOwn,
}

/// Commands to run one after another on a tree, until one fails.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub id: TreeId,
    pub tree: Tree,
    pub commands: Vec<String>,
    /// The last of those whose work is in the tree.
    pub tasks: Vec<TaskId>,
}

/// Why work goes back to its member.
#[derive(Clone, Debug)]
pub(crate) enum Rejection {
    Conflicts(Vec<Conflict>),
    Failed(Failure),
    /// The team's check failed before anyone began, and still does with everyone's work.
    StillFails(Failure),
}

#[derive(Debug)]
pub(crate) enum Decision {
    Merge {
        change_sets: Vec<ChangeSet>,
        /// Keep other teams from landing until [`Decision::Unlock`], since one has already spoilt a check.
        keeps_lock: bool,
    },
    Unlock,
    Check(Check),
    StopCheck(TreeId),
    Land {
        /// The snapshot that the checks saw, if there were any.
        checked: Option<Digest>,
        tasks: Vec<(TaskId, Vec<Change>)>,
        /// `setup` installed something in that tree which the person lacks.
        installs: bool,
    },
    Tried(TaskId, Standing),
    Stage(TaskId),
    /// Its own check no longer passes, so it and the work staged after it have to pass again.
    Unstage(TaskId),
    /// Move it behind the other staged work, to try that without it.
    PutLast(TaskId),
    Reject {
        task: TaskId,
        why: Rejection,
        base: Tree,
    },
    /// A check cannot start, with or without the work. With no task named, it is the team's.
    CannotCheck {
        task: Option<TaskId>,
        failure: Failure,
    },
}

/// What the queue waits for, apart from checks.
enum Busy {
    Merging(Vec<TaskId>),
    Landing {
        tasks: Vec<TaskId>,
        is_checked: bool,
    },
}

pub(crate) struct MergeQueue {
    team_check: Option<String>,
    max_checks: usize,
    /// In the order of their arrival.
    entries: Vec<Entry>,
    staged: HashSet<TaskId>,
    /// The staged tasks that have been put last since work was last submitted, in that order.
    put_last: Vec<TaskId>,
    /// The paths whose conflicts each member is settling. Others wait for it, or they would conflict again.
    settling: BTreeMap<TaskId, Vec<RelPath>>,
    line: Option<MergedLine>,
    /// The line has to be merged again before anything is decided.
    is_stale: bool,
    busy: Option<Busy>,
    verdicts: Verdicts,
    running: HashMap<TreeId, Running>,
    wants_baseline: bool,
    /// How many landings in a row have found the files changed.
    moves: u32,
    has_lock: bool,
}

struct Running {
    /// In which order the checks were started.
    number: u64,
    is_stopping: bool,
    /// Another check has run beside it.
    has_company: bool,
}

impl MergeQueue {
    pub fn new(team_check: Option<String>, max_checks: usize) -> Self {
        Self {
            team_check,
            max_checks,
            entries: Vec::new(),
            staged: HashSet::new(),
            put_last: Vec::new(),
            settling: BTreeMap::new(),
            line: None,
            is_stale: false,
            busy: None,
            verdicts: Verdicts::default(),
            running: HashMap::new(),
            wants_baseline: false,
            moves: 0,
            has_lock: false,
        }
    }

    /// Has the team's check run on the person's files as they are.
    pub fn check_baseline(&mut self) {
        self.wants_baseline = self.team_check.is_some();
        self.is_stale |= self.wants_baseline;
    }

    /// Has the line merged again, so that [`Self::head`] is up to date.
    pub fn refresh(&mut self) {
        self.is_stale |= !matches!(self.busy, Some(Busy::Merging(_)));
    }

    pub fn submit(&mut self, entry: Entry) {
        self.settling.remove(&entry.task);
        self.entries.push(entry);
        self.put_last.clear();
        self.is_stale = true;
    }

    pub fn stage(&mut self, task: TaskId) {
        self.staged.insert(task);
    }

    /// Takes a task, and what was staged after it, out of the staged work.
    fn unstage(&mut self, task: &TaskId) {
        if self.staged.remove(task) {
            let order = self.line.iter().flat_map(|line| line.tasks());
            for later in order.skip_while(|other| *other != task) {
                self.staged.remove(later);
            }
        }
    }

    /// Takes a task out, wherever it is. What was staged after it has to pass again without it.
    pub fn withdraw(&mut self, task: &TaskId) {
        self.settling.remove(task);
        let Some(place) = self.entries.iter().position(|entry| entry.task == *task) else {
            return;
        };
        self.unstage(task);
        self.entries.remove(place);
        self.is_stale = true;
    }

    pub fn merged(&mut self, line: Line) {
        if let Some(Busy::Merging(tasks)) = self.busy.take() {
            self.line = Some(MergedLine::new(line, &tasks, &self.entries));
        }
    }

    /// Says which commands passed only at their second try.
    pub fn checked(&mut self, tree: TreeId, result: CheckResult) -> Vec<String> {
        let running = self.running.remove(&tree);
        let had_company = running.is_some_and(|running| running.has_company);
        self.verdicts.record(tree, result, had_company)
    }

    /// Takes the outcome of a landing. Says whether the queue can go on, or the files never keep still.
    pub fn landed(&mut self, has_landed: bool) -> bool {
        let Some(Busy::Landing { tasks, is_checked }) = self.busy.take() else {
            return true;
        };
        self.line = None;
        if has_landed {
            let tasks: HashSet<TaskId> = tasks.into_iter().collect();
            self.moves = 0;
            self.entries.retain(|entry| !tasks.contains(&entry.task));
            self.staged.retain(|task| !tasks.contains(task));
            for entry in &mut self.entries {
                entry.after.retain(|task| !tasks.contains(task));
            }
        } else {
            self.moves += 1;
        }
        self.is_stale |= !self.entries.is_empty();
        let most = if is_checked {
            MAX_RECHECKS
        } else {
            MAX_REMERGES
        };
        self.moves < most
    }

    /// Gives up on the merge or the landing that has failed.
    pub fn abandon(&mut self) {
        self.busy = None;
    }

    /// The person's files with the staged work, as of the last merge.
    pub fn head(&self) -> Option<Tree> {
        let line = self.line.as_ref()?;
        Some(line.tree(self.staged_length(line)))
    }

    /// Whether a task's work is in [`Self::head`].
    pub fn has_in_head(&self, task: &TaskId) -> bool {
        let Some(line) = &self.line else {
            return self.staged.contains(task);
        };
        line.tasks()
            .take(self.staged_length(line))
            .any(|staged| staged == task)
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// How many tasks wait for a verdict, and so count as being at work.
    pub fn unstaged(&self) -> usize {
        self.entries.len() - self.staged.len()
    }

    /// Whether a merge or a landing is under way.
    pub fn is_busy(&self) -> bool {
        self.busy.is_some()
    }

    pub fn is_landing(&self, task: &TaskId) -> bool {
        matches!(&self.busy, Some(Busy::Landing { tasks, .. }) if tasks.contains(task))
    }

    /// Whether a result is to come that some task's work waits for.
    pub fn is_working(&self) -> bool {
        self.is_busy() || (!self.entries.is_empty() && !self.running.is_empty())
    }

    /// Whether the team's check has yet to say how it does on the person's files.
    pub fn awaits_baseline(&self) -> bool {
        let head = self.line.as_ref().map(|line| line.head);
        self.wants_baseline || head.is_some_and(|head| self.running.contains_key(&head))
    }

    /// How the team's check fails on the person's files, if it is known to.
    pub fn baseline_failure(&self) -> Option<&Failure> {
        self.verdicts
            .failure(self.line.as_ref()?.head, self.team_check.as_ref()?)
    }
}
