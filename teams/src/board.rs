//! The task board: a fold over a team's log that says what happens next.

use jiff::Timestamp;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};
use troupe_core::{
    event::{
        Choices, Event, Mail, Outcome, Record, TaskEnd, TaskLanding, TaskRejected, TaskSpec,
        TeamStart, TurnEnd,
    },
    ids::{Seq, SessionId, TaskId},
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
    pub end: Option<TaskEnd>,
    pub rejected: Option<TaskRejected>,
    /// Begun, and perhaps not finished.
    pub landing: Option<TaskLanding>,
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The tasks in `after` that have not succeeded.
    waits_for: usize,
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
    /// When the present allowance began, and how long the team has worked since.
    pub allowance: (Timestamp, Duration),
    last_time: Timestamp,
    position: HashMap<TaskId, usize>,
    dependants: HashMap<TaskId, Vec<usize>>,
    /// Free to start, or to start again after a crash.
    ready: BTreeSet<usize>,
    unfinished: usize,
}

impl Task {
    pub fn result(&self) -> &str {
        self.end.as_ref().map_or("", |end| &end.result)
    }

    pub fn is_over(&self) -> bool {
        self.status > TaskStatus::Running
    }
}

impl Board {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut board = Self::default();
        records.into_iter().for_each(|record| board.apply(record));
        board
    }

    pub fn task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.get(*self.position.get(id)?)
    }

    pub fn apply(&mut self, record: &Record) {
        self.next_seq = record.seq + 1;
        if self.in_turn && !matches!(record.event, Event::TurnResume(_)) {
            self.allowance.1 +=
                Duration::try_from(record.time.duration_since(self.last_time)).unwrap_or_default();
        }
        self.last_time = record.time;
        match &record.event {
            Event::TeamStart(team) => self.team = Some((**team).clone()),
            Event::Choices(choices) => self.choices = (**choices).clone(),
            Event::TurnStart(start) | Event::TurnResume(start) => {
                if self
                    .end
                    .take()
                    .is_none_or(|end| end.outcome == Outcome::Stopped)
                    && !self.in_turn
                {
                    self.allowance = (record.time, Duration::ZERO);
                }
                (self.turns, self.in_turn) = (start.turn, true);
                self.pause();
            }
            Event::TurnEnd(end) => {
                (self.end, self.in_turn) = (Some(end.clone()), false);
                self.pause();
            }
            Event::TeamPlan(plan) => {
                (self.rounds, self.plans_over) = (plan.round, plan.tasks == 0);
                self.tasks
                    .iter_mut()
                    .for_each(|task| task.superseded |= !task.planned && plan.tasks > 0);
            }
            Event::Mail(mail) => self.mail.push(mail.clone()),
            Event::Assistant(report) => self.report = Some(report.text.to_string()),
            Event::TaskCreated(created) => self.create(&created.spec, &created.session),
            Event::TaskPlanned(note) => self.update(&note.task, |task| task.planned = true),
            Event::TaskRunning(running) => self.update(&running.task, |task| {
                task.status = TaskStatus::Running;
                task.began.get_or_insert(record.time);
            }),
            Event::TaskRejected(rejected) => self.update(&rejected.task, |task| {
                (task.rejected, task.landing) = (Some(rejected.clone()), None)
            }),
            Event::TaskLanding(landing) => {
                self.update(&landing.task, |task| task.landing = Some(landing.clone()))
            }
            Event::TaskSucceeded(end) => self.finish(end, TaskStatus::Succeeded, record.time),
            Event::TaskFailed(end) => self.finish(end, TaskStatus::Failed, record.time),
            Event::TaskCancelled(end) => self.finish(end, TaskStatus::Cancelled, record.time),
            _ => {}
        }
    }

    fn update(&mut self, id: &TaskId, change: impl FnOnce(&mut Task)) {
        if let Some(&n) = self.position.get(id) {
            change(&mut self.tasks[n]);
            self.review(n);
        }
    }

    fn review(&mut self, n: usize) {
        let task = &self.tasks[n];
        if task.status == TaskStatus::Pending && task.planned && task.waits_for == 0 {
            self.ready.insert(n)
        } else {
            self.ready.remove(&n)
        };
    }

    /// Whatever was running is not running now.
    fn pause(&mut self) {
        for n in 0..self.tasks.len() {
            if self.tasks[n].status == TaskStatus::Running {
                self.tasks[n].status = TaskStatus::Pending;
                self.review(n);
            }
        }
    }

    fn create(&mut self, spec: &TaskSpec, session: &SessionId) {
        let n = *self
            .position
            .entry(spec.id.clone())
            .or_insert(self.tasks.len());
        if let Some(replaced) = self.tasks.get(n) {
            self.unfinished -= usize::from(!replaced.is_over());
            // A session that goes on reports all that it has used again.
            if let Some(end) = replaced
                .end
                .as_ref()
                .filter(|_| replaced.session == *session)
            {
                self.usage = self.usage.less(end.usage);
            }
            self.report = None;
            self.dependants
                .values_mut()
                .for_each(|dependants| dependants.retain(|dependant| *dependant != n));
        }
        let open: Vec<&TaskId> = spec
            .after
            .iter()
            .filter(|id| {
                self.task(id)
                    .is_none_or(|task| task.status != TaskStatus::Succeeded)
            })
            .collect();
        open.iter()
            .for_each(|id| self.dependants.entry((*id).clone()).or_default().push(n));
        let (spec, session, status, waits_for) = (
            spec.clone(),
            session.clone(),
            TaskStatus::Pending,
            open.len(),
        );
        let task = Task {
            spec,
            session,
            status,
            planned: false,
            superseded: false,
            end: None,
            rejected: None,
            landing: None,
            began: None,
            ended: None,
            waits_for,
        };
        if n == self.tasks.len() {
            self.tasks.push(task)
        } else {
            self.tasks[n] = task
        }
        self.created += 1;
        self.unfinished += 1;
        self.review(n);
    }

    fn finish(&mut self, end: &TaskEnd, status: TaskStatus, time: Timestamp) {
        if self.task(&end.task).is_none_or(Task::is_over) {
            return;
        }
        self.usage += end.usage;
        self.unfinished -= 1;
        self.update(&end.task, |task| {
            (task.status, task.end, task.ended, task.landing) =
                (status, Some(end.clone()), Some(time), None)
        });
        if status == TaskStatus::Succeeded {
            for n in self.dependants.remove(&end.task).unwrap_or_default() {
                self.tasks[n].waits_for -= 1;
                self.review(n);
            }
        }
    }

    /// The task to start next. One that had begun goes first, and one that was landing before all.
    pub fn next(&self, resuming: bool) -> Option<&Task> {
        let mut ready = self.ready.iter().map(|n| &self.tasks[*n]);
        if resuming {
            ready.min_by_key(|task| (task.landing.is_none(), task.began.is_none()))
        } else {
            ready.next()
        }
    }

    /// The events that cancel all that waits, however indirectly, for a task that did not succeed.
    pub fn fallout(&self, failed: &TaskId) -> Vec<Event> {
        let (mut doomed, mut pending) = (BTreeSet::new(), vec![failed]);
        while let Some(id) = pending.pop() {
            let waiting = self
                .dependants
                .get(id)
                .into_iter()
                .flatten()
                .filter(|n| !self.tasks[**n].is_over() && doomed.insert(**n));
            pending.extend(waiting.map(|n| &self.tasks[*n].spec.id));
        }
        doomed
            .into_iter()
            .map(|n| {
                cancelled(
                    &self.tasks[n].spec.id,
                    format!("Not run, because `{failed}` did not succeed."),
                )
            })
            .collect()
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub fn unplanned(&self) -> impl Iterator<Item = &Task> {
        self.tasks
            .iter()
            .filter(|task| !task.planned && !task.is_over())
    }

    pub fn all_succeeded(&self) -> bool {
        self.tasks
            .iter()
            .all(|task| task.status == TaskStatus::Succeeded || task.superseded)
    }

    /// The tasks that were cancelled only for want of `again`, which are now to be tried again.
    pub fn revived_by<'a>(&'a self, again: impl IntoIterator<Item = &'a TaskId>) -> Vec<&'a Task> {
        let (mut coming, mut revived): (HashSet<&TaskId>, Vec<&Task>) =
            (again.into_iter().collect(), Vec::new());
        let mut pending: Vec<&TaskId> = coming.iter().copied().collect();
        while let Some(id) = pending.pop() {
            for task in self
                .dependants
                .get(id)
                .into_iter()
                .flatten()
                .map(|n| &self.tasks[*n])
            {
                let is_met = |id: &TaskId| {
                    coming.contains(id)
                        || self
                            .task(id)
                            .is_some_and(|task| task.status == TaskStatus::Succeeded)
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
    pub fn resumable(&self) -> Vec<&Task> {
        let mut tasks: Vec<&Task> = self
            .tasks
            .iter()
            .filter(|task| task.end.as_ref().is_some_and(|end| end.resumable))
            .collect();
        tasks.extend(self.revived_by(tasks.iter().map(|task| &task.spec.id)));
        tasks
    }

    /// Whether the leader is to plan now: at first, and a bounded number of times after failures.
    pub fn wants_plan(&self) -> bool {
        let may = self
            .team
            .as_ref()
            .is_some_and(|team| team.planned && self.rounds <= team.replans)
            && !self.plans_over;
        may && self.unfinished == 0 && (self.rounds == 0 || !self.all_succeeded())
    }

    /// It ran to its report, so `resume` only prints it.
    pub fn is_finished(&self) -> bool {
        self.report.is_some() && !self.in_turn && self.resumable().is_empty()
    }
}

pub fn cancelled(task: &TaskId, result: String) -> Event {
    Event::TaskCancelled(TaskEnd {
        task: task.clone(),
        result,
        usage: Usage::default(),
        patch: None,
        resumable: false,
    })
}
