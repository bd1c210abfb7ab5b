//! Cutting, tidying and splitting text, and the wording of counts and lists.

use std::borrow::Cow;

/// At most the first `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most the last `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// The first `bytes` bytes and then `note`, when the text is longer.
pub fn cut<'a>(text: &'a str, bytes: usize, note: &str) -> Cow<'a, str> {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}{note}", head(text, bytes)).into()
    }
}

/// The start and the end of a long text, with a count of what lay between.
pub fn head_and_tail(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let start = head(text, bytes / 2);
    let end = tail(text, bytes / 2);
    let left_out = text.len() - start.len() - end.len();
    format!("{start}\n[{left_out} bytes left out]\n{end}").into()
}

/// One line of at most `chars` characters, for titles and lists.
pub fn one_line(text: &str, chars: usize) -> String {
    let mut spaced = text
        .split_whitespace()
        .flat_map(|word| " ".chars().chain(word.chars()))
        .skip(1);
    let mut line: String = spaced.by_ref().take(chars).collect();
    if spaced.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// The text without a leading byte order mark.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// A typed document as it would be with no BOM and Unix line endings.
pub fn tidy(text: &str) -> String {
    without_bom(text).replace("\r\n", "\n")
}

/// As [`tidy`], for a document that is only read: a lone CR ends a line too.
pub fn normalised(text: &str) -> String {
    tidy(text).replace('\r', "\n")
}

/// Whether `c` is of a script that is written without spaces between words.
pub fn is_cjk(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

/// Lower-case words, and overlapping pairs of CJK characters, which need no dictionary.
pub fn terms(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().flat_map(char::to_lowercase).collect();
    let mut terms = Vec::new();
    let class = |c: char| (is_cjk(c), c.is_alphanumeric());
    for run in chars.chunk_by(|a, b| class(*a) == class(*b)) {
        if is_cjk(run[0]) && run.len() > 1 {
            terms.extend(run.windows(2).map(String::from_iter));
        } else if run[0].is_alphanumeric() {
            terms.push(run.iter().collect());
        }
    }
    terms
}

/// A number with its noun: `1 file`, `2 files`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A list that gives at most `most` names: `a, b and 3 more`.
pub fn some_of(names: &[String], most: usize) -> String {
    let named = names[..names.len().min(most)].join(", ");
    match names.len().saturating_sub(most) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// A file's content as it is added to a prompt.
pub fn attached(name: &str, content: &str) -> String {
    format!("File {name}:\n````\n{content}\n````")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suggest::suggest;

    fn mangled_texts() -> Vec<String> {
        let samples = ["Fix the 解析器 in İstanbul,\r\n then  test it?"];
        troupe_mangle::mangled(&samples, 2000).collect()
    }

    #[test]
    fn cuts_land_on_character_boundaries() {
        let text = "a汉🙂é字";
        for bytes in 0..=text.len() + 1 {
            assert!(head(text, bytes).len() <= bytes);
            assert!(text.starts_with(head(text, bytes)));
            assert!(tail(text, bytes).len() <= bytes);
            assert!(text.ends_with(tail(text, bytes)));
        }
    }

    #[test]
    fn one_line_folds_spaces_and_counts_characters() {
        assert_eq!(one_line(" 修复\n 这个 错误", 5), "修复 这…");
    }

    #[test]
    fn any_text_can_be_cut() {
        for text in mangled_texts() {
            let bytes = text.len() / 2;
            assert!(text.starts_with(head(&text, bytes)));
            assert!(text.ends_with(tail(&text, bytes)));
        }
    }

    #[test]
    fn any_text_fits_on_one_line() {
        for text in mangled_texts() {
            assert!(one_line(&text, 9).chars().count() <= 9);
        }
    }

    #[test]
    fn normalised_text_has_no_carriage_return() {
        for text in mangled_texts() {
            assert!(!normalised(&text).contains('\r'));
        }
    }

    #[test]
    fn a_term_is_one_word() {
        for text in mangled_texts() {
            for term in terms(&text) {
                assert!(!term.is_empty());
                assert!(!term.contains(char::is_whitespace));
            }
        }
    }

    #[test]
    fn space_around_a_prompt_does_not_change_the_suggested_mode() {
        for text in mangled_texts() {
            assert_eq!(suggest(&text), suggest(&format!(" {text}\n")), "{text:?}");
        }
    }

    #[test]
    fn terms_split_latin_from_chinese() {
        assert_eq!(
            terms("修改TypeScript文件夹, read_file"),
            ["修改", "typescript", "文件", "件夹", "read", "file"]
        );
    }
}
