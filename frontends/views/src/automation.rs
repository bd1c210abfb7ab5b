//! An automation's rule, in words.

use jiff::Timestamp;
use troupe::automations::{AutomationRule, AutomationTask, MissedFirings};

/// A time in the rule's own zone, with its offset.
pub fn local_time(rule: &AutomationRule, time: Timestamp) -> String {
    time.display_with_offset(rule.time_zone().to_offset(time))
        .to_string()
}

/// What the rule runs: its prompt, its script or its team file.
pub fn describe_job(rule: &AutomationRule) -> String {
    match &rule.task {
        AutomationTask::Prompt(prompt) => prompt.clone(),
        AutomationTask::Script(file) => format!("script {}", file.display()),
        AutomationTask::Team(file) => format!("team {}", file.display()),
    }
}

/// What the rule does about a firing that was missed.
pub fn describe_missed(rule: &AutomationRule) -> String {
    match rule.missed {
        MissedFirings::CatchUp => format!(
            "missed: caught up within {} min",
            rule.grace.as_secs().div_ceil(60)
        ),
        MissedFirings::Skip => "missed: skipped".into(),
    }
}

/// When the rule is next due, or why it is not.
pub fn describe_next(rule: &AutomationRule) -> String {
    if rule.paused {
        return "paused".into();
    }
    match rule.upcoming(Timestamp::now()).next() {
        Some(time) => local_time(rule, time),
        None => "over".into(),
    }
}
