//! Landlock and seccomp for one command, applied between fork and exec.

use crate::intercept::FileRules;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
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
// These calls have the same numbers on every architecture.
pub const FCHMODAT2: i64 = 452;
pub const SETXATTRAT: i64 = 463;
pub const REMOVEXATTRAT: i64 = 466;
const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

/// What one command is confined to. It is sent to the helper with the command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Landlock alone guards the files: no mounts stand behind it.
    pub files: Option<FileLimits>,
    /// Where a command may write, and reach Unix sockets.
    pub writable: Vec<OsString>,
    /// It may use the network that it is in. Otherwise it has TCP sockets alone, which the helper connects.
    pub internet_sockets: bool,
}

/// What a command may read, where only Landlock enforces it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileLimits {
    pub hidden: Vec<OsString>,
    /// The hidden folders whose names are hidden too.
    pub private: Vec<OsString>,
    pub readable: Vec<OsString>,
    pub rules: FileRules,
    /// Landlock does not cover modes and times, so a command that claims only to read is denied them everywhere.
    pub frozen: bool,
}

/// The version of the kernel's Landlock, or 0 when it has none.
pub fn landlock_abi() -> i64 {
    // SAFETY: with no attributes and the version flag, the call only returns a number.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) }.max(0)
}

/// Whether Landlock can keep a command from the sockets of the person's services, so that it may have its own.
pub fn guards_unix_sockets() -> bool {
    landlock_abi() >= UNIX_SOCKET_ABI
}

/// [`Limits`], ready to be applied. It is made before the fork, so that the child only makes system calls.
pub struct Confinement {
    ruleset: Option<RulesetCreated>,
    filter: BpfProgram,
}

impl Confinement {
    pub fn prepare(limits: &Limits) -> io::Result<Self> {
        let guards_sockets = guards_unix_sockets();
        let ruleset = if limits.files.is_some() || guards_sockets {
            Some(ruleset(limits).map_err(io::Error::other)?)
        } else {
            None
        };
        Ok(Self {
            ruleset,
            filter: filter(limits, guards_sockets).map_err(io::Error::other)?,
        })
    }

