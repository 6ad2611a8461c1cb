//! Which function an address belongs to.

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
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// The name of all the code in a file that has no symbol.
const NO_SYMBOL: &str = "[unknown]";

/// Past this many functions, code without a symbol is no longer named after its address.
const MOST_FUNCTIONS: usize = 1 << 18;

/// An address and what its symbol says about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// In the running process.
    pub(crate) ip: u64,
    /// The same in every process; see [`homes`](super::homes).
    pub(crate) home: u64,
    pub(crate) function: FunctionId,
    pub(crate) is_entry: bool,
    pub(crate) has_symbol: bool,
    /// The flow was broken off before the instruction here, which may never run.
    pub(crate) is_pending: bool,
}

/// A function without a symbol.
#[derive(Clone, Copy)]
struct Nameless {
    id: FunctionId,
    /// No instruction has run yet at the address that it is named after.
    is_pending: bool,
}

/// A stretch of a file in which all addresses have the same function.
#[derive(Clone, Default)]
struct Stretch {
    /// The address of the file, which the symbolizer keeps alive.
    file: usize,
    offsets: Range<u64>,
    function: FunctionId,
    /// The offset at which calls enter the function.
    entry: Option<u64>,
    has_symbol: bool,
}

struct FunctionInfo {
    function: Function,
    /// The function that this is the cold part of, or else itself.
    whole: FunctionId,
    role: Role,
    is_wanted: bool,
}

/// The functions met so far. Those with the same symbol name in the same file count as one.
pub(crate) struct Functions {
    symbolizer: Symbolizer,
    homes: Homes,
    /// The one that was looked up last. The next address is mostly in it too.
    last: Stretch,
    is_one_process: bool,
    is_per_thread: bool,
    /// The name that the user asked about.
    wanted: Option<String>,
    entries: Vec<FunctionInfo>,
    by_name: FxHashMap<Function, FunctionId>,
    /// By the address of the file, which the symbolizer keeps alive, and the symbol's start.
    by_symbol: FxHashMap<(usize, Option<u64>), FunctionId>,
    /// Those without a symbol, by their file's [`NO_SYMBOL`] and their address or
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
            wanted: None,
            entries: Vec::new(),
            by_name: Default::default(),
            by_symbol: Default::default(),
            by_address: Default::default(),
            away: Vec::new(),
        }
    }

    /// Makes [`is_wanted`](Self::is_wanted) true of the functions called `name`.
    pub(crate) fn want(&mut self, name: &str) {
        self.wanted = Some(name.into());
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
            self.last = self.look_up(location);
        }
        let Stretch { function, entry, has_symbol, .. } = self.last;
        let is_entry = entry == Some(location.offset);
        let home = self.homes.of(space, ip, location);
        Place { ip, home, function, is_entry, has_symbol, is_pending: false }
    }

    fn look_up(&mut self, location: Location<'_>) -> Stretch {
        let Region { offsets, symbol, .. } = self.symbolizer.region(location);
        let file = Arc::as_ptr(location.file).addr();
        let key = (file, symbol.as_ref().map(|symbol| symbol.start()));
        let function = self.by_symbol.get(&key).copied().unwrap_or_else(|| {
            let name = symbol.as_ref().map_or(NO_SYMBOL, |symbol| symbol.name());
            let id = self.named(name, location.file.name());
            if let (Some(symbol), Some(wanted)) = (&symbol, &self.wanted) {
                self.entries[id.index()].is_wanted |= symbol.is_called(wanted);
            }
            self.by_symbol.insert(key, id);
            id
        });
        let start = symbol.as_ref().map(|symbol| location.offset.wrapping_sub(symbol.offset()));
        let entry = start.filter(|_| self.whole(function) == function);
        Stretch { file, offsets, function, entry, has_symbol: symbol.is_some() }
    }

    /// Where an exception lands that passes through the call that returns to `return_address`, by
    /// the exception table of the calling function.
    #[allow(dead_code)]
    pub(crate) fn landing_pad(&mut self, space: &CodeSpace, return_address: u64) -> Option<u64> {
        // A call that never returns may be the last instruction of its function.
        let call = return_address.checked_sub(1)?;
        Some(call.wrapping_add(self.symbolizer.distance_to_landing_pad(space.locate(call)?)?))
    }

    /// The function that a call to `place` enters. Without a symbol it is named after the address
    /// at which it first ran.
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
            let info = &mut self.entries[function.id.index()];
            info.function.name = format!("{:#x}", place.ip);
            info.is_wanted |= self.wanted.as_ref() == Some(&info.function.name);
        }
    }

    #[cold]
    fn named_after(&mut self, place: Place) -> FunctionId {
        let file = self.get(place.function).file.clone();
        let name = format!("{:#x}", place.ip);
        if self.is_by_home() {
            // Another process may have had another function of this file at this address.
            return self.add(Function { name, file });
        }
        if !self.is_per_thread && place.ip != place.home {
            self.away.push(place);
        }
        self.named(&name, &file)
    }

    pub(crate) fn named(&mut self, name: &str, file: &str) -> FunctionId {
        let function = Function { name: name.into(), file: file.into() };
        if let Some(&id) = self.by_name.get(&function) {
            return id;
        }
        let id = self.add(function.clone());
        self.by_name.insert(function, id);
        id
    }

    fn add(&mut self, function: Function) -> FunctionId {
        let (name, file) = (function.name.as_str(), function.file.as_str());
        let hot_name = name.split(" [clone .cold").next().and_then(|it| it.split(".cold").next());
        let whole = hot_name.filter(|&hot| hot != name).map(|hot| self.named(hot, file));
        // Compilers name their specialised copies like `f.isra.0` and `f(int) [clone .part.0]`.
        let rest = self.wanted.as_ref().and_then(|wanted| name.strip_prefix(wanted));
        let is_wanted = rest.is_some_and(|rest| {
            rest.is_empty() || rest.starts_with('.') || rest.starts_with(" [clone ")
        });
        let id = FunctionId(self.entries.len() as u32);
        let role = Role::of(name);
        self.entries.push(FunctionInfo { function, whole: whole.unwrap_or(id), role, is_wanted });
        id
    }

    pub(crate) fn get(&self, id: FunctionId) -> &Function {
        &self.entries[id.index()].function
    }

    /// The same for a function and for the cold part that the compiler split off it.
    pub(crate) fn whole(&self, id: FunctionId) -> FunctionId {
        self.entries[id.index()].whole
    }

    pub(crate) fn role(&self, id: FunctionId) -> Role {
        self.entries[id.index()].role
    }

    pub(crate) fn is_wanted(&self, id: FunctionId) -> bool {
        self.entries[id.index()].is_wanted
    }
}
