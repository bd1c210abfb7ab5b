//! `kb`: knowledge bases.

use super::{
    Exit,
    args::Json,
    output::{self, note, table},
};
use crate::views::fit;
use crate::{App, app::current_dir, knowledge::Addition};
use anyhow::Result;
use clap::Subcommand;
use indicatif::{ProgressBar, ProgressStyle};
use std::path::PathBuf;
use troupe_core::{event::Choices, text};

#[derive(Subcommand)]
pub enum Kb {
    /// Index files and folders; adding them again follows their edits and removals
    #[command(
        after_help = "Examples:\n  troupe kb add notes ~/notes papers/\n  troupe run --mode qa --kb notes \"When does the backup run?\""
    )]
    Add {
        name: String,
        /// With none, the base's own sources are read again
        paths: Vec<PathBuf>,
        /// For a new base: a BERT-family model, by hub id or folder
        #[arg(long)]
        model: Option<String>,
    },
    /// Find passages, best first
    Search {
        name: String,
        /// - reads one query a line
        query: String,
        #[arg(long, value_name = "K", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
        top: u16,
        #[command(flatten)]
        json: Json,
    },
    /// List the bases
    List(Json),
    /// Remove a base; its sources stay
    Remove { name: String },
}

pub async fn kb(app: &App, command: Kb, choices: &Choices) -> Result<Exit> {
    match command {
        Kb::Add { name, paths, model } => {
            let (config, bar) = (
                app.config(&current_dir()?, choices).await?,
                ProgressBar::no_length(),
            );
            bar.set_style(ProgressStyle::with_template(
                "Indexing {wide_bar} {bytes}/{total_bytes} {eta}",
            )?);
            let progress = |done, total| {
                bar.set_length(total);
                bar.set_position(done);
                if bar.is_hidden() && done > 0 {
                    note(&format!("Indexed {}%.", done * 100 / total.max(1)));
                }
            };
            let added = app
                .add_to_base(Addition {
                    name: &name,
                    paths,
                    model,
                    config: &config,
                    progress: &progress,
                })
                .await;
            bar.finish_and_clear();
            let (summary, left_out) = added?;
            left_out.iter().for_each(|line| note(line));
            output::text(&summary)
        }
        Kb::Search {
            name,
            query,
            top,
            json,
        } if query == "-" => {
            let mut line = String::new();
            while std::io::stdin().read_line(&mut line)? > 0 {
                search(
                    app,
                    &name,
                    text::without_bom(std::mem::take(&mut line).trim()),
                    top,
                    json.json,
                )
                .await?;
            }
            Ok(Exit::Done)
        }
        Kb::Search {
            name,
            query,
            top,
            json,
        } => search(app, &name, &query, top, json.json).await,
        Kb::List(json) => {
            let (bases, faults) = app.bases()?;
            faults.iter().for_each(|fault| note(fault));
            let row = |base: &crate::knowledge::Base| {
                vec![
                    base.name.clone(),
                    text::count(base.files, "file"),
                    text::count(base.chunks, "chunk"),
                    base.model.clone(),
                ]
            };
            if json.json {
                output::json(&bases)
            } else {
                output::text(&table(&bases.iter().map(row).collect::<Vec<_>>()))
            }
        }
        Kb::Remove { name } => app.remove_base(&name).map(|()| Exit::Done),
    }
}

async fn search(app: &App, name: &str, query: &str, top: u16, json: bool) -> Result<Exit> {
    let hits = app.search_base(name, query, top.into()).await?;
    let shown = hits.iter().map(|hit| {
        format!(
            "{:.2}  {} ({}, chunk {})\n      {}\n",
            hit.similarity,
            hit.title,
            hit.path,
            hit.chunk,
            fit(&hit.text, 300)
        )
    });
    if json {
        output::json(&hits)
    } else {
        output::text(&shown.collect::<String>())
    }
}
