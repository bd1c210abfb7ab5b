//! What each key does.

use crate::{
    Ui,
    commands::is_command,
    editor::{Editor, Motion},
};
use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use std::time::{Duration, Instant};
use troupe::{
    Delivery,
    approval::{Answer, Decision, PromptKind},
    event::Choices,
    ids::PromptId,
    policy::ModeChoice,
};
use troupe_views::approval::chosen;

/// A key that follows typing this closely is part of it, and no answer to an approval that has just appeared.
const STILL_TYPING: Duration = Duration::from_millis(1200);
/// A key that is followed by another this soon began a word, such as "stop" or "also", and grants nothing.
const WORD_GAP: Duration = Duration::from_millis(500);

/// An answer to an approval that may yet turn out to be a letter.
pub struct TentativeAnswer {
    prompt: PromptId,
    decision: Decision,
    letter: char,
}

/// The decision on an approval or a plan that a letter stands for.
fn decision_for(letter: char, kind: &PromptKind) -> Option<Decision> {
    let can_be_remembered =
        matches!(kind, PromptKind::Approval { ask, .. } if ask.can_be_remembered());
    match letter.to_ascii_lowercase() {
        'y' => Some(Decision::Once),
        's' if can_be_remembered => Some(Decision::Session),
        'a' if can_be_remembered => Some(Decision::Project),
        'n' => Some(Decision::Deny),
        _ => None,
    }
}

/// Applies a key that only changes the text or moves the cursor.
fn edit(editor: &mut Editor, key: KeyEvent) {
    let control = key.modifiers.contains(KeyModifiers::CONTROL);
    let alt = key.modifiers.contains(KeyModifiers::ALT);
    match (key.code, control) {
        (KeyCode::Char('c'), true) => {
            editor.take();
        }
        (KeyCode::Char('j'), true) => editor.insert("\n"),
        (KeyCode::Up, _) => editor.up(),
        (KeyCode::Down, _) => editor.down(),
        (KeyCode::Left, _) if control || alt => editor.move_cursor(Motion::WordLeft),
        (KeyCode::Left, _) => editor.move_cursor(Motion::Left),
        (KeyCode::Right, _) if control || alt => editor.move_cursor(Motion::WordRight),
        (KeyCode::Right, _) => editor.move_cursor(Motion::Right),
        (KeyCode::Home, _) | (KeyCode::Char('a'), true) => editor.move_cursor(Motion::LineStart),
        (KeyCode::End, _) | (KeyCode::Char('e'), true) => editor.move_cursor(Motion::LineEnd),
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => {
            editor.delete(if alt { Motion::WordLeft } else { Motion::Left });
        }
        (KeyCode::Delete, _) | (KeyCode::Char('d'), true) => editor.delete(Motion::Right),
        (KeyCode::Char('w'), true) => editor.delete(Motion::WordLeft),
        (KeyCode::Char('u'), true) => editor.delete(Motion::LineStart),
        (KeyCode::Char('k'), true) => editor.delete(Motion::LineEnd),
        (KeyCode::Char(c), false) if !alt => editor.insert_char(c),
        _ => {}
    }
}

impl Ui {
    /// Takes the key as an answer to the prompt that is waiting, if it is one, and says whether it was.
    fn answer_with_key(&mut self, key: KeyEvent, is_typing: bool) -> bool {
        if !(key.modifiers - KeyModifiers::SHIFT).is_empty() {
            return false;
        }
        let Some(prompt) = self.prompt.clone() else {
            return false;
        };
        let takes_letter = match prompt.kind {
            PromptKind::Approval { .. } => !is_typing,
            PromptKind::Plan { .. } => self.editor.text().is_empty(),
            PromptKind::Question { .. } => false,
        };
        let answer = match (&prompt.kind, key.code) {
            (_, KeyCode::Esc) => Decision::Deny.into(),
            (kind, KeyCode::Char(letter)) if takes_letter => {
                let Some(decision) = decision_for(letter, kind) else {
                    return false;
                };
                self.tentative_answer = Some(TentativeAnswer {
                    prompt: prompt.id,
                    decision,
                    letter,
                });
                return true;
            }
            (PromptKind::Question { options, .. }, KeyCode::Enter) => Answer {
                decision: Decision::Once,
                text: chosen(self.editor.take().trim(), options),
            },
            (PromptKind::Plan { .. }, KeyCode::Enter) if self.editor.text().trim().is_empty() => {
                return true;
            }
            (PromptKind::Plan { .. }, KeyCode::Enter) if !is_command(self.editor.text()) => {
                Answer {
                    decision: Decision::Deny,
                    text: self.editor.take(),
                }
            }
            _ => return false,
        };
        self.prompt = None;
        self.answer(&prompt.id, answer);
        true
    }

