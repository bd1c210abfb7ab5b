//! The forward pass, which is the same for every family but for a few optional parts.

use crate::{
    Config, InferenceError, ModelFile, Result, Sequence,
    attention::{self, Rotations},
    file::StoredMatrix,
    linear::{Input, Linear},
    math::swiglu,
    parallel,
};
use candle_core::{Device, Tensor};
use candle_nn::ops::rms_norm;
use std::ops::Range;

pub struct Network {
    pub config: Config,
    /// It stays in the file, since a token needs one row of it.
    embeddings: StoredMatrix,
    frequencies: Vec<f64>,
    layers: Vec<Layer>,
    output_norm: Tensor,
    output: Linear,
}

struct Layer {
    attention_norm: Tensor,
    query: Linear,
    query_norm: Option<Tensor>,
    key: Linear,
    key_norm: Option<Tensor>,
    value: Linear,
    attention_output: Linear,
    feed_forward_norm: Tensor,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// Tokens for one sequence to read.
pub struct Segment<'a> {
    pub sequence: &'a mut Sequence,
    pub tokens: &'a [u32],
    /// After how many of the last tokens the scores of the next are wanted.
    pub scored: usize,
}

impl Segment<'_> {
    pub(crate) fn positions(&self) -> Range<usize> {
        let start = self.sequence.tokens.len();
        start..start + self.tokens.len()
    }
}

impl Layer {
    fn load(file: &ModelFile, config: &Config, index: usize) -> Result<Self> {
        let linear = |name: &str, outputs, inputs| {
            Linear::load(file, &format!("blk.{index}.{name}"), outputs, inputs)
        };
        let weight = |name: &str| format!("blk.{index}.{name}.weight");
        let width = config.width;
        let query_width = config.heads * config.head_width;
        let key_width = config.key_heads * config.head_width;
        Ok(Self {
            attention_norm: file.vector(&weight("attn_norm"), width)?,
            query: linear("attn_q", query_width, width)?,
            query_norm: file.optional_vector(&weight("attn_q_norm"), config.head_width)?,
            key: linear("attn_k", key_width, width)?,
            key_norm: file.optional_vector(&weight("attn_k_norm"), config.head_width)?,
            value: linear("attn_v", key_width, width)?,
            attention_output: linear("attn_output", width, query_width)?,
            feed_forward_norm: file.vector(&weight("ffn_norm"), width)?,
            gate: linear("ffn_gate", config.feed_forward_width, width)?,
            up: linear("ffn_up", config.feed_forward_width, width)?,
            down: linear("ffn_down", width, config.feed_forward_width)?,
        })
    }
}

/// How fast each pair of a head turns with the position.
fn frequencies(file: &ModelFile, config: &Config) -> Result<Vec<f64>> {
    let pairs = config.head_width / 2;
    let divisors = match file.optional_vector("rope_freqs.weight", pairs)? {
        Some(divisors) => divisors.to_vec1()?,
        None => vec![config.rope_divisor; pairs],
    };
    let frequency = |(pair, divisor): (usize, f32)| {
        f64::from(config.rope_base).powf(-(pair as f64) / pairs as f64) / f64::from(divisor)
    };
    Ok(divisors.into_iter().enumerate().map(frequency).collect())
}

impl Network {
    pub fn load(file: &ModelFile) -> Result<Self> {
        let config = Config::read(file)?;
        let vocabulary = file.rows_of("token_embd.weight").unwrap_or(0);
        let embeddings = file.matrix("token_embd.weight", vocabulary, config.width)?;
        // A damaged file may claim millions of layers, so the last is looked for first.
        file.vector(
            &format!("blk.{}.attn_norm.weight", config.layers - 1),
            config.width,
        )?;
        let indexes: Vec<usize> = (0..config.layers).collect();
        let layers = parallel::map(&indexes, |index| Layer::load(file, &config, *index));
        let output = if file.has("output.weight") {
            "output"
        } else {
            "token_embd"
        };
        Ok(Self {
            embeddings,
            layers: layers.into_iter().collect::<Result<_>>()?,
            frequencies: frequencies(file, &config)?,
            output_norm: file.vector("output_norm.weight", config.width)?,
            output: Linear::load(file, output, vocabulary, config.width)?,
            config,
        })
    }

