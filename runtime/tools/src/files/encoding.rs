//! A file's bytes as text, and back. The encoding comes from a BOM or the settings, never a guess.

use crate::ToolError;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use globset::{Glob, GlobMatcher};
use std::{io::Read, path::Path};

/// The `encodings` setting.
#[derive(Clone, Debug, Default)]
pub struct Encodings(Vec<(GlobMatcher, &'static Encoding)>);

impl Encodings {
    /// A glob with no slash matches at any depth. Of several that match, the longest holds.
    pub fn new<'a>(rules: impl IntoIterator<Item = (&'a str, &'static Encoding)>) -> Self {
        let mut rules: Vec<_> = rules.into_iter().collect();
        rules.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.len()));
        let compiled = rules.into_iter().filter_map(|(glob, encoding)| {
            let glob = match glob.trim_start_matches("./") {
                folder if folder.ends_with('/') => format!("{folder}**"),
                path if path.contains('/') => path.to_owned(),
                name => format!("**/{name}"),
            };
            Some((Glob::new(&glob).ok()?.compile_matcher(), encoding))
        });
        Self(compiled.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The encoding that is named for a path, as the model writes it.
    pub(crate) fn of(&self, shown: &str) -> Option<&'static Encoding> {
        // Its secrets were learnt from its bytes, and decoded they would not be masked.
        if shown
            .rsplit('/')
            .next()
            .is_some_and(troupe_core::secrets::is_env_file)
        {
            return None;
        }
        let mut rules = self.0.iter();
        let (_, encoding) = rules.find(|(glob, _)| glob.is_match(Path::new(shown)))?;
        Some(encoding)
    }
}

/// Gives UTF-8 with no BOM. Bytes of no known encoding pass through as they are.
pub(crate) fn decoding(source: impl Read, named: Option<&'static Encoding>) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(named)
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(true)
        .build(source)
}

/// What to tell the model of a file whose encoding is not known.
pub(crate) fn advice(shown: &str) -> String {
    format!(
        "The user can name its encoding in the `encodings` setting, such as \
         `encodings.\"{shown}\" = \"gbk\"`"
    )
}

/// How a file holds its text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileEncoding {
    encoding: &'static Encoding,
    has_bom: bool,
}

impl FileEncoding {
    /// That of a file which starts with these bytes.
    pub fn of(bytes: &[u8], named: Option<&'static Encoding>) -> Self {
        let marked = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
        Self {
            encoding: marked.or(named).unwrap_or(UTF_8),
            has_bom: marked.is_some(),
        }
    }

    /// The file's text. Fails unless it would be written back as the same bytes.
    pub fn decode(self, shown: &str, bytes: &[u8]) -> Result<String, ToolError> {
        let (text, is_malformed) = self.encoding.decode_with_bom_removal(bytes);
        let is_faithful = !is_malformed
            && (self.encoding == UTF_8
                || self.encode(shown, &text).is_ok_and(|same| same == bytes));
        if !is_faithful {
            return Err(ToolError::Refused(format!(
                "{shown} is not {} text, so changing it would damage it. {}",
                self.encoding.name(),
                advice(shown)
            )));
        }
        Ok(text.into_owned())
    }

    /// The bytes for `text`. Fails if the encoding lacks one of its characters.
    pub fn encode(self, shown: &str, text: &str) -> Result<Vec<u8>, ToolError> {
        let bom = if self.has_bom && !text.starts_with('\u{feff}') {
            "\u{feff}"
        } else {
            ""
        };
        let units = bom.encode_utf16().chain(text.encode_utf16());
        // The library has no encoder for UTF-16.
        if self.encoding == UTF_16LE {
            return Ok(units.flat_map(u16::to_le_bytes).collect());
        }
        if self.encoding == UTF_16BE {
            return Ok(units.flat_map(u16::to_be_bytes).collect());
        }
        let (bytes, _, is_lossy) = self.encoding.encode(text);
        if is_lossy {
            let is_foreign = |c: &char| self.encoding.encode(c.encode_utf8(&mut [0; 4])).2;
            let foreign = text.chars().find(is_foreign).unwrap_or_default();
            return Err(ToolError::Refused(format!(
                "{shown} is in {}, which has no `{foreign}`; use another character, or an escape",
                self.encoding.name()
            )));
        }
        Ok([bom.as_bytes(), &bytes].concat())
    }
}
