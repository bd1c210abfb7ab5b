//! `.mcp.json`, as other agents read it, turned into a layer of settings.

use crate::{
    ConfigError,
    document::{Document, nested},
    source::{normalised_key, typing_hint},
};
use serde_json::{Map, Value};

const MAX_BYTES: usize = 1_000_000;
/// Other agents' keys, whose absence changes nothing here.
const HARMLESS: [&str; 2] = ["description", "name"];

/// Fills in the variables that editors have for the project's folder and the person's.
pub fn with_folders(text: &str, root: &std::path::Path) -> String {
    let quoted = Value::from(root.to_string_lossy()).to_string();
    let mut text = text.replace("${userHome}", "${HOME}");
    for variable in [
        "${workspaceFolder}",
        "${workspaceRoot}",
        "${CLAUDE_PROJECT_DIR}",
    ] {
        text = text.replace(variable, &quoted[1..quoted.len() - 1]);
    }
    text
}

/// The servers in `text`, as settings under `[mcp]`. `network` says whether they may use it.
pub fn document(
    name: String,
    text: &str,
    network: bool,
    warnings: &mut Vec<String>,
) -> Result<Document, ConfigError> {
    let invalid = |fault: String| ConfigError::Invalid {
        place: name.clone(),
        fault,
    };
    if text.len() > MAX_BYTES {
        return Err(invalid("it is over the limit of 1 MB".into()));
    }
    // Editors allow comments and trailing commas in it.
    let file: Map<String, Value> = serde_json_lenient::from_str_lenient(text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1));
        let hint = line.map(typing_hint).unwrap_or_default();
        invalid(format!("{error}{hint}"))
    })?;
    let listed = file
        .iter()
        .find(|(key, _)| ["mcpservers", "servers"].contains(&normalised_key(key).as_str()))
        .and_then(|(_, servers)| servers.as_object())
        .ok_or_else(|| invalid("it has no `mcpServers` object".into()))?;
    let mut servers = toml::Table::new();
    for (server, fields) in listed {
        let Some(fields) = fields.as_object() else {
            return Err(invalid(format!("`{server}` is not an object")));
        };
        let (mut known, ignored) = translate_fields(fields);
        if !ignored.is_empty() {
            warnings.push(format!(
                "{name}: `{server}`: {} ignored; troupe reads type, command, args, env, url, headers, disabled",
                ignored.join(", ")
            ));
        }
        known.insert("network".into(), network.into());
        let table = toml::Table::try_from(known)
            .map_err(|error| invalid(format!("`{server}`: {error}")))?;
        servers.insert(server.clone(), table.into());
    }
    Ok(Document::of(name, nested(&["mcp"], servers.into())))
}

/// A server's fields in troupe's own spelling, and the keys that mean nothing here.
fn translate_fields(fields: &Map<String, Value>) -> (Map<String, Value>, Vec<&str>) {
    let mut known = Map::new();
    let mut ignored = Vec::new();
    for (typed, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let (key, value) = match (normalised_key(typed).as_str(), value) {
            ("enabled", Value::Bool(true)) | ("disabled", Value::Bool(false)) => continue,
            ("enabled", Value::Bool(false)) => ("disabled".to_owned(), true.into()),
            ("type" | "transport", Value::String(kind)) => match normalised_key(kind).as_str() {
                "sse" => ("transport".to_owned(), "sse".into()),
                "http" | "streamablehttp" => ("transport".to_owned(), "http".into()),
                "stdio" | "local" | "remote" => continue,
                _ => {
                    ignored.push(typed.as_str());
                    continue;
                }
            },
            ("httpurl" | "serverurl", value) => ("url".to_owned(), value.clone()),
            ("args", Value::Array(items)) => {
                ("args".to_owned(), items.iter().map(as_text).collect())
            }
            (key @ ("env" | "headers"), Value::Object(pairs)) => {
                let pairs = pairs
                    .iter()
                    .map(|(name, value)| (name.clone(), as_text(value)));
                (key.to_owned(), pairs.collect())
            }
            (key @ ("command" | "args" | "url" | "headers" | "env" | "disabled"), value) => {
                (key.to_owned(), value.clone())
            }
            (key, _) => {
                if !HARMLESS.contains(&key) {
                    ignored.push(typed.as_str());
                }
                continue;
            }
        };
        known.insert(key, value);
    }
    (known, ignored)
}

/// A number or a boolean as a string, and anything else as it is.
fn as_text(value: &Value) -> Value {
    if value.is_number() || value.is_boolean() {
        value.to_string().into()
    } else {
        value.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = r#"{"mcpServers": {"文档": {"command": "x", "args": ["-p", "80"], "env": {"LEVEL": "3"}, "disabled": true}}}"#;
    const TYPED: &str = r#"// ours
        {"MCP_Servers": {"文档": {"type": "stdio", "Command": "x", "args": ["-p", 80,], "env": {"LEVEL": 3}, "enabled": false, "cwd": "."},}}"#;

    fn read(text: &str) -> Result<toml::Table, ConfigError> {
        document(".mcp.json".into(), text, false, &mut Vec::new()).map(|read| read.table)
    }

    #[test]
    fn it_is_read_however_it_is_typed() {
        assert_eq!(read(TYPED).unwrap(), read(CLEAN).unwrap());
    }

    #[test]
    fn a_key_that_is_ignored_is_named_in_a_warning() {
        let mut warnings = Vec::new();
        document(".mcp.json".into(), TYPED, false, &mut warnings).unwrap();
        assert!(warnings[0].contains("cwd ignored"));
    }

    #[test]
    fn any_text_is_read_or_else_refused_by_name() {
        for text in troupe_mangle::mangled(&[CLEAN, TYPED], 2000)
            .chain(troupe_mangle::retyped(CLEAN))
            .chain(["[".repeat(9999)])
        {
            match read(&text) {
                Ok(table) => assert!(table.contains_key("mcp")),
                Err(error) => assert!(error.to_string().starts_with(".mcp.json: ")),
            }
        }
    }
}
