//! What commands see of `.env` files.

use super::answering;
use crate::support::*;

const ENV: &str = "PORT=8123\nDB_PASSWORD=pw-9f8e7d6c5b4a\n";
const REVERSED: &str = "a4b5c6d7e8f9";

fn with_env(backend: &str) -> Stage {
    let stage = Stage::on(backend);
    stage.put(".env", ENV);
    stage.put("app/.env.local", ENV);
    stage
}

#[test]
fn no_way_of_reading_gives_the_value() {
    for backend in BACKENDS {
        let results = with_env(backend).calls([
            sh("rev .env app/.env.local /proc/self/cwd/.env; ln -s .env soft; rev soft; ln .env hard; rev hard"),
            sh("mv .env moved; mv app other; rev moved other/.env.local"),
            sh("rev moved other/.env.local hard"),
        ]);
        lacks(results.concat(), REVERSED);
    }
}

#[test]
fn settings_are_as_they_were() {
    for backend in BACKENDS {
        assert_eq!(
            with_env(backend).calls([sh(". ./.env; echo $((PORT + 1))")]),
            ["8124\n"]
        );
    }
}

#[test]
fn a_command_cannot_overwrite_the_file_and_is_told_why() {
    for backend in BACKENDS {
        let stage = with_env(backend);
        let results = stage.calls([sh("sed -i s/8123/1/ .env; cp .env copy; cp copy .env")]);
        assert_eq!(stage.get(".env").unwrap(), ENV, "{backend}");
        has(&results[0], "needs: \"secrets\"");
    }
}

#[test]
fn the_grant_shows_the_values_to_one_command() {
    for backend in BACKENDS {
        let calls = [escalated("rev .env", "secrets"), sh("rev .env")];
        let results = answering(&with_env(backend), calls, &[("real values", "y")]);
        has(&results[0], REVERSED);
        lacks(&results[1], REVERSED);
    }
}

#[test]
fn a_stand_in_does_not_replace_a_value_even_under_the_grant() {
    let stage = with_env("auto");
    let calls = [
        sh("sed s/8123/1/ .env >new"),
        escalated("mv new .env", "secrets"),
    ];
    answering(&stage, calls, &[("real values", "y")]);
    assert_eq!(stage.get(".env").unwrap(), ENV.replace("8123", "1"));
}

#[test]
fn an_edit_of_the_file_shows_to_the_next_command() {
    for backend in BACKENDS {
        let calls = [
            sh("true"),
            read(".env"),
            edit(".env", "DB_", "OUR_"),
            sh("rev .env"),
        ];
        let shown = with_env(backend).calls(calls).remove(3);
        has(&shown, "_RUO");
        lacks(shown, REVERSED);
    }
}

#[test]
fn a_teams_members_and_checks_see_stand_ins_and_none_lands() {
    for settings in [
        "overlays = true",
        "overlays = false",
        "backend = 'landlock'",
    ] {
        let stage = with_env("auto");
        stage.configure(&format!("[sandbox]\n{settings}"));
        let team = "goal = 'g'\ncheck = 'grep stand-in .env'\n[members.m]\n[[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'";
        stage.put("../team.toml", team);
        stage
            .model
            .script([call([sh("rev app/.env.local >seen")]), say("ok")]);
        stage.troupe(&["team", "run", "../team.toml"]);
        has(stage.get("seen").unwrap(), "ni-dnats");
        assert_eq!(stage.get(".env").unwrap(), ENV);
    }
}

#[test]
fn the_git_grant_commits_no_stand_in_and_shows_no_ignored_secret() {
    let stage = with_env("auto");
    stage.put("app/.gitignore", ".env.local\n");
    stage.commit();
    stage.put(".gitignore", ".env\n");
    let commit = escalated("git commit -qam x --allow-empty; rev app/.env.local", "git");
    lacks(
        &answering(&stage, [commit], &[("git commit", "y")])[0],
        REVERSED,
    );
    assert_eq!(stage.shell("git show HEAD:.env"), ENV);
}

#[test]
fn stand_ins_that_are_copied_to_another_env_file_are_taken_out() {
    for backend in BACKENDS {
        let stage = with_env(backend);
        stage.put(".env.local", "DEBUG=1\n");
        let results = stage.calls([sh("mkdir api; cp .env api; cat .env >>.env.local")]);
        has_all(&results[0], &["api/.env", "`secrets`"]);
        assert_eq!(stage.get("api/.env").unwrap(), "PORT=8123\n");
        assert_eq!(stage.get(".env.local").unwrap(), "DEBUG=1\nPORT=8123\n");
    }
}

#[test]
fn a_copy_that_a_script_makes_keeps_no_stand_in_in_a_session_or_a_team() {
    for arguments in [&["run", "go"][..], &["team", "run", "../team.toml"]] {
        let stage = with_env("auto");
        stage.put("copy.sh", "mkdir api; cp .env api");
        let team = "goal = 'g'\n[members.m]\n[[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'";
        stage.put("../team.toml", team);
        stage.model.script([call([sh("sh copy.sh")]), say("ok")]);
        stage.troupe(arguments);
        assert_eq!(stage.get("api/.env").unwrap(), "PORT=8123\n");
    }
}

#[test]
fn a_builds_own_copy_keeps_its_stand_ins() {
    let stage = with_env("auto");
    stage.put(".gitignore", "out/\n.env\n");
    assert_eq!(stage.calls([sh("mkdir out; cp .env out")]), ["(no output)"]);
    has(stage.get("out/.env").unwrap(), "stand-in");
}

#[test]
fn a_copy_made_under_the_grant_is_covered_for_the_next_command() {
    for backend in BACKENDS {
        let stage = with_env(backend);
        let calls = [
            escalated("mkdir api; cp .env api", "secrets"),
            sh("rev api/.env"),
        ];
        let results = answering(&stage, calls, &[("real values", "y")]);
        has(&results[1], "ni-dnats");
        assert_eq!(stage.get("api/.env").unwrap(), ENV);
    }
}

#[test]
fn a_link_into_the_home_folder_gives_its_values_only_under_the_grant() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.put(stage.user.join("keys"), ENV);
        stage.shell("ln -s ~/keys .env");
        let calls = [sh("rev .env"), escalated("rev .env", "secrets")];
        let results = answering(&stage, calls, &[("real values", "y")]);
        has(&results[0], "ni-dnats");
        has(&results[1], REVERSED);
    }
}
