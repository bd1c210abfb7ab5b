//! The calls for a reply's blocks of code: which file each is for, and what it changes there.

use super::{
    fences::{BlockKind, CodeBlock, is_path},
    merge::merge,
    only, outline, request,
};
use crate::{
    ToolContext,
    files::{
        edit::{self, loose},
        encoding::FileEncoding,
        patch::{self, PatchAction},
        syntax,
    },
};
use serde_json::json;
use std::io::Read;
use troupe_core::{
    model::ToolCall,
    session::Blocks,
    text,
    tool::names::{EDIT_FILE, READ_FILE, WRITE_FILE},
};
use troupe_sandbox::Files;

/// No small model was shown a larger file whole.
const MAX_BYTES: u64 = 500_000;
const WHOLE_FUNCTION: &str = "Nothing was saved, because your code could not be placed. Give the \
whole corrected function, with nothing left out, in one code block.";

/// A file as the model has seen it, and as the blocks so far leave it.
struct SourceFile {
    path: String,
    /// `None` for a new file.
    before: Option<String>,
    after: String,
}

/// Finds the file and the place for each block of a reply, and makes the change in memory.
struct BlockPlacer<'a> {
    prompt: &'a str,
    files: &'a Files,
    sources: Vec<SourceFile>,
    /// Files that the model wrote code for without having seen them.
    unread: Vec<String>,
    /// A change could not be made, so none of the reply's is.
    has_unplaced: bool,
    /// Some code fits nowhere, and may be only an example.
    has_fragments: bool,
}

/// The edits that `blocks` ask for, or else the reads that must come first.
pub fn calls(
    blocks: &[&CodeBlock],
    prompt: &str,
    awaits_fix: bool,
    context: &ToolContext,
    files: &Files,
) -> Blocks {
    if blocks.is_empty() {
        return Blocks::Calls(Vec::new());
    }
    let sources = context.session.seen_paths().into_iter().filter_map(|path| {
        let text = read(&path, context, files)?;
        let before = Some(text.clone());
        Some(SourceFile {
            path,
            before,
            after: text,
        })
    });
    let mut placer = BlockPlacer {
        prompt,
        files,
        sources: sources.collect(),
        unread: Vec::new(),
        has_unplaced: false,
        has_fragments: false,
    };
    // Asked to make a test pass, a small model readily rewrites the test.
    let is_open = |path: &str| !awaits_fix || !is_test(path) || prompt.contains(path);
    let mut fragments: Vec<&CodeBlock> = Vec::new();
    for &block in blocks {
        if !placer.place(block) {
            fragments.push(block);
        }
    }
    placer.sources.retain(|source| is_open(&source.path));
    placer.unread.retain(|path| is_open(path));
    if !placer.has_changes() {
        placer.place_fragments(&fragments);
    }
    placer.finish()
}

fn is_test(path: &str) -> bool {
    let mut words = path.split(['/', '_', '.', '-']);
    words.any(|word| ["test", "tests", "spec", "conftest"].contains(&word))
}

fn read(path: &str, context: &ToolContext, files: &Files) -> Option<String> {
    let file = files.open(&files.locate(path, false).ok()?.path).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).ok()?;
    if bytes.len() as u64 > MAX_BYTES {
        return None;
    }
    let encoding = FileEncoding::of(&bytes, context.encodings.of(path));
    Some(text::tidy(&encoding.decode(path, &bytes).ok()?))
}

/// Whether the block has a line that stands for code which it leaves out.
fn has_elision(block: &str, file: &str) -> bool {
    const WORDS: &[&str] = &[
        "...",
        "…",
        "rest of",
        "unchanged",
        "existing code",
        "same as before",
        "其余",
        "不变",
        "省略",
    ];
    block.lines().map(str::trim).any(|line| {
        let is_comment = ["#", "//", "/*", "<!--"]
            .iter()
            .any(|mark| line.starts_with(mark));
        let lower = line.to_lowercase();
        (line == "..." || is_comment && WORDS.iter().any(|word| lower.contains(word)))
            && !file.contains(line)
    })
}

/// The pairs of a block in the form `<<<<<<< SEARCH`, `=======`, `>>>>>>> REPLACE`.
fn search_and_replace(block: &str) -> Vec<(String, String)> {
    let pair = |part: &str| {
        let (old, rest) = part.split_once("=======\n")?;
        let (new, _) = rest.split_once(">>>>>>>")?;
        Some((old.to_owned(), new.to_owned()))
    };
    block
        .split("<<<<<<< SEARCH\n")
        .skip(1)
        .filter_map(pair)
        .collect()
}

