//! The fold over a session's log.

use super::{Conclusion, Delivery, Envelope};
use crate::{
    approval::{Decision, Rule},
    context::{Draft, Item, Role, View},
    event::{
        AssistantMessage, Choices, Chunk, Event, Origin, Record, RequestMark, SessionStart,
        ToolResult, TurnEnd, TurnStart, UserMessage,
    },
    ids::{CallId, MessageId, Seq},
    model::{Message, Purpose, Request, Source, ToolCall, Usage},
    policy::{Policy, StepLimit},
    tool::Access,
};
use serde_json::Value;
use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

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
    pub(super) purpose: Option<Purpose>,
    pub(super) received: HashSet<MessageId>,
    pub(super) requests: u32,
    pub(super) turn: Option<Turn>,
    pub(super) answer: Arc<str>,
    pub(super) loops: Loops,
}

/// A turn that has not ended.
#[derive(Clone, Debug, Default)]
pub(super) struct Turn {
    pub steps: u32,
    /// The steps taken before the present allowance was granted.
    pub spent: u32,
    pub renewals: u32,
    pub progress: Progress,
    /// A hash of each result so far.
    results: HashSet<u64>,
    pub usage: Usage,
    pub has_prompt: bool,
    pub has_replied: bool,
    /// Whether the `until` command passed, if it has run since the model last replied.
    pub check: Option<bool>,
    /// How many answers it has turned down.
    pub failed_checks: u32,
    pub wrote_since_check: bool,
    pub request: Option<(RequestMark, Chunk)>,
    pub batch: Option<Batch>,
    /// The model has had the last word.
    pub answered: bool,
}

/// What the present allowance of steps has brought, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    #[default]
    Nothing,
    /// A command ran, and only the files can tell whether it did anything.
    Unknown,
    Made,
}

/// A reply's calls. They enter the context together with their results, in call order.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    seq: Seq,
    message: AssistantMessage,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub seq: Seq,
    pub call: ToolCall,
    pub started: Option<Access>,
    /// It was started by the process that drives the session now.
    pub running: bool,
    pub result: Option<(Seq, ToolResult)>,
}

/// The signs of a model going in circles.
#[derive(Clone, Debug, Default)]
pub(super) struct Loops {
    recent: VecDeque<u64>,
    /// The calls made since the last summary, and between the two before.
    windows: [HashSet<u64>; 3],
    progressed: bool,
    /// Summaries in a row with no new call and no write between them.
    pub idle_summaries: u32,
}

const RECENT_REPLIES: usize = 200;

impl Loops {
    /// How many times in a row `calls`, or the pair of replies that they end, would have come.
    pub fn repeats(&self, calls: &[ToolCall]) -> u32 {
        let newest: Vec<u64> = [signature(calls)]
            .into_iter()
            .chain(self.recent.iter().rev().copied())
            .collect();
        let cycles = |period: usize| {
            newest
                .chunks_exact(period)
                .take_while(|c| *c == &newest[..period])
                .count()
        };
        cycles(1).max(cycles(2)) as u32
    }

    fn replied(&mut self, calls: &[ToolCall]) {
        let signature = signature(calls);
        self.progressed |= !self
            .windows
            .iter()
            .any(|window| window.contains(&signature));
        self.windows[0].insert(signature);
        self.recent.push_back(signature);
        if self.recent.len() > RECENT_REPLIES {
            self.recent.pop_front();
        }
    }

    fn summarised(&mut self) {
        self.idle_summaries = if std::mem::take(&mut self.progressed) {
            0
        } else {
            self.idle_summaries + 1
        };
        self.windows.rotate_right(1);
        self.windows[0].clear();
    }
}

/// The same for calls that differ only in spacing or the order of keys.
fn signature(calls: &[ToolCall]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for call in calls {
        call.name.hash(&mut hasher);
        match serde_json::from_str::<Value>(&call.arguments) {
            Ok(arguments) => arguments.hash(&mut hasher),
            Err(_) => call.arguments.hash(&mut hasher),
        }
    }
    hasher.finish()
}

fn hash(result: &ToolResult) -> u64 {
    let mut hasher = DefaultHasher::new();
    result.text.hash(&mut hasher);
    for image in &result.images {
        image.base64.hash(&mut hasher);
    }
    hasher.finish()
}

