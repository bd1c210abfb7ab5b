//! The branch, how it stands to its upstream, and its recent commits.

use super::{Repository, git_error};
use crate::Result;
use gix::{
    ObjectId,
    refs::{FullName, FullNameRef},
    remote::Direction,
    revision::walk::Sorting,
};
use serde::Serialize;
use std::collections::HashSet;
use troupe_task::OrTrace;

const LOOK_AHEAD: usize = 1000;

/// A commit, as a log lists it.
#[derive(Clone, Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    pub author: String,
    /// When it was committed, since the epoch.
    pub seconds: i64,
    pub summary: String,
}

impl Repository {
    /// The branch, and the first line of `git status -sb`.
    pub(super) fn heading(&self) -> Result<(Option<String>, String)> {
        let head = self.repo.head().map_err(git_error)?;
        let Some(name) = head.referent_name() else {
            return Ok((None, "## HEAD (no branch)\n".into()));
        };
        let branch = name.shorten().to_string();
        let tip = head.id().map(gix::Id::detach);
        let mut line = if tip.is_some() {
            format!("## {branch}")
        } else {
            format!("## No commits yet on {branch}")
        };
        if let Some(upstream) = self.upstream_of(name) {
            line += &format!("...{}", upstream.shorten());
            line += &self.divergence(tip, &upstream);
        }
        Ok((Some(branch), line + "\n"))
    }

    /// The branch that `name` follows, which is a local one if its remote is `.`.
    fn upstream_of(&self, name: &FullNameRef) -> Option<FullName> {
        let is_local = self
            .repo
            .branch_remote_name(name.shorten(), Direction::Fetch)
            .is_some_and(|remote| remote.as_bstr() == ".");
        if is_local
            && let Some(Ok(local)) = self.repo.branch_remote_ref_name(name, Direction::Fetch)
        {
            return Some(local);
        }
        self.repo
            .branch_remote_tracking_ref_name(name, Direction::Fetch)?
            .or_trace("finding the branch's upstream")
    }

    /// ` [ahead 1, behind 2]` or ` [gone]`, or nothing if the two are level.
    fn divergence(&self, tip: Option<ObjectId>, upstream: &FullName) -> String {
        let Some((ours, theirs)) = tip.zip(self.tip_of(upstream)) else {
            return " [gone]".into();
        };
        let ahead = self.count_only_in(ours, theirs);
        let behind = self.count_only_in(theirs, ours);
        match (ahead, behind) {
            (0, 0) => String::new(),
            (_, 0) => format!(" [ahead {ahead}]"),
            (0, _) => format!(" [behind {behind}]"),
            _ => format!(" [ahead {ahead}, behind {behind}]"),
        }
    }

    fn tip_of(&self, branch: &FullName) -> Option<ObjectId> {
        let mut reference = self.repo.find_reference(branch.as_bstr()).ok()?;
        let id = reference.peel_to_id().ok()?;
        Some(id.detach())
    }

    /// How many commits lead to `tip` and not to `other`.
    fn count_only_in(&self, tip: ObjectId, other: ObjectId) -> usize {
        if tip == other {
            return 0;
        }
        self.repo
            .rev_walk([tip])
            .with_hidden([other])
            .all()
            .or_trace("counting commits")
            .map_or(0, Iterator::count)
    }

    /// The last `limit` commits that lead to `HEAD`, newest first, but none before a child of its own.
    pub fn commits(&self, limit: usize) -> Result<Vec<Commit>> {
        let Ok(head) = self.repo.head_id() else {
            return Ok(Vec::new());
        };
        let walk = self
            .repo
            .rev_walk([head.detach()])
            .sorting(Sorting::ByCommitTime(Default::default()))
            .all()
            .map_err(git_error)?;
        // A rebase gives many commits one time, so a child may be met well after its parent. Sorting the whole history, as
        // git does, would take seconds in a large one.
        let nearest = walk
            .take(limit + LOOK_AHEAD)
            .map(|info| info.map_err(git_error));
        let mut left: Vec<_> = nearest.collect::<Result<_>>()?;
        let mut commits = Vec::new();
        while commits.len() < limit {
            let parents: HashSet<_> = left.iter().flat_map(|info| &info.parent_ids).collect();
            let Some(next) = left.iter().position(|info| !parents.contains(&info.id)) else {
                break;
            };
            commits.push(self.read_commit(left.remove(next).id)?);
        }
        Ok(commits)
    }

    fn read_commit(&self, id: ObjectId) -> Result<Commit> {
        let commit = self.repo.find_commit(id).map_err(git_error)?;
        Ok(Commit {
            id: id.to_string(),
            parents: commit
                .parent_ids()
                .map(|parent| parent.to_string())
                .collect(),
            author: commit.author().map_err(git_error)?.name.to_string(),
            seconds: commit.time().map_err(git_error)?.seconds,
            summary: commit.message().map_err(git_error)?.summary().to_string(),
        })
    }
}
