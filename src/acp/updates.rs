//! Translates between troupe's events and the protocol's messages.

use crate::{
    views::approval::{describe_need, describe_rules},
    views::transcript::{Kind, call_changes, call_title, entry},
};
use anyhow::Result;
use base64::{engine::general_purpose::STANDARD, read::DecoderReader};
use serde_json::{Value, json};
use std::path::Path;
use troupe_core::{
    approval::{Ask, Decision},
    event::Event,
    ids::{CallId, MessageId, RunId},
    policy::ModeChoice,
    session::{Delivery, Envelope},
};

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn chunk(kind: &str, content: &str) -> Option<Value> {
    (!content.is_empty()).then(|| json!({ "sessionUpdate": kind, "content": text(content) }))
}

/// A `stored` event is being replayed to an editor that has seen nothing of the session.
pub fn of(event: &Event, cwd: &Path, stored: bool) -> impl Iterator<Item = Value> + use<> {
    let thought = match event {
        Event::Chunk(piece) if !stored => chunk("agent_thought_chunk", &piece.reasoning),
        _ => None,
    };
    thought.into_iter().chain(update(event, cwd, stored))
}

fn update(event: &Event, cwd: &Path, stored: bool) -> Option<Value> {
    match event {
        Event::Chunk(piece) if !stored => chunk("agent_message_chunk", &piece.text),
        Event::Assistant(message) => chunk("agent_message_chunk", &message.text).filter(|_| stored),
        Event::Call(call) => {
            let kind = match call.name.as_str() {
                "read_file" | "view_image" => "read",
                "write_file" | "edit_file" | "apply_patch" => "edit",
                "glob" | "grep" | "kb_search" | "history_search" | "web_search" => "search",
                "shell" | "job" => "execute",
                "web_fetch" => "fetch",
                _ => "other",
            };
            let diff = call_changes(call).into_iter()
                .map(|(path, old, new)| json!({ "type": "diff", "path": cwd.join(path).to_string_lossy(), "oldText": old, "newText": new }));
            let input: Option<Value> = serde_json::from_str(&call.arguments).ok();
            Some(
                json!({ "sessionUpdate": "tool_call", "toolCallId": call.id, "title": call_title(call), "kind": kind, "status": "pending", "rawInput": input, "content": Vec::from_iter(diff) }),
            )
        }
        Event::CallStart(start) if !stored => Some(
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": start.call_id, "status": "in_progress" }),
        ),
        Event::Result(result) => {
            // New content would take the place of an edit's diff.
            let is_edit = result.seen.is_some()
                && ["Wrote ", "Changed "]
                    .iter()
                    .any(|start| result.text.starts_with(start));
            let content =
                (!is_edit).then(|| json!([{ "type": "content", "content": text(&result.text) }]));
            Some(
                json!({ "sessionUpdate": "tool_call_update", "toolCallId": result.call_id, "status": if result.is_error { "failed" } else { "completed" }, "content": content }),
            )
        }
        Event::Todo(list) => {
            let entries = list.items.iter().map(|item| json!({ "content": item.text, "priority": "medium", "status": item.status.as_str().replace('-', "_") }));
            Some(json!({ "sessionUpdate": "plan", "entries": entries.collect::<Value>() }))
        }
        other => entry(other).and_then(|entry| match entry.kind {
            Kind::User if stored => chunk("user_message_chunk", &entry.text),
            Kind::Warning => chunk("agent_thought_chunk", &format!("{}\n", entry.text)),
            _ => None,
        }),
    }
}

pub fn modes(current: ModeChoice) -> Value {
    json!({ "currentModeId": current, "availableModes": ModeChoice::ALL.iter().map(|mode| json!({ "id": mode, "name": mode })).collect::<Value>() })
}

pub fn permission(run: &RunId, call: &CallId, ask: &Ask) -> Value {
    let option = |decision: Decision, name: String, kind: &str| json!({ "optionId": decision, "name": name, "kind": kind });
    let mut options = vec![
        option(Decision::Once, "Allow once".into(), "allow_once"),
        option(Decision::Deny, "Deny".into(), "reject_once"),
    ];
    if ask.can_be_remembered() {
        let lasting = [
            (Decision::Session, "for this session"),
            (Decision::Project, "always in this project"),
        ];
        options.splice(
            1..1,
            lasting.map(|(decision, how_long)| {
                option(
                    decision,
                    format!("Allow {} {how_long}", describe_rules(ask)),
                    "allow_always",
                )
            }),
        );
    }
    let content = text(&format!(
        "{}\n\n````\n{}\n````\n\nThis allows {}.",
        ask.reason,
        ask.subject,
        describe_need(ask)
    ));
    let title = troupe_core::text::one_line(&ask.subject, 200);
    json!({ "sessionId": run, "options": options, "toolCall": { "toolCallId": call, "title": title, "content": [{ "type": "content", "content": content }] } })
}

pub fn message(blocks: &Value, id: MessageId, delivery: Delivery) -> Result<Envelope> {
    let (mut parts, mut images) = (Vec::new(), Vec::new());
    for block in blocks.as_array().into_iter().flatten() {
        let field = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match block["type"].as_str() {
            Some("image") => {
                let image = troupe_tools::load_image(
                    "the image",
                    DecoderReader::new(field(&block["data"]).as_bytes(), &STANDARD),
                );
                images.push(image.map_err(|error| anyhow::anyhow!(error.0))?);
            }
            Some("resource") => parts.push(troupe_core::text::attached(
                &field(&block["resource"]["uri"]),
                &field(&block["resource"]["text"]),
            )),
            Some("resource_link") => parts.push(field(&block["uri"])),
            _ => parts.push(field(&block["text"])),
        }
    }
    Ok(Envelope {
        images,
        ..Envelope::new(id, parts.join("\n"), delivery)
    })
}

/// The editor's MCP servers as `key=value` settings. The person set them up there, so they get the network.
pub fn server_settings(servers: &Value) -> Vec<String> {
    let mut pairs = Vec::new();
    for server in servers.as_array().into_iter().flatten() {
        let mut set = |key: String, value: &Value| {
            pairs
                .extend((!value.is_null()).then(|| format!("mcp.{}.{key}={value}", server["name"])))
        };
        ["command", "args", "url"]
            .into_iter()
            .for_each(|key| set(key.into(), &server[key]));
        set("network".into(), &true.into());
        for table in ["env", "headers"] {
            server[table]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|entry| set(format!("{table}.{}", entry["name"]), &entry["value"]));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_an_editor_sends_becomes_a_message_or_an_error_and_only_mcp_settings() {
        let blocks = r#"[{"type":"text","text":"你好"},{"type":"resource","resource":{"uri":"u","text":"t"}},{"type":"image","data":"AA=="}]"#;
        let servers = r#"[{"name":"a.b\"\nmode","command":"c","args":["d"],"env":[{"name":"E=","value":"f"}]}]"#;
        for sent in troupe_mangle::retyped(blocks).chain(troupe_mangle::retyped(servers)) {
            let sent: Value = serde_json::from_str(&sent).unwrap();
            assert!(
                message(&sent, MessageId::new("m"), Delivery::Queue)
                    .map_or(true, |message| message.images.is_empty())
            );
            assert!(
                server_settings(&sent)
                    .iter()
                    .all(|pair| pair.starts_with("mcp.") && !pair.contains('\n'))
            );
        }
    }
}
