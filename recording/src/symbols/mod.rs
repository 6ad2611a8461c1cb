//! Function names and source lines for places in code files.
//!
//! ```
//! use libipt_recording::{CodeSpace, Elf, perf::CodeSearch, symbols::Symbolizer};
//!
//! # if !cfg!(target_os = "linux") { return Ok(()) }
//! let mut space = CodeSpace::new();
//! space.map_elf(&Elf::open(std::env::current_exe()?)?, Some(0x40_0000));
//! let symbolizer = Symbolizer::new(&CodeSearch::default());
//!
//! let location = space.locate(0x40_1234).expect("the program is larger than that");
//! if let Some(symbol) = symbolizer.symbol(location) {
//!     println!("{symbol}"); // main+0x14
//! }
//! if let Some(line) = symbolizer.source_line(location) {
//!     println!("{line}"); // /src/main.c:12
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod debug_file;
mod elf_file;
mod exception_table;
mod jitdump;
pub(crate) mod kallsyms;
mod layout;
mod lines;
mod name;
mod plt;
mod table;
#[cfg(test)]
mod tests;
mod unwind;

use crate::{CodeFile, Location, code_file::Naming, code_search::CodeSearch};
use jitdump::Jitdump;
use layout::Layout;
use libipt::Bytes;
use lines::Lines;
use name::Name;
use object::{Object, ObjectKind};
use rustc_hash::FxHashMap;
use std::{
    fmt,
    ops::Range,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};
use table::{Function, Kind, Table};
use unwind::UnwindTable;

/// Looks up functions and source lines. Threads can share one.
///
/// A file's symbols are read when it is first asked about, and its line tables when a line is.
/// After that a lookup is a binary search. What is missing or damaged just gives no answer.
#[derive(Debug)]
pub struct Symbolizer {
    search: CodeSearch,
    /// By the address of the `CodeFile`, which the entry keeps alive.
    files: Mutex<FxHashMap<usize, Arc<FileIndex>>>,
}

impl Symbolizer {
    /// Separate debug files are looked for in the sysroot and the build-id cache of `search`.
    pub fn new(search: &CodeSearch) -> Self {
        Self { search: search.clone(), files: Mutex::default() }
    }

    /// The function that holds `location`.
    pub fn symbol(&self, location: Location<'_>) -> Option<Symbol> {
        self.region(location).symbol
    }

    /// Like [`symbol`](Self::symbol), and how far the answer holds.
    #[doc(hidden)]
    pub fn region(&self, location: Location<'_>) -> Region {
        let Location { file, offset } = location;
        let index = self.index(file);
        match &file.naming {
            Naming::Content => index.region(offset, &self.search),
            Naming::KernelSymbol => Region {
                offsets: 0..u64::MAX,
                symbol: Symbol::generated(file.name.as_bytes().into(), offset, offset),
            },
            Naming::PerfMap { map, shift } => {
                let own = index.region(offset, &self.search);
                if own.symbol.is_some() {
                    return own;
                }
                let address = offset.wrapping_add(*shift);
                let found = map.find(address);
                let symbol = found.and_then(|(name, into)| Symbol::generated(name, address, into));
                Region { offsets: offset..offset.saturating_add(1), symbol }
            }
        }
    }

    /// How far from `call`, which is any byte of a call instruction, an exception lands that
    /// passes through that call. The distance wraps around.
    #[doc(hidden)]
    pub fn distance_to_landing_pad(&self, call: Location<'_>) -> Option<u64> {
        let index = self.index(call.file);
        let address = index.layout.address_of(call.offset)?;
        let unwind = index.unwind();
        let function = unwind.find(address)?;
        let pad =
            exception_table::landing_pad(function, address, &index.layout, unwind.address_size)?;
        Some(pad.wrapping_sub(address))
    }

    /// The line that `location` was compiled from. For inlined code it is the innermost one.
    pub fn source_line(&self, location: Location<'_>) -> Option<SourceLine> {
        let index = self.index(location.file);
        match &index.jitdump {
            Some(dump) => dump.source_line(location.offset),
            None => index.lines(&self.search)?.find(index.layout.address_of(location.offset)?),
        }
    }

    fn index(&self, file: &Arc<CodeFile>) -> Arc<FileIndex> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = files.entry(Arc::as_ptr(file).addr());
        Arc::clone(entry.or_insert_with(|| Arc::new(FileIndex::new(file))))
    }
}

