//! `schedule`: the agent proposes an automation, and the person accepts it or not.

use super::{
    AutomationChange, AutomationRule, AutomationTask, ScheduleKind, new_rule, usual_tokens,
};
use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use std::sync::Arc;
use troupe_actors::automation::AutomationStore;
use troupe_config::{Config, Dirs};
use troupe_core::{
    approval::{Ask, Need},
    event::Choices,
    policy::{Mode, SandboxLevel},
    tool::{ToolKind, ToolSpec, ToolTraits},
};
use troupe_task::blocking;
use troupe_tools::{Call, Output, Tool, ToolContext, ToolError};

struct ScheduleTool {
    spec: ToolSpec,
    dirs: Dirs,
}

pub(crate) fn schedule_tool(dirs: &Dirs) -> Arc<dyn Tool> {
    let description =
        "Propose an automation: a prompt that runs in this folder later, or on a schedule.";
    Arc::new(ScheduleTool {
        spec: ToolSpec::new::<Arguments>("schedule", description),
        dirs: dirs.clone(),
    })
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    name: String,
    /// The whole task, for an agent that has not seen this conversation
    prompt: String,
    /// at, every, daily, weekly or cron
    kind: String,
    /// Such as 2027-03-01T09:00, 15m, 09:30, mon,09:30 or 0 3 * * 1-5
    when: String,
    /// An IANA time zone, if not the user's
    zone: Option<String>,
    /// research, if it need change nothing
    mode: Option<Mode>,
}

async fn proposed(
    call: &Call,
    context: &ToolContext,
    dirs: &Dirs,
) -> Result<AutomationRule, ToolError> {
    let Arguments {
        name,
        prompt,
        kind,
        when,
        zone,
        mode,
    } = call.arguments()?;
    let layout = context.sandbox().layout();
    if layout.private || prompt.trim().is_empty() {
        return Err(ToolError::Refused(
            "it needs a prompt, and a task in a private copy cannot propose one".into(),
        ));
    }
    let kind: ScheduleKind = kind
        .parse()
        .map_err(|fault| ToolError::Refused(format!("`kind`: {fault}")))?;
    // It gets no more than the session that proposes it has.
    let choices = Choices {
        mode: Some(
            mode.unwrap_or(call.policy.mode)
                .min(call.policy.mode)
                .into(),
        ),
        sandbox: Some(call.policy.sandbox.min(SandboxLevel::WorkspaceWrite)),
        approval: None,
        ..context.host.choices().clone()
    };
    let task = AutomationTask::Prompt(context.secrets().known().mask(&prompt).into_owned());
    let config = {
        let dirs = dirs.clone();
        let folder = layout.workspace.clone();
        let choices = choices.clone();
        blocking(move || Config::load(&dirs, &folder, &choices)).await??
    };
    let change = AutomationChange {
        zone,
        tokens: Some(usual_tokens(&config)),
        ..AutomationChange::default()
    };
    Ok(new_rule(
        &name,
        &layout.workspace,
        (kind, when),
        task,
        choices,
        change,
    )?)
}

#[async_trait]
impl Tool for ScheduleTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(
            ToolKind::Other,
            "automation cron daily weekly every recurring remind later 定时 每天 每周 提醒 自动",
        )
    }

    async fn review(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Vec<Ask>, ToolError> {
        let rule = proposed(call, context, &self.dirs).await?;
        let next = rule
            .upcoming(Timestamp::now())
            .next()
            .map(|time| time.to_zoned_datetime(rule.time_zone()));
        let next = next
            .map(|time| time.strftime("%F %R").to_string())
            .unwrap_or_default();
        let mode = rule
            .choices
            .mode
            .map(|mode| mode.to_string())
            .unwrap_or_default();
        let prompt = call.admitted.arguments()["prompt"]
            .as_str()
            .unwrap_or_default();
        let subject = format!(
            "{} ({}), first at {next}\nIn {}, in {mode} mode, with up to {} tokens each time:\n{prompt}",
            rule.schedule,
            rule.zone,
            rule.cwd.display(),
            rule.tokens
        );
        Ok(vec![Ask {
            need: Need::Save,
            reason: format!("to add the automation `{}`", rule.name),
            subject,
            rules: Vec::new(),
        }])
    }

    async fn run(&self, call: &Call, context: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let rule = proposed(call, context, &self.dirs).await?;
        let store = AutomationStore::new(&self.dirs.data);
        blocking(move || store.add(&rule)).await??;
        Ok(String::from("Saved. Tell the user that it fires only while `troupe serve` runs, and that `troupe auto` changes it.").into())
    }
}
