//! Checks a list of tasks, from a file or from the leader.

use std::collections::{HashMap, HashSet};
use troupe_config::document::suggestion;
use troupe_core::{
    event::{TaskSpec, TeamStart},
    ids::TaskId,
};

pub const MAX_TASKS: usize = 100_000;
pub const LEADER: &str = "leader";

/// The task's position, the key at fault, and what to say.
pub type PlanFault = (usize, &'static str, String);

/// Also mends names that differ from the real ones only in spaces or letter case. `done` may be waited for too.
pub fn check(tasks: &mut [TaskSpec], team: &TeamStart, done: &[TaskId]) -> Result<(), PlanFault> {
    let loose = |name: &str| name.trim().to_lowercase();
    let mut ids: HashMap<String, TaskId> = done
        .iter()
        .map(|id| (loose(id.as_str()), id.clone()))
        .collect();
    for (n, task) in tasks.iter_mut().enumerate() {
        task.id = TaskId::new(task.id.as_str().trim());
        let id = &task.id;
        if id.as_str().is_empty()
            || id.as_str().chars().count() > 100
            || id.as_str().contains(char::is_control)
        {
            return Err((
                n,
                "id",
                "a task's `id` must be 1 to 100 characters on one line".into(),
            ));
        }
        if ids.insert(loose(id.as_str()), id.clone()).is_some() {
            return Err((
                n,
                "id",
                format!("there is already a task `{id}`; give each its own id"),
            ));
        }
        if task.prompt.trim().is_empty() {
            return Err((n, "prompt", format!("task `{id}` has an empty prompt")));
        }
        let names = || team.members.keys().map(String::as_str);
        let member = names()
            .find(|name| *name == task.member)
            .or_else(|| names().find(|name| loose(name) == loose(&task.member)));
        let unknown = || {
            (
                n,
                "member",
                format!(
                    "task `{id}` names the unknown member `{}`; {}",
                    task.member,
                    suggestion(&task.member, names())
                ),
            )
        };
        task.member = member.ok_or_else(unknown)?.into();
    }
    for (n, task) in tasks.iter_mut().enumerate() {
        for earlier in &mut task.after {
            let unknown = || {
                format!(
                    "task `{}` comes after the unknown task `{earlier}`; {}",
                    task.id,
                    suggestion(earlier.as_str(), ids.values().map(TaskId::as_str))
                )
            };
            *earlier = ids
                .get(&loose(earlier.as_str()))
                .ok_or_else(|| (n, "after", unknown()))?
                .clone();
        }
        let mut seen = HashSet::new();
        task.after.retain(|earlier| seen.insert(earlier.clone()));
    }
    find_cycle(tasks).map_or(Ok(()), Err)
}

/// Takes away the tasks that can run, one by one. Any left over wait for each other.
fn find_cycle(tasks: &[TaskSpec]) -> Option<PlanFault> {
    let position: HashMap<&TaskId, usize> = tasks
        .iter()
        .enumerate()
        .map(|(n, task)| (&task.id, n))
        .collect();
    let earlier = |n: usize| {
        tasks[n]
            .after
            .iter()
            .filter_map(|id| position.get(id).copied())
    };
    let mut waiting: Vec<usize> = (0..tasks.len()).map(|n| earlier(n).count()).collect();
    let mut dependants = vec![Vec::new(); tasks.len()];
    (0..tasks.len()).for_each(|n| earlier(n).for_each(|before| dependants[before].push(n)));
    let mut ready: Vec<usize> = (0..tasks.len()).filter(|n| waiting[*n] == 0).collect();
    while let Some(n) = ready.pop() {
        for &dependant in &dependants[n] {
            waiting[dependant] -= 1;
            ready.extend((waiting[dependant] == 0).then_some(dependant));
        }
    }
    let (mut at, mut path, mut visited) = (
        waiting.iter().position(|count| *count > 0)?,
        Vec::new(),
        HashSet::new(),
    );
    while visited.insert(at) {
        path.push(at);
        at = earlier(at).find(|before| waiting[*before] > 0)?;
    }
    let names: Vec<String> = path
        .iter()
        .skip_while(|n| **n != at)
        .take(20)
        .chain([&at])
        .map(|n| format!("`{}`", tasks[*n].id))
        .collect();
    Some((
        at,
        "after",
        format!(
            "tasks wait for each other in a cycle: {}; remove one from `after`",
            names.join(" → ")
        ),
    ))
}
