//! Finds out, once for the process, which kind of sandbox works here.

use crate::{SandboxError, confine};
use std::{
    path::{Path, PathBuf},
    process::Stdio,
};
use tokio::sync::OnceCell;

/// A kind of sandbox that works on this machine.
#[derive(Clone, Debug, PartialEq)]
pub enum Backend {
    Bubblewrap {
        program: PathBuf,
        /// One can be started inside another, which shared loopbacks and mounted copies need.
        nests: bool,
    },
    Landlock,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Bubblewrap { .. } => "bubblewrap",
            Self::Landlock => "Landlock",
        })
    }
}

/// The kinds that may be used, bubblewrap first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backends {
    pub bubblewrap: bool,
    pub landlock: bool,
    pub overlays: bool,
}

static BUBBLEWRAP: OnceCell<Result<Backend, String>> = OnceCell::const_new();

/// The kernel's switches that keep bubblewrap from making a user namespace: each with the value that does so, and the cure.
const SWITCHES: [(&str, &str, &str); 3] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor denies it user namespaces. As root, write `profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` \
         to /etc/apparmor.d/bwrap, and run `apparmor_parser -r /etc/apparmor.d/bwrap`",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are off. As root, run `sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "User namespaces are off. As root, run `sysctl user.max_user_namespaces=10000`",
    ),
];

/// What to do about a bubblewrap that fails. `read` gives the value of a switch.
fn cure(read: impl Fn(&str) -> Option<String>) -> &'static str {
    let is_set = |name: &str, value: &str| read(name).is_some_and(|found| found.trim() == value);
    match SWITCHES.iter().find(|(name, value, _)| is_set(name, value)) {
        Some((_, _, cure)) => cure,
        None => {
            "It needs user namespaces and a /proc of its own, which a container must be started to allow"
        }
    }
}

impl Backends {
    /// Why commands do not run under bubblewrap, with the cure, if they do not.
    pub async fn why_not_bubblewrap(self) -> Option<String> {
        if !self.bubblewrap {
            return Some("`sandbox.backend` leaves bubblewrap out".into());
        }
        BUBBLEWRAP.get_or_init(try_bubblewrap).await.clone().err()
    }
    /// The first of them that works. The error says what is wrong with each.
    pub async fn choose(self) -> Result<Backend, SandboxError> {
        let mut faults = Vec::new();
        if self.bubblewrap {
            match BUBBLEWRAP.get_or_init(try_bubblewrap).await {
                Ok(backend) => return Ok(backend.clone()),
                Err(fault) => faults.push(fault.clone()),
            }
        }
        if self.landlock {
            match confine::landlock_abi() {
                confine::OLDEST_ABI.. => return Ok(Backend::Landlock),
                0 => faults.push("the kernel has no Landlock".into()),
                _ => faults.push("the kernel's Landlock is too old".into()),
            }
        }
        Err(SandboxError::Unavailable(faults.join("; ")))
    }
}

async fn try_bubblewrap() -> Result<Backend, String> {
    let program = find_bubblewrap()
        .ok_or("bubblewrap is not installed; your system has a package of that name")?;
    let nests = probe(&program, true).await.is_ok();
    if !nests && let Err(fault) = probe(&program, false).await {
        let cure = cure(|name| std::fs::read_to_string(Path::new("/proc/sys").join(name)).ok());
        return Err(format!("bubblewrap fails ({fault}). {cure}"));
    }
    Ok(Backend::Bubblewrap { program, nests })
}

fn find_bubblewrap() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // The system's own first: a folder on PATH may lie in a workspace, where a command could have put another.
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("bwrap"))
        .filter(|program| program.is_file())
        .min_by_key(|program| !program.starts_with("/usr"))
}

/// Runs a harmless command in a sandbox, which if `nested` is inside another. The error is what bubblewrap said.
async fn probe(program: &Path, nested: bool) -> Result<(), String> {
    const FLAGS: &str =
        "--unshare-user --unshare-pid --unshare-net --ro-bind / / --dev /dev --proc /proc --";
    let mut command = tokio::process::Command::new(program);
    if nested {
        command
            .args(["--unshare-user", "--dev-bind", "/", "/", "--"])
            .arg(program);
    }
    command
        .args(FLAGS.split(' '))
        .arg(program)
        .arg("--version")
        .env_clear()
        .stdin(Stdio::null());
    let output = command.output().await.map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cure_is_that_of_the_switch_that_is_set() {
        let ubuntu = |name: &str| name.starts_with("kernel/").then(|| "1\n".to_owned());
        assert!(cure(ubuntu).contains("apparmor_parser"));
        assert!(cure(|_| Some("0\n".into())).contains("sysctl"));
        assert!(cure(|_| None).contains("container"));
    }
}
