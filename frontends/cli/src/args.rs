//! The command line, as people type it.

use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;
use troupe::{
    Options,
    config::Effort,
    event::Choices,
    policy::{Approval, ModeChoice, SandboxLevel},
};
use troupe_terminal::ask;

const EXAMPLES: &str = "Examples:
  troupe                                Open the terminal UI
  troupe run \"fix the failing test\"     One turn in this directory
  troupe diff last                      What it changed; `troupe undo last` takes it back
  troupe team run --goal \"add CSV\"      Run a team; `troupe init` writes a file for your own
  troupe resume last                    Carry on after a stop or a crash

An ID may be a unique prefix, or `last` for this project's newest run.
Exit codes: 0 done, 1 failed, 2 bad usage or settings, 3 stopped at a limit, 130 interrupted.";

/// Runs one AI agent, or a team of them, on your own files.
#[derive(Parser)]
#[command(name = "troupe", version, after_help = EXAMPLES)]
pub struct Cli {
    /// Set one setting, such as -c model.context_window=32000
    #[arg(short = 'c', value_name = "KEY=VALUE", global = true)]
    pub set: Vec<String>,
    /// Use the settings of [profiles.NAME]
    #[arg(long, value_name = "NAME", global = true)]
    pub profile: Option<String>,
    #[command(subcommand)]
    pub command: Option<Subcommands>,
}

#[derive(Args, Clone, Default)]
pub struct Flags {
    /// qa, research, coding, execution, or auto to follow the suggestion
    #[arg(long)]
    pub mode: Option<ModeChoice>,
    /// Instructions, tools, model and mode from [presets.NAME]
    #[arg(long, value_name = "NAME")]
    pub preset: Option<String>,
    /// NAME, PROVIDER:NAME, or local:HUB_ID_OR_PATH for the embedded model
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks: low, medium or high
    #[arg(long)]
    pub effort: Option<Effort>,
    /// ask, or never to deny all that goes beyond the sandbox
    #[arg(long)]
    pub approval: Option<Approval>,
    /// read-only, workspace-write or danger-full-access
    #[arg(long)]
    pub sandbox: Option<SandboxLevel>,
    /// Stop, resumably, after this many steps
    #[arg(long, value_name = "N")]
    pub max_steps: Option<u32>,
    /// A knowledge base to use; repeat it for more, or give "" for none
    #[arg(long, value_name = "NAME")]
    pub kb: Vec<String>,
}

impl Flags {
    /// The options of a run that this terminal shows. It asks only if a person is there.
    pub fn options(self, global: &Choices) -> Options {
        Options::from(self.over(global)).attended(ask::is_attended())
    }

    /// These flags, over the global ones.
    pub fn over(self, global: &Choices) -> Choices {
        let mut settings = global.settings.clone();
        if let Some(effort) = self.effort {
            settings.push(format!("model.effort={effort}"));
        }
        let bases = if self.kb.is_empty() {
            None
        } else {
            let names = self.kb.into_iter().filter(|name| !name.is_empty());
            Some(names.collect())
        };
        Choices {
            settings,
            mode: self.mode,
            model: self.model.map(with_absolute_folder),
            preset: self.preset,
            approval: self.approval,
            sandbox: self.sandbox,
            max_steps: self.max_steps,
            bases,
            ..global.clone()
        }
    }
}

/// A local model's folder is saved in full, since a session may be resumed from another directory.
fn with_absolute_folder(model: String) -> String {
    match model.strip_prefix("local:").map(std::fs::canonicalize) {
        Some(Ok(folder)) => format!("local:{}", folder.display()),
        _ => model,
    }
}

