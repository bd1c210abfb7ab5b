//! What servers say about themselves, and what they want in a request.

use crate::support::*;
use base64::{Engine, engine::general_purpose::STANDARD};

fn ollama(s: &Stage, parameters: u64) {
    let info = json!({"general.architecture": "a", "a.context_length": 65536, "general.parameter_count": parameters});
    let shown = json!({"model_info": info, "capabilities": ["completion", "tools"]});
    s.model.describe(
        json!({"id": "scripted:latest", "owned_by": "library"}),
        shown,
    );
}

fn ollama_says(message: Value) -> Reply {
    let end = json!({"done": true, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 1});
    http(
        200,
        "",
        format!("{}\n{end}\n", json!({ "message": message })),
    )
}

fn window(s: &Stage) -> Value {
    s.events("agent/setup")[0]["model"]["contextWindow"].clone()
}

#[test]
fn ollama_is_spoken_to_in_its_own_api_with_a_window() {
    let s = Stage::new();
    ollama(&s, 30_000_000_000);
    let echo = json!({"function": {"name": "shell", "arguments": {"command": "echo 好"}}});
    s.model.script([
        ollama_says(json!({"tool_calls": [echo]})),
        ollama_says(json!({"content": "done"})),
    ]);
    assert_eq!(
        s.troupe(&["run", "-cmodel.params.temperature=0.1", "go"])
            .out,
        "done\n"
    );
    let request = s.model.last();
    has(&request.head, "post /api/chat");
    assert_eq!(
        request.body["options"],
        json!({"num_ctx": 32768, "temperature": 0.1})
    );
    assert_eq!(request.results(), ["好\n"]);
    assert_eq!(
        s.troupe(&["replay", "last", "--request", "2"])
            .out
            .trim_end(),
        request.raw
    );
}

#[test]
fn a_small_model_is_asked_in_text_and_the_person_is_told() {
    let s = Stage::new();
    ollama(&s, 3_000_000_000);
    s.model.script([ollama_says(json!({"content": "done"}))]);
    has(
        s.troupe(&["run", "--model", "ollama:scripted", "go"]).err,
        "small model (3.0B)",
    );
    assert!(s.model.last().raw.len() < 700);
}

#[test]
fn a_local_model_named_like_a_provider_stays_at_home() {
    let s = Stage::new();
    s.configure("providers.qwen.api_key = 'k'");
    let config = troupe_config::Config::load(
        &troupe_config::Dirs::at(s.home.clone()),
        &s.work,
        &troupe_core::event::Choices {
            settings: vec![format!("model.base_url={}", s.model.url)],
            ..Default::default()
        },
    );
    assert_eq!(
        config.unwrap().model(Some("qwen:7b")).unwrap().base_url,
        s.model.url
    );
}

#[test]
fn the_server_s_window_is_used_unless_the_person_set_one() {
    let s = Stage::new();
    s.model.describe(
        json!({"id": "scripted", "max_model_len": 9000}),
        Value::Null,
    );
    s.troupe(&["run", "go"]);
    assert_eq!(window(&s), 9000);
    s.troupe(&["run", "-cmodel.context_window=7000", "go"]);
    assert_eq!(window(&s), 7000);
}

#[test]
fn a_reply_to_a_cut_prompt_is_set_aside() {
    let s = Stage::new();
    s.put("f", "all you ask for and how\n".repeat(1500));
    s.model.answer(|request| match request.raw.len() / 4 {
        4097.. => {
            let usage = json!({"usage": {"prompt_tokens": 4096}});
            events([
                delta(json!({"content": "Hello! How can I help?"})),
                finish("stop"),
                usage,
            ])
        }
        _ if request.messages().len() == 2 => call([read("f")]),
        _ => say("done"),
    });
    let ran = s.troupe(&["run", "go"]);
    has(ran.err, "window of 4096");
    assert_eq!(ran.out, "done\n");
}

#[test]
fn a_template_that_wants_roles_in_turn_refuses_only_once() {
    let s = Stage::new();
    s.model.answer(|request| {
        let messages = request.messages();
        if messages
            .windows(2)
            .any(|pair| pair[0]["role"] == pair[1]["role"])
        {
            return error(400, "conversation roles must alternate");
        }
        say("done")
    });
    s.troupe(&["run", "--until", "true", "one"]);
    s.troupe(&["run", "--until", "true", "--session", "last", "two"]);
    assert_eq!(s.model.requests().len(), 3);
}

#[test]
fn empty_reasoning_is_sent_as_a_space_to_a_server_that_wants_that() {
    let s = Stage::new();
    let refusal = error(
        400,
        "The reasoning_content in the thinking mode must be passed back",
    );
    s.model.script([call([sh("true")]), refusal, say("done")]);
    s.troupe(&["run", "-cmodel.api=deepseek", "go"]);
    assert_eq!(s.model.last().messages()[2]["reasoning_content"], " ");
}

