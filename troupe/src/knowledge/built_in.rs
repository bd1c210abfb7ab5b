//! The built-in knowledge bases, on lancedb.

use super::{Addition, BaseList, BaseSummary, IndexReport};
use crate::{error::Result, project::Project};
use std::sync::Arc;
use troupe_actors::{BUILT_IN, Registration, Registry, hidden_paths, secrets_for};
use troupe_config::Dirs;
use troupe_knowledge::{KnowledgeStore, Sources};
use troupe_task::blocking;

pub(crate) struct BuiltInBases(Arc<KnowledgeStore>);

impl BuiltInBases {
    pub fn new(dirs: &Dirs) -> Self {
        Self(Arc::new(KnowledgeStore::new(&dirs.data, &dirs.cache)))
    }

    pub fn register(&self, registry: &Registry) -> Option<Registration> {
        let retrievers = &registry.retrievers;
        Some(retrievers.register("lancedb", BUILT_IN, self.0.clone()))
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
            Sources {
                masker: secrets_for(&config, root).current(),
                hidden: hidden_paths(&config, &cwd),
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
