//! Guesses what comes next from what followed the same tokens before. An edit mostly repeats its file.
//!
//! Reading the weights is most of the cost of one token, so a pass checks a few guesses for little more.

/// A longer match is no better a sign.
const LONGEST_MATCH: usize = 16;

/// The guesses that are worth checking after `tokens`, in a pass that `writers` replies share.
pub fn draft(tokens: &[u32], writers: usize) -> &[u32] {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs
            .take(LONGEST_MATCH)
            .take_while(|(earlier, last)| earlier == last)
            .count()
    };
    // Of equals, this takes the latest.
    let Some((length, end)) = (1..tokens.len()).map(|end| (matched(end), end)).max() else {
        return &[];
    };
    let guesses = match (writers, length) {
        (_, 0) => 0,
        (1, 1) => 1,
        (1, 2..=9) => 3,
        (1, _) => 7,
        (_, 1..=3) => 0,
        (_, _) => 3,
    };
    &tokens[end..tokens.len().min(end + guesses)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_is_continued() {
        assert_eq!(draft(&[1, 2, 3, 4, 5, 6, 2, 7, 1, 2], 1), [3, 4, 5]);
    }

    #[test]
    fn a_new_token_has_no_draft() {
        assert_eq!(draft(&[1, 2, 3], 1), [0; 0]);
    }
}
