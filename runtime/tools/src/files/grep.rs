//! Searches the content of one file after another, and keeps note of those that it could not.

use super::{encoding::Encodings, search::MAX_NAMED};
use crate::{ToolContext, ToolError};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};
use troupe_core::{secrets::Masker, text};
use troupe_sandbox::{FileError, Files};

const LINE_BYTES: usize = 400;
const LONGEST_LINE: usize = 64_000_000;
const MAX_CONTEXT: usize = 100;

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

/// One search for a pattern, with the files that it has had to skip so far.
pub struct Grep<'a> {
    context: &'a ToolContext,
    files: &'a Files,
    encodings: Arc<Encodings>,
    matcher: RegexMatcher,
    searcher: Searcher,
    files_only: bool,
    /// An ASCII pattern finds its text in nearly any encoding.
    needs_decoding: bool,
    unreadable: Vec<String>,
    binary: Vec<String>,
    not_utf8: Vec<String>,
}

impl<'a> Grep<'a> {
    /// A pattern that is no regex is taken as plain text, and `notes` says so.
    pub fn new(
        options: &GrepArguments,
        context: &'a ToolContext,
        files: &'a Files,
        notes: &mut Vec<String>,
    ) -> Result<Self, ToolError> {
        let pattern = options.pattern.as_str();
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
            notes.push(format!(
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
        let searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(LONGEST_LINE))
            .before_context(lines_around)
            .after_context(lines_around)
            .build();
        // Learns the workspace's secrets now, so that `known` has them for each file.
        context.secrets().current();
        Ok(Self {
            context,
            files,
            encodings: context.encodings.clone(),
            matcher,
            searcher,
            files_only,
            needs_decoding: !pattern.is_ascii(),
            unreadable: Vec::new(),
            binary: Vec::new(),
            not_utf8: Vec::new(),
        })
    }

    /// Adds what it finds in one file, until `found` holds `most` lines.
    pub fn search(&mut self, path: &Path, found: &mut Vec<String>, most: usize) {
        let shown = self.files.shown(path);
        let file = match self.files.open(path) {
            Ok(file) => file,
            // A link's target is searched under its own name.
            Err(FileError::Io(..)) if !self.files.reach(path).is_symlink() => {
                self.unreadable.push(shown);
                return;
            }
            Err(_) => return,
        };
        self.context.secrets().notice(&self.files.reach(path));
        let mut sink = MatchSink {
            shown: &shown,
            matcher: &self.matcher,
            masker: &self.context.secrets().known(),
            files_only: self.files_only,
            found,
            most,
            matched: false,
            pending: Vec::new(),
            is_binary: false,
        };
        let named = self.encodings.of(&shown);
        let mut is_utf8 = true;
        let searched = if named.is_some() || self.needs_decoding {
            let source = super::encoding::decoding(&file, named);
            let checked = Utf8Check {
                source,
                is_utf8: &mut is_utf8,
            };
            self.searcher
                .search_reader(&self.matcher, checked, &mut sink)
        } else {
            self.searcher.search_file(&self.matcher, &file, &mut sink)
        };
        if searched.is_err() {
            self.unreadable.push(shown);
        } else if sink.is_binary {
            self.binary.push(shown);
        } else if !is_utf8 {
            self.not_utf8.push(shown);
        }
    }

    /// What was not searched, or not wholly. Binary files matter only if nothing was found.
    pub fn skipped(self, found_nothing: bool) -> Vec<String> {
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

/// A reader that clears `is_utf8` if what passes through is not UTF-8.
struct Utf8Check<'a, R> {
    source: R,
    is_utf8: &'a mut bool,
}

impl<R: Read> Read for Utf8Check<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        // A character may lie across two reads.
        let rest_of_one = buffer[..read]
            .iter()
            .take(3)
            .take_while(|byte| **byte & 0xc0 == 0x80);
        let whole = &buffer[rest_of_one.count()..read];
        if str::from_utf8(whole).is_err_and(|error| error.error_len().is_some()) {
            *self.is_utf8 = false;
        }
        Ok(read)
    }
}

/// Gathers one file's lines.
struct MatchSink<'a> {
    shown: &'a str,
    matcher: &'a RegexMatcher,
    masker: &'a Masker,
    files_only: bool,
    found: &'a mut Vec<String>,
    most: usize,
    /// The present group of lines has a match that may be shown.
    matched: bool,
    /// Its lines before that match.
    pending: Vec<String>,
    is_binary: bool,
}

impl MatchSink<'_> {
    /// Adds a line to the present group, and says whether there is room for more.
    fn add(&mut self, mark: char, number: Option<u64>, masked: &str) -> bool {
        let line = around_match(masked.trim_end(), self.matcher);
        let number = number.unwrap_or_default();
        self.pending
            .push(format!("{}{mark}{number}{mark}{line}", self.shown));
        if self.matched {
            self.found.append(&mut self.pending);
        }
        self.found.len() < self.most
    }
}

impl Sink for MatchSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let line = String::from_utf8_lossy(found.bytes());
        let masked = self.masker.mask(&line);
        // A match inside a secret would let it be guessed a character at a time.
        if masked != line && !self.matcher.is_match(masked.as_bytes()).unwrap_or(false) {
            self.matched = false;
            self.pending.clear();
            return Ok(true);
        }
        if self.files_only {
            self.found.push(self.shown.into());
            return Ok(false);
        }
        self.matched = true;
        Ok(self.add(':', found.line_number(), &masked))
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let line = String::from_utf8_lossy(context.bytes());
        Ok(self.add('-', context.line_number(), &self.masker.mask(&line)))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.matched = false;
        self.pending.clear();
        Ok(true)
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
