//! Tools in the form in which a script calls them.

use serde_json::Value;
use troupe_core::{text, tool::ToolSpec};

const MAX_DEPTH: usize = 4;

/// A line of TypeScript for each, with its description.
pub fn declarations<'a>(tools: impl IntoIterator<Item = &'a ToolSpec>) -> String {
    let declare = |tool: &ToolSpec| {
        let description = text::one_line(&tool.description, 400);
        let parameters = type_of(&tool.parameters, 0);
        if tool.name.contains('-') {
            return format!("tools[{:?}]({parameters}) // {description}", tool.name);
        }
        format!("tools.{}({parameters}) // {description}", tool.name)
    };
    tools
        .into_iter()
        .map(declare)
        .collect::<Vec<_>>()
        .join("\n")
}

fn type_of(schema: &Value, depth: usize) -> String {
    if let Some(words) = schema["enum"].as_array() {
        return words
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join("|");
    }
    match schema["type"].as_str() {
        Some("integer") => "number".into(),
        Some("array") if depth < MAX_DEPTH => format!("{}[]", type_of(&schema["items"], depth + 1)),
        Some("object") if depth < MAX_DEPTH => object_of(schema, depth),
        Some(name) => name.into(),
        None => "any".into(),
    }
}

fn object_of(schema: &Value, depth: usize) -> String {
    let Some(properties) = schema["properties"].as_object() else {
        return "object".into();
    };
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let mut fields = Vec::new();
    for (name, property) in properties {
        let mark = if required.iter().any(|other| other == name) {
            ""
        } else {
            "?"
        };
        let mut field = format!("{name}{mark}: {}", type_of(property, depth + 1));
        if let Some(description) = property["description"].as_str() {
            field += &format!(" /* {} */", text::one_line(description, 200));
        }
        fields.push(field);
    }
    format!("{{{}}}", fields.join(", "))
}
