//! `read_file`: a page of numbered lines.

use super::{MAX_EDIT_BYTES, encoding, fingerprint, near};
use crate::{DynTool, Site, fail, spec};
use async_trait::async_trait;
use serde::Deserialize;
use std::{
    fmt::Write,
    io::{BufRead, BufReader, Read},
    path::Path,
    sync::Arc,
};
use troupe_core::{
    secrets::Masker,
    text,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_sandbox::Files;
use troupe_workspace::patch::is_binary;

/// Room for the note that says how to go on.
const NOTE_BYTES: usize = 120;
/// As many as git looks at to tell text from binary.
const SNIFFED_BYTES: u64 = 8000;

struct ReadFile(ToolSpec);

#[derive(Default, Deserialize)]
struct Arguments {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    column: Option<usize>,
}

pub fn tool() -> Arc<DynTool> {
    Arc::new(ReadFile(spec(
        "read_file",
        "Read a page of a text file, or list a folder. A line's number and tab are not in the file.",
        &[
            ("path", "string", ""),
            ("offset?", "integer", "First line, from 1"),
            ("limit?", "integer", "Most lines"),
            ("column?", "integer", "Byte to start at in a very long line"),
        ],
    )))
}

#[async_trait]
impl Tool<Site> for ReadFile {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn keywords(&self) -> &str {
        "open view cat 读取 查看 打开 文件"
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, site: &Arc<Site>) -> Result<Output, ToolError> {
        let (arguments, bytes) = (call.arguments()?, call.page_bytes);
        site.with_files(move |site, files| read(site, files, &arguments, bytes))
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
        return fail(format!("{path} is not a UTF-8 text file"));
    }
    secrets.notice(&files.reach(&place.path));
    let content = text::tidy(&String::from_utf8_lossy(&content));
    let note = format!("\n[Only the first {bytes} bytes are given.]");
    Ok(text::cut(secrets.known().mask(&content).trim_end(), bytes, &note).into_owned())
}

fn read(
    site: &Site,
    files: &Files,
    arguments: &Arguments,
    bytes: usize,
) -> Result<Output, ToolError> {
    let (place, respelled) = near::locate(files, &arguments.path)?;
    let shown = files.shown(&place.path);
    let reached = files.reach(&place.path);
    let mut output = Output::from(
        respelled
            .map(|note| format!("[{note}]\n"))
            .unwrap_or_default(),
    );
    output.paged = true;
    if reached.is_dir() {
        output.text += &list(files, &place.path, bytes)?;
        return Ok(output);
    }
    let mut file = files.open(&place.path)?;
    let mut start = Vec::with_capacity(file.metadata()?.len().min(MAX_EDIT_BYTES) as usize + 1);
    (&mut file)
        .take(MAX_EDIT_BYTES + 1)
        .read_to_end(&mut start)?;
    let text = encoding::decoding(start.as_slice().chain(file), site.encodings().of(&shown));
    let mut reader = BufReader::new(text);
    let mut opening = Vec::new();
    (&mut reader)
        .take(SNIFFED_BYTES)
        .read_to_end(&mut opening)?;
    if is_binary(&opening) {
        return fail(format!(
            "{shown} is binary; use view_image for an image. If it is UTF-16 with no BOM, the user \
             can name that in the `encodings` setting"
        ));
    }
    site.secrets.notice(&reached);
    let reader = opening.as_slice().chain(reader);
    output.text += &page(reader, &shown, &site.secrets.current(), arguments, bytes)?;
    if start.len() as u64 <= MAX_EDIT_BYTES {
        output.seen.push(site.saw(shown, fingerprint(&start)));
    }
    Ok(output)
}

fn page(
    mut reader: impl BufRead,
    shown: &str,
    masker: &Masker,
    arguments: &Arguments,
    bytes: usize,
) -> Result<String, ToolError> {
    let (first, room) = (
        arguments.offset.unwrap_or(1).max(1),
        bytes.saturating_sub(NOTE_BYTES),
    );
    let (mut out, mut line, mut garbled) = (String::new(), Vec::new(), false);
    for number in 1..first {
        if reader.skip_until(b'\n')? == 0 {
            return fail(format!(
                "offset {first} is past the end: the file has {}",
                text::count(number - 1, "line")
            ));
        }
    }
    for number in first.. {
        line.clear();
        if (&mut reader)
            .take(MAX_EDIT_BYTES)
            .read_until(b'\n', &mut line)?
            == 0
        {
            break;
        }
        let decoded = String::from_utf8_lossy(&line);
        let content = decoded
            .strip_suffix('\n')
            .map_or(&*decoded, |line| line.strip_suffix('\r').unwrap_or(line));
        let content = masker.mask(content);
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
        garbled |= matches!(decoded, std::borrow::Cow::Owned(_));
        let part = text::head(&content[column..], room);
        writeln!(out, "{number}\t{part}")?;
        if column + part.len() < content.len() {
            write!(
                out,
                "[The line goes on: use offset={number}, column={}.]",
                column + part.len()
            )?;
            break;
        }
    }
    if garbled {
        let cure = encoding::cure(shown);
        write!(
            out,
            "[This is not UTF-8, so some of it shows as \u{fffd} and it cannot be edited. {cure}.]"
        )?;
    }
    if out.is_empty() {
        out += "(nothing: the file ends here)";
    }
    Ok(out)
}

fn list(files: &Files, folder: &Path, bytes: usize) -> Result<String, ToolError> {
    let name = |entry: std::fs::DirEntry| {
        format!(
            "{}{}",
            entry.file_name().display(),
            if entry.path().is_dir() { "/" } else { "" }
        )
    };
    let entries = std::fs::read_dir(files.reach(folder))?
        .flatten()
        .filter(|entry| !files.hides(&folder.join(entry.file_name())));
    let mut names: Vec<String> = entries.take(100_000).map(name).collect();
    names.sort();
    Ok(text::cut(
        &names.join("\n"),
        bytes.saturating_sub(NOTE_BYTES),
        "\n[More follows: use glob.]",
    )
    .into_owned())
}
