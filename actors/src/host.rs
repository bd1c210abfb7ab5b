//! What the runtime does for tools: children, searches, questions, images and MCP servers.

use crate::{
    Brief, Part, RunError,
    crew::{Crew, Turn},
    retriever::retrieve,
};
use async_trait::async_trait;
use std::{
    sync::{Arc, Weak},
    time::Duration,
};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    approval::{Decision, PromptKind},
    event::{Choices, Digest, Event, Hit, Outcome},
    ids::MessageId,
    model::{Image, Purpose},
    policy::{Mode, Policy, SandboxLevel},
    ports::Found,
    session::{Conclusion, Delivery, Envelope, Input, fork},
    tool::{Call, Output, ToolError},
};
use troupe_tools::{Delegation, DynTool, Host};

const MAX_DEPTH: u32 = 3;
const MAX_CHILDREN: usize = 32;
const HISTORY_HITS: usize = 30;
const DESCRIBE: &str = "Describe this image for someone who cannot see it: what it shows, its layout, and all its text word for word. Say what you are unsure of.";

pub(crate) struct SessionHost(pub Weak<Crew>);

impl SessionHost {
    fn working(&self) -> Result<(Arc<Crew>, Arc<Turn>), ToolError> {
        self.0
            .upgrade()
            .and_then(|crew| Some((crew.clone(), crew.turn()?)))
            .ok_or_else(|| ToolError("the session has ended".into()))
    }
}

fn child_policy(turn: &Turn, mode: Option<Mode>) -> Policy {
    let policy = turn
        .setting
        .config
        .settings
        .modes
        .policy(mode.unwrap_or(turn.policy.mode));
    let inherited = mode
        .is_none_or(|mode| mode == turn.policy.mode)
        .then_some(turn.policy.sandbox);
    Policy {
        sandbox: inherited.unwrap_or(policy.sandbox),
        ..policy
    }
    .within(&turn.policy)
}

fn child_brief(
    crew: &Crew,
    turn: &Turn,
    name: impl std::fmt::Display,
    title: &str,
    choices: Choices,
) -> Brief {
    Brief {
        parent: Some(crew.brief.id.clone()),
        ceiling: Some(turn.policy.clone()),
        sandbox: Some(turn.site.sandbox.clone()),
        meter: Some(turn.meter.clone()),
        tally: crew.brief.tally.clone(),
        filters: crew.brief.filters.clone(),
        depth: crew.brief.depth + 1,
        children: crew.brief.children.clone(),
        ..Brief::new(crew.brief.id.child(name), Part::Worker, title, choices)
    }
}

/// Runs a child to its end. One that is in the log already carries on, or just gives its answer.
async fn run_child(
    crew: &Crew,
    brief: Brief,
    prompt: Envelope,
    cancel: &CancellationToken,
) -> Result<Conclusion, RunError> {
    let (run, cancel) = (crew.run.clone(), cancel.child_token());
    // On a task of its own, so that it is wound down and closed even if its caller is dropped.
    let _guard = cancel.clone().drop_guard();
    let child = tokio::spawn(async move {
        let child = run.session(brief).await?;
        let worked = async {
            // What a fork's history left unfinished is its parent's work, not its own.
            let id = prompt.id.clone();
            let resume = child.inspect(move |state| state.has_received(&id)).await?;
            child.feed(Input::Recover { resume }).await?;
            child.feed(Input::Message(prompt)).await?;
            child.idle_or_cancel(&cancel).await
        };
        let worked = worked.await;
        child.close().await.and(worked)
    });
    child
        .await
        .map_err(|error| RunError::Failed(crate::panic_text(error)))?
}

fn answer_of(Conclusion { end, answer, .. }: Conclusion, who: &str) -> Result<String, ToolError> {
    match end.outcome {
        Outcome::Done => Ok(answer.to_string()),
        outcome => Err(ToolError(
            format!("{who} ended as {outcome}: {}\n{answer}", end.reason)
                .trim()
                .into(),
        )),
    }
}

/// What a vision model says of an image. It is asked once: the same image names the same child.
pub(crate) async fn describe(
    crew: &Crew,
    turn: &Turn,
    image: Image,
    cancel: &CancellationToken,
) -> Result<String, ToolError> {
    let Some(model) = turn.setting.config.settings.model.vision_model.clone() else {
        return Err(ToolError("the model cannot see images; set `model.vision_model` to one that can, or `model.vision = true` if it does".into()));
    };
    let name = format!("image{:.12}", Digest::of(image.base64.as_bytes()));
    let choices = Choices {
        mode: Some(Mode::Qa.into()),
        model: Some(model),
        ..Choices::default()
    };
    let brief = Brief {
        part: Part::Vision,
        ..child_brief(crew, turn, &name, "Describe an image", choices)
    };
    let prompt = Envelope {
        images: vec![image],
        purpose: Some(Purpose::Vision),
        ..Envelope::new(MessageId::new(name), DESCRIBE, Delivery::Queue)
    };
    let _turn = crew.describing.lock().await;
    Ok(format!(
        "The image, as a vision model describes it:\n{}",
        answer_of(
            run_child(crew, brief, prompt, cancel).await?,
            "The vision model"
        )?
    ))
}

fn allowed_servers(turn: &Turn) -> impl Iterator<Item = &Arc<troupe_tools::mcp::Server>> {
    let allowed = turn.policy.tools.iter().any(|pattern| {
        pattern.starts_with("mcp__") || troupe_core::policy::matches(pattern, "mcp__")
    });
    turn.setting
        .plugins
        .servers
        .values()
        .map(|(_, server)| server)
        .filter(move |_| allowed)
}

