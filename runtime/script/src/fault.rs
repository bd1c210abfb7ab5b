//! Says why a script failed, and on which line.

use crate::interpreter::{MEMORY_MB, STACK_MB};
use std::time::Duration;
use troupe_core::text;

/// The script's name in a stack.
pub const FILE_NAME: &str = "<script>";
const MAX_MESSAGE_BYTES: usize = 6000;
/// What Node and browsers have, and a script lacks.
const ELSEWHERE: [&str; 7] = [
    "require", "process", "fs", "fetch", "Buffer", "Deno", "window",
];

pub enum Fault {
    Thrown,
    /// It computed for this long at a stretch.
    TooSlow(Duration),
}

pub fn explain(fault: Fault, thrown: &str, stack: &str, code: &str) -> String {
    let message = match fault {
        Fault::TooSlow(limit) => format!(
            "it computed for {} s without a pause, which is its limit. Look for a loop that never ends, or give it a longer timeout",
            limit.as_secs_f64()
        ),
        Fault::Thrown => in_words(thrown),
    };
    let Some((number, line)) = line_in(stack, code) else {
        return format!("The script failed: {message}");
    };
    let line = text::one_line(line, 200);
    format!("The script failed at line {number}: {message}\n{number} | {line}")
}

fn in_words(thrown: &str) -> String {
    let lacks = |name: &&str| thrown == format!("ReferenceError: {name} is not defined");
    // With no memory left for an error, QuickJS throws null.
    if ["null", "InternalError: out of memory"].contains(&thrown) {
        format!("it ran out of its {MEMORY_MB} MB of memory. Keep less at a time")
    } else if thrown.starts_with("RangeError: Maximum call stack") {
        format!("it ran out of its {STACK_MB} MB of stack. Look for a recursion that never ends")
    } else if thrown.starts_with("SyntaxError") {
        format!(
            "{thrown}. A script is the body of an async function in plain JavaScript, with no types, import or export"
        )
    } else if ELSEWHERE.iter().any(lacks) {
        format!("{thrown}. A script reaches files, commands and the web only through `tools`")
    } else {
        let thrown = thrown.strip_prefix("Error: ").unwrap_or(thrown);
        text::head_and_tail(thrown, MAX_MESSAGE_BYTES).into()
    }
}

/// The innermost of the script's own lines in a stack, with its number.
fn line_in<'a>(stack: &str, code: &'a str) -> Option<(usize, &'a str)> {
    let (_, place) = stack.split_once(&format!("{FILE_NAME}:"))?;
    let number: usize = place
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()?;
    // A bracket that is never closed shows after the last line.
    (1..=number).zip(code.lines()).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stack_gives_a_line_of_the_script_or_none() {
        let stacks = ["    at f (prelude:3:1)\n    at <anonymous> (<script>:2:14)\n"];
        for stack in troupe_mangle::mangled(&stacks, 2000) {
            let line = line_in(&stack, "一\n二");
            assert!(
                [None, Some((1, "一")), Some((2, "二"))].contains(&line),
                "{stack}"
            );
        }
    }
}
