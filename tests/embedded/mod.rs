//! The embedded model: the real small one for text, and tiny generated ones for each family's tool calls.

mod gguf;
mod hub;

use crate::support::*;

/// A stage with a cache of its own.
fn stage() -> Stage {
    let mut stage = Stage::new();
    let cache = stage.root.path().join("cache");
    stage
        .env
        .push(("XDG_CACHE_HOME".into(), cache.display().to_string()));
    stage
}

fn ask(stage: &Stage, code: i32, model: &str) -> Ran {
    stage.exits(
        code,
        &[
            "run",
            "--mode",
            "qa",
            "--model",
            &format!("local:{model}"),
            "go",
        ],
    )
}

/// The weights of a model whose layers do nothing, so that token `n` is always followed by `next[n]`.
fn weights(next: &[usize]) -> Vec<(String, Vec<usize>, Vec<f32>)> {
    let size = next.len();
    let mut identity = vec![0.0_f32; size * size];
    let mut successors = vec![0.0_f32; size * size];
    for (token, successor) in next.iter().enumerate() {
        identity[token * size + token] = 1.0;
        successors[successor * size + token] = 1.0;
    }
    let mut tensors = vec![
        (
            "model.embed_tokens.weight".to_owned(),
            vec![size, size],
            identity,
        ),
        ("lm_head.weight".to_owned(), vec![size, size], successors),
        ("model.norm.weight".to_owned(), vec![size], vec![1.0; size]),
    ];
    for part in [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ] {
        let weight = format!("model.layers.0.{part}.weight");
        let bias = format!("model.layers.0.{part}.bias");
        tensors.push((weight, vec![size, size], vec![0.0; size * size]));
        tensors.push((bias, vec![size], vec![0.0; size]));
    }
    for part in [
        "input_layernorm",
        "post_attention_layernorm",
        "self_attn.q_norm",
        "self_attn.k_norm",
    ] {
        let weight = format!("model.layers.0.{part}.weight");
        tensors.push((weight, vec![size], vec![1.0; size]));
    }
    tensors
}

/// Writes a model into `../model` that says `call`, and answers once that has a result.
fn generate(stage: &Stage, family: &str, call: &str) {
    let vocabulary = ["?", "<end>", "ASK", call, "ANSWER", "完成", "x", "y"];
    let size = vocabulary.len();
    stage.put(
        "../model/model.safetensors",
        safetensors(&weights(&[1, 1, 3, 1, 5, 1, 1, 1])),
    );
    let config = json!({
        "model_type": family, "vocab_size": size, "hidden_size": size, "intermediate_size": size, "head_dim": size, "num_hidden_layers": 1,
        "num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
        "sliding_window": null, "max_window_layers": 1, "use_sliding_window": false, "attention_bias": false, "tie_word_embeddings": false,
        "hidden_act": "silu", "eos_token_id": [1],
    });
    stage.put("../model/config.json", config.to_string());
    let ids: serde_json::Map<String, Value> = vocabulary
        .iter()
        .zip(0..)
        .map(|(token, id)| ((*token).into(), id.into()))
        .collect();
    let tokenizer = json!({"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": {"type": "WordLevel", "vocab": ids, "unk_token": "?"}});
    stage.put("../model/tokenizer.json", tokenizer.to_string());
    let template = "{% for t in tools %}{{ t | tojson }} {% endfor %}{% for m in messages %}{{ m.content.strip() }} {% endfor %}\
        {{ 'ANSWER' if messages[-1].role == 'tool' and messages[-2].tool_calls[0].function.arguments.path == 'f' else 'ASK' }}";
    stage.put(
        "../model/tokenizer_config.json",
        json!({"chat_template": template}).to_string(),
    );
}

