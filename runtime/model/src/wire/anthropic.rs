//! Anthropic's Messages.

use super::{
    EventReader, StreamState, body, count, object, own_opaque, string, unknown_ending,
    visible_images, visible_text,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use troupe_core::{
    context::Item,
    ids::CallId,
    model::{Message, ModelError, ModelFault, Request, ToolCall, Usage},
    tool::ToolSpec,
};

const DEFAULT_MAX_TOKENS: u32 = 8192;

#[derive(Serialize)]
struct AnthropicMessage<'a> {
    role: &'a str,
    content: Vec<ContentBlock<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock<'a> {
    Text {
        text: Cow<'a, str>,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: &'a str,
        #[serde(serialize_with = "parsed")]
        input: &'a str,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: Vec<ContentBlock<'a>>,
        is_error: bool,
    },
    #[serde(untagged)]
    Other(Cow<'a, Value>),
}

fn parsed<S: Serializer>(arguments: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::from_str::<Value>(arguments)
        .unwrap_or_else(|_| json!({}))
        .serialize(serializer)
}

/// A call's id as this provider takes it. Ids from others may hold characters that it refuses.
fn id(call: &CallId) -> Cow<'_, str> {
    let id = call.as_str();
    let is_refused = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_');
    if id.contains(is_refused) {
        id.replace(is_refused, "_").into()
    } else {
        id.into()
    }
}

fn blocks<'a>(item: &'a Item, request: &Request) -> Vec<ContentBlock<'a>> {
    let model = &request.setup.model;
    let text = Some(visible_text(&item.message, model)).filter(|text| !text.trim().is_empty());
    let text = text.map(|text| ContentBlock::Text { text });
    let images = visible_images(&item.message, model).iter().map(|image| {
        let source = json!({"type": "base64", "media_type": image.mime, "data": image.base64});
        ContentBlock::Other(Cow::Owned(json!({"type": "image", "source": source})))
    });
    match &item.message {
        Message::User { .. } => images.chain(text).collect(),
        Message::Tool { call, is_error, .. } => {
            let content = text.into_iter().chain(images).collect();
            vec![ContentBlock::ToolResult {
                tool_use_id: id(call),
                content,
                is_error: *is_error,
            }]
        }
        Message::Assistant { calls, .. } => {
            // A signature is bound to all that came before it, so a rewrite voids the earlier ones.
            let signed = if item.seq > request.rewritten_at {
                own_opaque(&item.message, model)
            } else {
                None
            };
            let used = calls.iter().map(|call| ContentBlock::ToolUse {
                id: id(&call.id),
                name: &call.name,
                input: &call.arguments,
            });
            let mut blocks: Vec<ContentBlock<'_>> = text.into_iter().chain(used).collect();
            for thought in signed.and_then(Value::as_array).into_iter().flatten() {
                let at = (count(&thought["at"]) as usize).min(blocks.len());
                blocks.insert(at, ContentBlock::Other(Cow::Borrowed(&thought["block"])));
            }
            blocks
        }
    }
}

#[derive(Serialize)]
struct WireTool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

fn wire_tool(tool: &ToolSpec) -> WireTool<'_> {
    WireTool {
        name: &tool.name,
        description: &tool.description,
        input_schema: &tool.parameters,
    }
}

pub fn encode(request: &Request) -> Vec<u8> {
    let mut messages: Vec<AnthropicMessage<'_>> = Vec::with_capacity(request.items.len());
    for item in &request.items {
        let role = if matches!(item.message, Message::Assistant { .. }) {
            "assistant"
        } else {
            "user"
        };
        let content = blocks(item, request);
        if let Some(last) = messages.last_mut()
            && last.role == role
        {
            last.content.extend(content);
        } else if !content.is_empty() {
            messages.push(AnthropicMessage { role, content });
        }
    }
    // One mark writes the cache up to here. The one before reads what the last request wrote, however many
    // blocks lie between: a mark looks back only twenty.
    let mark = json!({"type": "ephemeral"});
    let asked = messages
        .iter_mut()
        .rev()
        .filter(|message| message.role == "user");
    for block in asked
        .take(2)
        .filter_map(|message| message.content.last_mut())
    {
        let mut marked = json!(block);
        marked["cache_control"] = mark.clone();
        *block = ContentBlock::Other(Cow::Owned(marked));
    }
    let tools: Vec<_> = request.setup.tools.iter().map(wire_tool).collect();
    let fields = json!({
        "model": request.setup.model.name,
        "stream": true,
        "max_tokens": request.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        "tools": null,
        "system": [{"type": "text", "text": request.setup.system_text(), "cache_control": mark}],
    });
    body(request, object(fields), &tools, "messages", &messages)
}

