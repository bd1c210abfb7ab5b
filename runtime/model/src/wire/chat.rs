//! Chat Completions, read tolerantly enough for every server that claims to speak it.

use super::{
    EventReader, StreamState, TextOrParts, body, count, filtered, function_tools, object,
    own_opaque, string, unknown_ending, visible_images, visible_text,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use troupe_core::{
    ids::CallId,
    model::{Api, Image, Message, ModelError, ModelFault, Quirk, Request, ToolCall, Usage},
};

/// How servers say that a reply is whole.
const WHOLE_ENDINGS: &[&str] = &[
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
struct ChatMessage<'a> {
    role: &'a str,
    content: TextOrParts<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<WireCalls<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a CallId>,
}

/// A message's calls.
struct WireCalls<'a> {
    calls: &'a [ToolCall],
    /// What the server attached to each, by its position.
    extras: Cow<'a, Value>,
}

impl Serialize for WireCalls<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let extras = self.extras.as_object();
        serializer.collect_seq(self.calls.iter().enumerate().map(|(n, call)| WireCall {
            id: &call.id,
            r#type: "function",
            function: WireFunction {
                name: &call.name,
                arguments: &call.arguments,
            },
            extra_content: extras.and_then(|extras| extras.get(&n.to_string())),
        }))
    }
}

#[derive(Serialize)]
struct WireCall<'a> {
    id: &'a CallId,
    r#type: &'a str,
    function: WireFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct WireFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

fn user<'a>(text: Cow<'a, str>, images: &[Image]) -> ChatMessage<'a> {
    let image_parts = images
        .iter()
        .map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    let content = if images.is_empty() {
        TextOrParts::Text(text)
    } else {
        let text_part = json!({"type": "text", "text": text});
        TextOrParts::Parts(std::iter::once(text_part).chain(image_parts).collect())
    };
    ChatMessage {
        role: "user",
        content,
        ..ChatMessage::default()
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
fn mark_for_cache(messages: &mut [ChatMessage<'_>]) {
    let reply = messages
        .iter()
        .rposition(|message| message.role == "assistant");
    let ends = [Some(1), reply, Some(messages.len())];
    for end in ends.into_iter().flatten() {
        let content = &mut messages[end - 1].content;
        if let TextOrParts::Text(text) = content {
            *content = TextOrParts::Parts(vec![json!({"type": "text", "text": text})]);
        }
        if let TextOrParts::Parts(parts) = content {
            parts[0]["cache_control"] = json!({"type": "ephemeral"});
        }
    }
}

fn conversation(request: &Request) -> Vec<ChatMessage<'_>> {
    let model = &request.setup.model;
    let mut messages = Vec::with_capacity(request.items.len() + 1);
    messages.push(ChatMessage {
        role: "system",
        content: TextOrParts::Text(request.setup.system_text().into()),
        ..ChatMessage::default()
    });
    // A server that has sent `reasoning_content` may insist on it in every assistant message from then on.
    let never_empty = model.quirks.contains(&Quirk::NonEmptyReasoning);
    let mut thinking = model.api == Api::DeepSeek || never_empty;
    let must_be_signed = model.quirks.contains(&Quirk::SignedCalls);
    let mut held_images: Vec<Image> = Vec::new();
    for (n, item) in request.items.iter().enumerate() {
        let text = visible_text(&item.message, model);
        let images = visible_images(&item.message, model);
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
                let mut message = ChatMessage {
                    role: "assistant",
                    content: TextOrParts::Text(text),
                    reasoning_content: thinking.then_some(reasoning),
                    reasoning_details: opaque.get("details"),
                    ..ChatMessage::default()
                };
                if !calls.is_empty() {
                    let extras = call_extras(opaque, must_be_signed);
                    message.tool_calls = Some(WireCalls { calls, extras });
                    message.reasoning = (opaque["field"] == "reasoning").then_some(reasoning);
                }
                messages.push(message);
            }
            Message::Tool { call, .. } => {
                messages.push(ChatMessage {
                    role: "tool",
                    content: TextOrParts::Text(text),
                    tool_call_id: Some(call),
                    ..ChatMessage::default()
                });
                // A tool message holds only text, and nothing may come between a step's results.
                held_images.extend_from_slice(images);
                let next = request.items.get(n + 1).map(|next| &next.message);
                if !held_images.is_empty() && !matches!(next, Some(Message::Tool { .. })) {
                    let caption = "The images from the results above:";
                    messages.push(user(caption.into(), &held_images));
                    held_images.clear();
                }
            }
        }
    }
    messages
}

