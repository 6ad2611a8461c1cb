//! An exact and fast Intel Processor Trace decoder.

#![warn(clippy::print_stdout, clippy::print_stderr)]

mod bytes;
mod config;
mod errata;
mod error;
pub mod packet;
pub mod time;
mod trace;

pub use bytes::Bytes;
pub use config::{AddressFilter, Config, FilterKind};
pub use errata::{Cpu, Errata, ParseCpuError};
pub use error::{Error, ErrorKind, Query};
pub use trace::Trace;
