//! The helper process: it starts commands for troupe, and ends them all when troupe is gone.
//!
//! Its standard input is a socket on which each command arrives as four descriptors: a socket to troupe,
//! and the command's standard streams. A fifth takes its connections to the proxy.

use crate::{
    Exit, SandboxError,
    confine::{Confinement, Limits},
    intercept::{Interception, OwnPorts},
    mount, network, open_files,
    processes::{children_of, descendants, processes_of, signal},
    quota::{self, Exceeded, Quota},
    runner::receive_descriptors,
};
use parking_lot::{Condvar, Mutex};
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    ffi::OsString,
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

/// The first argument that makes this program a helper.
pub const ARGUMENT: &str = "__sandbox-helper";
/// Between asking a command to end and ending it.
const GRACE: Duration = Duration::from_secs(2);

/// A command, as troupe sends it to the helper. A helper of another version refuses a limit that it does not know.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandSpec {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub limits: Option<Limits>,
    /// `cwd` is an overlay in which the command may write.
    pub in_overlay: bool,
    /// The soft limit on open files, if it is not to be the helper's.
    pub open_files: Option<u64>,
    pub quota: Option<Quota>,
}

/// This program, as it was at its start: a long-running troupe outlives its own upgrade.
static PROGRAM: OnceLock<io::Result<PathBuf>> = OnceLock::new();

/// The file to run for work that needs a process of its own.
///
/// A program that never looked for the helper's argument would do its usual work again, and start another.
pub fn own_program() -> Result<&'static Path, SandboxError> {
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

/// Serves as a sandbox helper, and never returns, if this process was started as one. Call it first in `main`.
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

/// The socket to troupe of each command that is running.
#[derive(Default)]
struct Running {
    sockets: Mutex<HashMap<Pid, UnixStream>>,
    started: Condvar,
    ports: Arc<OwnPorts>,
    /// Set by the first command that has one.
    quota: OnceLock<Quota>,
    /// The commands that are being killed for it.
    exceeded: Mutex<HashMap<Pid, Exceeded>>,
}

/// Starts each command that arrives, until troupe hangs up.
fn serve() -> io::Result<()> {
    let arguments: Vec<OsString> = std::env::args_os().skip(2).collect();
    if let [workspace, mount] = &arguments[..] {
        mount::enter(workspace.as_ref(), &mount.to_string_lossy())?;
    }
    process::set_child_subreaper(Some(process::getpid()))?;
    let stdin = io::stdin();
    let running = Arc::new(Running::default());
    let control = stdin.as_fd();
    // When memory runs out all the same, the kernel is to end a command, and not troupe or the person's editor.
    std::fs::write("/proc/self/oom_score_adj", "500").ok();
    // A holder's files are reached through /proc. The first process of a sandbox is to be out of its commands' reach.
    if process::getpid().is_init() {
        process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    }
    rustix::io::write(control, &std::process::id().to_le_bytes())?;
    thread::Builder::new().spawn({
        let running = running.clone();
        move || reap(&running)
    })?;
    thread::Builder::new().spawn({
        let running = running.clone();
        move || enforce_quota(&running)
    })?;
    while let Ok(mut fds) = receive_descriptors(control) {
        let proxy = fds.split_off(fds.len().min(4)).pop();
        if let Ok([socket, stdin, stdout, stderr]) = <[OwnedFd; 4]>::try_from(fds) {
            let running = running.clone();
            let socket = Arc::new(UnixStream::from(socket));
            let own = socket.clone();
            let work = move || supervise(&own, [stdin, stdout, stderr], proxy, &running);
            if let Err(error) = thread::Builder::new().spawn(work) {
                report(&socket, &Exit::NotStarted(error.to_string()));
            }
        }
    }
    Ok(())
}

fn report(mut socket: &UnixStream, exit: &Exit) {
    let mut json = serde_json::to_vec(exit).unwrap_or_default();
    json.push(b'\n');
    socket.write_all(&json).ok();
}

/// Starts one command, and ends it when troupe asks.
fn supervise(
    socket: &UnixStream,
    streams: [OwnedFd; 3],
    proxy: Option<OwnedFd>,
    running: &Running,
) {
    let mut reader = BufReader::new(socket);
    let pid = match start(&mut reader, streams, proxy, running) {
        Ok(pid) => pid,
        Err(error) => return report(socket, &Exit::NotStarted(error.to_string())),
    };
    // Troupe sends a byte to end the command. Hanging up ends it only if it is still running.
    let asked = reader.read(&mut [0]).is_ok_and(|bytes| bytes > 0);
    if asked || running.sockets.lock().contains_key(&pid) {
        end_command(pid);
    }
}

