//! The workbench's addresses: which page each names, and the frame that is drawn around it.

use crate::{
    Server,
    http::{Request, content, json, not_found, status_of},
    templates::language,
};
use anyhow::Result;
use minijinja::{Value, context};
use std::sync::Arc;
use troupe::{
    approval::{Prompt, PromptKind},
    event::RunKind,
    store::{RunInfo, SearchHit},
    task::OrTrace,
};
use troupe_views::{approval, automation};
use warp::{Reply, http::StatusCode, reply::Response};

const SIDEBAR_RUNS: usize = 60;
const SEARCH_HITS: usize = 2000;
const SHOWN_FIRINGS: usize = 8;
const SHOWN_PASSAGES: usize = 8;

/// A template, and the values to fill it with.
struct Page {
    template: &'static str,
    /// An error here is drawn inside the frame, in place of the template.
    view: Result<Value>,
}

impl Page {
    fn new(template: &'static str, view: Result<Value>) -> Self {
        Self { template, view }
    }
}

impl Server {
    /// Answers a GET that is not for the API.
    pub(super) async fn workbench(
        self: &Arc<Self>,
        path: &[&str],
        request: &Request,
    ) -> Result<Response> {
        match path {
            ["app.js"] => content("text/javascript", include_str!("../templates/app.js")),
            ["style.css"] => content("text/css", include_str!("../templates/style.css")),
            ["s", id, "stream"] => Ok(self.chat_stream(self.session(id).await?, request)),
            ["suggest"] => json(&troupe::suggest(request.param("text"))),
            ["prompts"] => {
                let view = self.prompts_view().await?;
                self.render("prompts.html", view, request)
            }
            _ => {
                let page = self.page(path, request).await?;
                self.render_in_frame(page, path, request).await
            }
        }
    }

    async fn page(&self, path: &[&str], request: &Request) -> Result<Page> {
        if let ["s", id, rest @ ..] = path {
            return self.session_page(id, rest, request).await;
        }
        if let Some(run) = &self.only {
            if !path.is_empty() {
                return Err(not_found());
            }
            return Ok(Page::new("team.html", self.team_view(&run.root()).await));
        }
        Ok(match path {
            [] => Page::new("chat.html", self.chat_view(None, request).await),
            ["repository"] => Page::new("repository.html", self.repository_view().await),
            ["repository", "file"] => {
                Page::new("file.html", self.file_view(request.param("path")).await)
            }
            ["teams"] => Page::new("teams.html", self.teams_view().await),
            ["automations"] => Page::new("automations.html", self.automations_view().await),
            ["knowledge"] => Page::new("knowledge.html", self.knowledge_view(request).await),
            ["settings"] => Page::new("settings.html", self.settings_view().await),
            _ => return Err(not_found()),
        })
    }

    /// The page at `/s/ID/PATH`. Its session may be a team's.
    async fn session_page(&self, id: &str, path: &[&str], request: &Request) -> Result<Page> {
        match path {
            [] => {
                let session = self.session(id).await?;
                // A script's agents are a team inside a session's run.
                let is_team = if session.is_root() {
                    self.troupe.is_team(&session).await?
                } else {
                    troupe::event::is_team(&self.troupe.records(&session).await?)
                };
                if is_team {
                    return Ok(Page::new("team.html", self.team_view(&session).await));
                }
                let view = self.chat_view(Some(session), request).await;
                Ok(Page::new("chat.html", view))
            }
            ["trace"] => {
                let session = self.session(id).await?;
                let page = request.param("page").parse().ok();
                let view = self.trace_view(session, page).await;
                Ok(Page::new("trace.html", view))
            }
            ["request", number] => {
                let session = self.session(id).await?;
                let number = number.parse().map_err(|_| not_found())?;
                let view = self.request_view(session, number).await;
                Ok(Page::new("request.html", view))
            }
            _ => Err(not_found()),
        }
    }

