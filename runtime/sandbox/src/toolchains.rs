//! What commands need of the person's private folders: programs, their libraries and their settings. It blocks.

use crate::Layout;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use troupe_core::secrets::secrets_in;

/// Where managers keep toolchains and environments, below the home folder.
const MANAGED: &str = ".agents/skills .rustup .cargo/bin .cargo/registry .cargo/git .pyenv .virtualenvs .nvm .volta .fnm .bun .deno \
    .asdf .rbenv .rvm .sdkman .jdks .gvm .goenv sdk go/bin go/pkg .conda/envs .conda/pkgs miniconda3 anaconda3 miniforge3 \
    mambaforge micromamba .pixi .dotnet .nuget/packages .ghcup .opam .m2/repository .local/lib .local/pipx \
    .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/pnpm .local/share/fnm .local/share/mise \
    .local/share/gem .local/share/pypoetry .local/share/virtualenvs .local/share/hatch .local/share/mamba \
    .local/share/fonts .local/state/fnm_multishells .cache/pre-commit .cache/node .cache/pypoetry/virtualenvs \
    .cache/ms-playwright .cache/puppeteer .cache/Cypress .cache/huggingface/hub";

/// Tools' settings, below the home folder.
const SETTINGS: &str = ".gitconfig .gitignore .gitignore_global .gitattributes .config/git/config .config/git/ignore \
    .config/git/attributes .cargo/config .cargo/config.toml .pip/pip.conf .config/pip/pip.conf .config/uv/uv.toml .condarc \
    .config/go/env .config/mise/config.toml .config/pnpm/rc .tool-versions .python-version .nvmrc .editorconfig .rustfmt.toml";

/// Variables that name a toolchain, an environment or certificates.
const VARIABLES: &str = "RUSTUP_HOME PYENV_ROOT NVM_DIR VOLTA_HOME SDKMAN_DIR ASDF_DATA_DIR MISE_DATA_DIR GOROOT \
    GOMODCACHE JAVA_HOME ANDROID_HOME VIRTUAL_ENV CONDA_PREFIX UV_PROJECT_ENVIRONMENT UV_PYTHON_INSTALL_DIR PNPM_HOME \
    GEM_HOME HOMEBREW_PREFIX GIT_CONFIG_GLOBAL SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE \
    LD_LIBRARY_PATH PKG_CONFIG_PATH";

/// A folder that holds one of these is an installation, and nothing else.
const MARKERS: [&str; 6] = [
    "pyvenv.cfg",
    "conda-meta",
    "go.env",
    "jmods",
    "Cellar",
    "lib/node_modules",
];
/// What programs in any other `bin` need of the folder above it.
const BESIDE_BIN: [&str; 5] = ["lib", "lib64", "libexec", "include", "share"];
const GIT_SETTINGS: [&str; 2] = [".gitconfig", ".config/git/config"];
const MAX_GIT_FILES: usize = 100;
/// Of a folder on `PATH`, whose links are followed.
const MAX_PROGRAMS: usize = 2000;

/// What is open to commands in the private folders. A link is listed with its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Toolchains {
    pub open: Vec<PathBuf>,
    /// Settings that hold a password, which only a command with a grant for the network or git needs.
    pub with_passwords: Vec<PathBuf>,
    /// Those of them that are git's.
    pub git_with_passwords: Vec<PathBuf>,
}

struct Finder<'a> {
    private: &'a [PathBuf],
    home: &'a Path,
    found: BTreeSet<PathBuf>,
}

impl Toolchains {
    pub fn find(home: &Path, private: &[PathBuf], workspace: &Path) -> Self {
        let mut finder = Finder {
            private,
            home,
            found: BTreeSet::new(),
        };
        for name in MANAGED.split_whitespace() {
            finder.add(&home.join(name));
        }
        for path in VARIABLES.split_whitespace().flat_map(paths_in) {
            finder.add(&path);
        }
        for (variable, parts) in [
            ("CARGO_HOME", &["bin", "registry", "git", "config.toml"][..]),
            ("GOPATH", &["bin", "pkg"]),
        ] {
            for top in paths_in(variable) {
                for part in parts {
                    finder.add(&top.join(part));
                }
            }
        }
        for folder in paths_in("PATH") {
            finder.add_programs(&folder);
        }
        finder.add_environment_of(workspace);
        finder.add_repository_of(workspace);
        finder.add(Path::new("/etc/resolv.conf"));
        let mut settings: Vec<PathBuf> = SETTINGS
            .split_whitespace()
            .map(|name| home.join(name))
            .collect();
        let mut of_git = named_by_git(home);
        settings.extend_from_slice(&of_git);
        of_git.extend(GIT_SETTINGS.map(|name| home.join(name)));
        let (with_passwords, harmless): (Vec<_>, Vec<_>) =
            settings.into_iter().partition(|path| holds_password(path));
        for path in harmless {
            finder.add(&path);
        }
        let mut open = Vec::from_iter(finder.found);
        open.dedup_by(|later, earlier| later.starts_with(earlier));
        of_git.retain(|path| with_passwords.contains(path));
        Self {
            open,
            git_with_passwords: of_git,
            with_passwords,
        }
    }
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    let list = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&list)
        .filter(|path| path.is_absolute())
        .collect()
}

