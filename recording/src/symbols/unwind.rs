//! What `.eh_frame` tells of functions: their bounds and their exception tables. It is needed at
//! run time, so stripping leaves it in.

use super::{
    elf_file,
    layout::Layout,
    references::{self, Reference},
};
use crate::{CodeFile, fields::index};
use addr2line::gimli::{
    self, BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, UnwindSection,
};
use foldhash::HashMap;
use libipt::Bytes;
use object::{Object, ObjectSection, elf};
use std::ops::Range;

/// The code that one frame description entry covers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) start: u64,
    pub(super) end: u64,
    /// The address of its exception table, the "language-specific data area".
    pub(super) exception_table: Option<u64>,
    /// The start of the entry that comes before it in the section.
    previous: u64,
    /// At its start, more than a return address is on the stack.
    starts_in_frame: bool,
}

#[derive(Debug, Default)]
pub(super) struct UnwindTable {
    pub(super) address_size: u8,
    /// In order of address.
    entries: Vec<Entry>,
}

impl UnwindTable {
    /// The entries up to the first damage.
    pub(super) fn read(file: &CodeFile, layout: &Layout) -> Self {
        let address_size = elf_file::address_size(file);
        let Some((address, bytes)) = find_section(file, layout, address_size) else {
            return Self::default();
        };
        let mut section = EhFrame::new(&bytes, LittleEndian);
        section.set_address_size(address_size);
        let bases = BaseAddresses::default().set_eh_frame(address);

        let mut common = HashMap::default();
        let mut entries = Vec::<Entry>::new();
        for entry in section.entries(&bases).map_while(Result::ok) {
            match entry {
                CieOrFde::Cie(cie) => drop(common.insert(cie.offset(), cie)),
                CieOrFde::Fde(partial) => {
                    let parsed = partial.parse(|_, _, offset| {
                        common.get(&offset.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
                    });
                    // That of a signal's trampoline starts a byte early, for unwinders.
                    let Some(fde) = parsed.ok().filter(|it| !it.is_signal_trampoline()) else {
                        continue;
                    };
                    entries.push(Entry {
                        start: fde.initial_address(),
                        end: fde.end_address(),
                        exception_table: fde.lsda().and_then(|it| it.direct().ok()),
                        previous: entries.last().map_or(0, |previous| previous.start),
                        starts_in_frame: starts_in_frame(&fde, &section, &bases),
                    });
                }
            }
        }
        entries.retain(|entry| entry.start < entry.end);
        entries.sort_by_key(|entry| entry.start);
        Self { address_size, entries }
    }

    /// The entry for `address`, and the addresses around it that have the same answer.
    pub(super) fn find(&self, address: u64) -> (Range<u64>, Option<&Entry>) {
        let (before, after) =
            self.entries.split_at(self.entries.partition_point(|it| it.start <= address));
        let next = after.first().map_or(u64::MAX, |entry| entry.start);
        match before.last() {
            Some(entry) if address < entry.end => (entry.start..entry.end.min(next), Some(entry)),
            last => (last.map_or(0, |entry| entry.end)..next, None),
        }
    }

    /// Where the code that starts at `address` ends: with its entry, or else at the next.
    pub(super) fn end_of(&self, address: u64) -> u64 {
        self.find(address).0.end
    }

    /// The start of the function whose cold code starts at `start`, if it is such code.
    ///
    /// A compiler describes the cold code right after its function, which jumps there. A tail call
    /// of the next function looks alike, but leaves only a return address on the stack and goes to
    /// the start. GCC also makes it with a plain jump.
    pub(super) fn hot_part(&self, start: u64, layout: &Layout) -> Option<u64> {
        let cold = self.find(start).1.filter(|entry| entry.start == start)?;
        let hot = self.find(cold.previous).1.filter(|entry| entry.start == cold.previous)?;
        let code = layout.bytes_at(hot.start)?.slice(..index(hot.end - hot.start));
        // GNU ld puts cold code before all other code.
        let lies_before = cold.start < hot.start;
        let mut references = references::in_code(code, hot.start);
        let jumps_there = references.any(|(reference, to)| {
            (cold.start..cold.end).contains(&to)
                && match reference {
                    Reference::Jump => cold.starts_in_frame || lies_before && to != cold.start,
                    Reference::ConditionalJump => cold.starts_in_frame || lies_before,
                    _ => false,
                }
        });
        // A table may lead there too, as for the default of a `switch`.
        (jumps_there || cold.starts_in_frame && lies_before).then_some(hot.start)
    }
}

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Whether `fde` moves the frame's address before its first instruction.
fn starts_in_frame(
    fde: &FrameDescriptionEntry<Slice<'_>>,
    section: &EhFrame<Slice<'_>>,
    bases: &BaseAddresses,
) -> bool {
    use CallFrameInstruction::*;
    let mut instructions = fde.instructions(section, bases);
    let all = std::iter::from_fn(|| instructions.next().ok()?);
    let mut first = all.take_while(|it| !matches!(it, AdvanceLoc { .. } | SetLoc { .. }));
    first.any(|it| {
        matches!(
            it,
            DefCfa { .. } | DefCfaOffset { .. } | DefCfaRegister { .. } | DefCfaExpression { .. }
        )
    })
}

/// The address and the bytes of `.eh_frame`. Without section headers, a segment leads to it.
fn find_section(file: &CodeFile, layout: &Layout, address_size: u8) -> Option<(u64, Bytes)> {
    let by_name = || {
        let elf = elf_file::parse(file)?;
        let section = elf.section_by_name(".eh_frame")?;
        let bytes = layout.bytes_at(section.address())?;
        Some((section.address(), bytes.slice(..section.data().ok()?.len())))
    };
    by_name().or_else(|| {
        let header_at = elf_file::segment_address(file, elf::PT_GNU_EH_FRAME)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_at);
        let header = layout.bytes_at(header_at)?;
        let header = EhFrameHdr::new(&header, LittleEndian).parse(&bases, address_size).ok()?;
        let address = header.eh_frame_ptr().direct().ok()?;
        Some((address, layout.bytes_at(address)?))
    })
}
