//! Which function a `.cold` or `.part` symbol was split off.
//!
//! The name tells, unless several source files have a function of that name. Then the symbol
//! table says which file a local symbol is from, or else the code shows who leads to the piece.

use super::{
    layout::Layout,
    references::Reference,
    suffix::{self, Piece},
    table::{Function, Table},
};
use foldhash::{HashMap, HashSet};
use std::sync::Arc;

/// How many functions of one name have their code searched for a piece.
const MAX_SEARCHED: usize = 64;
/// How many functions a source file is taken to have at most.
const MAX_NEIGHBOURS: usize = 1 << 12;

/// A function under one of its names.
type Named = (Box<[u8]>, Arc<Function>);

#[derive(Debug)]
pub(super) struct Pieces {
    /// For the [stem](suffix::stem) of each piece, the functions that have it, in order of address.
    families: HashMap<Box<[u8]>, Vec<Named>>,
}

/// What a symbol is a piece of.
pub(super) struct Membership<'a> {
    pub(super) whole: &'a Arc<Function>,
    /// Whether to get to the piece's start from elsewhere is to call the whole.
    pub(super) is_entry: bool,
}

impl Pieces {
    pub(super) fn new(table: &Table) -> Self {
        let names = table.functions().map(|function| function.name.raw());
        let stems: HashSet<_> =
            names.filter(|name| suffix::piece(name).is_some()).map(suffix::stem).collect();
        let mut families = HashMap::<_, Vec<_>>::default();
        for function in table.functions().filter(|function| !function.name.is_stub()) {
            for name in function.names().map(|(name, _)| name.raw()) {
                if let Some(&stem) = stems.get(suffix::stem(name)) {
                    families.entry(stem.into()).or_default().push((name.into(), function.clone()));
                }
            }
        }
        Self { families }
    }

    pub(super) fn membership<'a>(
        &'a self,
        function: &'a Arc<Function>,
        table: &Table,
        layout: &Layout,
    ) -> Membership<'a> {
        let is = |function: &Function, piece| suffix::piece(function.name.raw()) == Some(piece);
        let is_cold = is(function, Piece::Cold);
        let hot = is_cold.then(|| self.owner(function, Piece::Cold, table, layout)).flatten();
        let hot = hot.unwrap_or(function);
        if !is(hot, Piece::Part) {
            return Membership { whole: hot, is_entry: !is_cold };
        }
        let whole = self.owner(hot, Piece::Part, table, layout).unwrap_or(hot);
        // Equal parts of several functions are stored once, and then belong to none of them.
        let stems: HashSet<_> = whole.names().map(|(name, _)| suffix::stem(name.raw())).collect();
        if hot.names().any(|(name, _)| !stems.contains(suffix::stem(name.raw()))) {
            return Membership { whole: hot, is_entry: false };
        }
        // A function that calls its part, in place of jumping there, has not been called again.
        let calls = |from: &Function| {
            from.references(layout).any(|found| found == (Reference::Call, hot.address))
        };
        Membership { whole, is_entry: !is_cold && (calls(hot) || !calls(whole)) }
    }

    /// The function that `function` is the given kind of `piece` of.
    fn owner(
        &self,
        function: &Function,
        piece: Piece,
        table: &Table,
        layout: &Layout,
    ) -> Option<&Arc<Function>> {
        let name = function.name.raw();
        let family = self.families.get(suffix::stem(name))?;
        let is_eligible = |name: &[u8]| match suffix::piece(name) {
            None => !suffix::is_resolver(name),
            Some(other) => piece == Piece::Cold && other == Piece::Part,
        };
        let among = |fits: &dyn Fn(&[u8]) -> bool| {
            let others = family.iter().filter(|(name, other)| {
                other.address != function.address && fits(name) && is_eligible(name)
            });
            choose(function, piece, others.map(|(_, other)| other), table, layout)
        };
        // `f.part.0.isra.0` is of `f.isra.0` if there is one, or of `f`, or of `f.lto_priv.0`.
        let plain = suffix::without(piece, name);
        among(&|other| other == plain)
            .or_else(|| among(&|other| other == suffix::stem(name)))
            .or_else(|| among(&|_| true))
    }
}

/// Which of the `candidates` with a fitting name `function` is a piece of.
fn choose<'a>(
    function: &Function,
    piece: Piece,
    candidates: impl Iterator<Item = &'a Arc<Function>> + Clone,
    table: &Table,
    layout: &Layout,
) -> Option<&'a Arc<Function>> {
    let leads_here = |other: &&Arc<Function>| {
        other.references(layout).any(|(_, to)| (function.address..function.end).contains(&to))
    };
    let mut beside = candidates.clone().filter(|other| function.has_source_of(other));
    // Linkers drop or mistake the source file of a function that other files can call.
    let global = candidates.clone().find(|other| other.source.is_none() && !other.is_local);
    let hidden = || candidates.clone().find(|other| other.source.is_none());
    let is_possible = |other: &&Arc<Function>| {
        // A function always stays with its cold code, and mangled names do not recur. But a
        // static C function may be inlined everywhere, and leave its part to a namesake.
        piece == Piece::Cold
            || function.name.is_mangled()
            || !has_other_source_between(function, other, table)
    };
    beside
        .clone()
        .take(MAX_SEARCHED)
        .find(leads_here)
        .or_else(|| beside.next())
        .or_else(|| candidates.clone().take(MAX_SEARCHED).find(leads_here))
        .or_else(|| global.or_else(hidden).filter(is_possible))
}

/// Whether code from another source file than that of `function` lies between it and `other`.
fn has_other_source_between(function: &Function, other: &Function, table: &Table) -> bool {
    let (low, high) = (function.address.min(other.address), function.address.max(other.address));
    let between = table.functions_from(low).take_while(|it| it.address < high);
    between.take(MAX_NEIGHBOURS).any(|it| it.source.is_some() && !function.has_source_of(it))
}
