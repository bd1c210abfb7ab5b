//! Drives the real machine and queue with seeded members, checks, a person and crashes, and holds them to
//! what must always be so.

use super::project::{Files, Project, passes, path, version};
use crate::{
    Board, TaskStatus,
    assignment::{Assignment, Attempt, Ending, Pause},
    graph::Earlier,
    machine::{
        Consultation, Consulted, Effect, Input, Kept, Member, Moment, Review, Reviewed, Setup,
        TeamMachine,
    },
    opening::{plan_events, resume_events},
    queue::{Check, CheckResult, Failure, FailureKind},
    tools::{Plan, Verdict},
};
use fastrand::Rng;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};
use troupe_core::{
    event::{Budget, Change, Event, Limit, Outcome, Record, Role, TaskSpec, TeamStart, TurnEnd},
    ids::{RunId, Seq, SessionId, TaskId},
    model::{Purpose, Usage},
};
use troupe_workspace::{Landing, TreeId, Work};

const CHECK: &str = "check";
const MAX_CHECKS: usize = 2;

/// How a task's member behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    Good,
    /// It also rewrites the one file that they all share.
    Shares,
    /// It mends its own part of a suite that already fails.
    Mends,
    WrongAtFirst,
    Wrong,
    /// It passes alone, and fails beside another of its kind.
    Clashes,
    GivesUp,
    /// Its first work passes the check, and no reviewer.
    UglyAtFirst,
    /// Of its three candidates, only the second is right.
    Lucky,
}

/// What goes wrong around the team. Each is a chance in a hundred.
#[derive(Clone, Copy, Default)]
pub struct Troubles {
    pub crashes: u8,
    pub edits: u8,
    pub flakes: u8,
    pub faults: u8,
    pub spending: u8,
}

pub struct World {
    pub random: Rng,
    pub project: Project,
    pub habits: HashMap<TaskId, Habit>,
    pub log: Vec<Record>,
    /// How often each tree has been checked to its end.
    pub checks: HashMap<TreeId, u32>,
    team: Arc<TeamStart>,
    troubles: Troubles,
    machine: TeamMachine,
    /// What has been started and has not come back.
    pending: Vec<Effect>,
    stopped_checks: HashSet<TreeId>,
    stopped_attempts: HashSet<TaskId>,
    flaked: HashSet<TreeId>,
    /// The note of the last landing that was written.
    landed: Option<Seq>,
    kept: HashSet<SessionId>,
    is_interrupted: bool,
    is_budget_spent: bool,
}

pub fn run_id() -> RunId {
    RunId::new("run")
}

pub fn team(max_parallel: usize) -> TeamStart {
    TeamStart {
        goal: "g".into(),
        max_parallel,
        attempts: 3,
        replans: 2,
        setup: None,
        check: Some(CHECK.into()),
        review: false,
        protect: None,
        reviewer: None,
        check_timeout_s: None,
        setup_is_guess: false,
        scripted: false,
        remote: false,
        budget: Budget::default(),
        leader: None,
        members: BTreeMap::from([("m".into(), Role::default())]),
        planned: false,
    }
}

pub fn task(id: &str, after: Vec<TaskId>) -> TaskSpec {
    TaskSpec {
        after,
        ..TaskSpec::new(TaskId::new(id), "m".into(), "p".into())
    }
}

fn machine(team: &Arc<TeamStart>, board: Board) -> TeamMachine {
    let member = Member {
        writes: true,
        has_tools: true,
    };
    let setup = Setup {
        session: run_id().root(),
        members: HashMap::from([("m".into(), member)]),
        max_checks: MAX_CHECKS,
        review_plan: false,
        plan_only: false,
    };
    TeamMachine::new(setup, team.clone(), board, HashMap::new())
}

