//! Carries out what the machine has decided, once that is stored. The work runs on tokio's workers.

use super::{Feed, LeaderLink, Mailbox, TeamLeader, consult::consult, files, review::review};
use crate::{
    TeamError,
    assignment::{Assignment, Ending, Pause},
    machine::{Effect, Input},
    queue::Check,
    worker,
};
use actix::prelude::*;
use std::sync::Arc;
use troupe_core::{
    approval::PromptKind,
    event::Event,
    ids::TaskId,
    session::{self, Envelope},
};
use troupe_task::{OrTrace, TaskError};

impl TeamLeader {
    pub(super) fn perform(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let context = self.context.clone();
        let or_notice =
            |events: Result<_, String>| events.unwrap_or_else(|cause| vec![Event::notice(cause)]);
        match effect {
            Effect::Open { turn, copies } => {
                let open = files::open(context, turn, copies);
                self.spawn(open, ctx, move |events| Input::Opened(or_notice(events)));
            }
            Effect::Attempt(assignment) => self.attempt(*assignment, ctx),
            Effect::StopAttempt(task) => {
                if let Some(cancel) = self.attempts.get(&task) {
                    cancel.cancel();
                }
            }
            Effect::Collect { task, session } => {
                let link = self.link(ctx);
                let collect = async move {
                    if let Some(dispatcher) = &context.dispatcher {
                        return dispatcher.collect(&link, &session).await;
                    }
                    let layout = context.run.member_layout(&session);
                    Ok(context.copies.work_of(&session, layout).await?)
                };
                self.spawn(collect, ctx, |work| Input::Collected(task, work));
            }
            Effect::Review(asked) => {
                let task = asked.task.clone();
                self.spawn(review(context, *asked), ctx, |reviewed| {
                    Input::Reviewed(task, reviewed)
                });
            }
            Effect::Keep {
                task,
                session,
                changes,
                mut unstored,
            } => {
                if context.team.remote {
                    // They could not travel.
                    unstored.clear();
                }
                let keep = files::keep(context, session, changes, unstored);
                self.spawn(keep, ctx, |kept| Input::Kept(task, kept));
            }
            Effect::DiscardCopy(session) => {
                let discard = async move {
                    context
                        .copies
                        .discard(&session)
                        .await
                        .or_trace("removing a copy")
                };
                self.tasks.spawn(self.users_of_copies.track_future(discard));
            }
            Effect::Merge {
                change_sets,
                keeps_lock,
            } => {
                let merge = files::merge(context, change_sets, keeps_lock);
                self.spawn(merge, ctx, |line| {
                    line.map_or_else(Input::QueueFailed, Input::Merged)
                });
            }
            Effect::Unlock => {
                // The queue unlocks only between its merges and landings.
                if let Ok(mut lock) = context.lock.try_lock() {
                    *lock = None;
                }
            }
            Effect::Check(check) => self.check(check, ctx),
            Effect::StopCheck(tree) => {
                if let Some(cancel) = self.checks.get(&tree) {
                    cancel.cancel();
                }
            }
            Effect::Land(landing) => {
                let land = files::land(context, landing);
                self.spawn(land, ctx, |landed| {
                    landed.map_or_else(Input::QueueFailed, Input::Landed)
                });
            }
            Effect::FindLanding {
                id,
                files,
                is_unnoted,
            } => {
                let find = files::find_landing(context, id, files, is_unnoted);
                self.spawn(find, ctx, |landed| {
                    landed.map_or_else(Input::QueueFailed, Input::Landed)
                });
            }
            Effect::Deliver(task, envelope) => self.deliver(task, envelope),
            Effect::Wait(time) => {
                ctx.notify_later(Feed(Input::Waited), time);
            }
            Effect::Consult(consultation) => {
                let turn = consult(context, ctx.address(), consultation);
                self.spawn(turn, ctx, Input::Consulted);
            }
            Effect::ReviewPlan(plan) => {
                let review = async move {
                    let run = &context.run;
                    let root = run.id.root();
                    let asked =
                        run.approvals
                            .ask(&root, PromptKind::Plan { plan }, &context.cancel);
                    let mut answer = asked.await;
                    if let Some(answer) = &mut answer {
                        answer.text = run.secrets.known().mask(&answer.text).into_owned();
                    }
                    Ok(answer)
                };
                self.spawn(review, ctx, |answer| {
                    Input::PlanReviewed(answer.ok().flatten())
                });
            }
            Effect::Interrupt => context.cancel.cancel(),
            Effect::Close {
                turn,
                copies,
                is_finished,
            } => {
                context.cancel.cancel();
                let users = self.users_of_copies.clone();
                let close = async move {
                    users.close();
                    users.wait().await;
                    files::close(context, turn, copies, is_finished).await
                };
                self.spawn(close, ctx, move |events| Input::Closed(or_notice(events)));
            }
            Effect::Done => {
                self.done.send(Ok(self.machine.report())).ok();
                ctx.stop();
            }
        }
    }

