//! Writers of the formats that other tools read.

#[cfg(feature = "cli")]
pub(crate) mod autofdo;
#[cfg(feature = "cli")]
pub(crate) mod bolt;
pub(crate) mod flame_graph;
mod folded;
pub(crate) mod labels;
#[cfg(feature = "cli")]
pub(crate) mod lcov;
mod merged;
pub(crate) mod numbers;
mod perfetto;
mod pprof;
#[cfg(test)]
mod tests;

pub(crate) use merged::MergedTree;
pub(crate) use perfetto::Perfetto;

use crate::analysis::{
    needs::Error,
    profile::{Profile, TimeUnit},
};
use std::io::{self, Write};

/// What stands for the time that a thread is off the CPU, or in a kernel or other code that is not
/// traced.
pub(crate) const UNTRACED: &str = "[untraced]";

/// What the size of a stack or a call stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measure {
    /// The instructions that ran.
    Instructions,
    /// The time that they took.
    Time,
}

/// The exports. They write in small pieces, so give them a buffered writer.
///
/// Each fails if `out` does, or with [`Error::NoTime`] inside the [`io::Error`] if it is to measure
/// time that the profile lacks.
impl Profile {
    /// Writes a line for each stack, as most flame graph tools read them. In a profile
    /// [by thread](crate::Analyzer::by_thread), the thread is the outermost frame.
    ///
    /// ```
    #[doc = include_str!("../open_sample.md")]
    /// let (profile, _) = analyzer.profile()?;
    /// let mut text = Vec::new();
    /// profile.write_folded(ptstat::Measure::Instructions, &mut text)?;
    /// assert!(String::from_utf8(text)?.contains("\n_start;main;fill;fill_row "));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write_folded(&self, measure: Measure, mut out: impl Write) -> io::Result<()> {
        measure.check(self.time_unit)?;
        folded::write(&MergedTree::new(self, measure, self.is_by_thread()), &mut out)
    }

    /// Writes those stacks as an interactive SVG picture. Returns how many of the narrowest frames
    /// it had no room for.
    pub fn write_flame_graph(
        &self,
        measure: Measure,
        title: &str,
        mut out: impl Write,
    ) -> io::Result<usize> {
        measure.check(self.time_unit)?;
        flame_graph::write(&MergedTree::new(self, measure, self.is_by_thread()), title, &mut out)
    }

    /// Writes a compressed profile for pprof, with instructions, calls and any times. pprof shows
    /// `measure` unless it is asked otherwise.
    pub fn write_pprof(&self, measure: Measure, mut out: impl Write) -> io::Result<()> {
        measure.check(self.time_unit)?;
        pprof::write(self, measure, &mut out)
    }
}

impl Measure {
    /// Refuses to measure time in a trace that has none.
    pub(crate) fn check(self, time_unit: Option<TimeUnit>) -> Result<(), Error> {
        if self == Self::Time && time_unit.is_none() { Err(Error::NoTime) } else { Ok(()) }
    }
}

/// `name` on one line, without the characters that a terminal would act on or that XML forbids.
fn plain_text(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for character in name.chars() {
        match character {
            '\u{fffe}' | '\u{ffff}' => text.push('\u{fffd}'),
            _ if character.is_control() => text.extend(character.escape_default()),
            _ => text.push(character),
        }
    }
    text
}

/// A mangled `name` as [plain text](plain_text), with `_` for each character that `is_separator` in
/// a format.
#[cfg(feature = "cli")]
fn symbol_text(name: &[u8], is_separator: fn(char) -> bool) -> String {
    plain_text(&String::from_utf8_lossy(name)).replace(is_separator, "_")
}
