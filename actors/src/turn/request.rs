//! One model request: its place in the pool, its budget, its retries and its stream.

use super::{context::TurnContext, text_reply::TextReply};
use parking_lot::Mutex;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use troupe_core::{
    context::estimated_usage,
    event::{Chunk, Event, Notice, Retry},
    model::{Delta, ModelError, ModelFault, Purpose, Reply, Request, Usage},
    ports::Model,
    secrets::Masker,
    session::Input,
};

/// Streamed text is logged in batches this far apart.
const BATCH: Duration = Duration::from_millis(60);
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(900);
/// No attempt at a server that cannot be reached starts after this, so that a dead one fails within 30 s.
const UNREACHABLE_FOR: Duration = Duration::from_millis(7900);
const RETRIES: u32 = 5;
const RATE_LIMIT_RETRIES: u32 = 8;

/// The text and reasoning that have arrived and are not logged yet.
#[derive(Default)]
pub(crate) struct StreamBuffer {
    text: Mutex<Vec<u8>>,
    reasoning: Mutex<Vec<u8>>,
}

impl StreamBuffer {
    /// Takes what has arrived, masked. Unless it is the `last`, the start of a secret is held back.
    pub fn take(&self, masker: &Masker, last: bool) -> Option<Chunk> {
        let drain = |pending: &Mutex<Vec<u8>>| {
            String::from_utf8_lossy(&masker.drain(&mut pending.lock(), last)).into_owned()
        };
        let text = drain(&self.text);
        let reasoning = drain(&self.reasoning);
        (!text.is_empty() || !reasoning.is_empty()).then_some(Chunk { text, reasoning })
    }
}

/// A request on its way to a model.
pub(crate) struct ModelRequest {
    pub context: TurnContext,
    pub request: Arc<Request>,
    pub buffer: Arc<StreamBuffer>,
    /// Follows the reply, if it is in the text style.
    pub text_reply: Option<TextReply>,
    /// Tells the session of chunks and retries as they come.
    pub report: Box<dyn Fn(Input) + Send + Sync>,
}

