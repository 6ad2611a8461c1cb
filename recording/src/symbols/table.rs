//! Which function an address belongs to, when symbols alias, nest or have no size.

use super::name::Name;
use std::{cmp::Reverse, ops::Range, sync::Arc};

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub(super) address: u64,
    /// For a function without size: the end of its section, unless another function comes first.
    pub(super) end: u64,
    pub(super) has_size: bool,
    pub(super) kind: Kind,
    pub(super) is_local: bool,
    pub(super) name: Name,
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
        all.dedup_by_key(|function| function.address);

        let mut table = Self::default();
        // The functions that hold the current address, innermost last.
        let mut open: Vec<Arc<Function>> = Vec::new();
        for function in all {
            table.close_up_to(function.address, &mut open);
            open.pop_if(|previous| !previous.has_size);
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
