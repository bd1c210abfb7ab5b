//! Runs a team from Rust, on the model in your settings, and prints each task as it starts and ends.
//!
//!     cd examples/sample && cargo run --no-default-features --example team -- ../teams/tour.toml

use anyhow::Context;
use std::{io::Write, path::Path};
use troupe::{Options, Project, Troupe, event::Event, team::PlanOptions};

fn main() -> anyhow::Result<()> {
    troupe::run_helper_if_asked();
    let file = std::env::args_os().nth(1).context("name a team file")?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let troupe = Troupe::builder().build()?;
        let project = troupe.project(".", Options::new()).await?;
        run_team(&project, file.as_ref(), &mut std::io::stdout()).await
    })
}

pub async fn run_team(project: &Project, file: &Path, out: &mut impl Write) -> anyhow::Result<()> {
    let file = project.read_team(file, None).await?;
    let team = project.start_team(file, PlanOptions::default()).await?;

    // The stream ends when the team does.
    let mut events = team.events();
    while let Some(record) = events.next().await {
        match &record?.event {
            Event::TaskRunning(running) => writeln!(out, "{} started", running.task)?,
            Event::TaskSucceeded(end) => writeln!(out, "{} succeeded", end.task)?,
            Event::TaskFailed(end) => writeln!(out, "{} failed: {}", end.task, end.result)?,
            _ => {}
        }
    }

    let outcome = team.wait().await?;
    writeln!(out, "\n{}", outcome.report.report)?;
    Ok(())
}
