//! Runs a script as one call of a session, and logs its own calls in that session.
//!
//! Its events reach the session in order, and only a call that may write waits for them to be stored. So whatever a kill
//! loses had no effect, and is done again.

mod agents;
mod calls;
mod driver;
mod limits;

use super::address::SessionAddress;
use crate::turn::TurnContext;
use driver::{Driver, Stop};
use limits::{Limits, MAX_DEPTH};
use std::sync::Arc;
use troupe_core::{
    event::{Event, ScriptPause, ScriptReplay, ScriptStart},
    session::Journal,
};
use troupe_script::{Engine, Start};
use troupe_tools::{Call, Output, Reporter, ToolError, scripts::Script};

const PAUSED: &str =
    "The script was paused. What it did so far stands; running it again would repeat that.";

/// What the parts of a running script share.
struct ScriptContext {
    turn: TurnContext,
    session: Arc<SessionAddress>,
    /// The call that runs it.
    call: Call,
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub(super) async fn run(
    turn: TurnContext,
    session: Arc<SessionAddress>,
    call: &Call,
    script: Script,
) -> Result<Output, ToolError> {
    if call.admitted.place().depth() >= MAX_DEPTH {
        return Err(ToolError::Refused(format!(
            "scripts may call each other {MAX_DEPTH} deep"
        )));
    }
    let context = Arc::new(ScriptContext {
        turn,
        session,
        call: call.clone(),
    });
    let journal = context.open_journal(script.code).await;
    let journal = journal.ok_or_else(|| ToolError::Refused(PAUSED.into()))?;
    let is_whole_turn = call.policy.runs_script && !call.is_inner();
    let limits = Limits::new(script.timeout, is_whole_turn);
    let engine = Engine::start(&Start {
        code: journal.start.code.clone(),
        args: script.args,
        seed: journal.start.seed,
        time_ms: journal.start.time_ms,
        compute_ms: limits.compute.as_millis() as u64,
    })?;
    let (ending, mut printed) =
        Driver::new(context.clone(), engine, journal, limits, is_whole_turn)
            .run()
            .await;
    let is_error = ending.is_err();
    printed += &match ending {
        Ok(returned) if is_whole_turn => returned.unwrap_or("null".into()),
        Ok(returned) => returned.map(plain).unwrap_or_default(),
        Err(Stop::Failed(fault)) => fault,
        // The outermost script decides what comes of the turn.
        Err(Stop::Paused { .. }) if call.is_inner() => PAUSED.into(),
        Err(Stop::Paused {
            outcome,
            limit,
            reason,
        }) => {
            context.session.log(Event::ScriptPause(ScriptPause {
                script: call.admitted.id().clone(),
                outcome,
                limit,
                reason,
            }));
            PAUSED.into()
        }
    };
    Ok(Output {
        is_error,
        paged: is_whole_turn,
        ..printed.into()
    })
}

/// A returned string without its quotes, and any other value as it is.
fn plain(json: String) -> String {
    serde_json::from_str(&json).unwrap_or(json)
}

impl ScriptContext {
    /// What the log has of the script, which is its start if it is new. `None` if the session has crashed.
    async fn open_journal(&self, code: Arc<str>) -> Option<Journal> {
        let script = self.call.admitted.id().clone();
        let id = script.clone();
        let logged = self
            .session
            .peek(move |state| state.scripts.journal(&id).cloned());
        if let Some(journal) = logged.await? {
            let results = journal.results.len();
            self.session
                .log(Event::ScriptReplay(ScriptReplay { script, results }));
            return Some(journal);
        }
        let start = ScriptStart {
            script,
            code,
            seed: fastrand::u32(..),
            time_ms: now_ms(),
        };
        self.session.log(Event::ScriptStart(start.clone()));
        Some(Journal::new(start))
    }
}
