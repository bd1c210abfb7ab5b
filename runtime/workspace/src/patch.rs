//! Unified diffs, written as git writes them.

use bstr::ByteSlice;
use gix::diff::blob::{Algorithm, Hunk, InternedInput, diff_with_slider_heuristics};
use std::{collections::HashMap, io::Write};
use troupe_core::event::Version;

const CONTEXT: u32 = 3;
const RENAME_PERCENT: u32 = 50;
/// Beyond this many pairs, only exact renames are found.
const RENAME_PAIRS: usize = 1_000_000;
pub(crate) const GITLINK: u32 = 0o160_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Says only that binary files differ.
    Reading,
    /// Holds binary content too, so that nothing is lost.
    Complete,
}

#[derive(Clone, Debug)]
pub struct Side {
    pub path: Vec<u8>,
    /// As git has it.
    pub mode: u32,
    pub bytes: Vec<u8>,
    pub id: gix::ObjectId,
    pub size: u64,
    pub binary: bool,
}

pub fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(8000)].contains(&0)
}

impl Side {
    pub fn new(path: &[u8], mode: u32, bytes: Vec<u8>) -> Self {
        let mode = match mode {
            Version::LINK | GITLINK => mode,
            _ if mode & 0o100 != 0 => 0o100_755,
            _ => 0o100_644,
        };
        let sha1 = gix::hash::Kind::Sha1;
        let id = gix::objs::compute_hash(sha1, gix::objs::Kind::Blob, &bytes)
            .unwrap_or_else(|_| sha1.null());
        Self {
            path: path.to_vec(),
            mode,
            id,
            size: bytes.len() as u64,
            binary: is_binary(&bytes),
            bytes,
        }
    }

    /// How many bytes lie in each line, or in each 64 bytes of a longer one.
    fn spans(&self) -> HashMap<&[u8], u64> {
        let mut spans = HashMap::new();
        for span in self
            .bytes
            .lines_with_terminator()
            .flat_map(|line| line.chunks(64))
        {
            *spans.entry(span).or_default() += span.len() as u64;
        }
        spans
    }
}

#[derive(Clone, Debug)]
pub struct FileDiff {
    pub old: Option<Side>,
    pub new: Option<Side>,
    /// In percent, for a rename.
    pub similarity: Option<u32>,
}

/// A path as git prints it with `core.quotePath` off.
pub(crate) fn quoted(prefix: &str, path: &[u8]) -> Vec<u8> {
    let special = |byte: &u8| byte.is_ascii_control() || b"\"\\".contains(byte);
    if !path.iter().any(special) {
        return [prefix.as_bytes(), path].concat();
    }
    let escaped = path.iter().flat_map(|byte| match byte {
        b'"' | b'\\' | b'\t' | b'\n' | b'\r' => byte.escape_ascii().collect(),
        _ if special(byte) => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    });
    format!("\"{prefix}")
        .bytes()
        .chain(escaped)
        .chain(*b"\"")
        .collect()
}

fn bytes(side: Option<&Side>) -> &[u8] {
    side.map_or(&[], |side| &side.bytes)
}

impl FileDiff {
    pub fn new(old: Option<Side>, new: Option<Side>) -> Self {
        Self {
            old,
            new,
            similarity: None,
        }
    }

    pub fn path(&self) -> &[u8] {
        self.new
            .as_ref()
            .or(self.old.as_ref())
            .map_or(&[], |side| &side.path)
    }

    pub fn is_binary(&self) -> bool {
        self.old.iter().chain(&self.new).any(|side| side.binary)
    }

    fn hunks(&self) -> Vec<Hunk> {
        let input = InternedInput::new(bytes(self.old.as_ref()), bytes(self.new.as_ref()));
        diff_with_slider_heuristics(Algorithm::Myers, &input)
            .hunks()
            .collect()
    }

    /// Lines added and removed.
    pub fn counts(&self) -> (usize, usize) {
        let hunks = if self.is_binary() {
            Vec::new()
        } else {
            self.hunks()
        };
        (
            hunks.iter().map(|hunk| hunk.after.len()).sum(),
            hunks.iter().map(|hunk| hunk.before.len()).sum(),
        )
    }

