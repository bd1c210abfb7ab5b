//! The variables that a command starts with.

use crate::{Layout, Rights, guard::REFLOG_MARK};
use std::{ffi::OsString, path::Path};
use troupe_core::secrets::is_secret_name;

/// Set for every command, since nobody is there to see colours, turn pages or answer prompts.
const NON_INTERACTIVE: [(&str, &str); 8] = [
    ("NO_COLOR", "1"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("npm_config_update_notifier", "false"),
];

impl Layout {
    /// A command's variables. Of two with one name, the later holds.
    pub(crate) fn environment(&self, rights: &Rights, tmp: &Path) -> Vec<(OsString, OsString)> {
        let mut env: Vec<(OsString, OsString)> = std::env::vars_os()
            .filter(|(name, value)| {
                self.is_inherited(rights, &name.to_string_lossy(), &value.to_string_lossy())
            })
            .collect();
        for (name, value) in NON_INTERACTIVE {
            env.push((name.into(), value.into()));
        }
        if !rights.unconfined {
            env.push(("TMPDIR".into(), tmp.into()));
            env.push(("GOCACHE".into(), tmp.join("go-build").into()));
            if !rights.git {
                env.push(("GIT_REFLOG_ACTION".into(), REFLOG_MARK.into()));
            }
        }
        // A private copy is a mount of its own, and its repository may lie above it.
        env.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()));
        if let Some((from, to)) = &self.moved
            && let Some(from) = from.to_str()
            && let Some(to) = to.to_str()
        {
            for (_, value) in &mut env {
                if let Some(text) = value.to_str() {
                    *value = with_paths_moved(text, from, to).into();
                }
            }
        }
        for (name, value) in &self.env {
            env.push((name.into(), value.into()));
        }
        env.retain(|(_, value)| !self.holds_secret(&value.to_string_lossy()));
        env
    }

    /// Whether a variable of troupe's own environment is passed on.
    fn is_inherited(&self, rights: &Rights, name: &str, value: &str) -> bool {
        if name.starts_with("TROUPE_") {
            return false;
        }
        if rights.unconfined {
            return true;
        }
        if is_secret_name(name) && !name.starts_with("GIT_CONFIG_KEY") {
            return false;
        }
        let is_url_with_user = value.contains("://") && value.contains('@');
        if is_url_with_user && !rights.network {
            return false;
        }
        // It points outside the workspace, where a build could not write.
        let path = Path::new(value);
        let is_unusable = name == "CARGO_TARGET_DIR"
            && path.is_absolute()
            && !self.writable.iter().any(|folder| path.starts_with(folder));
        !is_unusable
    }

    fn holds_secret(&self, value: &str) -> bool {
        self.secrets
            .iter()
            .any(|secret| value == secret || (secret.len() >= 8 && value.contains(secret)))
    }
}

/// A list such as `PATH`, with each path at or below `from` moved to `to`.
fn with_paths_moved(list: &str, from: &str, to: &str) -> String {
    let paths: Vec<String> = list
        .split(':')
        .map(|path| match path.strip_prefix(from) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{to}{rest}"),
            _ => path.to_owned(),
        })
        .collect();
    paths.join(":")
}
