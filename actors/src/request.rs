//! One model request: its place in the pool, its budget, its retries and its stream.

use crate::{
    crew::{Crew, Turn},
    session::{Feed, SessionActor},
    text_reply::TextReply,
};
use actix::Addr;
use parking_lot::Mutex;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    context::estimated_usage,
    event::{Chunk, Event, Retry},
    model::{Delta, Fault, ModelError, Purpose, Reply, Request, ToolCall, ToolStyle, Usage},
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

/// Text and reasoning that have arrived and are not logged yet.
#[derive(Default)]
pub(crate) struct Streamed(Mutex<[Vec<u8>; 2]>);

impl Streamed {
    pub fn take(&self, masker: &Masker, last: bool) -> Option<Chunk> {
        let [text, reasoning] = self
            .0
            .lock()
            .each_mut()
            .map(|pending| String::from_utf8_lossy(&masker.drain(pending, last)).into_owned());
        (!text.is_empty() || !reasoning.is_empty()).then_some(Chunk { text, reasoning })
    }
}

/// How long to wait before attempt `attempt + 1`, if there is to be one.
fn backoff(fault: Fault, attempt: u32, unreachable_for: Duration) -> Option<Duration> {
    let doubled = (FIRST_WAIT * (1 << (attempt - 1).min(10)))
        .min(LONGEST_BACKOFF)
        .mul_f64(0.9 + fastrand::f64() / 5.0);
    let wait = match fault {
        Fault::Passing { wait } if attempt <= RETRIES => wait.unwrap_or(doubled),
        Fault::RateLimit { wait } if attempt <= RATE_LIMIT_RETRIES => wait.unwrap_or(doubled),
        Fault::Unreachable if unreachable_for + doubled < UNREACHABLE_FOR => doubled,
        _ => return None,
    };
    (wait <= LONGEST_RETRY_AFTER).then_some(wait)
}

pub(crate) async fn ask(
    crew: Arc<Crew>,
    request: Arc<Request>,
    text_reply: TextReply,
    streamed: Arc<Streamed>,
    session: Addr<SessionActor>,
    work: CancellationToken,
) -> Input {
    let spec = &request.setup.model;
    let connected = |turn: Arc<Turn>| {
        let mut models = turn.models.iter();
        let found = models.find(|known| known.spec.label() == spec.label())?;
        Some((found.model.clone(), turn.clone()))
    };
    let Some((model, turn)) = crew.turn().and_then(connected) else {
        return Input::RequestFailed(ModelError::new(
            Fault::Fatal,
            format!("{} is not loaded", spec.label()),
        ));
    };
    let feed = |input| {
        session.do_send(Feed {
            input,
            unless: Some(work.clone()),
            stored: None,
        })
    };
    let flush = |last| {
        streamed
            .take(&crew.run.secrets.known(), last)
            .into_iter()
            .for_each(|chunk| feed(Input::Streamed(chunk)))
    };
    let is_text = spec.tool_style == ToolStyle::Text
        && !turn.policy.tools.is_empty()
        && request.purpose != Purpose::Summary;
    let stream = |delta: Delta<'_>| match delta {
        _ if request.purpose == Purpose::Summary => {}
        Delta::Text(text) => {
            streamed.0.lock()[0].extend_from_slice(text.as_bytes());
            if is_text {
                text_reply.push(text);
            }
        }
        Delta::Reasoning(text) => streamed.0.lock()[1].extend_from_slice(text.as_bytes()),
    };
    let (pool, mut reached) = (
        crew.run
            .runtime
            .pools(&crew.run.setting().config)
            .requests(&spec.provider),
        None,
    );
    let mut attempt = 0;
    loop {
        attempt += 1;
        let slot = pool.enter().await;
        if let Some(reason) = turn.meter.exhausted() {
            return Input::OverBudget(reason);
        }
        let since = *reached.get_or_insert_with(Instant::now);
        text_reply.start_again();
        let mut completion = model.complete(&request, &stream);
        let result = loop {
            match tokio::time::timeout(BATCH, &mut completion).await {
                Ok(result) => break result,
                Err(_) => flush(false),
            }
            if let Some(mut reply) = text_reply.enough(&turn).await {
                reply.usage = Some(estimated_usage(&request, &reply));
                break Ok(reply);
            }
        };
        drop(completion);
        let masker = crew.run.secrets.known();
        let mut error = match result {
            Ok(mut reply) => {
                flush(true);
                drop(slot);
                account(&crew, &turn, reply.usage, || {
                    estimated_usage(&request, &reply)
                });
                mask_calls(&mut reply.calls, &masker);
                reply.text = masker.mask(&reply.text).into_owned();
                reply.reasoning = masker.mask(&reply.reasoning).into_owned();
                if !is_text {
                    return Input::Replied(Box::new(reply));
                }
                let blocks = text_reply.interpret(&turn, reply.text.clone()).await;
                return Input::RepliedInText(Box::new(reply), blocks);
            }
            Err(error) => ModelError {
                message: masker.mask(&error.message).into(),
                ..error
            },
        };
        if error.usage.is_some() {
            account(&crew, &turn, error.usage, || {
                estimated_usage(&request, &Reply::default())
            });
        }
        streamed.take(&masker, true);
        reached = reached.filter(|_| error.kind == Fault::Unreachable);
        let Some(wait) = backoff(error.kind, attempt, since.elapsed()) else {
            if error.kind == Fault::Silent {
                feed(Input::Log(Event::Retry(Retry {
                    attempt,
                    wait_ms: 0,
                    error: error.message.clone(),
                    usage: error.usage,
                })));
            }
            if let Fault::Passing { wait: Some(wait) } | Fault::RateLimit { wait: Some(wait) } =
                error.kind
                && wait > LONGEST_RETRY_AFTER
            {
                error.message += &format!(
                    "; the provider asks for a wait of {} s, so resume after that",
                    wait.as_secs()
                );
            }
            return Input::RequestFailed(error);
        };
        if matches!(error.kind, Fault::RateLimit { .. }) {
            pool.pause_for(wait);
        }
        drop(slot);
        let retry = Retry {
            attempt,
            wait_ms: wait.as_millis() as u64,
            error: error.message,
            usage: error.usage,
        };
        feed(Input::Log(Event::Retry(retry)));
        tokio::time::sleep(wait).await;
    }
}

pub(crate) fn mask_calls(calls: &mut [ToolCall], masker: &Masker) {
    for call in calls {
        call.arguments = masker.mask(&call.arguments).into_owned();
    }
}

/// A provider that reports no usage, or only zeros, still spends the budget, by our own estimate.
fn account(crew: &Crew, turn: &Turn, reported: Option<Usage>, estimated: impl Fn() -> Usage) {
    [&*crew.brief.tally, &crew.run.runtime.usage]
        .iter()
        .for_each(|tally| *tally.lock() += reported.unwrap_or_default());
    let counted = reported.filter(|usage| usage.tokens() > 0);
    turn.meter.add(counted.unwrap_or_else(estimated));
}
