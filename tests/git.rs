//! Checkpoints against real git.

use crate::support::*;

/// What troupe logs must be what git prints, and `.git` must be as it was.
#[track_caller]
fn check(stage: &Stage) {
    let fingerprint = || {
        stage.shell("find $(git rev-parse --git-common-dir) -type f | sort | xargs -d '\\n' cksum")
    };
    let before = fingerprint();
    stage
        .command(&["run", "--mode", "qa", "go"])
        .env("PATH", "/nowhere")
        .output()
        .unwrap();
    assert_eq!(before, fingerprint());
    let checkpoint = stage.events("agent/git-checkpoint").remove(1);
    let base = "$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)";
    for (field, command) in [
        ("status", "git status -sb | tr -d '\"'".into()),
        ("diffStat", format!("git diff --stat {base}")),
        ("diff", format!("git diff {base}")),
    ] {
        let Some(logged) = checkpoint[field].as_str() else {
            panic!("no {field} in {checkpoint}");
        };
        assert_eq!(logged, stage.shell(&command), "{field}");
    }
}

/// A script that changes the file `$F` in one of many ways.
fn random_change(random: &mut fastrand::Rng) -> String {
    let n = random.usize(1..40);
    let changes = [
        format!("sed -i '{n}s/$/ changed/' \"$F\""),
        format!("seq {n}00 >>\"$F\""),
        "printf 'no newline' >>\"$F\"".into(),
        "rm \"$F\"".into(),
        "chmod +x \"$F\"".into(),
        "git mv \"$F\" \"$F.moved\"".into(),
        "git mv \"$F\" moved-here && echo more >>moved-here".into(),
        "ln -sf elsewhere \"$F\"".into(),
        "printf '\\0\\1' >\"$F\"".into(),
        format!("mkdir -p new{n}/deep skip; echo {n} | tee new{n}/deep/x skip/x x.log keep.log"),
        "git rm -q --cached \"$F\"".into(),
        "git add -A".into(),
        "git add \"$F\"".into(),
    ];
    changes[random.usize(..changes.len())].clone()
}

#[test]
fn a_checkpoint_agrees_with_git_on_generated_changes() {
    let names = [
        "a.txt",
        "dir/b.rs",
        "dir/深/c d.md",
        "e",
        "dir-f",
        "g/h/i/a-rather-long-name-that-the-table-has-to-shorten-to-fit.txt",
    ];
    for seed in 0..12 {
        let stage = Stage::new();
        let mut random = fastrand::Rng::with_seed(seed);
        for name in names {
            let lines: String = (0..random.usize(8..60))
                .map(|n| format!("{}{name} {n}\n", ["", " "][n % 7 % 2]))
                .collect();
            stage.put(name, lines);
        }
        stage.put(".gitignore", "*.log\n/skip/\n!keep.log\n");
        stage.commit();
        for _ in 0..random.usize(1..9) {
            let name = names[random.usize(..names.len())];
            let change = random_change(&mut random);
            stage.shell(&format!("F='{name}'; ({change}) >/dev/null 2>&1 || true"));
        }
        check(&stage);
    }
}

#[test]
fn a_checkpoint_agrees_with_git_in_every_state_of_a_repository() {
    let mut stage = Stage::new();
    stage.put("sub/f", "one\n");
    stage.put("crlf.txt", "a\r\nb\r\n");
    stage.put(".gitattributes", "*.txt text\n");
    stage.commit();
    let steps = [
        "rm -rf .git; git init -q -b main; git add sub",
        "git add -A; git commit -qm one; printf 'a\\r\\nb\\r\\nc\\r\\n' >crlf.txt; echo x >planned; git add -N planned",
        "git commit -qam two; git checkout -q --detach",
        "git checkout -qb side; echo side >sub/f; git commit -qam side; git checkout -q main; echo main >sub/f; git commit -qam main; git branch -qu side",
        "git merge side >/dev/null || true",
    ];
    for step in steps {
        stage.shell(step);
        check(&stage);
    }
    stage.shell("git merge --abort; git worktree add -q ../linked side; cd ../linked; echo x | tee -a sub/f crlf.txt top");
    stage.work = stage.root.path().join("linked/sub");
    check(&stage);
}

/// Runs a turn that makes a long change, in a repository whose config would create `~/ran`.
fn change_a_hostile_repository(stage: &Stage) {
    stage.put(".gitattributes", "* filter=x diff=x\n");
    stage.put("f", "");
    stage.commit();
    stage.shell("for key in filter.x.clean filter.x.process diff.x.textconv diff.x.command core.fsmonitor; do git config $key 'touch ~/ran; cat'; done");
    stage.calls([sh("yes 汉字 | head -n 20000 >f")]);
}

#[test]
fn a_repositorys_config_runs_nothing() {
    let stage = Stage::new();
    change_a_hostile_repository(&stage);
    assert!(!stage.user.join("ran").exists());
}

#[test]
fn a_long_diff_is_cut() {
    let stage = Stage::new();
    change_a_hostile_repository(&stage);
    let checkpoint = stage.events("agent/git-checkpoint").remove(1);
    let diff = checkpoint["diff"].as_str().unwrap();
    assert!((23_990..24_020).contains(&diff.len()));
    assert!(diff.ends_with("[truncated]\n"));
}

/// Runs a turn that creates `g`, in a repository whose index is broken.
fn change_a_broken_repository(stage: &Stage) {
    stage.put("f", "");
    stage.commit();
    stage.put(".git/index", "broken");
    stage.calls([sh("echo >g")]);
}

#[test]
fn a_broken_index_is_logged_as_an_error() {
    let stage = Stage::new();
    change_a_broken_repository(&stage);
    assert!(stage.events("agent/git-checkpoint")[0]["error"].is_string());
}

#[test]
fn a_turn_has_a_diff_despite_a_broken_index() {
    let stage = Stage::new();
    change_a_broken_repository(&stage);
    has(stage.troupe(&["diff", "last"]).out, "b/g");
}
