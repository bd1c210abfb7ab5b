//! The life of a turn: how it begins, moves on, ends and recovers.

use super::{Conclusion, Delivery, Effect, Envelope, Input, Plan, State, Step, tries::Tries};
use crate::{
    event::{
        AssistantMessage, CallStatus, Cut, Dropped, Event, Limit, ModeSet, Origin, Outcome, Record,
        ToolResult, TurnEnd, TurnStart, UserMessage,
    },
    ids::{MessageId, SessionId},
    model::{Message, Purpose},
    ports::Durability,
    tool::Access,
};
use jiff::Timestamp;
use std::{collections::HashSet, sync::Arc};

const MAX_OBJECTIONS: u32 = 3;
const MAX_IDLE_SUMMARIES: u32 = 3;
const OUTCOME_UNKNOWN: &str = "Interrupted: troupe stopped while this call was running, so its outcome is unknown. \
It was not repeated. Check what it did before you try it again.";
const NOT_STARTED: &str = "Not run: the turn was interrupted before this call started.";

const CUT_SHORT: &str = "Your reply above was cut short. Carry on, and give your answer in full.";
const RESUMED: &str = "The user has resumed this turn. Whatever stopped it no longer holds: carry on, \
and make again any call that was not run and is still needed.";

pub struct Machine {
    id: SessionId,
    pub(super) state: State,
    /// What dies with the process: nothing here is needed to rebuild a request.
    pub(super) live: Live,
    pub(super) phase: Phase,
    /// Queued messages wait for a person, because the last turn did not end well.
    halted: bool,
    /// The next turn carries on with the last one's prompt.
    carry_on: bool,
    pub(super) compact: bool,
    /// Why the latest attempt ended, when no turn came of it.
    unstarted: Option<(Outcome, String)>,
    now: Timestamp,
    pub(super) step: Step,
}

#[derive(Default)]
pub(super) struct Live {
    pub plan: Option<Plan>,
    pub cancelled: bool,
    /// For the model, once the running calls have their results.
    pub warning: Option<String>,
    /// No summary is tried again until the context has passed this size.
    pub summary_failed_at: Option<u32>,
    pub summaries: u32,
    pub overflows: u32,
    /// What the provider said at the last of them.
    pub refusal: Option<String>,
    pub cut_replies: u32,
    /// Replies in a row that were empty, or held no call that could be run.
    pub failed_replies: u32,
    /// The prompt's files and test are still to be given to a model in the text style.
    pub owes_attachments: bool,
    pub tries: Tries,
    objections: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Idle,
    Preparing,
    Running,
    /// The steps are used up, and a reply's calls wait to hear whether there are more.
    Surveying,
    Checking,
    Reviewing,
}

fn empty_step() -> Step {
    Step {
        records: Vec::new(),
        durability: Durability::Written,
        effects: Vec::new(),
    }
}

