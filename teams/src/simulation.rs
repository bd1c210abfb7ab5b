//! Random graphs, failures and crashes against the board.

use crate::{Board, TaskStatus, graph, team::plan_events};
use jiff::Timestamp;
use std::collections::{BTreeMap, HashSet};
use troupe_core::{
    event::{
        Budget, Event, Record, Role, TaskEnd, TaskNote, TaskRunning, TaskSpec, TeamStart, TurnStart,
    },
    ids::{RunId, TaskId},
    model::{Purpose, Usage},
};

fn team() -> TeamStart {
    let members = BTreeMap::from([("m".into(), Role::default())]);
    TeamStart {
        goal: "g".into(),
        max_parallel: 3,
        attempts: 1,
        replans: 2,
        setup: None,
        check: None,
        review: false,
        budget: Budget::default(),
        leader: None,
        members,
        planned: true,
    }
}

/// Tasks that wait only for lower numbers, listed in any order.
fn random_graph(random: &mut fastrand::Rng, ids: &[TaskId], done: &[TaskId]) -> Vec<TaskSpec> {
    let task = |(n, id): (usize, &TaskId)| {
        let after = ids[..n]
            .iter()
            .chain(done)
            .filter(|_| random.u8(..5) == 0)
            .cloned()
            .collect();
        TaskSpec {
            id: id.clone(),
            member: "m".into(),
            prompt: "p".into(),
            after,
            check: None,
            files: Vec::new(),
        }
    };
    let mut tasks: Vec<TaskSpec> = ids.iter().enumerate().map(task).collect();
    random.shuffle(&mut tasks);
    tasks
}

#[test]
fn a_team_never_deadlocks_and_never_runs_a_finished_task_again() {
    for seed in 0..400 {
        let (mut random, run) = (fastrand::Rng::with_seed(seed), RunId::new("run"));
        let (mut log, mut board, mut running, mut finished) = (
            Vec::<Record>::new(),
            Board::default(),
            Vec::new(),
            HashSet::new(),
        );
        let start = TurnStart {
            turn: 1,
            policy: None,
            purpose: Purpose::Turn,
            continues: false,
        };
        let mut events = vec![
            Event::TeamStart(Box::new(team())),
            Event::TurnStart(start.clone()),
        ];
        for round in 0.. {
            assert!(round < 5000, "seed {seed} never ends");
            for event in events.drain(..) {
                log.push(Record {
                    seq: board.next_seq,
                    time: Timestamp::UNIX_EPOCH,
                    session: run.root(),
                    event,
                });
                board.apply(&log[log.len() - 1]);
            }
            if random.u8(..12) == 0 {
                (board, running) = (Board::of(&log), Vec::new());
                events.push(Event::TurnResume(start.clone()));
            } else if let Some(task) = board.next(random.bool()).filter(|_| running.len() < 3) {
                assert!(
                    !finished.contains(&task.session) && !running.contains(&task.spec.id),
                    "seed {seed}"
                );
                assert!(
                    task.spec
                        .after
                        .iter()
                        .all(|id| board.task(id).unwrap().status == TaskStatus::Succeeded),
                    "seed {seed}"
                );
                running.push(task.spec.id.clone());
                events.push(Event::TaskRunning(TaskRunning {
                    task: task.spec.id.clone(),
                }));
            } else if !running.is_empty() {
                let task: TaskId = running.swap_remove(random.usize(..running.len()));
                finished.insert(board.task(&task).unwrap().session.clone());
                let end = TaskEnd {
                    task: task.clone(),
                    result: String::new(),
                    usage: Usage::default(),
                    patch: None,
                    resumable: false,
                };
                events = if random.u8(..6) == 0 {
                    [vec![Event::TaskFailed(end)], board.fallout(&task)].concat()
                } else {
                    vec![Event::TaskSucceeded(end)]
                };
            } else if board.unfinished() > 0 {
                events.extend(board.unplanned().map(|task| {
                    Event::TaskPlanned(TaskNote {
                        task: task.spec.id.clone(),
                    })
                }));
                assert!(!events.is_empty(), "seed {seed} is stuck");
            } else if board.wants_plan() {
                let ids = |status: fn(TaskStatus) -> bool| {
                    board
                        .tasks
                        .iter()
                        .filter(|task| status(task.status))
                        .map(|task| task.spec.id.clone())
                        .collect::<Vec<_>>()
                };
                let (done, mut again) = (
                    ids(|status| status == TaskStatus::Succeeded),
                    ids(|status| status != TaskStatus::Succeeded),
                );
                again.retain(|_| random.bool());
                again.extend(
                    (0..random.usize(1..15)).map(|n| TaskId::new(format!("{}.{n}", board.rounds))),
                );
                let mut tasks = random_graph(&mut random, &again, &done);
                graph::check(&mut tasks, &team(), &done).unwrap();
                events = plan_events(&run, &board, tasks);
            } else {
                break;
            }
        }
        assert!(
            board.tasks.iter().all(crate::Task::is_over) && board.rounds <= 3,
            "seed {seed}"
        );
    }
}

#[test]
fn any_edge_that_closes_a_cycle_is_named() {
    for seed in 0..200 {
        let (mut random, ids) = (
            fastrand::Rng::with_seed(seed),
            (0..12)
                .map(|n| TaskId::new(format!("t{n}")))
                .collect::<Vec<_>>(),
        );
        let mut tasks = random_graph(&mut random, &ids, &[]);
        let Some((later, earlier)) = tasks
            .iter()
            .find_map(|task| Some((task.id.clone(), task.after.first()?.clone())))
        else {
            continue;
        };
        tasks
            .iter_mut()
            .find(|task| task.id == earlier)
            .unwrap()
            .after
            .push(later.clone());
        let (_, _, message) = graph::check(&mut tasks, &team(), &[]).unwrap_err();
        assert!(
            message.contains(&format!("`{later}`")) && message.contains(&format!("`{earlier}`")),
            "{message}"
        );
    }
}
