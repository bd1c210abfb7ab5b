//! What the state machine knows of a tool: its schema and its declared traits.

use crate::named_enum;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// The names of the built-in tools, for code that writes calls to them or translates other agents'
/// calls into theirs. How a call is treated depends on its tool's [`ToolTraits`], never on these.
pub mod names {
    pub const APPLY_PATCH: &str = "apply_patch";
    /// The tools with which an agent makes its own.
    pub const CREATION: [&str; 4] = [DEFINE_TOOL, "list_tools", "remove_tool", "save_tool"];
    pub const DEFINE_TOOL: &str = "define_tool";
    pub const EDIT_FILE: &str = "edit_file";
    pub const GREP: &str = "grep";
    pub const READ_FILE: &str = "read_file";
    pub const RUN_SCRIPT: &str = "run_script";
    pub const SHELL: &str = "shell";
    pub const TOOL_SEARCH: &str = "tool_search";
    /// The tool through which the model calls one that it found by search.
    pub const USE_TOOL: &str = "use_tool";
    pub const WRITE_FILE: &str = "write_file";
}

/// A tool as the model is shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema. Every session that has the tool shares it.
    pub parameters: Arc<Value>,
}

impl ToolSpec {
    /// The spec of a tool that reads its arguments as `A`. A field's doc comment describes it to the model.
    pub fn new<A: JsonSchema>(name: &str, description: &str) -> Self {
        let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(trim));
        settings.inline_subschemas = true;
        settings.meta_schema = None;
        let mut schema = settings.into_generator().into_root_schema_for::<A>();
        let root = schema.ensure_object();
        root.shift_remove("description");
        for (key, empty) in [
            ("properties", Value::Object(Default::default())),
            ("required", Value::Array(Vec::new())),
        ] {
            root.entry(key).or_insert(empty);
        }
        Self {
            name: name.into(),
            description: description.into(),
            parameters: schema.to_value().into(),
        }
    }
}

/// Removes what costs tokens in every request and tells a model nothing. Some servers also refuse a
/// list of types, so an optional argument is only one that is not required.
fn trim(schema: &mut Schema) {
    let Some(keys) = schema.as_object_mut() else {
        return;
    };
    keys.shift_remove("title");
    if let Some(Value::Array(words)) = keys.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::Array(types)) = keys.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            keys["type"] = only.clone();
        }
    }
    let kind = keys.get("type").and_then(Value::as_str);
    if matches!(kind, Some("integer" | "number")) {
        keys.shift_remove("format");
        keys.retain(|key, value| key != "minimum" || *value != 0);
    }
    if keys.get("additionalProperties") == Some(&Value::Bool(true)) {
        keys.shift_remove("additionalProperties");
    }
    for last in ["enum", "description"] {
        if let Some(value) = keys.shift_remove(last) {
            keys.insert(last.into(), value);
        }
    }
}

named_enum! {
    /// What a call may do to the world. It decides what may run beside it, and what happens after a crash.
    pub enum Access {
        /// Runs in parallel, and is run again.
        Read = "read",
        /// Runs alone, and is never run again.
        Write = "write",
        /// Runs alone, keeps a log of its own, and carries on from it.
        Resumable = "resumable",
    }
}

/// The sort of work that a tool does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolKind {
    Read,
    Search,
    /// Changes the files that its result reports, and no others.
    Edit,
    /// Starts a process, so it takes a slot in the pool of commands and may change any file.
    Command,
    /// Follows a command that runs in the background, so the same call again is no sign of a loop.
    Job,
    Fetch,
    /// Starts a child session.
    Delegate,
    /// Finds or calls other tools.
    Discovery,
    /// An agent wrote it, as a script.
    Defined,
    #[default]
    Other,
}

/// Something that a session may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Skills,
    KnowledgeBases,
}

/// What a tool declares about itself, so that the runtime needs no list of names.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToolTraits {
    pub kind: ToolKind,
    /// More words under which `tool_search` finds it.
    pub keywords: &'static str,
    /// It is not offered to a session without this.
    pub needs: Option<Resource>,
    pub substitute: Option<Substitute>,
}

impl ToolTraits {
    pub const fn new(kind: ToolKind, keywords: &'static str) -> Self {
        Self {
            kind,
            keywords,
            needs: None,
            substitute: None,
        }
    }
}

/// Marks a tool that is shown in place of another, to the models that were trained on it.
#[derive(Clone, Copy, Debug)]
pub struct Substitute {
    pub replaces: &'static str,
    pub suits_model: fn(&str) -> bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Mode;
    use serde_json::json;

    /// Not for the model.
    #[derive(JsonSchema)]
    #[expect(dead_code)]
    struct Arguments {
        /// A regex
        pattern: String,
        limit: Option<usize>,
        mode: Option<Mode>,
        #[schemars(range(min = 1))]
        depth: u32,
        title: Option<Vec<String>>,
    }

    #[test]
    fn a_schema_holds_only_what_the_argument_type_says() {
        let expected = json!({
            "type": "object",
            "properties": {
                "pattern": {"type": "string", "description": "A regex"},
                "limit": {"type": "integer"},
                "mode": {"type": "string", "enum": ["qa", "research", "coding", "execution"]},
                "depth": {"type": "integer", "minimum": 1},
                "title": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["pattern", "depth"],
        });
        let spec = ToolSpec::new::<Arguments>("find", "");
        assert_eq!(spec.parameters.to_string(), expected.to_string());
    }
}
