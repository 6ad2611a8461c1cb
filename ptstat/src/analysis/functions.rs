//! Which function an address belongs to.

#[cfg(feature = "cli")]
use crate::analysis::requests::Requests;
use crate::analysis::{homes::Homes, profile::Function, stacks::Role};
use libipt_recording::{
    CodeSpace, Location,
    symbols::{Region, Symbolizer},
};
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::Arc};

/// An index into [`Functions`]. It depends on how the trace was decoded, so output must not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FunctionId(u32);

impl FunctionId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The name of all the code in a file that has no symbol.
pub(crate) const NO_SYMBOL: &str = "[unknown]";

/// Past this many functions, code without a symbol is no longer named after its address.
const MOST_FUNCTIONS: usize = 1 << 18;

/// An address and what its symbol says about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// In the running process.
    pub(crate) ip: u64,
    /// The same in every process; see [`homes`](super::homes).
    pub(crate) home: u64,
    /// For a `.cold` or `.part` piece, the function that it was split off.
    pub(crate) function: FunctionId,
    /// To get here from another function is to call this one.
    pub(crate) is_entry: bool,
    /// The function's bounds are known, from a symbol or from `.eh_frame`. If not, `function`
    /// stands for all such code in the file.
    pub(crate) has_symbol: bool,
    /// The flow was broken off before the instruction here, which may never run.
    pub(crate) is_pending: bool,
}

/// A function of unknown bounds.
#[derive(Clone, Copy)]
struct Nameless {
    id: FunctionId,
    /// No instruction has run yet at the address that it is named after.
    is_pending: bool,
}

/// A function's code, or one of several pieces of it.
#[derive(Clone, Copy, Default)]
struct Piece {
    function: FunctionId,
    /// Calls enter the function at its start.
    is_entry: bool,
    has_symbol: bool,
}

/// A stretch of a file that lies in one piece.
#[derive(Default)]
struct Stretch {
    /// The address of the file, which the symbolizer keeps alive.
    file: usize,
    offsets: Range<u64>,
    piece: Piece,
    /// The offset of the piece's start.
    start: u64,
}

struct FunctionInfo {
    function: Function,
    role: Role,
}

/// The functions met so far. Each is a place in a file, so several may have one name.
pub(crate) struct Functions {
    symbolizer: Symbolizer,
    homes: Homes,
    /// The one that was looked up last. The next address is mostly in it too.
    last: Stretch,
    is_one_process: bool,
    is_per_thread: bool,
    #[cfg(feature = "cli")]
    pub(crate) requests: Requests,
    entries: Vec<FunctionInfo>,
    by_name: FxHashMap<Function, FunctionId>,
    /// By the address of the file, which the symbolizer keeps alive, and the start.
    pieces: FxHashMap<(usize, Option<u64>), Piece>,
    /// Those of unknown bounds, by their file's [`NO_SYMBOL`] and their address or
    /// [home](Self::is_by_home).
    by_address: FxHashMap<(FunctionId, u64), Nameless>,
    /// The entries of those in `by_address` that the first process had away from their homes.
    away: Vec<Place>,
}

