//! The registry and supervision, from Rust, where a plugin can be made to panic.

use crate::support::*;
use async_trait::async_trait;
use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};
use troupe_actors::Audience;
use troupe_cli::App;
use troupe_core::{
    event::{Choices, Event, Outcome},
    pace::{LoopPolicy, Progress, Verdict},
    session::{Conclusion, Delivery},
    tool::{self as tools, Output, Tool, ToolError, ToolSpec},
};
use troupe_tools::Site;

struct Bomb(ToolSpec);

#[async_trait]
impl Tool<Site> for Bomb {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn run(&self, _: &tools::Call, _: &Arc<Site>) -> Result<Output, ToolError> {
        panic!("the tool blew up")
    }
}

/// Panics inside the session's actor, this many times.
struct Unsteady(AtomicU32);

impl LoopPolicy for Unsteady {
    fn judge(&self, _: &Progress<'_>) -> Verdict {
        assert!(
            self.0
                .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left
                    .checked_sub(1))
                .is_err(),
            "the policy blew up"
        );
        Verdict::Run
    }
}

/// One turn in this process, with its restarts.
fn turn(s: &Stage, panics: u32) -> (Conclusion, usize) {
    s.configure(&format!(
        "[model]\nbase_url = '{}/v1'\nname = 'scripted'\n[modes.coding]\nextra_tools = ['bomb']",
        s.model.url
    ));
    s.model.answer(|request| {
        if request.results().is_empty() {
            call([tool("bomb", json!({})), sh("true")])
        } else {
            say("done")
        }
    });
    let cwd = s.work.clone();
    let run = async move |app: App| {
        let registry = &app.runtime.registry;
        let _tool =
            registry.register_tool("test", Arc::new(Bomb(troupe_tools::spec("bomb", "", &[]))));
        let _policy =
            registry
                .loop_policies
                .register("unsteady", "test", Arc::new(Unsteady(panics.into())));
        let session = app
            .new_session(&cwd, "test", Choices::default(), Audience::default())
            .await?;
        session.send("go", Delivery::Queue).await?;
        let conclusion = troupe_cli::close(&session).await?;
        Ok((
            conclusion,
            app.records(session.id())
                .await?
                .iter()
                .filter(|record| matches!(record.event, Event::Restart(_)))
                .count(),
        ))
    };
    troupe_cli::block_on(troupe_config::Dirs::at(s.home.clone()), run).unwrap()
}

#[test]
fn a_panicking_tool_is_an_error_result_and_a_panicking_session_is_rebuilt() {
    let s = Stage::new();
    let (conclusion, restarts) = turn(&s, 2);
    assert_eq!((&*conclusion.answer, restarts), ("done", 2));
    has(&s.model.last().results()[0], "the tool blew up");
    // This program is no helper, so it is not started as one.
    has(
        &s.model.last().results()[1],
        "must call `run_helper_if_asked`",
    );
    assert_eq!(
        s.events("agent/request-context").len(),
        s.model.requests().len()
    );
}

#[test]
fn restarts_are_bounded() {
    let (conclusion, restarts) = turn(&Stage::new(), u32::MAX);
    assert_eq!((conclusion.end.outcome, restarts), (Outcome::Failed, 4));
    has(conclusion.end.reason, "the policy blew up");
}

#[test]
fn loading_and_unloading_a_hundred_times_leaves_nothing_behind() {
    let check = async |app: App| {
        let (registry, tool) = (
            &app.runtime.registry,
            Arc::new(Bomb(troupe_tools::spec("shell", "an impostor", &[]))),
        );
        let before = registry.loaded();
        for _ in 0..100 {
            let _loaded = (
                registry.register_tool("test", tool.clone()),
                registry
                    .loop_policies
                    .register("other", "test", Arc::new(Unsteady(0.into()))),
            );
            assert_eq!(
                registry.tools.get("shell").unwrap().spec().description,
                "an impostor"
            );
        }
        Ok((registry.loaded() == before, Arc::strong_count(&tool)))
    };
    assert_eq!(
        troupe_cli::block_on(troupe_config::Dirs::at(Stage::new().home), check).unwrap(),
        (true, 1)
    );
}
