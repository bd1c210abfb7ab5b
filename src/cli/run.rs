//! `run`, `resume`, `send` and `cancel`.

use super::{
    Exit,
    args::TeamFlags,
    output::{self, note},
    progress::Progress,
    usage,
};
use crate::{App, app, views::describe_usage};
use anyhow::{Result, anyhow, bail};
use std::{io::Read, path::PathBuf};
use tokio_util::sync::CancellationToken;
use troupe_actors::{SessionHandle, message_id};
use troupe_core::{
    event::{Choices, Limit, Outcome, RunKind},
    ids::RunId,
    model::Image,
    policy::{Mode, Until},
    ports::{Command, Response},
    session::{Conclusion, Delivery, Envelope, Input},
    suggest::suggest,
    text,
};

const MAX_PROMPT_BYTES: u64 = 16_000_000;

fn read_prompt(words: Vec<String>) -> Result<String> {
    let mut prompt = words.join(" ");
    if prompt == "-" {
        let mut bytes = Vec::new();
        std::io::stdin()
            .take(MAX_PROMPT_BYTES + 1)
            .read_to_end(&mut bytes)?;
        anyhow::ensure!(
            bytes.len() as u64 <= MAX_PROMPT_BYTES,
            usage("the prompt is over 16 MB; put the text in a file and name it")
        );
        prompt = text::tidy(&String::from_utf8(bytes).map_err(|_| {
            usage("the prompt on standard input is not UTF-8; convert it with iconv")
        })?);
    }
    anyhow::ensure!(
        !prompt.trim().is_empty(),
        usage("the prompt is empty; say what to do, as in: troupe run \"fix the failing test\"")
    );
    Ok(prompt)
}

fn read_image(path: &PathBuf) -> Result<Image> {
    let file =
        std::fs::File::open(path).map_err(|error| usage(format!("{}: {error}", path.display())))?;
    troupe_tools::load_image(&path.display().to_string(), file).map_err(|error| usage(error.0))
}

pub async fn root(app: &App, typed: &str) -> Result<RunId> {
    let id = app.resolve(typed).await?;
    anyhow::ensure!(
        id.is_root(),
        usage(format!(
            "{id} is part of run {0}; name {0}, or make it a session of its own with `troupe fork {id}`",
            id.run()
        ))
    );
    Ok(id.run())
}

pub async fn run(
    app: &App,
    words: Vec<String>,
    session: Option<String>,
    images: Vec<PathBuf>,
    until: Option<Until>,
    choices: Choices,
    json: bool,
) -> Result<Exit> {
    let (prompt, images) = (
        read_prompt(words)?,
        images.iter().map(read_image).collect::<Result<_>>()?,
    );
    let (interrupted, progress, chose_mode) = (
        output::interruption()?,
        Progress::start(app, json),
        choices.mode.is_some() || choices.preset.is_some(),
    );
    let handle = match &session {
        None => {
            app.new_session(&app::current_dir()?, &prompt, choices, progress.audience())
                .await?
        }
        Some(typed) => {
            app.check_bases(choices.bases.iter().flatten())?;
            anyhow::ensure!(
                choices.preset.is_none(),
                usage(
                    "a session keeps the preset that it started with; start a new one for another"
                )
            );
            app.open_session(
                &root(app, typed).await?,
                choices,
                progress.audience(),
                false,
            )
            .await?
        }
    };
    let default = handle.run().setting().config.settings.mode.fixed();
    if let Some(mode) = suggest(&prompt).filter(|mode| {
        session.is_none() && !chose_mode && default.is_some_and(|default| default != *mode)
    }) {
        let why = if mode < Mode::Coding {
            "cost fewer tokens"
        } else {
            "fit better"
        };
        note(&format!(
            "Suggestion: --mode {mode} may {why} for this prompt."
        ));
    }
    let sent = handle
        .feed(Input::Message(Envelope {
            images,
            until,
            ..Envelope::new(message_id(), prompt, Delivery::Queue)
        }))
        .await;
    drive(
        app,
        &handle,
        sent.map_err(Into::into),
        progress,
        &interrupted,
        json,
    )
    .await
}

pub async fn resume(
    app: &App,
    typed: &str,
    choices: Choices,
    team: TeamFlags,
    json: bool,
) -> Result<Exit> {
    let id = root(app, typed).await?;
    app.check_bases(choices.bases.iter().flatten())?;
    if app
        .store
        .info(&id)
        .is_some_and(|info| info.kind == RunKind::Team)
    {
        return super::team::resume(app, &id, choices, team, json).await;
    }
    let (interrupted, progress) = (output::interruption()?, Progress::start(app, json));
    let handle = app
        .open_session(&id, choices, progress.audience(), true)
        .await?;
    drive(app, &handle, Ok(()), progress, &interrupted, json).await
}

async fn drive(
    app: &App,
    handle: &SessionHandle,
    began: Result<()>,
    mut progress: Progress,
    interrupted: &CancellationToken,
    json: bool,
) -> Result<Exit> {
    progress.attend(app, &handle.run().id);
    let (ended, shown) = (
        app::finish(handle, interrupted).await,
        progress.finish().await,
    );
    let Conclusion { end, answer, usage } = began.and(ended)?;
    if !json && !shown && (end.outcome == Outcome::Done || end.limit == Some(Limit::Output)) {
        output::text(&answer)?;
    }
    note(&format!(
        "Session {} · {}",
        handle.id(),
        describe_usage(&usage)
    ));
    Ok(conclude(handle.id().as_str(), end.outcome, &end.reason))
}

pub fn conclude(id: &str, outcome: Outcome, reason: &str) -> Exit {
    match outcome {
        Outcome::Done => {}
        Outcome::Failed => note(&format!("troupe: {reason}")),
        Outcome::Stopped => note(&format!(
            "Stopped: {reason}. Carry on with `troupe resume {id}`."
        )),
        Outcome::Interrupted => note(&format!("Interrupted. Carry on with `troupe resume {id}`.")),
    }
    outcome.into()
}

async fn command(app: &App, run: &RunId, command: Command) -> Result<Exit> {
    match app.store.command(run, command).await {
        Some(Response::Refused(reason)) => Err(anyhow!(reason)),
        Some(_) => Ok(Exit::Done),
        None if app.store.is_live(run) => {
            bail!("the process that drives {run} does not answer; it may be suspended")
        }
        None => bail!("{run} is not running; add a turn with `troupe run --session {run}`"),
    }
}

pub async fn send(app: &App, typed: &str, text: &str, queue: bool) -> Result<Exit> {
    let (session, text) = (app.resolve(typed).await?, read_prompt(vec![text.into()])?);
    let message = Envelope::new(
        message_id(),
        text,
        if queue {
            Delivery::Queue
        } else {
            Delivery::Steer
        },
    );
    command(app, &session.run(), Command::Send { session, message }).await
}

pub async fn cancel(app: &App, typed: &str) -> Result<Exit> {
    command(app, &root(app, typed).await?, Command::Cancel).await
}
