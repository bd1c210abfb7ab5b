//! What a run makes of its settings.

use crate::plugins::{Plugins, layout_for, workspace_for};
use crate::tool_usage;
use std::sync::Arc;
use troupe_config::Config;
use troupe_core::tool::ToolSpec;
use troupe_sandbox::{Backends, Layout};
use troupe_workspace::Workspace;

/// The settings in force, and all that was made from them.
pub struct Setting {
    pub config: Config,
    pub layout: Layout,
    pub backends: Backends,
    pub workspace: Arc<Workspace>,
    pub(crate) plugins: Plugins,
    /// The tools that this project's sessions looked up most.
    pub(crate) frequent: Vec<ToolSpec>,
}

impl Setting {
    pub(crate) fn load(
        config: Config,
        cwd: &std::path::Path,
        folder: &std::path::Path,
        earlier: Option<&Self>,
    ) -> Self {
        let (layout, backends) = layout_for(&config, cwd);
        let plugins = Plugins::load(
            &config,
            &layout,
            backends,
            folder,
            earlier.map_or(&Plugins::default(), |earlier| &earlier.plugins),
        );
        let same = |earlier: &&Self| {
            earlier.config.settings.snapshots == config.settings.snapshots
                && earlier.layout.hidden == layout.hidden
        };
        let workspace = earlier.filter(same).map_or_else(
            || Arc::new(workspace_for(&config, cwd)),
            |earlier| earlier.workspace.clone(),
        );
        Self {
            frequent: tool_usage::frequent(&config.project),
            config,
            layout,
            backends,
            workspace,
            plugins,
        }
    }
}