fn through(s: &Stage, provider: &str, model: &str, more: &[&str]) -> Request {
    s.configure(&format!(
        "providers.{provider} = {{ base_url = '{}/v1', api_key = 'k' }}",
        s.model.url
    ));
    s.troupe(
        &[
            &["run", "--model", &format!("{provider}:{model}"), "go"],
            more,
        ]
        .concat(),
    );
    s.model.last()
}

#[test]
fn claude_through_openrouter_is_marked_for_caching() {
    let s = Stage::new();
    let request = through(&s, "openrouter", "anthropic/claude-sonnet-4.6", &[]);
    assert_eq!(request.raw.matches("cache_control").count(), 2);
}

#[test]
fn gemini_is_told_that_a_call_has_no_signature() {
    let s = Stage::new();
    s.model.script([call([sh("true")]), say("done")]);
    has(
        through(&s, "gemini", "g", &[]).raw,
        "skip_thought_signature_validator",
    );
}

#[test]
fn effort_is_sent_in_each_provider_s_terms() {
    for (provider, sent) in [
        ("deepseek", r#""reasoning_effort":"max""#),
        ("gemini", r#""reasoning_effort":"high""#),
        ("openrouter", r#""reasoning":{"effort":"high"}"#),
        ("qwen", r#""thinking_budget":24576"#),
        ("kimi", r#""thinking":{"type":"enabled"}"#),
    ] {
        has(
            through(&Stage::new(), provider, "m", &["--effort", "high"]).raw,
            sent,
        );
    }
}

fn anthropic_says(text: &str) -> Reply {
    events([
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": text}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ])
}

#[test]
fn the_output_limit_leaves_room_beyond_the_thinking_budget() {
    let s = Stage::new();
    s.model.script([anthropic_says("done")]);
    let flags = ["--effort", "high", "-cmodel.max_output_tokens=1000"];
    let body = through(&s, "anthropic", "claude-haiku-4-5-20251001", &flags).body;
    assert!(
        body["max_tokens"].as_u64().unwrap() > body["thinking"]["budget_tokens"].as_u64().unwrap()
    );
}

#[test]
fn anthropic_s_empty_reply_is_answered_with_a_new_message() {
    let s = Stage::new();
    s.model.script([anthropic_says(""), anthropic_says("done")]);
    has(
        through(&s, "anthropic", "c", &[]).raw,
        "Your reply was empty",
    );
}

#[test]
fn a_message_s_phase_goes_back_to_responses() {
    let s = Stage::new();
    let item = json!({"type": "message", "phase": "final_answer", "content": [{"text": "done"}]});
    let done = json!({"type": "response.output_item.done", "item": item});
    s.model
        .script([events([done, json!({"type": "response.completed"})])]);
    through(&s, "openai", "m", &[]);
    s.troupe(&["run", "--session", "last", "again"]);
    assert_eq!(s.model.last().body["input"][1]["phase"], "final_answer");
}

#[test]
fn an_unknown_way_of_ending_is_no_answer() {
    let s = Stage::new();
    s.model.script([events([
        delta(json!({"content": "Half"})),
        finish("recitation"),
    ])]);
    has(s.exits(1, &["run", "go"]).err, "`recitation`");
}

#[test]
fn content_may_come_as_parts() {
    let s = Stage::new();
    let parts =
        json!([{"type": "thinking", "thinking": [{"text": "想"}]}, {"type": "text", "text": "答"}]);
    s.model
        .script([events([delta(json!({ "content": parts })), finish("stop")])]);
    assert_eq!(s.troupe(&["run", "go"]).out, "答\n");
}

#[test]
fn a_tall_gif_is_sent_as_a_png_that_fits() {
    let s = Stage::new();
    s.put("a.gif", image(4, 4000, ::image::ImageFormat::Gif));
    s.troupe(&["run", "--image", "a.gif", "look"]);
    let url = s.model.last().messages()[1]["content"][1]["image_url"]["url"].clone();
    let base64 = url
        .as_str()
        .unwrap()
        .strip_prefix("data:image/png;base64,")
        .unwrap();
    assert_eq!(
        ::image::load_from_memory(&STANDARD.decode(base64).unwrap())
            .unwrap()
            .height(),
        2000
    );
}

#[test]
fn doctor_fails_a_model_that_cannot_act() {
    let s = Stage::new();
    has(s.exits(1, &["doctor"]).out, "set `model.tools = \"text\"`");
    assert_eq!(s.model.last().tools(), ["read_file"]);
}
