//! How a turn begins or is resumed, once its plan has been made.

use super::{
    Delivery, Effect, Envelope, Machine, TurnPlan,
    machine::{MachinePhase, TransientState},
};
use crate::{
    event::{Event, ModeSet, Origin, TurnStart},
    model::{Message, Purpose},
    policy::Policy,
};
use std::sync::Arc;

const CUT_SHORT: &str = "Your reply above was cut short. Carry on, and give your answer in full.";
const RESUMED: &str = "The user has resumed this turn. Whatever stopped it no longer holds: carry on, \
and make again any call that was not run and is still needed.";

impl Machine {
    pub(super) fn begin(&mut self, mut plan: TurnPlan) {
        self.phase = MachinePhase::Running;
        self.unstarted = None;
        let prompt = self.open_turn(plan.policy.clone());
        self.step.effects.push(Effect::Began {
            turn: self.state.turns,
        });
        self.keep_what_was_learnt(&mut plan);
        self.set_up(plan.model.clone(), &plan);
        self.transient = TransientState {
            plan: Some(plan.clone()),
            owes_attachments: prompt.is_some(),
            ..TransientState::default()
        };
        self.reopen_script();
        if !self.state.slots().is_empty() {
            return self.dispatch();
        }
        if self.state.has_answer() {
            return;
        }
        if prompt.is_none() {
            self.explain_resume();
        }
        self.update_sections(&plan);
        // The first message of all is the prompt; later, news comes before the prompt that may depend on it.
        if !self.state.view.items().is_empty() {
            self.deliver_notes();
        }
        if let Some(prompt) = &prompt {
            self.deliver(prompt);
        }
        for (origin, text) in plan.notes {
            self.tell(origin, text);
        }
        if let Some(call) = plan.script {
            self.start_script(call);
        }
    }

    /// Logs that a turn starts or is resumed. Gives its prompt, unless it goes on with an earlier one.
    fn open_turn(&mut self, policy: Arc<Policy>) -> Option<Envelope> {
        let continues = std::mem::take(&mut self.carry_on);
        let last_mode = self.state.policy.as_ref().map(|last| last.mode);
        if last_mode != Some(policy.mode) {
            self.log(Event::Mode(ModeSet { mode: policy.mode }));
        }
        if self.state.has_open_turn() {
            self.log_resume(Some(policy));
            return None;
        }
        let prompt = if continues {
            None
        } else {
            self.state.next_prompt().cloned()
        };
        let purpose = match &prompt {
            Some(prompt) => prompt.purpose,
            None => self.state.purpose,
        };
        self.log(Event::TurnStart(TurnStart {
            turn: self.state.turns + 1,
            policy: Some(policy),
            purpose: purpose.unwrap_or(Purpose::Turn),
            continues,
        }));
        prompt
    }

    pub(super) fn log_resume(&mut self, policy: Option<Arc<Policy>>) {
        let purpose = self.state.purpose.unwrap_or(Purpose::Turn);
        self.log(Event::TurnResume(TurnStart {
            turn: self.state.turns,
            policy,
            purpose,
            continues: true,
        }));
    }

    fn deliver_notes(&mut self) {
        let notes: Vec<Envelope> = self
            .state
            .inbox
            .iter()
            .filter(|envelope| envelope.delivery == Delivery::Note)
            .cloned()
            .collect();
        for note in &notes {
            self.deliver(note);
        }
    }

    /// Tells the model why it is asked again. One that last read "Not run: the limit was reached"
    /// would take that to hold still.
    fn explain_resume(&mut self) {
        let last = self.state.view.items().last();
        match last.map(|item| &item.message) {
            Some(Message::Assistant { .. }) => self.tell(Origin::Troupe, CUT_SHORT),
            Some(Message::Tool { is_error: true, .. }) => self.tell(Origin::Troupe, RESUMED),
            _ => {}
        }
    }
}
