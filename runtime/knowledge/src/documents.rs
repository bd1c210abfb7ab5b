//! Reads a document, and cuts it along its structure into passages, each with the windows that are embedded.
//!
//! A passage is what a search returns and what its words are matched against. The model reads less than
//! that at a time, so a passage has a vector for each window, and is as similar as its best one.

use crate::Embedder;
use rustix::process::{Resource, Rlimit, setrlimit};
use std::{
    io::{Read, Write},
    path::Path,
    process::{Command, Stdio},
};
use text_splitter::{ChunkConfig, ChunkSizer, MarkdownSplitter, TextSplitter};
use troupe_core::{
    secrets::{is_env_file, is_key_file},
    text,
};
use troupe_task::OrTrace;

pub const MAX_FILE_BYTES: u64 = 100_000_000;
const MAX_TEXT_BYTES: u64 = 20_000_000;
const PASSAGE_TOKENS: usize = 400;
/// The splitter measures pieces many times, so it is given a long text a block at a time.
const BLOCK_BYTES: usize = 32_000;
/// The first argument of a process that is to extract a document's text.
const EXTRACT: &str = "__extract-text";

/// These and the stems below are in addition to what [`is_key_file`] knows.
const SECRET_EXTENSIONS: &[&str] = &["p12", "pfx", "kdbx", "keystore", "jks"];
const SECRET_STEMS: &[&str] = &[
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "netrc",
    "npmrc",
    "pypirc",
    "pgpass",
    "htpasswd",
];
/// These stems mean secrets only in a file of data, so that `passwords.md` is still read.
const SECRET_DATA_STEMS: &[&str] = &[
    "secret",
    "passwords",
    "git-credentials",
    "vault-token",
    "terraformrc",
];
const DATA_EXTENSIONS: &[&str] = &["", "json", "yaml", "yml", "toml", "ini", "txt", "csv"];
/// HTML and Word are among them, since they are converted to Markdown.
const MARKDOWN_EXTENSIONS: &[&str] = &["md", "markdown", "mdx", "html", "htm", "xhtml", "docx"];
const OTHER_PROSE_EXTENSIONS: &[&str] = &["pdf", "rst", "adoc"];

/// A part of a document, as a search returns it.
pub struct Passage {
    /// The document's title.
    pub title: String,
    pub text: String,
    /// The text again, in parts that the model can read at once.
    pub windows: Vec<String>,
}

fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

/// Whether a file's name says that it holds secrets.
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
    let extension = extension(path);
    let is_data = DATA_EXTENSIONS.contains(&extension.as_str());
    // A document such as `secrets.md` is about them.
    let is_prose = MARKDOWN_EXTENSIONS.contains(&extension.as_str())
        || OTHER_PROSE_EXTENSIONS.contains(&extension.as_str());
    is_env_file(&name)
        || (is_key_file(&name) && !is_prose)
        || SECRET_EXTENSIONS.contains(&extension.as_str())
        || SECRET_STEMS.contains(&stem)
        || (is_data && SECRET_DATA_STEMS.contains(&stem))
}

/// Extracts a document's text and exits, if this process was started for that. Call it first in `main`.
///
/// The parsers of PDF, Word and HTML can panic, loop or overflow their stack on a bad file, so each runs
/// in a process of its own, with limits.
pub fn run_extractor_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != EXTRACT) {
        return;
    }
    let Some(path) = arguments.next() else {
        return;
    };
    limit_resources();
    let extracted = parse(Path::new(&path));
    let (Ok(output) | Err(output)) = &extracted;
    // The parsers print on standard output themselves.
    std::io::stderr().write_all(output.as_bytes()).ok();
    std::process::exit(extracted.is_err().into());
}

fn limit_resources() {
    for (resource, limit) in [
        (Resource::Cpu, 120),
        (Resource::Data, 4 << 30),
        (Resource::Core, 0),
    ] {
        let limit = Rlimit {
            current: Some(limit),
            maximum: Some(limit),
        };
        setrlimit(resource, limit).ok();
    }
}

/// The text of a PDF, or a Word or HTML file as Markdown. Only the extractor's process runs this.
fn parse(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    if extension(path) == "pdf" {
        return pdf_extract::extract_text_from_mem(&bytes).map_err(|error| error.to_string());
    }
    if extension(path) == "docx" {
        return crate::docx::to_markdown(&bytes);
    }
    let converter = htmd::HtmlToMarkdown::builder()
        .skip_tags(vec![
            "script", "style", "noscript", "svg", "template", "nav",
        ])
        .build();
    converter
        .convert(&decode(bytes)?)
        .map_err(|error| error.to_string())
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    // A BOM may say that it is UTF-16.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text::normalised(&text)),
        _ => Err(
            "it is not UTF-8 or UTF-16 text, HTML, PDF or .docx; if it is text, save it as UTF-8"
                .into(),
        ),
    }
}

