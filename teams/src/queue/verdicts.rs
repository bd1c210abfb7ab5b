//! What is known of each command on each tree, so that none is checked twice.

use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use troupe_core::event::RelPath;
use troupe_workspace::TreeId;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum FailureKind {
    Failed,
    TimedOut,
    /// Its program is not installed.
    NoProgram,
    /// The file or module that it names is missing.
    NoFile,
    NotExecutable,
    /// The team's `setup` failed, so it was never started.
    Setup,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub command: String,
    pub kind: FailureKind,
    pub output: String,
    /// It was with these protected files put back.
    pub put_back: Vec<RelPath>,
}

/// What came of a [`Check`](super::Check). One that was stopped may hold nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CheckResult {
    /// The one that ran it, if that was on another machine.
    pub worker: Option<String>,
    /// What each command printed, in order, for the person.
    pub outputs: Vec<String>,
    pub passed: Vec<String>,
    pub failure: Option<Failure>,
    /// `setup` installed something that the person lacks.
    pub installs: bool,
}

enum Verdict {
    Passed,
    Failed {
        failure: Failure,
        may_be_flaky: bool,
    },
}

#[derive(Default)]
pub(super) struct Verdicts {
    known: HashMap<TreeId, HashMap<String, Verdict>>,
    installing: HashSet<TreeId>,
}

impl Verdicts {
    /// Gives the commands that have passed where they failed before.
    pub fn record(&mut self, tree: TreeId, result: CheckResult, had_company: bool) -> Vec<String> {
        if result.installs {
            self.installing.insert(tree);
        }
        let known = self.known.entry(tree).or_default();
        let mut flaky = Vec::new();
        for command in result.passed {
            if let Some(Verdict::Failed { .. }) = known.insert(command.clone(), Verdict::Passed) {
                flaky.push(command);
            }
        }
        if let Some(failure) = result.failure {
            let may_pass = match failure.kind {
                FailureKind::Failed | FailureKind::Setup => true,
                // Other checks may have slowed it.
                FailureKind::TimedOut => had_company,
                _ => false,
            };
            let may_be_flaky = may_pass && !known.contains_key(&failure.command);
            known.insert(
                failure.command.clone(),
                Verdict::Failed {
                    failure,
                    may_be_flaky,
                },
            );
        }
        flaky
    }

    fn get(&self, tree: TreeId, command: &str) -> Option<&Verdict> {
        self.known.get(&tree)?.get(command)
    }

    pub fn knows_tree(&self, tree: TreeId) -> bool {
        self.known.contains_key(&tree)
    }

    pub fn knows(&self, tree: TreeId, command: &str) -> bool {
        self.get(tree, command).is_some()
    }

    pub fn has_passed(&self, tree: TreeId, command: &str) -> bool {
        matches!(self.get(tree, command), Some(Verdict::Passed))
    }

    pub fn failure(&self, tree: TreeId, command: &str) -> Option<&Failure> {
        match self.get(tree, command)? {
            Verdict::Failed { failure, .. } => Some(failure),
            Verdict::Passed => None,
        }
    }

    /// Whether a failure has come only once, and might not come again.
    pub fn may_be_flaky(&self, tree: TreeId, command: &str) -> bool {
        matches!(
            self.get(tree, command),
            Some(Verdict::Failed {
                may_be_flaky: true,
                ..
            })
        )
    }

    /// Whether it is known, and will not be tried again.
    pub fn is_settled(&self, tree: TreeId, command: &str) -> bool {
        self.knows(tree, command) && !self.may_be_flaky(tree, command)
    }

    pub fn installs(&self, tree: TreeId) -> bool {
        self.installing.contains(&tree)
    }
}
