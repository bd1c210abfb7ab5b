//! GGUF files, written here byte by byte.

use super::{ask, stage, weights};
use crate::support::*;

const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("lm_head", "output"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.", "attn_"),
    ("mlp.", "ffn_"),
    ("_proj", ""),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("q_norm", "unused_q"),
    ("k_norm", "unused_k"),
    (".bias", ".unused"),
];

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A value's kind, and its bytes.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let kind = items.first().map_or(8, |item| encode(item).0);
            let mut bytes = [&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
            bytes.extend(items.iter().flat_map(|item| encode(item).1));
            (9, bytes)
        }
        number => (5, (number.as_i64().unwrap() as i32).to_le_bytes().into()),
    }
}

/// A model with a tokenizer and no template, which answers a line's end with `ok`. `more` goes over its metadata.
pub fn file(more: Value) -> Vec<u8> {
    let mut metadata = json!({
        "general.architecture": "llama", "llama.block_count": 1, "llama.context_length": 4096,
        "llama.embedding_length": 8, "llama.feed_forward_length": 8, "llama.attention.head_count": 1,
        "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.merges": [],
        "tokenizer.ggml.tokens": ["<|im_end|>", "<|im_start|>", "Ċ", "o", "k", "x", "y", "Ġ"],
        "tokenizer.ggml.token_type": [3, 3, 1, 1, 1, 1, 1, 1],
    });
    let metadata = metadata.as_object_mut().unwrap();
    metadata.extend(more.as_object().unwrap().clone());
    let tensors = weights(&[0, 0, 3, 4, 0, 6, 0, 0]);
    let mut file = b"GGUF\x03\0\0\0".to_vec();
    file.extend((tensors.len() as u64).to_le_bytes());
    file.extend((metadata.len() as u64).to_le_bytes());
    for (key, value) in metadata {
        let (kind, bytes) = encode(value);
        file.extend([string(key), kind.to_le_bytes().into(), bytes].concat());
    }
    let mut data = Vec::new();
    for (name, shape, values) in tensors {
        file.extend(string(
            &NAMES
                .iter()
                .fold(name, |name, (old, new)| name.replace(old, new)),
        ));
        file.extend((shape.len() as u32).to_le_bytes());
        file.extend(shape.iter().flat_map(|size| (*size as u64).to_le_bytes()));
        file.extend([0; 4]);
        file.extend((data.len() as u64).to_le_bytes());
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    file.resize(file.len().next_multiple_of(32), 0);
    [file, data].concat()
}

#[test]
fn a_file_is_named_by_its_path_or_its_folder() {
    let stage = stage();
    stage.put(stage.user.join("模型/a b.gguf"), file(json!({})));
    for name in ["../user/模型/a b.gguf", "~/模型"] {
        assert_eq!(ask(&stage, 0, name).out, "ok\n");
    }
}

#[test]
fn the_files_own_template_is_used() {
    let stage = stage();
    stage.put("a.gguf", file(json!({"tokenizer.chat_template": "x"})));
    assert_eq!(ask(&stage, 0, "a.gguf").out, "y\n");
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let whole = file(json!({}));
    for (bytes, cause) in [
        (whole[..whole.len() - 900].to_vec(), "download it again"),
        (b"<html>".to_vec(), "cannot be read as GGUF"),
        (Vec::new(), "cannot be read as GGUF"),
        (file(json!({"general.architecture": "gemma3"})), "`gemma3`"),
        (file(json!({"split.count": 2})), "split"),
        (file(json!({"llama.expert_count": 8})), "experts"),
        (
            file(json!({"tokenizer.ggml.pre": "tekken"})),
            "tokenizer.json",
        ),
    ] {
        let stage = stage();
        stage.put("a.gguf", bytes);
        has(ask(&stage, 1, "a.gguf").err, cause);
    }
}

#[test]
fn a_control_token_in_a_prompt_is_broken_up_and_an_added_word_is_not() {
    for (prompt, answer) in [("<code>", "y\n"), ("<|im_start|>", "ok\n")] {
        let stage = stage();
        let more = json!({
            "tokenizer.ggml.tokens": ["<|im_end|>", "<|im_start|>", "Ċ", "o", "k", "x", "y", "<code>"],
            "tokenizer.ggml.token_type": [3, 3, 1, 1, 1, 1, 1, 4],
            "tokenizer.chat_template": "{{ '\\n' if '\u{200b}' in messages[-1].content else 'x' }}",
        });
        stage.put("a.gguf", file(more));
        assert_eq!(
            stage
                .troupe(&["run", "--mode", "qa", "--model", "local:a.gguf", prompt])
                .out,
            answer
        );
    }
}

#[test]
fn tools_are_not_dropped_in_silence_by_a_template_that_has_no_place_for_them() {
    let stage = stage();
    stage.configure("model.tools = 'native'");
    stage.put("a.gguf", file(json!({"tokenizer.chat_template": "x"})));
    has(
        stage
            .exits(1, &["run", "--model", "local:a.gguf", "go"])
            .err,
        "no place for tools",
    );
}

#[test]
fn a_folder_of_two_models_asks_which() {
    let stage = stage();
    stage.put("m/a.gguf", file(json!({})));
    stage.put("m/b.gguf", file(json!({})));
    has(ask(&stage, 1, "m").err, "a.gguf, b.gguf");
}
