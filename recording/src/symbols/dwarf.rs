//! Source lines and inlined functions from DWARF.

use super::{InlineFrame, SourceLine, debug_file, elf_file, name::Name, nesting::Nesting};
use crate::{CodeFile, code_search::CodeSearch, fields::index, text::printable};
use addr2line::gimli::{
    self, DwarfSections, EndianSlice, LittleEndian, Relocate, RelocateReader, SectionId,
};
use libipt::Bytes;
use object::{CompressionFormat, Object, ObjectSection};
use std::{
    fmt,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// A compressed section is ignored if it would grow beyond either of these. Debug information
/// shrinks to a tenth at best, and the kernel's, among the largest, takes half a gigabyte.
const MAX_SECTION_SIZE: u64 = 2 << 30;
const MAX_EXPANSION: u64 = 256;

/// `perf inject --jit` puts code right behind the headers, and counts its lines from address 0.
const LAST_START_OF_JIT_CODE: u64 = 0x80;

type Reader<'a> = RelocateReader<EndianSlice<'a, LittleEndian>, &'a Discarded>;
type Context<'a> = addr2line::Context<Reader<'a>>;

/// Hides the functions that the linker discarded.
///
/// Their debug information stays behind at address 0, and a long one reaches over the live code of
/// a position-independent file. gimli passes over what lies at the highest address instead.
#[derive(Debug)]
struct Discarded {
    below: AtomicU64,
    highest_address: u64,
}

impl Relocate for &Discarded {
    fn relocate_address(&self, _: usize, address: u64) -> gimli::Result<u64> {
        let is_discarded = address < self.below.load(Relaxed);
        Ok(if is_discarded { self.highest_address } else { address })
    }

    fn relocate_offset(&self, _: usize, offset: usize) -> gimli::Result<usize> {
        Ok(offset)
    }
}

struct Sections {
    own: DwarfSections<(SectionId, Bytes)>,
    /// What dwz has moved to a file that several programs share.
    shared: Option<DwarfSections<(SectionId, Bytes)>>,
    in_tables: Discarded,
    in_units: Discarded,
    nowhere: Discarded,
    nesting: Mutex<Option<Nesting>>,
}

impl Sections {
    fn plain(&self) -> gimli::Dwarf<EndianSlice<'_, LittleEndian>> {
        self.own.borrow_with_sup(self.shared.as_ref(), |(_, bytes)| {
            EndianSlice::new(bytes, LittleEndian)
        })
    }

    fn allows_frames(&self, address: u64) -> bool {
        let dwarf = self.plain();
        let mut nesting = self.nesting.lock().unwrap_or_else(PoisonError::into_inner);
        let first_code = self.in_tables.below.load(Relaxed);
        nesting.get_or_insert_with(|| Nesting::new(&dwarf, first_code)).allows(&dwarf, address)
    }

    fn parse(&self) -> gimli::Result<Context<'_>> {
        let dwarf = self.own.borrow_with_sup(self.shared.as_ref(), |(id, bytes)| {
            let discarded = match id {
                SectionId::DebugLine | SectionId::DebugAddr | SectionId::DebugRngLists => {
                    &self.in_tables
                }
                SectionId::DebugInfo => &self.in_units,
                // In the older lists of ranges, 0 also marks the end.
                _ => &self.nowhere,
            };
            RelocateReader::new(EndianSlice::new(bytes, LittleEndian), discarded)
        });
        let context = Context::from_dwarf(dwarf)?;
        // A unit may count its ranges from address 0, which must stay. That is read by now, and
        // the addresses that are left in the units are those of functions.
        self.in_units.below.store(self.in_tables.below.load(Relaxed), Relaxed);
        Ok(context)
    }
}

self_cell::self_cell!(
    struct Parsed {
        owner: Arc<Sections>,
        #[not_covariant]
        dependent: Context,
    }
);

pub(super) struct Dwarf {
    sections: Arc<Sections>,
    /// The lock is there because a compilation unit's lines and functions are parsed on first use.
    parsed: OnceLock<Option<Mutex<Parsed>>>,
}

