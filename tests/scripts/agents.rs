//! `agent()`.

use super::*;

const SCHEMA: &str = "{type: 'object', properties: {n: {type: 'integer'}}, required: ['n']}";

#[test]
fn an_answer_that_does_not_fit_is_asked_for_again() {
    let stage = Stage::new();
    stage
        .model
        .script([say(r#"{"n": "七"}"#), say("好：\n```json\n{\"n\": 7}\n```")]);
    let code = format!("return (await agent('Count.', {{mode: 'qa', schema: {SCHEMA}}})).n");
    assert_eq!(returned(&stage, &code), 7);
    has(stage.model.last().said_by("user"), "/n: ");
}

#[test]
fn an_answer_that_never_fits_throws_and_lands_nothing() {
    let stage = Stage::new();
    obey(&stage);
    let fault = fault_of(
        &stage,
        &format!("await agent('«touch a»', {{schema: {SCHEMA}, attempts: 2}})"),
    );
    has_all(fault, &["line 1", "After 2 attempts"]);
    assert_eq!(stage.get("a"), None);
}

#[test]
fn only_work_that_passes_its_check_lands() {
    let stage = Stage::new();
    obey(&stage);
    let code = "const all = await Promise.allSettled(['a', 'b'].map(name => agent(`«touch ${name}»`, {check: 'test ! -e b', attempts: 1})));
        return all.map(one => one.status)";
    assert_eq!(returned(&stage, code), json!(["fulfilled", "rejected"]));
    assert_eq!(
        [stage.get("a"), stage.get("b")],
        [Some(String::new()), None]
    );
}

#[test]
fn an_agent_sees_what_the_script_and_earlier_agents_wrote() {
    let stage = Stage::new();
    obey(&stage);
    let code = "await agent('«echo 1 > a»'); await tools.write_file({path: 'b', content: '2'}); return agent('«cat a b»')";
    assert_eq!(returned(&stage, code), "1\n2");
}

#[test]
fn a_model_s_script_starts_agents_and_another_after_it() {
    let stage = Stage::new();
    stage.model.answer(|request| match request.results().len() {
        _ if request.said_by("user").contains("Your task") => obedient(request),
        done @ 0..2 => call([script(&format!(
            "return agent('«echo {done} | tee {done}»')"
        ))]),
        _ => say("done"),
    });
    let result: Value =
        serde_json::from_str(&stage.troupe(&["run", "--result", "go"]).out).unwrap();
    assert_eq!(stage.model.last().results(), ["0", "1"]);
    assert_eq!(result["files"], json!(["0", "1"]));
}

#[test]
fn an_agent_has_no_more_rights_than_the_session() {
    let stage = Stage::new();
    obey(&stage);
    put_flow(&stage, "await agent('«touch a»', {mode: 'execution'})");
    stage.troupe(&[&RUN[..], &["--sandbox", "read-only"]].concat());
    assert_eq!(stage.get("a"), None);
}

#[test]
fn a_check_does_not_get_round_a_hook() {
    let stage = Stage::new();
    stage.configure(r#"hooks.a = { on = "before-tool", tools = ["shell"], command = "echo not-that >&2; exit 2" }"#);
    has(
        fault_of(&stage, "await agent('Go.', {check: 'true'})"),
        "not-that",
    );
}

#[test]
fn one_budget_covers_all_agents_and_resume_grants_another() {
    let stage = Stage::new();
    put_flow(
        &stage,
        "for (let n = 0; n < 3; n++) await agent(`Say ${n}.`, {mode: 'qa'}).catch(() => null); return 'whole'",
    );
    has(
        stage
            .exits(3, &[&RUN[..], &["-c", "budget.tokens=10"]].concat())
            .err,
        "budget",
    );
    assert_eq!(stage.model.requests().len(), 1);
    assert_eq!(
        stage
            .troupe(&["resume", "last", "-c", "budget.tokens=1000000"])
            .out,
        "\"whole\"\n"
    );
    assert_eq!(stage.model.requests().len(), 3);
}

#[test]
fn an_outage_pauses_the_script() {
    let stage = Stage::new();
    stage.model.script([error(402, "no credit")]);
    put_flow(&stage, "return agent('Go.').catch(() => 'caught')");
    stage.exits(3, &RUN);
    stage.model.script([say("好")]);
    assert_eq!(stage.troupe(&["resume", "last"]).out, "\"好\"\n");
}

#[test]
fn the_work_of_an_agent_that_a_failed_script_leaves_is_kept() {
    let stage = Stage::new();
    obey(&stage);
    let nap = &stage.nap;
    put_flow(
        &stage,
        &format!(
            "agent('«echo WORK > a; {nap}»'); while (!(await tools.glob({{pattern: 'stop'}})).text) await sleep(20); throw 'no'"
        ),
    );
    let mut running = stage.start(&RUN);
    stage.wait_for_nap();
    stage.put("stop", "");
    assert_eq!(running.code(), Some(1));
    assert_eq!(stage.get("a"), None);
    has(
        stage.shell("cat \"$TROUPE_HOME\"/runs/*/patches/*.patch"),
        "+WORK",
    );
}

#[test]
fn a_wrong_option_is_named() {
    for (options, said) in [
        ("{shema: {}}", "shema"),
        ("{preset: 'reviwer'}", "reviewer"),
        ("{schema: {type: 'text'}}", "no JSON Schema"),
        ("{attempts: 0}", "nonzero"),
    ] {
        has(
            fault_of(&Stage::new(), &format!("await agent('Go.', {options})")),
            said,
        );
    }
}

#[test]
fn an_agent_s_script_starts_no_agents() {
    let stage = Stage::new();
    stage.model.answer(|request| match request.results().pop() {
        None => call([script("await agent('Go.')")]),
        Some(result) => say(&result),
    });
    has(
        returned(&stage, "return agent('Go.')").to_string(),
        "use tools.delegate",
    );
}

#[test]
fn a_session_that_only_reads_runs_no_check() {
    let stage = Stage::new();
    put_flow(&stage, "await agent('Go.', {check: 'true'})");
    let ran = stage.exits(1, &[&RUN[..], &["--sandbox", "read-only"]].concat());
    has(ran.err, "may run none");
}

#[test]
fn work_that_git_ignores_is_named() {
    let stage = Stage::new();
    stage.put(".gitignore", "*.out\n");
    stage.commit();
    obey(&stage);
    put_flow(&stage, "await agent('«echo 1 > report.out»')");
    has_all(stage.troupe(&RUN).err, &["git ignores", "report.out"]);
}

#[test]
fn an_outage_of_a_child_pauses_the_script() {
    let stage = Stage::new();
    stage.model.script([error(402, "no credit")]);
    put_flow(
        &stage,
        "return (await tools.delegate({prompt: 'Go.'})).text",
    );
    stage.exits(3, &RUN);
    stage.model.script([say("好")]);
    assert_eq!(stage.troupe(&["resume", "last"]).out, "\"好\"\n");
}

#[test]
fn a_pause_lets_a_running_write_finish() {
    let stage = Stage::new();
    stage.model.script([error(402, "no credit")]);
    put_flow(
        &stage,
        "await Promise.all([agent('Go.', {mode: 'qa'}), tools.shell({command: 'sleep 1; echo x >> a'})])",
    );
    stage.exits(3, &RUN);
    stage.model.script([say("好")]);
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.get("a").unwrap(), "x\n");
}

#[test]
fn undo_keeps_what_the_person_wrote_while_an_agent_worked() {
    let stage = Stage::new();
    stage.put("a", "1\n2\n3\n4\n5\n");
    obey(&stage);
    put_flow(
        &stage,
        &format!("await agent('«sed -i s/1/agent/ a; {}»')", stage.nap),
    );
    let mut running = stage.start(&RUN);
    stage.wait_for_nap();
    stage.put("a", "1\n2\n3\n4\nperson\n");
    stage.wake();
    assert_eq!(running.code(), Some(0));
    assert_eq!(stage.get("a").unwrap(), "agent\n2\n3\n4\nperson\n");
    stage.troupe(&["undo", "last"]);
    assert_eq!(stage.get("a").unwrap(), "1\n2\n3\n4\nperson\n");
}
