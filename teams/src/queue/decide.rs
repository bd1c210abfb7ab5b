//! The queue's next decision, from the line and the verdicts.

use super::{
    Busy, Decision, Entry, Failure, FailureKind, MergeQueue, Rejection, Running,
    line::{MergedLine, Variant},
};
use troupe_workspace::Conflict;

/// Which of a length's checks are meant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Checks {
    All,
    /// All but the team's.
    Own,
}

impl MergeQueue {
    /// What to do next. Call it until it gives `None`. `is_last_resort` says that no task is left to run.
    pub fn next(&mut self, is_last_resort: bool) -> Option<Decision> {
        if self.busy.is_some() {
            return None;
        }
        if self.is_stale {
            return Some(self.merge());
        }
        let decision = self
            .line
            .as_ref()
            .and_then(|line| self.decide(line, is_last_resort));
        match &decision {
            Some(decision) => self.note(decision),
            None if self.has_lock && (self.moves == 0 || !self.is_working()) => {
                self.has_lock = false;
                return Some(Decision::Unlock);
            }
            None => {}
        }
        decision
    }

    /// Takes account of a decision that is about to be carried out.
    fn note(&mut self, decision: &Decision) {
        match decision {
            Decision::Check(check) => {
                let last = self.running.values().map(|running| running.number).max();
                let running = Running {
                    number: last.map_or(0, |last| last + 1),
                    is_stopping: false,
                    has_company: last.is_some(),
                };
                for other in self.running.values_mut() {
                    other.has_company = true;
                }
                self.running.insert(check.id, running);
                self.wants_baseline = false;
            }
            Decision::StopCheck(tree) => {
                if let Some(running) = self.running.get_mut(tree) {
                    running.is_stopping = true;
                }
            }
            Decision::Land { checked, tasks, .. } => {
                self.busy = Some(Busy::Landing {
                    tasks: tasks.iter().map(|(task, _)| task.clone()).collect(),
                    is_checked: checked.is_some(),
                });
            }
            Decision::Stage(task) => {
                self.moves = 0;
                self.stage(task.clone());
            }
            Decision::Unstage(task) => self.unstage(task),
            Decision::PutLast(task) => {
                self.put_last.push(task.clone());
                self.is_stale = true;
            }
            Decision::Reject { task, why, .. } => {
                self.moves = 0;
                self.withdraw(task);
                if let Rejection::Conflicts(conflicts) = why {
                    let paths = conflicts.iter().map(|conflict| conflict.path.clone());
                    self.settling.insert(task.clone(), paths.collect());
                }
            }
            Decision::Tried(task, _)
            | Decision::CannotCheck {
                task: Some(task), ..
            } => self.withdraw(task),
            Decision::CannotCheck { task: None, .. }
            | Decision::Merge { .. }
            | Decision::Unlock => {}
        }
    }

    fn decide(&self, line: &MergedLine, is_last_resort: bool) -> Option<Decision> {
        let useless = self
            .running
            .iter()
            .filter(|(tree, running)| !running.is_stopping && !line.holds(**tree));
        if let Some((tree, _)) = useless.min_by_key(|(_, running)| running.number) {
            return Some(Decision::StopCheck(*tree));
        }
        if self.wants_baseline
            && let Some(check) = &self.team_check
            && let Some(decision) = self.check_head(line, check)
        {
            return Some(decision);
        }
        if let Some(length) =
            (1..=line.len()).rfind(|length| self.passes(line, *length, Checks::All))
        {
            return Some(self.land(line, length));
        }
        let staged = self.staged_length(line);
        let checks = if self.is_failing(line) {
            Checks::Own
        } else {
            Checks::All
        };
        if checks == Checks::Own
            && (staged + 1..=line.len()).any(|length| self.passes(line, length, checks))
        {
            let unstaged = line.tasks().find(|task| !self.staged.contains(*task));
            return unstaged.cloned().map(Decision::Stage);
        }
        if let Some(decision) = self.settle_conflict(line, staged) {
            return Some(decision);
        }
        let first_failed =
            (staged + 1..=line.len()).find_map(|length| self.failure(line, length, checks));
        let decision = match first_failed {
            Some((variant, failure)) if variant.length == staged + 1 => {
                self.blame(line, variant, failure)
            }
            Some((variant, _)) => self.bisect(line, staged, variant.length, checks),
            None if line.len() > staged => self.check(line, line.len(), checks),
            None => None,
        };
        decision
            .or_else(|| self.try_trials(line, staged))
            .or_else(|| self.try_staged(line, staged, is_last_resort))
    }

    /// Whether the team's check fails without anyone's work. Once work is staged, it is taken to until it passes.
    pub(super) fn is_failing(&self, line: &MergedLine) -> bool {
        let Some(check) = &self.team_check else {
            return false;
        };
        let has_failed = self.verdicts.failure(line.head, check).is_some();
        has_failed || (self.has_staged() && !self.verdicts.has_passed(line.head, check))
    }

    /// How many tasks at the front of the line are staged.
    pub(super) fn staged_length(&self, line: &MergedLine) -> usize {
        if !self.is_failing(line) {
            return 0;
        }
        line.tasks()
            .take_while(|task| self.staged.contains(*task))
            .count()
    }

