//! `config`, `trust`, `rules`, `plugins` and `init`.

use super::{
    Exit, ask,
    output::{self, note, table},
};
use crate::views::fit;
use crate::{App, app::current_dir};
use anyhow::{Context, Result};
use std::{io::Write, path::Path};
use tokio_util::sync::CancellationToken;
use troupe_config::Project;
use troupe_core::event::Choices;

pub async fn config(app: &App, choices: &Choices, key: Option<&str>, json: bool) -> Result<Exit> {
    let cwd = current_dir()?;
    let (config, masker) = (app.config(&cwd, choices).await?, app.masker(&cwd).await?);
    config.warnings.iter().for_each(|warning| note(warning));
    let mut origins = config.origins();
    origins.retain(|origin| origin.key.starts_with(key.unwrap_or_default()));
    if json {
        return output::exact(
            format!("{}\n", masker.mask(&serde_json::to_string(&origins)?)).as_bytes(),
        );
    }
    let row = |origin: &troupe_config::Origin| {
        vec![
            format!("{} = {}", origin.key, fit(&origin.value.to_string(), 400)),
            format!("# {}", origin.source),
        ]
    };
    note(&format!(
        "Your own settings go in {}.",
        app.dirs.settings_file().display()
    ));
    output::text(&masker.mask(&table(&origins.iter().map(row).collect::<Vec<_>>())))
}

pub async fn trust(app: &App, mut network: bool, revoke: bool) -> Result<Exit> {
    let project = Project::find(&app.dirs, &current_dir()?);
    let (files, masker) = (project.files(&app.dirs)?, app.masker(&project.root).await?);
    if revoke || files.is_empty() {
        project.set_trust(&[], false)?;
        return output::text(if revoke {
            "This project's settings are no longer trusted."
        } else {
            "This project has no .troupe/config.toml or .mcp.json to trust."
        });
    }
    files.iter().for_each(|file| {
        note(&format!(
            "── {}\n{}",
            project.root.join(file.name).display(),
            masker.mask(file.text.trim_end())
        ))
    });
    let has_servers = files.iter().any(|file| file.name == ".mcp.json");
    if ask::is_attended() {
        let interrupted = output::interruption()?;
        let agrees = |question: &str, interrupted: &CancellationToken| {
            ask::key(question, "yn", interrupted) == Some('y')
        };
        if !agrees(
            "\nThese may widen rights, name a provider and start programs. Trust them? [y/n]",
            &interrupted,
        ) {
            note("Nothing was trusted.");
            return Ok(Exit::Failed);
        }
        network = network
            || has_servers
                && agrees(
                    "Give the servers of .mcp.json the network and a private cache, as `npx -y` and `uvx` need? [y/n]",
                    &interrupted,
                );
    }
    project.set_trust(&files, network)?;
    if has_servers && !network {
        note(
            "The servers of .mcp.json have no network. `troupe trust --network` gives them that and a private cache.",
        );
    }
    output::text("Trusted, for as long as the content stays exactly this.")
}

pub fn rules(app: &App, clear: bool) -> Result<Exit> {
    let project = Project::find(&app.dirs, &current_dir()?);
    if clear {
        project.set_rules(Vec::new())?;
    }
    let rows: Vec<_> = project
        .rules()?
        .iter()
        .map(|rule| vec![rule.need.to_string(), rule.to_string()])
        .collect();
    note(&format!(
        "{} for {}.",
        troupe_core::text::count(rows.len(), "remembered rule"),
        project.root.display()
    ));
    output::text(&table(&rows))
}

pub async fn plugins(app: &App, choices: &Choices, json: bool) -> Result<Exit> {
    let cwd = current_dir()?;
    let config = app.config(&cwd, choices).await?;
    config.warnings.iter().for_each(|warning| note(warning));
    let loaded = [
        app.runtime.registry.loaded(),
        troupe_actors::configured_plugins(&config, &cwd),
    ]
    .concat();
    if json {
        output::json(&loaded)
    } else {
        output::text(&table(
            &loaded
                .into_iter()
                .map(|each| vec![each.kind.into(), each.name, each.origin])
                .collect::<Vec<_>>(),
        ))
    }
}

pub fn init() -> Result<Exit> {
    let checks = [
        ("Cargo.toml", "cargo test"),
        ("package.json", "npm test"),
        ("go.mod", "go test ./..."),
        ("pyproject.toml", "python3 -m pytest"),
    ];
    let check = checks
        .iter()
        .find(|(file, _)| Path::new(file).exists())
        .map_or("# check = \"make test\"".into(), |(_, check)| {
            format!("check = \"{check}\"")
        });
    let team = include_str!("starter-team.toml").replace("# check = \"make test\"", &check);
    std::fs::create_dir_all(".troupe").context("cannot make .troupe")?;
    for (name, content) in [
        ("team.toml", team.as_str()),
        (".troupe/config.toml", include_str!("starter-settings.toml")),
    ] {
        match std::fs::File::create_new(name)
            .and_then(|mut file| file.write_all(content.as_bytes()))
        {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                note(&format!("{name} exists, and was left as it is."))
            }
            written => written
                .map(|()| note(&format!("Wrote {name}.")))
                .with_context(|| format!("cannot write {name}"))?,
        }
    }
    output::text("Next: troupe team run team.toml --goal \"what you want done\" --review-plan")
}
