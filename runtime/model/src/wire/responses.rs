//! OpenAI's Responses, with nothing stored at the provider.

use super::{
    EventReader, StreamState, TextOrParts, body, count, filtered, object, own_opaque, string,
    unknown_ending, visible_images, visible_text,
};
use serde::Serialize;
use serde_json::{Value, json};
use troupe_core::{
    ids::CallId,
    model::{Message, ModelError, ModelSpec, Request, ToolCall, Usage},
    tool::ToolSpec,
};

/// An entry of a request's `input`.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputItem<'a> {
    FunctionCall {
        call_id: &'a CallId,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a CallId,
        output: TextOrParts<'a>,
    },
    #[serde(untagged)]
    Message {
        role: &'a str,
        content: TextOrParts<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a Value>,
    },
    #[serde(untagged)]
    Reasoning(&'a Value),
}

fn parts(message: &Message, model: &ModelSpec) -> TextOrParts<'static> {
    let images = visible_images(message, model)
        .iter()
        .map(|image| json!({"type": "input_image", "image_url": image.data_url()}));
    let text = json!({"type": "input_text", "text": visible_text(message, model)});
    TextOrParts::Parts([text].into_iter().chain(images).collect())
}

fn push_items<'a>(input: &mut Vec<InputItem<'a>>, message: &'a Message, model: &ModelSpec) {
    match message {
        Message::User { .. } => input.push(InputItem::Message {
            role: "user",
            content: parts(message, model),
            phase: None,
        }),
        Message::Tool { call, .. } => {
            let output = if visible_images(message, model).is_empty() {
                TextOrParts::Text(visible_text(message, model))
            } else {
                parts(message, model)
            };
            input.push(InputItem::FunctionCallOutput {
                call_id: call,
                output,
            });
        }
        // Reasoning with nothing after it is refused.
        Message::Assistant { text, calls, .. } if text.is_empty() && calls.is_empty() => {}
        Message::Assistant { text, calls, .. } => {
            let kept = own_opaque(message, model).and_then(Value::as_array);
            let kept = kept.map(Vec::as_slice).unwrap_or_default();
            let reasoning = kept.iter().filter(|item| item["type"] == "reasoning");
            input.extend(reasoning.map(InputItem::Reasoning));
            if !text.is_empty() {
                input.push(InputItem::Message {
                    role: "assistant",
                    content: TextOrParts::Text((**text).into()),
                    phase: kept.iter().rev().find_map(|item| item.get("phase")),
                });
            }
            for call in calls {
                input.push(InputItem::FunctionCall {
                    call_id: &call.id,
                    name: &call.name,
                    arguments: &call.arguments,
                });
            }
        }
    }
}

#[derive(Serialize)]
struct WireTool<'a> {
    r#type: &'a str,
    #[serde(flatten)]
    spec: &'a ToolSpec,
    strict: bool,
}

fn wire_tool(spec: &ToolSpec) -> WireTool<'_> {
    WireTool {
        r#type: "function",
        spec,
        strict: false,
    }
}

pub fn encode(request: &Request) -> Vec<u8> {
    let model = &request.setup.model;
    let mut input = Vec::with_capacity(request.items.len());
    for item in &request.items {
        push_items(&mut input, &item.message, model);
    }
    let tools: Vec<_> = request.setup.tools.iter().map(wire_tool).collect();
    let fields = json!({
        "model": model.name,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": request.max_output_tokens,
        "tools": null,
        "instructions": request.setup.system_text(),
    });
    body(request, object(fields), &tools, "input", &input)
}

/// Adds to what goes back with the reply in later requests.
fn keep(state: &mut StreamState<'_>, item: Value) {
    match &mut state.opaque {
        Value::Array(items) => items.push(item),
        empty => *empty = json!([item]),
    }
}

/// Reads a stream of output items.
pub struct ItemReader;

impl EventReader for ItemReader {
    fn read(&mut self, event: &Value, state: &mut StreamState<'_>) -> Result<(), ModelError> {
        let response = &event["response"];
        let delta = string(&event["delta"]);
        match string(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => state.builder.plain(delta),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                state.builder.reasoning(delta)
            }
            "output_item.done" => read_item(&event["item"], state),
            "failed" => {
                let error = json!({"error": response["error"]}).to_string();
                return Err(crate::fault::classify(None, None, &error));
            }
            "incomplete" if response["incomplete_details"]["reason"] == "content_filter" => {
                return Err(filtered());
            }
            "completed" if response["status"] == "cancelled" => {
                return Err(unknown_ending("cancelled"));
            }
            kind @ ("completed" | "incomplete") => {
                let reply = &mut state.builder.reply;
                reply.truncated = kind == "incomplete" || response["status"] == "incomplete";
                reply.usage = read_usage(&response["usage"]);
                state.complete();
            }
            _ => {}
        }
        Ok(())
    }
}

/// Takes in an output item that is whole.
fn read_item(item: &Value, state: &mut StreamState<'_>) {
    match string(&item["type"]) {
        "message" => {
            if state.builder.reply.text.is_empty() {
                for part in item["content"].as_array().into_iter().flatten() {
                    state.builder.plain(string(&part["text"]));
                }
            }
            if item["phase"].is_string() {
                keep(state, json!({"type": "message", "phase": item["phase"]}));
            }
        }
        "function_call" => state.builder.reply.calls.push(ToolCall {
            id: CallId::new(string(&item["call_id"])),
            name: string(&item["name"]).into(),
            arguments: string(&item["arguments"]).into(),
        }),
        // Without its content, the id names something that was never stored.
        "reasoning" if item["encrypted_content"].is_string() => {
            let kept = json!({
                "type": "reasoning",
                "id": item["id"],
                "summary": item["summary"],
                "encrypted_content": item["encrypted_content"],
            });
            keep(state, kept);
        }
        _ => {}
    }
}

fn read_usage(usage: &Value) -> Option<Usage> {
    if !usage.is_object() {
        return None;
    }
    let details = &usage["input_tokens_details"];
    Some(Usage {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        cached_tokens: count(&details["cached_tokens"]),
        cache_write_tokens: count(&details["cache_write_tokens"]),
        ..Usage::default()
    })
}
