//! The task board: the fold over a team's log.

use jiff::Timestamp;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use troupe_core::{
    event::{
        Change, Choices, Event, Limit, Mail, Outcome, Record, RelPath, TaskAttempt, TaskCreated,
        TaskEnd, TaskLanding, TaskRejected, TaskSpec, TeamStart, Tree, TurnEnd,
    },
    ids::{MessageId, Seq, SessionId, TaskId},
    model::Usage,
    named_enum,
};

named_enum! {
    pub enum TaskStatus { Pending = "pending", Running = "running", Succeeded = "succeeded", Failed = "failed", Cancelled = "cancelled" }
}

#[derive(Clone, Debug)]
pub struct Task {
    pub spec: TaskSpec,
    pub session: SessionId,
    pub status: TaskStatus,
    /// Its plan was accepted.
    pub planned: bool,
    /// Its plan was rejected, and another took its place.
    pub superseded: bool,
    /// It did not succeed, and the leader has planned another way to the goal.
    pub replaced: bool,
    /// Its work has passed its own checks, and waits for the team's to pass.
    pub is_staged: bool,
    pub end: Option<TaskEnd>,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The paths that it changed, once it has landed or failed.
    pub files: Vec<RelPath>,
    pub(crate) progress: Box<Progress>,
    /// The tasks in `after` whose work is neither landed nor staged.
    waits_for: usize,
    /// Those that wait for it have been told that they need not.
    is_met: bool,
}

/// How far a task's work has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// Its last work that held no conflict markers. At first, what it took over from a failed task.
    pub work: Arc<[Change]>,
    /// The answer that is in the merge queue.
    pub submitted: Option<Submission>,
    /// What it was last told, and where the log has that.
    pub rejected: Option<(Seq, TaskRejected)>,
    /// The base that it was last given, and where the log has that.
    pub base: Option<(Seq, Tree)>,
    /// The paths of its last conflict.
    pub conflicts: Vec<RelPath>,
    /// How often it has been sent back without using an attempt.
    pub free_rounds: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Submission {
    pub seq: Seq,
    pub answer: String,
    pub ignored: Vec<RelPath>,
    pub read: Vec<MessageId>,
}

#[derive(Clone, Debug, Default)]
pub struct Board {
    pub team: Option<TeamStart>,
    pub choices: Choices,
    /// In plan order.
    pub tasks: Vec<Task>,
    pub mail: Vec<Mail>,
    pub rounds: u32,
    /// The last round of planning added nothing, so there is no other.
    pub plans_over: bool,
    pub turns: u32,
    pub in_turn: bool,
    pub end: Option<TurnEnd>,
    pub report: Option<String>,
    pub next_seq: Seq,
    /// How many tasks were ever made. A task that is planned again keeps its place and gets a new session.
    pub created: usize,
    /// Of the tasks that have ended.
    pub usage: Usage,
    /// When the present allowance of the budget began.
    pub allowance_began: Timestamp,
    /// How long the team has worked since.
    pub worked: Duration,
    /// The branch that was checked out when that was last looked at.
    pub branch: Option<String>,
    /// What has landed changes what the team's `setup` installs.
    pub needs_setup: bool,
    /// The landing whose outcome is not logged yet, and where the log has its start.
    pub(crate) landing: Option<(Seq, Vec<TaskLanding>)>,
    /// That landing is of format 1, so nothing beside the files says how far it came.
    pub(crate) is_landing_unnoted: bool,
    /// The last work of each task that has failed, even if it has been planned again.
    failed_work: HashMap<TaskId, Arc<[Change]>>,
    /// The places in `mail` of each task's, and under `None` of the leader's.
    mailboxes: HashMap<Option<TaskId>, Vec<usize>>,
    mail_ids: HashSet<MessageId>,
    last_time: Timestamp,
    position: HashMap<TaskId, usize>,
    dependants: HashMap<TaskId, Vec<usize>>,
    /// The positions of the tasks that may start, after whether each has yet to begin.
    ready: BTreeSet<(bool, usize)>,
    unfinished: usize,
}

impl Task {
    pub fn result(&self) -> &str {
        self.end.as_ref().map_or("", |end| &end.result)
    }

    pub fn is_over(&self) -> bool {
        self.status > TaskStatus::Running
    }

    /// Whether it has ended without succeeding.
    pub fn is_lost(&self) -> bool {
        self.status > TaskStatus::Succeeded
    }

    /// Whether its work waits in the merge queue.
    pub fn is_queued(&self) -> bool {
        self.progress.submitted.is_some()
    }

