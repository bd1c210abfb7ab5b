//! A unified diff as troupe writes it, taken apart into files and numbered lines.

/// One file's part of a diff.
#[derive(Debug)]
pub struct DiffFile<'a> {
    pub path: &'a str,
    pub lines: Vec<DiffLine<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind {
    Added,
    Removed,
    Context,
    /// A hunk's heading, or a word on the file's mode or content.
    Remark,
}

#[derive(Debug)]
pub struct DiffLine<'a> {
    pub kind: LineKind,
    /// In the new file, or for a removed line in the old one.
    pub number: usize,
    /// Without its mark.
    pub text: &'a str,
}

impl DiffFile<'_> {
    pub fn count(&self, kind: LineKind) -> usize {
        self.lines.iter().filter(|line| line.kind == kind).count()
    }
}

/// The path in `a/PATH b/PATH`. Both are the same, so the second begins in the middle.
fn path_in(names: &str) -> &str {
    let second = names.get(names.len() / 2 + 1..).unwrap_or(names);
    let second = second.trim_matches('"');
    second.strip_prefix("b/").unwrap_or(second)
}

/// Where a hunk starts in the old file and in the new, from `-1,2 +3,4 @@`.
fn starts_of(ranges: &str) -> (usize, usize) {
    let mut starts = ranges.split(' ').map(|range| {
        let start = range.trim_start_matches(['-', '+']).split(',').next();
        start.and_then(|start| start.parse().ok()).unwrap_or(0)
    });
    (starts.next().unwrap_or(0), starts.next().unwrap_or(0))
}

fn advance(number: &mut usize) -> usize {
    std::mem::replace(number, number.saturating_add(1))
}

pub fn parse(patch: &str) -> Vec<DiffFile<'_>> {
    let mut files: Vec<DiffFile<'_>> = Vec::new();
    // The next line's numbers, inside a hunk.
    let mut next = None;
    for line in patch.lines() {
        if let Some(names) = line.strip_prefix("diff --git ") {
            files.push(DiffFile {
                path: path_in(names),
                lines: Vec::new(),
            });
            next = None;
            continue;
        }
        if let Some(ranges) = line.strip_prefix("@@ ") {
            next = Some(starts_of(ranges));
        }
        let (kind, number, text) = match (&mut next, line.split_at_checked(1)) {
            (Some((_, new)), Some(("+", text))) => (LineKind::Added, advance(new), text),
            (Some((old, _)), Some(("-", text))) => (LineKind::Removed, advance(old), text),
            (Some((old, new)), Some((" ", text))) => {
                advance(old);
                (LineKind::Context, advance(new), text)
            }
            (None, _)
                if ["index ", "--- ", "+++ "]
                    .iter()
                    .any(|start| line.starts_with(start)) =>
            {
                continue;
            }
            _ => (LineKind::Remark, 0, line),
        };
        if let Some(file) = files.last_mut() {
            file.lines.push(DiffLine { kind, number, text });
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "diff --git a/文 b.sql b/文 b.sql\nindex 1..2\n--- a/文 b.sql\n+++ b/文 b.sql\n@@ -7,2 +9,2 @@ f\n a\n--- b\n+++ c\n";

    #[test]
    fn lines_have_their_numbers_though_they_look_like_headers() {
        let files = parse(PATCH);
        let lines: Vec<_> = files[0].lines[1..]
            .iter()
            .map(|line| (line.number, line.text))
            .collect();
        assert_eq!(files[0].path, "文 b.sql");
        assert_eq!(lines, [(9, "a"), (8, "-- b"), (10, "++ c")]);
    }

    #[test]
    fn any_text_gives_no_more_lines_than_it_has() {
        for patch in troupe_mangle::mangled(&[PATCH], 2000) {
            let lines: usize = parse(&patch).iter().map(|file| file.lines.len()).sum();
            assert!(lines <= patch.lines().count());
        }
    }
}
