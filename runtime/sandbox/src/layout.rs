//! What a session's commands may see and change, apart from how that is enforced.

use crate::{Mount, Quota, Survey, Toolchains, protection::Protection};
use bstr::ByteSlice;
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};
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

/// The same, but a repository of the home folder's own files is not the project of every folder in it.
pub fn project_top<'a>(folder: &'a Path, home: Option<&Path>) -> Option<&'a Path> {
    let holds_home = |top: &Path| home.is_some_and(|home| home.starts_with(top));
    repository_top(folder).filter(|top| *top == folder || !holds_home(top))
}

/// What a session's commands may see and change. Paths are absolute and free of symbolic links.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub workspace: PathBuf,
    /// The session's own folder, for its temporary files and safety copies.
    pub state: PathBuf,
    pub home: Option<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Where the person's papers are. Only what is named elsewhere in the layout is open in them. None holds another.
    pub private_folders: Vec<PathBuf>,
    /// With what the settings open for reading.
    pub toolchains: Toolchains,
    /// The project's own folder for caches.
    pub caches: Option<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Every command shares this machine's network.
    pub network: bool,
    /// Every command sees the real values of `.env` files.
    pub shows_secrets: bool,
    /// Passed on, whatever their names.
    pub env: Vec<(String, String)>,
    /// A variable that holds one of these is in no child's environment.
    pub secrets: Vec<String>,
    /// Open to the file tools although they lie in a hidden folder: the session's spill files.
    pub readable: Vec<PathBuf>,
    /// The workspace is a private copy, from which `.git` and `.troupe` never land.
    pub private: bool,
    /// The copy is a check's, which nothing of a member's may reach but its changes.
    pub is_check: bool,
    /// What stands at the workspace's path in its place.
    pub mount: Option<Mount>,
    /// For a copy that cannot be mounted: the original, and where it is now. Paths in the environment follow it.
    pub moved: Option<(PathBuf, PathBuf)>,
    /// Open to commands for reading although they lie in a hidden folder: git's objects, for a moved copy.
    pub borrowed: Vec<PathBuf>,
    pub quota: Option<Quota>,
    pub survey: Survey,
}

/// The rights of one command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rights {
    pub write: bool,
    /// It shares this machine's network.
    pub network: bool,
    /// It may add to the project's stores of dependencies. Unless it has `network`, it has the proxy.
    pub downloads: bool,
    pub git: bool,
    pub secrets: bool,
    pub unconfined: bool,
    /// In the private folders.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

impl Layout {
    /// The rights of a command at `level`, with what a person has granted it.
    pub fn rights(&self, level: SandboxLevel, granted: Option<Need>) -> Rights {
        let write = level > SandboxLevel::ReadOnly;
        let network_granted = granted == Some(Need::Network);
        Rights {
            write,
            network: self.network,
            downloads: (write && self.network) || network_granted,
            secrets: self.shows_secrets || granted == Some(Need::Secrets),
            readable: Vec::new(),
            git: granted == Some(Need::Git),
            unconfined: level == SandboxLevel::FullAccess || granted == Some(Need::Full),
            writable: if write {
                self.writable.clone()
            } else {
                Vec::new()
            },
        }
    }

    /// The session's temporary folder.
    pub fn tmp(&self) -> PathBuf {
        self.state.join("tmp")
    }

    /// Where Go keeps what it has built, since it cannot write its usual folder.
    pub fn build_cache(&self) -> PathBuf {
        self.tmp().join(crate::environment::GO_CACHE)
    }

    /// Whether `path` is hidden. The session's own folders are not, although they lie in one that is, as a
    /// private copy does in troupe's home.
    pub fn hides(&self, path: &Path) -> bool {
        let opened = |hidden: &Path| {
            [&self.workspace, &self.tmp()]
                .into_iter()
                .chain(&self.readable)
                .any(|own| path.starts_with(own) && own.starts_with(hidden) && own != hidden)
        };
        let is_below = lies_in(path);
        self.hidden
            .iter()
            .any(|hidden| is_below(hidden) && !opened(hidden))
    }

