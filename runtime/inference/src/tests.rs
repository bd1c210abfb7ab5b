//! Small models with seeded weights, and the tests that need a whole one.

use crate::*;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{llama, qwen2, qwen3, smol::smollm3};
use serde_json::{Value, json};
use std::{collections::HashMap, fs, path::PathBuf};

const VOCABULARY: usize = 24;

pub fn noise(seed: u64, rows: usize, columns: usize) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let numbers = (0..rows * columns).map(|_| random.f32() - 0.5).collect();
    Tensor::from_vec(numbers, (rows, columns), &Device::Cpu).unwrap()
}

/// Its widths are no multiples of 32, so it stays in floats.
struct Small {
    folder: tempfile::TempDir,
    config: Value,
    weights: HashMap<String, Tensor>,
}

impl Small {
    fn new(family: &str) -> Self {
        let mut config = json!({
            "model_type": family, "vocab_size": VOCABULARY, "hidden_size": 120, "intermediate_size": 50,
            "num_hidden_layers": 4, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 40,
            "max_position_embeddings": 512, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": false,
            "sliding_window": 512, "max_window_layers": 4, "use_sliding_window": false, "attention_bias": false,
            "hidden_act": "silu",
        });
        let mut shapes = vec![
            ("lm_head.weight".to_owned(), VOCABULARY, 120),
            ("model.embed_tokens.weight".into(), VOCABULARY, 120),
            ("model.norm.weight".into(), 1, 120),
        ];
        let mut parts = vec![
            ("input_layernorm.weight", 1, 120),
            ("post_attention_layernorm.weight", 1, 120),
            ("self_attn.q_proj.weight", 120, 120),
            ("self_attn.k_proj.weight", 40, 120),
            ("self_attn.v_proj.weight", 40, 120),
            ("self_attn.o_proj.weight", 120, 120),
            ("mlp.gate_proj.weight", 50, 120),
            ("mlp.up_proj.weight", 50, 120),
            ("mlp.down_proj.weight", 120, 50),
        ];
        match family {
            "qwen2" => parts.extend([
                ("self_attn.q_proj.bias", 1, 120),
                ("self_attn.k_proj.bias", 1, 40),
                ("self_attn.v_proj.bias", 1, 40),
            ]),
            "qwen3" => parts.extend([
                ("self_attn.q_norm.weight", 1, 40),
                ("self_attn.k_norm.weight", 1, 40),
            ]),
            "smollm3" => config["no_rope_layers"] = json!([1, 1, 1, 0]),
            _ => {
                config["rope_scaling"] = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64})
            }
        }
        for layer in 0..4 {
            shapes.extend(parts.iter().map(|(name, rows, columns)| {
                (format!("model.layers.{layer}.{name}"), *rows, *columns)
            }));
        }
        let mut weights = HashMap::new();
        for (seed, (name, rows, columns)) in (0..).zip(shapes) {
            let noise = noise(seed, rows, columns);
            let tensor = if rows == 1 {
                noise.squeeze(0).unwrap() + 1.0
            } else {
                noise * 0.4
            };
            weights.insert(name, tensor.unwrap());
        }
        Self {
            folder: tempfile::tempdir().unwrap(),
            config,
            weights,
        }
    }

    fn file(&self) -> PathBuf {
        let source = self.folder.path().join("model.safetensors");
        let path = self.folder.path().join("model.gguf");
        candle_core::safetensors::save(&self.weights, &source).unwrap();
        let config = SourceConfig::parse(self.config.clone()).unwrap();
        quantize(&config, &[source], &fs::File::create(&path).unwrap()).unwrap();
        path
    }

    fn network(&self) -> Network {
        Network::load(&ModelFile::open(&self.file()).unwrap()).unwrap()
    }

    /// The scores after `tokens`, by candle-transformers' own model of the family.
    fn reference(&self, tokens: &[u32]) -> candle_core::Result<Vec<f32>> {
        fn read<T: serde::de::DeserializeOwned>(config: &Value) -> T {
            serde_json::from_value(config.clone()).unwrap()
        }
        let weights = VarBuilder::from_tensors(self.weights.clone(), DType::F32, &Device::Cpu);
        let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
        let config = &self.config;
        let scores = match config["model_type"].as_str() {
            Some("qwen2") => {
                qwen2::ModelForCausalLM::new(&read(config), weights)?.forward(&input, 0)
            }
            Some("qwen3") => {
                qwen3::ModelForCausalLM::new(&read(config), weights)?.forward(&input, 0)
            }
            Some("smollm3") => {
                smollm3::ModelForCausalLM::new(&read(config), weights)?.forward(&input, 0)
            }
            _ => {
                let config = read::<llama::LlamaConfig>(config).into_config(false);
                let mut cache = llama::Cache::new(false, DType::F32, &config, &Device::Cpu)?;
                llama::Llama::load(weights, &config)?.forward(&input, 0, &mut cache)
            }
        };
        scores?.flatten_all()?.to_vec1()
    }
}

