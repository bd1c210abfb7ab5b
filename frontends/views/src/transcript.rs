//! What an event says to a person.

use serde::Serialize;
use serde_json::Value;
use troupe::{
    edits_of,
    event::{
        AssistantMessage, Changes, Cut, Event, InnerKind, Origin, Outcome, Retrieval, TodoList,
        TodoStatus, Window,
    },
    model::ToolCall,
    preview_edit,
    text::{count, head_and_tail, one_line},
    tool::TextEdit,
};

/// What sort of entry it is, which decides how a front end styles it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    User,
    Assistant,
    Call,
    /// A script's.
    Code,
    Result,
    Failure,
    /// From troupe to the model.
    Context,
    Status,
    Warning,
}

/// One item of a transcript.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub kind: EntryKind,
    pub text: String,
}

/// The arguments that say most about a call, by their usual names.
const MAIN_ARGUMENTS: [&str; 9] = [
    "command", "pattern", "path", "query", "url", "name", "prompt", "question", "to",
];

/// Of an inner call's result, which may be megabytes.
const INNER_RESULT_BYTES: usize = 2000;
/// A terminal shows a script's reads among its first calls only.
const FIRST_INNER_CALLS: usize = 20;

/// The tool and its main argument, such as the exact command, or else the files that it edits.
pub fn call_title(call: &ToolCall) -> String {
    let name = &call.name;
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    if let Some(main) = MAIN_ARGUMENTS
        .iter()
        .find_map(|key| arguments[key].as_str())
    {
        return format!("{name} {main}");
    }
    if let Some(code) = arguments["code"].as_str() {
        return format!("{name} {}", one_line(code, 200));
    }
    let mut paths: Vec<String> = edits_of(call).into_iter().map(|edit| edit.path).collect();
    paths.dedup();
    if paths.is_empty() {
        return format!("{name} {}", one_line(&call.arguments, 200));
    }
    format!("{name} {}", paths.join(", "))
}

/// The lines that a call would change, marked as in a diff.
pub fn call_diff(call: &ToolCall) -> Option<String> {
    let diffs: Vec<String> = edits_of(call).iter().map(changed_lines).collect();
    if diffs.is_empty() {
        return None;
    }
    Some(diffs.join("\n…\n"))
}

fn changed_lines(edit: &TextEdit) -> String {
    let diff = preview_edit(edit);
    // An edit's lines are numbered from its own start, not the file's.
    let lines = diff.lines().skip(3);
    let lines = lines.map(|line| if line.starts_with("@@") { "…" } else { line });
    lines.collect::<Vec<_>>().join("\n")
}

/// Lists the files that a turn changed, if there are any.
pub fn describe_changes(changes: &Changes) -> Option<Entry> {
    const SHOWN: usize = 10;
    if let Some(error) = &changes.error {
        return Some(Entry::warning(format!(
            "This turn has no snapshot, so `diff` and `undo` cannot cover it: {error}"
        )));
    }
    let total = changes.files.len() + changes.skipped.len();
    if total == 0 {
        return None;
    }
    let mut lines = Vec::new();
    for change in changes.files.iter().take(SHOWN) {
        lines.push(format!("\n  {} {}", change.letter(), change.path));
    }
    for skipped in changes.skipped.iter().take(SHOWN) {
        let label = if skipped.unattributed {
            "left out of undo"
        } else {
            "no copy kept"
        };
        lines.push(format!(
            "\n  ! {} ({label}: {})",
            skipped.path, skipped.reason
        ));
    }
    let unlisted = total - lines.len();
    if unlisted > 0 {
        lines.push(format!("\n  and {unlisted} more"));
    }
    let text = format!("Changed {}:{}", count(total, "file"), lines.concat());
    Some(Entry::status(text))
}

/// What an event adds to a transcript. Many add nothing.
pub fn entry(event: &Event) -> Option<Entry> {
    conversation_entry(event)
        .or_else(|| context_entry(event))
        .or_else(|| turn_entry(event))
        .or_else(|| team_entry(event))
        .or_else(|| script_entry(event))
}

/// Whether a terminal can leave it out: a script may read thousands of files.
pub fn is_routine(event: &Event) -> bool {
    match event {
        Event::ScriptCall(inner) => {
            let only_looks = ["read_file", "glob", "grep"].contains(&inner.call.name.as_str());
            only_looks && inner.number >= FIRST_INNER_CALLS
        }
        Event::ScriptResult(inner) => !inner.result.is_error,
        _ => false,
    }
}

