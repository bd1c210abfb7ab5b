//! `read_file`: a page of numbered lines.

use super::{MAX_EDIT_BYTES, encoding, fingerprint, hook_calls::with_meant_path, near};
use crate::{Call, HookCall, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::{
    borrow::Cow,
    fmt::Write,
    io::{BufRead, BufReader, Read},
    path::Path,
    sync::Arc,
};
use troupe_core::{
    approval::Ask,
    secrets::Masker,
    text,
    tool::{Access, ToolKind, ToolSpec, ToolTraits, names::READ_FILE},
};
use troupe_sandbox::Files;
use troupe_workspace::patch::is_binary;

/// Room for the note that says how to go on.
const NOTE_BYTES: usize = 120;
/// As many as git looks at to tell text from binary.
const SNIFFED_BYTES: u64 = 8000;

struct ReadFile(ToolSpec);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Most lines
    limit: Option<usize>,
    /// Byte to start at in a very long line
    column: Option<usize>,
}

pub fn tool() -> Arc<dyn Tool> {
    Arc::new(ReadFile(ToolSpec::new::<Arguments>(
        READ_FILE,
        "Read a page of a text file, or list a folder. A line's number and tab are not in the file.",
    )))
}

#[async_trait]
impl Tool for ReadFile {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Read, "open view cat 读取 查看 打开 文件")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        context.ask_to_read(call).await
    }

    fn hook_calls(&self, arguments: &Value, files: &Files) -> Vec<HookCall> {
        vec![with_meant_path(&self.spec().name, arguments.clone(), files)]
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let arguments: Arguments = call.arguments()?;
        let bytes = call.page_bytes;
        let is_bare = call.is_inner();
        context
            .with_files(move |context, files| read(context, files, &arguments, bytes, is_bare))
            .await
    }
}

/// A text file's first `bytes`, masked. It blocks.
pub fn read_text(
    files: &Files,
    secrets: &crate::Secrets,
    path: &str,
    bytes: usize,
) -> Result<String, ToolError> {
    let place = files.locate(path, false)?;
    let mut content = Vec::new();
    encoding::decoding(files.open(&place.path)?, None)
        .take(2 * bytes as u64)
        .read_to_end(&mut content)?;
    if is_binary(&content) {
        return refuse(format!("{path} is not a UTF-8 text file"));
    }
    secrets.notice(&files.reach(&place.path));
    let content = text::tidy(&String::from_utf8_lossy(&content));
    let note = format!("\n[Only the first {bytes} bytes are given.]");
    Ok(text::cut(secrets.known().mask(&content).trim_end(), bytes, &note).into_owned())
}

fn read(
    context: &ToolContext,
    files: &Files,
    arguments: &Arguments,
    bytes: usize,
    is_bare: bool,
) -> Result<Output, ToolError> {
    let (place, respelled) = near::locate(files, &arguments.path)?;
    let shown = files.shown(&place.path);
    let reached = files.reach(&place.path);
    let mut output = Output {
        paged: true,
        ..Output::default()
    };
    if is_bare {
        output.remarks.extend(respelled);
    } else if let Some(note) = respelled {
        output.text = format!("[{note}]\n");
    }
    if reached.is_dir() {
        output.text += &list(files, &place.path, bytes)?;
        return Ok(output);
    }
    let mut file = files.open(&place.path)?;
    let mut start = Vec::with_capacity(file.metadata()?.len().min(MAX_EDIT_BYTES) as usize + 1);
    (&mut file)
        .take(MAX_EDIT_BYTES + 1)
        .read_to_end(&mut start)?;
    let text = encoding::decoding(start.as_slice().chain(file), context.encodings.of(&shown));
    let mut reader = BufReader::new(text);
    let mut opening = Vec::new();
    (&mut reader)
        .take(SNIFFED_BYTES)
        .read_to_end(&mut opening)?;
    if is_binary(&opening) {
        return refuse(format!(
            "{shown} is binary; use view_image for an image. If it is UTF-16 with no BOM, the user \
             can name that in the `encodings` setting"
        ));
    }
    context.secrets().notice(&reached);
    let reader = opening.as_slice().chain(reader);
    let masker = context.secrets().current();
    if is_bare {
        let content = lines(reader, &shown, arguments, bytes)?;
        let Ok(decoded) = str::from_utf8(&content) else {
            return refuse(format!(
                "{shown} is not UTF-8. {}",
                encoding::advice(&shown)
            ));
        };
        output.text = masker.mask(decoded).into_owned();
    } else {
        output.text += &page(reader, &shown, &masker, arguments, bytes)?;
    }
    if start.len() as u64 <= MAX_EDIT_BYTES {
        output
            .seen
            .push(context.session.saw(shown, fingerprint(&start)));
    }
    Ok(output)
}

