//! Test input for an Intel PT decoder, made without PT hardware.
//!
//! [`perf`] writes perf.data files. `record` single-steps a real program and writes the trace that
//! a processor would have; it needs x86-64 Linux. Neither shares code with the toolkit's perf.data
//! reader or its instruction decoder, so that each side checks the other.

pub mod perf;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod record;
