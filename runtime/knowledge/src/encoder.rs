//! The encoder of BERT, RoBERTa and DistilBERT, over texts that are packed end to end.
//!
//! With no padding, every row of every product is a real token. The word table is most of a multilingual
//! model and is read in place from the mapped file, so loading takes only the layers.

use candle_core::{
    CpuStorage, DType, Device, InplaceOp1, Layout, Result, Tensor, bail,
    safetensors::MmapedSafetensors,
};
use serde_json::Value;

const WORD_EMBEDDINGS: &str = "embeddings.word_embeddings.weight";

/// A model that turns tokens into states.
pub struct Encoder {
    weights: MmapedSafetensors,
    /// The name of the word table among the weights.
    word_table: String,
    positions: Tensor,
    /// RoBERTa's positions start after its padding token.
    first_position: usize,
    norm: Norm,
    layers: Vec<Layer>,
    heads: usize,
    pub dimensions: usize,
    pub max_tokens: usize,
}

struct Norm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f32,
}

struct Linear {
    weight: Tensor,
    bias: Vec<f32>,
    /// Whether GELU follows it.
    gelu: bool,
}

struct Layer {
    query_key_value: Linear,
    attention_output: Linear,
    attention_norm: Norm,
    intermediate: Linear,
    output: Linear,
    output_norm: Norm,
}

/// What a family of models calls the parts of a [`Layer`].
struct LayerNames {
    /// The module that holds the layers.
    stack: &'static str,
    query_key_value: [&'static str; 3],
    attention_output: &'static str,
    attention_norm: &'static str,
    intermediate: &'static str,
    output: &'static str,
    output_norm: &'static str,
}

const BERT: LayerNames = LayerNames {
    stack: "encoder",
    query_key_value: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    ],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    intermediate: "intermediate.dense",
    output: "output.dense",
    output_norm: "output.LayerNorm",
};

const DISTILBERT: LayerNames = LayerNames {
    stack: "transformer",
    query_key_value: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    intermediate: "ffn.lin1",
    output: "ffn.lin2",
    output_norm: "output_layer_norm",
};

/// Where one text's tokens lie among the packed rows.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    length: usize,
}

impl Norm {
    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        candle_nn::ops::layer_norm(input, &self.weight, &self.bias, self.epsilon)
    }
}

impl Linear {
    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let output = input.matmul(&self.weight)?;
        output.inplace_op1(self)?;
        Ok(output)
    }
}

/// GELU, within 0.001 of the exact function, in arithmetic that the compiler can vectorise.
fn gelu(x: f32) -> f32 {
    let z = (0.797_884_6 * (x + 0.044_715 * x * x * x)).clamp(-4.97, 4.97);
    let square = z * z;
    let tanh = z * (135_135.0 + square * (17_325.0 + square * (378.0 + square)))
        / (135_135.0 + square * (62_370.0 + square * (3150.0 + square * 28.0)));
    0.5 * x * (1.0 + tanh)
}

/// Adds the bias, and applies GELU if the layer has it.
impl InplaceOp1 for Linear {
    fn name(&self) -> &'static str {
        "bias"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        let CpuStorage::F32(values) = storage else {
            bail!("expected f32")
        };
        for row in values.chunks_exact_mut(self.bias.len().max(1)) {
            for (value, bias) in row.iter_mut().zip(&self.bias) {
                *value += bias;
            }
            if self.gelu {
                for value in row.iter_mut() {
                    *value = gelu(*value);
                }
            }
        }
        Ok(())
    }
}

/// Reads a model's parts from its weights.
struct Loader<'a> {
    weights: &'a MmapedSafetensors,
    /// What the name of every weight starts with.
    prefix: &'a str,
    epsilon: f32,
}

