//! A model's tokenizer and chat template, as a GGUF file holds them.

use crate::{InferenceError, ModelFile, Result};
use candle_core::quantized::{gguf_file::Value, tokenizer::TokenizerFromGguf};
use std::path::Path;
use tokenizers::{
    Tokenizer,
    pre_tokenizers::{byte_level::ByteLevel, digits::Digits, sequence::Sequence},
};

const USER_DEFINED: i32 = 4;
const SPLITTING: &str = "tokenizer.ggml.pre";

/// What a file says of its tokens, besides the tokenizer.
#[derive(Debug, Default)]
pub struct Vocabulary {
    pub chat_template: Option<String>,
    pub bos: Option<u32>,
    /// The tokens that end a reply.
    pub eos: Vec<u32>,
    /// Added tokens that are ordinary text, such as `<code>`. candle marks them as special.
    pub plain: Vec<u32>,
}

/// Reads a `tokenizer.json`.
pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(path).map_err(InferenceError::Tokenizer)?;
    tokenizer
        .with_padding(None)
        .with_truncation(None)
        .map_err(InferenceError::Tokenizer)?;
    Ok(tokenizer)
}

impl ModelFile {
    pub fn vocabulary(&self) -> Vocabulary {
        let token =
            |name: &str| Some(self.number(&format!("tokenizer.ggml.{name}_token_id"))? as u32);
        let kinds = self.content.metadata.get("tokenizer.ggml.token_type");
        let kinds = kinds
            .and_then(|kinds| kinds.to_vec().ok())
            .into_iter()
            .flatten();
        let plain = (0..)
            .zip(kinds)
            .filter(|(_, kind)| matches!(kind, Value::I32(USER_DEFINED)));
        Vocabulary {
            plain: plain.map(|(token, _)| token).collect(),
            chat_template: self.text("tokenizer.chat_template").map(str::to_owned),
            bos: token("bos"),
            eos: ["eos", "eot", "eom"]
                .into_iter()
                .filter_map(token)
                .collect(),
        }
    }

    /// A kind of splitting that is not known here is refused, since candle would take it for GPT-2's in silence.
    pub fn tokenizer(&mut self) -> Result<Tokenizer> {
        let model = self.text("tokenizer.ggml.model").unwrap_or("none");
        if model != "gpt2" {
            return Err(InferenceError::UnknownTokenizer(model.into()));
        }
        let named = self.text(SPLITTING).unwrap_or("none");
        let splitting = match named {
            "llama3" | "llama-v3" | "llama-bpe" | "smaug-bpe" => "llama3",
            "qwen2" | "deepseek-r1-qwen" => "qwen2",
            "smollm" => "smollm",
            _ => return Err(InferenceError::UnknownTokenizer(named.into())),
        };
        let metadata = &mut self.content.metadata;
        metadata.insert(SPLITTING.into(), Value::String(splitting.into()));
        metadata.insert(
            "tokenizer.ggml.ignore_merges".into(),
            Value::Bool(splitting == "llama3"),
        );
        let mut tokenizer = Tokenizer::from_gguf(&self.content)?;
        if splitting == "smollm" {
            let steps = vec![
                Digits::new(true).into(),
                ByteLevel::new(false, true, true).into(),
            ];
            tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
        }
        Ok(tokenizer)
    }
}
