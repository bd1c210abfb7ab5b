//! What real providers send, and what they insist on.

use crate::support::*;

/// A run that meets a rate limit, three replies with a call that are cut short, and an empty reply.
fn run_through_faults() -> Stage {
    let stage = Stage::new();
    let append = || delta(call_deltas([sh("echo x >>f")]));
    stage.model.script([
        error(429, "slow down"),
        events([append()]),
        events([
            append(),
            json!({"error": {"code": 502, "message": "upstream"}}),
        ]),
        events([append(), finish("length")]),
        events([finish("stop")]),
        call([sh("echo once >>f")]),
        say("done"),
    ]);
    assert_eq!(stage.troupe(&["run", "go"]).out, "done\n");
    stage
}

#[test]
fn passing_faults_are_retried() {
    let retries = run_through_faults().events("model/retry");
    assert_eq!(retries.len(), 4);
    assert_eq!(retries[0]["waitMs"], 0);
}

#[test]
fn the_usage_of_the_last_failed_attempt_is_logged() {
    let stage = Stage::new();
    let mut replies = vec![error(503, "busy"); 5];
    replies.push(say(""));
    stage.model.script(replies);
    stage.exits(1, &["run", "go"]);
    let usages = stage.event_fields("agent/notice", "usage");
    assert!(usages.iter().any(|usage| usage["outputTokens"] == 10));
}

#[test]
fn a_cut_reply_runs_nothing() {
    assert_eq!(run_through_faults().get("f").unwrap(), "once\n");
}

#[test]
fn a_fatal_fault_fails_at_once_with_its_cure() {
    #[track_caller]
    fn check(reply: Reply, cure: &str) {
        let stage = Stage::new();
        stage.model.script([reply]);
        let said = stage.exits(1, &["run", "go"]).err;
        has(&said, cure);
        lacks(said, KEY);
        assert_eq!(stage.model.requests().len(), 1);
    }
    check(error(401, &format!("bad key {KEY}")), "check the API key");
    check(error(429, "insufficient_quota"), "out of credit");
    check(error(404, "no"), "/v1");
    check(
        http(200, "", "error: {\"code\":400,\"message\":\"no room\"}\n\n"),
        "no room",
    );
    check(http(200, "", "<html>"), "web page");
}

#[test]
fn a_dead_server_is_named() {
    let stage = Stage::new();
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", mute.local_addr().unwrap());
    let setting = format!("model.base_url={url}");
    has(stage.exits(1, &["run", "go", "-c", &setting]).err, &url);
    drop(mute);
    has(stage.exits(1, &["resume", "last"]).err, "cannot reach");
}

#[test]
fn a_server_on_this_machine_is_not_reached_through_the_proxy() {
    let mut stage = Stage::new();
    let proxy = Server::start();
    stage.env.push(("HTTP_PROXY".into(), proxy.url.clone()));
    // Linux takes 0.0.0.0 for 127.0.0.1, where the model listens.
    let setting = format!("model.base_url=http://0.0.0.0:{}/v1", stage.model.port());
    stage.troupe(&["run", "go", "-c", &setting]);
    assert!(proxy.requests().is_empty());
}

/// A priced turn whose first reply reasons in fields and hits the cache, and whose second reasons in tags.
fn reasoning_turn() -> Stage {
    let stage = Stage::new();
    let usage = json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_cache_hit_tokens": 800}});
    let detail = |text: &str| {
        delta(json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]}))
    };
    let first = [
        delta(json!({"reasoning_content": "想"})),
        detail("a"),
        detail("b"),
        delta(call_deltas([read("x")])),
        finish("stop"),
        usage,
    ];
    stage
        .model
        .script([events(first), say("<think>hm</think>done")]);
    let price = "model.price={input=10,output=20,cached=1}";
    assert_eq!(stage.troupe(&["run", "go", "-c", price]).out, "done\n");
    stage
}

#[test]
fn reasoning_goes_back_as_it_came() {
    let sent = reasoning_turn().model.last().messages().remove(2);
    assert_eq!(sent["content"], "");
    assert_eq!(sent["reasoning_content"], "想");
    assert_eq!(sent["reasoning_details"][0]["text"], "ab");
}

#[test]
fn reasoning_in_tags_goes_back_as_reasoning() {
    let stage = reasoning_turn();
    stage.troupe(&["run", "--session", "last", "again"]);
    assert_eq!(stage.model.last().messages()[4]["reasoning_content"], "hm");
}

