//! Lists the actors, for the status API.

use super::{messages::Describe, state::Supervisor};
use actix::prelude::*;
use troupe_core::control::ActorStatus;

fn actor(kind: &str, id: String, parent: &str, restarts: u32) -> ActorStatus {
    ActorStatus {
        kind: kind.into(),
        id,
        parent: Some(parent.into()),
        restarts,
    }
}

impl Handler<Describe> for Supervisor {
    type Result = Vec<ActorStatus>;

    fn handle(&mut self, _: Describe, _: &mut Context<Self>) -> Self::Result {
        let top = format!("supervisor-{}", std::process::id());
        let mut actors = vec![actor("retriever", format!("{top}/retriever"), &top, 0)];
        for other in self.others.values() {
            let id = other.order.id.clone();
            actors.push(actor(other.order.kind, id, &top, other.restarts));
        }
        for (id, session) in &self.sessions {
            let spec = &session.scope.spec;
            let parent = spec.parent.as_ref().map_or(&*top, |parent| parent.as_str());
            actors.push(actor("session", id.to_string(), parent, session.restarts));
            for call in &session.running_calls {
                actors.push(actor(
                    "tool-executor",
                    format!("{id}/{call}"),
                    id.as_str(),
                    0,
                ));
            }
            if spec.is_root() {
                let name = format!("{id}/checkpointer");
                actors.push(actor("checkpointer", name, id.as_str(), 0));
            }
        }
        actors.sort_by(|a, b| a.id.cmp(&b.id));
        let supervisor = ActorStatus {
            kind: "supervisor".into(),
            id: top,
            parent: None,
            restarts: 0,
        };
        actors.insert(0, supervisor);
        actors
    }
}
