//! Request bodies and reply streams, in each provider's format.
//!
//! `replay` encodes a logged request again, so what an encoder writes for a given [`Api`] must never change.

mod anthropic;
mod chat;
mod responses;

use crate::think::{Gathered, Stream};
use serde::Serialize;
use serde_json::{Map, Value};
use troupe_core::model::{Api, Message, ModelError, ModelSpec, Opaque, Reply, Request};

/// The exact body of a request.
pub fn encode(request: &Request) -> Vec<u8> {
    match request.setup.model.api {
        Api::Anthropic => anthropic::encode(request),
        Api::Responses => responses::encode(request),
        Api::Chat | Api::DeepSeek | Api::OpenAiChat | Api::Local => chat::encode(request),
    }
}

pub(crate) fn path(api: Api) -> &'static str {
    match api {
        Api::Anthropic => "/messages",
        Api::Responses => "/responses",
        Api::Chat | Api::DeepSeek | Api::OpenAiChat | Api::Local => "/chat/completions",
    }
}

/// `{…fields, …params, key: conversation}`. The conversation comes last, so that a body only grows at its end.
fn body(request: &Request, mut fields: Map<String, Value>, key: &str, conversation: &impl Serialize) -> Vec<u8> {
    fields.extend(request.setup.model.params.clone());
    fields.retain(|name, value| !value.is_null() && name != key);
    let mut body = Value::Object(fields).to_string().into_bytes();
    body.pop();
    body.extend(format!(",\"{key}\":").bytes());
    serde_json::to_writer(&mut body, conversation).ok();
    body.push(b'}');
    body
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

/// A message's reasoning state, if the model being asked is the one that made it.
fn own_opaque<'a>(message: &'a Message, model: &ModelSpec) -> Option<&'a Value> {
    let Message::Assistant { opaque: Some(opaque), .. } = message else { return None };
    (opaque.model.split_once(':') == Some((&model.provider, &model.name))).then_some(&opaque.data)
}

/// Said in place of the images that a model cannot see.
const UNSEEN_IMAGE: &str = "\n[An image is attached, which this model cannot see.]";

fn visible_text<'a>(message: &'a Message, model: &ModelSpec) -> std::borrow::Cow<'a, str> {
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
pub(crate) struct Progress<'a> {
    gathered: Gathered<'a>,
    opaque: Value,
    /// The reply is whole, though its usage may still come.
    finished: bool,
    closed: bool,
}

trait Format: Send {
    fn read(&mut self, event: &Value, progress: &mut Progress<'_>) -> Result<(), ModelError>;
}

pub(crate) struct Decoder<'a> {
    model: &'a ModelSpec,
    format: Box<dyn Format>,
    progress: Progress<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(model: &'a ModelSpec, stream: Stream<'a>) -> Self {
        let format: Box<dyn Format> = match model.api {
            Api::Anthropic => Box::new(anthropic::Blocks::default()),
            Api::Responses => Box::new(responses::Items),
            _ => Box::new(chat::Chunks::default()),
        };
        Self {
            model,
            format,
            progress: Progress { gathered: Gathered::new(stream), opaque: Value::Null, finished: false, closed: false },
        }
    }

    pub fn is_closed(&self) -> bool {
        self.progress.closed
    }

    pub fn feed(&mut self, data: &str) -> Result<(), ModelError> {
        match data.trim() {
            "" => Ok(()),
            "[DONE]" => {
                self.progress.closed = true;
                Ok(())
            }
            data => match serde_json::from_str::<Value>(data) {
                Ok(event) if event["error"].is_null() && event["object"] != "error" && event["type"] != "error" => {
                    self.format.read(&event, &mut self.progress)
                }
                // An event that cannot be read may have held part of a call.
                _ => Err(crate::fault::classify(None, None, data)),
            },
        }
    }

    /// `None` for a reply that was cut off.
    pub fn finish(self) -> Option<Reply> {
        let Progress { gathered, opaque, finished, closed } = self.progress;
        let mut reply = gathered.finish();
        let whole_calls = reply.calls.iter().all(|call| serde_json::from_str::<Value>(&call.arguments).is_ok());
        reply.opaque = (!opaque.is_null()).then(|| Opaque { model: self.model.label(), data: opaque });
        reply.usage = reply.usage.map(|usage| usage.priced(self.model.price));
        (finished || closed && whole_calls).then_some(reply)
    }
}
