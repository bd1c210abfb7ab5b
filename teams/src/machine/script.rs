//! The tasks that a script adds, and the end of its team.

use super::{Effect, NewTask, TeamMachine};
use crate::{Task, feedback};
use std::{collections::HashMap, sync::Arc};
use troupe_core::{
    event::{Event, RelPath, TaskCreated},
    ids::TaskId,
};
use troupe_script::Schema;

impl TeamMachine {
    pub(super) fn add_tasks(&mut self, tasks: Vec<NewTask>) {
        for NewTask {
            spec,
            terms,
            member,
        } in tasks
        {
            if self
                .setup
                .members
                .insert(spec.member.clone(), member)
                .is_none()
            {
                let members = &mut Arc::make_mut(&mut self.team).members;
                members.insert(spec.member.clone(), terms.role.clone());
            }
            let number = self.board.created + 1;
            self.log(Event::TaskCreated(Box::new(TaskCreated {
                task: spec.id.clone(),
                session: self.setup.session.child(format!("t{number}")),
                spec,
                candidate: None,
                terms: Some(terms),
            })));
        }
    }

    /// Stops the tasks that the script has not waited for. Their work is kept, as that of a candidate which lost.
    pub(super) fn script_ended(&mut self) {
        self.has_script_ended = true;
        let unfinished = self.board.tasks.iter().filter(|task| !task.is_over());
        let unfinished: Vec<TaskId> = unfinished.map(|task| task.spec.id.clone()).collect();
        for id in unfinished {
            if self.running.contains(&id) {
                self.perform(Effect::StopAttempt(id.clone()));
            }
            self.paused.remove(&id);
            self.losers.insert(id);
        }
    }

    /// Whether more tasks may come.
    pub(super) fn awaits_script(&self) -> bool {
        self.team.scripted && !self.has_script_ended
    }

    /// A task's result. A script gets the bare answer.
    pub(super) fn result_of(&self, answer: String, ignored: &[RelPath]) -> String {
        if self.team.scripted || ignored.is_empty() {
            return answer;
        }
        answer + &feedback::left_out(ignored, self.team.remote)
    }
}

/// The schemas of a team's tasks, compiled, by their JSON. A script often gives one to many agents.
#[derive(Default)]
pub(super) struct Schemas(HashMap<String, Result<Schema, String>>);

impl Schemas {
    /// The answer as the task's schema wants it, or what to tell its member.
    pub(super) fn fitted(&mut self, task: &Task, answer: String) -> Result<String, String> {
        let Some(schema) = task.schema() else {
            return Ok(answer);
        };
        let entry = self.0.entry(schema.to_string());
        let read = match entry.or_insert_with(|| Schema::new(schema)) {
            Ok(compiled) => compiled.read(&answer),
            Err(fault) => Err(fault.clone()),
        };
        match read {
            Ok(value) => Ok(value.to_string()),
            Err(fault) => Err(format!(
                "Your answer must be JSON that fits the schema, but {fault}."
            )),
        }
    }
}
