//! Reads a document, and cuts it along its structure into passages, each with the windows that are embedded.
//!
//! A passage is what a search returns and what its words are matched against. The model reads less than
//! that at a time, so a passage has a vector for each window, and is as similar as its best one.

use crate::Embedder;
use std::{
    io::{Read, Write},
    path::Path,
    process::{Command, Stdio},
};
use text_splitter::{ChunkConfig, ChunkSizer, MarkdownSplitter, TextSplitter};
use troupe_core::{secrets::is_env_file, text};

pub const MAX_FILE_BYTES: u64 = 100_000_000;
const MAX_TEXT_BYTES: u64 = 20_000_000;
const PASSAGE_TOKENS: usize = 400;
/// The splitter measures pieces many times, so it is given a long text a block at a time.
const BLOCK_BYTES: usize = 32_000;
const EXTRACT: &str = "__extract-text";

pub struct Passage {
    pub title: String,
    pub text: String,
    pub windows: Vec<String>,
}

fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

pub fn is_secret(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let stem = name
        .trim_start_matches('.')
        .split('.')
        .next()
        .unwrap_or_default();
    let is_data = ["", "json", "yaml", "yml", "toml", "ini", "txt", "csv"]
        .contains(&extension(path).as_str());
    is_env_file(&name)
        || [
            "pem", "key", "p12", "pfx", "kdbx", "keystore", "jks", "tfstate", "tfvars",
        ]
        .contains(&extension(path).as_str())
        || [
            "id_rsa",
            "id_dsa",
            "id_ecdsa",
            "id_ed25519",
            "netrc",
            "npmrc",
            "pypirc",
            "pgpass",
            "htpasswd",
        ]
        .contains(&stem)
        || is_data && ["credentials", "secret", "secrets", "passwords"].contains(&stem)
}

/// Call this first in `main`. The parsers of PDF and HTML can panic, loop or overflow their stack on a bad
/// file, so each runs in a process of its own, with limits.
pub fn run_extractor_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    let Some(path) = arguments
        .next()
        .filter(|first| first == EXTRACT)
        .and(arguments.next())
    else {
        return;
    };
    use rustix::process::{Resource, Rlimit, setrlimit};
    for (resource, limit) in [
        (Resource::Cpu, 120),
        (Resource::Data, 4 << 30),
        (Resource::Core, 0),
    ] {
        setrlimit(
            resource,
            Rlimit {
                current: Some(limit),
                maximum: Some(limit),
            },
        )
        .ok();
    }
    let extracted = std::fs::read(&path)
        .map_err(|error| error.to_string())
        .and_then(|bytes| match extension(path.as_ref()).as_str() {
            "pdf" => pdf_extract::extract_text_from_mem(&bytes).map_err(|error| error.to_string()),
            _ => {
                let converter = htmd::HtmlToMarkdown::builder()
                    .skip_tags(vec![
                        "script", "style", "noscript", "svg", "template", "nav",
                    ])
                    .build();
                converter
                    .convert(&decode(bytes)?)
                    .map_err(|error| error.to_string())
            }
        });
    // The parsers print on standard output themselves.
    std::io::stderr()
        .write_all(extracted.as_ref().unwrap_or_else(|fault| fault).as_bytes())
        .ok();
    std::process::exit(extracted.is_err().into());
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.map(|text| text::normalised(&text))
        .ok_or_else(|| "it is not UTF-8 text, HTML or PDF; if it is text, save it as UTF-8".into())
}

fn extract(path: &Path) -> Result<String, String> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = command
        .arg(EXTRACT)
        .arg(path)
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| error.to_string())?;
    let mut said = Vec::new();
    child
        .stderr
        .take()
        .into_iter()
        .for_each(|stream| _ = stream.take(MAX_TEXT_BYTES + 1).read_to_end(&mut said));
    match (
        child.wait().ok().and_then(|status| status.code()),
        String::from_utf8_lossy(&said),
    ) {
        _ if said.len() as u64 > MAX_TEXT_BYTES => {
            Err("its text is over the limit of 20 MB".into())
        }
        (Some(0), text) if text.trim().is_empty() => {
            Err("it holds no text; a scanned document needs OCR first".into())
        }
        (Some(0), text) => Ok(text.replace('\0', "")),
        (Some(1), fault) => Err(text::one_line(&fault, 200)),
        _ => Err("it is malformed, or too large to read".into()),
    }
}

/// A document's text, or why it has none.
pub fn read(path: &Path, bytes: Vec<u8>) -> Result<String, String> {
    let text = match extension(path).as_str() {
        "pdf" | "html" | "htm" | "xhtml" => extract(path)?,
        _ if bytes.len() as u64 > MAX_TEXT_BYTES => {
            return Err("it is over 20 MB, the limit for text".into());
        }
        _ => decode(bytes)?,
    };
    if text.contains("PRIVATE KEY-----") {
        Err("it holds a private key".into())
    } else {
        Ok(text)
    }
}

struct Sizer<'a>(&'a Embedder);

impl ChunkSizer for Sizer<'_> {
    fn size(&self, chunk: &str) -> usize {
        self.0.tokens(chunk)
    }
}

fn blocks(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let most = text::head(rest, BLOCK_BYTES);
        let end = ["\n#", "\n\n", "\n", " "]
            .iter()
            .filter(|_| most.len() < rest.len())
            .find_map(|mark| most.rfind(mark).filter(|at| *at > BLOCK_BYTES / 2));
        let block;
        (block, rest) = rest.split_at(end.unwrap_or(most.len()));
        Some(block).filter(|block| !block.is_empty())
    })
}

pub fn passages(path: &Path, text: &str, embedder: &Embedder) -> Vec<Passage> {
    let is_markdown =
        ["md", "markdown", "mdx", "html", "htm", "xhtml"].contains(&extension(path).as_str());
    let split = |text: &str, tokens: usize| -> Vec<String> {
        let config = ChunkConfig::new(tokens).with_sizer(Sizer(embedder));
        match () {
            () if text.len() <= 8 * tokens && embedder.tokens(text) <= tokens => {
                Some(text.trim().to_owned())
                    .filter(|text| !text.is_empty())
                    .into_iter()
                    .collect()
            }
            () if is_markdown => MarkdownSplitter::new(config)
                .chunks(text)
                .map(str::to_owned)
                .collect(),
            () => TextSplitter::new(config)
                .chunks(text)
                .map(str::to_owned)
                .collect(),
        }
    };
    let heading = text
        .lines()
        .take(50)
        .find_map(|line| line.strip_prefix("# "))
        .filter(|_| is_markdown);
    let title = heading.map_or_else(
        || {
            path.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        },
        |heading| text::one_line(heading, 100),
    );
    let window = (embedder.max_tokens - 2).min(PASSAGE_TOKENS);
    let passage = |text: String| Passage {
        title: title.clone(),
        windows: split(&text, window),
        text,
    };
    blocks(text)
        .flat_map(|block| split(block, PASSAGE_TOKENS))
        .map(passage)
        .filter(|passage| !passage.windows.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_bounded_and_lose_nothing() {
        for piece in troupe_mangle::mangled(&["# 标题\n\nSome words.\n", "没有空格的长句子"], 100)
        {
            let text = piece.repeat(3 * BLOCK_BYTES / piece.len().max(1));
            assert!(
                blocks(&text).all(|block| block.len() <= BLOCK_BYTES)
                    && blocks(&text).collect::<String>() == text
            );
        }
    }
}
