//! Modes, limits, compaction, the ledger, discovery and skills.

use crate::support::*;
use std::sync::LazyLock;

/// Text of `count` short words, ten to a line.
fn words(seed: u64, count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut text = String::new();
    for n in 0..count {
        text.push_str(["one", "two", "six", "ten"][random.usize(..4)]);
        text.push(if n % 10 == 9 { '\n' } else { ' ' });
    }
    text
}

/// Creates `f` with the shell, without calling the shell by its name.
fn indirect_write() -> Call {
    tool(
        "use_tool",
        json!({"name": "shell", "arguments": {"command": ">f"}}),
    )
}

/// A turn in research mode whose model tries each way to a tool that writes.
fn try_to_write_in_research(stage: &Stage) {
    let search = tool("tool_search", json!({"query": "shell"}));
    stage.model.script([
        call([write("f", "x"), indirect_write(), search]),
        say("done"),
    ]);
    stage.troupe(&["run", "--mode", "Research", "go"]);
}

#[test]
fn a_tool_outside_the_mode_is_not_shown() {
    let stage = Stage::new();
    try_to_write_in_research(&stage);
    let request = stage.model.last();
    assert!(!request.tools().contains(&"shell"));
    lacks(&request.results()[2], "shell:");
}

#[test]
fn a_tool_outside_the_mode_is_not_run() {
    let stage = Stage::new();
    try_to_write_in_research(&stage);
    assert_eq!(stage.get("f"), None);
    assert_eq!(
        stage.event_fields("agent/tool-denied", "name"),
        ["write_file", "shell"]
    );
}

/// A turn in research mode, and then one in auto mode that asks for a change.
fn switch_to_auto(stage: &Stage) {
    try_to_write_in_research(stage);
    stage.model.script([call([indirect_write()]), say("done")]);
    let prompt = "修改这个 TypeScript 文件";
    stage.troupe(&["run", "--session", "last", "--mode", "auto", prompt]);
}

#[test]
fn a_switch_of_mode_applies_from_the_next_turn() {
    let stage = Stage::new();
    switch_to_auto(&stage);
    assert!(stage.get("f").is_some());
}

#[test]
fn auto_picks_a_mode_for_each_prompt() {
    let stage = Stage::new();
    switch_to_auto(&stage);
    stage.troupe(&["run", "--session", "last", "What is a monad?"]);
    assert!(stage.model.last().tools().is_empty());
    assert_eq!(
        stage.event_fields("agent/mode", "mode"),
        ["research", "coding", "qa"]
    );
}

/// Gives a task of five steps a limit of two.
fn hit_the_step_limit(stage: &Stage) -> Ran {
    let steps = (0..5).map(|n| call([sh(format!("echo {n} >>f"))]));
    stage.model.script(steps.chain([say("done")]));
    stage.exits(3, &["run", "--max-steps", "2", "go"])
}

#[test]
fn the_step_limit_stops_a_turn() {
    let stage = Stage::new();
    hit_the_step_limit(&stage);
    assert_eq!(stage.get("f").unwrap(), "0\n1\n");
}

#[test]
fn a_turn_at_its_step_limit_can_be_resumed() {
    let stage = Stage::new();
    has(hit_the_step_limit(&stage).err, "troupe resume");
    assert_eq!(stage.troupe(&["resume", "last"]).out, "done\n");
}

#[test]
fn a_repeating_model_is_stopped_after_a_warning() {
    let stage = Stage::new();
    stage.model.answer(|_| call([sh("echo again >>g")]));
    has(stage.exits(3, &["run", "loop"]).err, "repeated");
    has(stage.model.last().said_by("user"), "You have repeated");
    assert_eq!(stage.get("g").unwrap().lines().count(), 7);
}

/// One turn in a folder that has instructions, as has the repository around it.
fn turn_in_an_inner_folder() -> Stage {
    let mut stage = Stage::new();
    stage.put("AGENTS.md", "From the top.");
    stage.put("inner/agents.md", "From inside.");
    stage.commit();
    stage.work.push("inner");
    stage.troupe(&["run", "one"]);
    stage
}

