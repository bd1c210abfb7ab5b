//! The tool executor: one actor for each running call, from its approval to its result.

use crate::{
    crew::{Crew, Turn},
    host, panic_text,
    session::{Feed, MayStart, SessionActor},
    supervisor::{CallEnded, Supervisor},
};
use actix::prelude::*;
use std::sync::Arc;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};
use troupe_core::{
    approval::{Ask, DecidedBy, Decision, Need},
    calls,
    event::{ApprovalDecided, CallStart, CallStatus, Event, ToolResult},
    policy::matches,
    session::Input,
    tool::{Access, Call, Output, ToolError},
};
use troupe_tools::{
    DynTool, calls_for_hooks,
    hooks::{Moment, consult},
};

/// Arguments that other agents' tools have for a model to explain itself.
const COMMENTARY: &[&str] = &[
    "description",
    "explanation",
    "reason",
    "thought",
    "instruction",
    "activeForm",
    "priority",
    "id",
];

pub(crate) struct Job {
    pub call: Call,
    pub access: Access,
    crew: Arc<Crew>,
    turn: Arc<Turn>,
    /// `None` for a tool that an MCP server may offer.
    tool: Option<Arc<DynTool>>,
    session: Addr<SessionActor>,
    checkpointed: CancellationToken,
    span: Span,
}

pub(crate) struct ToolExecutor {
    job: Option<Job>,
    supervisor: Addr<Supervisor>,
}

impl ToolExecutor {
    pub fn new(job: Job, supervisor: Addr<Supervisor>) -> Self {
        Self {
            job: Some(job),
            supervisor,
        }
    }
}

impl Actor for ToolExecutor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let Some(job) = self.job.take() else { return };
        let (session, owner, id, span) = (
            job.session.clone(),
            job.crew.brief.id.clone(),
            job.call.admitted.id().clone(),
            job.span.clone(),
        );
        ctx.wait(
            tokio::spawn(job.execute().instrument(span))
                .into_actor(self)
                .map(move |ended, this, ctx| {
                    let panicked = |error| {
                        Some(ToolResult::error(
                            id.clone(),
                            CallStatus::Unknown,
                            format!("The tool crashed: {}", panic_text(error)),
                        ))
                    };
                    // The result reaches the session before the next call can ask to start.
                    if let Some(result) = ended.unwrap_or_else(panicked) {
                        session.do_send(Feed::of(Input::Finished(Box::new(result))));
                    }
                    this.supervisor.do_send(CallEnded(owner, id));
                    ctx.stop();
                }),
        );
    }
}

/// Why a call was not run.
struct Refused(CallStatus, String);

impl From<ToolError> for Refused {
    fn from(error: ToolError) -> Self {
        Self(CallStatus::NotStarted, error.0)
    }
}

