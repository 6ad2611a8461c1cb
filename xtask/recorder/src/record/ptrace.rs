//! The system calls of tracing. Those that carry a signal bypass nix, which has no real-time ones.

#![allow(unsafe_code)]

use std::{
    io,
    os::unix::process::CommandExt,
    process::Command,
    ptr::{null_mut, without_provenance_mut},
};

use libc::{c_int, c_long, c_void};
use nix::{
    sched::{CpuSet, sched_getcpu, sched_setaffinity},
    sys::ptrace::{self, Options},
    unistd::Pid,
};

pub(super) fn id(tid: u32) -> Pid {
    Pid::from_raw(tid.cast_signed())
}

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    let result = result.into();
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Starts `command`, which stops before its first instruction.
pub(super) fn spawn(mut command: Command) -> io::Result<u32> {
    // SAFETY: the child makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
    Ok(command.spawn()?.id())
}

/// Asks for a stop at each fork, exec and exit, in all descendants too.
pub(super) fn follow_descendants(tid: u32) -> io::Result<()> {
    let forks =
        Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    let others =
        Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_EXITKILL;
    Ok(ptrace::setoptions(id(tid), forks | others)?)
}

/// Delivers `signal` unless it is zero, and runs at most one instruction.
pub(super) fn step(tid: u32, signal: c_int) -> io::Result<()> {
    let data = without_provenance_mut::<c_void>(signal as usize);
    // SAFETY: this request accesses no memory of ours.
    check(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, tid, null_mut::<c_void>(), data) })
        .map(drop)
}

pub(super) fn resume(tid: u32) -> io::Result<()> {
    Ok(ptrace::cont(id(tid), None)?)
}

pub(super) fn registers(tid: u32) -> io::Result<libc::user_regs_struct> {
    Ok(ptrace::getregs(id(tid))?)
}

/// The `si_code` of the signal that stopped the thread.
pub(super) fn signal_code(tid: u32) -> io::Result<c_int> {
    Ok(ptrace::getsiginfo(id(tid))?.si_code)
}

/// After a fork the new thread's id, and after an exec the thread's former id.
pub(super) fn event_thread(tid: u32) -> io::Result<u32> {
    Ok(ptrace::getevent(id(tid))? as u32)
}

/// The next change in any thread that the calling thread traces, as its id and wait status.
pub(super) fn wait(block: bool) -> io::Result<Option<(u32, c_int)>> {
    let flags = libc::__WALL | libc::__WNOTHREAD | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    match check(unsafe { libc::waitpid(-1, &mut status, flags) }) {
        Err(error) if !block && error.raw_os_error() == Some(libc::ECHILD) => Ok(None),
        result => result.map(|tid| (tid != 0).then_some((tid as u32, status))),
    }
}

/// Keeps the calling thread and its future children on its present CPU, if the system allows.
///
/// Tracer and program take turns, and waking another CPU for each turn costs more than the turn.
pub(super) fn stay_on_this_cpu() {
    let mut set = CpuSet::new();
    if sched_getcpu().and_then(|cpu| set.set(cpu)).is_ok() {
        _ = sched_setaffinity(id(0), &set);
    }
}
