//! Renders a request with the model's own chat template.

use super::{
    error::{LocalError, Result},
    loaded::read_optional,
};
use minijinja::{Environment, Error, ErrorKind, value::Kwargs};
use serde::Serialize;
use serde_json::{Serializer, Value, json, ser::PrettyFormatter};
use std::path::Path;
use troupe_core::model::{Message, Request};
use troupe_inference::Vocabulary;

const CHATML: &str = include_str!("chatml.jinja");

/// A model's chat template, and the special tokens that go with it.
pub struct Template {
    environment: Environment<'static>,
    has_tools: bool,
    /// SmolLM3's does not, and the model would see results of nothing.
    shows_calls: bool,
    bos: String,
    pub eos: String,
    special: Vec<String>,
}

impl Template {
    pub fn load(
        folder: &Path,
        vocabulary: &Vocabulary,
        tokenizer: &tokenizers::Tokenizer,
        is_smollm3: bool,
    ) -> Result<Self> {
        let config = &read_optional(&folder.join("tokenizer_config.json"))?;
        let source = vocabulary
            .chat_template
            .clone()
            .or_else(|| std::fs::read_to_string(folder.join("chat_template.jinja")).ok())
            .or_else(|| inline_template(config).map(str::to_owned))
            .or_else(|| tokenizer.token_to_id("<|im_start|>").map(|_| CHATML.into()));
        let source = without_generation_tags(&source.ok_or(LocalError::NoTemplate)?);
        let mut environment = Environment::new();
        environment.add_global("is_smollm3", is_smollm3);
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
        let shows_calls = source.contains("tool_calls");
        environment.add_template_owned("chat", source)?;
        let token = |id: Option<u32>, name: &str| {
            let named = config[name].as_str().or(config[name]["content"].as_str());
            let numbered = id.and_then(|id| tokenizer.id_to_token(id));
            numbered.or(named.map(str::to_owned)).unwrap_or_default()
        };
        let special = tokenizer
            .get_added_tokens_decoder()
            .into_iter()
            .filter(|(id, token)| token.special && !vocabulary.plain.contains(id))
            .map(|(_, token)| token.content);
        Ok(Self {
            environment,
            has_tools,
            shows_calls,
            bos: token(vocabulary.bos, "bos_token"),
            eos: token(vocabulary.eos.first().copied(), "eos_token"),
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

    fn message(&self, message: &Message) -> Result<Value> {
        let role = match message {
            Message::Assistant { .. } => "assistant",
            Message::Tool { .. } if self.has_tools => "tool",
            _ => "user",
        };
        let mut content = self.inert(message.text());
        let mut calls = Vec::new();
        for call in message.calls() {
            let arguments: Value =
                serde_json::from_str(&self.inert(&call.arguments)).unwrap_or_default();
            let function = json!({"name": call.name, "arguments": arguments});
            if !self.shows_calls {
                let written = "<tool_call>\n{{ function | tojson }}\n</tool_call>";
                content += &self
                    .environment
                    .render_str(written, json!({ "function": function }))?;
            }
            calls.push(json!({"type": "function", "function": function}));
        }
        let mut message = json!({"role": role, "content": content});
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        Ok(message)
    }

    pub fn render(&self, request: &Request) -> Result<String> {
        let mut messages =
            vec![json!({"role": "system", "content": self.inert(&request.setup.system_text())})];
        for item in &request.items {
            messages.push(self.message(&item.message)?);
        }
        let mut context = json!({
            "messages": messages,
            "add_generation_prompt": true,
            "bos_token": self.bos,
            "eos_token": self.eos,
        });
        if !request.setup.tools.is_empty() {
            if !self.has_tools {
                return Err(LocalError::NoTools);
            }
            context["tools"] = serde_json::json!(crate::wire::function_tools(request));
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

/// transformers has these tags to mark the text that a model is trained on. They change no output.
fn without_generation_tags(source: &str) -> String {
    let mut tags = source.split("{%");
    let mut result = tags.next().unwrap_or_default().to_owned();
    for tag in tags {
        let inside = tag.split("%}").next().unwrap_or_default();
        result += "{%";
        result += &match inside.trim_matches(['-', '+', ' ']) {
            "generation" => tag.replacen("generation", "if true", 1),
            "endgeneration" => tag.replacen("endgeneration", "endif", 1),
            _ => tag.into(),
        };
    }
    result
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
fn to_json(value: &minijinja::Value, options: Kwargs) -> std::result::Result<String, Error> {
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
