//! A small model's tries at a failing test.
//!
//! Shown its own wrong fix, such a model mostly writes it again. So a try that does not help is
//! taken back, from the files and from the context, and the model is asked afresh.

use crate::{
    event::{CallStatus, ToolResult},
    ids::Seq,
    model::ToolCall,
    tool::names::{EDIT_FILE, READ_FILE, SHELL},
};
use serde_json::{Value, json};
use std::collections::HashSet;

/// Its code often loops for ever, so a test gets little time at first, and more after each timeout.
const FIRST_TEST_SECONDS: u64 = 10;
const MAX_DOUBLINGS: u32 = 6;
/// Some fixes take two steps, so now and then a try that changes the failure is built on.
const KEEP_EVERY: u32 = 4;

#[derive(Clone, PartialEq)]
struct TestFailure {
    output: String,
    /// How many tests failed, if the runner says.
    count: Option<u32>,
}

impl TestFailure {
    fn is_better_than(&self, earlier: &Self) -> bool {
        match (self.count, earlier.count) {
            (Some(now), Some(before)) => now < before,
            // A suite that hung or did not build now runs.
            (Some(_), None) => true,
            (None, _) => false,
        }
    }
}

/// The state that a failed try goes back to.
struct Baseline {
    seq: Seq,
    failure: TestFailure,
    /// The calls that take back the edits since, in the order of those edits.
    inverses: Vec<ToolCall>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum TryStage {
    #[default]
    Idle,
    Trying,
    Reverting,
}

/// What to do before the model is asked again.
pub(super) enum TryAction {
    Ask,
    /// A failure is new, and tries at it start from here.
    Start,
    /// The test ran out of time while it was still getting on.
    Retest,
    Revert(Vec<ToolCall>),
    Rewind(Seq),
}

/// The turn's tries so far. They die with the process, after which the files and the context are
/// taken as they stand.
#[derive(Default)]
pub(super) struct Tries {
    pub made: u32,
    pub has_edited: bool,
    /// The commands that have run since a file last changed.
    pub commands: HashSet<String>,
    failure: Option<TestFailure>,
    baseline: Option<Baseline>,
    stage: TryStage,
    timeouts: u32,
    /// What the test had printed when it last timed out.
    printed: String,
    needs_more_time: bool,
}

/// The command of a call to the shell.
pub(super) fn command_of(call: &ToolCall) -> Option<String> {
    if call.name != SHELL {
        return None;
    }
    let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
    Some(arguments["command"].as_str()?.trim().to_owned())
}

/// The edit that takes back `call`, if that is an edit which left text to find.
fn inverse(call: &ToolCall) -> Option<ToolCall> {
    if call.name != EDIT_FILE {
        return None;
    }
    let edit: Value = serde_json::from_str(&call.arguments).ok()?;
    let new = edit["new"].as_str().filter(|new| !new.is_empty())?;
    let arguments = json!({"path": edit["path"], "old": new, "new": edit["old"]});
    Some(ToolCall::unnamed(EDIT_FILE, &arguments))
}

/// Reads `failures=2, errors=1`, `3 failed` or `# fail 3` from the last line that has such a count.
fn count_failures(output: &str) -> Option<u32> {
    output.lines().rev().find_map(|line| {
        let words: Vec<&str> = line
            .split([' ', ',', ';', '(', ')'])
            .filter(|word| !word.is_empty())
            .collect();
        let counts = words.windows(2).filter_map(|pair| match pair {
            [_, word] if word.starts_with("failures=") || word.starts_with("errors=") => {
                word.split_once('=')?.1.parse::<u32>().ok()
            }
            ["fail", count] => count.parse().ok(),
            [count, "failed" | "failing" | "error" | "errors"] => count.parse().ok(),
            _ => None,
        });
        counts.reduce(u32::saturating_add)
    })
}

impl Tries {
    pub fn test_fails(&self) -> bool {
        self.failure.is_some()
    }

    pub fn test_seconds(&self) -> u64 {
        FIRST_TEST_SECONDS << self.timeouts.min(MAX_DOUBLINGS)
    }

    pub fn needs_more_time(&self) -> bool {
        self.needs_more_time
    }

