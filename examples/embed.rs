//! troupe as a library: it adds a tool and a provider, and replaces the loop policy and the store.
//!
//!     cargo run --no-default-features --example embed
//!
//! The provider here is a few lines of Rust and no language model, so the example needs no key.

use async_trait::async_trait;
use parking_lot::Mutex;
use std::sync::Arc;
use troupe_actors::{Audience, Provider};
use troupe_config::{Dirs, Endpoint};
use troupe_core::{
    event::{Choices, Limit, Outcome, Record},
    ids::{CallId, RunId, Seq, SessionId},
    model::{Delta, Message, ModelError, Reply, Request, ToolCall},
    pace::{LoopPolicy, Progress, Verdict},
    ports::{Durability, Found, Model, RunLog, Store, StoreError, Stored},
    session::Delivery,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};
use troupe_tools::Site;

struct CountCharacters(ToolSpec);

#[async_trait]
impl Tool<Site> for CountCharacters {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<Site>) -> Result<Output, ToolError> {
        #[derive(serde::Deserialize)]
        struct Arguments {
            text: String,
        }
        Ok(call
            .arguments::<Arguments>()?
            .text
            .chars()
            .count()
            .to_string()
            .into())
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
        Ok(match request.items.last().map(|item| &item.message) {
            Some(Message::User { text, .. }) => {
                let arguments = serde_json::json!({ "text": text }).to_string();
                Reply {
                    calls: vec![ToolCall {
                        id: CallId::new(""),
                        name: "count".into(),
                        arguments,
                    }],
                    ..Reply::default()
                }
            }
            last => Reply {
                text: format!("{} characters", last.map_or("no", |result| result.text())),
                ..Reply::default()
            },
        })
    }
}

struct OneCallAtATime;

impl LoopPolicy for OneCallAtATime {
    fn judge(&self, progress: &Progress<'_>) -> Verdict {
        match (progress.steps, progress.calls.len()) {
            (5.., _) => Verdict::Halt {
                outcome: Outcome::Stopped,
                limit: Limit::Steps,
                reason: "five steps are enough".into(),
            },
            (_, 1) => Verdict::Run,
            _ => Verdict::Warn("Make one call at a time.".into()),
        }
    }
}

#[derive(Clone, Default)]
struct InMemory(Arc<Mutex<Vec<Arc<Record>>>>);

#[async_trait]
impl Store for InMemory {
    async fn create(&self, _: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        Ok(Arc::new(self.clone()))
    }

    async fn open(&self, run: &RunId) -> Result<Arc<dyn RunLog>, StoreError> {
        self.create(run).await
    }

    async fn search(&self, _: &str, _: usize) -> Result<Vec<Found>, StoreError> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl RunLog for InMemory {
    fn append(&self, records: Vec<Arc<Record>>, _: Durability) -> Stored {
        self.0.lock().extend(records);
        Box::pin(async { Ok(()) })
    }

    async fn read(&self, session: &SessionId, from: Seq) -> Result<Vec<Record>, StoreError> {
        Ok(self
            .0
            .lock()
            .iter()
            .filter(|record| record.session == *session && record.seq >= from)
            .map(|record| (**record).clone())
            .collect())
    }

    async fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

fn main() -> anyhow::Result<()> {
    troupe_cli::run_helper_if_asked();
    let (home, store) = (tempfile::tempdir()?, InMemory::default());
    let (cwd, events) = (std::env::current_dir()?, store.0.clone());
    let answer = troupe_cli::block_on(Dirs::at(home.path().into()), async move |app| {
        let (registry, count) = (
            &app.runtime.registry,
            troupe_tools::spec("count", "Count characters.", &[("text", "string", "")]),
        );
        // Each is unloaded when its guard is dropped.
        let _loaded = [
            registry.register_tool("embed", Arc::new(CountCharacters(count))),
            registry
                .providers
                .register("relay", "embed", Arc::new(Relay)),
            registry
                .loop_policies
                .register("one-at-a-time", "embed", Arc::new(OneCallAtATime)),
            registry.stores.register("memory", "embed", Arc::new(store)),
        ];
        // `local` says that the provider has no URL. A tool, too, runs only where a mode allows it.
        let settings = [
            "providers.relay.api=local",
            "modes.research.extra_tools=['count']",
        ]
        .map(String::from)
        .into();
        let choices = Choices {
            model: Some("relay:any".into()),
            mode: "research".parse().ok(),
            settings,
            ..Choices::default()
        };
        let session = app
            .new_session(&cwd, "Counting", choices, Audience::default())
            .await?;
        session.send("你好, troupe", Delivery::Queue).await?;
        Ok(troupe_cli::close(&session).await?.answer)
    })?;
    println!("{answer} ({} events, all in memory)", events.lock().len());
    Ok(())
}
