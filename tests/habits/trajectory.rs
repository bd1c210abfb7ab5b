//! `export --atif`, judged by Harbor's own models.

use super::python;
use crate::support::*;

#[track_caller]
fn validated(stage: &Stage) -> Value {
    let exported = stage.troupe(&["export", "last", "--atif"]).out;
    stage.put("trajectory.json", &exported);
    let check = "from harbor.models.trajectories import Trajectory; Trajectory.model_validate_json(open(0).read())";
    stage.shell(&format!(
        "'{}' -c '{check}' < trajectory.json",
        python(stage)
    ));
    serde_json::from_str(&exported).unwrap()
}

#[test]
fn a_step_has_its_calls_and_their_results() {
    let stage = Stage::new();
    stage.calls([sh("echo 好"), ("shell".into(), "{broken".into())]);
    let trajectory = validated(&stage);
    let mut steps = trajectory["steps"].as_array().unwrap().iter();
    let step = steps.find(|step| step["source"] == "agent").unwrap();
    assert_eq!(
        step["tool_calls"][0]["arguments"],
        json!({"command": "echo 好"})
    );
    has(step["observation"]["results"].to_string(), "好");
}

#[test]
fn a_team_s_members_are_trajectories_of_their_own() {
    let stage = Stage::new();
    stage.put("team.toml", "goal = 'g'\n[members.m]\nmode = 'research'\n[[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'Look'\n");
    stage.troupe(&["team", "run", "team.toml"]);
    has(
        validated(&stage)["subagent_trajectories"].to_string(),
        "Look",
    );
}

#[test]
fn a_failed_run_is_valid_too() {
    let stage = Stage::new();
    stage.model.script([error(401, "no")]);
    stage.exits(1, &["run", "go"]);
    assert_eq!(validated(&stage)["agent"]["name"], "troupe");
}

#[test]
fn what_a_forked_child_inherits_is_counted_once() {
    let stage = Stage::new();
    stage.model.script([say("first")]);
    stage.troupe(&["run", "go"]);
    let delegate = tool("delegate", json!({"prompt": "CHILD", "fork": true}));
    stage
        .model
        .script([call([delegate]), say("child"), say("parent")]);
    stage.troupe(&["run", "--session", "last", "go on"]);
    let exported = stage.troupe(&["export", "last", "--atif"]).out;
    let trajectory: Value = serde_json::from_str(&exported).unwrap();
    // Each of the four replies has ten tokens.
    assert_eq!(trajectory["final_metrics"]["total_completion_tokens"], 40);
}
