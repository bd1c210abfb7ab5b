//! The encoder of BERT, RoBERTa and DistilBERT, over texts that are packed end to end.
//!
//! With no padding, every row of every product is a real token. The word table is most of a multilingual
//! model and is read in place from the mapped file, so loading takes only the layers.

use candle_core::{
    CpuStorage, DType, Device, InplaceOp1, Layout, Result, Tensor, bail,
    safetensors::MmapedSafetensors,
};
use serde_json::Value;

pub struct Encoder {
    weights: MmapedSafetensors,
    words: String,
    positions: Tensor,
    /// RoBERTa's positions start after its padding token.
    first_position: usize,
    norm: Norm,
    layers: Vec<Layer>,
    heads: usize,
    pub dimensions: usize,
    pub max_tokens: usize,
}

struct Norm(Tensor, Tensor, f32);

struct Linear {
    weight: Tensor,
    bias: Vec<f32>,
    gelu: bool,
}

struct Layer {
    query_key_value: Linear,
    mix: Linear,
    attention_norm: Norm,
    widen: Linear,
    narrow: Linear,
    output_norm: Norm,
}

impl Norm {
    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        candle_nn::ops::layer_norm(input, &self.0, &self.1, self.2)
    }
}

impl Linear {
    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let output = input.matmul(&self.weight)?;
        output.inplace_op1(self)?;
        Ok(output)
    }
}

/// Within 0.001 of the exact function, in arithmetic that the compiler can vectorise.
fn gelu(x: f32) -> f32 {
    let z = (0.797_884_6 * (x + 0.044_715 * x * x * x)).clamp(-4.97, 4.97);
    let square = z * z;
    let tanh = z * (135_135.0 + square * (17_325.0 + square * (378.0 + square)))
        / (135_135.0 + square * (62_370.0 + square * (3150.0 + square * 28.0)));
    0.5 * x * (1.0 + tanh)
}

impl InplaceOp1 for Linear {
    fn name(&self) -> &'static str {
        "bias"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        let CpuStorage::F32(values) = storage else {
            bail!("expected f32")
        };
        for row in values.chunks_exact_mut(self.bias.len().max(1)) {
            row.iter_mut()
                .zip(&self.bias)
                .for_each(|(value, bias)| *value += bias);
            if self.gelu {
                row.iter_mut().for_each(|value| *value = gelu(*value));
            }
        }
        Ok(())
    }
}

impl Encoder {
    pub fn load(weights: MmapedSafetensors, config: &Value) -> Result<Self> {
        let family = config["model_type"].as_str().unwrap_or("bert");
        let number = |names: [&str; 2]| {
            names
                .iter()
                .find_map(|name| config[name].as_u64())
                .unwrap_or(0) as usize
        };
        let (stack, parts) = match family {
            "bert" | "roberta" | "xlm-roberta" | "camembert" => (
                "encoder",
                [
                    "attention.self.query",
                    "attention.self.key",
                    "attention.self.value",
                    "attention.output.dense",
                    "attention.output.LayerNorm",
                    "intermediate.dense",
                    "output.dense",
                    "output.LayerNorm",
                ],
            ),
            "distilbert" => (
                "transformer",
                [
                    "attention.q_lin",
                    "attention.k_lin",
                    "attention.v_lin",
                    "attention.out_lin",
                    "sa_layer_norm",
                    "ffn.lin1",
                    "ffn.lin2",
                    "output_layer_norm",
                ],
            ),
            other => bail!(
                "it is a `{other}` model; bert, roberta, xlm-roberta, camembert and distilbert are read"
            ),
        };
        if config["hidden_act"]
            .as_str()
            .is_some_and(|name| !name.starts_with("gelu"))
            || config["position_embedding_type"]
                .as_str()
                .is_some_and(|kind| kind != "absolute")
        {
            bail!("only models with GELU and absolute positions are read");
        }
        let Some(words) = weights
            .tensors()
            .into_iter()
            .map(|(name, _)| name)
            .find(|name| name.ends_with("embeddings.word_embeddings.weight"))
        else {
            bail!("its weights have no word embeddings");
        };
        let prefix = words.trim_end_matches("embeddings.word_embeddings.weight");
        let tensor = |name: String| {
            weights
                .load(&format!("{prefix}{name}"), &Device::Cpu)?
                .to_dtype(DType::F32)
        };
        let either = |name: &str, new: &str, old: &str| {
            tensor(format!("{name}.{new}")).or_else(|_| tensor(format!("{name}.{old}")))
        };
        let epsilon = config["layer_norm_eps"].as_f64().unwrap_or(1e-12) as f32;
        let norm = |name: &str| {
            Ok::<_, candle_core::Error>(Norm(
                either(name, "weight", "gamma")?,
                either(name, "bias", "beta")?,
                epsilon,
            ))
        };
        let linear = |names: &[String], gelu| {
            let joined = |part: &str| {
                Tensor::cat(
                    &names
                        .iter()
                        .map(|name| tensor(format!("{name}.{part}")))
                        .collect::<Result<Vec<_>>>()?,
                    0,
                )
            };
            Ok::<_, candle_core::Error>(Linear {
                weight: joined("weight")?.t()?.contiguous()?,
                bias: joined("bias")?.to_vec1()?,
                gelu,
            })
        };
        let layer = |n: usize| {
            let names = parts.map(|part| format!("{stack}.layer.{n}.{part}"));
            Ok(Layer {
                query_key_value: linear(&names[..3], false)?,
                mix: linear(&names[3..4], false)?,
                attention_norm: norm(&names[4])?,
                widen: linear(&names[5..6], true)?,
                narrow: linear(&names[6..7], false)?,
                output_norm: norm(&names[7])?,
            })
        };
        let mut positions = tensor("embeddings.position_embeddings.weight".into())?;
        if let Ok(kinds) = tensor("embeddings.token_type_embeddings.weight".into()) {
            positions = positions.broadcast_add(&kinds.narrow(0, 0, 1)?)?;
        }
        let first_position = if family.ends_with("bert") && family != "camembert" {
            0
        } else {
            number(["pad_token_id"; 2]) + 1
        };
        let (places, dimensions) = positions.dims2()?;
        let layers = (0..number(["num_hidden_layers", "n_layers"]))
            .map(layer)
            .collect::<Result<_>>()?;
        let (norm, heads) = (
            norm("embeddings.LayerNorm")?,
            number(["num_attention_heads", "n_heads"]).max(1),
        );
        Ok(Self {
            weights,
            words,
            positions,
            first_position,
            norm,
            layers,
            heads,
            dimensions,
            max_tokens: places.saturating_sub(first_position),
        })
    }

