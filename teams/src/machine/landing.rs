//! Between the machine and its merge queue: logs the queue's decisions, and hands it their results.

use super::{Baseline, Effect, Phase, Stop, TeamMachine, tasks::SendBack};
use crate::{
    feedback,
    queue::{Check, CheckResult, Decision, Entry, Failure, FailureKind, Rejection},
};
use std::time::Duration;
use troupe_core::{
    event::{
        Change, Digest, Event, LandingUndone, Limit, Outcome, TaskLanding, TaskNote, TaskRunning,
        TeamCheck, Tree,
    },
    ids::TaskId,
};
use troupe_workspace::{Landing, names_dependencies, net_changes};

/// How long the leader's first plan waits to hear whether the team's check passes.
const BASELINE_WAIT: Duration = Duration::from_secs(10);

impl TeamMachine {
    /// Puts back in the queue what an earlier process had there.
    pub(super) fn begin_work(&mut self) {
        self.phase = Phase::Working;
        self.recover_contests();
        let mut queued = Vec::new();
        for task in &self.board.tasks {
            if let Some(submitted) = &task.progress.submitted
                && !self.losers.contains(&task.spec.id)
            {
                queued.push((submitted.seq, task.spec.id.clone()));
            }
        }
        queued.sort();
        for (_, task) in queued {
            self.log(Event::TaskRunning(TaskRunning { task: task.clone() }));
            self.admit(&task);
        }
        let is_to_plan = self.board.rounds == 0 || self.board.request.is_some();
        let needs_check = |task: &crate::Task| {
            !task.is_over()
                && self
                    .team
                    .check
                    .as_ref()
                    .is_some_and(|check| self.checks_of(task).contains(check))
        };
        let has_writers = self.setup.members.values().any(|member| member.writes);
        let is_to_run = !self.setup.plan_only && self.board.tasks.iter().any(needs_check);
        if self.team.check.is_some() && ((is_to_plan && has_writers) || is_to_run) {
            self.queue.check_baseline();
            if is_to_plan {
                self.baseline = Baseline::Awaited;
                self.perform(Effect::Wait(BASELINE_WAIT));
            }
        }
    }

    pub(super) fn enqueue(&mut self, id: &TaskId) {
        let Some(task) = self.board.task(id) else {
            return;
        };
        let mut after = task.spec.after.clone();
        after.retain(|earlier| !self.has_landed(earlier));
        self.queue.submit(Entry {
            task: id.clone(),
            changes: task.progress.work.clone(),
            checks: self.checks_of(task),
            may_change: task.spec.may_change.clone(),
            after,
            trial: self.trial_of(task),
            can_retry: task.attempts_used() + 1 < task.attempts(&self.team),
        });
        if task.is_staged {
            self.queue.stage(id.clone());
        }
    }

    /// Carries out the queue's next decision, if it has one.
    pub(super) fn advance_queue(&mut self) -> bool {
        if self.is_frozen {
            return false;
        }
        if !self.queue.is_busy() && self.fail_orphan() {
            return true;
        }
        let is_last_resort = self.queue.has_staged() && self.is_nothing_left_to_run();
        let Some(decision) = self.queue.next(is_last_resort) else {
            return false;
        };
        match decision {
            Decision::Merge {
                change_sets,
                keeps_lock,
            } => self.perform(Effect::Merge {
                change_sets,
                keeps_lock,
            }),
            Decision::Unlock => self.perform(Effect::Unlock),
            Decision::Check(check) => self.perform(Effect::Check(check)),
            Decision::StopCheck(tree) => self.perform(Effect::StopCheck(tree)),
            Decision::Land {
                checked,
                tasks,
                installs,
            } => self.land(checked, tasks, installs),
            Decision::Stage(task) => {
                if self.board.task(&task).is_some_and(|task| !task.is_staged) {
                    self.log(Event::TaskStaged(TaskNote { task }));
                }
            }
            Decision::Tried(task, standing) => drop(self.standings.insert(task, standing)),
            Decision::Unstage(_) | Decision::PutLast(_) => {}
            Decision::Reject { task, why, base } => self.reject(&task, &why, base),
            Decision::CannotCheck { task, failure } => self.cannot_check(task, &failure),
        }
        true
    }

    fn is_nothing_left_to_run(&self) -> bool {
        let is_quiet = self.running.is_empty() && self.failing.is_empty() && !self.is_asking;
        let is_stopping = self.stop.is_some() || !self.paused.is_empty();
        is_quiet
            && self.to_review.is_empty()
            && self.contests.is_empty()
            && !is_stopping
            && self.next_task().is_none()
            && self.board.unplanned().next().is_none()
    }

    /// Fails a task that has built on staged work which will now never land, if there is one.
    fn fail_orphan(&mut self) -> bool {
        let mut entries = self.queue.entries().iter();
        let orphan = entries.find_map(|entry| {
            Some((
                entry.task.clone(),
                self.lost_dependency(&entry.after)?.clone(),
            ))
        });
        let Some((task, lost)) = orphan else {
            return false;
        };
        self.fail(
            &task,
            format!("It builds on `{lost}`, which did not succeed."),
            None,
        );
        true
    }

