//! Takes an assignment, and gives back an attempt: one round of a member's session, in its copy.

pub(crate) mod attachments;
mod checks;
mod context;
mod coordinator;

pub(crate) use checks::check;
pub(crate) use context::WorkerContext;
pub(crate) use coordinator::Coordinator;

use crate::{
    TeamError,
    assignment::{Assignment, Attempt, Ending, Pause},
    tools::message_tool,
};
use checks::Commands;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use troupe_actors::{RunError, SandboxSource, SessionHandle, SessionSpec};
use troupe_core::{
    event::{Limit, Outcome},
    ids::MessageId,
    policy::{Approval, Policy, SandboxLevel},
    session::{Conclusion, Delivery, Envelope, Input},
};
use troupe_task::OrTrace;
use troupe_tools::{
    ToolContext, give_up_tool,
    hooks::{Filter, FilterDecision, FilterEvent},
};
use troupe_workspace::{Copies, MemberCopy, names_dependencies};

pub(crate) async fn attempt(
    context: &WorkerContext,
    coordinator: Arc<dyn Coordinator>,
    assignment: Assignment,
    cancel: CancellationToken,
) -> Result<Attempt, TeamError> {
    let mut worker = Worker {
        policy: context.policy(&assignment.role, None)?,
        context,
        coordinator,
        assignment,
        cancel,
        copy: None,
        attempt: Attempt::interrupted(),
    };
    worker.attempt.ending = match worker.run().await {
        Ok(ending) => ending,
        Err(TeamError::Interrupted) => Ending::Paused(Pause::Interrupted),
        Err(error @ (TeamError::Attachment(_) | TeamError::Run(RunError::InvalidMessage(_)))) => {
            Ending::Failed(error.to_string())
        }
        Err(error) => Ending::Paused(Pause::Fault(error.to_string())),
    };
    // The work of a round that has paused was never looked at.
    let is_sound = !worker.attempt.ending.is_paused() && worker.attempt.work.faults.is_empty();
    match worker.copy {
        Some(copy) if is_sound => copy.close().await,
        Some(copy) => copy.close_spoilt().await,
        None => {}
    }
    Ok(worker.attempt)
}

struct Worker<'a> {
    context: &'a WorkerContext,
    coordinator: Arc<dyn Coordinator>,
    assignment: Assignment,
    policy: Policy,
    cancel: CancellationToken,
    copy: Option<MemberCopy>,
    attempt: Attempt,
}