impl World {
    pub fn new(
        random: Rng,
        team: TeamStart,
        tasks: Vec<(TaskSpec, Habit)>,
        troubles: Troubles,
    ) -> Self {
        let mut project = Project::default();
        let mut habits = HashMap::new();
        for (spec, habit) in &tasks {
            habits.insert(spec.id.clone(), *habit);
            if *habit == Habit::Mends {
                project
                    .files
                    .insert(path(&format!("broken-{}", spec.id)), version(""));
            }
        }
        let mut opening = vec![Event::TeamStart(Box::new(team.clone()))];
        let specs = tasks.into_iter().map(|(spec, _)| spec).collect();
        opening.extend(plan_events(&run_id(), &Board::default(), specs));
        let team = Arc::new(team);
        let mut world = Self {
            random,
            project,
            habits,
            log: Vec::new(),
            checks: HashMap::new(),
            machine: machine(&team, Board::default()),
            team,
            troubles,
            pending: Vec::new(),
            stopped_checks: HashSet::new(),
            stopped_attempts: HashSet::new(),
            flaked: HashSet::new(),
            landed: None,
            kept: HashSet::new(),
            is_interrupted: false,
            is_budget_spent: false,
        };
        world.feed(Input::Start(opening));
        world
    }

    /// Runs the team to its report, and resumes it whenever it stops or crashes.
    pub fn finish(&mut self) -> Board {
        for _ in 0..100_000 {
            if self.happens(self.troubles.edits) {
                let edit = version(&self.random.u64(..).to_string());
                self.project.files.insert(path("persons"), edit);
            }
            self.is_budget_spent |= self.happens(self.troubles.spending);
            assert!(!self.pending.is_empty(), "the team waits for nothing");
            let effect = self
                .pending
                .swap_remove(self.random.usize(..self.pending.len()));
            let is_done = matches!(effect, Effect::Done);
            let input = self.perform(effect);
            if is_done && Board::of(&self.log).is_finished() {
                return Board::of(&self.log);
            }
            if is_done || self.happens(self.troubles.crashes) {
                self.resume();
            } else if let Some(input) = input {
                self.feed(input);
            }
        }
        panic!("the team never ends");
    }

    fn happens(&mut self, chance: u8) -> bool {
        self.random.u8(..100) < chance
    }

    fn resume(&mut self) {
        let board = Board::of(&self.log);
        if let Some(end) = &board.end {
            assert!(!end.reason.contains("none of them can go on"), "{end:?}");
        }
        self.is_budget_spent &= !board.has_fresh_allowance();
        self.is_interrupted = false;
        self.pending.clear();
        self.stopped_checks.clear();
        self.stopped_attempts.clear();
        let opening = resume_events(&board, &Default::default());
        self.machine = machine(&self.team, board);
        self.feed(Input::Start(opening));
    }

    fn feed(&mut self, input: Input) {
        let moment = Moment {
            budget_spent: self.is_budget_spent.then(|| "spent".into()),
            ..Moment::default()
        };
        let step = self.machine.handle(input, moment);
        for record in step.records {
            if let Event::TaskRunning(running) = &record.event
                && self.is_budget_spent
            {
                let board = Board::of(&self.log);
                assert!(
                    board.task(&running.task).unwrap().began.is_some(),
                    "a task began past the budget"
                );
            }
            // What is stored is what a later process has.
            let json = serde_json::to_vec(&*record).unwrap();
            self.log.push(Record::parse(&json).unwrap());
        }
        for effect in step.effects {
            match effect {
                Effect::StopCheck(tree) => drop(self.stopped_checks.insert(tree)),
                Effect::StopAttempt(task) => drop(self.stopped_attempts.insert(task)),
                Effect::Interrupt => self.is_interrupted = true,
                Effect::Unlock | Effect::Deliver(..) => {}
                other => self.pending.push(other),
            }
        }
        let count = |is_counted: fn(&Effect) -> bool| {
            self.pending
                .iter()
                .filter(|effect| is_counted(effect))
                .count()
        };
        assert!(
            count(|effect| matches!(effect, Effect::Attempt(_) | Effect::Review(_)))
                <= self.team.max_parallel
        );
        assert!(count(|effect| matches!(effect, Effect::Check(_))) <= MAX_CHECKS);
        assert!(count(|effect| matches!(effect, Effect::Merge { .. } | Effect::Land(_))) <= 1);
    }

