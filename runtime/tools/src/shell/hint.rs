//! Tells a model when the sandbox is the likely cause of a command's failure, and what to ask for.

use super::CommandOutput;
use std::path::PathBuf;
use troupe_core::secrets::STAND_IN;
use troupe_sandbox::Rights;

/// A shell's exit code for a file that it cannot run.
const NOT_EXECUTABLE: i32 = 126;

const NO_NETWORK: &[&str] = &[
    "could not resolve",
    "couldn't resolve",
    "failure in name resolution",
    "name or service not known",
    "network is unreachable",
    "no such host",
    "eai_again",
    "enotfound",
    "enetunreach",
    "dns error",
    "failed to establish a new connection",
    "unknownhostexception",
];
const NO_PROCESSES: &[&str] = &[
    "fork: resource temporarily",
    "fork: retry",
    "cannot fork",
    "can't start new thread",
];
const NO_WRITING: &[&str] = &[
    "read-only file system",
    "erofs",
    "permission denied",
    "eacces",
];

/// Advice for a failed command whose output shows that the sandbox stopped it.
///
/// `may_ask` is whether anybody could grant more.
pub fn hint(
    command: &str,
    ran: &CommandOutput,
    rights: &Rights,
    read_only: bool,
    may_ask: bool,
) -> Option<String> {
    if rights.unconfined {
        return None;
    }
    let output = ran.text.to_lowercase();
    let line_with = |signs: &[&str]| {
        let mut lines = output.lines();
        lines.find(|line| signs.iter().any(|sign| line.contains(sign)))
    };
    if !rights.network && line_with(NO_NETWORK).is_some() {
        if rights.downloads {
            return Some(advice(
                "reaches hosts only through $HTTPS_PROXY",
                "full",
                may_ask,
            ));
        }
        return Some(advice("has no network", "network", may_ask));
    }
    let writes_env = (command.contains(".env") || output.contains(".env"))
        && line_with(&["read-only file system", "resource busy"]).is_some();
    if !rights.secrets && (writes_env || output.contains(STAND_IN)) {
        return Some(advice(
            "shows .env files read-only, with stand-ins for their secrets",
            "secrets",
            may_ask,
        ));
    }
    if line_with(NO_PROCESSES).is_some() {
        return Some(
            "Commands have reached the limit on processes. Kill a job, or run fewer at once."
                .into(),
        );
    }
    // The shell also says "permission denied" of a script that is not executable.
    if ran.exit_code == Some(NOT_EXECUTABLE) {
        return None;
    }
    let denial = line_with(NO_WRITING)?;
    Some(if read_only {
        "With `read_only` nothing can be written; run it again without.".into()
    } else if denial.contains(".git/") && !rights.git {
        advice("protects .git", "git", may_ask)
    } else if rights.write {
        let cause = "lets it write only the working directory and $TMPDIR";
        advice(cause, "full", may_ask)
    } else {
        advice("is read-only", "full", may_ask)
    })
}

/// Whether a command may have failed for a path that it could not see.
pub fn may_be_closed(output: &str, rights: &Rights) -> bool {
    let output = output.to_lowercase();
    !rights.unconfined
        && ["no such file", "permission denied", "enoent", "not found"]
            .iter()
            .any(|sign| output.contains(sign))
}

/// Whether a program failed to import a package.
pub fn lacks_package(output: &str, rights: &Rights) -> bool {
    let signs = [
        "Cannot find module",
        "Cannot find package",
        "No module named",
    ];
    !rights.unconfined && signs.iter().any(|sign| output.contains(sign))
}

/// Advice for a failed import, when dependencies lead to these private paths.
pub fn of_linked(paths: &[PathBuf]) -> Option<String> {
    let names: Vec<String> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    (!names.is_empty()).then(|| {
        format!(
            "The sandbox does not show {}, to which dependencies lead. The user can list that in `sandbox.readable`.",
            troupe_core::text::some_of(&names, 5)
        )
    })
}

/// Advice for a failed command that names these private paths.
pub fn of_private(paths: &[PathBuf], may_ask: bool) -> Option<String> {
    let cause = format!("does not show the user's own {}", paths.first()?.display());
    Some(advice(&cause, "read", may_ask))
}

fn advice(cause: &str, need: &str, may_ask: bool) -> String {
    let cure = if may_ask {
        format!(
            "If it needs that, run it again with `escalate` (the reason) and `needs: \"{need}\"`."
        )
    } else {
        "More cannot be granted here: go on without it, or say what you need.".into()
    };
    format!("The sandbox {cause}. {cure}")
}
