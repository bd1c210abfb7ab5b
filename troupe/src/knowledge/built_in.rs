//! The built-in knowledge bases, on lancedb.

use super::{Addition, BaseList, BaseSummary, IndexReport};
use crate::{error::Result, project::Project};
use std::{path::PathBuf, sync::Arc};
use troupe_actors::{BUILT_IN, Registration, Registry, hidden_paths, secrets_for};
use troupe_config::{Config, Dirs};
use troupe_core::{event::Choices, secrets::Masker};
use troupe_knowledge::{KnowledgeStore, Sources};
use troupe_task::{OrTrace, blocking};

pub(crate) struct BuiltInBases(Arc<KnowledgeStore>);

/// A base's own folders, with what the settings in each of them hide and mask. `None` if any are broken. It blocks.
fn guarded(dirs: &Dirs, paths: Vec<PathBuf>) -> Option<Sources> {
    let mut hidden = Vec::new();
    let mut configs = Vec::new();
    for path in &paths {
        let folder = if path.is_dir() { path } else { path.parent()? };
        let config = Config::load(dirs, folder, &Choices::default())
            .or_trace("reading a source's settings")?;
        hidden.extend(hidden_paths(&config, &config.project.root));
        configs.push((path.clone(), config));
    }
    let masker = move || {
        let mut masker = Masker::default();
        for (path, config) in &configs {
            masker = masker.joined(&secrets_for(config, path).current());
        }
        Arc::new(masker)
    };
    Some(Sources {
        hidden,
        masker: Box::new(masker),
        ..Sources::at(paths)
    })
}

impl BuiltInBases {
    pub fn new(dirs: &Dirs) -> Self {
        let own = dirs.clone();
        let guard = Arc::new(move |paths| guarded(&own, paths));
        Self(Arc::new(KnowledgeStore::new(
            &dirs.data,
            &dirs.cache,
            guard,
        )))
    }

    pub fn register(&self, registry: &Registry) -> Option<Registration> {
        let retrievers = &registry.retrievers;
        Some(retrievers.register("lancedb", BUILT_IN, self.0.clone()))
    }

    pub fn report_downloads(&self, report: impl Fn(&str) + Send + Sync + 'static) {
        self.0.report_downloads(report);
    }

    pub async fn list(&self) -> Result<BaseList> {
        let store = self.0.clone();
        let mut list = BaseList::default();
        for base in blocking(move || store.list()).await? {
            match base {
                Ok(base) => list.bases.push(BaseSummary {
                    name: base.name,
                    model: base.model,
                    sources: base.sources,
                    files: base.files,
                    chunks: base.chunks,
                }),
                Err(fault) => list.faults.push(fault.to_string()),
            }
        }
        Ok(list)
    }

    pub async fn add(&self, project: &Project, addition: Addition<'_>) -> Result<IndexReport> {
        let config = project.config.clone();
        let cwd = project.cwd.clone();
        let Addition { paths, model, .. } = addition;
        let gather = move || {
            let root = paths.first().unwrap_or(&config.project.root);
            let secrets = secrets_for(&config, root);
            Sources {
                masker: Box::new(move || secrets.current()),
                hidden: hidden_paths(&config, &cwd),
                replaces_hidden: true,
                model_is_chosen: model.is_some(),
                model: model.unwrap_or_else(|| config.settings.knowledge.model.clone()),
                paths,
            }
        };
        let sources = blocking(gather).await?;
        let indexed = self
            .0
            .add(addition.base, sources, addition.progress)
            .await?;
        Ok(IndexReport {
            changed: indexed.changed,
            unchanged: indexed.unchanged,
            removed: indexed.removed,
            chunks: indexed.chunks,
            left_out: indexed.unread,
        })
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        let store = self.0.clone();
        let name = name.to_owned();
        Ok(blocking(move || store.remove(&name)).await??)
    }
}
