//! Gives one prompt to an agent in this folder, on the model in your settings, and prints its answer.
//!
//!     cargo run --no-default-features --example ask -- "What does this project do?"

use anyhow::Context;
use troupe::{Options, Troupe};

fn main() -> anyhow::Result<()> {
    troupe::run_helper_if_asked();
    let prompt = std::env::args().nth(1).context("give a prompt")?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let troupe = Troupe::builder().build()?;
        let project = troupe.project(".", Options::new()).await?;
        let session = project.start_session(&prompt).await?;
        println!("{}", session.ask(prompt).await?.answer);
        session.close().await?;
        Ok(())
    })
}