    /// The private folders that commands do not see into. One inside the workspace is open.
    pub(crate) fn closed_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.private_folders
            .iter()
            .filter(|folder| !folder.starts_with(&self.workspace))
    }

    /// What a command with these rights may read in the private folders, beyond its workspace and repository.
    pub(crate) fn opened<'a>(&'a self, rights: &'a Rights) -> impl Iterator<Item = &'a PathBuf> {
        let mut with_passwords = &[][..];
        if rights.downloads {
            with_passwords = &self.toolchains.with_passwords;
        } else if rights.git {
            with_passwords = &self.toolchains.git_with_passwords;
        }
        self.toolchains
            .open
            .iter()
            .chain(with_passwords)
            .chain(&rights.readable)
    }

    /// Whether `path` is among the person's papers, which tools read only with their leave.
    pub fn is_private(&self, path: &Path) -> bool {
        let is_in = |folder: &PathBuf| path.starts_with(folder);
        self.is_closed(path) && !self.repository().iter().any(is_in)
    }

    /// Whether `path` is private unless it lies in the repository, which only the disk can tell.
    pub(crate) fn is_closed(&self, path: &Path) -> bool {
        let is_in = |folder: &PathBuf| path.starts_with(folder);
        let mut open = self
            .toolchains
            .open
            .iter()
            .chain(&self.writable)
            .chain(&self.readable);
        !is_in(&self.workspace)
            && self.closed_folders().any(is_in)
            && !is_in(&self.tmp())
            && !open.any(is_in)
            && !self.caches.as_ref().is_some_and(is_in)
    }

    /// The inode of each path that bubblewrap mounts over. When one appears or is replaced, a new sandbox is due. It blocks.
    pub(crate) fn mounted_inodes(&self, protection: &Protection) -> Vec<Option<u64>> {
        let inode = |path: &PathBuf| Some(path.metadata().ok()?.ino());
        self.hidden
            .iter()
            .chain(protection.mounted())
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
        let Some(top) = project_top(&self.workspace, self.home.as_deref()) else {
            return Vec::new();
        };
        let git = follow_pointer(&top.join(".git"), top, "gitdir:")
            .or_else(|| top.join(".git").canonicalize().ok());
        let common = git
            .as_ref()
            .and_then(|git| follow_pointer(&git.join("commondir"), git, ""));
        // A `.git` file is not to open a hidden folder by naming it.
        let is_own = |folder: &PathBuf| {
            folder.join("HEAD").exists() && (folder.starts_with(top) || !self.hides(folder))
        };
        let mut folders = vec![top.to_owned()];
        folders.extend(common.filter(is_own));
        folders.extend(git.filter(is_own));
        folders
    }

    /// [`Self::repository`] without its top.
    pub(crate) fn git_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.repository().into_iter().skip(1)
    }

    /// The folders and files beyond the workspace that a command with these rights may write in.
    pub(crate) fn extra_writable(&self, rights: &Rights) -> Vec<PathBuf> {
        let mut folders = rights.writable.clone();
        if rights.git {
            folders.extend(self.git_folders());
        }
        folders
            .into_iter()
            .filter_map(|folder| folder.canonicalize().ok())
            .collect()
    }
}

/// The folder that one of git's pointer files names after `prefix`, relative to `base`.
fn follow_pointer(file: &Path, base: &Path, prefix: &str) -> Option<PathBuf> {
    let text = std::fs::read_to_string(file).ok()?;
    let target = text.strip_prefix(prefix)?.trim();
    base.join(target).canonicalize().ok()
}

/// Whether a path has no doubled or last slash, and no `.` in it, so that its bytes tell its parts.
fn is_tidy(path: &[u8]) -> bool {
    path.starts_with(b"/")
        && !path.ends_with(b"/")
        && !path.ends_with(b"/.")
        && !path.contains_str("//")
        && !path.contains_str("/./")
}

/// [`Path::starts_with`] for one path and many folders. A search asks that of every file, so most folders are
/// ruled out by their first differing byte.
fn lies_in(path: &Path) -> impl Fn(&Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_path_tidy = is_tidy(bytes);
    move |folder| {
        let other = folder.as_os_str().as_encoded_bytes();
        let same = bytes.iter().zip(other).take_while(|(a, b)| a == b).count();
        // Only a slash, or a dot beside one, can be spelt another way.
        let is_other_name = match other.get(same..) {
            Some([b'/', ..] | [b'.'] | [b'.', b'/', ..] | []) | None => false,
            Some(_) => true,
        };
        !(is_path_tidy && is_other_name) && path.starts_with(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_of_a_path_agrees_with_the_slow_one_however_either_is_spelt() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut path = || {
            let parts =
                (0..random.usize(..7)).map(|_| ["/", "/", ".", "a", "文"][random.usize(..5)]);
            PathBuf::from(format!("/{}", parts.collect::<String>()))
        };
        for _ in 0..200_000 {
            let file = path();
            let folder = path();
            assert_eq!(
                lies_in(&file)(&folder),
                file.starts_with(&folder),
                "{file:?} {folder:?}"
            );
        }
    }
}
