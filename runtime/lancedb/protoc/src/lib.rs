//! The one function of `protobuf-src` that lance's build scripts call.

use std::path::PathBuf;

/// The prebuilt protoc for this machine, or where there is none, the one on `PATH`.
pub fn protoc() -> PathBuf {
    protoc_bin_vendored::protoc_bin_path().unwrap_or_else(|_| "protoc".into())
}
