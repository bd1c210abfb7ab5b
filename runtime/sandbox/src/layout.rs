//! What a session's commands may see and change, apart from how that is enforced.

use std::path::{Path, PathBuf};
use troupe_core::{approval::Need, policy::SandboxLevel};

const CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".password-store",
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".my.cnf",
    ".vault-token",
    ".terraformrc",
    ".terraform.d/credentials.tfrc.json",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".config/gcloud",
    ".config/gh",
    ".config/glab-cli",
    ".config/hub",
    ".config/git/credentials",
    ".config/rclone",
    ".config/op",
    ".config/sops",
    ".config/containers/auth.json",
    ".config/troupe",
    ".local/share/troupe",
    ".local/share/keyrings",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".huggingface",
    ".mozilla",
    ".config/google-chrome",
    ".config/chromium",
    ".codex/auth.json",
    ".claude/.credentials.json",
    ".claude.json",
    ".local/share/opencode/auth.json",
    ".bash_history",
    ".zsh_history",
    ".Xauthority",
];

/// Where package managers keep downloads. Nothing here is on anyone's `PATH`.
const CACHES: &[&str] = &[
    ".cargo/registry",
    ".cargo/git",
    ".npm",
    ".cache/pip",
    ".cache/uv",
    ".cache/yarn",
    ".cache/pnpm",
    ".local/share/pnpm/store",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
];

/// In `.git`, what would let a command run code outside the sandbox later.
pub(crate) const GIT_CONTROL: &[&str] = &["config", "config.worktree", "hooks", "commondir"];
pub(crate) const PROTECTED: [&str; 2] = [".git", ".troupe"];

/// The usual places of credentials, for a user with this home.
pub fn credential_paths(home: &Path) -> Vec<PathBuf> {
    CREDENTIALS
        .iter()
        .map(|name| home.join(name))
        .chain(["/etc/shadow", "/etc/gshadow", "/etc/ssl/private"].map(PathBuf::from))
        .collect()
}

/// The nearest folder that has a `.git`, from `folder` upwards.
pub fn repository_top(folder: &Path) -> Option<&Path> {
    folder
        .ancestors()
        .find(|folder| folder.join(".git").exists())
}

/// Paths are absolute and free of symbolic links.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub workspace: PathBuf,
    /// The session's own folder, for its temporary files and safety copies.
    pub state: PathBuf,
    pub home: Option<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub network: bool,
    /// Passed on, whatever their names.
    pub env: Vec<(String, String)>,
    /// A variable that holds one of these is in no child's environment.
    pub secrets: Vec<String>,
    /// Open to the file tools although they lie in a hidden folder: the session's spill files.
    pub readable: Vec<PathBuf>,
    /// The workspace is a private copy, from which `.git` and `.troupe` never land.
    pub private: bool,
    pub overlay: Option<Overlay>,
    /// For a real copy: the original, and where it is now. Paths in the environment follow it.
    pub moved: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Overlay {
    /// What is seen through it, and where.
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

/// The rights of one command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub write: bool,
    pub network: bool,
    pub caches: bool,
    pub git: bool,
    pub unconfined: bool,
    pub writable: Vec<PathBuf>,
}

impl Layout {
    pub fn profile(&self, level: SandboxLevel, granted: Option<Need>) -> Profile {
        let write = level > SandboxLevel::ReadOnly;
        Profile {
            write,
            network: self.network || granted == Some(Need::Network),
            caches: write && self.network || granted == Some(Need::Network),
            git: granted == Some(Need::Git),
            unconfined: level == SandboxLevel::FullAccess || granted == Some(Need::Full),
            writable: if write {
                self.writable.clone()
            } else {
                Vec::new()
            },
        }
    }

    pub fn tmp(&self) -> PathBuf {
        self.state.join("tmp")
    }

