//! The command line. Standard output holds only a command's result; all else goes to standard error.

mod args;
mod auto;
mod changes;
mod history;
mod input;
mod kb;
mod mcp;
mod progress;
mod run;
mod settings;
mod team;
mod worker;

pub use team::TeamWatcher;

use anyhow::Result;
use args::{Cli, Command, FrontEndCommand, ScriptCommand, Subcommands, TeamCommand};
use clap::{CommandFactory, Parser};
use troupe::{Troupe, event::Choices};
use troupe_terminal::{Exit, output};

/// The front end that the program's arguments ask for.
pub enum FrontEnd {
    Tui {
        /// The session to open, as it was typed.
        session: Option<String>,
        choices: Choices,
    },
    Server {
        port: u16,
        choices: Choices,
    },
    Acp {
        choices: Choices,
    },
    CommandLine(Box<Invocation>),
}

/// One command of the command line's own, with the global flags.
pub struct Invocation {
    command: Command,
    choices: Choices,
}

/// Reads the program's arguments. For help, or a mistake in them, it prints that and exits.
pub fn parse() -> FrontEnd {
    let cli = Cli::parse();
    let choices = Choices {
        settings: settings_flags(cli.set),
        profile: cli.profile,
        ..Choices::default()
    };
    match cli.command {
        None => FrontEnd::Tui {
            session: None,
            choices,
        },
        Some(Subcommands::FrontEnd(FrontEndCommand::Ui { session, flags })) => FrontEnd::Tui {
            session,
            choices: flags.over(&choices),
        },
        Some(Subcommands::FrontEnd(FrontEndCommand::Serve { port })) => {
            FrontEnd::Server { port, choices }
        }
        Some(Subcommands::FrontEnd(FrontEndCommand::Acp { flags })) => FrontEnd::Acp {
            choices: flags.over(&choices),
        },
        Some(Subcommands::Own(command)) => {
            FrontEnd::CommandLine(Box::new(Invocation { command, choices }))
        }
    }
}

/// Checks that these arguments make a command, without running it.
pub fn check_arguments<'a>(
    arguments: impl IntoIterator<Item = &'a str>,
) -> Result<(), clap::Error> {
    match Cli::try_parse_from(["troupe"].into_iter().chain(arguments)) {
        Err(error) if error.use_stderr() => Err(error),
        _ => Ok(()),
    }
}

/// Every `-c` value. clap keeps a global flag's values from one level only, and `-c` may stand both
/// before and after the command.
fn settings_flags(mut parsed: Vec<String>) -> Vec<String> {
    let words: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .take_while(|word| word != "--")
        .collect();
    let mut typed = Vec::new();
    for (index, word) in words.iter().enumerate() {
        match word.strip_prefix("-c") {
            Some("") => typed.extend(words.get(index + 1).cloned()),
            Some(joined) => typed.push(joined.strip_prefix('=').unwrap_or(joined).to_owned()),
            None => {}
        }
    }
    parsed.retain(|pair| !typed.contains(pair));
    [typed, parsed].concat()
}

impl Invocation {
    /// The port of `--status-port`, on which the team that this runs is to be served.
    pub async fn status_port(&self, troupe: &Troupe) -> Result<Option<u16>> {
        match &self.command {
            Command::Resume(resume) if resume.team.status_port.is_some() => {
                let session = troupe.resolve(&resume.id).await?;
                if troupe.is_team(&session).await? {
                    return Ok(resume.team.status_port);
                }
                Ok(None)
            }
            Command::Team(TeamCommand::Run(run)) => Ok(run.team.status_port),
            _ => Ok(None),
        }
    }

    /// Runs the command. `watcher` is told of the team, if the command starts one.
    pub async fn run(self, troupe: &Troupe, watcher: Option<TeamWatcher>) -> Result<Exit> {
        troupe.report_downloads(output::note);
        let choices = self.choices;
        match self.command {
            Command::Run(arguments) => run::run(troupe, arguments, &choices).await,
            Command::Review(arguments) => run::review(troupe, arguments, &choices).await,
            Command::Resume(arguments) => run::resume(troupe, arguments, &choices, watcher).await,
            Command::Send { id, text, queue } => run::send(troupe, &id, text, queue).await,
            Command::Cancel { id } => run::cancel(troupe, &id).await,
            Command::Team(TeamCommand::Run(arguments)) => {
                team::run(troupe, *arguments, &choices, watcher).await
            }
            Command::Team(TeamCommand::Check { file, goal }) => {
                team::check(troupe, &file, goal, choices).await
            }
            Command::Script(ScriptCommand::Run(arguments)) => {
                run::script(troupe, arguments, &choices).await
            }
            Command::Sessions(json) => history::sessions(troupe, json.json).await,
            Command::Log { id, follow, json } => history::log(troupe, &id, follow, json.json).await,
            Command::Replay { id, request } => history::replay(troupe, &id, request).await,
            Command::Explain { id, tools, json } => {
                history::explain(troupe, &id, tools, json.json).await
            }
            Command::Fork(at) => history::fork(troupe, &at.id, at.turn).await,
            Command::Search { text, limit, json } => {
                history::search(troupe, &text.join(" "), limit, json.json).await
            }
            Command::Diff(part) => changes::diff(troupe, part).await,
            Command::Undo(part) => changes::undo(troupe, part, choices).await,
            Command::Apply { id, task } => changes::apply(troupe, &id, &task, choices).await,
            Command::Branch { id, name } => changes::branch(troupe, &id, &name).await,
            Command::Export { id, atif: true, .. } => history::export_atif(troupe, &id).await,
            Command::Export { id, json, .. } => history::export(troupe, &id, json.json).await,
            Command::Delete { id } => history::delete(troupe, &id).await,
            Command::Prune {
                older_than,
                dry_run,
            } => history::prune(troupe, older_than, dry_run, choices).await,
            Command::Worker(arguments) => worker::run(troupe, arguments, choices).await,
            Command::Kb(command) => kb::kb(troupe, command, choices).await,
            Command::Auto(command) => auto::auto(troupe, command, &choices).await,
            Command::Config { key, json } => {
                settings::config(troupe, choices, key.as_deref(), json.json).await
            }
            Command::Trust { network, revoke } => settings::trust(troupe, network, revoke).await,
            Command::Mcp(command) => mcp::mcp(troupe, command, choices).await,
            Command::Rules(arguments) => settings::rules(troupe, arguments),
            Command::Plugins(json) => settings::plugins(troupe, choices, json.json).await,
            Command::Init => settings::init(troupe).await,
            Command::Doctor { model } => {
                settings::doctor(troupe, Choices { model, ..choices }).await
            }
            Command::ManPages { folder } => {
                clap_mangen::generate_to(Cli::command(), folder)?;
                Ok(Exit::Done)
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "troupe", &mut script);
                output::exact(&script)
            }
        }
    }
}
