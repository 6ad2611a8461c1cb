//! The system calls of tracing. They take any signal number, real-time signals included.

#![allow(unsafe_code)]

use std::{
    io,
    mem::MaybeUninit,
    os::unix::process::CommandExt,
    process::Command,
    ptr::{null_mut, without_provenance_mut},
};

use libc::{c_int, c_long, c_void};

fn check(result: impl Into<c_long>) -> io::Result<c_long> {
    let result = result.into();
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The type of `PTRACE_*`, on which the C libraries disagree.
#[cfg(target_env = "gnu")]
type Request = libc::c_uint;
#[cfg(not(target_env = "gnu"))]
type Request = c_int;

/// A request whose data is a number.
fn send(request: Request, tid: u32, data: c_int) -> io::Result<()> {
    let data = without_provenance_mut::<c_void>(data as usize);
    // SAFETY: this module passes only requests that access no memory of ours.
    check(unsafe { libc::ptrace(request, tid, null_mut::<c_void>(), data) }).map(drop)
}

/// # Safety
/// `request` must fill in exactly one `T`.
unsafe fn fetch<T>(request: Request, tid: u32) -> io::Result<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the kernel writes a whole `T`, as the caller promises, unless it fails.
    unsafe {
        check(libc::ptrace(request, tid, null_mut::<c_void>(), value.as_mut_ptr()))?;
        Ok(value.assume_init())
    }
}

/// Starts `command`, which stops before its first instruction.
pub(super) fn spawn(mut command: Command) -> io::Result<u32> {
    // SAFETY: the child makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| send(libc::PTRACE_TRACEME, 0, 0)) };
    Ok(command.spawn()?.id())
}

/// Asks for a stop at each fork, exec and exit, in all descendants too.
pub(super) fn follow_descendants(tid: u32) -> io::Result<()> {
    let forks = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    let others = libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_EXITKILL;
    send(libc::PTRACE_SETOPTIONS, tid, forks | others)
}

/// Delivers `signal` unless it is zero, and runs at most one instruction.
pub(super) fn step(tid: u32, signal: c_int) -> io::Result<()> {
    send(libc::PTRACE_SINGLESTEP, tid, signal)
}

pub(super) fn resume(tid: u32) -> io::Result<()> {
    send(libc::PTRACE_CONT, tid, 0)
}

pub(super) fn registers(tid: u32) -> io::Result<libc::user_regs_struct> {
    // SAFETY: this is the request's type.
    unsafe { fetch(libc::PTRACE_GETREGS, tid) }
}

/// The `si_code` of the signal that stopped the thread.
pub(super) fn signal_code(tid: u32) -> io::Result<c_int> {
    // SAFETY: this is the request's type.
    unsafe { fetch::<libc::siginfo_t>(libc::PTRACE_GETSIGINFO, tid) }.map(|info| info.si_code)
}

/// After a fork the new thread's id, and after an exec the thread's former id.
pub(super) fn event_thread(tid: u32) -> io::Result<u32> {
    // SAFETY: this is the request's type.
    unsafe { fetch::<libc::c_ulong>(libc::PTRACE_GETEVENTMSG, tid) }.map(|id| id as u32)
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
    // SAFETY: zero is a valid set, the CPU's number lies within it, and the size is its own.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        if let cpu @ 0..libc::CPU_SETSIZE = libc::sched_getcpu() {
            libc::CPU_SET(cpu as usize, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
    }
}