impl Job {
    pub fn new(
        crew: Arc<Crew>,
        turn: Arc<Turn>,
        call: Call,
        session: Addr<SessionActor>,
        checkpointed: CancellationToken,
        span: Span,
    ) -> Self {
        let tool = turn
            .tools
            .iter()
            .rfind(|tool| tool.spec().name == call.admitted.name())
            .cloned();
        // A plugin's panic here must cost one call, not the session. Run alone, it panics again where that is caught.
        let claimed = |tool: &Arc<DynTool>| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                tool.access(&call, &turn.site)
            }))
            .ok()
        };
        let access = tool.as_ref().and_then(claimed).unwrap_or(Access::Write);
        Self {
            call,
            access,
            crew,
            turn,
            tool,
            session,
            checkpointed,
            span,
        }
    }

    /// `None` when the turn was cancelled first, which has then answered the call itself.
    async fn execute(mut self) -> Option<ToolResult> {
        let (cancel, id) = (self.call.cancel.clone(), self.call.admitted.id().clone());
        let (tool, added) = match cancel.run_until_cancelled(self.clear()).await? {
            Ok(cleared) => cleared,
            Err(Refused(status, reason)) => {
                return Some(ToolResult::error(
                    id,
                    status,
                    &*self.turn.site.secrets.known().mask(&reason),
                ));
            }
        };
        let pool = &self
            .crew
            .run
            .runtime
            .pools(&self.turn.setting.config)
            .commands;
        let slot = if tool.is_command() {
            cancel.run_until_cancelled(pool.enter()).await?
        } else {
            None
        };
        let (reply, allowed) = oneshot::channel();
        self.session.do_send(MayStart(
            CallStart {
                call_id: id.clone(),
                access: self.access,
            },
            reply,
        ));
        allowed.await.ok()?.ok()?;
        let (
            call,
            Turn {
                site,
                policy,
                filters,
                ..
            },
        ) = (&self.call, &*self.turn);
        let mut output = tool.run(call, site).await.unwrap_or_else(Output::from);
        drop(slot);
        let interrupted = cancel.is_cancelled() && output.is_error;
        output = site
            .fit(output, policy.max_tool_result_bytes.min(call.page_bytes))
            .await;
        let remarks = async {
            let mut remarks = Vec::new();
            for (tool, arguments) in &self.as_hooks_see_it().await {
                let after = Moment::AfterTool {
                    tool,
                    arguments,
                    result: &output.text,
                    is_error: output.is_error,
                };
                remarks.extend(consult(filters, after, policy, site).await?);
            }
            remarks.dedup();
            Ok::<_, String>(remarks)
        };
        let remarks = cancel
            .run_until_cancelled(remarks)
            .await
            .unwrap_or(Ok(Vec::new()));
        output.is_error |= remarks.is_err();
        added
            .into_iter()
            .chain(remarks.unwrap_or_else(|objection| vec![objection]))
            .for_each(|remark| output.text += &format!("\n[{remark}]"));
        let Output {
            text,
            is_error,
            images,
            source,
            seen,
            ends_turn,
            full_bytes,
            exit_code,
            ..
        } = output;
        let mut seen = seen.into_iter();
        let status = if interrupted {
            CallStatus::Interrupted
        } else {
            CallStatus::Ran
        };
        Some(ToolResult {
            call_id: id,
            is_error,
            status,
            text: text.into(),
            images,
            source,
            same_as: None,
            full_bytes,
            seen: seen.next(),
            also_seen: seen.collect(),
            exit_code,
            ends_turn,
        })
    }

    async fn as_hooks_see_it(&self) -> Vec<(String, serde_json::Value)> {
        if self.turn.filters.is_empty() {
            return Vec::new();
        }
        let call = self.call.admitted.clone();
        let as_written = (call.name().to_owned(), call.arguments().clone());
        let site = &self.turn.site;
        let calls = site
            .with_files(move |_, files| Ok(calls_for_hooks(call.name(), call.arguments(), files)));
        calls.await.unwrap_or_else(|_| vec![as_written])
    }

    /// A note on the arguments that the tool does not take. A call that could do harm without them is refused.
    fn unknown_arguments(&self, tool: &DynTool) -> Result<Option<String>, ToolError> {
        let spec = tool.spec();
        let unknown = calls::unknown(self.call.admitted.arguments(), &spec.parameters);
        if unknown.is_empty() {
            return Ok(None);
        }
        let known = spec.parameters["properties"]
            .as_object()
            .into_iter()
            .flatten();
        let known: Vec<&str> = known.map(|(name, _)| name.as_str()).collect();
        let fault = format!(
            "`{}` takes no `{}`; its arguments are {}",
            spec.name,
            troupe_core::text::one_line(&unknown.join("`, `"), 200),
            known.join(", ")
        );
        let is_commentary = unknown
            .iter()
            .all(|name| COMMENTARY.contains(&name.as_str()));
        if self.access == Access::Read || is_commentary {
            return Ok(Some(format!("Ignored: {fault}.")));
        }
        Err(ToolError(format!("Not run: {fault}.")))
    }

    /// Everything that comes before a call may start: its tool, the hooks, the approvals and the checkpoint.
    async fn clear(&mut self) -> Result<(Arc<DynTool>, Vec<String>), Refused> {
        let (turn, name) = (self.turn.clone(), self.call.admitted.name().to_owned());
        let tool = match self.tool.clone() {
            Some(tool) => tool,
            None => host::server_tool(&self.crew, &turn, &name).await?,
        };
        if self.tool.is_none() {
            self.call.admitted.conform_to(&tool.spec().parameters);
        }
        let mut added = Vec::from_iter(self.unknown_arguments(&*tool)?);
        if name != "apply_patch"
            && !turn
                .policy
                .visible_tools
                .iter()
                .any(|pattern| matches(pattern, &name))
        {
            self.crew.run.count_look_up(tool.spec());
        }
        if self.access != Access::Read || !turn.filters.is_empty() {
            self.checkpointed.cancelled().await;
        }
        for (tool, arguments) in &self.as_hooks_see_it().await {
            let before = Moment::BeforeTool { tool, arguments };
            let said = consult(&turn.filters, before, &turn.policy, &turn.site).await;
            added.extend(said.map_err(|reason| Refused(CallStatus::Denied, reason))?);
        }
        added.dedup();
        for ask in tool.review(&self.call, &turn.site).await? {
            let need = ask.need;
            self.approve(ask).await?;
            self.call.granted = Some(need)
                .filter(|need| *need != Need::Destroy)
                .or(self.call.granted);
        }
        Ok((tool, added))
    }

    async fn approve(&self, mut ask: Ask) -> Result<(), Refused> {
        let (run, admitted) = (&self.crew.run, &self.call.admitted);
        ask.subject = run.secrets.known().mask(&ask.subject).into_owned();
        let entry = ApprovalDecided {
            call_id: admitted.id().clone(),
            ask,
            decision: Decision::Deny,
            by: DecidedBy::Cancel,
        };
        let Decided { entry, .. } = &mut Decided {
            crew: &self.crew,
            entry,
        };
        let said;
        (entry.decision, entry.by, said) = run
            .decide(
                &self.crew.brief.id,
                admitted.name(),
                admitted.id(),
                &entry.ask,
                self.turn.policy.approval,
                &self.call.cancel,
            )
            .await;
        if entry.decision != Decision::Deny {
            return Ok(());
        }
        let who = if entry.by == DecidedBy::Person {
            "The user refused"
        } else {
            "Nobody here may grant"
        };
        let reason = format!(
            "Denied, and not run. {who} what it needs ({}: {}). Do not work around this: go on without it, or say what you need.\n{said}",
            entry.ask.need, entry.ask.reason
        );
        Err(Refused(CallStatus::Denied, reason.trim().into()))
    }
}

/// Logs a decision however the wait for it ends.
struct Decided<'a> {
    crew: &'a Crew,
    entry: ApprovalDecided,
}

impl Drop for Decided<'_> {
    fn drop(&mut self) {
        self.crew
            .link
            .log(Event::Approval(Box::new(self.entry.clone())));
    }
}
