//! Asks a person at the terminal: one key for an approval, a line for a question.

use super::output::note;
use crate::views::approval::{chosen, describe_need, describe_rules};
use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    termios::{self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios},
};
use std::io::IsTerminal;
use tokio_util::sync::CancellationToken;
use troupe_core::approval::{Answer, Decision, Prompt, PromptKind};

static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

pub fn is_attended() -> bool {
    let (stdin, group) = (std::io::stdin(), rustix::process::getpgrp());
    // A job in the background would be stopped for reading the terminal.
    stdin.is_terminal()
        && std::io::stderr().is_terminal()
        && termios::tcgetpgrp(stdin)
            .ok()
            .is_none_or(|foreground| foreground == group)
}

pub fn restore_terminal() {
    SAVED
        .lock()
        .take()
        .iter()
        .for_each(|saved| _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Now, saved));
}

/// Until [`restore_terminal`]. What was typed ahead is dropped.
fn switch_off(modes: LocalModes) -> Option<()> {
    let mut changed = termios::tcgetattr(std::io::stdin()).ok()?;
    *SAVED.lock() = Some(changed.clone());
    changed.local_modes.remove(modes);
    changed.special_codes[SpecialCodeIndex::VMIN] = 1;
    termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &changed)
        .and(termios::tcflush(std::io::stdin(), QueueSelector::IFlush))
        .ok()
}

/// `None` when the terminal closes, or the question is withdrawn.
fn read(withdrawn: &CancellationToken) -> Option<Vec<u8>> {
    let (stdin, mut buffer) = (std::io::stdin(), [0; 4096]);
    while !withdrawn.is_cancelled() {
        if poll(
            &mut [PollFd::new(&stdin, PollFlags::IN)],
            Some(&Timespec {
                tv_sec: 0,
                tv_nsec: 50_000_000,
            }),
        )
        .is_ok_and(|ready| ready > 0)
        {
            return rustix::io::read(&stdin, &mut buffer)
                .ok()
                .filter(|bytes| *bytes > 0)
                .map(|bytes| buffer[..bytes].to_vec());
        }
    }
    None
}

/// Shows `question` and waits for one of `keys`, or Escape. What was typed ahead answers nothing.
pub fn key(question: &str, keys: &str, withdrawn: &CancellationToken) -> Option<char> {
    switch_off(LocalModes::ICANON | LocalModes::ECHO)?;
    note(question);
    // A paste or an arrow key arrives as several bytes, and is no answer.
    let key = std::iter::from_fn(|| read(withdrawn)).find_map(|typed| match typed[..] {
        [0x1b] => Some('n'),
        [key] | [key, b'\n' | b'\r'] => {
            Some(char::from(key).to_ascii_lowercase()).filter(|key| keys.contains(*key))
        }
        _ => None,
    });
    restore_terminal();
    key
}

/// A line that is not shown as it is typed.
pub fn hidden_line(question: &str, withdrawn: &CancellationToken) -> Option<String> {
    switch_off(LocalModes::ECHO)?;
    let typed = line(question, withdrawn);
    restore_terminal();
    typed
}

pub fn line(question: &str, withdrawn: &CancellationToken) -> Option<String> {
    note(question);
    Some(String::from_utf8_lossy(&read(withdrawn)?).trim().to_owned())
}

pub fn answer(prompt: &Prompt, withdrawn: &CancellationToken) -> Option<Answer> {
    let who = if prompt.session.is_root() {
        "The agent".to_owned()
    } else {
        format!("Session {}", prompt.session)
    };
    match &prompt.kind {
        PromptKind::Approval { ask, .. } => {
            let subject = ask.subject.replace('\n', "\n  │ ");
            let (keys, remember) = match ask.can_be_remembered() {
                true => (
                    "ysan",
                    format!(
                        "  [s] this session  [a] always in this project (for {})",
                        describe_rules(ask)
                    ),
                ),
                false => ("yn", String::new()),
            };
            let reason = troupe_core::text::one_line(&ask.reason, 300);
            let question = format!(
                "\n{who} asks for approval: {reason}\n  │ {subject}\nThis allows {}.\n[y] once{remember}  [n] deny",
                describe_need(ask)
            );
            let decisions = [
                ('y', Decision::Once),
                ('s', Decision::Session),
                ('a', Decision::Project),
            ];
            key(&question, keys, withdrawn).map(|key| {
                decisions
                    .iter()
                    .find(|known| known.0 == key)
                    .map_or(Decision::Deny, |known| known.1)
                    .into()
            })
        }
        PromptKind::Question { question, options } => {
            let listed: String = (1..)
                .zip(options)
                .map(|(n, option)| format!("\n  {n}. {option}"))
                .collect();
            let typed = line(
                &format!("\n{who} asks: {question}{listed}\nType your answer and press Enter."),
                withdrawn,
            )?;
            Some(Answer {
                decision: Decision::Once,
                text: chosen(&typed, options),
            })
        }
        PromptKind::Plan { plan } => match key(
            &format!("\nThe plan:\n\n{plan}\n\n[y] run it  [c] ask for a change  [n] reject it"),
            "ycn",
            withdrawn,
        )? {
            'y' => Some(Decision::Once.into()),
            'c' => Some(Answer {
                decision: Decision::Deny,
                text: line("What should change?", withdrawn)?,
            }),
            _ => Some(Decision::Deny.into()),
        },
    }
}
