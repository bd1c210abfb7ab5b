//! Turns texts into unit vectors, as sentence-transformers does for the same model. Only `troupe-knowledge` runs it.

use crate::{
    KnowledgeError, Result, documents,
    encoder::Encoder,
    protocol::{Answer, ModelRequest, Query, Row, Text},
    rank,
};
use candle_core::{Tensor, safetensors::MmapedSafetensors};
use rayon::prelude::*;
use std::path::Path;
use tokenizers::Tokenizer;
use troupe_model::hub;

const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
const POOLING_CONFIG: &str = "1_Pooling/config.json";
/// The files that a model may lack.
pub const OPTIONAL_FILES: &[&str] = &[SENTENCE_CONFIG, POOLING_CONFIG];
/// Enough rows to keep a product efficient, and few enough to stay in the cache.
const BATCH_TOKENS: usize = 512;
/// No token is longer, so more text than this many bytes a token is never read.
const LONGEST_TOKEN: usize = 32;

/// A loaded embedding model, with its tokenizer.
pub struct Embedder {
    encoder: Encoder,
    tokenizer: Tokenizer,
    /// The length that the model was trained on, its special tokens included.
    pub(crate) max_tokens: usize,
    /// A text's vector is its first token's state, and not the mean of them all.
    takes_first_token: bool,
}

fn load_encoder(folder: &Path) -> Result<Encoder> {
    let files = hub::weights(folder)?;
    // SAFETY: troupe replaces a model's files only by renaming, so the mapping never changes under it.
    let weights = unsafe { MmapedSafetensors::multi(&files) }?;
    let config = hub::read_json(&folder.join("config.json"))?;
    Ok(Encoder::load(weights, &config)?)
}

fn load_tokenizer(folder: &Path) -> Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))
        .map_err(KnowledgeError::LoadTokenizer)?;
    tokenizer
        .with_padding(None)
        .with_truncation(None)
        .map_err(KnowledgeError::Tokenizer)?;
    Ok(tokenizer)
}

/// Groups texts, in order, into batches of at most [`BATCH_TOKENS`]. A longer text is its own batch.
fn batches(texts: &[Vec<u32>]) -> Vec<Vec<&[u32]>> {
    let mut batches: Vec<Vec<&[u32]>> = Vec::new();
    let mut tokens = 0;
    for text in texts {
        if let Some(batch) = batches.last_mut()
            && tokens + text.len() <= BATCH_TOKENS
        {
            batch.push(text.as_slice());
            tokens += text.len();
        } else {
            batches.push(vec![text.as_slice()]);
            tokens = text.len();
        }
    }
    batches
}

impl Embedder {
    pub fn load(folder: &Path) -> Result<Self> {
        let (encoder, tokenizer) = rayon::join(|| load_encoder(folder), || load_tokenizer(folder));
        let encoder = encoder?;
        let tokenizer = tokenizer?;
        let optional = |name: &str| hub::read_json(&folder.join(name)).unwrap_or_default();
        let trained = optional(SENTENCE_CONFIG)["max_seq_length"]
            .as_u64()
            .map_or(usize::MAX, |tokens| tokens as usize);
        let takes_first_token = optional(POOLING_CONFIG)["pooling_mode_cls_token"] == true;
        Ok(Self {
            max_tokens: trained.min(encoder.max_tokens).max(4),
            encoder,
            tokenizer,
            takes_first_token,
        })
    }

    /// The length of its vectors.
    pub fn dimensions(&self) -> usize {
        self.encoder.dimensions
    }

    /// It blocks, and uses every core.
    pub fn answer(&self, request: &ModelRequest) -> Result<Answer> {
        Ok(match request {
            ModelRequest::Documents(texts) => Answer::Rows(self.rows(texts)?),
            ModelRequest::Query(text) => Answer::Query(Query {
                vector: self.embed(&[text])?.concat(),
                terms: rank::distinctive_terms(text, |word| self.tokens(word)),
            }),
        })
    }

    fn rows(&self, texts: &[Text]) -> Result<Vec<Row>> {
        let passages: Vec<_> = texts
            .par_iter()
            .map(|Text { path, text }| documents::passages(Path::new(path), text, self))
            .collect();
        let windows: Vec<&str> = passages
            .iter()
            .flatten()
            .flat_map(|passage| &passage.windows)
            .map(String::as_str)
            .collect();
        let mut vectors = self.embed(&windows)?.into_iter();

        let mut rows = Vec::new();
        for (document, passages) in texts.iter().zip(passages) {
            for (chunk, passage) in (0..).zip(passages) {
                let own_vectors = vectors.by_ref().take(passage.windows.len());
                rows.push(Row {
                    path: document.path.clone(),
                    chunk,
                    title: passage.title,
                    text: passage.text,
                    vectors: own_vectors.flatten().collect(),
                    score: 0.0,
                });
            }
        }
        Ok(rows)
    }

    /// How many tokens a text has, without the special ones.
    pub(crate) fn tokens(&self, text: &str) -> usize {
        self.tokenizer
            .encode_fast(text, false)
            .map_or(text.len(), |encoding| encoding.len())
    }

    /// The tokens that the model reads of a text. There is at least one.
    fn token_ids(&self, text: &str) -> Result<Vec<u32>> {
        let start = troupe_core::text::head(text.trim(), self.max_tokens * LONGEST_TOKEN);
        let encoding = self
            .tokenizer
            .encode_fast(start, true)
            .map_err(KnowledgeError::Tokenizer)?;
        let mut ids = encoding.get_ids().to_vec();
        if ids.is_empty() {
            return Ok(vec![0]);
        }
        if ids.len() > self.max_tokens {
            // A long text loses its end, but not the token that closes it.
            let closing = ids.len() - 1;
            ids.drain(self.max_tokens - 1..closing);
        }
        Ok(ids)
    }

    /// A unit vector for each text.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let ids: Vec<Vec<u32>> = texts
            .par_iter()
            .map(|text| self.token_ids(text))
            .collect::<Result<_>>()?;
        let vectors: Vec<Vec<Vec<f32>>> = batches(&ids)
            .par_iter()
            .map(|batch| self.embed_batch(batch))
            .collect::<candle_core::Result<_>>()?;
        Ok(vectors.concat())
    }

    fn embed_batch(&self, batch: &[&[u32]]) -> candle_core::Result<Vec<Vec<f32>>> {
        let states = self.encoder.encode(batch)?;
        states.iter().map(|states| self.pool(states)).collect()
    }

    /// One unit vector from the states of a text's tokens.
    fn pool(&self, states: &Tensor) -> candle_core::Result<Vec<f32>> {
        let pooled = if self.takes_first_token {
            states.get(0)?
        } else {
            states.mean(0)?
        };
        let vector: Vec<f32> = pooled.to_vec1()?;
        let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(1e-12);
        Ok(vector.into_iter().map(|x| x / length).collect())
    }
}
