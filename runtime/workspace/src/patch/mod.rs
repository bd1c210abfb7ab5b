//! Unified diffs, written as git writes them.

mod binary;
mod hunks;
mod renames;
#[cfg(test)]
mod tests;

pub(crate) use renames::find_renames;

use gix::diff::blob::{Algorithm, Hunk, InternedInput, diff_with_slider_heuristics};
use troupe_core::event::Version;

/// Git's mode for a submodule.
pub(crate) const GITLINK: u32 = 0o160_000;

/// How a diff shows binary files.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Says only that binary files differ.
    Reading,
    /// Holds binary content too, so that nothing is lost.
    Complete,
}

/// A file before or after a change.
#[derive(Clone, Debug)]
pub struct Side {
    pub path: Vec<u8>,
    /// As git has it.
    pub mode: u32,
    /// Empty for a file that was too large to read.
    pub bytes: Vec<u8>,
    pub id: gix::ObjectId,
    pub size: u64,
    pub binary: bool,
}

/// Git's test for binary content: a NUL in the first 8,000 bytes.
pub fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(8000)].contains(&0)
}

/// The part of a git mode that tells a file from a link or a submodule.
pub(crate) fn file_type(mode: u32) -> u32 {
    mode >> 12
}

impl Side {
    /// A side with this content. Of a file's permissions, git keeps only whether it is executable.
    pub fn new(path: &[u8], mode: u32, bytes: Vec<u8>) -> Self {
        let mode = if mode == Version::LINK || mode == GITLINK {
            mode
        } else if mode & 0o100 != 0 {
            0o100_755
        } else {
            0o100_644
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
}

/// The change to one file. An added file has no `old`, and a deleted one no `new`.
#[derive(Clone, Debug)]
pub struct FileDiff {
    pub old: Option<Side>,
    pub new: Option<Side>,
    /// In percent, for a rename.
    pub similarity: Option<u32>,
}

/// A path as git prints it with `core.quotePath` off.
pub(crate) fn quoted(prefix: &str, path: &[u8]) -> Vec<u8> {
    let is_special = |byte: &u8| byte.is_ascii_control() || b"\"\\".contains(byte);
    if !path.iter().any(is_special) {
        return [prefix.as_bytes(), path].concat();
    }
    let mut out = format!("\"{prefix}").into_bytes();
    for byte in path {
        if b"\"\\\t\n\r".contains(byte) {
            out.extend(byte.escape_ascii());
        } else if byte.is_ascii_control() {
            out.extend_from_slice(format!("\\{byte:03o}").as_bytes());
        } else {
            out.push(*byte);
        }
    }
    out.push(b'"');
    out
}

fn bytes_of(side: Option<&Side>) -> &[u8] {
    side.map_or(&[], |side| &side.bytes)
}

/// The name of a side, or `/dev/null` for one that is missing.
fn name_of(prefix: &str, side: Option<&Side>) -> Vec<u8> {
    match side {
        Some(side) => quoted(prefix, &side.path),
        None => b"/dev/null".to_vec(),
    }
}

fn write_line(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(part);
    }
    out.push(b'\n');
}

/// Writes a `---` or `+++` line. Git ends a name that has a space in it with a tab.
fn write_name_line(out: &mut Vec<u8>, marker: &[u8], name: &[u8]) {
    let end: &[u8] = if name.contains(&b' ') { b"\t" } else { b"" };
    write_line(out, &[marker, name, end]);
}

impl FileDiff {
    pub fn new(old: Option<Side>, new: Option<Side>) -> Self {
        Self {
            old,
            new,
            similarity: None,
        }
    }

    /// The file's new path, or its old one if it was deleted.
    pub fn path(&self) -> &[u8] {
        self.new
            .as_ref()
            .or(self.old.as_ref())
            .map_or(&[], |side| &side.path)
    }

    /// Whether either side is binary.
    pub fn is_binary(&self) -> bool {
        self.old.iter().chain(&self.new).any(|side| side.binary)
    }

    fn hunks(&self) -> Vec<Hunk> {
        let input = InternedInput::new(bytes_of(self.old.as_ref()), bytes_of(self.new.as_ref()));
        diff_with_slider_heuristics(Algorithm::Myers, &input)
            .hunks()
            .collect()
    }

