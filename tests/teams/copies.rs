//! What a member finds in its private copy, however that is made.

use super::{RUN, copies_folder, does, each_does, on_each_kind_of_copy, team};
use crate::support::*;

/// What a lone member's command prints.
fn member_sees(stage: &Stage, command: &str) -> String {
    team(stage, "", "coding", &[("a", "")]);
    stage.model.script(does(command));
    stage.troupe(RUN);
    stage.model.last().results().remove(0)
}

#[test]
fn the_persons_edits_do_not_move_a_members_files() {
    on_each_kind_of_copy(|stage| {
        stage.shell(
            "mkdir deps src; echo old | tee edited deleted src/a deps/lib; echo deps >.gitignore",
        );
        team(&stage, "", "coding", &[("a", "")]);
        let mut person = stage.program("sh");
        person.args(["-c", "echo new | tee edited added src/b; rm deleted"]);
        let person = parking_lot::Mutex::new(person);
        let look = call([sh("cat edited deleted deps/lib; ls . src")]);
        let look = look.when(move || person.lock().output().is_ok());
        stage.model.script([look, say("ok")]);
        stage.troupe(RUN);
        let seen = &stage.model.last().results()[0];
        assert_eq!(
            seen,
            "old\nold\nold\n.:\ndeleted\ndeps\nedited\nsrc\n\nsrc:\na\n"
        );
    });
}

#[test]
fn files_keep_their_times_so_that_a_build_stays_warm() {
    on_each_kind_of_copy(|stage| {
        stage.shell(
            "mkdir out; echo out >.gitignore; touch -d @1000 source; touch -d @2000 out/built",
        );
        assert_eq!(
            member_sees(&stage, "stat -c %Y source out/built"),
            "1000\n2000\n"
        );
    });
}

#[test]
fn the_project_keeps_its_path_where_the_kernel_allows() {
    on_each_kind_of_copy(|stage| {
        let is_kept = member_sees(&stage, "pwd").trim() == stage.work.to_str().unwrap();
        assert_eq!(is_kept, stage.launcher.is_empty());
    });
}

#[test]
fn a_program_can_rename_a_folder() {
    on_each_kind_of_copy(|stage| {
        stage.shell("mkdir -p old/inner; echo 1 >old/inner/f; ln -s inner/f old/link");
        let renamed = member_sees(
            &stage,
            "python3 -c 'import os; os.rename(\"old\", \"新\")' && ls",
        );
        assert_eq!(renamed, "新\n");
        assert_eq!(stage.shell("ls; cat 新/link"), "新\n1\n");
    });
}

#[test]
fn a_rename_that_must_fail_still_does() {
    on_each_kind_of_copy(|stage| {
        stage.shell("mkdir a b; echo 1 | tee a/f b/g");
        let failure = member_sees(&stage, "python3 -c 'import os; os.rename(\"a\", \"b\")'");
        has(failure, "Directory not empty");
        assert_eq!(stage.shell("ls a b | xargs"), "a: f b: g\n");
    });
}

#[test]
fn git_works_in_a_linked_worktree_with_a_submodule() {
    on_each_kind_of_copy(|mut stage| {
        stage.put("f", "1\n");
        stage.commit();
        stage.shell(
            "git clone -q . ../library; git -c protocol.file.allow=always submodule add -q ../library sub
             git commit -qm sub; git worktree add -q ../linked; cd ../linked
             git -c protocol.file.allow=always submodule update -q --init",
        );
        stage.work = stage.root.path().join("linked");
        let seen = member_sees(
            &stage,
            "echo 2 | tee -a f >>sub/f; git status -s; git -C sub status -s",
        );
        assert_eq!(seen, " M f\n m sub\n M f\n");
        assert_eq!(stage.shell("cat f sub/f"), "1\n2\n1\n2\n");
    });
}

#[test]
fn a_member_cannot_change_the_persons_repository() {
    on_each_kind_of_copy(|stage| {
        stage.put("f", "1\n");
        stage.commit();
        let objects = stage.work.join(".git/objects");
        member_sees(
            &stage,
            &format!(
                "git commit -q --allow-empty -m two; rm -rf .git/HEAD '{}'/*",
                objects.display()
            ),
        );
        assert_eq!(stage.shell("git log --format=%s"), "start\n");
    });
}

#[test]
fn an_editable_install_outside_the_project_imports_the_copy() {
    on_each_kind_of_copy(|stage| {
        stage.put("src/shop.py", "PRICE = 1\n");
        stage.shell("python3 -m venv --without-pip ../env; echo \"$PWD/src\" >$(echo ../env/lib/*/site-packages)/shop.pth");
        let python = stage.root.path().join("env/bin/python");
        let command = format!(
            "echo PRICE = 22 >src/shop.py; {} -c 'import shop; print(shop.PRICE)'",
            python.display()
        );
        assert_eq!(member_sees(&stage, &command), "22\n");
    });
}

#[test]
fn a_hidden_path_is_not_in_a_copy() {
    on_each_kind_of_copy(|stage| {
        let settings = stage.get(stage.home.join("config.toml")).unwrap();
        stage.configure(&format!("{settings}\nsandbox.hidden = ['keys']"));
        stage.put("keys/k", "hush");
        lacks(member_sees(&stage, "cat keys/k; echo 1 >f"), "hush");
        assert_eq!(stage.shell("cat keys/k f"), "hush1\n");
    });
}

