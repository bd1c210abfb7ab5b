//! The plugins that the settings name: web tools, hooks and MCP servers.

use super::layout::{backends_for, layout_for, resolve, resolve_all};
use crate::registry::{PluginInfo, Registration, Registry};
use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use troupe_config::{Config, McpServer, McpTransport, SearchEngine, expand_variables};
use troupe_core::event::Digest;
use troupe_sandbox::{Layout, Sandbox, private_dir};
use troupe_task::OrTrace;
use troupe_tools::{
    hooks::CommandHook,
    mcp::{HttpServer, McpConnection, Transport},
    web::{self, Engine, EngineKind},
};

const HOOK_TIMEOUT: Duration = Duration::from_secs(60);
/// A shorter key is a placeholder, and may be an ordinary word.
const MIN_KEY_BYTES: usize = 12;
const MCP_TIMEOUT: Duration = Duration::from_secs(120);
/// Where `npx -y` and `uvx` keep what they download.
const CACHE_VARIABLES: [&str; 5] = [
    "XDG_CACHE_HOME",
    "npm_config_cache",
    "UV_CACHE_DIR",
    "UV_TOOL_DIR",
    "UV_PYTHON_INSTALL_DIR",
];

/// One run's plugins, made again when its settings change.
#[derive(Default)]
pub(crate) struct Plugins {
    pub registry: Registry,
    registrations: Vec<Registration>,
    servers: BTreeMap<String, ConfiguredServer>,
}

#[derive(Clone)]
struct ConfiguredServer {
    settings: McpServer,
    server: Arc<McpConnection>,
}

impl Plugins {
    /// Starts nothing. Servers whose settings are as in `earlier` go on running. It blocks.
    pub fn load(config: &Config, layout: &Layout, folder: &Path, earlier: Option<&Self>) -> Self {
        let mut plugins = Self::default();
        plugins.add_web_tools(config);
        plugins.add_hooks(config);
        for (name, settings) in &config.settings.mcp {
            if settings.disabled {
                continue;
            }
            let configured = match earlier.and_then(|earlier| earlier.servers.get(name)) {
                Some(running) if running.settings == *settings => running.clone(),
                _ => ConfiguredServer {
                    settings: settings.clone(),
                    server: server(name, settings, config, layout, folder),
                },
            };
            plugins.servers.insert(name.clone(), configured);
        }
        plugins
    }

    pub fn servers(&self) -> impl Iterator<Item = &Arc<McpConnection>> {
        self.servers.values().map(|configured| &configured.server)
    }

    pub fn token_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.servers()
            .filter_map(|server| Some(&server.http()?.tokens))
    }

    pub fn server_names(&self) -> impl Iterator<Item = &str> {
        self.servers.keys().map(String::as_str)
    }

    fn add_web_tools(&mut self, config: &Config) {
        let settings = &config.settings.web;
        if settings.fetch {
            let tool = web::fetch_tool(settings.allow_hosts.clone());
            let origin = config.source_of(&["web", "fetch"]);
            let registration = self.registry.register_tool(&origin, tool);
            self.registrations.push(registration);
        }
        if !settings.search.is_empty() {
            let engine = |name: &SearchEngine| {
                let (url, key) = settings.engine(*name);
                let kind = match name {
                    SearchEngine::Searxng => EngineKind::SearXNG,
                    SearchEngine::Tavily => EngineKind::Tavily,
                    SearchEngine::Brave => EngineKind::Brave,
                };
                Engine { kind, url, key }
            };
            let tool = web::search_tool(settings.search.iter().map(engine).collect());
            let origin = config.source_of(&["web", "search"]);
            let registration = self.registry.register_tool(&origin, tool);
            self.registrations.push(registration);
        }
    }

    fn add_hooks(&mut self, config: &Config) {
        for (name, settings) in &config.settings.hooks {
            let hook = CommandHook {
                name: name.clone(),
                on: settings.on.as_str(),
                tools: settings.tools.clone(),
                command: settings.command.clone(),
                timeout: settings.timeout_s.map_or(HOOK_TIMEOUT, seconds),
                blocks_on_error: settings.blocks_on_error(),
            };
            let origin = config.source_of(&["hooks", name]);
            let registration = self
                .registry
                .filters
                .register(name, &origin, Arc::new(hook));
            self.registrations.push(registration);
        }
    }
}

fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

