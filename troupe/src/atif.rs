//! A run as a trajectory in Harbor's Agent Trajectory Interchange Format.

use crate::{error::Result, explain::without_inherited, troupe::Troupe};
use serde_json::{Value, json};
use std::collections::HashMap;
use troupe_core::{
    event::{AssistantMessage, Event, Origin, Record, ToolResult},
    ids::{CallId, SessionId},
    model::{Setup, ToolCall, Usage},
};

impl Troupe {
    /// A session's trajectory. A root's holds one for each of its run's other sessions.
    pub async fn trajectory(&self, session: &SessionId) -> Result<Value> {
        let records = self.export(session).await?.whole()?;
        let sessions = records.chunk_by(|a, b| a.session == b.session);
        let (own, others): (Vec<_>, Vec<_>) =
            sessions.partition(|records| records[0].session == *session);
        let mut whole = trajectory_of(session, &own.concat(), &records);
        let others = others
            .iter()
            .map(|records| trajectory_of(&records[0].session, records, records));
        whole["subagent_trajectories"] = others.collect();
        Ok(whole)
    }
}

#[derive(Default)]
struct Steps {
    steps: Vec<Value>,
    setup: Option<std::sync::Arc<Setup>>,
    /// The place of the step that made each call.
    callers: HashMap<CallId, usize>,
    last_reply: Option<usize>,
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

impl Steps {
    fn add(&mut self, record: &Record, source: &str, message: &str) -> &mut Value {
        let step = json!({"step_id": self.steps.len() + 1, "timestamp": record.time, "source": source, "message": message});
        self.steps.push_mut(step)
    }

    fn apply(&mut self, record: &Record) {
        match &record.event {
            Event::Setup(setup) => {
                let text = setup.system_text();
                if self
                    .setup
                    .replace(setup.clone())
                    .is_none_or(|earlier| earlier.system_text() != text)
                {
                    self.add(record, "system", &text);
                }
            }
            Event::TeamStart(team) => {
                self.add(record, "user", &team.goal);
            }
            Event::User(message) => {
                let source = if message.origin == Origin::User {
                    "user"
                } else {
                    "system"
                };
                self.add(record, source, &message.text);
            }
            Event::Assistant(message) => self.add_reply(record, message),
            Event::Call(call) => self.add_call(call),
            Event::Result(result) => self.add_result(result),
            _ => {}
        }
    }

    fn add_reply(&mut self, record: &Record, message: &AssistantMessage) {
        self.last_reply = Some(self.steps.len());
        let model = self.setup.as_ref().map(|setup| setup.model.label());
        let step = self.add(record, "agent", &message.text);
        // troupe makes some calls in a small model's name.
        step["llm_call_count"] = u8::from(!message.unasked).into();
        if message.unasked {
            return;
        }
        step["model_name"] = model.into();
        if !message.reasoning.is_empty() {
            step["reasoning_content"] = json!(message.reasoning);
        }
        if let Some(usage) = message.usage {
            step["metrics"] = json!({
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "cached_tokens": usage.cached_tokens,
                "cost_usd": usage.cost,
            });
        }
    }

    fn add_call(&mut self, call: &ToolCall) {
        let Some(place) = self.last_reply else { return };
        let arguments = serde_json::from_str(&call.arguments)
            .ok()
            .filter(Value::is_object);
        let arguments = arguments.unwrap_or_else(|| json!({"unparsed": call.arguments}));
        let made =
            json!({"tool_call_id": call.id, "function_name": call.name, "arguments": arguments});
        push(&mut self.steps[place]["tool_calls"], made);
        self.callers.insert(call.id.clone(), place);
    }

    fn add_result(&mut self, result: &ToolResult) {
        if let Some(place) = self.callers.get(&result.call_id) {
            let extra = json!({"status": result.status, "is_error": result.is_error});
            let observed =
                json!({"source_call_id": result.call_id, "content": result.text, "extra": extra});
            push(&mut self.steps[*place]["observation"]["results"], observed);
        }
    }
}

/// Its totals are those of `counted`.
fn trajectory_of(session: &SessionId, records: &[Record], counted: &[Record]) -> Value {
    let mut usage = Usage::default();
    for record in without_inherited(counted) {
        usage += record.event.usage();
    }
    let mut folded = Steps::default();
    for record in records {
        folded.apply(record);
    }
    // The format wants at least one.
    if folded.steps.is_empty()
        && let Some(first) = records.first()
    {
        folded.add(first, "system", "The session took no step.");
    }
    let Steps { steps, setup, .. } = folded;
    let tools = setup.iter().flat_map(|setup| setup.tools.iter());
    let tools: Vec<Value> = tools
        .map(|tool| json!({"type": "function", "function": tool}))
        .collect();
    json!({
        "schema_version": "ATIF-v1.7",
        "session_id": session.run(),
        "trajectory_id": session,
        "agent": {
            "name": "troupe",
            "version": env!("CARGO_PKG_VERSION"),
            "model_name": setup.map(|setup| setup.model.label()),
            "tool_definitions": tools,
        },
        "final_metrics": {
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cached_tokens,
            "total_cost_usd": usage.cost,
            "total_steps": steps.len(),
        },
        "steps": steps,
    })
}
