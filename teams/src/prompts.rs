//! What members and the leader are told.

use crate::{Board, Task, TaskStatus};
use std::fmt::Write;
use troupe_core::{
    event::{Mail, TeamStart},
    text,
};

/// All the results in one prompt share this much.
const RESULTS_BYTES: usize = 120_000;

fn results<'a>(tasks: impl ExactSizeIterator<Item = &'a Task>, bytes: usize) -> String {
    let each = (bytes / tasks.len().max(1)).max(100);
    let status = |task: &Task| {
        if task.status == TaskStatus::Succeeded {
            String::new()
        } else {
            format!(" ({})", task.status)
        }
    };
    tasks
        .map(|task| {
            format!(
                "## {}{}\n{}",
                task.spec.id,
                status(task),
                text::head_and_tail(task.result().trim(), each)
            )
        })
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// The results in task order: the report of a team with no leader.
pub fn plain_report(board: &Board) -> String {
    results(
        board
            .tasks
            .iter()
            .filter(|task| !task.superseded)
            .collect::<Vec<_>>()
            .into_iter(),
        usize::MAX,
    )
}

/// A task's first message, but for its attached files. It holds no other task's prompt.
pub fn task(team: &TeamStart, board: &Board, task: &Task) -> String {
    let mut prompt = format!("The team's goal: {}", team.goal.trim());
    let earlier: Vec<&Task> = task
        .spec
        .after
        .iter()
        .filter_map(|id| board.task(id))
        .collect();
    if !earlier.is_empty() {
        write!(
            prompt,
            "\n\nResults of earlier tasks:\n\n{}",
            results(earlier.into_iter(), RESULTS_BYTES)
        )
        .ok();
    }
    prompt
}

pub fn own_part(prompt: &str, checks: &[String]) -> String {
    let check: String = checks
        .iter()
        .map(|check| format!("\n\nYour changes land only if this passes: {check}"))
        .collect();
    format!("Your task: {}{check}", prompt.trim())
}

pub fn mail(mail: &Mail) -> String {
    format!("Message from {}: {}", mail.from, mail.text)
}

pub fn plan(team: &TeamStart, board: &Board) -> String {
    if board.rounds > 0 {
        return format!(
            "Not every task succeeded.\n\n{}\n\nIf another approach can still reach the goal, call `plan` with only the further tasks. \
             To try a task again, use its id again. Otherwise say why not, and call nothing.",
            results(board.tasks.iter(), RESULTS_BYTES)
        );
    }
    let member = |(name, role): (&String, &troupe_core::event::Role)| {
        format!(
            "\n- {name} ({}): {}",
            role.mode.map_or("coding", |mode| mode.as_str()),
            text::one_line(&role.instructions, 300)
        )
    };
    let check = team
        .check
        .as_ref()
        .map(|check| format!(" Whether or not you give one, `{check}` must pass too."))
        .unwrap_or_default();
    format!(
        "You lead a team. Its goal: {}\n\nMembers:{}\n\nRead what you need of the project, then call `plan`. Each task is a fresh \
         session that sees only the goal, its own prompt and the results of its `after`, so make each prompt complete. Tasks run \
         side by side in private copies: keep them few, and apart in the files they change. A task's changes land only if its \
         `check` command passes.{check}",
        team.goal.trim(),
        team.members.iter().map(member).collect::<String>()
    )
}

pub fn report(team: &TeamStart, board: &Board) -> String {
    format!(
        "The team's goal: {}\n\nThe tasks have ended:\n\n{}\n\nWrite the final report for the user from these results, calling no tools. \
         Keep their sources, and say plainly what failed or is left.",
        team.goal.trim(),
        results(board.tasks.iter(), RESULTS_BYTES)
    )
}
