//! Works out what a turn may do, from its mode, preset, flags and parent.

use super::context::{SessionFacts, Turn};
use crate::spec::{SessionRole, SessionSpec};
use std::sync::Arc;
use troupe_config::{Config, ConfigError};
use troupe_core::{
    event::{Choices, Preset, ScriptUse},
    policy::{Approval, Mode, ModeChoice, Policy, SandboxLevel, StepLimit, common_tools},
    session::Envelope,
    suggest::suggest,
    tool::{
        ToolKind,
        names::{CREATION, RUN_SCRIPT, TOOL_SEARCH, USE_TOOL},
    },
};
use troupe_tools::{Tool, give_up_tool};

/// The preset of a new session with these choices.
pub fn preset_for(config: &Config, choices: &Choices) -> Result<Preset, ConfigError> {
    config.preset(choices.preset.as_deref().unwrap_or(&config.settings.preset))
}

/// The mode of a session's next turn: the one chosen, else its preset's, else that of its `last` turn,
/// else the configured one. A configured `auto` stays `auto`.
pub fn mode_in_force(
    config: &Config,
    choices: &Choices,
    preset: &Preset,
    last: Option<Mode>,
) -> ModeChoice {
    if let Some(mode) = choices.mode.or(preset.mode) {
        return mode;
    }
    match (config.settings.mode, last) {
        (ModeChoice::Auto, _) => ModeChoice::Auto,
        (_, Some(last)) => last.into(),
        (configured, None) => configured,
    }
}

/// The policy of a new session with these choices, before any prompt.
pub fn policy_for(config: &Config, choices: &Choices) -> Result<Policy, ConfigError> {
    let preset = preset_for(config, choices)?;
    let mode = mode_in_force(config, choices, &preset, None).fixed();
    let policy = config.settings.modes.policy(mode.unwrap_or(Mode::Coding));
    Ok(with_choices(policy, choices, &preset))
}

/// The policy of a turn that answers `prompt`, or that goes on without one.
pub(crate) fn of_turn(
    spec: &SessionSpec,
    facts: &SessionFacts,
    config: &Config,
    prompt: Option<&Envelope>,
    runs_script: bool,
) -> Policy {
    // A script's name suggests no mode.
    let mode = mode_of_turn(facts, config, prompt.filter(|_| !runs_script));
    let last = facts.last_policy.as_deref();
    let base = match last {
        // Work that is taken up again goes on under the policy that it began with.
        Some(last) if prompt.is_none() && last.mode == mode => last.clone(),
        _ => config.settings.modes.policy(mode),
    };
    let mut policy = with_choices(base, &facts.choices, &facts.preset);
    policy.step_limit = match (spec.role, facts.choices.max_steps) {
        (SessionRole::Root, _) => StepLimit::Pause,
        (_, Some(_)) => StepLimit::Fail,
        (_, None) => StepLimit::Off,
    };
    policy.until = match prompt {
        Some(prompt) => prompt.until.clone(),
        None => last.and_then(|last| last.until.clone()),
    };
    policy.plans = prompt.map_or(last.is_some_and(|last| last.plans), |prompt| prompt.plans);
    if policy.plans {
        policy.sandbox = SandboxLevel::ReadOnly;
        policy.approval = Approval::Never;
    }
    if spec.role == SessionRole::Scheduled {
        policy.sandbox = policy.sandbox.min(SandboxLevel::WorkspaceWrite);
        policy.approval = Approval::Never;
    }
    if let Some(ceiling) = &spec.bounds.ceiling {
        policy = policy.within(ceiling);
    }
    policy.runs_script = runs_script;
    // The person has asked for it. The mode still decides what it may call.
    if runs_script {
        add_once(&mut policy.tools, RUN_SCRIPT);
    }
    for tool in &spec.additions.tools {
        add_once(&mut policy.tools, &tool.spec().name);
        add_once(&mut policy.visible_tools, &tool.spec().name);
    }
    policy
}

/// Lets a turn that must get a command to pass say that it cannot.
pub(crate) fn allow_giving_up(policy: &mut Policy, tools: &mut Vec<Arc<dyn Tool>>) {
    if policy.must_pass().is_some() && !policy.tools.is_empty() {
        let tool = give_up_tool();
        add_once(&mut policy.tools, &tool.spec().name);
        add_once(&mut policy.visible_tools, &tool.spec().name);
        tools.push(tool);
    }
}

fn mode_of_turn(facts: &SessionFacts, config: &Config, prompt: Option<&Envelope>) -> Mode {
    let last = facts.last_policy.as_ref().map(|policy| policy.mode);
    if let Some(mode) = mode_in_force(config, &facts.choices, &facts.preset, last).fixed() {
        return mode;
    }
    let suggested = prompt.and_then(|prompt| suggest(&prompt.text));
    suggested
        .or(last)
        .or(config.settings.mode.fixed())
        .unwrap_or(Mode::Coding)
}

fn with_choices(mut policy: Policy, choices: &Choices, preset: &Preset) -> Policy {
    if let Some(listed) = &preset.tools {
        policy.tools = common_tools(&policy.tools, listed);
        // A preset's own list is meant to be seen.
        for name in listed.iter().filter(|name| !name.ends_with('*')) {
            add_once(&mut policy.visible_tools, name);
        }
    }
    match preset.scripts.filter(|_| policy.allows(RUN_SCRIPT)) {
        Some(ScriptUse::CallTools) => {
            policy.visible_tools = vec![RUN_SCRIPT.into(), TOOL_SEARCH.into()]
        }
        Some(ScriptUse::DefineTools) => {
            for name in CREATION.into_iter().chain([RUN_SCRIPT, USE_TOOL]) {
                add_once(&mut policy.tools, name);
                add_once(&mut policy.visible_tools, name);
            }
        }
        None => {}
    }
    policy.sandbox = choices.sandbox.unwrap_or(policy.sandbox);
    if let Some(most) = preset.sandbox {
        policy.sandbox = policy.sandbox.min(most);
    }
    policy.approval = choices.approval.unwrap_or(policy.approval);
    if let Some(steps) = choices.max_steps {
        policy.max_steps = steps;
        policy.renewals = 0;
    }
    policy
}

fn add_once(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|known| known == name) {
        names.push(name.into());
    }
}

/// The policy of a child of `turn` in this mode, or in its parent's.
pub(crate) fn of_child(turn: &Turn, mode: Option<Mode>) -> Policy {
    let parent = &turn.policy;
    let mode = mode.unwrap_or(parent.mode);
    let mut policy = turn.environment.config.settings.modes.policy(mode);
    if mode == parent.mode {
        policy.sandbox = parent.sandbox;
    }
    policy.within(parent)
}

/// Whether a turn could change a file, with or without leave.
pub(crate) fn may_write(turn: &Turn) -> bool {
    if turn.policy.sandbox > SandboxLevel::ReadOnly {
        return true;
    }
    turn.policy.approval == Approval::Ask
        && (turn.allows_kind(ToolKind::Edit) || turn.allows_kind(ToolKind::Command))
}
