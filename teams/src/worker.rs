//! Carries one task from its assignment to its ending. Both are plain data, so a worker could be elsewhere.

use crate::{
    Board, Task, TeamError,
    landing::{Landing, LandingOutcome, MergeQueue},
    leader::{Attach, Log, TeamLeader},
    prompts,
    tools::message_tool,
};
use actix::Addr;
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_actors::{
    BudgetMeter, Run, Runtime, SandboxSource, SessionHandle, SessionRole, SessionSpec, policy_for,
};
use troupe_core::{
    event::{Choices, Event, Limit, Outcome, Role, TaskLanding, TaskRejected, TeamStart},
    ids::{MessageId, SessionId, TaskId},
    model::Usage,
    policy::{Mode, Policy, SandboxLevel},
    session::{Conclusion, Delivery, Envelope, Input},
    text,
    tool::ToolKind,
};
use troupe_sandbox::Sandbox;
use troupe_task::{OrTrace, blocking};
use troupe_tools::{
    Tool, ToolContext, describer,
    hooks::{Filter, FilterDecision, FilterEvent},
    read_text,
};
use troupe_workspace::PrivateCopy;

/// For all of a task's attached files together.
const ATTACHED_BYTES: usize = 200_000;

/// What every worker of a team shares.
pub struct TeamContext {
    pub runtime: Runtime,
    /// Winds down all that this leader has started.
    pub cancel: CancellationToken,
    pub run: Arc<Run>,
    pub team: Arc<TeamStart>,
    pub choices: Choices,
    pub meter: Arc<BudgetMeter>,
    pub queue: MergeQueue,
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub task: TaskId,
    pub session: SessionId,
    role: Role,
    background: String,
    prompt: String,
    files: Vec<String>,
    pub checks: Vec<String>,
    /// How far an earlier process got.
    rejected: Option<TaskRejected>,
    landing: Option<TaskLanding>,
}

#[derive(Serialize, Deserialize)]
pub enum Ending {
    Succeeded(String),
    Failed {
        reason: String,
        patch: Option<PathBuf>,
        resumable: bool,
    },
    /// Stopped or interrupted: `resume` takes it up again.
    Paused(Outcome, String),
}

impl Assignment {
    pub fn of(context: &TeamContext, board: &Board, task: &Task) -> Self {
        let role = context
            .team
            .members
            .get(&task.spec.member)
            .cloned()
            .unwrap_or_default();
        // The team's default check is for tasks that change files.
        let writes = context
            .policy(&role, None)
            .is_ok_and(|policy| policy.sandbox > SandboxLevel::ReadOnly);
        Self {
            task: task.spec.id.clone(),
            session: task.session.clone(),
            background: prompts::task(&context.team, board, task),
            prompt: task.spec.prompt.clone(),
            files: task.spec.files.clone(),
            checks: context.team.checks_of(&task.spec, writes),
            rejected: task.rejected.clone(),
            landing: task.landing.clone(),
            role,
        }
    }
}

impl TeamContext {
    /// A role's own choices come before the command line's, except that the command line's sandbox and approval bind it.
    fn choices_of(&self, role: &Role, default_mode: Option<Mode>) -> Choices {
        let own = Choices {
            mode: role.mode.or(default_mode).map(Into::into),
            model: role.model.clone(),
            preset: role.preset.clone(),
            max_steps: role.max_steps,
            bases: Some(role.knowledge.clone()).filter(|bases| !bases.is_empty()),
            ..Choices::default()
        };
        let mut choices = own.over(&Choices {
            sandbox: None,
            ..self.choices.clone()
        });
        let usual =
            policy_for(&self.run.environment().config, &choices).map(|policy| policy.sandbox);
        choices.sandbox = self
            .choices
            .sandbox
            .filter(|_| usual.is_ok_and(|usual| usual > SandboxLevel::ReadOnly));
        choices
    }

    fn policy(&self, role: &Role, default_mode: Option<Mode>) -> Result<Policy, TeamError> {
        Ok(policy_for(
            &self.run.environment().config,
            &self.choices_of(role, default_mode),
        )?)
    }

