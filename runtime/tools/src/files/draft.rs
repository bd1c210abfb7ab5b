//! A change to one file that has been worked out and not yet made.

use super::{MAX_EDIT_BYTES, encoding::Storage, fingerprint, near, syntax};
use crate::{Site, fail, site::refuse_masks};
use std::{fs::Metadata, io::Read, os::unix::fs::MetadataExt};
use troupe_core::{
    approval::{Ask, Need, Rule},
    event::Seen,
    policy::SandboxLevel,
    tool::{Call, ToolError},
};
use troupe_sandbox::{FileError, Files, Place, Standing};

/// What the session knows of a file that exists.
#[derive(Clone, Copy, PartialEq)]
pub enum Knowledge {
    Unread,
    /// It has changed since it was read.
    Stale,
    Current,
}

pub struct Existing {
    pub text: String,
    pub knowledge: Knowledge,
    metadata: Metadata,
}

pub struct Draft {
    /// The path as the model should write it.
    pub shown: String,
    pub existing: Option<Existing>,
    /// `None` for a file that is not there afterwards.
    pub new: Option<String>,
    place: Place,
    storage: Storage,
    /// Writing here takes a person's leave.
    is_beyond: bool,
    /// The file that a new one takes its mode from.
    model: Option<Metadata>,
}

impl Draft {
    /// The file at `typed` as it is now, with no change yet.
    pub fn open(typed: &str, call: &Call, site: &Site, files: &Files) -> Result<Self, ToolError> {
        if typed.ends_with('/') {
            return fail(format!(
                "{typed} names a folder; give a file's path, and its folders are made for it"
            ));
        }
        let level = call.policy.sandbox;
        // With no sandbox there is no private /tmp to write in.
        let place = files.locate(typed, level != SandboxLevel::FullAccess)?;
        let shown = files.shown(&place.path);
        let is_beyond = match (level, place.standing) {
            (SandboxLevel::FullAccess, _) | (_, Standing::Temporary) => false,
            (_, Standing::Protected) => {
                return fail(format!(
                    "{shown} cannot be changed: .git and troupe's own files are protected"
                ));
            }
            (_, standing) => level == SandboxLevel::ReadOnly || standing == Standing::Outside,
        };
        let named = site.encodings().of(&shown);
        let mut draft = Self {
            shown,
            existing: None,
            new: None,
            place,
            storage: Storage::of(&[], named),
            is_beyond,
            model: None,
        };
        let mut file = match files.open(&draft.place.path) {
            Err(FileError::Missing(_)) => return draft.refuse_twin(files),
            opened => opened?,
        };
        let shown = &draft.shown;
        let metadata = file.metadata()?;
        if metadata.len() > MAX_EDIT_BYTES {
            return fail(format!(
                "{shown} is over 32 MB, the limit for editing; use a command"
            ));
        }
        if metadata.permissions().readonly() {
            return fail(format!("{shown} is marked read-only"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        site.secrets.notice(&files.reach(&draft.place.path));
        draft.storage = Storage::of(&bytes, named);
        let text = draft.storage.decode(shown, &bytes)?;
        let knowledge = match site.last_seen(shown) {
            None => Knowledge::Unread,
            Some(hash) if hash == fingerprint(&bytes) => Knowledge::Current,
            Some(_) => Knowledge::Stale,
        };
        draft.new = Some(text.clone());
        draft.existing = Some(Existing {
            text,
            knowledge,
            metadata,
        });
        Ok(draft)
    }

    fn refuse_twin(self, files: &Files) -> Result<Self, ToolError> {
        match near::twin(files, &self.place.path) {
            Some(twin) => fail(format!(
                "{} does not exist, but a file whose name looks the same does: {:?}. Use that name",
                self.shown,
                files.shown(&twin)
            )),
            None => Ok(self),
        }
    }

    pub fn old_text(&self) -> &str {
        self.existing.as_ref().map_or("", |existing| &existing.text)
    }

    /// Fails if the file exists and the session knows less of it than `least`.
    pub fn require(&self, least: Knowledge) -> Result<(), ToolError> {
        let shown = &self.shown;
        match self.existing.as_ref().map(|existing| existing.knowledge) {
            Some(Knowledge::Unread) if least != Knowledge::Unread => fail(format!(
                "{shown} exists; read it with read_file before you change it"
            )),
            Some(Knowledge::Stale) if least == Knowledge::Current => fail(format!(
                "{shown} has changed since you read it; read it again"
            )),
            _ => Ok(()),
        }
    }

    /// Makes this new file the continuation of one that is moved here.
    pub fn take_over(&mut self, source: &Self) {
        self.storage = source.storage;
        self.model = source
            .existing
            .as_ref()
            .map(|existing| existing.metadata.clone());
    }

    /// The bytes to write. It fails for all that can be known to go wrong beforehand.
    pub fn bytes(&self, site: &Site) -> Result<Option<Vec<u8>>, ToolError> {
        let Some(new) = &self.new else {
            return Ok(None);
        };
        refuse_masks(&site.secrets.current(), new, self.old_text().as_bytes())?;
        self.storage.encode(&self.shown, new).map(Some)
    }

    pub fn ask(&self) -> Option<Ask> {
        if !self.is_beyond {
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
            }],
        })
    }

    pub fn check_leave(&self, call: &Call) -> Result<(), ToolError> {
        if self.is_beyond && call.granted != Some(Need::Write) {
            return fail(format!(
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
        site: &Site,
        files: &Files,
    ) -> Result<Seen, ToolError> {
        if self.place.standing == Standing::Temporary {
            troupe_sandbox::private_dir(&site.sandbox.layout().tmp())?;
        }
        let existing = self.existing.as_ref();
        let metadata = existing.map(|existing| &existing.metadata);
        match bytes {
            Some(bytes) => files.write(&self.place, bytes, metadata.or(self.model.as_ref()))?,
            None => files.remove(&self.place)?,
        }
        self.forget_bytecode(files);
        // The model has not seen the rest of such a file, and must not replace it whole.
        let is_known = existing.is_none_or(|existing| existing.knowledge == Knowledge::Current);
        let hash = bytes
            .filter(|_| is_known)
            .map(fingerprint)
            .unwrap_or_default();
        Ok(site.saw(self.shown.clone(), hash))
    }

    /// Python trusts its cache of a file whose size and second are the same, as after a quick edit.
    fn forget_bytecode(&self, files: &Files) {
        let name = self.shown.rsplit('/').next().unwrap_or_default();
        let Some(stem) = name.strip_suffix("py").filter(|stem| stem.ends_with('.')) else {
            return;
        };
        let cache = self.place.path.with_file_name("__pycache__");
        for entry in std::fs::read_dir(files.reach(&cache))
            .into_iter()
            .flatten()
            .flatten()
        {
            let cached = entry.file_name().to_string_lossy().into_owned();
            if cached.starts_with(stem) && cached.ends_with(".pyc") {
                let path = cache.join(cached);
                files.remove(&Place { path, ..self.place }).ok();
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
