//! The `troupe` crate, called from Rust as an embedding program would.

#[allow(dead_code)]
#[path = "../../examples/embed.rs"]
mod embed_example;
#[allow(dead_code)]
#[path = "../../examples/team.rs"]
mod team_example;

mod events;
mod plugins;
mod sessions;
mod stores;
mod teams;

use crate::support::*;
use troupe::{Builder, Options, Project, Session, Troupe};

fn builder(stage: &Stage) -> Builder {
    Troupe::builder().home(&stage.home)
}

/// The options that lead to the stage's model.
fn options(stage: &Stage) -> Options {
    let url = format!("{}/v1", stage.model.url);
    Options::new().base_url(&url).model("scripted")
}

async fn project(troupe: &Troupe, stage: &Stage) -> Project {
    troupe.project(&stage.work, options(stage)).await.unwrap()
}

async fn session(troupe: &Troupe, stage: &Stage) -> Session {
    let project = project(troupe, stage).await;
    project.start_session("A test").await.unwrap()
}
