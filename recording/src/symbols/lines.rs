//! Source lines from DWARF.

use super::{SourceLine, elf_file};
use crate::{CodeFile, fields::index, text::printable};
use addr2line::gimli::{self, DwarfSections, EndianSlice, LittleEndian, SectionId};
use libipt::Bytes;
use object::{CompressionFormat, Object, ObjectSection};
use std::{
    fmt,
    sync::{Mutex, PoisonError},
};

/// A compressed section is ignored if it would grow beyond either of these. Debug information
/// shrinks to a tenth at best, and the kernel's, among the largest, takes half a gigabyte.
const MAX_SECTION_SIZE: u64 = 2 << 30;
const MAX_EXPANSION: u64 = 256;

type Context<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

self_cell::self_cell!(
    struct Parsed {
        owner: DwarfSections<Bytes>,
        #[not_covariant]
        dependent: Context,
    }
);

/// The lock is there because each compilation unit is parsed on first use.
pub(super) struct Lines(Mutex<Parsed>);

impl Lines {
    pub(super) fn read(file: &CodeFile) -> Option<Self> {
        use SectionId::*;
        let elf = elf_file::parse(file)?;
        let bytes = file.bytes()?;
        let sections = DwarfSections::load(|id| match id {
            DebugLine | DebugInfo | DebugAbbrev => contents(&elf, bytes, id.name()).ok_or(()),
            DebugAddr | DebugAranges | DebugLineStr | DebugRanges | DebugRngLists | DebugStr
            | DebugStrOffsets => Ok(contents(&elf, bytes, id.name()).unwrap_or_default()),
            _ => Ok(Bytes::default()),
        });
        let parsed = Parsed::try_new(sections.ok()?, |sections| -> gimli::Result<_> {
            Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian)))
        });
        Some(Self(Mutex::new(parsed.ok()?)))
    }

    pub(super) fn find(&self, address: u64) -> Option<SourceLine> {
        // addr2line computes the address after this one.
        address.checked_add(1)?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).with_dependent(|_, context| {
            let found = context.find_location(address).ok()??;
            Some(SourceLine { file: printable(found.file?.as_bytes()), line: found.line? })
        })
    }
}

impl fmt::Debug for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").finish_non_exhaustive()
    }
}

/// The uncompressed bytes of the section called `name`, in `elf`, which was parsed from `bytes`.
fn contents(elf: &object::File<'_>, bytes: &Bytes, name: &str) -> Option<Bytes> {
    let range = elf.section_by_name(name)?.compressed_file_range().ok()?;
    let stored = range.data(&bytes[..]).ok().filter(|stored| !stored.data.is_empty())?;
    if stored.format == CompressionFormat::None {
        return Some(bytes.slice(index(range.offset)..).slice(..stored.data.len()));
    }
    let limit = MAX_SECTION_SIZE.min(range.compressed_size.saturating_mul(MAX_EXPANSION));
    if stored.uncompressed_size > limit {
        return None;
    }
    Some(stored.decompress().ok()?.into_owned().into())
}