    pub fn write(&self, out: &mut Vec<u8>, style: Style) {
        let (old, new) = (self.old.as_ref(), self.new.as_ref());
        if old
            .zip(new)
            .is_some_and(|(old, new)| old.mode >> 12 != new.mode >> 12)
        {
            Self::new(self.old.clone(), None).write(out, style);
            return Self::new(None, self.new.clone()).write(out, style);
        }
        let (Some(first), Some(last)) = (old.or(new), new.or(old)) else {
            return;
        };
        let mut line = |parts: &[&[u8]]| out.extend(parts.concat().into_iter().chain(*b"\n"));
        line(&[
            b"diff --git ",
            &quoted("a/", &first.path),
            b" ",
            &quoted("b/", &last.path),
        ]);
        match (old, new) {
            (None, _) => line(&[format!("new file mode {:o}", last.mode).as_bytes()]),
            (_, None) => line(&[format!("deleted file mode {:o}", first.mode).as_bytes()]),
            _ if first.mode != last.mode => {
                line(&[format!("old mode {:o}\nnew mode {:o}", first.mode, last.mode).as_bytes()])
            }
            _ => {}
        }
        if let Some(percent) = self.similarity {
            line(&[
                format!("similarity index {percent}%\nrename from ").as_bytes(),
                &quoted("", &first.path),
            ]);
            line(&[b"rename to ", &quoted("", &last.path)]);
        }
        if old.map(|side| side.id) == new.map(|side| side.id) {
            return;
        }
        let whole = self.is_binary() && style == Style::Complete;
        let id = |side: Option<&Side>| {
            side.map_or(first.id.kind().null(), |side| side.id)
                .to_hex_with_len(if whole { 40 } else { 7 })
                .to_string()
        };
        let mode = if old.zip(new).is_some() && first.mode == last.mode {
            format!(" {:o}", first.mode)
        } else {
            String::new()
        };
        line(&[format!("index {}..{}{mode}", id(old), id(new)).as_bytes()]);
        let name = |prefix, side: Option<&Side>| {
            side.map_or(b"/dev/null".to_vec(), |side| quoted(prefix, &side.path))
        };
        let ended = |name: Vec<u8>| {
            if name.contains(&b' ') {
                [name, b"\t".to_vec()].concat()
            } else {
                name
            }
        };
        if whole {
            line(&[
                b"GIT binary patch\n",
                &literal(bytes(new)),
                literal(bytes(old)).trim_ascii_end(),
                b"\n",
            ]);
        } else if self.is_binary() {
            line(&[
                b"Binary files ",
                &name("a/", old),
                b" and ",
                &name("b/", new),
                b" differ",
            ]);
        } else if bytes(old) != bytes(new) {
            line(&[
                b"--- ",
                &ended(name("a/", old)),
                b"\n+++ ",
                &ended(name("b/", new)),
            ]);
            self.write_hunks(out);
        }
    }

    fn write_hunks(&self, out: &mut Vec<u8>) {
        let [old, new] = [&self.old, &self.new].map(|side| {
            bytes(side.as_ref())
                .lines_with_terminator()
                .collect::<Vec<_>>()
        });
        let (mut heading, mut searched) = (&b""[..], 0);
        for group in self
            .hunks()
            .chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT)
        {
            let (first, last) = (&group[0], &group[group.len() - 1]);
            let (lead, trail) = (
                first.before.start.min(CONTEXT),
                (old.len() as u32 - last.before.end).min(CONTEXT),
            );
            let range = |start: u32, end: u32| match end + trail - (start - lead) {
                0 => format!("{},0", start - lead),
                1 => format!("{}", start - lead + 1),
                length => format!("{},{length}", start - lead + 1),
            };
            let mut at = (first.before.start - lead) as usize;
            let opens = |line: &&&[u8]| line[0].is_ascii_alphabetic() || b"_$".contains(&line[0]);
            heading = old[std::mem::replace(&mut searched, at)..at]
                .iter()
                .rev()
                .find(opens)
                .map_or(heading, |line| &line[..line.len().min(80)]);
            write!(
                out,
                "@@ -{} +{} @@",
                range(first.before.start, last.before.end),
                range(first.after.start, last.after.end)
            )
            .ok();
            let shown = heading
                .utf8_chunks()
                .next()
                .map_or("", |chunk| chunk.valid())
                .trim_end();
            writeln!(out, "{}{shown}", if shown.is_empty() { "" } else { " " }).ok();
            let mut lines = |sign: u8, lines: &[&[u8]]| {
                for line in lines {
                    out.push(sign);
                    out.extend_from_slice(line);
                    if !line.ends_with(b"\n") {
                        out.extend_from_slice(b"\n\\ No newline at end of file\n");
                    }
                }
            };
            for hunk in group {
                lines(b' ', &old[at..hunk.before.start as usize]);
                at = hunk.before.end as usize;
                lines(b'-', &old[hunk.before.start as usize..at]);
                lines(
                    b'+',
                    &new[hunk.after.start as usize..hunk.after.end as usize],
                );
            }
            lines(b' ', &old[at..at + trail as usize]);
        }
    }
}

