//! What each key does.

use super::{Message, Ui, editor::Motion};
use crate::views::approval::chosen;
use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use std::time::{Duration, Instant};
use troupe_core::{
    approval::{Answer, Decision, PromptKind},
    event::Choices,
    policy::ModeChoice,
    session::{Delivery, Input},
};

/// A key that follows typing this closely is part of it, and no answer to an approval that has just appeared.
const STILL_TYPING: Duration = Duration::from_millis(1200);
/// A key that is followed by another this soon began a word, such as "stop" or "also", and grants nothing.
const WORD_GAP: Duration = Duration::from_millis(500);

/// An answer to an approval that may yet turn out to be a letter.
pub struct Doubtful {
    prompt: String,
    decision: Decision,
    letter: char,
}

impl Ui {
    /// Whether the key answered the prompt that is waiting.
    fn answers(&mut self, key: KeyEvent, typing: bool) -> bool {
        let Some(prompt) = self
            .prompt
            .clone()
            .filter(|_| (key.modifiers - KeyModifiers::SHIFT).is_empty())
        else {
            return false;
        };
        let answer = match (&prompt.kind, key.code) {
            (_, KeyCode::Esc) => Decision::Deny.into(),
            (PromptKind::Approval { ask, .. }, KeyCode::Char(c)) if !typing => {
                let decision = match c.to_ascii_lowercase() {
                    'y' => Decision::Once,
                    's' if ask.can_be_remembered() => Decision::Session,
                    'a' if ask.can_be_remembered() => Decision::Project,
                    'n' => Decision::Deny,
                    _ => return false,
                };
                self.doubtful = Some(Doubtful {
                    prompt: prompt.id,
                    decision,
                    letter: c,
                });
                return true;
            }
            (PromptKind::Question { options, .. }, KeyCode::Enter) => Answer {
                decision: Decision::Once,
                text: chosen(self.editor.take().trim(), options),
            },
            (PromptKind::Plan { .. }, KeyCode::Enter) if self.editor.text().is_empty() => {
                Decision::Once.into()
            }
            (PromptKind::Plan { .. }, KeyCode::Enter) => Answer {
                decision: Decision::Deny,
                text: self.editor.take(),
            },
            _ => return false,
        };
        self.prompt = None;
        self.app.runtime.desk.answer(&prompt.id, answer);
        true
    }

    /// Gives the answer whose key no other has followed.
    pub(super) fn settle_answer(&mut self) {
        if let Some(Doubtful {
            prompt, decision, ..
        }) = self
            .doubtful
            .take_if(|_| self.last_key.elapsed() >= WORD_GAP)
        {
            self.app.runtime.desk.answer(&prompt, decision.into());
        }
    }

    fn interrupt(&mut self) {
        self.side.iter().for_each(|side| side.cancel());
        self.session.iter().for_each(|session| session.cancel());
    }

