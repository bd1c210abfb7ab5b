//! The embedded model: the real small one for text, and tiny generated ones for each family's tool calls.

use crate::support::*;

/// A model whose layers do nothing, so that each token alone decides the next.
fn generate(s: &Stage, family: &str, call: &str) {
    let vocabulary = ["?", "<end>", "ASK", call, "ANSWER", "完成", "x", "y"];
    let (size, next) = (vocabulary.len(), [1, 1, 3, 1, 5, 1, 1, 1]);
    let matrix = |value: &dyn Fn(usize, usize) -> bool| {
        (0..size * size)
            .map(|n| f32::from(u8::from(value(n / size, n % size))))
            .collect::<Vec<_>>()
    };
    let mut tensors = vec![
        (
            "model.embed_tokens.weight".into(),
            vec![size, size],
            matrix(&|row, column| row == column),
        ),
        (
            "lm_head.weight".into(),
            vec![size, size],
            matrix(&|row, column| next[column] == row),
        ),
        ("model.norm.weight".into(), vec![size], vec![1.0; size]),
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
        tensors.push((
            format!("model.layers.0.{part}.weight"),
            vec![size, size],
            vec![0.0; size * size],
        ));
        tensors.push((
            format!("model.layers.0.{part}.bias"),
            vec![size],
            vec![0.0; size],
        ));
    }
    for part in [
        "input_layernorm",
        "post_attention_layernorm",
        "self_attn.q_norm",
        "self_attn.k_norm",
    ] {
        tensors.push((
            format!("model.layers.0.{part}.weight"),
            vec![size],
            vec![1.0; size],
        ));
    }
    s.put("../model/model.safetensors", safetensors(&tensors));
    let config = json!({
        "model_type": family, "vocab_size": size, "hidden_size": size, "intermediate_size": size, "head_dim": size, "num_hidden_layers": 1,
        "num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
        "sliding_window": null, "max_window_layers": 1, "use_sliding_window": false, "attention_bias": false, "tie_word_embeddings": false,
        "hidden_act": "silu", "eos_token_id": [1],
    });
    s.put("../model/config.json", config.to_string());
    let ids: serde_json::Map<String, Value> = vocabulary
        .iter()
        .zip(0..)
        .map(|(token, id)| ((*token).into(), id.into()))
        .collect();
    let tokenizer = json!({"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": {"type": "WordLevel", "vocab": ids, "unk_token": "?"}});
    s.put("../model/tokenizer.json", tokenizer.to_string());
    let template = "{% for t in tools %}{{ t | tojson }} {% endfor %}{% for m in messages %}{{ m.content.strip() }} {% endfor %}\
        {{ 'ANSWER' if messages[-1].role == 'tool' and messages[-2].tool_calls[0].function.arguments.path == 'f' else 'ASK' }}";
    s.put(
        "../model/tokenizer_config.json",
        json!({"chat_template": template}).to_string(),
    );
}

#[test]
fn each_family_calls_a_tool_in_its_own_format() {
    let tagged = r#"<tool_call>{"name": "write_file", "arguments": {"path": "f", "content": "好"}}</tool_call>"#;
    let bare = r#"{"name": "write_file", "parameters": {"path": "f", "content": "好"}}"#;
    for (family, call) in [("llama", bare), ("qwen2", tagged), ("qwen3", tagged)] {
        let s = Stage::new();
        generate(&s, family, call);
        assert_eq!(
            s.troupe(&["run", "--model", "local:../model", "go"]).out,
            "完成\n",
            "{family}"
        );
        assert_eq!(s.get("f").unwrap(), "好");
    }
}

#[test]
fn a_wrong_model_is_refused_by_name() {
    let s = Stage::new();
    generate(&s, "mamba", "x1");
    has(
        s.exits(1, &["run", "--model", "local:../model", "go"]).err,
        "`mamba`",
    );
    has(
        s.exits(1, &["run", "--model", "local:no/such/folder", "go"])
            .err,
        "neither a folder nor a hub id",
    );
}

#[test]
fn the_real_small_model_streams_an_answer() {
    let s = Stage::new();
    let ran = s.troupe(&[
        "run",
        "--mode",
        "qa",
        "--model",
        "local:HuggingFaceTB/SmolLM2-135M-Instruct",
        "What is the capital of France?",
    ]);
    has(&ran.out, "Paris");
    assert_eq!(
        s.events("assistant/chunk")
            .iter()
            .map(|chunk| chunk["text"].as_str().unwrap())
            .collect::<String>()
            .trim(),
        ran.out.trim()
    );
}
