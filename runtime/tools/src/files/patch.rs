//! Reads a patch, in OpenAI's format or as a unified diff, and applies its hunks to a text.

use super::edit::{self, Replacement, loose};
use std::ops::Range;
use troupe_core::text;

/// The part of a patch that is about one file.
#[derive(Debug, PartialEq)]
pub struct FilePatch {
    /// Empty in a diff that names no file.
    pub path: String,
    pub action: PatchAction,
}

/// What a patch does to a file.
#[derive(Debug, PartialEq)]
pub enum PatchAction {
    Add(String),
    Delete,
    Update {
        move_to: Option<String>,
        hunks: Vec<Hunk>,
    },
}

/// A run of lines, before and after the patch, with the context lines in both.
#[derive(Debug, Default, PartialEq)]
pub struct Hunk {
    /// Lines that come somewhere before it, such as a class and then a method.
    anchors: Vec<String>,
    /// Where a unified diff says that it starts.
    line: Option<usize>,
    pub old: String,
    pub new: String,
    at_end: bool,
}

impl Hunk {
    fn is_empty(&self) -> bool {
        self.old.is_empty() && self.new.is_empty()
    }
}

fn update(path: &str) -> FilePatch {
    FilePatch {
        path: path.trim().into(),
        action: PatchAction::Update {
            move_to: None,
            hunks: Vec::new(),
        },
    }
}

/// The file that a pair of `---` and `+++` lines opens.
fn unified_header(old: &str, new: &str) -> Option<FilePatch> {
    let name = |line: &'_ str, marker, side| {
        let name = line.strip_prefix(marker)?.split('\t').next()?.trim();
        Some(name.strip_prefix(side).unwrap_or(name).to_owned())
    };
    let old = name(old, "--- ", "a/")?;
    let new = name(new, "+++ ", "b/")?;
    Some(match (old.as_str(), new.as_str()) {
        ("/dev/null", _) => FilePatch {
            path: new,
            action: PatchAction::Add(String::new()),
        },
        (_, "/dev/null") => FilePatch {
            path: old,
            action: PatchAction::Delete,
        },
        _ => update(&new),
    })
}

/// The file that a line such as `*** Add File: PATH` opens.
fn starred_header(line: &str) -> Option<FilePatch> {
    if let Some(path) = line.strip_prefix("*** Update File:") {
        return Some(update(path));
    }
    let (path, action) = match line.strip_prefix("*** Add File:") {
        Some(path) => (path, PatchAction::Add(String::new())),
        None => (line.strip_prefix("*** Delete File:")?, PatchAction::Delete),
    };
    let path = path.trim().to_owned();
    Some(FilePatch { path, action })
}

fn is_git_header(line: &str) -> bool {
    let starts = [
        "diff --git ",
        "index ",
        "new file mode",
        "deleted file mode",
    ];
    starts.iter().any(|start| line.starts_with(start))
}

/// The files of a patch. An error says what is wrong, and on which line.
pub fn parse(patch: &str) -> Result<Vec<FilePatch>, String> {
    let patch = text::tidy(patch);
    let patch = patch.trim_start_matches('\n').trim_end_matches('\n');
    let is_unified = !patch.lines().any(|line| line.starts_with("*** "));
    if patch.contains("*** Begin Patch") && !patch.contains("*** End Patch") {
        return Err("it has no `*** End Patch`, so it may have been cut short".into());
    }
    let mut files: Vec<FilePatch> = Vec::new();
    let mut lines = patch.lines().zip(1..).peekable();
    while let Some((line, number)) = lines.next() {
        let is_envelope = matches!(line.trim(), "*** Begin Patch" | "*** End Patch");
        if is_envelope || is_unified && is_git_header(line) {
            continue;
        }
        let following = lines.peek().map_or("", |(next, _)| next);
        if let Some(opened) = starred_header(line) {
            files.push(opened);
        } else if is_unified && let Some(file) = unified_header(line, following) {
            files.push(file);
            lines.next();
        } else {
            if files.is_empty() && is_unified {
                files.push(update(""));
            }
            let is_read = files
                .last_mut()
                .is_some_and(|file| read_line(line, &mut file.action));
            if !is_read {
                let line = text::one_line(line, 80);
                return Err(format!(
                    "line {number}, `{line}`, is neither a `*** Update File: PATH` header nor a \
                     line that starts with a space, `-`, `+` or `@@`"
                ));
            }
        }
    }
    for file in &mut files {
        if let PatchAction::Update { hunks, .. } = &mut file.action {
            hunks.retain(|hunk| !hunk.is_empty());
        }
    }
    if files.is_empty() {
        return Err("it names no file".into());
    }
    Ok(files)
}

