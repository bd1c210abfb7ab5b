//! What travels, and what does not.

use super::*;

#[test]
fn secrets_and_hidden_paths_stay_on_their_machines() {
    let site = Site::new();
    let stage = &site.stage;
    site.configure("sandbox.hidden = ['private']");
    let _worker = site.worker("one");
    stage.put(".env", "DB_PASSWORD=pw-9f8e7d6c5b4a39281706\n");
    stage.put("deploy.sh", format!("curl -H 'Authorization: {KEY}'\n"));
    stage.put(
        "certs/site",
        "-----BEGIN PRIVATE KEY-----\nMIIsecretsecretsecret\n-----END PRIVATE KEY-----\n",
    );
    stage.put("private/diary", "dear diary");
    stage.put("secrets.py", "import os\n");
    each_does(
        stage,
        "ls -A . * >seen; mkdir private; echo x >private/diary",
    );
    team(stage, "", "coding", &[("a", "")]);
    has_all(
        stage.troupe(REMOTE).err,
        &[
            ".env, which holds a secret",
            "deploy.sh, which",
            "certs/site, which",
        ],
    );
    let stored = site.stored_text();
    for secret in [KEY, WORKER_KEY, "pw-9f8e", "MIIsecret", "dear diary"] {
        lacks(&stored, secret);
    }
    assert_eq!(
        stage
            .get("seen")
            .unwrap()
            .split_whitespace()
            .filter(|name| name.contains('.'))
            .collect::<Vec<_>>(),
        ["secrets.py", ".:", "secrets.py"]
    );
    assert_eq!(stage.get("private/diary").unwrap(), "dear diary");
}

#[test]
fn a_change_that_cannot_travel_goes_back_to_the_member_with_the_reason() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage.put("deploy.sh", KEY);
    let first = does("echo A=on-the-worker$((1+1)) >new.env; echo mine >deploy.sh; echo x >f");
    stage.model.script([first, does("rm deploy.sh")].concat());
    team(stage, "", "coding", &[("a", "")]);
    stage.troupe(REMOTE);
    has_all(
        stage.model.last().said_by("user"),
        &["new.env: it is a .env file", "deploy.sh: it is"],
    );
    lacks(site.stored_text(), "on-the-worker2");
    assert_eq!(
        stage.shell("test ! -e new.env; cat f deploy.sh"),
        format!("x\n{KEY}")
    );
}

#[test]
fn a_file_that_is_too_large_is_named() {
    let site = Site::new();
    let stage = &site.stage;
    site.configure("snapshots.max_file_mb = 1");
    let _worker = site.worker("one");
    stage.put("data.bin", vec![7; 1_500_000]);
    each_does(stage, "echo ID >f");
    team(stage, "", "coding", &[("a", "")]);
    has(stage.troupe(REMOTE).err, "data.bin, which is too large");
    has(stage.model.last().prompts(), "data.bin, which is too large");
}

#[test]
fn links_modes_and_deletions_travel_both_ways() {
    for settings in [
        "",
        "sandbox.overlays = false",
        "sandbox.backend = 'landlock'",
    ] {
        let site = Site::new();
        let stage = &site.stage;
        let _worker = site.worker_with("one", settings, &[]);
        stage.shell("printf 'echo ran' >run; chmod +x run; ln -s run link; mkdir d; touch d/gone");
        each_does(stage, "./link >ID; chmod +x ID; ln -s ID ID.link; rm -rf d");
        team(
            stage,
            "",
            "coding",
            &[
                ("a", ""),
                ("b", "after = ['a']\ncheck = 'test -x a.link -a ! -e d'"),
            ],
        );
        stage.troupe(REMOTE);
        assert_eq!(
            stage.shell("test -x b -a ! -e d; readlink b.link; cat b"),
            "b\nran\n"
        );
    }
}

