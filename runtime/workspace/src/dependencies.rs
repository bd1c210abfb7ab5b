//! The files by which package managers know what to install.

use std::path::Path;

const LOCK_FILES: [&str; 10] = [
    "Cargo.lock",
    "package-lock.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "uv.lock",
    "poetry.lock",
    "go.mod",
    "go.sum",
    "Gemfile.lock",
];

/// Whether a file is one in which a project names its dependencies.
pub fn names_dependencies(path: &Path) -> bool {
    const MANIFESTS: [&str; 9] = [
        "Cargo.toml",
        "package.json",
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "Pipfile",
        "go.mod",
        "Gemfile",
        "pom.xml",
    ];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_list =
        name.starts_with("requirements") || path.with_file_name("").ends_with("requirements");
    MANIFESTS.contains(&&*name) || (is_list && name.ends_with(".txt"))
}

pub(crate) fn is_lock_file(path: &Path) -> bool {
    LOCK_FILES.iter().any(|name| path.ends_with(name))
}
