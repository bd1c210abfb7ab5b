//! Checks a list of tasks, from a file or from the leader.

use std::collections::{HashMap, HashSet};
use troupe_config::document::suggestion;
use troupe_core::{
    event::{TaskSpec, TeamStart},
    ids::TaskId,
};
use troupe_workspace::Protection;

pub const MAX_TASKS: usize = 100_000;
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
    let names = || team.members.keys().map(String::as_str);
    let exact = names().find(|name| *name == task.member);
    let Some(member) = exact.or_else(|| names().find(|name| loose(name) == loose(&task.member)))
    else {
        let advice = suggestion(&task.member, names());
        return Err((
            "member",
            format!(
                "task `{id}` names the unknown member `{}`; {advice}",
                task.member
            ),
        ));
    };
    task.member = member.into();
    Ok(())
}

fn check_references(
    task: &mut TaskSpec,
    ids: &Ids,
    failed: &Ids,
) -> Result<(), (&'static str, String)> {
    let id = &task.id;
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

/// Takes away the tasks that can run, one by one. Any left over wait for each other.
fn find_cycle(tasks: &[TaskSpec]) -> Option<PlanFault> {
    let positions: HashMap<&TaskId, usize> = tasks.iter().map(|task| &task.id).zip(0..).collect();
    let earlier = |position: usize| {
        tasks[position]
            .after
            .iter()
            .filter_map(|id| positions.get(id).copied())
    };
    let mut waiting = vec![0; tasks.len()];
    let mut dependants = vec![Vec::new(); tasks.len()];
    for (position, count) in waiting.iter_mut().enumerate() {
        for before in earlier(position) {
            dependants[before].push(position);
            *count += 1;
        }
    }
    let mut ready: Vec<usize> = (0..tasks.len())
        .filter(|position| waiting[*position] == 0)
        .collect();
    while let Some(position) = ready.pop() {
        for &dependant in &dependants[position] {
            waiting[dependant] -= 1;
            if waiting[dependant] == 0 {
                ready.push(dependant);
            }
        }
    }
    let mut position = waiting.iter().position(|count| *count > 0)?;
    let mut path = Vec::new();
    let mut visited = HashSet::new();
    while visited.insert(position) {
        path.push(position);
        position = earlier(position).find(|before| waiting[*before] > 0)?;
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