    pub(super) async fn press(&mut self, key: KeyEvent) -> Result<()> {
        match self.doubtful.take() {
            Some(Doubtful {
                prompt,
                decision,
                letter,
            }) if [KeyCode::Enter, KeyCode::Char(letter)].contains(&key.code) => {
                self.app.runtime.desk.answer(&prompt, decision.into());
                return Ok(());
            }
            Some(Doubtful { letter, .. }) => self.editor.insert(letter.encode_utf8(&mut [0; 4])),
            None => {}
        }
        let typing = std::mem::replace(&mut self.last_key, Instant::now()).elapsed() < STILL_TYPING
            && !self.editor.text().is_empty();
        if self.answers(key, typing) {
            return Ok(());
        }
        let (control, alt) = (
            key.modifiers.contains(KeyModifiers::CONTROL),
            key.modifiers.contains(KeyModifiers::ALT),
        );
        let (empty, working) = (
            self.editor.text().is_empty(),
            self.transcript.busy || self.side.is_some(),
        );
        match (key.code, control) {
            (KeyCode::Char('c'), true) | (KeyCode::Esc, _) if working => self.interrupt(),
            (KeyCode::Char('c' | 'd'), true) if empty => self.leaving = true,
            (KeyCode::Char('c'), true) => _ = self.editor.take(),
            (KeyCode::Char('j'), true) => self.editor.insert("\n"),
            (KeyCode::Enter, _) if alt || key.modifiers.contains(KeyModifiers::SHIFT) => {
                self.editor.insert("\n")
            }
            (KeyCode::Enter, _) if empty => {
                if let Some(session) = self
                    .session
                    .as_ref()
                    .filter(|_| self.transcript.can_continue())
                {
                    session.feed(Input::Recover { resume: true }).await?;
                    self.report_failed_start();
                }
            }
            (KeyCode::Enter, _) => self.submit(Delivery::Steer).await?,
            (KeyCode::Tab, _) => match self.completions().into_iter().next() {
                Some((word, _)) => self.editor.replace_word(&format!("{word} ")),
                None if !empty && working => self.submit(Delivery::Queue).await?,
                None => {}
            },
            (KeyCode::BackTab, _) => {
                let next = ModeChoice::ALL
                    .iter()
                    .cycle()
                    .skip_while(|mode| **mode != self.mode())
                    .nth(1)
                    .copied();
                self.choose(Choices {
                    mode: self.suggestion().or(next),
                    ..Choices::default()
                })
                .await?;
            }
            (KeyCode::Up, _) if alt && empty => {
                if let Some((session, last)) =
                    self.session.as_ref().zip(self.transcript.waiting.last())
                {
                    session.feed(Input::Withdraw(last.id.clone())).await?;
                    self.editor.insert(&last.text);
                }
            }
            (KeyCode::Up | KeyCode::Down, _) => self.editor.vertical(key.code == KeyCode::Up),
            (KeyCode::Left, _) => self.editor.go(if control || alt {
                Motion::WordLeft
            } else {
                Motion::Left
            }),
            (KeyCode::Right, _) => self.editor.go(if control || alt {
                Motion::WordRight
            } else {
                Motion::Right
            }),
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => self.editor.go(Motion::LineStart),
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => self.editor.go(Motion::LineEnd),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => {
                self.editor
                    .delete(if alt { Motion::WordLeft } else { Motion::Left })
            }
            (KeyCode::Delete, _) | (KeyCode::Char('d'), true) => self.editor.delete(Motion::Right),
            (KeyCode::Char('w'), true) => self.editor.delete(Motion::WordLeft),
            (KeyCode::Char('u'), true) => self.editor.delete(Motion::LineStart),
            (KeyCode::Char('k'), true) => self.editor.delete(Motion::LineEnd),
            (KeyCode::Char(c), false) if !alt => self.editor.insert(c.encode_utf8(&mut [0; 4])),
            _ => {}
        }
        if self.editor.word() == "@" {
            self.list_files().await?;
        }
        Ok(())
    }

    async fn submit(&mut self, delivery: Delivery) -> Result<()> {
        let typed = self.editor.take();
        if typed.trim().is_empty() {
            return Ok(());
        }
        let masker = self
            .session
            .as_ref()
            .map(|session| session.run().secrets.known());
        let masker = match masker {
            Some(masker) => masker,
            None => self.app.masker(&self.cwd).await?,
        };
        self.editor.remember(&masker.mask(&typed));
        if let Some(command) = typed.strip_prefix(['!', '！']) {
            return self.run_command(command.trim().into()).await;
        }
        if !self.slash(&typed).await? {
            self.send(typed, delivery).await?;
            self.report_failed_start();
        }
        Ok(())
    }

    /// A turn that cannot begin, or a log that cannot be written, leaves no event to show.
    fn report_failed_start(&self) {
        let (Some(session), messages, turns) = (
            self.session.clone(),
            self.messages.clone(),
            self.transcript.last_end.clone(),
        ) else {
            return;
        };
        tokio::spawn(async move {
            let fault = match (
                session.idle().await,
                session.inspect(|state| state.last_end.clone()).await,
            ) {
                (Ok(conclusion), Ok(logged))
                    if logged == turns && Some(&conclusion.end) != logged.as_ref() =>
                {
                    conclusion.end.reason
                }
                (Err(error @ troupe_actors::RunError::Store(_)), _) => error.to_string(),
                _ => String::new(),
            };
            messages
                .send(Message::Print(super::view::plain(
                    &fault,
                    super::view::WARNING,
                )))
                .ok();
        });
    }
}
