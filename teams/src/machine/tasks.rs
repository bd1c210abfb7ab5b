//! A task from its start to its attempt, and its end if it fails.

use super::{Effect, Kept, Member, Stop, TeamMachine};
use crate::{
    Task, TaskStatus,
    assignment::{Assignment, Attempt, Ending, Pause},
    feedback, prompts,
};
use troupe_core::{
    event::{
        Change, Event, Limit, Outcome, RelPath, TaskAttempt, TaskEnd, TaskRejected, TaskRunning,
        Tree,
    },
    ids::{MessageId, TaskId},
    text,
};
use troupe_workspace::{Start, Work};

/// Past this many, a conflict uses an attempt like any other fault, so that a task cannot go round for ever.
const MAX_FREE_ROUNDS: u32 = 20;

/// Why a task's work goes back to it, and what it is to start from.
pub(super) struct SendBack {
    pub feedback: String,
    pub base: Option<Tree>,
    /// The paths of a conflict with others' work.
    pub conflicts: Vec<RelPath>,
}

impl TeamMachine {
    pub(super) fn member_of(&self, task: &Task) -> Member {
        let member = self.setup.members.get(&task.spec.member);
        member.copied().unwrap_or_default()
    }

    pub(super) fn checks_of(&self, task: &Task) -> Vec<String> {
        self.team.checks_of(&task.spec, self.member_of(task).writes)
    }

    /// The task that is to start next, whether or not there is room.
    pub(super) fn next_task(&self) -> Option<&Task> {
        let is_there = |id: &TaskId| {
            self.board.task(id).is_none_or(Task::is_over) || self.queue.has_in_head(id)
        };
        self.board.ready().find(|task| {
            let id = &task.spec.id;
            let is_held = self.paused.contains_key(id)
                || self.failing.contains_key(id)
                || self.losers.contains(id);
            let has_base = task.progress.base.is_some();
            !is_held
                && !self.unserved.contains(&task.spec.member)
                && (has_base || task.spec.after.iter().all(is_there))
        })
    }

    /// Starts a task, if one may start.
    pub(super) fn start_task(&mut self) -> bool {
        if self.stop.is_some() || self.running.len() >= self.team.max_parallel {
            return false;
        }
        let Some(task) = self.next_task() else {
            return false;
        };
        // A task that has begun may need no request to finish, and others may be waiting for it.
        if task.began.is_none() {
            if self.running.len() + self.to_review.len() + self.queue.unstaged()
                >= self.team.max_parallel
            {
                return false;
            }
            if let Some(reason) = self.moment.budget_spent.clone() {
                self.stop = Some(Stop::new(Outcome::Stopped, Some(Limit::Budget), reason));
                return true;
            }
        }
        if self.needs_candidates(task) {
            self.open_contest(&task.spec.clone());
            return true;
        }
        let mut start = None;
        if self.member_of(task).writes || self.queue.has_staged() || self.team.remote {
            let (round, base) = match (&task.progress.base, self.queue.head()) {
                (Some((round, base)), _) => (*round, base.clone()),
                (None, Some(head)) if self.has_fresh_head => (0, head),
                (None, _) => {
                    self.queue.refresh();
                    return false;
                }
            };
            let work = task.progress.work.to_vec();
            start = Some(Start { round, base, work });
        }
        let is_reader_with_copy = start.is_some() && !self.member_of(task).writes;
        let assignment = self.assignment(task, start);
        let task = assignment.task.clone();
        if is_reader_with_copy {
            self.readers_with_copies.insert(task.clone());
        }
        self.running.insert(task.clone());
        let running = Event::TaskRunning(TaskRunning { task });
        if self.team.remote {
            // After a power cut, a task that seemed new would lose the files that a worker has stored.
            self.log_synced(running);
        } else {
            self.log(running);
        }
        self.perform(Effect::Attempt(Box::new(assignment)));
        true
    }

    fn assignment(&self, task: &Task, start: Option<Start>) -> Assignment {
        let member = self.member_of(task);
        let mut background = prompts::background(&self.team, &self.board, task);
        // What members have in common comes first, so that a model reads it once.
        if member.writes {
            background += &prompts::private_copy(&self.team, task);
        }
        if member.has_tools && !self.team.scripted {
            background += &prompts::peers(&self.board, self.board.in_plan(task));
        }
        let feedback = task.progress.rejected.as_ref().map(|(seq, rejected)| {
            let id = if rejected.conflicts.is_empty() {
                format!("attempt-{}", rejected.attempt)
            } else {
                format!("conflict-{seq}")
            };
            (MessageId::new(id), rejected.feedback.clone())
        });
        let role = self.team.members.get(&task.spec.member).cloned();
        let candidacy = task.candidate.as_ref();
        let number = candidacy.map(|own| own.number).or(task.chosen);
        Assignment {
            task: task.spec.id.clone(),
            session: task.session.clone(),
            role: role.unwrap_or_default().for_candidate(number.unwrap_or(1)),
            background,
            files: task.spec.files.clone(),
            prompt: prompts::own_part(task, &self.checks_of(task)),
            focus: troupe_actors::TaskFocus {
                prompt: task.spec.prompt.clone(),
                check: task.spec.check.clone(),
            },
            feedback,
            start,
            is_first: task.began.is_none(),
        }
    }

