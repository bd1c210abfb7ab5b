//! troupe as a library: it adds a tool and a provider, and replaces the loop policy and the store.
//!
//!     cargo run --no-default-features --example embed
//!
//! The provider here is a few lines of Rust and no language model, so the example needs no key.

use parking_lot::Mutex;
use serde::Deserialize;
use std::sync::Arc;
use troupe::{
    LoopPolicy, Model, Options, Provider, Store, Tool, Troupe, async_trait,
    config::Endpoint,
    event::{Limit, Outcome, Record},
    ids::{CallId, RunId, Seq, SessionId},
    loop_policy::{LoopDecision, TurnProgress},
    model::{Api, Delta, Message, ModelError, Reply, Request, ToolCall},
    policy::Mode,
    schemars::JsonSchema,
    store::{Durability, Reading, RunLog, SearchHit, StoreError, Stored},
    tool::{Access, Call, Output, ToolContext, ToolError, ToolSpec},
};

fn main() -> anyhow::Result<()> {
    troupe::run_helper_if_asked();
    tokio::runtime::Runtime::new()?.block_on(count_characters())
}

async fn count_characters() -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let troupe = Troupe::builder()
        .home(&home)
        .tool(CountCharacters::new())
        .provider("relay", Relay)
        .loop_policy(OneCallAtATime)
        .store(InMemory::default())
        .build()?;
    let options = Options::new()
        .provider("relay", Api::Local)
        .model("relay:any")
        .mode(Mode::Research)
        .extra_tools(Mode::Research, &["count"]);
    let project = troupe.project(".", options).await?;

    let session = project.start_session("Counting").await?;
    let conclusion = session.ask("你好, troupe").await?;
    session.close().await?;

    let events = troupe.records(session.id()).await?;
    println!(
        "{} ({} events, all in memory)",
        conclusion.answer,
        events.len()
    );
    Ok(())
}

struct CountCharacters(ToolSpec);

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "troupe::schemars")]
struct CountArguments {
    /// The text to measure.
    text: String,
}

impl CountCharacters {
    fn new() -> Self {
        Self(ToolSpec::new::<CountArguments>(
            "count",
            "Count characters.",
        ))
    }
}

#[async_trait]
impl Tool for CountCharacters {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let arguments: CountArguments = call.arguments()?;
        let count = arguments.text.chars().count();
        Ok(count.to_string().into())
    }
}

/// Hands the prompt to the tool, and then reports what the tool said.
struct Relay;

impl Provider for Relay {
    fn connect(&self, _: &Endpoint) -> Result<Arc<dyn Model>, ModelError> {
        Ok(Arc::new(Self))
    }
}

#[async_trait]
impl Model for Relay {
    async fn complete(
        &self,
        request: &Request,
        _: &(dyn for<'a> Fn(Delta<'a>) + Send + Sync),
    ) -> Result<Reply, ModelError> {
        let mut reply = Reply::default();
        match request.items.last().map(|item| &item.message) {
            Some(Message::User { text, .. }) => reply.calls.push(ToolCall {
                id: CallId::new("1"),
                name: "count".into(),
                arguments: serde_json::json!({ "text": text }).to_string(),
            }),
            Some(result) => reply.text = format!("{} characters", result.text()),
            None => {}
        }
        Ok(reply)
    }
}

struct OneCallAtATime;

impl LoopPolicy for OneCallAtATime {
    fn judge(&self, progress: &TurnProgress<'_>) -> LoopDecision {
        if progress.steps >= 5 {
            return LoopDecision::Halt {
                outcome: Outcome::Stopped,
                limit: Limit::Steps,
                reason: "five steps are enough".into(),
            };
        }
        if progress.calls.len() > 1 {
            return LoopDecision::Warn("Make one call at a time.".into());
        }
        LoopDecision::Run
    }
}

/// The events of every run, in one list.
#[derive(Clone, Default)]
pub struct InMemory(Arc<Mutex<Vec<Record>>>);

impl InMemory {
    fn select(&self, is_wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        let records = self.0.lock();
        records
            .iter()
            .filter(|record| is_wanted(record))
            .cloned()
            .collect()
    }
}

#[async_trait]
impl Store for InMemory {
    async fn create(&self, _: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        Ok(Arc::new(self.clone()))
    }

    async fn open(&self, _: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        Ok(Arc::new(self.clone()))
    }

    async fn ids(&self, prefix: &str) -> Result<Vec<RunId>, StoreError> {
        let firsts = self.select(|record| record.seq == 0 && record.session.is_root());
        let ids = firsts.iter().map(|record| record.session.run());
        Ok(ids.filter(|id| id.as_str().starts_with(prefix)).collect())
    }

    async fn read_run(&self, run: &RunId) -> Result<Reading, StoreError> {
        let mut records = self.select(|record| record.session.run() == *run);
        records.sort_by(|a, b| a.session.cmp(&b.session));
        Ok(records.into())
    }

    /// This store keeps no index.
    async fn search(&self, _: &str, _: usize, _: &[RunId]) -> Result<Vec<SearchHit>, StoreError> {
        Ok(Vec::new())
    }

    async fn delete(&self, run: &RunId) -> Result<(), StoreError> {
        self.0.lock().retain(|record| record.session.run() != *run);
        Ok(())
    }
}

#[async_trait]
impl RunLog for InMemory {
    fn append(&self, records: Vec<Arc<Record>>, _: Durability) -> Stored {
        let records = records.into_iter().map(Arc::unwrap_or_clone);
        self.0.lock().extend(records);
        Box::pin(async { Ok(()) })
    }

    async fn read(&self, session: &SessionId, from: Seq) -> Result<Vec<Record>, StoreError> {
        Ok(self.select(|record| record.session == *session && record.seq >= from))
    }

    async fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
