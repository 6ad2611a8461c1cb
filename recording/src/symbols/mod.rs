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

mod binary;
mod debug_file;
mod dwarf;
mod dynamic;
mod elf_file;
mod exception_table;
mod file_index;
mod ifunc;
mod jitdump;
pub(crate) mod kallsyms;
mod layout;
mod name;
mod nesting;
mod pieces;
mod plt;
mod references;
mod routine;
mod setjmp;
mod suffix;
mod table;
#[cfg(test)]
mod tests;
mod units;
mod unwind;

#[doc(hidden)]
pub use {
    binary::Binary,
    elf_file::TableEntry,
    routine::{Region, Routine, Wanted},
    suffix::original_name,
    units::{Definition, Line, Scope, Span, Unit, UnitId},
};

use crate::{CodeFile, Location, code_file::Naming, code_search::CodeSearch};
use file_index::FileIndex;
use libipt::Bytes;
use name::Name;
use rustc_hash::FxHashMap;
use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};
use table::{Function, Kind};

/// Looks up functions and source lines. Threads can share one.
///
/// A file's symbols are read when it is first asked about, and the line table of a compilation
/// unit when a line in it is. After that a lookup is a binary search. What is missing or damaged
/// just gives no answer.
#[derive(Debug)]
pub struct Symbolizer {
    search: Arc<CodeSearch>,
    /// By the address of the `CodeFile`, which the entry keeps alive.
    files: Mutex<FxHashMap<usize, Arc<FileIndex>>>,
}

impl Symbolizer {
    /// Separate debug files are looked for in the sysroot and the caches of `search`.
    pub fn new(search: &CodeSearch) -> Self {
        Self { search: Arc::new(search.clone()), files: Mutex::default() }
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
            Naming::Content | Naming::Jitdump(_) => index.region(offset),
            Naming::KernelSymbol => {
                let symbol = Symbol::generated(file.name.as_bytes().into(), offset, offset);
                Region::new(0..u64::MAX, symbol)
            }
            Naming::PerfMap { map, shift } => {
                let own = index.region(offset);
                if own.symbol.is_some() {
                    return own;
                }
                let offsets = offset..offset.saturating_add(1);
                let address = offset.wrapping_add(*shift);
                match map.find(address) {
                    Some((name, into)) => {
                        Region::new(offsets, Symbol::generated(name, address, into))
                    }
                    None => Region { offsets, ..own },
                }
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
        let function = unwind.find(address).1?;
        let pad =
            exception_table::landing_pad(function, address, &index.layout, unwind.address_size)?;
        Some(pad.wrapping_sub(address))
    }

    /// The line that `location` was compiled from. For inlined code it is the innermost one.
    pub fn source_line(&self, location: Location<'_>) -> Option<SourceLine> {
        let index = self.index(location.file);
        match &index.jitdump {
            Some(dump) => dump.source_line(location.offset),
            None => index.dwarf()?.line(index.layout.address_of(location.offset)?),
        }
    }

    /// The functions that `location` is in, innermost first: those that were inlined there, and
    /// last the one that they were inlined into.
    ///
    /// Without debug information, that one alone is given, named by its symbol. The list is empty
    /// if nothing is known.
    ///
    /// ```
    /// use libipt_recording::{CodeSpace, Elf, perf::CodeSearch, symbols::Symbolizer};
    ///
    /// # if !cfg!(target_os = "linux") { return Ok(()) }
    /// let mut space = CodeSpace::new();
    /// space.map_elf(&Elf::open(std::env::current_exe()?)?, Some(0x40_0000));
    /// let symbolizer = Symbolizer::new(&CodeSearch::default());
    ///
    /// let location = space.locate(0x40_1234).expect("the program is larger than that");
    /// for frame in symbolizer.inline_frames(location) {
    ///     let line = frame.source_line().map_or("?".into(), ToString::to_string);
    ///     // square at /src/math.h:3, then main at /src/main.c:12
    ///     println!("{} at {line}", frame.name().unwrap_or("?"));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn inline_frames(&self, location: Location<'_>) -> Vec<InlineFrame> {
        let index = self.index(location.file);
        let described = || Some(index.dwarf()?.frames(index.layout.address_of(location.offset)?));
        let mut frames = described().unwrap_or_default();
        if frames.is_empty() {
            frames.push(InlineFrame { name: None, line: self.source_line(location) });
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.name.is_none()) {
            outermost.name = self.symbol(location).map(|symbol| symbol.function.name.clone());
        }
        if let [InlineFrame { name: None, line: None }] = frames[..] {
            frames.clear();
        }
        frames
    }

    fn index(&self, file: &Arc<CodeFile>) -> Arc<FileIndex> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = files.entry(Arc::as_ptr(file).addr());
        Arc::clone(entry.or_insert_with(|| Arc::new(FileIndex::new(file, &self.search))))
    }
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
        let function = Function::new(address - offset..u64::MAX, Kind::Code, name);
        Some(Self { function: Arc::new(function), offset })
    }

    /// The function's name, demangled, with control characters escaped. A stub in the procedure
    /// linkage table is `name@plt`.
    pub fn name(&self) -> &str {
        self.function.name.readable()
    }

    /// Whether a user who types `name` means this function: it is the [name](Self::name) or an
    /// alias, mangled or not. It may lack a C++ parameter list, generic arguments, and what the
    /// compiler has added, such as `.isra.0`.
    pub fn is_called(&self, name: &str) -> bool {
        self.function.is_called(name)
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

/// One of the [functions that a place is in](Symbolizer::inline_frames).
#[derive(Clone, Debug)]
pub struct InlineFrame {
    name: Option<Name>,
    line: Option<SourceLine>,
}

impl InlineFrame {
    /// The function's name, demangled, with control characters escaped.
    pub fn name(&self) -> Option<&str> {
        self.name.as_ref().map(Name::readable)
    }

    /// The line of this function: for the innermost that of the place itself, and for each other
    /// that of the call which was inlined.
    pub fn source_line(&self) -> Option<&SourceLine> {
        self.line.as_ref()
    }
}