#[test]
fn cache_hits_are_counted_at_their_own_price() {
    let usage = reasoning_turn()
        .event_fields("assistant/message", "usage")
        .remove(0);
    assert_eq!(usage["cachedTokens"], 800);
    assert_eq!(usage["cost"], json!(0.0048));
}

#[test]
fn calls_under_one_index_or_without_ids_stay_apart() {
    let stage = Stage::new();
    let piece = |id: &str, command: &str| {
        let function = json!({"name": "shell", "arguments": sh(command).1});
        delta(json!({"tool_calls": [{"index": 0, "id": id, "function": function}]}))
    };
    let reply = events([
        piece("a", "echo 1"),
        piece("b", "echo 2"),
        piece("", "echo 3"),
        finish("stop"),
    ]);
    stage.model.script([reply, say("done")]);
    stage.troupe(&["run", "go"]);
    assert_eq!(stage.model.last().results(), ["1\n", "2\n", "3\n"]);
}

/// Signed thinking, followed by a call in a session's first reply and by text in later ones.
fn anthropic_reply(request: &Request) -> Reply {
    let block = |index: u32, block: Value, delta: Value| {
        [
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
        ]
    };
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 90});
    let mut stream = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    let thinking = json!({"type": "thinking", "thinking": ""});
    stream.extend(block(
        0,
        thinking,
        json!({"thinking": "hm", "signature": "signed"}),
    ));
    if request.messages().len() == 1 {
        let tool_use = json!({"type": "tool_use", "id": "t1", "name": "shell", "input": {}});
        stream.extend(block(1, tool_use, json!({"partial_json": sh("echo hi").1})));
    } else {
        let text = json!({"type": "text", "text": ""});
        stream.extend(block(1, text, json!({"text": "done"})));
    }
    stream.push(json!({"type": "message_stop"}));
    events(stream)
}

fn anthropic_turn() -> Stage {
    let stage = Stage::new();
    stage.configure("model.api = 'anthropic'\nmodes.coding.history_turns = 1");
    stage.model.answer(anthropic_reply);
    assert_eq!(stage.troupe(&["run", "go"]).out, "done\n");
    stage
}

#[test]
fn anthropic_is_spoken_to_in_its_own_api() {
    let request = anthropic_turn().model.last();
    assert!(request.head.starts_with("post /v1/messages"));
    has(&request.head, "x-api-key");
    assert_eq!(request.messages()[2]["content"][0]["tool_use_id"], "t1");
}

#[test]
fn anthropic_gets_cache_marks() {
    let sent = anthropic_turn().model.last().raw;
    assert_eq!(sent.matches("cache_control").count(), 3);
}

#[test]
fn anthropic_s_cache_reads_count_as_input() {
    let messages = anthropic_turn().events("assistant/message");
    assert_eq!(messages[0]["usage"]["inputTokens"], 95);
}

#[test]
fn anthropic_gets_its_signed_thinking_back() {
    let messages = anthropic_turn().model.last().messages();
    assert_eq!(
        messages[1]["content"][0],
        json!({"type": "thinking", "thinking": "hm", "signature": "signed"})
    );
}

#[test]
fn anthropic_gets_no_thinking_from_before_a_summary() {
    let stage = anthropic_turn();
    stage.troupe(&["run", "--session", "last", "two"]);
    stage.troupe(&["run", "--session", "last", "three"]);
    assert_eq!(stage.events("context/summary").len(), 1);
    lacks(stage.model.last().raw, "signed");
}

/// The body of the request to the Responses API that follows reasoning and a call.
fn second_responses_request() -> Value {
    let stage = Stage::new();
    let item = |item: Value| json!({"type": "response.output_item.done", "item": item});
    let completed = || json!({"type": "response.completed", "response": {}});
    let reasoning =
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let function_call = json!({"type": "function_call", "call_id": "f1", "name": "shell", "arguments": sh("echo hi").1});
    let text = json!({"type": "response.output_text.delta", "delta": "done"});
    stage.model.script([
        events([item(reasoning), item(function_call), completed()]),
        events([text, completed()]),
    ]);
    let ran = stage.troupe(&["run", "go", "-c", "model.api=responses"]);
    assert_eq!(ran.out, "done\n");
    stage.model.last().body
}

#[test]
fn responses_gets_encrypted_reasoning_back_in_place_of_storing_it() {
    let body = second_responses_request();
    assert_eq!(body["store"], false);
    assert_eq!(body["input"][1]["encrypted_content"], "sealed");
}

