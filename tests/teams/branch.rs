//! A run's work as commits.

use super::{
    RUN,
    afterwards::{after_a_failed_edit, two_edits, with_file},
    does, each_does, team,
};
use crate::support::*;

const BRANCH: &[&str] = &["branch", "last", "work"];

fn commit(stage: &Stage) {
    stage.commit();
    stage.shell("git config user.name 某人; git config user.email one@example.org");
}

fn committed() -> Stage {
    let stage = with_file();
    commit(&stage);
    stage
}

#[test]
fn each_landed_task_is_a_commit_of_the_persons() {
    let stage = committed();
    two_edits(&stage);
    stage.troupe(BRANCH);
    assert_eq!(
        stage.shell("git fsck --strict; git log --format='%an <%ce>%n%B' main..work"),
        "某人 <one@example.org>\nDO_b\n\nok\n\n某人 <one@example.org>\nDO_a\n\nok\n\n"
    );
    assert_eq!(stage.shell("git diff work"), "");
}

#[test]
fn nothing_else_of_the_repository_changes() {
    let stage = committed();
    stage.shell("echo >staged; git add staged; echo >untracked");
    two_edits(&stage);
    let state = "cksum .git/index .git/HEAD f; git rev-parse main";
    let before = stage.shell(state);
    stage.troupe(BRANCH);
    assert_eq!(stage.shell(state), before);
    assert_eq!(stage.shell("git ls-tree --name-only work"), "f\n");
}

#[test]
fn work_on_the_persons_uncommitted_edit_is_refused_until_that_is_committed() {
    let stage = committed();
    stage.shell("sed -i s/middle/mine/ f; git add f");
    two_edits(&stage);
    has(
        stage.exits(1, BRANCH).err,
        "work on f rests on edits of your own",
    );
    assert_eq!(stage.shell("git branch"), "* main\n");
    stage.shell("git commit -qm mine");
    stage.troupe(BRANCH);
}

#[test]
fn work_in_the_persons_untracked_file_is_refused() {
    let stage = Stage::new();
    commit(&stage);
    stage.put("f", "a\n\n\nb\n");
    two_edits(&stage);
    has(stage.exits(1, BRANCH).err, "rests on edits of your own");
}

#[test]
fn what_was_committed_since_stays() {
    let stage = committed();
    two_edits(&stage);
    stage.shell("git stash -q; sed -i s/middle/mine/ f; git commit -qam mine");
    stage.troupe(BRANCH);
    assert_eq!(
        stage.shell("git show work:f | xargs"),
        "a-done mine b-done\n"
    );
}

#[test]
fn an_undone_task_is_left_out() {
    let stage = committed();
    two_edits(&stage);
    stage.troupe(&["undo", "last", "--task", "a"]);
    stage.troupe(BRANCH);
    assert_eq!(
        stage.shell("git diff work; git log --format=%s main..work"),
        "DO_b\n"
    );
}

#[test]
fn each_turn_of_a_session_is_a_commit() {
    let stage = committed();
    stage
        .model
        .script([does("echo >one"), vec![say("No need.")], does("rm f")].concat());
    stage.troupe(&["run", "add one"]);
    stage.troupe(&["run", "--session", "last", "anything else?"]);
    stage.troupe(&["run", "--session", "last", "删掉 f。"]);
    stage.troupe(BRANCH);
    assert_eq!(
        stage.shell("git log --format=%s main..work; git ls-tree --name-only work"),
        "删掉 f\nAdd one\none\n"
    );
}

#[test]
fn files_are_stored_as_git_add_would_store_them() {
    let mut stage = Stage::new();
    stage.shell("mkdir -p 包/was; echo '* text=auto eol=crlf' >.gitattributes; printf 'a\\r\\n' | tee 包/dos 包/was/f");
    commit(&stage);
    stage.work.push("包");
    team(&stage, "", "coding", &[("a", "")]);
    stage.shell("echo team.toml >>../.git/info/exclude");
    each_does(
        &stage,
        "printf 'b\\r\\n' >>dos; rm -r was; ln -s dos was; echo true >run; chmod +x run",
    );
    stage.troupe(RUN);
    stage.troupe(BRANCH);
    assert_eq!(
        stage.shell("git add -A; git write-tree"),
        stage.shell("git rev-parse 'work^{tree}'")
    );
}

#[test]
fn what_cannot_be_done_is_refused_with_its_cure() {
    for (setup, name, words) in [
        ("true", "main", "already a branch"),
        ("true", "main/x", "beside `main`"),
        ("git checkout -q --orphan new", "new", "already a branch"),
        ("true", "a..b", "cannot be a branch's name"),
        (
            "git config --remove-section user; rm ~/.gitconfig",
            "work",
            "user.name",
        ),
        ("echo 'f filter=lfs' >.gitattributes", "work", "LFS"),
        ("git commit -qam all", "work", "nothing to commit"),
        ("rm -rf .git", "work", "no git repository"),
    ] {
        let stage = committed();
        two_edits(&stage);
        stage.shell(setup);
        has(stage.exits(1, &["branch", "last", name]).err, words);
    }
}

#[test]
fn a_task_that_is_applied_after_an_undo_of_all_is_the_only_commit() {
    let stage = committed();
    two_edits(&stage);
    stage.troupe(&["undo", "last"]);
    stage.troupe(&["apply", "last", "--task", "b"]);
    stage.troupe(BRANCH);
    assert_eq!(
        stage.shell("git diff work; git log --format=%s main..work"),
        "DO_b\n"
    );
    lacks(stage.troupe(&["diff", "last"]).out, "a-done");
}

#[test]
fn work_that_was_applied_with_a_conflict_is_refused() {
    let stage = after_a_failed_edit(committed());
    stage.shell("sed -i s/^a/mine/ f; git commit -qam mine");
    stage.exits(1, &["apply", "last", "--task", "a"]);
    has(
        stage.exits(1, BRANCH).err,
        "f was merged in with a conflict",
    );
}

#[test]
fn the_person_is_told_when_the_branch_lacks_their_edits() {
    let stage = with_file();
    stage.put("other", "");
    commit(&stage);
    stage.put("other", "mine\n");
    two_edits(&stage);
    has(stage.troupe(BRANCH).err, "not in the branch");
}
