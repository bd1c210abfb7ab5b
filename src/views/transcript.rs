//! What an event says to a person.

use serde::Serialize;
use serde_json::Value;
use troupe_core::{
    event::{Changes, Cut, Event, Origin, Outcome, TodoStatus},
    model::ToolCall,
    text::{count, one_line},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    User,
    Assistant,
    Call,
    Result,
    Failure,
    /// From troupe to the model.
    Context,
    Status,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub kind: Kind,
    pub text: String,
}

fn arguments(call: &ToolCall) -> (&str, Value) {
    (
        &call.name,
        serde_json::from_str(&call.arguments).unwrap_or_default(),
    )
}

/// The tool and its main argument, such as the exact command.
pub fn call_title(call: &ToolCall) -> String {
    let (name, arguments) = arguments(call);
    if name == "apply_patch" {
        let mut paths: Vec<String> = call_changes(call)
            .into_iter()
            .map(|(path, ..)| path)
            .collect();
        paths.dedup();
        return format!("{name} {}", paths.join(", "));
    }
    let main = [
        "command", "pattern", "path", "query", "url", "name", "prompt", "question", "to",
    ]
    .iter()
    .find_map(|key| arguments[key].as_str());
    format!("{name} {}", main.unwrap_or(&one_line(&call.arguments, 200)))
}

/// A path, and a text in that file before and after.
type TextChange = (String, Option<String>, String);

/// What a call would change in files.
pub fn call_changes(call: &ToolCall) -> Vec<TextChange> {
    let (name, arguments) = arguments(call);
    if name != "apply_patch" {
        return text_changes(name, &arguments);
    }
    let calls = troupe_tools::patch_as_calls(&arguments);
    calls
        .iter()
        .flat_map(|(name, arguments)| text_changes(name, arguments))
        .collect()
}

fn text_changes(name: &str, arguments: &Value) -> Vec<TextChange> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let change = |edit: &Value| match name {
        "edit_file" => Some((
            text(&arguments["path"])?,
            Some(text(&edit["old"])?),
            text(&edit["new"])?,
        )),
        "write_file" => Some((text(&arguments["path"])?, None, text(&edit["content"])?)),
        _ => None,
    };
    let several = arguments["edits"].as_array().into_iter().flatten();
    [arguments]
        .into_iter()
        .chain(several)
        .filter_map(change)
        .collect()
}

/// The changed lines of such a call, marked as in a diff.
pub fn call_diff(call: &ToolCall) -> Option<String> {
    let diffs: Vec<String> = call_changes(call).into_iter().map(changed_lines).collect();
    (!diffs.is_empty()).then(|| diffs.join("\n…\n"))
}

