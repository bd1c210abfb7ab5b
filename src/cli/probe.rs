//! Proves a model with one small request that should call a tool.

use anyhow::{Result, bail};
use std::sync::Arc;
use troupe_actors::Connected;
use troupe_config::ToolChoice;
use troupe_core::{
    calls::{self, written::Written},
    context::{Item, Role},
    model::{Fault, Message, Purpose, Request, Section, Setup, Source, ToolStyle},
    text,
};

const PROMPT: &str = "Read the file probe.txt.";
const IN_TEXT: &str = "To see a file, reply with only `cat PATH` in a sh block.";

/// Says how the model acts, or why it cannot.
pub async fn probe(connected: &Connected) -> Result<String> {
    let is_text = connected.spec.tool_style == ToolStyle::Text;
    let tool = troupe_tools::spec("read_file", "Read a file.", &[("path", "string", "")]);
    let setup = Setup {
        model: connected.spec.clone(),
        system: vec![Section::new(
            "probe",
            if is_text { IN_TEXT } else { "Use your tools." },
        )],
        tools: if is_text {
            Arc::default()
        } else {
            Arc::new([tool.clone()])
        },
    };
    let prompt = Item::new(0, 0, Source::History, Role::Prompt, Message::user(PROMPT));
    let request = Request {
        number: 1,
        purpose: Purpose::Turn,
        setup: Arc::new(setup),
        items: vec![Arc::new(prompt)],
        max_output_tokens: connected.spec.max_output_tokens,
        rewritten_at: 0,
    };
    let may_switch = connected.tools == ToolChoice::Auto;
    let reply = match connected.model.complete(&request, &|_| {}).await {
        Err(error) if error.kind == Fault::NoTools && may_switch => {
            return Ok("it is served without tools, so it will be asked in plain text".into());
        }
        reply => reply?,
    };
    if is_text && reply.text.contains("cat ") {
        let why = connected
            .text_reason
            .as_deref()
            .unwrap_or("is set to the text style");
        return Ok(format!("it {why}, and it wrote a command"));
    }
    if !reply.calls.is_empty() {
        return Ok("it called a tool".into());
    }
    if matches!(
        calls::written::find(&reply.text, &[tool]),
        Written::Calls { .. }
    ) {
        return Ok("it wrote a call as text, which troupe reads".into());
    }
    let cure = if is_text {
        "try a larger model"
    } else {
        "set `model.tools = \"text\"`, or try another model"
    };
    bail!(
        "{} answers, but asked to read a file it said \"{}\"; {cure}",
        connected.spec.label(),
        text::one_line(&reply.text, 100)
    )
}
