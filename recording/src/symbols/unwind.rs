//! What `.eh_frame` tells of functions: their bounds and their exception tables. It is needed at
//! run time, so stripping leaves it in.

use super::{elf_file, layout::Layout};
use crate::CodeFile;
use addr2line::gimli::{
    self, BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, LittleEndian, UnwindSection,
};
use foldhash::HashMap;
use libipt::Bytes;
use object::{Object, ObjectSection, elf};

/// The code that one frame description entry covers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) start: u64,
    pub(super) end: u64,
    /// The address of its exception table, the "language-specific data area".
    pub(super) exception_table: Option<u64>,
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
        let mut entries = Vec::new();
        for entry in section.entries(&bases).map_while(Result::ok) {
            match entry {
                CieOrFde::Cie(cie) => drop(common.insert(cie.offset(), cie)),
                CieOrFde::Fde(partial) => {
                    let parsed = partial.parse(|_, _, offset| {
                        common.get(&offset.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
                    });
                    entries.extend(parsed.ok().map(|fde| Entry {
                        start: fde.initial_address(),
                        end: fde.end_address(),
                        exception_table: fde.lsda().and_then(|it| it.direct().ok()),
                    }));
                }
            }
        }
        entries.retain(|entry| entry.start < entry.end);
        entries.sort_by_key(|entry| entry.start);
        Self { address_size, entries }
    }

    pub(super) fn find(&self, address: u64) -> Option<&Entry> {
        let before = &self.entries[..self.entries.partition_point(|it| it.start <= address)];
        before.last().filter(|entry| address < entry.end)
    }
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
