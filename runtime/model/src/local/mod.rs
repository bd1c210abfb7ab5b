//! The embedded model: Llama and Qwen on candle, on the CPU.

mod calls;
mod network;
mod template;

use crate::{
    hub,
    think::{DeltaSink, ReplyBuilder},
};
use async_trait::async_trait;
use calls::CallReader;
use candle_transformers::{generation::LogitsProcessor, utils::apply_repeat_penalty};
use network::Network;
use serde_json::Value;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use template::Template;
use tokenizers::Tokenizer;
use tokio::sync::{Mutex, mpsc};
use troupe_core::{
    model::{ModelError, ModelFault, Reply, Request, Usage},
    ports::Model,
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const OPTIONAL_FILES: &[&str] = &[
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
];
/// A cancel is noticed between slices of the prompt.
const PROMPT_SLICE: usize = 128;
const PENALTY_WINDOW: usize = 128;

/// A model that runs in this process. It loads on its first request, and serves one at a time.
pub struct LocalModel {
    name: String,
    cache: PathBuf,
    loaded: Arc<Mutex<Option<LoadedModel>>>,
}

struct LoadedModel {
    network: Network,
    tokenizer: Tokenizer,
    template: Template,
    stops: Vec<u32>,
    window: usize,
    /// The tokens whose keys and values the network still holds.
    cached: Vec<u32>,
}

/// How a generation ended. Its text has been streamed.
struct Generation {
    usage: Usage,
    /// It ran out of room.
    truncated: bool,
}

impl LocalModel {
    pub fn new(name: &str, cache: &Path) -> Self {
        Self {
            name: name.into(),
            cache: cache.into(),
            loaded: Arc::default(),
        }
    }

    fn fatal(&self, error: impl std::fmt::Display) -> ModelError {
        let text = error.to_string();
        let first_line = text.lines().next().unwrap_or_default();
        ModelError::new(
            ModelFault::Fatal,
            format!("local:{}: {first_line}", self.name),
        )
    }
}

#[async_trait]
impl Model for LocalModel {
    async fn complete(
        &self,
        request: &Request,
        stream: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let mut slot = self.loaded.clone().lock_owned().await;
        let folder = match *slot {
            Some(_) => PathBuf::new(),
            None => hub::locate(&self.name, &self.cache, OPTIONAL_FILES)
                .await
                .map_err(|error| self.fatal(error))?,
        };
        let (pieces, mut arriving) = mpsc::unbounded_channel();
        let owned = request.clone();
        // It must be running while its pieces are read, before it is awaited.
        let task = tokio::task::spawn_blocking(move || {
            let loaded = match slot.take() {
                Some(loaded) => loaded,
                None => LoadedModel::load(&folder)?,
            };
            slot.insert(loaded).generate(&owned, &pieces)
        });
        let mut builder = ReplyBuilder::new(stream);
        let mut calls = CallReader::new(&request.setup.tools);
        while let Some(piece) = arriving.recv().await {
            builder.text(&calls.text_of(&piece));
        }
        let Generation { usage, truncated } = task
            .await
            .map_err(|error| self.fatal(error))?
            .map_err(|error: BoxError| match error.downcast() {
                Ok(refusal) => *refusal,
                Err(other) => self.fatal(other),
            })?;
        let (rest, calls) = calls.finish();
        builder.text(&rest);
        Ok(Reply {
            calls,
            usage: Some(usage),
            truncated,
            ..builder.finish()
        })
    }
}

impl LoadedModel {
    fn load(folder: &Path) -> Result<Self, BoxError> {
        let config = hub::read_json(&folder.join("config.json"))?;
        let generation_config = read_optional(&folder.join("generation_config.json"))?;
        let tokenizer_config = read_optional(&folder.join("tokenizer_config.json"))?;
        let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))
            .map_err(|error| format!("tokenizer.json: {error}"))?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let template = Template::load(folder, &tokenizer_config, &tokenizer)?;
        let mut stops = eos_tokens(&config);
        stops.extend(eos_tokens(&generation_config));
        stops.extend(tokenizer.token_to_id(&template.eos));
        let window = config["max_position_embeddings"].as_u64().unwrap_or(2048) as usize;
        Ok(Self {
            network: Network::load(folder, config)?,
            tokenizer,
            template,
            stops,
            window,
            cached: Vec::new(),
        })
    }

    /// Sends the reply's text to `pieces`, and gives up when nobody listens.
    fn generate(
        &mut self,
        request: &Request,
        pieces: &mpsc::UnboundedSender<String>,
    ) -> Result<Generation, BoxError> {
        let prompt = self.template.render(request)?;
        let mut tokens = self.tokenize(&prompt)?;
        let length = tokens.len();
        if prompt.trim_end().ends_with("<think>") {
            pieces.send("<think>".into())?;
        }
        let reused = self.reuse_cache(&tokens);
        let params = &request.setup.model.params;
        let param = |name: &str| params.get(name).and_then(Value::as_f64);
        let seed = param("seed").unwrap_or(0.0) as u64;
        let penalty = param("repeat_penalty").unwrap_or(1.15) as f32;
        let mut sampler = LogitsProcessor::new(seed, param("temperature"), param("top_p"));
        let max_output = request.max_output_tokens.unwrap_or(u32::MAX) as usize;
        let limit = self.window.min(length + max_output);
        let mut decoder = self.tokenizer.decode_stream(false);
        let mut fed = reused;
        let mut stopped = false;
        while !stopped && tokens.len() < limit && !pieces.is_closed() {
            let slice = &tokens[fed..tokens.len().min(fed + PROMPT_SLICE)];
            let logits = self.network.logits(slice, fed)?;
            fed += slice.len();
            if fed < tokens.len() {
                continue;
            }
            let recent = &tokens[length.max(fed.saturating_sub(PENALTY_WINDOW))..];
            let logits = apply_repeat_penalty(&logits, penalty, recent)?;
            let next = sampler.sample(&logits)?;
            tokens.push(next);
            stopped = self.stops.contains(&next);
            let piece = decoder.step(next)?;
            if !stopped && let Some(piece) = piece {
                pieces.send(piece).ok();
            }
        }
        let usage = Usage {
            input_tokens: length as u64,
            output_tokens: (tokens.len() - length) as u64,
            cached_tokens: reused as u64,
            ..Usage::default()
        };
        tokens.truncate(fed);
        self.cached = tokens;
        Ok(Generation {
            usage,
            truncated: !stopped,
        })
    }

    /// The prompt's tokens, unless they leave the window no room for a reply.
    fn tokenize(&self, prompt: &str) -> Result<Vec<u32>, BoxError> {
        let tokens = self.tokenizer.encode(prompt, false)?.get_ids().to_vec();
        let length = tokens.len();
        if length < self.window {
            return Ok(tokens);
        }
        let message = format!(
            "the prompt has {length} tokens and the model takes {}",
            self.window
        );
        let window = Some(self.window as u32);
        Err(ModelError::new(ModelFault::Overflow { window }, message).into())
    }

    /// How many of the prompt's first tokens the network still holds. With none, its cache is cleared.
    fn reuse_cache(&mut self, prompt: &[u32]) -> usize {
        // Taken, so that a failure half way leaves nothing that claims to be cached.
        let cached = std::mem::take(&mut self.cached);
        if !cached.is_empty() && cached.len() < prompt.len() && prompt.starts_with(&cached) {
            return cached.len();
        }
        self.network.clear_cache();
        0
    }
}

/// A JSON file that a model may lack, in which case it reads as `null`.
fn read_optional(path: &Path) -> Result<Value, hub::HubError> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    hub::read_json(path)
}

/// The tokens that end a reply, of which a config gives one or a list.
fn eos_tokens(config: &Value) -> Vec<u32> {
    let ids = match &config["eos_token_id"] {
        Value::Array(ids) => ids.as_slice(),
        one => std::slice::from_ref(one),
    };
    ids.iter()
        .filter_map(|id| u32::try_from(id.as_u64()?).ok())
        .collect()
}
