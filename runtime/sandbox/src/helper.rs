//! The helper process: it starts commands for troupe, and ends them all when troupe is gone.
//!
//! Its standard input is a socket on which each command arrives as four descriptors: a line to troupe,
//! and the command's standard streams.

use crate::{
    Exit, SandboxError,
    confine::{Confinement, Limits},
};
use parking_lot::{Condvar, Mutex};
use rustix::{
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg},
    process::{self, Pid, Signal, WaitOptions},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    ffi::OsString,
    io::{self, BufRead, BufReader, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

pub const ARGUMENT: &str = "__sandbox-helper";
/// Between asking a command to end and ending it.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub limits: Option<Limits>,
}

/// This program, as it was at its start: a long-running troupe outlives its own upgrade.
static PROGRAM: OnceLock<io::Result<PathBuf>> = OnceLock::new();

/// A program that never looked for the helper's argument would do its usual work again, and start another.
pub(crate) fn own_program() -> Result<&'static Path, SandboxError> {
    match PROGRAM.get() {
        Some(Ok(program)) => Ok(program),
        Some(Err(error)) => Err(SandboxError::Launch(format!(
            "this program cannot find its own file: {error}"
        ))),
        None => Err(SandboxError::Launch(
            "this program must call `run_helper_if_asked` first in `main`".into(),
        )),
    }
}

/// Call this first in `main`. In a helper it never returns.
pub fn run_helper_if_asked() {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == ARGUMENT)
    {
        let served = serve();
        end_descendants();
        if let Err(error) = &served {
            eprintln!("{error}");
        }
        std::process::exit(served.is_err().into());
    }
    PROGRAM.get_or_init(std::env::current_exe);
}

/// The line to troupe of each command that is running.
#[derive(Default)]
struct Running {
    lines: Mutex<HashMap<Pid, UnixStream>>,
    started: Condvar,
}

fn serve() -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let (stdin, running) = (io::stdin(), Arc::new(Running::default()));
    let control = std::os::fd::AsFd::as_fd(&stdin);
    // A holder's files are reached through /proc. The first process of a sandbox is to be out of its commands' reach.
    if process::getpid().is_init() {
        process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    }
    rustix::io::write(control, &std::process::id().to_le_bytes())?;
    thread::Builder::new().spawn({
        let running = running.clone();
        move || reap(&running)
    })?;
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(
                control,
                &mut [IoSliceMut::new(&mut [0])],
                &mut ancillary,
                RecvFlags::CMSG_CLOEXEC,
            )
        });
        if !received.is_ok_and(|message| message.bytes > 0) {
            return Ok(());
        }
        let rights = ancillary.drain().filter_map(|message| {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                Some(fds)
            } else {
                None
            }
        });
        if let Ok([line, stdin, stdout, stderr]) =
            <[OwnedFd; 4]>::try_from(rights.flatten().collect::<Vec<_>>())
        {
            let running = running.clone();
            thread::Builder::new().spawn(move || {
                attend(&UnixStream::from(line), [stdin, stdout, stderr], &running)
            })?;
        }
    }
}

fn report(mut line: &UnixStream, exit: &Exit) {
    line.write_all(&[serde_json::to_vec(exit).unwrap_or_default(), b"\n".to_vec()].concat())
        .ok();
}

fn attend(line: &UnixStream, streams: [OwnedFd; 3], running: &Running) {
    let mut reader = BufReader::new(line);
    let pid = match start(&mut reader, streams, running) {
        Ok(pid) => pid,
        Err(error) => return report(line, &Exit::NotStarted(error.to_string())),
    };
    // Troupe sends a byte to end the command. Hanging up ends it only if it is still running.
    let asked = reader.read(&mut [0]).is_ok_and(|bytes| bytes > 0);
    if asked || running.lines.lock().contains_key(&pid) {
        end_command(pid);
    }
}