impl Machine {
    pub fn restore(id: SessionId, records: &[Record]) -> Self {
        let ledger = |record: &Record| {
            if let Event::Ledger(entry) = &record.event {
                Some(entry.request)
            } else {
                None
            }
        };
        let counted: HashSet<u32> = records.iter().filter_map(ledger).collect();
        let (mut state, mut step) = (State::default(), empty_step());
        for record in records {
            state.apply(record);
            match &record.event {
                Event::Request(mark) if counted.contains(&mark.request) => {
                    _ = state.view.take_break()
                }
                Event::Request(mark) => step.effects.extend(state.draft(mark).map(Effect::Count)),
                _ => {}
            }
        }
        Self {
            id,
            state,
            live: Live::default(),
            phase: Phase::Idle,
            halted: true,
            carry_on: false,
            compact: false,
            unstarted: None,
            now: Timestamp::UNIX_EPOCH,
            step,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    pub fn conclusion(&self) -> Conclusion {
        let unstarted = |(outcome, reason): (Outcome, String)| Conclusion {
            end: TurnEnd {
                turn: self.state.turns,
                outcome,
                limit: None,
                reason,
            },
            answer: Arc::default(),
            usage: self.state.usage,
        };
        match (self.unstarted.clone(), self.state.conclusion()) {
            (None, Some(conclusion)) => conclusion,
            (end, _) => unstarted(end.unwrap_or((Outcome::Done, String::new()))),
        }
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) -> Step {
        self.now = now;
        let was_idle = self.is_idle();
        let running = self.phase == Phase::Running;
        match input {
            Input::Log(event) => self.log(event),
            Input::Recover { resume } if was_idle => self.recover(resume, None),
            Input::Abandon(reason) if was_idle => self.recover(false, Some(reason)),
            Input::Message(envelope) => self.receive(envelope),
            Input::Withdraw(id) if self.phase != Phase::Preparing => {
                self.drop_message(id, "withdrawn".into())
            }
            Input::Compact => self.compact = true,
            Input::Cancel => self.cancel(),
            Input::Prepared(plan) if self.phase == Phase::Preparing => self.begin(*plan),
            Input::Unprepared {
                reason,
                drop_prompt,
            } if self.phase == Phase::Preparing => {
                if let Some(prompt) = self.state.next_prompt().filter(|_| drop_prompt) {
                    self.drop_message(prompt.id.clone(), reason.clone());
                }
                self.give_up(Outcome::Failed, reason);
            }
            Input::Reviewed(objection) if self.phase == Phase::Reviewing => {
                self.reviewed(objection)
            }
            Input::Checked(check) if self.phase == Phase::Checking => self.checked(check),
            Input::Surveyed(changed) if self.phase == Phase::Surveying => self.surveyed(changed),
            Input::Streamed(chunk) if running && self.is_asking() => self.log(Event::Chunk(chunk)),
            Input::Replied(reply) if running && self.is_asking() => self.replied(*reply, None),
            Input::RepliedInText(reply, blocks) if running && self.is_asking() => {
                self.replied(*reply, Some(blocks))
            }
            Input::RequestFailed(error) if running && self.is_asking() => {
                self.request_failed(error)
            }
            Input::OverBudget(reason) if running && self.is_asking() => {
                self.end(Outcome::Stopped, Some(Limit::Budget), reason)
            }
            Input::Starting(start)
                if running
                    && !self.live.cancelled
                    && self.state.open_slot(&start.call_id).is_some() =>
            {
                if start.access != Access::Read {
                    self.sync();
                }
                self.log(Event::CallStart(start));
            }
            Input::Finished(result) if running => self.finished(*result),
            // It belongs to a request, a call or a turn that is already over.
            _ => {}
        }
        self.advance();
        std::mem::replace(&mut self.step, empty_step())
    }

    pub(super) fn log(&mut self, event: Event) {
        if matches!(event, Event::Changes(_) | Event::Undo(_) | Event::Undone(_)) {
            self.sync();
        }
        let record = Record {
            seq: self.state.next_seq,
            time: self.now,
            session: self.id.clone(),
            event,
        };
        self.state.apply(&record);
        self.step.records.push(Arc::new(record));
    }

    fn sync(&mut self) {
        self.step.durability = Durability::Synced;
    }

    pub(super) fn tell(&mut self, origin: Origin, text: impl Into<Arc<str>>) {
        self.log(Event::User(UserMessage {
            text: text.into(),
            origin,
            id: None,
            section: None,
        }));
    }

    fn is_asking(&self) -> bool {
        self.state
            .turn
            .as_ref()
            .is_some_and(|turn| turn.request.is_some())
    }

    fn receive(&mut self, envelope: Envelope) {
        if self.state.has_received(&envelope.id) {
            return;
        }
        self.halted &= envelope.delivery == Delivery::Note;
        // Its sender is told that it is safe. A prompt to an idle session is synced before its turn's first write.
        if !self.is_idle() || envelope.delivery == Delivery::Note {
            self.sync();
        }
        self.log(Event::Queued(envelope));
    }

    fn drop_message(&mut self, id: MessageId, reason: String) {
        if self.state.inbox.iter().any(|envelope| envelope.id == id) {
            self.log(Event::Dropped(Dropped { id, reason }));
        }
    }

    fn deliver(&mut self, envelope: &Envelope) {
        self.live.tries.keep_all();
        let origin = if envelope.delivery == Delivery::Note {
            Origin::Troupe
        } else {
            Origin::User
        };
        self.log(Event::User(UserMessage {
            text: envelope.text.clone(),
            origin,
            id: Some(envelope.id.clone()),
            section: None,
        }));
    }

    /// A call with no result may have changed the world, so only those that cannot have are run again.
    fn recover(&mut self, resume: bool, failure: Option<String>) {
        self.halted = !resume;
        let Some(turn) = &self.state.turn else {
            self.carry_on = resume
                && self
                    .state
                    .last_end
                    .as_ref()
                    .is_some_and(|end| end.outcome != Outcome::Done);
            return;
        };
        let has_prompt = turn.has_prompt;
        let answered = self.state.has_checked_answer();
        self.keep_streamed_text();
        let unknown = self
            .state
            .slots()
            .iter()
            .any(|s| s.result.is_none() && s.started == Some(Access::Write));
        // The calls after one whose outcome is unknown may depend on it, so the model decides on them anew.
        if unknown || !resume {
            self.answer_open_calls(true);
        }
        if !resume || !has_prompt {
            self.log_resume(self.state.policy.clone());
            match failure {
                Some(reason) => self.end(Outcome::Failed, None, reason),
                None => self.end(
                    if answered {
                        Outcome::Done
                    } else {
                        Outcome::Interrupted
                    },
                    None,
                    String::new(),
                ),
            }
        }
    }

    fn log_resume(&mut self, policy: Option<Arc<crate::policy::Policy>>) {
        let purpose = self.state.purpose.unwrap_or(Purpose::Turn);
        self.log(Event::TurnResume(TurnStart {
            turn: self.state.turns,
            policy,
            purpose,
            continues: true,
        }));
    }

    fn keep_streamed_text(&mut self) {
        let request = self
            .state
            .turn
            .as_ref()
            .and_then(|turn| turn.request.clone());
        if let Some((_, streamed)) =
            request.filter(|(mark, streamed)| mark.summarise.is_none() && !streamed.text.is_empty())
        {
            let (text, reasoning) = (streamed.text.into(), streamed.reasoning.into());
            let message = AssistantMessage {
                text,
                reasoning,
                cut: Some(Cut::Interrupted),
                ..AssistantMessage::default()
            };
            self.log(Event::Assistant(Box::new(message)));
        }
        self.state.close_request();
    }

    fn answer_open_calls(&mut self, running_too: bool) {
        let open = self
            .state
            .slots()
            .iter()
            .filter(|slot| slot.result.is_none());
        let results: Vec<ToolResult> = open
            .filter_map(|slot| match slot.started {
                None => Some(ToolResult::error(
                    slot.call.id.clone(),
                    CallStatus::NotStarted,
                    NOT_STARTED,
                )),
                Some(_) => (running_too || !slot.running).then(|| {
                    ToolResult::error(slot.call.id.clone(), CallStatus::Unknown, OUTCOME_UNKNOWN)
                }),
            })
            .collect();
        results
            .into_iter()
            .for_each(|result| self.log(Event::Result(Box::new(result))));
    }

    fn cancel(&mut self) {
        self.halted = true;
        self.carry_on = false;
        if self.is_idle() || self.live.cancelled {
            return;
        }
        self.step.effects.push(Effect::Abort);
        if self.phase == Phase::Preparing {
            return self.give_up(Outcome::Interrupted, String::new());
        }
        self.live.cancelled = true;
        self.phase = Phase::Running;
        self.keep_streamed_text();
        self.answer_open_calls(false);
    }

    fn give_up(&mut self, outcome: Outcome, reason: String) {
        self.unstarted = Some((outcome, reason));
        self.halted = true;
        self.carry_on = false;
        self.phase = Phase::Idle;
    }

    fn begin(&mut self, mut plan: Plan) {
        self.phase = Phase::Running;
        self.unstarted = None;
        let (policy, resuming) = (plan.policy.clone(), self.state.has_open_turn());
        let continues = std::mem::take(&mut self.carry_on);
        let prompt = self
            .state
            .next_prompt()
            .filter(|_| !resuming && !continues)
            .cloned();
        if self
            .state
            .policy
            .as_ref()
            .is_none_or(|last| last.mode != policy.mode)
        {
            self.log(Event::Mode(ModeSet { mode: policy.mode }));
        }
        if resuming {
            self.log_resume(Some(policy));
        } else {
            let purpose = prompt
                .as_ref()
                .map_or(self.state.purpose, |prompt| prompt.purpose)
                .unwrap_or(Purpose::Turn);
            self.log(Event::TurnStart(TurnStart {
                turn: self.state.turns + 1,
                policy: Some(policy),
                purpose,
                continues,
            }));
        }
        self.step.effects.push(Effect::Began {
            turn: self.state.turns,
        });
        self.keep_what_was_learnt(&mut plan);
        self.set_up(plan.model.clone(), &plan);
        self.live = Live {
            plan: Some(plan.clone()),
            owes_attachments: prompt.is_some(),
            ..Live::default()
        };
        if !self.state.slots().is_empty() {
            return self.dispatch();
        }
        if self.state.turn.as_ref().is_some_and(|turn| turn.answered) {
            return;
        }
        if prompt.is_none() {
            self.explain_resume();
        }
        self.update_sections(&plan);
        let notes: Vec<Envelope> = self
            .state
            .inbox
            .iter()
            .filter(|e| e.delivery == Delivery::Note)
            .cloned()
            .collect();
        // The first message of all is the prompt; later, news comes before the prompt that may depend on it.
        if !self.state.view.items().is_empty() {
            notes.iter().for_each(|note| self.deliver(note));
        }
        prompt.iter().for_each(|prompt| self.deliver(prompt));
        plan.notes
            .into_iter()
            .for_each(|(origin, text)| self.tell(origin, text));
    }

    /// A model that last read "Not run: the limit was reached" would take that to hold still.
    fn explain_resume(&mut self) {
        let last = self.state.view.items().last();
        match last.map(|item| &item.message) {
            Some(Message::Assistant { .. }) => self.tell(Origin::Troupe, CUT_SHORT),
            Some(Message::Tool { is_error: true, .. }) => self.tell(Origin::Troupe, RESUMED),
            _ => {}
        }
    }

    fn reviewed(&mut self, objection: Option<String>) {
        self.phase = Phase::Running;
        match objection {
            Some(text) if self.live.objections < MAX_OBJECTIONS => {
                self.live.objections += 1;
                self.tell(Origin::Troupe, text);
            }
            Some(text) => self.end(
                Outcome::Stopped,
                Some(Limit::Repeats),
                format!(
                    "the answer was refused {} times: {text}",
                    MAX_OBJECTIONS + 1
                ),
            ),
            None if self.steering().is_empty() => self.end(Outcome::Done, None, String::new()),
            None => {}
        }
    }

    pub(super) fn end(&mut self, outcome: Outcome, limit: Option<Limit>, reason: String) {
        let turn = self.state.turns;
        self.log(Event::TurnEnd(TurnEnd {
            turn,
            outcome,
            limit,
            reason,
        }));
        self.sync();
        self.step.effects.push(Effect::Ended { turn });
        self.halted |= matches!(outcome, Outcome::Failed | Outcome::Stopped);
        self.live = Live::default();
        self.phase = Phase::Idle;
    }

    fn steering(&self) -> Vec<Envelope> {
        self.state
            .inbox
            .iter()
            .filter(|envelope| envelope.delivery != Delivery::Queue)
            .cloned()
            .collect()
    }

    /// Goes on until something must be waited for.
    fn advance(&mut self) {
        if self.phase == Phase::Running && !self.is_asking() && self.state.slots().is_empty() {
            self.next_step();
        }
        let unfinished = self.state.has_open_turn() || self.carry_on;
        if self.is_idle() && !self.halted && (unfinished || self.state.next_prompt().is_some()) {
            self.phase = Phase::Preparing;
            self.step.effects.push(Effect::Prepare(
                self.state.next_prompt().filter(|_| !unfinished).cloned(),
            ));
        }
    }

    fn next_step(&mut self) {
        let answered = |state: &State| state.turn.as_ref().is_some_and(|turn| turn.answered);
        if self.live.cancelled {
            return self.end(
                if self.state.has_checked_answer() {
                    Outcome::Done
                } else {
                    Outcome::Interrupted
                },
                None,
                String::new(),
            );
        }
        if let Some(warning) = self.live.warning.take() {
            self.tell(Origin::Troupe, warning);
        }
        self.steering()
            .iter()
            .for_each(|envelope| self.deliver(envelope));
        if self.attach() || self.start_check() {
            return;
        }
        if answered(&self.state) {
            self.phase = Phase::Reviewing;
            return self.step.effects.push(Effect::Review {
                answer: self.state.answer.clone(),
            });
        }
        if self.take_back_failed_try() {
            return;
        }
        if let Some(reason) = self.out_of_tries() {
            return self.end(Outcome::Failed, Some(Limit::Check), reason);
        }
        if self.state.loops.idle_summaries >= MAX_IDLE_SUMMARIES {
            let reason = "the context keeps filling with the same reads; use a model with a larger window or a smaller task";
            return self.end(Outcome::Stopped, Some(Limit::Context), reason.into());
        }
        self.ask();
    }
}