    /// Confines the calling process. It runs in the forked child.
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
        if let Some(ruleset) = self.ruleset.take() {
            let enforced = ruleset
                .restrict_self()
                .is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced);
            if !enforced {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
        if seccompiler::apply_filter(&self.filter).is_err() {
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
    let all = AccessFs::from_all(ABI::V9);
    let read = AccessFs::from_read(ABI::V9);
    let device: BitFlags<AccessFs> = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate;
    let hidden: Vec<&Path> = files.hidden.iter().map(Path::new).collect();
    let readable = files
        .readable
        .iter()
        .flat_map(|folder| visible_parts(Path::new(folder), &hidden));
    let writable = limits
        .writable
        .iter()
        .flat_map(|folder| visible_parts(Path::new(folder), &hidden));
    let private: Vec<&Path> = files.private.iter().map(Path::new).collect();
    let mut listed = visible_parts(Path::new("/"), &private);
    listed.extend(files.readable.iter().map(PathBuf::from));
    listed.retain(|path| path.is_dir());
    let mut ruleset = Ruleset::default()
        .handle_access(all)?
        .scope(Scope::from_all(ABI::V9))?;
    if !limits.internet_sockets {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp | AccessNet::BindTcp)?;
    }
    ruleset
        .create()?
        .add_rules(path_beneath_rules(listed, AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(
            visible_parts(Path::new("/"), &hidden),
            read,
        ))?
        .add_rules(path_beneath_rules(readable, read))?
        .add_rules(path_beneath_rules(DEVICES, device))?
        .add_rules(path_beneath_rules(writable, all))
}

/// The paths that cover all of `folder` but what is hidden. Rules only grant, so a folder with something
/// hidden in it is granted piece by piece.
fn visible_parts(folder: &Path, hidden: &[&Path]) -> Vec<PathBuf> {
    if !hidden.iter().any(|path| path.starts_with(folder)) {
        return vec![folder.to_owned()];
    }
    if hidden.contains(&folder) {
        return Vec::new();
    }
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    // A link's target is judged where it really is.
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .flat_map(|entry| visible_parts(&entry.path(), hidden))
        .collect()
}

/// The seccomp filter. A listed call fails when any of its rules matches, and always if it has none.
fn filter(limits: &Limits, guards_sockets: bool) -> Result<BpfProgram, BackendError> {
    let mut denied = BTreeMap::new();
    denied.insert(libc::SYS_socket, socket_rules(limits, guards_sockets)?);
    if !guards_sockets {
        // One end of a datagram pair can send to any path.
        let is_datagram = condition(1, SeccompCmpOp::MaskedEq(0xf), libc::SOCK_DGRAM)?;
        denied.insert(
            libc::SYS_socketpair,
            vec![SeccompRule::new(vec![is_datagram])?],
        );
    }
    if !limits.internet_sockets {
        // It connects without a `connect`.
        for (call, flags) in [
            (libc::SYS_sendto, 3),
            (libc::SYS_sendmsg, 2),
            (libc::SYS_sendmmsg, 3),
        ] {
            let fast_open = SeccompCmpOp::MaskedEq(libc::MSG_FASTOPEN as u64);
            denied.insert(
                call,
                vec![SeccompRule::new(vec![condition(
                    flags,
                    fast_open,
                    libc::MSG_FASTOPEN,
                )?])?],
            );
        }
    }
    for call in forbidden_calls(limits) {
        denied.insert(call, Vec::new());
    }
    SeccompFilter::new(
        denied,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

fn condition(argument: u8, op: SeccompCmpOp, value: i32) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, op, value as u64)
}

/// The rules that deny `socket` for every family that is not allowed.
fn socket_rules(limits: &Limits, guards_sockets: bool) -> Result<Vec<SeccompRule>, BackendError> {
    let mut allowed = vec![libc::AF_INET, libc::AF_INET6];
    if guards_sockets {
        allowed.push(libc::AF_UNIX);
    }
    if limits.internet_sockets {
        allowed.push(libc::AF_NETLINK);
    }
    let mut is_another_family = Vec::new();
    for family in allowed {
        is_another_family.push(condition(0, SeccompCmpOp::Ne, family)?);
    }
    let mut rules = vec![SeccompRule::new(is_another_family)?];
    if limits.internet_sockets {
        return Ok(rules);
    }
    for family in [libc::AF_INET, libc::AF_INET6] {
        let is_family = condition(0, SeccompCmpOp::Eq, family)?;
        for kind in [
            libc::SOCK_DGRAM,
            libc::SOCK_RAW,
            libc::SOCK_SEQPACKET,
            libc::SOCK_DCCP,
        ] {
            let is_kind = condition(1, SeccompCmpOp::MaskedEq(0xf), kind)?;
            rules.push(SeccompRule::new(vec![is_family.clone(), is_kind])?);
        }
        let is_chosen = condition(2, SeccompCmpOp::Ne, 0)?;
        let is_not_tcp = condition(2, SeccompCmpOp::Ne, libc::IPPROTO_TCP)?;
        rules.push(SeccompRule::new(vec![is_family, is_chosen, is_not_tcp])?);
    }
    Ok(rules)
}

/// The calls that are denied whatever their arguments.
fn forbidden_calls(limits: &Limits) -> Vec<i64> {
    let mut calls = vec![
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
    ];
    if limits.files.as_ref().is_some_and(|files| files.frozen) {
        calls.extend([
            libc::SYS_fchmod,
            libc::SYS_fchmodat,
            FCHMODAT2,
            libc::SYS_fchown,
            libc::SYS_fchownat,
            libc::SYS_utimensat,
        ]);
        calls.extend([
            libc::SYS_setxattr,
            libc::SYS_lsetxattr,
            libc::SYS_fsetxattr,
            libc::SYS_removexattr,
            libc::SYS_lremovexattr,
            libc::SYS_fremovexattr,
            SETXATTRAT,
            REMOVEXATTRAT,
        ]);
        #[cfg(target_arch = "x86_64")]
        calls.extend([
            libc::SYS_chmod,
            libc::SYS_chown,
            libc::SYS_lchown,
            libc::SYS_utime,
            libc::SYS_utimes,
            libc::SYS_futimesat,
        ]);
    }
    calls
}
