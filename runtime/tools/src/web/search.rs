//! `web_search`, on the first engine that answers.

use super::{body, client, failure};
use crate::{Call, Output, Tool, ToolContext, ToolError, refuse, session::Query};
use async_trait::async_trait;
use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};
use std::sync::Arc;
use troupe_core::{
    text::one_line,
    tool::{Access, ToolKind, ToolSpec, ToolTraits},
};

const MAX_RESULTS: usize = 8;

/// The search services that troupe can ask.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    SearXNG,
    Tavily,
    Brave,
}

/// One search service from the settings. SearXNG needs a `url`, and the others a `key`.
pub struct Engine {
    pub kind: EngineKind,
    pub url: Option<String>,
    pub key: Option<String>,
}

struct WebSearch {
    spec: ToolSpec,
    engines: Vec<Engine>,
}

/// The `web_search` tool, which tries `engines` in order.
pub fn search_tool(engines: Vec<Engine>) -> Arc<dyn Tool> {
    let spec = ToolSpec::new::<Query>("web_search", "Search the web. Cite the URLs that you use.");
    Arc::new(WebSearch { spec, engines })
}

impl Engine {
    fn api_key(&self) -> Result<&str, ToolError> {
        match &self.key {
            Some(key) => Ok(key.as_str()),
            None => refuse("it has no `api_key`"),
        }
    }

    fn request(&self, query: &str) -> Result<RequestBuilder, ToolError> {
        let client = super::direct_if_local(client(), self.url.as_deref().unwrap_or_default());
        let client = client.build().map_err(failure)?;
        let base = self.url.as_deref().map(|url| url.trim_end_matches('/'));
        match self.kind {
            EngineKind::SearXNG => {
                let Some(base) = base else {
                    return refuse("it has no `url`");
                };
                let endpoint = format!("{}/search", base.trim_end_matches("/search"));
                let url = Url::parse_with_params(&endpoint, [("q", query), ("format", "json")])?;
                Ok(client.get(url))
            }
            EngineKind::Tavily => Ok(client
                .post(base.unwrap_or("https://api.tavily.com/search"))
                .bearer_auth(self.api_key()?)
                .header("Content-Type", "application/json")
                .body(json!({"query": query, "max_results": MAX_RESULTS}).to_string())),
            EngineKind::Brave => {
                let endpoint = base.unwrap_or("https://api.search.brave.com/res/v1/web/search");
                let url = Url::parse_with_params(endpoint, [("q", query)])?;
                Ok(client
                    .get(url)
                    .header("X-Subscription-Token", self.api_key()?))
            }
        }
    }

    async fn search(&self, query: &str) -> Result<String, ToolError> {
        let request = self.request(query)?.header("Accept", "application/json");
        let response = request.send().await.map_err(failure)?;
        let status = response.status();
        let (bytes, _) = body(response).await?;
        if !status.is_success() {
            let page = String::from_utf8_lossy(&bytes);
            let words = page
                .split('<')
                .map(|part| part.split_once('>').map_or(part, |(_, words)| words));
            let said = one_line(&words.collect::<Vec<_>>().join(" "), 300);
            let lacks_json = matches!(self.kind, EngineKind::SearXNG)
                && status == reqwest::StatusCode::FORBIDDEN;
            let cure = if lacks_json {
                " (add `json` to `search.formats` in its settings.yml)"
            } else {
                ""
            };
            return refuse(format!("HTTP {status}: {said}{cure}"));
        }
        let answer: Value = serde_json::from_slice(&bytes)?;
        let results = list_results(&answer);
        if results.is_empty() {
            return refuse("it found nothing");
        }
        Ok(results)
    }
}

/// The results in any engine's answer, as a numbered list.
fn list_results(answer: &Value) -> String {
    let results = answer["results"]
        .as_array()
        .or(answer["web"]["results"].as_array());
    let mut list = String::new();
    for (number, result) in (1..=MAX_RESULTS).zip(results.into_iter().flatten()) {
        let field = |name: &str, chars| one_line(result[name].as_str().unwrap_or_default(), chars);
        list += &format!(
            "\n{number}. {}\n   {}\n   {}{}",
            field("title", 150),
            field("url", 500),
            field("content", 400),
            field("description", 400)
        );
    }
    list
}

#[async_trait]
impl Tool for WebSearch {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Search, "internet online news 网络 上网 搜索 联网")
    }

    fn access(&self, _: &Call, _: &ToolContext) -> Access {
        Access::Read
    }

    async fn run(&self, call: &Call, _: &Arc<ToolContext>) -> Result<Output, ToolError> {
        let Query { query } = call.arguments()?;
        let mut failures = String::new();
        for engine in &self.engines {
            let searched = call.cancel.run_until_cancelled(engine.search(&query)).await;
            match searched.unwrap_or_else(|| refuse("interrupted")) {
                Ok(results) => {
                    return Ok(
                        format!("{failures}Results from {:?}:{results}", engine.kind).into(),
                    );
                }
                Err(error) => failures += &format!("{:?} failed: {error}.\n", engine.kind),
            }
        }
        refuse(failures)
    }
}
