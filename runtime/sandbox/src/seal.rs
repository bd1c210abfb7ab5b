//! Confines a process that only computes: it has its three streams and its memory, and nothing else.

use rustix::process::{self, Resource, Rlimit, Signal};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};
use std::{collections::BTreeMap, io};

const HARMLESS: &[i64] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_gettimeofday,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
];

/// Confines this process for good, and has it end with its parent. It must have one thread.
pub fn seal(memory_bytes: u64) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    for (resource, most) in [(Resource::Data, memory_bytes), (Resource::Core, 0)] {
        let allowed = process::getrlimit(resource).maximum;
        let most = Some(most.min(allowed.unwrap_or(most)));
        let limit = Rlimit {
            current: most,
            maximum: most,
        };
        process::setrlimit(resource, limit)?;
    }
    let filter = filter().map_err(io::Error::other)?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other)
}

fn filter() -> Result<BpfProgram, BackendError> {
    let only_if = |argument, op, value| {
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, op, value)?;
        Ok::<_, BackendError>(vec![SeccompRule::new(vec![condition])?])
    };
    let anonymous = libc::MAP_ANONYMOUS as u64;
    let mut allowed: BTreeMap<_, _> = HARMLESS.iter().map(|call| (*call, Vec::new())).collect();
    // It may have inherited other files.
    allowed.insert(libc::SYS_read, only_if(0, SeccompCmpOp::Eq, 0)?);
    allowed.insert(libc::SYS_write, only_if(0, SeccompCmpOp::Le, 2)?);
    allowed.insert(
        libc::SYS_mmap,
        only_if(3, SeccompCmpOp::MaskedEq(anonymous), anonymous)?,
    );
    SeccompFilter::new(
        allowed,
        SeccompAction::Errno(libc::EPERM as u32),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_thread_opens_no_file_or_socket_and_starts_no_program() {
        let filter = filter().unwrap();
        let sealed = std::thread::spawn(move || {
            seccompiler::apply_filter(&filter).unwrap();
            [
                std::fs::File::open("/dev/null").is_ok(),
                std::net::UdpSocket::bind("127.0.0.1:0").is_ok(),
                std::process::Command::new("true").status().is_ok(),
            ]
        });
        assert_eq!(sealed.join().unwrap(), [false; 3]);
    }
}