#[test]
fn responses_gets_a_result_as_an_item() {
    assert_eq!(
        second_responses_request()["input"][3],
        json!({"type": "function_call_output", "call_id": "f1", "output": "hi\n"})
    );
}

/// A turn whose model is out of credit, with `spare` as the provider to fall back to.
fn fall_back(stage: &Stage, spare: &Server) -> Ran {
    stage.configure(&format!(
        "model.fallback = 'spare:small'\n[providers.spare]\nbase_url = '{}/v1'",
        spare.url
    ));
    stage.model.script([error(402, "no money")]);
    stage.troupe(&["run", "go"])
}

/// That turn, and another that chooses a different model of `spare`.
fn switch_models(stage: &Stage, spare: &Server) {
    fall_back(stage, spare);
    stage.troupe(&[
        "run",
        "--session",
        "last",
        "--model",
        "spare:large",
        "again",
    ]);
}

#[test]
fn a_named_provider_takes_over_as_the_fallback() {
    let ran = fall_back(&Stage::new(), &Server::start());
    has(ran.err, "Falling back to spare:small");
}

#[test]
fn a_named_provider_is_asked_for_the_model_that_was_chosen() {
    let spare = Server::start();
    switch_models(&Stage::new(), &spare);
    let models: Vec<Value> = spare
        .requests()
        .iter()
        .map(|request| request.body["model"].clone())
        .collect();
    assert_eq!(models, ["small", "large"]);
}

#[test]
fn a_named_provider_does_not_get_another_s_key() {
    let spare = Server::start();
    switch_models(&Stage::new(), &spare);
    lacks(spare.last().head, "authorization");
}

#[test]
fn a_change_of_model_is_explained_as_a_prefix_break() {
    let stage = Stage::new();
    switch_models(&stage, &Server::start());
    has(
        stage.troupe(&["explain", "last"]).out,
        "prefix break: the model changed",
    );
}

#[test]
fn an_output_cap_that_does_not_fit_beside_the_prompt_is_lowered() {
    let stage = Stage::new();
    stage.model.answer(|request| {
        let prompt_tokens = request.raw.len() as u64 / 4;
        if prompt_tokens + request.body["max_tokens"].as_u64().unwrap() <= 8192 {
            say("fits")
        } else {
            error(400, "This model's maximum context length is 8192 tokens")
        }
    });
    let ran = stage.troupe(&["run", "hi", "-c", "model.max_output_tokens=8000"]);
    assert_eq!(ran.out, "fits\n");
    let last = stage.model.last();
    assert!(last.extends(&stage.model.requests()[0]));
    assert_eq!(last.messages().len(), 2);
}

#[test]
fn an_output_cap_that_the_model_refuses_is_named() {
    let stage = Stage::new();
    let refusal =
        "max_tokens is too large: 50000. This model supports at most 16384 completion tokens";
    stage.model.script([error(400, refusal)]);
    has(
        stage.exits(1, &["run", "hi"]).err,
        "16384 completion tokens; lower `model.max_output_tokens`",
    );
}

/// A run whose first two replies are 5000 tokens of reasoning each, and nothing else.
fn run_with_reasoning_alone(stage: &Stage) -> Ran {
    let thought = |reason: &str| {
        let usage = json!({"usage": {"prompt_tokens": 1, "completion_tokens": 5000}});
        events([
            delta(json!({"reasoning_content": "想"})),
            finish(reason),
            usage,
        ])
    };
    stage
        .model
        .script([thought("stop"), thought("length"), say("done")]);
    stage.troupe(&["run", "go"])
}

#[test]
fn a_reply_of_reasoning_alone_is_paid_for() {
    has(run_with_reasoning_alone(&Stage::new()).err, "10.0k out");
}

#[test]
fn a_reply_of_reasoning_alone_leaves_no_empty_message() {
    let stage = Stage::new();
    run_with_reasoning_alone(&stage);
    for message in stage.model.last().messages() {
        assert_ne!(message["content"], "");
    }
}

#[test]
fn a_long_fraction_is_replayed_exactly() {
    let stage = Stage::new();
    stage.troupe(&["run", "go", "-c", "model.params={a=0.9856906946328695}"]);
    assert_eq!(stage.replay(1), stage.model.last().raw);
}

#[test]
fn an_infinite_price_is_refused() {
    let ran = Stage::new().exits(2, &["run", "go", "-c", "model.price={input=inf,output=1}"]);
    has(ran.err, "must be a finite number");
}