/// A script's phases, its own calls and its agents, and the tools that are made of scripts.
fn script_entry(event: &Event) -> Option<Entry> {
    let entry = match event {
        Event::ScriptStart(start) => Entry::new(EntryKind::Code, start.code.to_string()),
        Event::ScriptReplay(replay) => Entry::status(format!(
            "The script goes on, after {} from its log.",
            count(replay.results, "result")
        )),
        Event::ScriptPrint(print) if print.phase => Entry::status(format!("── {}", print.text)),
        Event::ScriptPrint(print) => Entry::status(print.text.clone()),
        Event::ScriptCall(inner) => {
            let title = call_title(&inner.call);
            let title = match inner.kind {
                InnerKind::Agent => {
                    title.replacen("agent", &format!("agent{}", inner.number + 1), 1)
                }
                InnerKind::Tool | InnerKind::Sleep => title,
            };
            Entry::new(EntryKind::Call, format!("↳ {title}"))
        }
        Event::ScriptResult(inner) => {
            let kind = if inner.result.is_error {
                EntryKind::Failure
            } else {
                EntryKind::Result
            };
            Entry::new(
                kind,
                head_and_tail(&inner.result.text, INNER_RESULT_BYTES).into(),
            )
        }
        _ => return None,
    };
    Some(entry)
}

/// Messages, calls and their results.
fn conversation_entry(event: &Event) -> Option<Entry> {
    let entry = match event {
        Event::User(message) if message.origin == Origin::User => {
            Entry::new(EntryKind::User, message.text.to_string())
        }
        Event::User(message) => Entry::new(EntryKind::Context, message.text.to_string()),
        Event::Assistant(message) => return describe_reply(message),
        Event::Call(call) => Entry::new(EntryKind::Call, call_title(call)),
        Event::Result(result) if result.is_error => {
            Entry::new(EntryKind::Failure, result.text.to_string())
        }
        Event::Result(result) => Entry::new(EntryKind::Result, result.text.to_string()),
        _ => return None,
    };
    Some(entry)
}

/// What was added to the model's context, or taken out of it.
fn context_entry(event: &Event) -> Option<Entry> {
    let entry = match event {
        Event::Prune(_) => Entry::status("Old results were pruned to make room."),
        Event::Summary(_) => Entry::status("Earlier history was summarised."),
        Event::SummaryFailed(failed) => Entry::warning(format!(
            "The history was kept, since it could not be summarised: {}",
            failed.reason
        )),
        Event::Window(window) => describe_window(window),
        Event::Retrieval(retrieval) => describe_retrieval(retrieval),
        _ => return None,
    };
    Some(entry)
}

/// How a turn goes, and what it changed.
fn turn_entry(event: &Event) -> Option<Entry> {
    let entry = match event {
        Event::Approval(decided) => Entry::status(format!(
            "Approval for {}: {} (by {})",
            decided.ask.need, decided.decision, decided.by
        )),
        Event::Retry(retry) => {
            let seconds = retry.wait_ms as f64 / 1000.0;
            Entry::warning(format!("{}. Trying again in {seconds:.1} s.", retry.error))
        }
        Event::Notice(notice) => Entry::warning(notice.text.clone()),
        Event::Restart(restart) => Entry::warning(format!(
            "The session crashed ({}) and was rebuilt from its log.",
            restart.cause
        )),
        Event::Rewind(_) => Entry::status("That did not help, and is taken back."),
        Event::Renewal(_) => Entry::status("The steps were used up, and are renewed."),
        Event::Check(check) => {
            let verdict = if check.passed { "passes" } else { "fails" };
            Entry::status(format!("`{}` {verdict}.", check.command))
        }
        Event::Todo(list) => describe_todos(list),
        Event::Changes(changes) => return describe_changes(changes),
        Event::Undo(undo) => {
            let action = if undo.redo { "Redo" } else { "Undo" };
            let files = count(undo.files.len(), "file");
            match &undo.task {
                Some(task) if undo.redo => {
                    Entry::status(format!("{task}: merged in by hand, {files}"))
                }
                Some(task) => Entry::status(format!("{task}: undone, {files}")),
                None => Entry::status(format!("{action} of {}: {files}", undo.name_turns())),
            }
        }
        Event::TurnEnd(end) if end.outcome != Outcome::Done => {
            let text = format!("Turn {} {}. {}", end.turn, end.outcome, end.reason);
            Entry::warning(text.trim())
        }
        _ => return None,
    };
    Some(entry)
}

