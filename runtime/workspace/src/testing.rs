//! What the unit tests share: temporary workspaces, files and events.

use crate::{Limits, Workspace, objects::Objects};
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};
use tempfile::TempDir;
use troupe_core::{
    event::{
        CallStart, CallStatus, Change, Event, Record, RelPath, SeenFile, Skipped, ToolResult,
        TurnStart, Version,
    },
    ids::{CallId, RunId, SessionId},
    model::{Purpose, ToolCall},
    tool::Access,
};

/// The one tool that changes only the files which it reports.
const EDITOR: &str = "edit";

/// An empty workspace whose snapshots keep files of 100 bytes, and 200 bytes in all.
pub fn workspace() -> (TempDir, Workspace) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("project");
    fs::create_dir(&root).unwrap();
    let limits = Limits {
        file_bytes: 100,
        total_bytes: 200,
        files: 1000,
        keep: Duration::from_secs(3600),
    };
    let workspace = Workspace::new(&root, &folder.path().join("home"), Vec::new(), limits);
    (folder, workspace)
}

pub fn objects() -> (TempDir, Objects) {
    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::new(folder.path().into());
    (folder, objects)
}

pub fn run_id() -> RunId {
    RunId::new("run")
}

pub fn path(text: &str) -> RelPath {
    RelPath(text.as_bytes().to_vec())
}

/// Runs a script in `folder`, with none of the person's git config, and gives its output.
#[track_caller]
pub fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .arg("-ec")
        .arg(format!("umask 022\n{script}"))
        .current_dir(folder)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`{script}` failed: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// A sorted line for each thing in a tree: `folder/`, `file: text`, `executable*: text` or
/// `link -> target`.
pub fn tree(root: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.strip_prefix(root).unwrap().display().to_string();
            let metadata = fs::symlink_metadata(&path).unwrap();
            if metadata.is_dir() {
                lines.push(format!("{name}/"));
                folders.push(path);
            } else if metadata.is_symlink() {
                let target = fs::read_link(&path).unwrap();
                lines.push(format!("{name} -> {}", target.display()));
            } else {
                let is_executable = metadata.permissions().mode() & 0o100 != 0;
                let star = if is_executable { "*" } else { "" };
                let text = fs::read_to_string(&path).unwrap();
                lines.push(format!("{name}{star}: {text}"));
            }
        }
    }
    lines.sort();
    lines
}

/// `A path`, `M path` or `D path` for each change, and then `path: reason` for each skipped file.
pub fn describe(changes: &[Change], skipped: &[Skipped]) -> Vec<String> {
    let changes = changes
        .iter()
        .map(|change| format!("{} {}", change.letter(), change.path));
    let skipped = skipped
        .iter()
        .map(|file| format!("{}: {}", file.path, file.reason));
    changes.chain(skipped).collect()
}

/// What is at a path.
#[derive(Clone, Copy)]
pub enum File {
    Absent,
    Text(&'static str),
    Executable(&'static str),
    Link(&'static str),
}

impl File {
    pub fn mode_and_text(self) -> Option<(u32, &'static str)> {
        match self {
            Self::Absent => None,
            Self::Text(text) => Some((0o644, text)),
            Self::Executable(text) => Some((0o755, text)),
            Self::Link(target) => Some((Version::LINK, target)),
        }
    }

    pub fn store(self, objects: &Objects) -> Option<Version> {
        let (mode, text) = self.mode_and_text()?;
        let content = objects.put(text.as_bytes()).unwrap();
        Some(Version { content, mode })
    }
}

pub fn editors() -> Vec<String> {
    vec![EDITOR.into()]
}

/// A log with an event every ten seconds, the first of them ten seconds after the epoch.
pub fn log(events: &[Event]) -> Vec<Record> {
    let mut records = Vec::new();
    for (seq, event) in (1_u64..).zip(events) {
        let seconds = seq * 10;
        let time = format!("1970-01-01T00:{:02}:{:02}Z", seconds / 60, seconds % 60);
        records.push(Record {
            seq,
            time: time.parse().unwrap(),
            session: SessionId::new("run"),
            event: event.clone(),
        });
    }
    records
}

pub fn footprint_of(events: &[Event]) -> crate::Footprint {
    let mut footprint = crate::Footprint::default();
    for record in log(events) {
        footprint.apply(&record, &editors());
    }
    footprint
}

pub fn turn_start(turn: u32, continues: bool) -> Event {
    Event::TurnStart(TurnStart {
        turn,
        policy: None,
        purpose: Purpose::Turn,
        continues,
    })
}

pub fn turn(turn: u32) -> Event {
    turn_start(turn, false)
}

pub fn call(name: &str, arguments: &str) -> Event {
    Event::Call(ToolCall {
        id: CallId::new("call"),
        name: name.into(),
        arguments: arguments.into(),
    })
}

pub fn edit() -> Event {
    call(EDITOR, "{}")
}

pub fn command(line: &str) -> Event {
    call("bash", line)
}

pub fn started(access: Access) -> Event {
    Event::CallStart(CallStart {
        call_id: CallId::new("call"),
        access,
    })
}

pub fn writing() -> Event {
    started(Access::Write)
}

/// The call's result, which reports these files.
pub fn ended(status: CallStatus, files: &[&str]) -> Event {
    let mut result = ToolResult::error(CallId::new("call"), status, "");
    for &file in files {
        result.also_seen.push(SeenFile {
            path: file.into(),
            hash: String::new(),
        });
    }
    Event::Result(Box::new(result))
}

pub fn ran(files: &[&str]) -> Event {
    ended(CallStatus::Ran, files)
}
