//! What happens when no task is left to run: a plan is written or accepted, or the report is.

use super::{Baseline, Consultation, Consulted, Effect, Stop, TeamMachine};
use crate::{
    Task, TaskStatus,
    graph::{self, Earlier, LEADER},
    opening::{cancel_plan_events, plan_change_events, plan_events},
    prompts,
    tools::Plan,
};
use troupe_core::{
    approval::{Answer, Decision},
    event::{AssistantMessage, Event, Limit, Outcome, TaskNote, TaskSpec},
    ids::{MessageId, TaskId},
    model::Purpose,
    session::{Delivery, Envelope},
};

impl TeamMachine {
    /// Makes the leader's next move, and says whether there was one.
    pub(super) fn lead(&mut self) -> bool {
        if self.board.unplanned().next().is_some() {
            self.accept_plan();
        } else if let Some(request) = self.board.request.clone() {
            if self.baseline == Baseline::Awaited {
                return false;
            }
            let prompt = if request.follow_up {
                prompts::follow_up(&self.team, &self.board, &request.text)
            } else {
                prompts::plan_change(&request.text)
            };
            self.consult(Purpose::Plan, prompt);
        } else if let Some(failure) = self.queue.staged_failure() {
            if self.board.may_plan() {
                self.consult(Purpose::Plan, prompts::replan(&self.board, Some(&failure)));
            } else {
                self.give_up_on_staged(&failure);
            }
        } else if self.board.unfinished() > 0 {
            self.cancel_stranded();
        } else if self.board.may_plan() && self.board.rounds == 0 {
            if self.baseline == Baseline::Awaited {
                return false;
            }
            self.consult(Purpose::Plan, prompts::plan(&self.team));
        } else if self.board.may_plan() && self.board.shortfall() > 0 {
            self.consult(Purpose::Plan, prompts::replan(&self.board, None));
        } else if self.team.leader.is_some()
            && self.board.tasks.iter().any(|task| task.began.is_some())
        {
            self.consult(Purpose::Report, prompts::report(&self.team, &self.board));
        } else if self.team.scripted {
            self.log_report(String::new());
        } else {
            self.log_report(prompts::plain_report(&self.board));
        }
        true
    }

