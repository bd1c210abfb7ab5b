//! Finds out, once for the process, which kind of sandbox works here.

use crate::{SandboxError, confine};
use std::{path::PathBuf, process::Stdio};
use tokio::sync::OnceCell;

#[derive(Clone, Debug, PartialEq)]
pub enum Backend {
    Bubblewrap {
        program: PathBuf,
        /// One can be started inside another, which shared loopbacks and overlays need.
        nests: bool,
    },
    Landlock,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Landlock {
            "Landlock"
        } else {
            "bubblewrap"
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
    let path = std::env::var_os("PATH").unwrap_or_default();
    let candidates = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("bwrap"));
    // The system's own first: a folder on PATH may lie in a workspace, where a command could have put another.
    let program = candidates
        .filter(|program| program.is_file())
        .min_by_key(|program| !program.starts_with("/usr"));
    let program = program.ok_or("bubblewrap is not installed")?;
    let attempt = async |nested: bool| {
        let mut command = tokio::process::Command::new(&program);
        if nested {
            command
                .args(["--unshare-user", "--dev-bind", "/", "/", "--"])
                .arg(&program);
        }
        command.args(
            "--unshare-user --unshare-pid --unshare-net --ro-bind / / --dev /dev --proc /proc --"
                .split(' '),
        );
        let output = command
            .arg(&program)
            .arg("--version")
            .env_clear()
            .stdin(Stdio::null())
            .output()
            .await
            .map_err(|e| e.to_string())?;
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
        }
    };
    let nests = attempt(true).await.is_ok();
    if !nests {
        attempt(false)
            .await
            .map_err(|fault| format!("bubblewrap fails: {fault}"))?;
    }
    Ok(Backend::Bubblewrap { program, nests })
}
