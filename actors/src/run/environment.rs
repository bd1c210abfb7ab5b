//! What a run makes of its settings.

use super::{
    layout::{backends_for, layout_for, own_skills, workspace_for},
    plugins::Plugins,
    tool_usage,
};
use std::{path::Path, sync::Arc};
use troupe_config::Config;
use troupe_core::tool::ToolSpec;
use troupe_sandbox::{Backends, Layout, Survey};
use troupe_tools::Secrets;
use troupe_workspace::Workspace;

/// The settings in force, and all that was made from them.
pub struct Environment {
    pub config: Config,
    pub layout: Layout,
    pub backends: Backends,
    pub workspace: Arc<Workspace>,
    pub(crate) plugins: Plugins,
    /// The tools that this project's sessions looked up most.
    pub(crate) frequent_tools: Vec<ToolSpec>,
}

impl Environment {
    /// Keeps those parts of `earlier` whose settings have not changed. It blocks.
    pub(super) fn load(config: Config, cwd: &Path, folder: &Path, earlier: Option<&Self>) -> Self {
        let layout = layout_for(&config, cwd);
        let earlier_plugins = earlier.map(|earlier| &earlier.plugins);
        let plugins = Plugins::load(&config, &layout, folder, earlier_plugins);
        let workspace = match earlier {
            Some(earlier)
                if earlier.config.settings.snapshots == config.settings.snapshots
                    && earlier.layout.hidden == layout.hidden =>
            {
                earlier.workspace.clone()
            }
            _ => Arc::new(workspace_for(&config, cwd)),
        };
        Self {
            frequent_tools: tool_usage::frequent(&config.project),
            backends: backends_for(&config),
            config,
            layout,
            workspace,
            plugins,
        }
    }
}

/// The secrets that the settings hold, and those in the `.env` files below `root` once it is searched.
pub fn secrets_for(config: &Config, root: &Path) -> Secrets {
    let secrets = Secrets::of(Survey::new(root).with(own_skills(&config.dirs)));
    secrets.add(&config.all_secrets());
    secrets
}
