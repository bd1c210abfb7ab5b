//! Writes the new text of a loose match as the file would have: its indentation, its quotes.

use super::{
    Replacement,
    loose::{is_quote, is_space},
};
use std::ops::Range;

const TAB_COLUMNS: usize = 4;
/// How far ahead a line of `new` is looked for in `old`, which keeps the work linear.
const LOOK_AHEAD: usize = 50;

/// A line that is not blank.
#[derive(Clone, Copy)]
struct IndentedLine<'a> {
    /// The blank lines above it.
    gap: &'a str,
    indent: &'a str,
    /// The rest, with any space at its end.
    body: &'a str,
}

impl IndentedLine<'_> {
    fn has_body_of(&self, other: &IndentedLine<'_>) -> bool {
        self.body.trim_end() == other.body.trim_end()
    }
}

fn lines(text: &str) -> Vec<IndentedLine<'_>> {
    let mut found = Vec::new();
    let mut gap_start = 0;
    let mut start = 0;
    for line in text.split('\n') {
        let body = line.trim_start_matches(is_space);
        if !body.is_empty() {
            found.push(IndentedLine {
                gap: &text[gap_start..start],
                indent: &line[..line.len() - body.len()],
                body,
            });
            gap_start = start + line.len() + 1;
        }
        start += line.len() + 1;
    }
    found
}

fn columns(indent: &str) -> usize {
    let width = |c| if c == '\t' { TAB_COLUMNS } else { 1 };
    indent.chars().map(width).sum()
}

/// The commonest step by which these lines go deeper.
fn indent_step(lines: &[IndentedLine<'_>]) -> Option<usize> {
    let mut counts = [0usize; 9];
    for pair in lines.windows(2) {
        let step = columns(pair[1].indent).saturating_sub(columns(pair[0].indent));
        if let Some(count) = counts.get_mut(step) {
            *count += 1;
        }
    }
    (2..counts.len())
        .filter(|step| counts[*step] > 0)
        .rev()
        .max_by_key(|step| counts[*step])
}

/// How the model's way of writing maps to the file's, learnt from a loose match.
struct StyleMap<'a> {
    /// Each line of `old` beside the line of the file that it matched.
    pairs: Vec<(IndentedLine<'a>, IndentedLine<'a>)>,
    model_step: usize,
    file_step: usize,
    uses_tabs: bool,
    /// The match begins at the start of a line of the file.
    starts_line: bool,
    /// The first line was given without the indentation that the others have.
    first_is_bare: bool,
}

