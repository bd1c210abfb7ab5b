//! Quantises a model's safetensors into a GGUF file, with no tokenizer.

use crate::{InferenceError, Result, config::Family, parallel};
use candle_core::{
    DType, Device, Tensor,
    quantized::{
        GgmlDType, QTensor,
        ggml_file::qtensor_from_ggml,
        gguf_file::{self, Value},
    },
    safetensors::MmapedSafetensors,
};
use serde::Deserialize;
use std::{
    fs::File,
    io::{BufWriter, Write},
    path::PathBuf,
};

/// A smaller model suffers from four bits, and is quick enough with eight.
const FOUR_BITS_FROM: u64 = 1_000_000_000;
const ROWS_AT_ONCE: usize = 64;

/// The parts of a layer, as transformers names them and as GGUF does.
const LAYER_PARTS: [(&str, &str); 11] = [
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// A model's `config.json`.
#[derive(Debug, Deserialize)]
pub struct SourceConfig {
    model_type: String,
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u16,
    num_attention_heads: std::num::NonZeroU32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: Option<u32>,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// Where later versions of transformers keep the two above.
    rope_parameters: Option<Rope>,
    no_rope_layers: Option<Vec<u8>>,
    use_sliding_window: Option<bool>,
    sliding_window: Option<u32>,
    tie_word_embeddings: Option<bool>,
    quantization_config: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: Option<u32>,
}

impl Rope {
    fn kind(&self) -> &str {
        self.rope_type
            .as_deref()
            .or(self.r#type.as_deref())
            .unwrap_or("default")
    }
}

impl SourceConfig {
    /// Refuses a model that could not be run, before its weights are fetched.
    pub fn parse(json: serde_json::Value) -> Result<Self> {
        let family = Family::named(json["model_type"].as_str().unwrap_or("unknown"))?;
        let config: Self = serde_json::from_value(json).map_err(InferenceError::Config)?;
        let unsupported = |what: &str| Err(InferenceError::Unsupported(what.into()));
        let rope = config.rope();
        if !["default", "linear", "llama3", "yarn", "dynamic"].contains(&rope.kind()) {
            return unsupported(&format!("`{}` positions", rope.kind()));
        }
        let mut layers = config.no_rope_layers.iter().flatten().enumerate();
        if layers.any(|(layer, rotates)| (*rotates == 1) != family.rotates_in(layer)) {
            return unsupported("another pattern of `no_rope_layers`");
        }
        if config.quantization_config.is_some() {
            return unsupported("safetensors that are quantised already");
        }
        Ok(config)
    }

    fn rope(&self) -> Rope {
        let rope = self.rope_scaling.as_ref().or(self.rope_parameters.as_ref());
        rope.cloned().unwrap_or_default()
    }

    fn rope_base(&self) -> f32 {
        self.rope_theta.or(self.rope().rope_theta).unwrap_or(1e4)
    }

    fn head_width(&self) -> u32 {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    fn key_heads(&self) -> u32 {
        self.num_key_value_heads
            .unwrap_or(self.num_attention_heads.get())
    }

    /// The most tokens that it attends to with no stretching and no sliding.
    fn window(&self) -> u32 {
        let rope = self.rope();
        let limits = [
            self.max_position_embeddings,
            self.sliding_window
                .filter(|_| self.use_sliding_window == Some(true)),
            rope.original_max_position_embeddings
                .filter(|_| rope.kind() == "yarn"),
        ];
        limits.into_iter().flatten().min().unwrap_or(2048)
    }

    /// Those of its matrices.
    pub fn parameters(&self) -> u64 {
        let heads = f64::from(self.num_attention_heads.get()) + f64::from(self.key_heads());
        let layer =
            2.0 * heads * f64::from(self.head_width()) + 3.0 * f64::from(self.intermediate_size);
        let tables = if self.tie_word_embeddings == Some(true) {
            1.0
        } else {
            2.0
        };
        let rows = f64::from(self.num_hidden_layers) * layer + tables * f64::from(self.vocab_size);
        (rows * f64::from(self.hidden_size)) as u64
    }

    fn takes_four_bits(&self, columns: usize) -> bool {
        self.parameters() >= FOUR_BITS_FROM && columns.is_multiple_of(GgmlDType::Q4K.block_size())
    }

    /// About the size of its quantised file.
    pub fn quantized_bytes(&self) -> u64 {
        let bits = if self.takes_four_bits(self.hidden_size as usize) {
            5.1
        } else {
            8.5
        };
        (self.parameters() as f64 * bits / 8.0) as u64
    }

    fn metadata(&self) -> Vec<(String, Value)> {
        let values = [
            ("block_count", Value::U32(self.num_hidden_layers.into())),
            ("context_length", Value::U32(self.window())),
            ("embedding_length", Value::U32(self.hidden_size)),
            ("feed_forward_length", Value::U32(self.intermediate_size)),
            (
                "attention.head_count",
                Value::U32(self.num_attention_heads.get()),
            ),
            ("attention.head_count_kv", Value::U32(self.key_heads())),
            ("attention.key_length", Value::U32(self.head_width())),
            (
                "attention.layer_norm_rms_epsilon",
                Value::F32(self.rms_norm_eps),
            ),
            ("rope.freq_base", Value::F32(self.rope_base())),
        ];
        let family = &self.model_type;
        let mut metadata = vec![("general.architecture".into(), Value::String(family.clone()))];
        metadata.extend(values.map(|(key, value)| (format!("{family}.{key}"), value)));
        metadata
    }

    /// What each pair's frequency is divided by, to stretch the window.
    fn rope_divisors(&self) -> Option<Vec<f32>> {
        let rope = self.rope();
        let pairs = self.head_width().min(u16::MAX.into()) / 2;
        let trained = rope.original_max_position_embeddings.unwrap_or(8192) as f32;
        // Llama 3 stretches slow pairs, leaves fast ones, and blends those between.
        let of_llama3 = |pair: u32| {
            let frequency = self.rope_base().powf(-(pair as f32) / pairs as f32);
            let turns = trained * frequency / std::f32::consts::TAU;
            let blend =
                (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor);
            let blend = blend.clamp(0.0, 1.0);
            1.0 / ((1.0 - blend) / rope.factor + blend)
        };
        match rope.kind() {
            "linear" => Some(vec![rope.factor; pairs as usize]),
            "llama3" => Some((0..pairs).map(of_llama3).collect()),
            _ => None,
        }
    }

    fn targets(&self) -> Result<Vec<Target>> {
        let target = |source: &str, name: &str, is_sensitive| Target {
            source: source.into(),
            name: name.into(),
            is_sensitive,
            is_rotated: false,
        };
        let mut targets = vec![
            target("model.embed_tokens.weight", "token_embd.weight", true),
            target("model.norm.weight", "output_norm.weight", false),
        ];
        if self.tie_word_embeddings != Some(true) {
            targets.push(target("lm_head.weight", "output.weight", true));
        }
        let rotates_neighbours = Family::named(&self.model_type)?.rotates_neighbours();
        let layers = u32::from(self.num_hidden_layers);
        for layer in 0..layers {
            // The layers that Q4_K_M gives more bits: the first and the last eighth, and every third between.
            let has_more_bits =
                layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
            for (source, name) in LAYER_PARTS {
                targets.extend(["weight", "bias"].map(|kind| Target {
                    source: format!("model.layers.{layer}.{source}.{kind}"),
                    name: format!("blk.{layer}.{name}.{kind}"),
                    is_sensitive: has_more_bits && ["attn_v", "ffn_down"].contains(&name),
                    is_rotated: rotates_neighbours && ["attn_q", "attn_k"].contains(&name),
                }));
            }
        }
        Ok(targets)
    }
}

/// A tensor that a model may have.
struct Target {
    source: String,
    name: String,
    is_sensitive: bool,
    /// The two halves of each of its heads are to be interleaved.
    is_rotated: bool,
}

impl Target {
    fn is_needed(&self, config: &SourceConfig) -> bool {
        let optional = [".bias", "q_norm.weight", "k_norm.weight"];
        if self.name == "output.weight" {
            return config.tie_word_embeddings == Some(false);
        }
        !optional.iter().any(|ending| self.name.ends_with(ending))
    }

    fn kind(&self, config: &SourceConfig, shape: &[usize]) -> GgmlDType {
        match *shape {
            [_, columns] if config.takes_four_bits(columns) && self.is_sensitive => GgmlDType::Q6K,
            [_, columns] if config.takes_four_bits(columns) => GgmlDType::Q4K,
            [_, columns] if columns.is_multiple_of(GgmlDType::Q8_0.block_size()) => GgmlDType::Q8_0,
            _ => GgmlDType::F32,
        }
    }

    fn convert(&self, config: &SourceConfig, mut tensor: Tensor) -> Result<QTensor> {
        let shape = tensor.dims().to_vec();
        let rows = tensor.dim(0)?;
        if self.is_rotated {
            let pairs = config.head_width() as usize / 2;
            let halves = tensor.reshape((rows / (2 * pairs).max(1), 2, pairs, ()))?;
            tensor = halves.transpose(1, 2)?.reshape(shape.as_slice())?;
        }
        let kind = self.kind(config, &shape);
        let starts: Vec<usize> = (0..rows).step_by(ROWS_AT_ONCE).collect();
        let parts = parallel::map(&starts, |start| {
            let part = tensor.narrow(0, *start, ROWS_AT_ONCE.min(rows - start))?;
            Ok(
                QTensor::quantize(&part.force_contiguous()?.to_dtype(DType::F32)?, kind)?
                    .data()?
                    .into_owned(),
            )
        });
        let bytes = parts.into_iter().collect::<Result<Vec<_>>>()?.concat();
        Ok(qtensor_from_ggml(kind, &bytes, shape, &Device::Cpu)?)
    }
}

fn write_quantized(config: &SourceConfig, weights: &[PathBuf], output: &File) -> Result<()> {
    let mut tensors = Vec::new();
    for target in config.targets()? {
        // SAFETY: troupe replaces a model's files only by renaming. They are mapped anew for each tensor, so that
        // what has been read does not stay in memory.
        let files = unsafe { MmapedSafetensors::multi(weights) }?;
        if files.get(&target.source).is_ok() {
            let tensor = files.load(&target.source, &Device::Cpu)?;
            drop(files);
            tensors.push((target.name.clone(), target.convert(config, tensor)?));
        } else if target.is_needed(config) {
            return Err(InferenceError::Malformed(target.source));
        }
    }
    if let Some(divisors) = config.rope_divisors() {
        let divisors = Tensor::new(divisors, &Device::Cpu)?;
        tensors.push((
            "rope_freqs.weight".into(),
            QTensor::quantize(&divisors, GgmlDType::F32)?,
        ));
    }
    let metadata = config.metadata();
    let metadata: Vec<_> = metadata
        .iter()
        .map(|(key, value)| (key.as_str(), value))
        .collect();
    let tensors: Vec<_> = tensors
        .iter()
        .map(|(name, tensor)| (name.as_str(), tensor))
        .collect();
    let mut writer = BufWriter::new(output);
    gguf_file::write(&mut writer, &metadata, &tensors)?;
    writer.flush()?;
    Ok(())
}

/// Writes the model to `output`, as Q4_K_M or, if it is small, as Q8_0.
pub fn quantize(config: &SourceConfig, weights: &[PathBuf], output: &File) -> Result<()> {
    let written = write_quantized(config, weights, output);
    // The allocator would keep the whole model's worth, beside the one that is loaded next.
    #[cfg(target_env = "gnu")]
    // SAFETY: it gives back only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
    written
}