fn changed_lines((path, old, new): TextChange) -> String {
    let ended = |text: String| {
        if text.ends_with('\n') || text.is_empty() {
            text
        } else {
            text + "\n"
        }
    };
    let diff = troupe_workspace::patch::preview(
        &path,
        old.map(ended).as_deref().map(str::as_bytes),
        ended(new).as_bytes(),
    );
    // An edit's lines are numbered from its own start, not the file's.
    let lines = diff.lines().skip(3);
    let lines = lines.map(|line| if line.starts_with("@@") { "…" } else { line });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn describe_changes(changes: &Changes) -> Option<Entry> {
    const SHOWN: usize = 10;
    if let Some(error) = &changes.error {
        return Some(Entry {
            kind: Kind::Warning,
            text: format!(
                "This turn has no snapshot, so `diff` and `undo` cannot cover it: {error}"
            ),
        });
    }
    let kept = changes
        .files
        .iter()
        .map(|change| format!("\n  {} {}", change.letter(), change.path));
    let skipped = changes
        .skipped
        .iter()
        .map(|skipped| format!("\n  ! {} (no copy kept: {})", skipped.path, skipped.reason));
    let total = changes.files.len() + changes.skipped.len();
    let mut lines: Vec<String> = kept.take(SHOWN).chain(skipped.take(SHOWN)).collect();
    lines.extend((total > lines.len()).then(|| format!("\n  and {} more", total - lines.len())));
    (total > 0).then(|| Entry {
        kind: Kind::Status,
        text: format!("Changed {}:{}", count(total, "file"), lines.concat()),
    })
}

pub fn entry(event: &Event) -> Option<Entry> {
    let (kind, text) = match event {
        Event::User(message) if message.origin == Origin::User => {
            (Kind::User, message.text.to_string())
        }
        Event::User(message) => (Kind::Context, message.text.to_string()),
        Event::Assistant(message) if message.text.trim().is_empty() => return None,
        Event::Assistant(message) => {
            let mark = message.cut.map_or("", |cut| {
                if cut == Cut::Interrupted {
                    "\n[interrupted]"
                } else {
                    "\n[cut at the output limit]"
                }
            });
            (Kind::Assistant, format!("{}{mark}", message.text))
        }
        Event::Call(call) => (Kind::Call, call_title(call)),
        Event::Result(result) => (
            if result.is_error {
                Kind::Failure
            } else {
                Kind::Result
            },
            result.text.to_string(),
        ),
        Event::Approval(decided) => (
            Kind::Status,
            format!(
                "Approval for {}: {} (by {})",
                decided.ask.need, decided.decision, decided.by
            ),
        ),
        Event::Retry(retry) => (
            Kind::Warning,
            format!(
                "{}. Trying again in {:.1} s.",
                retry.error,
                retry.wait_ms as f64 / 1000.0
            ),
        ),
        Event::Notice(notice) => (Kind::Warning, notice.text.clone()),
        Event::Restart(restart) => (
            Kind::Warning,
            format!(
                "The session crashed ({}) and was rebuilt from its log.",
                restart.cause
            ),
        ),
        Event::Prune(_) => (Kind::Status, "Old results were pruned to make room.".into()),
        Event::Summary(_) => (Kind::Status, "Earlier history was summarised.".into()),
        Event::SummaryFailed(failed) => (
            Kind::Warning,
            format!(
                "The history was kept, since it could not be summarised: {}",
                failed.reason
            ),
        ),
        Event::Window(window) if window.usage.is_some() => (
            Kind::Warning,
            format!(
                "The server read only part of the prompt; asking again within its window of {} tokens.",
                window.tokens
            ),
        ),
        Event::Rewind(_) => (Kind::Status, "That did not help, and is taken back.".into()),
        Event::Renewal(_) => (
            Kind::Status,
            "The steps were used up, and are renewed.".into(),
        ),
        Event::Check(check) => {
            let verdict = if check.passed { "passes" } else { "fails" };
            (Kind::Status, format!("`{}` {verdict}.", check.command))
        }
        Event::Window(window) => (
            Kind::Warning,
            format!(
                "The provider refused the request as too long; going on with a window of {} tokens.",
                window.tokens
            ),
        ),
        Event::Retrieval(retrieval) => match (&retrieval.hits, &retrieval.error) {
            (_, Some(error)) => (
                Kind::Warning,
                format!("The knowledge bases could not be searched: {error}"),
            ),
            (hits, _) => (
                Kind::Status,
                format!(
                    "Found {} in the knowledge bases.",
                    count(hits.iter().flatten().count(), "passage")
                ),
            ),
        },
        Event::Todo(list) => {
            let mark = |status| {
                [
                    (TodoStatus::Completed, "[x]"),
                    (TodoStatus::InProgress, "[>]"),
                ]
                .iter()
                .find(|known| known.0 == status)
                .map_or("[ ]", |known| known.1)
            };
            (
                Kind::Status,
                list.items
                    .iter()
                    .map(|item| format!("{} {}", mark(item.status), item.text))
                    .collect::<Vec<_>>()
                    .join("\n"),
            )
        }
        Event::Changes(changes) => return describe_changes(changes),
        Event::Undo(undo) => (
            Kind::Status,
            format!(
                "{} of turn {}: {}",
                if undo.redo { "Redo" } else { "Undo" },
                undo.turn,
                count(undo.files.len(), "file")
            ),
        ),
        Event::TurnEnd(end) if end.outcome != Outcome::Done => (
            Kind::Warning,
            format!("Turn {} {}. {}", end.turn, end.outcome, end.reason)
                .trim()
                .into(),
        ),
        Event::TeamStart(team) => (Kind::User, team.goal.clone()),
        Event::TaskWaiting(note) => (Kind::Status, format!("{}: waits for approval", note.task)),
        Event::TaskRunning(running) => (Kind::Status, format!("{}: running", running.task)),
        Event::TaskRejected(rejected) => (
            Kind::Warning,
            format!(
                "{}: attempt {} was sent back. {}",
                rejected.task,
                rejected.attempt,
                one_line(&rejected.feedback, 200)
            ),
        ),
        Event::TaskLanding(landing) if !landing.files.is_empty() => (
            Kind::Status,
            format!(
                "{}: lands {}",
                landing.task,
                count(landing.files.len(), "file")
            ),
        ),
        Event::TaskSucceeded(end) => (Kind::Status, format!("{}: succeeded", end.task)),
        Event::TaskFailed(end) => (
            Kind::Warning,
            format!("{}: failed. {}", end.task, one_line(&end.result, 300)),
        ),
        Event::TaskCancelled(end) => (
            Kind::Warning,
            format!("{}: cancelled. {}", end.task, end.result),
        ),
        Event::Mail(mail) => (
            Kind::Status,
            format!(
                "{} to {}: {}",
                mail.from,
                mail.to.as_ref().map_or("the leader", |to| to.as_str()),
                one_line(&mail.text, 200)
            ),
        ),
        _ => return None,
    };
    Some(Entry { kind, text })
}

impl Entry {
    fn indented(&self, first: &str) -> String {
        format!(
            "{first}{}\n",
            self.text
                .trim_end()
                .replace('\n', &format!("\n{}", " ".repeat(first.chars().count())))
        )
    }

    pub fn plain(&self) -> String {
        match self.kind {
            Kind::User => format!("\n{}\n", self.indented("> ")),
            Kind::Assistant => self.indented(""),
            Kind::Call => self.indented("* "),
            Kind::Result => self.indented("    "),
            Kind::Failure => self.indented("  ! "),
            Kind::Context | Kind::Status => self.indented("- "),
            Kind::Warning => self.indented("! "),
        }
    }

    pub fn markdown(&self) -> String {
        let longest = self
            .text
            .split(|c| c != '`')
            .map(str::len)
            .max()
            .unwrap_or(0);
        let (fence, text) = ("`".repeat(longest.max(2) + 1), self.text.trim_end());
        match self.kind {
            Kind::User => format!("## User\n\n{text}\n\n"),
            Kind::Assistant => format!("## Assistant\n\n{text}\n\n"),
            Kind::Call => format!("Call:\n\n{fence}\n{text}\n{fence}\n\n"),
            Kind::Result | Kind::Failure => format!(
                "{}:\n\n{fence}\n{text}\n{fence}\n\n",
                if self.kind == Kind::Result {
                    "Result"
                } else {
                    "Error"
                }
            ),
            Kind::Context | Kind::Status | Kind::Warning => {
                format!("> {}\n\n", text.replace('\n', "\n> "))
            }
        }
    }
}
