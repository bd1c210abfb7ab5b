//! The turn of a model that writes code blocks in place of calls.
//!
//! Such a model seldom thinks to look or to test, so troupe makes those calls for it.

use super::{
    Blocks, Machine, TextPlan,
    tries::{Next, command_of},
};
use crate::{
    event::{AssistantMessage, Event, Origin, Rewind},
    model::{Api, ToolCall, ToolStyle},
    policy::FILE_WRITERS,
};
use serde_json::json;

const MAX_TRIES: u32 = 8;
/// Asked the same again, the model must be able to answer otherwise.
const RETRY_TEMPERATURE: f64 = 0.8;
/// A small model heeds the last words of a prompt far more than the first. It clings to a wrong
/// diagnosis, so every other try asks for none.
const ASKS: [&str; 2] = [
    "Say in one sentence which line is wrong and why. Then give the corrected function in a code block.",
    "The logic of that function is wrong. Write it again from scratch, correctly, with the same name \
     and parameters. Reply with only the code block.",
];
const NO_CALLS: &str = "Nothing was run: there are no tools to call here. Write code, or a \
command, in a code block.";

impl Machine {
    pub(super) fn text_plan(&self) -> Option<&TextPlan> {
        let is_text = self.model()?.tool_style == ToolStyle::Text;
        self.live.plan.as_ref()?.text.as_ref().filter(|_| is_text)
    }

    /// Whether a model in the text style is at work on a test that fails.
    pub fn awaits_fix(&self) -> bool {
        self.text_plan().is_some() && self.live.tries.test_fails()
    }

    fn test_call(&self) -> Option<ToolCall> {
        let command = self.text_plan()?.test.as_ref()?;
        let arguments = json!({"command": command, "timeout_s": self.live.tries.test_seconds()});
        Some(ToolCall::unnamed("shell", &arguments))
    }

    /// Makes calls in the model's name. Says whether the turn must wait, or has ended.
    fn call_unasked(&mut self, calls: Vec<ToolCall>) -> bool {
        let message = AssistantMessage {
            unasked: true,
            ..AssistantMessage::default()
        };
        self.call(message, calls);
        !self.state.slots().is_empty() || !self.state.has_open_turn()
    }

    /// Reads the prompt's files and runs its test. Says whether there are results to wait for.
    pub(super) fn attach(&mut self) -> bool {
        let Some(plan) = self.text_plan().filter(|_| self.live.owes_attachments) else {
            return false;
        };
        let read = |path| ToolCall::unnamed("read_file", &json!({ "path": path }));
        let mut calls: Vec<ToolCall> = plan.files.iter().map(read).collect();
        calls.extend(self.test_call());
        self.live.owes_attachments = false;
        !calls.is_empty() && self.call_unasked(calls)
    }

    pub(super) fn act_on_blocks(
        &mut self,
        mut message: AssistantMessage,
        blocks: Blocks,
        has_broken_call: bool,
    ) {
        let awaits_fix = self.awaits_fix();
        let mut calls = match blocks {
            Blocks::Calls(calls) => calls,
            Blocks::Unusable(_) | Blocks::Fragments(_) if awaits_fix => Vec::new(),
            // Once the work is done, an answer may well show how to use it.
            Blocks::Fragments(_) if self.live.tries.has_edited => Vec::new(),
            Blocks::Unusable(why) | Blocks::Fragments(why) => return self.ask_again(message, &why),
        };
        let edits = calls
            .iter()
            .any(|call| FILE_WRITERS.contains(&call.name.as_str()));
        if !edits {
            // An answer often ends by showing the command that has just been run.
            let ran = &self.live.tries.commands;
            calls.retain(|call| command_of(call).is_none_or(|command| !ran.contains(&command)));
        }
        if awaits_fix && (edits || calls.is_empty()) {
            self.live.tries.begin();
        }
        if calls.is_empty() && has_broken_call && !awaits_fix {
            return self.ask_again(message, NO_CALLS);
        }
        if calls.is_empty() {
            self.log(Event::Assistant(Box::new(message)));
            if awaits_fix && self.until().is_none() {
                self.tell(
                    Origin::Troupe,
                    "You changed nothing, so the test still fails.",
                );
            }
            return;
        }
        if edits {
            message.concludes = awaits_fix || self.until().is_some();
            if let Some(test) = self.test_call() {
                calls.retain(|call| command_of(call) != command_of(&test));
                calls.push(test);
            }
        }
        self.call(message, calls);
    }

    /// Says whether there are calls to wait for.
    pub(super) fn take_back_failed_try(&mut self) -> bool {
        if self.text_plan().is_none() {
            return false;
        }
        let was_last = self.out_of_tries().is_some();
        match self.live.tries.next(self.state.next_seq, was_last) {
            Next::Retest => self
                .test_call()
                .is_some_and(|test| self.call_unasked(vec![test])),
            Next::Ask => false,
            Next::Start => {
                self.tell(Origin::Troupe, ASKS[0]);
                false
            }
            Next::Revert(calls) => self.call_unasked(calls),
            Next::Rewind(to) => {
                self.log(Event::Rewind(Rewind { to }));
                self.vary_sampling();
                self.tell(
                    Origin::Troupe,
                    ASKS[self.live.tries.made as usize % ASKS.len()],
                );
                false
            }
        }
    }

    fn vary_sampling(&mut self) {
        let Some(mut model) = self.model().cloned() else {
            return;
        };
        if matches!(model.api, Api::Chat | Api::Ollama | Api::Local) {
            model
                .params
                .entry("temperature")
                .or_insert(RETRY_TEMPERATURE.into());
        }
        if model.api == Api::Local {
            model
                .params
                .insert("seed".into(), self.live.tries.made.into());
        }
        self.change_model(model);
    }

    /// Why the turn has failed, if the model has had all its tries at the prompt's test.
    pub(super) fn out_of_tries(&self) -> Option<String> {
        if self.until().is_some() {
            return self.out_of_attempts();
        }
        let test = self.text_plan()?.test.as_ref()?;
        let is_out = self.awaits_fix() && self.live.tries.made >= MAX_TRIES;
        is_out.then(|| format!("`{test}` still fails after {MAX_TRIES} tries"))
    }
}
