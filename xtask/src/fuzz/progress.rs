//! The file in which a worker tells how far it is. It outlasts any kind of crash.

use crate::input::Input;
use anyhow::Context;
use std::{fs, io, os::unix::fs::FileExt, path::Path};

/// The file has the number of the current input, that input's size and its bytes. The size is 0
/// between two inputs.
pub(crate) struct Progress {
    file: fs::File,
    number: u64,
}

impl Progress {
    pub(crate) fn new(path: &Path, first: u64) -> io::Result<Self> {
        let progress = Self { file: fs::File::create(path)?, number: first };
        progress.write(&[])?;
        Ok(progress)
    }

    /// Keeps `input`, as [`Input::to_bytes`] gives it, in the file while `check` runs.
    pub(crate) fn during(&mut self, input: &[u8], check: impl FnOnce()) -> io::Result<()> {
        self.write(input)?;
        check();
        self.number += 1;
        self.write(&[])
    }

    fn write(&self, input: &[u8]) -> io::Result<()> {
        let size = input.len() as u64;
        self.file
            .write_all_at(&[&self.number.to_le_bytes(), &size.to_le_bytes(), input].concat(), 0)
    }

    /// How many inputs have passed or failed, and the one in which the worker ended, if any.
    pub(crate) fn read(path: &Path) -> anyhow::Result<(u64, Option<Input>)> {
        let bytes = fs::read(path)?;
        let parse = || {
            let (number, rest) = bytes.split_first_chunk()?;
            let (size, rest) = rest.split_first_chunk()?;
            let input = Input::from_bytes(rest.get(..u64::from_le_bytes(*size) as usize)?);
            Some((u64::from_le_bytes(*number) + u64::from(input.is_some()), input))
        };
        parse().context("the worker did not start")
    }
}