impl Loader<'_> {
    fn tensor(&self, name: &str) -> Result<Tensor> {
        self.weights
            .load(&format!("{}{name}", self.prefix), &Device::Cpu)?
            .to_dtype(DType::F32)
    }

    /// Older models call the weight `gamma` and the bias `beta`.
    fn norm(&self, name: &str) -> Result<Norm> {
        let either = |new: &str, old: &str| {
            self.tensor(&format!("{name}.{new}"))
                .or_else(|_| self.tensor(&format!("{name}.{old}")))
        };
        Ok(Norm {
            weight: either("weight", "gamma")?,
            bias: either("bias", "beta")?,
            epsilon: self.epsilon,
        })
    }

    /// One product whose output is that of each of a layer's `parts`, side by side.
    fn linear(&self, layer: &str, parts: &[&str], gelu: bool) -> Result<Linear> {
        let joined = |kind: &str| -> Result<Tensor> {
            let tensors: Vec<Tensor> = parts
                .iter()
                .map(|part| self.tensor(&format!("{layer}.{part}.{kind}")))
                .collect::<Result<_>>()?;
            Tensor::cat(&tensors, 0)
        };
        Ok(Linear {
            weight: joined("weight")?.t()?.contiguous()?,
            bias: joined("bias")?.to_vec1()?,
            gelu,
        })
    }

    fn layer(&self, names: &LayerNames, index: usize) -> Result<Layer> {
        let layer = format!("{}.layer.{index}", names.stack);
        Ok(Layer {
            query_key_value: self.linear(&layer, &names.query_key_value, false)?,
            attention_output: self.linear(&layer, &[names.attention_output], false)?,
            attention_norm: self.norm(&format!("{layer}.{}", names.attention_norm))?,
            intermediate: self.linear(&layer, &[names.intermediate], true)?,
            output: self.linear(&layer, &[names.output], false)?,
            output_norm: self.norm(&format!("{layer}.{}", names.output_norm))?,
        })
    }

    /// The position embeddings, with that of the first token type added, since no other is used.
    fn positions(&self) -> Result<Tensor> {
        let positions = self.tensor("embeddings.position_embeddings.weight")?;
        let Ok(types) = self.tensor("embeddings.token_type_embeddings.weight") else {
            return Ok(positions);
        };
        positions.broadcast_add(&types.narrow(0, 0, 1)?)
    }
}

/// The first of these settings that the config has, or 0.
fn number(config: &Value, names: &[&str]) -> usize {
    let found = names.iter().find_map(|name| config[*name].as_u64());
    found.unwrap_or(0) as usize
}

fn check_supported(config: &Value) -> Result<()> {
    let activation = config["hidden_act"].as_str().unwrap_or("gelu");
    let positions = config["position_embedding_type"]
        .as_str()
        .unwrap_or("absolute");
    if !activation.starts_with("gelu") || positions != "absolute" {
        bail!("only models with GELU and absolute positions are read");
    }
    Ok(())
}

fn find_word_table(weights: &MmapedSafetensors) -> Result<String> {
    for (name, _) in weights.tensors() {
        if name.ends_with(WORD_EMBEDDINGS) {
            return Ok(name);
        }
    }
    bail!("its weights have no word embeddings")
}

impl Encoder {
    /// Builds the model that `config`, its `config.json`, describes.
    pub fn load(weights: MmapedSafetensors, config: &Value) -> Result<Self> {
        let family = config["model_type"].as_str().unwrap_or("bert");
        let names = match family {
            "bert" | "roberta" | "xlm-roberta" | "camembert" => BERT,
            "distilbert" => DISTILBERT,
            other => bail!(
                "it is a `{other}` model; bert, roberta, xlm-roberta, camembert and distilbert are read"
            ),
        };
        check_supported(config)?;
        let word_table = find_word_table(&weights)?;
        let loader = Loader {
            weights: &weights,
            prefix: word_table.trim_end_matches(WORD_EMBEDDINGS),
            epsilon: config["layer_norm_eps"].as_f64().unwrap_or(1e-12) as f32,
        };
        let positions = loader.positions()?;
        let first_position = match family {
            "bert" | "distilbert" => 0,
            _ => number(config, &["pad_token_id"]) + 1,
        };
        let (position_count, dimensions) = positions.dims2()?;
        let layers: Vec<Layer> = (0..number(config, &["num_hidden_layers", "n_layers"]))
            .map(|index| loader.layer(&names, index))
            .collect::<Result<_>>()?;
        let norm = loader.norm("embeddings.LayerNorm")?;
        Ok(Self {
            weights,
            word_table,
            positions,
            first_position,
            norm,
            layers,
            heads: number(config, &["num_attention_heads", "n_heads"]).max(1),
            dimensions,
            max_tokens: position_count.saturating_sub(first_position),
        })
    }