/// Three turns, with new instructions and a new skill after the first.
fn turns_with_changed_instructions() -> Stage {
    let stage = turn_in_an_inner_folder();
    stage.put("agents.md", "Changed.");
    stage.put(".agents/skills/new/SKILL.md", "A new skill.");
    stage.troupe(&["run", "--session", "last", "two"]);
    stage.troupe(&["run", "--session", "last", "three"]);
    stage
}

#[test]
fn instructions_are_gathered_from_the_top_of_the_repository_down() {
    let system = turn_in_an_inner_folder().model.last().said_by("system");
    has(
        system,
        "From the top.\n\nInstructions from agents.md:\nFrom inside.",
    );
}

#[test]
fn requests_only_grow_though_instructions_change() {
    let requests = turns_with_changed_instructions().model.requests();
    for pair in requests.windows(2) {
        assert!(pair[1].extends(&pair[0]));
    }
}

#[test]
fn changed_instructions_are_sent_once() {
    let request = turns_with_changed_instructions().model.last();
    assert_eq!(request.raw.matches("Changed.").count(), 1);
}

/// Scripts forty reads, the last of the same file as the first, on a model whose window they overflow.
fn long_task(stage: &Stage, window: usize, summary: Reply) {
    let mut replies = Vec::new();
    for n in 0..40 {
        stage.put(format!("f{n}"), words(n, 900));
        let file = if n == 39 { 0 } else { n };
        replies.push(events([
            delta(json!({"content": words(n + 100, 300)})),
            delta(call_deltas([read(format!("f{file}"))])),
            finish("stop"),
        ]));
    }
    replies.push(say("done"));
    let steps = in_turn(replies);
    let too_long = format!("This model's maximum context length is {window} tokens.");
    stage.model.answer(move |request| {
        if request.raw.len() / 4 > window {
            error(400, &too_long)
        } else if request.is_for("summary") {
            summary.clone()
        } else {
            steps(request)
        }
    });
}

/// What came of a long task whose window troupe had to learn.
struct Compacted {
    answer: String,
    requests: Vec<Request>,
    window_events: Vec<Value>,
    explanation: String,
}

/// The run is slow, so its tests share it.
static COMPACTED: LazyLock<Compacted> = LazyLock::new(|| {
    let stage = Stage::new();
    long_task(&stage, 16_000, say("Read many files."));
    let ran = stage.troupe(&["run", "--max-steps", "99", "逐字保留这句话"]);
    Compacted {
        answer: ran.out,
        requests: stage.model.requests(),
        window_events: stage.events("context/window"),
        explanation: stage.troupe(&["explain", "last"]).out,
    }
});

#[test]
fn a_task_that_overflows_the_window_is_finished() {
    assert_eq!(COMPACTED.answer, "done\n");
}

#[test]
fn the_real_window_is_learned_from_a_refusal() {
    assert_eq!(COMPACTED.window_events, [json!({"tokens": 16_000})]);
}

#[test]
fn compaction_keeps_the_prompt_word_for_word() {
    for request in &COMPACTED.requests {
        has(request.said_by("user"), "逐字保留这句话");
    }
}

/// Each request that fitted the window, paired with the request for a summary that followed it.
fn summary_pairs() -> Vec<&'static [Request]> {
    let pairs: Vec<&[Request]> = COMPACTED
        .requests
        .windows(2)
        .filter(|pair| pair[1].is_for("summary") && pair[0].raw.len() / 4 <= 16_000)
        .collect();
    assert!(!pairs.is_empty());
    pairs
}

#[test]
fn a_request_for_a_summary_keeps_the_tools() {
    for pair in summary_pairs() {
        assert_eq!(pair[0].body["tools"], pair[1].body["tools"]);
    }
}

#[test]
fn a_summary_is_limited_in_length() {
    for pair in summary_pairs() {
        assert!(pair[1].body["max_tokens"].as_u64() <= Some(8192));
    }
}

#[test]
fn a_result_whose_first_copy_was_compacted_is_no_pointer() {
    let results = COMPACTED.requests.last().unwrap().results();
    has(results.last().unwrap(), "90\t");
}

