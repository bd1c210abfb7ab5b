//! What a turn begins with. It is passed to each request, call and check of that turn.

use super::models::TurnModels;
use crate::{
    budget::BudgetMeter,
    run::{Environment, Run},
    spec::SessionSpec,
};
use std::{collections::BTreeMap, sync::Arc};
use tokio_util::sync::CancellationToken;
use troupe_core::{
    event::{Choices, Event, Preset, ToolDefinition},
    ids::SessionId,
    model::{Setup, ToolStyle, Usage},
    policy::{Admitted, Policy},
    session::State,
    tool::ToolKind,
};
use troupe_tools::{
    Call, Tool, ToolContext, ToolSession,
    hooks::{Filter, FilterEvent, consult},
};

/// The rights, models and tools of one turn. Later changes to settings or plugins do not reach it.
pub(crate) struct Turn {
    pub run: Arc<Run>,
    pub spec: Arc<SessionSpec>,
    pub environment: Arc<Environment>,
    pub policy: Arc<Policy>,
    pub models: TurnModels,
    /// Every tool but those of MCP servers, allowed or not. No two share a name.
    pub tools: Vec<Arc<dyn Tool>>,
    pub filters: Vec<Arc<dyn Filter>>,
    pub tool_session: Arc<ToolSession>,
    /// The knowledge bases that it may search.
    pub bases: Vec<String>,
    /// Its budget, which its children share.
    pub meter: Arc<BudgetMeter>,
    pub guidance: super::guidance::Guidance,
    pub cancel: CancellationToken,
}

impl Turn {
    pub fn tool(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        self.tools.iter().find(|tool| tool.spec().name == name)
    }

    /// Whether its policy allows some tool of this kind.
    pub fn allows_kind(&self, kind: ToolKind) -> bool {
        let mut tools = self.tools.iter();
        tools.any(|tool| tool.traits().kind == kind && self.policy.allows(&tool.spec().name))
    }

    pub fn log(&self, event: Event) {
        self.tool_session.reporter.log(event);
    }

    /// Tells the person something, unless the run has told them already.
    pub fn warn(&self, warning: &str) {
        if self.run.is_first_warning(warning) {
            self.log(Event::notice(self.mask(warning)));
        }
    }

    /// Text with the secrets that are known so far masked.
    pub fn mask(&self, text: &str) -> String {
        self.run.secrets.known().mask(text).into_owned()
    }
}

/// A turn, with the context that its tools and filters are given.
#[derive(Clone)]
pub(crate) struct TurnContext {
    pub turn: Arc<Turn>,
    pub for_tools: Arc<ToolContext>,
}

impl TurnContext {
    /// A call of this turn's, to which nothing has been granted yet.
    pub fn call(
        &self,
        admitted: Admitted,
        page_bytes: usize,
        style: ToolStyle,
        cancel: CancellationToken,
    ) -> Call {
        Call {
            admitted,
            policy: self.turn.policy.clone(),
            granted: None,
            approved: Vec::new(),
            opened: Vec::new(),
            hosts: None,
            page_bytes,
            style,
            cancel,
        }
    }

    /// Asks the turn's filters. Gives what they add, or the first objection.
    pub async fn consult(&self, event: FilterEvent<'_>) -> Result<Vec<String>, String> {
        let turn = &self.turn;
        consult(&turn.filters, event, &turn.policy, &self.for_tools).await
    }
}

/// What preparing a turn needs of the session's state, copied so that the actor need not wait for it.
pub(crate) struct SessionFacts {
    pub preset: Preset,
    pub forked_from: Option<SessionId>,
    pub choices: Choices,
    pub bases: Vec<String>,
    pub last_policy: Option<Arc<Policy>>,
    pub last_setup: Option<Arc<Setup>>,
    pub seen_files: BTreeMap<String, String>,
    pub defined_tools: Vec<Arc<ToolDefinition>>,
    /// The text of each message in the context.
    pub context_texts: Vec<Arc<str>>,
    /// What a turn that is taken up again has used.
    pub turn_usage: Usage,
}

impl SessionFacts {
    pub fn of(state: &State) -> Self {
        let start = state.start.as_ref();
        let items = state.view.items().iter();
        Self {
            preset: start
                .and_then(|start| start.preset.clone())
                .unwrap_or_default(),
            forked_from: start.and_then(|start| start.forked_from.clone()),
            choices: state.choices.clone(),
            bases: state.bases.clone(),
            last_policy: state.policy.clone(),
            last_setup: state.view.setup().cloned(),
            seen_files: state.seen.clone(),
            defined_tools: state.defined.values().cloned().collect(),
            context_texts: items.map(|item| item.message.text().clone()).collect(),
            turn_usage: state.turn_usage(),
        }
    }
}
