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

    /// The value in a model's answer, which may have words or a code block around it.
    pub fn read(&self, answer: &str) -> Result<Value, String> {
        let value = value_in(answer).ok_or("it holds no JSON")?;
        self.check(&value).map(|()| value)
    }
}

/// The last code block that is JSON, or else the longest value among the words, where `[]` is likely no answer.
fn value_in(answer: &str) -> Option<Value> {
    let parse = |block: &str| {
        let bare = block.trim().trim_matches('`');
        serde_json::from_str(bare.strip_prefix("json").unwrap_or(bare)).ok()
    };
    let in_block = || {
        answer
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(parse)
            .last()
    };
    let among_words = || {
        let values = values_among_words(answer).into_iter();
        let sized = values.map(|value| (value.to_string().len(), value));
        let longest = sized.max_by_key(|(bytes, _)| *bytes)?;
        (longest.0 > "[]".len()).then_some(longest.1)
    };
    parse(answer).or_else(in_block).or_else(among_words)
}

fn values_among_words(answer: &str) -> Vec<Value> {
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
    fn brackets_in_the_words_are_no_answer() {
        let list = Schema::new(&json!({"type": "array", "items": {"type": "string"}})).unwrap();
        for answer in [
            "```json\n[\"a\"]\n```\nIt was `[\"longer\"]`.",
            "[\"a\"], a string[]",
        ] {
            assert_eq!(list.read(answer), Ok(json!(["a"])), "{answer}");
        }
        assert!(list.read("- [ ] a.py").is_err());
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