impl<'a> StyleMap<'a> {
    fn new(
        pairs: Vec<(IndentedLine<'a>, IndentedLine<'a>)>,
        new: &[IndentedLine<'_>],
        file: &[IndentedLine<'_>],
        starts_line: bool,
    ) -> Self {
        let lines_with = |indent: &str| {
            file.iter()
                .filter(|line| line.indent.starts_with(indent))
                .count()
        };
        let uses_tabs = match pairs.iter().find(|(_, actual)| !actual.indent.is_empty()) {
            Some((_, actual)) => actual.indent.starts_with('\t'),
            None => lines_with("\t") > lines_with("  "),
        };
        let first_is_bare = match pairs[..] {
            [(first, actual), (second, second_actual), ..] => {
                !starts_line
                    || first.indent.is_empty()
                        && !actual.indent.is_empty()
                        && columns(second.indent) == columns(second_actual.indent)
            }
            _ => false,
        };
        let skipped = usize::from(first_is_bare);
        let old: Vec<IndentedLine<'_>> = pairs[skipped..].iter().map(|(old, _)| *old).collect();
        let file_step = indent_step(file);
        let model_step = indent_step(&old).or_else(|| indent_step(&new[skipped..]));
        let model_step = model_step.or(file_step).unwrap_or(TAB_COLUMNS);
        Self {
            pairs,
            model_step,
            file_step: if uses_tabs {
                TAB_COLUMNS
            } else {
                file_step.unwrap_or(model_step)
            },
            uses_tabs,
            starts_line,
            first_is_bare,
        }
    }

    /// The new lines in the file's style. `first_gap` is the blank lines with which `old` began.
    fn rewrite(&self, new_lines: &[IndentedLine<'_>], first_gap: &str) -> String {
        let mut out = String::new();
        // The line of `old` that would come next, were nothing changed.
        let mut next = 0;
        for (n, line) in new_lines.iter().enumerate() {
            let kept = self.pairs[next..]
                .iter()
                .take(LOOK_AHEAD)
                .position(|(old, _)| old.has_body_of(line))
                .map(|ahead| next + ahead);
            let near = kept.unwrap_or(next);
            if n == 0 {
                out += line.gap.strip_prefix(first_gap).unwrap_or_default();
            } else {
                out.push('\n');
                out += match self.pairs.get(near) {
                    Some((old, actual)) if near == next && old.gap == line.gap => actual.gap,
                    _ => line.gap,
                };
            }
            if n > 0 || self.starts_line {
                out += &self.indent(line.indent, near, n == 0);
            }
            if let Some(kept) = kept {
                out += self.pairs[kept].1.body;
                next = kept + 1;
                continue;
            }
            out += &self.quoted(line.body.trim_end(), near);
            // It takes the place of the next line of `old`, unless that one comes later.
            let mut later = new_lines[n + 1..].iter().take(LOOK_AHEAD);
            if let Some((old, _)) = self.pairs.get(next)
                && !later.any(|other| old.has_body_of(other))
            {
                next += 1;
            }
        }
        out
    }

    /// The file's indentation for a line that the model put near line `near` of `old`.
    fn indent(&self, written: &str, near: usize, is_first: bool) -> String {
        let skipped = usize::from(self.first_is_bare && !is_first);
        let near = near.max(skipped).min(self.pairs.len() - 1);
        let (above, below) = self.pairs[skipped..].split_at(near - skipped);
        let below = below.iter().take(LOOK_AHEAD);
        let mut by_distance = below
            .clone()
            .take(1)
            .chain(above.iter().rev().take(LOOK_AHEAD))
            .chain(below);
        if let Some((_, actual)) = by_distance.find(|(old, _)| old.indent == written) {
            return actual.indent.into();
        }
        let (old, actual) = self.pairs[near];
        let deeper = columns(written) as isize - columns(old.indent) as isize;
        let levels = deeper / self.model_step as isize;
        let alignment = deeper % self.model_step as isize;
        let change = levels * self.file_step as isize + alignment;
        let width = columns(actual.indent).saturating_add_signed(change);
        if self.uses_tabs {
            return "\t".repeat(width / TAB_COLUMNS) + &" ".repeat(width % TAB_COLUMNS);
        }
        " ".repeat(width)
    }

    /// A changed line with the file's quotes, where that cannot alter what it means.
    fn quoted(&self, body: &str, near: usize) -> String {
        let quotes = |text: &str| text.chars().filter(|c| is_quote(*c)).collect::<Vec<_>>();
        let (old, actual) = self.pairs[near.min(self.pairs.len() - 1)];
        let written = quotes(body);
        // In a shell, one kind of quote expands these and the other does not.
        let may_expand = body.contains(['$', '\\', '`']) && actual.body.is_ascii();
        if may_expand || written.len() % 2 == 1 && written != quotes(old.body) {
            return body.into();
        }
        let wanted = if written == quotes(old.body) {
            quotes(actual.body)
        } else {
            let swapped = self
                .swapped_quote()
                .filter(|(_, ours)| !written.contains(ours));
            let swap = |c: &char| match swapped {
                Some((theirs, ours)) if theirs == *c => ours,
                _ => *c,
            };
            written.iter().map(swap).collect()
        };
        let mut wanted = wanted.into_iter();
        let requote = |c| {
            if is_quote(c) {
                wanted.next().unwrap_or(c)
            } else {
                c
            }
        };
        body.chars().map(requote).collect()
    }

    /// The plain quote that the model wrote wherever the file has the other.
    fn swapped_quote(&self) -> Option<(char, char)> {
        let mut pairs = self
            .pairs
            .iter()
            .take(LOOK_AHEAD)
            .flat_map(|(old, actual)| {
                let written = old.body.chars().filter(|c| is_quote(*c));
                written.zip(actual.body.chars().filter(|c| is_quote(*c)))
            });
        let (theirs, ours) = pairs.next()?;
        let is_swapped =
            theirs != ours && ours.is_ascii() && pairs.all(|pair| pair == (theirs, ours));
        is_swapped.then_some((theirs, ours))
    }
}

/// What to put where, given that `old` loosely matches `found` in `file`.
pub fn restyle(file: &str, found: Range<usize>, old: &str, new: &str) -> Replacement {
    let line_start = file[..found.start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = file[found.end..]
        .find('\n')
        .map_or(file.len(), |at| found.end + at);
    let starts_line = file[line_start..found.start].chars().all(is_space);
    let ends_line = file[found.end..line_end].chars().all(is_space);
    let start = if starts_line { line_start } else { found.start };
    let end = if ends_line { line_end } else { found.end };
    let old_lines = lines(old);
    let new_lines = lines(new);
    if new_lines.is_empty() {
        let takes_line = starts_line && ends_line && end < file.len();
        return (start..end + usize::from(takes_line), String::new());
    }
    let file_lines = lines(file);
    let pairs: Vec<_> = old_lines
        .iter()
        .copied()
        .zip(lines(&file[start..end]))
        .collect();
    let style = StyleMap::new(pairs, &new_lines, &file_lines, starts_line);
    let mut out = style.rewrite(&new_lines, old_lines[0].gap);
    let endings = |text: &str| text[text.trim_end().len()..].matches('\n').count();
    out += &"\n".repeat(endings(new).saturating_sub(endings(old).max(usize::from(ends_line))));
    (start..end, out)
}
