//! Search across runs. Each keeps its text in a plain file, a line for each event, which is scanned:
//! a substring needs no word boundaries, so two Chinese characters are found like anything else.

use crate::{
    FjallStore, RunFolder, db,
    filters::{Filters, trigrams},
    head,
    listing::Meta,
};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;
use std::{
    borrow::Cow,
    fmt::Write as _,
    fs::{self, File},
    io::{self, Write},
};
use troupe_core::{
    event::{Event, Origin, Record},
    ids::{RunId, SessionId},
    store::SearchHit,
    text,
};
use troupe_task::OrTrace;

const NAME: &str = "text";
const MAX_QUERY_CHARS: usize = 1000;

/// A run's search text, open for appending.
pub struct TextIndex {
    file: File,
    /// No write to it has failed.
    whole: bool,
}

fn searchable(event: &Event) -> Option<Cow<'_, str>> {
    Some(match event {
        Event::User(message) if message.origin == Origin::User => Cow::Borrowed(&*message.text),
        Event::Assistant(message) => Cow::Borrowed(&*message.text),
        Event::Result(result) => Cow::Borrowed(&*result.text),
        Event::Call(call) => match serde_json::from_str(&call.arguments) {
            Ok(Value::Object(arguments)) => arguments
                .values()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join(" ")
                .into(),
            _ => call.arguments.as_str().into(),
        },
        Event::TeamStart(team) => team.goal.as_str().into(),
        _ => return None,
    })
}

fn lines<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    let mut lines = String::new();
    for record in records {
        if let Some(text) = searchable(&record.event).filter(|text| !text.is_empty()) {
            writeln!(
                lines,
                "{}\t{}\t{}",
                record.session,
                record.seq,
                text.replace('\n', " ")
            )
            .ok();
        }
    }
    lines
}

impl TextIndex {
    pub fn open(folder: &RunFolder) -> io::Result<Self> {
        let file = File::options()
            .append(true)
            .create(true)
            .open(folder.file(NAME))?;
        Ok(Self { file, whole: true })
    }

    /// The file's size, or `u64::MAX`, which matches no recorded size, if it is missing.
    pub fn size(folder: &RunFolder) -> u64 {
        fs::metadata(folder.file(NAME)).map_or(u64::MAX, |metadata| metadata.len())
    }

    pub fn rebuild(folder: &RunFolder, records: &[Record]) -> io::Result<()> {
        let draft = folder.file("text.new");
        fs::write(&draft, lines(records))?;
        fs::rename(draft, folder.file(NAME))
    }

    pub fn add<'a>(&mut self, records: impl IntoIterator<Item = &'a Record>) {
        let written = self.file.write_all(lines(records).as_bytes());
        self.whole &= written.or_trace("adding to a run's search text").is_some();
    }

    /// Its size, if nothing is missing from it.
    pub fn finish(&self) -> Option<u64> {
        if !self.whole {
            return None;
        }
        Some(self.file.metadata().ok()?.len())
    }
}

/// How far the full-width forms lie from ASCII.
const WIDE: u32 = 0xfee0;

/// The ASCII character for a full-width one, and any other as it is.
pub fn narrow(letter: char) -> char {
    match letter {
        '！'..='～' => char::from((letter as u32 - WIDE) as u8),
        _ => letter,
    }
}

/// Matches a word in any letter case and in full-width letters.
pub fn pattern(word: &str) -> Option<Regex> {
    let class = |letter: char| match narrow(letter) as u32 {
        code @ 0x21..=0x7e => format!("[\\x{{{code:x}}}\\x{{{:x}}}]", code + WIDE),
        code => format!("\\x{{{code:x}}}"),
    };
    RegexBuilder::new(&word.chars().map(class).collect::<String>())
        .case_insensitive(true)
        .build()
        .ok()
}

