//! The crate's error.

pub type Result<T> = std::result::Result<T, InferenceError>;

/// Why a model cannot be loaded or run. The caller names the model.
#[derive(Debug, thiserror::Error)]
pub enum InferenceError {
    #[error("it is a `{0}` model, and the embedded runtime takes llama, qwen2, qwen3 and smollm3")]
    UnknownFamily(String),
    #[error("it uses {0}, which the embedded runtime lacks; serve it with Ollama instead")]
    Unsupported(String),
    #[error(
        "it cannot be read as GGUF ({0}). If it was cut short, download it again; if it has IQ weights, take its Q4_K_M file"
    )]
    NotGguf(String),
    #[error("it is one part of a split GGUF file; join the parts with `llama-gguf-split --merge`")]
    Split,
    #[error("its `{0}` is missing or wrong; download the model again")]
    Malformed(String),
    #[error("config.json: {0}")]
    Config(serde_json::Error),
    #[error("its tokenizer is of the kind `{0}`; put the model's tokenizer.json beside the file")]
    UnknownTokenizer(String),
    #[error("its tokenizer: {0}")]
    Tokenizer(tokenizers::Error),
    #[error(
        "its tokenizer gives the token {0}, which its weights lack; use the two from one model"
    )]
    UnknownToken(u32),
    #[error("{0}")]
    Candle(Box<candle_core::Error>),
    #[error("{0}")]
    Io(#[from] std::io::Error),
}

impl From<candle_core::Error> for InferenceError {
    fn from(error: candle_core::Error) -> Self {
        Self::Candle(Box::new(error))
    }
}