fn start(
    reader: &mut BufReader<&UnixStream>,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    running: &Running,
) -> io::Result<Pid> {
    let mut json = String::new();
    reader.read_line(&mut json)?;
    let Spec {
        argv,
        env,
        cwd,
        limits,
    } = serde_json::from_str(&json)?;
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut confinement = limits.as_ref().map(Confinement::prepare).transpose()?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(env)
        .current_dir(cwd)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    let in_child = move || {
        // A session of its own: no terminal to prompt on, and a group that can be ended.
        process::setsid()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        confinement.as_mut().map_or(Ok(()), Confinement::apply)
    };
    // SAFETY: the closure only makes system calls, on data prepared before the fork.
    unsafe { command.pre_exec(in_child) };
    let (line, mut lines) = (reader.get_ref().try_clone()?, running.lines.lock());
    let child = command
        .spawn()
        .map_err(|error| io::Error::other(format!("{}: {error}", program.display())))?;
    let pid = Pid::from_child(&child);
    lines.insert(pid, line);
    running.started.notify_one();
    Ok(pid)
}

/// Collects every child, and the orphans that commands leave.
fn reap(running: &Running) {
    loop {
        // Looks without collecting, since a child that fails to start is collected by its own `spawn`.
        let options = process::WaitIdOptions::EXITED | process::WaitIdOptions::NOWAIT;
        let seen = process::waitid(process::WaitId::All, options);
        let mut lines = running.lines.lock();
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let exit = status.exit_status().map_or_else(
                || Exit::Signal(status.terminating_signal().unwrap_or(0)),
                Exit::Code,
            );
            lines
                .remove(&pid)
                .iter()
                .for_each(|line| report(line, &exit));
        }
        if matches!(seen, Err(rustix::io::Errno::CHILD)) && lines.is_empty() {
            running.started.wait(&mut lines);
        }
    }
}

/// Every living process below this one, with its parent and its session.
fn descendants() -> Vec<[i32; 3]> {
    let describe = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat =
            String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').take(4).collect();
        Some([
            pid,
            fields.get(1)?.parse().ok()?,
            fields.get(3)?.parse().ok()?,
        ])
        .filter(|_| fields[0] != "Z")
    };
    let all: Vec<[i32; 3]> = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(describe)
        .collect();
    below(
        &all,
        all.iter()
            .filter(|[_, parent, _]| *parent as u32 == std::process::id())
            .copied()
            .collect(),
    )
}

fn below(all: &[[i32; 3]], mut found: Vec<[i32; 3]>) -> Vec<[i32; 3]> {
    let mut next = 0;
    while let Some(&[pid, ..]) = found.get(next) {
        found.extend(
            all.iter()
                .filter(|process| process[1] == pid && !found.contains(process))
                .collect::<Vec<_>>(),
        );
        next += 1;
    }
    found
}

fn signal(processes: &[[i32; 3]], signal: Signal) {
    processes
        .iter()
        .filter_map(|[pid, ..]| Pid::from_raw(*pid))
        .for_each(|pid| _ = process::kill_process(pid, signal));
}

fn end_command(leader: Pid) {
    let mut known: Vec<[i32; 3]> = Vec::new();
    let mut living = || {
        let all = descendants();
        let ours = |[pid, _, session]: &&[i32; 3]| {
            *session == leader.as_raw_nonzero().get() || known.iter().any(|k| k[0] == *pid)
        };
        known = below(&all, all.iter().filter(ours).copied().collect());
        known.clone()
    };
    signal(&living(), Signal::TERM);
    let asked = Instant::now();
    while let left @ [_, ..] = &living()[..] {
        if asked.elapsed() > 3 * GRACE {
            break;
        } else if asked.elapsed() > GRACE {
            signal(left, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn end_descendants() {
    // The kernel ends a namespace with its first process, and most helpers have no children left.
    let childless = || {
        process::waitid(
            process::WaitId::All,
            process::WaitIdOptions::EXITED | process::WaitIdOptions::NOHANG,
        )
        .is_err()
    };
    for _ in 0..200 {
        if process::getpid().is_init() || childless() {
            return;
        }
        signal(&descendants(), Signal::KILL);
        thread::sleep(Duration::from_millis(2));
    }
}
