//! The tools of the preset `creator`: an agent lists, defines, saves and removes tools.

use super::{declarations, defined, files::to_file};
use crate::{Call, Output, Tool, ToolContext, ToolError, refuse};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{path::PathBuf, sync::Arc};
use troupe_core::{
    approval::{Ask, Need},
    calls,
    event::{Event, ToolDefinition, ToolRemoved},
    tool::{Access, ToolKind, ToolSpec, names::DEFINE_TOOL},
};
use troupe_task::blocking;

const MAX_DEFINED: usize = 100;

pub(super) fn tools() -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(ListTools(ToolSpec::new::<Wanted>(
            "list_tools",
            "List the tools that a script can call, or show the code of one of yours.",
        ))),
        Arc::new(DefineTool(ToolSpec::new::<ToolDefinition>(
            DEFINE_TOOL,
            "Write a tool for this session, or replace one of yours. Call it with use_tool, or from a script.",
        ))),
        Arc::new(SaveTool(ToolSpec::new::<Named>(
            "save_tool",
            "Propose to keep one of your tools in the project.",
        ))),
        Arc::new(RemoveTool(ToolSpec::new::<Named>(
            "remove_tool",
            "Remove one of your tools, and its file if it was saved.",
        ))),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    name: String,
}

fn not_defined(name: &str) -> ToolError {
    ToolError::Refused(format!("`{name}` is not a tool of yours"))
}

struct ListTools(ToolSpec);

#[async_trait]
impl Tool for ListTools {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Wanted { name } = call.arguments()?;
        let name = name.filter(|name| !name.is_empty());
        if let Some(own) = name
            .as_ref()
            .and_then(|name| context.session.defined.definition(name))
        {
            return Ok(serde_json::to_string_pretty(&own)?.into());
        }
        let mut tools = context.host.tools().await;
        tools.retain(|tool| call.may_list(&**tool));
        if let Some(name) = name {
            tools.retain(|tool| tool.spec().name == name);
            if tools.is_empty() {
                return refuse(format!("there is no tool `{name}`"));
            }
        }
        Ok(declarations(tools.iter().map(|tool| tool.spec())).into())
    }
}

struct DefineTool(ToolSpec);

#[async_trait]
impl Tool for DefineTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Resumable
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let tool: ToolDefinition = call.arguments()?;
        defined::check(&tool).map_err(ToolError::Refused)?;
        let name = tool.name.clone();
        let all = context.host.tools().await;
        let (own, others): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|other| other.traits().kind == ToolKind::Defined);
        let others: Vec<ToolSpec> = others.iter().map(|other| other.spec().clone()).collect();
        if let Some(other) = calls::resolve(&name, &others) {
            return refuse(format!(
                "`{name}` stands for the tool `{}`; choose another name",
                other.name
            ));
        }
        if own.len() >= MAX_DEFINED && context.session.defined.get(&name).is_none() {
            return refuse(format!(
                "a session takes up to {MAX_DEFINED} tools of its own; remove one"
            ));
        }
        if let Some(fault) = troupe_script::syntax_fault(&tool.code).await? {
            return refuse(fault);
        }
        let tool = Arc::new(tool);
        context.log(Event::Defined(tool.clone()));
        let has_replaced = context.session.defined.insert(tool);
        let done = if has_replaced { "Replaced" } else { "Defined" };
        Ok(format!("{done} `{name}`.").into())
    }
}

/// The file of the tool that a call names.
fn file_of(call: &Call, context: &ToolContext) -> Result<(String, PathBuf), ToolError> {
    let Named { name } = call.arguments()?;
    if !defined::is_valid_name(&name) {
        return Err(not_defined(&name));
    }
    let file = context.host.project().tool_file(&name);
    Ok((name, file))
}

fn ask_to_change(reason: String, subject: String, context: &ToolContext) -> Result<Ask, ToolError> {
    if context.sandbox().layout().private {
        return refuse("a task in a private copy cannot change the project's tools");
    }
    Ok(Ask {
        need: Need::Save,
        reason,
        subject,
        rules: Vec::new(),
    })
}

struct SaveTool(ToolSpec);

impl SaveTool {
    /// The tool's name, and the request to save it, whose subject is the text of its file.
    async fn proposal(call: &Call, context: &ToolContext) -> Result<(String, Ask), ToolError> {
        let (name, file) = file_of(call, context)?;
        let tool = context
            .session
            .defined
            .definition(&name)
            .ok_or_else(|| not_defined(&name))?;
        let verb = if tokio::fs::try_exists(&file).await? {
            "replace"
        } else {
            "write"
        };
        let reason = format!("to {verb} {}", file.display());
        let ask = ask_to_change(reason, to_file(&tool)?, context)?;
        Ok((name, ask))
    }
}

#[async_trait]
impl Tool for SaveTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        let (_, ask) = Self::proposal(call, context).await?;
        Ok(vec![ask])
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let (name, ask) = Self::proposal(call, context).await?;
        if !call.approved.contains(&ask) {
            return refuse(
                "the tool or its file has changed since the user was asked; propose it again",
            );
        }
        let project = context.host.project().clone();
        blocking(move || project.save_tool(&name, &ask.subject)).await??;
        Ok(String::from(
            "Saved. Tell the user that other sessions have it once they run `troupe trust`.",
        )
        .into())
    }
}

struct RemoveTool(ToolSpec);

#[async_trait]
impl Tool for RemoveTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        let (name, file) = file_of(call, context)?;
        if !tokio::fs::try_exists(&file).await? {
            return Ok(Vec::new());
        }
        let reason = format!("to remove the saved tool `{name}`");
        Ok(vec![ask_to_change(
            reason,
            format!("Delete {}", file.display()),
            context,
        )?])
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Named { name } = call.arguments()?;
        let was_saved = !call.approved.is_empty();
        if was_saved {
            let project = context.host.project().clone();
            let name = name.clone();
            blocking(move || project.remove_tool(&name)).await??;
        }
        if !context.session.defined.remove(&name) && !was_saved {
            return Err(not_defined(&name));
        }
        let text = format!("Removed `{name}`.");
        context.log(Event::Removed(ToolRemoved { name }));
        Ok(text.into())
    }
}
