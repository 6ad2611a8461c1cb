//! Exact counts by place in a file, and what they mean for source lines and inlined functions.
//!
//! While the trace is decoded, [`counts`] adds up each instruction and [`targets`] each indirect
//! branch, whatever the process and the address. Afterwards a [`binary`] joins the counts of a file
//! with its code and its debug information, one compilation unit at a time.

pub(crate) mod annotation;
pub(crate) mod binary;
pub(crate) mod by_line;
pub(crate) mod choice;
pub(crate) mod counts;
pub(crate) mod coverage;
pub(crate) mod inline_trees;
pub(crate) mod inlines;
mod sites;
pub(crate) mod sources;
pub(crate) mod targets;

pub(crate) use sites::{Runs, Site};

use crate::analysis::{file_names::file_name, profile::Function};
use libipt_recording::symbols::{Binary, Definition, Unit};

/// An inlined function is known by its name, its binary and the name of its source file, with
/// the line if that takes it. It has no address.
fn inlined_function(unit: &Unit, definition: &Definition, binary: &Binary) -> Function {
    let source = definition.line.map(|line| {
        let file = file_name(unit.source(line));
        if definition.has_namesake { format!("{file}:{}", line.number) } else { file.into() }
    });
    let name = Some(definition.name()).filter(|name| !name.is_empty());
    Function {
        name: name.unwrap_or("[inlined]").into(),
        file: binary.file().name().into(),
        address: None,
        source,
    }
}
