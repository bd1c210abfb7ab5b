//! The first start: helps a person to a model, and saves it where only they can read it.

use anyhow::Result;
use toml::{Table, Value};
use troupe::{
    CancellationToken, EMBEDDED_MODEL,
    config::{Dirs, document, write_private},
    text::one_line,
};
use troupe_terminal::{ask, output::note, usage};

const CHOICES: &str = "No model is set yet. Which one do you want?
  1  DeepSeek      2  OpenAI      3  Anthropic      4  OpenRouter
  5  A server of your own, such as vLLM or llama.cpp
  6  SmolLM3-3B, embedded: no key, a 6 GB download and 3 GB of memory. It can fix small bugs";
/// For the models of a running Ollama. `n` is what Escape gives.
const OLLAMA_KEYS: &str = "abcdefghijklm";

/// Asks which model to use, and saves the answer.
pub fn first_start(
    dirs: &Dirs,
    ollama_models: &[String],
    interrupted: &CancellationToken,
) -> Result<()> {
    let Some(settings) = ask_for_model(ollama_models, interrupted) else {
        return Err(usage(
            "no model was set up; `troupe doctor` shows the other ways to set one",
        ));
    };
    let path = dirs.model_file();
    write_private(&path, settings.to_string().as_bytes())?;
    note(&format!(
        "Saved in {}, which only you can read.",
        path.display()
    ));
    Ok(())
}

/// The settings for the model that the person picks. `None` if they give up.
fn ask_for_model(ollama_models: &[String], interrupted: &CancellationToken) -> Option<Table> {
    let mut question = CHOICES.to_owned();
    let mut keys = "123456".to_owned();
    if !ollama_models.is_empty() {
        question += "\nOllama is running, and has:";
    }
    for (key, name) in OLLAMA_KEYS.chars().zip(ollama_models) {
        question += &format!("\n  {key}  {}", one_line(name, 70));
        keys.push(key);
    }
    let named = |name: &str| document::nested(&["model", "name"], Value::from(name));
    match ask::key(&question, &keys, interrupted)? {
        '1' => ask_for_provider("deepseek", interrupted),
        '2' => ask_for_provider("openai", interrupted),
        '3' => ask_for_provider("anthropic", interrupted),
        '4' => ask_for_provider("openrouter", interrupted),
        '5' => ask_for_own_server(interrupted),
        '6' => Some(named(EMBEDDED_MODEL)),
        key => Some(named(ollama_models.get(OLLAMA_KEYS.find(key)?)?)),
    }
}

fn ask_for_provider(provider: &str, interrupted: &CancellationToken) -> Option<Table> {
    let question = "Paste your API key and press Enter. It is not shown.";
    let key = ask::hidden_line(question, interrupted)?;
    if key.is_empty() {
        return None;
    }
    let mut settings = Table::new();
    set(&mut settings, &["model", "name"], provider);
    set(&mut settings, &["providers", provider, "api_key"], &key);
    Some(settings)
}

fn ask_for_own_server(interrupted: &CancellationToken) -> Option<Table> {
    let required =
        |question: &str| ask::line(question, interrupted).filter(|typed| !typed.is_empty());
    let base_url = required("Its base URL, such as http://127.0.0.1:8080/v1:")?;
    let name = required("The model's name:")?;
    let question = "Its key, or just Enter for none. It is not shown.";
    let key = ask::hidden_line(question, interrupted)?;
    let mut settings = Table::new();
    set(&mut settings, &["model", "base_url"], &base_url);
    set(&mut settings, &["model", "name"], &name);
    set(&mut settings, &["model", "api_key"], &key);
    Some(settings)
}

fn set(settings: &mut Table, path: &[&str], value: &str) {
    document::merge(settings, &document::nested(path, Value::from(value)));
}
