//! `config`, `trust`, `rules`, `plugins`, `doctor` and `init`.

use crate::args::RulesArguments;
use anyhow::{Context, Result};
use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
};
use troupe::approval::{Need, Rule};
use troupe::{Project, Troupe, config::SettingSource, current_dir, event::Choices, text::count};
use troupe_terminal::{
    Exit, ask, interruption,
    output::{self, note},
    usage,
};
use troupe_views::{fit, table};

/// The lines of the starting team that a project's own commands replace.
const NO_SETUP: &str = "# setup = \"make deps\"";
const NO_CHECK: &str = "# check = \"make test\"";

/// Loads this directory's settings, and prints what was ignored in them.
pub async fn load(troupe: &Troupe, choices: Choices) -> Result<Project> {
    let project = troupe.project(current_dir()?, choices).await?;
    for warning in &project.config().warnings {
        note(warning);
    }
    Ok(project)
}

pub async fn config(
    troupe: &Troupe,
    choices: Choices,
    key: Option<&str>,
    json: bool,
) -> Result<Exit> {
    let project = load(troupe, choices).await?;
    let masker = troupe.masker(project.cwd()).await?;
    let mut settings = project.config().origins();
    settings.retain(|setting| setting.key.starts_with(key.unwrap_or_default()));
    if json {
        let line = format!("{}\n", masker.mask(&serde_json::to_string(&settings)?));
        return output::exact(line.as_bytes());
    }
    let row = |setting: &SettingSource| {
        vec![
            format!("{} = {}", setting.key, fit(&setting.value.to_string(), 400)),
            format!("# {}", setting.source),
        ]
    };
    let file = troupe.dirs().settings_file();
    note(&format!("Your own settings go in {}.", file.display()));
    output::text(&masker.mask(&table(&settings.iter().map(row).collect::<Vec<_>>())))
}

pub async fn trust(troupe: &Troupe, mut network: bool, revoke: bool) -> Result<Exit> {
    let project = troupe.project_store(&current_dir()?);
    let files = project.files(troupe.dirs())?;
    if revoke {
        project.set_trust(&[], false)?;
        return output::text("This project's settings are no longer trusted.");
    }
    if files.is_empty() {
        project.set_trust(&[], false)?;
        return output::text(
            "This project has no .troupe/config.toml, .mcp.json or saved tool to trust.",
        );
    }
    let masker = troupe.masker(&project.root).await?;
    for file in &files {
        let path = project.root.join(&file.name);
        note(&format!(
            "── {}\n{}",
            path.display(),
            masker.mask(file.text.trim_end())
        ));
    }
    let has_servers = files.iter().any(|file| file.name == ".mcp.json");
    if ask::is_attended() {
        let interrupted = interruption()?;
        let agrees = |question| ask::key(question, "yn", &interrupted) == Some('y');
        if !agrees(
            "\nThese may widen rights, name a provider and start programs. Trust them? [y/n]",
        ) {
            note("Nothing was trusted.");
            return Ok(Exit::Failed);
        }
        if has_servers && !network {
            network = agrees(
                "Give the servers of .mcp.json the network and a private cache, as `npx -y` and `uvx` need? [y/n]",
            );
        }
    }
    project.set_trust(&files, network)?;
    if has_servers && !network {
        note(
            "The servers of .mcp.json have no network. `troupe trust --network` gives them that and a private cache.",
        );
    }
    output::text("Trusted, for as long as the content stays exactly this.")
}

pub fn rules(troupe: &Troupe, arguments: RulesArguments) -> Result<Exit> {
    let project = troupe.project_store(&current_dir()?);
    if arguments.clear {
        project.set_rules(Vec::new())?;
    }
    if let Some(need) = arguments.allow {
        let mut rules = project.rules()?;
        typed_rule(need, arguments)?.add_to(&mut rules);
        project.set_rules(rules)?;
    }
    let rules = project.rules()?;
    let number = count(rules.len(), "remembered rule");
    note(&format!("{number} for {}.", project.root.display()));
    let rows = rules
        .iter()
        .map(|rule| vec![rule.need.to_string(), rule.to_string()]);
    output::text(&table(&rows.collect::<Vec<_>>()))
}

fn typed_rule(need: Need, arguments: RulesArguments) -> Result<Rule> {
    let mut rule = Rule::new(need, arguments.words, arguments.exact);
    rule.hosts = arguments.host;
    match (need, &rule.words[..]) {
        (Need::Full | Need::Secrets | Need::Save, _) => {
            return Err(usage(format!(
                "`{need}` is asked for each time, and takes no rule"
            )));
        }
        (Need::Read, [path]) => {
            let path = fs::canonicalize(path).map_err(|error| usage(format!("{path}: {error}")))?;
            rule.words = path
                .iter()
                .map(|part| part.to_string_lossy().into_owned())
                .collect();
        }
        (Need::Write, [path]) => {
            rule.words = vec![std::path::absolute(path)?.display().to_string()];
            rule.exact = true;
        }
        (Need::Read | Need::Write, _) => {
            return Err(usage(format!("a rule for `{need}` takes one path")));
        }
        // The command was typed in quotes.
        (_, [command]) => rule.words = command.split_whitespace().map(str::to_owned).collect(),
        _ => {}
    }
    if rule.words.is_empty() {
        return Err(usage(
            "name the command, as in: troupe rules --allow git -- git commit",
        ));
    }
    Ok(rule)
}

pub async fn plugins(troupe: &Troupe, choices: Choices, json: bool) -> Result<Exit> {
    let plugins = load(troupe, choices).await?.plugins().await?;
    if json {
        return output::json(&plugins);
    }
    let rows = plugins.into_iter().map(|plugin| {
        let skipped = if plugin.used { "" } else { "SKIPPED: " };
        let note = format!("{skipped}{}", plugin.note.unwrap_or_default());
        vec![plugin.kind.into(), plugin.name, plugin.origin, note]
    });
    output::text(&table(&rows.collect::<Vec<_>>()))
}

pub async fn doctor(troupe: &Troupe, choices: Choices) -> Result<Exit> {
    let findings = troupe.doctor(&current_dir()?, choices).await?;
    let mut exit = Exit::Done;
    let mut lines = String::new();
    for finding in findings {
        let mut mark = "ok   ";
        if !finding.is_ok {
            mark = "FAULT";
            exit = Exit::Failed;
        }
        lines += &format!("{mark}  {}: {}\n", finding.part, finding.text);
    }
    output::text(&lines)?;
    Ok(exit)
}

pub async fn init(troupe: &Troupe) -> Result<Exit> {
    let commands = troupe.suggested_commands(".").await?;
    let mut team = include_str!("starter-team.toml").to_owned();
    if let Some(check) = commands.check {
        team = team.replace(NO_CHECK, &format!("check = {}", toml::Value::String(check)));
    }
    if let Some(setup) = commands.setup {
        team = team.replace(NO_SETUP, &format!("setup = {}", toml::Value::String(setup)));
    }
    fs::create_dir_all(".troupe").context("cannot make .troupe")?;
    write_new("team.toml", &team)?;
    write_new(".troupe/config.toml", include_str!("starter-settings.toml"))?;
    output::text("Next: troupe team run team.toml --goal \"what you want done\" --review-plan")
}

fn write_new(name: &str, content: &str) -> Result<()> {
    match File::create_new(name).and_then(|mut file| file.write_all(content.as_bytes())) {
        Ok(()) => note(&format!("Wrote {name}.")),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            note(&format!("{name} exists, and was left as it is."));
        }
        Err(error) => return Err(error).context(format!("cannot write {name}")),
    }
    Ok(())
}
