//! The task board: the fold over a team's log.

mod queries;
mod task;

pub use task::{CheckOutcome, Task, TaskStatus};

use jiff::Timestamp;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use task::{Progress, Submission};
use troupe_core::{
    event::{
        Change, Choices, Event, Limit, Mail, Outcome, Record, RelPath, TaskAttempt, TaskChosen,
        TaskCreated, TaskEnd, TaskLanding, TaskRejected, TaskReviewed, TeamCheck, TeamRequest,
        TeamStart, TurnEnd, Undo,
    },
    ids::{MessageId, Seq, TaskId},
    model::Usage,
};

#[derive(Clone, Debug, Default)]
pub struct Board {
    pub team: Option<TeamStart>,
    pub choices: Choices,
    /// In plan order.
    pub tasks: Vec<Task>,
    pub mail: Vec<Mail>,
    pub rounds: u32,
    /// The rounds that count as no replan, since the person asked for what came after them.
    free_rounds: u32,
    /// What the person has asked for, until the leader has answered.
    pub(crate) request: Option<TeamRequest>,
    /// How many requests the person has made.
    pub(crate) requests: usize,
    /// The person's follow-ups, in order.
    pub follow_ups: Vec<String>,
    /// The person's last undo of a whole turn stands.
    pub(crate) is_undone: bool,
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
    /// How many messages each sender has sent to those that it had written to before.
    further_mail: HashMap<String, usize>,
    last_time: Timestamp,
    position: HashMap<TaskId, usize>,
    dependants: HashMap<TaskId, Vec<usize>>,
    /// The positions of the tasks that may start, after whether each has yet to begin and is no candidate.
    ready: BTreeSet<(bool, usize)>,
    unfinished: usize,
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
            Event::TeamRequest(request) => self.take_request(request),
            Event::TeamCheck(check) => self.note_check(check),
            Event::TaskReviewed(review) => self.note_review(review),
            Event::TaskChosen(chosen) => self.choose(chosen, record.time),
            Event::Undo(undo) => self.note_undo(undo),
            Event::Mail(mail) => self.post(mail),
            Event::Assistant(report) => self.report = Some(report.text.to_string()),
            Event::TaskCreated(created) => self.create(created),
            Event::TaskPlanned(note) => self.update(&note.task, |task| task.planned = true),
            Event::TaskRunning(running) => self.update(&running.task, |task| {
                task.status = TaskStatus::Running;
                task.began.get_or_insert(record.time);
            }),
            Event::TaskClaimed(claimed) => self.update(&claimed.task, |task| {
                task.worker = Some(claimed.worker.clone());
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

    fn take_request(&mut self, request: &TeamRequest) {
        let is_reworded = self.request.replace(request.clone()).is_some();
        self.requests += 1;
        self.plans_over = false;
        if let Some(team) = &mut self.team {
            team.take_request(request);
        }
        if !request.follow_up {
            self.free_rounds += u32::from(!is_reworded);
            return;
        }
        if is_reworded {
            self.follow_ups.pop();
        }
        self.free_rounds = self.rounds;
        self.follow_ups.push(request.text.clone());
        self.report = None;
        self.end = None;
        self.needs_setup = false;
    }

    fn note_check(&mut self, check: &TeamCheck) {
        let Some(last) = check.tasks.last() else {
            return;
        };
        self.update(last, |task| {
            task.checks.retain(|known| known.command != check.command);
            task.checks.push(CheckOutcome {
                command: check.command.clone(),
                passed: check.passed,
            });
        });
    }

    fn note_review(&mut self, review: &TaskReviewed) {
        self.update(&review.task, |task| {
            task.review = Some(Box::new(review.clone()));
            if let Some(submitted) = &mut task.progress.submitted {
                submitted.is_accepted = review.accept;
            }
        });
    }

    fn note_undo(&mut self, undo: &Undo) {
        let Some(id) = &undo.task else {
            self.is_undone = !undo.redo;
            return;
        };
        self.update(id, |task| {
            task.is_overruled = undo.redo != (task.status == TaskStatus::Succeeded);
        });
    }

    /// The candidate ends with no usage of its own, since its session goes on as the task's.
    fn choose(&mut self, chosen: &TaskChosen, time: Timestamp) {
        let Some(winner) = self.task(&chosen.candidate).cloned() else {
            return;
        };
        let mut end = TaskEnd::new(chosen.candidate.clone(), "Chosen.".into());
        end.changes = winner.progress.work.to_vec();
        self.finish(&end, TaskStatus::Succeeded, time);
        self.update(&chosen.task, |task| {
            task.chosen = winner.candidate.map(|candidacy| candidacy.number);
            task.session = winner.session;
            task.progress = winner.progress;
            task.checks = winner.checks;
        });
    }

    fn post(&mut self, mail: &Mail) {
        if self.has_written(&mail.from, mail.to.as_ref()) {
            *self.further_mail.entry(mail.from.clone()).or_default() += 1;
        }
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

    pub(crate) fn has_written(&self, from: &str, to: Option<&TaskId>) -> bool {
        self.mail_to(to).any(|mail| mail.from == from)
    }

    pub(crate) fn further_mail(&self, from: &str) -> usize {
        self.further_mail.get(from).copied().unwrap_or(0)
    }

    pub(crate) fn has_mail(&self, id: &MessageId) -> bool {
        self.mail_ids.contains(id)
    }

    fn plan(&mut self, round: u32, tasks: usize) {
        self.rounds = round;
        self.request = None;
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
            && !task.is_contested()
        {
            let is_new = task.began.is_none() && task.candidate.is_none();
            self.ready.insert((is_new, position));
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

    fn create(
        &mut self,
        TaskCreated {
            spec,
            session,
            candidate,
            terms,
            ..
        }: &TaskCreated,
    ) {
        if let Some((team, terms)) = self.team.as_mut().zip(terms.as_ref()) {
            team.members.insert(spec.member.clone(), terms.role.clone());
        }
        if let Some(candidacy) = candidate {
            self.update(&candidacy.of, |task| task.candidates.push(spec.id.clone()));
        }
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
            worker: None,
            spec: spec.clone(),
            session: session.clone(),
            status: TaskStatus::Pending,
            planned: candidate.is_some() || terms.is_some(),
            terms: terms.clone(),
            superseded: false,
            replaced: false,
            is_staged: false,
            end: None,
            began,
            ended: None,
            files: Vec::new(),
            checks: Vec::new(),
            review: None,
            candidate: candidate.clone(),
            candidates: Vec::new(),
            chosen: None,
            is_overruled: false,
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
                is_accepted: false,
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
            if let Some(landing) = landing {
                let passed = |command| CheckOutcome {
                    command,
                    passed: true,
                };
                task.checks = landing.checks.into_iter().map(passed).collect();
            }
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
}
