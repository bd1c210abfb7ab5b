//! Reads tool calls out of generated text: Qwen's `<tool_call>` blocks, and Llama's bare JSON.

use crate::think::unfinished;
use serde_json::Value;
use troupe_core::{ids::CallId, model::ToolCall, tool::ToolSpec};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const LLAMA_TAG: &str = "<|python_tag|>";

pub struct CallReader<'a> {
    tools: &'a [ToolSpec],
    all: String,
    shown: usize,
}

impl<'a> CallReader<'a> {
    pub fn new(tools: &'a [ToolSpec]) -> Self {
        Self {
            tools,
            all: String::new(),
            shown: 0,
        }
    }

    /// The part of what has come so far that is surely not a call.
    pub fn text_of(&mut self, piece: &str) -> String {
        self.all.push_str(piece);
        let start = self.all.trim_start();
        let end = match self.all.find(OPEN) {
            _ if self.tools.is_empty() => self.all.len(),
            _ if start.starts_with('{')
                || start.starts_with(LLAMA_TAG)
                || LLAMA_TAG.starts_with(start) =>
            {
                0
            }
            Some(at) => at,
            None => self.all.len() - unfinished(&self.all, OPEN),
        };
        self.all[std::mem::replace(&mut self.shown, end)..end].to_owned()
    }

    /// The text that was held back and is no call after all, and the calls.
    pub fn finish(self) -> (String, Vec<ToolCall>) {
        let rest = &self.all[self.shown..];
        let bare = call(rest.trim().trim_start_matches(LLAMA_TAG));
        if self.tools.iter().any(|tool| tool.name == bare.name) {
            return (String::new(), vec![bare]);
        }
        let mut parts = rest.split(OPEN);
        let text = parts.next().unwrap_or_default().to_owned();
        (
            text,
            parts
                .map(|block| call(block.split(CLOSE).next().unwrap_or_default()))
                .collect(),
        )
    }
}

/// A block that is not JSON still becomes a call, so that the model is told what was wrong with it.
fn call(json: &str) -> ToolCall {
    let value: Value = serde_json::from_str(json).unwrap_or_default();
    let arguments = match value.get("arguments").or(value.get("parameters")) {
        Some(Value::String(text)) => text.clone(),
        Some(arguments) => arguments.to_string(),
        None if value.is_object() => "{}".into(),
        None => json.trim().into(),
    };
    ToolCall {
        id: CallId::new(""),
        name: value["name"].as_str().unwrap_or("unreadable_call").into(),
        arguments,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_in_pieces_is_read_as_it_would_be_whole() {
        let tools: [ToolSpec; 1] =
            [
                serde_json::from_str(r#"{"name":"glob","description":"","parameters":{}}"#)
                    .unwrap(),
            ];
        let read = |pieces: &mut dyn Iterator<Item = &str>| {
            let mut reader = CallReader::new(&tools);
            let shown: String = pieces.map(|piece| reader.text_of(piece)).collect();
            let (rest, calls) = reader.finish();
            (shown + &rest, calls)
        };
        let samples = [
            r#"好<tool_call>{"name":"glob","arguments":{"a":1}}</tool_call>"#,
            r#" <|python_tag|>{"name":"glob","parameters":{}}"#,
        ];
        assert!(
            samples
                .iter()
                .all(|sample| read(&mut [*sample].into_iter()).1[0].name == "glob")
        );
        for (seed, text) in (0..).zip(troupe_mangle::mangled(&samples, 2000)) {
            assert_eq!(
                read(&mut troupe_mangle::pieces(&text, seed)),
                read(&mut [&*text].into_iter()),
                "{text:?}"
            );
        }
    }
}
