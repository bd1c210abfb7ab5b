//! Reads what a server says about a model: its window, its size and whether it takes tools.

use serde_json::Value;
use troupe_core::model::{Api, ServedModel};

/// Where each kind of server states a window, in an entry of `GET /models`.
const WINDOWS: &[&str] = &[
    "/meta/n_ctx",
    "/max_model_len",
    "/loaded_context_length",
    "/context_length",
    "/context_window",
    "/max_context_length",
];

fn window(value: &Value) -> Option<u32> {
    let tokens = u32::try_from(value.as_u64()?).ok()?;
    (tokens >= 256).then_some(tokens)
}

/// The entry for `name`. A server of one model, as llama.cpp is, answers to any name.
pub fn entry<'a>(listing: &'a Value, name: &str) -> Option<&'a Value> {
    let entries = listing["data"].as_array()?;
    let tagged = format!("{name}:latest");
    let named = entries
        .iter()
        .find(|entry| entry["id"] == name || entry["id"] == tagged);
    match &entries[..] {
        [only] if only["meta"].is_object() => Some(only),
        _ => named,
    }
}

/// Whether an entry looks like Ollama's, which gives a model's namespace as its owner.
pub fn may_be_ollama(entry: &Value) -> bool {
    let id = entry["id"].as_str().unwrap_or_default();
    let namespace = id.rsplit('/').nth(1).unwrap_or("library");
    id.contains(':') && entry["owned_by"] == namespace
}

/// Whether `list` holds `word`. `None` if the server gave no such list.
fn has(list: &Value, word: &str) -> Option<bool> {
    Some(list.as_array()?.iter().any(|each| each == word))
}

/// Reads an entry of `GET /models`.
pub fn from_entry(entry: &Value) -> ServedModel {
    ServedModel {
        window: WINDOWS
            .iter()
            .find_map(|place| window(entry.pointer(place)?)),
        parameters: entry["meta"]["n_params"].as_u64(),
        vision: has(&entry["architecture"]["input_modalities"], "image"),
        ..ServedModel::default()
    }
}

/// Reads the answer to Ollama's `POST /api/show`. `None` if that is not what answered.
pub fn from_ollama(shown: &Value) -> Option<ServedModel> {
    let info = &shown["model_info"];
    if !info.is_object() && !shown["details"].is_object() {
        return None;
    }
    let architecture = info["general.architecture"].as_str().unwrap_or_default();
    let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
    let chosen = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
    Some(ServedModel {
        api: Some(Api::Ollama),
        window: chosen.and_then(|tokens: u64| window(&tokens.into())),
        largest_window: window(&info[format!("{architecture}.context_length")]),
        parameters: info["general.parameter_count"].as_u64(),
        takes_tools: has(&shown["capabilities"], "tools"),
        vision: has(&shown["capabilities"], "vision"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn llama_cpp_s_window_is_the_loaded_one_and_not_the_trained_one() {
        let listing =
            json!({"data": [{"id": "a.gguf", "meta": {"n_ctx_train": 65536, "n_ctx": 4096}}]});
        assert_eq!(
            from_entry(entry(&listing, "any").unwrap()).window,
            Some(4096)
        );
    }

    #[test]
    fn another_model_s_entry_is_not_taken() {
        let listing = json!({"data": [{"id": "other", "max_model_len": 4096}]});
        assert_eq!(entry(&listing, "mine"), None);
    }

    #[test]
    fn any_answer_gives_a_usable_window_or_none() {
        let shown = r#"{"parameters":"stop \"x\"\nnum_ctx   8192","capabilities":["tools"],"details":{},"model_info":{"general.architecture":"a","a.context_length":65536,"general.parameter_count":3}}"#;
        for text in troupe_mangle::mangled(&[shown], 1000).chain(troupe_mangle::retyped(shown)) {
            let value = serde_json::from_str(&text).unwrap_or_default();
            let served = from_ollama(&value).unwrap_or_else(|| from_entry(&value));
            assert!(served.window.is_none_or(|window| window >= 256), "{text}");
        }
    }
}
