//! Tests of ptstat.

mod callers;
mod commands;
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
mod stacks;
mod support;
mod time;
