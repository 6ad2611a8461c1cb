//! lcov's tracefile, which `geninfo(1)` describes.

use super::{plain_text, symbol_text};
use crate::analysis::lines::coverage::SourceCoverage;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

pub(crate) fn write(
    sources: &BTreeMap<PathBuf, SourceCoverage>,
    out: &mut impl Write,
) -> io::Result<()> {
    for (path, source) in sources {
        writeln!(out, "TN:\nSF:{}", plain_text(&path.to_string_lossy()))?;
        write_functions(source, out)?;
        write_branches(source, out)?;
        for (line, runs) in &source.lines {
            writeln!(out, "DA:{line},{runs}")?;
        }
        let hit = source.lines.values().filter(|&&runs| runs != 0).count();
        writeln!(out, "LF:{}\nLH:{hit}\nend_of_record", source.lines.len())?;
    }
    Ok(())
}

fn write_functions(source: &SourceCoverage, out: &mut impl Write) -> io::Result<()> {
    // A comma would end the name.
    let name = |name| symbol_text(name, |character| character == ',');
    let mut functions: Vec<_> =
        source.functions.iter().map(|(it, function)| (function.line, name(it), function)).collect();
    functions.sort_by_key(|&(line, ..)| line);
    for (line, name, _) in &functions {
        writeln!(out, "FN:{line},{name}")?;
    }
    for (_, name, function) in &functions {
        writeln!(out, "FNDA:{},{name}", function.calls())?;
    }
    let hit = functions.iter().filter(|(.., function)| function.calls() != 0).count();
    writeln!(out, "FNF:{}\nFNH:{hit}", functions.len())
}

/// Each instruction is a block of two branches. As in gcov, the first is the one that falls through.
fn write_branches(source: &SourceCoverage, out: &mut impl Write) -> io::Result<()> {
    let mut branches = source.branches.clone();
    branches.sort_by_key(|&(line, _)| line);
    let mut hit = 0;
    for of_line in branches.chunk_by(|a, b| a.0 == b.0) {
        for (block, (line, runs)) in of_line.iter().enumerate() {
            for (branch, count) in [runs.not_taken, runs.taken].into_iter().enumerate() {
                hit += usize::from(count != 0);
                match runs.total {
                    0 => writeln!(out, "BRDA:{line},{block},{branch},-")?,
                    _ => writeln!(out, "BRDA:{line},{block},{branch},{count}")?,
                }
            }
        }
    }
    writeln!(out, "BRF:{}\nBRH:{hit}", 2 * branches.len())
}
