//! A watch list of public GitHub repositories. Nothing is fetched until one is added, and no model sees it.

use crate::{Server, http::bad_request};
use anyhow::Result;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, Instant},
};
use troupe::config::{read_json, write_json};

const MAX_REPOSITORIES: usize = 30;
/// How long an answer is kept. GitHub allows sixty requests an hour without a key.
const FRESH_FOR: Duration = Duration::from_secs(1800);

/// What was last fetched of each repository, and when.
static CACHE: Mutex<BTreeMap<String, (Instant, Facts)>> = Mutex::new(BTreeMap::new());

/// The contents of `watch.json`.
#[derive(Default, Serialize, Deserialize)]
struct List {
    repositories: BTreeSet<String>,
}

/// What GitHub says of a repository, or why it could not be asked.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    name: String,
    description: Option<String>,
    stargazers_count: u64,
    open_issues_count: u64,
    pushed_at: Option<String>,
    error: Option<String>,
}

impl Server {
    fn watch_file(&self) -> PathBuf {
        self.troupe.dirs().data.join("watch.json")
    }

    /// Adds a repository to the list, or removes it.
    pub(super) fn set_watched(&self, typed: &str, watched: bool) -> Result<()> {
        let name = parse_name(typed)?;
        let mut list: List = read_json(&self.watch_file())?.unwrap_or_default();
        if watched {
            list.repositories.insert(name.into());
        } else {
            list.repositories.remove(name);
        }
        if list.repositories.len() > MAX_REPOSITORIES {
            return Err(bad_request(format!(
                "the list takes {MAX_REPOSITORIES} repositories"
            )));
        }
        Ok(write_json(&self.watch_file(), &list)?)
    }

    /// The facts of every repository on the list, from the GitHub API at `api`.
    pub(super) async fn watched(&self, api: &str) -> Result<Vec<Facts>> {
        let list: List = read_json(&self.watch_file())?.unwrap_or_default();
        let lookups = list.repositories.into_iter().map(|name| look_up(api, name));
        Ok(join_all(lookups).await)
    }
}

/// `OWNER/NAME`, from that or from the repository's address.
fn parse_name(typed: &str) -> Result<&str> {
    let name = typed
        .trim()
        .trim_start_matches("https://")
        .trim_start_matches("github.com/")
        .trim_end_matches('/')
        .trim_end_matches(".git");
    match name.split_once('/') {
        Some((owner, repository)) if is_name_part(owner) && is_name_part(repository) => Ok(name),
        _ => Err(bad_request("name a repository as OWNER/NAME")),
    }
}

fn is_name_part(part: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    part.chars().any(|c| c != '.') && part.chars().all(is_allowed)
}

async fn look_up(api: &str, name: String) -> Facts {
    if let Some(facts) = cached(&name) {
        return Facts { name, ..facts };
    }
    let fetched = fetch(api, &name).await;
    match fetched {
        Ok(facts) => {
            CACHE
                .lock()
                .insert(name.clone(), (Instant::now(), facts.clone()));
            Facts { name, ..facts }
        }
        Err(error) => Facts {
            name,
            error: Some(error.root_cause().to_string()),
            ..Facts::default()
        },
    }
}

fn cached(name: &str) -> Option<Facts> {
    let cache = CACHE.lock();
    let (when, facts) = cache.get(name)?;
    if when.elapsed() >= FRESH_FOR {
        return None;
    }
    Some(facts.clone())
}

async fn fetch(api: &str, name: &str) -> Result<Facts> {
    let client = reqwest::Client::builder()
        .timeout(Duration::from_secs(6))
        .user_agent("troupe")
        .build()?;
    let url = format!("{}/repos/{name}", api.trim_end_matches('/'));
    let response = client.get(url).send().await?.error_for_status()?;
    Ok(serde_json::from_slice(&response.bytes().await?)?)
}
