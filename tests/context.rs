//! Modes, limits, compaction, the ledger, discovery and skills.

use crate::support::*;

fn words(seed: u64, count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count)
        .map(|n| {
            format!(
                "{}{}",
                ["one", "two", "six", "ten"][random.usize(..4)],
                if n % 10 == 9 { "\n" } else { " " }
            )
        })
        .collect()
}

#[test]
fn both_gates_follow_the_mode_and_a_switch_applies_from_the_next_turn() {
    let s = Stage::new();
    let smuggled = tool(
        "use_tool",
        json!({"name": "shell", "arguments": {"command": ">f"}}),
    );
    s.model.script([
        call([
            write("f", "x"),
            smuggled.clone(),
            tool("tool_search", json!({"query": "shell"})),
        ]),
        say("done"),
        call([smuggled]),
        say("done"),
    ]);
    s.troupe(&["run", "--mode", "Research", "go"]);
    assert!(s.get("f").is_none() && !s.model.last().tools().contains(&"shell"));
    assert_eq!(
        s.events("agent/tool-denied")
            .iter()
            .map(|denied| denied["name"].clone())
            .collect::<Vec<_>>(),
        ["write_file", "shell"]
    );
    lacks(&s.model.last().results()[2], "shell:");
    s.troupe(&[
        "run",
        "--session",
        "last",
        "--mode",
        "auto",
        "修改这个 TypeScript 文件",
    ]);
    assert!(s.get("f").is_some());
    s.troupe(&["run", "--session", "last", "What is a monad?"]);
    assert!(s.model.last().tools().is_empty());
    assert_eq!(
        s.events("agent/mode")
            .iter()
            .map(|set| set["mode"].clone())
            .collect::<Vec<_>>(),
        ["research", "coding", "qa"]
    );
}

#[test]
fn the_step_limit_and_a_repeating_model_stop_resumably() {
    let s = Stage::new();
    s.model.script(
        (0..5)
            .map(|n| call([sh(format!("echo {n} >>f"))]))
            .chain([say("done")]),
    );
    has(
        s.exits(3, &["run", "--max-steps", "2", "go"]).err,
        "troupe resume",
    );
    assert_eq!(s.get("f").unwrap(), "0\n1\n");
    assert_eq!(s.troupe(&["resume", "last"]).out, "done\n");
    s.model.answer(|_| call([sh("echo again >>g")]));
    has(s.exits(3, &["run", "loop"]).err, "repeated");
    has(s.model.last().said_by("user"), "You have repeated");
    assert_eq!(s.get("g").unwrap().lines().count(), 7);
}

#[test]
fn requests_only_grow_though_instructions_change() {
    let mut s = Stage::new();
    s.put("AGENTS.md", "From the top.");
    s.put("inner/agents.md", "From inside.");
    s.commit();
    s.work.push("inner");
    s.troupe(&["run", "one"]);
    has(
        s.model.last().said_by("system"),
        "From the top.\n\nInstructions from AGENTS.md:\nFrom inside.",
    );
    s.put("agents.md", "Changed.");
    s.put(".agents/skills/new/SKILL.md", "A new skill.");
    ["two", "three"]
        .iter()
        .for_each(|prompt| _ = s.troupe(&["run", "--session", "last", prompt]));
    assert!(
        s.model
            .requests()
            .windows(2)
            .all(|pair| pair[1].extends(&pair[0]))
    );
    assert_eq!(s.model.last().raw.matches("Changed.").count(), 1);
}

fn long_task(s: &Stage, window: usize, summary: Reply) {
    (0..40).for_each(|n| s.put(format!("f{n}"), words(n, 900)));
    let note = |n: u64| delta(json!({"content": words(n + 100, 300)}));
    let steps = (0..40).map(|n| {
        events([
            note(n),
            delta(call_deltas([read(format!(
                "f{}",
                if n == 39 { 0 } else { n }
            ))])),
            finish("stop"),
        ])
    });
    let steps = in_turn(steps.chain([say("done")]));
    s.model.answer(move |request| match () {
        () if request.raw.len() / 4 > window => error(
            400,
            &format!("This model's maximum context length is {window} tokens."),
        ),
        () if request.is_for("summary") => summary.clone(),
        () => steps(request),
    });
}

