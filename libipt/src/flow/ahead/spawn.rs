//! Starting a worker thread on a core of its own.
//!
//! Linux may start a thread on its parent's core and leave it there for some 15 ms, which is a
//! large part of the time that most traces take.

use std::{sync::mpsc, thread};

/// Runs `work` on a new thread, the caller's `number`-th. If the system has no thread to give,
/// the work is dropped.
pub(super) fn spawn_apart(number: usize, work: impl FnOnce() + Send + 'static) {
    let parent_core = cores::current();
    let (has_started, started) = mpsc::channel::<()>();
    let _ = thread::Builder::new().name("pt-decode".into()).spawn(move || {
        cores::step_aside(parent_core, number);
        drop(has_started);
        work();
    });
    // Waiting lends the thread this core, without which it could not leave it.
    let _ = started.recv();
}

#[cfg(target_os = "linux")]
mod cores {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    pub(super) fn current() -> usize {
        sched_getcpu()
    }

    /// If this thread is on `taken`, moves it to the `number`-th core after that. It stays free to
    /// move again, and a failure costs only speed.
    pub(super) fn step_aside(taken: usize, number: usize) {
        let (true, Ok(allowed)) = (current() == taken, sched_getaffinity(None)) else { return };
        let after = (1..CpuSet::MAX_CPU).map(|step| (taken + step) % CpuSet::MAX_CPU);
        if let Some(core) = after.filter(|&core| allowed.is_set(core)).nth(number - 1) {
            let mut only = CpuSet::new();
            only.set(core);
            let _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod cores {
    pub(super) fn current() -> usize {
        0
    }

    pub(super) fn step_aside(_: usize, _: usize) {}
}
