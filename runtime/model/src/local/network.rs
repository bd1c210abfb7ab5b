//! The model families, behind one forward pass.

use super::BoxError;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{llama, qwen2, qwen3};
use serde_json::Value;
use std::path::Path;

/// A model's weights, with the keys and values of the tokens that it has read.
pub enum Network {
    Llama {
        model: llama::Llama,
        cache: llama::Cache,
        empty: llama::Cache,
    },
    Qwen2(qwen2::ModelForCausalLM),
    Qwen3(qwen3::ModelForCausalLM),
}

impl Network {
    pub fn load(folder: &Path, mut config: Value) -> Result<Self, BoxError> {
        let family = config["model_type"]
            .as_str()
            .unwrap_or("unknown")
            .to_owned();
        if !["llama", "qwen2", "qwen3"].contains(&family.as_str()) {
            return Err(format!(
                "it is a `{family}` model, and the embedded runtime takes llama, qwen2 and qwen3"
            )
            .into());
        }
        // Later versions of transformers nest the first and leave the second null.
        if config["rope_theta"].is_null() && config["rope_parameters"].is_object() {
            config["rope_theta"] = config["rope_parameters"]["rope_theta"].clone();
            let rope = &config["rope_parameters"];
            let scaling = if rope["rope_type"] == "llama3" {
                rope.clone()
            } else {
                Value::Null
            };
            config["rope_scaling"] = scaling;
        }
        if family == "qwen2" && config["use_sliding_window"] != true {
            config["sliding_window"] = config["max_position_embeddings"].clone();
        }
        // SAFETY: the files are mapped only while the weights are copied out, and troupe replaces them by renaming.
        let weights = unsafe {
            VarBuilder::from_mmaped_safetensors(
                &crate::hub::weights(folder)?,
                DType::F32,
                &Device::Cpu,
            )?
        };
        let malformed = |error| format!("config.json: {error}");
        Ok(match family.as_str() {
            "qwen2" => Self::Qwen2(qwen2::ModelForCausalLM::new(
                &serde_json::from_value(config).map_err(malformed)?,
                weights,
            )?),
            "qwen3" => Self::Qwen3(qwen3::ModelForCausalLM::new(
                &serde_json::from_value(config).map_err(malformed)?,
                weights,
            )?),
            _ => {
                let config = serde_json::from_value::<llama::LlamaConfig>(config)
                    .map_err(malformed)?
                    .into_config(false);
                let empty = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
                Self::Llama {
                    model: llama::Llama::load(weights, &config)?,
                    cache: empty.clone(),
                    empty,
                }
            }
        })
    }

    /// Drops the cached keys and values.
    pub fn clear_cache(&mut self) {
        match self {
            Self::Llama { cache, empty, .. } => *cache = empty.clone(),
            Self::Qwen2(model) => model.clear_kv_cache(),
            Self::Qwen3(model) => model.clear_kv_cache(),
        }
    }

    /// The scores of the token after `tokens`, which follow `position` others.
    pub fn logits(&mut self, tokens: &[u32], position: usize) -> candle_core::Result<Tensor> {
        let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
        let logits = match self {
            Self::Llama { model, cache, .. } => model.forward(&input, position, cache),
            Self::Qwen2(model) => model.forward(&input, position),
            Self::Qwen3(model) => model.forward(&input, position),
        }?;
        logits.flatten_all()
    }
}
