//! The embedded model: the real small one for text, and tiny generated ones for each family's tool calls.

use crate::support::*;

/// The weights of a model whose layers do nothing, so that token `n` is always followed by `next[n]`.
fn weights(next: &[usize]) -> Vec<u8> {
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
    safetensors(&tensors)
}

/// Writes a model into `../model` that says `call`, and answers once that has a result.
fn generate(stage: &Stage, family: &str, call: &str) {
    let vocabulary = ["?", "<end>", "ASK", call, "ANSWER", "完成", "x", "y"];
    let size = vocabulary.len();
    stage.put(
        "../model/model.safetensors",
        weights(&[1, 1, 3, 1, 5, 1, 1, 1]),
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
        let stage = Stage::new();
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
}

#[test]
fn an_unknown_family_is_refused_by_name() {
    let stage = Stage::new();
    generate(&stage, "mamba", "x1");
    let ran = stage.exits(1, &["run", "--model", "local:../model", "go"]);
    has(ran.err, "`mamba`");
}

#[test]
fn a_model_that_does_not_exist_is_refused() {
    let ran = Stage::new().exits(1, &["run", "--model", "local:no/such/folder", "go"]);
    has(ran.err, "neither a folder nor a hub id");
}

#[test]
fn the_real_small_model_streams_an_answer() {
    let stage = Stage::new();
    let model = "local:HuggingFaceTB/SmolLM2-135M-Instruct";
    let question = "What is the capital of France?";
    let ran = stage.troupe(&["run", "--mode", "qa", "--model", model, question]);
    has(&ran.out, "Paris");
    let chunks = stage.event_fields("assistant/chunk", "text");
    let streamed: String = chunks.iter().map(|text| text.as_str().unwrap()).collect();
    assert_eq!(streamed.trim(), ran.out.trim());
}
