//! Gives commands caches of the project's own, so that none can alter what the person's builds later run. It blocks.

use crate::{Layout, Rights, private_dir};
use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

/// Tells backups to skip a folder.
const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

/// Caches that tools write at every use: each variable, with its folder.
const SCRATCH: [(&str, &str); 8] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("UV_CACHE_DIR", "xdg/uv"),
    ("PIP_CACHE_DIR", "xdg/pip"),
    ("YARN_CACHE_FOLDER", "xdg/yarn"),
    ("npm_config_cache", "npm"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("CCACHE_DIR", "xdg/ccache"),
    ("GRADLE_USER_HOME", "gradle"),
];

/// Stores that builds read their dependencies from: each folder, with a part that is there after a download. The person's
/// own serves, read-only, until the project has downloaded into one of these.
const CARGO: (&str, &str) = ("cargo", "registry");
const GO: (&str, &str) = ("go", "pkg/mod");
const PRE_COMMIT: (&str, &str) = ("pre-commit", "db.db");
const MAVEN: (&str, &str) = ("maven", "org");

/// What stays the person's in cargo's folder.
const OWN_IN_CARGO: [&str; 3] = ["bin", "config", "config.toml"];

/// The caches of one command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Caches {
    pub variables: Vec<(String, PathBuf)>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub maven: Option<PathBuf>,
    /// The project's folder for cargo, and the person's, in whose place bubblewrap mounts it. At another path, every
    /// dependency would be built again.
    pub cargo: Option<(PathBuf, PathBuf)>,
}

impl Caches {
    pub fn prepare(
        layout: &Layout,
        rights: &Rights,
        tmp: &Path,
        has_mounts: bool,
    ) -> io::Result<Self> {
        let mut caches = Self::default();
        let (Some(top), Some(home), false) = (&layout.caches, &layout.home, rights.unconfined)
        else {
            return Ok(caches);
        };
        let mut scratch = tmp.join("caches");
        if rights.write || rights.downloads {
            scratch = top.join(if layout.is_check { "checks" } else { "scratch" });
            make_scratch(top, &scratch, home, layout)?;
            caches.writable.push(scratch.clone());
        }
        for (variable, name) in SCRATCH {
            caches.variables.push((variable.into(), scratch.join(name)));
        }
        // npm warns of this variable.
        let uses_pnpm = ["pnpm-lock.yaml", "pnpm-workspace.yaml"]
            .iter()
            .any(|name| layout.workspace.join(name).exists());
        if uses_pnpm || rights.downloads {
            for variable in ["npm_config_store_dir", "pnpm_config_store_dir"] {
                caches
                    .variables
                    .push((variable.into(), scratch.join("pnpm")));
            }
        }
        let own_hooks = home.join(".cache/pre-commit");
        let hooks = caches.store(top, PRE_COMMIT, rights)?.unwrap_or(own_hooks);
        caches.variables.push(("PRE_COMMIT_HOME".into(), hooks));
        caches.maven = caches.store(top, MAVEN, rights)?;
        if let Some(go) = caches.store(top, GO, rights)? {
            caches.variables.push(("GOMODCACHE".into(), go.join(GO.1)));
            caches.variables.push(("GOPATH".into(), go));
        }
        if let Some(cargo) = caches.store(top, CARGO, rights)? {
            let own = std::env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from);
            if has_mounts && let Ok(own) = own.canonicalize() {
                caches.cargo = Some((cargo, own));
            } else {
                for name in OWN_IN_CARGO {
                    // It is usually there already.
                    symlink(own.join(name), cargo.join(name)).ok();
                }
                caches.variables.push(("CARGO_HOME".into(), cargo));
            }
        }
        Ok(caches)
    }

    /// The project's own store, if the command is to use it.
    fn store(
        &mut self,
        top: &Path,
        (name, sign): (&str, &str),
        rights: &Rights,
    ) -> io::Result<Option<PathBuf>> {
        let folder = top.join(name);
        if rights.downloads {
            private_dir(&folder)?;
            self.writable.push(folder.clone());
        } else if folder.join(sign).exists() {
            self.readable.push(folder.clone());
        } else {
            return Ok(None);
        }
        Ok(Some(folder))
    }

    /// The parts of the person's folder for cargo that are mounted again over the project's.
    pub fn own_in_cargo(own: &Path) -> impl Iterator<Item = PathBuf> {
        OWN_IN_CARGO
            .into_iter()
            .map(|name| own.join(name))
            .filter(|path| path.exists())
    }
}

/// Makes the folder, with a link to each of the person's caches that commands may read, such as a test browser.
fn make_scratch(top: &Path, scratch: &Path, home: &Path, layout: &Layout) -> io::Result<()> {
    if scratch.exists() {
        return Ok(());
    }
    let general = scratch.join("xdg");
    private_dir(&general)?;
    fs::write(top.join("CACHEDIR.TAG"), TAG)?;
    for path in &layout.toolchains.open {
        if let Ok(rest) = path.strip_prefix(home.join(".cache")) {
            let link = general.join(rest);
            private_dir(link.parent().unwrap_or(&general))?;
            // Another session may be doing the same.
            symlink(path, link).ok();
        }
    }
    Ok(())
}
