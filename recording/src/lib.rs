//! What surrounds an Intel PT trace: perf.data, sideband, ELF files and symbols.

#![warn(clippy::print_stdout, clippy::print_stderr)]
#![allow(dead_code)]

mod code_file;
mod elf;
mod error;
mod fields;
mod files;
pub mod perf;
mod record;
pub mod sideband;
mod space;
mod text;
mod timebase;

pub use code_file::{BuildId, CodeFile, Problem};
pub use elf::{Elf, Segment};
pub use error::Error;
pub use files::{map_file, spool};
pub use space::{AddressSpace, Location, Mapping};
pub use timebase::Timebase;
