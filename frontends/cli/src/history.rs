//! The commands that read, fork and remove stored runs.

use anyhow::Result;
use jiff::tz::TimeZone;
use std::time::Duration;
use troupe::{
    Troupe,
    event::{Record, is_team, start_of},
    model::request_body,
    store::{RunInfo, StoreError},
    team::Board,
    text::count,
};
use troupe_terminal::{
    Exit,
    output::{self, note},
};
use troupe_views::{
    changes::fork_note, describe_usage, explain, fit, table, trace::Trace, transcript::entry,
};

/// How many of the newest runs a listing looks at for damage. `doctor` looks at all.
const CHECKED_RUNS: usize = 200;

pub async fn sessions(troupe: &Troupe, json: bool) -> Result<Exit> {
    let runs = troupe.checked_runs(CHECKED_RUNS).await?;
    for fault in runs.iter().flat_map(|run| &run.fault) {
        note(fault);
    }
    if json {
        return output::json(&runs);
    }
    if runs.is_empty() {
        note("There are no runs yet; start one with `troupe run PROMPT`.");
    }
    print_runs(&runs)
}

fn print_runs(runs: &[RunInfo]) -> Result<Exit> {
    let zone = TimeZone::system();
    let row = |run: &RunInfo| {
        let created = run.created.to_zoned_datetime(zone.clone());
        vec![
            run.id.to_string(),
            created.strftime("%Y-%m-%d %H:%M").to_string(),
            run.kind.to_string(),
            match run.fault {
                Some(_) => "damaged".into(),
                None => run.status.to_string(),
            },
            fit(&run.title, 44),
            run.cwd.display().to_string(),
        ]
    };
    output::text(&table(&runs.iter().map(row).collect::<Vec<_>>()))
}

fn print(records: &[Record], json: bool) -> Result<Exit> {
    if !json {
        let entries = records.iter().filter_map(|record| entry(&record.event));
        return output::text(&entries.map(|entry| entry.plain()).collect::<String>());
    }
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record)?;
        lines.push(b'\n');
    }
    output::exact(&lines)
}

/// Prints a session's events. What can be read of a damaged run is printed before the damage is reported.
pub async fn log(troupe: &Troupe, typed: &str, follow: bool, json: bool) -> Result<Exit> {
    let session = troupe.resolve(typed).await?;
    if !follow {
        let reading = troupe.read(&session).await?;
        print(&reading.records, json)?;
        reading.whole()?;
        return Ok(Exit::Done);
    }
    let mut follower = troupe.follow(&session);
    let mut next = 0;
    while !follower.is_at_end() {
        let reading = follower.read(next).await?;
        print(&reading.records, json)?;
        next += reading.whole()?.len() as u64;
    }
    if next == 0 {
        return Err(StoreError::NotFound(typed.into()).into());
    }
    Ok(Exit::Done)
}

pub async fn replay(troupe: &Troupe, typed: &str, number: u32) -> Result<Exit> {
    let session = troupe.resolve(typed).await?;
    let mut body = request_body(&troupe.replay(&session, number).await?);
    body.push(b'\n');
    output::exact(&body)
}

pub async fn explain(troupe: &Troupe, typed: &str, tools: bool, json: bool) -> Result<Exit> {
    let reading = troupe.read(&troupe.resolve(typed).await?).await?;
    print_explanation(troupe, &reading.records, tools, json)?;
    reading.whole()?;
    Ok(Exit::Done)
}

fn print_explanation(troupe: &Troupe, records: &[Record], tools: bool, json: bool) -> Result<Exit> {
    if is_team(records) && !json {
        let mut text =
            String::from("A team makes no requests itself. Explain one of its sessions:\n");
        for task in Board::of(records).task_reports() {
            text += &format!(
                "{}  {}: {}\n",
                task.session,
                task.id,
                describe_usage(&task.usage)
            );
        }
        return output::text(&text);
    }
    let mut trace = Trace::of(records);
    if tools {
        trace.add_similarities(troupe.tool_similarities(records));
    }
    if json {
        return output::json(&trace.requests);
    }
    output::text(&explain::render(&trace, tools))
}

pub async fn fork(troupe: &Troupe, typed: &str, turn: Option<u32>) -> Result<Exit> {
    let source = troupe.resolve(typed).await?;
    let forked = troupe.fork(&source, turn).await?;
    if let Some(line) = fork_note(&forked) {
        note(&line);
    }
    output::text(forked.id.as_str())
}

pub async fn search(troupe: &Troupe, text: &str, limit: usize, json: bool) -> Result<Exit> {
    let hits = troupe.search(text, limit).await?;
    if hits.len() == limit {
        note(&format!(
            "These are the first {limit} hits; --limit shows more."
        ));
    }
    if json {
        return output::json(&hits);
    }
    let lines = hits
        .iter()
        .map(|hit| format!("{} #{}  {}\n", hit.session, hit.seq, hit.snippet));
    output::text(&lines.collect::<String>())
}

pub async fn export_atif(troupe: &Troupe, typed: &str) -> Result<Exit> {
    output::json(&troupe.trajectory(&troupe.resolve(typed).await?).await?)
}

pub async fn export(troupe: &Troupe, typed: &str, json: bool) -> Result<Exit> {
    let reading = troupe.export(&troupe.resolve(typed).await?).await?;
    if json {
        print(&reading.records, true)?;
    } else {
        print_markdown(&reading.records)?;
    }
    reading.whole()?;
    Ok(Exit::Done)
}

fn print_markdown(records: &[Record]) -> Result<Exit> {
    let mut markdown = String::new();
    for session in records.chunk_by(|a, b| a.session == b.session) {
        if let Some(start) = start_of(session) {
            let id = &session[0].session;
            markdown += &format!(
                "# {}\n\nSession `{id}`, in `{}`\n\n",
                start.title,
                start.cwd.display()
            );
        }
        for entry in session.iter().filter_map(|record| entry(&record.event)) {
            markdown += &entry.markdown();
        }
    }
    output::text(&markdown)
}

pub async fn delete(troupe: &Troupe, typed: &str) -> Result<Exit> {
    let run = troupe.resolve_run(typed).await?;
    troupe.delete(&run).await?;
    note(&format!("Deleted {run}."));
    Ok(Exit::Done)
}

pub async fn prune(
    troupe: &Troupe,
    age: Duration,
    is_dry_run: bool,
    choices: troupe::event::Choices,
) -> Result<Exit> {
    let pruned = troupe.prune(age, is_dry_run).await?;
    print_runs(&pruned.removed)?;
    for (run, why) in &pruned.kept {
        note(&format!("Kept {}: {why}", run.id));
    }
    let verb = if is_dry_run {
        "Would remove"
    } else {
        "Removed"
    };
    note(&format!("{verb} {}.", count(pruned.removed.len(), "run")));
    // Broken settings keep nobody from pruning their runs.
    let project = match troupe.project(troupe::current_dir()?, choices).await {
        Ok(project) => project,
        Err(fault) => {
            note(&format!("No workers' store was pruned: {fault}"));
            return Ok(Exit::Done);
        }
    };
    if let Some(teams) = project.prune_shared_store(is_dry_run).await? {
        note(&format!(
            "{verb} {} from the workers' store.",
            count(teams, "finished team")
        ));
    }
    Ok(Exit::Done)
}