    /// The states that enter the first layer: each token's word and position.
    fn input_states(&self, texts: &[&[u32]]) -> Result<Tensor> {
        let table = self.weights.get(&self.word_table)?;
        let dtype = DType::try_from(table.dtype())?;
        let row_bytes = self.dimensions * dtype.size_in_bytes();
        let mut rows = Vec::new();
        for id in texts.iter().copied().flatten() {
            let Some(row) = table.data().chunks_exact(row_bytes).nth(*id as usize) else {
                bail!("its tokenizer does not fit its weights")
            };
            rows.extend_from_slice(row);
        }
        let shape = [rows.len() / row_bytes, self.dimensions];
        let words =
            Tensor::from_raw_buffer(&rows, dtype, &shape, &Device::Cpu)?.to_dtype(DType::F32)?;
        let positions: Vec<Tensor> = texts
            .iter()
            .map(|text| self.positions.narrow(0, self.first_position, text.len()))
            .collect::<Result<_>>()?;
        let positions = Tensor::cat(&positions, 0)?;
        self.norm.apply(&(words + positions)?)
    }

    /// Self-attention within one text. `packed` holds every token's query, key and value.
    fn attend(&self, packed: &Tensor, Span { start, length }: Span) -> Result<Tensor> {
        let head_width = self.dimensions / self.heads;
        let split = packed
            .narrow(0, start, length)?
            .reshape((length, 3, self.heads, head_width))?
            .permute((1, 2, 0, 3))?
            .contiguous()?;
        let queries = (split.get(0)? / (head_width as f64).sqrt())?;
        let keys = split.get(1)?;
        let values = split.get(2)?;
        let scores = queries.matmul(&keys.t()?)?;
        candle_nn::ops::softmax_last_dim(&scores)?
            .matmul(&values)?
            .transpose(0, 1)?
            .reshape((length, self.dimensions))
    }

    fn apply_layer(&self, layer: &Layer, states: Tensor, spans: &[Span]) -> Result<Tensor> {
        let packed = layer.query_key_value.apply(&states)?;
        let attended: Vec<Tensor> = spans
            .iter()
            .map(|span| self.attend(&packed, *span))
            .collect::<Result<_>>()?;
        let attention = layer.attention_output.apply(&Tensor::cat(&attended, 0)?)?;
        let states = layer.attention_norm.apply(&(attention + states)?)?;
        let output = layer.output.apply(&layer.intermediate.apply(&states)?)?;
        layer.output_norm.apply(&(output + states)?)
    }

    /// Each text's states, a row for each token.
    pub fn encode(&self, texts: &[&[u32]]) -> Result<Vec<Tensor>> {
        let mut spans = Vec::with_capacity(texts.len());
        let mut start = 0;
        for text in texts {
            let length = text.len();
            spans.push(Span { start, length });
            start += length;
        }
        let mut states = self.input_states(texts)?;
        for layer in &self.layers {
            states = self.apply_layer(layer, states, &spans)?;
        }
        spans
            .into_iter()
            .map(|span| states.narrow(0, span.start, span.length))
            .collect()
    }
}
