//! Where a session's tools work: its sandbox, its secrets, its jobs, and its line to the runtime.

use crate::{DynTool, Encodings, Secrets, blocking, capture::Capture, shell::Jobs, skills::Skill};
use async_trait::async_trait;
use parking_lot::Mutex;
use std::{collections::BTreeMap, path::PathBuf, sync::Arc};
use troupe_core::{
    event::{Event, Hit, Seen},
    ids::SessionId,
    model::Image,
    policy::Mode,
    ports::Found,
    secrets::Masker,
    tool::{Call, Output, ToolError},
};
use troupe_sandbox::{Files, Sandbox};

pub struct Delegation {
    pub prompt: String,
    pub mode: Option<Mode>,
    /// The child starts from the parent's finished turns, not from nothing.
    pub fork: bool,
}

/// What only the runtime can do for a tool.
#[async_trait]
pub trait Host: Send + Sync {
    fn log(&self, event: Event);

    /// Tells the model something at its next step.
    fn note(&self, text: String);

    /// `None` when nobody is there to answer.
    async fn ask(&self, call: &Call, question: String, options: Vec<String>) -> Option<String>;

    /// Whether the child that this would start could change files.
    fn child_writes(&self, call: &Call, mode: Option<Mode>) -> bool;

    async fn delegate(&self, call: &Call, delegation: Delegation) -> Result<String, ToolError>;

    async fn search_history(&self, query: &str) -> Result<Vec<Found>, ToolError>;

    async fn search_knowledge(&self, query: String) -> Result<Vec<Hit>, ToolError>;

    /// What the model gets for an image: the image, or its description if the model cannot see.
    async fn show(&self, image: Image) -> Result<Output, ToolError>;

    /// Every tool there is, once the MCP servers have said what they offer.
    async fn tools(&self) -> Vec<Arc<DynTool>>;
}

pub struct Site {
    pub session: SessionId,
    pub sandbox: Arc<Sandbox>,
    pub secrets: Arc<Secrets>,
    pub host: Arc<dyn Host>,
    pub(crate) jobs: Jobs,
    seen: Mutex<BTreeMap<String, String>>,
    skills: Mutex<Vec<Skill>>,
    encodings: Mutex<Arc<Encodings>>,
}

impl Site {
    pub fn new(
        session: SessionId,
        sandbox: Arc<Sandbox>,
        secrets: Arc<Secrets>,
        host: Arc<dyn Host>,
        seen: BTreeMap<String, String>,
    ) -> Self {
        Self {
            session,
            sandbox,
            secrets,
            host,
            jobs: Jobs::default(),
            seen: seen.into(),
            skills: Mutex::default(),
            encodings: Mutex::default(),
        }
    }

    /// Runs blocking work on the session's files.
    pub async fn with_files<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Files) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let (site, files) = (self.clone(), self.sandbox.files().await?);
        blocking(move || work(&site, &files)).await
    }

    pub fn set_skills(&self, skills: Vec<Skill>) {
        *self.skills.lock() = skills;
    }

    pub(crate) fn skills(&self) -> Vec<Skill> {
        self.skills.lock().clone()
    }

    pub fn set_encodings(&self, encodings: Encodings) {
        *self.encodings.lock() = Arc::new(encodings);
    }

    pub(crate) fn encodings(&self) -> Arc<Encodings> {
        self.encodings.lock().clone()
    }

    /// The files that the session has read or written, as the model writes their paths.
    pub(crate) fn seen_paths(&self) -> Vec<String> {
        self.seen.lock().keys().cloned().collect()
    }

    pub(crate) fn saw(&self, path: String, hash: String) -> Seen {
        self.seen.lock().insert(path.clone(), hash.clone());
        Seen { path, hash }
    }

    pub(crate) fn last_seen(&self, path: &str) -> Option<String> {
        self.seen.lock().get(path).cloned()
    }

    pub(crate) fn spill_folder(&self) -> PathBuf {
        self.sandbox.layout().state.join("spill")
    }

    /// At most `bytes` of what was captured, masked.
    pub(crate) async fn captured(
        self: &Arc<Self>,
        capture: Capture,
        bytes: usize,
    ) -> Result<String, ToolError> {
        // Most hooks say nothing, and finding the secrets to mask may search the whole tree.
        if capture.is_empty() {
            return Ok(String::new());
        }
        let site = self.clone();
        blocking(move || Ok(capture.finish(&site.secrets.current(), bytes).0)).await
    }

    /// Masks a result and trims it to `bytes`. Every result passes here before it is logged.
    pub async fn fit(self: &Arc<Self>, mut output: Output, bytes: usize) -> Output {
        let site = self.clone();
        let fit = move || {
            let masker = site.secrets.current();
            if output.paged || output.text.len() <= bytes {
                return Ok(Output {
                    text: masker.mask(&output.text).into_owned(),
                    ..output
                });
            }
            let mut capture = Capture::new(site.spill_folder());
            capture.push(output.text.as_bytes());
            (output.text, output.full_bytes) = capture.finish(&masker, bytes);
            Ok(output)
        };
        blocking(fit).await.unwrap_or_else(Output::from)
    }
}

/// Refuses text that would put a mask where a secret was.
pub(crate) fn refuse_masks(
    masker: &Masker,
    text: &str,
    already_there: &[u8],
) -> Result<(), ToolError> {
    match masker
        .mask_in(text)
        .filter(|mask| !bstr::ByteSlice::contains_str(already_there, mask))
    {
        Some(mask) => crate::fail(format!(
            "{mask} stands for a secret that you are not shown, and cannot be written or run. Leave that value alone: \
             use edit_file on the lines around it, or refer to it by its variable."
        )),
        None => Ok(()),
    }
}
