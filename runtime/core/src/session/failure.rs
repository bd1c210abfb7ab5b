//! What the machine learns from a request that went wrong: a window, a quirk, or to ask another way.

use super::Machine;
use crate::{
    event::{Event, Limit, Origin, Outcome, Window},
    model::{ModelError, ModelFault, ModelSpec, Quirk, ToolStyle, Usage},
};

const MAX_OVERFLOWS: u32 = 6;
const MAX_FAILED_REPLIES: u32 = 3;
const SILENT: &str = "Your reply was empty. Carry on with the task, or give your answer.";

impl Machine {
    pub(super) fn model(&self) -> Option<&ModelSpec> {
        Some(&self.state.view.setup()?.model)
    }

    pub(super) fn request_failed(&mut self, error: ModelError) {
        let is_cured = match error.kind {
            ModelFault::Overflow { window } => self.shrink_window(window, &error.message),
            ModelFault::Needs(quirk) => self.adopt_quirk(quirk),
            ModelFault::NoTools => self.switch_to_text("is served without tools"),
            ModelFault::Silent if self.summarising().is_none() => {
                self.state.close_request();
                self.tell(Origin::Troupe, SILENT);
                self.reply_failed("sent an empty reply");
                true
            }
            _ => false,
        };
        if is_cured {
            return;
        }
        if self.summarising().is_some() {
            return self.summary_failed(&error.message, None);
        }
        if let Some(plan) = &mut self.transient.plan
            && let Some(fallback) = plan.fallback.take()
        {
            let label = fallback.label();
            self.log(Event::notice(format!(
                "{error}. Falling back to {label} for this turn."
            )));
            return self.change_model(fallback);
        }
        let limit = match error.kind {
            ModelFault::Account
            | ModelFault::Passing { .. }
            | ModelFault::RateLimit { .. }
            | ModelFault::Unreachable => Some(Limit::Provider),
            ModelFault::Refused => Some(Limit::Refusal),
            _ => None,
        };
        self.end(Outcome::Failed, limit, error.message);
    }

    pub(super) fn change_model(&mut self, model: ModelSpec) {
        if let Some(plan) = self.transient.plan.clone() {
            self.set_up(model, &plan);
        }
        self.state.close_request();
    }

    /// Learns a smaller window from a request that was too long. Says whether to ask again.
    fn shrink_window(&mut self, window: Option<u32>, refusal: &str) -> bool {
        if self.transient.overflows >= MAX_OVERFLOWS {
            return false;
        }
        self.transient.overflows += 1;
        self.transient.refusal = Some(refusal.into());
        // A server that names its window may have counted the output that was asked for against it.
        let output = if window.is_some()
            && let Some(request) = self.state.open_request()
        {
            request.mark.max_output_tokens
        } else {
            None
        };
        let asked = self.state.view.size().saturating_add(output.unwrap_or(0));
        let known = self.state.view.budget(None);
        // The stated window helps only if our own count shows the request to be near it.
        let stated = window.filter(|window| *window < known && *window / 10 * 8 < asked);
        self.log(Event::Window(Window {
            tokens: stated.unwrap_or(asked.min(known) / 10 * 9),
            usage: None,
        }));
        true
    }

    /// Sets aside a reply to a part of the prompt, which may lack the task itself.
    pub(super) fn prompt_was_cut(&mut self, usage: Option<Usage>) -> bool {
        let view = &self.state.view;
        let counted = usage.filter(|usage| !usage.estimated);
        let window = counted.and_then(|usage| view.window_if_cut(usage.input_tokens));
        let Some(tokens) = window.filter(|window| *window < view.budget(None)) else {
            return false;
        };
        self.transient.refusal = Some(format!("the server reads only {tokens} tokens"));
        self.log(Event::Window(Window { tokens, usage }));
        true
    }

    /// Shapes later requests for `quirk`. Says whether that is a change.
    fn adopt_quirk(&mut self, quirk: Quirk) -> bool {
        let Some(mut model) = self.model().cloned() else {
            return false;
        };
        let is_new = model.quirks.insert(quirk);
        if is_new {
            self.change_model(model);
        }
        is_new
    }

    /// Goes over to the text style, if the turn may. Says whether it did.
    fn switch_to_text(&mut self, why: &str) -> bool {
        let may_switch = self
            .transient
            .plan
            .as_ref()
            .is_some_and(|plan| plan.text.is_some());
        if !may_switch {
            return false;
        }
        let native = self
            .model()
            .filter(|model| model.tool_style == ToolStyle::Native);
        let Some(mut model) = native.cloned() else {
            return false;
        };
        self.log(Event::notice(format!(
            "{} {why}, so it is asked in plain text from here on (`model.tools`).",
            model.label()
        )));
        model.tool_style = ToolStyle::Text;
        self.change_model(model);
        self.transient.failed_replies = 0;
        true
    }

    /// Counts a reply that was of no use, and ends the turn at too many in a row.
    pub(super) fn reply_failed(&mut self, what: &str) {
        self.transient.failed_replies += 1;
        let times = self.transient.failed_replies;
        let why = format!("{what} {times} times in a row");
        if times >= MAX_FAILED_REPLIES && !self.switch_to_text(&why) {
            self.end(
                Outcome::Failed,
                Some(Limit::Repeats),
                format!("the model {why}"),
            );
        }
    }

    /// Counts a step whose calls were all garbled. The step limit bounds those, so the turn goes on.
    pub(super) fn calls_failed(&mut self) {
        self.transient.failed_replies += 1;
        let times = self.transient.failed_replies;
        if times >= MAX_FAILED_REPLIES {
            self.switch_to_text(&format!("garbled its calls {times} times in a row"));
        }
    }
}
