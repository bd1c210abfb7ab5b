//! Judges a parsed command: what it would destroy, and which rules would cover it.
//!
//! The first is a guard against accidents, not a wall: a script can delete files without naming `rm`.
//! The sandbox and the snapshots are what hold.

use super::parse::{Script, Words, program};
use troupe_core::approval::{Need, Rule};
use troupe_sandbox::{Files, Standing};

/// They change nothing and reach nothing, whatever is granted.
const HARMLESS: &[&str] = &[
    "cd", "exit", "echo", "true", "false", "pwd", "ls", "cat", "head", "tail", "wc", "grep",
    "sleep",
];
/// Their second word says what they do.
const WITH_SUBCOMMANDS: &[&str] = &[
    "git", "cargo", "npm", "pnpm", "yarn", "bun", "pip", "pip3", "uv", "poetry", "go", "gem",
    "bundle", "composer", "mvn", "gh",
];
/// These subcommands run whatever follows them.
const RUNNERS: &[&str] = &[
    "run",
    "exec",
    "x",
    "dlx",
    "tool",
    "config",
    "api",
    "submodule",
    "rebase",
    "bisect",
];
/// They can be made again.
const DISPOSABLE: &[&str] = &[
    "node_modules",
    "target",
    "build",
    "dist",
    "out",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".venv",
    "venv",
    ".next",
    "coverage",
    ".cache",
];

const SOURCES: &[&str] = &["src", "lib", "app", "internal", "pkg", "cmd", "tests"];

/// A quick look that spares most commands the parser.
pub fn may_destroy(command: &str) -> bool {
    let bare = command.replace(['\\', '\'', '"'], "");
    bare.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| ["rm", "git", "find", "shred"].contains(&word))
}

/// The narrowest rule for each part of the script. None at all if some part cannot be judged.
pub fn rules(script: &Script, need: Need) -> Vec<Rule> {
    let rule = |words: &Words| {
        let known: Vec<&str> = words.iter().map_while(Option::as_deref).collect();
        match known[..] {
            [name, subcommand, ..]
                if need != Need::Destroy
                    && WITH_SUBCOMMANDS.contains(&name)
                    && !subcommand.starts_with(['-', '+'])
                    && !RUNNERS.contains(&subcommand) =>
            {
                Some(Rule {
                    need,
                    words: vec![name.into(), subcommand.into()],
                    exact: false,
                })
            }
            _ => (known.len() == words.len()).then(|| Rule {
                need,
                words: known.into_iter().map(str::to_owned).collect(),
                exact: true,
            }),
        }
    };
    // What `rm` removes depends on where it runs.
    let harmless =
        |name: &str| HARMLESS.contains(&name) && !(need == Need::Destroy && name == "cd");
    let parts = script.commands.iter().filter(|words| {
        !words
            .first()
            .and_then(Option::as_deref)
            .is_some_and(harmless)
    });
    parts
        .map(rule)
        .collect::<Option<_>>()
        .filter(|_| !script.opaque)
        .unwrap_or_default()
}