    /// Lines added and removed.
    pub fn counts(&self) -> (usize, usize) {
        if self.is_binary() {
            return (0, 0);
        }
        let hunks = self.hunks();
        let added = hunks.iter().map(|hunk| hunk.after.len()).sum();
        let removed = hunks.iter().map(|hunk| hunk.before.len()).sum();
        (added, removed)
    }

    /// Appends this file's part of a patch to `out`.
    pub fn write(&self, out: &mut Vec<u8>, style: Style) {
        let old = self.old.as_ref();
        let new = self.new.as_ref();
        let Some(first) = old.or(new) else {
            return;
        };
        let last = new.unwrap_or(first);
        // A file that became a link, or the reverse, is a deletion and an addition.
        if file_type(first.mode) != file_type(last.mode) {
            Self::new(self.old.clone(), None).write(out, style);
            Self::new(None, self.new.clone()).write(out, style);
            return;
        }
        self.write_header(out, first, last);
        if old.map(|side| side.id) == new.map(|side| side.id) {
            return;
        }

        if self.is_binary() && style == Style::Complete {
            // `git apply` takes a binary patch only with whole hashes.
            self.write_index_line(out, first, 40);
            write_line(out, &[b"GIT binary patch"]);
            binary::write_literal(out, bytes_of(new));
            binary::write_literal(out, bytes_of(old));
            return;
        }
        self.write_index_line(out, first, 7);
        let old_name = name_of("a/", old);
        let new_name = name_of("b/", new);
        if self.is_binary() {
            write_line(
                out,
                &[b"Binary files ", &old_name, b" and ", &new_name, b" differ"],
            );
        } else if bytes_of(old) != bytes_of(new) {
            write_name_line(out, b"--- ", &old_name);
            write_name_line(out, b"+++ ", &new_name);
            hunks::write_hunks(out, bytes_of(old), bytes_of(new), &self.hunks());
        }
    }

    /// Writes the paths, the modes and any rename. With one side only, it is both `first` and `last`.
    fn write_header(&self, out: &mut Vec<u8>, first: &Side, last: &Side) {
        let old_name = quoted("a/", &first.path);
        let new_name = quoted("b/", &last.path);
        write_line(out, &[b"diff --git ", &old_name, b" ", &new_name]);
        if self.old.is_none() {
            write_line(out, &[format!("new file mode {:o}", last.mode).as_bytes()]);
        } else if self.new.is_none() {
            write_line(
                out,
                &[format!("deleted file mode {:o}", first.mode).as_bytes()],
            );
        } else if first.mode != last.mode {
            write_line(out, &[format!("old mode {:o}", first.mode).as_bytes()]);
            write_line(out, &[format!("new mode {:o}", last.mode).as_bytes()]);
        }
        if let Some(percent) = self.similarity {
            write_line(out, &[format!("similarity index {percent}%").as_bytes()]);
            write_line(out, &[b"rename from ", &quoted("", &first.path)]);
            write_line(out, &[b"rename to ", &quoted("", &last.path)]);
        }
    }

    /// Writes both hashes, cut to `digits`, and the mode if that did not change.
    fn write_index_line(&self, out: &mut Vec<u8>, first: &Side, digits: usize) {
        let hash = |side: Option<&Side>| {
            let id = side.map_or(first.id.kind().null(), |side| side.id);
            id.to_hex_with_len(digits).to_string()
        };
        let mut line = format!(
            "index {}..{}",
            hash(self.old.as_ref()),
            hash(self.new.as_ref())
        );
        if let Some(old) = &self.old
            && let Some(new) = &self.new
            && old.mode == new.mode
        {
            line += &format!(" {:o}", old.mode);
        }
        write_line(out, &[line.as_bytes()]);
    }
}

/// A diff of two texts, for showing a change before it is made.
pub fn preview(path: &str, old: Option<&[u8]>, new: &[u8]) -> String {
    let path = path.trim_start_matches('/').as_bytes();
    let side = |bytes: &[u8]| Side::new(path, 0o644, bytes.to_vec());
    let mut out = Vec::new();
    FileDiff::new(old.map(side), Some(side(new))).write(&mut out, Style::Reading);
    String::from_utf8_lossy(&out)
        .lines()
        .skip_while(|line| !line.starts_with("--- ") && !line.starts_with("Binary"))
        .collect::<Vec<_>>()
        .join("\n")
}
