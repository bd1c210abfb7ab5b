//! A token estimate that costs one pass and no vocabulary.

/// Roughly how many tokens a text has. It errs high on Chinese, JSON and encoded data, where a count
/// of bytes over four errs dangerously low.
pub fn estimate(text: &str) -> u32 {
    let mut tenths: u64 = 0;
    let mut previous = '\n';
    let mut run: u32 = 0;
    for c in text.chars() {
        run = if continues_run(previous, c) {
            run + 1
        } else {
            0
        };
        tenths += tenths_of_a_token(previous, c, run);
        previous = c;
    }
    u32::try_from(tenths.div_ceil(10)).unwrap_or(u32::MAX)
}

/// Whether `c` goes on with the word, number, space or punctuation that `previous` is part of.
#[inline]
fn continues_run(previous: char, c: char) -> bool {
    match c {
        'a'..='z' => previous.is_ascii_alphabetic(),
        'A'..='Z' => previous.is_ascii_uppercase(),
        '0'..='9' => previous.is_ascii_digit(),
        ' ' | '\t' | '\n' | '\r' => previous.is_ascii_whitespace(),
        _ => c.is_ascii() && previous.is_ascii_punctuation(),
    }
}

/// What `c` costs, when `run` characters of its run come before it.
#[inline]
fn tenths_of_a_token(previous: char, c: char, run: u32) -> u64 {
    if !c.is_ascii() {
        return [0, 0, 5, 10, 25][c.len_utf8()];
    }
    if run > 0 {
        return match c {
            'a'..='z' if run < 6 => 0,
            'a'..='z' => 3,
            ' ' | '\t' | '\n' | '\r' => 1,
            _ => 4,
        };
    }
    if c == ' ' {
        0
    } else if c.is_ascii_alphanumeric() && previous.is_ascii_alphanumeric() {
        14
    } else {
        10
    }
}
