//! The calls for a reply's blocks of code: which file each is for, and what it changes there.

use super::{
    definitions,
    fences::{Block, Kind},
    request,
};
use crate::{
    Site,
    files::{
        edit::{self, loose},
        encoding::Storage,
        patch::{self, Action},
        syntax,
    },
};
use serde_json::json;
use std::io::Read;
use troupe_core::{model::ToolCall, session::Blocks, text};
use troupe_sandbox::Files;

/// No small model was shown a larger file whole.
const MAX_BYTES: u64 = 500_000;
const WHOLE_FUNCTION: &str = "Nothing was saved, because your code could not be placed. Give the \
whole corrected function, with nothing left out, in one code block.";

/// A file as the model has seen it, and as the blocks so far leave it.
struct Source {
    path: String,
    before: Option<String>,
    after: String,
}

struct Editor<'a> {
    prompt: &'a str,
    files: &'a Files,
    sources: Vec<Source>,
    /// Files that the model wrote code for without having seen them.
    unread: Vec<String>,
    /// A change could not be made, so none of the reply's is.
    has_unplaced: bool,
    has_fragments: bool,
}

pub fn calls(
    blocks: &[&Block],
    prompt: &str,
    awaits_fix: bool,
    site: &Site,
    files: &Files,
) -> Blocks {
    if blocks.is_empty() {
        return Blocks::Calls(Vec::new());
    }
    let sources = site.seen_paths().into_iter().filter_map(|path| {
        let text = read(&path, site, files)?;
        let before = Some(text.clone());
        Some(Source {
            path,
            before,
            after: text,
        })
    });
    let mut editor = Editor {
        prompt,
        files,
        sources: sources.collect(),
        unread: Vec::new(),
        has_unplaced: false,
        has_fragments: false,
    };
    // Asked to make a test pass, a small model readily rewrites the test.
    let is_open = |path: &str| !awaits_fix || !is_test(path) || prompt.contains(path);
    let fragments: Vec<&Block> = blocks
        .iter()
        .copied()
        .filter(|block| !editor.place(block))
        .collect();
    editor.sources.retain(|source| is_open(&source.path));
    editor.unread.retain(|path| is_open(path));
    if !editor.has_changes() {
        editor.place_fragments(&fragments);
    }
    let mut calls: Vec<ToolCall> = editor.sources.iter().filter_map(Source::call).collect();
    if editor.has_unplaced {
        calls.clear();
    }
    let read = |path: &String| ToolCall::unnamed("read_file", &json!({ "path": path }));
    if calls.is_empty() {
        editor.unread.dedup();
        calls.extend(editor.unread.iter().map(read));
    }
    if calls.is_empty() && editor.has_unplaced {
        Blocks::Unusable(WHOLE_FUNCTION.into())
    } else if calls.is_empty() && editor.has_fragments && !editor.sources.is_empty() {
        Blocks::Fragments(WHOLE_FUNCTION.into())
    } else {
        Blocks::Calls(calls)
    }
}

fn is_test(path: &str) -> bool {
    let mut words = path.split(['/', '_', '.', '-']);
    words.any(|word| ["test", "tests", "spec", "conftest"].contains(&word))
}

fn read(path: &str, site: &Site, files: &Files) -> Option<String> {
    let file = files.open(&files.locate(path, false).ok()?.path).ok()?;
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).ok()? as u64 > MAX_BYTES {
        return None;
    }
    let storage = Storage::of(&bytes, site.encodings().of(path));
    Some(text::tidy(&storage.decode(path, &bytes).ok()?))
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

