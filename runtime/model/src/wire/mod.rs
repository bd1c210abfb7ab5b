//! Request bodies and reply streams, in each provider's format.
//!
//! `replay` encodes a logged request again, so what an encoder writes for a given [`Api`] must never change.
//! The whole conversation is encoded at each step, so its messages and tools are borrowed, not copied into JSON values.

mod anthropic;
mod chat;
mod ollama;
mod responses;

use crate::think::{DeltaSink, ReplyBuilder};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value};
use std::borrow::Cow;
use troupe_core::{
    model::{Api, Message, ModelError, ModelFault, ModelSpec, OpaqueReasoning, Reply, Request},
    tool::ToolSpec,
};
use troupe_task::OrTrace;

const MAX_REPLY_BYTES: usize = 16_000_000;
const MAX_CALLS: usize = 1000;
const USUAL_WRAPPING_BYTES: usize = 200;
const TOOLS: &str = "tools";

/// The exact body of a request.
pub fn encode(request: &Request) -> Vec<u8> {
    match request.setup.model.api {
        Api::Anthropic => anthropic::encode(request),
        Api::Responses => responses::encode(request),
        Api::Ollama => ollama::encode(request),
        Api::Chat | Api::DeepSeek | Api::OpenAiChat | Api::Local => chat::encode(request),
    }
}

pub(crate) fn url(base_url: &str, api: Api) -> String {
    match api {
        Api::Anthropic => format!("{base_url}/messages"),
        Api::Responses => format!("{base_url}/responses"),
        Api::Ollama => format!("{}/api/chat", crate::ollama_root(base_url)),
        Api::Chat | Api::DeepSeek | Api::OpenAiChat | Api::Local => {
            format!("{base_url}/chat/completions")
        }
    }
}

/// A tool as Chat Completions declares it. Ollama and chat templates take the same.
#[derive(Serialize)]
pub(crate) struct FunctionTool<'a> {
    r#type: &'a str,
    function: &'a ToolSpec,
}

pub(crate) fn function_tools(request: &Request) -> Vec<FunctionTool<'_>> {
    let tools = request.setup.tools.iter();
    tools
        .map(|function| FunctionTool {
            r#type: "function",
            function,
        })
        .collect()
}

/// The error for an ending that is not known. A reply may be whole only if the server says so in words
/// that are known to mean it.
fn unknown_ending(reason: &str) -> ModelError {
    let reason = troupe_core::text::one_line(reason, 60);
    ModelError::new(
        ModelFault::Fatal,
        format!("the provider ended the reply with `{reason}`, so it is not a finished answer"),
    )
}

fn filtered() -> ModelError {
    ModelError::new(
        ModelFault::Refused,
        "the provider's content filter stopped the reply",
    )
}

/// A request's body with the model's parameters: `{…fields, …params, key: conversation}`.
fn body(
    request: &Request,
    mut fields: Map<String, Value>,
    tools: &[impl Serialize],
    key: &str,
    conversation: &impl Serialize,
) -> Vec<u8> {
    fields.extend(request.setup.model.params.clone());
    body_of(request, fields, tools, key, conversation)
}

/// A body of exactly these fields, less the null ones. `tools` take the place of the null under [`TOOLS`], unless
/// the model's parameters name it. The conversation comes last, so that a body only grows at its end.
fn body_of(
    request: &Request,
    fields: Map<String, Value>,
    tools: &[impl Serialize],
    key: &str,
    conversation: &impl Serialize,
) -> Vec<u8> {
    let has_tools = !tools.is_empty() && !request.setup.model.params.contains_key(TOOLS);
    let texts = request.items.iter().map(|item| item.message.text());
    let usual_bytes = texts.map(|text| text.len() + USUAL_WRAPPING_BYTES).sum();
    let mut body = Vec::with_capacity(usual_bytes);
    let mut write = || {
        let mut serializer = serde_json::Serializer::new(&mut body);
        let mut map = serializer.serialize_map(None)?;
        for (name, value) in &fields {
            if name == TOOLS && has_tools {
                map.serialize_entry(name, tools)?;
            } else if !value.is_null() && name != key {
                map.serialize_entry(name, value)?;
            }
        }
        map.serialize_entry(key, conversation)?;
        map.end()
    };
    write().or_trace("encoding a request");
    body
}

/// A message's content: a string, or a list of typed parts.
#[derive(Serialize)]
#[serde(untagged)]
enum TextOrParts<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