/// Reads a stream of content blocks.
#[derive(Default)]
pub struct BlockReader {
    blocks: Vec<StartedBlock>,
    /// The counts so far, by the provider's names.
    usage: serde_json::Map<String, Value>,
}

struct StartedBlock {
    /// How the stream refers to it.
    index: u64,
    block: Value,
    /// What its deltas have brought: text, thinking or JSON.
    streamed: String,
}

impl EventReader for BlockReader {
    fn read(&mut self, event: &Value, state: &mut StreamState<'_>) -> Result<(), ModelError> {
        self.note_usage(event);
        let index = count(&event["index"]);
        let delta = &event["delta"];
        match string(&event["type"]) {
            "content_block_start" if event["content_block"].is_object() => {
                let block = event["content_block"].clone();
                state.builder.plain(string(&block["text"]));
                self.blocks.push(StartedBlock {
                    index,
                    block,
                    streamed: String::new(),
                });
            }
            "content_block_delta" => {
                state.builder.plain(string(&delta["text"]));
                state.builder.reasoning(string(&delta["thinking"]));
                self.add_delta(index, delta);
            }
            "message_delta" => match string(&delta["stop_reason"]) {
                "" | "end_turn" | "tool_use" | "stop_sequence" => {}
                "max_tokens" | "model_context_window_exceeded" => {
                    state.builder.reply.truncated = true;
                }
                "refusal" => {
                    return Err(ModelError::new(
                        ModelFault::Refused,
                        "the model refused to answer",
                    ));
                }
                other => return Err(unknown_ending(other)),
            },
            "message_stop" => self.finish(state),
            _ => {}
        }
        Ok(())
    }
}

impl BlockReader {
    fn note_usage(&mut self, event: &Value) {
        let usage = event["usage"]
            .as_object()
            .or(event["message"]["usage"].as_object());
        for (name, tokens) in usage.into_iter().flatten() {
            if count(tokens) > 0 {
                self.usage.insert(name.clone(), tokens.clone());
            }
        }
    }

    fn add_delta(&mut self, index: u64, delta: &Value) {
        let Some(started) = self.blocks.iter_mut().rfind(|block| block.index == index) else {
            return;
        };
        for field in ["partial_json", "thinking", "text"] {
            started.streamed.push_str(string(&delta[field]));
        }
        if let Some(part) = delta["signature"].as_str() {
            let signature = format!("{}{part}", string(&started.block["signature"]));
            started.block["signature"] = signature.into();
        }
    }

    fn finish(&mut self, state: &mut StreamState<'_>) {
        let reply = &mut state.builder.reply;
        let mut thoughts: Vec<Value> = Vec::new();
        let mut has_text = false;
        for started in self.blocks.drain(..) {
            let mut block = started.block;
            let streamed = started.streamed;
            match string(&block["type"]) {
                "text" => has_text |= !streamed.trim().is_empty(),
                "tool_use" => {
                    let arguments = if streamed.is_empty() {
                        block["input"].to_string()
                    } else {
                        streamed
                    };
                    reply.calls.push(ToolCall {
                        id: CallId::new(string(&block["id"])),
                        name: string(&block["name"]).into(),
                        arguments,
                    });
                }
                kind @ ("thinking" | "redacted_thinking") => {
                    if kind == "thinking" {
                        block["thinking"] =
                            format!("{}{streamed}", string(&block["thinking"])).into();
                    }
                    let at = thoughts.len() + usize::from(has_text) + reply.calls.len();
                    thoughts.push(json!({"at": at, "block": block}));
                }
                _ => {}
            }
        }
        reply.usage = Some(self.total_usage());
        if !thoughts.is_empty() {
            state.opaque = thoughts.into();
        }
        state.complete();
    }

    fn total_usage(&self) -> Usage {
        let tokens = |name: &str| self.usage.get(name).map_or(0, count);
        let cached_tokens = tokens("cache_read_input_tokens");
        let cache_write_tokens = tokens("cache_creation_input_tokens");
        let input_tokens = tokens("input_tokens")
            .saturating_add(cached_tokens)
            .saturating_add(cache_write_tokens);
        Usage {
            input_tokens,
            output_tokens: tokens("output_tokens"),
            cached_tokens,
            cache_write_tokens,
            ..Usage::default()
        }
    }
}
