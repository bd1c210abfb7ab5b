//! The repository view. It only reads, and hides what tools are not shown.

use super::Server;
use crate::views::trace::Trace;
use anyhow::Result;
use minijinja::{Value, context};
use troupe_actors::{blocking, layout_for};
use troupe_core::text;
use troupe_workspace::{
    git::{Commit, Repository},
    patch::{FileDiff, Style},
};

const COMMITS: usize = 40;
const FILES: usize = 200;
const DIFF_BYTES: usize = 40_000;
const FILE_BYTES: usize = 500_000;

/// Each commit's lane, and the lines from it, and past it, down to the next row.
fn graph(commits: &[Commit]) -> Vec<Value> {
    let mut lanes: Vec<Option<&str>> = Vec::new();
    let mut rows = Vec::new();
    for commit in commits {
        let lane_for = |lanes: &mut Vec<Option<&str>>, id: &str| {
            lanes
                .iter()
                .position(|awaited| *awaited == Some(id))
                .or_else(|| lanes.iter().position(Option::is_none))
                .unwrap_or_else(|| {
                    lanes.push(None);
                    lanes.len() - 1
                })
        };
        let lane = lane_for(&mut lanes, &commit.id);
        lanes[lane] = None;
        let mut lines: Vec<(usize, usize)> = lanes
            .iter()
            .enumerate()
            .filter(|(_, awaited)| awaited.is_some())
            .map(|(n, _)| (n, n))
            .collect();
        for (n, parent) in commit.parents.iter().enumerate() {
            let to = if n == 0 && !lanes.contains(&Some(parent)) {
                lane
            } else {
                lane_for(&mut lanes, parent)
            };
            lanes[to] = Some(parent);
            lines.push((lane, to));
        }
        rows.push(context! { commit, lane, lines, when => jiff::Timestamp::from_second(commit.seconds).ok() });
    }
    rows
}

impl Server {
    pub(super) async fn repository(&self) -> Result<Value> {
        let (config, masker, cwd) = (
            self.app.config(&self.cwd, &self.choices).await?,
            self.app.masker(&self.cwd).await?,
            self.cwd.clone(),
        );
        let watched = self.watched(&config.settings.web.github_api).await?;
        let local = blocking(move || {
            let Some(repository) = Repository::discover(&cwd).transpose()? else {
                return Ok(Value::from(()));
            };
            let overview = repository.overview(
                &cwd,
                &layout_for(&config, &cwd).0.hidden,
                config.settings.snapshots.max_files,
            )?;
            let masker = troupe_workspace::git::with_replaced_secrets(&masker, &overview.files);
            let file = |diff: &FileDiff| {
                let (mut bytes, path) = (Vec::new(), String::from_utf8_lossy(diff.path()));
                diff.write(&mut bytes, Style::Reading);
                let shown = text::cut(
                    &masker.mask(&String::from_utf8_lossy(&bytes)),
                    DIFF_BYTES,
                    "\n[truncated]",
                )
                .into_owned();
                context! { path, full => repository.top().join(&*path), counts => diff.counts(), diff => shown }
            };
            let files: Vec<_> = overview.files.iter().take(FILES).map(file).collect();
            Ok(
                context! { branch => overview.branch, status => text::cut(&overview.status, DIFF_BYTES, "\n[truncated]"), files, commits => graph(&repository.commits(COMMITS)?) },
            )
        });
        let latest = self
            .runs()
            .await?
            .into_iter()
            .find(|run| run.cwd == self.cwd && run.fault.is_none());
        let records = match &latest {
            Some(run) => self.app.records(&run.id.root()).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let checkpoints: Vec<_> = Trace::of(&records)
            .checkpoints
            .into_iter()
            .rev()
            .take(6)
            .collect();
        Ok(context! { git => local.await?, cwd => self.cwd, watched, latest, checkpoints })
    }

    pub(super) async fn file(&self, path: &str) -> Result<Value> {
        let (config, cwd, path) = (
            self.app.config(&self.cwd, &self.choices).await?,
            self.cwd.clone(),
            path.to_owned(),
        );
        let (files, secrets) = (
            self.app.files(&cwd, &config).await?,
            troupe_tools::Secrets::new(&cwd),
        );
        secrets.add(&[config.secrets(), config.granted_secrets()].concat());
        tokio::task::spawn_blocking(move || {
            let (place, top) = (
                files.locate(&path, false)?,
                troupe_sandbox::repository_top(&cwd).unwrap_or(&cwd),
            );
            anyhow::ensure!(
                place.path.starts_with(top) && !place.path.iter().any(|part| part == ".git"),
                "only the project's own files are shown"
            );
            let (name, up) = (
                files.shown(&place.path),
                place.path.parent().filter(|_| place.path != top),
            );
            if let Ok(listing) = std::fs::read_dir(&place.path) {
                let visible = listing
                    .flatten()
                    .filter(|entry| entry.file_name() != ".git" && !files.hides(&entry.path()))
                    .take(5000);
                let mut entries: Vec<_> = visible
                    .map(|entry| {
                        (
                            !entry.path().is_dir(),
                            entry.file_name().to_string_lossy().into_owned(),
                            entry.path().display().to_string(),
                        )
                    })
                    .collect();
                entries.sort();
                return Ok(context! { name, up, entries });
            }
            secrets.current();
            let content = troupe_tools::read_text(&files, &secrets, &path, FILE_BYTES)
                .map_err(|error| anyhow::anyhow!(error.0))?;
            Ok(context! { name, up, content })
        })
        .await?
    }
}
