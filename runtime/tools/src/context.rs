//! What a tool is given to work with: [`ToolContext`] for a turn, and [`ToolSession`] across turns.

use crate::{
    Call, Encodings, Output, Secrets, Tool, ToolError,
    capture::Capture,
    refuse,
    scripts::{DefinedTools, Script},
    shell::Jobs,
    skills::Skill,
};
use async_trait::async_trait;
use bstr::ByteSlice;
use parking_lot::Mutex;
use std::{collections::BTreeMap, path::PathBuf, sync::Arc};
use troupe_config::ProjectStore;
use troupe_core::{
    approval::Ask,
    event::{Choices, Event, Hit, SeenFile},
    ids::SessionId,
    model::Image,
    policy::{Mode, SandboxLevel},
    secrets::Masker,
    store::SearchHit,
};
use troupe_sandbox::{FileError, Files, Sandbox};
use troupe_task::blocking;

/// What a call, or a filter, works with during one turn.
#[derive(Clone)]
pub struct ToolContext {
    pub session: Arc<ToolSession>,
    pub host: Arc<dyn TurnHost>,
    pub skills: Vec<Skill>,
    pub encodings: Arc<Encodings>,
    /// The private paths that the file tools may read.
    pub opened: Vec<PathBuf>,
}

impl ToolContext {
    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.session.sandbox
    }

    pub fn secrets(&self) -> &Arc<Secrets> {
        &self.session.secrets
    }

    /// Adds an event to the session's log.
    pub fn log(&self, event: Event) {
        self.session.reporter.log(event);
    }

    /// The same, with the private paths that one call has been allowed. With full access, that is all of them.
    pub fn for_call(self: &Arc<Self>, call: &Call) -> Arc<Self> {
        let mut opened = call.opened.clone();
        if call.policy.sandbox == SandboxLevel::FullAccess {
            opened.push("/".into());
        }
        if opened.is_empty() {
            return self.clone();
        }
        Arc::new(Self {
            opened,
            ..Self::clone(self)
        })
    }

    /// What a person must allow before a tool reads the call's `path`.
    pub(crate) async fn ask_to_read(self: &Arc<Self>, call: &Call) -> Result<Vec<Ask>, ToolError> {
        let typed = call.admitted.arguments()["path"]
            .as_str()
            .unwrap_or(".")
            .to_owned();
        let look = move |_: &Self, files: &Files| {
            let Err(FileError::Private(path)) = files.locate(&typed, false) else {
                return Ok(Vec::new());
            };
            let subject = path.display().to_string();
            let reason = "it is outside the project, and what is read goes to the model's provider";
            Ok(vec![Ask::to_read(&[path], reason.into(), subject)])
        };
        self.with_files(look).await
    }

    /// Runs blocking work on the session's files, as its sandbox shows them.
    pub async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Files) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        // What the model has been shown once, it may go on to edit.
        let files = self.sandbox().files().await?;
        let files = files
            .opening(&self.opened)
            .opening(&self.session.seen_outside());
        let context = self.clone();
        blocking(move || work(&context, &files)).await?
    }
}

/// A task for a child session.
pub struct Delegation {
    pub prompt: String,
    pub mode: Option<Mode>,
    /// The child starts from the parent's finished turns, not from nothing.
    pub fork: bool,
}

/// What only the runtime can do for a tool, within the rights of one turn.
#[async_trait]
pub trait TurnHost: Send + Sync {
    /// Puts a question to the person. `None` when nobody is there to answer.
    async fn ask(&self, call: &Call, question: String, options: Vec<String>) -> Option<String>;

    /// What the person chose for the session.
    fn choices(&self) -> &Choices;

    /// Whether a child in this mode could change files.
    fn child_writes(&self, mode: Option<Mode>) -> bool;

    /// Runs a child session, and gives its answer.
    async fn delegate(&self, call: &Call, delegation: Delegation) -> Result<String, ToolError>;

    fn project(&self) -> &ProjectStore;

    /// Runs a script as this call, or carries it on if the log has its start.
    async fn run_script(
        &self,
        call: &Call,
        context: &Arc<ToolContext>,
        script: Script,
    ) -> Result<Output, ToolError>;

    async fn search_history(&self, query: &str) -> Result<Vec<SearchHit>, ToolError>;

    async fn search_knowledge(&self, query: &str) -> Result<Vec<Hit>, ToolError>;

    /// What the model gets for an image: the image, or its description if the model cannot see.
    async fn show(&self, image: Image) -> Result<Output, ToolError>;

    /// Every tool there is, once the MCP servers have said what they offer.
    async fn tools(&self) -> Vec<Arc<dyn Tool>>;
}