    fn commands<'a>(&self, line: &'a MergedLine, length: usize, checks: Checks) -> Vec<&'a str> {
        let mut commands = line.commands(length);
        if checks == Checks::Own {
            commands.retain(|command| Some(*command) != self.team_check.as_deref());
        }
        commands
    }

    pub(super) fn passes(&self, line: &MergedLine, length: usize, checks: Checks) -> bool {
        let variants = line.variants(length);
        let counts =
            |command: &&String| checks == Checks::All || Some(*command) != self.team_check.as_ref();
        let all = line.merged[..length]
            .iter()
            .flat_map(|(entry, _)| &entry.checks);
        all.filter(counts).all(|command| {
            variants
                .iter()
                .all(|variant| self.verdicts.has_passed(variant.id, command))
        })
    }

    pub(super) fn failure(
        &self,
        line: &MergedLine,
        length: usize,
        checks: Checks,
    ) -> Option<(Variant, Failure)> {
        let mut variants = line.variants(length);
        variants.retain(|variant| self.verdicts.knows_tree(variant.id));
        variants.into_iter().find_map(|variant| {
            let mut commands = self.commands(line, length, checks).into_iter();
            let mut failure = commands
                .find_map(|command| self.verdicts.failure(variant.id, command))?
                .clone();
            if variant.is_guarded {
                failure.put_back = line.put_back(length);
            }
            Some((variant, failure))
        })
    }

    fn land(&self, line: &MergedLine, length: usize) -> Decision {
        let steps = &line.merged[..length];
        let is_checked = steps.iter().any(|(entry, _)| !entry.checks.is_empty());
        Decision::Land {
            checked: is_checked.then_some(line.snapshot),
            tasks: steps
                .iter()
                .map(|(entry, step)| (entry.task.clone(), step.files.clone()))
                .collect(),
            installs: self.verdicts.installs(line.variants(length)[0].id),
        }
    }

    /// Sends back the first conflict whose files nobody else is about to change.
    fn settle_conflict(&self, line: &MergedLine, staged: usize) -> Option<Decision> {
        let is_contested = |conflict: &Conflict| {
            let mut coming = line.merged[staged..]
                .iter()
                .flat_map(|(_, step)| &step.files);
            let mut settling = self.settling.values().flatten();
            settling.any(|path| *path == conflict.path)
                || coming.any(|change| {
                    let changed = change.path.as_path();
                    changed.starts_with(conflict.path.as_path())
                        || conflict.path.as_path().starts_with(changed)
                })
        };
        // Its member must be given the work that it builds on.
        let has_base = |entry: &Entry| {
            let is_staged = |id| line.tasks().take(staged).any(|task| task == id);
            entry.after.iter().all(is_staged)
        };
        let mut conflicting = line.conflicting.iter();
        let (entry, conflicts) = conflicting
            .find(|(entry, conflicts)| has_base(entry) && !conflicts.iter().any(is_contested))?;
        Some(Decision::Reject {
            task: entry.task.clone(),
            why: Rejection::Conflicts(conflicts.clone()),
            base: line.tree(staged),
        })
    }

    /// Deals with the first task after the staged ones, whose tree has failed.
    pub(super) fn blame(
        &self,
        line: &MergedLine,
        variant: Variant,
        failure: Failure,
    ) -> Option<Decision> {
        let command = &failure.command;
        let is_the_teams = Some(command) == self.team_check.as_ref();
        let cannot_start = matches!(failure.kind, FailureKind::NoProgram | FailureKind::Setup);
        if (is_the_teams || cannot_start) && !self.verdicts.is_settled(line.head, command) {
            return self.check_head(line, command);
        }
        if !is_the_teams && let Some((owner, without)) = self.staged_suspect(line, variant, command)
        {
            if !self.verdicts.is_settled(without.id, command) {
                return self.start(line, without, &[command]);
            }
            return Some(Decision::Unstage(owner.clone()));
        }
        if self.verdicts.may_be_flaky(variant.id, command) {
            return self.start(line, variant, &[command]);
        }
        let task = line.merged[variant.length - 1].0.task.clone();
        let without_work = self.verdicts.failure(line.head, command);
        if cannot_start && without_work.is_some_and(|other| other.kind == failure.kind) {
            let task = (failure.kind != FailureKind::Setup).then_some(task);
            return Some(Decision::CannotCheck { task, failure });
        }
        Some(Decision::Reject {
            task,
            why: Rejection::Failed(failure),
            base: line.tree(variant.length - 1),
        })
    }

    /// Checks the length that best splits what lies between `staged` and the one that has `failed`.
    fn bisect(
        &self,
        line: &MergedLine,
        staged: usize,
        failed: usize,
        checks: Checks,
    ) -> Option<Decision> {
        let is_running = |length: &usize| {
            let variants = line.variants(*length);
            variants
                .iter()
                .any(|variant| self.running.contains_key(&variant.id))
        };
        let mut marks = vec![staged];
        marks.extend((staged + 1..failed).filter(is_running));
        marks.push(failed);
        let widest = marks.windows(2).rev().max_by_key(|gap| gap[1] - gap[0])?;
        if widest[1] - widest[0] < 2 {
            return None;
        }
        self.check(line, widest[0].midpoint(widest[1]), checks)
    }

    pub(super) fn check_head(&self, line: &MergedLine, command: &str) -> Option<Decision> {
        self.start(line, line.variants(0)[0], &[command])
    }

    /// Runs what is not known yet of a length, if there is room.
    pub(super) fn check(
        &self,
        line: &MergedLine,
        length: usize,
        checks: Checks,
    ) -> Option<Decision> {
        line.variants(length).into_iter().find_map(|variant| {
            let mut commands = self.commands(line, length, checks);
            commands.retain(|command| !self.verdicts.knows(variant.id, command));
            self.start(line, variant, &commands)
        })
    }

    pub(super) fn start(
        &self,
        line: &MergedLine,
        variant: Variant,
        commands: &[&str],
    ) -> Option<Decision> {
        let has_room =
            self.running.len() < self.max_checks && !self.running.contains_key(&variant.id);
        if !has_room || commands.is_empty() {
            return None;
        }
        Some(Decision::Check(line.check(variant, commands)))
    }
}
