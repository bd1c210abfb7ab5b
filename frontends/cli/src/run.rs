//! `run`, `resume`, `send` and `cancel`.

use crate::{
    args::{ResumeArguments, RunArguments},
    progress::{Progress, conclude},
    team::{self, TeamWatcher},
};
use anyhow::Result;
use std::{fs::File, io::Read, path::Path};
use troupe::{
    CancellationToken, Conclusion, Delivery, NewMessage, Options, Resumed, Session, Troupe,
    current_dir,
    event::{Choices, Limit, Outcome},
    ids::RunId,
    model::Image,
    policy::{Mode, Until},
    team::PlanOptions,
    text,
};
use troupe_terminal::{
    Exit, ask, interruption,
    output::{self, note},
    usage,
};
use troupe_views::describe_usage;

const MAX_PROMPT_BYTES: u64 = 16_000_000;

pub async fn run(troupe: &Troupe, arguments: RunArguments, global: &Choices) -> Result<Exit> {
    let prompt = read_prompt(arguments.prompt.join(" "))?;
    if let Some(typed) = &arguments.session {
        let id = troupe.resolve_run(typed).await?;
        if troupe.is_team(&id.root()).await? {
            return follow_up(troupe, &id, &prompt, arguments, global).await;
        }
    }
    let images = arguments.image.iter().map(|path| read_image(path));
    let mut message = NewMessage::new(&prompt).images(images.collect::<Result<_>>()?);
    if let Some(command) = arguments.until {
        message = message.until(Until {
            command,
            attempts: arguments.attempts,
            may_change: arguments.may_change,
        });
    }
    let interrupted = interruption()?;
    let options = Options::from(arguments.flags.over(global)).attended(ask::is_attended());
    let session = match &arguments.session {
        None => start(troupe, &prompt, options).await?,
        Some(_) if options.choices.preset.is_some() => {
            return Err(troupe::Error::PresetIsFixed.into());
        }
        Some(typed) => {
            let id = troupe.resolve_run(typed).await?;
            troupe.open_session(&id, options).await?
        }
    };
    drive(&session, Some(message), &interrupted, arguments.json.json).await
}

async fn follow_up(
    troupe: &Troupe,
    id: &RunId,
    prompt: &str,
    arguments: RunArguments,
    global: &Choices,
) -> Result<Exit> {
    if arguments.until.is_some() || !arguments.image.is_empty() {
        return Err(usage(
            "a team's follow-up takes neither --until nor --image; name the check or the file in the prompt",
        ));
    }
    let options = Options::from(arguments.flags.over(global)).attended(ask::is_attended());
    let plan = PlanOptions::default();
    let interrupted = interruption()?;
    let team = troupe.follow_up(id, prompt, options, plan).await?;
    team::drive(team, plan, None, &interrupted, arguments.json.json).await
}

async fn start(troupe: &Troupe, prompt: &str, options: Options) -> Result<Session> {
    let project = troupe.project(current_dir()?, options).await?;
    let session = project.start_session(prompt).await?;
    if let Some(mode) = project.suggested_mode(prompt) {
        let why = if mode < Mode::Coding {
            "cost fewer tokens"
        } else {
            "fit better"
        };
        note(&format!(
            "Suggestion: --mode {mode} may {why} for this prompt."
        ));
    }
    Ok(session)
}

pub async fn resume(
    troupe: &Troupe,
    arguments: ResumeArguments,
    global: &Choices,
    watcher: Option<TeamWatcher>,
) -> Result<Exit> {
    let id = troupe.resolve_run(&arguments.id).await?;
    let options = Options::from(arguments.flags.over(global)).attended(ask::is_attended());
    let plan = team::plan_options(arguments.team);
    let json = arguments.json.json;
    let interrupted = interruption()?;
    match troupe.resume(&id, options, plan).await? {
        Resumed::Session(session) => drive(&session, None, &interrupted, json).await,
        Resumed::Team(team) => team::drive(*team, plan, watcher, &interrupted, json).await,
    }
}

/// Shows a session at work until it is idle, closes it, and prints its answer.
async fn drive(
    session: &Session,
    message: Option<NewMessage>,
    interrupted: &CancellationToken,
    json: bool,
) -> Result<Exit> {
    let progress = Progress::of_session(session, json);
    let sent = match message {
        Some(message) => session.send(message).await,
        None => Ok(()),
    };
    let closed = session.close_or_cancel(interrupted).await;
    let is_answer_shown = progress.finish().await;
    let Conclusion { end, answer, usage } = sent.and(closed)?;
    let has_answer = end.outcome == Outcome::Done || end.limit == Some(Limit::Output);
    if has_answer && !json && !is_answer_shown {
        output::text(&answer)?;
    }
    note(&format!(
        "Session {} · {}",
        session.id(),
        describe_usage(&usage)
    ));
    Ok(conclude(session.run_id(), end.outcome, &end.reason))
}

pub async fn send(troupe: &Troupe, typed: &str, text: String, queue: bool) -> Result<Exit> {
    let session = troupe.resolve(typed).await?;
    let delivery = if queue {
        Delivery::Queue
    } else {
        Delivery::Steer
    };
    let message = NewMessage::new(&read_prompt(text)?).delivery(delivery);
    troupe.send(&session, message).await?;
    Ok(Exit::Done)
}

pub async fn cancel(troupe: &Troupe, typed: &str) -> Result<Exit> {
    troupe.cancel(&troupe.resolve_run(typed).await?).await?;
    Ok(Exit::Done)
}

/// The prompt as it was typed, or standard input for `-`.
fn read_prompt(typed: String) -> Result<String> {
    let prompt = if typed == "-" { read_input()? } else { typed };
    if prompt.trim().is_empty() {
        return Err(usage(
            "the prompt is empty; say what to do, as in: troupe run \"fix the failing test\"",
        ));
    }
    Ok(prompt)
}

fn read_input() -> Result<String> {
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().take(MAX_PROMPT_BYTES + 1);
    if input.read_to_end(&mut bytes)? as u64 > MAX_PROMPT_BYTES {
        return Err(usage(
            "the prompt is over 16 MB; put the text in a file and name it",
        ));
    }
    let prompt = String::from_utf8(bytes)
        .map_err(|_| usage("the prompt on standard input is not UTF-8; convert it with iconv"))?;
    Ok(text::tidy(&prompt))
}

fn read_image(path: &Path) -> Result<Image> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| usage(format!("{name}: {error}")))?;
    Ok(troupe::load_image(&name, file)?)
}