impl BlockPlacer<'_> {
    fn finish(mut self) -> Blocks {
        if !self.has_unplaced {
            let edits: Vec<ToolCall> = self.sources.iter().filter_map(SourceFile::call).collect();
            if !edits.is_empty() {
                return Blocks::Calls(edits);
            }
        }
        if !self.unread.is_empty() {
            self.unread.dedup();
            let read = |path: &String| ToolCall::unnamed(READ_FILE, &json!({ "path": path }));
            return Blocks::Calls(self.unread.iter().map(read).collect());
        }
        if self.has_unplaced {
            Blocks::Unusable(WHOLE_FUNCTION.into())
        } else if self.has_fragments && !self.sources.is_empty() {
            Blocks::Fragments(WHOLE_FUNCTION.into())
        } else {
            Blocks::Calls(Vec::new())
        }
    }

    fn has_changes(&self) -> bool {
        self.sources
            .iter()
            .any(|source| source.before.as_ref() != Some(&source.after))
    }

    /// Says whether the block is dealt with. One that is not may still be a fragment.
    fn place(&mut self, block: &CodeBlock) -> bool {
        let pairs = search_and_replace(&block.text);
        if block.kind == BlockKind::Diff && pairs.is_empty() {
            self.place_diff(block);
            return true;
        }
        let path = block.path.as_deref();
        for (old, new) in &pairs {
            self.has_unplaced |= !self.replace(path, old, new);
        }
        if !pairs.is_empty() {
            return true;
        }
        match path {
            Some(path) => self.place_in(path, &block.text),
            None => self.place_by_name(&block.text),
        }
    }

    fn place_diff(&mut self, block: &CodeBlock) {
        let files = patch::parse(&block.text).unwrap_or_default();
        self.has_unplaced |= files.is_empty();
        for file in files {
            let path = if file.path.is_empty() {
                block.path.as_deref()
            } else {
                Some(file.path.as_str())
            };
            match (file.action, path) {
                (PatchAction::Add(content), Some(path)) => {
                    self.has_unplaced |= !self.place_in(path, &content)
                }
                (PatchAction::Update { hunks, .. }, _) => {
                    for hunk in hunks {
                        self.has_unplaced |= !self.replace(path, &hunk.old, &hunk.new);
                    }
                }
                _ => self.has_unplaced = true,
            }
        }
    }

    /// Makes an edit in the file that is named, or else in the only one that it fits.
    fn replace(&mut self, path: Option<&str>, old: &str, new: &str) -> bool {
        let named = path.and_then(|path| self.source_of(path));
        if let Some(path) = path
            && named.is_none()
        {
            self.unread.push(path.into());
            return false;
        }
        let sources = self.sources.iter_mut().enumerate();
        let sources = sources.filter(|(n, _)| named.is_none_or(|named| named == *n));
        let fits = sources.filter_map(|(_, source)| {
            let edited = edit::replace(&source.after, old, new, false).ok()?;
            Some((source, edited.text))
        });
        let Some((source, text)) = only(fits) else {
            return false;
        };
        source.after = text;
        true
    }

    fn source_of(&self, path: &str) -> Option<usize> {
        let path = path.trim_start_matches("./");
        let exact = self.sources.iter().position(|source| source.path == path);
        let is_named = |source: &SourceFile| std::path::Path::new(&source.path).ends_with(path);
        exact.or_else(|| self.sources.iter().position(is_named))
    }

    /// Merges code into the named file, or replaces the file if the code is all of it.
    fn place_in(&mut self, path: &str, code: &str) -> bool {
        let Some(n) = self.source_of(path) else {
            return self.place_in_unseen(path, code);
        };
        let source = &mut self.sources[n];
        if has_elision(code, &source.after) {
            self.has_unplaced = true;
            return true;
        }
        if let Some(merged) = merge(&source.path, &source.after, code, |_| true) {
            source.after = merged;
        } else if is_whole_file(code, &source.after) && !is_quotation(code, &source.after) {
            source.after = code.into();
        } else {
            return false;
        }
        true
    }

    /// Code for a file that the model has not seen: one to read first, a wrong name, or a new file.
    fn place_in_unseen(&mut self, path: &str, code: &str) -> bool {
        let exists = self
            .files
            .locate(path, false)
            .is_ok_and(|place| self.files.reach(&place.path).exists());
        if exists {
            self.unread.push(path.into());
        } else if self.prompt.contains(path) || !self.merge_anywhere(code) {
            // A module's name, as in `os.path`, has the shape of a file's.
            if !self.prompt.contains(path) && code.contains(path) {
                return false;
            }
            let after = code.into();
            self.sources.push(SourceFile {
                path: path.into(),
                before: None,
                after,
            });
        }
        true
    }

    /// Finds the file for code that names none, by what the code defines.
    fn place_by_name(&mut self, code: &str) -> bool {
        if self.merge_anywhere(code) {
            return true;
        }
        let languages = ["a.py", "a.rs", "a.ts", "a.go"]
            .into_iter()
            .filter_map(syntax::language);
        let names: Vec<String> = languages
            .flat_map(|language| outline::names(&language, code))
            .collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let owners = request::defining(&names, self.files).into_iter();
        let owners: Vec<String> = owners
            .filter(|path| self.source_of(path).is_none())
            .collect();
        let has_owner = !owners.is_empty();
        self.unread.extend(owners);
        has_owner || self.create_named(code)
    }

    /// Merges into the first file that has the block's definitions, those that the prompt names first.
    fn merge_anywhere(&mut self, code: &str) -> bool {
        let prompt = self.prompt;
        self.sources
            .sort_by_key(|source| !prompt.contains(&source.path));
        for source in &mut self.sources {
            let is_asked_for = |name: &str| prompt.contains(&source.path) && prompt.contains(name);
            let Some(merged) = merge(&source.path, &source.after, code, is_asked_for) else {
                continue;
            };
            // A reply often shows the old code again after the new, to explain it.
            let original = source.before.as_deref().unwrap_or_default();
            let is_old =
                merge(&source.path, original, code, |_| false).as_deref() == Some(original);
            if has_elision(code, &source.after) {
                self.has_unplaced = true;
            } else if !is_old {
                source.after = merged;
            }
            return true;
        }
        false
    }

    /// Takes a block for the one file that the prompt names and that does not exist.
    fn create_named(&mut self, code: &str) -> bool {
        if !self.sources.is_empty() {
            return false;
        }
        let words = self
            .prompt
            .split(|c: char| !c.is_ascii_alphanumeric() && !"_-./".contains(c));
        let paths = words
            .map(|word| word.trim_end_matches('.'))
            .filter(|word| is_path(word));
        let Some(path) = only(paths) else {
            return false;
        };
        self.place_in_unseen(path, code)
    }

    /// A wrong line followed by the right one is an edit. A quotation alone is nothing.
    fn place_fragments(&mut self, fragments: &[&CodeBlock]) {
        let mut quoted: Option<&str> = None;
        for fragment in fragments.iter().map(|block| block.text.as_str()) {
            if self
                .sources
                .iter()
                .any(|source| is_quotation(fragment, &source.after))
            {
                quoted = Some(fragment);
                continue;
            }
            let is_like = |old: &&str| strsim::sorensen_dice(old, fragment) >= 0.5;
            let old = quoted
                .take()
                .filter(is_like)
                .filter(|old| !has_elision(fragment, old));
            let is_placed = old.is_some_and(|old| {
                self.replace(None, &format!("\n{old}"), &format!("\n{fragment}"))
            });
            self.has_fragments |= !is_placed;
        }
    }
}

