//! The calls for a block of commands.

use serde_json::json;
use troupe_core::{
    model::ToolCall,
    policy::Policy,
    tool::names::{GREP, READ_FILE, SHELL},
};

/// The calls that run a block. Looking at a file becomes `read_file`, which lets the model change it
/// afterwards.
pub fn calls(block: &str, policy: &Policy, read_only: bool) -> Vec<ToolCall> {
    // In a transcript, the lines with no prompt are output.
    let typed: Vec<&str> = block
        .lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .collect();
    let script = if typed.is_empty() {
        block.trim().to_owned()
    } else {
        typed.join("\n")
    };
    let lines = script.lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let reads: Option<Vec<Vec<ToolCall>>> = lines.map(|line| as_reads(line, policy)).collect();
    if let Some(reads) = reads {
        return reads.concat();
    }
    if !policy.allows(SHELL) {
        return Vec::new();
    }
    let mut arguments = json!({ "command": script });
    if read_only {
        arguments["read_only"] = true.into();
    }
    vec![ToolCall::unnamed(SHELL, &arguments)]
}

/// The calls of file tools that stand in for a line, if it only looks at files.
fn as_reads(line: &str, policy: &Policy) -> Option<Vec<ToolCall>> {
    if line.contains(|c| "|&;<>$`*?(){}".contains(c)) || !policy.allows(READ_FILE) {
        return None;
    }
    let words = shlex::split(line)?;
    let (program, rest) = words.split_first()?;
    let operands: Vec<&String> = rest.iter().filter(|word| !word.starts_with('-')).collect();
    let read = |path: &str| ToolCall::unnamed(READ_FILE, &json!({ "path": path }));
    let has_shell = policy.allows(SHELL);
    match (program.as_str(), &operands[..]) {
        ("cat", [_, ..]) => Some(operands.iter().map(|path| read(path)).collect()),
        ("ls", []) if !has_shell => Some(vec![read(".")]),
        ("ls", [folder]) if !has_shell => Some(vec![read(folder)]),
        ("grep" | "rg", [pattern] | [pattern, _]) if !has_shell => {
            let ignore_case = rest
                .iter()
                .any(|word| word.starts_with('-') && word.contains('i'));
            let arguments =
                json!({"pattern": pattern, "path": operands.get(1), "ignore_case": ignore_case});
            Some(vec![ToolCall::unnamed(GREP, &arguments)])
        }
        _ => None,
    }
}