    fn reject(&mut self, id: &TaskId, why: &Rejection, base: Tree) {
        let submitted = self
            .board
            .task(id)
            .and_then(|task| task.progress.submitted.as_ref());
        let ignored = submitted.map_or(&[][..], |submitted| &submitted.ignored);
        let mut conflicts = Vec::new();
        if let Rejection::Conflicts(all) = why
            && !all.iter().any(|conflict| conflict.kind.is_own_fault())
        {
            conflicts.extend(all.iter().map(|conflict| conflict.path.clone()));
        }
        let why = SendBack {
            feedback: feedback::rejection(why, ignored, self.team.remote),
            base: Some(base),
            conflicts,
        };
        self.send_back(id, why, None);
    }

    fn cannot_check(&mut self, task: Option<TaskId>, failure: &Failure) {
        let reason = feedback::cannot_check(failure);
        let stop = Stop::new(Outcome::Stopped, Some(Limit::Check), reason);
        match task {
            // The leader or a script wrote that check, and can write another.
            Some(task) if self.team.planned || self.team.scripted => {
                self.fail(&task, format!("It was not checked: {}.", stop.reason), None)
            }
            Some(task) => self.hold(&task, stop),
            None => self.freeze(stop),
        }
    }

    pub(super) fn checked(&mut self, check: &Check, mut result: CheckResult) {
        let mut outputs = std::mem::take(&mut result.outputs).into_iter();
        let passed = result.passed.iter().map(|command| (command, true));
        let failed = result
            .failure
            .iter()
            .map(|failure| (&failure.command, false));
        for (command, passed) in passed.chain(failed) {
            self.log(Event::TeamCheck(TeamCheck {
                command: command.clone(),
                passed,
                tasks: check.tasks.clone(),
                output: outputs.next().unwrap_or_default(),
                worker: result.worker.clone(),
            }));
        }
        for command in self.queue.checked(check.id, result) {
            self.log(Event::notice(format!(
                "The check `{command}` failed, and then passed on the same files. It may be flaky."
            )));
        }
        if self.baseline == Baseline::Awaited && !self.queue.awaits_baseline() {
            self.baseline = Baseline::Unknown;
        }
        if !matches!(self.baseline, Baseline::Fails(_))
            && let Some(failure) = self.queue.baseline_failure().cloned()
        {
            self.baseline_fails(&failure);
        }
    }

    fn baseline_fails(&mut self, failure: &Failure) {
        // With no `setup`, no member's work can install the program.
        if failure.kind == FailureKind::NoProgram && self.team.setup.is_none() {
            return self.cannot_check(None, failure);
        }
        self.log(Event::notice(format!(
            "The check `{}` already fails on your files. Work is staged, and lands when it first passes.",
            failure.command
        )));
        self.baseline = Baseline::Fails(feedback::baseline(failure));
        self.tell_of_baseline();
    }

    fn land(&mut self, checked: Option<Digest>, tasks: Vec<(TaskId, Vec<Change>)>, installs: bool) {
        let landing = Landing {
            id: self.board.next_seq,
            checked,
            files: net_changes(tasks.iter().flat_map(|(_, files)| files)),
        };
        for (id, files) in tasks {
            let Some(task) = self.board.task(&id) else {
                continue;
            };
            let submitted = task.progress.submitted.clone();
            let result =
                submitted.map(|submitted| self.result_of(submitted.answer, &submitted.ignored));
            let names_dependencies = files
                .iter()
                .any(|change| names_dependencies(change.path.as_path()));
            let needs_setup =
                self.team.setup.is_some() && !files.is_empty() && (installs || names_dependencies);
            let usage = self.usage.get(&task.session).copied().unwrap_or_default();
            let checks = self.checks_of(task);
            self.log_synced(Event::TaskLanding(TaskLanding {
                checks,
                task: id,
                files,
                result: result.unwrap_or_default(),
                usage,
                needs_setup,
            }));
        }
        self.perform(Effect::Land(landing));
    }

    pub(super) fn landed(&mut self, has_landed: bool) {
        let can_go_on = self.queue.landed(has_landed);
        let landings = self.board.landing.clone().map(|(_, landings)| landings);
        let landings = landings.unwrap_or_default();
        if has_landed {
            for landing in landings {
                let task = self.board.task(&landing.task);
                let submitted = task.and_then(|task| task.progress.submitted.clone());
                let read = submitted
                    .map(|submitted| submitted.read)
                    .unwrap_or_default();
                self.succeed(&landing.task, landing.result, &read);
            }
        } else {
            let files = landings
                .into_iter()
                .flat_map(|landing| landing.files)
                .collect();
            self.log(Event::LandingUndone(LandingUndone { files }));
        }
        if !can_go_on {
            let reason =
                "your files kept changing while the team's work was checked, so it has not landed";
            self.freeze(Stop::new(Outcome::Stopped, Some(Limit::Check), reason));
        }
        if self.phase == Phase::Recovering {
            self.begin_work();
        }
    }

    /// Fails the work that waits for the team's check, which nobody has got to pass.
    pub(super) fn give_up_on_staged(&mut self, failure: &Failure) {
        let mut entries = self.queue.entries().to_vec();
        entries.retain(|entry| {
            entry.checks.contains(&failure.command) && self.queue.has_in_head(&entry.task)
        });
        let reason = feedback::describe(failure);
        for entry in entries {
            self.fail(&entry.task, reason.clone(), None);
        }
    }
}
