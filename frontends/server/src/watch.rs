//! A watch list of public GitHub repositories. Nothing is fetched until one is added, and no model sees it.

use crate::{Server, http::bad_request};
use anyhow::{Result, bail};
use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use minijinja::{Value, context};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};
use troupe::{
    config::{read_json, write_json},
    task::blocking,
};

const MAX_REPOSITORIES: usize = 30;
/// GitHub allows sixty requests an hour without a key, and a repository takes two.
const FRESH_FOR: SignedDuration = SignedDuration::from_hours(1);
const FAILURE_FRESH_FOR: SignedDuration = SignedDuration::from_mins(1);
const TIMEOUT: Duration = Duration::from_secs(6);
const COMMITS_EACH: usize = 10;
const SHOWN_COMMITS: usize = 40;

/// What was last fetched of each repository.
#[derive(Default)]
pub struct WatchList(Mutex<HashMap<String, Arc<Fetched>>>);

pub enum WatchChange {
    Add,
    Remove,
    TurnOn,
    TurnOff,
}

/// The contents of `watch.json`.
#[derive(Default, Serialize, Deserialize)]
struct List {
    repositories: BTreeSet<String>,
    /// Those of them that are not fetched.
    #[serde(default)]
    off: BTreeSet<String>,
}

struct Fetched {
    time: Timestamp,
    /// Or why GitHub could not be asked.
    answer: Result<(Facts, Vec<Commit>), String>,
}

#[derive(Serialize, Deserialize)]
struct Facts {
    description: Option<String>,
    stargazers_count: u64,
    open_issues_count: u64,
}

#[derive(Serialize, Deserialize)]
struct Commit {
    sha: String,
    commit: CommitDetails,
}

#[derive(Serialize, Deserialize)]
struct CommitDetails {
    message: String,
    author: Signature,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    name: String,
    date: Timestamp,
}

/// GitHub's account of a failure.
#[derive(Default, Deserialize)]
struct Failure {
    message: String,
}

impl List {
    fn change(&mut self, name: String, change: WatchChange) -> Result<()> {
        let mut known = self.repositories.iter();
        let name = known
            .find(|known| known.eq_ignore_ascii_case(&name))
            .cloned()
            .unwrap_or(name);
        let is_switch = matches!(change, WatchChange::TurnOn | WatchChange::TurnOff);
        if is_switch && !self.repositories.contains(&name) {
            return Err(crate::http::not_found());
        }
        self.off.remove(&name);
        match change {
            WatchChange::Add | WatchChange::TurnOn => self.repositories.insert(name),
            WatchChange::Remove => self.repositories.remove(&name),
            WatchChange::TurnOff => self.off.insert(name),
        };
        if self.repositories.len() > MAX_REPOSITORIES {
            return Err(bad_request(format!(
                "the list takes {MAX_REPOSITORIES} repositories"
            )));
        }
        Ok(())
    }
}

impl WatchList {
    /// Has everything fetched again when it is next shown.
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    async fn look_up(&self, api: &str, name: &str) -> Arc<Fetched> {
        let is_fresh = |known: &Arc<Fetched>| {
            let fresh_for = if known.answer.is_ok() {
                FRESH_FOR
            } else {
                FAILURE_FRESH_FOR
            };
            Timestamp::now().duration_since(known.time) < fresh_for
        };
        if let Some(known) = self.0.lock().get(name).cloned().filter(is_fresh) {
            return known;
        }
        let fetched = Arc::new(Fetched {
            answer: fetch(api, name)
                .await
                .map_err(|error| error.root_cause().to_string()),
            time: Timestamp::now(),
        });
        self.0.lock().insert(name.into(), fetched.clone());
        fetched
    }
}

impl Server {
    fn watch_file(&self) -> PathBuf {
        self.troupe.dirs().data.join("watch.json")
    }

    pub(super) async fn change_watch_list(&self, typed: &str, change: WatchChange) -> Result<()> {
        let name = parse_name(typed).ok_or_else(|| {
            bad_request("paste a repository's address on GitHub, or name it as OWNER/NAME")
        })?;
        let file = self.watch_file();
        let edit = move || {
            let lock = std::fs::File::create(file.with_extension("lock"))?;
            lock.lock()?;
            let mut list: List = read_json(&file)?.unwrap_or_default();
            list.change(name, change)?;
            Ok(write_json(&file, &list)?)
        };
        blocking(edit).await?
    }

