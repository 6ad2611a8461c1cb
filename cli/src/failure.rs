//! What ends a tool early.

use std::{fmt::Display, io, path::Path};

/// Why a tool gave up.
#[derive(Debug)]
pub enum Failure {
    /// The command line is wrong: exit status 2.
    Usage(String),
    /// Nothing could be decoded, or a file could not be read or written: exit status 1.
    Fatal(String),
    /// Standard output could not be written: exit status 1, unless its reader merely left.
    Output(io::Error),
}

impl Failure {
    /// A fatal failure whose message names the file.
    pub fn file(path: impl AsRef<Path>, problem: impl Display) -> Self {
        Self::Fatal(format!("{}: {problem}", path.as_ref().display()))
    }
}
