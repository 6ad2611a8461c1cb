//! Which addresses lie in one function, by gdb and readelf alone.
//!
//! Names cannot be compared: gdb and ptstat choose different aliases and spell templates
//! differently, and stripped code has none.

use std::{collections::HashMap, ops::Range, process::Command};

use crate::gdb::{Place, Seen};

pub(crate) struct Functions<'a> {
    seen: &'a Seen,
    places: HashMap<u64, &'a Place>,
    /// What the unwind tables give as functions, in order.
    bounds: Vec<Range<u64>>,
}

impl<'a> Functions<'a> {
    pub(crate) fn new(seen: &'a Seen) -> Self {
        let places = seen.places.iter().map(|place| (place.address, place)).collect();
        let files = seen.files.iter().filter(|file| file.path.starts_with('/'));
        let mut bounds = Vec::from_iter(files.flat_map(|it| unwind_table(&it.path, it.start)));
        bounds.sort_by_key(|bounds| bounds.start);
        Self { seen, places, bounds }
    }

    pub(crate) fn are_same(&self, a: u64, b: u64) -> bool {
        let (one, other) = (self.places[&a], self.places[&b]);
        let is_piece = |place: &Place| place.symbol.as_deref().is_some_and(|it| stem(it) != it);
        let share_a_name = names(one).any(|name| names(other).any(|it| it == name));
        self.file(a) == self.file(b)
            && (self.start(a) == self.start(b)
                || one.dwarf_start.is_some() && one.dwarf_start == other.dwarf_start
                || share_a_name && (is_piece(one) || is_piece(other)))
    }

    pub(crate) fn symbol(&self, address: u64) -> Option<&str> {
        self.places[&address].symbol.as_deref()
    }

    /// The entry of the unwind table that covers `address`.
    pub(crate) fn bounds(&self, address: u64) -> Option<&Range<u64>> {
        self.last_bounds(address).filter(|bounds| bounds.contains(&address))
    }

    pub(crate) fn has_known_bounds(&self, address: u64) -> bool {
        self.symbol(address).is_some() || self.bounds(address).is_some()
    }

    /// For people.
    pub(crate) fn describe(&self, address: u64) -> String {
        let start = self.start(address);
        let name = self.symbol(address).map_or_else(|| format!("{start:#x}"), Into::into);
        let file = self.file(address).rsplit('/').next().unwrap_or_default();
        format!("{name}+{:#x} in {file}", address - start)
    }

    /// Without a symbol or an entry of the unwind table, all code between two entries is one.
    fn start(&self, address: u64) -> u64 {
        let edge = |it: &Range<u64>| if address < it.end { it.start } else { it.end };
        self.places[&address].symbol_start.or(self.last_bounds(address).map(edge)).unwrap_or(0)
    }

    /// The last entry of the unwind tables that starts at or before `address`.
    fn last_bounds(&self, address: u64) -> Option<&Range<u64>> {
        self.bounds[..self.bounds.partition_point(|bounds| bounds.start <= address)].last()
    }

    fn file(&self, address: u64) -> &'a str {
        self.seen.files.iter().rfind(|file| file.start <= address).map_or("", |file| &file.path)
    }
}

/// The symbol of a piece may derive from another alias than gdb shows for the whole.
fn names(place: &Place) -> impl Iterator<Item = &str> {
    [&place.symbol, &place.dwarf_name].into_iter().flatten().map(|name| stem(name))
}

/// The name of the function that GCC split `symbol` off.
fn stem(symbol: &str) -> &str {
    let end = [".cold", ".part."].iter().filter_map(|suffix| symbol.find(suffix)).min();
    &symbol[..end.unwrap_or(symbol.len())]
}

/// The ranges in `.eh_frame` of a position-independent file that is loaded at `base`.
fn unwind_table(path: &str, base: u64) -> Vec<Range<u64>> {
    let mut readelf = Command::new("readelf");
    readelf.env_remove("DEBUGINFOD_URLS").args(["--debug-dump=no-follow-links,frames", path]);
    let range = |line: &str| {
        let (start, end) = line.split_once(" pc=")?.1.split_once("..")?;
        let address = |text| u64::from_str_radix(text, 16).ok().map(|offset| base + offset);
        Some(address(start)?..address(end)?)
    };
    String::from_utf8_lossy(&crate::run(&mut readelf)).lines().filter_map(range).collect()
}
