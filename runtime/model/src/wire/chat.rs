//! Chat Completions, read tolerantly enough for every server that claims to speak it.

use super::{
    Content, Format, Progress, body, count, filtered, object, own_opaque, string, unknown_ending,
    visible_images, visible_text,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use troupe_core::{
    ids::CallId,
    model::{Api, Fault, Image, Message, ModelError, Quirk, Request, ToolCall, Usage},
};

/// How servers say that a reply is whole.
const WHOLE: &[&str] = &[
    "stop",
    "tool_calls",
    "function_call",
    "tool_use",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
    "complete",
    "completed",
    "normal",
];

#[derive(Default, Serialize)]
struct Wire<'a> {
    role: &'a str,
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<Calls<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a CallId>,
}

/// A message's calls, and what the server attached to each by its position.
struct Calls<'a>(&'a [ToolCall], Cow<'a, Value>);

impl Serialize for Calls<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().enumerate().map(|(n, call)| {
            WireCall {
                id: &call.id,
                r#type: "function",
                function: Function {
                    name: &call.name,
                    arguments: &call.arguments,
                },
                extra_content: self
                    .1
                    .as_object()
                    .and_then(|extra| extra.get(&n.to_string())),
            }
        }))
    }
}

#[derive(Serialize)]
struct WireCall<'a> {
    id: &'a CallId,
    r#type: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

fn user<'a>(text: Cow<'a, str>, images: &[Image]) -> Wire<'a> {
    let pictures = images
        .iter()
        .map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    let content = match images {
        [] => Content::Text(text),
        _ => Content::Parts(
            [json!({"type": "text", "text": text})]
                .into_iter()
                .chain(pictures)
                .collect(),
        ),
    };
    Wire {
        role: "user",
        content,
        ..Wire::default()
    }
}

/// What goes with a message's calls: the server's own signature, or its word for having none.
fn call_extras(opaque: &Value, must_be_signed: bool) -> Cow<'_, Value> {
    if must_be_signed && opaque["extra"].is_null() {
        let unsigned = json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
        return Cow::Owned(json!({ "0": unsigned }));
    }
    Cow::Borrowed(&opaque["extra"])
}

