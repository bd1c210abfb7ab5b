//! The person's own files, their toolchains, and caches.

use super::answering;
use crate::support::*;

fn with_paper(backend: &str) -> Stage {
    let stage = Stage::on(backend);
    stage.put(stage.user.join("文档/taxes"), "PRIVATE-PAPER\n");
    stage.put(stage.user.join("other"), "PRIVATE-OTHER\n");
    stage
}

#[test]
fn no_tool_shows_a_paper_or_its_name() {
    for backend in BACKENDS {
        let stage = with_paper(backend);
        stage.shell("ln -s ~/other link");
        let around = json!({"pattern": "PRIVATE", "path": stage.root.path()});
        let results = stage.calls([
            read("~/other"),
            read("link"),
            read("~/文档"),
            tool("grep", around),
            tool("glob", json!({"pattern": "*", "path": ".."})),
            edit("~/other", "PRIVATE-OTHE ", "x"),
            sh("cat link ~/*/*; find ~"),
        ]);
        lacks(results.concat(), "PRIVATE-");
        lacks(results.concat(), "taxes");
    }
}

#[test]
fn a_file_that_the_person_allows_is_read_and_no_other() {
    let stage = with_paper("auto");
    let results = answering(
        &stage,
        [read("~/文档/taxes"), sh("cat ~/文档/taxes")],
        &[("taxes", "y")],
    );
    has(&results[0], "PRIVATE-PAPER");
    lacks(&results[1], "PRIVATE");
    has(&results[1], "needs: \"read\"");
}

#[test]
fn a_command_is_granted_only_the_paths_that_it_names() {
    for backend in BACKENDS {
        let stage = with_paper(backend);
        let command = escalated("cat ~/文档/*; cd; cat other", "read");
        let results = answering(&stage, [command], &[("reading these files", "y")]);
        has(&results[0], "PRIVATE-PAPER");
        lacks(&results[0], "PRIVATE-OTHER");
    }
}

#[test]
fn a_remembered_folder_covers_its_files() {
    let stage = with_paper("auto");
    answering(&stage, [read("~/文档")], &[("文档", "a")]);
    let results = stage.calls([read("~/文档/taxes"), read("~/other")]);
    has(&results[0], "PRIVATE-PAPER");
    has(&results[1], "Denied");
}

#[test]
fn the_settings_open_a_folder_but_no_credentials() {
    for backend in BACKENDS {
        let stage = with_paper(backend);
        stage.put(stage.user.join(".ssh/id"), "KEY-MATERIAL");
        stage.configure(&format!(
            "[sandbox]\nbackend = '{backend}'\nreadable = ['~']"
        ));
        let results = stage.calls([read("~/other"), sh("cat ~/other ~/.ssh/id")]);
        has(&results[0], "PRIVATE-OTHER");
        has(&results[1], "PRIVATE-OTHER");
        lacks(&results[1], "KEY-MATERIAL");
    }
}

#[test]
fn programs_on_the_path_and_gits_settings_work() {
    for backend in BACKENDS {
        let mut stage = with_paper(backend);
        stage.shell(
            "cd; mkdir -p .local/bin apps/x/bin apps/x/lib dotfiles; echo from-lib >apps/x/lib/data
            printf '#!/bin/sh\\ncat ~/apps/x/lib/data' >apps/x/bin/x; chmod +x apps/x/bin/x; ln -s ~/apps/x/bin/x .local/bin
            printf '[include]\\npath = ~/dotfiles/who' >dotfiles/git; ln -s dotfiles/git .gitconfig
            printf '[user]\\nname = 某人' >dotfiles/who",
        );
        let path = format!(
            "{}:{}/.local/bin",
            std::env::var("PATH").unwrap(),
            stage.user.display()
        );
        stage.env.push(("PATH".into(), path));
        assert_eq!(
            stage.calls([sh("x; git config user.name")]),
            ["from-lib\n某人\n"],
            "{backend}"
        );
    }
}

