//! The text style, for small models: they read plain files, and write code as code.
//!
//! Nothing here acts. It works out ordinary calls, which then pass the gates like any others.

mod code;
mod commands;
mod definitions;
mod fences;
mod request;

pub use request::{named_files, named_test};

use crate::Site;
use fences::Kind;
use troupe_core::{
    policy::{Mode, Policy, SandboxLevel},
    session::Blocks,
    suggest::suggest,
};
use troupe_sandbox::Files;

fn may_edit(policy: &Policy) -> bool {
    policy.sandbox > SandboxLevel::ReadOnly && policy.allows("edit_file")
}

/// Whether code in a reply to this prompt is only there to be read.
fn is_question(prompt: &str) -> bool {
    matches!(suggest(prompt), Some(Mode::Qa | Mode::Research))
}

/// The system prompt. On a CPU each token of it is time that the person waits.
pub fn instructions(policy: &Policy) -> String {
    let mut text =
        String::from("You are troupe, a careful assistant. Answer in the user's language.");
    if may_edit(policy) {
        text += "\nTo change code, say briefly what is wrong, then give the whole corrected function in \
                 a code block. It is saved for you. For a new file, write its path above the block.";
    }
    if policy.allows("read_file") {
        text +=
            "\nTo see a file that you were not given, reply with only `cat PATH` in a sh block.";
    }
    if policy.allows("shell") {
        text += " Any command in a sh block is run.";
    }
    text
}

/// What the code blocks of `reply` ask for. `prompt` is what the person last said. It blocks.
pub fn interpret(reply: &str, prompt: &str, policy: &Policy, site: &Site, files: &Files) -> Blocks {
    let is_question = is_question(prompt);
    let blocks = fences::blocks(reply);
    let (commands, code): (Vec<_>, Vec<_>) =
        blocks.iter().partition(|block| block.kind == Kind::Command);
    let mut calls = Vec::new();
    let mut fault = None;
    if may_edit(policy) && !is_question {
        match code::calls(&code, prompt, site, files) {
            Ok(edits) => calls = edits,
            Err(why) => fault = Some(why),
        }
    }
    for block in commands {
        calls.extend(commands::calls(&block.text, policy, is_question));
    }
    match fault {
        Some(why) => Blocks::Unusable(why),
        None => Blocks::Calls(calls),
    }
}
