//! Sorts a provider's errors into those that pass, those that need a shorter request, and the rest.

use serde_json::Value;
use std::time::Duration;
use troupe_core::{
    model::{ModelError, ModelFault, Quirk},
    text,
};

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "maximum context length",
    "exceed the configured limit",
    "exceeds the context window",
    "exceeds the available context size",
    "prompt is too long",
    "prompt too long",
    "input token count",
    "max_tokens must be at least 1",
    "greater than the context length",
    "range of input length",
    "exceeded model token limit",
    "prompt exceeds max length",
    "longer than the model's context length",
    "longer than the maximum model length",
    "exceeds the context length",
    "exceeds maximum context length",
    "model_context_window_exceeded",
];
/// DashScope gives its limit for a minute the code that others give an empty account.
const THROTTLED: &[&str] = &["allocated quota exceeded", "throttling.allocationquota"];
/// Refusals that a retry cannot change, though they come in a stream or with a 500.
const FINAL: &[&str] = &[
    "invalid_prompt",
    "_policy\"",
    "policy_violation",
    "invalid_image",
    "image input is not supported",
    "data_inspection_failed",
];
const NO_TOOLS: &[&str] = &[
    "does not support tools",
    "tools param requires --jinja",
    "requires --enable-auto-tool-choice",
    "no endpoints found that support tool use",
];
/// GLM's codes, whose messages may be in Chinese.
const OVERFLOW_CODE: u64 = 1261;
const NO_BALANCE_CODE: u64 = 1113;
const OUT_OF_MONEY: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "exceeded_current_quota_error",
    "credit balance is too low",
    "reached your specified api usage limits",
    "arrearage",
    "perday",
];
const WINDOW_FOLLOWS: &[&str] = &[
    "\"n_ctx\":",
    "maximum context length is",
    "configured limit of",
    "tokens >",
    "tokens allowed",
    "token limit",
    "should be [1,",
    "context size",
    "context length",
    "maximum model length",
];

/// Reads a provider's error, and adds the cure where one is known. `status` is absent for an error
/// inside a stream.
pub fn classify(status: Option<u16>, wait: Option<Duration>, body: &str) -> ModelError {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let json = json.get(0).unwrap_or(&json);
    let error = json
        .get("error")
        .filter(|error| !error.is_null())
        .unwrap_or(json);
    let said = error["message"]
        .as_str()
        .or(error.as_str())
        .or(json["detail"].as_str())
        .unwrap_or(body);
    let upstream = error["metadata"]["raw"].as_str().unwrap_or_default();
    let said = text::one_line(&format!("{said} {upstream}"), 500);
    let code = error["code"]
        .as_u64()
        .or_else(|| error["code"].as_str()?.parse().ok());
    let status = status
        .map(u64::from)
        .or(code)
        .filter(|status| (400..600).contains(status));
    let lower = body.to_lowercase();
    let wait = wait.or_else(|| {
        number_after(&lower, "\"retrydelay\"").map(|seconds| Duration::from_secs(seconds.into()))
    });
    let symptoms = Symptoms {
        status,
        code,
        wait,
        lower,
    };
    let (kind, cure) = symptoms.diagnose();
    let status = status
        .map(|status| format!("HTTP {status}: "))
        .unwrap_or_default();
    ModelError::new(
        kind,
        format!("{status}{}{cure}", said.trim_end_matches('.')),
    )
}