/// Adds a line to the file's action, and says whether it can be a part of that.
fn read_line(line: &str, action: &mut PatchAction) -> bool {
    match action {
        PatchAction::Delete => line.is_empty() || line.starts_with(['-', '@', '\\']),
        PatchAction::Add(content) => {
            if line.starts_with("\\ No newline") {
                content.pop();
            } else if line.is_empty() {
                content.push('\n');
            } else if let Some(added) = line.strip_prefix('+') {
                content.extend([added, "\n"]);
            } else {
                return line.starts_with("@@");
            }
            true
        }
        PatchAction::Update { move_to, hunks } => {
            if let Some(path) = line.strip_prefix("*** Move to:") {
                *move_to = Some(path.trim().into());
                return true;
            }
            if hunks
                .last()
                .is_none_or(|last| line.starts_with("@@") && !last.is_empty())
            {
                hunks.push(Hunk::default());
            }
            hunks
                .last_mut()
                .is_some_and(|hunk| read_hunk_line(line, hunk))
        }
    }
}

fn read_hunk_line(line: &str, hunk: &mut Hunk) -> bool {
    if let Some(header) = line.strip_prefix("@@") {
        let header = header.trim();
        let numbers = header.strip_prefix('-').filter(|rest| rest.contains("@@"));
        match numbers.and_then(|numbers| numbers.split([',', ' ']).next()?.parse().ok()) {
            Some(number) => hunk.line = Some(number),
            None if header.trim_matches(['@', '.', ' ']).is_empty() => {}
            None => hunk.anchors.push(header.trim_end_matches("@@").into()),
        }
        return true;
    }
    if !line.starts_with(' ') && line.trim() == "*** End of File" {
        hunk.at_end = true;
        return true;
    }
    let mut chars = line.chars();
    match chars.next() {
        None | Some(' ') => {
            hunk.old.extend([chars.as_str(), "\n"]);
            hunk.new.extend([chars.as_str(), "\n"]);
        }
        Some('-') => hunk.old.extend([chars.as_str(), "\n"]),
        Some('+') => hunk.new.extend([chars.as_str(), "\n"]),
        _ => return line.starts_with("\\ No newline"),
    }
    true
}

/// A hunk that has no single place.
#[derive(Debug, PartialEq)]
pub enum Misplaced<'a> {
    /// This text of it is not in the file.
    NotFound(&'a str),
    Several(&'a str),
}

/// `file` with the hunks applied. Each is looked for after the one before it.
pub fn apply<'a>(file: &str, hunks: &'a [Hunk]) -> Result<String, Misplaced<'a>> {
    let has_last_ending = file.is_empty() || file.ends_with('\n');
    let mut file = file.to_owned();
    if !has_last_ending {
        file += if file.contains("\r\n") { "\r\n" } else { "\n" };
    }
    let plain = file.replace("\r\n", "\n");
    let mut replacements = Vec::new();
    let mut from = 0;
    for hunk in hunks {
        let replacement = place(&plain, from, hunk)?;
        from = replacement.0.end;
        replacements.push(replacement);
    }
    let mut patched = edit::splice(&file, &plain, &replacements);
    if !has_last_ending && patched.ends_with('\n') {
        patched.pop();
        patched.truncate(patched.strip_suffix('\r').unwrap_or(&patched).len());
    }
    Ok(patched)
}

/// Where a hunk goes in `plain`, at or after `from`, and what it puts there.
fn place<'a>(plain: &str, from: usize, hunk: &'a Hunk) -> Result<Replacement, Misplaced<'a>> {
    let from = follow_anchors(plain, from, hunk)?;
    if hunk.old.is_empty() {
        let at = insertion_point(plain, from, hunk);
        return Ok((at..at, hunk.new.clone()));
    }
    let exact = exact_matches(plain, from, &hunk.old);
    if !exact.is_empty() {
        return Ok((choose(exact, plain, from, hunk)?, hunk.new.clone()));
    }
    let similar = loose::find(&plain[from..], &format!("\n{}", hunk.old))
        .into_iter()
        .map(|range| from + range.start..from + range.end)
        .collect();
    let range = choose(similar, plain, from, hunk)?;
    let (range, new) = edit::restyle(plain, range, &hunk.old, &hunk.new);
    Ok((range.start.max(from)..range.end, new))
}

