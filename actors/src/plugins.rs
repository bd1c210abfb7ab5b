//! What the settings turn into: the sandbox's layout, web tools, hooks and MCP servers.

use crate::{Loaded, Registration, Registry};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use troupe_config::{BackendChoice, Config, McpServer, SearchEngine, expand_variables};
use troupe_sandbox::{Backends, Layout, Sandbox, credential_paths};
use troupe_tools::{
    hooks::Hook,
    mcp::{Server, Transport},
    web::{self, Engine, EngineKind},
};
use troupe_workspace::{Limits, Workspace};

const HOOK_TIMEOUT_S: u32 = 60;
const MCP_TIMEOUT_S: u32 = 120;

/// Resolves the part of a path that exists.
fn real(path: PathBuf) -> PathBuf {
    path.ancestors()
        .find_map(|folder| {
            Some(
                folder
                    .canonicalize()
                    .ok()?
                    .join(path.strip_prefix(folder).ok()?)
                    .components()
                    .collect(),
            )
        })
        .unwrap_or(path)
}

fn hidden(config: &Config, cwd: &Path) -> Vec<PathBuf> {
    let dirs = &config.dirs;
    let listed = config
        .settings
        .sandbox
        .hidden
        .iter()
        .map(|path| dirs.expand(path, cwd));
    let credentials = credential_paths(dirs.user.as_deref().unwrap_or(Path::new("/nonexistent")));
    // Most of the usual places do not exist, and asking is cheaper than resolving.
    let credentials = credentials
        .into_iter()
        .map(|path| if path.exists() { real(path) } else { path });
    let mut hidden: Vec<PathBuf> = [dirs.config.clone(), dirs.data.clone()]
        .into_iter()
        .chain(listed)
        .map(real)
        .chain(credentials)
        .collect();
    hidden.sort();
    hidden.dedup();
    hidden
}

/// The limits of a session in `cwd`, but for its own folder. It blocks.
pub fn layout_for(config: &Config, cwd: &Path) -> (Layout, Backends) {
    let sandbox = &config.settings.sandbox;
    let layout = Layout {
        workspace: cwd.into(),
        home: config.dirs.user.clone().map(real),
        hidden: hidden(config, cwd),
        writable: sandbox
            .writable
            .iter()
            .map(|path| real(config.dirs.expand(path, cwd)))
            .collect(),
        network: sandbox.network,
        env: sandbox.env.resolve(),
        secrets: config
            .secrets()
            .into_iter()
            .map(|(_, value)| value)
            .collect(),
        ..Layout::default()
    };
    (layout, backends_for(config))
}

pub fn backends_for(config: &Config) -> Backends {
    let sandbox = &config.settings.sandbox;
    Backends {
        bubblewrap: sandbox.backend != BackendChoice::Landlock,
        landlock: sandbox.backend != BackendChoice::Bubblewrap,
        overlays: sandbox.overlays,
    }
}

/// It blocks.
pub fn workspace_for(config: &Config, cwd: &Path) -> Workspace {
    let snapshots = config.settings.snapshots;
    let limits = Limits {
        file_bytes: u64::from(snapshots.max_file_mb) * 1_000_000,
        total_bytes: u64::from(snapshots.max_total_mb) * 1_000_000,
        files: snapshots.max_files,
        keep: Duration::from_secs(u64::from(snapshots.keep_days) * 24 * 3600),
    };
    Workspace::new(cwd, &config.dirs.data, hidden(config, cwd), limits)
}

/// One run's plugins, made again when its settings change.
#[derive(Default)]
pub(crate) struct Plugins {
    pub registry: Registry,
    pub servers: BTreeMap<String, (McpServer, Arc<Server>)>,
    registrations: Vec<Registration>,
}

