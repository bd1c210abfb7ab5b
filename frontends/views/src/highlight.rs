//! Tells a line of code's strings, comments, numbers and keywords apart, for the common languages together: a wrong colour
//! costs less than a grammar for each.

const KEYWORDS: &str = "as async await break case catch class const continue def do done elif else enum esac except export extends false \
    False fi finally fn for from func function if impl import in interface let loop match mod mut new nil None null package pub raise return \
    self static struct switch then this throw trait true True try type use var void where while with yield";

const HASH_COMMENT_LANGUAGES: [&str; 10] = [
    "py", "python", "sh", "bash", "shell", "toml", "yaml", "yml", "ruby", "rb",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    String,
    Comment,
    Number,
    Keyword,
    Other,
}

/// The pieces of a line, in order. `language` is its name, or its files' extension.
pub fn tokens<'a>(mut rest: &'a str, language: &'a str) -> impl Iterator<Item = (Token, &'a str)> {
    let comment = if HASH_COMMENT_LANGUAGES.contains(&language) {
        "#"
    } else {
        "//"
    };
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let word_length = rest
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(rest.len());
        let (length, token) = if let Some(length) = quoted_length(rest, language) {
            (length, Token::String)
        } else if rest.starts_with(comment) {
            (rest.len(), Token::Comment)
        } else if first.is_ascii_digit() {
            (word_length, Token::Number)
        } else if is_keyword(&rest[..word_length]) {
            (word_length, Token::Keyword)
        } else {
            (word_length.max(first.len_utf8()), Token::Other)
        };
        let (piece, after) = rest.split_at(length);
        rest = after;
        Some((token, piece))
    })
}

fn is_keyword(word: &str) -> bool {
    word.len() > 1 && KEYWORDS.split(' ').any(|keyword| keyword == word)
}

/// The length of the string that `code` starts with, if it does, with both its quotes.
fn quoted_length(code: &str, language: &str) -> Option<usize> {
    let quote = code.chars().next()?;
    if !matches!(quote, '"' | '\'' | '`') {
        return None;
    }
    let inner_length = code[1..].find(quote)?;
    let is_lifetime = quote == '\'' && matches!(language, "rust" | "rs") && inner_length >= 4;
    if is_lifetime {
        return None;
    }
    Some(inner_length + 2)
}
