//! A token estimate that costs one pass and no vocabulary.

/// Errs high on Chinese, JSON and encoded data, where a count of bytes over four errs dangerously low.
pub fn estimate(text: &str) -> u32 {
    // In tenths of a token.
    let mut tenths: u64 = 0;
    let (mut previous, mut run) = ('\n', 0u32);
    for c in text.chars() {
        let continues = match c {
            'a'..='z' => previous.is_ascii_alphabetic(),
            'A'..='Z' => previous.is_ascii_uppercase(),
            '0'..='9' => previous.is_ascii_digit(),
            ' ' | '\t' | '\n' | '\r' => previous.is_ascii_whitespace(),
            _ => c.is_ascii() && previous.is_ascii_punctuation(),
        };
        run = if continues { run + 1 } else { 0 };
        tenths += match c {
            _ if !c.is_ascii() => [0, 0, 5, 10, 25][c.len_utf8()],
            ' ' if run == 0 => 0,
            _ if run == 0 && c.is_ascii_alphanumeric() && previous.is_ascii_alphanumeric() => 14,
            _ if run == 0 => 10,
            'a'..='z' if run < 6 => 0,
            'a'..='z' => 3,
            ' ' | '\t' | '\n' | '\r' => 1,
            _ => 4,
        };
        previous = c;
    }
    u32::try_from(tenths.div_ceil(10)).unwrap_or(u32::MAX)
}
