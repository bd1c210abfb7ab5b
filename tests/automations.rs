//! Schedules and firings.

use crate::{server::Served, support::*};

fn statuses(s: &Stage) -> Vec<String> {
    s.json(0, &["auto", "runs", "job"])
        .as_array()
        .unwrap()
        .iter()
        .map(|firing| firing["status"].as_str().unwrap().into())
        .collect()
}

#[test]
fn schedules_hold_when_the_clocks_change() {
    let s = Stage::new();
    for (n, (kind, when, from, times)) in [
        (
            "--daily",
            "02:30",
            "2027-03-27T12:00:00Z",
            ["2027-03-28T03:30:00+02:00", "2027-03-29T02:30:00+02:00"],
        ),
        (
            "--daily",
            "2:30",
            "2027-10-30T12:00:00Z",
            ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"],
        ),
        (
            "--cron",
            "30 2 * * *",
            "2027-10-30T12:00:00Z",
            ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"],
        ),
        (
            "--weekly",
            "周日，9:00",
            "2027-03-20T12:00:00Z",
            ["2027-03-21T09:00:00+01:00", "2027-03-28T09:00:00+02:00"],
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("任务{n}");
        has(
            s.troupe(&[
                "auto",
                "add",
                &name,
                kind,
                when,
                "--zone",
                "europe/berlin",
                "--prompt",
                "go",
            ])
            .err,
            "only while `troupe serve`",
        );
        assert_eq!(
            s.json(0, &["auto", "next", &name, "--from", from, "--count", "2"]),
            json!(times)
        );
    }
    for wrong in [
        ["--every", "0s"],
        ["--daily", "25:00"],
        ["--cron", "x"],
        ["--at", "2001-01-01T00:00"],
    ] {
        has(
            s.exits(
                2,
                &[&["auto", "add", "x", "--prompt", "go"][..], &wrong].concat(),
            )
            .err,
            wrong[1],
        );
    }
}

#[test]
fn firings_never_overlap_or_double_and_a_crashed_one_is_resumed() {
    let s = Stage::new();
    s.configure("modes.coding.sandbox = 'danger-full-access'");
    let command = format!("echo once >>f; >~/escaped; {}", s.nap);
    s.model.answer(move |request| {
        if request.results().is_empty() {
            call([sh(&command)])
        } else {
            say("the answer")
        }
    });
    s.troupe(&[
        "auto",
        "add",
        "job",
        "--every",
        "1s",
        "--prompt",
        "go",
        "--notify",
        "echo $TROUPE_STATUS $(cat) >~/notified",
    ]);
    let servers = [Served::start(&s), Served::start(&s)];
    until(|| statuses(&s).len() >= 3 && !s.napping().is_empty());
    s.troupe(&["auto", "pause", "job"]);
    s.exits(1, &["auto", "run", "job"]);
    drop(servers);
    assert!(
        statuses(&s).contains(&"interrupted".into()) && statuses(&s).contains(&"skipped".into())
    );
    let _server = Served::start(&s);
    until(|| {
        s.get(s.user.join("notified"))
            .is_some_and(|text| text == "done the answer\n")
    });
    assert_eq!(
        (
            s.get("f").unwrap(),
            s.user.join("escaped").exists(),
            s.json(0, &["sessions"]).as_array().unwrap().len()
        ),
        ("once\n".into(), false, 1)
    );
}

#[test]
fn misses_are_recorded_only_the_last_is_caught_up_and_a_firing_times_out() {
    for (missed, last) in [("catch-up", "failed"), ("skip", "missed")] {
        let s = Stage::new();
        s.model.script([call([sh(&s.nap)])]);
        let ago = |hours: i64| jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours);
        s.troupe(&[
            "auto",
            "add",
            "job",
            "--daily",
            &ago(1).strftime("%H:%M").to_string(),
            "--zone",
            "UTC",
            "--prompt",
            "go",
            "--missed",
            missed,
            "--grace",
            "2h",
            "--timeout",
            "1s",
        ]);
        s.shell(&format!(
            "sed -i 's/\"since\": .*/\"since\": \"{}\"/' $TROUPE_HOME/automations/*/rule.json",
            ago(72)
        ));
        s.troupe(&["auto", "list"]);
        assert!(statuses(&s).is_empty());
        let mut server = Served::start(&s);
        until(|| statuses(&s) == ["missed", "missed", last]);
        server.process.signal(libc::SIGTERM);
        assert_eq!(server.process.code(), Some(130));
    }
}

#[test]
fn a_rule_that_cannot_fire_says_so_and_one_added_again_waits_for_the_running_firing() {
    let s = Stage::new();
    let add = ["auto", "add", "job", "--every", "1d", "--prompt", "go"];
    s.troupe(&add);
    s.model.script([call([sh(&s.nap)]), say("done")]);
    let mut firing = s.start(&["auto", "run", "job"]);
    s.wait_for_nap();
    s.troupe(&["auto", "remove", "job"]);
    s.troupe(&add);
    has(s.exits(1, &["auto", "run", "job"]).err, "still running");
    s.wake();
    assert_eq!(firing.code(), Some(0));
    s.shell(&format!(
        "echo '{{' | tee {}/automations/*/firings.json",
        s.home.display()
    ));
    has(s.troupe(&["auto", "list"]).err, "An automation cannot fire");
}