impl Default for TextOrParts<'_> {
    fn default() -> Self {
        Self::Text(Cow::default())
    }
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value {
        fields
    } else {
        Map::new()
    }
}

/// A message's reasoning state, if the model being asked is the one that made it.
fn own_opaque<'a>(message: &'a Message, model: &ModelSpec) -> Option<&'a Value> {
    let Message::Assistant {
        opaque: Some(opaque),
        ..
    } = message
    else {
        return None;
    };
    (opaque.model.split_once(':') == Some((&model.provider, &model.name))).then_some(&opaque.data)
}

/// Said in place of the images that a model cannot see.
const UNSEEN_IMAGE: &str = "\n[An image is attached, which this model cannot see.]";

fn visible_text<'a>(message: &'a Message, model: &ModelSpec) -> Cow<'a, str> {
    if model.vision || message.images().is_empty() {
        (**message.text()).into()
    } else {
        format!("{}{UNSEEN_IMAGE}", message.text()).into()
    }
}

fn visible_images<'a>(message: &'a Message, model: &ModelSpec) -> &'a [troupe_core::model::Image] {
    if model.vision { message.images() } else { &[] }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What a stream has said so far.
pub(crate) struct StreamState<'a> {
    builder: ReplyBuilder<'a>,
    opaque: Value,
    /// The reply is whole, though its usage may still come.
    finished: bool,
    /// Nothing more will come.
    closed: bool,
}

impl StreamState<'_> {
    /// Marks the reply as whole and its stream as over.
    fn complete(&mut self) {
        self.finished = true;
        self.closed = true;
    }
}

/// Refuses a reply that is too large. No model writes this much, but a broken server or a loop can.
fn within_limits(reply: &Reply) -> Result<(), ModelError> {
    let call_bytes: usize = reply.calls.iter().map(|call| call.arguments.len()).sum();
    let bytes = reply.text.len() + reply.reasoning.len() + call_bytes;
    if bytes > MAX_REPLY_BYTES || reply.calls.len() > MAX_CALLS {
        let message = format!(
            "the reply is over the limit of 16 MB or {MAX_CALLS} calls; set `model.max_output_tokens`"
        );
        return Err(ModelError::new(ModelFault::Fatal, message));
    }
    Ok(())
}

/// Reads the events of one provider's stream into a reply.
trait EventReader: Send {
    fn read(&mut self, event: &Value, state: &mut StreamState<'_>) -> Result<(), ModelError>;
}

/// Turns the events of a stream into a [`Reply`].
pub(crate) struct Decoder<'a> {
    model: &'a ModelSpec,
    reader: Box<dyn EventReader>,
    state: StreamState<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(model: &'a ModelSpec, stream: DeltaSink<'a>) -> Self {
        let reader: Box<dyn EventReader> = match model.api {
            Api::Anthropic => Box::new(anthropic::BlockReader::default()),
            Api::Responses => Box::new(responses::ItemReader),
            Api::Ollama => Box::new(ollama::LineReader),
            Api::Chat | Api::DeepSeek | Api::OpenAiChat | Api::Local => {
                Box::new(chat::ChunkReader::default())
            }
        };
        Self {
            model,
            reader,
            state: StreamState {
                builder: ReplyBuilder::new(stream),
                opaque: Value::Null,
                finished: false,
                closed: false,
            },
        }
    }

    /// Whether the stream has said that nothing more will come.
    pub fn is_closed(&self) -> bool {
        self.state.closed
    }

    /// Takes in the text of one event.
    pub fn feed(&mut self, data: &str) -> Result<(), ModelError> {
        let data = data.trim();
        if data.is_empty() {
            return Ok(());
        }
        if data == "[DONE]" {
            self.state.closed = true;
            return Ok(());
        }
        let event = match serde_json::from_str::<Value>(data) {
            Ok(event) if !is_error(&event) => event,
            // An event that cannot be read may have held part of a call.
            _ => return Err(crate::fault::classify(None, None, data)),
        };
        self.reader.read(&event, &mut self.state)?;
        within_limits(&self.state.builder.reply)
    }

    /// The reply, or `None` if it was cut off.
    pub fn finish(self) -> Option<Reply> {
        let StreamState {
            builder,
            opaque,
            finished,
            closed,
        } = self.state;
        let mut reply = builder.finish();
        let whole_calls = reply
            .calls
            .iter()
            .all(|call| serde_json::from_str::<Value>(&call.arguments).is_ok());
        reply.opaque = (!opaque.is_null()).then(|| OpaqueReasoning {
            model: self.model.label(),
            data: opaque,
        });
        reply.usage = reply.usage.map(|usage| usage.priced(self.model.price));
        (finished || closed && whole_calls).then_some(reply)
    }
}

