//! Compiles and runs `.ptt` files: assembly whose comments give an Intel PT trace, its sideband,
//! and the output that ptdump and ptxed should print.
//!
//! ```
//! let source = b"
//!     org 0x1000
//!     bits 64
//!     first: nop      ; @pt here: tip.pge(1: %first)
//!     ; @pt .exp(ptdump)
//!     ;%0here tip.pge 1: %?first.2
//! ";
//! let output = pttc::compile(source, "demo.ptt", None)?;
//! assert_eq!(output.code().bytes(), [0x90]);
//! assert_eq!(output.trace().bytes(), [0x31, 0x00, 0x10]);
//! assert_eq!(output.expected()[0].name(), "demo-ptdump.exp");
//! assert_eq!(output.expected()[0].bytes(), b"0000000000000000 tip.pge 1: ????????????1000\n");
//! # Ok::<(), pttc::Error>(())
//! ```
//!
//! A [`Runner`] compiles a test, runs the tools on it and compares what they print.

#![warn(clippy::print_stdout, clippy::print_stderr)]

mod asm;
mod cli;
mod directive;
mod error;
mod limits;
mod output;
mod program;
mod runner;
mod source;
mod syntax;
mod yasm;

use std::path::Path;

#[doc(hidden)]
pub use cli::{command, main};
pub use error::Error;
pub use libipt::Cpu;
pub use output::{File, Output};
pub use runner::{Failure, Runner, find_tests};
use source::Source;

/// What turns a test's assembly into bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assembler {
    /// The assembler in this crate. It touches no file and starts no program.
    #[default]
    BuiltIn,
    /// The `yasm` on `PATH`, which also has macros and includes.
    Yasm,
}

/// Compiles `source` in memory with the built-in assembler.
///
/// `path` is not opened: it gives the output files and errors their names. `cpu` only adds to the
/// names of the expected-output files.
///
/// # Errors
/// The first mistake in the source, or the first limit that it exceeds.
pub fn compile(source: &[u8], path: impl AsRef<Path>, cpu: Option<Cpu>) -> Result<Output, Error> {
    compile_with(source, path, cpu, Assembler::BuiltIn)
}

/// Like [`compile`], with a choice of assembler.
///
/// # Errors
/// As for [`compile`]; also if yasm is chosen and cannot be run.
pub fn compile_with(
    source: &[u8],
    path: impl AsRef<Path>,
    cpu: Option<Cpu>,
    assembler: Assembler,
) -> Result<Output, Error> {
    compile_source(&Source::new(source, path.as_ref())?, cpu, assembler)
}

fn compile_source(
    source: &Source,
    cpu: Option<Cpu>,
    assembler: Assembler,
) -> Result<Output, Error> {
    let program = match assembler {
        Assembler::BuiltIn => asm::assemble(source.text()).map_err(|fault| source.error(fault))?,
        Assembler::Yasm => yasm::assemble(source)?,
    };
    let made = directive::process(source, &program).map_err(|fault| source.error(fault))?;
    Ok(Output::new(&source.stem(), cpu, program, made))
}
