//! Selecting a function, or one call of it, for any analysis.
//!
//! That takes two passes, because what is selected may show only later: a return can reveal that the
//! function has been on the stack, and calls are [numbered](numbering) by time while the CPUs are
//! decoded in turns. So a [scout] first follows the call stacks and notes the selected
//! [stretches](stretches) of each thread. The [gate] then shows only those to the analysis.

mod charges;
mod gate;
mod numbering;
mod scout;
mod spelling;
mod stretches;
mod tapes;

pub(crate) use charges::Deferring;
pub(crate) use gate::{Gate, split_blocks};
pub(crate) use numbering::{CallId, Entries, Numbering};
pub(crate) use scout::{Scout, Scouted};
pub(crate) use spelling::{Speller, near_names};
pub(crate) use stretches::Stretches;
