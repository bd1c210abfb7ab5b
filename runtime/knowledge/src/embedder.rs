//! Turns texts into unit vectors, as sentence-transformers does for the same model.

use crate::{Result, encoder::Encoder, failed};
use candle_core::safetensors::MmapedSafetensors;
use rayon::prelude::*;
use std::path::Path;
use tokenizers::Tokenizer;
use troupe_model::hub;

pub const OPTIONAL_FILES: &[&str] = &["sentence_bert_config.json", "1_Pooling/config.json"];
/// Enough rows to keep a product efficient, and few enough to stay in the cache.
const BATCH_TOKENS: usize = 512;
/// No token is longer, so more text than this many bytes a token is never read.
const LONGEST_TOKEN: usize = 32;

pub struct Embedder {
    encoder: Encoder,
    tokenizer: Tokenizer,
    /// The length that the model was trained on, its special tokens included.
    pub max_tokens: usize,
    takes_first_token: bool,
}

impl Embedder {
    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let optional = |name: &str| hub::read_json(&folder.join(name)).unwrap_or_default();
        let encoder = || {
            // SAFETY: troupe replaces a model's files only by renaming, so the mapping never changes under it.
            let weights =
                unsafe { MmapedSafetensors::multi(&hub::weights(folder).map_err(failed)?) }
                    .map_err(failed)?;
            Encoder::load(
                weights,
                &hub::read_json(&folder.join("config.json")).map_err(failed)?,
            )
            .map_err(failed)
        };
        let (encoder, tokenizer) = rayon::join(encoder, || {
            Tokenizer::from_file(folder.join("tokenizer.json"))
        });
        let (encoder, mut tokenizer) = (
            encoder?,
            tokenizer.map_err(|error| failed(format!("tokenizer.json: {error}")))?,
        );
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(failed)?;
        let trained = optional(OPTIONAL_FILES[0])["max_seq_length"]
            .as_u64()
            .map_or(usize::MAX, |tokens| tokens as usize);
        let takes_first_token = optional(OPTIONAL_FILES[1])["pooling_mode_cls_token"] == true;
        Ok(Self {
            max_tokens: trained.min(encoder.max_tokens).max(4),
            encoder,
            tokenizer,
            takes_first_token,
        })
    }

    pub fn dimensions(&self) -> usize {
        self.encoder.dimensions
    }

    pub fn tokens(&self, text: &str) -> usize {
        self.tokenizer
            .encode_fast(text, false)
            .map_or(text.len(), |encoding| encoding.len())
    }

    fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let start = troupe_core::text::head(text.trim(), self.max_tokens * LONGEST_TOKEN);
        let mut ids = self
            .tokenizer
            .encode_fast(start, true)
            .map_err(failed)?
            .get_ids()
            .to_vec();
        // A long text loses its end, but not the token that closes it.
        ids.drain(
            (self.max_tokens - 1).min(ids.len().saturating_sub(1))..ids.len().saturating_sub(1),
        );
        Ok(if ids.is_empty() { vec![0] } else { ids })
    }

    /// It blocks, and uses every core.
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let ids: Vec<Vec<u32>> = texts
            .par_iter()
            .map(|text| self.ids(text))
            .collect::<Result<_>>()?;
        let mut batches: Vec<(usize, Vec<&[u32]>)> = Vec::new();
        for text in &ids {
            match batches
                .last_mut()
                .filter(|(tokens, _)| tokens + text.len() <= BATCH_TOKENS)
            {
                Some((tokens, batch)) => {
                    *tokens += text.len();
                    batch.push(text);
                }
                None => batches.push((text.len(), vec![text])),
            }
        }
        let pool = |states: candle_core::Tensor| {
            let vector: Vec<f32> = if self.takes_first_token {
                states.get(0)
            } else {
                states.mean(0)
            }?
            .to_vec1()?;
            let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(1e-12);
            Ok(vector.into_iter().map(|x| x / length).collect())
        };
        let embed = |(_, batch): &(usize, Vec<&[u32]>)| {
            self.encoder
                .encode(batch)?
                .into_iter()
                .map(pool)
                .collect::<candle_core::Result<Vec<_>>>()
        };
        Ok(batches
            .par_iter()
            .map(embed)
            .collect::<candle_core::Result<Vec<_>>>()
            .map_err(failed)?
            .concat())
    }
}
