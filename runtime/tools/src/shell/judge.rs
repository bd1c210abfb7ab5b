//! Judges a parsed command: what it would destroy, and which rules would cover it.
//!
//! The first is a guard against accidents, not a wall: a script can delete files without naming `rm`.
//! The sandbox and the snapshots are what hold.

use super::parse::{Script, program};
use troupe_core::approval::{Need, Rule};
use troupe_sandbox::{Files, PathArea};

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

/// Files of these kinds hold data, and are no build's product.
const DATA_EXTENSIONS: &str = "db sqlite sqlite3 duckdb sql dump csv tsv parquet json jsonl yaml yml toml ini conf md txt \
    ipynb pdf docx xlsx pem key tfstate tfvars pt ckpt safetensors";
/// A file that is newer than this is likely a test's.
const SCRATCH_AGE: std::time::Duration = std::time::Duration::from_secs(3600);
/// Folders that hold source code.
const SOURCE_FOLDERS: &[&str] = &["src", "lib", "app", "internal", "pkg", "cmd", "tests"];

/// Whether a command names a program that can destroy work. It spares most commands the parser.
pub fn may_destroy(command: &str) -> bool {
    let bare = command.replace(['\\', '\'', '"'], "");
    bare.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| ["rm", "git", "find", "shred"].contains(&word))
}

/// The narrowest rule for each part of the script. None at all if some part cannot be judged.
pub fn rules(script: &Script, need: Need) -> Vec<Rule> {
    if script.opaque {
        return Vec::new();
    }
    let rules: Option<Vec<Rule>> = script
        .commands
        .iter()
        .filter(|words| !is_harmless(words, need))
        .map(|words| narrowest_rule(words, need))
        .collect();
    rules.unwrap_or_default()
}

fn is_harmless(words: &[Option<String>], need: Need) -> bool {
    match words.first().and_then(Option::as_deref) {
        // What `rm` removes depends on where it runs.
        Some("cd") if need == Need::Destroy => false,
        Some(name) => HARMLESS.contains(&name),
        None => false,
    }
}

fn narrowest_rule(words: &[Option<String>], need: Need) -> Option<Rule> {
    let known: Vec<&str> = words.iter().map_while(Option::as_deref).collect();
    if let [name, subcommand, ..] = known[..]
        && need != Need::Destroy
        && WITH_SUBCOMMANDS.contains(&name)
        && !subcommand.starts_with(['-', '+'])
        && !RUNNERS.contains(&subcommand)
    {
        return Some(Rule {
            need,
            words: vec![name.into(), subcommand.into()],
            exact: false,
            hosts: Vec::new(),
        });
    }
    if known.len() < words.len() {
        return None;
    }
    Some(Rule {
        need,
        words: known.into_iter().map(str::to_owned).collect(),
        exact: true,
        hosts: Vec::new(),
    })
}

/// Why the script could destroy work in the workspace, and what it needs for that. In a private copy
/// only wiping all of it counts.
pub fn destruction(script: &Script, files: &Files, private: bool) -> Option<(Need, String)> {
    let mut check = DestructionCheck {
        files,
        private,
        cwd: Some(".".into()),
    };
    script
        .effective
        .iter()
        .find_map(|words| check.command(words))
}

/// The words of a command after its name.
struct CommandArguments<'a> {
    all: &'a [Option<String>],
    /// Without those that only the shell can work out.
    known: Vec<&'a str>,
}

impl<'a> CommandArguments<'a> {
    fn new(all: &'a [Option<String>]) -> Self {
        let known = all.iter().flatten().map(String::as_str).collect();
        Self { all, known }
    }

    fn has_any(&self, words: &[&str]) -> bool {
        self.known.iter().any(|word| words.contains(word))
    }

    fn has_flag(&self, letter: char, long: &str) -> bool {
        self.known.iter().any(|word| {
            let is_short = word.starts_with('-') && !word.starts_with("--");
            *word == long || is_short && word.contains(letter)
        })
    }

    /// The words that are not options.
    fn operands(&self) -> impl Iterator<Item = Option<&'a str>> {
        let words = self.all.iter().map(Option::as_deref);
        words.filter(|word| !word.is_some_and(|word| word.starts_with('-')))
    }
}

/// Follows a script's commands in order. Its methods give the harm that each would do.
struct DestructionCheck<'a> {
    files: &'a Files,
    /// The workspace is a private copy.
    private: bool,
    /// Where the commands so far have led. `None` if only the shell knows.
    cwd: Option<String>,
}

