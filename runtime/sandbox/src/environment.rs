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

/// Git's settings in a private copy. Its files keep their sizes and times but not their inodes, and git
/// would otherwise read them all again. LFS needs a folder that it can write in.
const PRIVATE_GIT: &str = "'core.checkStat=minimal' 'core.trustctime=false'";

pub(crate) const GO_CACHE: &str = "go-build";
/// The folder, below a session's temporary one, that holds [`SITE_CUSTOMIZE`].
pub(crate) const PYTHON_FOLDER: &str = "troupe-python";
/// Runs when Python starts in a moved copy, whichever environment it belongs to.
pub(crate) const SITE_CUSTOMIZE: &str = include_str!("sitecustomize.py");

fn append(env: &mut Vec<(OsString, OsString)>, name: &str, separator: &str, value: &str) {
    match env.iter_mut().rfind(|(known, _)| known == name) {
        Some((_, known)) => known.push(format!("{separator}{value}")),
        None => env.push((name.into(), value.into())),
    }
}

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
            env.push(("GOCACHE".into(), tmp.join(GO_CACHE).into()));
            if !rights.git {
                env.push(("GIT_REFLOG_ACTION".into(), REFLOG_MARK.into()));
            }
        }
        // A private copy is a mount of its own, and its repository may lie above it.
        env.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()));
        if self.private {
            let lfs = tmp.join("lfs").to_string_lossy().replace('\'', "'\\''");
            let settings = format!("{PRIVATE_GIT} 'lfs.storage={lfs}'");
            append(&mut env, "GIT_CONFIG_PARAMETERS", " ", &settings);
        }
        if let Some((from, to)) = &self.moved
            && let Some(from) = from.to_str()
            && let Some(to) = to.to_str()
        {
            for (_, value) in &mut env {
                if let Some(text) = value.to_str() {
                    *value = with_paths_moved(text, from, to).into();
                }
            }
            let python = tmp.join(PYTHON_FOLDER);
            append(&mut env, "PYTHONPATH", ":", &python.to_string_lossy());
            env.push(("TROUPE_MOVED_FROM".into(), from.into()));
            env.push(("TROUPE_MOVED_TO".into(), to.into()));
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
        // Copies have the project's path, so in a shared folder one's build would pass for another's.
        let is_outer_target = name == "CARGO_TARGET_DIR" && Path::new(value).is_absolute();
        if is_outer_target && self.private {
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
        !is_outer_target || self.writable.iter().any(|folder| path.starts_with(folder))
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
