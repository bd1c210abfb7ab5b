//! Works out what a model meant by a call. It decides nothing about rights: the gate comes after.

mod arguments;
mod json;
mod names;
pub mod written;

pub use arguments::{conform, unknown};
pub use names::{advice, resolve};

use crate::{
    model::ToolCall,
    tool::{
        ToolSpec,
        names::{APPLY_PATCH, EDIT_FILE, READ_FILE, SHELL, USE_TOOL, WRITE_FILE},
    },
};
use serde_json::{Value, json};

const PATCH_START: &str = "*** Begin Patch";
const PATCH_END: &str = "*** End Patch";

/// `call` in the names and types of `tools`. A call that needs no repair keeps its exact text.
pub fn repair(call: &ToolCall, tools: &[ToolSpec]) -> ToolCall {
    let strict: Option<Value> = serde_json::from_str(&call.arguments).ok();
    let read = match &strict {
        Some(object @ Value::Object(_)) => Some(object.clone()),
        Some(Value::String(encoded_twice)) => read_loosely(encoded_twice),
        _ => read_loosely(&call.arguments),
    };
    let (name, repaired) = repair_parts(&call.name, read, tools);
    let arguments = match repaired {
        Some(value) if Some(&value) != strict.as_ref() => value.to_string(),
        _ => call.arguments.clone(),
    };
    ToolCall {
        id: call.id.clone(),
        name,
        arguments,
    }
}

/// An object that may be followed by a template's tokens, or a patch with no JSON around it.
fn read_loosely(text: &str) -> Option<Value> {
    if text.trim_start().starts_with(PATCH_START) {
        return Some(json!({ "patch": text }));
    }
    let (value, rest) = json::read_leading(text)?;
    let rest = rest.trim();
    let only_tokens = rest.is_empty() || rest.starts_with('<') && !rest.contains('{');
    (value.is_object() && only_tokens).then_some(value)
}

/// The name and the arguments that were meant. `arguments` is `None` if they could not be read.
fn repair_parts(
    written: &str,
    mut arguments: Option<Value>,
    tools: &[ToolSpec],
) -> (String, Option<Value>) {
    let mut name = written;
    if let Some(arguments) = &mut arguments {
        name = editor_command(written, arguments).unwrap_or(written);
    }
    let Some(tool) = names::resolve(name, tools) else {
        return (names::bare(name).to_owned(), arguments);
    };
    let Some(arguments) = arguments else {
        return (tool.name.clone(), None);
    };
    let mut arguments = conform(arguments, &tool.parameters);
    if tool.name == SHELL {
        join_words(&mut arguments);
        if let Some(patch) = patch_in(&arguments) {
            return repair_parts(APPLY_PATCH, Some(json!({ "patch": patch })), tools);
        }
    }
    if tool.name == USE_TOOL
        && let Some(inner) = arguments["name"].as_str().map(str::to_owned)
        && names::resolve(&inner, tools).is_some_and(|inner| inner.name != USE_TOOL)
        && arguments["arguments"].is_object()
    {
        let (name, inner) = repair_parts(&inner, Some(arguments["arguments"].take()), tools);
        arguments["name"] = name.into();
        arguments["arguments"] = inner.into();
    }
    (tool.name.clone(), Some(arguments))
}

/// Anthropic's editor is one tool with a `command` for each of three of ours.
fn editor_command(name: &str, arguments: &mut Value) -> Option<&'static str> {
    if !["str_replace_editor", "str_replace_based_edit_tool"].contains(&names::bare(name)) {
        return None;
    }
    let ours = match arguments["command"].as_str()? {
        "view" => READ_FILE,
        "create" => WRITE_FILE,
        "str_replace" => EDIT_FILE,
        _ => return None,
    };
    arguments.as_object_mut()?.shift_remove("command");
    Some(ours)
}

/// OpenAI's models give a command as a list of words, most often `["bash", "-lc", SCRIPT]`.
fn join_words(arguments: &mut Value) {
    let Ok(words) = serde_json::from_value::<Vec<String>>(arguments["command"].clone()) else {
        return;
    };
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let command = match words[..] {
        ["bash" | "sh", "-c" | "-lc", script] | [script] => Some(script.to_owned()),
        [APPLY_PATCH, patch] => Some(format!("{APPLY_PATCH} {patch}")),
        _ => shlex::try_join(words).ok(),
    };
    if let Some(command) = command {
        arguments["command"] = command.into();
    }
}