pub fn encode(request: &Request) -> Vec<u8> {
    let model = &request.setup.model;
    let mut messages = conversation(request);
    if model.quirks.contains(&Quirk::CacheMarks) {
        mark_for_cache(&mut messages);
    }
    let tools = function_tools(request);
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
        "tools": null,
    });
    body(request, object(fields), &tools, "messages", &messages)
}

/// Reads a stream of chunks.
#[derive(Default)]
pub struct ChunkReader {
    /// The stream's `index` of each call so far.
    call_indexes: Vec<Option<u64>>,
}

impl EventReader for ChunkReader {
    fn read(&mut self, event: &Value, state: &mut StreamState<'_>) -> Result<(), ModelError> {
        if event["usage"]["prompt_tokens"].is_u64() {
            state.builder.reply.usage = Some(read_usage(&event["usage"]));
        }
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        if !choice["error"].is_null() {
            return Err(crate::fault::classify(None, None, &choice.to_string()));
        }
        if let Some(field) = ["reasoning_content", "reasoning"]
            .into_iter()
            .filter(|field| delta[field].is_string())
            .min_by_key(|field| delta[field] == "")
        {
            state.opaque["field"] = field.into();
            state.builder.reasoning(string(&delta[field]));
        }
        for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
            add_detail(&mut state.opaque, detail);
        }
        read_content(&delta["content"], state);
        state.builder.text(string(&delta["refusal"]));
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            self.add_to_call(piece, state);
        }
        read_ending(&string(&choice["finish_reason"]).to_lowercase(), state)
    }
}

/// Takes in a delta's content. Mistral sends a list of parts, some of which hold parts of its
/// reasoning.
fn read_content(content: &Value, state: &mut StreamState<'_>) {
    state.builder.text(string(content));
    for part in content.as_array().into_iter().flatten() {
        state.builder.text(string(&part["text"]));
        state.builder.reasoning(string(&part["thinking"]));
        for thought in part["thinking"].as_array().into_iter().flatten() {
            state.builder.reasoning(string(&thought["text"]));
        }
    }
}

fn read_ending(reason: &str, state: &mut StreamState<'_>) -> Result<(), ModelError> {
    let gave_up = |kind| {
        ModelError::new(
            kind,
            format!("the provider gave up on the reply ({reason})"),
        )
    };
    match reason {
        "" | "null" => return Ok(()),
        "length" | "max_tokens" | "model_length" => state.builder.reply.truncated = true,
        "error"
        | "abort"
        | "insufficient_system_resource"
        | "network_error"
        | "malformed_function_call" => return Err(gave_up(ModelFault::Passing { wait: None })),
        "model_context_window_exceeded" => {
            return Err(gave_up(ModelFault::Overflow { window: None }));
        }
        "content_filter" | "sensitive" => return Err(filtered()),
        whole if WHOLE_ENDINGS.contains(&whole) => {}
        other => return Err(unknown_ending(other)),
    }
    state.finished = true;
    Ok(())
}

impl ChunkReader {
    /// Takes in a piece of a call. A new id starts a new call, even under an index that is in use. So
    /// does a name after whole arguments.
    fn add_to_call(&mut self, piece: &Value, state: &mut StreamState<'_>) {
        let calls = &mut state.builder.reply.calls;
        let index = piece["index"].as_u64();
        let id = string(&piece["id"]);
        let name = string(&piece["function"]["name"]);
        let arguments = match &piece["function"]["arguments"] {
            whole @ Value::Object(_) => whole.to_string(),
            part => string(part).to_owned(),
        };
        let latest = self
            .call_indexes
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
            self.call_indexes.push(index);
        }
        if !id.is_empty() {
            calls[n].id = CallId::new(id);
        }
        if calls[n].name != name {
            calls[n].name.push_str(name);
        }
        calls[n].arguments.push_str(&arguments);
        if piece["extra_content"].is_object() {
            state.opaque["extra"][n.to_string()] = piece["extra_content"].clone();
        }
    }
}

/// Takes in a piece of `reasoning_details`. OpenRouter streams a block of reasoning in pieces, and
/// wants it back whole.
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

fn read_usage(usage: &Value) -> Usage {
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
