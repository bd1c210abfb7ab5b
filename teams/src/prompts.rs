//! What members and the leader are told.

use crate::{Board, Task, TaskStatus, feedback, queue::Failure};
use troupe_core::{
    event::{Mail, TeamStart},
    text,
};

/// All the results in one prompt share this much.
const RESULTS_BYTES: usize = 120_000;
/// How many tasks on each side of its own a member is told of.
const PEERS_EACH_SIDE: usize = 10;

/// Whether a list of results names each task's files.
#[derive(Clone, Copy, PartialEq)]
enum Files {
    Named,
    Omitted,
}

fn result(task: &Task, bytes: usize, files: Files) -> String {
    let mut heading = format!("## {}", task.spec.id);
    if task.is_staged {
        heading += " (done, and held until the team's check passes)";
    } else if task.status != TaskStatus::Succeeded {
        heading += &format!(" ({})", task.status);
    }
    let mut paths = task.files.clone();
    let mut result = task.result();
    if let Some(submitted) = &task.progress.submitted {
        paths.extend(task.progress.work.iter().map(|change| change.path.clone()));
        result = &submitted.answer;
    }
    let mut text = format!("{heading}\n{}", text::head_and_tail(result.trim(), bytes));
    if files == Files::Named && !paths.is_empty() {
        text += &format!("\nChanged: {}", feedback::list(&paths));
    }
    if !task.spec.may_change.is_empty() {
        text += &format!(
            "\nIt was allowed to change: {}",
            task.spec.may_change.join(", ")
        );
    }
    text
}

fn results(tasks: &[&Task], bytes: usize, files: Files) -> String {
    let each = (bytes / tasks.len().max(1)).max(100);
    let results: Vec<String> = tasks.iter().map(|task| result(task, each, files)).collect();
    results.join("\n\n")
}

fn all_results(board: &Board) -> String {
    results(&Vec::from_iter(&board.tasks), RESULTS_BYTES, Files::Named)
}

/// The results in task order: the report of a team with no leader.
pub fn plain_report(board: &Board) -> String {
    let tasks: Vec<&Task> = board.tasks.iter().filter(|task| !task.superseded).collect();
    results(&tasks, usize::MAX, Files::Omitted)
}

/// The start of a task's first message. It holds no other task's prompt.
pub fn background(team: &TeamStart, board: &Board, task: &Task) -> String {
    let mut prompt = format!("The team's goal: {}", team.goal.trim());
    let earlier: Vec<&Task> = task
        .spec
        .after
        .iter()
        .filter_map(|id| board.task(id))
        .collect();
    if !earlier.is_empty() {
        prompt += "\n\nResults of earlier tasks:\n\n";
        prompt += &results(&earlier, RESULTS_BYTES, Files::Named);
    }
    prompt
}

/// The other tasks that are still to do, for a member that can write to them.
pub fn peers(board: &Board, task: &Task) -> String {
    let position = board.position_of(&task.spec.id).unwrap_or(0);
    let near = board
        .tasks
        .iter()
        .skip(position.saturating_sub(PEERS_EACH_SIDE));
    let mut peers = Vec::new();
    for other in near.take(2 * PEERS_EACH_SIDE + 1) {
        if !other.is_over() && other.spec.id != task.spec.id {
            peers.push(format!("{} ({})", other.spec.id, other.spec.member));
        }
    }
    if peers.is_empty() {
        return String::new();
    }
    format!(
        "\n\nYou are task {}. Other tasks, each with its member: {}.",
        task.spec.id,
        peers.join(", ")
    )
}

/// What a member that writes is to know of where it works.
pub fn private_copy(team: &TeamStart, task: &Task) -> String {
    let mut text = String::from(
        "\n\nYou work in a private copy of the project. When you answer, your changes are merged with the others'. \
         Files that git ignores are left out, so name a new dependency in the project's manifest",
    );
    if let Some(setup) = &team.setup {
        text += &format!(", from which `{setup}` installs it before each check");
    }
    text += ".";
    if let Some(from) = &task.spec.from {
        text += &format!(
            " It holds the unfinished work of task {from}, with conflict markers where that no longer fits."
        );
    }
    text
}

pub fn own_part(task: &Task, checks: &[String]) -> String {
    let mut text = format!("Your task: {}", task.spec.prompt.trim());
    for check in checks {
        text += &format!("\n\nYour changes land only if this passes: {check}");
    }
    if !task.spec.may_change.is_empty() {
        text += &format!(
            "\n\nOf the existing tests, you may change: {}",
            task.spec.may_change.join(", ")
        );
    }
    text
}

pub fn mail(mail: &Mail) -> String {
    format!("Message from {}: {}", mail.from, mail.text)
}

/// `held_by` is how the team's check fails on the staged work, if that is why the leader is asked.
pub fn replan(board: &Board, held_by: Option<&Failure>) -> String {
    let opening = match held_by {
        Some(failure) => format!(
            "Nothing has landed, since the team's check does not pass yet. New tasks start from the work that is held. {}",
            feedback::describe(failure)
        ),
        None => "Not every task succeeded.".into(),
    };
    format!(
        "{opening}\n\n{}\n\nIf another approach can still reach the whole goal, call `plan` with all the tasks that are \
         still needed. To try a task again, use its id again; `from` hands a failed task's work to a new one. Otherwise \
         say why not, and call nothing.",
        all_results(board)
    )
}

pub fn plan(team: &TeamStart) -> String {
    let mut members = String::new();
    for (name, role) in &team.members {
        let mode = role.mode.map_or("coding", |mode| mode.as_str());
        members += &format!(
            "\n- {name} ({mode}): {}",
            text::one_line(&role.instructions, 300)
        );
    }
    let check = match &team.check {
        Some(check) => format!(" Whether or not you give one, `{check}` must pass too."),
        None => String::new(),
    };
    format!(
        "You lead a team. Its goal: {}\n\nMembers:{members}\n\nRead what you need of the project, then call `plan`. Each task is a fresh \
         session that sees only the goal, its own prompt and the results of its `after`, so make each prompt complete. Tasks run \
         side by side in private copies: keep them few, and apart in the files they change. A task's changes land only if its \
         `check` command passes, also with the existing tests as they were, but for those in its `may_change`.{check}",
        team.goal.trim(),
    )
}

pub fn report(team: &TeamStart, board: &Board) -> String {
    format!(
        "The team's goal: {}\n\nThe tasks have ended:\n\n{}\n\nWrite the final report for the user from these results, calling no tools. \
         Keep their sources, and say plainly what failed or is left.",
        team.goal.trim(),
        all_results(board)
    )
}
