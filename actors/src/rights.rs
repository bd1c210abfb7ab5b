//! Works out what a turn may do, from its mode, preset, flags and parent.

use crate::prepare::Known;
use crate::{Brief, Part};
use troupe_config::{Config, ConfigError};
use troupe_core::{
    event::{Choices, Preset},
    policy::{
        Approval, FILE_WRITERS, Mode, ModeChoice, Policy, SandboxLevel, StepLimit, common_tools,
    },
    session::Envelope,
    suggest::suggest,
};

/// Whether a turn under this policy could change a file, with or without leave.
pub(crate) fn may_write(policy: &Policy) -> bool {
    policy.sandbox > SandboxLevel::ReadOnly
        || policy.approval == Approval::Ask
            && FILE_WRITERS
                .iter()
                .chain(&["shell"])
                .any(|tool| policy.allows(tool))
}

/// The policy of a session with these choices, when it starts afresh.
pub fn policy_for(config: &Config, choices: &Choices) -> Result<Policy, ConfigError> {
    let preset = config.preset(choices.preset.as_deref().unwrap_or(&config.settings.preset))?;
    let mode = choices
        .mode
        .or(preset.mode)
        .unwrap_or(config.settings.mode)
        .fixed()
        .unwrap_or(Mode::Coding);
    Ok(chosen(config.settings.modes.policy(mode), choices, &preset))
}

fn chosen(mut policy: Policy, choices: &Choices, preset: &Preset) -> Policy {
    policy.tools = preset
        .tools
        .as_ref()
        .map_or(policy.tools.clone(), |allowed| {
            common_tools(&policy.tools, allowed)
        });
    // A preset's own list is meant to be seen.
    policy.visible_tools.extend(
        preset
            .tools
            .iter()
            .flatten()
            .filter(|name| !name.ends_with('*') && !policy.visible_tools.contains(name))
            .cloned()
            .collect::<Vec<_>>(),
    );
    policy.sandbox = choices
        .sandbox
        .unwrap_or(policy.sandbox)
        .min(preset.sandbox.unwrap_or(SandboxLevel::FullAccess));
    policy.approval = choices.approval.unwrap_or(policy.approval);
    if let Some(steps) = choices.max_steps {
        policy.max_steps = steps;
        policy.renewals = 0;
    }
    policy
}

pub(crate) fn policy(
    brief: &Brief,
    known: &Known,
    config: &Config,
    preset: &Preset,
    prompt: Option<&Envelope>,
) -> Policy {
    let (last, default) = (
        known.policy.as_ref().map(|policy| policy.mode),
        config.settings.mode,
    );
    let wish = known
        .choices
        .mode
        .or(preset.mode)
        .or((default == ModeChoice::Auto).then_some(default));
    let suggested = prompt
        .filter(|_| wish == Some(ModeChoice::Auto))
        .and_then(|prompt| suggest(&prompt.text));
    let mode = wish
        .and_then(ModeChoice::fixed)
        .or(suggested)
        .or(last)
        .or(default.fixed())
        .unwrap_or(Mode::Coding);
    // Work that is taken up again goes on under the policy that it began with.
    let saved = known
        .policy
        .as_deref()
        .filter(|saved| prompt.is_none() && saved.mode == mode)
        .cloned();
    let mut policy = chosen(
        saved.unwrap_or_else(|| config.settings.modes.policy(mode)),
        &known.choices,
        preset,
    );
    policy.step_limit = match (brief.part, known.choices.max_steps) {
        (Part::Root, _) => StepLimit::Pause,
        (_, Some(_)) => StepLimit::Fail,
        (_, None) => StepLimit::Off,
    };
    policy.until = match prompt {
        Some(prompt) => prompt.until.clone(),
        None => known.policy.as_ref().and_then(|last| last.until.clone()),
    };
    if brief.part == Part::Scheduled {
        (policy.sandbox, policy.approval) = (
            policy.sandbox.min(SandboxLevel::WorkspaceWrite),
            Approval::Never,
        );
    }
    policy = brief
        .ceiling
        .iter()
        .fold(policy, |policy, ceiling| policy.within(ceiling));
    for name in brief.tools.iter().map(|tool| &tool.spec().name) {
        [&mut policy.tools, &mut policy.visible_tools]
            .into_iter()
            .filter(|list| !list.contains(name))
            .for_each(|list| list.push(name.clone()));
    }
    policy
}