    /// Runs `work` on a worker, and feeds the machine what `input` makes of its result, or of its panic.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, TeamError>> + Send + 'static,
        ctx: &Context<Self>,
        input: impl FnOnce(Result<T, String>) -> Input + 'static,
    ) {
        let leader = ctx.address();
        let cancel = self.cancel.clone();
        let task = self.tasks.spawn(work);
        actix::spawn(async move {
            let result = task
                .await
                .unwrap_or_else(|error| Err(TaskError::from(error).into()));
            // What a cancel has cut short must not be taken for a fault.
            if cancel.is_cancelled() {
                leader.do_send(Feed(Input::Cancel));
            }
            leader.do_send(Feed(input(result.map_err(|error| error.to_string()))));
        });
    }

    fn attempt(&mut self, assignment: Assignment, ctx: &Context<Self>) {
        let task = assignment.task.clone();
        let cancel = self.context.cancel.child_token();
        self.attempts.insert(task.clone(), cancel.clone());
        let link = self.link(ctx);
        let work = async move {
            let context = link.context.clone();
            match &context.dispatcher {
                Some(dispatcher) => dispatcher.attempt(&link, assignment, &cancel).await,
                None => worker::attempt(&context, Arc::new(link), assignment, cancel).await,
            }
        };
        self.spawn(work, ctx, |attempt| {
            let attempt =
                attempt.unwrap_or_else(|cause| Ending::Paused(Pause::Fault(cause)).into());
            Input::Attempted(task, Box::new(attempt))
        });
    }

    fn check(&mut self, check: Check, ctx: &Context<Self>) {
        let cancel = self.context.cancel.child_token();
        self.checks.insert(check.id, cancel.clone());
        let link = self.link(ctx);
        let tree = check.tree.clone();
        let commands = check.commands.clone();
        let work = async move {
            let context = link.context.clone();
            match &context.dispatcher {
                Some(dispatcher) => dispatcher.check(&link, tree, commands, &cancel).await,
                None => worker::check(&context, Arc::new(link), tree, commands, cancel).await,
            }
        };
        self.spawn(
            self.users_of_copies.track_future(work),
            ctx,
            |result| match result {
                Ok(result) => Input::Checked(check, result),
                Err(cause) => Input::CheckFailed(cause),
            },
        );
    }

    fn link(&self, ctx: &Context<Self>) -> LeaderLink {
        LeaderLink {
            context: self.context.clone(),
            leader: ctx.address(),
        }
    }

    fn deliver(&self, task: Option<TaskId>, envelope: Envelope) {
        match self.sessions.get(&task).cloned() {
            Some(Mailbox::Session(session)) => {
                self.tasks.spawn(async move {
                    session
                        .feed(session::Input::Message(envelope))
                        .await
                        .or_trace("delivering mail");
                });
            }
            Some(Mailbox::Journal(journal)) => {
                journal.send(envelope).or_trace("delivering mail");
            }
            None => {}
        }
    }
}
