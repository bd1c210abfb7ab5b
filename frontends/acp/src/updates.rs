//! Translates between troupe's events and the protocol's messages.

use anyhow::Result;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};
use troupe::{
    NewMessage, Troupe,
    approval::{Ask, Decision},
    edits_of,
    event::{Event, TodoList, ToolResult},
    ids::{CallId, RunId},
    model::ToolCall,
    policy::ModeChoice,
    tool::ToolKind,
};
use troupe_views::{
    approval::{describe_need, describe_rules},
    transcript::{EntryKind, call_title, entry},
};

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// An update that adds a piece of text to a message or a thought. An empty piece makes none.
fn chunk(kind: &str, content: &str) -> Option<Value> {
    if content.is_empty() {
        return None;
    }
    Some(json!({ "sessionUpdate": kind, "content": text(content) }))
}

/// Turns one session's events, in order, into updates for the editor.
pub struct Translator {
    troupe: Troupe,
    cwd: PathBuf,
    /// The events are stored ones, for an editor that has seen nothing of the session.
    is_replay: bool,
    /// The open calls that the editor shows as a diff.
    shown_as_diff: HashSet<CallId>,
    /// The diff of each open call that writes a whole file. Only its result tells what the file held.
    overwrites: HashMap<CallId, Value>,
}

impl Translator {
    /// For events as they happen.
    pub fn live(troupe: Troupe, cwd: &Path) -> Self {
        Self {
            troupe,
            cwd: cwd.into(),
            is_replay: false,
            shown_as_diff: HashSet::new(),
            overwrites: HashMap::new(),
        }
    }

    /// For the stored events of a session that is being loaded.
    pub fn replaying(troupe: Troupe, cwd: &Path) -> Self {
        Self {
            is_replay: true,
            ..Self::live(troupe, cwd)
        }
    }

    pub fn updates(&mut self, event: &Event) -> Vec<Value> {
        let update = match event {
            Event::Chunk(_) | Event::CallStart(_) if self.is_replay => None,
            Event::Chunk(piece) => {
                let thought = chunk("agent_thought_chunk", &piece.reasoning);
                let message = chunk("agent_message_chunk", &piece.text);
                return thought.into_iter().chain(message).collect();
            }
            Event::Assistant(message) if self.is_replay => {
                chunk("agent_message_chunk", &message.text)
            }
            Event::Assistant(_) => None,
            Event::Call(call) => Some(self.call(call)),
            Event::CallStart(start) => Some(json!({
                "sessionUpdate": "tool_call_update",
                "toolCallId": start.call_id,
                "status": "in_progress",
            })),
            Event::Result(result) => Some(self.result(result)),
            Event::ScriptCall(inner) => Some(self.call(&inner.call)),
            Event::ScriptResult(inner) => Some(
                self.result(&ToolResult {
                    text: entry(event)
                        .map(|entry| entry.text)
                        .unwrap_or_default()
                        .into(),
                    ..inner.result.clone()
                }),
            ),
            Event::ScriptPrint(_) | Event::ScriptReplay(_) => entry(event)
                .and_then(|entry| chunk("agent_thought_chunk", &format!("{}\n", entry.text))),
            Event::Todo(list) => Some(plan(list)),
            other => entry(other).and_then(|entry| match entry.kind {
                EntryKind::User if self.is_replay => chunk("user_message_chunk", &entry.text),
                EntryKind::Warning => chunk("agent_thought_chunk", &format!("{}\n", entry.text)),
                _ => None,
            }),
        };
        Vec::from_iter(update)
    }

    fn call(&mut self, call: &ToolCall) -> Value {
        let kind = match self.troupe.tool_kind(&call.name) {
            ToolKind::Read => "read",
            ToolKind::Edit => "edit",
            ToolKind::Search => "search",
            ToolKind::Command | ToolKind::Job => "execute",
            ToolKind::Fetch => "fetch",
            ToolKind::Delegate | ToolKind::Discovery | ToolKind::Defined | ToolKind::Other => {
                "other"
            }
        };
        let mut diffs = Vec::new();
        for edit in edits_of(call) {
            diffs.push(json!({
                "type": "diff",
                "path": self.cwd.join(edit.path).to_string_lossy(),
                "oldText": edit.old,
                "newText": edit.new,
            }));
        }
        // With no old text, an editor takes the file for new.
        if let [diff] = &diffs[..]
            && call.name == "write_file"
            && diff["path"]
                .as_str()
                .is_some_and(|path| Path::new(path).exists())
        {
            self.overwrites.insert(call.id.clone(), diffs.remove(0));
        }
        if !diffs.is_empty() {
            self.shown_as_diff.insert(call.id.clone());
        }
        json!({
            "sessionUpdate": "tool_call",
            "toolCallId": call.id,
            "title": call_title(call),
            "kind": kind,
            "status": "pending",
            "rawInput": serde_json::from_str::<Value>(&call.arguments).ok(),
            "content": diffs,
        })
    }

