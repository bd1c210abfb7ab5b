//! Checks an agent's answer, or a tool's arguments, against a JSON Schema.

use jsonschema::Validator;
use serde_json::Value;
use troupe_core::text;

const MAX_FAULTS: usize = 5;
/// Of an answer's brackets, so that reading it stays linear.
const MAX_STARTS: usize = 20;

pub struct Schema(Validator);

impl Schema {
    /// Fails with what is wrong with it. A `$ref` is never fetched.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(schema);
        validator
            .map(Self)
            .map_err(|error| format!("it is no JSON Schema: {error}"))
    }

    /// Fails with the first ways in which `value` does not fit.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let describe = |error: jsonschema::ValidationError<'_>| {
            let fault = text::head_and_tail(&error.to_string(), 300).into_owned();
            match error.instance_path().as_str() {
                "" => fault,
                path => format!("{path}: {fault}"),
            }
        };
        let faults = self.0.iter_errors(value).take(MAX_FAULTS).map(describe);
        let faults: Vec<String> = faults.collect();
        if faults.is_empty() {
            return Ok(());
        }
        Err(faults.join("; "))
    }

    /// The value that fits in a model's answer, which may have words or a code block around it. Of several, the last.
    pub fn read(&self, answer: &str) -> Result<Value, String> {
        let mut read = Err(String::from("it holds no JSON"));
        for value in values_in(answer) {
            let fits = self.check(&value).map(|()| value);
            if fits.is_ok() || read.is_err() {
                read = fits;
            }
        }
        read
    }
}

fn values_in(answer: &str) -> Vec<Value> {
    let bare = answer.trim().trim_matches('`');
    if let Ok(value) = serde_json::from_str(bare.strip_prefix("json").unwrap_or(bare)) {
        return vec![value];
    }
    let mut values = Vec::new();
    let mut rest = answer;
    for _ in 0..MAX_STARTS {
        let Some(start) = rest.find(['{', '[']) else {
            break;
        };
        rest = &rest[start..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
        let length = match stream.next() {
            Some(Ok(value)) => {
                values.push(value);
                stream.byte_offset()
            }
            // What is inside broken JSON must not pass for the answer.
            _ if rest[1..].trim_start().starts_with(['"', '{', '[']) => return Vec::new(),
            _ => 1,
        };
        rest = &rest[length..];
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const ANSWERS: [&str; 4] = [
        r#"{"n": 1}"#,
        "```json\n{\"n\": 1}\n```",
        "见 [下文]，`f() {…}`：\n```\n{\"n\": 1}\n```\n完毕 [2]",
        r#"At first {"n": 0}, and now {"n": 1}."#,
    ];

    fn schema() -> Schema {
        Schema::new(
            &json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}),
        )
        .unwrap()
    }

    #[test]
    fn a_value_is_found_among_words_and_fences() {
        for answer in ANSWERS {
            assert_eq!(schema().read(answer), Ok(json!({"n": 1})), "{answer}");
        }
    }

    #[test]
    fn a_part_of_broken_json_is_no_answer() {
        assert!(schema().read(r#"{"n": 2, "inner": {"n": 1}"#).is_err());
    }

    #[test]
    fn any_answer_gives_a_value_that_fits_or_a_fault() {
        let schema = schema();
        for answer in troupe_mangle::mangled(&ANSWERS, 3000) {
            if let Ok(value) = schema.read(&answer) {
                assert!(value["n"].is_number(), "{answer}");
            }
        }
    }
}