    fn perform(&mut self, effect: Effect) -> Option<Input> {
        let has_fault = self.happens(self.troubles.faults);
        let fault = || String::from("the disk is full");
        Some(match effect {
            Effect::Open { copies, .. } => {
                self.assert_no_work_is_lost_without(&copies);
                Input::Opened(Vec::new())
            }
            Effect::Close { copies, .. } => {
                self.assert_no_work_is_lost_without(&copies);
                Input::Closed(Vec::new())
            }
            Effect::Attempt(assignment) => {
                let attempt = self.attempt(&assignment, has_fault);
                Input::Attempted(assignment.task, Box::new(attempt))
            }
            Effect::Collect { task, .. } if has_fault => Input::Collected(task, Err(fault())),
            Effect::Collect { task, .. } => Input::Collected(task, Ok(Work::default())),
            Effect::Review(review) if has_fault => Input::Reviewed(review.task, Err(fault())),
            Effect::Review(review) => {
                Input::Reviewed(review.task.clone(), Ok(self.review(*review)))
            }
            Effect::Keep { task, .. } if has_fault => Input::Kept(task, Err(fault())),
            Effect::Keep { task, session, .. } => {
                self.kept.insert(session);
                Input::Kept(task, Ok(Kept::default()))
            }
            Effect::DiscardCopy(session) => {
                self.assert_may_discard(&session);
                return None;
            }
            Effect::Merge { .. } | Effect::Land(_) | Effect::FindLanding { .. } if has_fault => {
                Input::QueueFailed(fault())
            }
            Effect::Merge { change_sets, .. } => {
                Input::Merged(self.project.merge_line(&change_sets))
            }
            Effect::Check(_) if has_fault => Input::CheckFailed(fault()),
            Effect::Check(check) => {
                let result = self.check(&check);
                Input::Checked(check, result)
            }
            Effect::Land(landing) => Input::Landed(self.land(&landing)),
            Effect::FindLanding { id, .. } => Input::Landed(self.landed == Some(id)),
            Effect::Wait(_) => Input::Waited,
            Effect::Consult(consultation) => Input::Consulted(Ok(self.lead(consultation))),
            _ => return None,
        })
    }

    fn assert_no_work_is_lost_without(&self, copies: &[SessionId]) {
        for task in Board::of(&self.log).tasks {
            assert!(task.is_over() || task.began.is_none() || copies.contains(&task.session));
        }
    }

    fn assert_may_discard(&self, session: &SessionId) {
        let board = Board::of(&self.log);
        for task in board.tasks.iter().filter(|task| task.session == *session) {
            let is_kept = task.files.is_empty() || self.kept.contains(session);
            assert!(task.status == TaskStatus::Succeeded || (task.is_over() && is_kept));
        }
    }

    fn attempt(&mut self, assignment: &Assignment, has_fault: bool) -> Attempt {
        let assignment: Assignment =
            serde_json::from_slice(&serde_json::to_vec(assignment).unwrap()).unwrap();
        let id = &assignment.task;
        let board = Board::of(&self.log);
        let task = board.task(id).unwrap();
        assert!(!task.is_over(), "{id} runs again");
        if self.stopped_attempts.remove(id) || self.is_interrupted {
            return Ending::Paused(Pause::Interrupted).into();
        }
        if has_fault {
            return Ending::Paused(Pause::Provider("it is down".into())).into();
        }
        if self.is_budget_spent {
            return Ending::Paused(Pause::Budget("spent".into())).into();
        }
        let start = assignment.start.unwrap();
        let base: Files = self.project.tree(&start.base);
        for earlier in &task.spec.after {
            let is_lost = board.task(earlier).unwrap().is_lost();
            assert!(
                is_lost || start.round > 0 || base.contains_key(&path(earlier.as_str())),
                "{id} lacks {earlier}"
            );
        }
        let number = task
            .candidate
            .as_ref()
            .map(|own| own.number)
            .or(task.chosen);
        let id = &board.in_plan(task).spec.id;
        let habit = self.habits[id];
        let mut wanted = vec![(id.to_string(), Some(version("done")))];
        match habit {
            Habit::Shares => wanted.push(("shared".into(), Some(version(id.as_str())))),
            Habit::Mends => wanted.push((format!("broken-{id}"), None)),
            Habit::WrongAtFirst | Habit::UglyAtFirst if task.attempts_used() > 0 => {}
            Habit::Lucky if number == Some(2) => {}
            Habit::UglyAtFirst => wanted.push(("ugly".into(), Some(version("")))),
            Habit::WrongAtFirst | Habit::Wrong | Habit::Lucky => {
                wanted.push((format!("bad-{id}"), Some(version(""))))
            }
            Habit::Clashes => wanted.push((format!("clash-{id}"), Some(version("")))),
            Habit::Good | Habit::GivesUp => {}
        }
        let mut attempt = Attempt::from(match habit {
            Habit::GivesUp => Ending::GaveUp("no".into()),
            _ => Ending::Answered("ok".into()),
        });
        for (name, after) in wanted {
            let before = base.get(&path(&name)).copied();
            if before != after {
                attempt.work.changes.push(Change {
                    path: path(&name),
                    before,
                    after,
                });
            }
        }
        attempt
    }