/// A kind of fault, and the advice that ends its message.
type Diagnosis = (ModelFault, &'static str);

/// What an error is judged by.
struct Symptoms {
    status: Option<u64>,
    /// The provider's own number for the error.
    code: Option<u64>,
    wait: Option<Duration>,
    /// The whole body, in lower case.
    lower: String,
}

impl Symptoms {
    /// The first match counts, since a body may hold the words of several faults.
    fn diagnose(&self) -> Diagnosis {
        self.quota()
            .or_else(|| self.size())
            .or_else(|| self.shape())
            .unwrap_or_else(|| self.by_status())
    }

    fn has(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.lower.contains(phrase))
    }

    /// The account's money or its rate limit has run out.
    fn quota(&self) -> Option<Diagnosis> {
        let rate_limit = (ModelFault::RateLimit { wait: self.wait }, "");
        if self.has(THROTTLED) && !self.has(&["free allocated"]) {
            return Some(rate_limit);
        }
        if self.has(OUT_OF_MONEY) || self.code == Some(NO_BALANCE_CODE) {
            return Some((
                ModelFault::Account,
                "; the account is out of credit or over its limit",
            ));
        }
        match self.status {
            Some(402) if self.wait.is_none() => {
                Some((ModelFault::Account, "; the account is out of credit"))
            }
            Some(402 | 429) => Some(rate_limit),
            None if self.has(&["rate_limit", "slow_down"]) => Some(rate_limit),
            _ => None,
        }
    }

    /// The request, or the output that it asks for, is too large.
    fn size(&self) -> Option<Diagnosis> {
        if self.status == Some(413) || self.code == Some(OVERFLOW_CODE) || self.has(OVERFLOW) {
            let window = WINDOW_FOLLOWS
                .iter()
                .filter_map(|words| number_after(&self.lower, words))
                .find(|window| *window >= 256);
            return Some((ModelFault::Overflow { window }, ""));
        }
        if matches!(self.status, Some(400 | 422))
            && self.has(&["max_tokens", "max_completion_tokens"])
            && self.has(&["is too large", "maximum allowed"])
        {
            return Some((ModelFault::Fatal, "; lower `model.max_output_tokens`"));
        }
        None
    }

    /// The server does not take the request in this shape, or with this content.
    fn shape(&self) -> Option<Diagnosis> {
        if self.has(&["must alternate", "should alternate"]) {
            return Some((ModelFault::Needs(Quirk::RolesInTurn), ""));
        }
        if self.has(&["reasoning_content"]) && self.has(&["passed back", "is missing"]) {
            return Some((ModelFault::Needs(Quirk::NonEmptyReasoning), ""));
        }
        if self.has(&[
            "missing a thought_signature",
            "missing a `thought_signature",
        ]) {
            return Some((ModelFault::Needs(Quirk::SignedCalls), ""));
        }
        if self.has(NO_TOOLS) {
            return Some((ModelFault::NoTools, "; set `model.tools = \"text\"`"));
        }
        if self.has(FINAL) {
            return Some((ModelFault::Fatal, ""));
        }
        None
    }

    fn by_status(&self) -> Diagnosis {
        match self.status {
            Some(401) => return (ModelFault::Account, "; check the API key"),
            Some(403) => {
                return (
                    ModelFault::Account,
                    "; check that the API key may use this model",
                );
            }
            Some(404 | 405) => {
                return (
                    ModelFault::Fatal,
                    "; check the model's name, and the base URL, which usually ends in /v1",
                );
            }
            _ => {}
        }
        if self.has(&["jinja", "chat template"]) {
            return (
                ModelFault::Fatal,
                "; the server's chat template cannot render this request",
            );
        }
        let may_pass = match self.status {
            Some(status) => matches!(status, 408 | 409 | 425 | 500 | 502..),
            None => !self.has(&[
                "invalid_request",
                "authentication_error",
                "permission_error",
            ]),
        };
        if may_pass {
            (ModelFault::Passing { wait: self.wait }, "")
        } else {
            (ModelFault::Fatal, "")
        }
    }
}

