//! Knowledge bases for the front ends, or word that this build has none.

use crate::App;
use anyhow::Result;
use serde::Serialize;
use std::path::PathBuf;
use troupe_config::Config;
use troupe_core::event::Hit;

#[derive(Serialize)]
pub struct Base {
    pub name: String,
    pub model: String,
    pub sources: Vec<PathBuf>,
    pub files: usize,
    pub chunks: usize,
}

pub struct Addition<'a> {
    pub name: &'a str,
    pub paths: Vec<PathBuf>,
    pub model: Option<String>,
    pub config: &'a Config,
    pub progress: &'a (dyn Fn(u64, u64) + Send + Sync),
}

/// What was done, and a line for each file that was left out.
pub type Added = (String, Vec<String>);

#[cfg(feature = "knowledge")]
impl App {
    /// The bases, and the fault of each that cannot be read.
    pub fn bases(&self) -> Result<(Vec<Base>, Vec<String>)> {
        let (mut bases, mut faults) = (Vec::new(), Vec::new());
        for base in self.library.list() {
            match base {
                Ok(troupe_knowledge::BaseInfo {
                    name,
                    model,
                    sources,
                    files,
                    chunks,
                    ..
                }) => bases.push(Base {
                    name,
                    model,
                    sources,
                    files,
                    chunks,
                }),
                Err(fault) => faults.push(fault.to_string()),
            }
        }
        Ok((bases, faults))
    }

    pub async fn add_to_base(
        &self,
        Addition {
            name,
            paths,
            model,
            config,
            progress,
        }: Addition<'_>,
    ) -> Result<Added> {
        use troupe_core::text::count;
        let (cwd, secrets) = (
            crate::app::current_dir()?,
            troupe_tools::Secrets::new(paths.first().map_or(&config.project.root, |first| first)),
        );
        secrets.add(&[config.secrets(), config.granted_secrets()].concat());
        let (hidden, masker) = (
            troupe_actors::layout_for(config, &cwd).0.hidden,
            troupe_actors::blocking(move || Ok(secrets.current())).await?,
        );
        let sources = troupe_knowledge::Sources {
            paths,
            model_is_chosen: model.is_some(),
            model: model.unwrap_or(config.settings.knowledge.model.clone()),
            hidden,
            masker,
        };
        let done = self
            .library
            .add(name, sources, progress)
            .await
            .map_err(sorted)?;
        let summary = format!(
            "{name}: {} indexed, {} unchanged, {} removed, {} left out; {} in all.",
            count(done.changed, "file"),
            done.unchanged,
            done.removed,
            done.unread.len(),
            count(done.chunks, "chunk")
        );
        Ok((
            summary,
            done.unread
                .into_iter()
                .map(|(path, why)| format!("Left out {path}: {why}"))
                .collect(),
        ))
    }

    pub async fn search_base(&self, name: &str, query: &str, top: usize) -> Result<Vec<Hit>> {
        self.library.base(name).map_err(sorted)?;
        Ok(
            troupe_core::ports::Retriever::search(&*self.library, &[name.into()], query, top)
                .await?,
        )
    }

    pub fn remove_base(&self, name: &str) -> Result<()> {
        self.library.remove(name).map_err(sorted)
    }
}

#[cfg(feature = "knowledge")]
fn sorted(error: troupe_knowledge::KnowledgeError) -> anyhow::Error {
    match error {
        troupe_knowledge::KnowledgeError::Usage(message) => crate::usage(message),
        other => other.into(),
    }
}

#[cfg(not(feature = "knowledge"))]
impl App {
    fn without_knowledge<T>(&self) -> Result<T> {
        Err(crate::usage(
            "this build has no knowledge bases. Install protoc, then build troupe with its default features, or with `--features knowledge`",
        ))
    }

    pub fn bases(&self) -> Result<(Vec<Base>, Vec<String>)> {
        self.without_knowledge()
    }

    pub async fn add_to_base(&self, _: Addition<'_>) -> Result<Added> {
        self.without_knowledge()
    }

    pub async fn search_base(&self, _: &str, _: &str, _: usize) -> Result<Vec<Hit>> {
        self.without_knowledge()
    }

    pub fn remove_base(&self, _: &str) -> Result<()> {
        self.without_knowledge()
    }
}
