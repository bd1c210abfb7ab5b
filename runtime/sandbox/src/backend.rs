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

impl Backends {
    /// The first of them that works. The error says what is wrong with each.
    pub async fn choose(self) -> Result<Backend, SandboxError> {
        static BUBBLEWRAP: OnceCell<Result<Backend, String>> = OnceCell::const_new();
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
    let program = find_bubblewrap().ok_or("bubblewrap is not installed")?;
    let nests = probe(&program, true).await.is_ok();
    if !nests {
        probe(&program, false)
            .await
            .map_err(|fault| format!("bubblewrap fails: {fault}"))?;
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
