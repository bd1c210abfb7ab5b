//! `write_file` and `edit_file`.

use super::{MAX_EDIT_BYTES, edit, fingerprint};
use crate::{DynTool, Site, fail, site::refuse_masks, spec};
use async_trait::async_trait;
use serde::Deserialize;
use std::{fs::Metadata, io::Read, sync::Arc};
use troupe_core::{
    approval::{Ask, Need, Rule},
    policy::SandboxLevel,
    text,
    tool::{Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::{FileError, Files, Place, Standing};

struct Writer {
    spec: ToolSpec,
    edits: bool,
}

pub fn write_tool() -> Arc<DynTool> {
    let parameters = [("path", "string", ""), ("content", "string", "")];
    Arc::new(Writer {
        spec: spec(
            "write_file",
            "Create a file, or replace one that you have read.",
            &parameters,
        ),
        edits: false,
    })
}

pub fn edit_tool() -> Arc<DynTool> {
    let parameters = [
        ("path", "string", ""),
        ("old", "string", "Exact text, which must occur once"),
        ("new", "string", ""),
        ("replace_all?", "boolean", ""),
    ];
    Arc::new(Writer {
        spec: spec(
            "edit_file",
            "Replace text in a file that you have read.",
            &parameters,
        ),
        edits: true,
    })
}

#[derive(Deserialize)]
struct Target {
    #[serde(alias = "file_path")]
    path: String,
}

#[derive(Deserialize)]
struct Whole {
    content: String,
}

#[derive(Deserialize)]
struct Part {
    #[serde(alias = "old_string")]
    old: String,
    #[serde(alias = "new_string")]
    new: String,
    replace_all: Option<bool>,
}

/// A change that has been worked out and not yet made.
struct Draft {
    old: Option<(Metadata, Vec<u8>)>,
    new: Vec<u8>,
    summary: String,
}

/// Where the call writes, and whether that takes a person's leave.
fn target(call: &Call, files: &Files) -> Result<(Place, bool), ToolError> {
    let Target { path } = call.arguments()?;
    if path.ends_with('/') {
        return fail(format!(
            "{path} names a folder; give a file's path, and its folders are made for it"
        ));
    }
    // With no sandbox there is no private /tmp to write in.
    let place = files.locate(&path, call.policy.sandbox != SandboxLevel::FullAccess)?;
    let beyond = match (call.policy.sandbox, place.standing) {
        (SandboxLevel::FullAccess, _) | (_, Standing::Temporary) => false,
        (_, Standing::Protected) => {
            return fail(format!(
                "{} cannot be changed: .git and troupe's own files are protected",
                files.shown(&place.path)
            ));
        }
        (level, standing) => level == SandboxLevel::ReadOnly || standing == Standing::Outside,
    };
    Ok((place, beyond))
}

fn current(
    site: &Site,
    files: &Files,
    place: &Place,
) -> Result<Option<(Metadata, Vec<u8>)>, ToolError> {
    let (shown, mut bytes) = (files.shown(&place.path), Vec::new());
    let mut file = match files.open(&place.path) {
        Err(FileError::Missing(_)) => return Ok(None),
        opened => opened?,
    };
    let metadata = file.metadata()?;
    if metadata.len() > MAX_EDIT_BYTES {
        return fail(format!(
            "{shown} is over 32 MB, the limit for editing; use a command"
        ));
    }
    file.read_to_end(&mut bytes)?;
    match site.last_seen(&shown) {
        None => fail(format!(
            "{shown} exists; read it with read_file before you change it"
        )),
        Some(hash) if hash != fingerprint(&bytes) => fail(format!(
            "{shown} has changed since you read it; read it again"
        )),
        Some(_) if metadata.permissions().readonly() => {
            fail(format!("{shown} is marked read-only"))
        }
        Some(_) => Ok(Some((metadata, bytes))),
    }
}

fn draft(
    edits: bool,
    call: &Call,
    site: &Site,
    files: &Files,
    place: &Place,
) -> Result<Draft, ToolError> {
    let (old, shown, masker) = (
        current(site, files, place)?,
        files.shown(&place.path),
        site.secrets.current(),
    );
    let before = old.as_ref().map_or(&[][..], |(_, bytes)| bytes);
    if !edits {
        let Whole { content } = call.arguments()?;
        refuse_masks(&masker, &content, before)?;
        if str::from_utf8(before).is_err() && !content.is_ascii() {
            return fail(format!(
                "{shown} is not UTF-8, and writing it whole would damage it; use edit_file on its ASCII text, or convert it first"
            ));
        }
        let new = edit::in_style_of(before, &content);
        let kept = if new.len() == content.len() {
            ""
        } else {
            ", keeping its BOM or CRLF line endings"
        };
        return Ok(Draft {
            summary: format!("Wrote {} to {shown}{kept}.", text::count(new.len(), "byte")),
            old,
            new,
        });
    }
    let part: Part = call.arguments()?;
    if old.is_none() {
        return fail(format!("{shown} does not exist; create it with write_file"));
    }
    refuse_masks(&masker, &part.old, before).and(refuse_masks(&masker, &part.new, before))?;
    let (new, places) =
        edit::replace(before, &part.old, &part.new, part.replace_all == Some(true)).map_err(|refusal| {
            ToolError(match refusal {
                edit::Refusal::Empty => "`old` is empty; give the text to replace".into(),
                edit::Refusal::Unchanged => "`old` and `new` are the same".into(),
                edit::Refusal::NotFound => {
                    format!("`old` is not in {shown}; copy it exactly, with its indentation and without line numbers")
                }
                edit::Refusal::Several(n) => {
                    format!("`old` occurs {n} times in {shown}; add the lines around it, or set replace_all")
                }
                edit::Refusal::Unsure => format!(
                    "{shown} is not UTF-8, and a match of `old` may be half of a character; begin `old` at a space or a digit"
                ),
                edit::Refusal::NotAscii => format!(
                    "{shown} is not UTF-8, so `old` and `new` must be ASCII; convert the file to edit other text"
                ),
            })
        })?;
    Ok(Draft {
        summary: format!("Changed {} in {shown}.", text::count(places, "place")),
        old,
        new,
    })
}

#[async_trait]
impl Tool<Site> for Writer {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn keywords(&self) -> &str {
        if self.edits {
            "modify change patch 修改 编辑 替换 文件"
        } else {
            "save new 写入 创建 保存 文件"
        }
    }

    async fn review(&self, call: &Call, site: &Arc<Site>) -> Result<Vec<Ask>, ToolError> {
        let (call, edits) = (call.clone(), self.edits);
        site.with_files(move |site, files| {
            let (place, true) = target(&call, files)? else {
                return Ok(Vec::new());
            };
            let (Draft { old, new, .. }, path) = (
                draft(edits, &call, site, files, &place)?,
                place.path.display().to_string(),
            );
            let subject = troupe_workspace::patch::preview(
                &path,
                old.as_ref().map(|(_, bytes)| &bytes[..]),
                &new,
            );
            let reason = format!("write {path}, which the sandbox does not cover");
            Ok(vec![Ask {
                need: Need::Write,
                reason,
                subject,
                rules: vec![Rule {
                    need: Need::Write,
                    words: vec![path],
                    exact: true,
                }],
            }])
        })
        .await
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let (call, edits) = (call.clone(), self.edits);
        site.with_files(move |site, files| {
            let (place, beyond) = target(&call, files)?;
            if beyond && call.granted != Some(Need::Write) {
                return fail(format!("{} is outside the sandbox", place.path.display()));
            }
            if place.standing == Standing::Temporary {
                troupe_sandbox::private_dir(&site.sandbox.layout().tmp())?;
            }
            let Draft {
                old,
                new,
                mut summary,
            } = draft(edits, &call, site, files, &place)?;
            files.write(&place, &new, old.as_ref().map(|(metadata, _)| metadata))?;
            if old.is_some_and(|(metadata, _)| std::os::unix::fs::MetadataExt::nlink(&metadata) > 1)
            {
                summary += " Its other hard links keep the old content.";
            }
            Ok(Output {
                seen: Some(site.saw(files.shown(&place.path), fingerprint(&new))),
                ..summary.into()
            })
        })
        .await
    }
}
