//! The first start: helps a person to a model, and saves it where only they can read it.

use crate::{
    cli::{ask, output::note},
    usage,
};
use anyhow::Result;
use tokio_util::sync::CancellationToken;
use toml::Value;
use troupe_config::{Dirs, document};

const PROVIDERS: [&str; 4] = ["deepseek", "openai", "anthropic", "openrouter"];
const CHOICES: &str = "No model is set yet. Which one do you want?
  1  DeepSeek      2  OpenAI      3  Anthropic      4  OpenRouter
  5  A server of your own, such as Ollama, vLLM or llama.cpp
  6  The small embedded model: no key, a 270 MB download, and only a demonstration";

pub fn first_start(dirs: &Dirs, interrupted: &CancellationToken) -> Result<()> {
    let given = |typed: Option<String>| {
        typed.ok_or_else(|| {
            usage("no model was set up; `troupe doctor` shows the other ways to set one")
        })
    };
    let needed =
        |question: &str| given(ask::line(question, interrupted).filter(|typed| !typed.is_empty()));
    let choice = given(
        ask::key(CHOICES, "123456", interrupted)
            .filter(char::is_ascii_digit)
            .map(String::from),
    )?
    .parse::<usize>()?;
    let settings: Vec<(Vec<&str>, String)> = match (PROVIDERS.get(choice - 1), choice) {
        (Some(provider), _) => {
            let key = given(
                ask::hidden_line(
                    "Paste your API key and press Enter. It is not shown.",
                    interrupted,
                )
                .filter(|key| !key.is_empty()),
            )?;
            vec![
                (vec!["model", "name"], (*provider).into()),
                (vec!["providers", provider, "api_key"], key),
            ]
        }
        (None, 5) => vec![
            (
                vec!["model", "base_url"],
                needed("Its base URL, such as http://127.0.0.1:11434/v1:")?,
            ),
            (vec!["model", "name"], needed("The model's name:")?),
            (
                vec!["model", "api_key"],
                given(ask::hidden_line(
                    "Its key, or just Enter for none. It is not shown.",
                    interrupted,
                ))?,
            ),
        ],
        (None, _) => vec![(
            vec!["model", "name"],
            "local:HuggingFaceTB/SmolLM2-135M-Instruct".into(),
        )],
    };
    let (path, mut table) = (dirs.model_file(), toml::Table::new());
    settings.into_iter().for_each(|(key, value)| {
        document::merge(&mut table, &document::nested(&key, Value::from(value)))
    });
    troupe_config::write_private(&path, table.to_string().as_bytes())?;
    note(&format!(
        "Saved in {}, which only you can read.",
        path.display()
    ));
    Ok(())
}
