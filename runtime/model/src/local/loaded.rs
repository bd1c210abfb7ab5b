//! A model in memory, and the jobs that requests become. All of it blocks.

use super::{
    error::{LocalError, Result},
    memory,
    source::ModelFiles,
    template::Template,
};
use crate::hub;
use serde_json::Value;
use std::path::Path;
use tokenizers::Tokenizer;
use troupe_core::model::Request;
use troupe_inference::{Engine, InferenceError, Job, ModelFile, Network, Sampling, read_tokenizer};

/// A smaller model repeats itself unless it is penalised. A larger one must be free to, or it cannot copy code.
const PENALIZED_BELOW: u64 = 1_000_000_000;
/// A file seldom names all of those that its model ends a reply with.
const ENDS_OF_TURN: [&str; 5] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
];
/// A model is refused if there is no room for the keys and values of this many.
const LEAST_TOKENS: usize = 4096;
/// For what finished replies have read, if there is memory to spare.
const CACHE_BYTES: u64 = 1_000_000_000;

pub struct LoadedModel {
    pub engine: Engine,
    pub tokenizer: Tokenizer,
    template: Template,
    stops: Vec<u32>,
    window: usize,
    repeat_penalty: f64,
}

/// A job, and whether its reply begins inside the model's thoughts.
pub struct Prepared {
    pub job: Job,
    pub is_thinking: bool,
}

impl LoadedModel {
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let mut file = ModelFile::open(&files.weights)?;
        let config = troupe_inference::Config::read(&file)?;
        let least_cache = config.cache_bytes(LEAST_TOKENS.min(config.window));
        let spare = memory::check(file.loaded_bytes().saturating_add(least_cache))?;
        let vocabulary = file.vocabulary();
        let mut stops = vocabulary.eos.clone();
        let beside = files.folder.join("tokenizer.json");
        let tokenizer = match file.tokenizer() {
            Err(InferenceError::UnknownTokenizer(_)) if beside.exists() => {
                for name in ["config.json", "generation_config.json"] {
                    stops.extend(eos_tokens(&read_optional(&files.folder.join(name))?));
                }
                read_tokenizer(&beside)?
            }
            own => own?,
        };
        let template = Template::load(&files.folder, &vocabulary, &tokenizer, config.is_smollm3())?;
        let ends = ENDS_OF_TURN.into_iter().chain([template.eos.as_str()]);
        stops.extend(ends.filter_map(|token| tokenizer.token_to_id(token)));
        Ok(Self {
            engine: Engine::start(Network::load(&file)?, CACHE_BYTES.min(spare / 3))?,
            tokenizer,
            template,
            stops,
            window: config.window,
            repeat_penalty: if file.parameters() < PENALIZED_BELOW {
                1.15
            } else {
                1.0
            },
        })
    }

    pub fn prepare(&self, request: &Request) -> Result<Prepared> {
        let text = self.template.render(request)?;
        let prompt = self
            .tokenizer
            .encode_fast(text.as_str(), false)?
            .get_ids()
            .to_vec();
        if prompt.len() >= self.window {
            return Err(LocalError::Overflow {
                tokens: prompt.len(),
                window: self.window,
            });
        }
        let params = &request.setup.model.params;
        let param = |name: &str, usual: f64| {
            params.get(name).and_then(Value::as_f64).unwrap_or(usual) as f32
        };
        let seed = params.get("seed").and_then(Value::as_u64);
        let asked = request.max_output_tokens.unwrap_or(u32::MAX) as usize;
        let job = Job {
            max_tokens: asked.min(self.window - prompt.len()),
            prompt,
            stops: self.stops.clone(),
            sampling: Sampling {
                temperature: param("temperature", 0.0),
                top_p: param("top_p", 0.9),
                repeat_penalty: param("repeat_penalty", self.repeat_penalty),
                seed: seed.unwrap_or_else(|| fastrand::u64(..)),
            },
        };
        Ok(Prepared {
            job,
            is_thinking: text.trim_end().ends_with("<think>"),
        })
    }
}

/// A JSON file that a model may lack, in which case it reads as `null`.
pub fn read_optional(path: &Path) -> Result<Value> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    Ok(hub::read_json(path)?)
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
