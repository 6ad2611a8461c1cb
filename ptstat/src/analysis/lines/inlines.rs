//! Which inlined functions an address is in.

use super::{binary::CountedBinary, choice};
use crate::analysis::{
    functions::{FunctionId, Functions},
    profile::{Function, Profile},
    stacks::InlinedCall,
};
use libipt_recording::{
    Location,
    symbols::{Binary, Unit, UnitId},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, ops::Range, rc::Rc, sync::Arc};

/// Functions that were inlined into each other. The default one has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Chain(u32);

/// The innermost function of a chain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub(super) function: FunctionId,
    /// The line of its call, where chains [have those](Inlines::with_call_lines).
    call_line: Option<u32>,
    /// The rest of the chain.
    pub(super) outer: Chain,
    /// The length of the whole.
    pub(super) depth: u32,
}

/// The chains that have been met.
#[derive(Default)]
pub(super) struct Chains {
    links: Vec<Link>,
    ids: FxHashMap<(Chain, InlinedCall), Chain>,
}

impl Chains {
    #[inline]
    pub(super) fn innermost(&self, chain: Chain) -> Option<Link> {
        self.links.get((chain.0 as usize).wrapping_sub(1)).copied()
    }

    fn extend(&mut self, outer: Chain, call: InlinedCall) -> Chain {
        let (function, call_line) = call;
        let depth = self.innermost(outer).map_or(0, |link| link.depth) + 1;
        *self.ids.entry((outer, call)).or_insert_with(|| {
            self.links.push(Link { function, call_line, outer, depth });
            Chain(self.links.len() as u32)
        })
    }
}

/// The inlined code of a compilation unit, in order of address.
type Extents = Vec<(Range<u64>, Chain)>;

/// What is kept of the compilation units that have been asked about.
#[derive(Default)]
pub(crate) struct Inlines {
    pub(super) chains: Chains,
    has_call_lines: bool,
    /// By the address of the file.
    binaries: FxHashMap<usize, Rc<Binary>>,
    /// By the address of the file and the unit.
    units: FxHashMap<(usize, UnitId), Extents>,
    /// For a function as it is known when inlined: the addresses of the copies that are not.
    out_of_line: FxHashMap<FunctionId, Vec<u64>>,
    /// The user's own binaries that ran and have no debug information.
    pub(crate) undescribed: BTreeSet<String>,
    /// The binaries whose inlined functions are described in `.dwo` files.
    pub(crate) split: BTreeSet<String>,
}

impl Inlines {
    /// Calls of one function from different lines get different chains. A profile adds them up, and
    /// is faster with fewer chains.
    pub(crate) fn with_call_lines() -> Self {
        Self { has_call_lines: true, ..Self::default() }
    }

    /// The functions that were inlined at `location`, the outermost first.
    pub(crate) fn calls_at(
        &mut self,
        location: Location<'_>,
        functions: &mut Functions,
    ) -> Vec<InlinedCall> {
        let chain = self.chain_of(location, functions);
        let links = std::iter::successors(self.chains.innermost(chain), |link| {
            self.chains.innermost(link.outer)
        });
        let mut calls = Vec::from_iter(links.map(|link| (link.function, link.call_line)));
        calls.reverse();
        calls
    }

    /// The chain of the code at `location`, which has run.
    pub(super) fn chain_of(&mut self, location: Location<'_>, functions: &mut Functions) -> Chain {
        let key = Arc::as_ptr(location.file).addr();
        let binary = self.binaries.get(&key).cloned().unwrap_or_else(|| {
            let binary = Rc::new(functions.symbolizer().binary(location.file));
            self.meet(&binary);
            self.binaries.insert(key, Rc::clone(&binary));
            binary
        });
        self.chain_at(&binary, binary.address_of(location.offset), functions)
    }

    /// Code of `binary` has run.
    fn meet(&mut self, binary: &Binary) {
        if choice::is_own(binary) && !binary.has_debug_information() {
            self.undescribed.insert(binary.file().name().into());
        }
    }

