//! `kb`: knowledge bases.

use crate::args::Json;
use anyhow::Result;
use clap::Subcommand;
use indicatif::{ProgressBar, ProgressStyle};
use std::path::PathBuf;
use troupe::{
    Project, Troupe, current_dir,
    event::Choices,
    knowledge::{Addition, BaseSummary},
    text,
};
use troupe_terminal::{
    Exit,
    output::{self, note},
};
use troupe_views::{
    fit,
    knowledge::{describe_indexing, describe_left_out},
    table,
};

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

pub async fn kb(troupe: &Troupe, command: Kb, choices: Choices) -> Result<Exit> {
    match command {
        Kb::Add { name, paths, model } => {
            let project = troupe.project(current_dir()?, choices).await?;
            add(&project, &name, paths, model).await
        }
        Kb::Search {
            name,
            query,
            top,
            json,
        } if query == "-" => search_each_line(troupe, &name, top, json.json).await,
        Kb::Search {
            name,
            query,
            top,
            json,
        } => search(troupe, &name, &query, top, json.json).await,
        Kb::List(json) => list(troupe, json.json).await,
        Kb::Remove { name } => {
            troupe.remove_knowledge_base(&name).await?;
            Ok(Exit::Done)
        }
    }
}

async fn add(
    project: &Project,
    base: &str,
    paths: Vec<PathBuf>,
    model: Option<String>,
) -> Result<Exit> {
    let style = ProgressStyle::with_template("Indexing {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::no_length().with_style(style);
    let progress = |done, total| {
        bar.set_length(total);
        bar.set_position(done);
        if bar.is_hidden() && done > 0 {
            note(&format!("Indexed {}%.", done * 100 / total.max(1)));
        }
    };
    let addition = Addition {
        base,
        paths,
        model,
        progress: &progress,
    };
    let report = project.add_to_knowledge_base(addition).await;
    bar.finish_and_clear();
    let report = report?;
    for line in describe_left_out(&report) {
        note(&line);
    }
    output::text(&describe_indexing(base, &report))
}

async fn list(troupe: &Troupe, json: bool) -> Result<Exit> {
    let list = troupe.knowledge_bases().await?;
    for fault in &list.faults {
        note(fault);
    }
    if json {
        return output::json(&list.bases);
    }
    let row = |base: &BaseSummary| {
        vec![
            base.name.clone(),
            text::count(base.files, "file"),
            text::count(base.chunks, "chunk"),
            base.model.clone(),
        ]
    };
    output::text(&table(&list.bases.iter().map(row).collect::<Vec<_>>()))
}

/// Takes each line of standard input as a query.
async fn search_each_line(troupe: &Troupe, name: &str, top: u16, json: bool) -> Result<Exit> {
    let mut line = String::new();
    while std::io::stdin().read_line(&mut line)? > 0 {
        let query = text::without_bom(line.trim());
        search(troupe, name, query, top, json).await?;
        line.clear();
    }
    Ok(Exit::Done)
}

async fn search(troupe: &Troupe, name: &str, query: &str, top: u16, json: bool) -> Result<Exit> {
    let hits = troupe.search_knowledge(name, query, top.into()).await?;
    if json {
        return output::json(&hits);
    }
    let shown = hits.iter().map(|hit| {
        format!(
            "{:.2}  {} ({}, chunk {})\n      {}\n",
            hit.similarity,
            hit.source(),
            hit.path,
            hit.chunk,
            fit(&hit.text, 300)
        )
    });
    output::text(&shown.collect::<String>())
}
