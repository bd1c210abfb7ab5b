//! What the helper adds to Landlock.

use crate::support::*;

#[test]
fn the_persons_own_use_of_git_during_a_command_stands() {
    let stage = Stage::on("landlock");
    stage.commit();
    stage.put("f", "");
    stage.model.script([call([sh(&stage.nap)]), say("done")]);
    let mut process = stage.start(&["run", "go"]);
    stage.wait_for_nap();
    stage.shell("git add f; git branch --track mine main");
    stage.wake();
    assert_eq!(process.code(), Some(0));
    assert_eq!(
        stage.shell("git status -s; git config branch.mine.merge"),
        "A  f\nrefs/heads/main\n"
    );
}

#[test]
fn a_command_cannot_stage_or_commit() {
    let stage = Stage::on("landlock");
    stage.commit();
    let results = stage.calls([sh(">f; git add f || git commit --allow-empty -m agent")]);
    has(&results[0], "needs: \"git\"");
    assert_eq!(
        stage.shell("git status -s; git log --format=%s"),
        "?? f\nstart\n"
    );
}

#[test]
fn modes_and_times_are_set_only_where_a_command_may_write() {
    let stage = Stage::on("landlock");
    stage.put("../outside", "");
    let state = "stat -c '%a %Y' ../outside";
    let before = stage.shell(state);
    stage.calls([sh(
        "chmod 777 ../outside; touch -c -d 2001-01-01 ../outside; >f; chmod 700 f",
    )]);
    assert_eq!(stage.shell(state), before);
    assert_eq!(stage.shell("stat -c %a f"), "700\n");
}

#[test]
fn multiprocessing_works() {
    let pool = "python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-7]))'";
    assert_eq!(Stage::on("landlock").calls([sh(pool)]), ["[7]\n"]);
}

#[test]
fn a_program_that_asks_is_told_what_it_can_write() {
    let stage = Stage::on("landlock");
    stage.commit();
    let ask = "for path in . $TMPDIR /dev/null .git /var/tmp; do test -w $path && echo yes || echo no; done";
    assert_eq!(stage.calls([sh(ask)]), ["yes\nyes\nyes\nno\nno\n"]);
}

#[test]
fn a_breach_is_reported_when_changed_settings_replace_the_sandbox() {
    let stage = Stage::on("landlock");
    stage.commit();
    let ready = stage.work.join("ready");
    // What is left running keeps the guard on watch between two commands.
    let leaves = sh(format!("{} >/dev/null 2>&1 &", stage.nap));
    stage.model.script([
        call([leaves]),
        say("one").when(move || ready.exists()),
        say("two"),
    ]);
    let mut process = stage.start(&["run", "go"]);
    until(|| stage.model.requests().len() == 2);
    stage.put(".git/hooks/late", "");
    stage.configure("[sandbox]\nbackend = 'landlock'\nprocesses = 777");
    stage.troupe(&["send", "last", "--queue", "again"]);
    stage.put("ready", "");
    assert_eq!(process.code(), Some(0));
    has(stage.troupe(&["log", "last"]).out, "were put back");
}
