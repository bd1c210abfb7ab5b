//! The workbench's pages: auto-escaped templates, in English and Chinese, all inside the binary.

use super::{Request, Server, content, gate::cookie, json, markdown, not_found};
use crate::views::{self, approval, automation};
use anyhow::Result;
use minijinja::{Environment, State, Value, context};
use std::{collections::HashMap, sync::Arc};
use troupe_core::{
    approval::{Prompt, PromptKind},
    event::RunKind,
    model::Usage,
};
use warp::{Reply, http::StatusCode, reply::Response};

const SIDEBAR_RUNS: usize = 60;

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("templates/", $name)))),*] };
}

pub fn templates() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    let pages = templates!(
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
    pages
        .into_iter()
        .try_for_each(|(name, source)| environment.add_template(name, source))?;
    let chinese: HashMap<String, String> = toml::from_str(include_str!("templates/zh.toml"))?;
    environment.add_function("t", move |state: &State, english: String| {
        chinese
            .get(&english)
            .filter(|_| {
                state
                    .lookup("lang")
                    .is_some_and(|lang| lang.as_str() == Some("zh"))
            })
            .cloned()
            .unwrap_or(english)
    });
    environment.add_filter("markdown", |text: &str| {
        Value::from_safe_string(markdown::to_html(text))
    });
    environment.add_filter("inert", |text: &str| views::inert(text).into_owned());
    environment.add_filter("usage", |usage: minijinja::value::ViaDeserialize<Usage>| {
        views::describe_usage(&usage)
    });
    environment.add_filter("query", |text: &str| {
        text.bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect::<String>()
    });
    environment.add_filter("when", |time: &str| {
        time.parse::<jiff::Timestamp>().map_or(time.into(), |time| {
            time.to_zoned_datetime(jiff::tz::TimeZone::system())
                .strftime("%m-%d %H:%M")
                .to_string()
        })
    });
    Ok(environment)
}

pub fn language(request: &Request) -> &'static str {
    if cookie(request, "troupe_lang")
        .or(request.header("accept-language"))
        .is_some_and(|wanted| wanted.starts_with("zh"))
    {
        "zh"
    } else {
        "en"
    }
}

impl Server {
    pub(super) async fn page(
        self: &Arc<Self>,
        path: &[&str],
        request: &Request,
    ) -> Result<Response> {
        let asked = |name: &str| request.query.get(name).map_or("", String::as_str);
        let (template, view) = match path {
            ["app.js"] => return content("text/javascript", include_str!("templates/app.js")),
            ["style.css"] => return content("text/css", include_str!("templates/style.css")),
            ["s", id, "stream"] => return Ok(self.chat_stream(self.session(id).await?, request)),
            ["suggest"] => return json(&troupe_core::suggest::suggest(asked("text"))),
            ["prompts"] => {
                return self.render(
                    "prompts.html",
                    context! { prompts => self.prompt_cards().await? },
                    request,
                );
            }
            [] if let Some(run) = &self.only => ("team.html", self.team(&run.root()).await),
            ["s", id] => match self.session(id).await? {
                id if id.is_root()
                    && self
                        .app
                        .store
                        .info(&id.run())
                        .is_some_and(|info| info.kind == RunKind::Team) =>
                {
                    ("team.html", self.team(&id).await)
                }
                id => ("chat.html", self.chat(Some(id), request).await),
            },
            ["s", id, "trace"] => (
                "trace.html",
                self.trace(self.session(id).await?, asked("page").parse().ok())
                    .await,
            ),
            ["s", id, "request", number] => (
                "request.html",
                self.request(
                    self.session(id).await?,
                    number.parse().map_err(|_| not_found())?,
                )
                .await,
            ),
            _ if self.only.is_some() => return Err(not_found()),
            [] => ("chat.html", self.chat(None, request).await),
            ["repository"] => ("repository.html", self.repository().await),
            ["repository", "file"] => ("file.html", self.file(asked("path")).await),
            ["teams"] => (
                "teams.html",
                self.status().await.map(|status| context! { status }),
            ),
            ["automations"] => ("automations.html", self.automations()),
            ["knowledge"] => (
                "knowledge.html",
                self.knowledge(asked("base"), asked("query")).await,
            ),
            ["settings"] => ("settings.html", self.settings().await),
            _ => return Err(not_found()),
        };
        let status = view.as_ref().err().map_or(StatusCode::OK, super::status_of);
        let (template, view) = view.map_or_else(
            |error| ("error.html", context! { error => format!("{error:#}") }),
            |view| (template, view),
        );
        let (search, mut runs) = (asked("q"), self.runs().await?);
        let hits = if self.only.is_none() {
            self.app.runtime.store()?.search(search, 2000).await?
        } else {
            Vec::new()
        };
        let teams: Vec<_> = runs
            .iter()
            .filter(|run| run.kind == RunKind::Team)
            .take(SIDEBAR_RUNS)
            .cloned()
            .collect();
        runs.retain(|run| {
            search.trim().is_empty() || hits.iter().any(|hit| hit.session.run() == run.id)
        });
        let listed = runs.iter().take(SIDEBAR_RUNS).map(
            |run| context! { run, hit => hits.iter().find(|hit| hit.session.run() == run.id) },
        );
        let frame = context! { runs => listed.collect::<Vec<_>>(), teams, search, section => path.first(), read_only => self.only.is_some(), ..view };
        Ok(
            warp::reply::with_status(self.render(template, frame, request)?, status)
                .into_response(),
        )
    }

