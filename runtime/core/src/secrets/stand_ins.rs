//! What commands are shown in place of a `.env` file's secret values.

use super::{assignments::assignments, is_secret_name, is_switch, looks_secret, url_password};
use crate::event::Digest;
use std::{collections::HashMap, ops::Range};

/// Starts each stand-in. It can stand unquoted in a shell, and in a URL.
pub const STAND_IN: &str = "troupe-stand-in-";

/// A secret value, or the password in a URL.
struct Secret {
    range: Range<usize>,
    /// It depends on the variable's name and how often that came before, so it confirms no guess at the value.
    stand_in: String,
}

/// Where `part` lies in `whole`, of which it is a slice.
fn range_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr() as usize - whole.as_ptr() as usize;
    start..start + part.len()
}

/// The same text, with each comment's marks turned into spaces, since old keys are often commented out.
pub(super) fn uncommented(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for line in text.split_inclusive(['\n', '\r']) {
        let rest = line.trim_start_matches(['#', ' ', '\t']);
        result += &" ".repeat(line.len() - rest.len());
        result += rest;
    }
    result
}

/// In order, and apart from each other.
fn secrets_of(text: &str) -> Vec<Secret> {
    let text = uncommented(text);
    let mut found = Vec::new();
    let mut seen: HashMap<&str, u32> = HashMap::new();
    for variable in assignments(&text) {
        let value = variable.value;
        let is_computed = value.starts_with("${") && value.ends_with('}') && !value.contains(":-");
        let is_secret = is_secret_name(variable.name) || looks_secret(value);
        if value.is_empty() || is_switch(value) || is_computed || !is_secret {
            continue;
        }
        let password = url_password(value)
            .filter(|password| !password.is_empty() && !value.contains(['?', '\n']));
        let times = seen.entry(variable.name).or_default();
        *times += 1;
        let key = format!("{} {times}", variable.name);
        found.push(Secret {
            range: range_in(&text, password.unwrap_or(value)),
            stand_in: format!("{STAND_IN}{:.8}", Digest::of(key.as_bytes())),
        });
    }
    found.sort_by_key(|secret| secret.range.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.range.start < earlier.range.end;
        if overlaps {
            earlier.range.end = earlier.range.end.max(later.range.end);
        }
        overlaps
    });
    found
}

/// A `.env` file as commands see it, or `None` if it holds no secret.
pub fn with_stand_ins(text: &str) -> Option<String> {
    let mut result = String::new();
    let mut done = 0;
    for Secret { range, stand_in } in secrets_of(text) {
        result += &text[done..range.start];
        result += &stand_in;
        done = range.end;
    }
    result += &text[done..];
    (result != text).then_some(result)
}

/// `text`, with each stand-in for a value of `original` replaced by that value.
pub fn without_stand_ins(text: &str, original: &str) -> String {
    let mut result = text.to_owned();
    for Secret { range, stand_in } in secrets_of(original) {
        result = result.replace(&stand_in, &original[range]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV: &str = "PORT=8123\r\nexport API_KEY=\"sk-9f8e7d6c\" # ours\n# API_KEY=old-a8F3kL9p\n\
        DB=postgres://app:Xy7pQ2@db/app\n密码=口令一二三\nPEM='-----BEGIN-----\nMIIEvQ\n-----END-----'\nAPP=MyCoolApp\n";

    #[test]
    fn no_secret_is_shown() {
        let shown = with_stand_ins(ENV).unwrap();
        for secret in ["9f8e7d", "a8F3kL", "Xy7pQ2", "一二三", "MIIEvQ"] {
            assert!(!shown.contains(secret), "{shown}");
        }
    }

    #[test]
    fn settings_and_the_shape_of_a_url_stay() {
        let shown = with_stand_ins(ENV).unwrap();
        for part in [
            "PORT=8123\r\n",
            "\" # ours",
            "postgres://app:troupe-",
            "@db/app",
            "APP=MyCoolApp",
        ] {
            assert!(shown.contains(part), "{shown}");
        }
    }

    #[test]
    fn an_old_key_in_a_comment_does_not_come_back_for_the_live_one() {
        let original = "API_KEY=live\n# API_KEY=old\n";
        let shown = with_stand_ins(original).unwrap();
        assert_eq!(
            without_stand_ins(shown.lines().next().unwrap(), original),
            "API_KEY=live"
        );
    }

    #[test]
    fn a_file_with_no_secret_needs_none() {
        assert_eq!(with_stand_ins("PORT=1\nKEY=\nTOKEN=${OTHER}\n"), None);
    }

    #[test]
    fn the_values_come_back_whatever_the_file() {
        for text in troupe_mangle::mangled(&[ENV], 1000) {
            if let Some(shown) = with_stand_ins(&text) {
                assert_eq!(without_stand_ins(&shown, &text), text);
            }
        }
    }
}
