//! `team run` and `team check`.

use super::{
    Exit,
    args::TeamFlags,
    output::{self, note, table},
    progress::Progress,
};
use crate::views::fit;
use crate::{
    App,
    app::current_dir,
    views::{describe_usage, short, transcript::describe_changes},
};
use anyhow::Result;
use std::{path::Path, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_actors::{Run, RunError};
use troupe_core::{
    event::{Choices, Outcome},
    ids::RunId,
    text::count,
};
use troupe_teams::{Options, Report, TeamFile};
use troupe_workspace::undo::History;

const MOST_ROWS: usize = 40;

pub async fn check(
    app: &App,
    file: &Path,
    goal: Option<String>,
    choices: &Choices,
) -> Result<Exit> {
    let TeamFile { team, tasks } = TeamFile::read(
        file,
        goal.as_deref(),
        &app.config(&current_dir()?, choices).await?,
    )?;
    for (task, path) in tasks
        .iter()
        .flat_map(|task| task.files.iter().map(move |path| (task, path)))
        .filter(|(_, path)| !Path::new(path.trim()).exists())
    {
        note(&format!(
            "Task `{}` attaches {path}, which is not in this directory now.",
            task.id
        ));
    }
    let plan = if team.planned {
        "tasks planned by the leader".into()
    } else {
        count(tasks.len(), "task")
    };
    output::text(&format!(
        "The team is valid: {}, {plan}, up to {} at once.",
        count(team.members.len(), "member"),
        team.max_parallel
    ))
}

pub async fn run(
    app: &App,
    file: &Path,
    goal: Option<String>,
    choices: Choices,
    flags: TeamFlags,
    json: bool,
) -> Result<Exit> {
    let cwd = current_dir()?;
    let config = app.config(&cwd, &choices).await?;
    let team = app.read_team(file, goal.as_deref(), &config, &choices)?;
    let (interrupted, progress) = (output::interruption()?, Progress::start(app, json));
    progress.show_team(&[]);
    let run = app
        .runtime
        .create_run(&cwd, config, progress.audience())
        .await?;
    drive(
        app,
        &run,
        troupe_teams::start(&run, team, options(choices, flags)),
        progress,
        interrupted,
        flags,
        json,
    )
    .await
}

pub async fn resume(
    app: &App,
    id: &RunId,
    choices: Choices,
    flags: TeamFlags,
    json: bool,
) -> Result<Exit> {
    let (interrupted, progress) = (output::interruption()?, Progress::start(app, json));
    let (run, records) = app.open_run(id, &choices, progress.audience()).await?;
    progress.show_team(&records);
    drive(
        app,
        &run,
        troupe_teams::resume(&run, &records, options(choices, flags)),
        progress,
        interrupted,
        flags,
        json,
    )
    .await
}

fn options(choices: Choices, flags: TeamFlags) -> Options {
    Options {
        choices,
        review_plan: flags.review_plan,
        plan_only: flags.plan_only,
    }
}

async fn drive(
    app: &App,
    run: &Arc<Run>,
    team: impl Future<Output = Result<Report, RunError>>,
    mut progress: Progress,
    interrupted: CancellationToken,
    flags: TeamFlags,
    json: bool,
) -> Result<Exit> {
    progress.attend(app, &run.id);
    let _link = crate::app::cancel_with(run, &interrupted);
    let worked = async {
        let _status = match flags.status_port {
            Some(port) => Some(crate::server::serve_status(app, port, run).await?),
            None => None,
        };
        let report = team.await?;
        anyhow::Ok((report, History::of(&run.log.read(&run.id.root(), 0).await?)))
    };
    let (worked, closed) = (worked.await, run.close().await);
    progress.finish().await;
    let (report, history) = worked?;
    closed?;
    if json {
        output::json(&report)
    } else {
        output::text(&report.report)
    }?;
    note(&summary(&report, &history));
    let exit = super::run::conclude(report.id.as_str(), report.status, &report.reason);
    Ok(
        if flags.plan_only && report.status == Outcome::Stopped && !report.tasks.is_empty() {
            Exit::Done
        } else {
            exit
        },
    )
}

pub(crate) fn summary(report: &Report, history: &History) -> String {
    let row = |task: &troupe_teams::TaskReport| {
        let cost = task
            .usage
            .cost
            .map(|cost| format!(", cost {cost:.4}"))
            .unwrap_or_default();
        vec![
            format!("  {}", fit(task.id.as_str(), 30)),
            fit(&task.member, 20),
            task.status.to_string(),
            task.session.to_string(),
            format!("{} tokens{cost}", short(task.usage.tokens())),
        ]
    };
    let mut tasks: Vec<_> = report.tasks.iter().collect();
    if tasks.len() > MOST_ROWS {
        tasks.retain(|task| task.status == troupe_teams::TaskStatus::Failed);
    }
    let rows: Vec<_> = tasks.into_iter().take(MOST_ROWS).map(row).collect();
    let changed = history
        .changes(None)
        .ok()
        .and_then(|changes| describe_changes(&changes))
        .map_or("No files changed.".into(), |entry| entry.text);
    format!(
        "\n{}{changed}\nTeam {} · {} · {}",
        table(&rows),
        report.id,
        count(report.tasks.len(), "task"),
        describe_usage(&report.usage)
    )
}
