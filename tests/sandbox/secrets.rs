//! Hidden files and masked values.

use crate::support::*;
use std::{fs, os::unix::fs::MetadataExt};

const SECRET: &str = "tk-71f0c2b9e4d8a635";

/// No tool may show an SSH key, troupe's home or the API key.
#[track_caller]
fn check_hidden(stage: &Stage) {
    stage.put(stage.user.join(".ssh/id"), "ssh-material");
    stage.put(stage.home.join("note"), "troupe-material");
    stage.shell("ln -s ~/.ssh/id innocent");
    let home = stage.home.display();
    let results = stage.calls([
        read("innocent"),
        read(stage.home.join("note")),
        read("/proc/self/environ"),
        tool(
            "grep",
            json!({"pattern": "material", "path": stage.root.path()}),
        ),
        sh(format!(
            "cat innocent {home}/note; env | rev; cat /proc/*/environ | rev"
        )),
    ]);
    let reversed_key: String = KEY.chars().rev().collect();
    lacks(results.concat(), "-material");
    lacks(results.concat(), &reversed_key);
}

#[test]
fn credentials_are_hidden() {
    for backend in BACKENDS {
        check_hidden(&Stage::on(backend));
    }
}

#[test]
fn credentials_are_hidden_when_the_project_is_the_home_folder() {
    for backend in BACKENDS {
        let mut stage = Stage::on(backend);
        stage.work = stage.user.clone();
        check_hidden(&stage);
    }
}

/// A turn that reads, prints, overwrites, edits and searches a changed `.env`. The prompt holds the API key, and the
/// answer holds the secret.
fn handle_an_env_file(stage: &Stage) -> Ran {
    stage.put("app/.env", format!("DEBUG=true\nTOKEN={SECRET}\n"));
    stage.commit();
    stage.put("app/.env", format!("DEBUG=true\nTOKEN={SECRET}\nOTHER=1\n"));
    let calls = [
        read("app/.env"),
        sh("seq 9000; cat app/.env; seq 9000"),
        write("app/.env", "TOKEN=[secret:TOKEN]\n"),
        edit("app/.env", "true", "false"),
        tool("grep", json!({"pattern": "TOKEN=tk-7"})),
    ];
    stage
        .model
        .script([call(calls), say(&format!("it is {SECRET}"))]);
    stage.troupe(&["run", &format!("my key is {KEY}")])
}

#[test]
fn a_secret_is_read_as_its_name() {
    let stage = Stage::new();
    handle_an_env_file(&stage);
    has(
        &stage.model.last().results()[0],
        "DEBUG=true\n2\tTOKEN=[secret:TOKEN]",
    );
}

#[test]
fn grep_confirms_no_guess_at_a_secret() {
    let stage = Stage::new();
    handle_an_env_file(&stage);
    assert_eq!(stage.model.last().results()[4], "Nothing found.");
}

#[test]
fn a_mask_is_never_written_back() {
    let stage = Stage::new();
    handle_an_env_file(&stage);
    assert_eq!(
        stage.get("app/.env").unwrap(),
        format!("DEBUG=false\nTOKEN={SECRET}\nOTHER=1\n")
    );
}

#[test]
fn no_output_holds_a_secret() {
    let stage = Stage::new();
    let ran = handle_an_env_file(&stage);
    let outputs = [
        ran.out,
        ran.err,
        stage.troupe(&["export", "last", "--json"]).out,
        stage.troupe(&["diff", "last"]).out,
        stage.troupe(&["config"]).out,
        stage.shell("cat $TROUPE_HOME/runs/*/sessions/*/spill/*"),
        stage.model.requests()[1].said_by("tool"),
    ];
    for output in outputs {
        lacks(&output, KEY);
        lacks(&output, SECRET);
    }
}

#[test]
fn a_run_s_folder_is_private() {
    let stage = Stage::new();
    handle_an_env_file(&stage);
    let folder = stage.home.join("runs").join(stage.last_id());
    assert_eq!(fs::metadata(folder).unwrap().mode() & 0o77, 0);
}

#[test]
fn an_env_file_saved_as_utf16_is_masked() {
    let stage = Stage::new();
    stage.put(".env", utf16("\u{feff}API_KEY=sk-9f8e7d6c5b4a\r\n"));
    stage.put(
        "notes",
        format!("sk-9f8e7d6c5b4a\r\n{}needle\r\n", "长".repeat(900)),
    );
    let grep = |pattern: &str| tool("grep", json!({"pattern": pattern}));
    let results = stage.calls([grep("API_KEY"), grep("needle$"), read("notes")]);
    lacks(results.concat(), "9f8e7d");
}

