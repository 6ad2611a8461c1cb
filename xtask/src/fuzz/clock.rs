//! Processor time, which unlike the wall clock does not depend on what else the machine does.
#![allow(unsafe_code, reason = "the standard library has no such clock")]

use std::time::Duration;

/// Of all threads of this process together.
pub(crate) fn own_time() -> Duration {
    time_of(libc::RUSAGE_SELF)
}

/// Of the child processes that have ended, and of theirs.
pub(crate) fn time_of_children() -> Duration {
    time_of(libc::RUSAGE_CHILDREN)
}

fn time_of(who: libc::c_int) -> Duration {
    // SAFETY: zeros are a valid `rusage`, and the call writes nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    };
    let duration = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
