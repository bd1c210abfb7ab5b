//! The turn of a model that writes code blocks in place of calls.
//!
//! Such a model seldom thinks to look or to test, so troupe makes those calls for it.

use super::{Blocks, Machine, TextPlan};
use crate::{
    event::{AssistantMessage, CallStatus, Event, Origin, ToolResult},
    model::{ToolCall, ToolStyle},
    policy::FILE_WRITERS,
};
use serde_json::{Value, json};
use std::collections::HashSet;

/// A small model that has not found the fix by now goes on repeating itself.
const MAX_TRIES: u32 = 6;
/// Its code often loops for ever, so a test gets little time at first, and more after each timeout.
const FIRST_TEST_SECONDS: u64 = 15;
const NO_CALLS: &str = "Nothing was run: there are no tools to call here. Write code, or a \
command, in a code block.";

/// How the model's changes have fared since this process took up the turn.
#[derive(Default)]
pub(super) struct Tries {
    /// The prompt's test failed when it last ran.
    test_fails: bool,
    /// Replies made while it did.
    made: u32,
    has_edited: bool,
    /// The commands that have run since a file last changed.
    commands: HashSet<String>,
    pub timeouts: u32,
}

impl Tries {
    pub fn test_seconds(&self) -> u64 {
        FIRST_TEST_SECONDS << self.timeouts.min(6)
    }

    fn test_call(&self, command: &str) -> ToolCall {
        let arguments = json!({"command": command, "timeout_s": self.test_seconds()});
        ToolCall::unnamed("shell", &arguments)
    }
    pub fn note(&mut self, call: &ToolCall, result: &ToolResult, plan: &TextPlan) {
        if is_edit(call) && !result.is_error {
            self.commands.clear();
            self.has_edited = true;
        }
        let Some(command) = command_of(call) else {
            return;
        };
        if plan.test.as_ref() == Some(&command) {
            // 126 and 127 are the shell's: the test never ran, and no change to the code will help.
            let ran =
                result.status == CallStatus::Ran && !matches!(result.exit_code, Some(126 | 127));
            self.test_fails = ran && !result.succeeded();
            self.timeouts += u32::from(ran && result.exit_code.is_none());
        }
        self.commands.insert(command);
    }
}

fn is_edit(call: &ToolCall) -> bool {
    FILE_WRITERS.contains(&call.name.as_str())
}

fn command_of(call: &ToolCall) -> Option<String> {
    if call.name != "shell" {
        return None;
    }
    let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
    Some(arguments["command"].as_str()?.trim().to_owned())
}

impl Machine {
    pub(super) fn text_plan(&self) -> Option<&TextPlan> {
        let plan = self.live.plan.as_ref()?.text.as_ref();
        plan.filter(|_| {
            self.model()
                .is_some_and(|model| model.tool_style == ToolStyle::Text)
        })
    }

    /// The prompt's test, while it is known to fail.
    fn failing_test(&self) -> Option<String> {
        let test = self.text_plan()?.test.clone();
        test.filter(|_| self.live.tries.test_fails)
    }

    /// Reads the prompt's files and runs its test. Says whether there are results to wait for.
    pub(super) fn attach(&mut self) -> bool {
        let Some(plan) = self.text_plan().filter(|_| self.live.owes_attachments) else {
            return false;
        };
        let read = |path| ToolCall::unnamed("read_file", &json!({ "path": path }));
        let mut calls: Vec<ToolCall> = plan.files.iter().map(read).collect();
        calls.extend(
            plan.test
                .as_deref()
                .map(|test| self.live.tries.test_call(test)),
        );
        self.live.owes_attachments = false;
        if calls.is_empty() {
            return false;
        }
        let message = AssistantMessage {
            unasked: true,
            ..AssistantMessage::default()
        };
        self.call(message, calls);
        !self.state.slots().is_empty() || !self.state.has_open_turn()
    }

    pub(super) fn act_on_blocks(
        &mut self,
        mut message: AssistantMessage,
        blocks: Blocks,
        has_broken_call: bool,
    ) {
        let failing_test = self.failing_test();
        self.live.tries.made += u32::from(failing_test.is_some());
        let mut calls = match blocks {
            Blocks::Calls(calls) => calls,
            // Once the work is done, an answer may well show how to use it.
            Blocks::Unusable(_) if self.live.tries.has_edited && failing_test.is_none() => {
                Vec::new()
            }
            Blocks::Unusable(why) => return self.ask_again(message, &why),
        };
        let edits = calls.iter().any(is_edit);
        if !edits {
            // An answer often ends by showing the command that has just been run.
            let ran = &self.live.tries.commands;
            calls.retain(|call| command_of(call).is_none_or(|command| !ran.contains(&command)));
        }
        if calls.is_empty() && has_broken_call {
            return self.ask_again(message, NO_CALLS);
        }
        if calls.is_empty() {
            self.log(Event::Assistant(Box::new(message)));
            if let Some(test) = failing_test {
                self.tell(
                    Origin::Troupe,
                    format!(
                        "You changed nothing, so `{test}` still fails. Find the cause and fix it."
                    ),
                );
            }
            return;
        }
        if edits {
            message.concludes = failing_test.is_some() || self.until().is_some();
            let test = self.text_plan().and_then(|plan| plan.test.clone());
            if let Some(test) = test {
                calls.retain(|call| command_of(call).as_ref() != Some(&test));
                calls.push(self.live.tries.test_call(&test));
            }
        }
        self.call(message, calls);
    }

    /// Why the turn has failed, if the model has had all its tries at the prompt's test.
    pub(super) fn out_of_tries(&self) -> Option<String> {
        let test = self
            .failing_test()
            .filter(|_| self.live.tries.made >= MAX_TRIES)?;
        Some(format!("`{test}` still fails after {MAX_TRIES} tries"))
    }
}