/// A way to tell a session something at any time, also between its turns.
pub trait Reporter: Send + Sync {
    fn log(&self, event: Event);

    /// Tells the model something at its next step.
    fn note(&self, text: String);
}

/// What a session's tools keep from turn to turn: the sandbox, its jobs, and the files seen so far.
pub struct ToolSession {
    pub id: SessionId,
    pub sandbox: Arc<Sandbox>,
    pub secrets: Arc<Secrets>,
    pub reporter: Arc<dyn Reporter>,
    pub defined: DefinedTools,
    pub(crate) jobs: Jobs,
    /// The hash of each file as the model last saw it, by path.
    seen: Mutex<BTreeMap<String, String>>,
}

impl ToolSession {
    pub fn new(
        id: SessionId,
        sandbox: Arc<Sandbox>,
        secrets: Arc<Secrets>,
        reporter: Arc<dyn Reporter>,
        seen: BTreeMap<String, String>,
    ) -> Self {
        Self {
            id,
            sandbox,
            secrets,
            reporter,
            defined: DefinedTools::default(),
            jobs: Jobs::default(),
            seen: Mutex::new(seen),
        }
    }

    /// For a command that no model has called, such as a team's check in a private copy.
    pub fn detached(id: SessionId, sandbox: Arc<Sandbox>, secrets: Arc<Secrets>) -> Arc<Self> {
        struct Nobody;
        impl Reporter for Nobody {
            fn log(&self, _: Event) {}
            fn note(&self, _: String) {}
        }
        Arc::new(Self::new(
            id,
            sandbox,
            secrets,
            Arc::new(Nobody),
            BTreeMap::new(),
        ))
    }

    /// Ends its jobs, which in a shared sandbox would outlive it.
    pub async fn end_jobs(&self) {
        self.jobs.end_all().await;
    }

    /// The files that the session has read or written, as the model writes their paths.
    pub(crate) fn seen_paths(&self) -> Vec<String> {
        self.seen.lock().keys().cloned().collect()
    }

    fn seen_outside(&self) -> Vec<PathBuf> {
        let seen = self.seen.lock();
        let absolute = seen.range(String::from("/")..String::from("0"));
        absolute.map(|(path, _)| path.into()).collect()
    }

    pub(crate) fn saw(&self, path: String, hash: String) -> SeenFile {
        self.seen.lock().insert(path.clone(), hash.clone());
        SeenFile { path, hash }
    }

    pub(crate) fn last_seen(&self, path: &str) -> Option<String> {
        self.seen.lock().get(path).cloned()
    }

    /// Where the whole of an output goes that is too long for the context.
    pub(crate) fn spill_folder(&self) -> PathBuf {
        self.sandbox.layout().state.join("spill")
    }

    /// At most `bytes` of what was captured, masked.
    pub(crate) async fn captured(
        &self,
        capture: Capture,
        bytes: usize,
    ) -> Result<String, ToolError> {
        // Most hooks say nothing, and finding the secrets to mask may search the whole tree.
        if capture.is_empty() {
            return Ok(String::new());
        }
        let secrets = self.secrets.clone();
        let (text, _) = blocking(move || capture.finish(&secrets.current(), bytes)).await?;
        Ok(text)
    }

    /// Masks a result and trims it to `bytes`. Every result passes here before it is logged.
    pub async fn fit(&self, mut output: Output, bytes: usize) -> Output {
        let secrets = self.secrets.clone();
        let spill_folder = self.spill_folder();
        let fitted = blocking(move || {
            let masker = secrets.current();
            output.replaced = output.replaced.map(|text| masker.mask(&text).into_owned());
            if output.paged || output.text.len() <= bytes {
                output.text = masker.mask(&output.text).into_owned();
                return output;
            }
            let mut capture = Capture::new(spill_folder);
            capture.push(output.text.as_bytes());
            (output.text, output.full_bytes) = capture.finish(&masker, bytes);
            output
        });
        fitted
            .await
            .unwrap_or_else(|error| ToolError::from(error).into())
    }
}

/// Refuses text that would put a mask where a secret was.
pub(crate) fn refuse_masks(
    masker: &Masker,
    text: &str,
    already_there: &[u8],
) -> Result<(), ToolError> {
    if let Some(mask) = masker.mask_in(text)
        && !already_there.contains_str(mask)
    {
        return refuse(format!(
            "{mask} stands for a secret that you are not shown, and cannot be written or run. Leave that value alone: \
             use edit_file on the lines around it, or refer to it by its variable."
        ));
    }
    Ok(())
}
