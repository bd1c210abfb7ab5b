//! Schedules and firings.

use crate::{server::Served, support::*};

/// Adds the automation `job`.
#[track_caller]
fn add(stage: &Stage, flags: &[&str]) -> Ran {
    stage.troupe(&[&["auto", "add", "job", "--prompt", "go"], flags].concat())
}

/// The status of each firing of `job`.
fn statuses(stage: &Stage) -> Vec<String> {
    stage
        .json(0, &["auto", "runs", "job"])
        .as_array()
        .unwrap()
        .iter()
        .map(|firing| firing["status"].as_str().unwrap().into())
        .collect()
}

/// A schedule in Berlin's time must give these two times after `from`.
#[track_caller]
fn check_schedule(kind: &str, when: &str, from: &str, times: [&str; 2]) {
    let stage = Stage::new();
    let command = [
        "auto",
        "add",
        "任务",
        "--zone",
        "europe/berlin",
        "--prompt",
        "go",
    ];
    let added = stage.troupe(&[&command[..], &[kind, when]].concat());
    has(added.err, "only while `troupe serve`");
    let next = stage.json(0, &["auto", "next", "任务", "--from", from, "--count", "2"]);
    assert_eq!(next, json!(times));
}

#[test]
fn a_time_that_the_clocks_skip_fires_an_hour_later() {
    let times = ["2027-03-28T03:30:00+02:00", "2027-03-29T02:30:00+02:00"];
    check_schedule("--daily", "02:30", "2027-03-27T12:00:00Z", times);
}

#[test]
fn a_time_that_the_clocks_repeat_fires_once() {
    let times = ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"];
    check_schedule("--daily", "2:30", "2027-10-30T12:00:00Z", times);
    check_schedule("--cron", "30 2 * * *", "2027-10-30T12:00:00Z", times);
}

#[test]
fn a_weekly_schedule_keeps_its_local_time_when_the_clocks_change() {
    let times = ["2027-03-21T09:00:00+01:00", "2027-03-28T09:00:00+02:00"];
    check_schedule("--weekly", "周日，9:00", "2027-03-20T12:00:00Z", times);
}

#[test]
fn a_wrong_schedule_is_quoted_in_its_refusal() {
    #[track_caller]
    fn check(kind: &str, when: &str) {
        let ran = Stage::new().exits(2, &["auto", "add", "x", "--prompt", "go", kind, when]);
        has(ran.err, when);
    }
    check("--every", "0s");
    check("--daily", "25:00");
    check("--cron", "x");
    check("--at", "2001-01-01T00:00");
}

#[test]
fn a_firing_runs_exactly_once_across_a_crash_of_two_servers() {
    let stage = Stage::new();
    stage.configure("modes.coding.sandbox = 'danger-full-access'");
    let command = format!("echo once >>f; >~/escaped; {}", stage.nap);
    stage.model.answer(move |request| {
        if request.results().is_empty() {
            call([sh(&command)])
        } else {
            say("the answer")
        }
    });
    let notify = "echo $TROUPE_STATUS $(cat) >~/notified";
    add(&stage, &["--every", "1s", "--notify", notify]);

    let servers = [Served::start(&stage), Served::start(&stage)];
    until(|| statuses(&stage).len() >= 3 && !stage.napping().is_empty());
    stage.troupe(&["auto", "pause", "job"]);
    stage.exits(1, &["auto", "run", "job"]);
    drop(servers);
    assert!(statuses(&stage).contains(&"interrupted".into()));
    assert!(statuses(&stage).contains(&"skipped".into()));

    let _server = Served::start(&stage);
    let notified = stage.user.join("notified");
    until(|| stage.get(&notified).as_deref() == Some("done the answer\n"));
    assert_eq!(stage.get("f").unwrap(), "once\n");
    assert!(!stage.user.join("escaped").exists());
    assert_eq!(stage.sessions().len(), 1);
}

