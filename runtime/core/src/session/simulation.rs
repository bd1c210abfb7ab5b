//! Drives the machine with a seeded model, seeded tools and crashes, and checks what must always hold.

use super::*;
use crate::{
    context::{ItemRole, estimate},
    event::{CallStatus, Limit, Outcome},
    ids::{CallId, SessionId},
    loop_policy::DefaultLoopPolicy,
    model::{Api, Message, ModelFault, Request, ToolCall},
    policy::{Approval, KnowledgeUse, Mode, SandboxLevel, StepLimit},
    tool::Access,
};
use jiff::Timestamp;
use std::collections::{HashSet, VecDeque};

struct World {
    random: fastrand::Rng,
    window: u32,
    /// The largest result, in words.
    words: usize,
    machine: Machine,
    log: Vec<Record>,
    effects: VecDeque<Effect>,
    /// The calls that changed the world.
    written: HashSet<CallId>,
    replies_left: u32,
    prompt: Option<Arc<str>>,
    requests: Vec<Arc<Request>>,
}

fn id() -> SessionId {
    SessionId::new("run")
}

impl World {
    fn new(seed: u64, log: Vec<Record>, window: u32, words: usize) -> Self {
        let written = log.iter().filter_map(|record| match &record.event {
            Event::CallStart(start) if start.access == Access::Write => Some(start.call_id.clone()),
            _ => None,
        });
        Self {
            random: fastrand::Rng::with_seed(seed),
            window,
            words,
            machine: Machine::restore(id(), &log),
            written: written.collect(),
            log,
            effects: VecDeque::new(),
            replies_left: 3,
            prompt: None,
            requests: Vec::new(),
        }
    }

    fn feed(&mut self, input: Input) -> Vec<Arc<Record>> {
        let step = self.machine.handle(input, Timestamp::UNIX_EPOCH);
        for record in &step.records {
            let stored = Record::parse(&serde_json::to_vec(record).unwrap()).unwrap();
            assert_eq!(stored.seq, self.log.len() as u64);
            if matches!(&stored.event, Event::CallStart(start) if start.access == Access::Write) {
                assert_eq!(step.durability, Durability::Synced);
            }
            self.log.push(stored);
        }
        self.effects.extend(step.effects);
        step.records
    }

    fn say(&mut self, delivery: Delivery) {
        let text: Arc<str> = format!("prompt {}", self.random.u64(..)).into();
        self.feed(Input::Message(Envelope::new(
            MessageId::new(&text),
            text,
            delivery,
        )));
    }

    fn prose(&mut self) -> String {
        // Few seeds, so that results repeat and become pointers.
        let mut random = fastrand::Rng::with_seed(self.random.u64(..12));
        (0..random.usize(..=self.words))
            .map(|_| ["the ", "数据 ", "x9Fz ", "{\"a\":1} "][random.usize(..4)])
            .collect()
    }

    fn plan(&self) -> TurnPlan {
        let policy = Policy {
            mode: Mode::Coding,
            tools: vec!["read".into(), "write".into()],
            visible_tools: Vec::new(),
            max_steps: 60,
            renewals: 0,
            step_limit: StepLimit::Pause,
            history_turns: 2,
            sandbox: SandboxLevel::WorkspaceWrite,
            approval: Approval::Never,
            max_tool_result_bytes: 8192,
            max_context_tokens: None,
            knowledge_base: KnowledgeUse::Off,
            recall: false,
            until: None,
            plans: false,
            runs_script: false,
            has_defined_tools: false,
        };
        let model = ModelSpec::new("p", "m", Api::Chat, self.window);
        let sections = vec![Section::new(
            "rules",
            format!("rules {}", self.log.len() / 200),
        )];
        TurnPlan {
            policy: Arc::new(policy),
            model,
            fallback: None,
            sections,
            tools: Arc::new([]),
            catalog: Arc::new([]),
            kinds: Default::default(),
            text: None,
            notes: Vec::new(),
            script: None,
            loop_policy: Arc::new(DefaultLoopPolicy),
        }
    }

