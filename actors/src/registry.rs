//! The one door for everything that can be added or replaced, built-ins included.

use parking_lot::Mutex;
use serde::Serialize;
use std::sync::Arc;
use troupe_config::Endpoint;
use troupe_core::{
    loop_policy::LoopPolicy,
    model::ModelError,
    policy::Policy,
    ports::{Model, Retriever},
    store::Store,
    tool::ToolKind,
};
use troupe_sandbox::Files;
use troupe_tools::{Tool, hooks::Filter};

/// The origin of what troupe itself registers.
pub const BUILT_IN: &str = "built-in";

/// A source of models. It is registered under a provider's name, or under an `api` to serve every
/// provider that speaks it.
pub trait Provider: Send + Sync {
    fn connect(&self, endpoint: &Endpoint) -> Result<Arc<dyn Model>, ModelError>;
}

/// A part of the system prompt. It is asked before each turn, off the actors' thread; a change is told
/// to the model at the end of the conversation.
pub trait PromptSection: Send + Sync {
    fn text(&self, policy: &Policy, files: &Files) -> String;
}

/// An address of the server: it answers `GET /plugins/NAME`, behind the token.
pub trait Route: Send + Sync {
    fn get(&self) -> serde_json::Value;
}

/// All that extends troupe. Of loop policies, stores and retrievers, the latest is the one in use.
#[derive(Default)]
pub struct Registry {
    pub providers: Extensions<dyn Provider>,
    pub tools: Extensions<dyn Tool>,
    pub sections: Extensions<dyn PromptSection>,
    pub filters: Extensions<dyn Filter>,
    pub routes: Extensions<dyn Route>,
    pub loop_policies: Extensions<dyn LoopPolicy>,
    pub stores: Extensions<dyn Store>,
    pub retrievers: Extensions<dyn Retriever>,
}

impl Registry {
    /// Registers a tool under the name in its spec.
    pub fn register_tool(&self, origin: &str, tool: Arc<dyn Tool>) -> Registration {
        let name = tool.spec().name.clone();
        self.tools.register(&name, origin, tool)
    }

    /// The names of the tools that declare themselves to be of this kind.
    pub fn tools_of_kind(&self, kind: ToolKind) -> Vec<String> {
        let mut tools = self.tools.all();
        tools.retain(|(_, tool)| tool.traits().kind == kind);
        tools.into_iter().map(|(name, _)| name).collect()
    }

    /// Everything that is in effect, for a person to read.
    pub fn loaded(&self) -> Vec<PluginInfo> {
        [
            self.providers.loaded("provider"),
            self.tools.loaded("tool"),
            self.sections.loaded("prompt section"),
            self.filters.loaded("filter"),
            self.routes.loaded("route"),
            self.loop_policies.loaded("loop policy"),
            self.stores.loaded("store"),
            self.retrievers.loaded("retriever"),
        ]
        .concat()
    }
}

/// One thing that is loaded, and where it came from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PluginInfo {
    pub kind: &'static str,
    pub name: String,
    pub origin: String,
    /// `false` for a file that was seen and skipped.
    pub used: bool,
    /// Why it was skipped, or which part of it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl PluginInfo {
    pub fn new(kind: &'static str, name: &str, origin: &str) -> Self {
        Self {
            kind,
            name: name.into(),
            origin: origin.into(),
            used: true,
            note: None,
        }
    }
}

impl From<troupe_core::inventory::Listed> for PluginInfo {
    fn from(file: troupe_core::inventory::Listed) -> Self {
        Self {
            used: file.is_used,
            note: file.note,
            ..Self::new(file.kind, &file.name, &file.path.to_string_lossy())
        }
    }
}

/// The registered things of one kind. A later one hides an earlier one of its name, until it is dropped.
pub struct Extensions<T: ?Sized>(Arc<Mutex<Vec<Entry<T>>>>);

struct Entry<T: ?Sized> {
    name: String,
    origin: String,
    value: Arc<T>,
    /// Tells this registration from another of the same name.
    key: Arc<()>,
}

impl<T: ?Sized> Default for Extensions<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: ?Sized + Send + Sync + 'static> Extensions<T> {
    pub fn register(&self, name: &str, origin: &str, value: Arc<T>) -> Registration {
        let key = Arc::new(());
        self.0.lock().push(Entry {
            name: name.into(),
            origin: origin.into(),
            value,
            key: key.clone(),
        });
        let entries = Arc::downgrade(&self.0);
        Registration(Some(Box::new(move || {
            if let Some(entries) = entries.upgrade() {
                let mut entries = entries.lock();
                entries.retain(|entry| !Arc::ptr_eq(&entry.key, &key));
            }
        })))
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        let entries = self.0.lock();
        let entry = entries.iter().rfind(|entry| entry.name == name)?;
        Some(entry.value.clone())
    }

    pub fn latest(&self) -> Option<Arc<T>> {
        self.0.lock().last().map(|entry| entry.value.clone())
    }

    /// Those that are not hidden, with their names, in the order of their registration.
    pub fn all(&self) -> Vec<(String, Arc<T>)> {
        self.map_visible(|entry| (entry.name.clone(), entry.value.clone()))
    }

    fn loaded(&self, kind: &'static str) -> Vec<PluginInfo> {
        self.map_visible(|entry| PluginInfo::new(kind, &entry.name, &entry.origin))
    }

    fn map_visible<R>(&self, describe: impl Fn(&Entry<T>) -> R) -> Vec<R> {
        let entries = self.0.lock();
        let mut visible = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let later = &entries[index + 1..];
            if later.iter().all(|other| other.name != entry.name) {
                visible.push(describe(entry));
            }
        }
        visible
    }
}

/// Keeps something registered until it is dropped. A turn that is running keeps what it began with.
#[must_use = "dropping a registration undoes it"]
pub struct Registration(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(unregister) = self.0.take() {
            unregister();
        }
    }
}