/// A run's search text: from its file, or from its log if the file may have lost some.
fn text_of(folder: &RunFolder, known_size: Option<usize>) -> Option<Vec<u8>> {
    if let Ok(bytes) = fs::read(folder.file(NAME)) {
        let size = bytes.len();
        let is_whole = |meta: Meta| size as u64 >= meta.indexed.unwrap_or(0);
        if known_size == Some(size) || Meta::read(folder).is_some_and(is_whole) {
            return Some(bytes);
        }
    }
    let reading = db::read_copy(folder, db::Db::read_all).or_trace("reading a run to search it")?;
    Some(lines(&reading.records).into_bytes())
}

/// Adds to `found` a hit for each line of `index` that holds all the words.
fn collect_hits(index: &[u8], words: &[Regex], found: &mut Vec<SearchHit>) {
    let mut from = 0;
    while let Some(hit) = words[0].find_at(index, from) {
        let start = index[..hit.start()]
            .iter()
            .rposition(|b| *b == b'\n')
            .map_or(0, |n| n + 1);
        from = index[hit.end()..]
            .iter()
            .position(|b| *b == b'\n')
            .map_or(index.len(), |n| hit.end() + n);
        found.extend(hit_in(&String::from_utf8_lossy(&index[start..from]), words));
    }
}

fn hit_in(line: &str, words: &[Regex]) -> Option<SearchHit> {
    let mut fields = line.splitn(3, '\t');
    let session = SessionId::new(fields.next()?);
    let seq = fields.next()?.parse().ok()?;
    let body = fields.next()?;
    let hit = words[0].find(body.as_bytes())?;
    if !words[1..].iter().all(|word| word.is_match(body.as_bytes())) {
        return None;
    }
    let before = text::tail(body.get(..hit.start())?, 60);
    let after = text::head(&body[hit.start()..], hit.len() + 100);
    let dots = |cut: bool| if cut { "…" } else { "" };
    let snippet = format!(
        "{}{before}{after}{}",
        dots(before.len() < hit.start()),
        dots(hit.start() + after.len() < body.len())
    );
    Some(SearchHit {
        session,
        seq,
        snippet: text::one_line(&snippet, usize::MAX),
    })
}

/// The events of these runs, in their order, that hold every word of `query`.
pub fn find(store: &FjallStore, runs: &[RunId], query: &str, limit: usize) -> Vec<SearchHit> {
    let query: String = query.chars().take(MAX_QUERY_CHARS).collect();
    let mut words: Vec<&str> = query.split_whitespace().collect();
    // The longest word is the likeliest to be rare.
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let wanted: Vec<usize> = words
        .iter()
        .flat_map(|word| trigrams(word.as_bytes()))
        .collect();
    let words: Vec<Regex> = words.into_iter().filter_map(pattern).collect();
    let mut filters = Filters::load(&store.catalog);
    let adds_filters = filters.are_wanted_for(runs);
    let mut found = Vec::new();
    for run in runs {
        if words.is_empty() || found.len() >= limit {
            break;
        }
        let filter = filters.get(run);
        if filter.is_some_and(|filter| !filter.may_hold(&wanted)) {
            continue;
        }
        let folder = store.folder(run);
        // Asked before the text is read: a driver that comes later announces itself.
        let gets_filter =
            adds_filters && filter.is_none() && filters.has_room() && !head::is_held(&folder);
        let Some(text) = text_of(&folder, filter.map(|filter| filter.text_bytes)) else {
            continue;
        };
        collect_hits(&text, &words, &mut found);
        if gets_filter {
            filters.add(run, &text);
        }
    }
    filters.save(&store.catalog);
    found.truncate(limit);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_of_any_text_finds_it_and_a_damaged_index_harms_nothing() {
        for text in troupe_mangle::mangled(&["为什么 parse(a?)*失败 [x] \\d"], 300)
            .map(|text| text.replace('\n', " "))
        {
            let Some(word) = text.split_whitespace().find(|word| word.len() < 200) else {
                continue;
            };
            let index = format!("{}\nrun\t7\t{text}\n", text.replace('\t', " "));
            let mut found = Vec::new();
            collect_hits(index.as_bytes(), &[pattern(word).unwrap()], &mut found);
            assert!(
                matches!(&found[..], [SearchHit { seq: 7, snippet, .. }] if snippet.contains(word)),
                "{text:?}"
            );
        }
    }
}
