//! `.mcp.json`, as other agents read it, turned into a layer of settings.

use crate::{
    ConfigError,
    document::{Document, nested},
    source::{loosely, typing_hint},
};
use serde_json::{Map, Value};

const MAX_BYTES: usize = 1_000_000;
/// Other agents' keys, whose absence changes nothing here.
const HARMLESS: [&str; 4] = ["type", "transport", "description", "name"];

pub fn document(
    name: String,
    text: &str,
    network: bool,
    warnings: &mut Vec<String>,
) -> Result<Document, ConfigError> {
    let fault = |message: String| ConfigError(format!("{name}: {message}"));
    if text.len() > MAX_BYTES {
        return Err(fault("it is over the limit of 1 MB".into()));
    }
    // Editors allow comments and trailing commas in it.
    let file: Map<String, Value> = serde_json_lenient::from_str_lenient(text).map_err(|error| {
        fault(format!(
            "{error}{}",
            text.lines()
                .nth(error.line().saturating_sub(1))
                .map(typing_hint)
                .unwrap_or_default()
        ))
    })?;
    let listed = file
        .iter()
        .find(|(key, _)| ["mcpservers", "servers"].contains(&loosely(key).as_str()));
    let listed = listed.and_then(|(_, servers)| servers.as_object());
    let mut servers = toml::Table::new();
    for (server, fields) in listed.ok_or_else(|| fault("it has no `mcpServers` object".into()))? {
        let (mut known, ignored) = understood(
            fields
                .as_object()
                .ok_or_else(|| fault(format!("`{server}` is not an object")))?,
        );
        if !ignored.is_empty() {
            warnings.push(format!(
                "{name}: `{server}`: {} ignored; troupe reads command, args, env, url, headers, disabled",
                ignored.join(", ")
            ));
        }
        known.insert("network".into(), network.into());
        let table =
            toml::Table::try_from(known).map_err(|error| fault(format!("`{server}`: {error}")))?;
        servers.insert(server.clone(), table.into());
    }
    Ok(Document::of(name, nested(&["mcp"], servers.into())))
}

/// A server's fields in troupe's own spelling, and the keys that mean nothing here.
fn understood(fields: &Map<String, Value>) -> (Map<String, Value>, Vec<&str>) {
    let as_text = |value: &Value| {
        if value.is_number() || value.is_boolean() {
            value.to_string().into()
        } else {
            value.clone()
        }
    };
    let (mut known, mut ignored) = (Map::new(), Vec::new());
    for (typed, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let (key, value) = match (loosely(typed).as_str(), value) {
            ("enabled", Value::Bool(true)) | ("disabled", Value::Bool(false)) => continue,
            ("enabled", Value::Bool(false)) => ("disabled".to_owned(), true.into()),
            ("args", Value::Array(items)) => {
                ("args".to_owned(), items.iter().map(as_text).collect())
            }
            (key @ ("env" | "headers"), Value::Object(pairs)) => (
                key.to_owned(),
                pairs
                    .iter()
                    .map(|(name, value)| (name.clone(), as_text(value)))
                    .collect(),
            ),
            (key @ ("command" | "args" | "url" | "headers" | "env" | "disabled"), value) => {
                (key.to_owned(), value.clone())
            }
            (key, _) => {
                ignored.extend((!HARMLESS.contains(&key)).then_some(typed.as_str()));
                continue;
            }
        };
        known.insert(key, value);
    }
    (known, ignored)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = r#"{"mcpServers": {"文档": {"command": "x", "args": ["-p", "80"], "env": {"LEVEL": "3"}, "disabled": true}}}"#;
    const TYPED: &str = r#"// ours
        {"MCP_Servers": {"文档": {"type": "stdio", "Command": "x", "args": ["-p", 80,], "env": {"LEVEL": 3}, "enabled": false, "cwd": "."},}}"#;

    #[test]
    fn it_is_read_however_it_is_typed_or_else_refused_by_name() {
        let mut warnings = Vec::new();
        let mut read = |text: &str| {
            document(".mcp.json".into(), text, false, &mut warnings).map(|read| read.table)
        };
        assert_eq!(read(TYPED).unwrap(), read(CLEAN).unwrap());
        for text in troupe_mangle::mangled(&[CLEAN, TYPED], 2000)
            .chain(troupe_mangle::retyped(CLEAN))
            .chain(["[".repeat(9999)])
        {
            assert!(read(&text).map_or_else(
                |error| error.0.starts_with(".mcp.json: "),
                |table| table.contains_key("mcp")
            ));
        }
        assert!(warnings[0].contains("cwd ignored"));
    }
}