    fn result(&mut self, result: &ToolResult) -> Value {
        // New content would take the place of an edit's diff.
        let keeps_diff = self.shown_as_diff.remove(&result.call_id) && !result.is_error;
        let overwrite = self
            .overwrites
            .remove(&result.call_id)
            .filter(|_| !result.is_error);
        let content = if keeps_diff {
            Value::Null
        } else if let Some(mut diff) = overwrite {
            diff["oldText"] = json!(result.replaced);
            json!([diff])
        } else {
            json!([{ "type": "content", "content": text(&result.text) }])
        };
        json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": result.call_id,
            "status": if result.is_error { "failed" } else { "completed" },
            "content": content,
        })
    }
}

fn plan(list: &TodoList) -> Value {
    let entries = list.items.iter().map(|item| {
        let status = item.status.as_str().replace('-', "_");
        json!({ "content": item.text, "priority": "medium", "status": status })
    });
    json!({ "sessionUpdate": "plan", "entries": entries.collect::<Value>() })
}

/// The modes that the editor may offer, and the one in force.
pub fn modes(current: ModeChoice) -> Value {
    let available: Value = ModeChoice::ALL
        .iter()
        .map(|mode| json!({ "id": mode, "name": mode }))
        .collect();
    json!({ "currentModeId": current, "availableModes": available })
}

/// The request that has the editor ask for an approval.
pub fn permission(run: &RunId, call: &CallId, ask: &Ask) -> Value {
    let title = troupe::text::one_line(&ask.subject, 200);
    let content = text(&format!(
        "{}\n\n````\n{}\n````\n\nThis allows {}.",
        ask.reason,
        ask.subject,
        describe_need(ask)
    ));
    json!({
        "sessionId": run,
        "options": permission_options(ask),
        "toolCall": {
            "toolCallId": call,
            "title": title,
            "content": [{ "type": "content", "content": content }],
        },
    })
}

fn permission_options(ask: &Ask) -> Vec<Value> {
    let mut options = vec![permission_option(
        Decision::Once,
        "Allow once",
        "allow_once",
    )];
    if ask.can_be_remembered() {
        let rules = describe_rules(ask);
        for (decision, how_long) in [
            (Decision::Session, "for this session"),
            (Decision::Project, "always in this project"),
        ] {
            let name = format!("Allow {rules} {how_long}");
            options.push(permission_option(decision, &name, "allow_always"));
        }
    }
    options.push(permission_option(Decision::Deny, "Deny", "reject_once"));
    options
}

fn permission_option(decision: Decision, name: &str, kind: &str) -> Value {
    json!({ "optionId": decision, "name": name, "kind": kind })
}

/// The items of an array. Any other value has none.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The text of a string. Any other value gives an empty one.
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Joins the content blocks of a prompt into one message.
pub fn message(blocks: &Value) -> Result<NewMessage> {
    let mut parts = Vec::new();
    let mut images = Vec::new();
    for block in items(blocks) {
        match block["type"].as_str() {
            Some("image") => {
                let decoded = DecoderReader::new(string(&block["data"]).as_bytes(), &STANDARD);
                images.push(troupe::load_image("the image", decoded)?);
            }
            Some("resource") => {
                let uri = string(&block["resource"]["uri"]);
                let content = string(&block["resource"]["text"]);
                parts.push(troupe::text::attached(uri, content));
            }
            Some("resource_link") => parts.push(string(&block["uri"]).to_owned()),
            _ => parts.push(string(&block["text"]).to_owned()),
        }
    }
    Ok(NewMessage::new(&parts.join("\n")).images(images))
}

/// The editor's MCP servers as `key=value` settings. The person set them up there, so they get the network.
pub fn server_settings(servers: &Value) -> Vec<String> {
    let mut pairs = Vec::new();
    for server in items(servers) {
        let mut set = |key: &str, value: &Value| {
            if !value.is_null() {
                pairs.push(format!("mcp.{}.{key}={value}", server["name"]));
            }
        };
        for key in ["command", "args", "url"] {
            set(key, &server[key]);
        }
        if server["type"] == "sse" || server["type"] == "http" {
            set("transport", &server["type"]);
        }
        set("network", &Value::Bool(true));
        for table in ["env", "headers"] {
            for entry in items(&server[table]) {
                set(&format!("{table}.{}", entry["name"]), &entry["value"]);
            }
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: &str = r#"[{"type":"text","text":"你好"},{"type":"resource","resource":{"uri":"u","text":"t"}},{"type":"image","data":"AA=="}]"#;
    const SERVERS: &str =
        r#"[{"name":"a.b\"\nmode","command":"c","args":["d"],"env":[{"name":"E=","value":"f"}]}]"#;

    /// The samples, with values of the wrong type in them.
    fn malformed_input() -> Vec<Value> {
        troupe_mangle::retyped(BLOCKS)
            .chain(troupe_mangle::retyped(SERVERS))
            .map(|sent| serde_json::from_str(&sent).unwrap())
            .collect()
    }

    #[test]
    fn whatever_an_editor_sends_becomes_a_message_or_an_error() {
        for sent in malformed_input() {
            // No sample holds a real image, so one that names an image must be refused.
            let names_image = items(&sent).any(|block| block["type"] == "image");
            assert_eq!(message(&sent).is_err(), names_image);
        }
    }

    #[test]
    fn whatever_an_editor_sends_sets_only_mcp_settings() {
        for sent in malformed_input() {
            for pair in server_settings(&sent) {
                assert!(pair.starts_with("mcp."), "{pair:?}");
                assert!(!pair.contains('\n'), "{pair:?}");
            }
        }
    }
}