    fn review(&mut self, review: Review) -> Reviewed {
        let is_fine = |work: &Arc<[Change]>| work.iter().all(|change| change.path != path("ugly"));
        let best = review.works.iter().rposition(is_fine);
        let mut verdict = Ok(Verdict {
            accept: best.is_some(),
            reason: "why".into(),
            candidate: best.map(|place| place + 1),
        });
        if self.is_interrupted {
            verdict = Err(Ending::Paused(Pause::Interrupted));
        } else if self.is_budget_spent {
            verdict = Err(Ending::Paused(Pause::Budget("spent".into())));
        }
        Reviewed {
            session: review.session,
            verdict,
            usage: Usage::default(),
        }
    }

    fn check(&mut self, check: &Check) -> CheckResult {
        let mut result = CheckResult::default();
        if self.stopped_checks.remove(&check.id) || self.is_interrupted {
            return result;
        }
        *self.checks.entry(check.id).or_default() += 1;
        let is_flake = self.happens(self.troubles.flakes) && self.flaked.insert(check.id);
        if passes(&self.project.tree(&check.tree)) && !is_flake {
            result.passed.push(CHECK.into());
        } else {
            result.failure = Some(Failure {
                command: CHECK.into(),
                kind: FailureKind::Failed,
                output: String::new(),
                put_back: Vec::new(),
            });
        }
        result
    }

    fn land(&mut self, landing: &Landing) -> bool {
        let has_landed = self.project.land(landing);
        if has_landed {
            assert!(
                passes(&self.project.files),
                "a state has landed that fails its check"
            );
            assert!(
                !self.project.files.contains_key(&path("ugly")),
                "work has landed unreviewed"
            );
            self.landed = Some(landing.id);
        }
        has_landed
    }

    /// Plans some of the failed tasks again, as good ones, and some new ones.
    fn lead(&mut self, Consultation { message, earlier }: Consultation) -> Consulted {
        let purpose = message.purpose.unwrap();
        let Earlier { done, failed } = earlier;
        let mut tasks = Vec::new();
        for id in failed
            .into_iter()
            .filter(|id| !id.as_str().contains('#'))
            .chain([TaskId::new(format!("new-{}", self.log.len()))])
        {
            if purpose == Purpose::Plan && self.random.bool() {
                let mut spec = task(
                    id.as_str(),
                    Vec::from_iter(self.random.choice(&done).cloned()),
                );
                if self.habits.insert(id.clone(), Habit::Good).is_some() {
                    spec.from = Some(id);
                }
                tasks.push(spec);
            }
        }
        let mut end = TurnEnd {
            turn: 1,
            outcome: Outcome::Done,
            limit: None,
            reason: String::new(),
        };
        if self.is_budget_spent {
            end.outcome = Outcome::Stopped;
            end.limit = Some(Limit::Budget);
        }
        Consulted {
            purpose,
            end,
            answer: serde_json::to_string(&Plan { tasks }).unwrap(),
            usage: Usage::default(),
        }
    }
}
