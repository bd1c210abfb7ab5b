//! Nothing is lost or done twice, whichever process dies, and each fault in the set-up is named.

use super::*;

#[test]
fn a_task_outlives_its_worker() {
    let site = Site::new();
    let stage = &site.stage;
    let first = site.worker("one");
    let mut process = start_until_the_nap(stage);
    drop(first);
    let _second = site.worker("two");
    assert_eq!(process.code(), Some(0));
    assert_done_once(stage);
    assert_eq!(stage.event_fields("task/claimed", "worker"), ["one", "two"]);
}

#[test]
fn a_worker_that_is_stopped_hands_its_task_on() {
    let site = Site::new();
    let stage = &site.stage;
    let mut first = site.worker("one");
    around_a_nap(stage);
    let mut process = stage.start(&[REMOTE, &["-c", "workers.heartbeat_timeout_s=600"]].concat());
    stage.wait_for_nap();
    first.signal(libc::SIGTERM);
    assert_eq!(first.code(), Some(0));
    let _second = site.worker("two");
    assert_eq!(process.code(), Some(0));
    assert_done_once(stage);
}

#[test]
fn a_worker_that_comes_back_late_changes_nothing() {
    let site = Site::new();
    let stage = &site.stage;
    let first = site.worker_with("one", "workers.slots = 1", &[]);
    let mut process = start_until_the_nap(stage);
    first.signal(libc::SIGSTOP);
    let _second = site.worker("two");
    assert_eq!(process.code(), Some(0));
    let before = site.stored();
    stage.wake();
    first.signal(libc::SIGCONT);
    until(|| site.said_by("one").contains("left"));
    assert_done_once(stage);
    assert_eq!(site.stored(), before);
}

#[test]
fn a_killed_coordinator_finds_its_task_still_running() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let process = start_until_the_nap(stage);
    let napping = stage.napping();
    until(|| !stage.events("task/claimed").is_empty());
    drop(process);
    let mut resumed = stage.start(&["resume", "last"]);
    until(|| stage.events("task/claimed").len() == 2);
    assert_eq!(stage.napping(), napping);
    stage.wake();
    assert_eq!(resumed.code(), Some(0));
    assert_done_once(stage);
}

#[test]
fn work_that_ended_with_no_coordinator_lands_with_no_worker() {
    let site = Site::new();
    let stage = &site.stage;
    let worker = site.worker("one");
    let process = start_until_the_nap(stage);
    drop(process);
    stage.wake();
    until(|| site.said_by("one").contains("finished"));
    drop(worker);
    assert_eq!(stage.get("f"), None);
    let report = stage.json(0, &["resume", "last"]);
    assert_done_once(stage);
    assert_eq!(report["tasks"][0]["usage"]["outputTokens"], 40);
}

#[test]
fn restarting_temporal_loses_nothing() {
    let mut site = Site::new();
    let _worker = site.worker("one");
    let mut process = start_until_the_nap(&site.stage);
    site.temporal = None;
    site.wait_for_notice("cannot reach Temporal");
    site.start_temporal();
    site.stage.wake();
    assert_eq!(process.code(), Some(0));
    assert_done_once(&site.stage);
}

#[test]
fn a_task_goes_on_from_the_teams_log_if_the_store_is_emptied() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    cancel_in_the_nap(stage);
    stage.shell("rm -r ../store/*");
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.model.requests().len(), 5);
    has(
        stage.model.last().prompts(),
        "some of your earlier changes may be gone",
    );
}

#[test]
fn a_member_whose_stored_work_is_lost_is_told_and_does_it_again() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let first = call([sh(format!(
        "echo pre$((1+1))cious >f; {} || true",
        stage.nap
    ))]);
    stage
        .model
        .script([vec![first, say("ok")], does("echo again >f")].concat());
    team(stage, "", "coding", &[("a", "")]);
    let process = stage.start(REMOTE);
    stage.wait_for_nap();
    drop(process);
    stage.wake();
    until(|| site.said_by("one").contains("finished"));
    stage.shell("rm $(grep -rl pre2cious ../store)");
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.get("f").unwrap(), "again\n");
}

