//! Why the embedded model cannot answer.

use crate::hub::{HubError, size};
use troupe_inference::InferenceError;

pub type Result<T> = std::result::Result<T, LocalError>;

#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    #[error("there is no such file; one on the hub is named OWNER/NAME/FILE.gguf")]
    NoFile,
    #[error("the folder has neither a GGUF file nor config.json with safetensors")]
    NoWeights,
    #[error("name one of its files: {}", troupe_core::text::some_of(.0, 12))]
    WhichFile(Vec<String>),
    #[error(
        "it needs about {} of memory, and {} are available; close other programs, or choose a smaller model",
        size(*.needed), size(*.available)
    )]
    NoMemory { needed: u64, available: u64 },
    #[error("it has no chat template; choose an instruction-tuned model")]
    NoTemplate,
    #[error("its chat template has no place for tools; set `model.tools = \"text\"`")]
    NoTools,
    #[error("its chat template: {0}")]
    Template(#[from] minijinja::Error),
    #[error("the prompt has {tokens} tokens and the model takes {window}")]
    Overflow { tokens: usize, window: usize },
    #[error("{0}")]
    Failed(String),
    #[error("it stopped without an answer")]
    Crashed,
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error(transparent)]
    Inference(#[from] InferenceError),
    #[error(transparent)]
    Task(#[from] troupe_task::TaskError),
}

impl From<tokenizers::Error> for LocalError {
    fn from(error: tokenizers::Error) -> Self {
        InferenceError::Tokenizer(error).into()
    }
}