fn prompt(seed: u64, length: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length)
        .map(|_| random.u32(..VOCABULARY as u32))
        .collect()
}

fn scores_after(network: &Network, sequence: &mut Sequence, tokens: &[u32]) -> Vec<f32> {
    network
        .read(&mut [Segment {
            sequence,
            tokens,
            scored: 1,
        }])
        .unwrap()
        .remove(0)
}

#[test]
fn each_family_gives_the_scores_of_its_reference() {
    for family in ["llama", "qwen2", "qwen3", "smollm3"] {
        let model = Small::new(family);
        let network = model.network();
        let tokens = prompt(1, 75);
        let mut sequence = Sequence::default();
        scores_after(&network, &mut sequence, &tokens[..45]);
        let own = scores_after(&network, &mut sequence, &tokens[45..]);
        for (own, reference) in own.iter().zip(model.reference(&tokens).unwrap()) {
            assert!(
                (own - reference).abs() < 0.02,
                "{family}: {own} and {reference}"
            );
        }
    }
}

fn job(prompt: &[u32], sampling: Sampling) -> Job {
    Job {
        prompt: prompt.into(),
        max_tokens: 40,
        stops: Vec::new(),
        sampling,
    }
}

/// The reply that one pass for each token gives, with no drafts and nothing shared.
fn plain_reply(network: &Network, job: &Job) -> Vec<u32> {
    let mut sampler = sampling::Sampler::new(job.sampling);
    let mut sequence = Sequence::default();
    let mut unread = job.prompt.clone();
    let mut reply = Vec::new();
    while reply.len() < job.max_tokens {
        unread = vec![sampler.sample(scores_after(network, &mut sequence, &unread), &reply)];
        reply.extend(&unread);
    }
    reply
}

/// How many tokens were cached, and the reply.
fn collect(mut progress: tokio::sync::mpsc::UnboundedReceiver<Progress>) -> (usize, Vec<u32>) {
    let Some(Progress::Began { cached }) = progress.blocking_recv() else {
        panic!("it did not begin");
    };
    let mut reply = Vec::new();
    while let Some(Progress::Token(token)) = progress.blocking_recv() {
        reply.push(token);
    }
    (cached, reply)
}

#[test]
fn drafts_and_shared_passes_change_no_reply() {
    let model = Small::new("qwen3");
    let network = model.network();
    let engine = Engine::start(model.network(), u64::MAX).unwrap();
    let mut jobs = Vec::new();
    for seed in 0..6 {
        let temperature = if seed % 2 == 0 { 0.0 } else { 0.7 };
        let tokens = [prompt(9, 50), prompt(seed, 20 * seed as usize + 1)].concat();
        jobs.push(job(
            &tokens,
            Sampling {
                temperature,
                seed,
                ..Sampling::GREEDY
            },
        ));
    }
    let together: Vec<_> = jobs.iter().map(|job| engine.write(job.clone())).collect();
    for (job, progress) in jobs.iter().zip(together) {
        assert_eq!(collect(progress).1, plain_reply(&network, job));
    }
    for job in &jobs {
        assert_eq!(
            collect(engine.write(job.clone())).1,
            plain_reply(&network, job)
        );
    }
}

