//! What a project's settings may do before a person trusts them: tune, and narrow, but never widen.

use crate::document::{leaves, merge, nested, value_at};
use std::str::FromStr;
use toml::{Table, Value};
use troupe_core::policy::{Approval, KnowledgeUse, Mode, SandboxLevel, matches};

/// Takes out of `project` what needs trust, given the settings `below` it, and returns those keys.
pub fn narrow(project: &mut Table, below: &Table) -> Vec<String> {
    let mut kept = Table::new();
    let mut ignored = Vec::new();
    for (path, value) in leaves(project) {
        let keys: Vec<&str> = path.iter().map(String::as_str).collect();
        if is_harmless(&keys, value, below) {
            merge(&mut kept, &nested(&path, value.clone()));
        } else {
            ignored.push(format!("`{}`", path.join(".")));
        }
    }
    *project = kept;
    ignored
}

fn is_harmless(path: &[&str], value: &Value, below: &Table) -> bool {
    let old = value_at(below, path);
    if old == Some(value) {
        return true;
    }
    match path {
        ["model", "context_window" | "max_output_tokens" | "effort"]
        | ["encodings", _]
        | ["pool", _]
        | ["sandbox", "hidden"]
        | [
            "knowledge",
            "similarity_threshold" | "max_result_tokens" | "top",
        ]
        | [
            "modes",
            _,
            "max_steps"
            | "renewals"
            | "history_turns"
            | "max_tool_result_bytes"
            | "max_context_tokens"
            | "visible_tools"
            | "recall",
        ]
        | ["presets", _, "instructions"] => true,
        ["presets", name, "tools" | "sandbox" | "extend" | "mode"] => {
            value_at(below, &["presets", *name]).is_none()
        }
        ["mode"] => is_no_wider::<Mode>(value, old),
        ["modes", _, "sandbox"] => is_no_wider::<SandboxLevel>(value, old),
        ["modes", _, "approval"] => is_no_wider::<Approval>(value, old),
        ["modes", _, "knowledge_base"] => is_no_wider::<KnowledgeUse>(value, old),
        ["modes", _, "tools"] => {
            names(Some(value)).all(|name| names(old).any(|pattern| matches(pattern, name)))
        }
        ["sandbox", "network" | "secrets"] | ["web", "fetch"] => value.as_bool() == Some(false),
        _ => false,
    }
}

/// Whether both values are levels of `T`, and `new` allows no more than `old`.
fn is_no_wider<T: FromStr + Ord>(new: &Value, old: Option<&Value>) -> bool {
    let parse = |value: &Value| value.as_str()?.parse::<T>().ok();
    parse(new)
        .zip(old.and_then(parse))
        .is_some_and(|(new, old)| new <= old)
}

fn names(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}
