//! A team as a pure state machine: inputs come in, and events and effects go out.
//!
//! Whoever drives it stores a step's events first and performs its effects afterwards.

mod candidates;
mod landing;
mod mail;
mod planning;
mod review;
mod script;
mod tasks;
mod types;

pub(crate) use types::{
    Consultation, Consulted, Effect, Input, Kept, Member, Moment, NewTask, PERSON, Post, Recipient,
    Review, Reviewed, Setup, Step,
};

use crate::{
    Board, Report,
    queue::{MergeQueue, Standing},
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};
use troupe_core::{
    event::{Event, Limit, Outcome, Record, TaskEnd, TeamStart, TurnEnd, TurnStart},
    ids::{SessionId, TaskId},
    model::{Purpose, Usage},
    store::Durability,
};

pub(crate) struct TeamMachine {
    setup: Setup,
    team: Arc<TeamStart>,
    board: Board,
    queue: MergeQueue,
    phase: Phase,
    /// The tasks that a worker or a reviewer has.
    running: HashSet<TaskId>,
    to_review: VecDeque<TaskId>,
    /// The tasks that wait for their candidates.
    contests: BTreeSet<TaskId>,
    /// The candidates that have passed their trial.
    standings: HashMap<TaskId, Standing>,
    /// The candidates that can no longer win, and have yet to end.
    losers: BTreeSet<TaskId>,
    /// The tasks that fail once their work is kept.
    failing: HashMap<TaskId, TaskEnd>,
    /// The tasks that cannot go on before a `resume`.
    paused: BTreeMap<TaskId, Stop>,
    /// The members whose provider is down.
    unserved: HashSet<String>,
    /// Why no further task starts.
    stop: Option<Stop>,
    /// Nothing further is checked or landed either.
    is_frozen: bool,
    /// The leader or the person is being asked.
    is_asking: bool,
    /// The last run stopped to print the plan that is waiting, so resuming accepts it.
    plan_was_shown: bool,
    has_script_ended: bool,
    schemas: script::Schemas,
    baseline: Baseline,
    /// What the leader and each unfinished task have used.
    usage: HashMap<SessionId, Usage>,
    /// The tasks that only read and were given a copy, for the staged work in it.
    readers_with_copies: HashSet<TaskId>,
    /// The queue's head was merged just now.
    has_fresh_head: bool,
    moment: Moment,
    step: Step,
}

#[derive(PartialEq)]
enum Phase {
    Opening,
    /// Finding out what became of a landing that was cut short.
    Recovering,
    Working,
    Closing(TurnEnd),
    Closed,
}

/// What the team's check says of the untouched project.
#[derive(PartialEq)]
enum Baseline {
    /// The leader's first plan waits for it.
    Awaited,
    Unknown,
    /// With what everyone is told.
    Fails(String),
}

#[derive(Clone, Debug)]
struct Stop {
    outcome: Outcome,
    limit: Option<Limit>,
    reason: String,
}

impl Stop {
    fn new(outcome: Outcome, limit: Option<Limit>, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            limit,
            reason: reason.into(),
        }
    }

    /// For a fault of this machine's, such as a full disk.
    fn fault(cause: &str) -> Self {
        Self::new(Outcome::Stopped, None, format!("{cause}. No work is lost"))
    }
}

impl TeamMachine {
    /// `board` is the fold over the log so far, and `usage` what its unfinished sessions have used.
    pub fn new(
        setup: Setup,
        team: Arc<TeamStart>,
        board: Board,
        usage: HashMap<SessionId, Usage>,
    ) -> Self {
        Self {
            queue: MergeQueue::new(team.check.clone(), setup.max_checks),
            plan_was_shown: board.waits_with_plan(),
            setup,
            team,
            board,
            phase: Phase::Opening,
            running: HashSet::new(),
            to_review: VecDeque::new(),
            contests: BTreeSet::new(),
            standings: HashMap::new(),
            losers: BTreeSet::new(),
            failing: HashMap::new(),
            paused: BTreeMap::new(),
            unserved: HashSet::new(),
            stop: None,
            is_frozen: false,
            is_asking: false,
            has_script_ended: false,
            schemas: script::Schemas::default(),
            baseline: Baseline::Unknown,
            usage,
            readers_with_copies: HashSet::new(),
            has_fresh_head: false,
            moment: Moment::default(),
            step: Step::default(),
        }
    }