impl ModelRequest {
    /// Asks until there is a reply or no retry is left, and gives what the state machine is to be told.
    pub async fn send(self) -> Input {
        let turn = &self.context.turn;
        let spec = &self.request.setup.model;
        let Some(connected) = turn.models.find(spec) else {
            let message = format!("{} is not loaded", spec.label());
            return Input::RequestFailed(ModelError::new(ModelFault::Fatal, message));
        };
        let pools = turn.run.services.pools(&turn.environment.config);
        let pool = pools.requests(&spec.provider);
        let mut unreachable_since = None;
        let mut attempt = 0;
        loop {
            attempt += 1;
            turn.meter.ready().await;
            let slot = pool.enter().await;
            if let Some(reason) = turn.meter.exhausted() {
                return Input::OverBudget(reason);
            }
            let since = *unreachable_since.get_or_insert_with(Instant::now);
            let error = match self.attempt(&*connected.model).await {
                Ok(reply) => {
                    self.flush(true);
                    drop(slot);
                    return self.replied(reply).await;
                }
                Err(error) => self.failed(error),
            };
            if error.kind != ModelFault::Unreachable {
                unreachable_since = None;
            }
            let Some(wait) = backoff(error.kind, attempt, since.elapsed()) else {
                return self.give_up(error, attempt);
            };
            if matches!(error.kind, ModelFault::RateLimit { .. }) {
                pool.pause_for(wait);
            }
            drop(slot);
            self.log_retry(&error, attempt, wait);
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, model: &dyn Model) -> Result<Reply, ModelError> {
        if let Some(text_reply) = &self.text_reply {
            text_reply.start_again();
        }
        let receive = |delta: Delta<'_>| self.receive(delta);
        let mut completion = model.complete(&self.request, &receive);
        loop {
            if let Ok(result) = tokio::time::timeout(BATCH, &mut completion).await {
                return result;
            }
            self.flush(false);
            if let Some(text_reply) = &self.text_reply
                && let Some(mut reply) = text_reply.enough(&self.context).await
            {
                reply.usage = Some(estimated_usage(&self.request, &reply));
                return Ok(reply);
            }
        }
    }

    fn receive(&self, delta: Delta<'_>) {
        match delta {
            Delta::Notice(news) => self.context.turn.warn(news),
            _ if self.request.purpose == Purpose::Summary => {}
            Delta::Text(text) => {
                self.buffer.text.lock().extend_from_slice(text.as_bytes());
                if let Some(text_reply) = &self.text_reply {
                    text_reply.push(text);
                }
            }
            Delta::Reasoning(text) => {
                let mut reasoning = self.buffer.reasoning.lock();
                reasoning.extend_from_slice(text.as_bytes());
            }
        }
    }

    fn masker(&self) -> Arc<Masker> {
        self.context.turn.run.secrets.known()
    }

    fn flush(&self, last: bool) {
        if let Some(chunk) = self.buffer.take(&self.masker(), last) {
            (self.report)(Input::Streamed(chunk));
        }
    }

    async fn replied(&self, mut reply: Reply) -> Input {
        self.account(reply.usage, &reply);
        let masker = self.masker();
        for call in &mut reply.calls {
            call.arguments = masker.mask(&call.arguments).into_owned();
        }
        reply.text = masker.mask(&reply.text).into_owned();
        reply.reasoning = masker.mask(&reply.reasoning).into_owned();
        let Some(text_reply) = &self.text_reply else {
            return Input::Replied(Box::new(reply));
        };
        let blocks = text_reply.interpret(&self.context, reply.text.clone());
        let blocks = blocks.await;
        Input::RepliedInText(Box::new(reply), blocks)
    }

    /// Drops what a failed attempt streamed, and counts what it cost. Gives its error, masked.
    fn failed(&self, mut error: ModelError) -> ModelError {
        let masker = self.masker();
        self.buffer.take(&masker, true);
        if error.usage.is_some() {
            self.account(error.usage, &Reply::default());
        }
        error.message = masker.mask(&error.message).into_owned();
        error
    }

    fn give_up(&self, mut error: ModelError, attempt: u32) -> Input {
        // Either way, the attempt's cost must be in the log.
        if error.kind == ModelFault::Silent {
            // The state machine asks again itself.
            self.log_retry(&error, attempt, Duration::ZERO);
        } else if error.usage.is_some() {
            (self.report)(Input::Log(Event::Notice(Notice {
                text: "The last attempt failed, but its tokens are counted.".into(),
                usage: error.usage,
            })));
        }
        if let ModelFault::Passing { wait: Some(wait) } | ModelFault::RateLimit { wait: Some(wait) } =
            error.kind
            && wait > LONGEST_RETRY_AFTER
        {
            let seconds = wait.as_secs();
            error.message +=
                &format!("; the provider asks for a wait of {seconds} s, so resume after that");
        }
        Input::RequestFailed(error)
    }

    fn log_retry(&self, error: &ModelError, attempt: u32, wait: Duration) {
        (self.report)(Input::Log(Event::Retry(Retry {
            attempt,
            wait_ms: wait.as_millis() as u64,
            error: error.message.clone(),
            usage: error.usage,
        })));
    }

    /// Counts what was spent. A provider that reports nothing still spends the budget, by our estimate.
    fn account(&self, reported: Option<Usage>, reply: &Reply) {
        let turn = &self.context.turn;
        let reported = reported.unwrap_or_default();
        turn.spec.family.add_usage(reported);
        *turn.run.services.usage.lock() += reported;
        if reported.tokens() > 0 {
            turn.meter.add(reported);
        } else {
            turn.meter.add(estimated_usage(&self.request, reply));
        }
    }
}

/// How long to wait after attempt number `attempt`, if there is to be another.
fn backoff(fault: ModelFault, attempt: u32, unreachable_for: Duration) -> Option<Duration> {
    let doubled = FIRST_WAIT * (1 << (attempt - 1).min(10));
    let jitter = 0.9 + fastrand::f64() / 5.0;
    let usual = doubled.min(LONGEST_BACKOFF).mul_f64(jitter);
    let wait = match fault {
        ModelFault::Passing { wait } if attempt <= RETRIES => wait.unwrap_or(usual),
        ModelFault::RateLimit { wait } if attempt <= RATE_LIMIT_RETRIES => wait.unwrap_or(usual),
        ModelFault::Unreachable if unreachable_for + usual < UNREACHABLE_FOR => usual,
        _ => return None,
    };
    (wait <= LONGEST_RETRY_AFTER).then_some(wait)
}