impl Worker<'_> {
    async fn run(&mut self) -> Result<Ending, TeamError> {
        let mut notes = Vec::new();
        if let Some(start) = self.assignment.start.take() {
            let round = start.round;
            let session = &self.assignment.session;
            let layout = self.context.run.member_layout(session);
            let copies = &self.context.copies;
            let copy = if self.context.is_remote {
                copies.lend(layout, start).await?
            } else {
                copies.for_member(session, layout, start).await?
            };
            if self.copy.insert(copy).needs_setup()
                && let Some(failure) = self.set_up().await?
            {
                notes.push(Envelope::new(
                    MessageId::new(format!("setup-{round}")),
                    failure,
                    Delivery::Note,
                ));
            }
        }
        if self.writes()
            && let Some(copy) = &self.copy
        {
            self.coordinator.watch(copy);
        }
        let spec = self.spec();
        let family = spec.family.clone();
        let session = self
            .context
            .runtime
            .open_session(&self.context.run, spec)
            .await?;
        let conclusion = self.converse(&session, notes).await;
        session.cancel();
        session.close().await.or_trace("closing a member's session");
        self.attempt.usage = family.usage();
        let ending = ending_of(conclusion?);
        if !ending.is_paused() {
            self.collect_work(matches!(ending, Ending::Answered(_)))
                .await?;
        }
        Ok(ending)
    }

    fn writes(&self) -> bool {
        self.policy.sandbox > SandboxLevel::ReadOnly
    }

    /// Runs the team's `setup` in the copy, and says how it failed if it did.
    async fn set_up(&mut self) -> Result<Option<String>, TeamError> {
        if !self.writes() {
            return Ok(None);
        }
        let (Some(setup), Some(copy)) = (&self.context.team.setup, &mut self.copy) else {
            return Ok(None);
        };
        let commands = Commands {
            context: self.context,
            coordinator: &self.coordinator,
            sandbox: copy.sandbox().clone(),
            cancel: &self.cancel,
        };
        copy.set_up(commands.set_up(setup)).await
    }

    fn spec(&self) -> SessionSpec {
        let Assignment {
            task,
            session,
            role,
            ..
        } = &self.assignment;
        let mut tools = Vec::new();
        if !self.policy.tools.is_empty() {
            if !self.context.team.scripted {
                tools.push(message_tool(task.clone(), self.coordinator.clone()));
            }
            tools.push(give_up_tool());
        }
        let mut spec = self
            .context
            .spec(session.clone(), task.as_str(), role, None, tools);
        spec.additions.task = Some(self.assignment.focus.clone());
        if let Some(copy) = &self.copy {
            spec.sandbox = SandboxSource::Shared(copy.sandbox().clone());
            spec.additions
                .filters
                .push(Arc::new(FixedBase(self.context.copies.clone())));
        }
        if !self.writes() {
            // It may be in the person's own files, beside other tasks, so not even an approval lets it write.
            spec.bounds.ceiling = Some(Arc::new(Policy {
                approval: Approval::Never,
                ..self.policy.clone()
            }));
        }
        spec
    }

    /// Gives the session what it has not had yet, and waits for its answer.
    async fn converse(
        &mut self,
        session: &SessionHandle,
        mut notes: Vec<Envelope>,
    ) -> Result<Conclusion, TeamError> {
        let attached = self
            .coordinator
            .attach(self.assignment.task.clone(), session.clone());
        notes.extend(attached.await.ok_or(TeamError::Interrupted)?);
        let task = MessageId::new("task");
        let mut prompts = Vec::new();
        if !session.has_received(&task).await? {
            prompts.push(Envelope::new(
                task,
                self.first_message().await?,
                Delivery::Queue,
            ));
        }
        if let Some((id, feedback)) = self.assignment.feedback.take() {
            prompts.push(Envelope::new(id, feedback, Delivery::Queue));
        }
        prompts.extend(notes.extract_if(.., |note| note.delivery == Delivery::Queue));
        for note in notes {
            session.feed(Input::Message(note)).await?;
        }
        let last_limit = session.inspect(|state| state.last_end.as_ref().and_then(|end| end.limit));
        let resume = last_limit.await? != Some(Limit::GaveUp);
        session.feed(Input::Recover { resume }).await?;
        for prompt in prompts {
            session.feed(Input::Message(prompt)).await?;
        }
        let conclusion = session.idle_or_cancel(&self.cancel).await?;
        self.attempt.mail_read = session.inspect(|state| state.delivered()).await?;
        Ok(conclusion)
    }

    async fn first_message(&mut self) -> Result<String, TeamError> {
        let sandbox = self.copy.as_ref().map(|copy| copy.sandbox().clone());
        // What the person names outside the project is on their own machine, and is read there.
        let is_from_file = !self.context.team.planned && !self.context.is_remote;
        let attached =
            attachments::read(&self.context.run, &self.assignment, sandbox, is_from_file).await?;
        self.attempt.notices.extend(attached.warning);
        let mut parts = vec![self.assignment.background.clone()];
        parts.extend(attached.texts);
        parts.push(self.assignment.prompt.clone());
        Ok(parts.join("\n\n"))
    }

    async fn collect_work(&mut self, is_to_land: bool) -> Result<(), TeamError> {
        if !self.writes() {
            return Ok(());
        }
        let Some(copy) = &self.copy else {
            return Ok(());
        };
        // What the member left running could still change its files.
        copy.sandbox().end_commands().await;
        self.attempt.work = copy.work().await?;
        let mut changes = self.attempt.work.changes.iter();
        let adds_dependency = changes.any(|change| names_dependencies(change.path.as_path()));
        // A member seldom has the network, so this is where its lock files come from. A failure is left for the check.
        if is_to_land && adds_dependency && self.context.team.setup.is_some() {
            self.set_up().await?;
            if let Some(copy) = &self.copy {
                self.attempt.work.changes = copy.work().await?.changes;
            }
        }
        Ok(())
    }
}

pub(crate) fn ending_of(Conclusion { end, answer, .. }: Conclusion) -> Ending {
    match (end.outcome, end.limit) {
        (Outcome::Done, _) => Ending::Answered(answer.to_string()),
        (Outcome::Stopped, Some(Limit::Output)) if !answer.is_empty() => Ending::Answered(format!(
            "{answer}\n[The answer was cut at the output limit.]"
        )),
        (Outcome::Interrupted, _) => Ending::Paused(Pause::Interrupted),
        (_, Some(Limit::Budget)) => Ending::Paused(Pause::Budget(end.reason)),
        (_, Some(Limit::Provider)) => Ending::Paused(Pause::Provider(end.reason)),
        (_, Some(Limit::GaveUp)) => Ending::GaveUp(answer.to_string()),
        _ => Ending::Failed(end.reason),
    }
}

/// Before each call, hides from the member what the person has added to the project.
struct FixedBase(Arc<Copies>);

#[async_trait::async_trait]
impl Filter for FixedBase {
    async fn judge(
        &self,
        event: FilterEvent<'_>,
        _: &Policy,
        _: &Arc<ToolContext>,
    ) -> FilterDecision {
        if let FilterEvent::BeforeTool { .. } = event {
            self.0
                .hide_new_files()
                .await
                .or_trace("hiding new files from a copy");
        }
        FilterDecision::Pass
    }
}
