use super::{builder, options, project, session};
use crate::support::*;
use troupe::{
    Error, ErrorKind, Resumed, approval::Decision, event::Outcome, ids::RunId, policy::Mode,
    store::RunStatus, team::PlanOptions,
};

#[tokio::test(flavor = "current_thread")]
async fn a_turn_runs_on_the_callers_single_thread() {
    let stage = Stage::new();
    stage.put("a.txt", "你好");
    stage.model.script([call([read("a.txt")]), say("read it")]);
    let troupe = builder(&stage).build().unwrap();
    let conclusion = session(&troupe, &stage).await.ask("go").await.unwrap();
    assert_eq!(&*conclusion.answer, "read it");
    has(&stage.model.last().results()[0], "你好");
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_run_on_the_callers_own_tasks() {
    let stage = Stage::new();
    stage.model.answer(|request| say(&request.said_by("user")));
    let troupe = builder(&stage).build().unwrap();
    let project = project(&troupe, &stage).await;
    let ask = |prompt: &'static str| {
        let project = project.clone();
        tokio::spawn(async move { project.start_session(prompt).await?.ask(prompt).await })
    };
    let first = ask("FIRST");
    let second = ask("SECOND");
    has(first.await.unwrap().unwrap().answer, "FIRST");
    has(second.await.unwrap().unwrap().answer, "SECOND");
}

#[test]
fn building_outside_a_runtime_is_an_error() {
    let built = builder(&Stage::new()).build();
    assert!(matches!(built, Err(Error::NoRuntime)));
}

#[tokio::test]
async fn the_command_line_reads_what_the_library_wrote() {
    let stage = Stage::new();
    stage.model.script([say("from the library")]);
    let troupe = builder(&stage).build().unwrap();
    let session = session(&troupe, &stage).await;
    session.ask("go").await.unwrap();
    session.close().await.unwrap();
    has(stage.troupe(&["log", "last"]).out, "from the library");
}

#[tokio::test]
async fn the_library_adds_a_turn_to_what_the_command_line_began() {
    let stage = Stage::new();
    stage.troupe(&["run", "FIRST"]);
    let troupe = builder(&stage).build().unwrap();
    let id = troupe.resolve_run(&stage.last_id()).await.unwrap();
    let session = troupe.open_session(&id, options(&stage)).await.unwrap();
    session.ask("SECOND").await.unwrap();
    has_all(stage.model.last().said_by("user"), &["FIRST", "SECOND"]);
}

#[tokio::test]
async fn a_run_that_is_open_cannot_be_opened_again() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    let session = session(&troupe, &stage).await;
    session.ask("go").await.unwrap();
    let again = troupe.open_session(session.run_id(), options(&stage)).await;
    assert_eq!(again.err().unwrap().kind(), ErrorKind::Conflict);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_is_dropped_in_a_turn_can_be_resumed() {
    let stage = Stage::new();
    stage.model.script([events([]).hanging(), say("at last")]);
    let troupe = builder(&stage).build().unwrap();
    let session = session(&troupe, &stage).await;
    let id = session.run_id().clone();
    session.send("go").await.unwrap();
    until(|| !stage.model.requests().is_empty());
    drop(session);
    until(|| !troupe.is_live(&id));
    let info = troupe.run_info(&id).await.unwrap().unwrap();
    assert_eq!(info.status, RunStatus::Interrupted);

    let resumed = troupe.resume(&id, options(&stage), PlanOptions::default());
    let Resumed::Session(session) = resumed.await.unwrap() else {
        panic!("it came back as a team");
    };
    assert_eq!(&*session.close().await.unwrap().answer, "at last");
}

#[tokio::test]
async fn the_caller_answers_an_approval() {
    let stage = Stage::new();
    let outside = stage.user.join("a.txt");
    stage
        .model
        .script([call([write(&outside, "x")]), say("ok")]);
    let troupe = builder(&stage).build().unwrap();
    let options = options(&stage).attended(true);
    let project = troupe.project(&stage.work, options).await.unwrap();
    let session = project.start_session("A test").await.unwrap();
    session.send("go").await.unwrap();
    let prompt = session.prompts().next().await;
    assert_eq!(stage.get(&outside), None);
    assert!(session.prompts().answer(&prompt.id, Decision::Once));
    assert_eq!(session.wait().await.unwrap().end.outcome, Outcome::Done);
    assert_eq!(stage.get(&outside).unwrap(), "x");
}

#[tokio::test]
async fn undo_takes_back_what_a_turn_wrote() {
    let stage = Stage::new();
    stage.model.script([call([write("a.txt", "x")]), say("ok")]);
    let troupe = builder(&stage).build().unwrap();
    let session = session(&troupe, &stage).await;
    session.ask("go").await.unwrap();
    assert_eq!(stage.get("a.txt").unwrap(), "x");
    session.undo(None).await.unwrap();
    assert_eq!(stage.get("a.txt"), None);
}

#[tokio::test]
async fn a_session_has_the_mode_that_its_project_foretold() {
    let stage = Stage::new();
    stage.configure("preset = 'careful'\n[presets.careful]\nmode = 'research'");
    let troupe = builder(&stage).build().unwrap();
    let project = project(&troupe, &stage).await;
    assert_eq!(project.mode(None).unwrap().fixed(), Some(Mode::Research));
    let session = project.start_session("A test").await.unwrap();
    session.ask("go").await.unwrap();
    assert_eq!(session.mode().await.unwrap().fixed(), Some(Mode::Research));
}

#[tokio::test]
async fn a_misspelt_setting_is_a_usage_error_that_names_the_right_one() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    let options = options(&stage).set(&["model", "vison"], true);
    let error = troupe.project(&stage.work, options).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Usage);
    has(error.to_string(), "vision");
}

#[tokio::test]
async fn the_parts_of_a_settings_key_and_its_value_stay_text() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    for name in ["a.b", "a=b", "a\"b", "a\\b", "a b", "审阅", "a\nb", "a'] #"] {
        let options = options(&stage).set(&["presets", name, "instructions"], name);
        let project = troupe.project(&stage.work, options).await.unwrap();
        let preset = &project.config().settings.presets[name];
        assert_eq!(preset.instructions.as_deref(), Some(name));
    }
}

#[tokio::test]
async fn an_id_that_is_a_path_deletes_nothing() {
    let stage = Stage::new();
    stage.troupe(&["run", "go"]);
    let troupe = builder(&stage).build().unwrap();
    for id in ["", ".", "..", "../runs"] {
        let deleted = troupe.delete(&RunId::new(id)).await;
        assert!(matches!(deleted, Err(Error::BadRunId(_))), "{id:?}");
    }
    assert_eq!(stage.sessions().len(), 1);
}

#[tokio::test]
async fn a_session_cannot_be_named_like_a_child() {
    let stage = Stage::new();
    let troupe = builder(&stage).build().unwrap();
    let project = project(&troupe, &stage).await;
    let started = project
        .start_session_as(RunId::new("job-1"), "A test")
        .await;
    assert!(matches!(started, Err(Error::BadRunId(_))));
}