/// Binary content in a patch: a zlib stream, here of stored blocks, in git's base 85.
fn literal(bytes: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut zlib = vec![0x78, 0x01];
    for block in bytes.chunks(0xffff) {
        let length = block.len() as u16;
        zlib.extend(
            [
                &[0],
                &length.to_le_bytes()[..],
                &(!length).to_le_bytes(),
                block,
            ]
            .concat(),
        );
    }
    let (a, b) = bytes.iter().fold((1, 0), |(a, b), byte| {
        (
            (a + u32::from(*byte)) % 65521,
            (a + b + u32::from(*byte)) % 65521,
        )
    });
    zlib.extend(
        [1, 0, 0, 0xff, 0xff]
            .into_iter()
            .chain((b << 16 | a).to_be_bytes()),
    );
    let mut out = format!("literal {}\n", bytes.len()).into_bytes();
    for line in zlib.chunks(52) {
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let word =
                u32::from_be_bytes(std::array::from_fn(|n| group.get(n).copied().unwrap_or(0)));
            out.extend(
                (0..5)
                    .rev()
                    .map(|place| DIGITS[(word / 85u32.pow(place) % 85) as usize]),
            );
        }
        out.push(b'\n');
    }
    out.push(b'\n');
    out
}

/// Pairs deleted files with added ones that are at least half the same, best first.
pub(crate) fn find_renames(mut diffs: Vec<FileDiff>) -> Vec<FileDiff> {
    let only = |pick: fn(&FileDiff) -> (&Option<Side>, &Option<Side>)| -> Vec<(usize, &Side)> {
        diffs
            .iter()
            .map(pick)
            .enumerate()
            .filter_map(|(n, (side, other))| Some((n, side.as_ref().filter(|_| other.is_none())?)))
            .collect()
    };
    let (deleted, added) = (
        only(|diff| (&diff.old, &diff.new)),
        only(|diff| (&diff.new, &diff.old)),
    );
    let same_name =
        |old: &Side, new: &Side| old.path.rsplit_str("/").next() == new.path.rsplit_str("/").next();
    let mut by_content: HashMap<_, Vec<(usize, &Side)>> = HashMap::new();
    deleted.iter().for_each(|(n, old)| {
        by_content
            .entry((old.id, old.mode >> 12))
            .or_default()
            .push((*n, old))
    });
    let mut pairs: Vec<(u64, bool, usize, usize)> = Vec::new();
    for (to, new) in &added {
        let sources = by_content
            .get(&(new.id, new.mode >> 12))
            .into_iter()
            .flatten()
            .take(100);
        pairs.extend(sources.map(|(from, old)| (u64::MAX, same_name(old, new), *from, *to)));
    }
    if deleted.len() * added.len() <= RENAME_PAIRS {
        let regular = |sides: &[(usize, &'_ Side)]| {
            sides
                .iter()
                .filter(|(_, side)| side.mode >> 12 == 0o10 && side.size > 0)
                .map(|(n, _)| *n)
                .collect::<Vec<_>>()
        };
        let spans = |n: usize| {
            diffs[n]
                .old
                .as_ref()
                .or(diffs[n].new.as_ref())
                .map(|side| (n, side, side.spans()))
        };
        let sources: Vec<_> = regular(&deleted)
            .into_iter()
            .filter(|_| !added.is_empty())
            .filter_map(spans)
            .collect();
        for (to, new, new_spans) in regular(&added)
            .into_iter()
            .filter(|_| !sources.is_empty())
            .filter_map(spans)
        {
            for (from, old, old_spans) in sources
                .iter()
                .filter(|(_, old, _)| old.size.max(new.size) <= 2 * old.size.min(new.size))
            {
                let shared: u64 = old_spans
                    .iter()
                    .map(|(span, bytes)| *bytes.min(new_spans.get(span).unwrap_or(&0)))
                    .sum();
                let score = shared * 60_000 / old.size.max(new.size);
                pairs.extend(
                    (score >= 600 * u64::from(RENAME_PERCENT))
                        .then(|| (score, same_name(old, new), *from, to)),
                );
            }
        }
    }
    pairs.sort_by_key(|(score, same_name, from, to)| {
        (std::cmp::Reverse((*score, *same_name)), *to, *from)
    });
    for (score, _, from, to) in pairs {
        if diffs[from].old.is_some() && diffs[to].old.is_none() {
            diffs[to].old = diffs[from].old.take();
            diffs[to].similarity = Some((score / 600).min(100) as u32);
        }
    }
    diffs.retain(|diff| diff.old.is_some() || diff.new.is_some());
    diffs
}

/// A diff of two texts, for showing a change before it is made.
pub fn preview(path: &str, old: Option<&[u8]>, new: &[u8]) -> String {
    let (side, mut out) = (
        |bytes: &[u8]| {
            Side::new(
                path.trim_start_matches('/').as_bytes(),
                0o644,
                bytes.to_vec(),
            )
        },
        Vec::new(),
    );
    FileDiff::new(old.map(side), Some(side(new))).write(&mut out, Style::Reading);
    String::from_utf8_lossy(&out)
        .lines()
        .skip_while(|line| !line.starts_with("--- ") && !line.starts_with("Binary"))
        .collect::<Vec<_>>()
        .join("\n")
}