/// The number that comes soon after `words`. It may have commas.
fn number_after(text: &str, words: &str) -> Option<u32> {
    let (_, after) = text.split_once(words)?;
    let number = text::head(after, 24).trim_start_matches(|c: char| !c.is_ascii_digit());
    let digits: String = number
        .chars()
        .take_while(|c| c.is_ascii_digit() || *c == ',')
        .filter(char::is_ascii_digit)
        .collect();
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_body_gives_a_short_message_on_one_line() {
        let body = r#"[{"error":{"code":"429","message":"maximum context length is 65,536\n令牌","retryDelay":"7s"}}]"#;
        for body in troupe_mangle::mangled(&[body], 2000).chain(troupe_mangle::retyped(body)) {
            for error in [None, Some(400)].map(|status| classify(status, None, &body)) {
                assert!(error.message.chars().count() < 600, "{body}");
                assert!(!error.message.contains('\n'), "{body}");
            }
        }
    }

    #[test]
    fn each_providers_errors_are_sorted() {
        let overflow = |window| ModelFault::Overflow { window };
        let passing = ModelFault::Passing { wait: None };
        for (status, body, kind) in [
            (
                400,
                r#"{"error":{"message":"This model's maximum context length is 65,536 tokens. You asked 70000"}}"#,
                overflow(Some(65536)),
            ),
            (
                400,
                r#"{"error":{"type":"exceed_context_size_error","n_prompt_tokens":9000,"n_ctx":4096}}"#,
                overflow(Some(4096)),
            ),
            (
                400,
                r#"{"error":{"message":"prompt is too long: 210000 tokens > 200000 maximum"}}"#,
                overflow(Some(200_000)),
            ),
            (
                400,
                r#"{"object":"error","message":"'max_tokens' is too large: 9","code":400}"#,
                ModelFault::Fatal,
            ),
            (
                400,
                "'max_tokens' is too large: 9000. The maximum context length is 8192",
                overflow(Some(8192)),
            ),
            (
                429,
                r#"{"error":{"message":"too many tokens; input token count"}}"#,
                ModelFault::RateLimit { wait: None },
            ),
            (
                429,
                r#"{"error":{"type":"insufficient_quota"}}"#,
                ModelFault::Account,
            ),
            (
                429,
                r#"[{"error":{"details":[{"quotaId":"XPerMinute","retryDelay":"7s"}]}}]"#,
                ModelFault::RateLimit {
                    wait: Some(Duration::from_secs(7)),
                },
            ),
            (
                429,
                r#"[{"error":{"details":[{"quotaId":"XPerDay","retryDelay":"7s"}]}}]"#,
                ModelFault::Account,
            ),
            (
                402,
                r#"{"error":{"message":"Insufficient Balance"}}"#,
                ModelFault::Account,
            ),
            (
                500,
                r#"{"error":{"message":"Jinja Exception: roles must alternate"}}"#,
                ModelFault::Needs(Quirk::RolesInTurn),
            ),
            (
                500,
                r#"{"error":{"message":"Jinja Exception: unknown filter"}}"#,
                ModelFault::Fatal,
            ),
            (
                500,
                r#"{"error":{"message":"image input is not supported"}}"#,
                ModelFault::Fatal,
            ),
            (
                0,
                r#"{"error":{"code":"invalid_prompt"}}"#,
                ModelFault::Fatal,
            ),
            (0, r#"{"error":{"code":"cyber_policy"}}"#, ModelFault::Fatal),
            (
                400,
                r#"{"error":"m does not support tools"}"#,
                ModelFault::NoTools,
            ),
            (
                429,
                r#"{"error":{"code":"insufficient_quota","message":"Allocated quota exceeded"}}"#,
                ModelFault::RateLimit { wait: None },
            ),
            (
                429,
                r#"{"error":{"type":"exceeded_current_quota_error"}}"#,
                ModelFault::Account,
            ),
            (
                429,
                r#"{"error":{"code":"1113","message":"余额不足"}}"#,
                ModelFault::Account,
            ),
            (
                400,
                r#"{"error":{"message":"Your credit balance is too low"}}"#,
                ModelFault::Account,
            ),
            (
                400,
                r#"{"error":{"code":"1261","message":"Prompt 超长"}}"#,
                overflow(None),
            ),
            (
                400,
                "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
                overflow(Some(8192)),
            ),
            (
                400,
                "The prompt (length 9000) is longer than the maximum model length of 8192.",
                overflow(Some(8192)),
            ),
            (503, "<html>Loading model</html>", passing),
            (422, "{}", ModelFault::Fatal),
            (0, r#"{"error":{"code":502,"message":"upstream"}}"#, passing),
            (
                0,
                r#"{"error":{"code":403,"message":"moderation"}}"#,
                ModelFault::Account,
            ),
            (
                0,
                r#"{"type":"error","error":{"type":"overloaded_error"}}"#,
                passing,
            ),
        ] {
            assert_eq!(
                classify(Some(status).filter(|status| *status > 0), None, body).kind,
                kind,
                "{body}"
            );
        }
    }
}
