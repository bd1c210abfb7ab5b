//! Teams whose tasks and checks go to workers, through a real Temporal server.

mod faults;
mod files;
mod rights;
mod together;

use super::{does, each_does, statuses, team, verdict};
use crate::support::*;
use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const REMOTE: &[&str] = &["team", "run", "../team.toml", "--remote"];
const WORKER_KEY: &str = "sk-worker-77aa01be93c4d2f8";

/// Ports that nothing listens on. They lie below those that the system hands out, which other tests take.
fn free_ports<const N: usize>() -> [u16; N] {
    static TAKEN: parking_lot::Mutex<Vec<u16>> = parking_lot::Mutex::new(Vec::new());
    let mut taken = TAKEN.lock();
    [(); N].map(|()| {
        let is_free =
            |port: &u16| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find(is_free);
        taken.extend(port);
        port.unwrap()
    })
}

fn start_quietly(command: &mut Command) -> Running {
    let started = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    Running(started.expect("scripts/test installs the servers"))
}

/// A stage with a Temporal server and a store of its own.
struct Site {
    stage: Stage,
    port: u16,
    temporal: Option<Running>,
    store: PathBuf,
    /// The `[workers]` settings that both sides have.
    shared: String,
}

impl Site {
    fn new() -> Self {
        let mut stage = Stage::new();
        let store = stage.root.path().join("store");
        let temporary = stage.root.path().join("tmp");
        for folder in [&store, &temporary] {
            fs::create_dir(folder).unwrap();
        }
        stage
            .env
            .push(("TMPDIR".into(), temporary.display().to_string()));
        let [port] = free_ports();
        let mut site = Self {
            stage,
            port,
            temporal: None,
            shared: String::new(),
            store,
        };
        site.use_store(&site.store.display().to_string());
        site.start_temporal();
        site
    }

    fn use_store(&mut self, store: &str) {
        self.shared = format!(
            "workers.temporal = '127.0.0.1:{}'\nworkers.store = '{store}'\nworkers.heartbeat_timeout_s = 3\n",
            self.port
        );
        self.configure("");
    }

    /// Replaces the coordinator's further settings.
    fn configure(&self, settings: &str) {
        self.stage.configure(&format!("{}{settings}", self.shared));
    }

