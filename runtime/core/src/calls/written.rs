//! Finds calls that a model wrote into its text, in any chat template's markup or as bare JSON.

use super::{json, names};
use crate::{ids::CallId, model::ToolCall, tool::ToolSpec};
use serde_json::{Map, Value};

/// What templates open a call with.
const OPENERS: &[&str] = &[
    "<tool_call>",
    "<tool_calls>",
    "<function_call>",
    "<function_calls>",
    "<function=",
    "<invoke name=",
    "<minimax:tool_call>",
    "<｜DSML｜",
    "<｜tool▁call",
    "<|tool_call",
    "<|python_tag|>",
    "<|channel|>commentary to=",
    "[TOOL_CALLS]",
];
const NAME_KEYS: &[&str] = &["name", "tool", "tool_name", "function", "action"];
const ARGUMENT_KEYS: &[&str] = &["arguments", "parameters", "args", "input", "action_input"];
/// A reply is searched at this many places at most, which keeps the search linear.
const MAX_CANDIDATES: usize = 200;

/// What a reply's text says about calls.
#[derive(Debug, PartialEq)]
pub enum WrittenCalls {
    Nothing,
    /// The reply ends with these calls, and `prose` is what comes before them.
    Calls {
        prose: String,
        calls: Vec<ToolCall>,
    },
    /// It holds a call that is broken, or that may be only an example.
    Unclear,
}

/// Looks for calls in a reply. Inline code and quoted lines hold none.
pub fn find(text: &str, tools: &[ToolSpec]) -> WrittenCalls {
    let mut start = 0;
    let mut in_fence = false;
    let mut candidates = 0;
    for line in text.split_inclusive('\n') {
        let line_start = start;
        start += line.len();
        let trimmed = line.trim_start();
        if trimmed.starts_with("```") {
            in_fence = !in_fence;
            continue;
        }
        if trimmed.starts_with('>') {
            continue;
        }
        if let Some(at) = opener_in(line) {
            let (prose, markup) = text.split_at(line_start + at);
            return read_ending_calls(prose, markup, !in_fence, tools);
        }
        if candidates < MAX_CANDIDATES && may_open_bare_call(trimmed, tools) {
            candidates += 1;
            let (prose, rest) = text.split_at(line_start);
            if is_bare_call(rest, tools) {
                return read_ending_calls(prose, rest, false, tools);
            }
        }
    }
    WrittenCalls::Nothing
}

/// Where the first tag that opens a call begins, unless it is in inline code.
fn opener_in(line: &str) -> Option<usize> {
    let at = OPENERS.iter().filter_map(|tag| line.find(tag)).min()?;
    let in_inline_code = line[..at].matches('`').count() % 2 == 1;
    (!in_inline_code).then_some(at)
}

fn may_open_bare_call(line: &str, tools: &[ToolSpec]) -> bool {
    let function = line.split_once('(').map(|(name, _)| name);
    line.starts_with(['{', '[']) || tools.iter().any(|tool| Some(&*tool.name) == function)
}

/// Whether `text` opens with a call, whole or broken, of a tool that exists.
fn is_bare_call(text: &str, tools: &[ToolSpec]) -> bool {
    let text = text.trim_start();
    // Data such as `{"name": "bash", "version": "5"}` has a call's shape but for the wrapper.
    let is_wrapped = ARGUMENT_KEYS
        .iter()
        .any(|key| crate::text::head(text, 300).contains(key));
    let is_known = |call: &ToolCall| {
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
        names::resolve(&call.name, tools).is_some_and(|tool| {
            is_wrapped
                || tool.name == call.name && super::unknown(&arguments, &tool.parameters).is_empty()
        })
    };
    if let Some((calls, _)) = read_call(text.strip_prefix('[').unwrap_or(text)) {
        return calls
            .iter()
            .all(|call| is_known(call) && call.arguments != "{}");
    }
    if json::read_leading(text).is_some() {
        return false;
    }
    let opening = crate::text::head(text, 200).replace('\'', "\"");
    let words: Vec<&str> = opening.split('"').skip(1).step_by(2).collect();
    matches!(words[..], ["name", name, key, ..]
        if names::resolve(name, tools).is_some() && ARGUMENT_KEYS.contains(&key))
}