/// Has a process of its own extract the text of a PDF, a Word or an HTML file.
fn extract(path: &Path) -> Result<String, String> {
    let mut child = Command::new("/proc/self/exe")
        .arg(EXTRACT)
        .arg(path)
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| error.to_string())?;
    let mut output = Vec::new();
    if let Some(stream) = child.stderr.take() {
        stream
            .take(MAX_TEXT_BYTES + 1)
            .read_to_end(&mut output)
            .or_trace("reading the extractor's output");
    }
    let status = child.wait().or_trace("waiting for the extractor");
    if output.len() as u64 > MAX_TEXT_BYTES {
        return Err("its text is over the limit of 20 MB".into());
    }
    let text = String::from_utf8_lossy(&output);
    match status.and_then(|status| status.code()) {
        Some(0) if text.trim().is_empty() => {
            Err("it holds no text; a scanned document needs OCR first".into())
        }
        Some(0) => Ok(text.replace('\0', "")),
        Some(1) => Err(text::one_line(&text, 200)),
        _ => Err("it is malformed, or too large to read".into()),
    }
}

/// A document's text, or why it has none.
pub fn read(path: &Path, bytes: Vec<u8>) -> Result<String, String> {
    let text = if ["pdf", "docx", "html", "htm", "xhtml"].contains(&extension(path).as_str()) {
        extract(path)?
    } else if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err("it is over 20 MB, the limit for text".into());
    } else {
        decode(bytes)?
    };
    if text.contains("PRIVATE KEY-----") {
        return Err("it holds a private key".into());
    }
    Ok(text)
}

/// Measures text for the splitter, in the model's tokens.
struct Sizer<'a>(&'a Embedder);

impl ChunkSizer for Sizer<'_> {
    fn size(&self, chunk: &str) -> usize {
        self.0.tokens(chunk)
    }
}

/// Cuts a text into blocks of at most [`BLOCK_BYTES`].
fn blocks(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (block, later) = rest.split_at(first_block_end(rest));
        rest = later;
        Some(block)
    })
}

/// Where to end a block: at the strongest break in its second half, if the text needs cutting.
fn first_block_end(text: &str) -> usize {
    if text.len() <= BLOCK_BYTES {
        return text.len();
    }
    let most = text::head(text, BLOCK_BYTES);
    ["\n#", "\n\n", "\n", " "]
        .into_iter()
        .find_map(|mark| most.rfind(mark).filter(|at| *at > BLOCK_BYTES / 2))
        .unwrap_or(most.len())
}

/// Cuts a text along its structure into parts of at most `tokens`.
fn split(text: &str, tokens: usize, is_markdown: bool, embedder: &Embedder) -> Vec<String> {
    if text.len() <= 8 * tokens && embedder.tokens(text) <= tokens {
        let whole = text.trim();
        if whole.is_empty() {
            return Vec::new();
        }
        return vec![whole.to_owned()];
    }
    let config = ChunkConfig::new(tokens).with_sizer(Sizer(embedder));
    if is_markdown {
        MarkdownSplitter::new(config)
            .chunks(text)
            .map(str::to_owned)
            .collect()
    } else {
        TextSplitter::new(config)
            .chunks(text)
            .map(str::to_owned)
            .collect()
    }
}

/// A Markdown document's first heading, or else the file's name.
fn title_of(path: &Path, text: &str, is_markdown: bool) -> String {
    if is_markdown
        && let Some(heading) = text
            .lines()
            .take(50)
            .find_map(|line| line.strip_prefix("# "))
    {
        return text::one_line(heading, 100);
    }
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

/// Cuts the text of the document at `path` into passages.
pub fn passages(path: &Path, text: &str, embedder: &Embedder) -> Vec<Passage> {
    let is_markdown = MARKDOWN_EXTENSIONS.contains(&extension(path).as_str());
    let title = title_of(path, text, is_markdown);
    // The model adds a token at each end.
    let window_tokens = (embedder.max_tokens - 2).min(PASSAGE_TOKENS);
    let mut passages = Vec::new();
    for block in blocks(text) {
        for text in split(block, PASSAGE_TOKENS, is_markdown, embedder) {
            let windows = split(&text, window_tokens, is_markdown, embedder);
            if !windows.is_empty() {
                passages.push(Passage {
                    title: title.clone(),
                    text,
                    windows,
                });
            }
        }
    }
    passages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_of_keys_and_tokens_are_secret() {
        for name in [
            "service-account.json",
            "credentials.xml",
            "secrets.py",
            "ci.npmrc",
            "server.PEM",
            ".git-credentials",
        ] {
            assert!(is_secret(Path::new(name)), "{name}");
        }
    }

    #[test]
    fn a_document_about_secrets_is_not_secret() {
        for name in ["secrets.md", "credentials.pdf", "git-credentials.html"] {
            assert!(!is_secret(Path::new(name)), "{name}");
        }
    }

    /// Texts of about three blocks each.
    fn long_texts() -> Vec<String> {
        let mut texts = Vec::new();
        for piece in troupe_mangle::mangled(&["# 标题\n\nSome words.\n", "没有空格的长句子"], 100)
        {
            texts.push(piece.repeat(3 * BLOCK_BYTES / piece.len().max(1)));
        }
        texts
    }

    #[test]
    fn blocks_are_bounded() {
        for text in long_texts() {
            assert!(blocks(&text).all(|block| block.len() <= BLOCK_BYTES));
        }
    }

    #[test]
    fn blocks_lose_nothing() {
        for text in long_texts() {
            assert_eq!(blocks(&text).collect::<String>(), text);
        }
    }
}
