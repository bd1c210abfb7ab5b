//! An automation's rule, in words.

use jiff::Timestamp;
use troupe_actors::automation::{Job, Missed, Rule};

pub fn local_time(rule: &Rule, time: Timestamp) -> String {
    time.display_with_offset(rule.time_zone().to_offset(time))
        .to_string()
}

pub fn describe_job(rule: &Rule) -> String {
    match &rule.job {
        Job::Prompt(prompt) => prompt.clone(),
        Job::Team(file) => format!("team {}", file.display()),
    }
}

pub fn describe_missed(rule: &Rule) -> String {
    match rule.missed {
        Missed::CatchUp => format!(
            "missed: caught up within {} min",
            rule.grace.as_secs().div_ceil(60)
        ),
        Missed::Skip => "missed: skipped".into(),
    }
}

pub fn describe_next(rule: &Rule) -> String {
    if rule.paused {
        "paused".into()
    } else {
        rule.upcoming(Timestamp::now())
            .next()
            .map_or("over".into(), |time| local_time(rule, time))
    }
}
