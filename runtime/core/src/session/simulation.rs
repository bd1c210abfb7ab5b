//! Drives the machine with a seeded model, seeded tools and crashes, and checks what must always hold.

use super::*;
use crate::{
    context::{Role, estimate},
    event::{CallStatus, Outcome},
    ids::{CallId, SessionId},
    model::{Api, Fault, Message, Request, ToolCall},
    pace::Steady,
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

    fn plan(&self) -> Plan {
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
        };
        let model = ModelSpec::new("p", "m", Api::Chat, self.window);
        let sections = vec![Section::new(
            "rules",
            format!("rules {}", self.log.len() / 200),
        )];
        Plan {
            policy: Arc::new(policy),
            model,
            fallback: None,
            sections,
            tools: Arc::new([]),
            catalog: Arc::new([]),
            text: None,
            notes: Vec::new(),
            pace: Arc::new(Steady),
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
                Effect::Review { .. } => _ = self.feed(Input::Reviewed(None)),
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
                return drop(
                    self.feed(Input::RequestFailed(ModelError::new(Fault::Fatal, "down"))),
                );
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
                return drop(self.feed(Input::Cancel));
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

    fn execute(&mut self, mut calls: Vec<Admitted>) {
        calls.retain(|call| {
            assert_ne!(call.name(), "forbidden");
            if self.random.u8(..60) == 0 {
                self.feed(Input::Cancel);
            }
            let access = if call.name() == "write" {
                Access::Write
            } else {
                Access::Read
            };
            let started = !self
                .feed(Input::Starting(CallStart {
                    call_id: call.id().clone(),
                    access,
                }))
                .is_empty();
            assert!(
                !started || access == Access::Read || self.written.insert(call.id().clone()),
                "a write ran twice"
            );
            started
        });
        self.random.shuffle(&mut calls);
        for call in calls {
            let result = ToolResult {
                is_error: false,
                ..ToolResult::error(call.id().clone(), CallStatus::Ran, self.prose())
            };
            self.feed(Input::Finished(Box::new(result)));
        }
    }

    fn check(&self, request: &Request) {
        let (mut owed, mut size) = (VecDeque::new(), estimate(&request.setup.system_text()));
        for (n, item) in request.items.iter().enumerate() {
            size += estimate(item.message.text())
                + item
                    .message
                    .calls()
                    .iter()
                    .map(|c| estimate(&c.arguments))
                    .sum::<u32>();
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
            for call in item.message.calls() {
                assert!(
                    serde_json::from_str::<serde_json::Value>(&call.arguments)
                        .unwrap()
                        .is_object()
                );
            }
            if let Role::Pointer { original, .. } = &item.role {
                assert!(
                    request.items[..n]
                        .iter()
                        .any(|earlier| earlier.message.text() == original),
                    "a pointer dangles"
                );
            }
        }
        assert!(owed.is_empty());
        assert!(
            size + request.max_output_tokens.unwrap_or(0) <= self.window,
            "{size} tokens in a window of {}",
            self.window
        );
        if let Some(prompt) = self
            .prompt
            .as_ref()
            .filter(|_| request.purpose != Purpose::Summary)
        {
            assert!(
                request
                    .items
                    .iter()
                    .any(|item| item.message.text() == prompt),
                "the prompt was dropped"
            );
        }
    }

    /// Every call has one result, every turn one end, and every message that was accepted is delivered once.
    fn check_log(&self) {
        let ids = |pick: &dyn Fn(&Event) -> Option<String>| {
            let mut ids: Vec<String> = self
                .log
                .iter()
                .filter_map(|record| pick(&record.event))
                .collect();
            ids.sort();
            ids
        };
        assert_eq!(
            ids(&|event| if let Event::Call(call) = event {
                Some(call.id.to_string())
            } else {
                None
            }),
            ids(&|event| if let Event::Result(result) = event {
                Some(result.call_id.to_string())
            } else {
                None
            }),
        );
        assert_eq!(
            ids(&|event| if let Event::TurnStart(start) = event {
                Some(start.turn.to_string())
            } else {
                None
            }),
            ids(&|event| if let Event::TurnEnd(end) = event {
                Some(end.turn.to_string())
            } else {
                None
            }),
        );
        assert_eq!(
            ids(&|event| if let Event::Queued(queued) = event {
                Some(queued.id.to_string())
            } else {
                None
            }),
            ids(&|event| if let Event::User(message) = event {
                Some(message.id.as_ref()?.to_string())
            } else {
                None
            }),
        );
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
    let mut rewrites = HashSet::new();
    for seed in 0..40 {
        let mut world = World::new(
            seed,
            Vec::new(),
            3000 + 400 * seed as u32,
            [200, 900, 5000][seed as usize % 3],
        );
        for _ in 0..7 {
            world.replies_left = 10;
            world.say(Delivery::Queue);
            world.run();
        }
        assert!(world.log.iter().all(
            |r| !matches!(&r.event, Event::TurnEnd(end) if end.outcome == Outcome::Failed && end.limit == Some(crate::event::Limit::Context))
        ));
        rewrites.extend(
            world
                .log
                .iter()
                .map(|record| record.event.kind().to_owned()),
        );
        for request in world.requests.iter().step_by(9) {
            let messages = |request: &Request| {
                request
                    .items
                    .iter()
                    .map(|item| item.message.clone())
                    .collect::<Vec<_>>()
            };
            assert_eq!(
                messages(&replay(&world.log, request.number).unwrap()),
                messages(request)
            );
        }
    }
    assert!(
        ["context/prune", "context/summary", "context/summary-failed"]
            .iter()
            .all(|kind| rewrites.contains(*kind))
    );
}
