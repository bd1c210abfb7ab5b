//! Anthropic's Messages.

use super::{
    Format, Progress, body, count, object, own_opaque, string, unknown_ending, visible_images,
    visible_text,
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use troupe_core::{
    context::Item,
    ids::CallId,
    model::{Fault, Message, ModelError, Request, ToolCall},
};

const DEFAULT_MAX_TOKENS: u32 = 8192;

#[derive(Serialize)]
struct Turn<'a> {
    role: &'a str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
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
        content: Vec<Block<'a>>,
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

/// Ids from other providers may hold characters that this one refuses.
fn id(call: &CallId) -> Cow<'_, str> {
    let (id, refused) = (call.as_str(), |c: char| {
        !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_')
    });
    if id.contains(refused) {
        id.replace(refused, "_").into()
    } else {
        id.into()
    }
}

fn blocks<'a>(item: &'a Item, request: &Request) -> Vec<Block<'a>> {
    let model = &request.setup.model;
    let text = Some(visible_text(&item.message, model)).filter(|text| !text.trim().is_empty());
    let text = text.map(|text| Block::Text { text });
    let images = visible_images(&item.message, model).iter().map(|image| {
        let source = json!({"type": "base64", "media_type": image.mime, "data": image.base64});
        Block::Other(Cow::Owned(json!({"type": "image", "source": source})))
    });
    match &item.message {
        Message::User { .. } => images.chain(text).collect(),
        Message::Tool { call, is_error, .. } => {
            let content = text.into_iter().chain(images).collect();
            vec![Block::ToolResult {
                tool_use_id: id(call),
                content,
                is_error: *is_error,
            }]
        }
        Message::Assistant { calls, .. } => {
            // A signature is bound to all that came before it, so a rewrite voids the earlier ones.
            let signed =
                own_opaque(&item.message, model).filter(|_| item.seq > request.rewritten_at);
            let used = calls.iter().map(|call| Block::ToolUse {
                id: id(&call.id),
                name: &call.name,
                input: &call.arguments,
            });
            let mut blocks: Vec<Block<'_>> = text.into_iter().chain(used).collect();
            for thought in signed.and_then(Value::as_array).into_iter().flatten() {
                let at = (count(&thought["at"]) as usize).min(blocks.len());
                blocks.insert(at, Block::Other(Cow::Borrowed(&thought["block"])));
            }
            blocks
        }
    }
}

pub fn encode(request: &Request) -> Vec<u8> {
    let mut turns: Vec<Turn<'_>> = Vec::with_capacity(request.items.len());
    for item in &request.items {
        let role = if matches!(item.message, Message::Assistant { .. }) {
            "assistant"
        } else {
            "user"
        };
        match (blocks(item, request), turns.last_mut()) {
            (blocks, Some(last)) if last.role == role => last.content.extend(blocks),
            (blocks, _) if blocks.is_empty() => {}
            (content, _) => turns.push(Turn { role, content }),
        }
    }
    // One mark writes the cache up to here. The one before reads what the last request wrote, however many
    // blocks lie between: a mark looks back only twenty.
    let mark = json!({"type": "ephemeral"});
    let asked = turns.iter_mut().rev().filter(|turn| turn.role == "user");
    for block in asked.take(2).filter_map(|turn| turn.content.last_mut()) {
        let mut marked = json!(block);
        marked["cache_control"] = mark.clone();
        *block = Block::Other(Cow::Owned(marked));
    }
    let tool = |tool: &troupe_core::tool::ToolSpec| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters});
    let tools: Vec<Value> = request.setup.tools.iter().map(tool).collect();
    let fields = json!({
        "model": request.setup.model.name,
        "stream": true,
        "max_tokens": request.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        "tools": (!tools.is_empty()).then_some(tools),
        "system": [{"type": "text", "text": request.setup.system_text(), "cache_control": mark}],
    });
    body(request, object(fields), "messages", &turns)
}

/// The blocks that have started, by the stream's index, and the usage so far.
#[derive(Default)]
pub struct Blocks {
    blocks: Vec<(u64, Value, String)>,
    usage: serde_json::Map<String, Value>,
}

impl Format for Blocks {
    fn read(&mut self, event: &Value, progress: &mut Progress<'_>) -> Result<(), ModelError> {
        let (index, delta) = (count(&event["index"]), &event["delta"]);
        let usage = event["usage"]
            .as_object()
            .or(event["message"]["usage"].as_object());
        self.usage.extend(
            usage
                .into_iter()
                .flatten()
                .filter(|(_, n)| count(n) > 0)
                .map(|(name, n)| (name.clone(), n.clone())),
        );
        match string(&event["type"]) {
            "content_block_start" if event["content_block"].is_object() => {
                progress
                    .gathered
                    .plain(string(&event["content_block"]["text"]));
                self.blocks
                    .push((index, event["content_block"].clone(), String::new()));
            }
            "content_block_delta" => {
                progress.gathered.plain(string(&delta["text"]));
                progress.gathered.reasoning(string(&delta["thinking"]));
                if let Some((_, block, streamed)) =
                    self.blocks.iter_mut().rfind(|block| block.0 == index)
                {
                    streamed.extend([
                        string(&delta["partial_json"]),
                        string(&delta["thinking"]),
                        string(&delta["text"]),
                    ]);
                    if let Some(part) = delta["signature"].as_str() {
                        block["signature"] =
                            format!("{}{part}", string(&block["signature"])).into();
                    }
                }
            }
            "message_delta" => match string(&delta["stop_reason"]) {
                "" | "end_turn" | "tool_use" | "stop_sequence" => {}
                "max_tokens" | "model_context_window_exceeded" => {
                    progress.gathered.reply.truncated = true;
                }
                "refusal" => {
                    return Err(ModelError::new(Fault::Fatal, "the model refused to answer"));
                }
                other => return Err(unknown_ending(other)),
            },
            "message_stop" => self.finish(progress),
            _ => {}
        }
        Ok(())
    }
}

impl Blocks {
    fn finish(&mut self, progress: &mut Progress<'_>) {
        let (reply, mut thoughts, mut has_text) = (&mut progress.gathered.reply, Vec::new(), false);
        for (_, mut block, streamed) in self.blocks.drain(..) {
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
                    thoughts.push(
                        json!({"at": thoughts.len() + usize::from(has_text) + reply.calls.len(), "block": block}),
                    );
                }
                _ => {}
            }
        }
        let tokens = |name: &str| self.usage.get(name).map_or(0, count);
        let (cached_tokens, cache_write_tokens) = (
            tokens("cache_read_input_tokens"),
            tokens("cache_creation_input_tokens"),
        );
        let input_tokens = tokens("input_tokens")
            .saturating_add(cached_tokens)
            .saturating_add(cache_write_tokens);
        reply.usage = Some(troupe_core::model::Usage {
            input_tokens,
            output_tokens: tokens("output_tokens"),
            cached_tokens,
            cache_write_tokens,
            ..Default::default()
        });
        if !thoughts.is_empty() {
            progress.opaque = thoughts.into();
        }
        (progress.finished, progress.closed) = (true, true);
    }
}
