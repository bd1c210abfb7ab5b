//! Searches the content of files, and keeps note of those that it could not.

use super::{
    encoding::Encodings,
    search::{Limits, MAX_NAMED},
};
use crate::{ToolContext, ToolError};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    cell::LazyCell,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
    sync::Arc,
};
use troupe_core::{secrets::Masker, text};
use troupe_sandbox::{FileError, Files, LastFolder};

const LINE_BYTES: usize = 400;
const LONGEST_LINE: usize = 64_000_000;
const MAX_CONTEXT: usize = 100;
const BLOCK_BYTES: usize = 65_536;
const FILES_TO_A_THREAD: usize = 128;

#[derive(Deserialize, JsonSchema)]
pub struct GrepArguments {
    /// A regex
    pub pattern: String,
    pub path: Option<String>,
    /// A glob of files
    pub include: Option<String>,
    ignore_case: Option<bool>,
    /// Lines around each match
    context: Option<usize>,
    files_only: Option<bool>,
}

/// The files that a search has had to skip.
#[derive(Default)]
pub struct Skipped {
    unreadable: Vec<String>,
    binary: Vec<String>,
    not_utf8: Vec<String>,
}

/// What one thread keeps from file to file.
struct Part {
    searcher: Searcher,
    folder: LastFolder,
    block: Vec<u8>,
    found: Vec<String>,
    skipped: Skipped,
}

/// One search for a pattern.
pub struct Grep<'a> {
    context: &'a ToolContext,
    files: &'a Files,
    encodings: Arc<Encodings>,
    matcher: RegexMatcher,
    searcher: SearcherBuilder,
    files_only: bool,
    /// A script gets each line as it is.
    keeps_lines_whole: bool,
    /// Why the pattern is no regex, if it was taken as plain text.
    pub regex_fault: Option<String>,
    /// An ASCII pattern finds its text in nearly any encoding.
    needs_decoding: bool,
}

impl<'a> Grep<'a> {
    pub fn new(
        options: &GrepArguments,
        context: &'a ToolContext,
        files: &'a Files,
        keeps_lines_whole: bool,
    ) -> Result<Self, ToolError> {
        let pattern = options.pattern.as_str();
        let mut regex_fault = None;
        let mut builder = RegexMatcherBuilder::new();
        builder
            .case_insensitive(options.ignore_case == Some(true))
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'));
        let matcher = builder.build(pattern).or_else(|error| {
            let error = error.to_string();
            let cause = error
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            regex_fault = Some(format!(
                "The pattern is no regex ({cause}), so it was taken as plain text."
            ));
            builder.fixed_strings(true).build(pattern)
        })?;
        let files_only = options.files_only == Some(true);
        let lines_around = if files_only {
            0
        } else {
            options.context.unwrap_or(0).min(MAX_CONTEXT)
        };
        let mut searcher = SearcherBuilder::new();
        searcher
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(LONGEST_LINE))
            .before_context(lines_around)
            .after_context(lines_around);
        // Learns the workspace's secrets now, so that `known` has them for each file.
        context.secrets().current();
        Ok(Self {
            context,
            files,
            encodings: context.encodings.clone(),
            matcher,
            searcher,
            files_only,
            keeps_lines_whole,
            regex_fault,
            needs_decoding: !pattern.is_ascii(),
        })
    }

    /// Adds what it finds in these files, in their order, until `found` reaches the limits. It uses every core.
    pub(super) fn search_all(
        &self,
        paths: &[PathBuf],
        found: &mut Vec<String>,
        skipped: &mut Skipped,
        limits: Limits<'_>,
    ) {
        let found_before = found.len();
        let room = limits.most_found().saturating_sub(found_before);
        let search_part = |paths: &[PathBuf]| {
            let mut part = Part {
                searcher: self.searcher.build(),
                folder: LastFolder::default(),
                block: Vec::with_capacity(BLOCK_BYTES),
                found: Vec::new(),
                skipped: Skipped::default(),
            };
            for path in paths {
                if limits.are_reached(found_before + part.found.len()) {
                    break;
                }
                self.search(path, &mut part, room);
            }
            (part.found, part.skipped)
        };
        let parts: Vec<_> = paths
            .par_chunks(FILES_TO_A_THREAD)
            .map(search_part)
            .collect();
        for (lines, more) in parts {
            found.extend(lines);
            skipped.unreadable.extend(more.unreadable);
            skipped.binary.extend(more.binary);
            skipped.not_utf8.extend(more.not_utf8);
        }
    }

    fn search(&self, path: &Path, part: &mut Part, most: usize) {
        let Part {
            searcher,
            folder,
            block,
            found,
            skipped,
        } = part;
        // Few files are ever named.
        let shown = LazyCell::new(|| self.files.shown(path));
        let content = match self.files.open_next(path, folder) {
            // The size saves the read that would find the end, and the buffer the one for a byte order mark.
            Ok((file, size)) => BufReader::new(file.take(size)),
            // A link's target is searched under its own name.
            Err(FileError::Io(..)) if !self.files.reach(path).is_symlink() => {
                skipped.unreadable.push(shown.clone());
                return;
            }
            Err(_) => return,
        };
        self.context.secrets().notice(&self.files.reach(path));
        let mut sink = MatchSink {
            shown: &|| &shown,
            matcher: &self.matcher,
            files_only: self.files_only,
            keeps_lines_whole: self.keeps_lines_whole,
            found,
            most,
            is_binary: false,
        };
        let named = if self.encodings.is_empty() {
            None
        } else {
            self.encodings.of(&shown)
        };
        block.clear();
        let mut lines = MaskedLines {
            source: BufReader::new(super::encoding::decoding(content, named)),
            masker: &self.context.secrets().known(),
            block: Cursor::new(block),
            has_ended: false,
            is_utf8: (named.is_some() || self.needs_decoding).then_some(true),
        };
        let searched = searcher.search_reader(&self.matcher, &mut lines, &mut sink);
        if searched.is_err() {
            skipped.unreadable.push(shown.clone());
        } else if sink.is_binary {
            skipped.binary.push(shown.clone());
        } else if lines.is_utf8 == Some(false) {
            skipped.not_utf8.push(shown.clone());
        }
    }
}