    fn look_up(&self, texts: &[&[u32]]) -> Result<Tensor> {
        let table = self.weights.get(&self.words)?;
        let (kind, mut rows) = (DType::try_from(table.dtype())?, Vec::new());
        let width = self.dimensions * kind.size_in_bytes();
        for id in texts.iter().copied().flatten() {
            let Some(row) = table.data().chunks_exact(width).nth(*id as usize) else {
                bail!("its tokenizer does not fit its weights")
            };
            rows.extend_from_slice(row);
        }
        let words = Tensor::from_raw_buffer(
            &rows,
            kind,
            &[rows.len() / width, self.dimensions],
            &Device::Cpu,
        )?
        .to_dtype(DType::F32)?;
        let places: Vec<Tensor> = texts
            .iter()
            .map(|text| self.positions.narrow(0, self.first_position, text.len()))
            .collect::<Result<_>>()?;
        self.norm.apply(&(words + Tensor::cat(&places, 0)?)?)
    }

    fn attend(&self, packed: &Tensor, start: usize, length: usize) -> Result<Tensor> {
        let width = self.dimensions / self.heads;
        let split = packed
            .narrow(0, start, length)?
            .reshape((length, 3, self.heads, width))?
            .permute((1, 2, 0, 3))?
            .contiguous()?;
        let scores = (split.get(0)? / (width as f64).sqrt())?.matmul(&split.get(1)?.t()?)?;
        candle_nn::ops::softmax_last_dim(&scores)?
            .matmul(&split.get(2)?)?
            .transpose(0, 1)?
            .reshape((length, self.dimensions))
    }

    /// Each text's states, a row for each token.
    pub fn encode(&self, texts: &[&[u32]]) -> Result<Vec<Tensor>> {
        let spans: Vec<(usize, usize)> = texts
            .iter()
            .scan(0, |start, text| {
                Some((std::mem::replace(start, *start + text.len()), text.len()))
            })
            .collect();
        let mut states = self.look_up(texts)?;
        for layer in &self.layers {
            let packed = layer.query_key_value.apply(&states)?;
            let attended: Vec<Tensor> = spans
                .iter()
                .map(|(start, length)| self.attend(&packed, *start, *length))
                .collect::<Result<_>>()?;
            states = layer
                .attention_norm
                .apply(&(layer.mix.apply(&Tensor::cat(&attended, 0)?)? + states)?)?;
            states = layer
                .output_norm
                .apply(&(layer.narrow.apply(&layer.widen.apply(&states)?)? + states)?)?;
        }
        spans
            .into_iter()
            .map(|(start, length)| states.narrow(0, start, length))
            .collect()
    }
}