    fn start_temporal(&mut self) {
        let port = self.port.to_string();
        let mut command = self.stage.program("temporal");
        command
            .args([
                "server",
                "start-dev",
                "--headless",
                "--ip",
                "127.0.0.1",
                "--port",
                &port,
            ])
            .args(["--db-filename", "../temporal.db"])
            .env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        self.temporal = Some(start_quietly(&mut command));
        until(|| TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        until(|| {
            self.ask_temporal(&["operator", "namespace", "describe", "-n", "default"])
                .is_some()
        });
    }

    /// What Temporal's own command prints, if it succeeds.
    fn ask_temporal(&self, arguments: &[&str]) -> Option<String> {
        let address = format!("127.0.0.1:{}", self.port);
        let mut command = self.stage.program("temporal");
        let output = command
            .args(arguments)
            .args(["--address", &address])
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        output.status.success().then_some(text)
    }

    /// Starts an S3 server, and has both sides use it.
    fn use_s3(&mut self) -> Running {
        let names = [
            "master.port",
            "master.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
            "s3.port.grpc",
            "s3.port",
        ];
        let ports = free_ports::<8>();
        let endpoint = format!("http://127.0.0.1:{}", ports[7]);
        let variables = [
            ("AWS_ACCESS_KEY_ID", "troupe"),
            ("AWS_SECRET_ACCESS_KEY", "s3-secret"),
            ("AWS_ENDPOINT", &endpoint),
            ("AWS_ALLOW_HTTP", "true"),
        ];
        self.stage
            .env
            .extend(variables.map(|(name, value)| (name.into(), value.into())));
        let mut command = self.stage.program("weed");
        command
            .current_dir(&self.store)
            .args([
                "server",
                "-dir=.",
                "-ip=127.0.0.1",
                "-s3",
                "-s3.port.iceberg=0",
            ])
            .args([
                "-master.telemetry=false",
                "-master.raftHashicorp",
                "-master.volumeSizeLimitMB=64",
            ])
            .args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"])
            .args(
                names
                    .iter()
                    .zip(ports)
                    .map(|(name, port)| format!("-{name}={port}")),
            );
        let server = start_quietly(&mut command);
        let put = "curl -sf --aws-sigv4 aws:amz:us-east-1:s3 -u troupe:s3-secret -X PUT -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
        self.stage.shell(&format!(
            "for _ in $(seq 300); do {put} {endpoint}/bucket || true; {put} -d x {endpoint}/bucket/ready && exit; sleep 0.2; done; false"
        ));
        self.use_store("s3://bucket/teams");
        server
    }

    fn worker_command(&self, name: &str, settings: &str, flags: &[&str]) -> Command {
        let home = self.stage.root.path().join(name);
        fs::create_dir_all(&home).unwrap();
        let settings = format!("{}workers.name = '{name}'\n{settings}", self.shared);
        fs::write(home.join("config.toml"), settings).unwrap();
        let mut command = self.stage.command(&[&["worker"], flags].concat());
        command
            .current_dir(&self.stage.user)
            .env("TROUPE_HOME", &home)
            .env("TROUPE_API_KEY", WORKER_KEY)
            .stderr(File::create(home.join("said")).unwrap());
        command
    }

    /// Starts a worker with a home and a key of its own, and waits until it takes jobs.
    fn worker_with(&self, name: &str, settings: &str, flags: &[&str]) -> Running {
        let mut worker = Running(self.worker_command(name, settings, flags).spawn().unwrap());
        until(|| {
            assert!(
                worker.0.try_wait().unwrap().is_none(),
                "{}",
                self.said_by(name)
            );
            self.said_by(name).contains("takes jobs")
        });
        worker
    }

    fn worker(&self, name: &str) -> Running {
        self.worker_with(name, "", &[])
    }

    fn said_by(&self, worker: &str) -> String {
        self.stage.get(format!("../{worker}/said")).unwrap()
    }

    /// The files in the store.
    fn stored(&self) -> Vec<PathBuf> {
        fn files_below(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries
                    .flatten()
                    .flat_map(|entry| files_below(&entry.path()))
                    .collect(),
                Err(_) => vec![path.into()],
            }
        }
        files_below(&self.store)
    }

    fn stored_text(&self) -> String {
        self.stored()
            .iter()
            .filter_map(|file| self.stage.get(file))
            .collect()
    }

    /// Waits until the team's log has a notice with this text.
    fn wait_for_notice(&self, text: &str) {
        until(|| !self.stage.sessions().is_empty());
        until(|| self.stage.troupe(&["log", "last"]).out.contains(text));
    }
}

/// The replies of a member that writes, naps, writes again and answers.
fn around_a_nap(stage: &Stage) {
    stage.model.script([
        call([sh("echo one >>f")]),
        call([sh(&stage.nap)]),
        call([sh("echo two >>f")]),
        say("ok"),
    ]);
    team(stage, "", "coding", &[("a", "")]);
}

/// That member's work has landed, and no step was taken or paid for twice.
#[track_caller]
fn assert_done_once(stage: &Stage) {
    assert_eq!(stage.get("f").unwrap(), "one\ntwo\n");
    assert_eq!(stage.model.requests().len(), 4);
    stage.model.assert_all_valid();
}

/// Starts that member's team, and waits until it naps.
fn start_until_the_nap(stage: &Stage) -> Running {
    around_a_nap(stage);
    let process = stage.start(REMOTE);
    stage.wait_for_nap();
    process
}

#[track_caller]
fn cancel_in_the_nap(stage: &Stage) {
    let mut process = start_until_the_nap(stage);
    stage.troupe(&["cancel", "last"]);
    assert_eq!(process.code(), Some(130));
}
