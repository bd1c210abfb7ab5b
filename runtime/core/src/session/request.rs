//! The next request: compaction if the context needs it, and then the question itself.

use super::{Effect, Machine};
use crate::{
    context::{Compaction, CompactionOptions},
    event::{Event, Limit, Outcome, RequestMark, Summarise},
    model::{ModelSpec, Purpose},
};

/// Room for the reply, where the limit would leave none beyond the model's thinking.
const ANSWER_TOKENS: u32 = 8192;
/// How many summaries may come before one request.
const MAX_SUMMARIES: u32 = 4;

impl Machine {
    /// Makes the next request, for a summary or for a reply, or ends the turn if nothing fits.
    pub(super) fn ask(&mut self) {
        let Some(policy) = self.state.policy.clone() else {
            return;
        };
        loop {
            let size = self.state.view.size();
            let may_summarise = self.transient.summaries < MAX_SUMMARIES
                && self.transient.summary_failed_at.is_none_or(|at| size > at);
            let pressure = CompactionOptions {
                may_summarise,
                forced: std::mem::take(&mut self.compact),
            };
            let next_seq = self.state.next_seq;
            match self.state.view.compaction(&policy, next_seq, pressure) {
                Compaction::Prune(prune) => self.log(Event::Prune(prune)),
                Compaction::Full { size, budget } => return self.context_is_full(size, budget),
                Compaction::Summarise {
                    part,
                    max_output_tokens,
                } => return self.ask_for_summary(part, max_output_tokens),
                Compaction::None => {
                    debug_assert!(size <= self.budget());
                    return self.ask_for_reply();
                }
            }
        }
    }

    fn context_is_full(&mut self, size: u32, budget: u32) {
        let said = match &self.transient.refusal {
            Some(said) => format!(" ({said})"),
            None => String::new(),
        };
        let reason = format!(
            "the request needs about {size} tokens and the context holds {budget}{said}; shorten the prompt, or \
             raise `model.context_window` if the model has more room"
        );
        self.end(Outcome::Failed, Some(Limit::Context), reason);
    }

    fn ask_for_summary(&mut self, part: Summarise, summary_tokens: u32) {
        self.transient.summaries += 1;
        self.log_request(RequestMark {
            request: self.state.requests + 1,
            purpose: Purpose::Summary,
            max_output_tokens: Some(summary_tokens.saturating_add(self.thinking_tokens())),
            summarise: Some(part),
        });
    }

    fn ask_for_reply(&mut self) {
        self.transient.summaries = 0;
        self.log_request(RequestMark {
            request: self.state.requests + 1,
            purpose: self.state.purpose.unwrap_or(Purpose::Turn),
            max_output_tokens: self.output_limit(),
            summarise: None,
        });
    }

    /// The output to ask for. Some providers count it against the window, by a count of their own.
    fn output_limit(&self) -> Option<u32> {
        let size = self.state.view.size();
        let room = self.state.view.budget(None).saturating_sub(size);
        let margin = (size / 20).min(room / 2);
        let cap = self.model().and_then(|model| model.max_output_tokens);
        let limit = cap.map(|cap| cap.min(room - margin).max(1));
        let thinking = self.thinking_tokens();
        if thinking > 0 && limit.unwrap_or(0) <= thinking {
            return Some(thinking.saturating_add(ANSWER_TOKENS));
        }
        limit
    }

    fn thinking_tokens(&self) -> u32 {
        self.model().map_or(0, ModelSpec::thinking_tokens)
    }

    fn log_request(&mut self, mark: RequestMark) {
        self.log(Event::Request(mark.clone()));
        if let Some(draft) = self.state.draft(&mark) {
            self.step.effects.push(Effect::Request(draft));
        }
    }
}