/// A team's goal, its tasks and its mail.
fn team_entry(event: &Event) -> Option<Entry> {
    let entry = match event {
        Event::TeamStart(team) => Entry::new(EntryKind::User, team.goal.clone()),
        Event::TeamRequest(request) => Entry::new(EntryKind::User, request.text.clone()),
        Event::TaskReviewed(review) if review.accept => {
            Entry::status(format!("{}: accepted in review", review.task))
        }
        Event::TaskChosen(chosen) => {
            Entry::status(format!("{}: chose {}", chosen.task, chosen.candidate))
        }
        Event::TaskWaiting(note) => Entry::status(format!("{}: waits for approval", note.task)),
        Event::TaskRunning(running) => Entry::status(format!("{}: running", running.task)),
        Event::TaskClaimed(claimed) => {
            Entry::status(format!("{}: on worker {}", claimed.task, claimed.worker))
        }
        Event::TaskStaged(note) => Entry::status(format!(
            "{}: staged until the team's check passes",
            note.task
        )),
        Event::LandingUndone(_) => {
            Entry::status("Your files have changed, so that work is merged and checked again.")
        }
        Event::TaskRejected(rejected) if !rejected.conflicts.is_empty() => {
            let files = count(rejected.conflicts.len(), "file");
            Entry::status(format!(
                "{}: goes back to settle a conflict in {files}",
                rejected.task
            ))
        }
        Event::TaskRejected(rejected) => Entry::warning(format!(
            "{}: attempt {} was sent back. {}",
            rejected.task,
            rejected.attempt,
            one_line(&rejected.feedback, 200)
        )),
        Event::TaskLanding(landing) if !landing.files.is_empty() => {
            let files = count(landing.files.len(), "file");
            Entry::status(format!("{}: lands {files}", landing.task))
        }
        Event::TaskSucceeded(end) => Entry::status(format!("{}: succeeded", end.task)),
        Event::TaskFailed(end) => {
            let result = one_line(&end.result, 300);
            Entry::warning(format!("{}: failed. {result}", end.task))
        }
        Event::TaskCancelled(end) => {
            Entry::warning(format!("{}: cancelled. {}", end.task, end.result))
        }
        Event::Mail(mail) => {
            let to = mail.to.as_ref().map_or("the leader", |to| to.as_str());
            let text = one_line(&mail.text, 200);
            Entry::status(format!("{} to {to}: {text}", mail.from))
        }
        _ => return None,
    };
    Some(entry)
}

fn describe_reply(message: &AssistantMessage) -> Option<Entry> {
    if message.text.trim().is_empty() {
        return None;
    }
    let mark = match message.cut {
        None => "",
        Some(Cut::Interrupted) => "\n[interrupted]",
        Some(Cut::OutputLimit) => "\n[cut at the output limit]",
    };
    let text = format!("{}{mark}", message.text);
    Some(Entry::new(EntryKind::Assistant, text))
}

fn describe_window(window: &Window) -> Entry {
    let tokens = window.tokens;
    if window.usage.is_some() {
        return Entry::warning(format!(
            "The server read only part of the prompt; asking again within its window of {tokens} tokens."
        ));
    }
    Entry::warning(format!(
        "The provider refused the request as too long; going on with a window of {tokens} tokens."
    ))
}

fn describe_retrieval(retrieval: &Retrieval) -> Entry {
    if let Some(error) = &retrieval.error {
        return Entry::warning(format!(
            "The knowledge bases could not be searched: {error}"
        ));
    }
    let passages = count(retrieval.hits.as_ref().map_or(0, Vec::len), "passage");
    Entry::status(format!("Found {passages} in the knowledge bases."))
}

fn describe_todos(list: &TodoList) -> Entry {
    let mut lines = Vec::new();
    for item in &list.items {
        let mark = match item.status {
            TodoStatus::Completed => "[x]",
            TodoStatus::InProgress => "[>]",
            TodoStatus::Pending => "[ ]",
        };
        lines.push(format!("{mark} {}", item.text));
    }
    Entry::status(lines.join("\n"))
}

impl Entry {
    fn new(kind: EntryKind, text: String) -> Self {
        Self { kind, text }
    }

    fn status(text: impl Into<String>) -> Self {
        Self::new(EntryKind::Status, text.into())
    }

    fn warning(text: impl Into<String>) -> Self {
        Self::new(EntryKind::Warning, text.into())
    }

    /// The text after `prefix`, with its later lines lined up under the first.
    fn indented(&self, prefix: &str) -> String {
        let line_break = format!("\n{}", " ".repeat(prefix.chars().count()));
        let text = self.text.trim_end().replace('\n', &line_break);
        format!("{prefix}{text}\n")
    }

    /// The entry as plain text, with a mark for its kind.
    pub fn plain(&self) -> String {
        match self.kind {
            EntryKind::User => format!("\n{}\n", self.indented("> ")),
            EntryKind::Assistant => self.indented(""),
            EntryKind::Call => self.indented("* "),
            EntryKind::Code => self.indented("  | "),
            EntryKind::Result => self.indented("    "),
            EntryKind::Failure => self.indented("  ! "),
            EntryKind::Context | EntryKind::Status => self.indented("- "),
            EntryKind::Warning => self.indented("! "),
        }
    }

    /// The entry as a part of a Markdown document.
    pub fn markdown(&self) -> String {
        let text = self.text.trim_end();
        match self.kind {
            EntryKind::User => format!("## User\n\n{text}\n\n"),
            EntryKind::Assistant => format!("## Assistant\n\n{text}\n\n"),
            EntryKind::Call => code_block("Call", text),
            EntryKind::Code => code_block("Script", text),
            EntryKind::Result => code_block("Result", text),
            EntryKind::Failure => code_block("Error", text),
            EntryKind::Context | EntryKind::Status | EntryKind::Warning => {
                format!("> {}\n\n", text.replace('\n', "\n> "))
            }
        }
    }
}

/// A labelled code block, whose fence is longer than any run of backticks in the text.
fn code_block(label: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{label}:\n\n{fence}\n{text}\n{fence}\n\n")
}