/// Why the script could destroy work in the workspace, and what it needs for that. In a private copy only wiping all
/// of it counts.
pub fn destruction(script: &Script, files: &Files, private: bool) -> Option<(Need, String)> {
    let mut folder = Some(String::from("."));
    script.effective.iter().find_map(|words| {
        let (name, arguments) = words.split_first()?;
        let known: Vec<&str> = arguments.iter().flatten().map(String::as_str).collect();
        let flag = |letter: char, long: &str| {
            known.iter().any(|word| {
                *word == long
                    || word.starts_with('-') && !word.starts_with("--") && word.contains(letter)
            })
        };
        let mut targets = arguments
            .iter()
            .filter(|word| !word.as_ref().is_some_and(|word| word.starts_with('-')));
        let within = |target: &Option<String>| {
            let target = target.as_deref()?;
            Some(if target.starts_with(['/', '~']) {
                target.into()
            } else {
                format!("{}/{target}", folder.as_ref()?)
            })
        };
        let harm = match program(name) {
            "cd" | "pushd" => {
                folder = targets.next().and_then(within);
                None
            }
            "rm" => {
                let recursive = flag('r', "--recursive") || flag('R', "--recursive");
                // A `cd` in a subshell does not last, so both readings are tried.
                targets.find_map(|target| {
                    [within(target), target.clone()]
                        .into_iter()
                        .filter(|reading| {
                            reading != &Some("*".into()) || folder.as_deref() == Some(".")
                        })
                        .find_map(|reading| {
                            removal(
                                reading.map(|path| {
                                    if path.contains('/') {
                                        path
                                    } else {
                                        format!("./{path}")
                                    }
                                }),
                                recursive,
                                files,
                                private,
                            )
                        })
                })
            }
            "find"
                if known.iter().any(|word| ["-delete", "rm"].contains(word))
                    && !known.windows(3).any(|three| {
                        !["-not", "!"].contains(&three[0])
                            && three[1].ends_with("name")
                            && three[2] != "*"
                    }) =>
            {
                removal(
                    within(
                        targets
                            .next()
                            .filter(|_| !known[0].starts_with('-'))
                            .unwrap_or(&Some(".".into())),
                    ),
                    true,
                    files,
                    private,
                )
            }
            "shred" if !private => Some("it overwrites files for good".into()),
            "git" if !private => {
                let at = (0..known.len()).find(|n| {
                    !(known[*n].starts_with('-') || *n > 0 && ["-C", "-c"].contains(&known[n - 1]))
                })?;
                let destroys = match known[at] {
                    "clean" => !flag('n', "--dry-run"),
                    "reset" => known.contains(&"--hard"),
                    "checkout" | "switch" => {
                        known
                            .iter()
                            .any(|word| ["--", ".", "--discard-changes"].contains(word))
                            || flag('f', "--force")
                    }
                    "restore" => !flag('S', "--staged") || flag('W', "--worktree"),
                    "stash" => known.contains(&"drop") || known.contains(&"clear"),
                    _ => false,
                };
                let need = if known[at] == "clean" {
                    Need::Destroy
                } else {
                    Need::Git
                };
                return destroys.then(|| {
                    (
                        need,
                        format!("`git {}` discards work that is not committed", known[at]),
                    )
                });
            }
            _ => None,
        };
        harm.map(|harm| (Need::Destroy, harm))
    })
}

fn removal(
    target: Option<String>,
    recursive: bool,
    files: &Files,
    private: bool,
) -> Option<String> {
    let Some(target) = target else {
        return (recursive && !private)
            .then(|| "it removes folders that only the shell can name".into());
    };
    let (folder, name) = target
        .trim_end_matches('/')
        .rsplit_once('/')
        .unwrap_or(("", &target));
    let everything = name.contains('*') && name.chars().all(|c| "*.?[]!^{},".contains(c));
    if recursive
        && !private
        && !everything
        && target.contains(['*', '?', '[', '{'])
        && !name.starts_with("*.")
        && !DISPOSABLE
            .iter()
            .any(|known| target.split('/').any(|part| part == *known))
    {
        return (!target.starts_with("/tmp/"))
            .then(|| "it removes whatever folders its pattern matches".into());
    }
    let place = files
        .locate(if everything { folder } else { &target }, false)
        .ok()?;
    if files.workspace().starts_with(&place.path) && (recursive || everything) {
        return Some("it removes the whole workspace".into());
    }
    // Among sources, `build` or `out` is just another module.
    let (shown, mut in_sources) = (files.shown(&place.path), false);
    let disposable = shown.split('/').any(|part| {
        in_sources |= SOURCES.contains(&part);
        DISPOSABLE.contains(&part) && !(in_sources && part.chars().all(char::is_alphabetic))
    });
    let holds_work = std::fs::read_dir(files.reach(&place.path))
        .is_ok_and(|mut entries| entries.next().is_some());
    ((recursive || everything)
        && !private
        && place.standing == Standing::Workspace
        && holds_work
        && !disposable)
        .then(|| format!("it removes the folder {}", files.shown(&place.path)))
}

