//! The scripts under `examples/scripts`.

use super::*;

fn run_example(stage: &Stage, name: &str, arguments: &[&str]) -> Value {
    let file = format!("{}/examples/scripts/{name}.js", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(
        &stage
            .troupe(&[&["script", "run", &file], arguments].concat())
            .out,
    )
    .unwrap()
}

#[test]
fn migrate_changes_each_file_that_matches() {
    let stage = Stage::new();
    stage.shell("echo old > a.py; echo old > b.py; echo other > c.py; echo old > d.md");
    stage.model.answer(|request| {
        let file = if request.said_by("user").contains("a.py") {
            "a.py"
        } else {
            "c.py"
        };
        match request.results().is_empty() {
            true => call([sh(format!("sed -i s/old/new/ {file}"))]),
            false => say("done"),
        }
    });
    let result = run_example(&stage, "migrate", &["*.py", "old", "Say new.", "true"]);
    assert_eq!(result["migrated"], json!(["a.py"]));
    assert_eq!(result["left"][0]["file"], "b.py");
}

#[test]
fn review_keeps_only_the_findings_that_hold() {
    let stage = Stage::new();
    stage.put("a.py", "x = 1\n");
    stage.commit();
    stage.put("a.py", "x = 1 / 0\n");
    stage.model.answer(|request| {
        let prompt = request.said_by("user");
        let finding = |line, fault| json!({"file": "a.py", "line": line, "fault": fault});
        let answer = match prompt.contains("Try to refute") {
            true => json!({"isReal": prompt.contains("DIVIDES"), "reason": "looked"}),
            false => json!({"findings": [finding(1, "DIVIDES"), finding(2, "imagined")]}),
        };
        say(&answer.to_string())
    });
    let result = run_example(&stage, "review", &[]);
    assert_eq!(result["findings"].as_array().unwrap().len(), 1);
    assert_eq!(result["findings"][0]["fault"], "DIVIDES");
}

#[test]
fn fix_goes_on_until_the_check_passes() {
    let stage = Stage::new();
    stage.model.answer(
        |request| match request.said_by("user").contains("Earlier agents") {
            true if request.results().is_empty() => call([sh("touch fixed")]),
            _ => say("I tried."),
        },
    );
    assert_eq!(run_example(&stage, "fix", &["test -e fixed"])["rounds"], 2);
}
