//! How a team ended, in a few lines.

use crate::{describe_usage, fit, short_number, table, transcript::describe_changes};
use troupe::{
    team::{TaskReport, TaskStatus, TeamOutcome},
    text::count,
};

/// Of a larger team, only the tasks that failed are listed.
const MOST_ROWS: usize = 40;

/// A row for each task, the files that changed, and the cost.
pub fn summary(TeamOutcome { report, changes }: &TeamOutcome) -> String {
    let mut tasks: Vec<&TaskReport> = report.tasks.iter().collect();
    if tasks.len() > MOST_ROWS {
        tasks.retain(|task| task.status == TaskStatus::Failed);
    }
    let rows: Vec<_> = tasks.into_iter().take(MOST_ROWS).map(row).collect();
    let changed = describe_changes(changes).map_or("No files changed.".into(), |entry| entry.text);
    let mut summary = format!(
        "\n{}{changed}\nTeam {} · {} · {}",
        table(&rows),
        report.id,
        count(report.tasks.len(), "task"),
        describe_usage(&report.usage)
    );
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
    vec![
        format!("  {}", fit(task.id.as_str(), 30)),
        fit(&task.member, 20),
        task.status.to_string(),
        task.session.to_string(),
        spent,
    ]
}