    fn answer(&self, id: &PromptId, answer: Answer) {
        for prompts in self.prompts() {
            if prompts.answer(id, answer.clone()) {
                return;
            }
        }
    }

    /// Gives the answer whose key no other has followed.
    pub(crate) fn settle_answer(&mut self) {
        if self.last_key.elapsed() >= WORD_GAP
            && let Some(tentative) = self.tentative_answer.take()
        {
            self.answer(&tentative.prompt, tentative.decision.into());
        }
    }

    pub(crate) fn paste(&mut self, text: &str) {
        if let Some(tentative) = self.tentative_answer.take() {
            self.editor.insert_char(tentative.letter);
        }
        self.editor.insert(text);
    }

    fn interrupt(&mut self) {
        if let Some(side) = &self.side {
            side.cancel();
        }
        if let Some(session) = self.open_session() {
            session.cancel();
        }
    }

    pub(crate) async fn press(&mut self, key: KeyEvent) -> Result<()> {
        if let Some(tentative) = self.tentative_answer.take() {
            // Enter or the same letter again confirms the answer. Any other key makes it a letter.
            if key.code == KeyCode::Enter || key.code == KeyCode::Char(tentative.letter) {
                self.answer(&tentative.prompt, tentative.decision.into());
                return Ok(());
            }
            self.editor.insert_char(tentative.letter);
        }
        let is_typing = self.last_key.elapsed() < STILL_TYPING && !self.editor.text().is_empty();
        self.last_key = Instant::now();
        if self.answer_with_key(key, is_typing) {
            return Ok(());
        }
        self.act_on_key(key).await?;
        if self.editor.word() == "@" {
            self.load_file_names();
        }
        Ok(())
    }

    /// Handles a key that answers no prompt.
    async fn act_on_key(&mut self, key: KeyEvent) -> Result<()> {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        let shift = key.modifiers.contains(KeyModifiers::SHIFT);
        let is_empty = self.editor.text().is_empty();
        let is_working = self.transcript.busy || self.side.is_some();
        match (key.code, control) {
            (KeyCode::Char('c'), true) | (KeyCode::Esc, _) if is_working => self.interrupt(),
            (KeyCode::Char('c' | 'd'), true) if is_empty => self.leaving = true,
            (KeyCode::Enter, _) if alt || shift => self.editor.insert("\n"),
            (KeyCode::Enter, _) if is_empty => self.continue_session().await?,
            (KeyCode::Enter, _) => self.submit(Delivery::Steer).await?,
            (KeyCode::Tab, _) => match self.completions().into_iter().next() {
                Some(first) => self.editor.replace_word(&format!("{} ", first.word)),
                None if !is_empty && is_working => self.submit(Delivery::Queue).await?,
                None => {}
            },
            (KeyCode::BackTab, _) => self.switch_mode().await?,
            (KeyCode::Up, _) if alt && is_empty => self.take_back_message().await?,
            _ => edit(&mut self.editor, key),
        }
        Ok(())
    }

    /// Resumes the session, if it has anything to go on with.
    async fn continue_session(&mut self) -> Result<()> {
        if let Some(session) = self.open_session()
            && self.transcript.can_continue()
        {
            session.resume().await?;
            self.watch_for_unlogged_fault();
        }
        Ok(())
    }

    /// Chooses the suggested mode, or else the next one.
    async fn switch_mode(&mut self) -> Result<()> {
        let next = ModeChoice::ALL
            .iter()
            .cycle()
            .skip_while(|mode| **mode != self.mode)
            .nth(1)
            .copied();
        let chosen = Choices {
            mode: self.suggested_mode().or(next),
            ..Choices::default()
        };
        self.choose(chosen).await
    }

    /// Moves the last waiting message back into the editor.
    async fn take_back_message(&mut self) -> Result<()> {
        if let Some(session) = self.open_session()
            && let Some(last) = self.transcript.waiting.last()
        {
            session.withdraw(&last.id).await?;
            self.editor.insert(&last.text);
        }
        Ok(())
    }

    /// Runs what was typed as a `!command` or a slash command, or else sends it.
    async fn submit(&mut self, delivery: Delivery) -> Result<()> {
        let typed = self.editor.take();
        if typed.trim().is_empty() {
            return Ok(());
        }
        let masker = match self.open_session() {
            Some(session) => session.masker(),
            None => self.troupe.masker(self.project.cwd()).await?,
        };
        self.editor.remember(&masker.mask(&typed));
        if let Some(command) = typed.strip_prefix(['!', '！']) {
            return self.run_command(command.trim().into()).await;
        }
        if !self.try_slash_command(&typed).await? {
            self.send(&typed, delivery).await?;
        }
        Ok(())
    }
}
