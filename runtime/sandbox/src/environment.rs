//! The variables that a command starts with.

use crate::{Layout, Rights, caches::Caches, network};
use std::{ffi::OsString, fs, path::Path};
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
/// would otherwise read them all again.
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

/// The registries that the person's `.npmrc` names, as variables. The file is hidden, since it often holds a token.
fn npm_registries(home: &Path) -> Vec<(OsString, OsString)> {
    let bytes = fs::read(home.join(".npmrc")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut variables = Vec::new();
    for (key, value) in text
        .trim_start_matches('\u{feff}')
        .lines()
        .filter_map(|line| line.split_once('='))
    {
        let key = key.trim();
        let value = value.trim().trim_matches(['"', '\'']);
        let is_registry = key == "registry" || (key.starts_with('@') && key.ends_with(":registry"));
        if is_registry && !value.contains(['@', '\0']) {
            variables.push((format!("npm_config_{key}").into(), value.into()));
        }
    }
    variables
}

impl Layout {
    /// Points tools at the temporary folder, the caches and the proxy.
    fn redirect(
        &self,
        env: &mut Vec<(OsString, OsString)>,
        rights: &Rights,
        caches: &Caches,
        tmp: &Path,
    ) {
        env.push(("TMPDIR".into(), tmp.into()));
        env.push(("GOCACHE".into(), tmp.join(GO_CACHE).into()));
        // A link would let an edit in an environment change the cache.
        env.push(("UV_LINK_MODE".into(), "copy".into()));
        // pyenv's `pip` fails after each install if it cannot rewrite its shims. bash prefers this function.
        if std::env::var("PATH").is_ok_and(|path| path.contains("pyenv")) {
            env.push(("BASH_FUNC_pyenv-rehash%%".into(), "() { :\n}".into()));
        }
        for (name, folder) in &caches.variables {
            env.push((name.into(), folder.into()));
        }
        if let Some(maven) = &caches.maven {
            append(
                env,
                "MAVEN_OPTS",
                " ",
                &format!("-Dmaven.repo.local={}", maven.display()),
            );
        }
        // LFS needs a folder that it can write in, even for `git status`.
        if !rights.git {
            let lfs = tmp.join("lfs").to_string_lossy().replace('\'', "'\\''");
            append(
                env,
                "GIT_CONFIG_PARAMETERS",
                " ",
                &format!("'lfs.storage={lfs}'"),
            );
        }
        // A variable would come before the project's own file.
        if rights.downloads
            && !self.workspace.join(".npmrc").exists()
            && let Some(home) = &self.home
        {
            env.splice(0..0, npm_registries(home));
        }
        // Under Landlock these exist and cannot be read, which git takes for a fault and pnpm warns of.
        env.push(("npm_config_userconfig".into(), tmp.join("npmrc").into()));
        let withholds_git = !self.toolchains.git_with_passwords.is_empty();
        if withholds_git && !rights.downloads && !rights.git {
            env.push(("GIT_CONFIG_GLOBAL".into(), "/dev/null".into()));
        }
        if rights.downloads && !rights.network {
            let proxy = format!("'http.proxy=http://127.0.0.1:{}'", network::PROXY_PORT);
            append(env, "GIT_CONFIG_PARAMETERS", " ", &proxy);
            for (name, value) in network::variables() {
                env.push((name.into(), value.into()));
            }
            for name in ["MAVEN_OPTS", "GRADLE_OPTS"] {
                append(env, name, " ", &network::java_options());
            }
        }
    }
    /// A command's variables. Of two with one name, the later holds.
    pub(crate) fn environment(
        &self,
        rights: &Rights,
        caches: &Caches,
        tmp: &Path,
    ) -> Vec<(OsString, OsString)> {
        let mut env: Vec<(OsString, OsString)> = std::env::vars_os()
            .filter(|(name, value)| {
                self.is_inherited(rights, &name.to_string_lossy(), &value.to_string_lossy())
            })
            .collect();
        for (name, value) in NON_INTERACTIVE {
            env.push((name.into(), value.into()));
        }
        if !rights.unconfined {
            self.redirect(&mut env, rights, caches, tmp);
        }
        // A private copy is a mount of its own, and its repository may lie above it.
        env.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()));
        if self.private {
            append(&mut env, "GIT_CONFIG_PARAMETERS", " ", PRIVATE_GIT);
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
        if is_url_with_user && !rights.network && !rights.downloads {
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
