//! Seeded teams, run through landings, conflicts, budgets, replans, faults and crashes.

mod project;
mod world;

use crate::{Board, Task, TaskStatus, graph};
use fastrand::Rng;
use project::path;
use troupe_core::{
    event::{Event, Outcome, Role, TaskSpec},
    ids::TaskId,
};
use world::{Habit, Troubles, World, task, team};

const SEEDS: u64 = 150;
const EVERY_TROUBLE: Troubles = Troubles {
    crashes: 4,
    edits: 5,
    flakes: 10,
    faults: 2,
    spending: 1,
};

/// Tasks that wait only for lower numbers, listed in any order.
fn random_graph(random: &mut Rng, count: usize) -> Vec<TaskSpec> {
    let mut tasks: Vec<TaskSpec> = Vec::new();
    for number in 0..count {
        let earlier = tasks.iter().filter(|_| random.u8(..8) == 0);
        let after = earlier.map(|task| task.id.clone()).collect();
        tasks.push(task(&format!("t{number}"), after));
    }
    random.shuffle(&mut tasks);
    tasks
}

/// Gives a task the reviewer or the candidates that its habit needs, and now and then some that it does not.
fn equip(mut spec: TaskSpec, habit: Habit, random: &mut Rng) -> (TaskSpec, Habit) {
    if habit == Habit::UglyAtFirst || random.u8(..4) == 0 {
        spec.review = Some("m".into());
    }
    if habit == Habit::Lucky || (habit != Habit::Shares && random.u8(..4) == 0) {
        spec.candidates = Some(3);
    }
    (spec, habit)
}

/// Runs a random team with members of these habits, for each seed, and hands `check` how it ended.
fn for_each_seed(
    habits: &[Habit],
    has_leader: bool,
    troubles: Troubles,
    check: impl Fn(&World, &Board),
) {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut team = team(random.usize(1..7));
        team.planned = has_leader;
        team.leader = has_leader.then(Role::default);
        let count = random.usize(1..11);
        let specs = random_graph(&mut random, count).into_iter();
        let tasks = specs
            .map(|spec| equip(spec, *random.choice(habits).unwrap(), &mut random))
            .collect();
        let mut world = World::new(random, team, tasks, troubles);
        let board = world.finish();
        assert!(board.tasks.iter().all(Task::is_over));
        for task in board.tasks.iter().filter(|task| task.is_in_plan()) {
            let has_landed = world
                .project
                .files
                .contains_key(&path(task.spec.id.as_str()));

            assert_eq!(
                has_landed,
                task.status == TaskStatus::Succeeded,
                "{}",
                task.spec.id
            );
        }
        check(&world, &board);
    }
}

fn assert_done(board: &Board) {
    assert_eq!(
        board.end.as_ref().unwrap().outcome,
        Outcome::Done,
        "{:?}",
        board.report
    );
}

/// The task of each rejection, or of the candidate that it was of.
fn rejections(world: &World) -> impl Iterator<Item = TaskId> {
    world.log.iter().filter_map(|record| match &record.event {
        Event::TaskRejected(rejected) => rejected.task.as_str().split('#').next().map(TaskId::new),
        _ => None,
    })
}

#[test]
fn work_that_is_right_in_the_end_lands_whatever_goes_wrong_around_it() {
    let habits = [
        Habit::Good,
        Habit::Shares,
        Habit::WrongAtFirst,
        Habit::UglyAtFirst,
        Habit::Lucky,
    ];
    for_each_seed(&habits, false, EVERY_TROUBLE, |_, board| assert_done(board));
}

#[test]
fn no_good_task_is_sent_back_for_anothers_fault() {
    let habits = [
        Habit::Good,
        Habit::Good,
        Habit::Wrong,
        Habit::Clashes,
        Habit::GivesUp,
        Habit::Lucky,
    ];
    for_each_seed(&habits, false, EVERY_TROUBLE, |world, _| {
        assert!(rejections(world).all(|task| world.habits[&task] != Habit::Good));
    });
}

#[test]
fn partial_fixes_of_a_failing_suite_land_together_with_nobody_blamed() {
    let habits = [Habit::Good, Habit::Mends];
    for_each_seed(&habits, false, EVERY_TROUBLE, |world, board| {
        assert_done(board);
        assert_eq!(rejections(world).count(), 0);
    });
}

#[test]
fn any_team_ends_within_its_replans() {
    use Habit::{Clashes, GivesUp, Good, Lucky, Mends, Shares, UglyAtFirst, Wrong, WrongAtFirst};
    let habits = [
        Good,
        Shares,
        Mends,
        WrongAtFirst,
        Wrong,
        Clashes,
        GivesUp,
        UglyAtFirst,
        Lucky,
    ];
    for has_leader in [false, true] {
        for_each_seed(&habits, has_leader, EVERY_TROUBLE, |_, board| {
            assert!(board.rounds <= 3)
        });
    }
}

#[test]
fn tasks_on_one_file_cost_one_further_turn_each() {
    let habits = [Habit::Shares];
    for_each_seed(&habits, false, Troubles::default(), |world, board| {
        assert_done(board);
        assert!(rejections(world).count() <= 2 * board.tasks.len());
    });
}

#[test]
fn a_tree_that_passes_is_checked_once() {
    for_each_seed(&[Habit::Good], false, Troubles::default(), |world, _| {
        assert!(world.checks.values().all(|times| *times == 1));
    });
}

#[test]
fn any_edge_that_closes_a_cycle_is_named() {
    for seed in 0..200 {
        let mut tasks = random_graph(&mut Rng::with_seed(seed), 12);
        let edge = tasks
            .iter()
            .find_map(|task| Some((task.id.clone(), task.after.first()?.clone())));
        let Some((later, earlier)) = edge else {
            continue;
        };
        let first = tasks.iter_mut().find(|task| task.id == earlier).unwrap();
        first.after.push(later.clone());
        let fault = graph::check(&mut tasks, &team(1), &Default::default()).unwrap_err();
        for id in [later, earlier] {
            assert!(fault.message.contains(&format!("`{id}`")), "{fault:?}");
        }
    }
}
