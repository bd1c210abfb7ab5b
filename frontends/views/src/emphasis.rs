//! Emphasis in Chinese Markdown.
//!
//! CommonMark takes `**` between punctuation and a letter for plain text, since it expects a space there. Chinese has none,
//! as in `**注意：**文字`.

use troupe::text::is_cjk;

/// Stands between the punctuation and the stars while the text is parsed, and is to be removed afterwards.
pub const SPACER: char = '\u{fdd0}';

pub fn with_spacers(markdown: &str) -> String {
    let is_punctuation = |c: char| !c.is_alphanumeric() && !c.is_whitespace() && c != '\\';
    let needs_spacer = |mark: char, letter: char| {
        is_punctuation(mark) && letter.is_alphanumeric() && (!mark.is_ascii() || is_cjk(letter))
    };
    let mut spaced = String::with_capacity(markdown.len());
    let mut rest = markdown;
    while let Some(start) = rest.find('*') {
        spaced += &rest[..start];
        let after_stars = rest[start..].trim_start_matches('*');
        let before = spaced.chars().next_back().unwrap_or(' ');
        let after = after_stars.chars().next().unwrap_or(' ');
        spaced.extend(needs_spacer(before, after).then_some(SPACER));
        spaced += &rest[start..rest.len() - after_stars.len()];
        spaced.extend(needs_spacer(after, before).then_some(SPACER));
        rest = after_stars;
    }
    spaced + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_spacers_is_added_to_any_text() {
        for text in troupe_mangle::mangled(&["**注意：**文字*「甲」*乙 \\*a `b*`"], 2000) {
            assert_eq!(
                with_spacers(&text).replace(SPACER, ""),
                text.replace(SPACER, "")
            );
        }
    }
}
