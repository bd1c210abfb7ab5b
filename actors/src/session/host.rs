//! What the runtime does for the tools of one turn: children, searches, questions and images.

use super::{
    address::SessionAddress,
    children::{self, Child},
    scope::SessionScope,
    script,
};
use crate::{
    run::runs_of_project,
    spec::SessionRole,
    supervisor::messages::SessionCommand,
    turn::{Turn, TurnContext, knowledge, policy, servers},
};
use actix::Recipient;
use async_trait::async_trait;
use std::sync::Arc;
use tokio::sync::Mutex;
use troupe_config::ProjectStore;
use troupe_core::{
    approval::{Decision, PromptKind},
    event::{Choices, Digest, Hit},
    ids::MessageId,
    model::{Image, Purpose},
    policy::{Approval, Mode, SandboxLevel},
    session::{Delivery, Envelope, fork},
    store::SearchHit,
};
use troupe_task::blocking;
use troupe_tools::{
    Call, Delegation, Output, Tool, ToolContext, ToolError, TurnHost, scripts::Script,
};

const HISTORY_HITS: usize = 30;
const DESCRIBE: &str = "Describe this image for someone who cannot see it: what it shows, its layout, and all its text word for word. Say what you are unsure of.";

pub(super) struct SessionHost {
    turn: Arc<Turn>,
    /// The session's own, which its children start from.
    choices: Choices,
    supervisor: Recipient<SessionCommand>,
    address: Arc<SessionAddress>,
    /// Held while an image is described, so that two calls for one image do not both start its child.
    describing: Mutex<()>,
}

impl SessionHost {
    pub fn new(turn: Arc<Turn>, choices: Choices, scope: &SessionScope) -> Self {
        Self {
            turn,
            choices,
            supervisor: scope.supervisor.clone(),
            address: scope.address.clone(),
            describing: Mutex::default(),
        }
    }

    /// What a vision model says of an image. It is asked once: the same image names the same child.
    pub async fn describe(&self, image: Image) -> Result<String, ToolError> {
        let turn = &self.turn;
        let Some(model) = &turn.environment.config.settings.model.vision_model else {
            let advice = "the model cannot see images; set `model.vision_model` to one that can, or `model.vision = true` if it does";
            return Err(ToolError::Refused(advice.into()));
        };
        let name = format!("image{:.12}", Digest::of(image.base64.as_bytes()));
        let choices = Choices {
            mode: Some(Mode::Qa.into()),
            model: Some(model.clone()),
            ..Choices::default()
        };
        let mut spec = children::spec_of_child(turn, &name, "Describe an image", choices);
        spec.role = SessionRole::Vision;
        let child = Child {
            spec,
            history: Vec::new(),
            prompt: Envelope {
                images: vec![image],
                purpose: Some(Purpose::Vision),
                ..Envelope::new(MessageId::new(name), DESCRIBE, Delivery::Queue)
            },
        };
        let _alone = self.describing.lock().await;
        let conclusion = child.run(turn, &self.supervisor, &turn.cancel).await?;
        let description = children::answer_of(conclusion, "The vision model")?;
        Ok(format!(
            "The image, as a vision model describes it:\n{description}"
        ))
    }
}

#[async_trait]
impl TurnHost for SessionHost {
    async fn ask(&self, call: &Call, question: String, options: Vec<String>) -> Option<String> {
        let kind = PromptKind::Question { question, options };
        let approvals = &self.turn.run.approvals;
        let answer = approvals
            .ask(&self.turn.spec.id, kind, &call.cancel)
            .await?;
        if answer.decision == Decision::Deny || answer.text.trim().is_empty() {
            return Some("The user gave no answer.".into());
        }
        Some(answer.text)
    }

    fn choices(&self) -> &Choices {
        &self.choices
    }

    fn child_writes(&self, mode: Option<Mode>) -> bool {
        policy::of_child(&self.turn, mode).sandbox > SandboxLevel::ReadOnly
    }

    async fn delegate(&self, call: &Call, delegation: Delegation) -> Result<String, ToolError> {
        let turn = &self.turn;
        let mut policy = policy::of_child(turn, delegation.mode);
        let choices = Choices {
            mode: Some(policy.mode.into()),
            sandbox: Some(policy.sandbox),
            max_steps: None,
            ..self.choices.clone()
        };
        let mut spec =
            children::spec_of_child(turn, call.admitted.place(), &delegation.prompt, choices);
        children::admit(&spec)?;
        // It runs beside other calls, so not even an approval may let it write.
        if policy.sandbox == SandboxLevel::ReadOnly {
            policy.approval = Approval::Never;
            spec.bounds.ceiling = Some(Arc::new(policy));
        }
        let mut history = Vec::new();
        if delegation.fork {
            let records = turn.run.log.read(&turn.spec.id, 0).await?;
            history = fork(&records, None, &spec.id, jiff::Timestamp::now()).unwrap_or_default();
        }
        let prompt_id = MessageId::new(spec.id.as_str());
        let child = Child {
            spec,
            history,
            prompt: Envelope::new(prompt_id, delegation.prompt, Delivery::Queue),
        };
        let conclusion = child.run(turn, &self.supervisor, &call.cancel).await?;
        children::answer_of(conclusion, "The child")
    }

    fn project(&self) -> &ProjectStore {
        &self.turn.environment.config.project
    }

    async fn run_script(
        &self,
        call: &Call,
        context: &Arc<ToolContext>,
        script: Script,
    ) -> Result<Output, ToolError> {
        let context = TurnContext {
            turn: self.turn.clone(),
            for_tools: context.clone(),
        };
        script::run(context, self.address.clone(), call, script).await
    }

    async fn search_history(&self, query: &str) -> Result<Vec<SearchHit>, ToolError> {
        let store = self.turn.run.services.store()?;
        let all = store.list().await?;
        let cwd = self.turn.run.cwd.clone();
        let own = move || {
            runs_of_project(&cwd, all)
                .map(|run| run.id)
                .collect::<Vec<_>>()
        };
        Ok(store
            .search(query, HISTORY_HITS, &blocking(own).await?)
            .await?)
    }

    async fn search_knowledge(&self, query: &str) -> Result<Vec<Hit>, ToolError> {
        Ok(knowledge::retrieve(&self.turn, query, &[]).await?)
    }

    async fn show(&self, image: Image) -> Result<Output, ToolError> {
        if !self.turn.models.main.spec.vision {
            return Ok(self.describe(image).await?.into());
        }
        Ok(Output {
            text: "The image is attached.".into(),
            images: vec![image],
            ..Output::default()
        })
    }

    async fn tools(&self) -> Vec<Arc<dyn Tool>> {
        let turn = &self.turn;
        let offered = turn.cancel.run_until_cancelled(servers::all_tools(turn));
        let mut tools = turn.tools.clone();
        tools.extend(offered.await.unwrap_or_default());
        tools.extend(turn.tool_session.defined.all());
        tools
    }
}
