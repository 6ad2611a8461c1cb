//! `libipt.so.2`, as C programs see it.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod differential;
mod layout;
mod programs;
mod support;