    /// Each repository on the list, and the latest commits of all those that are on.
    pub(super) async fn watched_view(&self) -> Result<Value> {
        let project = self.project().await?;
        let api = &project.config().settings.web.github_api;
        let file = self.watch_file();
        let list: List = blocking(move || read_json(&file))
            .await??
            .unwrap_or_default();
        let on: Vec<&String> = list.repositories.difference(&list.off).collect();
        let fetched = join_all(on.iter().map(|name| self.watch_list.look_up(api, name))).await;
        let fetched: HashMap<&String, Arc<Fetched>> = on.into_iter().zip(fetched).collect();
        let mut watched = Vec::new();
        let mut timeline = Vec::new();
        for name in &list.repositories {
            watched.push(
                match fetched
                    .get(name)
                    .map(|fetched| (fetched.time, &fetched.answer))
                {
                    None => context! { name, is_off => true },
                    Some((time, Err(error))) => context! { name, time, error },
                    Some((time, Ok((facts, commits)))) => {
                        timeline.extend(commits.iter().map(|commit| (name, commit)));
                        context! { name, time, facts }
                    }
                },
            );
        }
        timeline.sort_by_key(|(_, each)| Reverse(each.commit.author.date));
        timeline.truncate(SHOWN_COMMITS);
        Ok(context! { watched, timeline })
    }
}

/// `OWNER/NAME`, from that or from the address of the repository, or of any of its pages.
fn parse_name(typed: &str) -> Option<String> {
    let typed = typed.trim();
    let path = match typed.to_ascii_lowercase().find("github.com") {
        Some(host) => typed[host + "github.com".len()..].strip_prefix(['/', ':'])?,
        None if typed.matches('/').count() == 1 => typed,
        None => return None,
    };
    let mut parts = path.split(['/', '?', '#']);
    let owner = parts.next()?;
    let repository = parts.next()?.trim_end_matches(".git");
    (is_name_part(owner) && is_name_part(repository)).then(|| format!("{owner}/{repository}"))
}

fn is_name_part(part: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    part.chars().any(|c| c != '.') && part.chars().all(is_allowed)
}

async fn fetch(api: &str, name: &str) -> Result<(Facts, Vec<Commit>)> {
    let client = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .user_agent("troupe")
        .build()?;
    let url = format!("{}/repos/{name}", api.trim_end_matches('/'));
    let facts = get(&client, &url).await?;
    let commits = get(&client, &format!("{url}/commits?per_page={COMMITS_EACH}")).await?;
    Ok((facts, commits))
}

async fn get<T: DeserializeOwned>(client: &reqwest::Client, url: &str) -> Result<T> {
    let response = client.get(url).send().await?;
    let status = response.status();
    let body = response.bytes().await?;
    // GitHub's answer for the commits of an empty repository.
    if status == reqwest::StatusCode::CONFLICT {
        return Ok(serde_json::from_str("[]")?);
    }
    if !status.is_success() {
        let failure: Failure = serde_json::from_slice(&body).unwrap_or_default();
        bail!("GitHub answered {}: {}", status.as_u16(), failure.message);
    }
    Ok(serde_json::from_slice(&body)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESSES: [&str; 4] = [
        " a/b.c ",
        "https://www.GitHub.com/a/b.c/tree/main?tab=1#top",
        "git@github.com:a/b.c.git",
        "github.com/a/b.c/",
    ];

    #[test]
    fn every_form_of_an_address_gives_the_name() {
        for address in ADDRESSES {
            assert_eq!(parse_name(address).as_deref(), Some("a/b.c"), "{address}");
        }
    }

    #[test]
    fn any_text_gives_two_plain_parts_or_nothing() {
        for name in troupe_mangle::mangled(&ADDRESSES, 2000).filter_map(|typed| parse_name(&typed))
        {
            assert_eq!(
                name.split('/').filter(|part| is_name_part(part)).count(),
                2,
                "{name}"
            );
        }
    }
}