/// A server starts after three daily firings were due. One that runs fails, since it times out.
#[track_caller]
fn check_misses(policy: &str, expected: [&str; 3]) {
    let stage = Stage::new();
    stage.model.script([call([sh(&stage.nap)])]);
    let ago = |hours: i64| jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours);
    let time = ago(1).strftime("%H:%M").to_string();
    let schedule = ["--daily", time.as_str(), "--zone", "UTC"];
    let limits = ["--missed", policy, "--grace", "2h", "--timeout", "1s"];
    add(&stage, &[&schedule[..], &limits[..]].concat());
    stage.shell(&format!(
        "sed -i 's/\"since\": .*/\"since\": \"{}\"/' $TROUPE_HOME/automations/*/rule.json",
        ago(72)
    ));
    stage.troupe(&["auto", "list"]);
    assert!(statuses(&stage).is_empty());

    let mut server = Served::start(&stage);
    until(|| statuses(&stage) == expected);
    server.process.signal(libc::SIGTERM);
    assert_eq!(server.process.code(), Some(130));
}

#[test]
fn only_the_last_miss_is_caught_up() {
    check_misses("catch-up", ["missed", "missed", "failed"]);
}

#[test]
fn skipped_misses_are_recorded() {
    check_misses("skip", ["missed", "missed", "missed"]);
}

#[test]
fn a_rule_that_is_added_again_waits_for_the_running_firing() {
    let stage = Stage::new();
    add(&stage, &["--every", "1d"]);
    stage.model.script([call([sh(&stage.nap)]), say("done")]);
    let mut firing = stage.start(&["auto", "run", "job"]);
    stage.wait_for_nap();
    stage.troupe(&["auto", "remove", "job"]);
    add(&stage, &["--every", "1d"]);
    has(stage.exits(1, &["auto", "run", "job"]).err, "still running");
    stage.wake();
    assert_eq!(firing.code(), Some(0));
}

#[test]
fn a_rule_that_cannot_fire_says_so() {
    let stage = Stage::new();
    add(&stage, &["--every", "1d"]);
    stage.troupe(&["auto", "run", "job"]);
    stage.shell("echo '{' | tee $TROUPE_HOME/automations/*/firings.json");
    has(
        stage.troupe(&["auto", "list"]).err,
        "An automation cannot fire",
    );
}

#[test]
fn an_edit_keeps_what_it_leaves_out() {
    let stage = Stage::new();
    add(&stage, &["--daily", "09:00", "--zone", "Asia/Shanghai"]);
    stage.troupe(&["auto", "run", "job"]);
    stage.troupe(&["auto", "edit", "job", "--cron", "0/10 8 * * *"]);
    let next = stage.json(
        0,
        &[
            "auto",
            "next",
            "job",
            "--from",
            "2030-01-01T00:05:00Z",
            "--count",
            "1",
        ],
    );
    assert_eq!(next, json!(["2030-01-01T08:10:00+08:00"]));
    assert_eq!(statuses(&stage), ["done"]);
}

#[test]
fn a_bad_edit_changes_nothing() {
    let stage = Stage::new();
    add(&stage, &["--daily", "09:00"]);
    let before = stage.json(0, &["auto", "list"]);
    stage.exits(
        2,
        &["auto", "edit", "job", "--prompt", "new", "--daily", "25:00"],
    );
    assert_eq!(stage.json(0, &["auto", "list"]), before);
}

#[test]
fn an_edit_and_a_pause_at_the_same_time_both_hold() {
    let stage = Stage::new();
    add(&stage, &["--every", "1d"]);
    let folder = stage.shell("echo $TROUPE_HOME/automations/*");
    let lock = std::fs::File::create(format!("{}/books.lock", folder.trim())).unwrap();
    lock.lock().unwrap();
    let mut edit = stage.start(&["auto", "edit", "job", "--prompt", "the-new-prompt"]);
    let mut pause = stage.start(&["auto", "pause", "job"]);
    // Time for both to read the rule, which neither can save yet.
    std::thread::sleep(std::time::Duration::from_secs(1));
    lock.unlock().unwrap();
    assert_eq!([edit.code(), pause.code()], [Some(0); 2]);
    has_all(
        stage.shell("cat $TROUPE_HOME/automations/*/rule.json"),
        &["the-new-prompt", "\"paused\": true"],
    );
}
