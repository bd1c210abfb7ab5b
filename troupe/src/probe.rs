//! Proves a model with one small request that should call a tool.

use schemars::JsonSchema;
use std::sync::Arc;
use troupe_actors::ConnectedModel;
use troupe_config::ToolChoice;
use troupe_core::{
    calls::written::{self, WrittenCalls},
    context::{Item, ItemRole},
    model::{Message, ModelError, ModelFault, Purpose, Request, Section, Setup, Source, ToolStyle},
    text,
    tool::{ToolSpec, names::READ_FILE},
};

const PROMPT: &str = "Read the file probe.txt.";
const IN_TEXT: &str = "To see a file, reply with only `cat PATH` in a sh block.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error(transparent)]
    Request(#[from] ModelError),
    #[error("{model} answers, but asked to read a file it said \"{reply}\"; {cure}")]
    NoCall {
        model: String,
        reply: String,
        cure: &'static str,
    },
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "the call is never run")]
struct Arguments {
    path: String,
}

/// Says how the model acts, or why it cannot.
pub(crate) async fn probe(connected: &ConnectedModel) -> Result<String, ProbeError> {
    let is_text = connected.spec.tool_style == ToolStyle::Text;
    let tool = ToolSpec::new::<Arguments>(READ_FILE, "Read a file.");
    let request = request(connected, &tool, is_text);
    let reply = match connected.model.complete(&request, &|_| {}).await {
        Err(error) if error.kind == ModelFault::NoTools && connected.tools == ToolChoice::Auto => {
            return Ok("it is served without tools, so it will be asked in plain text".into());
        }
        reply => reply?,
    };
    if is_text && reply.text.contains("cat ") {
        let why = connected.text_reason.as_deref();
        let why = why.unwrap_or("is set to the text style");
        return Ok(format!("it {why}, and it wrote a command"));
    }
    if !reply.calls.is_empty() {
        return Ok("it called a tool".into());
    }
    if let WrittenCalls::Calls { .. } = written::find(&reply.text, &[tool]) {
        return Ok("it wrote a call as text, which troupe reads".into());
    }
    Err(ProbeError::NoCall {
        model: connected.spec.label(),
        reply: text::one_line(&reply.text, 100),
        cure: if is_text {
            "try a larger model"
        } else {
            "set `model.tools = \"text\"`, or try another model"
        },
    })
}

fn request(connected: &ConnectedModel, tool: &ToolSpec, is_text: bool) -> Request {
    let mut setup = Setup {
        model: connected.spec.clone(),
        system: vec![Section::new("probe", IN_TEXT)],
        tools: Arc::default(),
    };
    if !is_text {
        setup.system = vec![Section::new("probe", "Use your tools.")];
        setup.tools = Arc::new([tool.clone()]);
    }
    let prompt = Item::new(
        0,
        0,
        Source::History,
        ItemRole::Prompt,
        Message::user(PROMPT),
    );
    Request {
        number: 1,
        purpose: Purpose::Turn,
        setup: Arc::new(setup),
        items: vec![Arc::new(prompt)],
        max_output_tokens: connected.spec.max_output_tokens,
        rewritten_at: 0,
    }
}
