//! The files that go out with a job, and those that come back.

use super::Dispatcher;
use crate::{
    TeamError,
    assignment::Assignment,
    graph::plain_path,
    leader::LeaderLink,
    remote::{RemoteError, transfer::Sides},
    worker::attachments,
};
use std::sync::Arc;
use troupe_core::{
    event::{Change, RelPath, Tree},
    text,
};
use troupe_task::blocking;
use troupe_workspace::{Listing, Withheld, Work, net_changes};

const MAX_NAMED_FILES: usize = 20;

impl Dispatcher {
    /// Sends a tree's files, and makes it name their listing.
    pub(super) async fn send_tree(
        &self,
        link: &LeaderLink,
        tree: &mut Tree,
    ) -> Result<Arc<Listing>, TeamError> {
        let run = &link.context.run;
        let secrets = run.secrets.clone();
        let masker = blocking(move || secrets.current()).await?;
        let store = self.store(link);
        let sent = self
            .transfer
            .send_snapshot(&store, &run.id, tree.snapshot, masker);
        let listing = sent.await?;
        if let Some(withheld) = describe_withheld(&listing) {
            self.tell_once(link, format!("Workers do not get these files: {withheld}."));
        }
        tree.snapshot = listing.id;
        tree.changes = net_changes(&tree.changes);
        self.send_changes(link, &tree.changes, Sides::After).await?;
        Ok(listing)
    }

    /// Leaving one out would lose work, or land it unchecked.
    async fn send_changes(
        &self,
        link: &LeaderLink,
        changes: &[Change],
        sides: Sides,
    ) -> Result<(), TeamError> {
        let masker = link.context.run.secrets.known();
        let mut versions = changes.to_vec();
        if let Sides::Both = sides {
            versions.extend(changes.iter().map(Change::reversed));
        }
        let mut withheld = self.transfer.withheld_among(&versions, masker).await?;
        if let Some((path, why)) = withheld.pop_first() {
            return Err(RemoteError::CannotTravel { path, why }.into());
        }
        self.transfer
            .send_changes(&self.store(link), changes, sides)
            .await
    }

    pub(super) async fn send_assignment(
        &self,
        link: &LeaderLink,
        assignment: &mut Assignment,
    ) -> Result<Option<Arc<Listing>>, TeamError> {
        let Some(start) = &mut assignment.start else {
            return Ok(None);
        };
        let listing = self.send_tree(link, &mut start.base).await?;
        self.send_changes(link, &start.work, Sides::Both).await?;
        let base = start.base.clone();
        if let Some(withheld) = describe_withheld(&listing) {
            assignment.background += &format!(
                "\nYou work on another machine, which lacks these files of the project. Do not create them: {withheld}."
            );
        }
        self.attach_local_files(link, assignment, base, listing.clone())
            .await?;
        Ok(Some(listing))
    }

    /// Reads here those of a task's attached files that do not travel, but for those with secrets.
    async fn attach_local_files(
        &self,
        link: &LeaderLink,
        assignment: &mut Assignment,
        base: Tree,
        listing: Arc<Listing>,
    ) -> Result<(), TeamError> {
        let named = std::mem::take(&mut assignment.files);
        let sort = self.transfer.in_workspace(move |workspace| {
            let mut there = Vec::new();
            let mut here = Vec::new();
            for name in named {
                let path = plain_path(&name.replace('\\', "/"));
                let path = RelPath::from(path.as_path());
                let is_changed = base.changes.iter().any(|change| change.path == path);
                if is_changed || workspace.lists(base.snapshot, &path)? {
                    there.push(name);
                } else if listing.withheld.get(&path) != Some(&Withheld::Secret) {
                    here.push(name);
                }
            }
            Ok((there, here))
        });
        let (there, here) = sort.await?;
        assignment.files = here;
        let context = &link.context;
        let attached =
            attachments::read(&context.run, assignment, None, !context.team.planned).await?;
        assignment.files = there;
        if let Some(warning) = attached.warning {
            self.tell_once(link, warning);
        }
        for text in attached.texts {
            assignment.background += &format!("\n\n{text}");
        }
        Ok(())
    }

    /// Fetches a worker's work, and makes it what it would have been here.
    pub(super) async fn receive(
        &self,
        link: &LeaderLink,
        work: &mut Work,
        listing: Option<Arc<Listing>>,
    ) -> Result<(), TeamError> {
        let store = self.store(link);
        let fetched = self
            .transfer
            .fetch_changes(&store, &work.changes, Sides::Both);
        fetched.await?;
        let run = link.context.run.id.clone();
        let mut theirs = std::mem::take(work);
        let adopted = self.transfer.in_workspace(move |workspace| {
            let is_withheld = |path: &RelPath| {
                listing
                    .as_ref()
                    .is_some_and(|listing| listing.withheld.contains_key(path))
            };
            workspace.adopt(&run, &mut theirs, is_withheld)?;
            Ok(theirs)
        });
        *work = adopted.await?;
        Ok(())
    }
}

fn describe_withheld(listing: &Listing) -> Option<String> {
    let describe = |(path, why)| format!("{path}, which {why}");
    let named: Vec<String> = listing.withheld.iter().map(describe).collect();
    (!named.is_empty()).then(|| text::some_of(&named, MAX_NAMED_FILES))
}
