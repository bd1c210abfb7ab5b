//! Ollama's own chat API. Its `/v1` ignores the window and overrides the model's temperature.

use super::{
    EventReader, StreamState, body_of, count, function_tools, object, string, unknown_ending,
    visible_images, visible_text,
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::borrow::Cow;
use troupe_core::{
    ids::CallId,
    model::{Message, ModelError, Request, ToolCall, Usage},
};

/// Parameters that other formats have at the top of the body, and this one under `options`.
const OPTIONS: &[&str] = &[
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "repeat_penalty",
];

#[derive(Default, Serialize)]
struct OllamaMessage<'a> {
    role: &'a str,
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    thinking: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    images: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a CallId>,
}

fn wire_call(call: &ToolCall) -> Value {
    let arguments = object(serde_json::from_str(&call.arguments).unwrap_or_default());
    json!({"id": call.id, "function": {"name": call.name, "arguments": arguments}})
}

pub fn encode(request: &Request) -> Vec<u8> {
    let model = &request.setup.model;
    let mut messages = vec![OllamaMessage {
        role: "system",
        content: request.setup.system_text().into(),
        ..OllamaMessage::default()
    }];
    let mut open_calls: &[ToolCall] = &[];
    for message in request.items.iter().map(|item| &item.message) {
        let images = visible_images(message, model).iter();
        let mut wire = OllamaMessage {
            role: "user",
            content: visible_text(message, model),
            images: images.map(|image| &*image.base64).collect(),
            ..OllamaMessage::default()
        };
        match message {
            Message::User { .. } => {}
            Message::Assistant {
                reasoning, calls, ..
            } => {
                open_calls = calls;
                wire.role = "assistant";
                wire.tool_calls = calls.iter().map(wire_call).collect();
                if !calls.is_empty() {
                    wire.thinking = reasoning;
                }
            }
            Message::Tool { call, .. } => {
                let answered = open_calls.iter().find(|open| open.id == *call);
                wire.role = "tool";
                wire.tool_name = answered.map(|call| call.name.as_str());
                wire.tool_call_id = Some(call);
            }
        }
        messages.push(wire);
    }
    let tools = function_tools(request);
    body_of(request, fields(request), &tools, "messages", &messages)
}

fn fields(request: &Request) -> Map<String, Value> {
    let model = &request.setup.model;
    let mut options = object(json!({"num_ctx": model.context_window}));
    if let Some(tokens) = request.max_output_tokens {
        options.insert("num_predict".into(), tokens.into());
    }
    let mut fields = object(json!({
        "model": model.name,
        "stream": true,
        // An error can be answered by compaction. A prompt that is cut in silence loses the task.
        "truncate": false,
        "tools": null,
    }));
    for (name, value) in model.params.clone() {
        match name.as_str() {
            "options" => options.extend(object(value)),
            "max_tokens" => {
                options.insert("num_predict".into(), value);
            }
            "reasoning_effort" if value == "none" => {
                fields.insert("think".into(), false.into());
            }
            "reasoning_effort" => {
                fields.insert("think".into(), value);
            }
            option if OPTIONS.contains(&option) => {
                options.insert(name, value);
            }
            _ => {
                fields.insert(name, value);
            }
        }
    }
    fields.insert("options".into(), options.into());
    fields
}

/// Reads a stream with one JSON object on each line.
pub struct LineReader;

impl EventReader for LineReader {
    fn read(&mut self, event: &Value, state: &mut StreamState<'_>) -> Result<(), ModelError> {
        let message = &event["message"];
        state.builder.reasoning(string(&message["thinking"]));
        state.builder.text(string(&message["content"]));
        let reply = &mut state.builder.reply;
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            reply.calls.push(ToolCall {
                id: CallId::new(string(&call["id"])),
                name: string(&call["function"]["name"]).into(),
                arguments: match &call["function"]["arguments"] {
                    Value::Null => "{}".into(),
                    arguments => arguments.to_string(),
                },
            });
        }
        if event["done"] != true {
            return Ok(());
        }
        match string(&event["done_reason"]) {
            "" | "stop" => {}
            "length" => reply.truncated = true,
            other => return Err(unknown_ending(other)),
        }
        reply.usage = Some(Usage {
            input_tokens: count(&event["prompt_eval_count"]),
            output_tokens: count(&event["eval_count"]),
            ..Usage::default()
        });
        state.complete();
        Ok(())
    }
}
