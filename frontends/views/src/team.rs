//! How a team ended, in a few lines.

use crate::{describe_usage, fit, short_number, table, transcript::describe_changes};
use troupe::{
    team::{TaskReport, TaskStatus, TeamFile, TeamOutcome},
    text::{count, some_of},
};

/// Of a larger team, only the tasks that failed are listed.
const MOST_ROWS: usize = 40;

/// The most files that a task's row names.
const NAMED_FILES: usize = 2;

/// What the built-in team's work has to pass.
pub fn describe_built_in(file: &TeamFile) -> String {
    match &file.team.check {
        Some(check) => format!("Work lands only if this passes: {check}"),
        None => "No check was given or found, so a reviewer judges each task's work.".into(),
    }
}

/// A row for each task, the files that changed, and the cost.
pub fn summary(TeamOutcome { report, changes }: &TeamOutcome) -> String {
    let mut tasks: Vec<&TaskReport> = report.tasks.iter().collect();
    if tasks.len() > MOST_ROWS {
        tasks.retain(|task| task.status == TaskStatus::Failed);
    }
    tasks.truncate(MOST_ROWS);
    let mut rows = Vec::new();
    for task in &tasks {
        rows.push(row(task));
        rows.extend(task.candidates.iter().map(candidate_row));
    }
    let changed = describe_changes(changes).map_or("No files changed.".into(), |entry| entry.text);
    let mut summary = format!(
        "\n{}{changed}\nTeam {} · {} · {}",
        table(&rows),
        report.id,
        count(report.tasks.len(), "task"),
        describe_usage(&report.usage)
    );
    if tasks
        .iter()
        .any(|task| task.status == TaskStatus::Failed && !task.files.is_empty())
    {
        let id = &report.id;
        summary += &format!(
            "\nRead work that did not land with `troupe diff {id} --task ID`; `troupe apply` merges it in."
        );
    }
    if let Some(setup) = &report.setup {
        let command = fit(setup, 400);
        summary +=
            &format!("\nWhat landed changes what the team's setup installs. Run it now: {command}");
    }
    summary
}

fn row(task: &TaskReport) -> Vec<String> {
    let mut spent = format!("{} tokens", short_number(task.usage.tokens()));
    if let Some(cost) = task.usage.cost {
        spent += &format!(", cost {cost:.4}");
    }
    let mut member = fit(&task.member, 20);
    if let Some(worker) = &task.worker {
        member += &format!(" on {}", fit(worker, 20));
    }
    vec![
        format!("  {}", fit(task.id.as_str(), 30)),
        member,
        task.status.to_string(),
        task.session.to_string(),
        spent,
        details(task).join(" · "),
    ]
}

fn candidate_row(candidate: &TaskReport) -> Vec<String> {
    let mut row = row(candidate);
    row[0].insert_str(0, "  ");
    if candidate.status == TaskStatus::Succeeded {
        // What it used is counted with its task.
        row[2] = "chosen".into();
        row[4].clear();
    }
    row
}

/// Its files, checks and review.
fn details(task: &TaskReport) -> Vec<String> {
    let mut details = Vec::new();
    if !task.files.is_empty() {
        let names: Vec<String> = task
            .files
            .iter()
            .map(|path| fit(&path.to_string(), 40))
            .collect();
        details.push(some_of(&names, NAMED_FILES));
    }
    for check in &task.checks {
        let outcome = if check.passed { "passed" } else { "failed" };
        details.push(format!("{outcome} `{}`", fit(&check.command, 30)));
    }
    if task.checks.is_empty() && !task.files.is_empty() && task.status == TaskStatus::Succeeded {
        details.push("no check".into());
    }
    if let Some(review) = &task.review {
        let verdict = if review.accept {
            "accepted"
        } else {
            "rejected"
        };
        details.push(format!("{verdict} in review"));
    }
    details
}
