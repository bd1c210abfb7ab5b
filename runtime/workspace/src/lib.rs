//! The person's files: git checkpoints, snapshots, private copies and merges.
//!
//! Nothing here runs a program, and only a new branch is written to `.git`. Everything blocks, except [`Copies`].

mod apply;
mod capture;
mod copy;
mod dependencies;
mod diffstat;
mod draft;
mod error;
mod footprint;
pub mod git;
mod heartbeat;
mod landing;
mod line;
mod manifest;
mod measure;
mod merge;
mod objects;
mod pack;
pub mod patch;
mod protect;
mod revert;
mod scan;
mod snapshots;
mod sorted;
#[cfg(test)]
mod testing;
mod transfer;
mod tree;
pub mod undo;

pub use copy::{CheckCopy, Copies, CopyKind, MemberCopy, Start, Work};
pub use dependencies::names_dependencies;
pub use error::{Result, WorkspaceError};
pub use footprint::Footprint;
pub use heartbeat::Heartbeat;
pub use landing::{Landing, LandingLock};
pub use line::{ChangeSet, Line, Merged, Step};
pub use measure::Unmeasured;
pub use merge::{Conflict, ConflictKind};
pub use protect::Protection;
pub use snapshots::{Limits, Workspace, WorkspaceState};
pub use transfer::{Listing, Withheld, check_changes};
pub use tree::{TreeId, net_changes};
