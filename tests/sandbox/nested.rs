//! Repositories inside the project.

use crate::support::*;

/// A project with the repositories `库` and `build/dep`, of which git ignores the second.
fn nested(backend: &str) -> Stage {
    let stage = Stage::on(backend);
    stage.put(".gitignore", "build/\n");
    stage.commit();
    stage.shell("git init -q 库; git init -q build/dep");
    stage
}

#[test]
fn their_hooks_and_config_stay_as_they_are() {
    for backend in BACKENDS {
        let stage = nested(backend);
        let state =
            "ls 库/.git/hooks build/dep/.git/hooks; cat 库/.git/config build/dep/.git/config";
        let before = stage.shell(state);
        stage.calls(["库", "build/dep"].map(|top| {
            sh(format!(
                "cd {top}; echo x >.git/hooks/pre-push; git config core.fsmonitor x"
            ))
        }));
        assert_eq!(stage.shell(state), before, "{backend}");
    }
}

#[test]
fn a_git_folder_cannot_be_swapped_for_another() {
    for backend in BACKENDS {
        let stage = nested(backend);
        stage.calls([sh(
            "cd 库; cp -r .git new; echo x >new/hooks/pre-push; mv .git old && mv new .git",
        )]);
        assert_eq!(stage.get("库/.git/hooks/pre-push"), None, "{backend}");
    }
}

#[test]
fn a_build_may_replace_one_that_git_ignores() {
    for backend in BACKENDS {
        let stage = nested(backend);
        let results = stage.calls([sh(
            "mv build old; git init -q --template= build/dep; echo made",
        )]);
        assert_eq!(results[0], "made\n", "{backend}");
    }
}