fn server(
    name: &str,
    settings: &McpServer,
    config: &Config,
    layout: &Layout,
    folder: &Path,
) -> Arc<McpConnection> {
    let transport = match &settings.url {
        Some(url) if settings.command.is_none() => {
            let headers = settings.headers.iter();
            let url = expand_variables(url);
            let is_sse = match settings.transport {
                Some(transport) => transport == McpTransport::Sse,
                None => url
                    .split('?')
                    .next()
                    .is_some_and(|path| path.ends_with("/sse")),
            };
            Transport::Http(HttpServer {
                headers: headers
                    .map(|(name, value)| (name.clone(), expand_variables(&value.0)))
                    .collect(),
                is_sse,
                tokens: config.dirs.tokens_for(&url),
                url,
            })
        }
        _ => {
            let words = settings.command.iter().chain(&settings.args);
            let layout = server_layout(name, settings, config, layout, folder);
            let without_keys = |word: String| {
                let keys = layout
                    .secrets
                    .iter()
                    .filter(|key| key.len() >= MIN_KEY_BYTES);
                keys.fold(word, |word, key| word.replace(key, ""))
            };
            Transport::Stdio {
                argv: words
                    .map(|word| without_keys(expand_variables(word)))
                    .collect(),
                sandbox: Box::new(Sandbox::new(layout, backends_for(config))),
            }
        }
    };
    let timeout = settings.timeout_s.map_or(MCP_TIMEOUT, seconds);
    let writes = !settings.writable.is_empty();
    McpConnection::new(name.into(), transport, timeout, writes)
}

/// The limits of a server that troupe starts: the run's, with only the grants that the server has.
fn server_layout(
    name: &str,
    settings: &McpServer,
    config: &Config,
    layout: &Layout,
    folder: &Path,
) -> Layout {
    let digest = format!("{:.12}", Digest::of(name.as_bytes()));
    let mut writable = resolve_all(&settings.writable, config, &layout.workspace);
    let mut env = Vec::new();
    // A server that downloads needs a cache, and must not be able to change the person's own.
    let cache = config.project.private_dir().join("mcp").join(&digest);
    if settings.network && private_dir(&cache).or_trace("making a cache").is_some() {
        let cache = resolve(cache);
        for variable in CACHE_VARIABLES {
            let path = cache.join(variable.to_lowercase());
            env.push((variable.to_owned(), path.display().to_string()));
        }
        writable.push(cache);
    }
    env.extend(settings.env.resolve());
    // The person has named these: its program, its script, the folders that it is to serve.
    let mut toolchains = layout.toolchains.clone();
    for word in settings.command.iter().chain(&settings.args) {
        let path = PathBuf::from(expand_variables(word));
        if path.is_absolute() && path.exists() && !layout.hides(&resolve(path.clone())) {
            toolchains
                .open
                .push(with_its_package(resolve(path), layout));
        }
    }
    toolchains
        .open
        .extend(resolve_all(&settings.readable, config, &layout.workspace));
    Layout {
        state: folder.join(format!("mcp-{digest}")),
        writable,
        env,
        network: settings.network,
        // A search engine's key may be just what the server is for.
        secrets: config.provider_keys(),
        toolchains,
        ..layout.clone()
    }
}

/// A script needs the modules beside it: gives the package that holds one, or else its folder. Any other path is
/// given as it is, and so is a script that lies in the home folder itself.
fn with_its_package(path: PathBuf, layout: &Layout) -> PathBuf {
    const SCRIPTS: [&str; 7] = ["js", "mjs", "cjs", "ts", "py", "rb", "sh"];
    const MANIFESTS: [&str; 3] = ["package.json", "pyproject.toml", "Gemfile"];
    let extension = path.extension().unwrap_or_default();
    if !path.is_file() || !SCRIPTS.iter().any(|script| extension == *script) {
        return path;
    }
    let is_whole = |folder: &Path| {
        let mut private = layout.private_folders.iter().chain(&layout.home);
        private.any(|private| private.starts_with(folder))
    };
    let mut folders = path
        .ancestors()
        .skip(1)
        .take_while(|folder| !is_whole(folder));
    let is_package = |folder: &&Path| MANIFESTS.iter().any(|name| folder.join(name).exists());
    let package = folders.clone().find(is_package).or_else(|| folders.next());
    package.unwrap_or(&path).into()
}

/// What these settings would load, without starting any of it. It blocks.
pub fn configured_plugins(config: &Config, cwd: &Path) -> Vec<PluginInfo> {
    let plugins = Plugins::load(config, &layout_for(config, cwd), cwd, None);
    let mut loaded = plugins.registry.loaded();
    let describe = |name| PluginInfo::new("MCP server", name, &config.source_of(&["mcp", name]));
    loaded.extend(plugins.server_names().map(describe));
    loaded
}

/// The servers of these settings, not started yet. Their sandboxes keep their files in `folder`. It blocks.
pub fn configured_servers(config: &Config, cwd: &Path, folder: &Path) -> Vec<Arc<McpConnection>> {
    let plugins = Plugins::load(config, &layout_for(config, cwd), folder, None);
    plugins.servers().cloned().collect()
}
