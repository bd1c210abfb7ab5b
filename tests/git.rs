//! Checkpoints against real git.

use crate::support::*;

/// What troupe logs must be what git prints, and `.git` must be as it was.
#[track_caller]
fn agrees(s: &Stage) {
    let fingerprint =
        || s.shell("find $(git rev-parse --git-common-dir) -type f | sort | xargs -d '\\n' cksum");
    let before = fingerprint();
    s.command(&["run", "--mode", "qa", "go"])
        .env("PATH", "/nowhere")
        .output()
        .unwrap();
    assert_eq!(before, fingerprint());
    let checkpoint = s.events("agent/git-checkpoint").remove(1);
    let base = "$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)";
    for (field, command) in [
        ("status", "git status -sb | tr -d '\"'".into()),
        ("diffStat", format!("git diff --stat {base}")),
        ("diff", format!("git diff {base}")),
    ] {
        assert_eq!(
            checkpoint[field]
                .as_str()
                .unwrap_or_else(|| panic!("{checkpoint}")),
            s.shell(&command),
            "{field}"
        );
    }
}

#[test]
fn generated_changes() {
    for seed in 0..12 {
        let (s, mut random) = (Stage::new(), fastrand::Rng::with_seed(seed));
        let names = [
            "a.txt",
            "dir/b.rs",
            "dir/深/c d.md",
            "e",
            "dir-f",
            "g/h/i/a-rather-long-name-that-the-table-has-to-shorten-to-fit.txt",
        ];
        names.iter().for_each(|name| {
            s.put(
                name,
                (0..random.usize(8..60))
                    .map(|n| format!("{}{name} {n}\n", ["", " "][n % 7 % 2]))
                    .collect::<String>(),
            )
        });
        s.put(".gitignore", "*.log\n/skip/\n!keep.log\n");
        s.commit();
        for _ in 0..random.usize(1..9) {
            let (name, n) = (names[random.usize(..names.len())], random.usize(1..40));
            let change = [
                format!("sed -i '{n}s/$/ changed/' \"$F\""),
                format!("seq {n}00 >>\"$F\""),
                "printf 'no newline' >>\"$F\"".into(),
                "rm \"$F\"".into(),
                "chmod +x \"$F\"".into(),
                "git mv \"$F\" \"$F.moved\"".into(),
                "git mv \"$F\" moved-here && echo more >>moved-here".into(),
                "ln -sf elsewhere \"$F\"".into(),
                "printf '\\0\\1' >\"$F\"".into(),
                format!(
                    "mkdir -p new{n}/deep skip; echo {n} | tee new{n}/deep/x skip/x x.log keep.log"
                ),
                "git rm -q --cached \"$F\"".into(),
                "git add -A".into(),
                "git add \"$F\"".into(),
            ];
            s.shell(&format!(
                "F='{name}'; ({}) >/dev/null 2>&1 || true",
                change[random.usize(..change.len())]
            ));
        }
        agrees(&s);
    }
}

#[test]
fn every_state_of_a_repository() {
    let mut s = Stage::new();
    s.put("sub/f", "one\n");
    s.put("crlf.txt", "a\r\nb\r\n");
    s.put(".gitattributes", "*.txt text\n");
    s.commit();
    let steps = [
        "rm -rf .git; git init -q -b main; git add sub",
        "git add -A; git commit -qm one; printf 'a\\r\\nb\\r\\nc\\r\\n' >crlf.txt; echo x >planned; git add -N planned",
        "git commit -qam two; git checkout -q --detach",
        "git checkout -qb side; echo side >sub/f; git commit -qam side; git checkout -q main; echo main >sub/f; git commit -qam main; git branch -qu side",
        "git merge side >/dev/null || true",
    ];
    for step in steps {
        s.shell(step);
        agrees(&s);
    }
    s.shell("git merge --abort; git worktree add -q ../linked side; cd ../linked; echo x | tee -a sub/f crlf.txt top");
    s.work = s.root.path().join("linked/sub");
    agrees(&s);
}

#[test]
fn a_repositorys_config_runs_nothing_and_a_long_diff_is_cut() {
    let s = Stage::new();
    s.put(".gitattributes", "* filter=x diff=x\n");
    s.put("f", "");
    s.commit();
    s.shell("for key in filter.x.clean filter.x.process diff.x.textconv diff.x.command core.fsmonitor; do git config $key 'touch ~/ran; cat'; done");
    s.calls([sh("yes 汉字 | head -n 20000 >f")]);
    let diff = s.events("agent/git-checkpoint")[1]["diff"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        (23_990..24_020).contains(&diff.len())
            && diff.ends_with("[truncated]\n")
            && !s.user.join("ran").exists()
    );
    s.put(".git/index", "broken");
    s.calls([sh("echo >g")]);
    assert!(s.events("agent/git-checkpoint")[0]["error"].is_string());
    has(s.troupe(&["diff", "last"]).out, "b/g");
}
