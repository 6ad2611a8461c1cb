//! Functions, lines and debug files of programs that this machine's tools build.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod files;
mod functions;
mod support;
