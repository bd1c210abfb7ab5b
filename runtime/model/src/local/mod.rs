//! The embedded model: its files, its chat template and its calls. `troupe-inference` runs it.

mod calls;
mod error;
mod loaded;
mod memory;
mod source;
mod template;

use crate::think::{DeltaSink, ReplyBuilder};
use async_trait::async_trait;
use calls::CallReader;
use error::{LocalError, Result};
use loaded::{LoadedModel, Prepared};
use source::Source;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::sync::{Mutex, OnceCell};
use troupe_core::{
    model::{Delta, ModelError, ModelFault, ModelSpec, Reply, Request, ServedModel, Usage},
    ports::Model,
};
use troupe_inference::Progress;
use troupe_task::blocking;

/// A model that runs in this process. It loads on its first request.
pub struct LocalModel {
    name: String,
    cache: PathBuf,
    parameters: OnceCell<u64>,
    loaded: Arc<Mutex<Option<Arc<LoadedModel>>>>,
}

impl LocalModel {
    pub fn new(name: &str, cache: &Path) -> Self {
        Self {
            name: name.into(),
            cache: cache.into(),
            parameters: OnceCell::new(),
            loaded: Arc::default(),
        }
    }

    async fn source(&self) -> Result<Source> {
        let name = self.name.clone();
        let cache = self.cache.clone();
        blocking(move || Source::find(&name, &cache)).await?
    }

    async fn load(&self, stream: DeltaSink<'_>) -> Result<Arc<LoadedModel>> {
        let mut slot = self.loaded.clone().lock_owned().await;
        if let Some(loaded) = &*slot {
            return Ok(loaded.clone());
        }
        let report = |news: &str| stream(Delta::Notice(news));
        let files = self.source().await?.prepare(&self.cache, &report).await?;
        // The slot goes with the work, so that a request which is cancelled does not cause a second load.
        blocking(move || Ok(slot.insert(Arc::new(LoadedModel::load(&files)?)).clone())).await?
    }

    async fn generate(&self, request: &Request, stream: DeltaSink<'_>) -> Result<Reply> {
        let model = self.load(stream).await?;
        let preparer = model.clone();
        let owned = request.clone();
        let Prepared { job, is_thinking } = blocking(move || preparer.prepare(&owned)).await??;
        let mut usage = Usage {
            input_tokens: job.prompt.len() as u64,
            ..Usage::default()
        };
        let mut progress = model.engine.write(job);

        let mut builder = ReplyBuilder::new(stream);
        let mut calls = CallReader::new(&request.setup.tools);
        let mut decoder = model.tokenizer.decode_stream(false);
        if is_thinking {
            builder.text(&calls.text_of("<think>"));
        }
        let truncated = loop {
            match progress.recv().await.ok_or(LocalError::Crashed)? {
                Progress::Began { cached } => usage.cached_tokens = cached as u64,
                Progress::Token(token) => {
                    usage.output_tokens += 1;
                    if let Some(piece) = decoder.step(token)? {
                        builder.text(&calls.text_of(&piece));
                    }
                }
                Progress::Stopped => break false,
                Progress::Full => break true,
                Progress::Failed(cause) => return Err(LocalError::Failed(cause)),
            }
        };
        // The token that stopped it was written too.
        usage.output_tokens += u64::from(!truncated);
        let (rest, calls) = calls.finish();
        builder.text(&rest);
        Ok(Reply {
            calls,
            usage: Some(usage),
            truncated,
            ..builder.finish()
        })
    }

    fn model_error(&self, error: &LocalError) -> ModelError {
        let text = error.to_string();
        let fault = match error {
            LocalError::Overflow { window, .. } => ModelFault::Overflow {
                window: u32::try_from(*window).ok(),
            },
            LocalError::NoTools => ModelFault::NoTools,
            _ => ModelFault::Fatal,
        };
        let first_line = text.lines().next().unwrap_or_default();
        ModelError::new(fault, format!("local:{}: {first_line}", self.name))
    }
}

#[async_trait]
impl Model for LocalModel {
    async fn complete(
        &self,
        request: &Request,
        stream: DeltaSink<'_>,
    ) -> std::result::Result<Reply, ModelError> {
        let reply = self.generate(request, stream).await;
        reply.map_err(|error| self.model_error(&error))
    }

    /// A fault is left for the first request to report.
    async fn describe(&self, _: &ModelSpec) -> ServedModel {
        let count = || async {
            let source = self.source().await.map_err(drop)?;
            blocking(move || source.parameters())
                .await
                .ok()
                .flatten()
                .ok_or(())
        };
        ServedModel {
            parameters: self.parameters.get_or_try_init(count).await.ok().copied(),
            ..ServedModel::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use troupe_inference::{ModelFile, Network, Segment, Sequence, read_tokenizer};

    const TEXT: &str = "商店卖茶和咖啡。Members get 10 percent off on Fridays.\n\n\
        def discounted(cents: int, percent: int) -> int:\n    \"\"\"The price after taking `percent` off.\"\"\"\n    return";
    /// The likeliest next tokens with the logarithms of their chances, by transformers 5.27 in 32-bit floats.
    const REFERENCE: [(usize, f32); 6] = [
        (20944, -0.71),
        (365, -2.0),
        (216, -2.18),
        (265, -2.49),
        (1870, -3.82),
        (8358, -4.07),
    ];

    #[tokio::test]
    async fn the_real_small_model_gives_the_scores_of_the_reference() {
        let home = std::env::home_dir().unwrap();
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map_or(home.join(".cache"), PathBuf::from)
            .join("troupe");
        let source = Source::find("HuggingFaceTB/SmolLM2-135M-Instruct", &cache).unwrap();
        let files = source.prepare(&cache, &|_| {}).await.unwrap();
        let network = Network::load(&ModelFile::open(&files.weights).unwrap()).unwrap();
        let tokenizer = read_tokenizer(&files.folder.join("tokenizer.json")).unwrap();
        let encoded = tokenizer.encode(TEXT, false).unwrap();
        let segment = Segment {
            sequence: &mut Sequence::default(),
            tokens: encoded.get_ids(),
            scored: 1,
        };
        let scores = network.read(&mut [segment]).unwrap().remove(0);
        let total = scores.iter().map(|score| score.exp()).sum::<f32>().ln();
        for (token, expected) in REFERENCE {
            let own = scores[token] - total;
            assert!((own - expected).abs() < 0.25, "{token}: {own}");
        }
    }
}
