//! Checks a list of tasks, from a file or from the leader.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::{Component, Path, PathBuf},
};
use troupe_config::document::suggestion;
use troupe_core::{
    event::{TaskSpec, TeamStart},
    ids::TaskId,
    policy::Mode,
};
use troupe_workspace::Protection;

pub const MAX_TASKS: usize = 100_000;
const MAX_CANDIDATES: u32 = 8;
/// The last part of the id of the leader's session.
pub const LEADER: &str = "leader";

/// The tasks of earlier rounds that a plan may name.
#[derive(Clone, Debug, Default)]
pub struct Earlier {
    /// These may be waited for.
    pub done: Vec<TaskId>,
    /// The work of these may be taken over.
    pub failed: Vec<TaskId>,
}

#[derive(Debug)]
pub struct PlanFault {
    /// The task's place in the list.
    pub position: usize,
    pub key: &'static str,
    pub message: String,
}

/// Each id, under its loose form.
type Ids = HashMap<String, TaskId>;

pub fn candidate_id(task: &TaskId, number: u32) -> TaskId {
    TaskId::new(format!("{task}#{number}"))
}

/// The member that `name` means, or advice.
pub fn member_named<'a>(team: &'a TeamStart, name: &str) -> Result<&'a str, String> {
    let names = || team.members.keys().map(String::as_str);
    let exact = names().find(|known| *known == name);
    exact
        .or_else(|| names().find(|known| loose(known) == loose(name)))
        .ok_or_else(|| format!("the unknown member `{name}`; {}", suggestion(name, names())))
}

fn loose(name: &str) -> String {
    name.trim().to_lowercase()
}

fn by_loose_name(ids: &[TaskId]) -> Ids {
    ids.iter()
        .map(|id| (loose(id.as_str()), id.clone()))
        .collect()
}

/// Also mends names that differ from the real ones only in spaces or letter case.
pub fn check(tasks: &mut [TaskSpec], team: &TeamStart, earlier: &Earlier) -> Result<(), PlanFault> {
    let mut ids = by_loose_name(&earlier.done);
    let failed = by_loose_name(&earlier.failed);
    let at = |position| {
        move |(key, message)| PlanFault {
            position,
            key,
            message,
        }
    };
    for (position, task) in tasks.iter_mut().enumerate() {
        check_task(task, team, &mut ids).map_err(at(position))?;
    }
    for (position, task) in tasks.iter_mut().enumerate() {
        check_references(task, &ids, &failed).map_err(at(position))?;
    }
    find_cycle(tasks).map_or(Ok(()), Err)
}

/// The error is the key at fault, and what to say.
fn check_task(
    task: &mut TaskSpec,
    team: &TeamStart,
    ids: &mut Ids,
) -> Result<(), (&'static str, String)> {
    task.id = TaskId::new(task.id.as_str().trim());
    let id = task.id.as_str();
    if id.is_empty() || id.chars().count() > 100 || id.contains(char::is_control) {
        return Err((
            "id",
            "a task's `id` must be 1 to 100 characters on one line".into(),
        ));
    }
    if ids.insert(loose(id), task.id.clone()).is_some() {
        return Err((
            "id",
            format!("there is already a task `{id}`; give each its own id"),
        ));
    }
    if task.prompt.trim().is_empty() {
        return Err(("prompt", format!("task `{id}` has an empty prompt")));
    }
    if !task.may_change.is_empty() {
        Protection::new(Some(&task.may_change))
            .map_err(|error| ("may_change", error.to_string()))?;
    }
    let unknown = |key| move |advice| (key, format!("task `{id}` names {advice}"));
    task.member = member_named(team, &task.member)
        .map_err(unknown("member"))?
        .into();
    if let Some(reviewer) = &mut task.review {
        *reviewer = match reviewer.trim() {
            "" => String::new(),
            name => member_named(team, name).map_err(unknown("review"))?.into(),
        };
    }
    if task.tries() > MAX_CANDIDATES {
        let message = format!("task `{id}` may have up to {MAX_CANDIDATES} candidates");
        return Err(("candidates", message));
    }
    let mode = team.members[&task.member].mode;
    if task.tries() > 1 && mode.is_some_and(|mode| mode < Mode::Coding) {
        let message = format!(
            "task `{id}` changes no files, so its candidates cannot be judged; remove `candidates`"
        );
        return Err(("candidates", message));
    }
    Ok(())
}