#[derive(Args, Clone, Copy)]
pub struct Json {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// What a session prints in place of its answer.
#[derive(Args, Clone, Copy)]
pub struct Printing {
    /// Print each event as JSON
    #[arg(long)]
    pub json: bool,
    /// Print one JSON object: id, status, answer, files, denied and usage
    #[arg(long, conflicts_with = "json")]
    pub result: bool,
}

#[derive(Args)]
pub struct ReviewArguments {
    /// A branch or commit: review all since this branch left it
    pub base: Option<String>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    pub printing: Printing,
}

#[derive(Args)]
pub struct RulesArguments {
    /// Forget them all
    #[arg(long)]
    pub clear: bool,
    /// Add one: network, git or destroy for a command, or read or write for a path
    #[arg(
        long,
        value_name = "NEED",
        requires = "words",
        conflicts_with = "clear"
    )]
    pub allow: Option<troupe::approval::Need>,
    /// A host that the command may reach; repeat it for more
    #[arg(long, requires = "allow")]
    pub host: Vec<String>,
    /// Only with no further words
    #[arg(long, requires = "allow")]
    pub exact: bool,
    /// The command's first words, or the path
    #[arg(requires = "allow")]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct AtTurn {
    pub id: String,
    #[arg(long, value_name = "N")]
    pub turn: Option<u32>,
}

#[derive(Args)]
pub struct TurnOrTask {
    #[command(flatten)]
    pub at: AtTurn,
    /// Only this task of a team
    #[arg(long, value_name = "ID", conflicts_with = "turn")]
    pub task: Option<String>,
    /// Every turn of the run
    #[arg(long, conflicts_with_all = ["turn", "task"])]
    pub all: bool,
}

#[derive(Args, Clone, Copy, Default)]
pub struct TeamFlags {
    /// Wait for your approval of each plan
    #[arg(long)]
    pub review_plan: bool,
    /// Stop after the plan; `troupe resume` then runs it
    #[arg(long)]
    pub plan_only: bool,
    /// Serve this run's status on a local port (0: any free one)
    #[arg(long, value_name = "N")]
    pub status_port: Option<u16>,
}

fn parse_check_command(typed: &str) -> Result<String, &'static str> {
    if typed.trim().is_empty() {
        return Err("it is empty, and would always pass; give a command such as \"cargo test\"");
    }
    Ok(typed.into())
}

#[derive(Args)]
pub struct RunArguments {
    /// What to do. Piped input is attached; a last - waits for it, and - alone takes it for the prompt
    #[arg(required = true)]
    pub prompt: Vec<String>,
    /// Add the turn to this session, or ask this team for more
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Attach an image
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// Go on until this command passes in the sandbox
    #[arg(long, value_name = "COMMAND", value_parser = parse_check_command)]
    pub until: Option<String>,
    /// How often its failure goes back to the model
    #[arg(long, value_name = "N", default_value_t = 10, requires = "until")]
    pub attempts: u32,
    /// Existing tests that it may alter or delete to get there
    #[arg(long, value_name = "GLOB", requires = "until")]
    pub may_change: Vec<String>,
    /// Look without changing anything, show a plan, and go on once you accept it
    #[arg(long)]
    pub plan: bool,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    pub printing: Printing,
}

#[derive(Args)]
pub struct ResumeArguments {
    pub id: String,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    pub team: TeamFlags,
    #[command(flatten)]
    pub printing: Printing,
}

#[derive(Args)]
pub struct TeamRunArguments {
    /// Without one, the built-in team works on the goal
    #[arg(required_unless_present = "goal")]
    pub file: Option<PathBuf>,
    /// What is to be done; it replaces the file's goal
    #[arg(long, value_name = "TEXT")]
    pub goal: Option<String>,
    /// What the work must pass; it replaces the file's check, or the project's own
    #[arg(long, value_name = "COMMAND", value_parser = parse_check_command)]
    pub check: Option<String>,
    /// Hand the tasks and checks to `troupe worker` on other machines
    #[arg(long)]
    pub remote: bool,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    pub team: TeamFlags,
    #[command(flatten)]
    pub json: Json,
}

#[derive(Args)]
pub struct WorkerArguments {
    /// The model for members that name none
    #[arg(long)]
    pub model: Option<String>,
    /// never denies all that goes beyond the sandbox, whatever a team's person allows
    #[arg(long)]
    pub approval: Option<Approval>,
    /// The most that a job is given: read-only, workspace-write or danger-full-access
    #[arg(long)]
    pub sandbox: Option<SandboxLevel>,
}

#[derive(Subcommand)]
pub enum Subcommands {
    #[command(flatten)]
    FrontEnd(FrontEndCommand),
    #[command(flatten)]
    Own(Command),
}

