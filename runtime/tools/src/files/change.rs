//! A change to one file that has been worked out and not yet made.

use super::{MAX_EDIT_BYTES, encoding::FileEncoding, fingerprint, near, syntax};
use crate::{Call, ToolContext, ToolError, context::refuse_masks, refuse};
use encoding_rs::Encoding;
use std::{
    fs::{File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
};
use troupe_core::{
    approval::{Ask, Need, Rule},
    event::SeenFile,
    policy::SandboxLevel,
};
use troupe_sandbox::{FileError, Files, PathArea, ResolvedPath};
use troupe_task::OrTrace;

/// What the session knows of a file that exists.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadState {
    Unread,
    /// It has changed since it was read.
    Stale,
    Current,
}

/// A file as it is before the change.
pub struct ExistingFile {
    pub text: String,
    pub read_state: ReadState,
    metadata: Metadata,
}

/// One file's content before and after a call. Nothing is written until [`Self::commit`].
pub struct FileChange {
    /// The path as the model should write it.
    pub shown: String,
    pub existing: Option<ExistingFile>,
    /// `None` for a file that is not there afterwards.
    pub new: Option<String>,
    place: ResolvedPath,
    encoding: FileEncoding,
    /// The sandbox does not cover this path, so a person must allow the change.
    needs_approval: bool,
    /// The file that a new one takes its mode from.
    moved_from: Option<Metadata>,
}

impl FileChange {
    /// The file at `typed` as it is now, with no change yet.
    pub fn open(
        typed: &str,
        call: &Call,
        context: &ToolContext,
        files: &Files,
    ) -> Result<Self, ToolError> {
        if typed.ends_with('/') {
            return refuse(format!(
                "{typed} names a folder; give a file's path, and its folders are made for it"
            ));
        }
        let level = call.policy.sandbox;
        // With no sandbox there is no private /tmp to write in.
        let place = files.locate(typed, level != SandboxLevel::FullAccess)?;
        let shown = files.shown(&place.path);
        let needs_approval = match (level, place.area) {
            (SandboxLevel::FullAccess, _) | (_, PathArea::Temporary) => false,
            (_, PathArea::Protected) => {
                return refuse(format!(
                    "{shown} cannot be changed: .git and troupe's own files are protected"
                ));
            }
            (_, area) => level == SandboxLevel::ReadOnly || area == PathArea::Outside,
        };
        let named = context.encodings.of(&shown);
        let mut change = Self {
            shown,
            existing: None,
            new: None,
            place,
            encoding: FileEncoding::of(&[], named),
            needs_approval,
            moved_from: None,
        };
        let file = match files.open(&change.place.path) {
            Err(FileError::Missing(_)) => return change.refuse_lookalike(files),
            opened => opened?,
        };
        change.load(file, named, context, files)?;
        // A person's script knows what it replaces, such as its own last report.
        if let Some(existing) = &mut change.existing
            && call.policy.runs_script
            && existing.read_state == ReadState::Unread
        {
            existing.read_state = ReadState::Current;
        }
        Ok(change)
    }

