//! A server's prompts, as slash commands.

use super::McpConnection;
use crate::{ToolError, refuse};
use rmcp::model::GetPromptRequestParams;
use serde_json::{Map, Value, json};
use std::sync::Arc;
use troupe_core::text;

/// The name of the prompt that `command` asks of `server`: as `SERVER:NAME`, or as `mcp__SERVER__NAME`.
pub fn prompt_named<'a>(server: &str, command: &'a str) -> Option<&'a str> {
    let short = command
        .strip_prefix(server)
        .and_then(|rest| rest.strip_prefix(':'));
    short.or_else(|| {
        command
            .strip_prefix("mcp__")?
            .strip_prefix(server)?
            .strip_prefix("__")
    })
}

fn declared(prompt: &Value) -> impl Iterator<Item = (&str, bool)> {
    let arguments = prompt["arguments"].as_array().into_iter().flatten();
    arguments
        .filter_map(|argument| Some((argument["name"].as_str()?, argument["required"] == true)))
}

/// How a prompt is called, such as `/tracker:triage <issue> [label]`.
pub(super) fn usage(server: &str, prompt: &Value) -> String {
    let argument = |(name, is_required)| {
        if is_required {
            format!(" <{name}>")
        } else {
            format!(" [{name}]")
        }
    };
    let arguments: String = declared(prompt).map(argument).collect();
    text::one_line(
        &format!(
            "/{server}:{}{arguments}",
            prompt["name"].as_str().unwrap_or_default()
        ),
        300,
    )
}

/// Words go to `NAME=`, or else to the arguments in order, and the last takes the rest. `None` if one is missing.
fn bind(prompt: &Value, typed: &str) -> Option<Map<String, Value>> {
    let mut bound = Map::new();
    let mut words = Vec::new();
    for word in crate::skills::words(typed) {
        match word.split_once('=') {
            Some((name, value)) if declared(prompt).any(|(known, _)| known == name) => {
                bound.insert(name.into(), value.into());
            }
            _ => words.push(word),
        }
    }
    let open: Vec<&str> = declared(prompt)
        .map(|(name, _)| name)
        .filter(|name| !bound.contains_key(*name))
        .collect();
    if !open.is_empty() && words.len() > open.len() {
        let rest = words.split_off(open.len() - 1).join(" ");
        words.push(rest);
    }
    bound.extend(
        open.into_iter()
            .map(str::to_owned)
            .zip(words.into_iter().map(Value::from)),
    );
    declared(prompt)
        .all(|(name, is_required)| !is_required || bound.contains_key(name))
        .then_some(bound)
}

impl McpConnection {
    pub(super) async fn prompts(self: &Arc<Self>) -> Result<Vec<Value>, ToolError> {
        let list = async |peer: rmcp::Peer<rmcp::RoleClient>| {
            if peer
                .peer_info()
                .is_none_or(|info| info.capabilities.prompts.is_none())
            {
                return Ok(Vec::new());
            }
            peer.list_all_prompts().await
        };
        Ok(self
            .ask(list)
            .await?
            .iter()
            .map(|prompt| json!(prompt))
            .collect())
    }

    /// The text of one of its prompts, for the arguments that the person typed.
    pub async fn prompt(self: &Arc<Self>, name: &str, typed: &str) -> Result<String, ToolError> {
        let prompts = self.prompts().await?;
        let Some(prompt) = prompts.iter().find(|prompt| prompt["name"] == name) else {
            return refuse(format!(
                "the MCP server `{}` has no prompt `{name}`; `troupe mcp list` shows them",
                self.name
            ));
        };
        let Some(arguments) = bind(prompt, typed) else {
            return refuse(format!(
                "an argument is missing; type {}",
                usage(&self.name, prompt)
            ));
        };
        let request = GetPromptRequestParams::new(name).with_arguments(arguments);
        let filled = json!(
            self.ask(async move |peer| peer.get_prompt(request).await)
                .await?
        );
        let mut parts = vec![format!("The user's command /{}:{name} says:", self.name)];
        for message in filled["messages"].as_array().into_iter().flatten() {
            let speaker = if message["role"] == "assistant" {
                "You answered: "
            } else {
                ""
            };
            parts.push(format!(
                "{speaker}{}",
                super::tools::text_of(&message["content"])
            ));
        }
        Ok(parts.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(typed: &str) -> Value {
        json!(bind(
            &json!({"arguments": [{"name": "a", "required": true}, {"name": "b"}]}),
            typed
        ))
    }

    #[test]
    fn words_are_bound_by_name_or_in_order() {
        assert_eq!(bound("'甲 乙' x=1 y"), json!({"a": "甲 乙", "b": "x=1 y"}));
        assert_eq!(bound("b=1 it's here"), json!({"b": "1", "a": "it's here"}));
    }

    #[test]
    fn a_required_argument_is_never_left_out() {
        for typed in troupe_mangle::mangled(&["b='1 2' \"x", ""], 1000) {
            let bound = bound(&typed);
            assert!(bound.is_null() || bound["a"].is_string());
        }
    }
}
