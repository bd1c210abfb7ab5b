//! Identifiers, each a type of its own.

use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Self {
                Self(text.as_ref().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

ids! {
    /// A root session or a team, with all its children.
    RunId,
    /// The run's id for a root; a child adds `-NAME` to its parent's, so an id tells where it is stored.
    SessionId,
    /// A tool call, within its session.
    CallId,
    /// A task, within its team.
    TaskId,
    /// Lets a sender repeat a message after a crash without it arriving twice.
    MessageId,
    /// Something that waits for a person's answer.
    PromptId,
}

/// An event's position in its session.
pub type Seq = u64;

impl RunId {
    /// Whether it could name a run. An id is also a folder's name, and `-` would make it a child's.
    pub fn is_well_formed(&self) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        (1..=64).contains(&self.0.len()) && self.0.bytes().all(is_allowed)
    }
    /// The id of the run's root session.
    pub fn root(&self) -> SessionId {
        SessionId(self.0.clone())
    }
}

impl SessionId {
    /// The run that this session belongs to.
    pub fn run(&self) -> RunId {
        RunId::new(self.0.split('-').next().unwrap_or_default())
    }

    pub fn child(&self, name: impl fmt::Display) -> Self {
        Self::new(format!("{self}-{name}"))
    }

    pub fn is_root(&self) -> bool {
        !self.0.contains('-')
    }
}