impl Plugins {
    /// Servers whose settings are as in `earlier` go on running. It blocks.
    pub fn load(
        config: &Config,
        layout: &Layout,
        backends: Backends,
        state: &Path,
        earlier: &Self,
    ) -> Self {
        let (mut plugins, settings) = (Self::default(), &config.settings);
        if settings.web.fetch {
            let tool = web::fetch_tool(settings.web.allow_hosts.clone());
            plugins.registrations.push(
                plugins
                    .registry
                    .register_tool(&config.source_of(&["web", "fetch"]), tool),
            );
        }
        let engine = |name: &SearchEngine| {
            let (url, key) = settings.web.engine(*name);
            let kind = match name {
                SearchEngine::Searxng => EngineKind::SearXNG,
                SearchEngine::Tavily => EngineKind::Tavily,
                SearchEngine::Brave => EngineKind::Brave,
            };
            Engine { kind, url, key }
        };
        if !settings.web.search.is_empty() {
            let tool = web::search_tool(settings.web.search.iter().map(engine).collect());
            plugins.registrations.push(
                plugins
                    .registry
                    .register_tool(&config.source_of(&["web", "search"]), tool),
            );
        }
        for (name, hook) in &settings.hooks {
            let timeout =
                Duration::from_secs(hook.timeout_s.map_or(HOOK_TIMEOUT_S, Into::into).into());
            let filter = Hook {
                name: name.clone(),
                on: hook.on.as_str(),
                tools: hook.tools.clone(),
                command: hook.command.clone(),
                timeout,
            };
            plugins
                .registrations
                .push(plugins.registry.filters.register(
                    name,
                    &config.source_of(&["hooks", name]),
                    Arc::new(filter),
                ));
        }
        for (name, settings) in settings.mcp.iter().filter(|(_, server)| !server.disabled) {
            let running = earlier
                .servers
                .get(name)
                .filter(|(known, _)| known == settings)
                .map(|(_, server)| server.clone());
            let server =
                running.unwrap_or_else(|| server(name, settings, config, layout, backends, state));
            plugins
                .servers
                .insert(name.clone(), (settings.clone(), server));
        }
        plugins
    }
}

fn server(
    name: &str,
    settings: &McpServer,
    config: &Config,
    layout: &Layout,
    backends: Backends,
    state: &Path,
) -> Arc<Server> {
    let folder = format!("{:.12}", troupe_core::event::Digest::of(name.as_bytes()));
    let transport = match &settings.url {
        Some(url) if settings.command.is_none() => {
            let headers = settings
                .headers
                .iter()
                .map(|(name, value)| (name.clone(), expand_variables(&value.0)))
                .collect();
            Transport::Http {
                url: expand_variables(url),
                headers,
            }
        }
        _ => {
            let mut writable: Vec<PathBuf> = settings
                .writable
                .iter()
                .map(|path| real(config.dirs.expand(path, &layout.workspace)))
                .collect();
            let mut env = settings.env.resolve();
            // `npx -y` and `uvx` need a cache, and must not be able to change the person's own.
            let cache = config.project.private_dir().join("mcp").join(&folder);
            if settings.network && troupe_sandbox::private_dir(&cache).is_ok() {
                let cache = real(cache);
                let names = [
                    "XDG_CACHE_HOME",
                    "npm_config_cache",
                    "UV_CACHE_DIR",
                    "UV_TOOL_DIR",
                    "UV_PYTHON_INSTALL_DIR",
                ];
                env.splice(
                    0..0,
                    names.map(|name| {
                        (
                            name.to_owned(),
                            cache.join(name.to_lowercase()).display().to_string(),
                        )
                    }),
                );
                writable.push(cache);
            }
            let layout = Layout {
                state: state.join(format!("mcp-{folder}")),
                writable,
                env,
                network: settings.network,
                ..layout.clone()
            };
            let argv = settings
                .command
                .iter()
                .chain(&settings.args)
                .map(|word| expand_variables(word))
                .collect();
            Transport::Stdio {
                argv,
                sandbox: Box::new(Sandbox::new(layout, backends)),
            }
        }
    };
    let timeout = Duration::from_secs(settings.timeout_s.map_or(MCP_TIMEOUT_S, Into::into).into());
    Server::new(
        name.into(),
        transport,
        timeout,
        !settings.writable.is_empty(),
    )
}

/// What these settings would load, without starting any of it. It blocks.
pub fn configured_plugins(config: &Config, cwd: &Path) -> Vec<Loaded> {
    let (layout, backends) = layout_for(config, cwd);
    let plugins = Plugins::load(config, &layout, backends, cwd, &Plugins::default());
    let servers = plugins.servers.keys().map(|name| Loaded {
        kind: "MCP server",
        name: name.clone(),
        origin: config.source_of(&["mcp", name]),
    });
    plugins
        .registry
        .loaded()
        .into_iter()
        .chain(servers)
        .collect()
}