    fn render(&self, template: &str, view: Value, request: &Request) -> Result<Response> {
        content(
            "text/html; charset=utf-8",
            self.templates
                .get_template(template)?
                .render(context! { lang => language(request), ..view })?,
        )
    }

    async fn prompt_cards(&self) -> Result<Vec<Value>> {
        let card = |prompt: Prompt| match &prompt.kind {
            PromptKind::Approval { ask, .. } => {
                context! { prompt, allows => approval::describe_need(ask), rules => ask.can_be_remembered().then(|| approval::describe_rules(ask)) }
            }
            _ => context! { prompt },
        };
        Ok(self.prompts().await?.into_iter().map(card).collect())
    }

    fn automations(&self) -> Result<Value> {
        let book = self.app.automations();
        let row = |rule: troupe_actors::automation::Rule| {
            let firings: Vec<_> = book
                .firings(&rule.name)
                .unwrap_or_default()
                .into_iter()
                .rev()
                .take(8)
                .collect();
            context! { schedule => rule.schedule.to_string(), next => automation::describe_next(&rule), job => automation::describe_job(&rule), missed => automation::describe_missed(&rule), firings, rule }
        };
        let (rules, faults) = book.survey();
        Ok(
            context! { rules => rules.into_iter().map(row).collect::<Vec<_>>(), faults, cwd => self.cwd },
        )
    }

    async fn knowledge(&self, base: &str, query: &str) -> Result<Value> {
        let (bases, faults) = self.app.bases()?;
        let hits = if query.is_empty() {
            Vec::new()
        } else {
            self.app.search_base(base, query, 8).await?
        };
        Ok(context! { bases, faults, base, query, hits })
    }

    async fn settings(&self) -> Result<Value> {
        let (config, masker) = (
            self.app.config(&self.cwd, &self.choices).await?,
            self.app.masker(&self.cwd).await?,
        );
        let values = config.origins().into_iter().map(|origin| context! { key => origin.key, value => masker.mask(&origin.value.to_string()), source => origin.source });
        let presets: Vec<_> = config
            .settings
            .presets
            .keys()
            .filter_map(|name| config.preset(name).ok())
            .collect();
        let plugins = [
            self.app.runtime.registry.loaded(),
            troupe_actors::configured_plugins(&config, &self.cwd),
        ]
        .concat();
        Ok(
            context! { values => values.collect::<Vec<_>>(), presets, plugins, warnings => config.warnings, file => self.app.dirs.settings_file() },
        )
    }
}
