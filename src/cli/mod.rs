//! The command line. Standard output holds only a command's result; all else goes to standard error.

mod args;
pub(crate) mod ask;
mod auto;
pub(crate) mod board;
mod doctor;
pub(crate) mod explain;
mod history;
mod kb;
pub(crate) mod output;
mod probe;
mod progress;
mod run;
mod settings;
mod team;

pub(crate) use team::summary as team_summary;

use crate::{App, block_on, usage};
use anyhow::Result;
use args::{Cli, Command, Team};
use clap::{CommandFactory, Parser};
use std::process::ExitCode;
use troupe_actors::RunError;
use troupe_config::{ConfigError, Dirs};
use troupe_core::event::{Choices, Outcome};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Stopped = 3,
    Interrupted = 130,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Failed => Self::Failed,
            Outcome::Stopped => Self::Stopped,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

/// Whether these arguments make a command, or else why not.
pub fn parses<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    match Cli::try_parse_from(["troupe"].into_iter().chain(arguments)) {
        Err(error) if error.use_stderr() => Err(error.to_string()),
        _ => Ok(()),
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Ok(filter) = std::env::var("TROUPE_LOG") {
        let spans = tracing_subscriber::fmt::format::FmtSpan::CLOSE;
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_span_events(spans)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .init();
    }
    let choices = Choices {
        settings: settings_flags(cli.set),
        profile: cli.profile,
        ..Choices::default()
    };
    let command = cli.command.unwrap_or(Command::Ui {
        session: None,
        flags: Default::default(),
    });
    let ended = Dirs::from_env()
        .map_err(Into::into)
        .and_then(|dirs| block_on(dirs, |app| dispatch(app, command, choices)));
    let exit = ended.unwrap_or_else(|error| {
        output::note(&format!("troupe: {error:#}"));
        if error.is::<ConfigError>() || matches!(error.downcast_ref(), Some(RunError::Config(_))) {
            Exit::Usage
        } else {
            Exit::Failed
        }
    });
    ExitCode::from(exit as u8)
}

/// clap keeps a global flag's values from one level only, and `-c` may stand both before and after the command.
fn settings_flags(mut parsed: Vec<String>) -> Vec<String> {
    let words: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .take_while(|word| word != "--")
        .collect();
    let value = |(n, word): (usize, &String)| match word.strip_prefix("-c")? {
        "" => words.get(n + 1).cloned(),
        joined => Some(joined.strip_prefix('=').unwrap_or(joined).to_owned()),
    };
    let typed: Vec<String> = words.iter().enumerate().filter_map(value).collect();
    parsed.retain(|pair| !typed.contains(pair));
    [typed, parsed].concat()
}

async fn dispatch(app: App, command: Command, choices: Choices) -> Result<Exit> {
    match command {
        Command::Ui { session, flags } => {
            crate::tui::open(&app, session, flags.over(&choices)).await
        }
        Command::Kb(command) => kb::kb(&app, command, &choices).await,
        Command::Auto(command) => auto::auto(&app, command, &choices).await,
        Command::Serve { port } => crate::server::serve(&app, port, choices).await,
        Command::Acp { flags } => crate::acp::serve(&app, flags.over(&choices)).await,
        Command::Run {
            prompt,
            session,
            image,
            until,
            attempts,
            flags,
            json,
        } => {
            run::run(
                &app,
                prompt,
                session,
                image,
                until.map(|command| troupe_core::policy::Until { command, attempts }),
                flags.over(&choices),
                json.json,
            )
            .await
        }
        Command::Resume {
            id,
            flags,
            team,
            json,
        } => run::resume(&app, &id, flags.over(&choices), team, json.json).await,
        Command::Send { id, text, queue } => run::send(&app, &id, &text, queue).await,
        Command::Cancel { id } => run::cancel(&app, &id).await,
        Command::Team(Team::Run {
            file,
            goal,
            flags,
            team,
            json,
        }) => team::run(&app, &file, goal, flags.over(&choices), team, json.json).await,
        Command::Team(Team::Check { file, goal }) => team::check(&app, &file, goal, &choices).await,
        Command::Sessions(json) => history::sessions(&app, json.json),
        Command::Log { id, follow, json } => history::log(&app, &id, follow, json.json).await,
        Command::Replay { id, request } => history::replay(&app, &id, request).await,
        Command::Explain { id, tools, json } => explain::explain(&app, &id, tools, json.json).await,
        Command::Fork(at) => history::fork(&app, &at.id, at.turn).await,
        Command::Search { text, limit, json } => {
            history::search(&app, &text.join(" "), limit, json.json).await
        }
        Command::Diff(at) => history::diff(&app, &at.id, at.turn).await,
        Command::Undo(at) => history::undo(&app, &at.id, at.turn, choices).await,
        Command::Export { id, json } => history::export(&app, &id, json.json).await,
        Command::Delete { id } => history::delete(&app, &id).await,
        Command::Config { key, json } => {
            settings::config(&app, &choices, key.as_deref(), json.json).await
        }
        Command::Trust { network, revoke } => settings::trust(&app, network, revoke).await,
        Command::Rules { clear } => settings::rules(&app, clear),
        Command::Plugins(json) => settings::plugins(&app, &choices, json.json).await,
        Command::Init => settings::init(),
        Command::Doctor { model } => doctor::doctor(&app, &Choices { model, ..choices }).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "troupe", &mut script);
            output::exact(&script)
        }
    }
}