/// Starts the MCP servers while the model thinks.
pub(crate) fn start_early(turn: &Turn) {
    for server in allowed_servers(turn) {
        let server = server.clone();
        tokio::spawn(async move { server.tools().await.is_ok() });
    }
}

async fn server_tools(
    crew: &Crew,
    turn: &Turn,
    wanted: impl Fn(&troupe_tools::mcp::Server) -> bool,
) -> Vec<Result<Vec<Arc<DynTool>>, String>> {
    let asked = allowed_servers(turn)
        .filter(|server| wanted(server))
        .map(async |server| server.tools().await.inspect_err(|fault| crew.warn(fault)));
    futures_util::future::join_all(asked).await
}

/// A turn that ends before a server has failed would leave the failure unsaid.
pub(crate) async fn report_failed_servers(crew: &Crew, turn: &Turn) {
    if allowed_servers(turn).next().is_some() {
        tokio::time::timeout(
            Duration::from_millis(500),
            server_tools(crew, turn, |_| true),
        )
        .await
        .ok();
    }
}

pub(crate) async fn server_tool(
    crew: &Crew,
    turn: &Turn,
    name: &str,
) -> Result<Arc<DynTool>, ToolError> {
    let offered = server_tools(crew, turn, |server| server.may_offer(name)).await;
    let found = offered
        .iter()
        .flatten()
        .flatten()
        .find(|tool| tool.spec().name == name)
        .cloned();
    let fault = offered.into_iter().find_map(Result::err);
    found.ok_or_else(|| {
        ToolError(fault.unwrap_or_else(|| {
            format!("`{name}` is not set up in this session; tool_search lists what is")
        }))
    })
}

#[async_trait]
impl Host for SessionHost {
    fn log(&self, event: Event) {
        self.0
            .upgrade()
            .iter()
            .for_each(|crew| crew.link.log(event.clone()));
    }

    fn note(&self, text: String) {
        if let Some(crew) = self.0.upgrade() {
            crew.link.tell(Input::Message(Envelope::new(
                crate::message_id(),
                text,
                Delivery::Note,
            )));
        }
    }

    async fn ask(&self, call: &Call, question: String, options: Vec<String>) -> Option<String> {
        let crew = self.0.upgrade()?;
        let answer = crew
            .run
            .ask(
                &crew.brief.id,
                PromptKind::Question { question, options },
                &call.cancel,
            )
            .await?;
        Some(
            if answer.decision == Decision::Deny || answer.text.trim().is_empty() {
                "The user gave no answer.".into()
            } else {
                answer.text
            },
        )
    }

    fn child_writes(&self, _: &Call, mode: Option<Mode>) -> bool {
        self.working()
            .is_ok_and(|(_, turn)| child_policy(&turn, mode).sandbox > SandboxLevel::ReadOnly)
    }

    async fn delegate(&self, call: &Call, delegation: Delegation) -> Result<String, ToolError> {
        let (crew, turn) = self.working()?;
        let mut policy = child_policy(&turn, delegation.mode);
        let choices = Choices {
            mode: Some(policy.mode.into()),
            sandbox: Some(policy.sandbox),
            max_steps: None,
            ..turn.choices.clone()
        };
        let mut brief = child_brief(
            &crew,
            &turn,
            call.admitted.seq(),
            &delegation.prompt,
            choices,
        );
        {
            let mut children = crew.brief.children.lock();
            if brief.depth > MAX_DEPTH
                || children.len() >= MAX_CHILDREN && !children.contains(&brief.id)
            {
                return Err(ToolError(format!(
                    "Children go at most {MAX_DEPTH} deep and number {MAX_CHILDREN} a turn. Do this yourself."
                )));
            }
            children.insert(brief.id.clone());
        }
        // It runs beside other calls, so not even an approval may let it write.
        if policy.sandbox == SandboxLevel::ReadOnly {
            policy.approval = troupe_core::policy::Approval::Never;
            brief.ceiling = Some(Arc::new(policy));
        }
        if delegation.fork {
            let records = crew.run.log.read(&crew.brief.id, 0).await?;
            brief.seed =
                fork(&records, None, &brief.id, jiff::Timestamp::now()).unwrap_or_default();
        }
        let prompt = Envelope::new(
            MessageId::new(brief.id.as_str()),
            delegation.prompt,
            Delivery::Queue,
        );
        answer_of(
            run_child(&crew, brief, prompt, &call.cancel).await?,
            "The child",
        )
    }

    async fn search_history(&self, query: &str) -> Result<Vec<Found>, ToolError> {
        Ok(self
            .working()?
            .0
            .run
            .runtime
            .store()?
            .search(query, HISTORY_HITS)
            .await?)
    }

    async fn search_knowledge(&self, query: String) -> Result<Vec<Hit>, ToolError> {
        let (crew, turn) = self.working()?;
        retrieve(&crew, turn, query, Vec::new())
            .await
            .map_err(ToolError)
    }

    async fn show(&self, image: Image) -> Result<Output, ToolError> {
        let (crew, turn) = self.working()?;
        if turn.models[0].spec.vision {
            return Ok(Output {
                images: vec![image],
                ..String::from("The image is attached.").into()
            });
        }
        Ok(describe(&crew, &turn, image, &turn.cancel).await?.into())
    }

    async fn tools(&self) -> Vec<Arc<DynTool>> {
        let Ok((crew, turn)) = self.working() else {
            return Vec::new();
        };
        let offered = turn
            .cancel
            .run_until_cancelled(server_tools(&crew, &turn, |_| true))
            .await
            .unwrap_or_default();
        turn.tools
            .iter()
            .cloned()
            .chain(offered.into_iter().flatten().flatten())
            .collect()
    }
}
