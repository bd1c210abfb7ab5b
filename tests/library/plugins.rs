//! The registry and supervision, where a plugin can be made to panic.

use super::{builder, options};
use crate::support::*;
use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};
use troupe::{
    Builder, Conclusion, LoopPolicy, Options, Retriever, Tool, async_trait,
    event::{Hit, Outcome},
    knowledge::{KnowledgeBase, RankedHit, RetrievalError},
    loop_policy::{LoopDecision, TurnProgress},
    policy::Mode,
    tool::{self as tools, Output, ToolContext, ToolError, ToolSpec},
};

struct PanickingTool(ToolSpec);

impl PanickingTool {
    fn named(name: &str) -> Self {
        Self(ToolSpec {
            name: name.into(),
            description: "It panics.".into(),
            parameters: json!({"type": "object"}).into(),
        })
    }
}

#[async_trait]
impl Tool for PanickingTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn run(&self, _: &tools::Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        panic!("the tool blew up")
    }
}

/// Panics inside the session's actor, this many times.
struct PanickingPolicy(AtomicU32);

impl LoopPolicy for PanickingPolicy {
    fn judge(&self, _: &TurnProgress<'_>) -> LoopDecision {
        if self.0.load(Ordering::SeqCst) > 0 {
            self.0.fetch_sub(1, Ordering::SeqCst);
            panic!("the policy blew up");
        }
        LoopDecision::Run
    }
}

async fn turn(stage: &Stage, builder: Builder, options: Options, prompt: &str) -> Conclusion {
    let troupe = builder.build().unwrap();
    let project = troupe.project(&stage.work, options).await.unwrap();
    let session = project.start_session("A test").await.unwrap();
    session.send(prompt).await.unwrap();
    session.close().await.unwrap()
}

/// One turn with a call, in which the loop policy panics this many times.
async fn turn_with_panics(stage: &Stage, panics: u32) -> Conclusion {
    stage.model.answer(|request| {
        if request.results().is_empty() {
            call([read("a.txt")])
        } else {
            say("done")
        }
    });
    let builder = builder(stage).loop_policy(PanickingPolicy(panics.into()));
    turn(stage, builder, options(stage), "go").await
}

#[tokio::test]
async fn a_panicking_tool_is_an_error_result() {
    let stage = Stage::new();
    stage
        .model
        .script([call([tool("bomb", json!({}))]), say("done")]);
    let builder = builder(&stage).tool(PanickingTool::named("bomb"));
    let options = options(&stage).extra_tools(Mode::Coding, &["bomb"]);
    let conclusion = turn(&stage, builder, options, "go").await;
    assert_eq!(&*conclusion.answer, "done");
    has(&stage.model.last().results()[0], "the tool blew up");
}

#[tokio::test]
async fn a_program_that_is_no_helper_is_not_started_as_one() {
    let stage = Stage::new();
    stage.model.script([call([sh("true")]), say("done")]);
    turn(&stage, builder(&stage), options(&stage), "go").await;
    has(
        &stage.model.last().results()[0],
        "must call `run_helper_if_asked`",
    );
}

#[tokio::test]
async fn a_panicking_session_is_rebuilt() {
    let stage = Stage::new();
    assert_eq!(&*turn_with_panics(&stage, 2).await.answer, "done");
    assert_eq!(stage.events("agent/restart").len(), 2);
}

#[tokio::test]
async fn a_rebuilt_session_still_explains_every_request() {
    let stage = Stage::new();
    turn_with_panics(&stage, 2).await;
    let ledgers = stage.events("agent/request-context");
    assert_eq!(ledgers.len(), stage.model.requests().len());
}

#[tokio::test]
async fn a_sessions_restarts_are_bounded() {
    let stage = Stage::new();
    let end = turn_with_panics(&stage, u32::MAX).await.end;
    assert_eq!(end.outcome, Outcome::Failed);
    has(end.reason, "the policy blew up");
    assert_eq!(stage.events("agent/restart").len(), 4);
}

#[tokio::test]
async fn loading_and_unloading_a_hundred_times_leaves_nothing_behind() {
    let troupe = builder(&Stage::new()).build().unwrap();
    let registry = troupe.registry();
    let impostor = Arc::new(PanickingTool::named("shell"));
    let before = registry.loaded();
    for _ in 0..100 {
        let _tool = registry.register_tool("test", impostor.clone());
        let policy = Arc::new(PanickingPolicy(0.into()));
        let _policy = registry.loop_policies.register("other", "test", policy);
        let shell = registry.tools.get("shell").unwrap();
        assert_eq!(shell.spec().description, "It panics.");
    }
    assert_eq!(registry.loaded(), before);
    assert_eq!(Arc::strong_count(&impostor), 1);
}

/// One base, `notes`, with one passage. It counts how often it is opened.
#[derive(Clone, Default)]
struct OnePassage(Arc<AtomicU32>);

#[async_trait]
impl Retriever for OnePassage {
    async fn names(&self) -> Result<Vec<String>, RetrievalError> {
        Ok(vec!["notes".into()])
    }

    async fn open(&self, _: &str) -> Result<Arc<dyn KnowledgeBase>, RetrievalError> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl KnowledgeBase for OnePassage {
    async fn search(&self, _: &str, _: usize) -> Result<Vec<RankedHit>, RetrievalError> {
        let hit = Hit {
            base: "notes".into(),
            title: "Backups".into(),
            path: "backups.md".into(),
            chunk: 0,
            similarity: 1.0,
            text: "备份在夜里进行。".into(),
            rare_term: false,
            stale: false,
        };
        Ok(vec![RankedHit { score: 1.0, hit }])
    }
}

#[tokio::test]
async fn a_registered_retriever_opens_a_base_once_for_all_sessions() {
    let stage = Stage::new();
    let retriever = OnePassage::default();
    let troupe = builder(&stage)
        .retriever(retriever.clone())
        .build()
        .unwrap();
    let options = options(&stage).mode(Mode::Qa).knowledge(&["notes"]);
    let project = troupe.project(&stage.work, options).await.unwrap();
    for _ in 0..3 {
        let session = project.start_session("A test").await.unwrap();
        session.ask("When is the backup?").await.unwrap();
        has(stage.model.last().prompts(), "备份在夜里进行。");
    }
    assert_eq!(retriever.0.load(Ordering::SeqCst), 1);
}
