//! `read_file`: a page of numbered lines.

use super::{MAX_EDIT_BYTES, fingerprint};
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

struct ReadFile(ToolSpec);

#[derive(Default, Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    column: Option<usize>,
}

pub fn tool() -> Arc<DynTool> {
    Arc::new(ReadFile(spec(
        "read_file",
        "Read a page of a text file, or list a folder. Each line starts with its number and a tab, which are not in the file.",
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
        site.with_files(move |site, files| {
            read(files, &site.secrets, &arguments, bytes).map(|(text, hash)| Output {
                text,
                paged: true,
                seen: hash.map(|(path, hash)| site.saw(path, hash)),
                ..Output::default()
            })
        })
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
    files
        .open(&place.path)?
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

type Page = (String, Option<(String, String)>);

fn read(
    files: &Files,
    secrets: &crate::Secrets,
    arguments: &Arguments,
    bytes: usize,
) -> Result<Page, ToolError> {
    let place = files.locate(&arguments.path, false)?;
    let (shown, reached) = (files.shown(&place.path), files.reach(&place.path));
    if reached.is_dir() {
        return Ok((list(files, &place.path, bytes)?, None));
    }
    let (mut file, mut start) = (files.open(&place.path)?, Vec::new());
    start.reserve(file.metadata()?.len().min(MAX_EDIT_BYTES) as usize + 1);
    (&mut file)
        .take(MAX_EDIT_BYTES + 1)
        .read_to_end(&mut start)?;
    if is_binary(&start) {
        return fail(format!(
            "{shown} is binary, or text in UTF-16; use view_image for an image, or a command to convert it"
        ));
    }
    secrets.notice(&reached);
    let hash = (start.len() as u64 <= MAX_EDIT_BYTES).then(|| (shown, fingerprint(&start)));
    Ok((
        page(
            BufReader::new(start.as_slice().chain(file)),
            &secrets.current(),
            arguments,
            bytes,
        )?,
        hash,
    ))
}

fn page(
    mut reader: impl BufRead,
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
        let content = masker.mask(if number == 1 {
            text::without_bom(content)
        } else {
            content
        });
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
    Ok(match () {
        () if garbled => {
            out + "[This is not UTF-8. Unreadable bytes show as \u{fffd}; only ASCII text can be edited.]"
        }
        () if out.is_empty() => "(nothing: the file ends here)".into(),
        () => out,
    })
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
