//! Generated input for parsers: good samples, damaged in the same seeded ways on every run.

use fastrand::Rng;
use serde_json::{Value, json};

/// What parsers tend to trip over: delimiters, wide and invisible characters, and numbers at their limits.
const SPLINTERS: &[&str] = &[
    "\"",
    "'",
    "`",
    "\\",
    "\n",
    "\r\n",
    "\r",
    "\t",
    " ",
    "\0",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    "<",
    ">",
    "|",
    "=",
    ":",
    ",",
    ".",
    "#",
    "*",
    "$",
    "/",
    "-",
    "---",
    "null",
    "0",
    "-1",
    "1e999",
    "4294967296",
    "18446744073709551615",
    "中",
    "：",
    "\u{3000}",
    "\u{feff}",
    "\u{301}",
    "İ",
    "ß",
    "🧑‍🚀",
    "\u{1b}[",
];

/// Each sample, and then `count` texts that are a few edits away from one of them.
pub fn mangled<'a>(samples: &'a [&str], count: u64) -> impl Iterator<Item = String> + 'a {
    let damaged = (0..count).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let mut text = samples[random.usize(..samples.len())].to_owned();
        for _ in 0..random.usize(1..=4) {
            let range = span(&text, &mut random);
            let donor = samples[random.usize(..samples.len())];
            match random.u8(..12) {
                0 => text.truncate(range.start),
                1 | 2 => text.replace_range(range, ""),
                3 | 4 => text.insert_str(range.start, &donor[span(donor, &mut random)]),
                5 => text.insert_str(range.start, &text[range].repeat(random.usize(..200))),
                6 => text.replace_range(range.clone(), &text[range].to_uppercase()),
                7 | 8 => text.replace_range(range, SPLINTERS[random.usize(..SPLINTERS.len())]),
                _ => text.insert_str(range.start, SPLINTERS[random.usize(..SPLINTERS.len())]),
            }
        }
        text
    });
    samples
        .iter()
        .map(|&sample| sample.to_owned())
        .chain(damaged)
}

/// Lines of JSON with one value at a time replaced by one of every other type. They still parse, so they get further.
pub fn retyped(lines: &str) -> impl Iterator<Item = String> {
    let values: Vec<Value> = lines
        .lines()
        .map(|line| serde_json::from_str(line).expect("a sample is JSON"))
        .collect();
    let whole = Value::Array(values);
    let mut pointers = Vec::new();
    collect_pointers(&whole, "", &mut pointers);
    let others = [
        json!(null),
        json!(true),
        json!(u64::MAX),
        json!(-1.5),
        json!("文"),
        json!([[]]),
        json!({"a": {}}),
    ];
    let replaced = move |(pointer, other): (String, Value)| {
        let mut changed = whole.clone();
        if let Some(value) = changed.pointer_mut(&pointer) {
            *value = other;
        }
        changed
            .as_array()
            .into_iter()
            .flatten()
            .map(|line| format!("{line}\n"))
            .collect()
    };
    pointers
        .into_iter()
        .flat_map(move |pointer| others.clone().map(|other| (pointer.clone(), other)))
        .map(replaced)
}

/// Adds the JSON pointer of everything inside `value`, which is at `path`.
fn collect_pointers(value: &Value, path: &str, pointers: &mut Vec<String>) {
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, inner)| (key.clone(), inner));
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(n, inner)| (n.to_string(), inner));
    for (key, inner) in fields.chain(items) {
        pointers.push(format!("{path}/{key}"));
        collect_pointers(inner, &format!("{path}/{key}"), pointers);
    }
}

/// `text` in pieces of random length, as a stream would bring it.
pub fn pieces(mut text: &str, seed: u64) -> impl Iterator<Item = &str> {
    let mut random = Rng::with_seed(seed);
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let end = text.ceil_char_boundary(random.usize(1..12));
        let (piece, rest) = text.split_at(end);
        text = rest;
        Some(piece)
    })
}

/// A short random range of `text`, on character boundaries.
fn span(text: &str, random: &mut Rng) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(random.usize(..=text.len()));
    start..text.ceil_char_boundary(start + random.usize(..12))
}
