//! A scratch project, home and scripted model around the real binary.

mod model;
mod terminal;

pub use model::*;
pub use serde_json::{Value, json};
pub use terminal::Terminal;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub const KEY: &str = "sk-test-5c1d7e90aa34bb56";
pub const BACKENDS: [&str; 2] = ["bubblewrap", "landlock"];

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "waited in vain");
        std::thread::sleep(Duration::from_millis(15));
    }
}

#[track_caller]
pub fn has(text: impl AsRef<str>, part: &str) {
    assert!(
        text.as_ref().contains(part),
        "{part:?} is not in:\n{}",
        text.as_ref()
    );
}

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

pub struct Ran {
    pub out: String,
    pub err: String,
}

/// Killed when dropped.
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

    pub fn code(&mut self) -> Option<i32> {
        until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

pub struct Stage {
    pub root: tempfile::TempDir,
    pub work: PathBuf,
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
        let (root, model) = (tempfile::tempdir_in("/var/tmp").unwrap(), Server::start());
        let [work, home, user] = ["项目 1", "troupe", "user"].map(|name| root.path().join(name));
        [&work, &home, &user]
            .iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        let real_home = PathBuf::from(std::env::var("HOME").unwrap());
        let inherited = [
            "PATH",
            "HF_",
            "SSL_",
            "RUSTUP_",
            "CARGO_HOME",
            "PYENV_",
            "XDG_CACHE_HOME",
        ];
        let mut env: Vec<(String, String)> = [
            ("RUSTUP_HOME", ".rustup"),
            ("XDG_CACHE_HOME", ".cache"),
            ("PYENV_ROOT", ".pyenv"),
        ]
        .map(|(name, folder)| (name.into(), real_home.join(folder).display().to_string()))
        .into();
        env.extend(
            std::env::vars()
                .filter(|(name, _)| inherited.iter().any(|start| name.starts_with(start))),
        );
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

    pub fn on(backend: &str) -> Self {
        let stage = Self::new();
        stage.configure(&format!("sandbox.backend = '{backend}'"));
        stage
    }

    pub fn configure(&self, settings: &str) {
        fs::write(self.home.join("config.toml"), settings).unwrap();
    }

    pub fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.work.join(name);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(path, content))
            .unwrap();
    }

    pub fn get(&self, name: impl AsRef<Path>) -> Option<String> {
        fs::read(self.work.join(name))
            .ok()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.work)
            .env_clear()
            .envs(self.env.clone())
            .stdin(Stdio::null());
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

    pub fn commit(&self) {
        let config = "[user]\nname = t\nemail = t@example.org\n[core]\nquotePath = false\n[maintenance]\nauto = false\n";
        fs::write(self.user.join(".gitconfig"), config).unwrap();
        self.shell("git init -q -b main; git add -A; git commit -q --allow-empty -m start");
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let launcher = self.launcher.iter().map(String::as_str);
        let words: Vec<&str> = launcher.chain([env!("CARGO_BIN_EXE_troupe")]).collect();
        let mut command = self.program(words[0]);
        command.args(&words[1..]).args(arguments);
        command
    }

    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(
            output.status.code(),
            Some(code),
            "{arguments:?}\n{out}\n{err}"
        );
        lacks(&err, "panicked at");
        self.model.assert_all_valid();
        Ran { out, err }
    }

    #[track_caller]
    pub fn troupe(&self, arguments: &[&str]) -> Ran {
        self.exits(0, arguments)
    }

    #[track_caller]
    pub fn json(&self, code: i32, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.exits(code, &[arguments, &["--json"]].concat()).out).unwrap()
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running(
            self.command(arguments)
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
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
        let events: Vec<Value> = self
            .troupe(&["log", session, "--json"])
            .out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert!(
            events
                .iter()
                .enumerate()
                .all(|(n, event)| event["seq"] == n)
        );
        events
            .into_iter()
            .filter(|event| event["type"] == kind)
            .map(|event| event["data"].clone())
            .collect()
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.events_of("last", kind)
    }

    pub fn last_id(&self) -> String {
        self.json(0, &["sessions"])[0]["id"]
            .as_str()
            .unwrap()
            .into()
    }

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
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, shape, values) in tensors {
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": [data.len(), data.len() + 4 * values.len()]});
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    let header = format!(
        "{:<1$}",
        header.to_string(),
        header.to_string().len().next_multiple_of(8)
    );
    [
        &(header.len() as u64).to_le_bytes(),
        header.as_bytes(),
        &data,
    ]
    .concat()
}