/// Reads the calls that end a reply. Markup outside a fence is meant as a call. Anything else is one
/// only if the reply has no prose.
fn read_ending_calls(
    prose: &str,
    markup: &str,
    is_unfenced_markup: bool,
    tools: &[ToolSpec],
) -> WrittenCalls {
    let prose = without_open_fence(prose).trim();
    let markup = markup.replace("｜DSML｜", "");
    let mut rest = skip_markup(&markup);
    let mut calls = Vec::new();
    while !rest.is_empty() {
        let Some((found, after)) = read_call(rest) else {
            return WrittenCalls::Unclear;
        };
        calls.extend(found);
        rest = skip_markup(after);
    }
    let all_known = calls
        .iter()
        .all(|call| names::resolve(&call.name, tools).is_some());
    // The gate answers an unknown name that is surely a call, and says which tools there are.
    let is_sure = is_unfenced_markup || prose.is_empty() && all_known;
    if calls.is_empty() || !is_sure {
        return WrittenCalls::Unclear;
    }
    WrittenCalls::Calls {
        prose: prose.into(),
        calls,
    }
}

/// The prose without a last line that opens a code fence.
fn without_open_fence(prose: &str) -> &str {
    let prose = prose.trim_end();
    let last_line = prose.rfind('\n').map_or(0, |at| at + 1);
    let is_open = prose.matches("```").count() % 2 == 1;
    if is_open && prose[last_line..].trim_start().starts_with("```") {
        return &prose[..last_line];
    }
    prose
}

/// Skips the tags, tokens, fences and punctuation that lie around a call's name and arguments.
fn skip_markup(mut text: &str) -> &str {
    const TOKENS: &[&str] = &[
        "[TOOL_CALLS]",
        "[ARGS]",
        "```json",
        "```",
        "<|channel|>commentary to=",
        "<|constrain|>json",
        "function<｜tool▁sep｜>",
        "[",
        "]",
        ",",
    ];
    loop {
        text = text.trim_start();
        if let Some(rest) = TOKENS.iter().find_map(|token| text.strip_prefix(token)) {
            text = rest;
            continue;
        }
        let is_tag = text.starts_with('<') && !text.starts_with("<arg_key>");
        match text.split_once('>') {
            Some((tag, rest)) if is_tag && !tag.contains(['=', '\n']) => text = rest,
            _ => return text,
        }
    }
}

fn tool_call(name: &str, arguments: &Value) -> ToolCall {
    ToolCall {
        id: CallId::new(""),
        name: name.into(),
        arguments: match arguments {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        },
    }
}

/// The calls that open `text`, and what follows them.
fn read_call(text: &str) -> Option<(Vec<ToolCall>, &str)> {
    let text = text.trim_start();
    if text.starts_with('{') {
        let (value, rest) = json::read_leading(text)?;
        let calls = match value["tool_calls"].as_array() {
            Some(list) => list.iter().map(from_json).collect::<Option<_>>()?,
            None => vec![from_json(&value)?],
        };
        return Some((calls, rest));
    }
    let tagged = tag_name(text, "<function=").or_else(|| tag_name(text, "<invoke name="));
    let (name, rest) = tagged.unwrap_or_else(|| {
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.:".contains(c));
        text.split_at(end.unwrap_or(text.len()))
    });
    if name.is_empty() {
        return None;
    }
    let (arguments, rest) = match json::read_leading(skip_markup(rest)) {
        Some(read) => read,
        None => read_tagged_arguments(rest)?,
    };
    Some((vec![tool_call(name, &arguments)], rest))
}

/// The call that a JSON object stands for, in any of the usual shapes.
fn from_json(value: &Value) -> Option<ToolCall> {
    let fields = value["function"].as_object().or(value.as_object())?;
    let (name_key, name) = NAME_KEYS
        .iter()
        .find_map(|key| Some((*key, fields.get(*key)?.as_str()?)))?;
    let mut others = fields.clone();
    for key in [name_key, "id", "type"] {
        others.shift_remove(key);
    }
    let wrapped = ARGUMENT_KEYS
        .iter()
        .find_map(|key| others.shift_remove(*key));
    match wrapped {
        Some(arguments) if others.is_empty() => Some(tool_call(name, &arguments)),
        // With a description beside its parameters, it defines a tool and does not call one.
        Some(_) => None,
        None => Some(tool_call(name, &Value::Object(others))),
    }
}

/// The name in `<opening"NAME" …>`, and what follows the tag.
fn tag_name<'a>(text: &'a str, opening: &str) -> Option<(&'a str, &'a str)> {
    let (inside, rest) = text.strip_prefix(opening)?.split_once('>')?;
    let name = inside.split_whitespace().next()?;
    Some((name.trim_matches(['"', '\'']), rest))
}

