//! `web_search`, on the first engine that answers.

use super::{body, client, failure};
use crate::{DynTool, Site, fail, spec};
use async_trait::async_trait;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use troupe_core::{
    text::one_line,
    tool::{Access, Call, Output, Tool, ToolError, ToolSpec},
};

const RESULTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    SearXNG,
    Tavily,
    Brave,
}

pub struct Engine {
    pub kind: EngineKind,
    pub url: Option<String>,
    pub key: Option<String>,
}

struct Search(ToolSpec, Vec<Engine>);

pub fn search_tool(engines: Vec<Engine>) -> Arc<DynTool> {
    Arc::new(Search(
        spec(
            "web_search",
            "Search the web. Cite the URLs that you use.",
            &[("query", "string", "")],
        ),
        engines,
    ))
}

impl Engine {
    async fn search(&self, query: &str) -> Result<String, ToolError> {
        let (client, base) = (
            client().build().map_err(failure)?,
            self.url.as_deref().map(|url| url.trim_end_matches('/')),
        );
        let key = || {
            self.key
                .as_deref()
                .ok_or_else(|| ToolError("it has no `api_key`".into()))
        };
        let request = match self.kind {
            EngineKind::SearXNG => {
                let base = base.ok_or_else(|| ToolError("it has no `url`".into()))?;
                client.get(Url::parse_with_params(
                    &format!("{}/search", base.trim_end_matches("/search")),
                    [("q", query), ("format", "json")],
                )?)
            }
            EngineKind::Tavily => {
                let post = client
                    .post(base.unwrap_or("https://api.tavily.com/search"))
                    .bearer_auth(key()?);
                post.header("Content-Type", "application/json")
                    .body(json!({"query": query, "max_results": RESULTS}).to_string())
            }
            EngineKind::Brave => {
                let url = Url::parse_with_params(
                    base.unwrap_or("https://api.search.brave.com/res/v1/web/search"),
                    [("q", query)],
                )?;
                client.get(url).header("X-Subscription-Token", key()?)
            }
        };
        let response = request
            .header("Accept", "application/json")
            .send()
            .await
            .map_err(failure)?;
        if !response.status().is_success() {
            return fail(format!("HTTP {}", response.status()));
        }
        let json: Value = serde_json::from_slice(&body(response).await?.0)?;
        let results = json["results"]
            .as_array()
            .or(json["web"]["results"].as_array())
            .into_iter()
            .flatten();
        let lines = (1..=RESULTS).zip(results).map(|(n, result)| {
            let field =
                |name: &str, chars| one_line(result[name].as_str().unwrap_or_default(), chars);
            format!(
                "\n{n}. {}\n   {}\n   {}{}",
                field("title", 150),
                field("url", 500),
                field("content", 400),
                field("description", 400)
            )
        });
        Some(lines.collect::<String>())
            .filter(|lines| !lines.is_empty())
            .ok_or_else(|| ToolError("it found nothing".into()))
    }
}

#[async_trait]
impl Tool<Site> for Search {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn keywords(&self) -> &str {
        "internet online news 网络 上网 搜索 联网"
    }

    fn access(&self, _: &Call, _: &Site) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<Site>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
        }
        let (Arguments { query }, mut faults) = (call.arguments()?, String::new());
        for engine in &self.1 {
            match call
                .cancel
                .run_until_cancelled(engine.search(&query))
                .await
                .unwrap_or_else(|| fail("interrupted"))
            {
                Ok(results) => {
                    return Ok(format!("{faults}Results from {:?}:{results}", engine.kind).into());
                }
                Err(ToolError(fault)) => faults += &format!("{:?} failed: {fault}.\n", engine.kind),
            }
        }
        fail(faults)
    }
}
