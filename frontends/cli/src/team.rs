//! `team run` and `team check`.

use crate::{
    args::{TeamFlags, TeamRunArguments},
    progress::{Progress, conclude},
};
use anyhow::Result;
use std::path::Path;
use troupe::{
    CancellationToken, Team, Troupe, current_dir,
    event::Choices,
    team::{PlanOptions, TeamFile},
    text::count,
};
use troupe_terminal::{
    Exit, interruption,
    output::{self, note},
};

/// Is told of the team once it has started, so that another front end can show it too.
pub type TeamWatcher = Box<dyn FnOnce(&Team) -> Result<()>>;

pub async fn check(
    troupe: &Troupe,
    file: &Path,
    goal: Option<String>,
    choices: Choices,
) -> Result<Exit> {
    let project = troupe.project(current_dir()?, choices).await?;
    let file = project.read_team(file, goal.as_deref()).await?;
    // The file may be checked where no model is set up, as in CI.
    if let Err(fault) = project.check_settings_for(&file) {
        note(&format!("It cannot run with these settings: {fault}"));
    }
    let TeamFile { team, tasks } = file;
    for task in &tasks {
        for path in task
            .files
            .iter()
            .filter(|path| !Path::new(path.trim()).exists())
        {
            let id = &task.id;
            note(&format!(
                "Task `{id}` attaches {path}, which is not in this directory now."
            ));
        }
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
    troupe: &Troupe,
    arguments: TeamRunArguments,
    global: &Choices,
    watcher: Option<TeamWatcher>,
) -> Result<Exit> {
    let options = arguments.flags.options(global);
    let project = troupe.project(current_dir()?, options).await?;
    let goal = arguments.goal.as_deref();
    let mut file = match &arguments.file {
        Some(path) => {
            let mut file = if arguments.remote {
                project.read_remote_team(path, goal).await?
            } else {
                project.read_team(path, goal).await?
            };
            file.team.check = arguments.check.or(file.team.check);
            file
        }
        None => {
            let file = project
                .built_in_team(goal.unwrap_or_default(), arguments.check)
                .await?;
            note(&troupe_views::team::describe_built_in(&file));
            file
        }
    };
    file.team.remote = arguments.remote;
    let plan = plan_options(arguments.team);
    let interrupted = interruption()?;
    let team = project.start_team(file, plan).await?;
    drive(team, plan, watcher, &interrupted, arguments.json.json).await
}

pub fn plan_options(flags: TeamFlags) -> PlanOptions {
    PlanOptions {
        review: flags.review_plan,
        plan_only: flags.plan_only,
    }
}

/// Shows a team at work until it ends or stops, and prints its report.
pub async fn drive(
    team: Team,
    plan: PlanOptions,
    watcher: Option<TeamWatcher>,
    interrupted: &CancellationToken,
    json: bool,
) -> Result<Exit> {
    if let Some(watch) = watcher
        && let Err(error) = watch(&team)
    {
        note(&format!("The team's status cannot be served: {error:#}"));
    }
    let progress = Progress::of_team(&team);
    let outcome = team.wait_or_cancel(interrupted).await;
    let denials = progress.finish().await.denials.finish(|_| None);
    for line in troupe_views::denials::describe_denials(&denials) {
        note(&line);
    }
    let outcome = outcome?;
    let report = &outcome.report;
    if json {
        output::json(report)?;
    } else {
        output::text(&report.report)?;
    }
    note(&troupe_views::team::summary(&outcome));
    let exit = conclude(&report.id, report.status, &report.reason);
    if plan.plan_only && report.waits_with_plan {
        return Ok(Exit::Done);
    }
    Ok(exit)
}
