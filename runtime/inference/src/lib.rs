//! Runs quantised Llama, Qwen and SmolLM3 models on the CPU.
//!
//! [`quantize`] turns safetensors into a GGUF file, a [`ModelFile`] opens one, and an [`Engine`] writes with its
//! [`Network`]. All of it blocks, but the engine has a thread of its own.

mod attention;
mod cache;
mod config;
mod convert;
mod draft;
mod engine;
mod error;
mod file;
mod linear;
mod math;
mod network;
mod parallel;
mod sampling;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod tiles;
mod vocabulary;

pub use cache::Sequence;
pub use config::Config;
pub use convert::{SourceConfig, quantize};
pub use engine::{Engine, Job, Progress};
pub use error::{InferenceError, Result};
pub use file::ModelFile;
pub use network::{Network, Segment};
pub use sampling::Sampling;
pub use vocabulary::{Vocabulary, read_tokenizer};