    /// Refuses a token that it has no weights for.
    pub(crate) fn check(&self, tokens: &[u32]) -> Result<()> {
        match tokens
            .iter()
            .find(|token| **token as usize >= self.embeddings.rows)
        {
            Some(token) => Err(InferenceError::UnknownToken(*token)),
            None => Ok(()),
        }
    }

    /// Reads every segment in one pass over the weights. Gives the scores that they ask for, in order. After an error
    /// their sequences are of no more use.
    pub fn read(&self, segments: &mut [Segment<'_>]) -> Result<Vec<Vec<f32>>> {
        let mut embedded = Vec::new();
        let mut scored_rows: Vec<u32> = Vec::new();
        for segment in segments.iter() {
            self.check(segment.tokens)?;
            for token in segment.tokens {
                let row = *token as usize;
                embedded.push(self.embeddings.floats(row..row + 1)?);
            }
            scored_rows.extend((embedded.len() - segment.scored) as u32..embedded.len() as u32);
        }
        let mut states = Tensor::cat(&embedded, 0)?;
        let rotations = Rotations::new(&self.config, &self.frequencies, segments);
        for (index, layer) in self.layers.iter().enumerate() {
            states = (self.attend(index, &states, segments, &rotations)? + states)?;
            // Later tokens need only the last layer's keys and values.
            if index + 1 == self.layers.len() {
                states =
                    states.index_select(&Tensor::new(scored_rows.as_slice(), &Device::Cpu)?, 0)?;
            }
            if states.elem_count() > 0 {
                states = (self.feed_forward(layer, &states)? + states)?;
            }
        }
        for segment in segments {
            segment.sequence.tokens.extend(segment.tokens);
        }
        if scored_rows.is_empty() {
            return Ok(Vec::new());
        }
        let normed = self.norm(&states, &self.output_norm)?;
        Ok(self.output.apply(&normed.into())?.to_vec2()?)
    }

    fn norm(&self, rows: &Tensor, weights: &Tensor) -> Result<Tensor> {
        Ok(rms_norm(rows, weights, self.config.norm_epsilon)?)
    }

    fn attend(
        &self,
        index: usize,
        states: &Tensor,
        segments: &mut [Segment<'_>],
        rotations: &Rotations,
    ) -> Result<Tensor> {
        let config = &self.config;
        let layer = &self.layers[index];
        let input = Input::from(self.norm(states, &layer.attention_norm)?);
        let heads = |linear: &Linear, norm: &Option<Tensor>| {
            let mut rows = linear.apply(&input)?;
            if let Some(norm) = norm {
                let heads = rows.reshape(((), config.head_width))?;
                rows = self.norm(&heads, norm)?.reshape(rows.shape())?;
            }
            if config.family.rotates_in(index) {
                rows = rotations.apply(&rows)?;
            }
            Result::Ok(rows)
        };
        let queries = heads(&layer.query, &layer.query_norm)?;
        let keys = heads(&layer.key, &layer.key_norm)?;
        attention::store(config, index, segments, &keys, &layer.value.apply(&input)?)?;
        let found = attention::attend(config, index, segments, &queries)?;
        layer.attention_output.apply(&found.into())
    }

    fn feed_forward(&self, layer: &Layer, states: &Tensor) -> Result<Tensor> {
        let input = Input::from(self.norm(states, &layer.feed_forward_norm)?);
        let hidden = swiglu(&layer.gate.apply(&input)?, &layer.up.apply(&input)?)?;
        layer.down.apply(&hidden.into())
    }
}
