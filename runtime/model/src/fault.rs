//! Sorts a provider's errors into those that pass, those that need a shorter request, and the rest.

use serde_json::Value;
use std::time::Duration;
use troupe_core::{
    model::{Fault, ModelError, Quirk},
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

/// `status` is absent for an error inside a stream.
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
    let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    let wait = wait.or_else(|| {
        number_after(&lower, "\"retrydelay\"").map(|seconds| Duration::from_secs(seconds.into()))
    });
    let (kind, cure) = match status {
        _ if has(THROTTLED) && !has(&["free allocated"]) => (Fault::RateLimit { wait }, ""),
        _ if has(OUT_OF_MONEY) || code == Some(NO_BALANCE_CODE) => (
            Fault::Account,
            "; the account is out of credit or over its limit",
        ),
        Some(402) if wait.is_none() => (Fault::Account, "; the account is out of credit"),
        Some(402 | 429) => (Fault::RateLimit { wait }, ""),
        None if has(&["rate_limit", "slow_down"]) => (Fault::RateLimit { wait }, ""),
        _ if status == Some(413) || code == Some(OVERFLOW_CODE) || has(OVERFLOW) => {
            let window = WINDOW_FOLLOWS
                .iter()
                .filter_map(|words| number_after(&lower, words))
                .find(|window| *window >= 256);
            (Fault::Overflow { window }, "")
        }
        Some(400 | 422)
            if has(&["max_tokens", "max_completion_tokens"])
                && has(&["is too large", "maximum allowed"]) =>
        {
            (Fault::Fatal, "; lower `model.max_output_tokens`")
        }
        _ if has(&["must alternate", "should alternate"]) => (Fault::Needs(Quirk::RolesInTurn), ""),
        _ if has(&["reasoning_content"]) && has(&["passed back", "is missing"]) => {
            (Fault::Needs(Quirk::NonEmptyReasoning), "")
        }
        _ if has(&[
            "missing a thought_signature",
            "missing a `thought_signature",
        ]) =>
        {
            (Fault::Needs(Quirk::SignedCalls), "")
        }
        _ if has(NO_TOOLS) => (Fault::NoTools, "; set `model.tools = \"text\"`"),
        _ if has(FINAL) => (Fault::Fatal, ""),
        Some(401) => (Fault::Account, "; check the API key"),
        Some(403) => (
            Fault::Account,
            "; check that the API key may use this model",
        ),
        Some(404 | 405) => (
            Fault::Fatal,
            "; check the model's name, and the base URL, which usually ends in /v1",
        ),
        _ if has(&["jinja", "chat template"]) => (
            Fault::Fatal,
            "; the server's chat template cannot render this request",
        ),
        Some(408 | 409 | 425 | 500 | 502..) => (Fault::Passing { wait }, ""),
        None if !has(&[
            "invalid_request",
            "authentication_error",
            "permission_error",
        ]) =>
        {
            (Fault::Passing { wait }, "")
        }
        _ => (Fault::Fatal, ""),
    };
    let status = status
        .map(|status| format!("HTTP {status}: "))
        .unwrap_or_default();
    ModelError::new(
        kind,
        format!("{status}{}{cure}", said.trim_end_matches('.')),
    )
}

fn number_after(text: &str, words: &str) -> Option<u32> {
    let after =
        text::head(text.split_once(words)?.1, 24).trim_start_matches(|c: char| !c.is_ascii_digit());
    after
        .chars()
        .take_while(|c| c.is_ascii_digit() || *c == ',')
        .filter(char::is_ascii_digit)
        .collect::<String>()
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_body_gives_a_short_message_on_one_line() {
        let body = r#"[{"error":{"code":"429","message":"maximum context length is 65,536\n令牌","retryDelay":"7s"}}]"#;
        for body in troupe_mangle::mangled(&[body], 2000).chain(troupe_mangle::retyped(body)) {
            for error in [None, Some(400)].map(|status| classify(status, None, &body)) {
                assert!(
                    error.message.chars().count() < 600 && !error.message.contains('\n'),
                    "{body}"
                );
            }
        }
    }

    #[test]
    fn each_providers_errors_are_sorted() {
        let overflow = |window| Fault::Overflow { window };
        let passing = Fault::Passing { wait: None };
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
                Fault::Fatal,
            ),
            (
                400,
                "'max_tokens' is too large: 9000. The maximum context length is 8192",
                overflow(Some(8192)),
            ),
            (
                429,
                r#"{"error":{"message":"too many tokens; input token count"}}"#,
                Fault::RateLimit { wait: None },
            ),
            (
                429,
                r#"{"error":{"type":"insufficient_quota"}}"#,
                Fault::Account,
            ),
            (
                429,
                r#"[{"error":{"details":[{"quotaId":"XPerMinute","retryDelay":"7s"}]}}]"#,
                Fault::RateLimit {
                    wait: Some(Duration::from_secs(7)),
                },
            ),
            (
                429,
                r#"[{"error":{"details":[{"quotaId":"XPerDay","retryDelay":"7s"}]}}]"#,
                Fault::Account,
            ),
            (
                402,
                r#"{"error":{"message":"Insufficient Balance"}}"#,
                Fault::Account,
            ),
            (
                500,
                r#"{"error":{"message":"Jinja Exception: roles must alternate"}}"#,
                Fault::Needs(Quirk::RolesInTurn),
            ),
            (
                500,
                r#"{"error":{"message":"Jinja Exception: unknown filter"}}"#,
                Fault::Fatal,
            ),
            (
                500,
                r#"{"error":{"message":"image input is not supported"}}"#,
                Fault::Fatal,
            ),
            (0, r#"{"error":{"code":"invalid_prompt"}}"#, Fault::Fatal),
            (0, r#"{"error":{"code":"cyber_policy"}}"#, Fault::Fatal),
            (
                400,
                r#"{"error":"m does not support tools"}"#,
                Fault::NoTools,
            ),
            (
                429,
                r#"{"error":{"code":"insufficient_quota","message":"Allocated quota exceeded"}}"#,
                Fault::RateLimit { wait: None },
            ),
            (
                429,
                r#"{"error":{"type":"exceeded_current_quota_error"}}"#,
                Fault::Account,
            ),
            (
                429,
                r#"{"error":{"code":"1113","message":"余额不足"}}"#,
                Fault::Account,
            ),
            (
                400,
                r#"{"error":{"message":"Your credit balance is too low"}}"#,
                Fault::Account,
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
            (422, "{}", Fault::Fatal),
            (0, r#"{"error":{"code":502,"message":"upstream"}}"#, passing),
            (
                0,
                r#"{"error":{"code":403,"message":"moderation"}}"#,
                Fault::Account,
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
