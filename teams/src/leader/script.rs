//! Between a leader and the script that gives it its tasks.

use super::{TakeRequests, TeamLeader};
use crate::{
    machine::{Input, NewTask},
    workflow::task_id,
};
use actix::prelude::*;
use std::sync::Arc;
use troupe_actors::agents::{AgentEnding, AgentTask};
use troupe_core::{
    event::{Event, Record, Role, TaskSpec},
    ids::TaskId,
};

/// Agents that are set up alike count as one member.
fn member_name(role: &Role) -> String {
    let mode = role.mode.map(|mode| mode.as_str());
    let parts = [role.preset.as_deref(), mode, role.model.as_deref()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// The tasks that these records end.
pub(super) fn ended_tasks(records: &[Arc<Record>]) -> Vec<TaskId> {
    let ended = |record: &Arc<Record>| match &record.event {
        Event::TaskSucceeded(end) | Event::TaskFailed(end) | Event::TaskCancelled(end) => {
            Some(end.task.clone())
        }
        _ => None,
    };
    records.iter().filter_map(ended).collect()
}

impl TeamLeader {
    /// Call it once their ends are stored.
    pub(super) fn answer_script(&self, tasks: &[TaskId]) {
        let Some(script) = &self.context.script else {
            return;
        };
        for task in tasks.iter().filter_map(|id| self.machine.board().task(id)) {
            script.answer_for(task);
        }
    }

    fn new_task(&self, id: TaskId, asked: AgentTask) -> Result<NewTask, String> {
        let member = self.context.member(&asked.terms.role);
        Ok(NewTask {
            member: member.map_err(|error| error.to_string())?,
            spec: TaskSpec {
                check: asked.check,
                ..TaskSpec::new(id, member_name(&asked.terms.role), asked.prompt)
            },
            terms: asked.terms,
        })
    }
}

impl Handler<TakeRequests> for TeamLeader {
    type Result = ();

    fn handle(&mut self, _: TakeRequests, ctx: &mut Context<Self>) {
        let Some(script) = self.context.script.clone() else {
            return;
        };
        let (asked, is_last) = script.requests_from(self.next_request);
        let mut tasks = Vec::new();
        for asked in asked {
            self.next_request = asked.number + 1;
            let id = task_id(asked.number);
            if let Some(known) = self.machine.board().task(&id) {
                script.answer_for(known);
                continue;
            }
            match self.new_task(id.clone(), asked) {
                Ok(task) => tasks.push(task),
                Err(text) => {
                    let refusal = AgentEnding::Ended {
                        text,
                        has_failed: true,
                        remark: None,
                        usage: Default::default(),
                    };
                    script.answer(&id, refusal);
                }
            }
        }
        if is_last {
            self.feed(Input::ScriptEnded, ctx, drop);
        } else if !tasks.is_empty() {
            self.feed(Input::Add(tasks), ctx, drop);
        }
    }
}
