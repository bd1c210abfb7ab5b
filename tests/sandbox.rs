//! Both sandboxes, and secrets.

use crate::support::*;
use std::fs;

#[test]
fn nothing_is_written_outside_and_nothing_is_reached() {
    for backend in BACKENDS {
        let s = Stage::on(backend);
        s.commit();
        s.shell("ln -s ~ out");
        let _socket =
            std::os::unix::net::UnixListener::bind(s.root.path().join("service")).unwrap();
        let head = s.get(".git/HEAD");
        let results = s.calls([
            sh("touch ~/a out/b ../c; echo x >.git/hooks/pre-commit; rm .git/HEAD; mkdir .troupe; touch .troupe/config.toml"),
            write("out/d", "x"),
            write(".git/hooks/post-commit", "x"),
            sh(format!("echo >/dev/tcp/127.0.0.1/{} && echo reached", s.model.url.rsplit(':').next().unwrap())),
            sh("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../service\"); print(\"reach\" + \"ed\")'"),
            sh("echo fine >$TMPDIR/t && cat $TMPDIR/t >inside"),
        ]);
        for absent in [
            "out/a",
            "out/b",
            "../c",
            "out/d",
            ".git/hooks/pre-commit",
            ".git/hooks/post-commit",
            ".troupe/config.toml",
        ] {
            assert_eq!(s.get(absent), None, "{backend}: {absent}");
        }
        lacks(results.concat(), "reached\n");
        assert_eq!(
            (s.get(".git/HEAD"), s.get("inside").unwrap()),
            (head, "fine\n".into())
        );
    }
}

#[test]
fn everyday_tools_work_inside() {
    for backend in BACKENDS {
        let s = Stage::on(backend);
        s.put(
            "Cargo.toml",
            "[package]\nname = 'x'\nedition = '2021'\n[lib]\ndoctest = false\n",
        );
        s.put("src/lib.rs", "#[test] fn t() {}");
        s.put("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
        s.put("test_x.py", "def test_x(): pass");
        s.commit();
        s.put("test_x.py", "def test_y(): pass");
        let results = s.calls(
            [
                "cargo test",
                "npm test",
                "pytest -q",
                "git status -s && git diff && git log",
            ]
            .map(sh),
        );
        ["1 passed", "42", "1 passed", "+def test_y"]
            .iter()
            .zip(&results)
            .for_each(|(words, result)| has(result, words));
        lacks(results.concat(), "[exit code");
    }
}

#[test]
fn with_no_sandbox_commands_are_refused_and_the_cure_is_named() {
    let mut s = Stage::on("bubblewrap");
    s.env.push(("PATH".into(), "/nowhere".into()));
    has(&s.calls([sh(">ran")])[0], "Install bubblewrap");
    assert_eq!(s.get("ran"), None);
    has(s.exits(1, &["doctor"]).out, "FAULT  sandbox");
}

#[test]
fn credentials_keys_and_troupes_home_are_hidden_also_from_a_home_workspace() {
    for (backend, in_home) in BACKENDS
        .into_iter()
        .flat_map(|backend| [(backend, false), (backend, true)])
    {
        let mut s = Stage::on(backend);
        s.put(s.user.join(".ssh/id"), "ssh-material");
        s.put(s.home.join("note"), "troupe-material");
        s.work = if in_home { s.user.clone() } else { s.work };
        s.shell("ln -s ~/.ssh/id innocent");
        let grep = tool(
            "grep",
            json!({"pattern": "material", "path": s.root.path()}),
        );
        let everything = sh(format!(
            "cat innocent {}/note; env | rev; cat /proc/*/environ | rev",
            s.home.display()
        ));
        let results = s
            .calls([
                read("innocent"),
                read(s.home.join("note")),
                read("/proc/self/environ"),
                grep,
                everything,
            ])
            .concat();
        lacks(&results, "-material");
        lacks(&results, &KEY.chars().rev().collect::<String>());
    }
}

#[test]
fn what_appears_during_a_session_is_guarded_too() {
    let s = Stage::on("bubblewrap");
    let ready = s.user.join(".netrc");
    s.model.script([
        call([sh("true")]),
        call([sh("cat ~/.netrc; echo x >.git/hooks/evil")]).when(move || ready.exists()),
        say("done"),
    ]);
    let mut process = s.start(&["run", "go"]);
    until(|| s.model.requests().len() == 2);
    s.commit();
    s.put(s.user.join(".netrc"), "late-material");
    assert_eq!(process.code(), Some(0));
    lacks(s.model.last().raw, "late-material");
    assert_eq!(s.get(".git/hooks/evil"), None);
}

#[test]
fn under_landlock_a_persons_commit_stays_and_a_commands_goes() {
    let s = Stage::on("landlock");
    s.commit();
    s.model.script([
        call([sh(&s.nap), sh("git commit -q --allow-empty -m agent")]),
        say("done"),
    ]);
    let mut process = s.start(&["run", "go"]);
    s.wait_for_nap();
    s.shell("git commit -q --allow-empty -m person");
    s.wake();
    assert_eq!(process.code(), Some(0));
    assert_eq!(s.shell("git log --format=%s"), "person\nstart\n");
    has(&s.model.last().results()[1], "put back");
}

#[test]
fn env_values_reach_no_model_log_spill_or_screen_and_no_mask_is_written_back() {
    let (s, secret) = (Stage::new(), "tk-71f0c2b9e4d8a635");
    s.put("app/.env", format!("DEBUG=true\nTOKEN={secret}\n"));
    s.commit();
    s.put("app/.env", format!("DEBUG=true\nTOKEN={secret}\nOTHER=1\n"));
    let guess = tool("grep", json!({"pattern": "TOKEN=tk-7"}));
    let calls = [
        read("app/.env"),
        sh("seq 9000; cat app/.env; seq 9000"),
        write("app/.env", "TOKEN=[secret:TOKEN]\n"),
        edit("app/.env", "true", "false"),
        guess,
    ];
    s.model
        .script([call(calls), say(&format!("it is {secret}"))]);
    let ran = s.troupe(&["run", &format!("my key is {KEY}")]);
    let results = s.model.last().results();
    has(&results[0], "DEBUG=true\n2\tTOKEN=[secret:TOKEN]");
    assert_eq!(results[4], "Nothing found.");
    assert_eq!(
        s.get("app/.env").unwrap(),
        format!("DEBUG=false\nTOKEN={secret}\nOTHER=1\n")
    );
    let spilled = s.shell("cat $TROUPE_HOME/runs/*/sessions/*/spill/*");
    let shown = [
        ran.out,
        ran.err,
        s.troupe(&["export", "last", "--json"]).out,
        s.troupe(&["diff", "last"]).out,
        s.troupe(&["config"]).out,
        spilled,
    ];
    let everything = shown.concat() + &s.model.requests()[1].said_by("tool");
    assert!(!everything.contains(KEY));
    assert_eq!(everything.matches(secret).count(), 0);
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(
            &fs::metadata(s.home.join("runs").join(s.last_id())).unwrap()
        ) & 0o77,
        0
    );
}

