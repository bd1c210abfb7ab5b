//! Brings arguments into the names and types of a tool's schema, where only one reading is possible.

use super::{json, names::folded};
use serde_json::{Map, Number, Value};

type Object = Map<String, Value>;

/// Our arguments, and what other agents call them. Case and punctuation are left out.
const ALIASES: &[(&str, &str)] = &[
    (
        "path",
        "filepath file filename targetfile absolutepath relativepath dir dirpath directory folder",
    ),
    ("old", "oldstring oldstr oldtext oldcontent search find"),
    (
        "new",
        "newstring newstr newtext newcontent replace replacement",
    ),
    ("content", "contents text filetext filecontent code"),
    ("command", "cmd script code"),
    (
        "cwd",
        "workdir workingdir workingdirectory dir dirpath directory path",
    ),
    ("background", "runinbackground isbackground"),
    ("escalate", "justification"),
    ("pattern", "query regex globpattern"),
    ("include", "glob filepattern includepattern"),
    ("ignore_case", "i caseinsensitive"),
    ("context", "a b c contextlines"),
    ("files_only", "l fileswithmatches"),
    ("offset", "startline linestart"),
    ("limit", "maxlines numlines"),
    ("patch", "input patchtext diff"),
    ("items", "todos plan"),
    ("text", "content step"),
    ("prompt", "task"),
];

/// What a model may wrap all of the arguments in.
const WRAPPERS: &[&str] = &["arguments", "parameters", "args", "input", "params"];

/// The keywords by which a schema may take more than its `properties`.
const OPEN_SCHEMA_KEYS: &[&str] = &[
    "additionalProperties",
    "patternProperties",
    "anyOf",
    "oneOf",
    "allOf",
];

/// `arguments` as `schema` wants them. Whatever has no single reading stays as it is, for the
/// tool to refuse by name.
pub fn conform(arguments: Value, schema: &Value) -> Value {
    let wanted = schema["type"].as_str().unwrap_or_default();
    match (wanted, arguments) {
        ("object", Value::Object(fields)) => Value::Object(conform_fields(fields, schema)),
        ("array", Value::Array(items)) => items
            .into_iter()
            .map(|item| conform(item, &schema["items"]))
            .collect(),
        ("object" | "array", Value::String(text)) => match json::read_leading(&text) {
            Some((inner, rest)) if rest.trim().is_empty() => conform(inner, schema),
            _ if wanted == "array" && schema["items"]["type"] == "string" => vec![text].into(),
            _ => text.into(),
        },
        ("array", one @ Value::Object(_)) => vec![conform(one, &schema["items"])].into(),
        ("integer" | "number", Value::String(text)) => match serde_json::from_str(&text) {
            Ok(number @ Value::Number(_)) => conform(number, schema),
            _ => text.into(),
        },
        ("integer", Value::Number(number)) => as_integer(number),
        ("boolean", value) => as_bool(&value).map_or(value, Value::Bool),
        ("string", value @ (Value::Number(_) | Value::Bool(_))) => value.to_string().into(),
        (_, value) => value,
    }
}

/// Turns `3.0` into `3`, and leaves any other number as it is.
fn as_integer(number: Number) -> Value {
    match number.as_f64() {
        Some(whole) if number.is_f64() && whole.fract() == 0.0 && whole.abs() < 1e15 => {
            (whole as i64).into()
        }
        _ => number.into(),
    }
}

