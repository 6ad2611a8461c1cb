//! Functions as a profile counts them: each with the pieces that the compiler split off it, and
//! with or without a name. This is for ptstat, and no promised API.

use super::{
    Symbol, Symbolizer,
    file_index::FileIndex,
    ifunc::Ifunc,
    name::Name,
    setjmp,
    suffix::{self, Piece},
    table::{Function, Kind},
};
use crate::{CodeFile, CodeSpace, Location};
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::Arc};

/// A stretch of a file that lies in one piece of a function, or between two.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Region {
    /// In the file.
    pub offsets: Range<u64>,
    /// The piece's [start](Symbol::start), which `.eh_frame` may tell even without a symbol.
    pub start: Option<u64>,
    /// How far from that the place is that was asked about.
    pub distance: u64,
    /// For the place that was asked about.
    pub(super) symbol: Option<Symbol>,
}

impl Region {
    pub(super) fn new(offsets: Range<u64>, symbol: Option<Symbol>) -> Self {
        let start = symbol.as_ref().map(Symbol::start);
        Self { offsets, start, distance: symbol.as_ref().map_or(0, Symbol::offset), symbol }
    }
}

/// The whole function that a place belongs to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Routine {
    /// Demangled, with control characters escaped.
    pub name: Option<String>,
    /// The address that it was linked for. Stubs and generated code have none, as all of one name
    /// stand for the same function.
    pub address: Option<u64>,
    /// The name of its source file, if the symbol table tells, as it does for a static function.
    pub source: Option<String>,
    /// How far the place is from its start. This wraps around.
    pub distance: u64,
    /// Whether to get to the start of the place's piece from elsewhere is to call the function.
    pub is_entry: bool,
    /// It has no name, but its code is that of `setjmp`.
    pub is_setjmp: bool,
    /// Whether the user means it.
    pub is_wanted: bool,
}

/// A name that a user has typed for a function.
#[derive(Debug)]
pub struct Wanted {
    name: String,
    /// By the address of the file, which the symbolizer keeps alive.
    ifuncs: FxHashMap<usize, Ifunc>,
}

impl Wanted {
    /// It is kept for one [`Symbolizer`], and remembers what the name means in each file.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ifuncs: FxHashMap::default() }
    }

    fn ifunc_in(&mut self, index: &FileIndex) -> &Ifunc {
        let entry = self.ifuncs.entry(Arc::as_ptr(&index.file).addr());
        entry.or_insert_with(|| Ifunc::find(index, &self.name))
    }

    /// Whether it means the function at `address`, which may have a symbol.
    fn means(&mut self, index: &FileIndex, address: u64, function: Option<&Function>) -> bool {
        let ifunc = self.ifunc_in(index);
        let has_resolver = ifunc.has_resolver;
        ifunc.implementations.contains(&address)
            || function.is_some_and(|function| match function.is_resolver() {
                true => shown_name(function) == self.name,
                false => {
                    function.is_called(&self.name)
                        || has_resolver && function.name.is_clone_of(&self.name)
                }
            })
    }
}

impl Symbol {
    /// Its names and aliases, each also without parameters, generic arguments and suffixes. A
    /// resolver has none, as its symbol means the function that it picks.
    #[doc(hidden)]
    pub fn spellings(&self) -> Vec<String> {
        let names = self.function.names().filter(|_| !self.function.is_resolver());
        names.flat_map(|(name, _)| name.spellings()).collect()
    }
}

impl Symbolizer {
    /// Whether any function in the symbols of `file` [is called](Symbol::is_called) `name`.
    #[doc(hidden)]
    pub fn has_function(&self, file: &Arc<CodeFile>, name: &str) -> bool {
        self.index(file).table().functions().any(|function| function.is_called(name))
    }

    /// The function that holds `location` in `space`. This costs more than finding its region.
    #[doc(hidden)]
    pub fn routine(
        &self,
        space: &CodeSpace,
        location: Location<'_>,
        mut wanted: Option<&mut Wanted>,
    ) -> Option<Routine> {
        let region = self.region(location);
        let (piece_start, into_piece) = (region.start?, region.distance);
        let piece = region.symbol.map(|symbol| symbol.function);
        if let Some(function) = piece.as_ref().filter(|it| !it.name.is_linked()) {
            let is_wanted = wanted.is_some_and(|wanted| {
                function.is_called(&wanted.name) || self.stands_in(space, &function.name, wanted)
            });
            return Some(Routine {
                name: Some(function.name.readable().into()),
                address: None,
                source: None,
                distance: into_piece,
                is_entry: true,
                is_setjmp: false,
                is_wanted,
            });
        }

        let index = self.index(location.file);
        // A piece that is asked for by its own name is kept apart.
        let is_asked_for = |piece: &Function| {
            let name = &piece.name;
            suffix::piece(name.raw()).is_some()
                && wanted.as_ref().is_some_and(|wanted| name.is_exactly(&wanted.name))
        };
        let (start, whole, is_entry) = match piece {
            Some(piece) if is_asked_for(&piece) => (piece_start, Some(piece), true),
            _ => index.whole(piece_start, piece),
        };
        let whole = whole.as_deref();
        Some(Routine {
            name: whole.map(shown_name),
            address: Some(start),
            source: whole.and_then(|it| it.source.as_ref()?.file_name()),
            distance: (piece_start + into_piece).wrapping_sub(start),
            is_entry,
            is_setjmp: whole.is_none() && setjmp::is_at(start, &index.layout),
            is_wanted: wanted.as_mut().is_some_and(|wanted| wanted.means(&index, start, whole)),
        })
    }

    /// Whether `name` is of a stub for an IFUNC whose implementations are not known. A call of the
    /// stub then counts as one of the function.
    fn stands_in(&self, space: &CodeSpace, name: &Name, wanted: &mut Wanted) -> bool {
        let is_opaque = |file: &Arc<CodeFile>, wanted: &mut Wanted| {
            wanted.ifunc_in(&self.index(file)).is_opaque()
        };
        name.target().is_some_and(|target| target.matches(&wanted.name))
            && space.mappings().any(|mapping| is_opaque(mapping.start.file, wanted))
    }
}

fn shown_name(function: &Function) -> String {
    let name = function.name.raw();
    if function.kind == Kind::Resolver && !name.ends_with(b".resolver") {
        // Its symbol is the name of the function that it picks.
        format!("{}.resolver", function.name.readable())
    } else if suffix::piece(name) == Some(Piece::Part) {
        // This is all that is left of a function whose start was inlined everywhere.
        Name::new(suffix::without(Piece::Part, name).into()).readable().into()
    } else {
        function.name.readable().into()
    }
}