/// Marks the system prompt, the end of this request and the end of the one before.
fn mark_for_cache(messages: &mut [Wire<'_>]) {
    let reply = messages.iter().rposition(|wire| wire.role == "assistant");
    let ends = [Some(1), reply, Some(messages.len())];
    for end in ends.into_iter().flatten() {
        let content = &mut messages[end - 1].content;
        if let Content::Text(text) = content {
            *content = Content::Parts(vec![json!({"type": "text", "text": text})]);
        }
        if let Content::Parts(parts) = content {
            parts[0]["cache_control"] = json!({"type": "ephemeral"});
        }
    }
}

pub fn encode(request: &Request) -> Vec<u8> {
    let model = &request.setup.model;
    let mut messages = Vec::with_capacity(request.items.len() + 1);
    messages.push(Wire {
        role: "system",
        content: Content::Text(request.setup.system_text().into()),
        ..Wire::default()
    });
    // A server that has sent `reasoning_content` may insist on it in every assistant message from then on.
    let never_empty = model.quirks.contains(&Quirk::NonEmptyReasoning);
    let mut thinking = model.api == Api::DeepSeek || never_empty;
    let must_be_signed = model.quirks.contains(&Quirk::SignedCalls);
    let mut pictures: Vec<Image> = Vec::new();
    for (n, item) in request.items.iter().enumerate() {
        let (text, images) = (
            visible_text(&item.message, model),
            visible_images(&item.message, model),
        );
        match &item.message {
            Message::User { .. } => messages.push(user(text, images)),
            Message::Assistant {
                reasoning, calls, ..
            } => {
                let opaque = own_opaque(&item.message, model).unwrap_or(&Value::Null);
                thinking |= opaque["field"] == "reasoning_content";
                let reasoning = if never_empty && reasoning.is_empty() {
                    " "
                } else {
                    reasoning
                };
                messages.push(Wire {
                    role: "assistant",
                    content: Content::Text(text),
                    reasoning_content: thinking.then_some(reasoning),
                    reasoning: (opaque["field"] == "reasoning" && !calls.is_empty())
                        .then_some(reasoning),
                    reasoning_details: opaque.get("details"),
                    tool_calls: (!calls.is_empty())
                        .then(|| Calls(calls, call_extras(opaque, must_be_signed))),
                    tool_call_id: None,
                });
            }
            Message::Tool { call, .. } => {
                messages.push(Wire {
                    role: "tool",
                    content: Content::Text(text),
                    tool_call_id: Some(call),
                    ..Wire::default()
                });
                // A tool message holds only text, and nothing may come between a step's results.
                pictures.extend_from_slice(images);
                if !pictures.is_empty()
                    && !request
                        .items
                        .get(n + 1)
                        .is_some_and(|next| matches!(next.message, Message::Tool { .. }))
                {
                    messages.push(user(
                        "The images from the results above:".into(),
                        &std::mem::take(&mut pictures),
                    ));
                }
            }
        }
    }
    if model.quirks.contains(&Quirk::CacheMarks) {
        mark_for_cache(&mut messages);
    }
    let tools: Vec<Value> = request
        .setup
        .tools
        .iter()
        .map(|tool| json!({"type": "function", "function": tool}))
        .collect();
    let cap = if model.api == Api::OpenAiChat {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let fields = json!({
        "model": model.name,
        "stream": true,
        "stream_options": {"include_usage": true},
        cap: request.max_output_tokens,
        "tools": (!tools.is_empty()).then_some(tools),
    });
    body(request, object(fields), "messages", &messages)
}

/// The stream's `index` of each call so far.
#[derive(Default)]
pub struct Chunks(Vec<Option<u64>>);

impl Format for Chunks {
    fn read(&mut self, event: &Value, progress: &mut Progress<'_>) -> Result<(), ModelError> {
        if event["usage"]["prompt_tokens"].is_u64() {
            progress.gathered.reply.usage = Some(usage(&event["usage"]));
        }
        let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
        if !choice["error"].is_null() {
            return Err(crate::fault::classify(None, None, &choice.to_string()));
        }
        if let Some(field) = ["reasoning_content", "reasoning"]
            .into_iter()
            .filter(|field| delta[field].is_string())
            .min_by_key(|field| delta[field] == "")
        {
            progress.opaque["field"] = field.into();
            progress.gathered.reasoning(string(&delta[field]));
        }
        delta["reasoning_details"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|detail| add_detail(&mut progress.opaque, detail));
        read_content(&delta["content"], progress);
        progress.gathered.text(string(&delta["refusal"]));
        delta["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|piece| self.add_to_call(piece, progress));
        read_ending(&string(&choice["finish_reason"]).to_lowercase(), progress)
    }
}

/// Mistral sends a list of parts, some of which hold parts of its reasoning.
fn read_content(content: &Value, progress: &mut Progress<'_>) {
    progress.gathered.text(string(content));
    for part in content.as_array().into_iter().flatten() {
        progress.gathered.text(string(&part["text"]));
        progress.gathered.reasoning(string(&part["thinking"]));
        for thought in part["thinking"].as_array().into_iter().flatten() {
            progress.gathered.reasoning(string(&thought["text"]));
        }
    }
}

fn read_ending(reason: &str, progress: &mut Progress<'_>) -> Result<(), ModelError> {
    let gave_up = |kind| {
        ModelError::new(
            kind,
            format!("the provider gave up on the reply ({reason})"),
        )
    };
    match reason {
        "" | "null" => return Ok(()),
        "length" | "max_tokens" | "model_length" => progress.gathered.reply.truncated = true,
        "error"
        | "abort"
        | "insufficient_system_resource"
        | "network_error"
        | "malformed_function_call" => return Err(gave_up(Fault::Passing { wait: None })),
        "model_context_window_exceeded" => return Err(gave_up(Fault::Overflow { window: None })),
        "content_filter" | "sensitive" => return Err(filtered()),
        whole if WHOLE.contains(&whole) => {}
        other => return Err(unknown_ending(other)),
    }
    progress.finished = true;
    Ok(())
}

impl Chunks {
    /// A new id starts a new call, even under an index that is in use. So does a name after whole arguments.
    fn add_to_call(&mut self, piece: &Value, progress: &mut Progress<'_>) {
        let calls = &mut progress.gathered.reply.calls;
        let (index, id, name) = (
            piece["index"].as_u64(),
            string(&piece["id"]),
            string(&piece["function"]["name"]),
        );
        let arguments = match &piece["function"]["arguments"] {
            whole @ Value::Object(_) => whole.to_string(),
            part => string(part).to_owned(),
        };
        let latest = self
            .0
            .iter()
            .rposition(|known| index.is_none() || *known == index);
        let continues = |n: &usize| {
            let call = &calls[*n];
            let restarts = !name.is_empty()
                && !arguments.is_empty()
                && serde_json::from_str::<Value>(&call.arguments).is_ok();
            (id.is_empty() || call.id.as_str().is_empty() || call.id.as_str() == id) && !restarts
        };
        let n = latest.filter(continues).unwrap_or(calls.len());
        if n == calls.len() {
            calls.push(ToolCall {
                id: CallId::new(""),
                name: String::new(),
                arguments: String::new(),
            });
            self.0.push(index);
        }
        if !id.is_empty() {
            calls[n].id = CallId::new(id);
        }
        if calls[n].name != name {
            calls[n].name.push_str(name);
        }
        calls[n].arguments.push_str(&arguments);
        if piece["extra_content"].is_object() {
            progress.opaque["extra"][n.to_string()] = piece["extra_content"].clone();
        }
    }
}

/// OpenRouter streams a block of reasoning in pieces, and wants it back whole.
fn add_detail(opaque: &mut Value, detail: &Value) {
    let Some(fields) = detail.as_object() else {
        return;
    };
    let mut details = if let Value::Array(details) = opaque["details"].take() {
        details
    } else {
        Vec::new()
    };
    let same = |last: &&mut Value| {
        last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && detail["data"].is_null()
    };
    match details.last_mut().filter(same) {
        None => details.push(detail.clone()),
        Some(last) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                match (&mut last[name], name.as_str()) {
                    (Value::String(text), "text" | "summary") => text.push_str(string(value)),
                    (field, _) => *field = value.clone(),
                }
            }
        }
    }
    opaque["details"] = details.into();
}

fn usage(usage: &Value) -> Usage {
    let details = &usage["prompt_tokens_details"];
    Usage {
        input_tokens: count(&usage["prompt_tokens"]),
        output_tokens: count(&usage["completion_tokens"]),
        cached_tokens: count(&usage["prompt_cache_hit_tokens"])
            .max(count(&details["cached_tokens"])),
        cache_write_tokens: count(&details["cache_write_tokens"]),
        cost: usage["cost"].as_f64(),
        estimated: false,
    }
}
