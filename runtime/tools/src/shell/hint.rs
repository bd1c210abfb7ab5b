//! Tells a model when the sandbox is the likely cause of a command's failure, and what to ask for.

use troupe_sandbox::Profile;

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
const NO_WRITING: &[&str] = &[
    "read-only file system",
    "erofs",
    "permission denied",
    "eacces",
];

/// `may_ask` is whether anybody could grant more.
pub fn hint(output: &str, profile: &Profile, read_only: bool, may_ask: bool) -> Option<String> {
    let output = output.to_lowercase();
    let line_with = |signs: &[&str]| {
        let mut lines = output.lines();
        lines.find(|line| signs.iter().any(|sign| line.contains(sign)))
    };
    // The shell says the same of a script that is not executable.
    let denied = line_with(NO_WRITING).filter(|_| !output.ends_with("[exit code 126]"));
    let (cause, need) = match denied {
        _ if profile.unconfined => return None,
        _ if !profile.network && line_with(NO_NETWORK).is_some() => ("has no network", "network"),
        Some(_) if read_only => {
            return Some("With `read_only` nothing can be written; run it again without.".into());
        }
        Some(line) if line.contains(".git/") && !profile.git => ("protects .git", "git"),
        Some(_) if profile.write => (
            "lets it write only the working directory and $TMPDIR",
            "full",
        ),
        Some(_) => ("is read-only", "full"),
        None => return None,
    };
    let cure = if may_ask {
        format!(
            "If it needs that, run it again with `escalate` (the reason) and `needs: \"{need}\"`."
        )
    } else {
        "More cannot be granted here: go on without it, or say what you need.".into()
    };
    Some(format!("The sandbox {cause}. {cure}"))
}