    pub(super) fn attempted(&mut self, id: &TaskId, attempt: Attempt) {
        self.running.remove(id);

        self.log_all(attempt.notices.into_iter().map(Event::notice));
        let Some(task) = self.board.task(id) else {
            return;
        };
        *self.usage.entry(task.session.clone()).or_default() += attempt.usage;
        if self.losers.contains(id) {
            return;
        }
        let member = task.spec.member.clone();
        // Each candidate may have a provider of its own.
        let member = task.candidate.is_none().then_some(member);
        match attempt.ending {
            Ending::Answered(answer) => self.answered(id, answer, attempt.work, attempt.mail_read),
            Ending::GaveUp(reason) => {
                self.fail(id, format!("It gave up: {reason}"), Some(attempt.work))
            }
            Ending::Failed(reason) => self.fail(id, reason, Some(attempt.work)),
            Ending::Paused(pause) => self.pause(id, pause, member),
        }
    }

    fn answered(&mut self, id: &TaskId, answer: String, work: Work, mut read: Vec<MessageId>) {
        let Some(task) = self.board.task(id) else {
            return;
        };
        let answer = if work.faults.is_empty() {
            self.schemas.fitted(task, answer)
        } else {
            Err(feedback::faults(&work.faults))
        };
        let answer = match answer {
            Ok(answer) => answer,
            Err(feedback) => {
                let why = SendBack {
                    feedback,
                    base: None,
                    conflicts: Vec::new(),
                };
                return self.send_back(id, why, Some(work));
            }
        };
        let is_judged = task.candidate.is_some()
            || self.reviewer_of(task).is_some()
            || !self.checks_of(task).is_empty();
        let has_remark = self.team.scripted && !work.ignored.is_empty();
        if work.changes.is_empty() && !is_judged && !has_remark {
            return self.succeed(id, self.result_of(answer, &work.ignored), &read);
        }
        read.retain(|message| self.board.has_mail(message));
        self.log(Event::TaskAttempt(Box::new(TaskAttempt {
            task: id.clone(),
            answer,
            changes: work.changes,
            ignored: work.ignored,
            read,
        })));
        self.admit(id);
    }

    /// `member` is the one whose other tasks would meet the same outage.
    pub(super) fn pause(&mut self, id: &TaskId, pause: Pause, member: Option<String>) {
        let stop = match pause {
            Pause::Interrupted => return self.freeze(Stop::new(Outcome::Interrupted, None, "")),
            Pause::Budget(reason) => {
                self.stop
                    .get_or_insert(Stop::new(Outcome::Stopped, Some(Limit::Budget), reason));
                return self.queue.withdraw(id);
            }
            Pause::Provider(cause) => {
                self.unserved.extend(member);
                Stop::new(Outcome::Stopped, Some(Limit::Provider), cause)
            }
            Pause::Fault(cause) => Stop::fault(&cause),
        };
        self.hold(id, stop);
    }

    /// Sets a task aside until a `resume`. The others go on.
    pub(super) fn hold(&mut self, id: &TaskId, mut stop: Stop) {
        stop.reason = format!("task `{id}` is paused: {}", stop.reason);
        self.log(Event::notice(stop.reason.clone()));
        self.queue.withdraw(id);
        self.paused.insert(id.clone(), stop);
    }

    /// Gives the task another round, or fails it if it has no attempt left. `work` is any that is not logged.
    pub(super) fn send_back(&mut self, id: &TaskId, why: SendBack, work: Option<Work>) {
        let Some(task) = self.board.task(id) else {
            return;
        };
        let is_free = !why.conflicts.is_empty() && task.progress.free_rounds < MAX_FREE_ROUNDS;
        let attempt = task.attempts_used() + u32::from(!is_free);
        if !is_free && attempt >= task.attempts(&self.team) {
            let attempts = text::count(attempt as usize, "attempt");
            return self.fail(id, format!("After {attempts}: {}", why.feedback), work);
        }
        // Its copy is about to be overwritten with the merge.
        self.log_synced(Event::TaskRejected(TaskRejected {
            task: id.clone(),
            attempt,
            feedback: format!("{}\n\nPut this right, then answer again.", why.feedback),
            base: why.base.map(Box::new),
            conflicts: why.conflicts,
        }));
    }