impl DestructionCheck<'_> {
    fn command(&mut self, words: &[Option<String>]) -> Option<(Need, String)> {
        let (name, arguments) = words.split_first()?;
        let arguments = CommandArguments::new(arguments);
        let harm = match program(name) {
            "cd" | "pushd" => {
                let target = arguments.operands().next().flatten();
                self.cwd = self.resolve(target);
                return None;
            }
            "rm" => self.rm(&arguments)?,
            "find" => self.find(&arguments)?,
            "shred" if !self.private => "it overwrites files for good".into(),
            "git" if !self.private => return git_destruction(&arguments),
            _ => return None,
        };
        Some((Need::Destroy, harm))
    }

    /// A path as seen from the folder in which the script began.
    fn resolve(&self, target: Option<&str>) -> Option<String> {
        let target = target?;
        if target.starts_with(['/', '~']) {
            return Some(target.into());
        }
        Some(format!("{}/{target}", self.cwd.as_ref()?))
    }

    fn rm(&self, arguments: &CommandArguments<'_>) -> Option<String> {
        let recursive =
            arguments.has_flag('r', "--recursive") || arguments.has_flag('R', "--recursive");
        let has_moved = self.cwd.as_deref() != Some(".");
        for target in arguments.operands() {
            // A `cd` in a subshell does not last, so both readings are tried.
            for reading in [self.resolve(target), target.map(str::to_owned)] {
                if has_moved && reading.as_deref() == Some("*") {
                    continue;
                }
                if let Some(harm) = self.removal(reading.map(with_folder), recursive) {
                    return Some(harm);
                }
            }
        }
        None
    }

    fn find(&self, arguments: &CommandArguments<'_>) -> Option<String> {
        let selects_by_name = arguments.known.windows(3).any(|three| {
            !["-not", "!"].contains(&three[0]) && three[1].ends_with("name") && three[2] != "*"
        });
        if !arguments.has_any(&["-delete", "rm"]) || selects_by_name {
            return None;
        }
        let start = if arguments.known[0].starts_with('-') {
            Some(".")
        } else {
            arguments.operands().next().unwrap_or(Some("."))
        };
        self.removal(self.resolve(start), true)
    }

    /// `target` is `None` if only the shell can work it out.
    fn removal(&self, target: Option<String>, recursive: bool) -> Option<String> {
        let files = self.files;
        let removes_shared_folders = recursive && !self.private;
        let Some(target) = target else {
            return removes_shared_folders
                .then(|| "it removes folders that only the shell can name".into());
        };
        let (folder, name) = target
            .trim_end_matches('/')
            .rsplit_once('/')
            .unwrap_or(("", &target));
        let everything = name.contains('*') && name.chars().all(|c| "*.?[]!^{},".contains(c));
        if removes_shared_folders && !everything && is_open_pattern(&target, name) {
            return (!target.starts_with("/tmp/"))
                .then(|| "it removes whatever folders its pattern matches".into());
        }
        if !everything && let Some(shown) = self.irreplaceable_file(&target) {
            return Some(format!(
                "it removes {shown}, which git ignores and `undo` cannot bring back"
            ));
        }
        if !recursive && !everything {
            return None;
        }
        let emptied = if everything { folder } else { target.as_str() };
        let place = files.locate(emptied, false).ok()?;
        if files.workspace().starts_with(&place.path) {
            return Some("it removes the whole workspace".into());
        }
        let shown = files.shown(&place.path);
        if self.private || place.area != PathArea::Workspace || is_disposable(&shown) {
            return None;
        }
        let holds_work = std::fs::read_dir(files.reach(&place.path))
            .is_ok_and(|mut entries| entries.next().is_some());
        holds_work.then(|| format!("it removes the folder {shown}"))
    }

    /// The name of a file that no snapshot holds, and that is by its kind data and no build's product.
    fn irreplaceable_file(&self, target: &str) -> Option<String> {
        let files = self.files;
        let place = files.locate(target, false).ok()?;
        let shown = files.shown(&place.path);
        let extension = place.path.extension()?.to_string_lossy().to_lowercase();
        let is_data = DATA_EXTENSIONS.split(' ').any(|known| known == extension);
        if !is_data || self.private || is_disposable(&shown) {
            return None;
        }
        let relative = place.path.strip_prefix(files.workspace()).ok()?;
        let metadata = files.reach(&place.path).metadata().ok()?;
        let age = metadata
            .created()
            .or(metadata.modified())
            .ok()?
            .elapsed()
            .ok()?;
        let written = metadata.modified().ok()?.elapsed().ok()?;
        if !metadata.is_file() || metadata.len() == 0 || age.max(written) < SCRATCH_AGE {
            return None;
        }
        let rules = troupe_sandbox::ignore_rules(&files.reach(files.workspace()));
        let is_ignored = rules
            .matched_path_or_any_parents(relative, false)
            .is_ignore();
        is_ignored.then_some(shown)
    }
}

/// `./name` for a bare name.
fn with_folder(path: String) -> String {
    if path.contains('/') {
        path
    } else {
        format!("./{path}")
    }
}