impl Functions {
    pub(crate) fn new(symbolizer: Symbolizer) -> Self {
        Self {
            symbolizer,
            homes: Homes::default(),
            last: Stretch::default(),
            is_one_process: true,
            is_per_thread: false,
            #[cfg(feature = "cli")]
            requests: Requests::default(),
            entries: Vec::new(),
            by_name: Default::default(),
            pieces: Default::default(),
            by_address: Default::default(),
            away: Vec::new(),
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn symbolizer(&self) -> &Symbolizer {
        &self.symbolizer
    }

    /// Whether all code so far ran in one process. Its addresses then name code better than homes,
    /// as they also tell two mappings of one file apart.
    #[inline]
    pub(crate) fn is_one_process(&self) -> bool {
        self.is_one_process
    }

    pub(crate) fn note_second_process(&mut self) {
        self.is_one_process = false;
        // From now on they are looked for at their homes.
        let moved: Vec<_> = std::mem::take(&mut self.away)
            .into_iter()
            .filter_map(|it| Some((it, self.by_address.remove(&(it.function, it.ip))?)))
            .collect();
        for (place, function) in moved {
            self.by_address.entry((place.function, place.home)).or_insert(function);
        }
    }

    /// For output that tells threads apart: code without a symbol is named after its address in
    /// the thread's own process.
    pub(crate) fn name_per_thread(&mut self) {
        self.is_per_thread = true;
    }

    /// Whether a function without a symbol is the same one in all processes.
    #[inline]
    fn is_by_home(&self) -> bool {
        !self.is_one_process && !self.is_per_thread
    }

    #[inline]
    fn key(&self, place: Place) -> (FunctionId, u64) {
        (place.function, if self.is_by_home() { place.home } else { place.ip })
    }

    pub(crate) fn place(&mut self, space: &CodeSpace, ip: u64) -> Place {
        self.place_at(space, ip, space.locate(ip))
    }

    /// Like [`place`](Self::place), for a caller who knows that `space` has `location` at `ip`.
    #[inline]
    pub(crate) fn place_at(
        &mut self,
        space: &CodeSpace,
        ip: u64,
        location: Option<Location<'_>>,
    ) -> Place {
        let Some(location) = location else {
            return Place { ip, home: ip, function: self.named(NO_SYMBOL, ""), ..Place::default() };
        };
        let file = Arc::as_ptr(location.file).addr();
        if self.last.file != file || !self.last.offsets.contains(&location.offset) {
            self.last = self.look_up(space, ip, location);
        }
        let Piece { function, is_entry, has_symbol } = self.last.piece;
        let is_entry = is_entry && location.offset == self.last.start;
        let home = self.homes.of(space, ip, location);
        Place { ip, home, function, is_entry, has_symbol, is_pending: false }
    }

    fn look_up(&mut self, space: &CodeSpace, ip: u64, location: Location<'_>) -> Stretch {
        let Region { offsets, start, distance, .. } = self.symbolizer.region(location);
        let file = Arc::as_ptr(location.file).addr();
        let piece = self.pieces.get(&(file, start)).copied().unwrap_or_else(|| {
            let piece = self.describe(space, ip, location);
            self.pieces.insert((file, start), piece);
            piece
        });
        Stretch { file, offsets, piece, start: location.offset.wrapping_sub(distance) }
    }

    #[cold]
    fn describe(&mut self, space: &CodeSpace, ip: u64, location: Location<'_>) -> Piece {
        let file = location.file.name();
        #[cfg(feature = "cli")]
        let (asked, has_name) = self.requests.routine(&self.symbolizer, space, location);
        #[cfg(not(feature = "cli"))]
        let asked = None;
        let Some(routine) = asked.or_else(|| self.symbolizer.routine(space, location, None)) else {
            return Piece { function: self.named(NO_SYMBOL, file), ..Piece::default() };
        };
        // Without a name, it is called after its start in the first process that ran its file.
        let home = self.homes.of(space, ip, location).wrapping_sub(routine.distance);
        let function = Function {
            name: routine.name.unwrap_or_else(|| format!("{home:#x}")),
            file: file.into(),
            address: routine.address,
            source: routine.source,
        };
        let id = self.id_of(function);
        let info = &mut self.entries[id.index()];
        #[cfg(feature = "cli")]
        self.requests.note_routine(id, &info.function, has_name);
        if routine.is_setjmp {
            info.role = Role::SetJump;
        }
        Piece { function: id, is_entry: routine.is_entry, has_symbol: true }
    }

    /// Where an exception lands that passes through the instruction with the byte at `address`, by
    /// the exception table of its function.
    pub(crate) fn landing_pad(&mut self, space: &CodeSpace, address: u64) -> Option<u64> {
        Some(address.wrapping_add(self.symbolizer.distance_to_landing_pad(space.locate(address)?)?))
    }

    /// The function that a call to `place` enters. One of unknown bounds is named after the
    /// address at which it first ran.
    #[inline]
    pub(crate) fn entered_at(&mut self, place: Place) -> FunctionId {
        if place.has_symbol {
            return place.function;
        }
        let key = self.key(place);
        match self.by_address.get(&key) {
            Some(&Nameless { id, is_pending }) => {
                if is_pending {
                    self.note_arrival(place);
                }
                id
            }
            None if self.by_address.len() >= MOST_FUNCTIONS => place.function,
            None => {
                let id = self.named_after(place);
                self.by_address.insert(key, Nameless { id, is_pending: place.is_pending });
                id
            }
        }
    }

    /// Control is at `place`. A function there that was called but has not run, perhaps in another
    /// process, takes its name from this address.
    #[cold]
    pub(crate) fn note_arrival(&mut self, place: Place) {
        if place.has_symbol || place.is_pending {
            return;
        }
        let key = self.key(place);
        if let Some(function) = self.by_address.get_mut(&key).filter(|it| it.is_pending) {
            function.is_pending = false;
            let (id, name) = (function.id, format!("{:#x}", place.ip));
            #[cfg(feature = "cli")]
            self.requests.note_name(id, &name);
            self.entries[id.index()].function.name = name;
        }
    }

    #[cold]
    fn named_after(&mut self, place: Place) -> FunctionId {
        let file = self.get(place.function).file.clone();
        let name = format!("{:#x}", place.ip);
        if self.is_by_home() {
            // Another process may have had another function of this file at this address.
            return self.add(Function { name, file, ..Function::default() });
        }
        if !self.is_per_thread && place.ip != place.home {
            self.away.push(place);
        }
        self.named(&name, &file)
    }

    pub(crate) fn named(&mut self, name: &str, file: &str) -> FunctionId {
        self.id_of(Function { name: name.into(), file: file.into(), ..Function::default() })
    }

    pub(crate) fn id_of(&mut self, function: Function) -> FunctionId {
        if let Some(&id) = self.by_name.get(&function) {
            return id;
        }
        let id = self.add(function.clone());
        self.by_name.insert(function, id);
        id
    }

    fn add(&mut self, function: Function) -> FunctionId {
        let id = FunctionId(self.entries.len() as u32);
        #[cfg(feature = "cli")]
        self.requests.note_name(id, &function.name);
        let role = Role::of(&function.name);
        self.entries.push(FunctionInfo { function, role });
        id
    }

    pub(crate) fn get(&self, id: FunctionId) -> &Function {
        &self.entries[id.index()].function
    }

    /// The files in which code has run.
    #[cfg(feature = "cli")]
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<libipt_recording::CodeFile>> {
        self.homes.files()
    }

    pub(crate) fn role(&self, id: FunctionId) -> Role {
        self.entries[id.index()].role
    }

    #[cfg(feature = "cli")]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (FunctionId, &Function)> {
        (0..).map(FunctionId).zip(self.entries.iter().map(|info| &info.function))
    }
}