    /// Draws a page with the navigation and the list of sessions around it.
    async fn render_in_frame(
        &self,
        page: Page,
        path: &[&str],
        request: &Request,
    ) -> Result<Response> {
        let (status, template, view) = match page.view {
            Ok(view) => (StatusCode::OK, page.template, view),
            Err(error) => {
                let view = context! { error => format!("{error:#}") };
                (status_of(&error), "error.html", view)
            }
        };
        let search = request.param("q");
        let runs = self.runs().await?;
        let hits = if self.only.is_some() {
            Vec::new()
        } else {
            self.troupe.search(search, SEARCH_HITS).await?
        };
        let teams: Vec<_> = runs
            .iter()
            .filter(|run| run.kind == RunKind::Team)
            .take(SIDEBAR_RUNS)
            .collect();
        let frame = context! {
            runs => sidebar_entries(&runs, search, &hits),
            teams,
            search,
            section => path.first(),
            read_only => self.only.is_some(),
            ..view
        };
        let response = self.render(template, frame, request)?;
        Ok(warp::reply::with_status(response, status).into_response())
    }

    fn render(&self, template: &str, view: Value, request: &Request) -> Result<Response> {
        let template = self.templates.get_template(template)?;
        let html = template.render(context! { lang => language(request), ..view })?;
        content("text/html; charset=utf-8", html)
    }

    async fn prompts_view(&self) -> Result<Value> {
        let waiting = self.prompts().await?;
        let prompts: Vec<_> = waiting.iter().map(prompt_card).collect();
        Ok(context! { prompts })
    }

    async fn teams_view(&self) -> Result<Value> {
        let status = self.overview().await?;
        Ok(context! { status })
    }

    async fn automations_view(&self) -> Result<Value> {
        let automations = self.troupe.automations();
        let list = automations.list().await?;
        let mut rules = Vec::new();
        for rule in list.rules {
            // A history that cannot be read is among the faults.
            let firings = automations.firings(&rule.name).await.unwrap_or_default();
            rules.push(context! {
                schedule => rule.schedule.to_string(),
                next => automation::describe_next(&rule),
                job => automation::describe_job(&rule),
                missed => automation::describe_missed(&rule),
                firings => firings.iter().rev().take(SHOWN_FIRINGS).collect::<Vec<_>>(),
                rule,
            });
        }
        Ok(context! { rules, faults => list.faults, cwd => self.cwd })
    }

    async fn knowledge_view(&self, request: &Request) -> Result<Value> {
        let base = request.param("base");
        let query = request.param("query");
        let list = self.troupe.knowledge_bases().await?;
        let hits = if query.is_empty() {
            Vec::new()
        } else {
            self.troupe
                .search_knowledge(base, query, SHOWN_PASSAGES)
                .await?
        };
        Ok(context! { bases => list.bases, faults => list.faults, base, query, hits })
    }

    async fn settings_view(&self) -> Result<Value> {
        let project = self.project().await?;
        let config = project.config();
        let masker = self.troupe.masker(&self.cwd).await?;
        let plugins = project.plugins().await?;
        let mut values = Vec::new();
        for origin in config.origins() {
            values.push(context! {
                key => origin.key,
                value => masker.mask(&origin.value.to_string()),
                source => origin.source,
            });
        }
        let presets: Vec<_> = config
            .settings
            .presets
            .keys()
            .filter_map(|name| config.preset(name).or_trace("reading a preset"))
            .collect();
        Ok(context! {
            values,
            presets,
            plugins,
            warnings => config.warnings,
            file => self.troupe.dirs().settings_file(),
        })
    }
}

/// The latest runs, each with its first hit. A search leaves out those that have none.
fn sidebar_entries(runs: &[RunInfo], search: &str, hits: &[SearchHit]) -> Vec<Value> {
    let is_searching = !search.trim().is_empty();
    let mut entries = Vec::new();
    for run in runs {
        let hit = hits.iter().find(|hit| hit.session.run() == run.id);
        if is_searching && hit.is_none() {
            continue;
        }
        entries.push(context! { run, hit });
        if entries.len() == SIDEBAR_RUNS {
            break;
        }
    }
    entries
}

fn prompt_card(prompt: &Prompt) -> Value {
    let PromptKind::Approval { ask, .. } = &prompt.kind else {
        return context! { prompt };
    };
    context! {
        prompt,
        allows => approval::describe_need(ask),
        rules => ask.can_be_remembered().then(|| approval::describe_rules(ask)),
    }
}