/// Reads arguments that each have a tag. A call that never closes may have been cut short.
fn read_tagged_arguments(mut text: &str) -> Option<(Value, &str)> {
    let mut arguments = Map::new();
    loop {
        text = text.trim_start();
        let parameter =
            tag_name(text, "<parameter=").or_else(|| tag_name(text, "<parameter name="));
        let (name, body, closing_tag) = if let Some((name, body)) = parameter {
            (name, body, "</parameter>")
        } else if let Some(rest) = text.strip_prefix("<arg_key>") {
            let (name, rest) = rest.split_once("</arg_key>")?;
            let body = rest.trim_start().strip_prefix("<arg_value>")?;
            (name, body, "</arg_value>")
        } else if text.starts_with("</") {
            return Some((arguments.into(), text));
        } else {
            return None;
        };
        let (value, rest) = body.split_once(closing_tag)?;
        // The template puts a value on lines of its own.
        let value = value.strip_prefix('\n').unwrap_or(value);
        let value = value.strip_suffix('\n').unwrap_or(value);
        arguments.insert(name.trim().into(), value.into());
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calls::tests::tools;

    const MEANT: &[&str] = &[
        r#"好<tool_call>{"name": "read_file", "arguments": {"path": "f"}}</tool_call>"#,
        "Let me look.\n<function=read_file>\n<parameter=path>\nf\n</parameter>\n</function>\n</tool_call>",
        r#"<function_calls><invoke name="read_file"><parameter name="path">f</parameter></invoke></function_calls>"#,
        r#"<｜DSML｜function_calls><｜DSML｜invoke name="read_file"><｜DSML｜parameter name="path" string="true">f</｜DSML｜parameter></｜DSML｜invoke>"#,
        "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>f</arg_value>\n</tool_call>",
        r#"[TOOL_CALLS]read_file[ARGS]{"path": "f"}"#,
        r#"[TOOL_CALLS][{"name": "read_file", "arguments": {"path": "f"}}]"#,
        r#"<|python_tag|>{"name": "read_file", "parameters": {"path": "f"}}"#,
        r#"<function=read_file>{"path": "f"}</function>"#,
        r#"<|tool_call_begin|>functions.read_file:0<|tool_call_argument_begin|>{"path": "f"}<|tool_call_end|>"#,
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>read_file\n```json\n{\"path\": \"f\"}\n```<｜tool▁call▁end｜>",
        r#"<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{"path": "f"}<|call|>"#,
        r#"{"name": "read_file", "arguments": "{\"path\": \"f\"}"}"#,
        "{'name': 'read_file', 'arguments': {'path': 'f'}}",
        "```json\n{\n  \"tool\": \"read_file\",\n  \"path\": \"f\"\n}\n```",
        r#"[{"type": "function", "function": {"name": "read_file", "arguments": {"path": "f"}}}]"#,
        r#"read_file(path="f")"#,
    ];

    #[test]
    fn each_template_s_markup_is_read_as_a_call() {
        for text in MEANT {
            let WrittenCalls::Calls { calls, .. } = find(text, &tools()) else {
                panic!("no call in {text}");
            };
            let repaired = crate::calls::repair(&calls[0], &tools());
            let arguments: Value = serde_json::from_str(&repaired.arguments).unwrap();
            assert_eq!(calls.len(), 1, "{text}");
            assert_eq!(repaired.name, "read_file", "{text}");
            assert_eq!(arguments, serde_json::json!({"path": "f"}), "{text}");
        }
    }

    #[test]
    fn a_broken_call_or_a_possible_example_is_unclear() {
        for text in [
            r#"<tool_call>{"name": "shell", "arguments": {"command": "rm -r bu"#,
            "<function=shell>\n<parameter=command>\nls\n</parameter>\n",
            r#"{"name": "shell", "arguments": {"command": "echo "hi""}}"#,
            "You could send:\n```json\n{\"name\": \"shell\", \"arguments\": {\"command\": \"ls\"}}\n```",
            r#"<tool_call>{"name": "shell", "arguments": {"command": "ls"}}</tool_call> It printed a."#,
        ] {
            assert_eq!(find(text, &tools()), WrittenCalls::Unclear, "{text}");
        }
    }

    #[test]
    fn an_answer_that_only_speaks_of_calls_holds_none() {
        for text in [
            "Qwen wraps a call in `<tool_call>` tags.",
            "> <tool_call>{\"name\": \"shell\", \"arguments\": {}}</tool_call>",
            r#"{"name": "left-pad", "version": "1.0.0"}"#,
            r#"{"name": "shell", "description": "Runs it", "parameters": {"type": "object"}}"#,
            "```python\nread_file(name)\n```",
            "[1] A footnote.",
            r#"{"action": "search", "query": "x"}"#,
            r#"{"name": "shell", "version": "5.2"}"#,
        ] {
            assert_eq!(find(text, &tools()), WrittenCalls::Nothing, "{text}");
        }
    }

    #[test]
    fn any_text_gives_prose_that_it_opens_with() {
        for text in troupe_mangle::mangled(MEANT, 5000) {
            if let WrittenCalls::Calls { prose, calls } = find(&text, &tools()) {
                assert!(text.trim_start().starts_with(&prose), "{text:?}");
                assert!(!calls.is_empty(), "{text:?}");
            }
        }
    }
}
