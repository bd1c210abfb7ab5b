//! Renders a request with the model's own chat template.

use super::BoxError;
use minijinja::{Environment, Error, ErrorKind, value::Kwargs};
use serde::Serialize;
use serde_json::{Serializer, Value, json, ser::PrettyFormatter};
use std::path::Path;
use troupe_core::model::{Message, Request};

/// A model's chat template, and the special tokens that go with it.
pub struct Template {
    environment: Environment<'static>,
    has_tools: bool,
    bos: String,
    pub eos: String,
    special: Vec<String>,
}

impl Template {
    pub fn load(
        folder: &Path,
        config: &Value,
        tokenizer: &tokenizers::Tokenizer,
    ) -> Result<Self, BoxError> {
        let source = std::fs::read_to_string(folder.join("chat_template.jinja"))
            .ok()
            .or_else(|| inline_template(config).map(str::to_owned));
        let source = source.ok_or("it has no chat template; choose an instruction-tuned model")?;
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).unwrap_or_default()
        });
        let has_tools = source.contains("tools");
        environment.add_template_owned("chat", source)?;
        let token = |name: &str| {
            config[name]
                .as_str()
                .or(config[name]["content"].as_str())
                .unwrap_or_default()
                .to_owned()
        };
        let special = tokenizer
            .get_added_tokens_decoder()
            .into_values()
            .filter(|token| token.special)
            .map(|token| token.content);
        Ok(Self {
            environment,
            has_tools,
            bos: token("bos_token"),
            eos: token("eos_token"),
            special: special.collect(),
        })
    }

    /// Breaks up the control tokens that `text` spells, so that they do not act as such.
    fn inert(&self, text: &str) -> String {
        let mut inert = text.to_owned();
        for token in self.special.iter().filter(|token| text.contains(*token)) {
            let (first, rest) = token.split_at(token.ceil_char_boundary(1));
            inert = inert.replace(token, &format!("{first}\u{200b}{rest}"));
        }
        inert
    }

    pub fn render(&self, request: &Request) -> Result<String, BoxError> {
        let mut messages =
            vec![json!({"role": "system", "content": self.inert(&request.setup.system_text())})];
        for item in &request.items {
            let role = match item.message {
                Message::Assistant { .. } => "assistant",
                Message::Tool { .. } if self.has_tools => "tool",
                _ => "user",
            };
            let mut message = json!({"role": role, "content": self.inert(item.message.text())});
            let calls = item.message.calls().iter().map(|call| {
                let arguments: Value =
                    serde_json::from_str(&self.inert(&call.arguments)).unwrap_or_default();
                json!({"type": "function", "function": {"name": call.name, "arguments": arguments}})
            });
            if calls.len() > 0 {
                message["tool_calls"] = calls.collect();
            }
            messages.push(message);
        }
        let mut context = json!({
            "messages": messages,
            "add_generation_prompt": true,
            "bos_token": self.bos,
            "eos_token": self.eos,
        });
        if self.has_tools && !request.setup.tools.is_empty() {
            context["tools"] = request
                .setup
                .tools
                .iter()
                .map(|tool| json!({"type": "function", "function": tool}))
                .collect();
        }
        context["enable_thinking"] = request
            .setup
            .model
            .params
            .get("enable_thinking")
            .cloned()
            .unwrap_or(false.into());
        Ok(self.environment.get_template("chat")?.render(context)?)
    }
}

/// The template in a tokenizer's config, which may list several by name.
fn inline_template(config: &Value) -> Option<&str> {
    let listed = &config["chat_template"];
    let named = |name: &str| {
        let entry = listed
            .as_array()?
            .iter()
            .find(|entry| entry["name"] == name)?;
        entry["template"].as_str()
    };
    listed
        .as_str()
        .or_else(|| named("tool_use"))
        .or_else(|| named("default"))
}

/// JSON as Python writes it, which is what the models were trained on.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    struct Spaced;
    impl serde_json::ser::Formatter for Spaced {
        fn begin_array_value<W: ?Sized + std::io::Write>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> std::io::Result<()> {
            out.write_all(if first { b"" } else { b", " })
        }

        fn begin_object_key<W: ?Sized + std::io::Write>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> std::io::Result<()> {
            self.begin_array_value(out, first)
        }

        fn begin_object_value<W: ?Sized + std::io::Write>(
            &mut self,
            out: &mut W,
        ) -> std::io::Result<()> {
            out.write_all(b": ")
        }
    }
    let mut json = Vec::new();
    let written = match options.get::<Option<usize>>("indent")? {
        Some(width) => {
            let indent = vec![b' '; width.min(16)];
            let formatter = PrettyFormatter::with_indent(&indent);
            let mut serializer = Serializer::with_formatter(&mut json, formatter);
            value.serialize(&mut serializer)
        }
        None => value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)),
    };
    written.map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    Ok(String::from_utf8_lossy(&json).into_owned())
}
