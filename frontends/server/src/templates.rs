//! The auto-escaped templates with their filters, all inside the binary.

use crate::{language::Language, markdown};
use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};
use minijinja::{Environment, State, Value, value::ViaDeserialize};
use serde::Deserialize;
use troupe::model::Usage;

/// Pairs the name of each file in `templates/` with its text.
macro_rules! embed {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../templates/", $name)))),*]
    };
}

pub const SOURCES: &[(&str, &str)] = embed!(
    "automations.html",
    "bare_error.html",
    "base.html",
    "card.html",
    "chat.html",
    "costs.html",
    "error.html",
    "file.html",
    "inbox.html",
    "knowledge.html",
    "main.html",
    "parts.html",
    "prompts.html",
    "repository.html",
    "request.html",
    "review.html",
    "sessions.html",
    "settings.html",
    "task.html",
    "team.html",
    "teams.html",
    "trace.html",
    "watched.html"
);

/// What is served as it is.
pub const ASSETS: &[(&str, &str)] = embed!(
    "app.js",
    "chat.js",
    "comments.js",
    "composer.js",
    "forms.js",
    "inbox.js",
    "live.js",
    "morph.js",
    "page.js",
    "style.css",
    "theme.js"
);

/// Every template, with the functions and filters that they call.
pub fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    for (name, source) in SOURCES {
        environment.add_template(name, source)?;
    }
    environment.add_function("t", |state: &State, english: String| {
        language_of(state).translate(&english)
    });
    // For a text whose further lines are a model's or a command's.
    environment.add_function("t_first", |state: &State, english: &str| {
        let (first, rest) = english.split_at(english.find('\n').unwrap_or(english.len()));
        language_of(state).translate(first) + rest
    });
    environment.add_filter("markdown", |text: &str| {
        Value::from_safe_string(markdown::to_html(text))
    });
    environment.add_filter("inert", |text: &str| troupe_views::inert(text).into_owned());
    environment.add_filter("usage", |state: &State, usage: ViaDeserialize<Usage>| {
        language_of(state).translate(&troupe_views::describe_usage(&usage))
    });
    environment.add_filter("query", percent_encode);
    environment.add_filter("when", local_time);
    Ok(environment)
}

fn language_of(state: &State) -> Language {
    let named = state
        .lookup("lang")
        .and_then(|name| Language::deserialize(name).ok());
    named.unwrap_or(Language::English)
}

fn percent_encode(text: &str) -> String {
    text.bytes()
        .map(|byte| format!("%{byte:02X}"))
        .collect::<String>()
}

/// A timestamp in the zone that is named, or else in this machine's. Any other text is left as it is.
fn local_time(text: &str, zone: Option<&str>) -> String {
    let Ok(time) = text.parse::<Timestamp>() else {
        return text.to_owned();
    };
    let zone = zone.and_then(|zone| TimeZone::get(zone).ok());
    let zone = zone.unwrap_or_else(TimeZone::system);
    let is_this_year = zone.to_datetime(time).year() == zone.to_datetime(Timestamp::now()).year();
    let format = if is_this_year {
        "%m-%d %H:%M %Z"
    } else {
        "%Y-%m-%d %H:%M %Z"
    };
    time.to_zoned_datetime(zone).strftime(format).to_string()
}
