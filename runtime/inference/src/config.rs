//! A network's shape, from a GGUF file's metadata.

use crate::{InferenceError, ModelFile, Result};

/// Far above any model that a CPU can run, so that a damaged file asks for no absurd memory.
const MAX_SIZE: usize = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Llama,
    Qwen2,
    Qwen3,
    SmolLm3,
}

impl Family {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "llama" => Self::Llama,
            "qwen2" => Self::Qwen2,
            "qwen3" => Self::Qwen3,
            "smollm3" => Self::SmolLm3,
            _ => return Err(InferenceError::UnknownFamily(name.into())),
        })
    }

    /// Whether in GGUF it rotates neighbouring numbers of a head together, and not the head's two halves.
    pub fn rotates_neighbours(self) -> bool {
        matches!(self, Self::Llama | Self::SmolLm3)
    }

    /// Whether a layer encodes positions. Every fourth of SmolLM3's does not.
    pub fn rotates_in(self, layer: usize) -> bool {
        self != Self::SmolLm3 || layer % 4 != 3
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) family: Family,
    pub(crate) layers: usize,
    pub(crate) width: usize,
    pub(crate) feed_forward_width: usize,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    pub(crate) head_width: usize,
    pub(crate) norm_epsilon: f32,
    pub(crate) rope_base: f32,
    /// What positions are divided by.
    pub(crate) rope_divisor: f32,
    /// The most tokens that it can attend to.
    pub window: usize,
}

impl Config {
    pub fn read(file: &ModelFile) -> Result<Self> {
        let architecture = file.text("general.architecture").unwrap_or("unknown");
        let family = Family::named(architecture)?;
        let key = |name: &str| format!("{architecture}.{name}");
        let number = |name: &str| file.number(&key(name));
        let size = |name: &str| {
            let size = number(name).map(|size| size as usize);
            size.filter(|size| (1..=MAX_SIZE).contains(size))
                .ok_or_else(|| InferenceError::Malformed(key(name)))
        };
        if number("expert_count").is_some_and(|experts| experts > 0.0) {
            return Err(InferenceError::Unsupported("a mixture of experts".into()));
        }
        let width = size("embedding_length")?;
        let heads = size("attention.head_count")?;
        let key_heads = size("attention.head_count_kv").unwrap_or(heads);
        let head_width = size("attention.key_length").unwrap_or(width / heads);
        if !heads.is_multiple_of(key_heads) || head_width == 0 || !head_width.is_multiple_of(2) {
            return Err(InferenceError::Malformed(key("attention.head_count")));
        }
        let mut window = size("context_length")?;
        let mut rope_divisor = 1.0;
        match file.text(&key("rope.scaling.type")) {
            Some("linear") => rope_divisor = number("rope.scaling.factor").unwrap_or(1.0),
            // Within the window that it was trained on, a model does as well without.
            Some("yarn") => window = size("rope.scaling.original_context_length")?,
            _ => {}
        }
        Ok(Self {
            family,
            layers: size("block_count")?,
            width,
            feed_forward_width: size("feed_forward_length")?,
            heads,
            key_heads,
            head_width,
            norm_epsilon: number("attention.layer_norm_rms_epsilon").unwrap_or(1e-5) as f32,
            rope_base: number("rope.freq_base").unwrap_or(1e4) as f32,
            rope_divisor: rope_divisor as f32,
            window,
        })
    }

    pub fn is_smollm3(&self) -> bool {
        self.family == Family::SmolLm3
    }
}
