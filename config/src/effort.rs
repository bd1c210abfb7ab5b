//! Reasoning effort, in each provider's own terms.

use crate::Effort;
use serde_json::{Map, Value, json};
use troupe_core::model::{Api, ModelSpec};

/// The parameters that ask this model for `effort`.
pub fn params(effort: Effort, spec: &ModelSpec, host: &str) -> Map<String, Value> {
    let word = effort.as_str();
    let thinks = effort > Effort::Low;
    let budget = match effort {
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 24_576,
    };
    let is_served_by = |names: &[&str]| {
        names
            .iter()
            .any(|name| spec.provider == *name || host.contains(name))
    };
    let params = match spec.api {
        Api::Responses => json!({"reasoning": {"effort": word}}),
        Api::Anthropic if takes_thinking_budget(&spec.name) => {
            json!({"thinking": {"type": "enabled", "budget_tokens": budget}})
        }
        Api::Anthropic => {
            json!({"thinking": {"type": "adaptive"}, "output_config": {"effort": word}})
        }
        Api::DeepSeek => json!({"reasoning_effort": match effort {
            Effort::Low => "low",
            Effort::Medium => "high",
            Effort::High => "max",
        }}),
        Api::Ollama if spec.name.contains("gpt-oss") => json!({"think": word}),
        Api::Ollama => json!({"think": thinks}),
        Api::Local => json!({}),
        Api::Chat if is_served_by(&["openrouter"]) => json!({"reasoning": {"effort": word}}),
        Api::Chat if is_served_by(&["qwen", "dashscope"]) => {
            json!({"enable_thinking": true, "thinking_budget": budget})
        }
        Api::Chat if is_served_by(&["kimi", "moonshot", "glm", "bigmodel", "api.z.ai"]) => {
            json!({"thinking": {"type": if thinks { "enabled" } else { "disabled" }}})
        }
        Api::Chat | Api::OpenAiChat => json!({"reasoning_effort": word}),
    };
    serde_json::from_value(params).unwrap_or_default()
}

/// Whether a Claude model is to be given a budget. It chooses its own from 4.6 on.
fn takes_thinking_budget(name: &str) -> bool {
    let parts = name.split(['-', '.']).filter(|part| part.len() <= 2);
    let version: Vec<u32> = parts.filter_map(|part| part.parse().ok()).collect();
    !version.is_empty() && version < vec![4, 6]
}
