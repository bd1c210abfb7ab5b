//! The commands that read, fork, undo and delete stored runs.

use super::{
    Exit,
    output::{self, note, table},
    run::root,
    usage,
};
use crate::views::fit;
use crate::{
    App, app,
    views::{self, changes, transcript::entry},
};
use anyhow::Result;
use std::time::Duration;
use troupe_actors::{Audience, Brief, Part};
use troupe_core::{
    event::{Choices, Event, Record},
    ports::StoreError,
    text::count,
};

pub fn sessions(app: &App, json: bool) -> Result<Exit> {
    let runs = app.store.list()?;
    runs.iter()
        .filter_map(|run| run.fault.as_deref())
        .for_each(note);
    if json {
        return output::json(&runs);
    }
    if runs.is_empty() {
        note("There are no runs yet; start one with `troupe run PROMPT`.");
    }
    let zone = jiff::tz::TimeZone::system();
    let row = |run: &troupe_store::RunInfo| {
        let when = run
            .created
            .to_zoned_datetime(zone.clone())
            .strftime("%Y-%m-%d %H:%M")
            .to_string();
        vec![
            run.id.to_string(),
            when,
            run.kind.to_string(),
            run.status.to_string(),
            fit(&run.title, 44),
            run.cwd.display().to_string(),
        ]
    };
    output::text(&table(&runs.iter().map(row).collect::<Vec<_>>()))
}

fn print(records: &[Record], json: bool) -> Result<Exit> {
    if !json {
        return output::text(
            &records
                .iter()
                .filter_map(|record| entry(&record.event))
                .map(|entry| entry.plain())
                .collect::<String>(),
        );
    }
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record)?;
        lines.push(b'\n');
    }
    output::exact(&lines)
}

/// What can be read of a damaged run is printed before the damage is reported.
pub async fn log(app: &App, typed: &str, follow: bool, json: bool) -> Result<Exit> {
    let (session, mut next) = (app.resolve(typed).await?, 0);
    loop {
        let live = follow && app.store.is_live(&session.run());
        let reading = app
            .store
            .follow(
                &session,
                next,
                Duration::from_secs(if live { 5 } else { 0 }),
            )
            .await?;
        print(&reading.records, json)?;
        next += reading.records.len() as u64;
        if reading.whole()?.is_empty() && live {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if !live {
            anyhow::ensure!(next > 0, StoreError::NotFound(typed.into()));
            return Ok(Exit::Done);
        }
    }
}

pub async fn replay(app: &App, typed: &str, number: u32) -> Result<Exit> {
    let records = app.records(&app.resolve(typed).await?).await?;
    let made = || {
        count(
            records
                .iter()
                .filter(|record| matches!(record.event, Event::Request(_)))
                .count(),
            "request",
        )
    };
    let request = troupe_core::session::replay(&records, number).ok_or_else(|| {
        usage(format!(
            "there is no request {number}: the session made {}",
            made()
        ))
    })?;
    output::exact(&[troupe_model::encode(&request), b"\n".to_vec()].concat())
}

pub async fn fork(app: &App, typed: &str, turn: Option<u32>) -> Result<Exit> {
    output::text(app.fork(&app.resolve(typed).await?, turn).await?.as_str())
}

pub async fn search(app: &App, text: &str, limit: usize, json: bool) -> Result<Exit> {
    let found = app.runtime.store()?.search(text, limit).await?;
    if found.len() == limit {
        note(&format!(
            "These are the first {limit} hits; --limit shows more."
        ));
    }
    if json {
        output::json(&found)
    } else {
        output::text(
            &found
                .iter()
                .map(|hit| format!("{} #{}  {}\n", hit.session, hit.seq, hit.snippet))
                .collect::<String>(),
        )
    }
}

pub async fn diff(app: &App, typed: &str, turn: Option<u32>) -> Result<Exit> {
    let (changes, diff) = changes::diff(app, &root(app, typed).await?, turn).await?;
    changes.skipped.iter().for_each(|skipped| {
        note(&format!(
            "{} changed too, but no copy was kept: {}",
            skipped.path, skipped.reason
        ))
    });
    if diff.is_empty() && changes.skipped.is_empty() {
        note("No files were changed.");
    }
    output::exact(&diff)
}

pub async fn undo(app: &App, typed: &str, turn: Option<u32>, choices: Choices) -> Result<Exit> {
    let (run, records) = app
        .open_run(&root(app, typed).await?, &choices, Audience::default())
        .await?;
    let session = run
        .session_from(
            Brief::new(run.id.root(), Part::Root, "", Choices::default()),
            records,
        )
        .await?;
    let (report, closed) = (
        troupe_actors::undo::undo(&session, turn).await,
        app::close(&session).await,
    );
    let report = report?;
    closed?;
    output::text(&changes::describe_undo(&report))?;
    report.skipped.iter().for_each(|skipped| {
        note(&format!(
            "{} cannot be restored, since no copy was kept: {}",
            skipped.path, skipped.reason
        ))
    });
    report.kept.iter().for_each(|path| {
        note(&format!(
            "troupe: {path} has changed since, and was left as it is"
        ))
    });
    let in_vain = report.undo.files.is_empty() && !report.skipped.is_empty();
    Ok(if report.kept.is_empty() && !in_vain {
        Exit::Done
    } else {
        Exit::Failed
    })
}

/// A root is exported with all its children.
pub async fn export(app: &App, typed: &str, json: bool) -> Result<Exit> {
    let session = app.resolve(typed).await?;
    let records = if session.is_root() {
        app.store.read_all(&session.run()).await?.whole()?
    } else {
        app.records(&session).await?
    };
    if json {
        return print(&records, true);
    }
    let section = |records: &[Record]| {
        let title = views::start_of(records).map(|start| {
            format!(
                "# {}\n\nSession `{}`, in `{}`\n\n",
                start.title,
                records[0].session,
                start.cwd.display()
            )
        });
        title
            .into_iter()
            .chain(
                records
                    .iter()
                    .filter_map(|record| entry(&record.event))
                    .map(|entry| entry.markdown()),
            )
            .collect::<String>()
    };
    output::text(
        &records
            .chunk_by(|a, b| a.session == b.session)
            .map(section)
            .collect::<String>(),
    )
}

pub async fn delete(app: &App, typed: &str) -> Result<Exit> {
    let run = root(app, typed).await?;
    let cwd = app
        .store
        .info(&run)
        .map(|info| info.cwd)
        .unwrap_or_default();
    app.store.delete(&run)?;
    app.workspace(&cwd).await?.forget(&run);
    note(&format!("Deleted {run}."));
    Ok(Exit::Done)
}
