//! The next request: compaction if the context needs it, and then the question itself.

use super::{Effect, Machine};
use crate::{
    context::{Compaction, Pressure},
    event::{Event, Limit, Outcome, RequestMark},
    model::{ModelSpec, Purpose},
};

/// Room for the reply, where the limit would leave none beyond the model's thinking.
const ANSWER_TOKENS: u32 = 8192;

impl Machine {
    pub(super) fn ask(&mut self) {
        let Some(policy) = self.state.policy.clone() else {
            return;
        };
        let thinking = self.model().map_or(0, ModelSpec::thinking_tokens);
        loop {
            let view = &self.state.view;
            let (size, budget) = (view.size(), view.budget(policy.max_context_tokens));
            let may_summarise =
                self.live.summaries < 4 && self.live.summary_failed_at.is_none_or(|at| size > at);
            let pressure = Pressure {
                may_summarise,
                forced: std::mem::take(&mut self.compact),
            };
            let request = self.state.requests + 1;
            let mark = match view.compaction(&policy, self.state.next_seq, pressure) {
                Compaction::Prune(prune) => {
                    self.log(Event::Prune(prune));
                    continue;
                }
                Compaction::Full { size, budget } => {
                    let said = self
                        .live
                        .refusal
                        .as_ref()
                        .map(|said| format!(" ({said})"))
                        .unwrap_or_default();
                    let reason = format!(
                        "the request needs about {size} tokens and the context holds {budget}{said}; shorten the prompt, or \
                         raise `model.context_window` if the model has more room"
                    );
                    return self.end(Outcome::Failed, Some(Limit::Context), reason);
                }
                Compaction::Summarise {
                    part,
                    max_output_tokens,
                } => {
                    self.live.summaries += 1;
                    let max_output_tokens = Some(max_output_tokens.saturating_add(thinking));
                    RequestMark {
                        request,
                        purpose: Purpose::Summary,
                        max_output_tokens,
                        summarise: Some(part),
                    }
                }
                Compaction::None => {
                    self.live.summaries = 0;
                    // Some providers count the output that is asked for against the window, by a count of their own.
                    let cap = view.setup().and_then(|setup| setup.model.max_output_tokens);
                    let room = view.budget(None).saturating_sub(size);
                    let max_output_tokens =
                        cap.map(|cap| cap.min(room - (size / 20).min(room / 2)).max(1));
                    let max_output_tokens = match max_output_tokens {
                        cap if thinking > 0 && cap.unwrap_or(0) <= thinking => {
                            Some(thinking.saturating_add(ANSWER_TOKENS))
                        }
                        cap => cap,
                    };
                    let purpose = self.state.purpose.unwrap_or(Purpose::Turn);
                    RequestMark {
                        request,
                        purpose,
                        max_output_tokens,
                        summarise: None,
                    }
                }
            };
            debug_assert!(mark.summarise.is_some() || size <= budget);
            self.log(Event::Request(mark.clone()));
            return self
                .step
                .effects
                .extend(self.state.draft(&mark).map(Effect::Request));
        }
    }
}