#[test]
fn a_worker_that_cannot_do_a_job_leaves_it_to_another() {
    let site = Site::new();
    let stage = &site.stage;
    let _bad = site.worker_with("bad", "", &["--sandbox", "read-only"]);
    let _good = site.worker_with("good", "workers.slots = 1", &[]);
    each_does(stage, "echo >ID; sleep 1");
    team(stage, "", "coding", &[("a", ""), ("b", "")]);
    let mut process = stage.start(REMOTE);
    site.wait_for_notice("Trying another worker, since worker `bad`");
    drop(_bad);
    assert_eq!(process.code(), Some(0));
}

#[test]
fn an_outage_of_the_store_is_waited_out() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let mut process = start_until_the_nap(stage);
    // A file where the folder was makes every read and write fail.
    stage.shell("touch ../file; mv ../store ../away; mv ../file ../store");
    site.wait_for_notice("cannot reach the store");
    until(|| site.said_by("one").contains("left"));
    stage.shell("rm ../store; mv ../away ../store");
    assert_eq!(process.code(), Some(0));
    assert_done_once(stage);
}

#[test]
fn with_no_worker_the_team_says_so_and_waits() {
    let site = Site::new();
    let stage = &site.stage;
    each_does(stage, "echo ID >f");
    team(stage, "", "coding", &[("a", "")]);
    let mut process = stage.start(REMOTE);
    site.wait_for_notice("No worker is free on the queue `troupe`");
    assert!(stage.model.requests().is_empty());
    let _worker = site.worker("one");
    assert_eq!(process.code(), Some(0));
}

#[test]
fn a_worker_with_another_store_says_so() {
    let site = Site::new();
    let other = format!(
        "workers.store={}",
        site.stage.root.path().join("tmp/other").display()
    );
    site.stage.shell("mkdir ../tmp/other");
    let _worker = site.worker_with("one", "", &["-c", &other]);
    team(&site.stage, "", "coding", &[("a", "")]);
    has(
        site.stage.exits(3, REMOTE).err,
        "worker `one`: the job is not in its store",
    );
}

#[test]
fn a_worker_refuses_a_job_of_another_version() {
    let site = Site::new();
    let _worker = site.worker("one");
    let ticket = Value::from(json!({"version": "9.9.9"}).to_string()).to_string();
    let start = [
        "activity",
        "execute",
        "--activity-id",
        "new",
        "--type",
        "troupe-job",
        "--task-queue",
        "troupe",
    ];
    let answer = site.ask_temporal(
        &[
            &start[..],
            &["--start-to-close-timeout", "60s", "--input", &ticket],
        ]
        .concat(),
    );
    has_all(
        answer.unwrap(),
        &["the coordinator troupe 9.9.9", "install the same version"],
    );
}

#[test]
fn a_server_or_store_that_is_missing_is_named_before_anything_starts() {
    let stage = Stage::new();
    team(&stage, "", "coding", &[("a", "")]);
    let [port] = free_ports();
    let temporal = format!("workers.temporal = '127.0.0.1:{port}'\n");
    let root = stage.root.path().display();
    for (settings, code, message) in [
        (String::new(), 2, "workers need `workers.temporal`".into()),
        (
            "workers.temporal = 'http://host'".into(),
            2,
            "takes HOST:PORT".into(),
        ),
        (
            "workers.store = 'shared'".into(),
            2,
            "a folder's whole path".into(),
        ),
        (
            format!("{temporal}workers.store = '{root}/none'"),
            1,
            "make or mount that folder".into(),
        ),
        (
            format!("{temporal}workers.store = '{root}/user'"),
            1,
            format!("cannot reach Temporal at 127.0.0.1:{port}"),
        ),
    ] {
        stage.configure(&settings);
        has(stage.exits(code, REMOTE).err, &message);
        has(stage.exits(code, &["worker"]).err, &message);
    }
    assert!(stage.sessions().is_empty());
}