#[test]
fn a_copy_that_is_used_again_holds_nothing_of_the_last_member() {
    on_each_kind_of_copy(|stage| {
        stage.shell("mkdir deps; echo deps >.gitignore; echo theirs >deps/lib");
        team(
            &stage,
            "max_parallel = 1",
            "coding",
            &[("a", ""), ("b", ""), ("c", "")],
        );
        each_does(
            &stage,
            "cat deps/* >ID.saw; echo ID | tee deps/ID >deps/lib",
        );
        stage.troupe(RUN);
        assert_eq!(stage.shell("cat *.saw"), "theirs\n".repeat(3));
    });
}

#[test]
fn no_copy_is_left_when_a_team_has_ended() {
    on_each_kind_of_copy(|stage| {
        team(
            &stage,
            "check = 'test ! -f b'\nattempts = 1",
            "coding",
            &[("a", ""), ("b", "")],
        );
        each_does(&stage, "echo >ID");
        stage.exits(1, RUN);
        assert!(!copies_folder(&stage).exists());
    });
}

#[test]
fn a_killed_members_files_are_there_after_a_resume() {
    on_each_kind_of_copy(|stage| {
        stage.put("f", "1\n\n\n\n2\n");
        team(&stage, "", "coding", &[("a", "")]);
        let first = call([sh(format!("sed -i s/1/one/ f; {}", stage.nap))]);
        stage.model.script([first, call([sh("cat f")]), say("ok")]);
        let process = stage.start(RUN);
        stage.wait_for_nap();
        drop(process);
        until(|| stage.napping().is_empty());
        stage.put("f", "1\n\n\n\ntwo\n");
        stage.troupe(&["resume", "last"]);
        assert_eq!(stage.model.last().results()[1], "one\n\n\n\n2\n");
        assert_eq!(stage.get("f").unwrap(), "one\n\n\n\ntwo\n");
    });
}

#[test]
fn commands_keep_the_persons_limit_on_open_files() {
    let mut stage = Stage::new();
    stage.launcher = ["prlimit", "--nofile=999:"].map(String::from).into();
    assert_eq!(member_sees(&stage, "ulimit -n"), "999\n");
}

#[test]
fn a_member_is_told_of_its_copy_and_its_peers() {
    let stage = Stage::new();
    team(
        &stage,
        "max_parallel = 1",
        "coding",
        &[("a", ""), ("乙", "")],
    );
    stage.troupe(RUN);
    has_all(
        stage.model.requests()[0].said_by("user"),
        &["private copy", "乙 (m)"],
    );
}

#[test]
fn a_hidden_path_that_is_made_later_is_not_in_a_copy() {
    on_each_kind_of_copy(|stage| {
        let settings = stage.get(stage.home.join("config.toml")).unwrap();
        stage.configure(&format!(
            "{settings}\nsandbox.hidden = ['keys/a/k', 'keys', 'key']"
        ));
        team(&stage, "", "coding", &[("a", "")]);
        let key = stage.work.join("key");
        let look = call([sh("cat key")]).when(move || std::fs::write(&key, "hush").is_ok());
        stage.model.script([look, say("ok")]);
        stage.troupe(RUN);
        lacks(&stage.model.last().results()[0], "hush");
    });
}

#[test]
fn a_member_can_start_a_repository_and_go_on_after_a_failed_check() {
    on_each_kind_of_copy(|stage| {
        team(&stage, "", "coding", &[("a", "check = 'test -f second'")]);
        stage
            .model
            .script([does("mkdir .git; touch first"), does("touch second")].concat());
        stage.troupe(RUN);
        assert_eq!(stage.shell("ls -A"), "first\nsecond\n");
    });
}

#[test]
fn a_large_file_that_the_person_adds_is_not_the_members_fault() {
    on_each_kind_of_copy(|stage| {
        let settings = stage.get(stage.home.join("config.toml")).unwrap();
        stage.configure(&format!("{settings}\nsnapshots.max_file_mb = 1"));
        team(&stage, "", "coding", &[("a", "check = 'test -f second'")]);
        let large = stage.work.join("large");
        let added = say("ok").when(move || std::fs::write(&large, vec![0; 2_000_000]).is_ok());
        stage
            .model
            .script([vec![call([sh("touch first")]), added], does("touch second")].concat());
        stage.troupe(RUN);
        assert_eq!(stage.shell("ls"), "first\nlarge\nsecond\n");
    });
}

#[test]
fn a_member_that_makes_too_many_files_is_told_and_they_are_kept() {
    on_each_kind_of_copy(|stage| {
        let settings = stage.get(stage.home.join("config.toml")).unwrap();
        stage.configure(&format!("{settings}\nsnapshots.max_files = 50"));
        team(&stage, "attempts = 2", "coding", &[("a", "")]);
        each_does(&stage, "seq 60 | xargs touch");
        stage.exits(1, RUN);
        has(stage.model.last().said_by("user"), "too many files");
        assert_eq!(
            stage.shell("ls \"$TROUPE_HOME\"/runs/*/patches/*/ | wc -l"),
            "60\n"
        );
    });
}
