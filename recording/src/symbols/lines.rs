//! Source lines from DWARF.

use super::{SourceLine, sections::Sections};
use crate::{fields::index, text::printable};
use addr2line::gimli::{self, DwarfSections, EndianSlice, LittleEndian, SectionId};
use libipt::Bytes;
use object::{LittleEndian as LE, elf, pod};
use std::{
    fmt,
    io::Read,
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
    pub(super) fn read(file: &Sections) -> Option<Self> {
        use SectionId::*;
        let sections = DwarfSections::load(|id| match id {
            DebugLine | DebugInfo | DebugAbbrev => contents(file, id.name()).ok_or(()),
            DebugAddr | DebugAranges | DebugLineStr | DebugRanges | DebugRngLists | DebugStr
            | DebugStrOffsets => Ok(contents(file, id.name()).unwrap_or_default()),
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

/// The uncompressed bytes of the section called `name`.
fn contents(file: &Sections, name: &str) -> Option<Bytes> {
    let Some(section) = file.named(name) else {
        // The older convention: another name, a magic word and a big-endian size.
        let section = file.named(&name.replacen('.', ".z", 1))?;
        let (size, packed) = section.data.strip_prefix(b"ZLIB")?.split_first_chunk()?;
        return decompress(elf::ELFCOMPRESS_ZLIB, packed, u64::from_be_bytes(*size));
    };
    if !section.flags.contains(elf::SHF_COMPRESSED) {
        return (!section.data.is_empty()).then(|| section.data.clone());
    }
    if file.is_64_bit {
        let (header, packed) =
            pod::from_bytes::<elf::CompressionHeader64<LE>>(&section.data).ok()?;
        decompress(header.ch_type.get(LE), packed, header.ch_size.get(LE))
    } else {
        let (header, packed) =
            pod::from_bytes::<elf::CompressionHeader32<LE>>(&section.data).ok()?;
        decompress(header.ch_type.get(LE), packed, header.ch_size.get(LE).into())
    }
}

/// Memory grows with what comes out, not with the `size` that the file claims.
fn decompress(format: elf::CompressionType, mut packed: &[u8], size: u64) -> Option<Bytes> {
    if size > MAX_SECTION_SIZE.min((packed.len() as u64).saturating_mul(MAX_EXPANSION)) {
        return None;
    }
    let mut bytes = Vec::new();
    match format {
        elf::ELFCOMPRESS_ZLIB => {
            bytes = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, index(size))
                .ok()?;
        }
        // Linkers compress a section in parallel, as several frames.
        elf::ELFCOMPRESS_ZSTD => {
            while (bytes.len() as u64) < size {
                let frame = ruzstd::decoding::StreamingDecoder::new(&mut packed).ok()?;
                frame.take(size - bytes.len() as u64).read_to_end(&mut bytes).ok()?;
            }
        }
        _ => return None,
    }
    (bytes.len() as u64 == size).then(|| bytes.into())
}