/// Whether `code` is a new version of all of `file`, and not of a part.
fn is_whole_file(code: &str, file: &str) -> bool {
    let file_lines = file.lines().count();
    let code_lines = code.lines().count();
    let kept = file
        .lines()
        .filter(|line| code.contains(line.trim()))
        .count();
    // The model may have been shown only the first page.
    let last_line = file.trim_end().lines().last().unwrap_or_default();
    let reaches_end = code_lines >= file_lines || code.trim_end().ends_with(last_line);
    reaches_end && code_lines * 10 >= file_lines * 8 && (kept * 2 >= file_lines || file_lines <= 5)
}

fn is_quotation(fragment: &str, file: &str) -> bool {
    !loose::find(file, fragment).is_empty()
}

impl SourceFile {
    fn call(&self) -> Option<ToolCall> {
        let Some(before) = self.before.as_ref().filter(|before| !before.is_empty()) else {
            let arguments = json!({"path": self.path, "content": self.after});
            return (!self.after.is_empty()).then(|| ToolCall::unnamed(WRITE_FILE, &arguments));
        };
        let (old, new) = difference(before, &self.after)?;
        let arguments = json!({"path": self.path, "old": old, "new": new});
        Some(ToolCall::unnamed(EDIT_FILE, &arguments))
    }
}

/// The lines that differ, with as many around them as make both unique, so that the edit can be reversed.
fn difference(before: &str, after: &str) -> Option<(String, String)> {
    if before == after {
        return None;
    }
    let old: Vec<&str> = before.split_inclusive('\n').collect();
    let new: Vec<&str> = after.split_inclusive('\n').collect();
    let mut lead = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let ends = old[lead..].iter().rev().zip(new[lead..].iter().rev());
    let mut trail = ends.take_while(|(a, b)| a == b).count();
    let mut step = 1;
    loop {
        let part = old[lead..old.len() - trail].concat();
        let changed = new[lead..new.len() - trail].concat();
        let is_unique =
            |part: &str, text: &str| !part.is_empty() && text.find(part) == text.rfind(part);
        if lead + trail == 0 || is_unique(&part, before) && is_unique(&changed, after) {
            return Some((part, changed));
        }
        lead = lead.saturating_sub(step);
        trail = trail.saturating_sub(step);
        step *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_edit_for_any_two_texts_turns_one_into_the_other() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = || -> String {
                (0..random.usize(1..12))
                    .map(|_| ["a\n", "汉\n", "\n", "a"][random.usize(..4)])
                    .collect()
            };
            let before = text();
            let after = text();
            if let Some((old, new)) = difference(&before, &after) {
                assert_eq!(
                    edit::replace(&before, &old, &new, false).unwrap().text,
                    after,
                    "seed {seed}"
                );
            }
        }
    }
}
