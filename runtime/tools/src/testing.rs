//! What the unit tests of several modules need.

use std::path::Path;
use troupe_sandbox::{Backends, Files, Layout, Sandbox};

/// The files of a workspace at `root`, with no sandbox around them.
pub async fn files_in(root: &Path) -> Files {
    let layout = Layout {
        workspace: root.canonicalize().unwrap(),
        state: "/none".into(),
        ..Layout::default()
    };
    let backends = Backends {
        bubblewrap: false,
        landlock: false,
        overlays: false,
    };
    Sandbox::new(layout, backends).files().await.unwrap()
}
