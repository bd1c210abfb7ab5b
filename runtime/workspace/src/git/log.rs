//! The branch, how it stands to its upstream, and its recent commits.

use super::{Repository, failed};
use crate::Result;
use gix::{ObjectId, remote::Direction, revision::walk::Sorting};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    pub author: String,
    pub seconds: i64,
    pub summary: String,
}

impl Repository {
    /// The branch, and the first line of `git status -sb`.
    pub(super) fn heading(&self) -> Result<(Option<String>, String)> {
        let head = self.repo.head().map_err(failed)?;
        let Some(name) = head.referent_name() else {
            return Ok((None, "## HEAD (no branch)\n".into()));
        };
        let (branch, own) = (name.shorten().to_string(), head.id().map(gix::Id::detach));
        let mut line = format!(
            "## {}{branch}",
            if own.is_none() {
                "No commits yet on "
            } else {
                ""
            }
        );
        let tracking = self
            .repo
            .branch_remote_tracking_ref_name(name, Direction::Fetch)
            .and_then(std::result::Result::ok);
        let is_local = self
            .repo
            .branch_remote_name(name.shorten(), Direction::Fetch)
            .is_some_and(|remote| remote.as_bstr() == ".");
        let local = || {
            self.repo
                .branch_remote_ref_name(name, Direction::Fetch)
                .filter(|_| is_local)?
                .ok()
        };
        if let Some(upstream) = local().or(tracking) {
            line += &format!("...{}", upstream.shorten());
            let theirs = self
                .repo
                .find_reference(upstream.as_bstr())
                .ok()
                .and_then(|mut found| Some(found.peel_to_id().ok()?.detach()));
            let counts = own.zip(theirs).map(|(own, theirs)| {
                [
                    ("ahead", self.only_in(own, theirs)),
                    ("behind", self.only_in(theirs, own)),
                ]
            });
            let notes = counts.map_or(vec!["gone".into()], |counts| {
                counts
                    .iter()
                    .filter(|(_, n)| *n > 0)
                    .map(|(word, n)| format!("{word} {n}"))
                    .collect()
            });
            if !notes.is_empty() {
                line += &format!(" [{}]", notes.join(", "));
            }
        }
        Ok((Some(branch), line + "\n"))
    }

    fn only_in(&self, tip: ObjectId, other: ObjectId) -> usize {
        if tip == other {
            0
        } else {
            self.repo
                .rev_walk([tip])
                .with_hidden([other])
                .all()
                .map_or(0, Iterator::count)
        }
    }

    /// Newest first.
    pub fn commits(&self, limit: usize) -> Result<Vec<Commit>> {
        let Ok(head) = self.repo.head_id() else {
            return Ok(Vec::new());
        };
        let walk = self
            .repo
            .rev_walk([head.detach()])
            .sorting(Sorting::ByCommitTime(Default::default()))
            .all()
            .map_err(failed)?;
        let describe = |id: ObjectId| {
            let commit = self.repo.find_commit(id).map_err(failed)?;
            Ok(Commit {
                id: id.to_string(),
                parents: commit
                    .parent_ids()
                    .map(|parent| parent.to_string())
                    .collect(),
                author: commit.author().map_err(failed)?.name.to_string(),
                seconds: commit.time().map_err(failed)?.seconds,
                summary: commit.message().map_err(failed)?.summary().to_string(),
            })
        };
        walk.take(limit)
            .map(|info| describe(info.map_err(failed)?.id))
            .collect()
    }
}
