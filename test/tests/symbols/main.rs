//! Functions, lines, debug files, coverage and profiles of programs that this machine's tools build.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod coverage;
mod files;
mod functions;
mod lines;
mod profiles;
mod support;