fn is_error(event: &Value) -> bool {
    !event["error"].is_null() || event["object"] == "error" || event["type"] == "error"
}

#[cfg(test)]
mod tests {
    use super::*;
    use parking_lot::Mutex;
    use troupe_core::model::Delta;

    const CHAT: &str = r#"{"choices":[{"delta":{"reasoning_content":"想","reasoning_details":[{"type":"t","index":0,"text":"a"}]}}]}
{"choices":[{"delta":{"content":"答案"}}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"glob","arguments":"{"},"extra_content":{}}]}}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]},"finish_reason":"stop"}],"usage":{"prompt_tokens":9}}"#;
    const ANTHROPIC: &str = r#"{"type":"message_start","message":{"usage":{"input_tokens":9,"cache_read_input_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}
{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"s"}}
{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}
{"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"答案"}}
{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"c","name":"glob","input":{}}}
{"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{}"}}
{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":2}}
{"type":"message_stop"}"#;
    const RESPONSES: &str = r#"{"type":"response.output_text.delta","delta":"答案"}
{"type":"response.output_item.done","item":{"type":"reasoning","id":"r","encrypted_content":"e"}}
{"type":"response.output_item.done","item":{"type":"function_call","call_id":"c","name":"glob","arguments":"{}"}}
{"type":"response.completed","response":{"usage":{"input_tokens":9,"output_tokens":2}}}"#;

    const OLLAMA: &str = r#"{"message":{"role":"assistant","content":"","thinking":"想"},"done":false}
{"message":{"role":"assistant","content":"答案"},"done":false}
{"message":{"content":"","tool_calls":[{"id":"c","function":{"name":"glob","arguments":{}}}]},"done":false}
{"message":{"content":""},"done":true,"done_reason":"stop","prompt_eval_count":9,"eval_count":2}"#;

    const STREAMS: [(Api, &str); 4] = [
        (Api::Chat, CHAT),
        (Api::Anthropic, ANTHROPIC),
        (Api::Responses, RESPONSES),
        (Api::Ollama, OLLAMA),
    ];

    /// The reply, and the text that was streamed. Events that cannot be read are passed over, to reach what follows.
    fn decoded(api: Api, events: &str) -> (Option<Reply>, String) {
        let model = ModelSpec::new("", "", api, 1);
        let shown = Mutex::new(String::new());
        let stream = |delta: Delta<'_>| {
            if let Delta::Text(text) = delta {
                shown.lock().push_str(text);
            }
        };
        let mut decoder = Decoder::new(&model, &stream);
        for event in events.lines() {
            decoder.feed(event).ok();
        }
        (decoder.finish(), shown.lock().clone())
    }

    #[test]
    fn each_format_s_text_and_calls_are_read() {
        for (api, events) in STREAMS {
            let reply = decoded(api, events).0.unwrap();
            assert_eq!(reply.text, "答案");
            assert_eq!(reply.calls[0].name, "glob");
            assert_eq!(reply.calls[0].arguments, "{}");
        }
    }

    #[test]
    fn whatever_a_server_sends_the_reply_is_what_was_streamed() {
        for (api, events) in STREAMS {
            for events in
                troupe_mangle::mangled(&[events], 1500).chain(troupe_mangle::retyped(events))
            {
                let (reply, shown) = decoded(api, &events);
                assert!(reply.is_none_or(|reply| reply.text == shown), "{events}");
            }
        }
    }

    #[test]
    fn a_reply_may_reach_its_limits_but_not_pass_them() {
        let call = troupe_core::model::ToolCall {
            id: troupe_core::ids::CallId::new("c"),
            name: "glob".into(),
            arguments: String::new(),
        };
        let reply = |bytes, calls| Reply {
            text: "x".repeat(bytes),
            calls: vec![call.clone(); calls],
            ..Reply::default()
        };
        assert!(within_limits(&reply(MAX_REPLY_BYTES, MAX_CALLS)).is_ok());
        assert!(within_limits(&reply(MAX_REPLY_BYTES + 1, 0)).is_err());
        assert!(within_limits(&reply(0, MAX_CALLS + 1)).is_err());
    }
}