    fn run(&mut self) {
        while let Some(effect) = self.effects.pop_front() {
            match effect {
                Effect::Prepare(prompt) => {
                    self.prompt = prompt.map(|prompt| prompt.text).or(self.prompt.take());
                    self.feed(Input::Prepared(Box::new(self.plan())));
                }
                Effect::Request(draft) => self.answer(draft.request),
                Effect::Run { calls, .. } => self.execute(calls),
                Effect::JudgeAnswer { .. } => {
                    self.feed(Input::AnswerJudged(None));
                }
                _ => {}
            }
        }
        assert!(self.machine.is_idle(), "stuck with nothing to wait for");
    }

    fn answer(&mut self, request: Arc<Request>) {
        self.check(&request);
        self.requests.push(request.clone());
        let mut reply = Reply {
            text: "said".into(),
            ..Reply::default()
        };
        match self.random.u8(..20) {
            0 => {
                self.feed(Input::RequestFailed(ModelError::new(
                    ModelFault::Fatal,
                    "down",
                )));
                return;
            }
            1 => reply.truncated = true,
            2 => self.say(Delivery::Steer),
            3 if self.replies_left > 0 => self.say(Delivery::Queue),
            _ => {}
        }
        if request.purpose != Purpose::Summary {
            self.feed(Input::Streamed(Chunk {
                text: "sa".into(),
                ..Chunk::default()
            }));
            if self.random.u8(..30) == 0 {
                self.feed(Input::Cancel);
                return;
            }
            if self.replies_left > 0 {
                self.replies_left -= 1;
                reply.calls = (0..self.random.usize(1..5)).map(|_| self.call()).collect();
            }
        }
        self.feed(Input::Replied(Box::new(reply)));
    }

    fn call(&mut self) -> ToolCall {
        let name = ["read", "read", "write", "write", "forbidden"][self.random.usize(..5)];
        let arguments = match self.random.u8(..10) {
            0 => "{\"broken".into(),
            1 => serde_json::json!({ "content": self.prose() }).to_string(),
            _ => format!("{{\"n\":{}}}", self.random.u32(..)),
        };
        let id = if self.random.bool() {
            String::new()
        } else {
            format!("c{}", self.random.u64(..))
        };
        ToolCall {
            id: CallId::new(id),
            name: name.into(),
            arguments,
        }
    }

    fn execute(&mut self, calls: Vec<Admitted>) {
        let mut started = Vec::new();
        for call in calls {
            if self.start(&call) {
                started.push(call);
            }
        }
        self.random.shuffle(&mut started);
        for call in started {
            let result = ToolResult {
                is_error: false,
                ..ToolResult::error(call.id().clone(), CallStatus::Ran, self.prose())
            };
            self.feed(Input::Finished(Box::new(result)));
        }
    }

    /// Asks to start a call, and says whether it may run.
    fn start(&mut self, call: &Admitted) -> bool {
        assert_ne!(call.name(), "forbidden");
        if self.random.u8(..60) == 0 {
            self.feed(Input::Cancel);
        }
        let access = if call.name() == "write" {
            Access::Write
        } else {
            Access::Read
        };
        let logged = self.feed(Input::Starting(CallStart {
            call_id: call.id().clone(),
            access,
        }));
        if logged.is_empty() {
            return false;
        }
        if access == Access::Write {
            assert!(self.written.insert(call.id().clone()), "a write ran twice");
        }
        true
    }

    fn check(&self, request: &Request) {
        check_results_follow_calls(request);
        check_arguments_are_objects(request);
        check_pointers(request);
        self.check_size(request);
        if request.purpose != Purpose::Summary
            && let Some(prompt) = &self.prompt
        {
            let mut texts = request.items.iter().map(|item| item.message.text());
            assert!(texts.any(|text| text == prompt), "the prompt was dropped");
        }
    }

    fn check_size(&self, request: &Request) {
        let mut size = estimate(&request.setup.system_text());
        for item in &request.items {
            size += estimate(item.message.text());
            for call in item.message.calls() {
                size += estimate(&call.arguments);
            }
        }
        assert!(
            size + request.max_output_tokens.unwrap_or(0) <= self.window,
            "{size} tokens in a window of {}",
            self.window
        );
    }

