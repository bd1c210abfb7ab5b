//! What a command can change and reach.

use crate::support::*;
use std::{fs, os::unix::net::UnixListener};

/// A repository with a link, `out`, to the user's home folder.
fn repository(backend: &str) -> Stage {
    let stage = Stage::on(backend);
    stage.commit();
    stage.shell("ln -s ~ out");
    stage
}

#[test]
fn nothing_is_written_outside_the_project() {
    for backend in BACKENDS {
        let stage = repository(backend);
        stage.calls([sh("touch ~/a out/b ../c"), write("out/d", "x")]);
        for absent in ["out/a", "out/b", "../c", "out/d"] {
            assert_eq!(stage.get(absent), None, "{backend}: {absent}");
        }
    }
}

#[test]
fn protected_folders_in_the_project_stay_as_they_are() {
    for backend in BACKENDS {
        let stage = repository(backend);
        let head = stage.get(".git/HEAD");
        stage.calls([
            sh("echo x >.git/hooks/pre-commit; rm .git/HEAD; mkdir .troupe; touch .troupe/config.toml"),
            write(".git/hooks/post-commit", "x"),
        ]);
        for absent in [
            ".git/hooks/pre-commit",
            ".git/hooks/post-commit",
            ".troupe/config.toml",
        ] {
            assert_eq!(stage.get(absent), None, "{backend}: {absent}");
        }
        assert_eq!(stage.get(".git/HEAD"), head, "{backend}");
    }
}

#[test]
fn no_socket_outside_is_reached() {
    for backend in BACKENDS {
        let stage = repository(backend);
        let _socket = UnixListener::bind(stage.root.path().join("service")).unwrap();
        let port = stage.model.port();
        let results = stage.calls([
            sh(format!("echo >/dev/tcp/127.0.0.1/{port} && echo reached")),
            sh("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../service\"); print(\"reach\" + \"ed\")'"),
        ]);
        lacks(results.concat(), "reached\n");
    }
}

#[test]
fn a_command_has_a_temporary_folder_to_write_in() {
    for backend in BACKENDS {
        let stage = repository(backend);
        stage.calls([sh("echo fine >$TMPDIR/t && cat $TMPDIR/t >inside")]);
        assert_eq!(stage.get("inside").unwrap(), "fine\n");
    }
}

#[test]
fn everyday_tools_work_inside() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.put(
            "Cargo.toml",
            "[package]\nname = 'x'\nedition = '2021'\n[lib]\ndoctest = false\n",
        );
        stage.put("src/lib.rs", "#[test] fn t() {}");
        stage.put("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
        stage.put("test_x.py", "def test_x(): pass");
        stage.commit();
        stage.put("test_x.py", "def test_y(): pass");
        let results = stage.calls([
            sh("cargo test"),
            sh("npm test"),
            sh("pytest -q"),
            sh("git status -s && git diff && git log"),
        ]);
        has(&results[0], "1 passed");
        has(&results[1], "42");
        has(&results[2], "1 passed");
        has(&results[3], "+def test_y");
        lacks(results.concat(), "[exit code");
    }
}

fn without_a_sandbox() -> Stage {
    let mut stage = Stage::on("bubblewrap");
    stage.env.push(("PATH".into(), "/nowhere".into()));
    stage
}

#[test]
fn with_no_sandbox_a_command_is_refused_with_the_cure() {
    let stage = without_a_sandbox();
    has(&stage.calls([sh(">ran")])[0], "Install bubblewrap");
    assert_eq!(stage.get("ran"), None);
}

#[test]
fn doctor_reports_a_missing_sandbox() {
    has(
        without_a_sandbox().exits(1, &["doctor"]).out,
        "FAULT  sandbox",
    );
}

/// Runs a turn whose second command goes for a repository and a `~/.netrc` that appeared after its first.
fn reach_for_late_files() -> Stage {
    let stage = Stage::on("bubblewrap");
    let ready = stage.user.join(".netrc");
    stage.model.script([
        call([sh("true")]),
        call([sh("cat ~/.netrc; echo x >.git/hooks/evil")]).when(move || ready.exists()),
        say("done"),
    ]);
    let mut process = stage.start(&["run", "go"]);
    until(|| stage.model.requests().len() == 2);
    stage.commit();
    stage.put(stage.user.join(".netrc"), "late-material");
    assert_eq!(process.code(), Some(0));
    stage
}

#[test]
fn credentials_that_appear_during_a_session_are_hidden() {
    lacks(reach_for_late_files().model.last().raw, "late-material");
}

#[test]
fn a_repository_that_appears_during_a_session_is_protected() {
    assert_eq!(reach_for_late_files().get(".git/hooks/evil"), None);
}

#[test]
fn under_landlock_what_a_command_left_running_is_held_too() {
    let stage = Stage::on("landlock");
    stage.commit();
    let tried = stage.work.join("tried");
    let leaves = sh(format!(
        "({}; touch .git/hooks/late; >tried) >/dev/null 2>&1 &",
        stage.nap
    ));
    stage
        .model
        .script([call([leaves]), say("done").when(move || tried.exists())]);
    let mut process = stage.start(&["run", "go"]);
    until(|| stage.model.requests().len() == 2);
    stage.wait_for_nap();
    stage.wake();
    assert_eq!(process.code(), Some(0));
    assert_eq!(stage.get(".git/hooks/late"), None);
}

#[test]
fn the_git_grant_lets_a_branch_track_another_but_sets_no_program() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.commit();
        let calls = [
            escalated("git switch -c 新 --track main", "git"),
            escalated("git config core.pager x", "git"),
        ];
        super::answering(&stage, calls, &[("git switch", "y"), ("core.pager", "y")]);
        let config = stage.get(".git/config").unwrap();
        has(&config, "refs/heads/main");
        lacks(config, "pager");
    }
}

#[test]
fn a_sandbox_that_starts_while_the_model_thinks_leaves_nothing_if_unused() {
    let stage = Stage::new();
    let runs = stage.home.join("runs");
    let started = move || {
        let mut runs = fs::read_dir(&runs).into_iter().flatten().flatten();
        runs.any(|run| {
            let session = run.path().join("sessions").join(run.file_name());
            session.join("tmp").exists()
        })
    };
    stage.model.script([say("done").when(started.clone())]);
    stage.troupe(&["run", "go"]);
    assert!(!started());
}

#[test]
fn doctor_says_why_bubblewrap_is_not_used() {
    let mut stage = Stage::new();
    stage.shell("mkdir ../bin; ln -s /bin/sh ../bin; printf '#!/bin/sh\\necho no uid map >&2; exit 1' >../bin/bwrap; chmod +x ../bin/bwrap");
    let bin = stage.root.path().join("bin").display().to_string();
    stage.env.push(("PATH".into(), bin));
    let ran = stage.command(&["doctor"]).output().unwrap();
    has_all(
        String::from_utf8_lossy(&ran.stdout),
        &["Landlock", "no uid map", "namespaces"],
    );
}
