//! Chooses the file that is run as a sandbox helper.

use crate::{SandboxError, own_program};
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
};
use tokio::{fs, process::Command, sync::OnceCell};

/// A program that is only the helper. It starts sooner than troupe, in a quarter of the memory.
const SMALL_PROGRAM: &str = "troupe-sandbox";
/// What that program prints for `--version`.
pub const HELPER_VERSION: &str = concat!("troupe-sandbox ", env!("CARGO_PKG_VERSION"));

/// [`SMALL_PROGRAM`] if it was installed with this program, or else this one.
pub(crate) async fn helper_program() -> Result<&'static Path, SandboxError> {
    static CHOSEN: OnceCell<PathBuf> = OnceCell::const_new();
    let own = own_program()?;
    let choose = || async { small_program(own).await.unwrap_or_else(|| own.into()) };
    Ok(CHOSEN.get_or_init(choose).await)
}

async fn small_program(own: &Path) -> Option<PathBuf> {
    let small = own.with_file_name(SMALL_PROGRAM);
    let found = fs::symlink_metadata(&small).await.ok()?;
    // In a shared folder, somebody else could have put a file or a link there.
    if !found.is_file() || found.uid() != fs::metadata(own).await.ok()?.uid() {
        return None;
    }
    let mut command = Command::new(&small);
    command.arg("--version").env_clear().stdin(Stdio::null());
    let said = command.output().await.ok()?.stdout;
    // An older one may lack a defence.
    (said.trim_ascii() == HELPER_VERSION.as_bytes()).then_some(small)
}