fn as_bool(value: &Value) -> Option<bool> {
    let word = match value {
        Value::String(text) => text.trim().to_lowercase(),
        other => other.to_string(),
    };
    match word.as_str() {
        "true" | "yes" | "1" => Some(true),
        "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn conform_fields(fields: Object, schema: &Value) -> Object {
    let Some(properties) = schema["properties"].as_object() else {
        return fields;
    };
    let mut fields = unwrapped(fields, properties);
    translate_foreign_fields(&mut fields, properties);
    let is_required = |name: &str| {
        let required = schema["required"].as_array();
        required.is_some_and(|names| names.iter().any(|each| each == name))
    };
    fields
        .into_iter()
        .filter_map(|(name, value)| {
            let Some(property) = properties.get(&name) else {
                return Some((name, value));
            };
            if !is_required(&name) && is_placeholder(&value, property) {
                return None;
            }
            Some((name, conform(value, property)))
        })
        .collect()
}

/// Replaces the fields that the schema does not know with those of ours that say the same.
fn translate_foreign_fields(fields: &mut Object, properties: &Object) {
    let foreign: Vec<String> = fields
        .keys()
        .filter(|name| !properties.contains_key(*name))
        .cloned()
        .collect();
    // A last line is counted from the first, so plain renames come before conversions.
    for name in &foreign {
        if let Some(ours) = our_name(name, properties) {
            let value = fields[name].clone();
            replace(fields, name, vec![(ours, value)]);
        }
    }
    for name in &foreign {
        if let Some(ours) = converted(name, fields)
            && ours.iter().all(|(name, _)| properties.contains_key(*name))
        {
            replace(fields, name, ours);
        }
    }
}

/// Whether `value` only says that an optional number, truth value or list is not given.
fn is_placeholder(value: &Value, property: &Value) -> bool {
    let takes_no_text = ["integer", "number", "boolean", "array"]
        .iter()
        .any(|kind| property["type"] == *kind);
    takes_no_text && matches!(value.as_str(), Some("" | "null" | "None"))
}

/// The fields inside a lone wrapper such as `arguments`, or else `fields` as they are.
fn unwrapped(fields: Object, properties: &Object) -> Object {
    if fields.len() > 1 {
        return fields;
    }
    let Some((name, value)) = fields.iter().next() else {
        return fields;
    };
    if properties.contains_key(name) || !WRAPPERS.contains(&name.as_str()) {
        return fields;
    }
    let inner = match value {
        Value::String(text) => json::read_leading(text).map(|(inner, _)| inner),
        other => Some(other.clone()),
    };
    match inner {
        Some(Value::Object(inner)) => inner,
        _ => fields,
    }
}

/// Puts `ours` in place of the field `foreign`, unless that would overwrite another value.
fn replace(fields: &mut Object, foreign: &str, ours: Vec<(&str, Value)>) {
    let clashes = |(name, value): &(&str, Value)| {
        let given = fields.get(*name);
        given.is_some_and(|given| !given.is_null() && given != value)
    };
    if ours.iter().any(clashes) {
        return;
    }
    fields.shift_remove(foreign);
    for (name, value) in ours {
        fields.insert(name.into(), value);
    }
}

/// The property that `foreign` is another spelling or an alias of.
fn our_name<'a>(foreign: &str, properties: &'a Object) -> Option<&'a str> {
    let key = folded(foreign);
    let is_alias_of = |ours: &str| {
        let aliases = ALIASES.iter().find(|(name, _)| *name == ours);
        aliases.is_some_and(|(_, aliases)| aliases.split_whitespace().any(|alias| alias == key))
    };
    let mut names = properties.keys().map(String::as_str);
    let respelled = names.clone().find(|ours| folded(ours) == key);
    respelled.or_else(|| names.find(|ours| is_alias_of(ours)))
}

/// Our arguments for a foreign one that says the same in other units or the other way round.
fn converted(foreign: &str, fields: &Object) -> Option<Vec<(&'static str, Value)>> {
    let value = fields.get(foreign)?;
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let lines = |first: f64, last: f64| Value::from((last - first + 1.0).max(0.0) as u64);
    Some(match folded(foreign).as_str() {
        "timeoutms" => vec![("timeout_s", (number(value)? / 1000.0).into())],
        "timeoutsec" | "timeoutsecs" | "timeoutseconds" => vec![("timeout_s", value.clone())],
        // Agents differ on the unit. Nobody asks for under five seconds in milliseconds.
        "timeout" if number(value)? >= 5000.0 => {
            vec![("timeout_s", (number(value)? / 1000.0).into())]
        }
        "timeout" => vec![("timeout_s", value.clone())],
        "casesensitive" => vec![("ignore_case", (!as_bool(value)?).into())],
        "outputmode" if value == "content" => vec![("files_only", false.into())],
        "outputmode" if value == "files_with_matches" => vec![("files_only", true.into())],
        "endline" | "lineend" => {
            let first = fields.get("offset").and_then(number).unwrap_or(1.0);
            vec![("limit", lines(first, number(value)?))]
        }
        "viewrange" => {
            let first = number(value.get(0)?)?;
            let last = number(value.get(1)?)?;
            vec![("offset", first.into()), ("limit", lines(first, last))]
        }
        _ => return None,
    })
}

/// The arguments that have a value and that `schema` does not know, nested ones included.
pub fn unknown(arguments: &Value, schema: &Value) -> Vec<String> {
    if let Some(items) = arguments.as_array() {
        let mut names: Vec<String> = items
            .iter()
            .flat_map(|item| unknown(item, &schema["items"]))
            .collect();
        names.sort();
        names.dedup();
        return names;
    }
    let Some(fields) = arguments.as_object() else {
        return Vec::new();
    };
    let Some(properties) = schema["properties"].as_object() else {
        return Vec::new();
    };
    let takes_others = properties.is_empty()
        || OPEN_SCHEMA_KEYS
            .iter()
            .any(|key| schema.get(key).is_some_and(|rule| *rule != false));
    let mut names = Vec::new();
    for (name, value) in fields {
        match properties.get(name) {
            Some(property) => names.extend(unknown(value, property)),
            None if takes_others || value.is_null() => {}
            None => names.push(name.clone()),
        }
    }
    names
}