    pub(crate) fn attempts_used(&self) -> u32 {
        let rejected = self.progress.rejected.as_ref();
        rejected.map_or(0, |(_, rejected)| rejected.attempt)
    }
}

fn paths_of(changes: &[Change]) -> Vec<RelPath> {
    changes.iter().map(|change| change.path.clone()).collect()
}

impl Board {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut board = Self::default();
        for record in records {
            board.apply(record);
        }
        board
    }

    pub fn task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.get(self.position_of(id)?)
    }

    pub(crate) fn position_of(&self, id: &TaskId) -> Option<usize> {
        self.position.get(id).copied()
    }

    pub fn apply(&mut self, record: &Record) {
        self.next_seq = record.seq + 1;
        if self.in_turn && !matches!(record.event, Event::TurnResume(_)) {
            let passed = record.time.duration_since(self.last_time);
            self.worked += Duration::try_from(passed).unwrap_or_default();
        }
        self.last_time = record.time;
        match &record.event {
            Event::TeamStart(team) => self.team = Some((**team).clone()),
            Event::Choices(choices) => self.choices = (**choices).clone(),
            Event::TurnStart(start) | Event::TurnResume(start) => {
                self.begin_turn(start.turn, record.time)
            }
            Event::TurnEnd(end) => {
                self.end = Some(end.clone());
                self.in_turn = false;
                self.pause();
            }
            Event::Checkpoint(checkpoint) => self.branch.clone_from(&checkpoint.git.branch),
            Event::TeamPlan(plan) => self.plan(plan.round, plan.tasks),
            Event::Mail(mail) => self.post(mail),
            Event::Assistant(report) => self.report = Some(report.text.to_string()),
            Event::TaskCreated(created) => self.create(created),
            Event::TaskPlanned(note) => self.update(&note.task, |task| task.planned = true),
            Event::TaskRunning(running) => self.update(&running.task, |task| {
                task.status = TaskStatus::Running;
                task.began.get_or_insert(record.time);
            }),
            Event::TaskAttempt(attempt) => self.submit(attempt, record.seq),
            Event::TaskStaged(note) => {
                self.update(&note.task, |task| task.is_staged = true);
                self.meet(&note.task);
            }
            Event::TaskRejected(rejected) => self.reject(rejected, record.seq),
            Event::TaskLanding(landing) => self.begin_landing(landing, record.seq),
            Event::LandingUndone(_) => self.landing = None,
            Event::TaskSucceeded(end) => self.finish(end, TaskStatus::Succeeded, record.time),
            Event::TaskFailed(end) => self.finish(end, TaskStatus::Failed, record.time),
            Event::TaskCancelled(end) => self.finish(end, TaskStatus::Cancelled, record.time),
            _ => {}
        }
    }

    /// Whether the next turn gets a whole budget. After a kill or a fault it goes on with what was left.
    pub(crate) fn has_fresh_allowance(&self) -> bool {
        let Some(end) = &self.end else {
            return !self.in_turn;
        };
        let is_fault = matches!(end.limit, None | Some(Limit::Provider | Limit::Check));
        end.outcome == Outcome::Stopped && !is_fault
    }

    fn begin_turn(&mut self, turn: u32, time: Timestamp) {
        if self.has_fresh_allowance() {
            self.allowance_began = time;
            self.worked = Duration::ZERO;
        }
        self.end = None;
        self.turns = turn;
        self.in_turn = true;
        self.pause();
    }

    fn post(&mut self, mail: &Mail) {
        let mailbox = self.mailboxes.entry(mail.to.clone()).or_default();
        mailbox.push(self.mail.len());
        self.mail_ids.insert(mail.id.clone());
        self.mail.push(mail.clone());
    }

    /// A task's mail, or with `None` the leader's.
    pub(crate) fn mail_to(&self, task: Option<&TaskId>) -> impl Iterator<Item = &Mail> {
        let places = self.mailboxes.get(&task.cloned()).into_iter().flatten();
        places.map(|place| &self.mail[*place])
    }

    pub(crate) fn has_mail(&self, id: &MessageId) -> bool {
        self.mail_ids.contains(id)
    }

    fn plan(&mut self, round: u32, tasks: usize) {
        self.rounds = round;
        self.plans_over = tasks == 0;
        if tasks > 0 {
            for task in &mut self.tasks {
                task.superseded |= !task.planned;
                task.replaced |= task.is_lost();
            }
        }
    }

    fn update(&mut self, id: &TaskId, change: impl FnOnce(&mut Task)) {
        if let Some(position) = self.position_of(id) {
            change(&mut self.tasks[position]);
            self.update_readiness(position);
        }
    }

    fn update_readiness(&mut self, position: usize) {
        let task = &self.tasks[position];
        self.ready.remove(&(false, position));
        self.ready.remove(&(true, position));
        if task.status == TaskStatus::Pending
            && task.planned
            && task.waits_for == 0
            && !task.is_queued()
        {
            self.ready.insert((task.began.is_none(), position));
        }
    }

    /// Whatever was running is not running now.
    fn pause(&mut self) {
        for position in 0..self.tasks.len() {
            if self.tasks[position].status == TaskStatus::Running {
                self.tasks[position].status = TaskStatus::Pending;
                self.update_readiness(position);
            }
        }
    }

    fn create(&mut self, TaskCreated { spec, session, .. }: &TaskCreated) {
        let mut progress = Box::<Progress>::default();
        let mut began = None;
        if let Some(work) = spec.from.as_ref().and_then(|id| self.failed_work.get(id)) {
            progress.work = work.clone();
        }
        let position = *self
            .position
            .entry(spec.id.clone())
            .or_insert(self.tasks.len());
        if let Some(earlier) = self.tasks.get(position) {
            self.unfinished -= usize::from(!earlier.is_over());
            if earlier.session == *session {
                progress = earlier.progress.clone();
                began = earlier.began;
                // A session that goes on reports all that it has used again.
                let used = earlier.end.as_ref().map(|end| end.usage);
                self.usage = self.usage.less(used.unwrap_or_default());
            }
            self.report = None;
            for id in &earlier.spec.after {
                if let Some(dependants) = self.dependants.get_mut(id) {
                    dependants.retain(|dependant| *dependant != position);
                }
            }
        }
        let mut waits_for = 0;
        for id in &spec.after {
            self.dependants
                .entry(id.clone())
                .or_default()
                .push(position);
            waits_for += usize::from(self.task(id).is_none_or(|task| !task.is_met));
        }
        let task = Task {
            spec: spec.clone(),
            session: session.clone(),
            status: TaskStatus::Pending,
            planned: false,
            superseded: false,
            replaced: false,
            is_staged: false,
            end: None,
            began,
            ended: None,
            files: Vec::new(),
            progress,
            waits_for,
            is_met: false,
        };
        if position == self.tasks.len() {
            self.tasks.push(task);
        } else {
            self.tasks[position] = task;
        }
        self.created += 1;
        self.unfinished += 1;
        self.update_readiness(position);
    }

    fn submit(&mut self, attempt: &TaskAttempt, seq: Seq) {
        self.update(&attempt.task, |task| {
            task.progress.work = attempt.changes[..].into();
            task.progress.submitted = Some(Submission {
                seq,
                answer: attempt.answer.clone(),
                ignored: attempt.ignored.clone(),
                read: attempt.read.clone(),
            });
        });
    }

    fn reject(&mut self, rejected: &TaskRejected, seq: Seq) {
        self.take_landing(&rejected.task);
        self.update(&rejected.task, |task| {
            task.status = TaskStatus::Pending;
            task.is_staged = false;
            let is_free = rejected.attempt == task.attempts_used();
            let progress = &mut task.progress;
            progress.submitted = None;
            progress.free_rounds += u32::from(is_free);
            let mut rejected = rejected.clone();
            if let Some(base) = rejected.base.take() {
                progress.base = Some((seq, *base));
                progress.conflicts.clone_from(&rejected.conflicts);
            }
            progress.rejected = Some((seq, rejected));
        });
    }

    fn begin_landing(&mut self, landing: &TaskLanding, seq: Seq) {
        self.take_landing(&landing.task);
        // Format 1 logged no attempt, so the landing stands for it.
        self.is_landing_unnoted = self
            .task(&landing.task)
            .is_some_and(|task| !task.is_queued());
        if self.is_landing_unnoted {
            let attempt = TaskAttempt {
                task: landing.task.clone(),
                answer: landing.result.clone(),
                changes: landing.files.clone(),
                ignored: Vec::new(),
                read: Vec::new(),
            };
            self.submit(&attempt, seq);
        }
        let (_, tasks) = self.landing.get_or_insert((seq, Vec::new()));
        tasks.push(landing.clone());
    }

    /// Takes a task out of the open landing.
    fn take_landing(&mut self, id: &TaskId) -> Option<TaskLanding> {
        let (_, tasks) = self.landing.as_mut()?;
        let landing = tasks.remove(tasks.iter().position(|landing| landing.task == *id)?);
        if tasks.is_empty() {
            self.landing = None;
        }
        Some(landing)
    }

    fn finish(&mut self, end: &TaskEnd, status: TaskStatus, time: Timestamp) {
        if self.task(&end.task).is_none_or(Task::is_over) {
            return;
        }
        self.usage += end.usage;
        self.unfinished -= 1;
        let landing = self.take_landing(&end.task);
        self.needs_setup |= landing.as_ref().is_some_and(|landing| landing.needs_setup);
        self.update(&end.task, |task| {
            let mut end = end.clone();
            task.files = paths_of(
                landing
                    .as_ref()
                    .map_or(&end.changes, |landing| &landing.files),
            );
            task.progress.work = std::mem::take(&mut end.changes).into();
            task.progress.submitted = None;
            task.progress.base = None;
            task.status = status;
            task.is_staged = false;
            task.is_met &= status == TaskStatus::Succeeded;
            task.end = Some(end);
            task.ended = Some(time);
        });
        if status == TaskStatus::Succeeded {
            self.meet(&end.task);
        } else if let Some(task) = self.task(&end.task) {
            let work = task.progress.work.clone();
            self.failed_work.insert(end.task.clone(), work);
        }
    }

    /// Lets the tasks that wait for this one start.
    fn meet(&mut self, id: &TaskId) {
        let Some(position) = self.position_of(id) else {
            return;
        };
        if std::mem::replace(&mut self.tasks[position].is_met, true) {
            return;
        }
        for position in self.dependants.get(id).cloned().unwrap_or_default() {
            let task = &mut self.tasks[position];
            task.waits_for = task.waits_for.saturating_sub(1);
            self.update_readiness(position);
        }
    }

    /// The tasks that may start, those that have begun first.
    pub(crate) fn ready(&self) -> impl Iterator<Item = &Task> {
        self.ready
            .iter()
            .map(|(_, position)| &self.tasks[*position])
    }

    /// The tasks that have not begun and wait, however indirectly, for one that did not succeed.
    pub(crate) fn doomed_by(&self, failed: &TaskId) -> Vec<TaskId> {
        let mut doomed = BTreeSet::new();
        let mut pending = vec![failed];
        while let Some(id) = pending.pop() {
            for &position in self.dependants.get(id).into_iter().flatten() {
                let task = &self.tasks[position];
                if !task.is_over() && task.began.is_none() && doomed.insert(position) {
                    pending.push(&task.spec.id);
                }
            }
        }
        let ids = doomed
            .into_iter()
            .map(|position| &self.tasks[position].spec.id);
        ids.cloned().collect()
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub fn unplanned(&self) -> impl Iterator<Item = &Task> {
        self.tasks
            .iter()
            .filter(|task| !task.planned && !task.is_over())
    }

    /// How many tasks stand between the team and its goal.
    pub fn shortfall(&self) -> usize {
        let counts = |task: &&Task| {
            task.status != TaskStatus::Succeeded && !task.superseded && !task.replaced
        };
        self.tasks.iter().filter(counts).count()
    }

    /// The tasks that were cancelled only for want of `again`, which are now to be tried again.
    pub(crate) fn revived_by<'a>(
        &'a self,
        again: impl IntoIterator<Item = &'a TaskId>,
    ) -> Vec<&'a Task> {
        let mut coming: HashSet<&TaskId> = again.into_iter().collect();
        let mut pending: Vec<&TaskId> = coming.iter().copied().collect();
        pending.sort();
        let mut revived = Vec::new();
        while let Some(id) = pending.pop() {
            for &position in self.dependants.get(id).into_iter().flatten() {
                let task = &self.tasks[position];
                let is_met = |id: &TaskId| {
                    coming.contains(id) || self.task(id).is_some_and(|task| task.is_met)
                };
                if task.status == TaskStatus::Cancelled
                    && task.planned
                    && task.spec.after.iter().all(is_met)
                    && coming.insert(&task.spec.id)
                {
                    pending.push(&task.spec.id);
                    revived.push(task);
                }
            }
        }
        revived
    }

    /// The tasks that failed with their provider, and those that were cancelled for it.
    pub(crate) fn resumable(&self) -> Vec<&Task> {
        let is_resumable = |task: &&Task| task.end.as_ref().is_some_and(|end| end.resumable);
        let mut tasks: Vec<&Task> = self.tasks.iter().filter(is_resumable).collect();
        tasks.extend(self.revived_by(tasks.iter().map(|task| &task.spec.id)));
        tasks
    }

    /// Whether the leader has a round of planning left.
    pub(crate) fn may_plan(&self) -> bool {
        let team = self.team.as_ref();
        !self.plans_over && team.is_some_and(|team| team.planned && self.rounds <= team.replans)
    }

    /// It ran to its report, so `resume` only prints it.
    pub fn is_finished(&self) -> bool {
        self.report.is_some() && !self.in_turn && self.resumable().is_empty()
    }
}
