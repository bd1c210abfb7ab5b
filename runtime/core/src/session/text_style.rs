//! The turn of a model that writes code blocks in place of calls.
//!
//! Such a model seldom thinks to look or to test, so troupe makes those calls for it.

use super::{
    Blocks, Machine, TextPlan,
    tries::{TryAction, command_of},
};
use crate::{
    event::{AssistantMessage, Event, Origin, Rewind},
    model::{Api, ToolCall, ToolStyle},
    tool::{
        ToolKind,
        names::{READ_FILE, SHELL},
    },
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
    /// The plan for the text style, if the model is being asked in it.
    pub(super) fn text_plan(&self) -> Option<&TextPlan> {
        if self.model()?.tool_style != ToolStyle::Text {
            return None;
        }
        self.transient.plan.as_ref()?.text.as_ref()
    }

    /// Whether a model in the text style is at work on a test that fails.
    pub fn awaits_fix(&self) -> bool {
        self.text_plan().is_some() && self.transient.tries.test_fails()
    }

    fn test_call(&self) -> Option<ToolCall> {
        let command = self.text_plan()?.test.as_ref()?;
        let arguments =
            json!({"command": command, "timeout_s": self.transient.tries.test_seconds()});
        Some(ToolCall::unnamed(SHELL, &arguments))
    }

    /// Makes calls in the model's name. Says whether the turn must wait, or has ended.
    fn call_unasked(&mut self, calls: Vec<ToolCall>) -> bool {
        let message = AssistantMessage {
            unasked: true,
            ..AssistantMessage::default()
        };
        self.start_calls(message, calls);
        !self.state.slots().is_empty() || !self.state.has_open_turn()
    }

    /// Reads the prompt's files and runs its test. Says whether there are results to wait for.
    pub(super) fn attach(&mut self) -> bool {
        if !self.transient.owes_attachments {
            return false;
        }
        let Some(plan) = self.text_plan() else {
            return false;
        };
        let read = |path| ToolCall::unnamed(READ_FILE, &json!({ "path": path }));
        let mut calls: Vec<ToolCall> = plan.files.iter().map(read).collect();
        calls.extend(self.test_call());
        self.transient.owes_attachments = false;
        !calls.is_empty() && self.call_unasked(calls)
    }

    /// Logs a reply in the text style, and makes the calls that its code blocks stand for.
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
            Blocks::Fragments(_) if self.transient.tries.has_edited => Vec::new(),
            Blocks::Unusable(why) | Blocks::Fragments(why) => return self.ask_again(message, &why),
        };
        let edits = self.transient.plan.as_ref().is_some_and(|plan| {
            calls
                .iter()
                .any(|call| plan.kind_of(&call.name) == ToolKind::Edit)
        });
        if !edits {
            // An answer often ends by showing the command that has just been run.
            let ran = &self.transient.tries.commands;
            calls.retain(|call| command_of(call).is_none_or(|command| !ran.contains(&command)));
        }
        if awaits_fix && (edits || calls.is_empty()) {
            self.transient.tries.begin();
        }
        if calls.is_empty() {
            return self.answer_without_calls(message, has_broken_call);
        }
        if edits {
            message.concludes = awaits_fix || self.until().is_some();
            if let Some(test) = self.test_call() {
                calls.retain(|call| command_of(call) != command_of(&test));
                calls.push(test);
            }
        }
        self.start_calls(message, calls);
    }

    fn answer_without_calls(&mut self, message: AssistantMessage, has_broken_call: bool) {
        let awaits_fix = self.awaits_fix();
        if has_broken_call && !awaits_fix {
            return self.ask_again(message, NO_CALLS);
        }
        self.log(Event::Assistant(Box::new(message)));
        if awaits_fix && self.until().is_none() {
            self.tell(
                Origin::Troupe,
                "You changed nothing, so the test still fails.",
            );
        }
    }

    /// Takes back the last try if it did not help. Says whether there are calls to wait for.
    pub(super) fn take_back_failed_try(&mut self) -> bool {
        if self.text_plan().is_none() {
            return false;
        }
        let was_last = self.out_of_tries().is_some();
        match self
            .transient
            .tries
            .next_action(self.state.next_seq, was_last)
        {
            TryAction::Retest => self
                .test_call()
                .is_some_and(|test| self.call_unasked(vec![test])),
            TryAction::Ask => false,
            TryAction::Start => {
                self.tell(Origin::Troupe, ASKS[0]);
                false
            }
            TryAction::Revert(calls) => self.call_unasked(calls),
            TryAction::Rewind(to) => {
                self.log(Event::Rewind(Rewind { to }));
                self.vary_sampling();
                self.tell(
                    Origin::Troupe,
                    ASKS[self.transient.tries.made as usize % ASKS.len()],
                );
                false
            }
        }
    }

    /// Sets a temperature, where the server takes one, and moves any seed on, so that the next try may differ.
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
        if let Some(seed) = model.params.get_mut("seed") {
            *seed = seed.as_u64().unwrap_or(0).wrapping_add(1).into();
        }
        self.change_model(model);
    }

    /// Why the turn has failed, if the model has had all its tries at the prompt's test.
    pub(super) fn out_of_tries(&self) -> Option<String> {
        if self.until().is_some() {
            return self.out_of_attempts();
        }
        let test = self.text_plan()?.test.as_ref()?;
        let is_out = self.awaits_fix() && self.transient.tries.made >= MAX_TRIES;
        is_out.then(|| format!("`{test}` still fails after {MAX_TRIES} tries"))
    }
}
