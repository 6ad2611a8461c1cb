//! Tests of ptstat.

mod callers;
mod commands;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod crashes;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod diff;
mod endings;
mod inverted;
mod latency;
mod library;
mod missing_code;
mod names;
mod plain;
mod processes;
mod properties;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod recorded;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod runtimes;
mod selection;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod slow_calls;
mod stacks;
mod support;
mod time;
mod trace;