    /// Every call has one result, every turn one end, and every message that was accepted is delivered once.
    fn check_log(&self) {
        let mut calls = Vec::new();
        let mut results = Vec::new();
        let mut starts = Vec::new();
        let mut ends = Vec::new();
        let mut queued = Vec::new();
        let mut delivered: Vec<MessageId> = Vec::new();
        for record in &self.log {
            match &record.event {
                Event::Call(call) => calls.push(&call.id),
                Event::Result(result) => results.push(&result.call_id),
                Event::TurnStart(start) => starts.push(start.turn),
                Event::TurnEnd(end) => ends.push(end.turn),
                Event::Queued(envelope) => queued.push(envelope.id.clone()),
                Event::User(message) => delivered.extend(message.id.clone()),
                _ => {}
            }
        }
        assert_eq!(sorted(calls), sorted(results));
        assert_eq!(sorted(starts), sorted(ends));
        assert_eq!(sorted(queued), sorted(delivered));
    }

    fn resume_until_done(&mut self) {
        for _ in 0..50 {
            self.feed(Input::Recover { resume: true });
            self.run();
            if self.machine.state().is_finished() {
                return;
            }
        }
        panic!("never finished: {:?}", self.machine.conclusion());
    }
}

fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values
}

fn check_results_follow_calls(request: &Request) {
    let mut owed = VecDeque::new();
    for item in &request.items {
        if let Message::Tool { call, .. } = &item.message {
            assert_eq!(
                owed.pop_front(),
                Some(call),
                "a result is parted from its call"
            );
        } else {
            assert!(owed.is_empty(), "a call is parted from its result");
            owed.extend(item.message.calls().iter().map(|call| &call.id));
        }
    }
    assert!(owed.is_empty());
}

fn check_arguments_are_objects(request: &Request) {
    for call in request.items.iter().flat_map(|item| item.message.calls()) {
        let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap();
        assert!(arguments.is_object());
    }
}

fn check_pointers(request: &Request) {
    for (n, item) in request.items.iter().enumerate() {
        if let ItemRole::Pointer { original, .. } = &item.role {
            let mut earlier = request.items[..n].iter().map(|item| item.message.text());
            assert!(earlier.any(|text| text == original), "a pointer dangles");
        }
    }
}

fn messages(request: &Request) -> Vec<&Message> {
    request.items.iter().map(|item| &item.message).collect()
}

/// A session of seven turns, with results that are large for its window.
fn long_session(seed: u64) -> World {
    let window = 3000 + 400 * seed as u32;
    let words = [200, 900, 5000][seed as usize % 3];
    let mut world = World::new(seed, Vec::new(), window, words);
    for _ in 0..7 {
        world.replies_left = 10;
        world.say(Delivery::Queue);
        world.run();
    }
    world
}

#[test]
fn a_crash_after_any_event_recovers_to_a_valid_history() {
    for seed in 0..25 {
        let mut first = World::new(seed, Vec::new(), 3000, 300);
        for _ in 0..2 {
            first.replies_left = 4;
            first.say(Delivery::Queue);
            first.run();
        }
        for crash in 1..=first.log.len() {
            let mut second = World::new(
                seed * 1000 + crash as u64,
                first.log[..crash].to_vec(),
                3000,
                300,
            );
            if crash % 3 == 0 {
                second.feed(Input::Recover { resume: false });
                second.say(Delivery::Queue);
                second.run();
            }
            second.resume_until_done();
            second.check_log();
        }
    }
}

#[test]
fn no_request_exceeds_its_budget_parts_a_call_from_its_result_or_drops_the_prompt() {
    let mut kinds = HashSet::new();
    for seed in 0..40 {
        let world = long_session(seed);
        for record in &world.log {
            if let Event::TurnEnd(end) = &record.event
                && end.outcome == Outcome::Failed
            {
                assert_ne!(end.limit, Some(Limit::Context));
            }
            kinds.insert(record.event.kind().to_owned());
        }
    }
    for kind in ["context/prune", "context/summary", "context/summary-failed"] {
        assert!(kinds.contains(kind), "no session had a {kind}");
    }
}

#[test]
fn a_replayed_request_has_the_messages_that_were_sent() {
    for seed in 0..40 {
        let world = long_session(seed);
        for request in world.requests.iter().step_by(9) {
            let replayed = replay(&world.log, request.number).unwrap();
            assert_eq!(messages(&replayed), messages(request));
        }
    }
}