/// A stretch of a file that lies in one function, or between two.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Region {
    pub offsets: Range<u64>,
    /// For the place that was asked about.
    pub symbol: Option<Symbol>,
}

/// A place in a function. It displays as `name+0x1f`.
#[derive(Clone, Debug)]
pub struct Symbol {
    function: Arc<Function>,
    offset: u64,
}

impl Symbol {
    /// The place `address`, which is `offset` bytes into generated code called `name`.
    fn generated(name: Bytes, address: u64, offset: u64) -> Option<Self> {
        let name = Some(name).filter(|name| !name.is_empty()).map(Name::of_generated)?;
        let (address, kind) = (address - offset, Kind::Code);
        let function =
            Function { address, end: u64::MAX, has_size: false, kind, is_local: false, name };
        Some(Self { function: Arc::new(function), offset })
    }

    /// The function's name, demangled, with control characters escaped. A stub in the procedure
    /// linkage table is `name@plt`.
    pub fn name(&self) -> &str {
        self.function.name.readable()
    }

    /// Whether a user who types `name` means this function: it is the [name](Self::name), that
    /// without a C++ parameter list, or the mangled name.
    pub fn is_called(&self, name: &str) -> bool {
        self.function.name.matches(name)
    }

    /// The address that the function's start was linked for or, in a jitdump, its offset. It
    /// identifies the function within its file.
    pub fn start(&self) -> u64 {
        self.function.address
    }

    /// How far the place is from the function's start.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether this is part of the procedure linkage table, which only passes calls on.
    pub fn is_stub(&self) -> bool {
        self.function.name.is_stub()
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:#x}", self.name(), self.offset)
    }
}

/// A line of source code. It displays as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    file: String,
    line: u32,
}

impl SourceLine {
    /// The path as the compiler saw it, with control characters escaped.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line, counted from 1.
    pub fn line(&self) -> u32 {
        self.line
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What has been read of one file so far.
#[derive(Debug)]
struct FileIndex {
    file: Arc<CodeFile>,
    layout: Layout,
    jitdump: Option<Jitdump>,
    separate: OnceLock<Option<CodeFile>>,
    table: OnceLock<Table>,
    unwind: OnceLock<UnwindTable>,
    lines: OnceLock<Option<Lines>>,
}

impl FileIndex {
    fn new(file: &Arc<CodeFile>) -> Self {
        Self {
            file: Arc::clone(file),
            layout: Layout::new(file),
            jitdump: file.bytes().and_then(Jitdump::read),
            separate: OnceLock::new(),
            table: OnceLock::new(),
            unwind: OnceLock::new(),
            lines: OnceLock::new(),
        }
    }

    fn region(&self, offset: u64, search: &CodeSearch) -> Region {
        if let Some(dump) = &self.jitdump {
            return dump.region(offset);
        }
        let (offsets, address) = self.layout.stretch_at(offset);
        let Some(address) = address else { return Region { offsets, symbol: None } };
        let (addresses, function) = self.table(search).find(address);
        let start = offset.saturating_sub(address - addresses.start);
        let end = offset.saturating_add(addresses.end - address);
        let symbol =
            function.map(|it| Symbol { offset: address - it.address, function: Arc::clone(it) });
        Region { offsets: offsets.start.max(start)..offsets.end.min(end), symbol }
    }

    fn unwind(&self) -> &UnwindTable {
        self.unwind.get_or_init(|| UnwindTable::read(&self.file, &self.layout))
    }

    /// The separate debug file.
    fn separate(&self, search: &CodeSearch) -> Option<&CodeFile> {
        self.separate.get_or_init(|| debug_file::find(&self.file, search)).as_ref()
    }

    fn table(&self, search: &CodeSearch) -> &Table {
        self.table.get_or_init(|| {
            if elf_file::parse(&self.file).is_some_and(|elf| elf.kind() == ObjectKind::Core) {
                return Table::new(kallsyms::beside(&self.file));
            }
            let mut functions = elf_file::functions(&self.file);
            functions.extend(self.separate(search).into_iter().flat_map(elf_file::functions));
            functions.extend(plt::stubs(&self.file, &functions));
            Table::new(functions)
        })
    }

    fn lines(&self, search: &CodeSearch) -> Option<&Lines> {
        let read = || Lines::read(&self.file).or_else(|| Lines::read(self.separate(search)?));
        self.lines.get_or_init(read).as_ref()
    }
}
