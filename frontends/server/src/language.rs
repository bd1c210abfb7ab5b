//! English and Chinese. A text is translated when it is shown, since much of it is made elsewhere or comes from a log.
//!
//! `zh.toml` gives each by its English. There `{}` stands for any text, and `{n}` for a number. The Chinese has `{1}` for the
//! first of them as it is, and `{1t}` for its translation.

use crate::http::Request;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::HashMap, sync::LazyLock};
use troupe::task::OrTrace;

/// Of texts inside each other, such as a cause inside a reason.
const MAX_DEPTH: usize = 6;

static CHINESE: LazyLock<Catalogue> = LazyLock::new(|| {
    let entries = toml::from_str(include_str!("../templates/zh.toml"));
    Catalogue::new(entries.or_trace("reading zh.toml").unwrap_or_default())
});

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Language {
    #[serde(rename = "en")]
    English,
    #[serde(rename = "zh")]
    Chinese,
}

impl Language {
    fn named(name: Option<&str>) -> Self {
        if name.is_some_and(|name| name.starts_with("zh")) {
            Self::Chinese
        } else {
            Self::English
        }
    }

    /// The one chosen on the page, or else the browser's.
    pub fn of_page(request: &Request) -> Self {
        Self::named(
            request
                .cookie("troupe_lang")
                .or(request.header("accept-language")),
        )
    }

    /// That of the page whose script calls the API. Other programs get English.
    pub fn of_script(request: &Request) -> Self {
        Self::named(request.header("x-troupe-language"))
    }

    /// Each line by itself. One with no translation stays as it is.
    pub fn translate(self, text: &str) -> String {
        if self == Self::English {
            return text.into();
        }
        let translate = |line: &str| {
            let words = line.trim_start();
            let indent = &line[..line.len() - words.len()];
            format!("{indent}{}", CHINESE.translate(words, MAX_DEPTH))
        };
        text.split('\n')
            .map(translate)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

struct Catalogue {
    whole: HashMap<String, String>,
    /// Those with the most text of their own first.
    patterns: Vec<Pattern>,
}

struct Pattern {
    start: String,
    gaps: Vec<Gap>,
    translation: String,
}

struct Gap {
    is_number: bool,
    /// The text up to the next gap.
    after: String,
}

impl Pattern {
    fn new(english: &str, translation: String) -> Self {
        let mut pieces = english.split('{');
        let start = pieces.next().unwrap_or_default().into();
        let gap = |piece: &str| Gap {
            is_number: piece.starts_with('n'),
            after: piece.split_once('}').unwrap_or_default().1.into(),
        };
        Self {
            start,
            gaps: pieces.map(gap).collect(),
            translation,
        }
    }

    fn own_bytes(&self) -> usize {
        self.start.len() + self.gaps.iter().map(|gap| gap.after.len()).sum::<usize>()
    }

    /// What stands in each gap, if the text fits.
    fn fillings<'a>(&self, text: &'a str) -> Option<Vec<&'a str>> {
        let mut rest = text.strip_prefix(&self.start)?;
        let mut fillings = Vec::new();
        for (number, gap) in (1..).zip(&self.gaps) {
            let filling;
            (filling, rest) = if number == self.gaps.len() {
                (rest.strip_suffix(&gap.after)?, "")
            } else {
                rest.split_once(&gap.after)?
            };
            if gap.is_number && filling.trim_end_matches(['k', 'M']).parse::<f64>().is_err() {
                return None;
            }
            fillings.push(filling);
        }
        Some(fillings)
    }
}

impl Catalogue {
    fn new(mut whole: HashMap<String, String>) -> Self {
        let with_gaps = whole.extract_if(|english, _| english.contains('{'));
        let mut patterns: Vec<Pattern> = with_gaps
            .map(|(english, translation)| Pattern::new(&english, translation))
            .collect();
        patterns.sort_by_key(|pattern| (Reverse(pattern.own_bytes()), pattern.translation.clone()));
        Self { whole, patterns }
    }

    fn translate(&self, text: &str, depth: usize) -> String {
        if let Some(translation) = self.whole.get(text) {
            return translation.clone();
        }
        let mut patterns = self.patterns.iter().filter(|_| depth > 0);
        let Some((pattern, fillings)) =
            patterns.find_map(|pattern| Some((pattern, pattern.fillings(text)?)))
        else {
            return text.into();
        };
        let mut pieces = pattern.translation.split('{');
        let mut translated = pieces.next().unwrap_or_default().to_owned();
        for (gap, after) in pieces.filter_map(|piece| piece.split_once('}')) {
            let number: usize = gap.trim_end_matches('t').parse().unwrap_or(0);
            let filling = fillings
                .get(number.wrapping_sub(1))
                .copied()
                .unwrap_or_default();
            if gap.ends_with('t') {
                translated += &self.translate(filling, depth - 1);
            } else {
                translated += filling;
            }
            translated += after;
        }
        translated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_inside_another_is_translated_and_a_name_is_not() {
        assert_eq!(
            Language::Chinese.translate("done: lands 2 files"),
            "done：合入 2 个文件"
        );
    }

    #[test]
    fn a_pool_of_requests_keeps_its_provider_s_name() {
        assert_eq!(Language::Chinese.translate("requests:local"), "请求：local");
    }

    #[test]
    fn every_text_of_the_templates_has_its_translation() {
        for (name, source) in crate::templates::SOURCES {
            for call in source.split(" t(").skip(1) {
                let call = call.trim_start();
                let Some(quote) = call.chars().next().filter(|c| "\"'".contains(*c)) else {
                    continue;
                };
                let english = call[1..].split(quote).next().unwrap();
                let with_number = Language::Chinese.translate(&format!("{english}1"));
                let is_known = CHINESE.whole.contains_key(english) || !with_number.is_ascii();
                assert!(is_known, "{name}: {english}");
            }
        }
    }

    #[test]
    fn every_translation_has_all_that_its_english_has() {
        for Pattern {
            gaps, translation, ..
        } in &CHINESE.patterns
        {
            for number in 1..=gaps.len() {
                assert!(
                    translation.contains(&format!("{{{number}")),
                    "{translation}"
                );
            }
        }
    }

    #[test]
    fn any_text_keeps_its_lines() {
        for text in
            troupe_mangle::mangled(&["Turn 2 failed. After 3 attempts: 甲\n  and 4 more"], 1000)
        {
            let translated = Language::Chinese.translate(&text);
            assert_eq!(translated.matches('\n').count(), text.matches('\n').count());
        }
    }
}
