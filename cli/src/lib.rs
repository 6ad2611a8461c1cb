//! Internal: what the command-line tools of this toolkit share. Nothing here is a stable API.
//!
//! A tool flattens the groups of [`flags`] into its own and hands [`run()`] a function. That opens
//! an [`Input`], or a [`Session`] to follow the code, prints to the [`Output`] and tells the
//! [`Report`] what was lost. [`run()`] then prints the summary and picks the exit status.

mod content;
pub mod disassembly;
mod failure;
pub mod flags;
mod input;
mod output;
mod progress;
mod report;
mod run;
mod session;
#[cfg(unix)]
mod signals;
mod text;

pub use failure::Failure;
pub use input::{Access, Input, PerfInput, RawTrace};
pub use output::Output;
pub use report::{Report, counted, first_few};
pub use run::{command, run};
pub use session::{Request, Session};
#[cfg(unix)]
pub use signals::remove_on_signal;
pub use text::{Line, Text, c_state, hex_digits, printable};