#[test]
fn compaction_learns_the_real_window_keeps_the_prompt_and_explains_itself() {
    let s = Stage::new();
    long_task(&s, 16_000, say("Read many files."));
    assert_eq!(
        s.troupe(&["run", "--max-steps", "99", "逐字保留这句话"])
            .out,
        "done\n"
    );
    let requests = s.model.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.said_by("user").contains("逐字保留这句话"))
    );
    let summaries: Vec<_> = requests
        .windows(2)
        .filter(|pair| pair[1].is_for("summary") && pair[0].raw.len() / 4 <= 16_000)
        .collect();
    assert!(
        !summaries.is_empty()
            && summaries
                .iter()
                .all(|pair| pair[0].body["tools"] == pair[1].body["tools"]
                    && pair[1].body["max_tokens"].as_u64() <= Some(8192))
    );
    assert_eq!(s.events("context/window"), [json!({"tokens": 16_000})]);
    // The first file was read again after its first copy had gone, so it is whole and no pointer.
    has(s.model.last().results().last().unwrap(), "90\t");
    has(
        s.troupe(&["explain", "last"]).out,
        "prefix break: the history was summarised",
    );
}

#[test]
fn a_failed_summary_loses_nothing_and_the_task_goes_on() {
    let s = Stage::new();
    long_task(&s, 24_000, error(400, "no"));
    has(
        s.troupe(&[
            "run",
            "--max-steps",
            "99",
            "-c",
            "model.context_window=24000",
            "go",
        ])
        .err,
        "could not be summarised",
    );
    assert_eq!(s.model.last().results().len(), 40);
}

#[test]
fn the_ledger_adds_up_and_a_repeated_result_is_a_pointer() {
    let s = Stage::new();
    s.put("f", words(1, 500));
    s.put(
        ".agents/skills/发布/skill.md",
        "\u{feff}---\r\nName: 发布\r\ndescription: How to ship\r\n---\r\nTag it first.\r\n",
    );
    let results = s.calls([
        read("f"),
        tool("skill", json!({"name": "发布"})),
        sh("true"),
        read("f"),
    ]);
    has(
        s.model.requests()[0].said_by("system"),
        "- 发布: How to ship",
    );
    assert!(results[1].ends_with("Tag it first.") && results[3].starts_with("[The same as"));
    let entry = &s.events("agent/request-context")[1];
    let parts = [
        "systemPrompt",
        "toolSchema",
        "history",
        "knowledgeBase",
        "skill",
        "toolResult",
    ]
    .map(|part| entry[format!("{part}Tokens")].as_u64().unwrap());
    assert!(
        entry["estimatedInputTokens"] == parts.iter().sum::<u64>()
            && parts[4] > 0
            && (500..800).contains(&parts[5])
    );
    assert_eq!(
        (&entry["deduplicatedMessages"], &entry["usedSteps"]),
        (&json!(1), &json!(1))
    );
    has(s.troupe(&["explain", "last"]).out, "entered as a pointer");
}

#[test]
fn tools_are_found_in_either_language_and_the_most_called_become_visible() {
    let s = Stage::new();
    let recall = |text: &str| {
        tool(
            "use_tool",
            json!({"name": "history_search", "arguments": {"query": text}}),
        )
    };
    let searches = ["ask_user", "搜索之前的对话", "zzz"]
        .map(|query| tool("tool_search", json!({"query": query})));
    let results = s.calls(searches.into_iter().chain([
        recall("a"),
        recall("b"),
        recall("c"),
        tool("ask_user", json!({"question": "?"})),
    ]));
    has(&results[6], "Nobody is there");
    let explained = s.troupe(&["explain", "last", "--tools"]).out;
    [
        "ask_user: exact-name",
        "history_search: lexical-match",
        "safe-recovery",
    ]
    .iter()
    .for_each(|line| has(&explained, line));
    assert!(!s.model.last().tools().contains(&"history_search"));
    s.troupe(&["run", "next session"]);
    assert!(s.model.last().tools().contains(&"history_search"));
}
