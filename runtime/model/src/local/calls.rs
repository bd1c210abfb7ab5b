//! Reads tool calls out of generated text: Qwen's `<tool_call>` blocks, and Llama's bare JSON.

use crate::think::partial_tag_len;
use serde_json::Value;
use troupe_core::{ids::CallId, model::ToolCall, tool::ToolSpec};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const LLAMA_TAG: &str = "<|python_tag|>";

/// Splits generated text, as it arrives, into what may be shown and the calls.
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

    /// Takes in a piece, and gives the new text that is surely not a call.
    pub fn text_of(&mut self, piece: &str) -> String {
        self.all.push_str(piece);
        let start = self.shown;
        self.shown = self.end_of_text();
        self.all[start..self.shown].to_owned()
    }

    /// Where a call begins, or may be beginning.
    fn end_of_text(&self) -> usize {
        if self.tools.is_empty() {
            return self.all.len();
        }
        let start = self.all.trim_start();
        if start.starts_with('{') || start.starts_with(LLAMA_TAG) || LLAMA_TAG.starts_with(start) {
            return 0;
        }
        match self.all.find(OPEN) {
            Some(at) => at,
            None => self.all.len() - partial_tag_len(&self.all, OPEN),
        }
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
        let calls = parts.map(|block| call(block.split(CLOSE).next().unwrap_or_default()));
        (text, calls.collect())
    }
}

/// Reads one call. A block that is not JSON still becomes a call, so that the model is told what was
/// wrong with it.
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

    const SAMPLES: &[&str] = &[
        r#"好<tool_call>{"name":"glob","arguments":{"a":1}}</tool_call>"#,
        r#" <|python_tag|>{"name":"glob","parameters":{}}"#,
    ];

    fn read<'a>(pieces: impl IntoIterator<Item = &'a str>) -> (String, Vec<ToolCall>) {
        let tools = [ToolSpec {
            name: "glob".into(),
            description: String::new(),
            parameters: serde_json::json!({}).into(),
        }];
        let mut reader = CallReader::new(&tools);
        let mut shown = String::new();
        for piece in pieces {
            shown.push_str(&reader.text_of(piece));
        }
        let (rest, calls) = reader.finish();
        (shown + &rest, calls)
    }

    #[test]
    fn qwen_s_and_llama_s_calls_are_read() {
        for sample in SAMPLES {
            let (_, calls) = read([*sample]);
            assert_eq!(calls[0].name, "glob", "{sample}");
        }
    }

    #[test]
    fn any_text_in_pieces_is_read_as_it_would_be_whole() {
        for (seed, text) in (0..).zip(troupe_mangle::mangled(SAMPLES, 2000)) {
            assert_eq!(
                read(troupe_mangle::pieces(&text, seed)),
                read([&*text]),
                "{text:?}"
            );
        }
    }
}
