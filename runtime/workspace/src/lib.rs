//! The person's files: git checkpoints, snapshots, private copies and merges.
//!
//! Nothing here writes to `.git` or runs a program. Everything blocks, except [`PrivateCopy`].

mod apply;
mod capture;
mod copy;
mod diffstat;
mod duplicate;
mod error;
mod footprint;
pub mod git;
mod manifest;
mod measure;
mod merge;
mod objects;
pub mod patch;
mod scan;
mod snapshots;
mod sorted;
#[cfg(test)]
mod testing;
pub mod undo;

pub use copy::{Merged, PrivateCopy};
pub use error::{Result, WorkspaceError};
pub use footprint::Footprint;
pub use measure::Unmeasured;
pub use snapshots::{Limits, Workspace, WorkspaceState};
