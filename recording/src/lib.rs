//! What surrounds an Intel PT trace: perf.data, sideband, ELF files and symbols.
//!
//! From a perf.data to the instructions that ran:
//!
//! ```
//! use libipt_recording::perf::{CodeSearch, PerfData};
//! use libipt_recording::{Input, Reader, Selection};
//!
//! let mut search = CodeSearch::default();
//! search.sysroot = Some("samples".into()); // not needed on the machine that recorded
//! let input = Input::perf(&PerfData::open("samples/hello.perf.data")?, search);
//!
//! let mut executed = 0;
//! for instruction in Reader::instructions(&input, &Selection::default()) {
//!     println!("{:016x}", instruction?.ip());
//!     executed += 1;
//! }
//! assert_eq!(executed, 31);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Decode with events, threads and gaps, or at full speed | [`Reader`] |
//! | Decode a raw trace | [`Input::raw`], with a [`CodeSpace`] made of [`Elf`] files or any [`CodeFile`] |
//! | Find the file and offset behind an address | [`Reader::space`], [`CodeSpace::locate`] |
//! | See what a perf.data holds, or get at its packets | [`perf::PerfData`] |
//! | Decode a trace bundle of lldb | [`perf::PerfData::open_bundle`] |
//! | Read libipt's sideband files | [`sideband`] |
//! | Name the function or source line at an address | [`symbols`] |
//!
//! Items that this documentation does not show are internal to the tools, and may change.

#![warn(clippy::print_stdout, clippy::print_stderr)]

mod build_id;
mod bundle;
mod caveat;
mod code_file;
mod code_search;
mod elf;
mod error;
mod fields;
mod files;
mod jit;
pub mod perf;
mod problem;
mod reader;
mod record;
pub mod sideband;
mod space;
pub mod symbols;
mod text;
mod timebase;

pub use build_id::BuildId;
#[doc(hidden)] // internal to the tools, and not a stable API
pub use bundle::is_description as is_bundle_description;
pub use caveat::Caveat;
pub use code_file::CodeFile;
pub use elf::{Elf, Segment};
pub use error::Error;
#[doc(hidden)] // internal to the tools, and not a stable API
pub use files::map_file;
pub use files::spool;
#[doc(hidden)] // internal to the tools, and not a stable API
pub use jit::check_header as check_jitdump_header;
pub use problem::Problem;
#[doc(hidden)] // internal to the tools, and not a stable API
pub use reader::{
    Cause, Ending, ErrorGroup, Exits, Padding, Stop, interrupted_ip, is_disable, is_kernel_address,
};
pub use reader::{Context, Input, Item, Loss, Losses, Reader, Selection};
pub use space::{CodeSpace, Location, Mapping};
#[doc(hidden)] // internal to the tools, and not a stable API
pub use text::printable_with;
pub use timebase::Timebase;