fn start(
    reader: &mut BufReader<&UnixStream>,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    proxy: Option<OwnedFd>,
    running: &Running,
) -> io::Result<Pid> {
    let mut json = String::new();
    reader.read_line(&mut json)?;
    let CommandSpec {
        argv,
        env,
        cwd,
        limits,
        in_overlay,
        open_files,
        quota,
    } = serde_json::from_str(&json)?;
    let threads = quota.map(|quota| running.quota.get_or_init(|| quota).thread_limit());
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut confinement = limits.as_ref().map(Confinement::prepare).transpose()?;
    let overlay = in_overlay.then(|| PathBuf::from(&cwd));
    intercept(limits, overlay, proxy, running)?;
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
        if open_files.is_some() {
            open_files::set(open_files)?;
        }
        if let Some(threads) = threads {
            quota::set_thread_limit(threads)?;
        }
        confinement.as_mut().map_or(Ok(()), Confinement::apply)
    };
    // SAFETY: the closure only makes system calls, on data prepared before the fork.
    unsafe { command.pre_exec(in_child) };
    let socket = reader.get_ref().try_clone()?;
    let mut sockets = running.sockets.lock();
    let child = command
        .spawn()
        .map_err(|error| io::Error::other(format!("{}: {error}", program.display())))?;
    let pid = Pid::from_child(&child);
    sockets.insert(pid, socket);
    running.started.notify_all();
    Ok(pid)
}

/// Arranges, for what this thread starts, all that the kernel cannot enforce alone.
fn intercept(
    limits: Option<Limits>,
    overlay: Option<PathBuf>,
    proxy: Option<OwnedFd>,
    running: &Running,
) -> io::Result<()> {
    let mut interception = Interception {
        overlay,
        ..Interception::default()
    };
    let Some(Limits {
        files: Some(files),
        internet_sockets,
        ..
    }) = limits
    else {
        // Where the kernel cannot tell of renames, the command still runs, and `mv` still works.
        let listening = proxy.map_or(Ok(()), network::listen);
        interception.install().ok();
        return listening;
    };
    interception.files = Some(files.rules);
    if !internet_sockets {
        interception.ports = Some(running.ports.clone());
        if let Some(proxy) = &proxy {
            let ports = running.ports.clone();
            network::offer_own_servers(proxy, move |port| ports.find(port).into_iter().collect())?;
        }
        interception.proxy = proxy;
    }
    interception.install().map_err(|error| {
        io::Error::other(format!(
            "Landlock needs seccomp's notifications, which fail here ({error}); install bubblewrap"
        ))
    })
}

/// Collects every child, and the orphans that commands leave.
fn reap(running: &Running) {
    loop {
        // Looks without collecting, since a child that fails to start is collected by its own `spawn`.
        let options = process::WaitIdOptions::EXITED | process::WaitIdOptions::NOWAIT;
        let seen = process::waitid(process::WaitId::All, options);
        let mut sockets = running.sockets.lock();
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let exit = match (running.exceeded.lock().remove(&pid), status.exit_status()) {
                (Some(limit), _) => Exit::Exceeded(limit),
                (None, Some(code)) => Exit::Code(code),
                (None, None) => Exit::Signal(status.terminating_signal().unwrap_or(0)),
            };
            if let Some(socket) = sockets.remove(&pid) {
                report(&socket, &exit);
            }
        }
        if matches!(seen, Err(rustix::io::Errno::CHILD)) && sockets.is_empty() {
            running.started.wait(&mut sockets);
        }
    }
}

/// Kills the command that uses most whenever all of them together use too much. It sleeps while there is none.
fn enforce_quota(running: &Running) {
    let quota = running.quota.wait();
    loop {
        thread::sleep(quota::INTERVAL);
        let mut sockets = running.sockets.lock();
        if sockets.is_empty() && children_of(process::getpid().as_raw_pid()).is_empty() {
            running.started.wait(&mut sockets);
            continue;
        }
        drop(sockets);
        let Some((session, limit)) = quota.offender() else {
            continue;
        };
        if let Some(leader) = Pid::from_raw(session)
            && running.sockets.lock().contains_key(&leader)
        {
            running.exceeded.lock().insert(leader, limit);
        }
        quota::kill_command(session);
    }
}

/// Asks a command and all that it started to end, and kills what is left after [`GRACE`].
fn end_command(leader: Pid) {
    let leader = leader.as_raw_pid();
    let mut living = processes_of(leader, &[]);
    signal(&living, Signal::TERM);
    let asked = Instant::now();
    loop {
        living = processes_of(leader, &living);
        if living.is_empty() || asked.elapsed() > 3 * GRACE {
            return;
        }
        if asked.elapsed() > GRACE {
            signal(&living, Signal::KILL);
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