    fn spec(
        &self,
        id: SessionId,
        title: &str,
        role: &Role,
        choices: Choices,
        tools: Vec<Arc<dyn Tool>>,
    ) -> SessionSpec {
        let mut spec = SessionSpec::new(id, SessionRole::Worker, title, choices);
        spec.parent = Some(self.run.id.root());
        spec.bounds.meter = Some(self.meter.clone());
        spec.additions.instructions = role.instructions.clone();
        spec.additions.tools = tools;
        spec
    }

    /// The leader works in the person's own files, so it only ever reads.
    pub fn leader_spec(
        &self,
        id: SessionId,
        tools: Vec<Arc<dyn Tool>>,
    ) -> Result<SessionSpec, TeamError> {
        let role = self.team.leader.clone().unwrap_or_default();
        let mut spec = self.spec(
            id,
            "Leader",
            &role,
            self.choices_of(&role, Some(Mode::Research)),
            tools,
        );
        let (sandbox, approval) = (SandboxLevel::ReadOnly, troupe_core::policy::Approval::Never);
        spec.bounds.ceiling = Some(Arc::new(Policy {
            sandbox,
            approval,
            ..self.policy(&role, Some(Mode::Research))?
        }));
        Ok(spec)
    }
}

/// The most that each may have, so that all fit in `total` and the small ones stay whole.
fn fair_share(mut sizes: Vec<usize>, mut total: usize) -> usize {
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    while let Some(smallest) = sizes
        .last()
        .copied()
        .filter(|size| *size <= total / sizes.len())
    {
        total -= smallest;
        sizes.pop();
    }
    total.checked_div(sizes.len()).unwrap_or(usize::MAX)
}

fn folder_of(run: &Run, session: &SessionId) -> PathBuf {
    run.folder.join("copies").join(session.as_str())
}

/// The private copy of the task that `events` end, if it had one.
pub fn copy_folder(run: &Run, board: &Board, events: &[Event]) -> Option<PathBuf> {
    let (Event::TaskSucceeded(end) | Event::TaskFailed(end)) = events.first()? else {
        return None;
    };
    Some(folder_of(run, &board.task(&end.task)?.session))
        .filter(|folder| !end.resumable && folder.exists())
}

/// Fails only when the whole team must: any fault of the task's own is its ending.
pub async fn work(
    context: &TeamContext,
    leader: Addr<TeamLeader>,
    assignment: Assignment,
) -> Result<(Ending, Usage), TeamError> {
    let mut worker = Worker {
        context,
        leader,
        assignment,
        copy: None,
        session: None,
        usage: Usage::default(),
    };
    let ending = worker.run().await;
    if let Some(session) = &worker.session {
        if matches!(ending, Ok(Ending::Succeeded(_))) {
            worker.report_unread_mail(session).await;
        }
        session.cancel();
        session.close().await.or_trace("closing a member's session");
    }
    let ending = match ending {
        Err(error) if error.stops_team() => Err(error),
        Err(error) => worker.failed(error.to_string(), false).await,
        Ok(Ending::Failed {
            reason, resumable, ..
        }) => worker.failed(reason, resumable).await,
        other => other,
    };
    if let Some(copy) = &worker.copy {
        context.queue.leave(copy);
        copy.sandbox().close().await;
    }
    Ok((ending?, worker.usage))
}

/// Lets a private copy see each write soon after it is made.
struct WriteNotifier(Arc<PrivateCopy>);

#[async_trait::async_trait]
impl Filter for WriteNotifier {
    async fn judge(
        &self,
        event: FilterEvent<'_>,
        _: &Policy,
        _: &Arc<ToolContext>,
    ) -> FilterDecision {
        if let FilterEvent::AfterTool { tool, .. } = event
            && let Some(tool) = describer(tool)
            && matches!(tool.traits().kind, ToolKind::Command | ToolKind::Edit)
        {
            self.0.notice_writes().await.or_trace("noticing writes");
        }
        FilterDecision::Pass
    }
}

struct Worker<'a> {
    context: &'a TeamContext,
    leader: Addr<TeamLeader>,
    assignment: Assignment,
    copy: Option<Arc<PrivateCopy>>,
    session: Option<SessionHandle>,
    usage: Usage,
}

