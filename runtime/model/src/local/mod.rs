//! The embedded model: Llama and Qwen on candle, on the CPU.

mod calls;
mod network;
mod template;

use crate::{
    hub,
    think::{Gathered, Stream},
};
use async_trait::async_trait;
use calls::CallReader;
use candle_transformers::{generation::LogitsProcessor, utils::apply_repeat_penalty};
use network::Network;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use template::Template;
use tokenizers::Tokenizer;
use tokio::sync::{Mutex, mpsc};
use troupe_core::{
    model::{Fault, ModelError, Reply, Request, Usage},
    ports::Model,
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const OPTIONAL_FILES: &[&str] = &[
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
];
/// A cancel is noticed between slices of the prompt.
const PROMPT_SLICE: usize = 128;
const PENALTY_WINDOW: usize = 128;

/// Loads on its first request, and serves one at a time.
pub struct LocalModel {
    name: String,
    cache: PathBuf,
    engine: Arc<Mutex<Option<Engine>>>,
}

struct Engine {
    network: Network,
    tokenizer: Tokenizer,
    template: Template,
    stops: Vec<u32>,
    window: usize,
    /// The tokens whose keys and values the network still holds.
    cached: Vec<u32>,
}

impl LocalModel {
    pub fn new(name: &str, cache: &Path) -> Self {
        Self {
            name: name.into(),
            cache: cache.into(),
            engine: Arc::default(),
        }
    }

    fn fatal(&self, error: impl std::fmt::Display) -> ModelError {
        ModelError::new(
            Fault::Fatal,
            format!(
                "local:{}: {}",
                self.name,
                error.to_string().lines().next().unwrap_or_default()
            ),
        )
    }
}

#[async_trait]
impl Model for LocalModel {
    async fn complete(&self, request: &Request, stream: Stream<'_>) -> Result<Reply, ModelError> {
        let mut slot = self.engine.clone().lock_owned().await;
        let folder = match *slot {
            Some(_) => PathBuf::new(),
            None => hub::locate(&self.name, &self.cache, OPTIONAL_FILES)
                .await
                .map_err(|error| self.fatal(error))?,
        };
        let ((pieces, mut arriving), owned) = (mpsc::unbounded_channel(), request.clone());
        let generation = tokio::task::spawn_blocking(move || {
            let engine = match slot.take() {
                Some(engine) => engine,
                None => Engine::load(&folder)?,
            };
            slot.insert(engine).generate(&owned, &pieces)
        });
        let (mut gathered, mut calls) =
            (Gathered::new(stream), CallReader::new(&request.setup.tools));
        while let Some(piece) = arriving.recv().await {
            gathered.text(&calls.text_of(&piece));
        }
        let (usage, truncated) = generation
            .await
            .map_err(|error| self.fatal(error))?
            .map_err(|error: Failure| match error.downcast() {
                Ok(refusal) => *refusal,
                Err(other) => self.fatal(other),
            })?;
        let (rest, calls) = calls.finish();
        gathered.text(&rest);
        Ok(Reply {
            calls,
            usage: Some(usage),
            truncated,
            ..gathered.finish()
        })
    }
}

impl Engine {
    fn load(folder: &Path) -> Result<Self, Failure> {
        let optional = |name: &str| {
            Some(folder.join(name))
                .filter(|path| path.exists())
                .map(|path| hub::read_json(&path))
                .transpose()
        };
        let config = hub::read_json(&folder.join("config.json"))?;
        let (generation, tokenizer_config) = (
            optional("generation_config.json")?,
            optional("tokenizer_config.json")?,
        );
        let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))
            .map_err(|error| format!("tokenizer.json: {error}"))?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let template = Template::load(folder, &tokenizer_config.unwrap_or_default(), &tokenizer)?;
        let listed =
            [&config, &generation.unwrap_or_default()].map(|source| source["eos_token_id"].clone());
        let listed = listed.iter().flat_map(|ids| {
            ids.as_array()
                .map_or(std::slice::from_ref(ids), Vec::as_slice)
        });
        let stops = listed
            .filter_map(|id| u32::try_from(id.as_u64()?).ok())
            .chain(tokenizer.token_to_id(&template.eos))
            .collect();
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

    /// Sends the reply's text to `pieces`, and gives up when nobody listens. Says whether it ran out of room.
    fn generate(
        &mut self,
        request: &Request,
        pieces: &mpsc::UnboundedSender<String>,
    ) -> Result<(Usage, bool), Failure> {
        let prompt = self.template.render(request)?;
        let mut tokens = self
            .tokenizer
            .encode(prompt.as_str(), false)?
            .get_ids()
            .to_vec();
        let length = tokens.len();
        if length >= self.window {
            let message = format!(
                "the prompt has {length} tokens and the model takes {}",
                self.window
            );
            return Err(ModelError::new(
                Fault::Overflow {
                    window: Some(self.window as u32),
                },
                message,
            )
            .into());
        }
        if prompt.trim_end().ends_with("<think>") {
            pieces.send("<think>".into())?;
        }
        // Taken, so that a failure half way leaves nothing that claims to be cached.
        let cached = std::mem::take(&mut self.cached);
        let reused = if cached.len() < length && tokens.starts_with(&cached) {
            cached.len()
        } else {
            0
        };
        if reused == 0 {
            self.network.forget();
        }
        let param = |name: &str| {
            request
                .setup
                .model
                .params
                .get(name)
                .and_then(serde_json::Value::as_f64)
        };
        let mut sampler = LogitsProcessor::new(
            param("seed").unwrap_or(0.0) as u64,
            param("temperature"),
            param("top_p"),
        );
        let limit = self
            .window
            .min(length + request.max_output_tokens.unwrap_or(u32::MAX) as usize);
        let (mut decoder, mut fed, mut stopped) =
            (self.tokenizer.decode_stream(false), reused, false);
        while !stopped && tokens.len() < limit && !pieces.is_closed() {
            let slice = &tokens[fed..tokens.len().min(fed + PROMPT_SLICE)];
            let logits = self.network.logits(slice, fed)?;
            fed += slice.len();
            if fed == tokens.len() {
                let recent = &tokens[length.max(fed.saturating_sub(PENALTY_WINDOW))..];
                let next = sampler.sample(&apply_repeat_penalty(
                    &logits,
                    param("repeat_penalty").unwrap_or(1.15) as f32,
                    recent,
                )?)?;
                tokens.push(next);
                stopped = self.stops.contains(&next);
                if let Some(piece) = decoder.step(next)?.filter(|_| !stopped) {
                    pieces.send(piece).ok();
                }
            }
        }
        let (input_tokens, output_tokens) = (length as u64, (tokens.len() - length) as u64);
        tokens.truncate(fed);
        self.cached = tokens;
        Ok((
            Usage {
                input_tokens,
                output_tokens,
                cached_tokens: reused as u64,
                ..Usage::default()
            },
            !stopped,
        ))
    }
}
