//! An exact and fast Intel Processor Trace decoder.
//!
//! A processor records which way each branch went. This crate turns that, and the code of the
//! traced program, back into every executed instruction. Each layer is usable alone and depends
//! only on those before it:
//!
//! | Layer | Job |
//! |---|---|
//! | [`packet`] | Parses and encodes packets, and finds the PSBs at which decoding can start |
//! | [`time`] | Follows the time-stamp counter |
//! | [`event`] | Joins packets into events |
//! | [`image`] | Holds the program's code |
//! | [`code`] | Finds the length and the branch class of instructions |
//! | [`flow`] | Walks the code as the events direct: instructions, blocks and counts |
//!
//! Most users want [`flow`]. To open `perf.data` and ELF files, add the `libipt-recording` crate.
//!
//! No input makes a decoder panic or loop for ever, and the library never prints.

#![warn(clippy::print_stdout, clippy::print_stderr)]

mod bytes;
pub mod code;
mod config;
mod errata;
mod error;
pub mod event;
pub mod flow;
pub mod image;
mod mode;
pub mod packet;
pub mod time;
mod trace;

pub use bytes::Bytes;
pub use config::{AddressFilter, Config, FilterKind};
pub use errata::{Cpu, Errata, ParseCpuError};
pub use error::{Error, ErrorKind, Phase, Query};
pub use trace::Trace;

/// A number other than zero that no other call returns.
fn unique_id() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering};
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}