#[test]
fn a_project_in_the_home_folder_is_open_and_its_neighbours_are_not() {
    for backend in BACKENDS {
        let mut stage = with_paper(backend);
        stage.shell("git init -q ~; mkdir ~/app");
        stage.work = stage.user.join("app");
        let results = stage.calls([sh("echo mine >f; cat f ../other"), read("../other")]);
        has(&results[0], "mine");
        lacks(results.concat(), "PRIVATE");
    }
}

#[test]
fn caches_last_and_are_not_the_persons() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.shell("mkdir -p ~/.cache/uv ~/.npm ~/.cargo/registry");
        let poison = "mkdir -p $UV_CACHE_DIR; echo kept >$UV_CACHE_DIR/f; touch ~/.cache/uv/f ~/.npm/f ~/.cargo/registry/f";
        answering(
            &stage,
            [escalated(poison, "network")],
            &[("the network", "y")],
        );
        assert_eq!(stage.shell("find ~ -name f"), "", "{backend}");
        assert_eq!(stage.calls([sh("cat $UV_CACHE_DIR/f")]), ["kept\n"]);
    }
}

#[test]
fn a_hook_can_be_a_script_in_the_home_folder() {
    for backend in BACKENDS {
        let stage = Stage::new();
        stage.put(stage.user.join("scripts/note.sh"), "echo from-the-hook");
        let hook = "hooks.h = { on = 'before-tool', command = 'sh ~/scripts/note.sh' }";
        stage.configure(&format!("sandbox.backend = '{backend}'\n{hook}"));
        has(&stage.calls([sh("true")])[0], "from-the-hook");
    }
}

#[test]
fn git_works_without_showing_a_token_in_its_settings() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.commit();
        stage.shell("git config --global url.https://me:TOKEN-1@example.org/.insteadOf x:");
        let results = stage.calls([sh("git log --format=%s; git config -l; cat ~/.gitconfig")]);
        has(&results[0], "start\n");
        lacks(&results[0], "TOKEN-1");
    }
}

#[test]
fn a_worktree_in_the_home_folder_is_not_taken_for_deleted() {
    for backend in BACKENDS {
        let stage = Stage::on(backend);
        stage.commit();
        stage.shell("git worktree add -q ~/feature; git worktree add -q inner");
        let tidy = escalated("git worktree prune; git worktree remove inner", "git");
        answering(&stage, [tidy], &[("git worktree", "y")]);
        assert_eq!(
            stage.shell("ls .git/worktrees; ls"),
            "feature\n",
            "{backend}"
        );
    }
}

#[test]
fn a_package_that_is_linked_from_the_home_folder_is_named() {
    let stage = Stage::new();
    stage.shell(
        "mkdir -p ~/js ~/py node_modules/@me .venv/lib/python3/site-packages; touch ~/js/index.js
        ln -s ~/js node_modules/@me/js; echo ~/py >.venv/lib/python3/site-packages/py.pth",
    );
    let results = stage.calls([sh("node -e 'require(\"@me/js\")'")]);
    has_all(&results[0], &["user/js", "user/py", "sandbox.readable"]);
}

#[test]
fn a_home_folder_that_is_named_through_a_link_is_closed_too() {
    for backend in BACKENDS {
        let mut stage = with_paper(backend);
        stage.shell("ln -s ~ ../linked");
        let linked = stage.root.path().join("linked");
        stage
            .env
            .push(("HOME".into(), linked.display().to_string()));
        let results = stage.calls([read("~/other"), sh("cat ~/other ../user/other")]);
        lacks(results.concat(), "PRIVATE-");
    }
}

#[test]
fn a_check_has_caches_that_no_member_can_write() {
    let stage = Stage::new();
    let team = "goal = 'g'\ncheck = 'test ! -e $UV_CACHE_DIR/poison'\n[members.m]\n[[tasks]]\nid = 'a'\nmember = 'm'\nprompt = 'p'";
    stage.put("../team.toml", team);
    let poison = sh("mkdir -p $UV_CACHE_DIR && touch $UV_CACHE_DIR/poison work");
    stage.model.script([call([poison]), say("ok")]);
    stage.troupe(&["team", "run", "../team.toml"]);
    assert!(stage.get("work").is_some());
}