#[test]
fn compaction_is_explained_as_a_prefix_break() {
    has(
        &COMPACTED.explanation,
        "prefix break: the history was summarised",
    );
}

#[test]
fn a_failed_summary_loses_no_result() {
    let stage = Stage::new();
    long_task(&stage, 24_000, error(400, "no"));
    let window = "model.context_window=24000";
    let ran = stage.troupe(&["run", "--max-steps", "99", "-c", window, "go"]);
    has(ran.err, "could not be summarised");
    assert_eq!(stage.model.last().results().len(), 40);
}

/// One step that reads a file, loads a skill, runs a command and reads the file again.
fn read_twice_around_a_skill(stage: &Stage) -> Vec<String> {
    stage.put("f", words(1, 500));
    stage.put(
        ".agents/skills/发布/skill.md",
        "\u{feff}---\r\nName: 发布\r\ndescription: How to ship\r\n---\r\nTag it first.\r\n",
    );
    stage.calls([
        read("f"),
        tool("skill", json!({"name": "发布"})),
        sh("true"),
        read("f"),
    ])
}

#[test]
fn a_skill_is_listed_by_its_description() {
    let stage = Stage::new();
    read_twice_around_a_skill(&stage);
    has(
        stage.model.requests()[0].said_by("system"),
        "- 发布: How to ship",
    );
}

#[test]
fn a_skill_is_loaded_on_demand() {
    let results = read_twice_around_a_skill(&Stage::new());
    assert!(results[1].ends_with("Tag it first."));
}

#[test]
fn a_repeated_result_is_a_pointer() {
    let stage = Stage::new();
    let results = read_twice_around_a_skill(&stage);
    assert!(results[3].starts_with("[The same as"));
    assert_eq!(
        stage.events("agent/request-context")[1]["deduplicatedMessages"],
        1
    );
    has(
        stage.troupe(&["explain", "last"]).out,
        "entered as a pointer",
    );
}

#[test]
fn the_ledger_adds_up() {
    let stage = Stage::new();
    read_twice_around_a_skill(&stage);
    let entry = stage.events("agent/request-context").remove(1);
    let tokens = |part: &str| entry[format!("{part}Tokens")].as_u64().unwrap();
    let parts = [
        "systemPrompt",
        "toolSchema",
        "history",
        "knowledgeBase",
        "skill",
        "toolResult",
    ];
    let total: u64 = parts.map(tokens).iter().sum();
    assert_eq!(entry["estimatedInputTokens"], total);
    assert!(tokens("skill") > 0);
    assert!((500..800).contains(&tokens("toolResult")));
    assert_eq!(entry["usedSteps"], 1);
}

/// One step that searches for three tools, calls the hidden `history_search` three times and asks a question.
fn use_hidden_tools(stage: &Stage) -> Vec<String> {
    let search = |query: &str| tool("tool_search", json!({"query": query}));
    let recall = |query: &str| {
        tool(
            "use_tool",
            json!({"name": "history_search", "arguments": {"query": query}}),
        )
    };
    stage.calls([
        search("ask_user"),
        search("搜索之前的对话"),
        search("zzz"),
        recall("a"),
        recall("b"),
        recall("c"),
        tool("ask_user", json!({"question": "?"})),
    ])
}

#[test]
fn a_question_with_nobody_to_ask_says_so() {
    has(&use_hidden_tools(&Stage::new())[6], "Nobody is there");
}

#[test]
fn explain_says_how_each_tool_was_found() {
    let stage = Stage::new();
    use_hidden_tools(&stage);
    let explained = stage.troupe(&["explain", "last", "--tools"]).out;
    has_all(
        explained,
        &[
            "ask_user: exact-name",
            "history_search: lexical-match",
            "safe-recovery",
        ],
    );
}

#[test]
fn a_much_used_tool_becomes_visible_in_the_next_session() {
    let stage = Stage::new();
    use_hidden_tools(&stage);
    assert!(!stage.model.last().tools().contains(&"history_search"));
    stage.troupe(&["run", "next session"]);
    assert!(stage.model.last().tools().contains(&"history_search"));
}
