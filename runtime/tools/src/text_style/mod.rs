//! The text style, for small models: they read plain files, and write code as code.
//!
//! Nothing here acts. It works out ordinary calls, which then pass the gates like any others.

mod code;
mod commands;
mod failure;
mod fences;
mod merge;
mod outline;
mod request;

pub use failure::condense;
pub use request::{named_files, named_test};

use crate::ToolContext;
use fences::BlockKind;
use troupe_core::{
    policy::{Mode, Policy, SandboxLevel},
    session::Blocks,
    suggest::suggest,
    tool::names::{EDIT_FILE, READ_FILE, SHELL},
};
use troupe_sandbox::Files;

const MAX_PROSE_BYTES: usize = 1000;

/// The item of an iterator that has exactly one.
pub(crate) fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.next().is_none().then_some(first)
}

fn may_edit(policy: &Policy) -> bool {
    policy.sandbox > SandboxLevel::ReadOnly && policy.allows(EDIT_FILE)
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
    if policy.allows(READ_FILE) {
        text +=
            "\nTo see a file that you were not given, reply with only `cat PATH` in a sh block.";
    }
    if policy.allows(SHELL) {
        text += " Any command in a sh block is run.";
    }
    text
}

/// Whether a model that should be giving a fix has lost itself in words. It does better asked anew.
pub fn is_rambling(reply: &str) -> bool {
    let prose = reply.split("```").step_by(2);
    let is_in_block = reply.matches("```").count() % 2 == 1;
    !is_in_block && prose.map(str::len).sum::<usize>() > MAX_PROSE_BYTES
}

/// Where the last whole block of an unfinished reply ends.
pub fn end_of_blocks(reply: &str) -> Option<usize> {
    let end = reply.rfind("```\n")? + "```\n".len();
    let closed = fences::blocks(&reply[..end]).len();
    (closed > fences::blocks(&reply[..end - "```\n".len()]).len()).then_some(end)
}

/// Whether nothing of use can follow in a reply that so far is `text`, which means `blocks`.
///
/// After a fix a small model often writes it again and again, and after `cat` it makes up the file.
pub fn has_said_enough(text: &str, blocks: &Blocks, awaits_fix: bool) -> bool {
    let written = fences::blocks(text);
    let enough_copies = if awaits_fix { 1 } else { 2 };
    let repeats = written.split_last().is_some_and(|(last, earlier)| {
        let copies = earlier.iter().filter(|block| block.text == last.text);
        copies.count() >= enough_copies
    });
    let Blocks::Calls(calls) = blocks else {
        return repeats;
    };
    let has = |name: &str| calls.iter().any(|call| call.name == name);
    repeats || has(READ_FILE) || awaits_fix && has(EDIT_FILE)
}

/// What the code blocks of `reply` ask for. `prompt` is what the person last said. It blocks.
pub fn interpret(
    reply: &str,
    prompt: &str,
    awaits_fix: bool,
    policy: &Policy,
    context: &ToolContext,
    files: &Files,
) -> Blocks {
    let is_question = is_question(prompt);
    let blocks = fences::blocks(reply);
    let (commands, code): (Vec<_>, Vec<_>) = blocks
        .iter()
        .partition(|block| block.kind == BlockKind::Command);
    let mut calls = Vec::new();

    if may_edit(policy) && !is_question {
        match code::calls(&code, prompt, awaits_fix, context, files) {
            Blocks::Calls(edits) => calls = edits,
            // Beside a command, a fragment is its output or an example.
            Blocks::Fragments(_) if !commands.is_empty() && !awaits_fix => {}
            unusable => return unusable,
        }
    }
    for block in commands {
        calls.extend(commands::calls(&block.text, policy, is_question));
    }
    Blocks::Calls(calls)
}
