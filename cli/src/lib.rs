//! Internal: what the command-line tools of this toolkit share. Nothing here is a stable API.
//!
//! A tool flattens the groups of [`flags`] into its own and hands [`run`] a function. That opens
//! an [`Input`], prints to the [`Output`] and tells the [`Report`] what was lost. [`run`] then
//! prints the summary and picks the exit status.

mod content;
mod failure;
pub mod flags;
mod input;
mod output;
mod progress;
mod report;
mod run;
mod text;

pub use failure::Failure;
pub use input::{Input, RawTrace};
pub use output::Output;
pub use report::Report;
pub use run::{command, run};
pub use text::{Line, Text, hex_digits, printable};
