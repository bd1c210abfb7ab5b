//! `troupe review`.

use crate::support::*;

fn repository() -> Stage {
    let stage = Stage::new();
    stage.put("a.txt", "old\n");
    stage.commit();
    stage
}

#[test]
fn staged_unstaged_and_new_files_are_reviewed() {
    let stage = repository();
    stage.shell("echo staged > b.txt; git add b.txt; echo edited > a.txt; echo new > '新 文件'");
    stage.troupe(&["review"]);
    has_all(
        stage.model.last().said_by("user"),
        &["+staged", "+edited", "+new", "新 文件"],
    );
}

#[test]
fn a_branch_is_reviewed_from_where_it_left_its_base() {
    let stage = repository();
    stage.shell("git branch work; echo theirs > b.txt; git add -A; git commit -qm b; git switch -q work; echo ours > a.txt; git commit -qam a");
    stage.troupe(&["review", "main"]);
    has(stage.model.last().said_by("user"), "+ours");
    lacks(stage.model.last().said_by("user"), "theirs");
}

#[test]
fn a_review_changes_nothing() {
    let stage = repository();
    stage.put("a.txt", "edited\n");
    stage
        .model
        .script([call([sh("echo no > a.txt")]), say("done")]);
    stage.troupe(&["review"]);
    assert_eq!(stage.get("a.txt").unwrap(), "edited\n");
}

#[test]
fn a_new_env_file_s_secret_is_not_sent() {
    let stage = repository();
    stage.put(".env", "API_TOKEN=9f8e7d6c5b4a39281706\n");
    stage.troupe(&["review"]);
    lacks(stage.model.last().raw, "9f8e7d6c5b4a39281706");
}

#[test]
fn with_nothing_to_review_no_model_is_asked() {
    let stage = repository();
    has(stage.exits(2, &["review"]).err, "name its base");
    has(stage.exits(2, &["review", "mian"]).err, "mian");
    assert!(stage.model.requests().is_empty());
}

#[test]
fn a_review_from_a_subfolder_covers_the_repository() {
    let mut stage = repository();
    stage.put("a.txt", "edited\n");
    stage.put("sub/.env.example", "PORT=1\n");
    stage.work.push("sub");
    stage.troupe(&["review"]);
    has_all(stage.model.last().said_by("user"), &["+edited", "+PORT=1"]);
}