    pub(super) fn succeed(&mut self, id: &TaskId, result: String, mail_read: &[MessageId]) {
        self.queue.withdraw(id);
        self.losers.remove(id);
        self.report_unread_mail(id, mail_read);
        let mut end = self.end_of(id, result);
        if self.team.scripted
            && let Some(task) = self.board.task(id)
            && let Some(submitted) = &task.progress.submitted
        {
            end.ignored = submitted.ignored.to_vec();
        }
        self.end(end, Event::TaskSucceeded);
    }

    /// Fails a task once its work is kept. `work` is any that is newer than the log's.
    pub(super) fn fail(&mut self, id: &TaskId, reason: String, work: Option<Work>) {
        self.queue.withdraw(id);
        let mut end = self.end_of(id, reason);
        let Some(task) = self.board.task(id) else {
            return;
        };
        let mut unstored = Vec::new();
        end.changes = match work {
            Some(work) => {
                let faults = work.faults.iter();
                let large = faults.filter(|fault| fault.kind.is_unstorable());
                unstored.extend(large.map(|fault| fault.path.clone()));
                without_markers(work, task)
            }
            None => task.progress.work.to_vec(),
        };
        if end.changes.is_empty() && unstored.is_empty() {
            return self.end_in_failure(end);
        }
        self.perform(Effect::Keep {
            task: id.clone(),
            session: task.session.clone(),
            changes: end.changes.clone(),
            unstored,
        });
        self.failing.insert(id.clone(), end);
    }

    pub(super) fn kept(&mut self, id: &TaskId, kept: Result<Kept, String>) {
        let Some(mut end) = self.failing.remove(id) else {
            return;
        };
        let kept = match kept {
            Ok(kept) => kept,
            Err(cause) => return self.hold(id, Stop::fault(&cause)),
        };
        end.result += "\nIts work did not land.";
        if let Some(patch) = &kept.patch {
            end.result += &format!(" It is kept in {}; `git apply` takes it.", patch.display());
        }
        if let Some(files) = &kept.files {
            end.result += &format!(" What no patch can hold is in {}.", files.display());
        }
        end.patch = kept.patch;
        self.end_in_failure(end);
    }

    fn end_in_failure(&mut self, end: TaskEnd) {
        let id = end.task.clone();
        if self.losers.remove(&id) {
            return self.end(end, Event::TaskCancelled);
        }
        self.end(end, Event::TaskFailed);
        self.cancel_dependants(&id);
    }

    pub(super) fn cancel_dependants(&mut self, failed: &TaskId) {
        for task in self.board.doomed_by(failed) {
            let result = format!("Not run, because `{failed}` did not succeed.");
            self.losers.remove(&task);
            self.log(Event::TaskCancelled(TaskEnd::new(task, result)));
        }
    }

    fn end_of(&self, id: &TaskId, result: String) -> TaskEnd {
        let usage = self
            .board
            .task(id)
            .and_then(|task| self.usage.get(&task.session));
        TaskEnd {
            usage: usage.copied().unwrap_or_default(),
            ..TaskEnd::new(id.clone(), result)
        }
    }

    fn end(&mut self, end: TaskEnd, event: fn(TaskEnd) -> Event) {
        let Some(task) = self.board.task(&end.task) else {
            return;
        };
        let session = task.session.clone();
        let has_copy = self.member_of(task).writes || self.readers_with_copies.remove(&end.task);
        self.usage.remove(&session);
        if !has_copy {
            return self.log(event(end));
        }
        // The copy goes only once the log says that nothing more is needed from it.
        self.log_synced(event(end));
        self.perform(Effect::DiscardCopy(session));
    }

    /// The first of the tasks that this one follows which will never land.
    pub(super) fn lost_dependency<'a>(&self, after: &'a [TaskId]) -> Option<&'a TaskId> {
        after
            .iter()
            .find(|id| self.board.task(id).is_some_and(Task::is_lost))
    }

    pub(super) fn has_landed(&self, id: &TaskId) -> bool {
        self.board
            .task(id)
            .is_some_and(|task| task.status == TaskStatus::Succeeded)
    }
}

/// A member's last work. Where that leaves a conflict unsettled, the member's own earlier version stands.
fn without_markers(
    Work {
        mut changes,
        faults,
        ..
    }: Work,
    task: &Task,
) -> Vec<Change> {
    let unsettled: Vec<&RelPath> = faults
        .iter()
        .filter(|fault| fault.kind.is_unsettled())
        .map(|fault| &fault.path)
        .collect();
    if unsettled.is_empty() {
        return changes;
    }
    changes.retain(|change| !unsettled.contains(&&change.path));
    for earlier in task.progress.work.iter() {
        let was_in_conflict =
            task.progress.conflicts.contains(&earlier.path) || unsettled.contains(&&earlier.path);
        if was_in_conflict && changes.iter().all(|change| change.path != earlier.path) {
            changes.push(earlier.clone());
        }
    }
    changes.sort_by(|a, b| a.path.cmp(&b.path));
    changes
}