impl Worker<'_> {
    async fn run(&mut self) -> Result<Ending, TeamError> {
        let (context, run) = (self.context, &self.context.run);
        if let Some(landing) = self.assignment.landing.take()
            && context.queue.finish(run, &landing.files).await?
        {
            self.usage = landing.usage;
            return Ok(Ending::Succeeded(landing.result));
        }
        let (policy, environment) = (
            context.policy(&self.assignment.role, None)?,
            run.environment(),
        );
        let (id, role) = (self.assignment.session.clone(), &self.assignment.role);
        let tools = (!policy.tools.is_empty())
            .then(|| message_tool(self.assignment.task.clone(), self.leader.clone()));
        let mut spec = context.spec(
            id.clone(),
            self.assignment.task.as_str(),
            role,
            context.choices_of(role, None),
            tools.into_iter().collect(),
        );
        if policy.sandbox > SandboxLevel::ReadOnly || !self.assignment.checks.is_empty() {
            let opened = PrivateCopy::open(
                environment.workspace.clone(),
                run.id.clone(),
                folder_of(run, &id),
                run.layout(&id),
                environment.backends,
            );
            let copy = context
                .queue
                .join(tracing::Instrument::instrument(
                    opened,
                    tracing::info_span!("private_copy"),
                ))
                .await?;
            spec.additions
                .filters
                .push(Arc::new(WriteNotifier(copy.clone())));
            spec.sandbox = SandboxSource::Shared(self.copy.insert(copy).sandbox().clone());
        } else {
            // It works in the person's own files, beside other tasks, so not even an approval lets it write.
            spec.bounds.ceiling = Some(Arc::new(Policy {
                approval: troupe_core::policy::Approval::Never,
                ..policy.clone()
            }));
        }
        let sandbox = self.copy.as_ref().map(|copy| copy.sandbox().clone());
        let first = self.first_message(sandbox).await?;
        let family = spec.family.clone();
        let session = context.runtime.open_session(run, spec).await?;
        self.session = Some(session.clone());
        let earlier = session.inspect(|state| state.usage).await?;
        let mail = self
            .leader
            .send(Attach(self.assignment.task.clone(), session.clone()))
            .await
            .unwrap_or_default();
        let mut rejected = self.assignment.rejected.clone();
        for envelope in mail {
            session.feed(Input::Message(envelope)).await?;
        }
        session.feed(Input::Recover { resume: true }).await?;
        session
            .feed(Input::Message(Envelope::new(
                MessageId::new("task"),
                first,
                Delivery::Queue,
            )))
            .await?;
        loop {
            if let Some(TaskRejected {
                attempt, feedback, ..
            }) = rejected.clone()
            {
                session
                    .feed(Input::Message(Envelope::new(
                        MessageId::new(format!("attempt-{attempt}")),
                        feedback,
                        Delivery::Queue,
                    )))
                    .await?;
            }
            let Conclusion { end, answer, .. } = session.idle_or_cancel(&context.cancel).await?;
            self.usage = earlier;
            self.usage += family.usage();
            let result = match (end.outcome, end.limit) {
                (Outcome::Done, _) => answer.to_string(),
                (Outcome::Stopped, Some(Limit::Output)) if !answer.is_empty() => {
                    format!("{answer}\n[The answer was cut at the output limit.]")
                }
                (Outcome::Interrupted, _) | (Outcome::Stopped, Some(Limit::Budget)) => {
                    return Ok(Ending::Paused(end.outcome, end.reason));
                }
                _ => {
                    return Ok(Ending::Failed {
                        reason: end.reason,
                        patch: None,
                        resumable: end.limit == Some(Limit::Provider),
                    });
                }
            };
            let Some(copy) = &self.copy else {
                return Ok(Ending::Succeeded(result));
            };
            let landing = Landing {
                context,
                leader: &self.leader,
                assignment: &self.assignment,
                session: &session,
                policy: &policy,
                copy,
            };
            let attempt = rejected.as_ref().map_or(0, |rejected| rejected.attempt) + 1;
            match landing.land(&result, self.usage).await? {
                LandingOutcome::Landed => return Ok(Ending::Succeeded(result)),
                LandingOutcome::Interrupted => {
                    return Ok(Ending::Paused(Outcome::Interrupted, String::new()));
                }
                LandingOutcome::Rejected(feedback) if attempt >= context.team.attempts => {
                    return Ok(Ending::Failed {
                        reason: format!(
                            "After {}: {feedback}",
                            text::count(attempt as usize, "attempt")
                        ),
                        patch: None,
                        resumable: false,
                    });
                }
                LandingOutcome::Rejected(feedback) => {
                    let again = TaskRejected {
                        task: self.assignment.task.clone(),
                        attempt,
                        feedback: format!("{feedback}\n\nPut this right, then answer again."),
                    };
                    log(
                        &self.leader,
                        Event::TaskRejected(rejected.insert(again).clone()),
                    )
                    .await?;
                }
            }
        }
    }

    async fn first_message(&self, sandbox: Option<Arc<Sandbox>>) -> Result<String, TeamError> {
        let (
            Assignment {
                background,
                prompt,
                files,
                checks,
                session,
                ..
            },
            run,
        ) = (&self.assignment, &self.context.run);
        let mut parts = vec![background.clone(), prompts::own_part(prompt, checks)];
        if !files.is_empty() {
            let sandbox = sandbox.unwrap_or_else(|| {
                Arc::new(Sandbox::new(
                    run.layout(session),
                    run.environment().backends,
                ))
            });
            let (view, paths, secrets) =
                (sandbox.files().await?, files.clone(), run.secrets.clone());
            let attached = blocking(move || {
                let read = |path: &String| {
                    read_text(
                        &view,
                        &secrets,
                        &path.trim().replace('\\', "/"),
                        2 * ATTACHED_BYTES,
                    )
                };
                let texts = paths.iter().map(read).collect::<Result<Vec<_>, _>>();
                texts.map_err(TeamError::Attachment)
            });
            let texts = attached.await??;
            let (most, note) = (
                fair_share(texts.iter().map(String::len).collect(), ATTACHED_BYTES),
                "\n[The rest was cut.]",
            );
            if texts.iter().any(|text| text.len() > most) {
                let warning = format!(
                    "Task `{}` attaches over 200 KB, so each file is cut at {most} bytes.",
                    self.assignment.task
                );
                log(&self.leader, Event::notice(warning)).await?;
            }
            parts.splice(
                1..1,
                files
                    .iter()
                    .zip(&texts)
                    .map(|(path, whole)| text::attached(path, &text::cut(whole, most, note))),
            );
        }
        Ok(parts.join("\n\n"))
    }

    /// Mail that comes while the work is checked is read only if the work is sent back.
    async fn report_unread_mail(&self, session: &SessionHandle) {
        for letter in session
            .inspect(|state| state.inbox.clone())
            .await
            .unwrap_or_default()
        {
            let (task, text) = (&self.assignment.task, text::one_line(&letter.text, 200));
            log(
                &self.leader,
                Event::notice(format!(
                    "Task `{task}` had finished, and did not read this. {text}"
                )),
            )
            .await
            .or_trace("logging unread mail");
        }
    }

    /// Work that never lands is kept as a patch.
    async fn failed(&self, mut reason: String, resumable: bool) -> Result<Ending, TeamError> {
        let changes = match &self.copy {
            Some(copy) => copy.changes().await?,
            None => Vec::new(),
        };
        let (run, name) = (
            &self.context.run,
            format!("{}.patch", self.assignment.session),
        );
        let patch = (!changes.is_empty()).then(|| run.folder.join("patches").join(name));
        if let Some(path) = patch.clone() {
            reason += &format!(
                "\nIts work did not land. It is kept in {}; `git apply` takes it.",
                path.display()
            );
            let workspace = run.environment().workspace.clone();
            let patch = blocking(move || workspace.patch(&changes)).await??;
            blocking(move || troupe_config::write_private(&path, &patch)).await??;
        }
        Ok(Ending::Failed {
            reason,
            patch,
            resumable,
        })
    }
}

pub async fn log(leader: &Addr<TeamLeader>, event: Event) -> Result<(), TeamError> {
    leader
        .send(Log(vec![event]))
        .await
        .map_err(|_| TeamError::LeaderGone)?
}
