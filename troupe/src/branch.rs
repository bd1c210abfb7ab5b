//! Turns what a run has changed into commits on a new git branch.

use crate::{error::Result, troupe::Troupe};
use std::collections::BTreeMap;
use troupe_core::{
    event::{Change, Event, Origin, Record, Skipped, is_team},
    ids::RunId,
    text,
};
use troupe_task::blocking;
use troupe_teams::{Board, Task};
use troupe_workspace::{git::NewCommit, undo::History};

const SUBJECT_CHARS: usize = 72;
const SHORTEST_SENTENCE: usize = 16;
const PARAGRAPH_BYTES: usize = 3000;

/// A branch that has been made.
#[derive(Clone, Debug)]
pub struct Branch {
    /// Each commit's short id and subject, oldest first.
    pub commits: Vec<String>,
    /// The files that changed too, and are in no commit.
    pub skipped: Vec<Skipped>,
    /// The run began on uncommitted edits to other files, which the work may need and the branch lacks.
    pub lacks_edits: bool,
}

#[derive(Default)]
struct Commits {
    wanted: Vec<NewCommit>,
    taken_back: Vec<Change>,
    skipped: Vec<Skipped>,
}

impl Troupe {
    /// Makes a git branch from `HEAD`, with a commit for each landed task or each turn that has not been
    /// undone. It touches no index, file or other ref.
    pub async fn branch(&self, run: &RunId, name: &str) -> Result<Branch> {
        let records = self.records(&run.root()).await?;
        let stored = self.stored_changes(run, &records).await?;
        let name = name.to_owned();
        let write = move || {
            let commits = if is_team(&records) {
                of_tasks(&stored.history, &Board::of(&records))
            } else {
                of_turns(&stored.history, &records)?
            };
            Ok(Branch {
                commits: stored
                    .workspace
                    .branch(&name, &commits.wanted, &commits.taken_back)?,
                skipped: commits.skipped,
                lacks_edits: began_on_edits(&records),
            })
        };
        blocking(write).await?
    }
}

fn began_on_edits(records: &[Record]) -> bool {
    let first = records.iter().find_map(|record| match &record.event {
        Event::Checkpoint(checkpoint) => Some(&checkpoint.git.diff),
        _ => None,
    });
    first.into_iter().flatten().any(|diff| !diff.is_empty())
}

fn of_tasks(history: &History, board: &Board) -> Commits {
    let mut commits = Commits::default();
    let mut landed = BTreeMap::new();
    for (id, work) in &history.tasks {
        let (Some(task), Some((seq, files))) = (board.task(id), history.in_files(work)) else {
            commits.taken_back.extend_from_slice(&work.files);
            continue;
        };
        let commit = NewCommit {
            message: task_message(task),
            changes: files.clone(),
        };
        landed.insert(seq, commit);
    }
    commits.wanted.extend(landed.into_values());
    commits
}

fn task_message(task: &Task) -> String {
    // The result of a task that did not land is its failure.
    let result = if task.is_lost() { "" } else { task.result() };
    message(task.spec.title.as_deref(), &task.spec.prompt, result)
}

fn of_turns(history: &History, records: &[Record]) -> Result<Commits> {
    let mut prompts = BTreeMap::new();
    let mut answers = BTreeMap::new();
    let mut turn = 0;
    for record in records {
        match &record.event {
            Event::TurnStart(start) => turn = history.first_of(start.turn),
            Event::User(message) if message.origin == Origin::User => {
                prompts.entry(turn).or_insert(&*message.text);
            }
            Event::Assistant(message) if message.calls == 0 => {
                answers.insert(turn, &*message.text);
            }
            _ => {}
        }
    }
    let mut commits = Commits::default();
    for (turn, changes) in &history.turns {
        if history.undone.contains(turn) {
            commits.taken_back.extend_from_slice(&changes.files);
            continue;
        }
        let changes = history.changes(Some(*turn))?;
        let prompt = prompts.get(turn).copied().unwrap_or_default();
        let answer = answers.get(turn).copied().unwrap_or_default();
        commits.wanted.push(NewCommit {
            message: message(None, prompt, answer),
            changes: changes.files,
        });
        commits.skipped.extend(changes.skipped);
    }
    Ok(commits)
}

/// A subject, what was asked unless the subject says it all, and what was answered.
fn message(title: Option<&str>, prompt: &str, answer: &str) -> String {
    let title = title.filter(|title| !title.trim().is_empty());
    let subject = subject_of(title.unwrap_or(prompt));
    let mut message = format!("{subject}\n");
    for paragraph in [prompt.trim(), answer.trim()] {
        let says_more = !subject.eq_ignore_ascii_case(paragraph.trim_end_matches(['.', '。']));
        if says_more && !paragraph.is_empty() {
            let paragraph = text::cut(paragraph, PARAGRAPH_BYTES, "…");
            let is_unprintable = |c: char| c.is_control() && c != '\n' && c != '\t';
            message += &format!("\n{}\n", paragraph.replace(is_unprintable, ""));
        }
    }
    message
}

/// The first sentence, on one short line.
fn subject_of(text: &str) -> String {
    let line = text.lines().find(|line| !line.trim().is_empty());
    let line = line
        .unwrap_or("Apply an agent's changes")
        .trim_start_matches(['#', ' ']);
    // An early full stop is more likely that of an abbreviation.
    let mut stops = line.match_indices(". ").map(|(place, _)| place);
    let stop = stops.find(|place| *place >= SHORTEST_SENTENCE);
    let ends = stop.into_iter().chain(line.find('。'));
    let sentence = &line[..ends.min().unwrap_or(line.len())];
    let mut subject = text::one_line(sentence.trim_end_matches(['.', ':', ' ']), SUBJECT_CHARS);
    if let Some(first) = subject.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    subject
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_prompt_is_the_subject_and_is_not_repeated() {
        assert_eq!(
            message(None, "fix the parser.", "Done."),
            "Fix the parser\n\nDone.\n"
        );
    }

    #[test]
    fn a_long_prompt_gives_its_first_sentence() {
        assert_eq!(
            message(None, "修复解析器。加测试。", ""),
            "修复解析器\n\n修复解析器。加测试。\n"
        );
    }

    #[test]
    fn a_message_holds_no_control_character() {
        assert_eq!(message(Some("A"), "", "b\0\x1bc"), "A\n\nbc\n");
    }
}
