//! The table that `git diff --stat` prints, at its width of 80 columns.

use crate::patch::{FileDiff, Side, quoted};
use std::fmt::Write;
use troupe_core::text::count;
use unicode_width::UnicodeWidthStr;

const WIDTH: usize = 80;
/// The columns that spaces and the `|` take.
const SEPARATORS: usize = 6;

/// One file's line.
struct Row {
    name: String,
    added: usize,
    removed: usize,
    /// For a binary file, what follows `Bin`.
    binary_sizes: Option<String>,
}

/// The widths of the table's columns.
struct Columns {
    name: usize,
    number: usize,
    graph: usize,
    /// The most lines that changed in one file, to which the graph is scaled.
    most_changed: usize,
}

pub fn table(diffs: &[FileDiff]) -> String {
    if diffs.is_empty() {
        return String::new();
    }
    let rows: Vec<Row> = diffs.iter().map(Row::of).collect();
    let columns = Columns::fitting(&rows);
    let mut out = String::new();
    for row in &rows {
        row.write(&mut out, &columns);
    }

    let added: usize = rows.iter().map(|row| row.added).sum();
    let removed: usize = rows.iter().map(|row| row.removed).sum();
    write!(out, " {} changed", count(rows.len(), "file")).ok();
    if added > 0 || removed == 0 {
        write!(out, ", {}(+)", count(added, "insertion")).ok();
    }
    if removed > 0 || added == 0 {
        write!(out, ", {}(-)", count(removed, "deletion")).ok();
    }
    out.push('\n');
    out
}

impl Row {
    fn of(diff: &FileDiff) -> Self {
        let shown = |path: &[u8]| String::from_utf8_lossy(&quoted("", path)).into_owned();
        let name = match (&diff.old, diff.similarity) {
            (Some(old), Some(_)) => renamed(&shown(&old.path), &shown(diff.path())),
            _ => shown(diff.path()),
        };
        let (added, removed) = diff.counts();
        Self {
            name,
            added,
            removed,
            binary_sizes: diff.is_binary().then(|| binary_sizes(diff)),
        }
    }

    fn changed(&self) -> usize {
        self.added + self.removed
    }

    fn write(&self, out: &mut String, columns: &Columns) {
        let name = shortened(&self.name, columns.name);
        let padding = " ".repeat(columns.name.saturating_sub(name.width()));
        write!(out, " {name}{padding} | ").ok();
        let width = columns.number;
        if let Some(sizes) = &self.binary_sizes {
            writeln!(out, "{:>width$}{sizes}", "Bin").ok();
            return;
        }
        write!(out, "{:>width$}", self.changed()).ok();
        if self.changed() > 0 {
            let (plus, minus) = self.graph(columns);
            write!(out, " {}{}", "+".repeat(plus), "-".repeat(minus)).ok();
        }
        out.push('\n');
    }

    /// How many `+` and `-` to draw.
    fn graph(&self, columns: &Columns) -> (usize, usize) {
        if columns.most_changed < columns.graph {
            return (self.added, self.removed);
        }
        let scale = |lines: usize| match lines {
            0 => 0,
            _ => 1 + lines * (columns.graph.max(1) - 1) / columns.most_changed,
        };
        let mut total = scale(self.changed());
        if self.added > 0 && self.removed > 0 {
            total = total.max(2);
        }
        if self.added < self.removed {
            let plus = scale(self.added);
            (plus, total - plus)
        } else {
            let minus = scale(self.removed);
            (total - minus, minus)
        }
    }
}

impl Columns {
    fn fitting(rows: &[Row]) -> Self {
        let most_changed = rows.iter().map(Row::changed).max().unwrap_or(0);
        let binary = rows
            .iter()
            .filter_map(|row| row.binary_sizes.as_ref())
            .map(|sizes| "Bin".len() + sizes.len().max(13))
            .max()
            .unwrap_or(0);
        let mut number = most_changed.to_string().len();
        if binary > 0 {
            number = number.max("Bin".len());
        }
        let mut name = rows.iter().map(|row| row.name.width()).max().unwrap_or(0);
        let mut graph = most_changed.max(binary.saturating_sub(4));
        let fixed = number + SEPARATORS;
        if name + fixed + graph > WIDTH {
            let graph_share = (WIDTH * 3 / 8).saturating_sub(fixed).max(6);
            name = name.min(WIDTH - fixed - graph.min(graph_share));
            graph = WIDTH - fixed - name;
        }
        Self {
            name,
            number,
            graph,
            most_changed,
        }
    }
}

/// ` 10 -> 20 bytes`, or nothing if the content is the same.
fn binary_sizes(diff: &FileDiff) -> String {
    let old = diff.old.as_ref();
    let new = diff.new.as_ref();
    let identity = |side: &Side| (side.id, side.size);
    if old.map(identity) == new.map(identity) {
        return String::new();
    }
    let size = |side: Option<&Side>| side.map_or(0, |side| side.size);
    format!(" {} -> {} bytes", size(old), size(new))
}

/// `dir/{old => new}/file`.
fn renamed(old: &str, new: &str) -> String {
    let same_at_start = old
        .bytes()
        .zip(new.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let prefix = old.as_bytes()[..same_at_start]
        .iter()
        .rposition(|byte| *byte == b'/')
        .map_or(0, |slash| slash + 1);
    // The prefix and the suffix may share a slash.
    let room = old.len().min(new.len()) - prefix.saturating_sub(1);
    let same_at_end = old
        .bytes()
        .rev()
        .zip(new.bytes().rev())
        .take(room)
        .take_while(|(a, b)| a == b)
        .count();
    let suffix = old.as_bytes()[old.len() - same_at_end..]
        .iter()
        .position(|byte| *byte == b'/')
        .map_or(0, |slash| same_at_end - slash);
    if prefix + suffix == 0 {
        return format!("{old} => {new}");
    }
    let start = &old[..prefix];
    let old_middle = old.get(prefix..old.len() - suffix).unwrap_or_default();
    let new_middle = new.get(prefix..new.len() - suffix).unwrap_or_default();
    let end = &old[old.len() - suffix..];
    format!("{start}{{{old_middle} => {new_middle}}}{end}")
}

/// The end of a name that is wider than `width`, from a `/` if there is one.
fn shortened(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let end = name
        .char_indices()
        .map(|(at, _)| &name[at..])
        .find(|end| end.width() + 3 <= width)
        .unwrap_or_default();
    format!("...{}", end.find('/').map_or(end, |slash| &end[slash..]))
}