#[test]
fn jobs_that_start_together_read_their_common_beginning_once() {
    let engine = Engine::start(Small::new("llama").network(), u64::MAX).unwrap();
    let write = |last| {
        engine.write(job(
            &[prompt(1, 100), vec![last, last]].concat(),
            Sampling::GREEDY,
        ))
    };
    assert_eq!(
        [1, 2, 3].map(write).map(|progress| collect(progress).0),
        [0, 100, 100]
    );
}

#[test]
fn the_next_step_reads_only_what_is_new_although_another_session_came_between() {
    let engine = Engine::start(Small::new("llama").network(), u64::MAX).unwrap();
    let reply = collect(engine.write(job(&prompt(1, 70), Sampling::GREEDY))).1;
    collect(engine.write(job(&prompt(2, 70), Sampling::GREEDY)));
    let next = [prompt(1, 70), reply, prompt(3, 5)].concat();
    assert_eq!(
        collect(engine.write(job(&next, Sampling::GREEDY))).0,
        70 + 39
    );
}

#[test]
fn a_token_beyond_the_weights_fails_only_its_own_job() {
    let engine = Engine::start(Small::new("llama").network(), u64::MAX).unwrap();
    let good = engine.write(job(&[1, 2], Sampling::GREEDY));
    let failure = engine
        .write(job(&[1, 99], Sampling::GREEDY))
        .blocking_recv();
    assert!(matches!(failure, Some(Progress::Failed(_))));
    assert_eq!(collect(good).1.len(), 40);
}

#[test]
fn a_damaged_file_is_refused_or_runs_and_never_panics() {
    let model = Small::new("qwen3");
    let path = model.file();
    let whole = fs::read(&path).unwrap();
    let header = ModelFile::open(&path).unwrap().content.tensor_data_offset as usize;
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for round in 0..400 {
        let mut bytes = whole.clone();
        if round % 10 == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        } else {
            // Half of the damage falls on the metadata, which comes first.
            let reach = [500, header][round % 2];
            bytes[random.usize(..reach)] = random.choice([0, 1, 2, 8, 12, 127, 255]).unwrap();
        }
        fs::write(&path, bytes).unwrap();
        let read = ModelFile::open(&path)
            .and_then(|file| Network::load(&file))
            .and_then(|network| {
                network.read(&mut [Segment {
                    sequence: &mut Sequence::default(),
                    tokens: &[1, 2],
                    scored: 1,
                }])
            });
        refused += usize::from(read.is_err());
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn any_config_is_refused_or_has_a_size() {
    let config = Small::new("llama").config.to_string();
    for text in troupe_mangle::mangled(&[&config], 1000).chain(troupe_mangle::retyped(&config)) {
        if let Ok(config) = SourceConfig::parse(serde_json::from_str(&text).unwrap_or_default()) {
            assert!(
                config.quantized_bytes() <= config.parameters().saturating_mul(2),
                "{text}"
            );
        }
    }
}

#[test]
fn a_missing_tensor_is_named_and_not_made_up() {
    let mut model = Small::new("llama");
    model.weights.remove("lm_head.weight");
    let source = model.folder.path().join("model.safetensors");
    candle_core::safetensors::save(&model.weights, &source).unwrap();
    let config = SourceConfig::parse(model.config).unwrap();
    let error = quantize(&config, &[source], &tempfile::tempfile().unwrap()).unwrap_err();
    assert!(error.to_string().contains("lm_head"));
}

#[test]
fn old_sequences_give_way_when_the_cache_is_full() {
    let engine = Engine::start(Small::new("llama").network(), 0).unwrap();
    let cached = |seed| collect(engine.write(job(&prompt(seed, 50), Sampling::GREEDY))).0;
    assert_eq!([1, 1, 2, 1].map(cached), [0, 49, 0, 0]);
}