    /// Hidden, unless the workspace itself lies there, as a private copy does in troupe's home.
    pub fn hides(&self, path: &Path) -> bool {
        let opened = |hidden: &Path| {
            [&self.workspace, &self.tmp()]
                .into_iter()
                .chain(&self.readable)
                .any(|own| path.starts_with(own) && own.starts_with(hidden) && own != hidden)
        };
        self.hidden
            .iter()
            .any(|hidden| path.starts_with(hidden) && !opened(hidden))
    }

    /// Changes when something that bubblewrap mounts over appears or is replaced, which calls for a new sandbox.
    pub(crate) fn mounted(&self, profile: &Profile) -> Vec<Option<u64>> {
        let inode =
            |path: &PathBuf| Some(std::os::unix::fs::MetadataExt::ino(&path.metadata().ok()?));
        self.hidden
            .iter()
            .chain(&self.protected(profile))
            .map(inode)
            .collect()
    }

    pub(crate) fn workspace_holds_secrets(&self) -> bool {
        self.hidden
            .iter()
            .any(|hidden| hidden.starts_with(&self.workspace) && hidden.exists())
    }

    /// The folders that git reads for this workspace: the top of the repository, then its git folders.
    pub(crate) fn repository(&self) -> Vec<PathBuf> {
        let Some(top) = repository_top(&self.workspace) else {
            return Vec::new();
        };
        let follow = |file: PathBuf, base: &Path, prefix: &str| {
            base.join(
                std::fs::read_to_string(file)
                    .ok()?
                    .strip_prefix(prefix)?
                    .trim(),
            )
            .canonicalize()
            .ok()
        };
        let git = follow(top.join(".git"), top, "gitdir:")
            .or_else(|| top.join(".git").canonicalize().ok());
        let common = git
            .as_ref()
            .and_then(|git| follow(git.join("commondir"), git, ""));
        // A `.git` file is not to open a hidden folder by naming it.
        let own = |folder: &PathBuf| {
            folder.join("HEAD").exists() && (folder.starts_with(top) || !self.hides(folder))
        };
        [top.to_owned()]
            .into_iter()
            .chain(common.into_iter().chain(git).filter(own))
            .collect()
    }

    /// The folders beyond the workspace that a profile may write in.
    pub(crate) fn extra_writable(&self, profile: &Profile) -> Vec<PathBuf> {
        let mut folders = profile.writable.clone();
        if let Some(home) = self.home.as_ref().filter(|_| profile.caches) {
            let cargo =
                std::env::var_os("CARGO_HOME").map_or_else(|| home.join(".cargo"), PathBuf::from);
            for cache in CACHES.iter().map(|name| {
                name.strip_prefix(".cargo/")
                    .map_or_else(|| home.join(name), |name| cargo.join(name))
            }) {
                // A first download has no cache yet, and the command could not make one.
                std::fs::create_dir(&cache).ok();
                folders.push(cache);
            }
        }
        if profile.git {
            folders.extend(self.repository().into_iter().skip(1));
        }
        folders
            .into_iter()
            .filter_map(|folder| folder.canonicalize().ok())
            .collect()
    }

    /// What no command of this profile may change in the workspace.
    pub(crate) fn protected(&self, profile: &Profile) -> Vec<PathBuf> {
        if !profile.git {
            return PROTECTED
                .iter()
                .map(|name| self.workspace.join(name))
                .collect();
        }
        let git = self.workspace.join(".git");
        let mut folders: Vec<PathBuf> = self.repository().into_iter().skip(1).collect();
        let modules = folders
            .iter()
            .filter_map(|folder| std::fs::read_dir(folder.join("modules")).ok())
            .flatten()
            .flatten();
        folders.extend(modules.map(|entry| entry.path()).collect::<Vec<_>>());
        let control = folders
            .iter()
            .flat_map(|folder| GIT_CONTROL.iter().map(|name| folder.join(name)));
        control
            .chain([self.workspace.join(".troupe")])
            .chain(git.is_file().then_some(git))
            .collect()
    }
}
