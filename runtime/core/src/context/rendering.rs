//! The conversation as a model with no tool calls, or with a strict template, must be sent it.
//!
//! `replay` renders a logged request again, so what these functions write must never change.

use super::{Item, ItemRole};
use crate::{
    model::{Message, Source, ToolCall},
    tool::names::{EDIT_FILE, READ_FILE, SHELL, WRITE_FILE},
};
use serde_json::Value;
use std::sync::Arc;

/// Leaves out the calls, which the model wrote as code blocks, and gives each result as a user's
/// message that says what it is the result of.
pub(super) fn as_text(items: &[Arc<Item>]) -> Vec<Arc<Item>> {
    let mut rendered = Vec::with_capacity(items.len());
    let mut open_calls: &[ToolCall] = &[];
    for item in items {
        let message = match &item.message {
            Message::Assistant { text, calls, .. } if !calls.is_empty() => {
                open_calls = calls;
                if text.is_empty() {
                    continue;
                }
                assistant(text)
            }
            Message::Tool {
                call,
                text,
                images,
                is_error,
            } => {
                let text = match item.role {
                    ItemRole::Pointer { .. } => "The same as before.",
                    _ => text,
                };
                let call = open_calls.iter().find(|open| open.id == *call);
                Message::User {
                    text: titled(call, text, *is_error).into(),
                    images: images.clone(),
                }
            }
            _ => {
                rendered.push(item.clone());
                continue;
            }
        };
        rendered.push(Arc::new(item.rewritten(item.role.clone(), message)));
    }
    rendered
}

fn assistant(text: &str) -> Message {
    Message::Assistant {
        text: text.into(),
        reasoning: Arc::default(),
        calls: Vec::new(),
        opaque: None,
    }
}

/// A result under a line that says which call it answers.
fn titled(call: Option<&ToolCall>, result: &str, is_error: bool) -> String {
    let Some(call) = call else {
        return result.into();
    };
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
    let result = result.trim_end();
    match call.name.as_str() {
        READ_FILE if !is_error => {
            format!("{}\n```\n{}\n```", argument("path"), unnumbered(result))
        }
        SHELL => format!("Output of `{}`:\n{result}", argument("command")),
        EDIT_FILE | WRITE_FILE => result.into(),
        name => format!("Result of {name}:\n{result}"),
    }
}

/// A page of a file without its line numbers. A small model copies them into its code, and they cost
/// it time to read.
fn unnumbered(page: &str) -> String {
    let lines = page.lines().map(|line| match line.split_once('\t') {
        Some((number, rest)) if number.parse::<u64>().is_ok() => rest,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Makes the user and the assistant speak in turn. Calls and their results are no turn.
pub(super) fn in_turn(items: &[Arc<Item>]) -> Vec<Arc<Item>> {
    let mut rendered: Vec<Arc<Item>> = Vec::with_capacity(items.len());
    let mut user_spoke_last = false;
    for item in items {
        if !is_turn(&item.message) {
            rendered.push(item.clone());
            continue;
        }
        let is_user = matches!(item.message, Message::User { .. });
        if is_user == user_spoke_last {
            if let Some(earlier) = rendered.pop_if(|last| is_turn(&last.message)) {
                rendered.push(Arc::new(joined(&earlier, item)));
                continue;
            }
            let filler = if is_user {
                assistant("(paused)")
            } else {
                Message::user("Go on.")
            };
            let filler = Item::new(
                item.seq,
                item.turn,
                Source::History,
                ItemRole::Plain,
                filler,
            );
            rendered.push(Arc::new(filler));
        }
        user_spoke_last = is_user;
        rendered.push(item.clone());
    }
    rendered
}

fn is_turn(message: &Message) -> bool {
    !matches!(message, Message::Tool { .. }) && message.calls().is_empty()
}

fn joined(earlier: &Item, later: &Item) -> Item {
    let text = format!("{}\n\n{}", earlier.message.text(), later.message.text());
    let message = match later.message {
        Message::User { .. } => Message::User {
            text: text.into(),
            images: [earlier.message.images(), later.message.images()].concat(),
        },
        _ => assistant(&text),
    };
    // The ledger has one column for a message, and the larger part decides which.
    let larger = if earlier.estimate >= later.estimate {
        earlier
    } else {
        later
    };
    larger.rewritten(ItemRole::Plain, message)
}