    pub fn handle(&mut self, input: Input, moment: Moment) -> Step {
        self.moment = moment;
        match input {
            Input::Start(opening) => self.start(opening),
            Input::Opened(events) => self.opened(events),
            Input::Add(tasks) => self.add_tasks(tasks),
            Input::ScriptEnded => self.script_ended(),
            Input::Attempted(task, attempt) => self.attempted(&task, *attempt),
            Input::Kept(task, kept) => self.kept(&task, kept),
            Input::Collected(task, work) => self.collected(&task, work),
            Input::Reviewed(task, reviewed) => self.reviewed(&task, reviewed),
            Input::Merged(line) => {
                self.queue.merged(line);
                self.has_fresh_head = true;
            }
            Input::Checked(check, result) => self.checked(&check, result),
            Input::Landed(has_landed) => self.landed(has_landed),
            Input::QueueFailed(cause) => {
                self.queue.abandon();
                if self.phase == Phase::Recovering {
                    self.phase = Phase::Working;
                }
                self.freeze(Stop::fault(&cause));
            }
            Input::CheckFailed(cause) => self.freeze(Stop::fault(&cause)),
            Input::Waited if self.baseline == Baseline::Awaited => {
                self.baseline = Baseline::Unknown
            }
            Input::Waited => {}
            Input::Consulted(consulted) => self.consulted(consulted),
            Input::PlanReviewed(answer) => self.plan_reviewed(answer),
            Input::Post(post) => self.post(post),
            Input::Log(event) => self.log(event),
            Input::Cancel => self.freeze(Stop::new(Outcome::Interrupted, None, "")),
            Input::Closed(events) => self.closed(events),
        }
        while self.phase == Phase::Working && self.advance() {}
        self.has_fresh_head = false;
        std::mem::take(&mut self.step)
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    pub fn report(&self) -> Report {
        let mut beyond = Usage::default();
        for usage in self.usage.values() {
            beyond += *usage;
        }
        self.board.conclude(&self.setup.session.run(), beyond)
    }

    fn log(&mut self, event: Event) {
        let record = Record {
            seq: self.board.next_seq,
            time: self.moment.time,
            session: self.setup.session.clone(),
            event,
        };
        self.board.apply(&record);
        self.step.records.push(Arc::new(record));
    }

    /// Logs an event that must outlast a power cut, since files are about to be written or deleted for it.
    fn log_synced(&mut self, event: Event) {
        self.step.durability = Durability::Synced;
        self.log(event);
    }

    fn log_all(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            self.log(event);
        }
    }

    fn perform(&mut self, effect: Effect) {
        self.step.effects.push(effect);
    }

    fn start(&mut self, opening: Vec<Event>) {
        let is_in_turn = self.board.in_turn;
        let request = opening.iter().find_map(|event| match event {
            Event::TeamRequest(request) => Some(request),
            _ => None,
        });
        let is_follow_up = request.is_some_and(|request| request.follow_up);
        let start = TurnStart {
            turn: self.board.turns + u32::from(!is_in_turn),
            policy: None,
            purpose: Purpose::Turn,
            continues: self.board.turns > 0 && !is_follow_up,
        };
        // What was shown is not the plan that a request leads to.
        self.plan_was_shown &= request.is_none();
        let turn = start.turn;
        let copies = self.board.open_sessions();
        self.log_all(opening);
        self.log(if is_in_turn {
            Event::TurnResume(start)
        } else {
            Event::TurnStart(start)
        });
        self.perform(Effect::Open { turn, copies });
    }

    fn opened(&mut self, events: Vec<Event>) {
        let earlier = self.board.branch.clone();
        self.log_all(events);
        if let Some(earlier) = earlier
            && self.board.branch.as_ref() != Some(&earlier)
        {
            let now = self.board.branch.as_deref().unwrap_or("no branch");
            self.log(Event::notice(format!(
                "The team was working on branch {earlier}, and your files are now on {now}. What has not landed is \
                 merged with those and checked again."
            )));
        }
        match &self.board.landing {
            Some((id, tasks)) if !self.is_frozen => {
                let files = tasks.iter().flat_map(|task| task.files.clone());
                self.perform(Effect::FindLanding {
                    id: *id,
                    files: files.collect(),
                    is_unnoted: self.board.is_landing_unnoted,
                });
                self.phase = Phase::Recovering;
            }
            _ => self.begin_work(),
        }
    }

    /// Stops the team as soon as what is under way has been wound down.
    fn freeze(&mut self, stop: Stop) {
        if !self.is_frozen {
            self.is_frozen = true;
            self.stop = Some(stop);
            self.perform(Effect::Interrupt);
        }
    }

    /// Makes one move, if there is one to make.
    fn advance(&mut self) -> bool {
        if self.dismiss_loser()
            || self.settle_contest()
            || self.start_review()
            || self.start_task()
            || self.advance_queue()
        {
            return true;
        }
        let is_queue_working = if self.is_frozen {
            self.queue.is_busy()
        } else {
            self.queue.is_working()
        };
        if !self.running.is_empty()
            || !self.failing.is_empty()
            || self.is_asking
            || is_queue_working
        {
            return false;
        }
        if self.stop.is_some() || !self.paused.is_empty() || self.board.report.is_some() {
            self.close();
            return false;
        }
        !self.awaits_script() && self.lead()
    }

    fn close(&mut self) {
        let paused = self.paused.first_key_value().map(|(_, stop)| stop.clone());
        let shortfall = self.board.shortfall();
        let stop = match self.stop.take().or(paused) {
            Some(stop) if self.board.report.is_none() => stop,
            // The script has heard of each failure.
            _ if self.team.scripted => Stop::new(Outcome::Done, None, ""),
            _ if self.board.tasks.is_empty() => {
                Stop::new(Outcome::Failed, None, "the leader made no plan")
            }
            _ if shortfall > 0 => {
                let tasks = self.board.tasks_in_plan().count();
                Stop::new(
                    Outcome::Failed,
                    None,
                    format!("{shortfall} of {tasks} tasks did not succeed"),
                )
            }
            _ => Stop::new(Outcome::Done, None, ""),
        };
        let turn = self.board.turns;
        self.phase = Phase::Closing(TurnEnd {
            turn,
            outcome: stop.outcome,
            limit: stop.limit,
            reason: stop.reason,
        });
        // The copies that go are those of tasks whose ends must then be on the disk.
        self.step.durability = Durability::Synced;
        self.perform(Effect::Close {
            turn,
            copies: self.board.open_sessions(),
            is_finished: self.board.report.is_some(),
        });
    }

    fn closed(&mut self, events: Vec<Event>) {
        if let Phase::Closing(end) = std::mem::replace(&mut self.phase, Phase::Closed) {
            self.log_all(events);
            self.log_synced(Event::TurnEnd(end));
            self.perform(Effect::Done);
        }
    }
}