#[test]
fn what_only_the_repository_ignores_does_not_land() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage.commit();
    stage.put(".git/info/exclude", "out/\n");
    each_does(stage, "mkdir out; echo x >out/built; echo ID >f");
    team(stage, "", "coding", &[("a", "")]);
    stage.troupe(REMOTE);
    assert_eq!(
        (stage.get("f").is_some(), stage.get("out/built")),
        (true, None)
    );
}

#[test]
fn an_attached_file_that_does_not_travel_is_read_here() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage.put("../brief.md", "OUTSIDE");
    stage.put("inside.md", "INSIDE");
    stage.model.script([say("ok")]);
    team(
        stage,
        "",
        "qa",
        &[("a", "files = ['../brief.md', './inside.md']")],
    );
    stage.troupe(REMOTE);
    has_all(stage.model.last().prompts(), &["OUTSIDE", "INSIDE"]);
}

#[test]
fn a_second_team_sends_only_what_has_changed() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    stage.shell("for n in $(seq 2000); do echo $n >$n.txt; done");
    each_does(stage, "cat 7.txt >ID");
    team(stage, "", "coding", &[("a", "")]);
    stage.troupe(REMOTE);
    stage.put("7.txt", "changed\n");
    stage.shell("touch ../before");
    stage.troupe(REMOTE);
    assert_eq!(stage.get("a").unwrap(), "changed\n");
    let sent = stage.shell("find ../store -path '*/objects/*' -type f -newer ../before");
    assert!(sent.lines().count() < 10, "{sent}");
}

#[test]
fn what_setup_installs_is_there_for_the_next_task_and_never_lands() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker_with("one", "workers.slots = 1", &[]);
    stage.put(".gitignore", "deps/\n");
    each_does(stage, "wc -l <deps/runs >ID");
    team(
        stage,
        "setup = 'mkdir -p deps; echo >>deps/runs'",
        "coding",
        &[("a", ""), ("b", "after = ['a']")],
    );
    stage.troupe(REMOTE);
    assert_eq!(stage.shell("test ! -e deps; cat a b"), "1\n2\n");
}

#[test]
fn a_damaged_file_is_refused_and_resume_sends_it_again() {
    let site = Site::new();
    let stage = &site.stage;
    stage.put("seed", "the true content\n");
    each_does(stage, "cp seed ID");
    team(stage, "", "coding", &[("a", "")]);
    let mut process = stage.start(REMOTE);
    until(|| site.stored_text().contains("Assigned"));
    stage.shell("echo false >$(grep -rl 'the true content' ../store)");
    let _worker = site.worker("one");
    assert_eq!(process.code(), Some(3));
    has(stage.troupe(&["log", "last"]).out, "has it damaged");
    stage.troupe(&["resume", "last"]);
    assert_eq!(stage.get("a").unwrap(), "the true content\n");
}

#[test]
fn a_path_from_a_worker_cannot_leave_the_project() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    let process = start_until_the_nap(stage);
    drop(process);
    stage.wake();
    until(|| site.said_by("one").contains("finished"));
    stage.shell(r#"sed -i 's|"path":"f"|"path":"../f"|' $(grep -rl Attempted ../store)"#);
    has(
        stage.exits(3, &["resume", "last"]).err,
        "which no project can hold",
    );
    assert_eq!(stage.get("../f"), None);
}

#[test]
fn prune_keeps_what_an_unfinished_team_needs_and_then_empties_the_store() {
    let site = Site::new();
    let stage = &site.stage;
    let _worker = site.worker("one");
    cancel_in_the_nap(stage);
    stage.troupe(&["prune"]);
    stage.troupe(&["resume", "last"]);
    assert_done_once(stage);
    has(
        stage.troupe(&["prune", "--dry-run"]).err,
        "Would remove 1 finished team",
    );
    has(stage.troupe(&["prune"]).err, "Removed 1 finished team");
    assert_eq!(site.stored(), [""; 0].map(PathBuf::from));
}
