//! What members and the leader are told.

use crate::{Board, Task, TaskStatus, feedback, queue::Failure};
use troupe_core::{
    event::{Mail, TeamStart},
    text,
};

/// All the results in one prompt share this much.
const RESULTS_BYTES: usize = 120_000;
/// All the diffs in one review share this much.
const DIFF_BYTES: usize = 120_000;
/// Of each file in a review, however many there are.
const LEAST_FILE_BYTES: usize = 400;
pub const VERDICT_REMINDER: &str = "Now call `verdict`, once. If you cannot, answer with ACCEPT (and the number of the best, \
     if there are several), or with REJECT and the reason.";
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
    if task.is_applied() {
        heading += " (the user has put its work in all the same)";
    } else if task.is_overruled {
        heading += " (the user has taken its work back)";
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
    let tasks: Vec<&Task> = board.tasks_in_plan().collect();
    results(&tasks, RESULTS_BYTES, Files::Named)
}

fn goal(team: &TeamStart, board: &Board) -> String {
    let mut text = format!("The team's goal: {}", team.goal.trim());
    if let Some(request) = board.follow_ups.last() {
        text += &format!("\n\nThe user has since asked: {}", request.trim());
    }
    text
}

/// The results in task order: the report of a team with no leader.
pub fn plain_report(board: &Board) -> String {
    let tasks: Vec<&Task> = board.tasks_in_plan().collect();
    results(&tasks, usize::MAX, Files::Omitted)
}

/// The start of a task's first message. It holds no other task's prompt.
pub fn background(team: &TeamStart, board: &Board, task: &Task) -> String {
    if team.scripted {
        return "A script has given you one task, and reads your answer.".into();
    }
    let mut prompt = goal(team, board);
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
        if other.is_in_plan() && !other.is_over() && other.spec.id != task.spec.id {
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
    if let Some(schema) = task.schema() {
        text += &format!(
            "\n\nWhen you are done, answer with only JSON that fits this schema: {schema}"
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

pub fn plan_change(request: &str) -> String {
    format!(
        "The user has read your plan, and asks for a change: {request}\n\nNone of it has run. Call `plan` with the whole \
         plan, changed as they ask."
    )
}

pub fn follow_up(team: &TeamStart, board: &Board, request: &str) -> String {
    let undone = if board.is_undone {
        "\n\nThe user has since taken back changes with `undo`, so read the files before you rely on these."
    } else {
        ""
    };
    format!(
        "{}\n\nThe team has finished these tasks, whose ids are taken:\n\n{}{undone}\n\nThe user now asks: {}\n\nPlan \
         only what that needs. If it needs no task, answer it and call nothing.",
        plan(team),
        all_results(board),
        request.trim()
    )
}

/// What a reviewer is told of a task. It holds nothing that the author has said.
pub fn review_brief(team: &TeamStart, board: &Board, task: &Task, checks: &[String]) -> String {
    let mut text = format!(
        "{}\n\nThe task: {}",
        goal(team, board),
        task.spec.prompt.trim()
    );
    for check in checks {
        text +=
            &format!("\n\nThe work lands only if this passes too, so you need not run it: {check}");
    }
    text
}

/// The most that each may have, so that all fit in `total` and the small ones stay whole.
pub fn fair_share(mut sizes: Vec<usize>, mut total: usize) -> usize {
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    while let Some(&smallest) = sizes.last()
        && smallest <= total / sizes.len()
    {
        total -= smallest;
        sizes.pop();
    }
    total.checked_div(sizes.len()).unwrap_or(usize::MAX)
}

/// Cuts the largest files' parts of a diff, so that a generated file cannot push another out of sight.
fn fit_diff(diff: &str, bytes: usize) -> String {
    const FILE_START: &str = "\ndiff --git ";
    let files: Vec<&str> = diff.split(FILE_START).collect();
    let sizes = files.iter().map(|file| file.len()).collect();
    let share = fair_share(sizes, bytes).max(LEAST_FILE_BYTES);
    let cut: Vec<_> = files
        .iter()
        .map(|file| text::head_and_tail(file, share))
        .collect();
    cut.join(FILE_START)
}

pub fn review(brief: &str, diffs: &[String]) -> String {
    let mut text = format!("You review another's work, and change nothing. {brief}");
    for (number, diff) in (1..).zip(diffs) {
        let mut diff = fit_diff(diff, DIFF_BYTES / diffs.len());
        if diff.is_empty() {
            diff = "No file was changed.".into();
        }
        if diffs.len() > 1 {
            text += &format!("\n\nCandidate {number}:\n{diff}");
        } else {
            text += &format!("\n\nThe diff, which the files that you see already hold:\n{diff}");
        }
    }
    text += "\n\nEnd by calling `verdict`. Accept work that does the task and breaks nothing. Reject it only for a real \
             fault, or for tests or checks that it gets around, and say what must change.";
    if diffs.len() > 1 {
        text += " One candidate lands: name the best.";
    }
    text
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
         session that sees only the goal, its own prompt and the results of its `after`, so make each prompt complete. A small job, \
         or one whose parts depend on each other's details, is ONE task. Split only what is large and lies in different files: tasks \
         run side by side in private copies, and those that list the same file in `touches` run in turn. A task's changes land only if \
         its `check` command passes, also with the existing tests as they were, but for those in its `may_change`.{check} Set `review` \
         where a check cannot show that the work is right, and `candidates` for a hard task that a check can judge. The team has {} \
         tokens in all.",
        team.goal.trim(),
        team.budget.tokens,
    )
}

pub fn report(team: &TeamStart, board: &Board) -> String {
    format!(
        "{}\n\nThe tasks have ended:\n\n{}\n\nWrite the final report for the user from these results, calling no tools. \
         Keep their sources, and say plainly what failed or is left.",
        goal(team, board),
        all_results(board)
    )
}