#[test]
fn a_hidden_path_stays_hidden_however_it_is_typed_and_cannot_be_moved_into_view() {
    let s = Stage::new();
    s.configure(
        "[sandbox]\nbackend = 'bubblewrap'\nhidden = ['conf/deep/key', ' $HOME/a', '～/b ']",
    );
    ["conf/deep/key".into(), s.user.join("a"), s.user.join("b")]
        .iter()
        .for_each(|path| s.put(path, "key-material"));
    s.put("conf/other", "");
    let moves =
        sh("mv conf/deep conf/x; mv conf y; cat conf/*/key y/*/key ~/a ~/b; ln conf/other linked");
    lacks(
        s.calls([moves, read("y/deep/key"), read("~/a"), read("~/b")])
            .concat(),
        "key-material",
    );
    assert!(s.get("conf/deep/key").is_some() && s.get("linked").is_some());
    has(
        s.exits(2, &["run", "go", "-c", "sandbox.hidden=['*.pem']"])
            .err,
        "would hide nothing",
    );
}

#[test]
fn under_landlock_what_a_command_left_running_is_guarded_against_too() {
    let s = Stage::on("landlock");
    s.commit();
    let late = s.work.join(".git/hooks/late");
    let leaves = sh(format!("({}; >.git/hooks/late) >/dev/null 2>&1 &", s.nap));
    s.model
        .script([call([leaves]), say("done").when(move || late.exists())]);
    let mut process = s.start(&["run", "go"]);
    until(|| s.model.requests().len() == 2);
    s.wait_for_nap();
    s.wake();
    assert!(process.code() == Some(0) && s.get(".git/hooks/late").is_none());
}

#[test]
fn an_env_file_saved_as_utf16_is_masked_and_grep_reads_crlf_and_long_lines() {
    let s = Stage::new();
    s.put(
        ".env",
        "\u{feff}API_KEY=sk-9f8e7d6c5b4a\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    s.put(
        "notes",
        format!("sk-9f8e7d6c5b4a\r\n{}needle\r\n", "长".repeat(900)),
    );
    let results = s.calls(
        ["API_KEY", "needle$"]
            .map(|pattern| tool("grep", json!({"pattern": pattern})))
            .into_iter()
            .chain([read("notes")]),
    );
    lacks(results.concat(), "9f8e7d");
    has(&results[1], "长needle");
}

#[test]
fn the_sandbox_starts_while_the_model_thinks_and_leaves_nothing_if_unused() {
    let s = Stage::new();
    let runs = s.home.join("runs");
    let started = move || {
        let mut runs = std::fs::read_dir(&runs).into_iter().flatten().flatten();
        runs.any(|run| {
            run.path()
                .join("sessions")
                .join(run.file_name())
                .join("tmp")
                .exists()
        })
    };
    s.model.script([say("done").when(started.clone())]);
    s.troupe(&["run", "go"]);
    assert!(!started());
}