impl Skipped {
    /// What was not searched, or not wholly. Binary files matter only if nothing was found.
    pub fn describe(self, found_nothing: bool) -> Vec<String> {
        let kinds = [
            (
                "Not searched, being unreadable or having a line over 64 MB",
                &self.unreadable[..],
            ),
            (
                "Not UTF-8, and not named in the user's `encodings` setting",
                &self.not_utf8,
            ),
            (
                "Binary, and so not searched",
                if found_nothing { &self.binary } else { &[] },
            ),
        ];
        let named = kinds.into_iter().filter(|(_, names)| !names.is_empty());
        named
            .map(|(why, names)| format!("{why}: {}.", text::some_of(names, MAX_NAMED)))
            .collect()
    }
}

/// A file's text with its secrets masked. A search of the real text would let them be guessed a character at a time.
struct MaskedLines<'a, R> {
    source: R,
    masker: &'a Masker,
    /// Whole lines.
    block: Cursor<&'a mut Vec<u8>>,
    has_ended: bool,
    /// `None` where that does not matter.
    is_utf8: Option<bool>,
}

impl<R: BufRead> Read for MaskedLines<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() && !self.has_ended {
            self.block.set_position(0);
            let block = &mut **self.block.get_mut();
            block.clear();
            let source = &mut self.source;
            self.has_ended = source.take(BLOCK_BYTES as u64).read_to_end(block)? < BLOCK_BYTES;
            // The search gives up at a NUL, so the rest of that line is not needed.
            if !self.has_ended && !block.contains(&0) {
                source.take(LONGEST_LINE as u64).read_until(b'\n', block)?;
            }
            if let Some(is_utf8) = &mut self.is_utf8 {
                *is_utf8 &= str::from_utf8(block).is_ok();
            }
            self.masker.mask_lines(block);
        }
        self.block.read(buffer)
    }
}

/// Gathers one file's lines.
struct MatchSink<'a> {
    shown: &'a dyn Fn() -> &'a str,
    matcher: &'a RegexMatcher,
    files_only: bool,
    keeps_lines_whole: bool,
    found: &'a mut Vec<String>,
    most: usize,
    is_binary: bool,
}

impl MatchSink<'_> {
    /// Adds a line, and says whether there is room for more.
    fn add(&mut self, mark: char, number: Option<u64>, line: &[u8]) -> bool {
        let line = String::from_utf8_lossy(line);
        let line = if self.keeps_lines_whole {
            line.trim_end_matches(['\r', '\n']).into()
        } else {
            around_match(line.trim_end(), self.matcher)
        };
        let number = number.unwrap_or_default();
        self.found
            .push(format!("{}{mark}{number}{mark}{line}", (self.shown)()));
        self.found.len() < self.most
    }
}

impl Sink for MatchSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.files_only {
            self.found.push((self.shown)().into());
            return Ok(false);
        }
        Ok(self.add(':', found.line_number(), found.bytes()))
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.add('-', context.line_number(), context.bytes()))
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(false)
    }
}

/// A long line is shown from a little before its first match.
fn around_match(line: &str, matcher: &RegexMatcher) -> String {
    if line.len() <= LINE_BYTES {
        return line.into();
    }
    let found = matcher.find(line.as_bytes()).ok().flatten();
    match found.filter(|found| found.end() > LINE_BYTES && found.start() > LINE_BYTES / 4) {
        Some(late) => {
            let start = line.floor_char_boundary(late.start() - LINE_BYTES / 4);
            format!("…{}", text::cut(&line[start..], LINE_BYTES, "…"))
        }
        None => text::cut(line, LINE_BYTES, "…").into_owned(),
    }
}