impl State {
    pub fn fold<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut state = Self::default();
        records.into_iter().for_each(|record| state.apply(record));
        state
    }

    pub fn apply(&mut self, record: &Record) {
        let seq = record.seq;
        self.next_seq = seq + 1;
        self.usage += record.event.usage();
        if let Some(turn) = &mut self.turn {
            turn.usage += record.event.usage();
        }
        match &record.event {
            Event::SessionStart(start) => self.start = Some((**start).clone()),
            Event::Choices(choices) => self.choices = (**choices).clone(),
            Event::Selection(selection) => self.bases.clone_from(&selection.bases),
            Event::Queued(envelope) => {
                self.received.insert(envelope.id.clone());
                self.inbox.push_back(envelope.clone());
            }
            Event::Dropped(dropped) => self.inbox.retain(|envelope| envelope.id != dropped.id),
            Event::Approval(decided) if decided.decision == Decision::Session => {
                self.rules.extend(decided.ask.rules.iter().cloned());
            }
            Event::TurnStart(start) => self.begin(start),
            Event::TurnResume(resume) => self.resume(resume),
            Event::TurnEnd(end) => {
                self.turn = None;
                // A window that nothing fits in was a mistake, or has been cured since.
                if end.limit == Some(crate::event::Limit::Context) {
                    self.view.learn_window(None);
                }
                self.last_end = Some(end.clone());
            }
            Event::Setup(setup) => self.view.set_up(setup.clone(), seq),
            Event::User(message) => self.hear(seq, message),
            Event::Prune(prune) => self.view.prune(prune, seq),
            Event::Summary(summary) => {
                self.view.summarise(summary, seq);
                self.loops.summarised();
                self.close_request();
            }
            Event::Rewind(rewind) => self.view.rewind(rewind.to, seq),
            Event::SummaryFailed(_) => self.close_request(),
            Event::Window(window) => {
                self.view.learn_window(Some(window.tokens));
                self.close_request();
            }
            Event::Assistant(message) => self.reply(seq, message),
            event => self.apply_to_step(seq, event),
        }
    }

    fn begin(&mut self, start: &TurnStart) {
        self.turns = start.turn;
        self.turn = Some(Turn {
            has_prompt: start.continues,
            ..Turn::default()
        });
        self.policy.clone_from(&start.policy);
        self.purpose = Some(start.purpose);
        self.loops = Loops::default();
        self.answer = Arc::default();
        if !start.continues {
            self.view.turn = start.turn;
        }
    }

    fn resume(&mut self, resume: &TurnStart) {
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
        // Only the calls that were logged can be answered.
        if let Some(batch) = &mut turn.batch {
            batch.message.calls = batch.slots.len();
            batch.slots.iter_mut().for_each(|slot| slot.running = false);
        }
        self.settle();
    }

    pub(super) fn close_request(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.request = None;
        }
    }

    fn hear(&mut self, seq: Seq, message: &UserMessage) {
        let queued = self
            .inbox
            .iter()
            .position(|envelope| Some(&envelope.id) == message.id.as_ref());
        let images = queued
            .and_then(|n| self.inbox.remove(n))
            .map(|envelope| envelope.images)
            .unwrap_or_default();
        let role = match (&message.section, message.origin) {
            (Some(section), _) => Role::Section(section.clone()),
            (None, Origin::User) => Role::Prompt,
            (None, _) => Role::Plain,
        };
        let source = match message.origin {
            Origin::Knowledge => Source::KnowledgeBase,
            Origin::Skill => Source::Skill,
            _ if message.section.is_some() => Source::SystemPrompt,
            Origin::User | Origin::Troupe => Source::History,
        };
        if let Some(turn) = &mut self.turn {
            turn.answered = false;
            turn.has_prompt |= role == Role::Prompt;
        }
        self.view.push(Item::new(
            seq,
            self.view.turn,
            source,
            role,
            Message::User {
                text: message.text.clone(),
                images,
            },
        ));
    }

    fn reply(&mut self, seq: Seq, message: &AssistantMessage) {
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
        turn.batch = Some(Batch {
            seq,
            message: message.clone(),
            slots: Vec::new(),
        });
        self.settle();
    }

    fn apply_to_step(&mut self, seq: Seq, event: &Event) {
        let Some(turn) = &mut self.turn else { return };
        match (event, &mut turn.request, &mut turn.batch) {
            (Event::Request(mark), request, _) => {
                self.requests = mark.request;
                *request = Some((mark.clone(), Chunk::default()));
            }
            (Event::Renewal(renewal), ..) => {
                turn.renewals = renewal.number;
                turn.spent = turn.steps;
                turn.progress = Progress::Nothing;
            }
            (Event::Check(check), ..) => {
                turn.check = Some(check.passed);
                turn.failed_checks += u32::from(turn.answered && !check.passed);
                turn.wrote_since_check = false;
            }
            (Event::Retry(_), Some((_, streamed)), _) => *streamed = Chunk::default(),
            (Event::Chunk(chunk), Some((_, streamed)), _) => {
                streamed.text.push_str(&chunk.text);
                streamed.reasoning.push_str(&chunk.reasoning);
            }
            (Event::Call(call), _, Some(batch)) => {
                batch.slots.push(Slot {
                    seq,
                    call: call.clone(),
                    started: None,
                    running: false,
                    result: None,
                });
            }
            (Event::CallStart(start), _, Some(batch)) => {
                self.loops.progressed |= start.access != Access::Read;
                batch
                    .slots
                    .iter_mut()
                    .filter(|s| s.call.id == start.call_id)
                    .for_each(|s| (s.started, s.running) = (Some(start.access), true));
            }
            (Event::Result(result), _, Some(batch)) => {
                for seen in result.all_seen() {
                    self.seen.insert(seen.path.clone(), seen.hash.clone());
                }
                if let Some(slot) = batch
                    .slots
                    .iter_mut()
                    .find(|slot| slot.call.id == result.call_id)
                {
                    let wrote = slot.started.is_some_and(|access| access != Access::Read);
                    let is_new = result.same_as.is_none() && turn.results.insert(hash(result));
                    let progress = if is_new || wrote && result.seen.is_some() {
                        Progress::Made
                    } else if wrote {
                        Progress::Unknown
                    } else {
                        Progress::Nothing
                    };
                    turn.progress = turn.progress.max(progress);
                    turn.wrote_since_check |= wrote;
                    slot.result = Some((seq, (**result).clone()));
                }
                self.settle();
            }
            _ => {}
        }
    }

    /// Moves a batch into the context once every call has its result.
    fn settle(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        let complete = |b: &mut Batch| {
            b.slots.len() >= b.message.calls && b.slots.iter().all(|s| s.result.is_some())
        };
        let Some(Batch {
            seq,
            message,
            slots,
        }) = turn.batch.take_if(complete)
        else {
            return;
        };
        let mut calls: Vec<ToolCall> = slots.iter().map(|slot| slot.call.clone()).collect();
        if !calls.is_empty() && !message.unasked {
            turn.steps += 1;
            self.loops.replied(&calls);
        }
        let mut results = slots.iter().flat_map(|slot| &slot.result);
        if message.concludes && results.all(|(_, result)| result.succeeded()) {
            turn.answered = true;
            self.answer = message.text.clone();
        }
        // Providers refuse a history whose arguments are not a JSON object.
        for call in &mut calls {
            if !serde_json::from_str::<Value>(&call.arguments).is_ok_and(|value| value.is_object())
            {
                call.arguments = "{}".into();
            }
        }
        let AssistantMessage {
            text,
            reasoning,
            opaque,
            ..
        } = message;
        let reply = Message::Assistant {
            text,
            reasoning,
            calls,
            opaque,
        };
        self.view.push(Item::new(
            seq,
            self.view.turn,
            Source::History,
            Role::Plain,
            reply,
        ));
        for (seq, result) in slots.into_iter().filter_map(|slot| slot.result) {
            let ToolResult {
                call_id: call,
                text,
                images,
                is_error,
                ..
            } = result;
            if result.ends_turn {
                turn.answered = true;
                self.answer = text.clone();
            }
            let original = result
                .same_as
                .and_then(|to| self.view.items().iter().find(|item| item.seq == to));
            let role = original.map_or(Role::Plain, |item| Role::Pointer {
                to: item.seq,
                original: item.message.text().clone(),
            });
            let source = result.source.unwrap_or(Source::ToolResult);
            self.view.push(Item::new(
                seq,
                self.view.turn,
                source,
                role,
                Message::Tool {
                    call,
                    text,
                    images,
                    is_error,
                },
            ));
        }
    }

    pub(super) fn slots(&self) -> &[Slot] {
        self.turn
            .as_ref()
            .and_then(|turn| turn.batch.as_ref())
            .map_or(&[], |batch| &batch.slots)
    }

    pub(super) fn open_slot(&self, id: &CallId) -> Option<&Slot> {
        self.slots()
            .iter()
            .find(|slot| slot.call.id == *id && slot.result.is_none())
    }

    /// The request that `mark` stands for, ready to be counted.
    pub(super) fn draft(&mut self, mark: &RequestMark) -> Option<Draft> {
        let broken = self.view.take_break();
        let steps = self.turn.as_ref()?.steps;
        Some(self.view.draft(
            self.view.request(mark)?,
            self.policy.as_ref()?,
            steps,
            broken,
        ))
    }

    /// Whether the open turn has its answer, and the `until` command has passed since.
    pub(super) fn has_checked_answer(&self) -> bool {
        let needs_check = self
            .policy
            .as_ref()
            .is_some_and(|policy| policy.until.is_some());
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

    pub fn has_received(&self, id: &MessageId) -> bool {
        self.received.contains(id)
    }

    /// Whether `resume` would find nothing to do.
    pub fn is_finished(&self) -> bool {
        let done = self
            .last_end
            .as_ref()
            .is_none_or(|end| end.outcome == crate::event::Outcome::Done);
        done && self.turn.is_none() && self.next_prompt().is_none()
    }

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
    records.iter().find_map(|record| {
        state.apply(record);
        match &record.event {
            Event::Request(mark) if mark.request == number => state.view.request(mark),
            _ => None,
        }
    })
}
