//! What a worker asks of whoever gave it its work.

use crate::machine::Post;
use async_trait::async_trait;
use troupe_actors::SessionHandle;
use troupe_core::{
    event::{ApprovalDecided, Event},
    ids::TaskId,
    session::Envelope,
};
use troupe_workspace::MemberCopy;

#[async_trait]
pub(crate) trait Coordinator: Send + Sync {
    /// A task's session is open, and can be given its mail. The answer is what has waited for it, or
    /// `None` if the team has stopped.
    async fn attach(&self, task: TaskId, session: SessionHandle) -> Option<Vec<Envelope>>;

    /// Returns once the mail is stored, or says why it is refused.
    async fn post(&self, post: Post) -> Result<(), String>;

    /// What lets the team's `setup` use the network, if anything does.
    async fn setup_grant(&self) -> Option<ApprovalDecided>;

    /// Adds an event to the team's log.
    fn log(&self, event: Event);

    /// The member is about to work in this copy.
    fn watch(&self, _copy: &MemberCopy) {}
}
