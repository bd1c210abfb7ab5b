//! The fold over a session's log.

use super::{Conclusion, Delivery, Envelope, Scripts, batch::CallBatch, repeats::RepeatDetector};
use crate::{
    approval::{Decision, Rule},
    context::{Item, ItemRole, LedgerDraft, View},
    event::{
        AssistantMessage, Choices, Chunk, Event, Limit, Origin, Outcome, PlanStatus, Record,
        RequestMark, SessionStart, ToolDefinition, TurnEnd, TurnStart, UserMessage,
    },
    ids::{MessageId, Seq},
    model::{Message, Purpose, Request, Source, Usage},
    policy::{Policy, StepLimit},
    tool::Access,
};
use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

/// All that a session's log says about it, up to some event.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub next_seq: Seq,
    pub start: Option<SessionStart>,
    pub choices: Choices,
    pub bases: Vec<String>,
    pub view: View,
    pub inbox: VecDeque<Envelope>,
    /// The files that the session knows, with the hash of what it saw.
    pub seen: BTreeMap<String, String>,
    /// Granted for the rest of the session.
    pub rules: Vec<Rule>,
    pub usage: Usage,
    pub turns: u32,
    /// That of the latest turn.
    pub policy: Option<Arc<Policy>>,
    pub last_end: Option<TurnEnd>,
    /// What has come of the latest turn's plan.
    pub plan: Option<PlanStatus>,
    pub scripts: Scripts,
    /// The tools that the model has written, by name.
    pub defined: BTreeMap<String, Arc<ToolDefinition>>,
    /// The last calls, if a script among them paused.
    pub(super) paused_batch: Option<CallBatch>,
    pub(super) purpose: Option<Purpose>,
    pub(super) received: HashSet<MessageId>,
    pub(super) requests: u32,
    pub(super) turn: Option<OpenTurn>,
    pub(super) answer: Arc<str>,
    pub(super) repeats: RepeatDetector,
}

/// A turn that has not ended.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenTurn {
    pub steps: u32,
    /// The steps taken before the present allowance was granted.
    pub spent: u32,
    pub renewals: u32,
    pub progress: AllowanceProgress,
    /// A hash of each result so far.
    pub result_hashes: HashSet<u64>,
    pub usage: Usage,
    pub has_prompt: bool,
    pub has_replied: bool,
    /// Whether the `until` command passed, if it has run since the model last replied.
    pub check: Option<bool>,
    /// How many answers it has turned down.
    pub failed_checks: u32,
    pub wrote_since_check: bool,
    pub request: Option<OpenRequest>,
    pub batch: Option<CallBatch>,
    /// The model has had the last word.
    pub answered: bool,
    pub has_given_up: bool,
}

/// A request that has had no reply yet.
#[derive(Clone, Debug)]
pub(super) struct OpenRequest {
    pub mark: RequestMark,
    /// What the present attempt has streamed so far.
    pub streamed: Chunk,
}

/// What the present allowance of steps has brought, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AllowanceProgress {
    #[default]
    Nothing,
    /// A command ran, and only the files can tell whether it did anything.
    Unknown,
    Made,
}

