//! What servers say about themselves, and what they want in a request.

use crate::support::*;
use base64::{Engine, engine::general_purpose::STANDARD};

/// Makes the server describe itself as Ollama, with a model of this many parameters.
fn ollama(stage: &Stage, parameters: u64) {
    let info = json!({"general.architecture": "a", "a.context_length": 65536, "general.parameter_count": parameters});
    let shown = json!({"model_info": info, "capabilities": ["completion", "tools"]});
    stage.model.describe(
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

fn window(stage: &Stage) -> Value {
    stage.events("agent/setup")[0]["model"]["contextWindow"].clone()
}

/// A turn with one call on a large model in Ollama.
fn ollama_turn(stage: &Stage) -> Ran {
    ollama(stage, 30_000_000_000);
    let echo = json!({"function": {"name": "shell", "arguments": {"command": "echo 好"}}});
    stage.model.script([
        ollama_says(json!({"tool_calls": [echo]})),
        ollama_says(json!({"content": "done"})),
    ]);
    stage.troupe(&["run", "-cmodel.params.temperature=0.1", "go"])
}

#[test]
fn ollama_is_spoken_to_in_its_own_api() {
    let stage = Stage::new();
    assert_eq!(ollama_turn(&stage).out, "done\n");
    let request = stage.model.last();
    has(&request.head, "post /api/chat");
    assert_eq!(request.results(), ["好\n"]);
}

#[test]
fn ollama_is_given_a_window_among_its_options() {
    let stage = Stage::new();
    ollama_turn(&stage);
    assert_eq!(
        stage.model.last().body["options"],
        json!({"num_ctx": 32768, "temperature": 0.1})
    );
}

#[test]
fn a_request_to_ollama_is_replayed_exactly() {
    let stage = Stage::new();
    ollama_turn(&stage);
    assert_eq!(stage.replay(2), stage.model.last().raw);
}

fn small_model_turn(stage: &Stage) -> Ran {
    ollama(stage, 3_000_000_000);
    stage
        .model
        .script([ollama_says(json!({"content": "done"}))]);
    stage.troupe(&["run", "--model", "ollama:scripted", "go"])
}

#[test]
fn a_small_model_gets_a_short_request() {
    let stage = Stage::new();
    small_model_turn(&stage);
    assert!(stage.model.last().raw.len() < 700);
}

#[test]
fn the_person_is_told_that_a_model_is_small() {
    has(small_model_turn(&Stage::new()).err, "small model (3.0B)");
}

#[test]
fn a_local_model_named_like_a_provider_stays_at_home() {
    let stage = Stage::new();
    stage.configure("providers.qwen.api_key = 'k'");
    let config = troupe::config::Config::load(
        &troupe::config::Dirs::at(stage.home.clone()),
        &stage.work,
        &troupe::event::Choices {
            settings: vec![format!("model.base_url={}", stage.model.url)],
            ..Default::default()
        },
    );
    assert_eq!(
        config.unwrap().model(Some("qwen:7b")).unwrap().base_url,
        stage.model.url
    );
}

#[test]
fn the_server_s_window_is_used_unless_the_person_set_one() {
    let stage = Stage::new();
    stage.model.describe(
        json!({"id": "scripted", "max_model_len": 9000}),
        Value::Null,
    );
    stage.troupe(&["run", "go"]);
    assert_eq!(window(&stage), 9000);
    stage.troupe(&["run", "-cmodel.context_window=7000", "go"]);
    assert_eq!(window(&stage), 7000);
}

#[test]
fn a_reply_to_a_cut_prompt_is_set_aside() {
    let stage = Stage::new();
    stage.put("f", "all you ask for and how\n".repeat(1500));
    stage.model.answer(|request| {
        if request.raw.len() / 4 > 4096 {
            let usage = json!({"usage": {"prompt_tokens": 4096}});
            events([
                delta(json!({"content": "Hello! How can I help?"})),
                finish("stop"),
                usage,
            ])
        } else if request.messages().len() == 2 {
            call([read("f")])
        } else {
            say("done")
        }
    });
    let ran = stage.troupe(&["run", "go"]);
    has(ran.err, "window of 4096");
    assert_eq!(ran.out, "done\n");
}

#[test]
fn a_template_that_wants_roles_in_turn_refuses_only_once() {
    let stage = Stage::new();
    stage.model.answer(|request| {
        let messages = request.messages();
        if messages
            .windows(2)
            .any(|pair| pair[0]["role"] == pair[1]["role"])
        {
            return error(400, "conversation roles must alternate");
        }
        say("done")
    });
    stage.troupe(&["run", "--until", "true", "one"]);
    stage.troupe(&["run", "--until", "true", "--session", "last", "two"]);
    assert_eq!(stage.model.requests().len(), 3);
}

#[test]
fn empty_reasoning_is_sent_as_a_space_to_a_server_that_wants_that() {
    let stage = Stage::new();
    let refusal = error(
        400,
        "The reasoning_content in the thinking mode must be passed back",
    );
    stage
        .model
        .script([call([sh("true")]), refusal, say("done")]);
    stage.troupe(&["run", "-cmodel.api=deepseek", "go"]);
    assert_eq!(stage.model.last().messages()[2]["reasoning_content"], " ");
}

/// Runs a turn with the scripted server standing in for `provider`, and gives the last request.
fn through(stage: &Stage, provider: &str, model: &str, more: &[&str]) -> Request {
    stage.configure(&format!(
        "providers.{provider} = {{ base_url = '{}/v1', api_key = 'k' }}",
        stage.model.url
    ));
    let model = format!("{provider}:{model}");
    stage.troupe(&[&["run", "--model", &model, "go"], more].concat());
    stage.model.last()
}

#[test]
fn claude_through_openrouter_is_marked_for_caching() {
    let stage = Stage::new();
    let request = through(&stage, "openrouter", "anthropic/claude-sonnet-4.6", &[]);
    assert_eq!(request.raw.matches("cache_control").count(), 2);
}

#[test]
fn gemini_is_told_that_a_call_has_no_signature() {
    let stage = Stage::new();
    stage.model.script([call([sh("true")]), say("done")]);
    has(
        through(&stage, "gemini", "g", &[]).raw,
        "skip_thought_signature_validator",
    );
}

#[test]
fn effort_is_sent_in_each_provider_s_terms() {
    #[track_caller]
    fn check(provider: &str, sent: &str) {
        let request = through(&Stage::new(), provider, "m", &["--effort", "high"]);
        has(request.raw, sent);
    }
    check("deepseek", r#""reasoning_effort":"max""#);
    check("gemini", r#""reasoning_effort":"high""#);
    check("openrouter", r#""reasoning":{"effort":"high"}"#);
    check("qwen", r#""thinking_budget":24576"#);
    check("kimi", r#""thinking":{"type":"enabled"}"#);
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
    let stage = Stage::new();
    stage.model.script([anthropic_says("done")]);
    let flags = ["--effort", "high", "-cmodel.max_output_tokens=1000"];
    let body = through(&stage, "anthropic", "claude-haiku-4-5-20251001", &flags).body;
    assert!(
        body["max_tokens"].as_u64().unwrap() > body["thinking"]["budget_tokens"].as_u64().unwrap()
    );
}

#[test]
fn anthropic_s_empty_reply_is_answered_with_a_new_message() {
    let stage = Stage::new();
    stage
        .model
        .script([anthropic_says(""), anthropic_says("done")]);
    has(
        through(&stage, "anthropic", "c", &[]).raw,
        "Your reply was empty",
    );
}

#[test]
fn a_message_s_phase_goes_back_to_responses() {
    let stage = Stage::new();
    let item = json!({"type": "message", "phase": "final_answer", "content": [{"text": "done"}]});
    let done = json!({"type": "response.output_item.done", "item": item});
    stage
        .model
        .script([events([done, json!({"type": "response.completed"})])]);
    through(&stage, "openai", "m", &[]);
    stage.troupe(&["run", "--session", "last", "again"]);
    assert_eq!(stage.model.last().body["input"][1]["phase"], "final_answer");
}

#[test]
fn an_unknown_way_of_ending_is_no_answer() {
    let stage = Stage::new();
    stage.model.script([events([
        delta(json!({"content": "Half"})),
        finish("recitation"),
    ])]);
    has(stage.exits(1, &["run", "go"]).err, "`recitation`");
}

#[test]
fn content_may_come_as_parts() {
    let stage = Stage::new();
    let parts =
        json!([{"type": "thinking", "thinking": [{"text": "想"}]}, {"type": "text", "text": "答"}]);
    stage
        .model
        .script([events([delta(json!({ "content": parts })), finish("stop")])]);
    assert_eq!(stage.troupe(&["run", "go"]).out, "答\n");
}

#[test]
fn a_tall_gif_is_sent_as_a_png_that_fits() {
    let stage = Stage::new();
    stage.put("a.gif", image(4, 4000, ::image::ImageFormat::Gif));
    stage.troupe(&["run", "--image", "a.gif", "look"]);
    let url = stage.model.last().messages()[1]["content"][1]["image_url"]["url"].clone();
    let base64 = url
        .as_str()
        .unwrap()
        .strip_prefix("data:image/png;base64,")
        .unwrap();
    let sent = ::image::load_from_memory(&STANDARD.decode(base64).unwrap()).unwrap();
    assert_eq!(sent.height(), 2000);
}

#[test]
fn doctor_fails_a_model_that_cannot_act() {
    let stage = Stage::new();
    has(
        stage.exits(1, &["doctor"]).out,
        "set `model.tools = \"text\"`",
    );
    assert_eq!(stage.model.last().tools(), ["read_file"]);
}
