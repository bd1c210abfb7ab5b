//! Checks each candidate's work on its own, on top of the staged work. None of it lands before it is chosen.

use super::{Decision, MergeQueue, Standing, Trial, decide::Checks, line::MergedLine};

impl MergeQueue {
    pub(super) fn try_trials(&self, line: &MergedLine, staged: usize) -> Option<Decision> {
        // One that lies on work which is no longer staged waits for the verdict on that.
        let mut trials = line.trials.iter().filter(|trial| trial.len() <= staged + 1);
        trials.find_map(|trial| self.try_trial(trial))
    }

    fn try_trial(&self, trial: &MergedLine) -> Option<Decision> {
        let length = trial.len();
        let (entry, _) = trial.merged.last()?;
        let tried = |standing| Some(Decision::Tried(entry.task.clone(), standing));
        if self.passes(trial, length, Checks::All) {
            return tried(Standing::Passes);
        }
        if let Some((variant, failure)) = self.failure(trial, length, Checks::Own) {
            return self.blame(trial, variant, failure);
        }
        let Some((variant, failure)) = self.failure(trial, length, Checks::All) else {
            return self.check(trial, length, Checks::All);
        };
        if entry.trial == Some(Trial::Whole) || !self.is_failing(trial) {
            return self.blame(trial, variant, failure);
        }
        // A choice cannot be taken back, so it does not rest on what may be a flake.
        if !self.verdicts.is_settled(trial.head, &failure.command) {
            return self.check_head(trial, &failure.command);
        }
        if self.passes(trial, length, Checks::Own) {
            return tried(Standing::PassesOwn);
        }
        self.check(trial, length, Checks::Own)
    }
}