fn holds_password(settings: &Path) -> bool {
    let text = fs::read_to_string(settings).unwrap_or_default();
    !secrets_in(&text).is_empty()
}

/// The files that the person's git settings include, or name as lists of patterns.
fn named_by_git(home: &Path) -> Vec<PathBuf> {
    let mut named = Vec::new();
    let mut pending = Vec::from(GIT_SETTINGS.map(|name| home.join(name)));
    while let Some(file) = pending.pop()
        && named.len() < MAX_GIT_FILES
    {
        for (key, value) in crate::git_config::entries(&file).unwrap_or_default() {
            let is_include = key.starts_with("include") && key.ends_with(".path");
            if is_include
                || ["core.excludesfile", "core.attributesfile", "core.hookspath"].contains(&&*key)
            {
                let path = match value.strip_prefix("~/") {
                    Some(rest) => home.join(rest),
                    None => file.with_file_name("").join(value),
                };
                if is_include {
                    pending.push(path.clone());
                }
                named.push(path);
            }
        }
    }
    named
}

impl Finder<'_> {
    /// Whether a path lies in a private folder, and is not the whole of the home folder.
    fn is_private(&self, path: &Path) -> bool {
        self.private
            .iter()
            .any(|folder| path.starts_with(folder) && path != folder)
            && !self.home.starts_with(path)
    }

    fn add(&mut self, path: &Path) {
        if !path.exists() {
            return;
        }
        for path in [path.to_owned()].into_iter().chain(path.canonicalize()) {
            if self.is_private(&path) && !path.iter().any(|part| part == "..") {
                self.found.insert(path);
            }
        }
    }

    /// Adds a folder on `PATH`, and what the links in it lead to.
    fn add_programs(&mut self, named: &Path) {
        self.add(named);
        let Ok(folder) = &named.canonicalize() else {
            return;
        };
        if !self.is_private(folder) {
            return;
        }
        self.add_bin(folder);
        for entry in fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_PROGRAMS)
        {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(program) = entry.path().canonicalize()
            {
                self.add_program(&program);
            }
        }
    }

    fn add_program(&mut self, program: &Path) {
        if !self.is_private(program) || self.found.iter().any(|known| program.starts_with(known)) {
            return;
        }
        match program.parent() {
            Some(folder) if folder.ends_with("bin") => self.add_bin(folder),
            _ => self.add(program),
        }
    }

    fn add_bin(&mut self, folder: &Path) {
        self.add(folder);
        let Some(top) = folder.parent().filter(|_| folder.ends_with("bin")) else {
            return;
        };
        if top == self.home || top == self.home.join(".local") {
            return;
        }
        if MARKERS.iter().any(|marker| top.join(marker).exists()) {
            return self.add(top);
        }
        for name in BESIDE_BIN {
            self.add(&top.join(name));
        }
    }

    /// Adds the objects that the repository borrows, and the link of each of its worktrees. Git would take one that it
    /// cannot see for deleted, and prune it.
    fn add_repository_of(&mut self, workspace: &Path) {
        let layout = Layout {
            workspace: workspace.into(),
            ..Layout::default()
        };
        for git in layout.git_folders() {
            for entry in fs::read_dir(git.join("worktrees"))
                .into_iter()
                .flatten()
                .flatten()
            {
                let named = fs::read_to_string(entry.path().join("gitdir")).unwrap_or_default();
                if let Ok(link) = entry.path().join(named.trim_end()).canonicalize()
                    && link.ends_with(".git")
                    && link.is_file()
                {
                    self.add(&link);
                }
            }
            let objects = git.join("objects");
            let alternates =
                fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
            for borrowed in alternates
                .lines()
                .filter_map(|line| objects.join(line).canonicalize().ok())
            {
                if borrowed.ends_with("objects") && borrowed.join("pack").is_dir() {
                    self.add(&borrowed);
                }
            }
        }
    }

    /// Adds a virtual environment that the project links to, and the Python that it was made from. A command can write
    /// both names, so they open only what is plainly an installation.
    fn add_environment_of(&mut self, workspace: &Path) {
        for name in [".venv", "venv", "env"] {
            let Ok(environment) = workspace.join(name).canonicalize() else {
                continue;
            };
            if !environment.join("pyvenv.cfg").is_file() {
                continue;
            }
            if !environment.starts_with(workspace) {
                self.add(&environment);
            }
            if let Ok(python) = environment.join("bin/python").canonicalize()
                && python
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
                && python
                    .parent()
                    .is_some_and(|folder| folder.ends_with("bin"))
            {
                self.add_program(&python);
            }
        }
    }
}
