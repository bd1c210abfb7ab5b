use super::Repository;
use crate::{
    Workspace,
    testing::{self, sh},
};
use tempfile::TempDir;

/// Makes a repository with no commit. Its own config overrides the person's, which gix reads.
const INIT: &str = "
    git init -q -b main
    git config user.name Tester
    git config user.email tester@example.com
    git config core.quotePath false
    git config core.autocrlf false
    git config core.excludesFile /dev/null
    git config status.showUntrackedFiles normal
";

/// Commits `a` and `d/b`.
const COMMIT: &str = "mkdir d; seq 1 20 > a; seq 21 40 > d/b; git add .; git commit -qm first";

fn repository(scripts: &[&str]) -> (TempDir, Workspace) {
    let (folder, workspace) = testing::workspace();
    for script in scripts {
        sh(&workspace.root, script);
    }
    (folder, workspace)
}

/// Checks the status after the first commit and `script`, against `expected` and against git's.
#[track_caller]
fn check_status(script: &str, expected: &[&str]) {
    let (_folder, workspace) = repository(&[INIT, COMMIT, script]);
    let status = workspace.state(None).git.unwrap().unwrap().status.unwrap();
    assert_eq!(status.lines().collect::<Vec<_>>(), expected);
    assert_eq!(status, sh(&workspace.root, "git status --porcelain -b"));
}

/// Checks the diff and its table after the first commit and `script`, against git's.
#[track_caller]
fn check_diff(script: &str) {
    let (_folder, workspace) = repository(&[INIT, COMMIT, script]);
    let state = workspace.state(None).git.unwrap().unwrap();
    assert_eq!(state.diff.unwrap(), sh(&workspace.root, "git diff HEAD"));
    assert_eq!(
        state.diff_stat.unwrap(),
        sh(&workspace.root, "git diff --stat HEAD")
    );
}

#[test]
fn a_clean_tree_shows_only_its_branch() {
    check_status("", &["## main"]);
    check_status("touch a", &["## main"]);
}

#[test]
fn staged_and_unstaged_changes_have_a_column_each() {
    check_status("echo 1 > a", &["## main", " M a"]);
    check_status("echo 1 > a; git add a", &["## main", "M  a"]);
    check_status("echo 1 > a; git add a; echo 22 > a", &["## main", "MM a"]);
}

#[test]
fn added_files_are_shown() {
    check_status("echo 1 > c; git add c", &["## main", "A  c"]);
    check_status("echo 1 > c; git add -N c", &["## main", " A c"]);
}

#[test]
fn deleted_files_are_shown() {
    check_status("rm a", &["## main", " D a"]);
    check_status("git rm -q a", &["## main", "D  a"]);
    check_status("git rm -q --cached a", &["## main", "D  a", "?? a"]);
}

#[test]
fn a_staged_rename_is_one_line() {
    check_status("git mv a c", &["## main", "R  a -> c"]);
    check_status("git mv a c; echo 1 >> c", &["## main", "RM a -> c"]);
}

#[test]
fn a_new_mode_counts_only_where_modes_are_trusted() {
    check_status("chmod 755 a", &["## main", " M a"]);
    check_status("git config core.fileMode false; chmod 755 a", &["## main"]);
}

#[test]
fn a_file_that_became_a_link_changed_its_type() {
    check_status("rm a; ln -s d a", &["## main", " T a"]);
}

#[test]
fn a_file_that_is_assumed_unchanged_is_not_shown() {
    check_status(
        "git update-index --assume-unchanged a; echo 1 > a",
        &["## main"],
    );
}

#[test]
fn an_untracked_folder_stands_for_its_files() {
    check_status(
        "mkdir -p e/f; touch d/c e/f/g e/h",
        &["## main", "?? d/c", "?? e/"],
    );
}

#[test]
fn ignored_files_are_not_shown() {
    check_status(
        "echo c > .gitignore; touch c",
        &["## main", "?? .gitignore"],
    );
    check_status(
        "mkdir -p .git/info; echo c > .git/info/exclude; touch c",
        &["## main"],
    );
}

#[test]
fn the_config_can_hide_untracked_files() {
    check_status(
        "git config status.showUntrackedFiles no; touch c",
        &["## main"],
    );
}

#[test]
fn a_cjk_name_is_shown_as_it_is() {
    check_status("touch 说明.md", &["## main", "?? 说明.md"]);
}

#[test]
fn a_conflict_is_shown_as_unmerged() {
    check_status(
        "git checkout -qb other; echo 1 > a; git commit -qam other; git checkout -q main
         echo 22 > a; git commit -qam main; git merge other || true",
        &["## main", "UU a"],
    );
}

#[test]
fn a_detached_head_has_no_branch() {
    check_status("git checkout -q --detach", &["## HEAD (no branch)"]);
}

#[test]
fn an_unborn_branch_has_no_commits_yet() {
    check_status(
        "git checkout -q --orphan new",
        &["## No commits yet on new", "A  a", "A  d/b"],
    );
}

#[test]
fn a_branch_is_compared_with_its_upstream() {
    check_status("git checkout -q --track -b next", &["## next...main"]);
    check_status(
        "git checkout -q --track -b next; git commit -q --allow-empty -m next",
        &["## next...main [ahead 1]"],
    );
    check_status(
        "git branch -t next; git commit -q --allow-empty -m main; git checkout -q next",
        &["## next...main [behind 1]"],
    );
    check_status(
        "git checkout -q --track -b next; git branch -D main",
        &["## next...main [gone]"],
    );
}

#[test]
fn the_status_names_paths_from_the_current_folder() {
    let (_folder, workspace) = repository(&[INIT, COMMIT, "echo 1 > a; echo 1 > d/b"]);
    let cwd = workspace.root.join("d");
    let repository = Repository::discover(&cwd).unwrap().unwrap();
    let overview = repository.overview(&cwd, &[], 100).unwrap();
    assert_eq!(overview.status, "## main\n M ../a\n M b\n");
}

#[test]
fn a_hidden_file_is_not_compared() {
    let (_folder, workspace) = repository(&[INIT, COMMIT, "echo 1 > a"]);
    let root = &workspace.root;
    let repository = Repository::discover(root).unwrap().unwrap();
    let overview = repository.overview(root, &[root.join("a")], 100).unwrap();
    assert!(overview.files.is_empty());
}

#[test]
fn a_filter_that_the_config_names_is_not_run() {
    let script =
        "git config filter.f.clean 'tr x y'; echo 'a filter=f' > .gitattributes; echo x > a";
    let (_folder, workspace) = repository(&[INIT, COMMIT, script]);
    let diff = workspace.state(None).git.unwrap().unwrap().diff.unwrap();
    assert!(diff.ends_with("\n+x\n"), "{diff}");
}

#[test]
fn the_diff_of_distant_changes_is_the_same_as_in_git() {
    check_diff("{ echo first; seq 2 19; echo last; } > a");
}

#[test]
fn the_diff_of_added_and_deleted_files_is_the_same_as_in_git() {
    check_diff("rm a; echo new > c; git add c");
}

#[test]
fn the_diff_of_a_rename_is_the_same_as_in_git() {
    check_diff("git mv d/b d/c");
}

#[test]
fn the_diff_of_a_binary_file_is_the_same_as_in_git() {
    check_diff(r"printf 'a\000b' > a");
}

#[test]
fn the_diff_of_a_long_change_is_the_same_as_in_git() {
    check_diff("seq 1 300 > a; echo 41 >> d/b");
}
