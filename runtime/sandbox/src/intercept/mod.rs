//! Has the kernel hold certain system calls of a command until the helper has answered them.

mod call;
mod files;
mod renames;
mod sockets;

pub use files::FileRules;
pub use sockets::OwnPorts;

use call::{Answer, Call};
use rustix::event::{PollFd, PollFlags, poll};
use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

/// Set in the numbers of x86-64's 32-bit calls, which no list here holds.
const X32_BIT: u32 = 0x4000_0000;
/// Where a filter finds the first argument of a call.
const ARGUMENTS_OFFSET: u32 = 16;

/// What is done for one command.
#[derive(Default)]
pub struct Interception {
    /// An overlay in which the command may rename folders.
    pub overlay: Option<PathBuf>,
    /// What Landlock cannot enforce of files.
    pub files: Option<FileRules>,
    /// With it, TCP reaches only the session's own servers, and any proxy.
    pub ports: Option<Arc<OwnPorts>>,
    /// Where connections to the proxy go.
    pub proxy: Option<OwnedFd>,
}

/// A call that is held: always, or if the argument at a place has any of some bits.
struct Held {
    number: i64,
    only_if: Option<(u32, u32)>,
}

impl Held {
    fn always(number: i64) -> Self {
        Self {
            number,
            only_if: None,
        }
    }
}

impl Interception {
    /// Answers the calls of this thread, and of every process that it starts from now on.
    pub fn install(self) -> io::Result<()> {
        let held = self.held();
        if held.is_empty() {
            return Ok(());
        }
        let (sender, listener) = mpsc::channel();
        // Started first, since a thread that had the filter would wait for itself.
        thread::Builder::new().spawn(move || {
            if let Ok(listener) = listener.recv() {
                self.serve(&listener);
            }
        })?;
        sender
            .send(install_filter(&held)?)
            .map_err(io::Error::other)
    }

    fn held(&self) -> Vec<Held> {
        let mut held = Vec::new();
        if self.overlay.is_some() {
            held.extend(renames::CALLS.iter().copied().map(Held::always));
        }
        if let Some(files) = &self.files {
            held.extend(files.held());
        }
        if self.ports.is_some() {
            held.extend(sockets::CALLS.map(Held::always));
        }
        held
    }

    /// Answers each call, until no process has the filter.
    fn serve(&self, listener: &OwnedFd) {
        loop {
            let mut watched = [PollFd::new(listener, PollFlags::IN)];
            let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
            if polled.is_err() || !watched[0].revents().contains(PollFlags::IN) {
                return;
            }
            if let Some(call) = Call::receive(listener) {
                call.answer(self.judge(&call));
            }
        }
    }

    fn judge(&self, call: &Call<'_>) -> Answer {
        if let Some(ports) = &self.ports
            && sockets::CALLS.contains(&call.number)
        {
            return sockets::judge(call, ports, self.proxy.as_ref()).unwrap_or_else(Answer::from);
        }
        if let Some(files) = &self.files {
            match files.judge(call) {
                Ok(Answer::Continue) => {}
                judged => return judged.unwrap_or_else(Answer::from),
            }
        }
        if let Some(overlay) = &self.overlay
            && renames::CALLS.contains(&call.number)
        {
            // All else, faults included, is left for the kernel to judge.
            match renames::rename_folder(call, overlay) {
                Some(Ok(())) => return Answer::Done,
                Some(Err(errno)) => return Answer::Fail(errno),
                None => {}
            }
        }
        Answer::Continue
    }
}

fn install_filter(held: &[Held]) -> io::Result<OwnedFd> {
    let instruction = |code: u32, k: u32, skipped_if_false: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skipped_if_false,
        k,
    };
    let load = |offset| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let give = |action| instruction(libc::BPF_RET, action, 0);
    let if_any = |bits| instruction(libc::BPF_JMP | libc::BPF_JSET, bits, 1);
    let hold = give(libc::SECCOMP_RET_USER_NOTIF);
    let allow = give(libc::SECCOMP_RET_ALLOW);
    let mut program = vec![
        load(0),
        if_any(X32_BIT),
        give(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    for call in held {
        let body = match call.only_if {
            Some((place, bits)) => vec![
                load(ARGUMENTS_OFFSET + 8 * place),
                if_any(bits),
                hold,
                allow,
            ],
            None => vec![hold],
        };
        program.push(instruction(
            libc::BPF_JMP | libc::BPF_JEQ,
            call.number as u32,
            body.len() as u8,
        ));
        program.extend(body);
    }
    program.push(allow);
    let header = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    // Without the second, a signal would make a held call fail as interrupted, which no program expects of `mkdir`.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    for flags in [flags, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER] {
        // SAFETY: the program outlives the call, which copies it.
        let listener = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const header,
            )
        };
        if listener >= 0 {
            // SAFETY: the call gave a new descriptor, which nothing else owns.
            return Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) });
        }
    }
    Err(io::Error::last_os_error())
}
