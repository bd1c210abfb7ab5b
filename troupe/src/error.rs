//! The library's one error. Its text names the cause and the cure.

use std::{io, path::PathBuf};
use troupe_actors::{
    RunError,
    automation::{AutomationError, ScheduleError},
};
use troupe_config::ConfigError;
use troupe_core::{
    ids::{RunId, SessionId},
    ports::RetrievalError,
    store::StoreError,
    text::count,
};
use troupe_sandbox::{FileError, SandboxError};
use troupe_task::TaskError;
use troupe_teams::TeamError;
use troupe_tools::ToolError;
use troupe_workspace::WorkspaceError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Task(#[from] TaskError),
    /// A session's own fault. Those of its store, settings, files and sandbox have their variants here.
    #[error(transparent)]
    Run(RunError),
    #[error(transparent)]
    Team(TeamError),
    #[error(transparent)]
    Automation(#[from] AutomationError),
    #[error(transparent)]
    Schedule(#[from] ScheduleError),
    #[error(transparent)]
    InvalidAutomation(#[from] InvalidAutomation),
    #[error(transparent)]
    Retrieval(#[from] RetrievalError),
    #[cfg(feature = "knowledge")]
    #[error(transparent)]
    Knowledge(#[from] troupe_knowledge::KnowledgeError),

    #[error("troupe needs a tokio runtime; build it inside one")]
    NoRuntime,
    #[error("cannot start the actors' thread: {0}")]
    NoThread(io::Error),
    #[error("the current directory cannot be read; change to another: {0}")]
    NoCurrentDir(io::Error),
    #[error("{} is not a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("the name of {} is not UTF-8; rename it or work elsewhere", .0.display())]
    FolderNotUtf8(PathBuf),
    #[error("this build has no embedded model; build troupe with `--features local-model`")]
    NoEmbeddedModel,
    #[error("there is no MCP server `{0}` with a `url`; `troupe mcp list` shows them")]
    NoHttpServer(String),
    #[error("cannot sign in: {0}")]
    SignIn(Box<troupe_tools::mcp::SignInError>),
    #[error("this project has no run yet. The newest is {id}, in {}; name it by its id", .cwd.display())]
    NoRunHere { id: RunId, cwd: std::path::PathBuf },
    #[error("there is nothing to review: {0}")]
    NothingToReview(String),
    #[error(
        "this build has no knowledge bases. Build troupe with its default features, or with `--features knowledge`"
    )]
    NoKnowledge,
    #[error("unknown knowledge base `{name}`; {suggestion}")]
    UnknownBase { name: String, suggestion: String },
    #[error("{0}")]
    BadImage(ToolError),
    /// A script's file cannot be read, for this reason.
    #[error("{0}")]
    BadScript(String),
    /// A file could not be read as text, or a command could not be started.
    #[error("{0}")]
    Tool(ToolError),
    #[error("only the project's own files are shown")]
    OutsideProject,

    #[error("`{0}` cannot be a run's id; use 1 to 64 lower-case letters and digits")]
    BadRunId(RunId),
    #[error("{0} is part of run {run}; name {run}, or make it a session of its own with `troupe fork {0}`", run = .0.run())]
    NotARoot(SessionId),
    #[error(
        "{0} is a team; `troupe resume {0}` carries it on, and `troupe run --session {0} PROMPT` asks it for more"
    )]
    IsATeam(RunId),
    #[error("a team cannot be forked; fork one of its tasks' sessions")]
    TeamCannotFork,
    #[error("{session} has {}", count(*.finished as usize, "finished turn"))]
    TooFewTurns { session: SessionId, finished: u32 },
    #[error("there is no request {number}: the session made {}", count(*.made, "request"))]
    NoSuchRequest { number: u32, made: usize },
    #[error("a session keeps the preset that it started with; start a new one for another")]
    PresetIsFixed,

    #[error("{0} is not running; add a turn with `troupe run --session {0}`")]
    NotRunning(RunId),
    #[error("the process that drives {0} does not answer; it may be suspended")]
    NoAnswer(RunId),
    /// The process that drives the run said no, for this reason.
    #[error("{0}")]
    Refused(String),
    #[error("the session takes no messages now")]
    TakesNoMessages,
    #[error("it is no longer waiting")]
    NoLongerWaiting,
}

/// Why an automation cannot be saved as it was typed.
#[derive(Debug, thiserror::Error)]
pub enum InvalidAutomation {
    #[error("an automation's name is 1 to 64 characters on one line")]
    Name,
    #[error("a firing has at most workspace-write, and nobody to ask")]
    Rights,
    #[error("`{0}` is not a time zone; use an IANA name, such as Asia/Shanghai")]
    Zone(String),
    #[error("give one of a prompt, a team file and a script")]
    Task,
}

/// Whose fault an error is, for an exit code or an HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// What was asked for, or a setting, cannot be right.
    Usage,
    /// No run or session has that id.
    NotFound,
    /// It could be done, but not in the state that the run is in.
    Conflict,
    Failed,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Automation(AutomationError::Task(_)) => ErrorKind::Failed,
            #[cfg(feature = "knowledge")]
            Self::Knowledge(error) if error.is_usage() => ErrorKind::Usage,
            Self::Config(_)
            | Self::Run(RunError::InvalidMessage(_))
            | Self::Team(
                TeamError::SecretInCommand(_)
                | TeamError::NoGoal
                | TeamError::Unfinished
                | TeamError::Remote(troupe_teams::RemoteError::NotConfigured),
            )
            | Self::Workspace(WorkspaceError::NoSuchTask { .. })
            | Self::Automation(_)
            | Self::Schedule(_)
            | Self::InvalidAutomation(_)
            | Self::Retrieval(RetrievalError::UnknownBase(_))
            | Self::NotAFolder(_)
            | Self::FolderNotUtf8(_)
            | Self::NoEmbeddedModel
            | Self::NoKnowledge
            | Self::UnknownBase { .. }
            | Self::BadImage(_)
            | Self::BadScript(_)
            | Self::BadRunId(_)
            | Self::NotARoot(_)
            | Self::IsATeam(_)
            | Self::TeamCannotFork
            | Self::TooFewTurns { .. }
            | Self::NoSuchRequest { .. }
            | Self::NoHttpServer(_)
            | Self::NothingToReview(_)
            | Self::PresetIsFixed => ErrorKind::Usage,
            Self::NoRunHere { .. } => ErrorKind::NotFound,
            Self::Store(StoreError::NotFound(_) | StoreError::Ambiguous(_)) => ErrorKind::NotFound,
            Self::Store(StoreError::Busy(_))
            | Self::Run(RunError::AlreadyRead)
            | Self::NotRunning(_)
            | Self::NoAnswer(_)
            | Self::Refused(_)
            | Self::TakesNoMessages
            | Self::NoLongerWaiting => ErrorKind::Conflict,
            _ => ErrorKind::Failed,
        }
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Store(error) => Self::Store(error),
            RunError::Config(error) => Self::Config(error),
            RunError::Workspace(error) => Self::Workspace(error),
            RunError::Sandbox(error) => Self::Sandbox(error),
            RunError::Task(error) => Self::Task(error),
            other => Self::Run(other),
        }
    }
}

impl From<TeamError> for Error {
    fn from(error: TeamError) -> Self {
        match error {
            TeamError::Run(error) => error.into(),
            other => Self::Team(other),
        }
    }
}