/// Whether a path is a pattern that is kept neither to one extension nor to a disposable folder.
fn is_open_pattern(path: &str, name: &str) -> bool {
    path.contains(['*', '?', '[', '{'])
        && !name.starts_with("*.")
        && !path.split('/').any(|part| DISPOSABLE.contains(&part))
}

/// Whether a path is, or lies in, a folder that can be made again.
fn is_disposable(path: &str) -> bool {
    let mut in_sources = false;
    for part in path.split('/') {
        in_sources |= SOURCE_FOLDERS.contains(&part);
        // Among sources, `build` or `out` is just another module.
        let is_module = in_sources && part.chars().all(char::is_alphabetic);
        if DISPOSABLE.contains(&part) && !is_module {
            return true;
        }
    }
    false
}

fn git_destruction(arguments: &CommandArguments<'_>) -> Option<(Need, String)> {
    let subcommand = git_subcommand(arguments.all)?;
    let destroys = match subcommand {
        "clean" => !arguments.has_flag('n', "--dry-run"),
        "reset" => arguments.has_any(&["--hard"]),
        "checkout" | "switch" => {
            arguments.has_any(&["--", ".", "--discard-changes"])
                || arguments.has_flag('f', "--force")
        }
        "restore" => !arguments.has_flag('S', "--staged") || arguments.has_flag('W', "--worktree"),
        "stash" => arguments.has_any(&["drop", "clear"]),
        _ => false,
    };
    if !destroys {
        return None;
    }
    let need = if subcommand == "clean" {
        Need::Destroy
    } else {
        Need::Git
    };
    let harm = format!("`git {subcommand}` discards work that is not committed");
    Some((need, harm))
}

/// The first known word that is neither an option nor the value of one.
fn git_subcommand(words: &[Option<String>]) -> Option<&str> {
    let mut is_value = false;
    for word in words.iter().map(Option::as_deref) {
        if !is_value && word.is_some_and(|word| !word.starts_with('-')) {
            return word;
        }
        is_value = matches!(word, Some("-C" | "-c" | "--git-dir" | "--work-tree"));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::{super::parse::parse, *};
    use troupe_core::approval::Ask;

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
    fn a_rule_covers_a_command_whose_other_parts_are_harmless() {
        for command in [
            "npm install",
            "cd web && npm install a b 2>&1 | tail -5",
            "npm install \"$X\" >/dev/null",
            "(npm install); echo ok",
        ] {
            assert!(covered(command), "{command}");
        }
    }

    #[test]
    fn a_rule_covers_no_command_that_may_do_more() {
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

    /// A workspace with sources and build output. It lasts as long as the folder.
    async fn workspace() -> (tempfile::TempDir, Files) {
        let root = tempfile::tempdir().unwrap();
        for name in ["src/a", "src/build/c", "src/__pycache__/d", "target/b"] {
            let file = root.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let files = crate::testing::files_in(root.path()).await;
        (root, files)
    }

    fn destroys(command: &str, files: &Files) -> bool {
        may_destroy(command) && destruction(&parse(command), files, false).is_some()
    }

    #[tokio::test]
    async fn destructive_commands_are_noticed() {
        let (_root, files) = workspace().await;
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
            assert!(destroys(command, &files), "{command}");
        }
    }

    #[tokio::test]
    async fn the_value_of_an_option_does_not_hide_git_s_subcommand() {
        let (_root, files) = workspace().await;
        for command in [
            "git -C \"$dir\" reset --hard",
            "git -C $(pwd) clean -fdx",
            "git -c \"$setting\" checkout -- .",
            "git --git-dir .git --work-tree . reset --hard",
        ] {
            assert!(destroys(command, &files), "{command}");
        }
    }

    #[tokio::test]
    async fn ordinary_commands_are_not_taken_for_destructive() {
        let (_root, files) = workspace().await;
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
            assert!(!destroys(command, &files), "{command}");
        }
    }

    fn random_command(seed: u64) -> String {
        let pieces = [
            "rm", " ", "-rf", "git", "find", "-delete", "cd", "\"", "'", "$(", ")", "|", ">", "&",
            "汉", "\n", "sh -c ", "env", "*", "/",
        ];
        let mut random = fastrand::Rng::with_seed(seed);
        (0..random.usize(..14))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect()
    }

    #[tokio::test]
    async fn any_command_is_judged_without_a_panic() {
        let (_root, files) = workspace().await;
        for seed in 0..1500 {
            destroys(&random_command(seed), &files);
        }
    }

    #[test]
    fn a_rule_covers_no_unrelated_command() {
        for seed in 0..1500 {
            let command = random_command(seed);
            assert!(!covered(&command), "{command}");
        }
    }
}
