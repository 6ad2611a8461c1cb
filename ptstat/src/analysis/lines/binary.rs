//! A program or library with the counts of its instructions, at the addresses that it was linked for.

use super::{Runs, Site, counts::FileCounts, sources::SourceLine};
use crate::analysis::functions::{Functions, Place};
use libipt::code::{Class, Instruction, Mode};
use libipt_recording::{
    CodeSpace,
    symbols::{Binary, Symbolizer, Unit},
};
use std::{
    ops::{Deref, Range},
    sync::Arc,
};

pub(crate) struct CountedBinary {
    binary: Binary,
    counts: FileCounts,
    mode: Mode,
}

impl Deref for CountedBinary {
    type Target = Binary;

    fn deref(&self) -> &Binary {
        &self.binary
    }
}

impl CountedBinary {
    pub(super) fn new(counts: FileCounts, symbolizer: &Symbolizer) -> Self {
        let binary = symbolizer.binary(&counts.file);
        Self { mode: binary.mode().unwrap_or(counts.mode), binary, counts }
    }

    /// Its path on the traced machine.
    pub(crate) fn name(&self) -> &str {
        self.file().name()
    }

    /// The instructions that ran in it.
    pub(crate) fn total(&self) -> u64 {
        self.counts.instructions
    }

    /// All instructions that ran.
    pub(crate) fn sites(&self) -> impl Iterator<Item = Site> {
        let sites = self.counts.sites.within(0..u64::MAX);
        sites.map(|site| Site { position: self.address_of(site.position), ..site })
    }

    /// Those at `addresses`, which lie in one segment, in order.
    pub(crate) fn sites_in(&self, addresses: Range<u64>) -> impl Iterator<Item = Site> {
        let size = addresses.end.saturating_sub(addresses.start);
        let offsets =
            self.offset_of(addresses.start).map_or(0..0, |it| it..it.saturating_add(size));
        let shift = addresses.start.wrapping_sub(offsets.start);
        let sites = self.counts.sites.within(offsets);
        sites.map(move |site| Site { position: site.position.wrapping_add(shift), ..site })
    }

    /// Whether any instruction at `addresses` ran.
    pub(crate) fn has_run(&self, addresses: &Range<u64>) -> bool {
        self.sites_in(addresses.clone()).next().is_some()
    }

    /// How often the instruction at `address` ran.
    pub(crate) fn runs_at(&self, address: u64) -> u64 {
        self.sites_in(address..address.saturating_add(1)).map(|site| site.runs.total).sum()
    }

    /// The cycles that were charged to each address, in no order.
    pub(crate) fn cycles(&self) -> impl Iterator<Item = (u64, u64)> {
        self.counts.cycles.iter().map(|(&offset, &cycles)| (self.address_of(offset), cycles))
    }

    /// The instructions that start at `addresses` in order, whether they ran or not.
    ///
    /// Those that did not are found by decoding from the start on. Data or padding can put that out
    /// of step, so it gives way to each instruction that ran.
    pub(crate) fn code(&self, addresses: Range<u64>) -> impl Iterator<Item = (Instruction, Runs)> {
        let Range { start, end } = addresses;
        let bytes = self.bytes_at(start);
        let end = end.min(start.saturating_add(bytes.len() as u64));
        let decode =
            move |at: u64| Instruction::decode(&bytes[(at - start) as usize..], at, self.mode).ok();
        let mut sites = self.sites_in(start..end).peekable();
        let mut next = start;
        std::iter::from_fn(move || {
            while next < end || sites.peek().is_some() {
                if let Some(site) = sites.next_if(|site| site.position <= next) {
                    let Some(instruction) = decode(site.position) else { continue };
                    next = next.max(instruction.end());
                    return Some((instruction, site.runs));
                }
                let fits = |it: &Instruction| {
                    it.end() > next && sites.peek().is_none_or(|site| it.end() <= site.position)
                };
                match decode(next).filter(fits) {
                    Some(instruction) => {
                        next = instruction.end();
                        return Some((instruction, Runs::default()));
                    }
                    None => next += 1,
                }
            }
            None
        })
    }

    /// How often the function that starts at `entry` was entered. A loop that goes back to its
    /// first instruction does not count.
    pub(crate) fn entries(&self, entry: u64) -> u64 {
        let runs = self.runs_at(entry);
        if runs == 0 {
            return 0;
        }
        let code = self.code(entry..self.piece_at(entry).0.end);
        let loops = code.filter(|(it, _)| it.class() != Class::Call && it.target() == Some(entry));
        runs.saturating_sub(loops.map(|(it, runs)| times_taken(&it, runs)).sum())
    }

    /// Reads, one at a time, the compilation units in which any code ran.
    pub(crate) fn units_that_ran(&self) -> impl Iterator<Item = Unit> {
        let units = self.units().filter(|(_, ranges)| ranges.iter().any(|it| self.has_run(it)));
        units.map(|(id, _)| self.read_unit(id))
    }

    /// The line of code that no linker has made, which a jitdump may tell.
    pub(super) fn generated_line(
        &self,
        address: u64,
        symbolizer: &Symbolizer,
    ) -> Option<SourceLine> {
        if self.is_linked() {
            return None;
        }
        let mut space = CodeSpace::new();
        space.map(0, Arc::clone(self.file()), 0, u64::MAX);
        let line = symbolizer.source_line(space.locate(address)?)?;
        Some(SourceLine { path: line.file().into(), number: line.line() })
    }

    /// What `address` is to the other reports.
    pub(crate) fn place(&self, address: u64, functions: &mut Functions) -> Place {
        let (space, first_ip) = &self.counts.first_run;
        let location = space.locate(*first_ip).zip(self.offset_of(address));
        let Some((mut location, offset)) = location else {
            return functions.place_at(space, address, None);
        };
        // A function without a name is called after its address in the first mapping asked about.
        functions.place_at(space, *first_ip, Some(location));
        let ip = first_ip.wrapping_add(offset.wrapping_sub(location.offset));
        location.offset = offset;
        functions.place_at(space, ip, Some(location))
    }
}

/// How often a direct branch went to its target.
pub(crate) fn times_taken(branch: &Instruction, runs: Runs) -> u64 {
    if branch.class() == Class::Conditional { runs.taken } else { runs.total }
}