    /// Reads the file that is there. `named` is the encoding that the settings name for it.
    fn load(
        &mut self,
        mut file: File,
        named: Option<&'static Encoding>,
        context: &ToolContext,
        files: &Files,
    ) -> Result<(), ToolError> {
        let shown = &self.shown;
        let metadata = file.metadata()?;
        if metadata.len() > MAX_EDIT_BYTES {
            return refuse(format!(
                "{shown} is over 32 MB, the limit for editing; use a command"
            ));
        }
        if metadata.permissions().readonly() {
            return refuse(format!("{shown} is marked read-only"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        context.secrets().notice(&files.reach(&self.place.path));
        self.encoding = FileEncoding::of(&bytes, named);
        let text = self.encoding.decode(shown, &bytes)?;
        let read_state = match context.session.last_seen(shown) {
            None => ReadState::Unread,
            Some(hash) if hash == fingerprint(&bytes) => ReadState::Current,
            Some(_) => ReadState::Stale,
        };
        self.new = Some(text.clone());
        self.existing = Some(ExistingFile {
            text,
            read_state,
            metadata,
        });
        Ok(())
    }

    fn refuse_lookalike(self, files: &Files) -> Result<Self, ToolError> {
        match near::lookalike(files, &self.place.path) {
            Some(lookalike) => refuse(format!(
                "{} does not exist, but a file whose name looks the same does: {:?}. Use that name",
                self.shown,
                files.shown(&lookalike)
            )),
            None => Ok(self),
        }
    }

    pub fn old_text(&self) -> &str {
        self.existing.as_ref().map_or("", |existing| &existing.text)
    }

    /// Fails if the file exists and the session knows less of it than `least`.
    pub fn require(&self, least: ReadState) -> Result<(), ToolError> {
        let shown = &self.shown;
        match self.existing.as_ref().map(|existing| existing.read_state) {
            Some(ReadState::Unread) if least != ReadState::Unread => refuse(format!(
                "{shown} exists; read it with read_file before you change it"
            )),
            Some(ReadState::Stale) if least == ReadState::Current => refuse(format!(
                "{shown} has changed since you read it; read it again"
            )),
            _ => Ok(()),
        }
    }

    /// Makes this new file the continuation of one that is moved here.
    pub fn take_over(&mut self, source: &Self) {
        self.encoding = source.encoding;
        self.moved_from = source
            .existing
            .as_ref()
            .map(|existing| existing.metadata.clone());
    }

    /// The bytes to write. It fails for all that can be known to go wrong beforehand.
    pub fn bytes(&self, context: &ToolContext) -> Result<Option<Vec<u8>>, ToolError> {
        let Some(new) = &self.new else {
            return Ok(None);
        };
        refuse_masks(
            &context.secrets().current(),
            new,
            self.old_text().as_bytes(),
        )?;
        self.encoding.encode(&self.shown, new).map(Some)
    }

    /// What a person must allow first, if anything.
    pub fn ask(&self) -> Option<Ask> {
        if !self.needs_approval {
            return None;
        }
        let path = self.place.path.display().to_string();
        let old = self
            .existing
            .as_ref()
            .map(|existing| existing.text.as_bytes());
        let new = self.new.as_deref().unwrap_or_default();
        let verb = if self.new.is_some() {
            "write"
        } else {
            "delete"
        };
        Some(Ask {
            need: Need::Write,
            reason: format!("{verb} {path}, which the sandbox does not cover"),
            subject: troupe_workspace::patch::preview(&path, old, new.as_bytes()),
            rules: vec![Rule {
                need: Need::Write,
                words: vec![path],
                exact: true,
                hosts: Vec::new(),
            }],
        })
    }

    /// Fails if the change needs an approval that the call does not have.
    pub fn check_approval(&self, call: &Call) -> Result<(), ToolError> {
        if self.needs_approval && call.granted != Some(Need::Write) {
            return refuse(format!(
                "{} is outside the sandbox",
                self.place.path.display()
            ));
        }
        Ok(())
    }

    /// Writes `bytes`, or removes the file for `None`.
    pub fn commit(
        &self,
        bytes: Option<&[u8]>,
        context: &ToolContext,
        files: &Files,
    ) -> Result<SeenFile, ToolError> {
        if self.place.area == PathArea::Temporary {
            troupe_sandbox::private_dir(&context.sandbox().layout().tmp())?;
        }
        let existing = self.existing.as_ref();
        let metadata = existing.map(|existing| &existing.metadata);
        match bytes {
            Some(bytes) => {
                files.write(&self.place, bytes, metadata.or(self.moved_from.as_ref()))?
            }
            None => files.remove(&self.place)?,
        }
        self.forget_bytecode(files);
        // The model has not seen the rest of such a file, and must not replace it whole.
        let is_known = existing.is_none_or(|existing| existing.read_state == ReadState::Current);
        let hash = match bytes {
            Some(bytes) if is_known => fingerprint(bytes),
            _ => String::new(),
        };
        Ok(context.session.saw(self.shown.clone(), hash))
    }

    /// Removes a Python file's cached bytecode. Python trusts its cache of a file whose size and
    /// second are the same, as after a quick edit.
    fn forget_bytecode(&self, files: &Files) {
        let name = self.shown.rsplit('/').next().unwrap_or_default();
        let Some(stem) = name.strip_suffix("py").filter(|stem| stem.ends_with('.')) else {
            return;
        };
        let cache = self.place.path.with_file_name("__pycache__");
        let Ok(entries) = std::fs::read_dir(files.reach(&cache)) else {
            return;
        };
        for entry in entries.flatten() {
            let cached = entry.file_name().to_string_lossy().into_owned();
            if cached.starts_with(stem) && cached.ends_with(".pyc") {
                let path = cache.join(cached);
                files
                    .remove(&ResolvedPath { path, ..self.place })
                    .or_trace("removing stale bytecode");
            }
        }
    }

    /// What the model should know once the change is made.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        let shown = &self.shown;
        let Some(new) = &self.new else { return remarks };
        if self
            .existing
            .as_ref()
            .is_some_and(|existing| existing.metadata.nlink() > 1)
        {
            remarks.push(format!(
                "The other hard links of {shown} keep the old content."
            ));
        }
        remarks.extend(syntax::new_error(shown, self.old_text(), new));
        remarks
    }
}
