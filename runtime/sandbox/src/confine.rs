//! Landlock and seccomp for one command, applied between fork and exec.

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

/// Before this version a command could truncate any file.
pub const OLDEST_ABI: i64 = 3;
const UNIX_SOCKET_ABI: i64 = 9;
const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// Landlock alone guards the files: no mounts stand behind it.
    pub files: Option<FileLimits>,
    /// Where a command may write, and reach Unix sockets.
    pub writable: Vec<OsString>,
    pub internet_sockets: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileLimits {
    pub hidden: Vec<OsString>,
    pub readable: Vec<OsString>,
    /// Landlock does not cover modes and times, so a command that claims only to read is denied them everywhere.
    pub frozen: bool,
}

/// 0 when the kernel has no Landlock.
pub fn landlock_abi() -> i64 {
    // SAFETY: with no attributes and the version flag, the call only returns a number.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) }.max(0)
}

/// Made before the fork, so that the child only makes system calls.
pub struct Confinement {
    ruleset: Option<RulesetCreated>,
    filter: BpfProgram,
}

impl Confinement {
    pub fn prepare(limits: &Limits) -> io::Result<Self> {
        let guards_sockets = landlock_abi() >= UNIX_SOCKET_ABI;
        let ruleset = (limits.files.is_some() || guards_sockets)
            .then(|| ruleset(limits))
            .transpose()
            .map_err(io::Error::other)?;
        Ok(Self {
            ruleset,
            filter: filter(limits, guards_sockets).map_err(io::Error::other)?,
        })
    }

    pub fn apply(&mut self) -> io::Result<()> {
        // Root could otherwise read other processes' environments. With no new privileges, exec gives none back.
        let none = rustix::thread::CapabilitySet::empty();
        rustix::thread::set_no_new_privs(true)?;
        rustix::thread::set_capabilities(
            None,
            rustix::thread::CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )?;
        let enforced = |ruleset: RulesetCreated| {
            ruleset
                .restrict_self()
                .is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced)
        };
        if !self.ruleset.take().is_none_or(enforced)
            || seccompiler::apply_filter(&self.filter).is_err()
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(())
    }
}

fn ruleset(limits: &Limits) -> Result<RulesetCreated, landlock::RulesetError> {
    let Some(files) = &limits.files else {
        // A read-only mount does not stop a connection to a socket on it. Moving files is denied unless granted.
        let handled = AccessFs::ResolveUnix | AccessFs::Refer;
        let ruleset = Ruleset::default()
            .handle_access(handled)?
            .scope(Scope::AbstractUnixSocket)?
            .create()?;
        return ruleset.add_rules(path_beneath_rules(&limits.writable, handled));
    };
    let (all, read) = (AccessFs::from_all(ABI::V9), AccessFs::from_read(ABI::V9));
    let hidden: Vec<&Path> = files.hidden.iter().map(Path::new).collect();
    let writable = limits
        .writable
        .iter()
        .flat_map(|folder| around(Path::new(folder), &hidden));
    let device: BitFlags<AccessFs> = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
    (Ruleset::default()
        .handle_access(all)?
        .scope(Scope::from_all(ABI::V9))?
        .create()?)
    .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
    .add_rules(path_beneath_rules(around(Path::new("/"), &hidden), read))?
    .add_rules(path_beneath_rules(
        files
            .readable
            .iter()
            .flat_map(|folder| around(Path::new(folder), &hidden)),
        read,
    ))?
    .add_rules(path_beneath_rules(DEVICES, device))?
    .add_rules(path_beneath_rules(writable, all))
}

/// Rules only grant, so a folder with something hidden in it is granted piece by piece.
fn around(folder: &Path, hidden: &[&Path]) -> Vec<PathBuf> {
    if !hidden.iter().any(|path| path.starts_with(folder)) {
        return vec![folder.to_owned()];
    }
    let entries = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|_| !hidden.contains(&folder));
    // A link's target is judged where it really is.
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .flat_map(|entry| around(&entry.path(), hidden))
        .collect()
}

fn filter(limits: &Limits, guards_sockets: bool) -> Result<BpfProgram, seccompiler::BackendError> {
    let argument =
        |n, op, value: i32| SeccompCondition::new(n, SeccompCmpArgLen::Dword, op, value as u64);
    let mut families = if guards_sockets {
        vec![libc::AF_UNIX]
    } else {
        Vec::new()
    };
    if limits.internet_sockets {
        families.extend([libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]);
    }
    let others: Vec<_> = families
        .into_iter()
        .map(|family| argument(0, SeccompCmpOp::Ne, family))
        .collect::<Result<_, _>>()?;
    let mut denied = BTreeMap::from([(
        libc::SYS_socket,
        if others.is_empty() {
            Vec::new()
        } else {
            vec![SeccompRule::new(others)?]
        },
    )]);
    if !guards_sockets {
        // One end of a datagram pair can send to any path.
        denied.insert(
            libc::SYS_socketpair,
            vec![SeccompRule::new(vec![argument(
                1,
                SeccompCmpOp::MaskedEq(0xf),
                libc::SOCK_DGRAM,
            )?])?],
        );
    }
    let mut whole = vec![
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
    ];
    if limits.files.as_ref().is_some_and(|files| files.frozen) {
        const FCHMODAT2: i64 = 452;
        whole.extend([
            libc::SYS_fchmod,
            libc::SYS_fchmodat,
            FCHMODAT2,
            libc::SYS_fchown,
            libc::SYS_fchownat,
            libc::SYS_utimensat,
        ]);
        whole.extend([
            libc::SYS_setxattr,
            libc::SYS_lsetxattr,
            libc::SYS_fsetxattr,
            libc::SYS_removexattr,
        ]);
        #[cfg(target_arch = "x86_64")]
        whole.extend([
            libc::SYS_chmod,
            libc::SYS_chown,
            libc::SYS_lchown,
            libc::SYS_utime,
            libc::SYS_utimes,
            libc::SYS_futimesat,
        ]);
    }
    denied.extend(whole.into_iter().map(|call| (call, Vec::new())));
    SeccompFilter::new(
        denied,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}
