//! `remember`: adds a line to the instructions, once the person has accepted it.

use crate::{
    Call, Output, Tool, ToolContext, ToolError,
    context::refuse_masks,
    instructions::{self, OwnFolders, project_folders},
    refuse,
};
use async_trait::async_trait;
use bstr::ByteSlice;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{
    approval::{Ask, Need},
    tool::{ToolKind, ToolSpec, ToolTraits},
};
use troupe_sandbox::{Files, PathArea, private_dir};

const MAX_CHARS: usize = 1000;

struct Remember {
    spec: ToolSpec,
    own: OwnFolders,
}

pub fn remember_tool(own: OwnFolders) -> Arc<dyn Tool> {
    let spec = ToolSpec::new::<Arguments>(
        "remember",
        "When asked to remember something, propose it for AGENTS.md.",
    );
    Arc::new(Remember { spec, own })
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    line: String,
    /// Where it holds: a subfolder, or ~ for all projects
    folder: Option<String>,
}

/// A line, and the file that it is for.
struct Proposal {
    file: PathBuf,
    line: String,
    /// The file is the person's own, whose links no command can change.
    is_own: bool,
}

fn means_own(folder: &str) -> bool {
    matches!(folder, "~" | "~/")
}

/// The file that is in use there, since a new AGENTS.md would hide a CLAUDE.md. It blocks.
fn file_for(folder: &str, own: &OwnFolders, files: &Files) -> Result<PathBuf, ToolError> {
    let in_use = |folder: &Path| instructions::in_folder(files, folder).into_iter().next();
    let file = match folder {
        _ if means_own(folder) => {
            return Ok(own
                .instructions()
                .into_iter()
                .next()
                .unwrap_or(own.config.join("AGENTS.md")));
        }
        "" | "." | "./" => {
            let nearest = project_folders(files).into_iter().rev().find_map(in_use);
            nearest.unwrap_or(files.workspace().join("AGENTS.md"))
        }
        _ => {
            let place = files.locate(folder, false)?;
            if place.area != PathArea::Workspace || !files.reach(&place.path).is_dir() {
                return refuse("`folder` must be a folder of the project, or ~");
            }
            in_use(&place.path).unwrap_or(place.path.join("AGENTS.md"))
        }
    };
    // The person is shown where a link leads.
    let place = files.locate(&file.to_string_lossy(), false)?;
    let is_in_project = project_folders(files)
        .iter()
        .any(|folder| place.path.starts_with(folder));
    let is_markdown = place
        .path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
    if !is_in_project || !is_markdown || place.area == PathArea::Protected {
        return refuse(format!(
            "{} is a link to something other than the project's Markdown",
            files.shown(&file)
        ));
    }
    Ok(place.path)
}

impl Proposal {
    fn ask(&self) -> Ask {
        Ask {
            need: Need::Save,
            reason: format!("to add a line to {}", self.file.display()),
            subject: self.line.clone(),
            rules: Vec::new(),
        }
    }

    /// Adds the line to the end of the file, with the file's own line ending. It blocks.
    fn append(&self) -> std::io::Result<()> {
        let old = fs::read(&self.file).unwrap_or_default();
        let ending = if old.contains_str("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let start = if old.is_empty() || old.ends_with(b"\n") {
            ""
        } else {
            ending
        };
        private_dir(&self.file.with_file_name(""))?;
        let links = if self.is_own {
            ResolveFlags::empty()
        } else {
            ResolveFlags::NO_SYMLINKS
        };
        let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o666);
        let mut file = fs::File::from(openat2(CWD, &self.file, flags, mode, links)?);
        file.write_all(format!("{start}{}{ending}", self.line).as_bytes())?;
        file.sync_data()
    }
}

impl Remember {
    async fn proposal(
        &self,
        call: &Call,
        context: &Arc<ToolContext>,
    ) -> Result<Proposal, ToolError> {
        let Arguments { line, folder } = call.arguments()?;
        if context.sandbox().layout().private {
            return refuse("a task in a private copy cannot; put it in your answer");
        }
        let line = line
            .trim()
            .trim_start_matches("- ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        if !(1..=MAX_CHARS).contains(&line.chars().count()) {
            return refuse(format!("`line` takes 1 to {MAX_CHARS} characters"));
        }
        let own = self.own.clone();
        let find = move |context: &ToolContext, files: &Files| {
            refuse_masks(&context.secrets().current(), &line, b"")?;
            let folder = folder.as_deref().unwrap_or_default().trim();
            let file = file_for(folder, &own, files)?;
            if file.exists() {
                // A line of UTF-8 would spoil a file in another encoding.
                instructions::read_document(&file, None, 1 << 20).map_err(ToolError::Refused)?;
            }
            Ok(Proposal {
                file,
                line: format!("- {line}"),
                is_own: means_own(folder),
            })
        };
        context.with_files(find).await
    }
}

#[async_trait]
impl Tool for Remember {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Other, "memory preference always 记住 记忆 以后")
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        Ok(vec![self.proposal(call, context).await?.ask()])
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let proposal = self.proposal(call, context).await?;
        if !call.approved.contains(&proposal.ask()) {
            return refuse(
                "the file is no longer the one that the user accepted; propose it again",
            );
        }
        let save = move |_: &ToolContext, files: &Files| {
            proposal.append()?;
            Ok(format!("Added to {}.", files.shown(&proposal.file)).into())
        };
        context.with_files(save).await
    }
}
