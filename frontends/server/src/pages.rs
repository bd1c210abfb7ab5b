//! The workbench's addresses: which page each names, and the frame that is drawn around it.

use crate::{
    Server,
    http::{Request, content, json, not_found, status_of},
    language::Language,
    templates::ASSETS,
};
use anyhow::Result;
use minijinja::{Value, context};
use troupe::{event::is_team, store::StoreError};
use warp::{Reply, http::StatusCode, reply::Response};

const SHOWN_PASSAGES: usize = 8;

/// A template, and the values to fill it with.
type Page = (&'static str, Value);

/// The session whose page this is, if damage to its log is why the page cannot be shown.
fn damaged_session<'a>(path: &[&'a str], error: &anyhow::Error) -> Option<&'a str> {
    let cause = error.downcast_ref::<troupe::Error>()?;
    match (path, cause) {
        (["s", id], troupe::Error::Store(StoreError::Damaged { .. })) => Some(*id),
        _ => None,
    }
}

impl Server {
    /// Answers a GET that is not for the API.
    pub(super) async fn workbench(&self, path: &[&str], request: &Request) -> Result<Response> {
        if let Some((name, text)) = ASSETS.iter().find(|(name, _)| path == [*name]) {
            let kind = if name.ends_with(".js") {
                "text/javascript"
            } else {
                "text/css"
            };
            return content(kind, *text);
        }
        let (template, view) = match path {
            ["suggest"] => return json(&troupe::suggest(request.param("text"))),
            ["prompts"] => ("prompts.html", self.prompts_view().await?),
            ["sessions"] => (
                "sessions.html",
                self.session_list_view(request, true).await?,
            ),
            ["s", id, "costs"] => (
                "costs.html",
                self.costs_view(&self.session(id).await?).await?,
            ),
            ["watched"] if self.only.is_none() => ("watched.html", self.watched_view().await?),
            _ => return self.render_in_frame(path, request).await,
        };
        self.render(template, view, request)
    }

    async fn page(&self, path: &[&str], request: &Request) -> Result<Page> {
        if let ["s", id, rest @ ..] = path {
            return self.session_page(id, rest, request).await;
        }
        if let Some(run) = &self.only {
            if !path.is_empty() {
                return Err(not_found());
            }
            let team = run.root();
            let records = self.troupe.records(&team).await?;
            return Ok(("team.html", self.team_view(&team, records).await?));
        }
        Ok(match path {
            [] => (
                "chat.html",
                self.chat_view(None, Vec::new(), request).await?,
            ),
            ["inbox"] => ("inbox.html", self.inbox_view().await?),
            ["repository"] => ("repository.html", self.repository_view(request).await?),
            ["repository", "file"] => ("file.html", self.file_view(request.param("path")).await?),
            ["teams"] => ("teams.html", self.teams_view().await?),
            ["automations"] => ("automations.html", self.automations_view().await?),
            ["knowledge"] => ("knowledge.html", self.knowledge_view(request).await?),
            ["settings"] => ("settings.html", self.settings_view().await?),
            _ => return Err(not_found()),
        })
    }

    /// The page at `/s/ID/PATH`. Its session may be a team's.
    async fn session_page(&self, id: &str, path: &[&str], request: &Request) -> Result<Page> {
        let session = self.session(id).await?;
        Ok(match path {
            [] => {
                let records = self.troupe.records(&session).await?;
                // This holds for a script's agents too, which are a team inside a session's run.
                if is_team(&records) {
                    ("team.html", self.team_view(&session, records).await?)
                } else {
                    (
                        "chat.html",
                        self.chat_view(Some(session), records, request).await?,
                    )
                }
            }
            ["review"] if session.is_root() => {
                ("review.html", self.review_view(session, request).await?)
            }
            ["task"] => ("task.html", self.task_view(session, request).await?),
            ["trace"] => ("trace.html", self.trace_view(session, request).await?),
            ["request", number] => {
                let number = number.parse().map_err(|_| not_found())?;
                ("request.html", self.request_view(session, number).await?)
            }
            _ => return Err(not_found()),
        })
    }

    /// Draws a page, or why there is none, with the navigation and the list of sessions around it. A page that refreshes
    /// itself asks for neither.
    async fn render_in_frame(&self, path: &[&str], request: &Request) -> Result<Response> {
        let (status, (template, view)) = match self.page(path, request).await {
            Ok(page) => (StatusCode::OK, page),
            Err(error) => {
                let view = context! {
                    error => format!("{error:#}"),
                    damaged => damaged_session(path, &error),
                };
                (status_of(&error), ("error.html", view))
            }
        };
        let frame = if request.header("x-troupe-refresh").is_some() {
            context! { frame => "main.html" }
        } else {
            context! {
                frame => "base.html",
                section => path.first(),
                page_key => self.gate.page_key(),
                ..self.session_list_view(request, false).await?
            }
        };
        let response = self.render(template, context! { ..view, ..frame }, request)?;
        Ok(warp::reply::with_status(response, status).into_response())
    }

    /// An error's page for someone who may not see the workbench.
    pub(super) fn bare_error(&self, error: &anyhow::Error, request: &Request) -> Result<Response> {
        self.render(
            "bare_error.html",
            context! { error => format!("{error:#}") },
            request,
        )
    }

    fn render(&self, template: &str, view: Value, request: &Request) -> Result<Response> {
        let template = self.templates.get_template(template)?;
        let html = template.render(context! {
            lang => Language::of_page(request),
            read_only => self.only.is_some(),
            ..view
        })?;
        content("text/html; charset=utf-8", html)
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
}