/// Moves the reader to the start of line `first`.
fn skip_to_line(reader: &mut impl BufRead, first: usize) -> Result<(), ToolError> {
    for number in 1..first {
        if reader.skip_until(b'\n')? == 0 {
            return refuse(format!(
                "offset {first} is past the end: the file has {}",
                text::count(number - 1, "line")
            ));
        }
    }
    Ok(())
}

/// The lines that were asked for, as they are. It fails rather than cut them at `bytes`.
fn lines(
    mut reader: impl BufRead,
    shown: &str,
    arguments: &Arguments,
    bytes: usize,
) -> Result<Vec<u8>, ToolError> {
    skip_to_line(&mut reader, arguments.offset.unwrap_or(1))?;
    let mut reader = reader.take(bytes as u64 + 1);
    let mut content = Vec::new();
    for _ in 0..arguments
        .limit
        .filter(|limit| *limit > 0)
        .unwrap_or(usize::MAX)
    {
        if reader.read_until(b'\n', &mut content)? == 0 {
            break;
        }
    }
    if content.len() > bytes {
        let megabytes = bytes / 1_000_000;
        return refuse(format!(
            "{shown} is over {megabytes} MB; read it in parts, with offset and limit"
        ));
    }
    Ok(content)
}

fn without_ending(line: &str) -> &str {
    match line.strip_suffix('\n') {
        Some(line) => line.strip_suffix('\r').unwrap_or(line),
        None => line,
    }
}

/// Numbered lines that fit in `bytes`, and a note of how to go on.
fn page(
    mut reader: impl BufRead,
    shown: &str,
    masker: &Masker,
    arguments: &Arguments,
    bytes: usize,
) -> Result<String, ToolError> {
    let first = arguments.offset.unwrap_or(1).max(1);
    let room = bytes.saturating_sub(NOTE_BYTES);
    skip_to_line(&mut reader, first)?;
    let mut out = String::new();
    let mut line = Vec::new();
    let mut garbled = false;
    for number in first.. {
        line.clear();
        (&mut reader)
            .take(MAX_EDIT_BYTES)
            .read_until(b'\n', &mut line)?;
        if line.is_empty() {
            break;
        }
        let decoded = String::from_utf8_lossy(&line);
        let content = masker.mask(without_ending(&decoded));
        let column = if number == first {
            content.ceil_char_boundary(arguments.column.unwrap_or(0))
        } else {
            0
        };
        let limited = arguments
            .limit
            .is_some_and(|limit| limit > 0 && number - first >= limit);
        if number > first && (limited || out.len() + content.len() + 8 > room) {
            write!(out, "[More follows: use offset={number}.]")?;
            break;
        }
        garbled |= matches!(decoded, Cow::Owned(_));
        let part = text::head(&content[column..], room);
        writeln!(out, "{number}\t{part}")?;
        let end = column + part.len();
        if end < content.len() {
            write!(
                out,
                "[The line goes on: use offset={number}, column={end}.]"
            )?;
            break;
        }
    }
    if garbled {
        let advice = encoding::advice(shown);
        write!(
            out,
            "[This is not UTF-8, so some of it shows as \u{fffd} and it cannot be edited. {advice}.]"
        )?;
    }
    if out.is_empty() {
        out += "(nothing: the file ends here)";
    }
    Ok(out)
}

/// The names in a folder, one a line.
fn list(files: &Files, folder: &Path, bytes: usize) -> Result<String, ToolError> {
    let name = |entry: std::fs::DirEntry| {
        let slash = if entry.path().is_dir() { "/" } else { "" };
        format!("{}{slash}", entry.file_name().display())
    };
    let entries = std::fs::read_dir(files.reach(folder))?
        .flatten()
        .filter(|entry| !files.hides(&folder.join(entry.file_name())));
    let mut names: Vec<String> = entries.take(100_000).map(name).collect();
    names.sort();
    let listing = names.join("\n");
    let room = bytes.saturating_sub(NOTE_BYTES);
    Ok(text::cut(&listing, room, "\n[More follows: use glob.]").into_owned())
}
