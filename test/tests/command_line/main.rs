//! ptdump, ptseg and ptxed as a user runs them.
//!
//! After an intended change of text, `INSTA_UPDATE=always cargo test` rewrites the snapshots.

mod diagnostics;
mod losses;
mod ptdump;
mod ptxed;
mod sideband;
#[cfg(target_os = "linux")]
mod signals;
mod streams;
mod support;
