//! Runs a script again against its journal. It does no I/O.

use crate::InnerCall;
use std::sync::Arc;
use troupe_core::{
    event::{ScriptCall, ScriptResult},
    session::Journal,
    text,
    tool::Access,
};

/// The script does not do what its log says that it did.
#[derive(Debug, thiserror::Error)]
#[error(
    "The script's replay diverged at its call {}: the log has {logged}, and now it {now}. It was stopped, and nothing was repeated",
    .number + 1
)]
pub struct Divergence {
    number: usize,
    logged: String,
    now: String,
}

/// A logged call that has no result.
pub struct OpenCall {
    pub inner: Arc<ScriptCall>,
    /// It may have changed something, so it must not run again.
    pub is_in_doubt: bool,
}

pub struct Replay {
    journal: Journal,
    /// How many of the logged calls the script has made again.
    made: usize,
    /// How many of the logged results it has been given.
    given: usize,
}

fn describe(name: &str, arguments: &str) -> String {
    format!("{name}({})", text::head_and_tail(arguments, 300))
}

impl Replay {
    pub fn new(journal: Journal) -> Self {
        Self {
            journal,
            made: 0,
            given: 0,
        }
    }

    /// Takes the script's next call, and says whether the log has it.
    pub fn recognise(&mut self, made: &InnerCall) -> Result<bool, Divergence> {
        let Some(logged) = self.journal.calls.get(self.made) else {
            return Ok(false);
        };
        let call = &logged.call;
        if (logged.kind, &call.name, &call.arguments) != (made.kind, &made.name, &made.arguments) {
            let now = format!("calls {}", describe(&made.name, &made.arguments));
            return Err(self.divergence(logged, now));
        }
        self.made += 1;
        Ok(true)
    }

    /// The next logged result, once the script has made its call.
    pub fn next_result(&mut self) -> Option<&ScriptResult> {
        let next = self.journal.results.get(self.given)?;
        if next.number >= self.made {
            return None;
        }
        self.given += 1;
        Some(next)
    }

    /// Call it when the script can do no more with the results that were due. Gives the calls that are left to do.
    pub fn finish(self) -> Result<Vec<OpenCall>, Divergence> {
        if let Some(missed) = self.journal.calls.get(self.made) {
            return Err(self.divergence(missed, "makes no such call".into()));
        }
        let Journal { calls, open, .. } = self.journal;
        let if_open = |inner: Arc<ScriptCall>| {
            Some(OpenCall {
                is_in_doubt: *open.get(&inner.call.id)? == Some(Access::Write),
                inner,
            })
        };
        Ok(calls.into_iter().filter_map(if_open).collect())
    }

    fn divergence(&self, logged: &ScriptCall, now: String) -> Divergence {
        Divergence {
            number: self.made,
            logged: describe(&logged.call.name, &logged.call.arguments),
            now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use troupe_core::{
        event::{CallStart, Event, InnerKind, ScriptStart, ToolResult},
        ids::CallId,
        model::ToolCall,
        session::Scripts,
    };

    /// A script whose next calls depend on all the results so far, and on their order.
    #[derive(Default)]
    struct Program {
        memory: u64,
        made: usize,
    }

    impl Program {
        fn take(&mut self, result: Option<usize>) -> Vec<InnerCall> {
            let mut random = fastrand::Rng::with_seed(self.memory ^ result.unwrap_or(99) as u64);
            self.memory = random.u64(..);
            let calls = if result.is_none() {
                3
            } else {
                random.usize(..3)
            };
            let calls = calls.min(20 - self.made);
            self.made += calls;
            let call = |_| InnerCall {
                kind: InnerKind::Tool,
                name: "write".into(),
                arguments: random.u64(..).to_string(),
            };
            (0..calls).map(call).collect()
        }
    }

    /// The log of a whole run, whose calls end in an order of the seed's choosing.
    fn log_of(seed: u64) -> Vec<Event> {
        let mut random = fastrand::Rng::with_seed(seed);
        let script = CallId::new("script");
        let id = |number: usize| CallId::new(number.to_string());
        let mut log = vec![Event::ScriptStart(ScriptStart {
            script: script.clone(),
            code: "".into(),
            seed: 0,
            time_ms: 0,
        })];
        let mut program = Program::default();
        let mut open = Vec::new();
        let mut result = None;
        loop {
            for (number, made) in (program.made..).zip(program.take(result)) {
                open.push(number);
                log.push(Event::ScriptCall(Arc::new(ScriptCall {
                    script: script.clone(),
                    number,
                    kind: made.kind,
                    call: ToolCall {
                        id: id(number),
                        name: made.name,
                        arguments: made.arguments,
                    },
                    team: None,
                })));
            }
            if open.is_empty() {
                return log;
            }
            let number = open.swap_remove(random.usize(..open.len()));
            log.push(Event::CallStart(CallStart {
                call_id: id(number),
                access: Access::Write,
            }));
            log.push(Event::ScriptResult(Arc::new(ScriptResult {
                script: script.clone(),
                number,
                time_ms: 0,
                result: ToolResult::success(id(number), ""),
                notes: Vec::new(),
                usage: Default::default(),
            })));
            result = Some(number);
        }
    }

    fn replayed(log: &[Event], mut program: Program) -> Result<Vec<OpenCall>, Divergence> {
        let mut scripts = Scripts::default();
        log.iter().for_each(|event| scripts.apply(event));
        let mut replay = Replay::new(scripts.journal(&CallId::new("script")).unwrap().clone());
        let mut result = None;
        loop {
            for made in program.take(result) {
                replay.recognise(&made)?;
            }
            result = replay.next_result().map(|result| result.number);
            if result.is_none() {
                return replay.finish();
            }
        }
    }

    #[test]
    fn after_a_crash_at_any_event_only_the_calls_that_never_started_are_run() {
        for seed in 0..100 {
            let whole = log_of(seed);
            for log in (1..=whole.len()).map(|length| &whole[..length]) {
                let count = |kind| log.iter().filter(|event| event.kind() == kind).count();
                let open = replayed(log, Program::default()).unwrap();
                let to_run = open.iter().filter(|call| !call.is_in_doubt).count();
                assert_eq!(open.len(), count("script/call") - count("script/result"));
                assert_eq!(to_run, count("script/call") - count("tool/start"));
            }
        }
    }

    #[test]
    fn another_program_diverges() {
        for seed in 0..100 {
            let other = Program {
                memory: seed + 1,
                made: 0,
            };
            assert!(replayed(&log_of(seed), other).is_err(), "seed {seed}");
        }
    }
}