// The commands that start another front end.
#[derive(Subcommand)]
pub enum FrontEndCommand {
    /// Open the terminal UI, as `troupe` alone does
    Ui {
        /// Open this session
        #[arg(long, value_name = "ID")]
        session: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Serve the workbench and the status API on this machine, and fire automations
    #[command(after_help = "Examples:\n  troupe serve --port 0")]
    Serve {
        /// 0 takes any free port
        #[arg(long, default_value_t = 3081)]
        port: u16,
    },
    /// Speak the Agent Client Protocol on standard input and output, for an editor
    Acp {
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one turn in this directory
    #[command(
        after_help = "Examples:\n  troupe run \"fix the failing test\"\n  troupe run --until \"cargo test\" \"fix the parser\"\n  make 2>&1 | troupe run \"why does this fail?\" -\n  troupe run --session last \"now add a test\""
    )]
    Run(RunArguments),
    /// Review your uncommitted work, or a branch
    #[command(after_help = "Examples:\n  troupe review\n  troupe review main")]
    Review(ReviewArguments),
    /// Carry on an interrupted or stopped session or team
    #[command(
        after_help = "Examples:\n  troupe resume last\n  troupe resume last --max-steps 50\n  troupe resume last -c budget.tokens=20000000"
    )]
    Resume(ResumeArguments),
    /// Send a message to a running session, task or leader; it is read at the next step
    #[command(
        after_help = "Examples:\n  troupe send last \"leave the tests alone\"\n  troupe send last --queue \"then update the changelog\""
    )]
    Send {
        id: String,
        text: String,
        /// Make it a turn of its own, after the present one
        #[arg(long)]
        queue: bool,
    },
    /// Wind down a run that another process is driving
    Cancel { id: String },
    /// Run or check a team
    #[command(subcommand)]
    Team(TeamCommand),
    /// Do the tasks and checks of other machines' teams
    #[command(
        after_help = "Example:\n  troupe worker -c workers.temporal=10.0.0.5:7233 -c workers.store=/mnt/shared/troupe"
    )]
    Worker(WorkerArguments),
    /// Run a script that calls tools and agents
    #[command(subcommand)]
    Script(ScriptCommand),
    /// List runs, newest first
    Sessions(Json),
    /// Print a session's transcript
    #[command(after_help = "Examples:\n  troupe log last --follow\n  troupe log last --json")]
    Log {
        id: String,
        /// Go on printing until the run ends
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        json: Json,
    },
    /// Print the exact body of a model request
    #[command(after_help = "Examples:\n  troupe replay last --request 2")]
    Replay {
        id: String,
        /// From 1
        #[arg(long, value_name = "N")]
        request: u32,
    },
    /// Show where each request's tokens came from
    #[command(after_help = "Examples:\n  troupe explain last\n  troupe explain last --tools")]
    Explain {
        id: String,
        /// Show the tools that were offered and found
        #[arg(long)]
        tools: bool,
        #[command(flatten)]
        json: Json,
    },
    /// Start a new session from the first turns of another
    #[command(after_help = "Examples:\n  troupe fork last --turn 2")]
    Fork(AtTurn),
    /// Find text in all sessions
    #[command(
        after_help = "Examples:\n  troupe search connection reset\n  troupe search 超时 --json"
    )]
    Search {
        #[arg(required = true)]
        text: Vec<String>,
        /// The most hits to print
        #[arg(long, default_value_t = 10_000)]
        limit: usize,
        #[command(flatten)]
        json: Json,
    },
    /// Show what a turn, or a team's task, changed
    #[command(
        after_help = "Examples:\n  troupe diff last\n  troupe diff last --turn 1\n  troupe diff last --task parser"
    )]
    Diff(TurnOrTask),
    /// Take back what a turn, or a team's task, changed; a plain undo after it puts that back
    #[command(
        after_help = "Examples:\n  troupe undo last\n  troupe undo last --turn 1\n  troupe undo last --task parser"
    )]
    Undo(TurnOrTask),
    /// Merge in the work of a team's task that did not land, unchecked
    #[command(after_help = "Examples:\n  troupe apply last --task parser")]
    Apply {
        id: String,
        #[arg(long, value_name = "ID")]
        task: String,
    },
    /// Make a git branch with a commit for each landed task, or each turn
    #[command(after_help = "Examples:\n  troupe branch last csv-export")]
    Branch { id: String, name: String },
    /// Print a run as Markdown, or with --json as JSON Lines
    #[command(after_help = "Examples:\n  troupe export last > session.md")]
    Export {
        id: String,
        /// As a trajectory in Harbor's format
        #[arg(long, conflicts_with = "json")]
        atif: bool,
        #[command(flatten)]
        json: Json,
    },
    /// Remove a run and its snapshots
    Delete { id: String },
    /// Remove old runs, and what only they used
    #[command(after_help = "Examples:\n  troupe prune --dry-run\n  troupe prune --older-than 90d")]
    Prune {
        /// How long nothing must have happened in a run
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = troupe::automations::parse_duration)]
        older_than: std::time::Duration,
        /// Only list them
        #[arg(long)]
        dry_run: bool,
    },
    /// Knowledge bases: your notes and papers, searched on this machine
    #[command(subcommand)]
    Kb(super::kb::Kb),
    /// Automations: a prompt, a team or a script, on a schedule
    #[command(subcommand)]
    Auto(super::auto::Auto),
    /// MCP servers: add, list, remove, and sign in
    #[command(subcommand)]
    Mcp(super::mcp::Mcp),
    /// Show the settings in force, each with its source
    #[command(
        after_help = "Examples:\n  troupe config modes.coding\n  troupe config --profile work"
    )]
    Config {
        /// Only keys that start with this
        key: Option<String>,
        #[command(flatten)]
        json: Json,
    },
    /// Trust this project's .troupe/config.toml, .mcp.json and saved tools as they are now
    Trust {
        /// Give the servers of .mcp.json the network and a private cache
        #[arg(long)]
        network: bool,
        /// Trust them no longer
        #[arg(long, conflicts_with = "network")]
        revoke: bool,
    },
    /// List what you have always allowed in this project, or add to it
    #[command(
        after_help = "Examples:\n  troupe rules --allow git -- git commit\n  troupe rules --allow network --host registry.example.org -- npm install"
    )]
    Rules(RulesArguments),
    /// Show what is loaded and from where, and what was skipped and why
    Plugins(Json),
    /// Write a starting team and settings
    Init,
    /// Check the model, the sandbox and the store
    Doctor {
        /// Try this model in place of the configured one
        #[arg(long)]
        model: Option<String>,
    },
    /// Print completions for a shell
    #[command(
        after_help = "Examples:\n  troupe completions bash > ~/.local/share/bash-completion/completions/troupe\n  troupe completions zsh > ~/.zfunc/_troupe\n  troupe completions fish > ~/.config/fish/completions/troupe.fish"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum ScriptCommand {
    /// Run the JavaScript in a file, and print what it returns as JSON
    #[command(
        after_help = "Examples:\n  troupe script run review.js main\n  troupe script run fix.js -- \"cargo test\" --quiet"
    )]
    Run(ScriptArguments),
}

#[derive(Args)]
pub struct ScriptArguments {
    pub file: PathBuf,
    /// Its `args`. Put -- before any that starts with a dash
    pub args: Vec<String>,
    /// How long it may take, not counting waits for agents or for you [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = troupe::automations::parse_duration)]
    pub timeout: Option<std::time::Duration>,
    #[command(flatten)]
    pub flags: Flags,
    #[command(flatten)]
    pub printing: Printing,
}

#[derive(Subcommand)]
pub enum TeamCommand {
    /// Run the built-in team on a goal, or the team that a file describes
    #[command(
        after_help = "Examples:\n  troupe team run --goal \"Add CSV export\" --check \"cargo test\"\n  troupe team run team.toml\n  troupe team run team.toml --goal \"Add CSV export\" --review-plan"
    )]
    Run(Box<TeamRunArguments>),
    /// Check a team file without running it
    Check {
        file: PathBuf,
        #[arg(long, value_name = "TEXT")]
        goal: Option<String>,
    },
}