impl Editor<'_> {
    fn has_changes(&self) -> bool {
        self.sources
            .iter()
            .any(|source| source.before.as_ref() != Some(&source.after))
    }

    /// Says whether the block is dealt with. One that is not may still be a fragment.
    fn place(&mut self, block: &Block) -> bool {
        let pairs = search_and_replace(&block.text);
        if block.kind == Kind::Diff && pairs.is_empty() {
            self.place_diff(block);
            return true;
        }
        let path = block.path.as_deref();
        for (old, new) in &pairs {
            self.has_unplaced |= !self.replace(path, old, new);
        }
        match path {
            _ if !pairs.is_empty() => true,
            Some(path) => self.place_in(path, &block.text),
            None => self.place_by_name(&block.text),
        }
    }

    fn place_diff(&mut self, block: &Block) {
        let files = patch::parse(&block.text).unwrap_or_default();
        self.has_unplaced |= files.is_empty();
        for file in files {
            let path = Some(&*file.path)
                .filter(|path| !path.is_empty())
                .or(block.path.as_deref());
            match (file.action, path) {
                (Action::Add(content), Some(path)) => {
                    self.has_unplaced |= !self.place_in(path, &content)
                }
                (Action::Update { hunks, .. }, _) => {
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
        if let (Some(path), None) = (path, named) {
            self.unread.push(path.into());
            return false;
        }
        let sources = self.sources.iter_mut().enumerate();
        let sources = sources.filter(|(n, _)| named.is_none_or(|named| named == *n));
        let mut fits = sources.filter_map(|(_, source)| {
            let edited = edit::replace(&source.after, old, new, false).ok()?;
            Some((source, edited.text))
        });
        let (Some((source, text)), None) = (fits.next(), fits.next()) else {
            return false;
        };
        source.after = text;
        true
    }

    fn source_of(&self, path: &str) -> Option<usize> {
        let path = path.trim_start_matches("./");
        let exact = self.sources.iter().position(|source| source.path == path);
        let is_named = |source: &Source| std::path::Path::new(&source.path).ends_with(path);
        exact.or_else(|| self.sources.iter().position(is_named))
    }

    fn place_in(&mut self, path: &str, code: &str) -> bool {
        let Some(n) = self.source_of(path) else {
            return self.place_in_unseen(path, code);
        };
        let source = &mut self.sources[n];
        if has_elision(code, &source.after) {
            self.has_unplaced = true;
            return true;
        }
        let merged = definitions::merge(&source.path, &source.after, code, |_| true);
        let kept = source
            .after
            .lines()
            .filter(|line| code.contains(line.trim()))
            .count();
        let lines = source.after.lines().count();
        // The model may have been shown only the first page.
        let last_line = source.after.trim_end().lines().last().unwrap_or_default();
        let reaches_end = code.lines().count() >= lines || code.trim_end().ends_with(last_line);
        let is_whole = reaches_end
            && code.lines().count() * 10 >= lines * 8
            && (kept * 2 >= lines || lines <= 5);
        match merged {
            Some(merged) => source.after = merged,
            None if is_whole && !is_quotation(code, &source.after) => source.after = code.into(),
            None => return false,
        }
        true
    }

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
            self.sources.push(Source {
                path: path.into(),
                before: None,
                after,
            });
        }
        true
    }

    fn place_by_name(&mut self, code: &str) -> bool {
        if self.merge_anywhere(code) {
            return true;
        }
        let languages = ["a.py", "a.rs", "a.ts", "a.go"]
            .into_iter()
            .filter_map(syntax::language);
        let names: Vec<String> = languages
            .flat_map(|language| definitions::names(&language, code))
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
            let Some(merged) = definitions::merge(&source.path, &source.after, code, is_asked_for)
            else {
                continue;
            };
            // A reply often shows the old code again after the new, to explain it.
            let original = source.before.as_deref().unwrap_or_default();
            let is_old = definitions::merge(&source.path, original, code, |_| false).as_deref()
                == Some(original);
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
        let words = self
            .prompt
            .split(|c: char| !c.is_ascii_alphanumeric() && !"_-./".contains(c));
        let mut paths = words
            .map(|word| word.trim_end_matches('.'))
            .filter(|word| super::fences::is_path(word));
        let (Some(path), None, true) = (paths.next(), paths.next(), self.sources.is_empty()) else {
            return false;
        };
        self.place_in_unseen(path, code)
    }

    /// A wrong line followed by the right one is an edit. A quotation alone is nothing.
    fn place_fragments(&mut self, fragments: &[&Block]) {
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

fn is_quotation(fragment: &str, file: &str) -> bool {
    !loose::find(file, fragment).is_empty()
}

impl Source {
    fn call(&self) -> Option<ToolCall> {
        let Some(before) = self.before.as_ref().filter(|before| !before.is_empty()) else {
            let arguments = json!({"path": self.path, "content": self.after});
            return (!self.after.is_empty()).then(|| ToolCall::unnamed("write_file", &arguments));
        };
        let (old, new) = difference(before, &self.after)?;
        let arguments = json!({"path": self.path, "old": old, "new": new});
        Some(ToolCall::unnamed("edit_file", &arguments))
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
