//! A watch list of public GitHub repositories. Nothing is fetched until one is added, and no model sees it.

use super::Server;
use crate::usage;
use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, Instant},
};
use troupe_config::{read_json, write_json};

const MOST: usize = 30;
/// GitHub allows sixty requests an hour without a key.
const FRESH_FOR: Duration = Duration::from_secs(1800);

static FETCHED: Mutex<BTreeMap<String, (Instant, Facts)>> = Mutex::new(BTreeMap::new());

#[derive(Default, Serialize, Deserialize)]
struct List {
    repositories: BTreeSet<String>,
}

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

async fn fetch(api: &str, name: &str) -> Result<Facts> {
    let client = reqwest::Client::builder()
        .timeout(Duration::from_secs(6))
        .user_agent("troupe")
        .build()?;
    let response = client
        .get(format!("{}/repos/{name}", api.trim_end_matches('/')))
        .send()
        .await?
        .error_for_status()?;
    Ok(serde_json::from_slice(&response.bytes().await?)?)
}

impl Server {
    fn watch_file(&self) -> PathBuf {
        self.app.dirs.data.join("watch.json")
    }

    pub(super) fn set_watched(&self, typed: &str, watched: bool) -> Result<()> {
        let name = typed
            .trim()
            .trim_start_matches("https://")
            .trim_start_matches("github.com/")
            .trim_end_matches('/')
            .trim_end_matches(".git");
        let is_part = |part: &str| {
            part.chars().any(|c| c != '.')
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        anyhow::ensure!(
            name.split_once('/')
                .is_some_and(|(owner, repository)| is_part(owner) && is_part(repository)),
            usage("name a repository as OWNER/NAME")
        );
        let mut list: List = read_json(&self.watch_file())?.unwrap_or_default();
        let _ = if watched {
            list.repositories.insert(name.into())
        } else {
            list.repositories.remove(name)
        };
        anyhow::ensure!(
            list.repositories.len() <= MOST,
            usage(format!("the list takes {MOST} repositories"))
        );
        Ok(write_json(&self.watch_file(), &list)?)
    }

    pub(super) async fn watched(&self, api: &str) -> Result<Vec<Facts>> {
        let facts = async |name: String| {
            let known = FETCHED
                .lock()
                .get(&name)
                .filter(|(when, _)| when.elapsed() < FRESH_FOR)
                .map(|(_, facts)| facts.clone());
            let facts = match known {
                Some(facts) => Ok(facts),
                None => fetch(api, &name).await.inspect(|facts| {
                    _ = FETCHED
                        .lock()
                        .insert(name.clone(), (Instant::now(), facts.clone()))
                }),
            };
            Facts {
                name,
                ..facts.unwrap_or_else(|error| Facts {
                    error: Some(error.root_cause().to_string()),
                    ..Facts::default()
                })
            }
        };
        Ok(futures_util::future::join_all(
            read_json::<List>(&self.watch_file())?
                .unwrap_or_default()
                .repositories
                .into_iter()
                .map(facts),
        )
        .await)
    }
}
