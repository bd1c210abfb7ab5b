//! The auto-escaped templates with their filters, in English and Chinese, all inside the binary.

use crate::{http::Request, markdown};
use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};
use minijinja::{Environment, State, Value, value::ViaDeserialize};
use std::collections::HashMap;
use troupe::model::Usage;

/// Pairs the name of each file in `templates/` with its text.
macro_rules! embed {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../templates/", $name)))),*]
    };
}

/// Every template, with the functions and filters that they call.
pub fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    let templates = embed!(
        "base.html",
        "parts.html",
        "card.html",
        "prompts.html",
        "chat.html",
        "trace.html",
        "request.html",
        "repository.html",
        "file.html",
        "teams.html",
        "team.html",
        "automations.html",
        "knowledge.html",
        "settings.html",
        "error.html"
    );
    for (name, source) in templates {
        environment.add_template(name, source)?;
    }
    let chinese: HashMap<String, String> = toml::from_str(include_str!("../templates/zh.toml"))?;
    environment.add_function("t", move |state: &State, english: String| {
        translate(&chinese, state, english)
    });
    environment.add_filter("markdown", |text: &str| {
        Value::from_safe_string(markdown::to_html(text))
    });
    environment.add_filter("inert", |text: &str| troupe_views::inert(text).into_owned());
    environment.add_filter("usage", |usage: ViaDeserialize<Usage>| {
        troupe_views::describe_usage(&usage)
    });
    environment.add_filter("query", percent_encode);
    environment.add_filter("when", local_time);
    Ok(environment)
}

/// The language to answer in: the one chosen on the page, or else the browser's.
pub fn language(request: &Request) -> &'static str {
    let wanted = request
        .cookie("troupe_lang")
        .or(request.header("accept-language"));
    if wanted.is_some_and(|wanted| wanted.starts_with("zh")) {
        "zh"
    } else {
        "en"
    }
}

/// A text in the language that the template's `lang` names. One with no translation stays English.
fn translate(chinese: &HashMap<String, String>, state: &State, english: String) -> String {
    if let Some(translation) = chinese.get(&english)
        && let Some(lang) = state.lookup("lang")
        && lang.as_str() == Some("zh")
    {
        return translation.clone();
    }
    english
}

fn percent_encode(text: &str) -> String {
    text.bytes()
        .map(|byte| format!("%{byte:02X}"))
        .collect::<String>()
}

/// A timestamp in this machine's zone. Any other text is left as it is.
fn local_time(text: &str) -> String {
    let Ok(time) = text.parse::<Timestamp>() else {
        return text.to_owned();
    };
    let local = time.to_zoned_datetime(TimeZone::system());
    local.strftime("%m-%d %H:%M").to_string()
}