impl State {
    /// The state after these records.
    pub fn fold<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut state = Self::default();
        for record in records {
            state.apply(record);
        }
        state
    }

    /// Takes in the next record of the log.
    pub fn apply(&mut self, record: &Record) {
        let seq = record.seq;
        self.next_seq = seq + 1;
        self.usage += record.event.usage();
        if let Some(turn) = &mut self.turn {
            turn.usage += record.event.usage();
        }
        self.scripts.apply(&record.event);
        match &record.event {
            Event::ScriptResult(inner) => self.apply_inner_result(inner),
            Event::ScriptReopen(reopen) => self.reopen_batch(&reopen.script),
            Event::Defined(tool) => drop(self.defined.insert(tool.name.clone(), tool.clone())),
            Event::Removed(tool) => drop(self.defined.remove(&tool.name)),
            Event::SessionStart(start) => self.start = Some((**start).clone()),
            Event::Choices(choices) => self.apply_choices(choices),
            Event::Selection(selection) => self.bases.clone_from(&selection.bases),
            Event::Queued(envelope) => {
                self.received.insert(envelope.id.clone());
                self.inbox.push_back(envelope.clone());
            }
            Event::Dropped(dropped) => self.inbox.retain(|envelope| envelope.id != dropped.id),
            Event::Approval(decided) if decided.decision == Decision::Session => {
                self.rules.extend(decided.ask.rules.iter().cloned());
            }
            Event::Plan(answer) => self.plan = Some(answer.status),
            Event::TurnStart(start) => self.apply_turn_start(start),
            Event::TurnResume(resume) => self.apply_turn_resume(resume),
            Event::TurnEnd(end) => {
                self.turn = None;
                // A window that nothing fits in was a mistake, or has been cured since.
                if end.limit == Some(Limit::Context) {
                    self.view.learn_window(None);
                }
                self.last_end = Some(end.clone());
            }
            Event::Setup(setup) => self.view.set_up(setup.clone(), seq),
            Event::User(message) => self.apply_user_message(seq, message),
            Event::Prune(prune) => self.view.prune(prune, seq),
            Event::Summary(summary) => {
                self.view.summarise(summary, seq);
                self.repeats.note_summary();
                self.close_request();
            }
            Event::Rewind(rewind) => self.view.rewind(rewind.to, seq),
            Event::SummaryFailed(_) => self.close_request(),
            Event::Window(window) => {
                self.view.learn_window(Some(window.tokens));
                self.close_request();
            }
            Event::Assistant(message) => self.apply_reply(seq, message),
            event => self.apply_to_turn(seq, event),
        }
    }

    fn apply_turn_start(&mut self, start: &TurnStart) {
        self.turns = start.turn;
        self.plan = None;
        self.turn = Some(OpenTurn {
            has_prompt: start.continues,
            ..OpenTurn::default()
        });
        self.policy.clone_from(&start.policy);
        self.purpose = Some(start.purpose);
        self.repeats = RepeatDetector::default();
        self.answer = Arc::default();
        if !start.continues {
            self.view.turn = start.turn;
            self.paused_batch = None;
        }
    }

    fn apply_turn_resume(&mut self, resume: &TurnStart) {
        self.policy.clone_from(&resume.policy);
        let pauses = resume
            .policy
            .as_ref()
            .is_some_and(|policy| policy.step_limit == StepLimit::Pause);
        let Some(turn) = &mut self.turn else { return };
        turn.request = None;
        if pauses {
            turn.spent = turn.steps;
        }
        if let Some(batch) = &mut turn.batch {
            batch.resume();
        }
        self.close_batch_if_complete();
    }

    pub(super) fn open_request(&self) -> Option<&OpenRequest> {
        self.turn.as_ref()?.request.as_ref()
    }

    pub(super) fn close_request(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.request = None;
        }
    }

    fn apply_user_message(&mut self, seq: Seq, message: &UserMessage) {
        let queued = self
            .inbox
            .iter()
            .position(|envelope| Some(&envelope.id) == message.id.as_ref());
        let images = queued
            .and_then(|n| self.inbox.remove(n))
            .map(|envelope| envelope.images)
            .unwrap_or_default();
        let role = match (&message.section, message.origin) {
            (Some(section), _) => ItemRole::Section(section.clone()),
            (None, Origin::User) => ItemRole::Prompt,
            (None, _) => ItemRole::Plain,
        };
        let source = match message.origin {
            Origin::Knowledge => Source::KnowledgeBase,
            Origin::Skill => Source::Skill,
            Origin::User | Origin::Troupe if message.section.is_some() => Source::SystemPrompt,
            Origin::User | Origin::Troupe => Source::History,
        };
        if let Some(turn) = &mut self.turn {
            turn.answered = false;
            turn.has_prompt |= role == ItemRole::Prompt;
        }
        let message = Message::User {
            text: message.text.clone(),
            images,
        };
        let item = Item::new(seq, self.view.turn, source, role, message);
        self.view.push(item);
    }

    fn apply_reply(&mut self, seq: Seq, message: &AssistantMessage) {
        if let Some(usage) = message.usage.filter(|usage| !usage.estimated) {
            self.view.calibrate(usage.input_tokens);
        }
        self.answer = if message.calls == 0 {
            message.text.clone()
        } else {
            Arc::default()
        };
        let Some(turn) = &mut self.turn else { return };
        turn.request = None;
        turn.answered = message.calls == 0 && message.cut.is_none();
        if !message.unasked {
            turn.has_replied = true;
            turn.check = None;
        }
        turn.batch = Some(CallBatch::new(seq, message.clone()));
        self.close_batch_if_complete();
    }

    /// Takes in an event that means something only while a turn is open.
    fn apply_to_turn(&mut self, seq: Seq, event: &Event) {
        let Some(turn) = &mut self.turn else { return };
        match event {
            Event::Request(mark) => {
                self.requests = mark.request;
                turn.request = Some(OpenRequest {
                    mark: mark.clone(),
                    streamed: Chunk::default(),
                });
            }
            Event::Renewal(renewal) => {
                turn.renewals = renewal.number;
                turn.spent = turn.steps;
                turn.progress = AllowanceProgress::Nothing;
            }
            Event::Check(check) => {
                turn.check = Some(check.passed);
                turn.failed_checks += u32::from(turn.answered && !check.passed);
                turn.wrote_since_check = false;
            }
            Event::Retry(_) => {
                if let Some(request) = &mut turn.request {
                    request.streamed = Chunk::default();
                }
            }
            Event::Chunk(chunk) => {
                if let Some(request) = &mut turn.request {
                    request.streamed.text.push_str(&chunk.text);
                    request.streamed.reasoning.push_str(&chunk.reasoning);
                }
            }
            Event::Call(call) => {
                if let Some(batch) = &mut turn.batch {
                    batch.add_call(seq, call.clone());
                }
            }
            Event::CallStart(start) => {
                if let Some(batch) = &mut turn.batch {
                    self.repeats.progressed |= start.access != Access::Read;
                    batch.mark_started(start);
                }
            }
            Event::Result(result) => self.apply_result(seq, result),
            _ => {}
        }
    }

    /// The request that `mark` stands for, ready to be counted.
    pub(super) fn draft(&mut self, mark: &RequestMark) -> Option<LedgerDraft> {
        let prefix_break = self.view.take_prefix_break();
        let steps = self.turn.as_ref()?.steps;
        let request = self.view.request(mark)?;
        let policy = self.policy.as_ref()?;
        Some(self.view.draft(request, policy, steps, prefix_break))
    }

    /// Whether the model has had the last word in the open turn.
    pub(super) fn has_answer(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.answered)
    }

    /// Whether the open turn has its answer, and the `until` command has passed since.
    pub(super) fn has_checked_answer(&self) -> bool {
        let needs_check = self
            .policy
            .as_ref()
            .is_some_and(|policy| policy.must_pass().is_some());
        let turn = self.turn.as_ref();
        turn.is_some_and(|turn| turn.answered && (!needs_check || turn.check == Some(true)))
    }

    pub fn has_open_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// What the open turn has used, its children aside.
    pub fn turn_usage(&self) -> Usage {
        self.turn
            .as_ref()
            .map(|turn| turn.usage)
            .unwrap_or_default()
    }

    /// The message that the next turn would start with.
    pub fn next_prompt(&self) -> Option<&Envelope> {
        self.inbox
            .iter()
            .find(|envelope| envelope.delivery != Delivery::Note)
    }

    /// What to log so that `choices` hold from here on.
    pub fn choice_events(&self, choices: Choices) -> Vec<Event> {
        let choices = choices.over(&self.choices);
        let mut events = Vec::new();
        if choices != self.choices {
            events.push(Event::Choices(Box::new(choices.clone())));
        }
        if let Some(bases) = choices.bases
            && bases != self.bases
        {
            events.push(Event::Selection(crate::event::Selection { bases }));
        }
        events
    }

    fn apply_choices(&mut self, choices: &Choices) {
        self.choices = choices.clone();
        // What is chosen for a prompt that could not begin its turn corrects what it came with.
        let is_due = self.turn.is_none()
            && self
                .last_end
                .as_ref()
                .is_none_or(|end| end.outcome == crate::event::Outcome::Done);
        let mut prompts = self.inbox.iter_mut().filter(|_| is_due);
        if let Some(prompt) = prompts.find(|envelope| envelope.delivery != Delivery::Note) {
            prompt.choices = None;
        }
    }

    pub fn has_received(&self, id: &MessageId) -> bool {
        self.received.contains(id)
    }

    /// The messages that have left the inbox.
    pub fn delivered(&self) -> Vec<MessageId> {
        let mut delivered = self.received.clone();
        for envelope in &self.inbox {
            delivered.remove(&envelope.id);
        }
        delivered.into_iter().collect()
    }

    /// Whether `resume` would find nothing to do.
    pub fn is_finished(&self) -> bool {
        let done = self
            .last_end
            .as_ref()
            .is_none_or(|end| end.outcome == Outcome::Done);
        done && self.turn.is_none() && self.next_prompt().is_none()
    }

    /// How the last turn ended, if any has.
    pub fn conclusion(&self) -> Option<Conclusion> {
        Some(Conclusion {
            end: self.last_end.clone()?,
            answer: self.answer.clone(),
            usage: self.usage,
        })
    }
}

/// A session's request of this number, from its log alone.
pub fn replay(records: &[Record], number: u32) -> Option<Request> {
    let mut state = State::default();
    for record in records {
        state.apply(record);
        if let Event::Request(mark) = &record.event
            && mark.request == number
            && let Some(request) = state.view.request(mark)
        {
            return Some(request);
        }
    }
    None
}
