//! What real providers send, and what they insist on.

use crate::support::*;

#[test]
fn passing_faults_are_retried_and_a_cut_reply_runs_nothing() {
    let s = Stage::new();
    let append = || call_deltas([sh("echo x >>f")]);
    s.model.script([
        error(429, "slow down"),
        events([delta(append())]),
        events([
            delta(append()),
            json!({"error": {"code": 502, "message": "upstream"}}),
        ]),
        events([delta(append()), finish("length")]),
        events([finish("stop")]),
        call([sh("echo once >>f")]),
        say("done"),
    ]);
    assert_eq!(s.troupe(&["run", "go"]).out, "done\n");
    assert_eq!(
        (s.get("f").unwrap(), s.events("model/retry").len()),
        ("once\n".into(), 4)
    );
    assert_eq!(s.events("model/retry")[0]["waitMs"], 0);
}

#[test]
fn fatal_faults_fail_at_once_and_name_the_cure() {
    for (reply, cure) in [
        (error(401, &format!("bad key {KEY}")), "check the API key"),
        (error(429, "insufficient_quota"), "out of credit"),
        (error(404, "no"), "/v1"),
        (
            http(200, "", "error: {\"code\":400,\"message\":\"no room\"}\n\n"),
            "no room",
        ),
        (http(200, "", "<html>"), "web page"),
    ] {
        let s = Stage::new();
        s.model.script([reply]);
        let said = s.exits(1, &["run", "go"]).err;
        has(&said, cure);
        lacks(said, KEY);
        assert_eq!(s.model.requests().len(), 1);
    }
}

#[test]
fn a_dead_server_is_named() {
    let (s, mute) = (
        Stage::new(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let url = format!("http://{}/v1", mute.local_addr().unwrap());
    has(
        s.exits(1, &["run", "go", "-c", &format!("model.base_url={url}")])
            .err,
        &url,
    );
    drop(mute);
    has(s.exits(1, &["resume", "last"]).err, "cannot reach");
}

#[test]
fn reasoning_goes_back_as_it_came_and_cache_hits_are_counted() {
    let s = Stage::new();
    let usage = json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_cache_hit_tokens": 800}});
    let detail = |text| {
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
    s.model
        .script([events(first), say("<think>hm</think>done")]);
    assert_eq!(
        s.troupe(&[
            "run",
            "go",
            "-c",
            "model.price={input=10,output=20,cached=1}"
        ])
        .out,
        "done\n"
    );
    let sent = &s.model.last().messages()[2];
    assert_eq!(
        (
            &sent["content"],
            &sent["reasoning_content"],
            &sent["reasoning_details"][0]["text"]
        ),
        (&json!(""), &json!("想"), &json!("ab"))
    );
    let usage = &s.events("assistant/message")[0]["usage"];
    assert_eq!(
        (&usage["cachedTokens"], &usage["cost"]),
        (&json!(800), &json!(0.0048))
    );
    s.troupe(&["run", "--session", "last", "again"]);
    assert_eq!(s.model.last().messages()[4]["reasoning_content"], "hm");
}

#[test]
fn calls_under_one_index_or_without_ids_stay_apart() {
    let s = Stage::new();
    let piece = |id: &str, command: &str| {
        delta(
            json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": "shell", "arguments": sh(command).1}}]}),
        )
    };
    s.model.script([
        events([
            piece("a", "echo 1"),
            piece("b", "echo 2"),
            piece("", "echo 3"),
            finish("stop"),
        ]),
        say("done"),
    ]);
    s.troupe(&["run", "go"]);
    assert_eq!(s.model.last().results(), ["1\n", "2\n", "3\n"]);
}

#[test]
fn anthropic_gets_cache_marks_and_only_thinking_that_is_still_valid() {
    let s = Stage::new();
    s.configure("model.api = 'anthropic'\nmodes.coding.history_turns = 1");
    s.model.answer(|request| {
        let block = |index: u32, block: Value, delta: Value| {
            [
                json!({"type": "content_block_start", "index": index, "content_block": block}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ]
        };
        let start =
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 90}}});
        let second = match request.messages().len() {
            1 => block(
                1,
                json!({"type": "tool_use", "id": "t1", "name": "shell", "input": {}}),
                json!({"partial_json": sh("echo hi").1}),
            ),
            _ => block(1, json!({"type": "text", "text": ""}), json!({"text": "done"})),
        };
        let thinking =
            block(0, json!({"type": "thinking", "thinking": ""}), json!({"thinking": "hm", "signature": "signed"}));
        events([start].into_iter().chain(thinking).chain(second).chain([json!({"type": "message_stop"})]))
    });
    assert_eq!(s.troupe(&["run", "go"]).out, "done\n");
    let (request, messages) = (s.model.last(), s.model.last().messages());
    assert!(
        request.head.starts_with("post /v1/messages")
            && request.head.contains("x-api-key")
            && request.raw.matches("cache_control").count() == 3
    );
    assert_eq!(
        messages[1]["content"][0],
        json!({"type": "thinking", "thinking": "hm", "signature": "signed"})
    );
    assert_eq!(
        (
            &messages[2]["content"][0]["tool_use_id"],
            &s.events("assistant/message")[0]["usage"]["inputTokens"]
        ),
        (&json!("t1"), &json!(95))
    );
    s.troupe(&["run", "--session", "last", "two"]);
    s.troupe(&["run", "--session", "last", "three"]);
    assert_eq!(s.events("context/summary").len(), 1);
    lacks(s.model.last().raw, "signed");
}

