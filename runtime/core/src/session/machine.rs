//! The life of a turn: the inputs that move it on, and how it ends.

use super::{Conclusion, Delivery, Effect, Envelope, Input, State, Step, TurnPlan, tries::Tries};
use crate::{
    event::{CallStart, Dropped, Event, Limit, Origin, Outcome, Record, TurnEnd, UserMessage},
    ids::{MessageId, SessionId},
    store::Durability,
    tool::Access,
};
use jiff::Timestamp;
use std::{collections::HashSet, sync::Arc};

const MAX_OBJECTIONS: u32 = 3;
const MAX_IDLE_SUMMARIES: u32 = 3;

/// Decides what a session does next. It does no I/O: each [`Input`] gives a [`Step`] for its actor.
pub struct Machine {
    id: SessionId,
    pub(super) state: State,
    pub(super) transient: TransientState,
    pub(super) phase: MachinePhase,
    /// Queued messages wait for a person, because the last turn did not end well.
    pub(super) halted: bool,
    /// The next turn carries on with the last one's prompt.
    pub(super) carry_on: bool,
    /// A person has asked for compaction before the next request.
    pub(super) compact: bool,
    /// Why the latest attempt ended, when no turn came of it.
    pub(super) unstarted: Option<(Outcome, String)>,
    now: Timestamp,
    /// What the input being handled has brought so far.
    pub(super) step: Step,
}

/// What the machine knows of a turn beyond its log. It dies with the process: nothing here is needed
/// to rebuild a request.
#[derive(Default)]
pub(super) struct TransientState {
    pub plan: Option<TurnPlan>,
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
    pub objections: u32,
}

/// What the machine is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MachinePhase {
    Idle,
    Preparing,
    Running,
    /// The steps are used up, and a reply's calls wait to hear whether there are more.
    DetectingChanges,
    Checking,
    JudgingAnswer,
}

fn empty_step() -> Step {
    Step {
        records: Vec::new(),
        durability: Durability::Written,
        effects: Vec::new(),
    }
}

/// The number of the request whose ledger entry this is.
fn counted_request(record: &Record) -> Option<u32> {
    match &record.event {
        Event::Ledger(entry) => Some(entry.request),
        _ => None,
    }
}

