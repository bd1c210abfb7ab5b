//! What a person is asked, and what their answer grants.

use crate::{
    ids::{PromptId, SessionId},
    named_enum,
};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

named_enum! {
    /// What a call needs beyond the ordinary.
    pub enum Need {
        Network = "network",
        Git = "git",
        Full = "full",
        /// To read in the person's private folders.
        Read = "read",
        /// The real values of `.env` files, for one command.
        Secrets = "secrets",
        /// To write one file that the sandbox does not cover.
        Write = "write",
        /// No wider rights, only consent to destroy work inside the workspace.
        Destroy = "destroy",
        /// To keep something for later sessions: a line of instructions, or an automation.
        Save = "save",
    }
}

named_enum! {
    /// A refusal, or how long a grant lasts.
    pub enum Decision { Deny = "deny", Once = "allow", Session = "session", Project = "project" }
}

named_enum! {
    /// Who or what made a [`Decision`].
    pub enum DecidedBy { Person = "person", Rule = "rule", Policy = "policy", Nobody = "nobody", Cancel = "cancel" }
}

/// A remembered grant: commands that begin with these words may have `need`. For `read`, they are a path's parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub need: Need,
    pub words: Vec<String>,
    /// No further words may follow.
    pub exact: bool,
    /// The hosts that a rule for the network covers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl Rule {
    pub fn new(need: Need, words: Vec<String>, exact: bool) -> Self {
        Self {
            need,
            words,
            exact,
            hosts: Vec::new(),
        }
    }

    /// Adds it to `rules`, where one for the same commands takes its hosts.
    pub fn add_to(self, rules: &mut Vec<Self>) {
        let is_same = |rule: &&mut Self| {
            (rule.need, &rule.words, rule.exact) == (self.need, &self.words, self.exact)
        };
        let Some(same) = rules.iter_mut().find(is_same) else {
            return rules.push(self);
        };
        same.hosts.extend(self.hosts);
        same.hosts.sort();
        same.hosts.dedup();
    }
    /// Whether this rule grants all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        if self.need != other.need || !other.hosts.iter().all(|host| self.hosts.contains(host)) {
            return false;
        }
        if self.exact {
            other.exact && self.words == other.words
        } else {
            other.words.starts_with(&self.words)
        }
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ellipsis = if self.exact { "" } else { " …" };
        if self.need == Need::Read {
            return write!(f, "{}", PathBuf::from_iter(&self.words).display());
        }
        write!(f, "{}{ellipsis}", self.words.join(" "))?;
        if !self.hosts.is_empty() {
            write!(f, " to {}", self.hosts.join(", "))?;
        }
        Ok(())
    }
}

/// A call's request for approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ask {
    pub need: Need,
    pub reason: String,
    /// The exact command or diff.
    pub subject: String,
    /// One rule for each part of the command. Empty when it cannot be judged, so must be asked each time.
    pub rules: Vec<Rule>,
}

impl Ask {
    /// For leave to read these paths, and all below them.
    pub fn to_read(paths: &[PathBuf], reason: String, subject: String) -> Self {
        let rule = |path: &PathBuf| {
            let parts = path.iter().map(|part| part.to_string_lossy().into_owned());
            Rule::new(Need::Read, parts.collect(), false)
        };
        Self {
            need: Need::Read,
            reason,
            subject,
            rules: paths.iter().map(rule).collect(),
        }
    }

    /// The paths that it asks to read.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let rules = self.rules.iter().filter(|rule| rule.need == Need::Read);
        rules.map(|rule| PathBuf::from_iter(&rule.words))
    }
    /// Whether remembered grants cover every part of the command.
    pub fn is_covered_by(&self, remembered: &[Rule]) -> bool {
        self.can_be_remembered()
            && self
                .rules
                .iter()
                .all(|part| remembered.iter().any(|rule| rule.covers(part)))
    }

    pub fn can_be_remembered(&self) -> bool {
        !matches!(self.need, Need::Full | Need::Secrets) && !self.rules.is_empty()
    }
}

/// Something that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub id: PromptId,
    pub session: SessionId,
    pub cwd: PathBuf,
    #[serde(flatten)]
    pub kind: PromptKind,
}

/// What a [`Prompt`] asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum PromptKind {
    Approval {
        tool: String,
        call_id: crate::ids::CallId,
        #[serde(flatten)]
        ask: Ask,
    },
    Question {
        question: String,
        options: Vec<String>,
    },
    Plan {
        plan: String,
    },
}

/// A person's reply to a [`Prompt`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub decision: Decision,
    /// The answer to a question, or what to change in a plan.
    #[serde(default)]
    pub text: String,
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        Self {
            decision,
            text: String::new(),
        }
    }
}