    pub fn last_failure(&self) -> &str {
        self.failure.as_ref().map_or("", |failure| &failure.output)
    }

    /// Counts a try: the model has replied with what it takes for a fix, or with nothing.
    pub fn begin(&mut self) {
        self.made += 1;
        self.stage = TryStage::Trying;
    }

    /// Forgets the baseline, because something has happened that going back would lose.
    pub fn keep_all(&mut self) {
        self.baseline = None;
    }

    /// Takes in a run of the test, with its output if it failed.
    pub fn tested(&mut self, failure: Option<&str>, timed_out: bool) {
        self.needs_more_time = false;
        if timed_out {
            // The last line is troupe's own. A test that hangs prints nothing new before it.
            let (printed, _) = failure
                .unwrap_or_default()
                .rsplit_once('\n')
                .unwrap_or_default();
            self.needs_more_time = printed != self.printed && self.timeouts < MAX_DOUBLINGS;
            self.printed = printed.into();
            self.timeouts += 1;
        }
        self.failure = failure.map(|output| TestFailure {
            output: output.into(),
            count: count_failures(output),
        });
    }

    /// Takes in a call's result. `test` is the command that the prompt names.
    pub fn note(&mut self, call: &ToolCall, result: &ToolResult, test: Option<&str>) {
        let command = command_of(call);
        if command.is_some() && command.as_deref() == test {
            // 126 and 127 are the shell's: the test never ran, and no change to the code will help.
            let ran =
                result.status == CallStatus::Ran && !matches!(result.exit_code, Some(126 | 127));
            let failure = (ran && !result.succeeded()).then_some(&*result.text);
            self.tested(failure, ran && result.exit_code.is_none());
        } else {
            match (inverse(call), &mut self.baseline) {
                (Some(_), _) if self.stage == TryStage::Reverting && !result.is_error => {}
                (Some(inverse), Some(baseline)) if !result.is_error => {
                    baseline.inverses.push(inverse)
                }
                _ => self.keep_all(),
            }
        }
        if result.seen.is_some() && call.name != READ_FILE {
            self.commands.clear();
            self.has_edited = true;
        }
        self.commands.extend(command);
    }

    /// Decides what becomes of the last try. `seq` is that of the next event. The last try of all is
    /// never kept.
    pub fn next_action(&mut self, seq: Seq, was_last: bool) -> TryAction {
        if std::mem::take(&mut self.needs_more_time) {
            return TryAction::Retest;
        }
        let stage = std::mem::take(&mut self.stage);
        let Some(failure) = self.failure.clone() else {
            self.baseline = None;
            return TryAction::Ask;
        };
        let unbeaten = self
            .baseline
            .as_mut()
            .filter(|baseline| !failure.is_better_than(&baseline.failure));
        let Some(baseline) = unbeaten else {
            self.baseline = Some(Baseline {
                seq,
                failure,
                inverses: Vec::new(),
            });
            return TryAction::Start;
        };
        let is_kept =
            !was_last && self.made.is_multiple_of(KEEP_EVERY) && failure != baseline.failure;
        match stage {
            TryStage::Idle => TryAction::Ask,
            TryStage::Trying if is_kept && !baseline.inverses.is_empty() => TryAction::Ask,
            TryStage::Trying if !baseline.inverses.is_empty() => {
                self.stage = TryStage::Reverting;
                TryAction::Revert(baseline.inverses.drain(..).rev().collect())
            }
            TryStage::Trying | TryStage::Reverting => {
                self.failure = Some(baseline.failure.clone());
                TryAction::Rewind(baseline.seq)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runner_s_failures_are_counted() {
        for (output, count) in [
            ("FAILED (failures=2, errors=1)\n[exit code 1]", Some(3)),
            ("=== 2 failed, 5 passed, 1 error in 0.1s ===", Some(3)),
            (
                "test result: FAILED. 9 passed; 3 failed; 0 ignored",
                Some(3),
            ),
            ("# pass 1\n# fail 3", Some(3)),
            ("[timed out after 10 s]", None),
        ] {
            assert_eq!(count_failures(output), count, "{output}");
        }
    }
}
