//! `[workers]`: the servers that join a team to workers on other machines.

use crate::{Config, ConfigError, Secret};
use serde::Deserialize;
use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workers {
    /// `HOST:PORT`.
    pub temporal: Option<String>,
    pub namespace: String,
    pub queue: String,
    pub api_key: Option<Secret>,
    tls: Option<bool>,
    pub tls_ca: Option<String>,
    pub tls_cert: Option<String>,
    pub tls_key: Option<String>,
    /// A folder, or `s3://BUCKET/PREFIX`.
    pub store: Option<String>,
    /// By default, the machine's.
    pub name: Option<String>,
    /// By default, one for each core.
    pub slots: Option<NonZeroUsize>,
    pub heartbeat_timeout_s: NonZeroU32,
}

fn is_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_in_host = |c: char| c.is_ascii_alphanumeric() || "-_.[]:".contains(c);
        !host.is_empty() && host.chars().all(is_in_host) && port.parse::<u16>().is_ok()
    })
}

impl Workers {
    /// Unless it is set, TLS is on wherever a key or a certificate is.
    pub fn uses_tls(&self) -> bool {
        let has_credentials =
            self.api_key.is_some() || self.tls_ca.is_some() || self.tls_cert.is_some();
        self.tls.unwrap_or(has_credentials)
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let bad = |key, fault: &str| {
            Err(ConfigError::BadValue {
                key,
                fault: fault.into(),
            })
        };
        if !self.temporal.as_deref().is_none_or(is_address) {
            return bad("workers.temporal", "takes HOST:PORT, such as 10.0.0.5:7233");
        }
        let is_store = |store: &str| {
            ["/", "~/", "s3://"]
                .iter()
                .any(|start| store.starts_with(start))
        };
        if !self.store.as_deref().is_none_or(is_store) {
            return bad(
                "workers.store",
                "takes a folder's whole path, or s3://BUCKET/PREFIX",
            );
        }
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return bad("workers.tls_cert", "and `workers.tls_key` go together");
        }
        Ok(())
    }
}

impl Config {
    /// The workers' store, if it is a folder.
    pub fn shared_folder(&self) -> Option<PathBuf> {
        let store = self.settings.workers.store.as_deref()?;
        let is_folder = !store.starts_with("s3://");
        is_folder.then(|| self.dirs.expand(store, Path::new("/")))
    }

    /// A file that `[workers]` names. A relative path starts beside the settings.
    pub fn workers_file(&self, path: Option<&String>) -> Option<PathBuf> {
        Some(self.dirs.expand(path?, &self.dirs.config))
    }
}
