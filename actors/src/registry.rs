//! The one door for everything that can be added or replaced, built-ins included.

use parking_lot::Mutex;
use serde::Serialize;
use std::sync::{Arc, Weak};
use troupe_config::Endpoint;
use troupe_core::{
    model::ModelError,
    pace::LoopPolicy,
    policy::Policy,
    ports::{Model, Retriever, Store},
};
use troupe_sandbox::Files;
use troupe_tools::{DynTool, hooks::Filter};

/// Registered under a provider's name, or under an `api` to serve every provider that speaks it.
pub trait Provider: Send + Sync {
    fn connect(&self, endpoint: &Endpoint) -> Result<Arc<dyn Model>, ModelError>;
}

/// A part of the system prompt. It is asked before each turn, off the actors' thread; a change is told
/// to the model at the end of the conversation.
pub trait PromptSection: Send + Sync {
    fn text(&self, policy: &Policy, files: &Files) -> String;
}

/// Answers `GET /plugins/NAME` behind the server's token.
pub trait Route: Send + Sync {
    fn get(&self) -> serde_json::Value;
}

struct Entry<T: ?Sized> {
    name: String,
    origin: String,
    value: Arc<T>,
    /// Tells this registration from another of the same name.
    key: Arc<()>,
}

/// Things of one kind. A later one hides an earlier one of its name, until it is taken away.
pub struct Shelf<T: ?Sized>(Arc<Mutex<Vec<Entry<T>>>>);

impl<T: ?Sized> Default for Shelf<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// Dropping it undoes the registration. A turn that is running keeps what it began with.
#[must_use = "dropping a registration undoes it"]
pub struct Registration(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|undo| undo());
    }
}

impl<T: ?Sized + Send + Sync + 'static> Shelf<T> {
    pub fn register(&self, name: &str, origin: &str, value: Arc<T>) -> Registration {
        let (key, shelf): (_, Weak<_>) = (Arc::new(()), Arc::downgrade(&self.0));
        self.0.lock().push(Entry {
            name: name.into(),
            origin: origin.into(),
            value,
            key: key.clone(),
        });
        Registration(Some(Box::new(move || {
            shelf
                .upgrade()
                .iter()
                .for_each(|shelf| shelf.lock().retain(|entry| !Arc::ptr_eq(&entry.key, &key)))
        })))
    }

    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0
            .lock()
            .iter()
            .rev()
            .find(|entry| entry.name == name)
            .map(|entry| entry.value.clone())
    }

    pub fn latest(&self) -> Option<Arc<T>> {
        self.0.lock().last().map(|entry| entry.value.clone())
    }

    fn visible<R>(&self, describe: impl Fn(&Entry<T>) -> R) -> Vec<R> {
        let entries = self.0.lock();
        let unhidden = entries.iter().enumerate().filter(|(n, entry)| {
            !entries[n + 1..]
                .iter()
                .any(|later| later.name == entry.name)
        });
        unhidden.map(|(_, entry)| describe(entry)).collect()
    }

    pub fn all(&self) -> Vec<(String, Arc<T>)> {
        self.visible(|entry| (entry.name.clone(), entry.value.clone()))
    }

    fn loaded(&self, kind: &'static str) -> Vec<Loaded> {
        self.visible(|entry| Loaded {
            kind,
            name: entry.name.clone(),
            origin: entry.origin.clone(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Loaded {
    pub kind: &'static str,
    pub name: String,
    pub origin: String,
}

/// Of loop policies, stores and retrievers, the latest is the one in use.
#[derive(Default)]
pub struct Registry {
    pub providers: Shelf<dyn Provider>,
    pub tools: Shelf<DynTool>,
    pub sections: Shelf<dyn PromptSection>,
    pub filters: Shelf<dyn Filter>,
    pub routes: Shelf<dyn Route>,
    pub loop_policies: Shelf<dyn LoopPolicy>,
    pub stores: Shelf<dyn Store>,
    pub retrievers: Shelf<dyn Retriever>,
}

impl Registry {
    pub fn register_tool(&self, origin: &str, tool: Arc<DynTool>) -> Registration {
        self.tools.register(&tool.spec().name.clone(), origin, tool)
    }

    pub fn loaded(&self) -> Vec<Loaded> {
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