impl Machine {
    /// An idle machine in the state that `records` leave. Its first step asks for the ledger entries
    /// that they lack.
    pub fn restore(id: SessionId, records: &[Record]) -> Self {
        let counted: HashSet<u32> = records.iter().filter_map(counted_request).collect();
        let mut state = State::default();
        let mut step = empty_step();
        for record in records {
            state.apply(record);
            let Event::Request(mark) = &record.event else {
                continue;
            };
            if counted.contains(&mark.request) {
                state.view.take_prefix_break();
            } else if let Some(draft) = state.draft(mark) {
                step.effects.push(Effect::Count(draft));
            }
        }
        Self {
            id,
            state,
            transient: TransientState::default(),
            phase: MachinePhase::Idle,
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
        self.phase == MachinePhase::Idle
    }

    /// How the latest turn ended, or why it never began.
    pub fn conclusion(&self) -> Conclusion {
        if self.unstarted.is_none()
            && let Some(conclusion) = self.state.conclusion()
        {
            return conclusion;
        }
        let (outcome, reason) = self
            .unstarted
            .clone()
            .unwrap_or((Outcome::Done, String::new()));
        Conclusion {
            end: TurnEnd {
                turn: self.state.turns,
                outcome,
                limit: None,
                reason,
            },
            answer: Arc::default(),
            usage: self.state.usage,
        }
    }

    /// Acts on one input. One that comes too late to matter is ignored.
    pub fn handle(&mut self, input: Input, now: Timestamp) -> Step {
        self.now = now;
        let was_idle = self.is_idle();
        let preparing = self.phase == MachinePhase::Preparing;
        let running = self.phase == MachinePhase::Running;
        let asking = running && self.is_asking();
        match input {
            Input::Log(pause @ Event::ScriptPause(_)) => {
                self.log(pause);
                // A second cancel would hold back a prompt that came after the first.
                if !self.transient.cancelled {
                    self.cancel();
                }
            }
            Input::Log(event) => self.log(event),
            Input::Recover { resume } if was_idle => self.recover(resume, None),
            Input::Abandon(reason) if was_idle => self.recover(false, Some(reason)),
            Input::Message(envelope) => self.receive(envelope),
            Input::Withdraw(id) => {
                let is_next = self.state.next_prompt().is_some_and(|next| next.id == id);
                if !(preparing && is_next) {
                    self.drop_message(id, "withdrawn".into());
                }
            }
            Input::Compact => self.compact = true,
            Input::Cancel => self.cancel(),
            Input::Prepared(plan) if preparing => self.begin(*plan),
            Input::Unprepared {
                reason,
                drop_prompt,
            } if preparing => self.unprepared(reason, drop_prompt),
            Input::AnswerJudged(objection) if self.phase == MachinePhase::JudgingAnswer => {
                self.answer_judged(objection)
            }
            Input::Checked(check) if self.phase == MachinePhase::Checking => self.checked(check),
            Input::ChangesDetected(changed) if self.phase == MachinePhase::DetectingChanges => {
                self.changes_detected(changed)
            }
            Input::Streamed(chunk) if asking => self.log(Event::Chunk(chunk)),
            Input::Replied(reply) if asking => self.replied(*reply, None),
            Input::RepliedInText(reply, blocks) if asking => self.replied(*reply, Some(blocks)),
            Input::RequestFailed(error) if asking => self.request_failed(error),
            Input::OverBudget(reason) if asking => {
                self.end(Outcome::Stopped, Some(Limit::Budget), reason)
            }
            Input::Starting(start) if running => self.start_call(start),
            Input::Finished(result) if running => self.finished(*result),
            // It belongs to a request, a call or a turn that is already over.
            _ => {}
        }
        self.advance();
        std::mem::replace(&mut self.step, empty_step())
    }

    pub(super) fn log(&mut self, event: Event) {
        match &event {
            Event::CallStart(start) if start.access != Access::Read => self.sync(),
            Event::Changes(_) | Event::Undo(_) | Event::Undone(_) | Event::ScriptLanding(_) => {
                self.sync();
            }
            _ => {}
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

    /// Asks for this step's records to reach the disk before its effects are performed.
    fn sync(&mut self) {
        self.step.durability = Durability::Synced;
    }

    /// Adds a message in the user role that did not come through the inbox.
    pub(super) fn tell(&mut self, origin: Origin, text: impl Into<Arc<str>>) {
        self.log(Event::User(UserMessage {
            text: text.into(),
            origin,
            id: None,
            section: None,
        }));
    }

    fn is_asking(&self) -> bool {
        self.state.open_request().is_some()
    }

    fn unprepared(&mut self, reason: String, drop_prompt: bool) {
        if drop_prompt && let Some(prompt) = self.state.next_prompt() {
            self.drop_message(prompt.id.clone(), reason.clone());
        }
        self.give_up(Outcome::Failed, reason);
    }

    fn start_call(&mut self, start: CallStart) {
        if self.transient.cancelled || self.state.open_slot(&start.call_id).is_none() {
            return;
        }
        self.log(Event::CallStart(start));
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

    /// Moves a message from the inbox into the context.
    pub(super) fn deliver(&mut self, envelope: &Envelope) {
        self.transient.tries.keep_all();
        self.take_choices(envelope);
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

    fn take_choices(&mut self, message: &Envelope) {
        if let Some(choices) = &message.choices {
            for event in self.state.choice_events((**choices).clone()) {
                self.log(event);
            }
        }
    }

    /// Goes idle without having begun a turn.
    pub(super) fn give_up(&mut self, outcome: Outcome, reason: String) {
        self.unstarted = Some((outcome, reason));
        self.halted = true;
        self.carry_on = false;
        self.phase = MachinePhase::Idle;
    }

    fn answer_judged(&mut self, objection: Option<String>) {
        self.phase = MachinePhase::Running;
        match objection {
            Some(text) if self.transient.objections < MAX_OBJECTIONS => {
                self.transient.objections += 1;
                self.tell(Origin::Troupe, text);
            }
            Some(text) => {
                let refusals = MAX_OBJECTIONS + 1;
                let reason = format!("the answer was refused {refusals} times: {text}");
                self.end(Outcome::Stopped, Some(Limit::Repeats), reason);
            }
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
        self.transient = TransientState::default();
        self.phase = MachinePhase::Idle;
    }

    /// The messages that are due at the next step.
    fn steering(&self) -> Vec<Envelope> {
        self.state
            .inbox
            .iter()
            .filter(|envelope| envelope.delivery != Delivery::Queue)
            .filter(|envelope| !(envelope.can_wait && self.state.has_answer()))
            .filter(|envelope| !self.needs_own_turn(envelope))
            .cloned()
            .collect()
    }

    /// A turn keeps its mode and its model, so a message that comes with others waits for the next.
    fn needs_own_turn(&self, envelope: &Envelope) -> bool {
        let (Some(choices), Some(policy)) = (&envelope.choices, &self.state.policy) else {
            return false;
        };
        let mode = choices.mode.and_then(|mode| mode.fixed());
        mode.is_some_and(|mode| mode != policy.mode)
            || choices.model.is_some() && choices.model != self.state.choices.model
    }

    /// Goes on until something must be waited for.
    fn advance(&mut self) {
        if self.phase == MachinePhase::Running && !self.is_asking() && self.state.slots().is_empty()
        {
            self.next_step();
        }
        let unfinished = self.state.has_open_turn() || self.carry_on;
        if self.is_idle() && !self.halted && (unfinished || self.state.next_prompt().is_some()) {
            self.phase = MachinePhase::Preparing;
            let prompt = if unfinished {
                None
            } else {
                self.state.next_prompt().cloned()
            };
            if let Some(prompt) = &prompt {
                self.take_choices(prompt);
            }
            self.step.effects.push(Effect::Prepare(prompt));
        }
    }

    fn next_step(&mut self) {
        if self.transient.cancelled {
            return match self.state.scripts.pause.clone() {
                Some(pause) => self.end(pause.outcome, pause.limit, pause.reason),
                None => self.end(self.outcome_if_cut_short(), None, String::new()),
            };
        }
        if self.state.runs_script() {
            return self.end_script_turn();
        }
        if self
            .state
            .turn
            .as_ref()
            .is_some_and(|turn| turn.has_given_up)
        {
            let reason = format!("the model gave up: {}", self.state.answer);
            return self.end(Outcome::Failed, Some(Limit::GaveUp), reason);
        }
        if let Some(warning) = self.transient.warning.take() {
            self.tell(Origin::Troupe, warning);
        }
        for envelope in self.steering() {
            self.deliver(&envelope);
        }
        if self.attach() || self.start_check() {
            return;
        }
        if self.state.has_answer() {
            self.phase = MachinePhase::JudgingAnswer;
            return self.step.effects.push(Effect::JudgeAnswer {
                answer: self.state.answer.clone(),
            });
        }
        if self.take_back_failed_try() {
            return;
        }
        if let Some(reason) = self.out_of_tries() {
            return self.end(Outcome::Failed, Some(Limit::Check), reason);
        }
        if self.state.repeats.idle_summaries >= MAX_IDLE_SUMMARIES {
            let reason = "the context keeps filling with the same reads; use a model with a larger window or a smaller task";
            return self.end(Outcome::Stopped, Some(Limit::Context), reason.into());
        }
        self.ask();
    }
}
