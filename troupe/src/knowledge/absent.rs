//! What a build without the `knowledge` feature has in place of the built-in bases.

use super::{Addition, BaseList, IndexReport};
use crate::{
    error::{Error, Result},
    project::Project,
};
use troupe_actors::{Registration, Registry};
use troupe_config::Dirs;

pub(crate) struct BuiltInBases;

impl BuiltInBases {
    pub fn new(_: &Dirs) -> Self {
        Self
    }

    pub fn register(&self, _: &Registry) -> Option<Registration> {
        None
    }

    pub fn report_downloads(&self, _: impl Fn(&str) + Send + Sync + 'static) {}

    pub async fn list(&self) -> Result<BaseList> {
        Err(Error::NoKnowledge)
    }

    pub async fn add(&self, _: &Project, _: Addition<'_>) -> Result<IndexReport> {
        Err(Error::NoKnowledge)
    }

    pub async fn remove(&self, _: &str) -> Result<()> {
        Err(Error::NoKnowledge)
    }
}
