//! Which function an address belongs to, when symbols alias, nest or have no size.

use super::{
    layout::Layout,
    name::Name,
    references::{self, Reference},
    suffix,
};
use crate::fields::index;
use std::{cmp::Reverse, ops::Range, sync::Arc};

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub(super) address: u64,
    /// For a function without size: the end of its section, or the start of the next function.
    pub(super) end: u64,
    pub(super) has_size: bool,
    pub(super) kind: Kind,
    pub(super) is_local: bool,
    pub(super) name: Name,
    /// The other symbols at its address.
    pub(super) aliases: Vec<(Name, Kind)>,
    /// For a local symbol.
    pub(super) source: Option<Arc<Source>>,
}

/// A source file that a symbol table names. Each is an allocation of its own, whatever its name.
#[derive(Debug)]
pub(super) struct Source(pub(super) Name);

impl Source {
    /// `None` for what is no file that the programmer knows, such as a Rust codegen unit.
    pub(super) fn file_name(&self) -> Option<String> {
        let name = self.0.readable().rsplit('/').next()?;
        let (_, extension) = name.rsplit_once('.')?;
        let is_source = extension.len() <= 4 && extension.starts_with(char::is_alphabetic);
        (is_source && extension != "o").then(|| name.into())
    }
}

/// Of several symbols at one address, an earlier kind is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Code,
    /// Picks the implementation of the function whose name it bears.
    Resolver,
    Label,
}

impl Function {
    /// A global one without a size.
    pub(super) fn new(addresses: Range<u64>, kind: Kind, name: Name) -> Self {
        Self {
            address: addresses.start,
            end: addresses.end,
            has_size: false,
            kind,
            is_local: false,
            name,
            aliases: Vec::new(),
            source: None,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = (&Name, Kind)> {
        let aliases = self.aliases.iter().map(|(name, kind)| (name, *kind));
        [(&self.name, self.kind)].into_iter().chain(aliases)
    }

    pub(super) fn is_called(&self, wanted: &str) -> bool {
        self.names().any(|(name, _)| name.matches(wanted))
    }

    /// The names of the functions whose implementation this one picks.
    fn resolved_names(&self) -> impl Iterator<Item = &Name> {
        let is_resolved = |(name, kind): &(&Name, Kind)| {
            *kind == Kind::Resolver || suffix::is_resolver(name.raw())
        };
        self.names().filter(is_resolved).map(|(name, _)| name)
    }

    pub(super) fn is_resolver(&self) -> bool {
        self.resolved_names().next().is_some()
    }

    pub(super) fn resolves(&self, wanted: &str) -> bool {
        !self.name.is_stub() && self.resolved_names().any(|name| name.matches(wanted))
    }

    pub(super) fn has_source_of(&self, other: &Self) -> bool {
        self.source.as_ref().zip(other.source.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// What its code refers to.
    pub(super) fn references(&self, layout: &Layout) -> impl Iterator<Item = (Reference, u64)> {
        let code = layout.bytes_at(self.address).unwrap_or_default();
        references::in_code(code.slice(..index(self.end - self.address)), self.address)
    }

    /// Lowest for the alias that a programmer would write: `write`, not `__libc_write`.
    pub(super) fn obscurity(&self) -> impl Ord + use<> {
        let name = self.name.raw();
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        (!self.has_size, self.kind, underscores, self.is_local, name.len(), Reverse(self.end))
    }
}

/// From each address up to the next, in order: the function there, if any.
#[derive(Debug, Default)]
pub(super) struct Table {
    starts: Vec<u64>,
    functions: Vec<Option<Arc<Function>>>,
}

impl Table {
    pub(super) fn new(mut all: Vec<Function>) -> Self {
        all.retain(|function| function.address < function.end && !function.name.is_empty());
        all.sort_by(|a, b| {
            a.address.cmp(&b.address).then_with(|| a.obscurity().cmp(&b.obscurity()))
        });
        all.dedup_by(|alias, kept| {
            let is_alias = alias.address == kept.address;
            // Most exported functions are in two symbol tables.
            if is_alias && (alias.kind, alias.name.raw()) != (kept.kind, kept.name.raw()) {
                kept.aliases.push((alias.name.clone(), alias.kind));
            }
            is_alias
        });
        for index in 1..all.len() {
            if !all[index - 1].has_size {
                all[index - 1].end = all[index - 1].end.min(all[index].address);
            }
        }

        let mut table = Self::default();
        // The functions that hold the current address, innermost last.
        let mut open: Vec<Arc<Function>> = Vec::new();
        for function in all {
            table.close_up_to(function.address, &mut open);
            let is_inner_label = !open.is_empty() && !function.has_size;
            if !is_inner_label {
                open.push(Arc::new(function));
                table.add(open[open.len() - 1].address, open.last());
            }
        }
        table.close_up_to(u64::MAX, &mut open);
        table
    }

    fn close_up_to(&mut self, address: u64, open: &mut Vec<Arc<Function>>) {
        while let Some(ended) = open.pop_if(|function| function.end <= address) {
            while open.pop_if(|outer| outer.end <= ended.end).is_some() {}
            self.add(ended.end, open.last());
        }
    }

    fn add(&mut self, start: u64, function: Option<&Arc<Function>>) {
        if self.starts.pop_if(|last| *last == start).is_some() {
            self.functions.pop();
        }
        self.starts.push(start);
        self.functions.push(function.cloned());
    }

    /// Each function once, in order of address.
    pub(super) fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions_from(0)
    }

    pub(super) fn functions_from(&self, address: u64) -> impl Iterator<Item = &Arc<Function>> {
        let first = self.starts.partition_point(|&start| start < address);
        let stretches = self.starts[first..].iter().zip(&self.functions[first..]);
        stretches
            .filter_map(|(&start, function)| function.as_ref().filter(|it| it.address == start))
    }

    /// The function at `address`, and the addresses around it that have the same answer.
    pub(super) fn find(&self, address: u64) -> (Range<u64>, Option<&Arc<Function>>) {
        let next = self.starts.partition_point(|&start| start <= address);
        let end = self.starts.get(next).copied().unwrap_or(u64::MAX);
        match next.checked_sub(1) {
            Some(index) => (self.starts[index]..end, self.functions[index].as_ref()),
            None => (0..end, None),
        }
    }
}
