//! A scratch project, home and scripted model around the real binary.

mod model;
mod terminal;

pub use model::*;
pub use serde_json::{Value, json};
pub use terminal::Terminal;

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub const KEY: &str = "sk-test-5c1d7e90aa34bb56";
pub const BACKENDS: [&str; 2] = ["bubblewrap", "landlock"];

/// Waits until `holds` is true, and fails the test if that takes too long.
#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "waited in vain");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// Asserts that `text` contains `part`.
#[track_caller]
pub fn has(text: impl AsRef<str>, part: &str) {
    assert!(
        text.as_ref().contains(part),
        "{part:?} is not in:\n{}",
        text.as_ref()
    );
}

/// Asserts that `text` contains each of `parts`.
#[track_caller]
pub fn has_all(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        has(text.as_ref(), part);
    }
}

/// Asserts that `text` does not contain `part`.
#[track_caller]
pub fn lacks(text: impl AsRef<str>, part: &str) {
    assert!(
        !text.as_ref().contains(part),
        "{part:?} is in:\n{}",
        text.as_ref()
    );
}

/// An image of noise, which no format compresses.
pub fn image(width: u32, height: u32, format: image::ImageFormat) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let pixel = |_, _| image::Rgb([random.u8(..), random.u8(..), random.u8(..)]);
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::RgbImage::from_fn(width, height, pixel)
        .write_to(&mut bytes, format)
        .unwrap();
    bytes.into_inner()
}

pub fn png() -> Vec<u8> {
    image(2, 2, image::ImageFormat::Png)
}

/// `text` as little-endian UTF-16.
pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// What a finished process wrote to standard output and standard error.
pub struct Ran {
    pub out: String,
    pub err: String,
}

