//! Boils a failed command's output down to its first failures, since a small model reads slowly.

use std::{collections::HashSet, path::Path};
use troupe_core::text;

const MAX_BYTES: usize = 700;
const LINE_BYTES: usize = 200;
const LAST_LINES: usize = 2;

fn says_nothing(line: &str) -> bool {
    let bare = line.trim();
    !bare.contains(|c: char| c.is_alphanumeric() && !"FE".contains(c))
        || bare.starts_with("Traceback (most recent")
        || bare.starts_with("Ran ")
        || bare.ends_with(" ... ok")
}

fn tells_of_failure(line: &str) -> bool {
    let line = line.to_lowercase();
    ["fail", "error", "panic", "not ok"]
        .iter()
        .any(|word| line.contains(word))
}

/// A command's output from its first failure on, and its last lines. Short output comes back with
/// only its rulers and repeated lines gone.
pub fn condense(output: &str, workspace: &Path) -> String {
    let output = output.replace(&format!("{}/", workspace.display()), "");
    let mut seen = HashSet::new();
    let lines: Vec<_> = output
        .lines()
        .filter(|line| !says_nothing(line) && seen.insert(*line))
        .map(|line| text::cut(line, LINE_BYTES, "…"))
        .collect();
    let whole = lines.join("\n");
    if whole.len() <= MAX_BYTES {
        return whole;
    }
    let (body, last) = lines.split_at(lines.len().saturating_sub(LAST_LINES));
    let start = body
        .iter()
        .position(|line| tells_of_failure(line))
        .unwrap_or(0);
    let mut condensed = String::new();
    for line in &body[start..] {
        if condensed.len() + line.len() > MAX_BYTES {
            condensed += "[More was left out.]\n";
            break;
        }
        condensed.extend([line, "\n"]);
    }
    condensed + &last.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_and_the_ending_stay() {
        let failure = |n| {
            format!(
                "=====\nFAIL: test_{n}\n  File \"/w/项目/t.py\", line 9\nAssertionError: {n} != 0\n"
            )
        };
        let output = format!(
            "FFF.\n{}FAILED\n[exit code 1]",
            (1..99).map(failure).collect::<String>()
        );
        let condensed = condense(&output, Path::new("/w/项目"));
        assert!(
            condensed
                .starts_with("FAIL: test_1\n  File \"t.py\", line 9\nAssertionError: 1 != 0\n")
        );
        assert!(condensed.ends_with("[exit code 1]"));
        assert!(condensed.len() < 800);
    }

    #[test]
    fn unittest_s_count_and_time_are_left_out() {
        let output = "FAIL: test_a\nRan 3 tests in 0.002s\nFAILED";
        assert_eq!(condense(output, Path::new("/w")), "FAIL: test_a\nFAILED");
    }
}
