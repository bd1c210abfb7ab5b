//! OpenAI's Responses, with nothing stored at the provider.

use super::{
    Content, Format, Progress, body, count, filtered, object, own_opaque, string, unknown_ending,
    visible_images, visible_text,
};
use serde::Serialize;
use serde_json::{Value, json};
use troupe_core::{
    ids::CallId,
    model::{Message, ModelError, ModelSpec, Request, ToolCall, Usage},
};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    FunctionCall {
        call_id: &'a CallId,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a CallId,
        output: Content<'a>,
    },
    #[serde(untagged)]
    Said {
        role: &'a str,
        content: Content<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a Value>,
    },
    #[serde(untagged)]
    Reasoning(&'a Value),
}

fn parts(message: &Message, model: &ModelSpec) -> Content<'static> {
    let images = visible_images(message, model)
        .iter()
        .map(|image| json!({"type": "input_image", "image_url": image.data_url()}));
    let text = json!({"type": "input_text", "text": visible_text(message, model)});
    Content::Parts([text].into_iter().chain(images).collect())
}

pub fn encode(request: &Request) -> Vec<u8> {
    let (model, mut input) = (
        &request.setup.model,
        Vec::with_capacity(request.items.len()),
    );
    for message in request.items.iter().map(|item| &item.message) {
        match message {
            Message::User { .. } => input.push(Input::Said {
                role: "user",
                content: parts(message, model),
                phase: None,
            }),
            Message::Tool { call, .. } => {
                let output = if visible_images(message, model).is_empty() {
                    Content::Text(visible_text(message, model))
                } else {
                    parts(message, model)
                };
                input.push(Input::FunctionCallOutput {
                    call_id: call,
                    output,
                });
            }
            // Reasoning with nothing after it is refused.
            Message::Assistant { text, calls, .. } if text.is_empty() && calls.is_empty() => {}
            Message::Assistant { text, calls, .. } => {
                let kept = own_opaque(message, model).and_then(Value::as_array);
                let kept = kept.into_iter().flatten();
                let reasoning = kept.clone().filter(|item| item["type"] == "reasoning");
                input.extend(reasoning.map(Input::Reasoning));
                input.extend((!text.is_empty()).then_some(Input::Said {
                    role: "assistant",
                    content: Content::Text((**text).into()),
                    phase: kept.filter_map(|item| item.get("phase")).next_back(),
                }));
                input.extend(calls.iter().map(
                    |ToolCall {
                         id,
                         name,
                         arguments,
                     }| Input::FunctionCall {
                        call_id: id,
                        name,
                        arguments,
                    },
                ));
            }
        }
    }
    let tools = request.setup.tools.iter().map(|tool| {
        json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false})
    });
    let fields = json!({
        "model": model.name,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": request.max_output_tokens,
        "tools": (tools.len() > 0).then(|| tools.collect::<Value>()),
        "instructions": request.setup.system_text(),
    });
    body(request, object(fields), "input", &input)
}

/// Adds to what goes back with the reply in later requests.
fn keep(progress: &mut Progress<'_>, item: Value) {
    match &mut progress.opaque {
        Value::Array(items) => items.push(item),
        empty => *empty = json!([item]),
    }
}

pub struct Items;

impl Format for Items {
    fn read(&mut self, event: &Value, progress: &mut Progress<'_>) -> Result<(), ModelError> {
        let (item, response) = (&event["item"], &event["response"]);
        match (
            string(&event["type"]).trim_start_matches("response."),
            string(&item["type"]),
        ) {
            ("output_text.delta" | "refusal.delta", _) => {
                progress.gathered.plain(string(&event["delta"]))
            }
            ("reasoning_summary_text.delta" | "reasoning_text.delta", _) => {
                progress.gathered.reasoning(string(&event["delta"]))
            }
            ("output_item.done", "message") => {
                if progress.gathered.reply.text.is_empty() {
                    for part in item["content"].as_array().into_iter().flatten() {
                        progress.gathered.plain(string(&part["text"]));
                    }
                }
                if item["phase"].is_string() {
                    keep(progress, json!({"type": "message", "phase": item["phase"]}));
                }
            }
            ("output_item.done", "function_call") => progress.gathered.reply.calls.push(ToolCall {
                id: CallId::new(string(&item["call_id"])),
                name: string(&item["name"]).into(),
                arguments: string(&item["arguments"]).into(),
            }),
            // Without its content, the id names something that was never stored.
            ("output_item.done", "reasoning") if item["encrypted_content"].is_string() => {
                let kept = json!({"type": "reasoning", "id": item["id"], "summary": item["summary"], "encrypted_content": item["encrypted_content"]});
                keep(progress, kept);
            }
            ("failed", _) => {
                return Err(crate::fault::classify(
                    None,
                    None,
                    &json!({"error": response["error"]}).to_string(),
                ));
            }
            ("incomplete", _) if response["incomplete_details"]["reason"] == "content_filter" => {
                return Err(filtered());
            }
            ("completed", _) if response["status"] == "cancelled" => {
                return Err(unknown_ending("cancelled"));
            }
            (kind @ ("completed" | "incomplete"), _) => {
                let (reply, usage) = (&mut progress.gathered.reply, &response["usage"]);
                reply.truncated = kind == "incomplete" || response["status"] == "incomplete";
                reply.usage = usage.is_object().then(|| Usage {
                    input_tokens: count(&usage["input_tokens"]),
                    output_tokens: count(&usage["output_tokens"]),
                    cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
                    cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
                    ..Usage::default()
                });
                (progress.finished, progress.closed) = (true, true);
            }
            _ => {}
        }
        Ok(())
    }
}
