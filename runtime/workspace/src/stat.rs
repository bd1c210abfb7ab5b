//! The table that `git diff --stat` prints, at its width of 80 columns.

use crate::patch::{FileDiff, quoted};
use std::fmt::Write;
use troupe_core::text::count;
use unicode_width::UnicodeWidthStr;

const WIDTH: usize = 80;

/// `dir/{old => new}/file`.
fn renamed(old: &str, new: &str) -> String {
    let start = old
        .bytes()
        .zip(new.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let prefix = old.as_bytes()[..start]
        .iter()
        .rposition(|byte| *byte == b'/')
        .map_or(0, |n| n + 1);
    let room = old.len().min(new.len()) - prefix.saturating_sub(1);
    let end = old
        .bytes()
        .rev()
        .zip(new.bytes().rev())
        .take(room)
        .take_while(|(a, b)| a == b)
        .count();
    let suffix = old.as_bytes()[old.len() - end..]
        .iter()
        .position(|byte| *byte == b'/')
        .map_or(0, |n| end - n);
    let middle = |path: &str| {
        path.get(prefix..path.len() - suffix)
            .unwrap_or_default()
            .to_owned()
    };
    match prefix + suffix {
        0 => format!("{old} => {new}"),
        _ => format!(
            "{}{{{} => {}}}{}",
            &old[..prefix],
            middle(old),
            middle(new),
            &old[old.len() - suffix..]
        ),
    }
}

pub fn table(diffs: &[FileDiff]) -> String {
    let name = |path: &[u8]| String::from_utf8_lossy(&quoted("", path)).into_owned();
    let label = |diff: &FileDiff| match diff.old.as_ref().filter(|_| diff.similarity.is_some()) {
        Some(old) => renamed(&name(&old.path), &name(diff.path())),
        None => name(diff.path()),
    };
    let sizes = |diff: &FileDiff| {
        let [old, new] =
            [&diff.old, &diff.new].map(|side| side.as_ref().map(|side| (side.id, side.size)));
        if old == new {
            String::new()
        } else {
            format!(
                " {} -> {} bytes",
                old.map_or(0, |old| old.1),
                new.map_or(0, |new| new.1)
            )
        }
    };
    let rows: Vec<_> = diffs
        .iter()
        .map(|diff| {
            (
                label(diff),
                diff.counts(),
                diff.is_binary().then(|| sizes(diff)),
            )
        })
        .collect();
    let most = rows
        .iter()
        .map(|(_, (added, removed), _)| added + removed)
        .max()
        .unwrap_or(0);
    let binary_width = rows
        .iter()
        .filter_map(|(.., sizes)| Some(3 + sizes.as_ref()?.len().max(13)))
        .max()
        .unwrap_or(0);
    let number_width = most
        .to_string()
        .len()
        .max(if binary_width > 0 { 3 } else { 1 });
    let mut name_width = rows
        .iter()
        .map(|(name, ..)| name.width())
        .max()
        .unwrap_or(0);
    let mut graph_width = most.max(binary_width.saturating_sub(4));
    if name_width + number_width + 6 + graph_width > WIDTH {
        graph_width = graph_width.min((WIDTH * 3 / 8).saturating_sub(number_width + 6).max(6));
        name_width = name_width.min(WIDTH - number_width - 6 - graph_width);
        graph_width = WIDTH - number_width - 6 - name_width;
    }
    let mut out = String::new();
    for (name, (added, removed), sizes) in &rows {
        let name = shortened(name, name_width);
        write!(
            out,
            " {name}{} | ",
            " ".repeat(name_width.saturating_sub(name.width()))
        )
        .ok();
        let (plus, minus) = if most >= graph_width {
            scaled(*added, *removed, graph_width, most)
        } else {
            (*added, *removed)
        };
        let graph = format!(
            "{}{}{}",
            if added + removed > 0 { " " } else { "" },
            "+".repeat(plus),
            "-".repeat(minus)
        );
        match sizes {
            Some(sizes) => writeln!(out, "{:>number_width$}{sizes}", "Bin"),
            None => writeln!(out, "{:>number_width$}{graph}", added + removed),
        }
        .ok();
    }
    let (added, removed) = rows.iter().fold((0, 0), |sum, (_, counts, _)| {
        (sum.0 + counts.0, sum.1 + counts.1)
    });
    let part = |n: usize, other: usize, noun, sign| {
        if n > 0 || other == 0 {
            format!(", {}({sign})", count(n, noun))
        } else {
            String::new()
        }
    };
    if !rows.is_empty() {
        writeln!(
            out,
            " {} changed{}{}",
            count(rows.len(), "file"),
            part(added, removed, "insertion", '+'),
            part(removed, added, "deletion", '-')
        )
        .ok();
    }
    out
}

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

fn scaled(added: usize, removed: usize, width: usize, most: usize) -> (usize, usize) {
    let scale = |n: usize| {
        if n == 0 {
            0
        } else {
            1 + n * (width.max(1) - 1) / most
        }
    };
    let total = scale(added + removed).max(if added > 0 && removed > 0 { 2 } else { 0 });
    if added < removed {
        (scale(added), total - scale(added))
    } else {
        (total - scale(removed), scale(removed))
    }
}
