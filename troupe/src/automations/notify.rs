//! Runs a rule's `notify` command. It is the person's own, so it runs unconfined, and the firing's
//! outcome reaches it only as data.

use crate::{error::Error, troupe::Troupe};
use std::{path::Path, time::Duration};
use tokio::io::{AsyncWriteExt, copy, sink};
use troupe_actors::{
    automation::{AutomationRule, Firing},
    backends_for,
    ids::random_id,
    layout_for,
};
use troupe_core::{ids::RunId, policy::SandboxLevel};
use troupe_sandbox::{Exit, Launch, Sandbox, SandboxError};
use troupe_task::OrTrace;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum NotifyError {
    #[error(transparent)]
    Settings(#[from] Error),
    #[error(transparent)]
    Launch(#[from] SandboxError),
    #[error("it did not exit with 0 within {} s", TIMEOUT.as_secs())]
    Unsuccessful,
}

/// Runs the command with `text` on its standard input.
pub(super) async fn notify(
    troupe: &Troupe,
    command: &str,
    rule: &AutomationRule,
    firing: &Firing,
    text: &str,
) -> Result<(), NotifyError> {
    let config = troupe.any_config(&rule.cwd, &rule.choices).await?;
    let cwd = if rule.cwd.is_dir() {
        &rule.cwd
    } else {
        Path::new("/")
    };
    let mut layout = layout_for(&config, cwd);
    layout.state = troupe.dirs().data.join("scratch").join(random_id());
    let mut launch = Launch::shell(command, layout.rights(SandboxLevel::FullAccess, None));
    let session = firing.session.as_ref().map_or("", RunId::as_str);
    for (name, value) in [
        ("TROUPE_AUTOMATION", rule.name.as_str()),
        ("TROUPE_STATUS", firing.status.as_str()),
        ("TROUPE_SESSION", session),
    ] {
        launch.env.push((name.into(), value.into()));
    }
    let sandbox = Sandbox::new(layout, backends_for(&config));
    let (mut process, mut input, mut output, mut errors) = sandbox.spawn_piped(launch).await?;
    let text = text.to_owned();
    tokio::spawn(async move { input.write_all(text.as_bytes()).await.or_trace("notifying") });
    // What it prints is read, so that it never waits for a reader.
    tokio::spawn(async move { copy(&mut output, &mut sink()).await });
    tokio::spawn(async move { copy(&mut errors, &mut sink()).await });
    let exit = tokio::time::timeout(TIMEOUT, process.wait()).await;
    sandbox.close().await;
    match exit {
        Ok(Exit::Code(0)) => Ok(()),
        _ => Err(NotifyError::Unsuccessful),
    }
}
