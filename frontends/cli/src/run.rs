//! `run`, `review`, `script run`, `resume`, `send` and `cancel`.

use crate::{
    args::{Printing, ResumeArguments, ReviewArguments, RunArguments, ScriptArguments},
    changes::name_folder,
    input,
    progress::{Progress, conclude},
    team::{self, TeamWatcher},
};
use anyhow::Result;
use std::{fs::File, path::Path};
use troupe::{
    CancellationToken, Conclusion, Delivery, NewMessage, Options, PlanOutcome, Resumed, Session,
    Troupe, current_dir,
    event::{Choices, Limit, Outcome},
    ids::RunId,
    model::Image,
    policy::{Mode, SandboxLevel, Until},
};
use troupe_terminal::{
    Exit, interruption,
    output::{self, note},
    usage,
};
use troupe_views::{denials::describe_denials, describe_usage};

/// What a session is to do.
enum Work {
    /// What it was doing.
    Resume,
    Answer(NewMessage),
    Plan(NewMessage),
}

pub async fn run(troupe: &Troupe, arguments: RunArguments, global: &Choices) -> Result<Exit> {
    let prompt = input::prompt_with_input(arguments.prompt.clone())?;
    let mut stored = None;
    if let Some(typed) = &arguments.session {
        let id = troupe.resolve_run(typed).await?;
        name_folder(troupe, &id, false).await?;
        if troupe.is_team(&id.root()).await? {
            return follow_up(troupe, &id, &prompt, arguments, global).await;
        }
        stored = Some(id);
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
    let options = arguments.flags.options(global);
    let session = match stored {
        None if arguments.prompt == ["-"] => start(troupe, &prompt, options).await?,
        None => start(troupe, &arguments.prompt.join(" "), options).await?,
        Some(_) if options.choices.preset.is_some() => {
            return Err(troupe::Error::PresetIsFixed.into());
        }
        Some(id) => troupe.open_session(&id, options).await?,
    };
    let work = if arguments.plan {
        Work::Plan(message)
    } else {
        Work::Answer(message)
    };
    drive(&session, work, &interrupted, arguments.printing).await
}

pub async fn review(troupe: &Troupe, arguments: ReviewArguments, global: &Choices) -> Result<Exit> {
    let mut options = arguments
        .flags
        .options(global)
        .sandbox(SandboxLevel::ReadOnly);
    options
        .choices
        .preset
        .get_or_insert_with(|| "reviewer".into());
    let interrupted = interruption()?;
    let base = arguments.base.as_deref();
    let project = troupe.project(current_dir()?, options).await?;
    let session = project
        .start_session(&format!("Review against {}", base.unwrap_or("HEAD")))
        .await?;
    match session.review_request(base, &interrupted).await {
        Ok(request) => {
            drive(
                &session,
                Work::Answer(request),
                &interrupted,
                arguments.printing,
            )
            .await
        }
        Err(error) => {
            session.close().await.ok();
            Err(error.into())
        }
    }
}

pub async fn script(troupe: &Troupe, arguments: ScriptArguments, global: &Choices) -> Result<Exit> {
    let message = NewMessage::script(&arguments.file, &arguments.args, arguments.timeout).await?;
    let options = arguments.flags.options(global);
    let interrupted = interruption()?;
    let project = troupe.project(current_dir()?, options).await?;
    let session = project.start_session(message.text()).await?;
    drive(
        &session,
        Work::Answer(message),
        &interrupted,
        arguments.printing,
    )
    .await
}

async fn follow_up(
    troupe: &Troupe,
    id: &RunId,
    prompt: &str,
    arguments: RunArguments,
    global: &Choices,
) -> Result<Exit> {
    if arguments.until.is_some() || !arguments.image.is_empty() || arguments.printing.result {
        return Err(usage(
            "a team's follow-up takes neither --until nor --image, and --json for --result; name the check or the file in the prompt",
        ));
    }
    let options = arguments.flags.options(global);
    let plan = team::plan_options(crate::args::TeamFlags {
        review_plan: arguments.plan,
        ..Default::default()
    });
    let interrupted = interruption()?;
    let team = troupe.follow_up(id, prompt, options, plan).await?;
    team::drive(team, plan, None, &interrupted, arguments.printing.json).await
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
    let options = arguments.flags.options(global);
    let plan = team::plan_options(arguments.team);
    let printing = arguments.printing;
    name_folder(troupe, &id, false).await?;
    let interrupted = interruption()?;
    match troupe.resume(&id, options, plan).await? {
        Resumed::Session(session) => drive(&session, Work::Resume, &interrupted, printing).await,
        Resumed::Team(team) => {
            team::drive(
                *team,
                plan,
                watcher,
                &interrupted,
                printing.json || printing.result,
            )
            .await
        }
    }
}

/// Shows a session at work until it is idle, closes it, and prints its answer.
async fn drive(
    session: &Session,
    work: Work,
    interrupted: &CancellationToken,
    printing: Printing,
) -> Result<Exit> {
    let progress = Progress::of_session(session, printing.json);
    let sent = match work {
        Work::Resume => session.review_plan(interrupted).await,
        Work::Answer(message) => session.send(message).await.map(|()| PlanOutcome::NoPlan),
        Work::Plan(message) => session.plan(message, interrupted).await,
    };
    let closed = session.close_or_cancel(interrupted).await;
    let shown = progress.finish().await;
    let plan = sent?;
    let Conclusion {
        mut end,
        answer,
        usage,
    } = closed?;
    let has_answer = end.outcome == Outcome::Done || end.limit == Some(Limit::Output);
    match plan {
        PlanOutcome::Waiting => {
            end.outcome = Outcome::Stopped;
            end.reason = "the plan waits for you to accept it".into();
        }
        PlanOutcome::Rejected => {
            end.outcome = Outcome::Failed;
            end.reason = "the plan was rejected, and nothing was changed".into();
        }
        PlanOutcome::Unanswered => end.outcome = Outcome::Interrupted,
        PlanOutcome::Accepted | PlanOutcome::NoPlan => {}
    }
    let denied = shown.denials.finish(|tool| session.mode_with(tool));
    if printing.result {
        output::json(&serde_json::json!({
            "id": session.id(),
            "status": end.outcome,
            "answer": answer,
            "files": shown.files,
            "denied": denied,
            "usage": usage,
        }))?;
    } else if has_answer && !printing.json && !shown.has_answer {
        output::text(&answer)?;
    }
    for line in describe_denials(&denied) {
        note(&line);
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
    let message = NewMessage::new(&input::prompt(text)?).delivery(delivery);
    troupe.send(&session, message).await?;
    Ok(Exit::Done)
}

pub async fn cancel(troupe: &Troupe, typed: &str) -> Result<Exit> {
    troupe.cancel(&troupe.resolve_run(typed).await?).await?;
    Ok(Exit::Done)
}

fn read_image(path: &Path) -> Result<Image> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| usage(format!("{name}: {error}")))?;
    Ok(troupe::load_image(&name, file)?)
}