/// The patch of a command that is nothing but `apply_patch` with a here-document.
fn patch_in(arguments: &Value) -> Option<&str> {
    if arguments.as_object()?.len() > 1 {
        return None;
    }
    let command = arguments["command"].as_str()?.trim();
    if !command.starts_with(APPLY_PATCH) {
        return None;
    }
    let start = command.find(PATCH_START)?;
    let end = command.rfind(PATCH_END)? + PATCH_END.len();
    // Only the here-document's closing word may follow.
    if command[end..].split_whitespace().count() > 1 {
        return None;
    }
    command.get(start..end)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::ids::CallId;

    pub fn tools() -> Vec<ToolSpec> {
        let text = json!({"type": "string"});
        let whole = json!({"type": "integer"});
        let truth = json!({"type": "boolean"});
        let edit = json!({"type": "object", "properties": {"old": text, "new": text}});
        let tools = json!({
            "read_file": {"path": text, "offset": whole, "limit": whole},
            "edit_file": {"path": text, "old": text, "new": text, "edits": {"type": "array", "items": edit}},
            "apply_patch": {"patch": text},
            "grep": {"pattern": text, "ignore_case": truth, "files_only": truth},
            "shell": {"command": text, "cwd": text, "timeout_s": {"type": "number"}, "read_only": truth},
            "use_tool": {"name": text, "arguments": {"type": "object"}},
        });
        let spec = |(name, properties): (&String, &Value)| ToolSpec {
            name: name.clone(),
            description: String::new(),
            parameters: json!({"type": "object", "properties": properties}).into(),
        };
        tools.as_object().unwrap().iter().map(spec).collect()
    }

    fn repaired(name: &str, arguments: &str) -> ToolCall {
        let call = ToolCall {
            id: CallId::new("c"),
            name: name.into(),
            arguments: arguments.into(),
        };
        repair(&call, &tools())
    }

    #[track_caller]
    fn check(written: (&str, &str), meant: (&str, Value)) {
        let call = repaired(written.0, written.1);
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
        assert_eq!((&*call.name, arguments), meant);
    }

    #[test]
    fn numbers_and_strings_may_stand_for_each_other() {
        check(
            ("read_file", r#"{"path": 7, "offset": "2", "limit": 3.0}"#),
            ("read_file", json!({"path": "7", "offset": 2, "limit": 3})),
        );
    }

    #[test]
    fn truth_values_may_be_strings_and_a_blank_number_is_not_given() {
        check(
            (
                "shell",
                r#"{"command": "1", "read_only": "True", "timeout_s": ""}"#,
            ),
            ("shell", json!({"command": "1", "read_only": true})),
        );
    }

    #[test]
    fn arguments_may_be_encoded_twice_or_wrapped() {
        for arguments in [
            r#""{\"path\": \"f\"}""#,
            r#"{"arguments": {"path": "f"}}"#,
            r#"{"arguments": "{\"path\": \"f\"}"}"#,
            r#"{"path": "f"}<|call|>"#,
        ] {
            check(
                ("read_file", arguments),
                ("read_file", json!({"path": "f"})),
            );
        }
    }

    #[test]
    fn other_agents_names_become_ours() {
        check(
            (
                "Bash",
                r#"{"cmd": "ls", "workdir": "docs", "timeout": 120000}"#,
            ),
            (
                "shell",
                json!({"command": "ls", "cwd": "docs", "timeout_s": 120.0}),
            ),
        );
        check(
            (
                "MultiEdit",
                r#"{"filePath": "f", "edits": "[{\"old_string\": \"a\", \"new_string\": \"b\"}]"}"#,
            ),
            (
                "edit_file",
                json!({"path": "f", "edits": [{"old": "a", "new": "b"}]}),
            ),
        );
        check(
            (
                "functions.Grep:0",
                r#"{"query": "a", "case_sensitive": false}"#,
            ),
            ("grep", json!({"pattern": "a", "ignore_case": true})),
        );
        check(
            (
                "str_replace_editor",
                r#"{"command": "view", "path": "f", "view_range": [3, 5]}"#,
            ),
            ("read_file", json!({"path": "f", "offset": 3, "limit": 3})),
        );
    }

    #[test]
    fn a_command_may_be_a_list_of_words() {
        check(
            ("shell", r#"{"command": ["bash", "-lc", "ls | wc"]}"#),
            ("shell", json!({"command": "ls | wc"})),
        );
        check(
            ("shell", r#"{"command": ["echo", "a; b"]}"#),
            ("shell", json!({"command": "echo 'a; b'"})),
        );
    }

    #[test]
    fn a_patch_sent_to_the_shell_goes_to_its_tool() {
        let patch = "*** Begin Patch\n*** Delete File: f\n*** End Patch";
        let command = json!({"command": format!("apply_patch <<'EOF'\n{patch}\nEOF")});
        check(
            ("shell", &command.to_string()),
            ("apply_patch", json!({"patch": patch})),
        );
    }

    #[test]
    fn a_call_through_use_tool_is_repaired_too() {
        check(
            (
                "use_tool",
                r#"{"name": "Read", "arguments": "{\"file_path\": \"f\"}"}"#,
            ),
            (
                "use_tool",
                json!({"name": "read_file", "arguments": {"path": "f"}}),
            ),
        );
    }

    #[test]
    fn an_alias_never_overwrites_a_value() {
        let call = repaired("read_file", r#"{"path": "a", "file_path": "b"}"#);
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
        assert_eq!(unknown(&arguments, &tools()[0].parameters), ["file_path"]);
    }

    #[test]
    fn a_right_call_keeps_its_exact_text() {
        let arguments = r#"{ "limit":3,  "path":"f" }"#;
        assert_eq!(repaired("read_file", arguments).arguments, arguments);
    }

    #[test]
    fn a_repaired_call_needs_no_second_repair() {
        let sample =
            r#"{"cmd": ["a", "b"], "timeout": "9", "read_only": "no", "edits": [{"old_str": 1}]}"#;
        let samples = [sample];
        let inputs = troupe_mangle::mangled(&samples, 2000).chain(troupe_mangle::retyped(sample));
        for arguments in inputs {
            for name in ["Bash", "Edit", "use_tool"] {
                let once = repaired(name, &arguments);
                assert_eq!(repair(&once, &tools()), once, "{arguments}");
            }
        }
    }
}
