//! JSON as models write it: with Python's words and quotes, trailing commas or raw line breaks.

use serde_json::Value;

/// Deeper values are refused, because the parser recurses.
const MAX_DEPTH: usize = 64;

/// Reads the object, array or `(name=value, …)` list that opens `text`. Gives it with the text that
/// follows. A value that was cut short is never completed, since the missing part could matter.
pub fn read_leading(text: &str) -> Option<(Value, &str)> {
    let text = text.trim_start();
    if !text.starts_with(['{', '[', '(']) {
        return None;
    }
    let mut json = String::new();
    let mut depth = 0;
    let mut rest = text;
    loop {
        let next = rest.chars().next()?;
        if next == '"' || next == '\'' {
            rest = copy_string(rest, &mut json)?;
            continue;
        }
        if next.is_ascii_alphabetic() {
            rest = copy_word(rest, &mut json);
            continue;
        }
        rest = &rest[next.len_utf8()..];
        json.push(match next {
            '(' => '{',
            ')' => '}',
            '=' => ':',
            other => other,
        });
        match next {
            '{' | '[' | '(' if depth == MAX_DEPTH => return None,
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return Some((json5::from_str(&json).ok()?, rest));
        }
    }
}

fn copy_word<'a>(text: &'a str, json: &mut String) -> &'a str {
    let end = text
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(text.len());
    json.push_str(match &text[..end] {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        word => word,
    });
    &text[end..]
}

/// Copies the string that opens `text`, in double quotes, and gives what follows it.
fn copy_string<'a>(text: &'a str, json: &mut String) -> Option<&'a str> {
    let quote = ["\"\"\"", "'''", "\"", "'"]
        .into_iter()
        .find(|quote| text.starts_with(quote))?;
    let mut chars = text[quote.len()..].chars();
    json.push('"');
    loop {
        if let Some(rest) = chars.as_str().strip_prefix(quote) {
            json.push('"');
            return Some(rest);
        }
        match chars.next()? {
            '"' => json.push_str("\\\""),
            '\n' => json.push_str("\\n"),
            '\r' => json.push_str("\\r"),
            '\\' => {
                let escaped = chars.clone().next()?;
                json.push('\\');
                if "\"'\\/bfnrtu".contains(escaped) {
                    json.extend(chars.next());
                } else {
                    // The backslash of a regex's `\d` is part of the text.
                    json.push('\\');
                }
            }
            other => json.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn loose_spellings_give_the_value_that_was_meant() {
        for (text, meant) in [
            (r#"{"a": [1, 2,],}"#, json!({"a": [1, 2]})),
            (
                "{'a': True, 'b': None, c: 'True \"x\"'}",
                json!({"a": true, "b": null, "c": "True \"x\""}),
            ),
            ("{\"a\": \"一\n二\"}", json!({"a": "一\n二"})),
            (r#"{"a": "\d+\.\n"}"#, json!({"a": "\\d+\\.\n"})),
            (r#"(a="x=(1)", b=2)"#, json!({"a": "x=(1)", "b": 2})),
            ("{'a': '''it's\nso'''}", json!({"a": "it's\nso"})),
        ] {
            assert_eq!(read_leading(text), Some((meant, "")), "{text}");
        }
    }

    #[test]
    fn a_value_that_is_cut_short_is_not_completed() {
        assert_eq!(read_leading(r#"{"command": "rm -r build/old"#), None);
        assert_eq!(read_leading(r#"{"command": "ls""#), None);
    }

    #[test]
    fn deep_nesting_is_refused() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert_eq!(read_leading(&deep), None);
    }

    #[test]
    fn strict_json_is_read_as_a_strict_parser_reads_it() {
        let sample = r#"{"a": ["它's \"x\" \\d\n", 12, true, null, {"": ""}]}"#;
        for text in troupe_mangle::mangled(&[sample], 3000) {
            let loose = read_leading(&text).map(|(value, _)| value);
            if let Ok(strict @ Value::Object(_)) = serde_json::from_str(&text) {
                assert_eq!(loose, Some(strict), "{text:?}");
            }
        }
    }
}
