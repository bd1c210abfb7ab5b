//! Fills in a skill or a command, as other agents write their placeholders.

/// `template`, with what was typed after its name. A placeholder for an argument that was not given stays, since a
/// shell's `$1` looks the same.
pub fn fill(template: &str, typed: &str) -> String {
    let words = words(typed);
    // Claude Code has counted both ways.
    let first = usize::from(!has_zero(template));
    let mut parts = template.split('$');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (value, rest) = placeholder(part, typed, &words, first).unwrap_or(("$", part));
        text += value;
        text += rest;
    }
    text
}

/// What was typed after a command's name, split as a shell would if its quotes are closed.
pub fn words(typed: &str) -> Vec<String> {
    shlex::split(typed).unwrap_or_else(|| typed.split_whitespace().map(str::to_owned).collect())
}

fn has_zero(template: &str) -> bool {
    template
        .split('$')
        .skip(1)
        .any(|part| number_in(part).is_some_and(|(number, _)| number == 0))
}

/// The digit that a text starts with, unless it is part of an amount, and the text after it.
fn number_in(text: &str) -> Option<(usize, &str)> {
    let digit = text.chars().next()?.to_digit(10)?;
    let rest = &text[1..];
    let after_point = rest.strip_prefix(['.', ',']).unwrap_or(rest);
    (!after_point.starts_with(|c: char| c.is_ascii_digit())).then_some((digit as usize, rest))
}

/// The value of the placeholder that `part` starts with, and the text after it.
fn placeholder<'a>(
    part: &'a str,
    typed: &'a str,
    words: &'a [String],
    first: usize,
) -> Option<(&'a str, &'a str)> {
    let Some(rest) = part.strip_prefix("ARGUMENTS") else {
        let (number, rest) = number_in(part)?;
        return Some((words.get(number.checked_sub(first)?)?, rest));
    };
    match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((index, rest)) => Some((
            words
                .get(index.parse::<usize>().ok()?)
                .map_or("", String::as_str),
            rest,
        )),
        None => Some((typed, rest)),
    }
}

/// Claude Code runs `` !`command` `` as it loads the text. Here the model is left to, so that it meets the gates.
pub fn leave_commands_to_the_model(text: &str) -> String {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("!`") {
        result += before;
        let stands_alone =
            result.is_empty() || result.ends_with(char::is_whitespace) || result.ends_with('：');
        result += if stands_alone {
            "[run this first, and use its output] `"
        } else {
            "!`"
        };
        rest = after;
    }
    result + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_placeholder_is_filled() {
        assert_eq!(
            fill("$ARGUMENTS|$1|$2.|$ARGUMENTS[1]", "甲 'b c'"),
            "甲 'b c'|甲|b c.|b c"
        );
        assert_eq!(fill("$0 $1", "a b"), "a b");
    }

    #[test]
    fn prices_variables_and_arguments_that_were_not_given_stay() {
        assert_eq!(
            fill("$1.50 $0.99 $10 $HOME $2 $1", "a"),
            "$1.50 $0.99 $10 $HOME $2 a"
        );
    }

    #[test]
    fn an_argument_is_not_filled_in_again() {
        assert_eq!(fill("$1 $2", "'$2' $ARGUMENTS"), "$2 $ARGUMENTS");
    }

    #[test]
    fn a_macro_in_backticks_is_no_command() {
        assert_eq!(
            leave_commands_to_the_model("use `vec!` here"),
            "use `vec!` here"
        );
    }

    #[test]
    fn a_template_with_no_placeholder_is_never_altered() {
        for text in troupe_mangle::mangled(&["修复 $ARGUMENTS[0] 和 $1 !`ls`"], 2000) {
            assert!(text.contains('$') || fill(&text, "a \"b") == text);
            fill(&text, &text);
        }
    }
}