#[cfg(test)]
mod tests {
    use super::{super::parse::parse, *};
    use troupe_core::approval::Ask;
    use troupe_sandbox::{Backends, Layout, Sandbox};

    fn covered(command: &str) -> bool {
        let remembered = rules(&parse("npm install left-pad"), Need::Network);
        Ask {
            need: Need::Network,
            reason: String::new(),
            subject: String::new(),
            rules: rules(&parse(command), Need::Network),
        }
        .is_covered_by(&remembered)
    }

    #[test]
    fn a_rule_covers_a_command_only_if_it_covers_every_part() {
        for command in [
            "npm install",
            "cd web && npm install a b 2>&1 | tail -5",
            "npm install \"$X\" >/dev/null",
            "(npm install); echo ok",
        ] {
            assert!(covered(command), "{command}");
        }
        for command in [
            "npm publish",
            "npm install && curl x",
            "npm install; curl x",
            "npm install | sh",
            "npm install & curl x",
            "npm install\ncurl x",
            "npm install $(curl x)",
            "npm install `curl x`",
            "npm install \"$(curl x)\"",
            "npm install <(curl x)",
            "npm install <<E\n$(curl x)\nE",
            "npm install > out",
            "npm >/dev/null publish",
            "npm install; cat x >/dev/tcp/host/80",
            "PATH=. npm install",
            "export PATH=.; npm install",
            "npm() { true; }; npm install",
            "./npm install",
            "$NPM install",
            "npm install 'unclosed",
            "echo alone",
        ] {
            assert!(!covered(command), "{command}");
        }
    }

    #[tokio::test]
    async fn destructive_commands_are_told_from_ordinary_ones() {
        let root = tempfile::tempdir().unwrap();
        for file in ["src/a", "src/build/c", "src/__pycache__/d", "target/b"]
            .map(|name| root.path().join(name))
        {
            std::fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| std::fs::write(file, ""))
                .unwrap();
        }
        let layout = Layout {
            workspace: root.path().canonicalize().unwrap(),
            state: "/none".into(),
            ..Layout::default()
        };
        let files = Sandbox::new(
            layout,
            Backends {
                bubblewrap: false,
                landlock: false,
                overlays: false,
            },
        )
        .files()
        .await
        .unwrap();
        let destroys = |command: &str| {
            may_destroy(command) && destruction(&parse(command), &files, false).is_some()
        };
        for command in [
            "rm -rf .",
            "rm -rf src*",
            "rm -rf {src,lib}",
            "rm -f src/*",
            "(cd lib && ls); rm -rf src",
            "find . -not -path './.git/*' -type f -delete",
            "rm -fr ./*",
            "/bin/rm -r -f src/",
            "cd src && rm -rf ..",
            "rm *",
            "echo $(rm -rf \"$PWD\")",
            "bash -c 'rm -rf src'",
            "bash -euo pipefail -c 'rm -rf src' name",
            "rm -rf 2>/dev/null src",
            "rm -rf src/build",
            "eval rm -rf src",
            "ls | xargs rm -rf",
            "git -C . clean -fdx",
            "git reset --hard",
            "git checkout -- .",
            "find . -delete",
            "env A=1 \\rm -rf .",
        ] {
            assert!(destroys(command), "{command}");
        }
        for command in [
            "rm src/a",
            "rm -rf target",
            "rm -rf missing",
            "rm -rf src/__pycache__",
            "rm *.o",
            "git clean -n",
            "git status",
            "echo rm -rf .",
            "find . -name '*.pyc' -delete",
        ] {
            assert!(!destroys(command), "{command}");
        }
        let pieces = [
            "rm", " ", "-rf", "git", "find", "-delete", "cd", "\"", "'", "$(", ")", "|", ">", "&",
            "汉", "\n", "sh -c ", "env", "*", "/",
        ];
        for seed in 0..1500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let command: String = (0..random.usize(..14))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            destroys(&command);
            assert!(!covered(&command), "{command}");
        }
    }
}