#[test]
fn each_family_calls_a_tool_in_its_own_format() {
    #[track_caller]
    fn check(family: &str, call: &str) {
        let stage = stage();
        stage.configure("model.tools = 'native'");
        generate(&stage, family, call);
        let ran = stage.troupe(&["run", "--model", "local:../model", "go"]);
        assert_eq!(ran.out, "完成\n");
        assert_eq!(stage.get("f").unwrap(), "好");
    }
    let tagged = r#"<tool_call>{"name": "write_file", "arguments": {"path": "f", "content": "好"}}</tool_call>"#;
    let bare = r#"{"name": "write_file", "parameters": {"path": "f", "content": "好"}}"#;
    check("llama", bare);
    check("qwen2", tagged);
    check("qwen3", tagged);
    check("smollm3", tagged);
}

#[test]
fn a_folder_is_quantised_once_and_again_when_it_changes() {
    let stage = stage();
    generate(&stage, "llama", "你好");
    has(ask(&stage, 0, "../model").err, "Quantising");
    lacks(ask(&stage, 0, "../model").err, "Quantising");
    stage.put(
        "../model/model.safetensors",
        safetensors(&weights(&[1, 1, 5, 1, 1, 1, 1, 1])),
    );
    assert_eq!(ask(&stage, 0, "../model").out, "完成\n");
    assert_eq!(stage.shell("find ../cache -type f | wc -l"), "1\n");
}

#[test]
fn a_small_model_in_a_folder_is_asked_in_text() {
    let stage = stage();
    generate(&stage, "llama", "你好");
    has(
        stage
            .troupe(&["run", "--model", "local:../model", "go"])
            .err,
        "plain text",
    );
}

#[test]
fn a_template_may_mark_what_the_model_was_trained_on() {
    let stage = stage();
    generate(&stage, "smollm3", "你好");
    stage.put(
        "../model/chat_template.jinja",
        "{%- generation %}ANSWER{% endgeneration -%}",
    );
    assert_eq!(ask(&stage, 0, "../model").out, "完成\n");
}

#[test]
fn an_unknown_family_is_refused_by_name() {
    let stage = stage();
    generate(&stage, "mamba", "x1");
    let ran = stage.exits(1, &["run", "--model", "local:../model", "go"]);
    has(ran.err, "`mamba`");
}

#[test]
fn a_model_that_does_not_exist_is_refused() {
    let ran = Stage::new().exits(1, &["run", "--model", "local:no/such/folder", "go"]);
    has(ran.err, "neither a folder nor a hub id");
}

const REAL: &str = "local:HuggingFaceTB/SmolLM2-135M-Instruct";

#[test]
fn a_teams_members_read_their_common_beginning_once() {
    let stage = Stage::new();
    let task =
        |id: &str| format!("[[tasks]]\nid = '{id}'\nmember = 'm'\nprompt = 'Name a {id}.'\n");
    stage.put(
        "team.toml",
        format!(
            "goal = 'g'\n[members.m]\nmode = 'qa'\n{}{}",
            task("city"),
            task("river")
        ),
    );
    stage.troupe(&[
        "team",
        "run",
        "team.toml",
        "--model",
        REAL,
        "-c",
        "model.max_output_tokens=200",
    ]);
    let unread = |member: &str| {
        let replies = stage.events_of(
            &format!("{}-{member}", stage.last_id()),
            "assistant/message",
        );
        let tokens = |kind: &str| replies[0]["usage"][kind].as_u64().unwrap();
        tokens("inputTokens") - tokens("cachedTokens")
    };
    let [first, second] = ["t1", "t2"].map(unread);
    assert!(
        first.min(second) < 12 && first.max(second) > 25,
        "{first} {second}"
    );
}

#[test]
fn the_real_small_model_streams_an_answer() {
    let stage = Stage::new();
    let question = "What is the capital of France?";
    let ran = stage.troupe(&["run", "--mode", "qa", "--model", REAL, question]);
    has(&ran.out, "Paris");
    let chunks = stage.event_fields("assistant/chunk", "text");
    let streamed: String = chunks.iter().map(|text| text.as_str().unwrap()).collect();
    assert_eq!(streamed.trim(), ran.out.trim());
}