impl Dwarf {
    pub(super) fn read(file: &CodeFile, search: &CodeSearch) -> Option<Self> {
        if !is_in(file) {
            return None;
        }
        let first_code = elf_file::first_code_address(file);
        let first_code = first_code.filter(|&it| it > LAST_START_OF_JIT_CODE).unwrap_or(0);
        let highest_address = u64::MAX >> (64 - 8 * elf_file::address_size(file));
        let discarded = |below: u64| Discarded { below: below.into(), highest_address };
        let sections = Sections {
            own: sections(file)?,
            shared: debug_file::find_shared(file, search).as_ref().and_then(sections),
            in_tables: discarded(first_code),
            in_units: discarded(0),
            nowhere: discarded(0),
            nesting: Mutex::default(),
        };
        Some(Self { sections: Arc::new(sections), parsed: OnceLock::new() })
    }

    /// The sections as they are, with the code that the linker discarded.
    pub(super) fn plain(&self) -> gimli::Dwarf<EndianSlice<'_, LittleEndian>> {
        self.sections.plain()
    }

    /// Code below this address was discarded.
    pub(super) fn first_code(&self) -> u64 {
        self.sections.in_tables.below.load(Relaxed)
    }

    /// Takes the pages that have been read out of the process's resident memory.
    pub(super) fn evict(&self) {
        self.sections.own.borrow(|(_, bytes)| bytes.evict());
    }

    fn with_context<T>(
        &self,
        address: u64,
        find: impl FnOnce(&Sections, &Context) -> Option<T>,
    ) -> Option<T> {
        // addr2line computes the address after this one.
        address.checked_add(1)?;
        let parse = || Parsed::try_new(Arc::clone(&self.sections), |it| it.parse()).ok();
        let parsed = self.parsed.get_or_init(|| parse().map(Mutex::new)).as_ref()?;
        let parsed = parsed.lock().unwrap_or_else(PoisonError::into_inner);
        parsed.with_dependent(|sections, context| find(sections, context))
    }

    pub(super) fn line(&self, address: u64) -> Option<SourceLine> {
        self.with_context(address, |_, context| source_line(context.find_location(address).ok()??))
    }

    /// Innermost first. The last is the function that the others were inlined into.
    pub(super) fn frames(&self, address: u64) -> Vec<InlineFrame> {
        let frames = self.with_context(address, |sections, context| {
            sections.allows_frames(address).then_some(())?;
            let mut found = context.find_frames(address).skip_all_loads().ok()?;
            let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| InlineFrame {
                name: frame.function.map(|it| Name::copied(it.name.inner().slice())),
                line: frame.location.and_then(source_line),
            });
            Some(frames.collect())
        });
        frames.unwrap_or_default()
    }

    pub(super) fn function_name(&self, address: u64) -> Option<Name> {
        self.frames(address).pop()?.name
    }
}

impl fmt::Debug for Dwarf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dwarf").finish_non_exhaustive()
    }
}

/// Whether `file` has debug information of its own.
pub(super) fn is_in(file: &CodeFile) -> bool {
    [".debug_line", ".debug_info"].iter().all(|name| elf_file::has_section(file, name))
}

fn source_line(location: addr2line::Location<'_>) -> Option<SourceLine> {
    Some(SourceLine { file: printable(location.file?.as_bytes()), line: location.line? })
}

/// The sections that addr2line reads.
fn sections(file: &CodeFile) -> Option<DwarfSections<(SectionId, Bytes)>> {
    use SectionId::*;
    let (elf, bytes) = (elf_file::parse(file)?, file.bytes()?);
    let section = |id| match id {
        DebugAbbrev | DebugAddr | DebugAranges | DebugInfo | DebugLine | DebugLineStr
        | DebugRanges | DebugRngLists | DebugStr | DebugStrOffsets => {
            contents(&elf, bytes, id.name()).unwrap_or_default()
        }
        _ => Bytes::default(),
    };
    DwarfSections::load(|id| Ok::<_, ()>((id, section(id)))).ok()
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
    let unpacked = stored.decompress().ok()?.into_owned();
    bytes.slice(index(range.offset)..).slice(..stored.data.len()).evict();
    Some(unpacked.into())
}
