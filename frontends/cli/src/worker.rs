//! `worker`.

use crate::args::WorkerArguments;
use anyhow::Result;
use troupe::{Troupe, WorkerEvent, current_dir, event::Choices, text::count};
use troupe_terminal::{Exit, interruption, output::note};

fn describe(event: WorkerEvent) -> String {
    match event {
        WorkerEvent::Ready { name, queue, slots } => format!(
            "Worker `{name}` takes jobs from the queue `{queue}`, up to {} at once. Ctrl-C stops it.",
            count(slots, "job")
        ),
        WorkerEvent::Took { job } => format!("{job}: taken"),
        WorkerEvent::Finished { job } => format!("{job}: finished"),
        WorkerEvent::Left { job, cause } => format!("{job}: left, since {cause}"),
        WorkerEvent::Trouble(news) => news,
    }
}

pub async fn run(troupe: &Troupe, arguments: WorkerArguments, global: Choices) -> Result<Exit> {
    let choices = Choices {
        model: arguments.model,
        approval: arguments.approval,
        sandbox: arguments.sandbox,
        ..global
    };
    let project = troupe.project(current_dir()?, choices).await?;
    project
        .work(interruption()?, |event| note(&describe(event)))
        .await?;
    Ok(Exit::Done)
}