/// A child process, which is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Running {
    pub fn signal(&self, signal: i32) {
        // SAFETY: it only sends a signal, to a child that has not been waited for.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }

    /// Waits for the process to end, and gives its exit code.
    pub fn code(&mut self) -> Option<i32> {
        until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

/// Restores the default action of the signals that stop troupe. `nohup` and background shells ignore some of
/// them, and a child inherits that. A launcher such as `nohup` runs later, so it can still ignore its own.
fn reset_signals() -> io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the default action installs no handler.
        let previous = unsafe { libc::signal(signal, libc::SIG_DFL) };
        if previous == libc::SIG_ERR {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// The variables that toolchains and model downloads need from the real environment.
fn inherited_env() -> Vec<(String, String)> {
    let real_home = PathBuf::from(std::env::var("HOME").unwrap());
    let mut env = Vec::new();
    for (name, folder) in [
        ("RUSTUP_HOME", ".rustup"),
        ("XDG_CACHE_HOME", ".cache"),
        ("PYENV_ROOT", ".pyenv"),
    ] {
        env.push((
            name.to_owned(),
            real_home.join(folder).display().to_string(),
        ));
    }
    let prefixes = [
        "PATH",
        "HF_",
        "SSL_",
        "NODE_EXTRA_CA_CERTS",
        "PIP_CERT",
        "RUSTUP_",
        "CARGO_HOME",
        "PYENV_",
        "XDG_CACHE_HOME",
    ];
    for (name, value) in std::env::vars() {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            env.push((name, value));
        }
    }
    env
}

/// One test's own folders and model server.
pub struct Stage {
    pub root: tempfile::TempDir,
    /// The project, where commands start.
    pub work: PathBuf,
    /// `TROUPE_HOME`.
    pub home: PathBuf,
    /// The user's home folder, which the sandbox does not cover.
    pub user: PathBuf,
    pub model: Server,
    /// A long command that only this test runs.
    pub nap: String,
    pub env: Vec<(String, String)>,
    /// A command that troupe is started through.
    pub launcher: Vec<String>,
}

impl Stage {
    pub fn new() -> Self {
        let root = tempfile::tempdir_in("/var/tmp").unwrap();
        let model = Server::start();
        let work = root.path().join("项目 1");
        let home = root.path().join("troupe");
        let user = root.path().join("user");
        for folder in [&work, &home, &user] {
            fs::create_dir(folder).unwrap();
        }
        let mut env = inherited_env();
        let own = [
            ("HOME", user.to_str().unwrap()),
            ("TROUPE_HOME", home.to_str().unwrap()),
            ("TROUPE_BASE_URL", &format!("{}/v1", model.url)),
            ("TROUPE_MODEL", "scripted"),
            ("TROUPE_API_KEY", KEY),
            ("LANG", "C.UTF-8"),
            ("TERM", "xterm-256color"),
        ];
        env.extend(own.map(|(name, value)| (name.into(), value.into())));
        Self {
            root,
            work,
            home,
            user,
            model,
            nap: format!("sleep 900.{}", fastrand::u32(..)),
            env,
            launcher: Vec::new(),
        }
    }

    /// A stage whose commands run under this sandbox backend.
    pub fn on(backend: &str) -> Self {
        let stage = Self::new();
        stage.configure(&format!("sandbox.backend = '{backend}'"));
        stage
    }

    /// Replaces the user's settings.
    pub fn configure(&self, settings: &str) {
        fs::write(self.home.join("config.toml"), settings).unwrap();
    }

    /// Writes a file. A relative name is in the project.
    pub fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.work.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Reads a file, if it exists. A relative name is in the project.
    pub fn get(&self, name: impl AsRef<Path>) -> Option<String> {
        let bytes = fs::read(self.work.join(name)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Any program, set to run in the project with the stage's environment and default signal actions.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.work)
            .env_clear()
            .envs(self.env.clone())
            .stdin(Stdio::null());
        // SAFETY: `reset_signals` only calls `signal` and reads `errno`, which are safe between fork and exec.
        unsafe { command.pre_exec(reset_signals) };
        command
    }

    /// The person's own command, outside troupe.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.program("bash").args(["-ec", script]).output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Makes the project a git repository, and commits all of it.
    pub fn commit(&self) {
        let config = "[user]\nname = t\nemail = t@example.org\n[core]\nquotePath = false\n[maintenance]\nauto = false\n";
        fs::write(self.user.join(".gitconfig"), config).unwrap();
        self.shell("git init -q -b main; git add -A; git commit -q --allow-empty -m start");
    }

    /// troupe, set to run with these arguments.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let launcher = self.launcher.iter().map(String::as_str);
        let words: Vec<&str> = launcher.chain([env!("CARGO_BIN_EXE_troupe")]).collect();
        let mut command = self.program(words[0]);
        command.args(&words[1..]).args(arguments);
        command
    }

    /// Runs troupe, and asserts that it exits with `code`.
    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let out = String::from_utf8_lossy(&output.stdout).into_owned();
        let err = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(
            output.status.code(),
            Some(code),
            "{arguments:?}\n{out}\n{err}"
        );
        lacks(&err, "panicked at");
        self.model.assert_all_valid();
        Ran { out, err }
    }

    /// Runs troupe, and asserts that it succeeds.
    #[track_caller]
    pub fn troupe(&self, arguments: &[&str]) -> Ran {
        self.exits(0, arguments)
    }

    /// Runs troupe with `--json`, and parses what it prints.
    #[track_caller]
    pub fn json(&self, code: i32, arguments: &[&str]) -> Value {
        let ran = self.exits(code, &[arguments, &["--json"]].concat());
        serde_json::from_str(&ran.out).unwrap()
    }

    /// Starts troupe without waiting for it.
    pub fn start(&self, arguments: &[&str]) -> Running {
        let mut command = self.command(arguments);
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        Running(command.spawn().unwrap())
    }

    /// Runs one step with these calls, and gives their results in call order.
    #[track_caller]
    pub fn calls(&self, calls: impl IntoIterator<Item = Call>) -> Vec<String> {
        self.model.script([call(calls), say("done")]);
        self.troupe(&["run", "go"]);
        self.model.last().results()
    }

    /// The data of a session's events of one kind.
    pub fn events_of(&self, session: &str, kind: &str) -> Vec<Value> {
        let log = self.troupe(&["log", session, "--json"]).out;
        let mut found = Vec::new();
        for (seq, line) in log.lines().enumerate() {
            let event: Value = serde_json::from_str(line).unwrap();
            assert_eq!(event["seq"], seq);
            if event["type"] == kind {
                found.push(event["data"].clone());
            }
        }
        found
    }

    /// The data of the last session's events of one kind.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.events_of("last", kind)
    }

    /// One field of each of the last session's events of one kind.
    pub fn event_fields(&self, kind: &str, field: &str) -> Vec<Value> {
        let events = self.events(kind);
        events.iter().map(|data| data[field].clone()).collect()
    }

    /// The body of one of the last session's requests, as troupe rebuilds it. They count from 1.
    #[track_caller]
    pub fn replay(&self, request: usize) -> String {
        let ran = self.troupe(&["replay", "last", "--request", &request.to_string()]);
        ran.out.trim_end().to_owned()
    }

    /// The stored sessions, newest first.
    pub fn sessions(&self) -> Vec<Value> {
        self.json(0, &["sessions"]).as_array().unwrap().clone()
    }

    pub fn last_id(&self) -> String {
        self.sessions()[0]["id"].as_str().unwrap().into()
    }

    /// The ids of the processes that run `nap`.
    pub fn napping(&self) -> Vec<i32> {
        let wanted = format!("{}\0", self.nap.replace(' ', "\0"));
        let processes = fs::read_dir("/proc").unwrap().flatten();
        processes
            .filter(|entry| {
                fs::read(entry.path().join("cmdline")).is_ok_and(|line| line == wanted.as_bytes())
            })
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    pub fn wait_for_nap(&self) {
        until(|| !self.napping().is_empty());
    }

    /// Ends every `nap`.
    pub fn wake(&self) {
        for pid in self.napping() {
            // SAFETY: it only sends a signal, to this test's own command.
            unsafe { libc::kill(pid, libc::SIGKILL) };
        }
    }
}

/// A safetensors file of `f32` tensors.
#[cfg(feature = "local-model")]
pub fn safetensors(tensors: &[(String, Vec<usize>, Vec<f32>)]) -> Vec<u8> {
    let mut header = json!({});
    let mut data: Vec<u8> = Vec::new();
    for (name, shape, values) in tensors {
        let offsets = [data.len(), data.len() + 4 * values.len()];
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": offsets});
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut file = (header.len() as u64).to_le_bytes().to_vec();
    file.extend(header);
    file.extend(data);
    file
}