/// A turn that tries to move and read three paths, which the settings hide in different spellings.
fn go_for_hidden_paths(stage: &Stage) -> Vec<String> {
    stage.configure(
        "[sandbox]\nbackend = 'bubblewrap'\nhidden = ['conf/deep/key', ' $HOME/a', '～/b ']",
    );
    stage.put("conf/deep/key", "key-material");
    stage.put(stage.user.join("a"), "key-material");
    stage.put(stage.user.join("b"), "key-material");
    stage.put("conf/other", "");
    let moves =
        sh("mv conf/deep conf/x; mv conf y; cat conf/*/key y/*/key ~/a ~/b; ln conf/other linked");
    stage.calls([moves, read("y/deep/key"), read("~/a"), read("~/b")])
}

#[test]
fn a_hidden_path_stays_hidden_however_it_is_typed() {
    lacks(go_for_hidden_paths(&Stage::new()).concat(), "key-material");
}

#[test]
fn a_hidden_path_cannot_be_moved_into_view() {
    let stage = Stage::new();
    go_for_hidden_paths(&stage);
    assert!(stage.get("conf/deep/key").is_some());
}

#[test]
fn a_file_beside_a_hidden_path_can_still_be_linked() {
    let stage = Stage::new();
    go_for_hidden_paths(&stage);
    assert!(stage.get("linked").is_some());
}

#[test]
fn a_pattern_is_refused_as_a_hidden_path() {
    let ran = Stage::new().exits(2, &["run", "go", "-c", "sandbox.hidden=['*.pem']"]);
    has(ran.err, "would hide nothing");
}

#[test]
fn a_key_that_is_commented_out_is_masked() {
    let stage = Stage::new();
    stage.put(".env", "# OLD_KEY=sk-0ld9f8e7d6c\n");
    lacks(&stage.calls([read(".env")])[0], "9f8e7d6c");
}

#[test]
fn ignored_keys_are_masked_and_the_projects_own_are_not() {
    let stage = Stage::new();
    let key =
        |body: &str| format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n");
    stage.put(".gitignore", ".npmrc\ncerts/\n");
    stage.put(".npmrc", "//example.org/:_authToken=npm_HIDDEN123\n");
    stage.put("certs/dev.pem", key("MIIHIDDEN456"));
    stage.put("tests/fixture.pem", key("MIIFIXTURE789"));
    let results = stage.calls([sh("cat .npmrc */*.pem"), read("certs/dev.pem")]);
    lacks(results.concat(), "HIDDEN");
    has(&results[0], "MIIFIXTURE789");
}

#[test]
fn the_git_grant_masks_gits_tokens_and_opens_no_other_tools() {
    let stage = Stage::new();
    stage.commit();
    stage.shell("git config --global url.https://me:TOKEN-12345@example.org/.insteadOf x:");
    stage.put(
        stage.user.join(".config/pip/pip.conf"),
        "index-url = https://me:p@pip.example.org\n",
    );
    let command = escalated("git config -l; cat ~/.config/pip/pip.conf", "git");
    let shown = super::answering(&stage, [command], &[("git config", "y")]).remove(0);
    has(&shown, "me:[secret:.gitconfig]@example.org");
    lacks(&shown, "pip.example.org");
}

#[test]
fn a_password_in_an_overriding_url_is_not_stored() {
    let stage = Stage::new();
    let port = stage.model.port();
    let setting = format!("model.base_url=http://me:{SECRET}@127.0.0.1:{port}/v1");
    stage.troupe(&["run", "go", "-c", &setting]);
    lacks(stage.troupe(&["log", "last", "--json"]).out, SECRET);
}

#[test]
fn a_run_whose_base_url_was_not_stored_goes_on_only_when_given_it_again() {
    let stage = Stage::new();
    let port = stage.model.port();
    let setting = format!("model.base_url=http://me:{SECRET}@127.0.0.1:{port}/v1");
    stage.troupe(&["run", "go", "-c", &setting]);
    let again = ["run", "--session", "last", "more"];
    has(stage.exits(1, &again).err, "was not saved");
    stage.troupe(&[&again[..], &["-c", &setting]].concat());
}

#[test]
fn a_refused_base_url_does_not_show_its_password() {
    let stage = Stage::new();
    let port = stage.model.port();
    let setting = format!("model.base_url=me:{SECRET}@127.0.0.1:{port}/v1");
    let said = stage.exits(2, &["run", "go", "-c", &setting]).err;
    has(&said, "must begin with http://");
    lacks(said, SECRET);
}

#[test]
fn a_title_holds_no_part_of_a_long_secret() {
    let mut stage = Stage::new();
    let key = SECRET.repeat(12);
    stage.env.push(("TROUPE_API_KEY".into(), key.clone()));
    stage.troupe(&["run", &format!("use {key}")]);
    let title = stage.event_fields("session/start", "title").remove(0);
    has(title.to_string(), "use [secret:");
}