    fn ids(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<TaskId> {
        let tasks = self.board.tasks.iter().filter(|task| is_wanted(task));
        tasks.map(|task| task.spec.id.clone()).collect()
    }

    /// Cancels the tasks that were planned after one which had already failed.
    fn cancel_stranded(&mut self) {
        let unfinished = self.board.unfinished();
        for lost in self.ids(Task::is_lost) {
            self.cancel_dependants(&lost);
        }
        if self.board.unfinished() == unfinished {
            self.stop = Some(Stop::fault("tasks are left, and none of them can go on"));
        }
    }

    fn note_unplanned(&mut self, event: fn(TaskNote) -> Event) {
        for task in self.ids(|task| !task.planned && !task.is_over()) {
            self.log(event(TaskNote { task }));
        }
    }

    fn accept_plan(&mut self) {
        let is_unreviewed = !std::mem::take(&mut self.plan_was_shown) && self.team.review;
        if !self.setup.plan_only && !self.setup.review_plan && !is_unreviewed {
            return self.note_unplanned(Event::TaskPlanned);
        }
        self.note_unplanned(Event::TaskWaiting);
        if self.setup.plan_only {
            return self.plan_reviewed(None);
        }
        self.is_asking = true;
        self.perform(Effect::ReviewPlan(self.board.describe_plan()));
    }

    pub(super) fn plan_reviewed(&mut self, answer: Option<Answer>) {
        self.is_asking = false;
        let Some(answer) = answer else {
            let stop = Stop::new(
                Outcome::Stopped,
                Some(Limit::Plan),
                "the plan waits for you",
            );
            self.stop.get_or_insert(stop);
            return;
        };
        if answer.decision != Decision::Deny {
            return self.note_unplanned(Event::TaskPlanned);
        }
        let change = answer.text.trim();
        if !change.is_empty() && self.team.planned {
            return self.log_all(plan_change_events(&self.board, change.into()));
        }
        let result = format!("The user rejected the plan. {change}");
        self.log_all(cancel_plan_events(&self.board, result.trim()));
        self.log_plan(Vec::new());
    }

    fn earlier(&self) -> Earlier {
        Earlier {
            done: self.ids(|task| {
                let has_landed = task.status == TaskStatus::Succeeded || task.is_applied();
                task.is_in_plan() && (has_landed || task.is_queued())
            }),
            failed: self.ids(|task| task.status == TaskStatus::Failed),
        }
    }

    fn consult(&mut self, purpose: Purpose, prompt: String) {
        let mut id = format!("{purpose}-{}-{}", self.board.rounds, self.board.created);
        if self.board.request.is_some() {
            id += &format!("-{}", self.board.requests);
        }
        let mut message = Envelope::new(MessageId::new(id), prompt, Delivery::Queue);
        message.purpose = Some(purpose);
        self.is_asking = true;
        self.perform(Effect::Consult(Consultation {
            message,
            earlier: self.earlier(),
        }));
    }

    pub(super) fn consulted(&mut self, consulted: Result<Consulted, String>) {
        self.is_asking = false;
        let Consulted {
            purpose,
            end,
            answer,
            usage,
        } = match consulted {
            Ok(consulted) => consulted,
            Err(cause) => return self.freeze(Stop::fault(&cause)),
        };
        *self
            .usage
            .entry(self.setup.session.child(LEADER))
            .or_default() += usage;
        let is_plan = purpose == Purpose::Plan;
        let stop = match (end.outcome, end.limit) {
            (Outcome::Done, _) | (Outcome::Stopped, Some(Limit::Output)) if is_plan => {
                return self.planned(answer);
            }
            (Outcome::Done, _) | (Outcome::Stopped, Some(Limit::Output)) => {
                return self.log_report(answer);
            }
            (Outcome::Failed, Some(Limit::Provider)) => Stop::new(
                Outcome::Stopped,
                end.limit,
                format!("the leader is paused: {}", end.reason),
            ),
            (Outcome::Failed, _)
                if is_plan && self.board.rounds > 0 && self.board.request.is_none() =>
            {
                return self.log_plan(Vec::new());
            }
            (Outcome::Failed, _) => {
                let job = if is_plan { "plan" } else { "write the report" };
                Stop::new(
                    Outcome::Failed,
                    None,
                    format!("the leader could not {job}: {}", end.reason),
                )
            }
            (outcome, limit) => Stop::new(outcome, limit, end.reason),
        };
        self.stop.get_or_insert(stop);
    }

    fn planned(&mut self, answer: String) {
        let plan = serde_json::from_str::<Plan>(&answer);
        let mut tasks = plan.map(|plan| plan.tasks).unwrap_or_default();
        // A plan that was written as plain text has not been through the tool's check.
        if graph::check(&mut tasks, &self.team, &self.earlier()).is_err() {
            tasks.clear();
        }
        graph::order_by_files(&mut tasks);
        for task in &mut tasks {
            task.after
                .retain(|id| !self.board.task(id).is_some_and(Task::is_applied));
        }
        let request = self.board.request.as_ref();
        if tasks.is_empty() && request.is_some_and(|request| !request.follow_up) {
            return self.keep_plan(&answer);
        }
        let is_opening = self.board.rounds == 0 || request.is_some_and(|request| request.follow_up);
        let is_only_an_answer = tasks.is_empty() && is_opening;
        self.log_plan(tasks);
        if is_only_an_answer {
            self.log_report(answer);
        }
    }

    /// Puts the last plan to the person again, since the leader has answered their request with no other.
    fn keep_plan(&mut self, answer: &str) {
        let all = self.board.tasks.iter();
        let last = all.filter(|task| !task.planned && !task.superseded);
        let tasks = last.map(|task| task.spec.clone()).collect();
        self.log(Event::notice(format!(
            "The leader has left its plan as it was, and says: {answer}"
        )));
        self.log_plan(tasks);
    }

    fn log_plan(&mut self, tasks: Vec<TaskSpec>) {
        self.log_all(plan_events(&self.setup.session.run(), &self.board, tasks));
    }

    fn log_report(&mut self, report: String) {
        self.log(Event::Assistant(Box::new(AssistantMessage {
            text: report.into(),
            ..AssistantMessage::default()
        })));
    }
}