    fn chain_at(&mut self, binary: &Binary, address: u64, functions: &mut Functions) -> Chain {
        let Some(id) = binary.unit_at(address) else { return Chain::default() };
        let key = (Arc::as_ptr(binary.file()).addr(), id);
        if !self.units.contains_key(&key) {
            let extents = self.learn(&binary.read_unit(id), binary, functions);
            self.units.insert(key, extents);
        }
        let extents = &self.units[&key];
        let found = extents.get(extents.partition_point(|(range, _)| range.end <= address));
        found.filter(|(range, _)| range.contains(&address)).map_or(Chain::default(), |it| it.1)
    }

    fn learn(&mut self, unit: &Unit, binary: &Binary, functions: &mut Functions) -> Extents {
        self.split.extend(unit.is_split.then(|| binary.file().name().into()));
        let id = |definition| functions.id_of(super::inlined_function(unit, definition, binary));
        let ids = Vec::from_iter(unit.definitions.iter().map(id));
        let mut chains = Vec::new();
        for scope in &unit.scopes {
            let function = ids[scope.definition];
            let call_line = scope.call.filter(|_| self.has_call_lines).map(|line| line.number);
            chains.push(match scope.parent {
                Some(parent) => self.chains.extend(chains[parent], (function, call_line)),
                None => {
                    self.out_of_line.entry(function).or_default().push(scope.entry);
                    Chain::default()
                }
            });
        }
        let mut extents = Extents::new();
        for span in &unit.spans {
            let chain = span.scope.map_or(Chain::default(), |scope| chains[scope]);
            match extents.last_mut() {
                _ if chain == Chain::default() => {}
                Some((last, same)) if last.end == span.addresses.start && *same == chain => {
                    last.end = span.addresses.end;
                }
                _ => extents.push((span.addresses.clone(), chain)),
            }
        }
        extents.shrink_to_fit();
        extents
    }

    /// The instructions of each function, where inlined code belongs to its innermost one.
    pub(crate) fn own_instructions(
        &mut self,
        binaries: &[CountedBinary],
        functions: &mut Functions,
    ) -> FxHashMap<FunctionId, u64> {
        let mut own = FxHashMap::<_, u64>::default();
        for binary in binaries {
            self.meet(binary);
            for site in binary.sites() {
                let chain = self.chain_at(binary, site.position, functions);
                let function = match self.chains.innermost(chain) {
                    Some(link) => link.function,
                    None => binary.place(site.position, functions).function,
                };
                *own.entry(function).or_default() += site.runs.total;
            }
        }
        own
    }

    /// Makes one function in `profile` of one that ran both inlined and out of line. If several
    /// copies of its name ran out of line, as those of a generic Rust function do, the inlined ones
    /// stay apart. Only its figures by function are of use afterwards.
    ///
    /// Returns the functions that ran inlined.
    pub(crate) fn merge(
        &self,
        profile: &mut Profile,
        functions: &Functions,
    ) -> FxHashSet<Function> {
        let ran = std::mem::take(&mut profile.functions);
        let inlined = self.chains.links.iter().map(|it| (functions.get(it.function), it.function));
        let inlined = FxHashMap::from_iter(inlined);
        let linked = ran.iter().enumerate();
        let linked = linked.filter_map(|(index, it)| Some(((&it.file, it.address?), index)));
        let linked = FxHashMap::from_iter(linked);

        let mut ran_inlined = FxHashSet::default();
        let mut numbers = FxHashMap::default();
        let mut renumber = |(mut index, function): (usize, &Function)| {
            if let Some(id) = inlined.get(function) {
                let entries = self.out_of_line.get(id).into_iter().flatten();
                let copies = entries.filter_map(|&entry| linked.get(&(&function.file, entry)));
                let copies = copies.filter(|&&copy| ran[copy].name == function.name);
                if let [&only] = Vec::from_iter(copies)[..] {
                    index = only;
                }
                ran_inlined.insert(ran[index].clone());
            }
            *numbers.entry(index).or_insert_with(|| {
                profile.functions.push(ran[index].clone());
                profile.functions.len() - 1
            })
        };
        let new = Vec::from_iter(ran.iter().enumerate().map(&mut renumber));
        for node in profile.trees.iter_mut().flat_map(|tree| &mut tree.nodes) {
            node.function = new[node.function];
        }
        ran_inlined
    }
}