#[test]
fn responses_replays_encrypted_reasoning() {
    let s = Stage::new();
    let (item, completed) = (
        |item| json!({"type": "response.output_item.done", "item": item}),
        || json!({"type": "response.completed", "response": {}}),
    );
    let first = [
        item(
            json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}),
        ),
        item(
            json!({"type": "function_call", "call_id": "f1", "name": "shell", "arguments": sh("echo hi").1}),
        ),
        completed(),
    ];
    s.model.script([
        events(first),
        events([
            json!({"type": "response.output_text.delta", "delta": "done"}),
            completed(),
        ]),
    ]);
    assert_eq!(
        s.troupe(&["run", "go", "-c", "model.api=responses"]).out,
        "done\n"
    );
    let body = s.model.last().body;
    assert_eq!(
        (&body["store"], &body["input"][1]["encrypted_content"]),
        (&json!(false), &json!("sealed"))
    );
    assert_eq!(
        body["input"][3],
        json!({"type": "function_call_output", "call_id": "f1", "output": "hi\n"})
    );
}

#[test]
fn a_named_provider_takes_over_as_fallback_or_by_choice_and_gets_only_its_own_key() {
    let (s, spare) = (Stage::new(), Server::start());
    s.configure(&format!(
        "model.fallback = 'spare:small'\n[providers.spare]\nbase_url = '{}/v1'",
        spare.url
    ));
    s.model.script([error(402, "no money")]);
    has(s.troupe(&["run", "go"]).err, "Falling back to spare:small");
    s.troupe(&[
        "run",
        "--session",
        "last",
        "--model",
        "spare:large",
        "again",
    ]);
    assert_eq!(
        spare
            .requests()
            .iter()
            .map(|request| request.body["model"].clone())
            .collect::<Vec<_>>(),
        ["small", "large"]
    );
    lacks(spare.last().head, "authorization");
    has(
        s.troupe(&["explain", "last"]).out,
        "prefix break: the model changed",
    );
}

#[test]
fn an_output_cap_that_does_not_fit_beside_the_prompt_is_lowered_or_named() {
    let s = Stage::new();
    s.model.answer(|request| {
        match request.raw.len() as u64 / 4 + request.body["max_tokens"].as_u64().unwrap() {
            ..=8192 => say("fits"),
            _ => error(400, "This model's maximum context length is 8192 tokens"),
        }
    });
    assert_eq!(
        s.troupe(&["run", "hi", "-c", "model.max_output_tokens=8000"])
            .out,
        "fits\n"
    );
    assert!(s.model.last().extends(&s.model.requests()[0]) && s.model.last().messages().len() == 2);
    s.model.script([error(
        400,
        "max_tokens is too large: 50000. This model supports at most 16384 completion tokens",
    )]);
    has(
        s.exits(1, &["run", "hi"]).err,
        "16384 completion tokens; lower `model.max_output_tokens`",
    );
}

#[test]
fn a_reply_of_reasoning_alone_is_paid_for_and_leaves_a_valid_history() {
    let s = Stage::new();
    let thought = |reason| {
        let usage = json!({"usage": {"prompt_tokens": 1, "completion_tokens": 5000}});
        events([
            delta(json!({"reasoning_content": "想"})),
            finish(reason),
            usage,
        ])
    };
    s.model
        .script([thought("stop"), thought("length"), say("done")]);
    has(s.troupe(&["run", "go"]).err, "10.0k out");
    assert!(
        s.model
            .last()
            .messages()
            .iter()
            .all(|message| message["content"] != "")
    );
}

#[test]
fn long_fractions_are_replayed_exactly_and_endless_ones_are_refused() {
    let s = Stage::new();
    s.troupe(&["run", "go", "-c", "model.params={a=0.9856906946328695}"]);
    assert_eq!(
        s.troupe(&["replay", "last", "--request", "1"])
            .out
            .trim_end(),
        s.model.last().raw
    );
    has(
        s.exits(2, &["run", "go", "-c", "model.price={input=inf,output=1}"])
            .err,
        "must be a finite number",
    );
}
