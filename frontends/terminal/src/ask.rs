//! Asks a person at the terminal: one key for an approval, a line for a question.

use super::output::note;
use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    termios::{self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios},
};
use std::io::IsTerminal;
use troupe::{
    CancellationToken,
    approval::{Answer, Ask, Decision, Prompt, PromptKind},
    task::OrTrace,
    text::one_line,
};
use troupe_views::approval::{chosen, describe_need, describe_question, describe_rules};

const ESCAPE: u8 = 0x1b;
/// How long a wait for input lasts before it looks whether the question was withdrawn.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// The terminal's settings from before a question changed them.
static SAVED_SETTINGS: Mutex<Option<Termios>> = Mutex::new(None);

/// Whether there is a person at a terminal who can be asked.
pub fn is_attended() -> bool {
    let stdin = std::io::stdin();
    if !stdin.is_terminal() || !std::io::stderr().is_terminal() {
        return false;
    }
    // A job in the background would be stopped for reading the terminal.
    match termios::tcgetpgrp(stdin) {
        Ok(foreground) => foreground == rustix::process::getpgrp(),
        Err(_) => true,
    }
}

/// Puts back the terminal's settings, if a question has changed them.
pub fn restore_terminal() {
    let mut saved = SAVED_SETTINGS.lock();
    if let Some(settings) = saved.take() {
        termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &settings)
            .or_trace("restoring the terminal");
    }
}

/// Switches the terminal's `modes` off until [`restore_terminal`]. What was typed ahead is dropped.
fn switch_off(modes: LocalModes) -> Option<()> {
    let stdin = std::io::stdin();
    let mut settings = termios::tcgetattr(&stdin).or_trace("reading the terminal's settings")?;
    *SAVED_SETTINGS.lock() = Some(settings.clone());
    settings.local_modes.remove(modes);
    settings.special_codes[SpecialCodeIndex::VMIN] = 1;
    let changed = termios::tcsetattr(&stdin, OptionalActions::Now, &settings);
    let flushed = termios::tcflush(&stdin, QueueSelector::IFlush);
    changed
        .and(flushed)
        .or_trace("changing the terminal's settings")
}

/// Waits for input. `None` when the terminal closes, or the question is withdrawn.
fn read(withdrawn: &CancellationToken) -> Option<Vec<u8>> {
    let stdin = std::io::stdin();
    let mut buffer = [0; 4096];
    while !withdrawn.is_cancelled() {
        let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
        let has_input = poll(&mut watched, Some(&POLL_INTERVAL)).is_ok_and(|ready| ready > 0);
        if !has_input {
            continue;
        }
        let length = rustix::io::read(&stdin, &mut buffer).or_trace("reading the terminal")?;
        if length == 0 {
            return None;
        }
        return Some(buffer[..length].to_vec());
    }
    None
}

/// Shows `question` and waits for one of `keys`, or Escape, which gives `n`. What was typed ahead answers
/// nothing.
pub fn key(question: &str, keys: &str, withdrawn: &CancellationToken) -> Option<char> {
    switch_off(LocalModes::ICANON | LocalModes::ECHO)?;
    note(question);
    let key = read_key(keys, withdrawn);
    restore_terminal();
    key
}

fn read_key(keys: &str, withdrawn: &CancellationToken) -> Option<char> {
    loop {
        let typed = read(withdrawn)?;
        let key = match typed[..] {
            [ESCAPE] => return Some('n'),
            [byte] | [byte, b'\n' | b'\r'] => char::from(byte).to_ascii_lowercase(),
            // A paste or an arrow key arrives as several bytes, and is no answer.
            _ => continue,
        };
        if keys.contains(key) {
            return Some(key);
        }
    }
}

/// Shows `question` and waits for a line, which is not shown as it is typed.
pub fn hidden_line(question: &str, withdrawn: &CancellationToken) -> Option<String> {
    switch_off(LocalModes::ECHO)?;
    let typed = line(question, withdrawn);
    restore_terminal();
    typed
}

/// Shows `question` and waits for a line.
pub fn line(question: &str, withdrawn: &CancellationToken) -> Option<String> {
    note(question);
    let typed = read(withdrawn)?;
    Some(String::from_utf8_lossy(&typed).trim().to_owned())
}

/// Puts a prompt to the person, and blocks until they answer. `None` when the terminal closes, or the
/// prompt is withdrawn.
pub fn answer(prompt: &Prompt, withdrawn: &CancellationToken) -> Option<Answer> {
    let who = if prompt.session.is_root() {
        "The agent".to_owned()
    } else {
        format!("Session {}", prompt.session)
    };
    match &prompt.kind {
        PromptKind::Approval { ask, .. } => answer_approval(&who, ask, withdrawn),
        PromptKind::Question { question, options } => {
            answer_question(&who, question, options, withdrawn)
        }
        PromptKind::Plan { plan } => answer_plan(plan, withdrawn),
    }
}

fn answer_approval(who: &str, ask: &Ask, withdrawn: &CancellationToken) -> Option<Answer> {
    let mut keys = "yn";
    let mut remember = String::new();
    if ask.can_be_remembered() {
        keys = "ysan";
        let rules = describe_rules(ask);
        remember = format!("  [s] this session  [a] always in this project (for {rules})");
    }
    let reason = one_line(&ask.reason, 300);
    let subject = ask.subject.replace('\n', "\n  │ ");
    let need = describe_need(ask);
    let question = format!(
        "\n{who} asks for approval: {reason}\n  │ {subject}\nThis allows {need}.\n[y] once{remember}  [n] deny"
    );
    let decision = match key(&question, keys, withdrawn)? {
        'y' => Decision::Once,
        's' => Decision::Session,
        'a' => Decision::Project,
        _ => Decision::Deny,
    };
    Some(decision.into())
}

fn answer_question(
    who: &str,
    question: &str,
    options: &[String],
    withdrawn: &CancellationToken,
) -> Option<Answer> {
    let question = describe_question(question, options);
    let shown = format!("\n{who} asks: {question}\nType your answer and press Enter.");
    let typed = line(&shown, withdrawn)?;
    Some(Answer {
        decision: Decision::Once,
        text: chosen(&typed, options),
    })
}

fn answer_plan(plan: &str, withdrawn: &CancellationToken) -> Option<Answer> {
    let question =
        format!("\nThe plan:\n\n{plan}\n\n[y] run it  [c] ask for a change  [n] reject it");
    match key(&question, "ycn", withdrawn)? {
        'y' => Some(Decision::Once.into()),
        'c' => Some(Answer {
            decision: Decision::Deny,
            text: line("What should change?", withdrawn)?,
        }),
        _ => Some(Decision::Deny.into()),
    }
}
