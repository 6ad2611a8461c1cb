//! What has been read of one file so far. Each part is read when it is first needed.

use super::{
    Region, Symbol, debug_file,
    dwarf::Dwarf,
    dynamic, elf_file,
    jitdump::Jitdump,
    kallsyms,
    layout::Layout,
    pieces::Pieces,
    plt,
    table::{Function, Kind, Table},
    unwind::{Entry, UnwindTable},
};
use crate::{CodeFile, code_search::CodeSearch};
use object::{Object, ObjectKind};
use rustc_hash::FxHashMap;
use std::{
    ops::Range,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

#[derive(Debug)]
pub(super) struct FileIndex {
    pub(super) file: Arc<CodeFile>,
    pub(super) layout: Layout,
    pub(super) jitdump: Option<Jitdump>,
    search: Arc<CodeSearch>,
    separate: OnceLock<Option<CodeFile>>,
    table: OnceLock<Table>,
    pieces: OnceLock<Pieces>,
    unwind: OnceLock<UnwindTable>,
    dwarf: OnceLock<Option<Dwarf>>,
    /// By their start: the functions without a symbol that DWARF was asked to name.
    described: Mutex<FxHashMap<u64, Option<Arc<Function>>>>,
}

/// What lies at an address.
struct Found {
    /// The addresses around it that have the same answer.
    addresses: Range<u64>,
    /// Where the function, or this piece of it, starts.
    start: Option<u64>,
    function: Option<Arc<Function>>,
}

impl FileIndex {
    pub(super) fn new(file: &Arc<CodeFile>, search: &Arc<CodeSearch>) -> Self {
        Self {
            file: Arc::clone(file),
            layout: Layout::new(file),
            jitdump: Jitdump::of(file),
            search: Arc::clone(search),
            separate: OnceLock::new(),
            table: OnceLock::new(),
            pieces: OnceLock::new(),
            unwind: OnceLock::new(),
            dwarf: OnceLock::new(),
            described: Mutex::default(),
        }
    }

    pub(super) fn region(&self, offset: u64) -> Region {
        if let Some(dump) = &self.jitdump {
            return dump.region(offset);
        }
        let (offsets, address) = self.layout.stretch_at(offset);
        let Some(address) = address else { return Region::new(offsets, None) };
        let Found { addresses, start, function } = self.find(address);
        let first = offset.saturating_sub(address - addresses.start);
        // No range of addresses can hold the highest one.
        let end = offset.saturating_add((addresses.end - address).max(1));
        Region {
            offsets: offsets.start.max(first)..offsets.end.min(end),
            start,
            distance: start.map_or(0, |start| address - start),
            symbol: function.map(|it| Symbol { offset: address - it.address, function: it }),
        }
    }

    fn find(&self, address: u64) -> Found {
        let (mut addresses, function) = self.table().find(address);
        if let Some(function) = function {
            // Without a size, a symbol would claim the stripped functions after it.
            let has_bounds = function.has_size || function.name.is_stub();
            let end = if has_bounds { u64::MAX } else { self.unwind().end_of(function.address) };
            if address < end {
                addresses.end = addresses.end.min(end);
                let (start, function) = (Some(function.address), Some(Arc::clone(function)));
                return Found { addresses, start, function };
            }
            addresses.start = addresses.start.max(end);
        }
        let (around, entry) = self.unwind().find(address);
        Found {
            addresses: addresses.start.max(around.start)..addresses.end.min(around.end),
            start: entry.map(|entry| entry.start),
            function: entry.and_then(|entry| self.described(entry)),
        }
    }

    /// The function of `entry` by its name in DWARF. `ld -x` drops local symbols but keeps that.
    fn described(&self, entry: &Entry) -> Option<Arc<Function>> {
        let dwarf = self.dwarf()?;
        let describe = || {
            let name = dwarf.function_name(entry.start).filter(|name| !name.is_empty())?;
            let function = Function::new(entry.start..entry.end, Kind::Code, name);
            Some(Arc::new(Function { has_size: true, ..function }))
        };
        let mut described = self.described.lock().unwrap_or_else(PoisonError::into_inner);
        described.entry(entry.start).or_insert_with(describe).clone()
    }

    pub(super) fn is_function_start(&self, address: u64) -> bool {
        self.find(address).start == Some(address)
    }

    /// For the piece at `start`, which may have a symbol: the start and the symbol of its whole
    /// function, and whether to get to the piece from elsewhere is to call that.
    pub(super) fn whole(
        &self,
        start: u64,
        mut function: Option<Arc<Function>>,
    ) -> (u64, Option<Arc<Function>>, bool) {
        let mut hot = None;
        if self.table().find(start).1.is_none_or(|symbol| symbol.address != start) {
            hot = self.unwind().hot_part(start, &self.layout).map(|hot| self.find(hot));
        }
        let hot_start = hot.as_ref().and_then(|hot| hot.start);
        if let Some(hot) = hot.filter(|_| hot_start.is_some()) {
            function = hot.function;
        }
        let is_hot = hot_start.is_none();
        match function {
            Some(piece) if piece.name.is_piece() => {
                let pieces = self.pieces.get_or_init(|| Pieces::new(self.table()));
                let found = pieces.membership(&piece, self.table(), &self.layout);
                (found.whole.address, Some(Arc::clone(found.whole)), is_hot && found.is_entry)
            }
            function => (hot_start.unwrap_or(start), function, is_hot),
        }
    }

    pub(super) fn unwind(&self) -> &UnwindTable {
        self.unwind.get_or_init(|| UnwindTable::read(&self.file, &self.layout))
    }

    /// The separate debug file.
    pub(super) fn separate(&self) -> Option<&CodeFile> {
        self.separate.get_or_init(|| debug_file::find(&self.file, &self.search)).as_ref()
    }

    pub(super) fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            if elf_file::parse(&self.file).is_some_and(|elf| elf.kind() == ObjectKind::Core) {
                return Table::new(kallsyms::beside(&self.file));
            }
            let mut functions = elf_file::functions(&self.file);
            if !elf_file::has_section(&self.file, ".dynsym") {
                functions.extend(dynamic::functions(&self.file, &self.layout));
            }
            functions.extend(self.separate().into_iter().flat_map(elf_file::functions));
            if !self.separate().is_some_and(|file| elf_file::has_section(file, ".symtab")) {
                let embedded = debug_file::embedded(&self.file);
                functions.extend(embedded.iter().flat_map(elf_file::functions));
            }
            functions.extend(plt::stubs(&self.file, &self.layout, &functions));
            Table::new(functions)
        })
    }

    pub(super) fn dwarf(&self) -> Option<&Dwarf> {
        let read = |file| Dwarf::read(file, &self.search);
        self.dwarf.get_or_init(|| read(&self.file).or_else(|| read(self.separate()?))).as_ref()
    }
}