/// Moves `from` to the line of each of the hunk's anchors in turn.
fn follow_anchors<'a>(
    plain: &str,
    mut from: usize,
    hunk: &'a Hunk,
) -> Result<usize, Misplaced<'a>> {
    for anchor in &hunk.anchors {
        if let Some(range) = loose::find(&plain[from..], anchor).first() {
            let above = &plain[from..from + range.start];
            from += above.rfind('\n').map_or(0, |at| at + 1);
            continue;
        }
        // An anchor that was passed is still above the hunk.
        let was_passed = !hunk.old.is_empty() && !loose::find(&plain[..from], anchor).is_empty();
        if !was_passed {
            return Err(Misplaced::NotFound(anchor));
        }
    }
    Ok(from)
}

/// The offset at which the first `lines` lines end.
fn after_lines(text: &str, lines: usize) -> usize {
    text.split_inclusive('\n').take(lines).map(str::len).sum()
}

/// Where a hunk goes that only adds lines.
fn insertion_point(plain: &str, from: usize, hunk: &Hunk) -> usize {
    match hunk.line {
        Some(line) => after_lines(plain, line).max(from),
        None if hunk.anchors.is_empty() || hunk.at_end => plain.len(),
        None => plain[from..]
            .find('\n')
            .map_or(plain.len(), |at| from + at + 1),
    }
}

/// Where `old` occurs at the start of a line.
fn exact_matches(plain: &str, from: usize, old: &str) -> Vec<Range<usize>> {
    (from..plain.len())
        .filter(|at| *at == 0 || plain.as_bytes()[at - 1] == b'\n')
        .filter(|at| plain[*at..].starts_with(old))
        .map(|at| at..at + old.len())
        .collect()
}

/// The match that the hunk means.
fn choose<'a>(
    mut found: Vec<Range<usize>>,
    plain: &str,
    from: usize,
    hunk: &'a Hunk,
) -> Result<Range<usize>, Misplaced<'a>> {
    if found.is_empty() {
        return Err(Misplaced::NotFound(&hunk.old));
    }
    let chosen = if hunk.at_end {
        found.pop()
    } else if let Some(line) = hunk.line {
        let stated = after_lines(plain, line.saturating_sub(1));
        found
            .into_iter()
            .min_by_key(|range| range.start.abs_diff(stated))
    } else if found.len() == 1 || from > 0 || !hunk.anchors.is_empty() {
        found.into_iter().next()
    } else {
        None
    };
    chosen.ok_or(Misplaced::Several(&hunk.old))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "class A:\n    def f():\n        pass\nclass B:\n    def f():\n        pass";
    const PATCH: &str = "*** Begin Patch\n*** Update File: a\n@@ class B:\n     def f():\n-        pass\n+        好\n*** End Patch";
    const DIFF: &str =
        "--- a/a\n+++ b/a\n@@ -5,2 +5,2 @@ class B:\n     def f():\n-        pass\n+        好\n";

    fn patched(file: &str, patch: &str) -> Result<String, String> {
        let PatchAction::Update { hunks, .. } = &parse(patch)?[0].action else {
            return Err("no update".into());
        };
        apply(file, hunks).map_err(|error| format!("{error:?}"))
    }

    #[test]
    fn an_anchor_or_a_line_number_chooses_among_equal_places() {
        let expected = format!("{}好", FILE.strip_suffix("pass").unwrap());
        assert_eq!(patched(FILE, PATCH).unwrap(), expected);
        assert_eq!(patched(FILE, DIFF).unwrap(), expected);
    }

    #[test]
    fn a_hunk_with_two_places_is_refused() {
        let error = patched(FILE, &PATCH.replace("@@ class B:", "@@")).unwrap_err();
        assert!(error.starts_with("Several"), "{error}");
    }

    #[test]
    fn a_hunk_takes_the_file_s_tabs_and_endings() {
        let file = FILE.replace("    ", "\t").replace('\n', "\r\n");
        assert!(
            patched(&file, PATCH)
                .unwrap()
                .ends_with("B:\r\n\tdef f():\r\n\t\t好")
        );
    }

    #[test]
    fn a_patch_that_is_cut_short_is_refused() {
        assert!(parse(PATCH.strip_suffix("*** End Patch").unwrap()).is_err());
    }

    #[test]
    fn any_patch_applies_or_is_refused_in_a_short_message() {
        let two = "@@\n class A:\n+x\n@@\n-  def f():\n@@\n-    pass\n*** End of File";
        for patch in troupe_mangle::mangled(&[PATCH, DIFF, two], 6000) {
            if let Err(error) = parse(&patch) {
                assert!(error.len() < 600, "{patch:?}");
            }
            if let Ok(text) = patched(FILE, &patch) {
                assert!(text.len() <= FILE.len() + 8 * patch.len(), "{patch:?}");
            }
        }
    }
}
