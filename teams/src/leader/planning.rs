//! The leader's own turns: writing a plan, having it accepted, and writing the report.

use super::{TeamLeader, mail::letter};
use crate::{
    TaskStatus,
    board::cancelled,
    graph::LEADER,
    prompts,
    team::{describe_plan, plan_events},
    tools::{Plan, plan_tool},
};
use actix::prelude::*;
use troupe_core::{
    approval::{Decision, PromptKind},
    event::{AssistantMessage, Event, Limit, Outcome, TaskNote},
    ids::{MessageId, TaskId},
    model::Purpose,
    session::{Conclusion, Delivery, Envelope, Input},
    store::Durability,
};

impl TeamLeader {
    fn succeeded(&self) -> Vec<TaskId> {
        let done = self
            .board
            .tasks
            .iter()
            .filter(|task| task.status == TaskStatus::Succeeded);
        done.map(|task| task.spec.id.clone()).collect()
    }

    /// Nothing is running or ready, so what is left waits for its plan to be accepted.
    pub(super) fn accept_plan(&mut self, ctx: &mut Context<Self>) {
        let waiting: Vec<TaskId> = self
            .board
            .unplanned()
            .map(|task| task.spec.id.clone())
            .collect();
        let notes = |event: fn(TaskNote) -> Event| {
            waiting
                .iter()
                .map(|task| event(TaskNote { task: task.clone() }))
                .collect::<Vec<_>>()
        };
        let (accepted, run) = (notes(Event::TaskPlanned), self.shared.run.clone());
        if waiting.is_empty() {
            let stuck = self
                .board
                .tasks
                .iter()
                .filter(|task| task.status > TaskStatus::Succeeded)
                .flat_map(|task| self.board.fallout(&task.spec.id));
            return self.log(stuck.collect(), Durability::Written, ctx);
        }
        let unreviewed = !std::mem::take(&mut self.plan_was_shown) && self.shared.team.review;
        if !self.options.plan_only && !self.options.review_plan && !unreviewed {
            return self.log(accepted, Durability::Written, ctx);
        }
        let (stored, ask) = (
            self.append(notes(Event::TaskWaiting), Durability::Synced),
            !self.options.plan_only,
        );
        let plan = PromptKind::Plan {
            plan: describe_plan(&self.board),
        };
        let cancel = self.shared.cancel.clone();
        let review = async move {
            stored.await?;
            Ok(if ask {
                run.approvals.ask(&run.id.root(), plan, &cancel).await
            } else {
                None
            })
        };
        self.after(review, ctx, move |this, answer, ctx| {
            let events = match answer {
                Some(answer) if answer.decision != Decision::Deny => accepted,
                Some(answer) => {
                    let mut events: Vec<Event> = waiting
                        .iter()
                        .map(|task| {
                            cancelled(
                                task,
                                format!("The user rejected the plan. {}", answer.text)
                                    .trim()
                                    .into(),
                            )
                        })
                        .collect();
                    // With no word on what to change, there is no further round.
                    events.extend(
                        answer
                            .text
                            .trim()
                            .is_empty()
                            .then(|| plan_events(&this.shared.run.id, &this.board, Vec::new()))
                            .into_iter()
                            .flatten(),
                    );
                    events
                }
                None => {
                    this.halt = Some((
                        Outcome::Stopped,
                        Some(Limit::Plan),
                        "the plan waits for you".into(),
                    ));
                    Vec::new()
                }
            };
            this.log(events, Durability::Written, ctx);
        });
    }

    /// One turn of the leader's own session. Its id makes asking again after a crash the same turn.
    fn consult(
        &mut self,
        purpose: Purpose,
        prompt: String,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Result<String, String>) -> Vec<Event> + 'static,
    ) {
        let (shared, id) = (self.shared.clone(), self.shared.run.id.root().child(LEADER));
        let done = self.succeeded();
        let tools = shared
            .team
            .planned
            .then(|| plan_tool(shared.team.clone(), done, purpose == Purpose::Plan));
        let mail: Vec<Envelope> = self
            .board
            .mail
            .iter()
            .filter(|mail| mail.to.is_none())
            .map(letter)
            .collect();
        let message = Envelope {
            purpose: Some(purpose),
            ..Envelope::new(
                MessageId::new(format!(
                    "{purpose}-{}-{}",
                    self.board.rounds, self.board.created
                )),
                prompt,
                Delivery::Queue,
            )
        };
        let spec = shared.leader_spec(id.clone(), tools.into_iter().collect());
        let turn = async move {
            let session = shared.runtime.open_session(&shared.run, spec?).await?;
            let answered = async {
                let resume = session.has_received(&message.id).await?;
                session.feed(Input::Recover { resume }).await?;
                for envelope in mail.into_iter().chain([message]) {
                    session.feed(Input::Message(envelope)).await?;
                }
                session.idle_or_cancel(&shared.cancel).await
            };
            let answered = answered.await;
            Ok(session.close().await.and(answered)?)
        };
        self.after(
            turn,
            ctx,
            move |this, Conclusion { end, answer, usage }, ctx| {
                this.beyond.insert(id, usage);
                let events = match (end.outcome, end.limit) {
                    (Outcome::Done, _) | (Outcome::Stopped, Some(Limit::Output)) => {
                        then(this, Ok(answer.to_string()))
                    }
                    (Outcome::Failed, _) => then(this, Err(end.reason)),
                    (outcome, limit) => {
                        this.halt = Some((outcome, limit, end.reason));
                        Vec::new()
                    }
                };
                this.log(events, Durability::Written, ctx);
            },
        );
    }

    pub(super) fn plan(&mut self, ctx: &mut Context<Self>) {
        self.consult(
            Purpose::Plan,
            prompts::plan(&self.shared.team, &self.board),
            ctx,
            |this, answer| match answer {
                Err(reason) if this.board.rounds == 0 => {
                    this.halt = Some((
                        Outcome::Failed,
                        None,
                        format!("the leader could not plan: {reason}"),
                    ));
                    Vec::new()
                }
                answer => {
                    let answer = answer.unwrap_or_default();
                    let done = this.succeeded();
                    let mut tasks = serde_json::from_str::<Plan>(&answer)
                        .map(|plan| plan.tasks)
                        .unwrap_or_default();
                    // A plan that was written as plain text has not been through the tool's check.
                    if crate::graph::check(&mut tasks, &this.shared.team, &done).is_err() {
                        tasks.clear();
                    }
                    let without_plan =
                        (tasks.is_empty() && this.board.rounds == 0).then(|| report_event(answer));
                    plan_events(&this.shared.run.id, &this.board, tasks)
                        .into_iter()
                        .chain(without_plan)
                        .collect()
                }
            },
        );
    }

    pub(super) fn write_report(&mut self, ctx: &mut Context<Self>) {
        if self.shared.team.leader.is_none()
            || self.board.tasks.iter().all(|task| task.began.is_none())
        {
            return self.log(
                vec![report_event(prompts::plain_report(&self.board))],
                Durability::Written,
                ctx,
            );
        }
        self.consult(
            Purpose::Report,
            prompts::report(&self.shared.team, &self.board),
            ctx,
            |this, answer| match answer {
                Ok(report) => vec![report_event(report)],
                Err(reason) => {
                    this.halt = Some((
                        Outcome::Failed,
                        None,
                        format!("the leader could not write the report: {reason}"),
                    ));
                    Vec::new()
                }
            },
        );
    }
}

fn report_event(report: String) -> Event {
    Event::Assistant(Box::new(AssistantMessage {
        text: report.into(),
        ..AssistantMessage::default()
    }))
}
