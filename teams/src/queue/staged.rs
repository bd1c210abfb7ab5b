//! What becomes of staged work, while the team's check fails without it.

use super::{
    Decision, Failure, FailureKind, MergeQueue, Rejection,
    decide::Checks,
    line::{MergedLine, Variant},
};
use std::collections::HashSet;
use troupe_core::ids::TaskId;

/// How many other trees are tried in each of two ways, when the team's check fails on all the staged work.
const OTHER_TREES: usize = 16;

impl MergeQueue {
    /// Tries the team's check on the staged work. If that fails when nothing else is left, a member is told.
    pub(super) fn try_staged(
        &self,
        line: &MergedLine,
        staged: usize,
        is_last_resort: bool,
    ) -> Option<Decision> {
        if staged == 0 {
            return None;
        }
        let Some((variant, failure)) = self.failure(line, staged, Checks::All) else {
            return self.check(line, staged, Checks::All);
        };
        if !is_last_resort || line.len() > staged {
            return None;
        }
        if !self.put_last.is_empty() {
            return self.try_without_one(line);
        }
        // Only if the person's own files really fail is the fault nobody's.
        if !self.verdicts.is_settled(line.head, &failure.command) {
            return self.check_head(line, &failure.command);
        }
        // A later task may have broken what the earlier ones had mended.
        let mut earlier = (1..staged).rev().take(OTHER_TREES);
        if let Some(length) =
            earlier.find(|length| self.failure(line, *length, Checks::All).is_none())
        {
            return self.check(line, length, Checks::All);
        }
        if self.verdicts.may_be_flaky(variant.id, &failure.command) {
            return self.start(line, variant, &[&failure.command]);
        }
        if !self.running.is_empty() {
            return None;
        }
        self.tell_a_member(line, variant, failure)
    }

    fn tell_a_member(
        &self,
        line: &MergedLine,
        variant: Variant,
        failure: Failure,
    ) -> Option<Decision> {
        let never_starts = !matches!(failure.kind, FailureKind::Failed | FailureKind::TimedOut)
            && self
                .baseline_failure()
                .is_some_and(|other| other.kind == failure.kind);
        if never_starts {
            return Some(Decision::CannotCheck {
                task: None,
                failure,
            });
        }
        let place = line.merged.iter().rposition(|(entry, step)| {
            if variant.is_guarded {
                !step.put_back.is_empty()
            } else {
                entry.checks.contains(&failure.command)
            }
        })?;
        let (entry, _) = &line.merged[place];
        if !entry.can_retry {
            return self.try_without_one(line);
        }
        Some(Decision::Reject {
            task: entry.task.clone(),
            why: Rejection::StillFails(failure),
            base: line.tree(place),
        })
    }

    /// One task may break what the others mend. So each that the rest can do without is put last in turn.
    fn try_without_one(&self, line: &MergedLine) -> Option<Decision> {
        let others = line.len() - 1;
        if others > 0 && self.failure(line, others, Checks::All).is_none() {
            return self.check(line, others, Checks::All);
        }
        if self.put_last.len() >= OTHER_TREES {
            return None;
        }
        let mut needed_tasks = HashSet::new();
        let mut later_paths = HashSet::new();
        let mut spare = None;
        for (place, (entry, step)) in line.merged.iter().enumerate().rev() {
            let is_needed = needed_tasks.contains(&entry.task)
                || step
                    .files
                    .iter()
                    .any(|file| later_paths.contains(&file.path));
            if place < others && !is_needed && !self.put_last.contains(&entry.task) {
                spare = Some(entry.task.clone());
            }
            needed_tasks.extend(&entry.after);
            later_paths.extend(step.files.iter().map(|file| &file.path));
        }
        spare.map(Decision::PutLast)
    }

    /// Where `command` is a staged task's own check and is not known to pass without the last task of `failed`:
    /// that staged task, and the tree without the last.
    pub(super) fn staged_suspect<'a>(
        &self,
        line: &'a MergedLine,
        failed: Variant,
        command: &String,
    ) -> Option<(&'a TaskId, Variant)> {
        let staged = &line.merged[..failed.length - 1];
        let (owner, _) = staged
            .iter()
            .find(|(entry, _)| entry.checks.contains(command))?;
        let variants = line.variants(staged.len());
        let without = *variants
            .iter()
            .rfind(|variant| failed.is_guarded || !variant.is_guarded)?;
        (!self.verdicts.has_passed(without.id, command)).then_some((&owner.task, without))
    }

    /// How the team's check fails on the staged work, once no member is left to tell.
    pub fn staged_failure(&self) -> Option<Failure> {
        let line = self.line.as_ref()?;
        let (_, failure) = self.failure(line, self.staged_length(line), Checks::All)?;
        Some(failure)
    }
}