fn check_references(
    task: &mut TaskSpec,
    ids: &Ids,
    failed: &Ids,
) -> Result<(), (&'static str, String)> {
    let id = &task.id;
    let mut candidates = (1..=task.tries()).map(|number| candidate_id(id, number));
    if task.tries() > 1
        && let Some(taken) = candidates.find(|own| ids.contains_key(&loose(own.as_str())))
    {
        let message =
            format!("`{taken}` names a candidate of task `{id}`; give that task another id");
        return Err(("candidates", message));
    }
    for earlier in &mut task.after {
        let Some(known) = ids.get(&loose(earlier.as_str())) else {
            let advice = suggestion(earlier.as_str(), ids.values().map(TaskId::as_str));
            return Err((
                "after",
                format!("task `{id}` comes after the unknown task `{earlier}`; {advice}"),
            ));
        };
        *earlier = known.clone();
    }
    let mut seen = HashSet::new();
    task.after.retain(|earlier| seen.insert(earlier.clone()));
    if let Some(from) = task
        .from
        .take()
        .filter(|from| !from.as_str().trim().is_empty())
    {
        let Some(known) = failed.get(&loose(from.as_str())) else {
            return Err((
                "from",
                format!("task `{id}` starts from `{from}`, which is no task that has failed"),
            ));
        };
        task.from = Some(known.clone());
    }
    Ok(())
}

/// For each task, the positions of those in the list that it waits for.
fn edges(tasks: &[TaskSpec]) -> Vec<Vec<usize>> {
    let positions: HashMap<&TaskId, usize> = tasks.iter().map(|task| &task.id).zip(0..).collect();
    let earlier = |task: &TaskSpec| {
        task.after
            .iter()
            .filter_map(|id| positions.get(id).copied())
            .collect()
    };
    tasks.iter().map(earlier).collect()
}

/// The positions in an order in which they can run, as near to their own as can be. A cycle is left out.
pub fn running_order(edges: &[Vec<usize>]) -> Vec<usize> {
    let mut waiting: Vec<usize> = edges.iter().map(Vec::len).collect();
    let mut dependants = vec![Vec::new(); edges.len()];
    for (position, earlier) in edges.iter().enumerate() {
        for before in earlier {
            dependants[*before].push(position);
        }
    }
    let mut ready: BTreeSet<usize> = (0..edges.len())
        .filter(|position| waiting[*position] == 0)
        .collect();
    let mut order = Vec::new();
    while let Some(position) = ready.pop_first() {
        order.push(position);
        for &dependant in &dependants[position] {
            waiting[dependant] -= 1;
            if waiting[dependant] == 0 {
                ready.insert(dependant);
            }
        }
    }
    order
}

/// A path that a task names, without the spaces around it and its `.` parts.
pub fn plain_path(typed: &str) -> PathBuf {
    let parts = Path::new(typed.trim()).components();
    parts.filter(|part| *part != Component::CurDir).collect()
}

/// Has each task of a sound plan wait for the last before it that touches one of its files.
pub fn order_by_files(tasks: &mut [TaskSpec]) {
    let mut last: HashMap<PathBuf, TaskId> = HashMap::new();
    for position in running_order(&edges(tasks)) {
        let task = &mut tasks[position];
        for file in &task.touches {
            let path = plain_path(file);
            if path.as_os_str().is_empty() {
                continue;
            }
            if let Some(earlier) = last.insert(path, task.id.clone())
                && earlier != task.id
                && !task.after.contains(&earlier)
            {
                task.after.push(earlier);
            }
        }
    }
}

/// The tasks that can never run wait for each other, or for some that do.
fn find_cycle(tasks: &[TaskSpec]) -> Option<PlanFault> {
    let edges = edges(tasks);
    let mut is_stuck = vec![true; tasks.len()];
    for position in running_order(&edges) {
        is_stuck[position] = false;
    }
    let mut position = is_stuck.iter().position(|is_stuck| *is_stuck)?;
    let mut path = Vec::new();
    let mut visited = HashSet::new();
    while visited.insert(position) {
        path.push(position);
        position = *edges[position].iter().find(|before| is_stuck[**before])?;
    }
    let cycle = path
        .iter()
        .skip_while(|other| **other != position)
        .take(20)
        .chain([&position]);
    let names: Vec<String> = cycle
        .map(|position| format!("`{}`", tasks[*position].id))
        .collect();
    Some(PlanFault {
        position,
        key: "after",
        message: format!(
            "tasks wait for each other in a cycle: {}; remove one from `after`",
            names.join(" → ")
        ),
    })
}
