//! Functions that are chosen at load time: IFUNCs, and the target clones that are built on them.
//!
//! The name that the programmer wrote is the symbol of the *resolver*, which runs once and returns
//! the address of an *implementation*. Calls go to that.

use super::{file_index::FileIndex, plt, references::Reference};
use foldhash::HashSet;

/// How many resolvers of one name are searched. Each version of a symbol may have its own.
const MAX_RESOLVERS: usize = 64;

/// What a file has for one name.
#[derive(Debug, Default)]
pub(super) struct Ifunc {
    pub(super) has_resolver: bool,
    /// The starts of the functions that the resolvers' code names.
    pub(super) implementations: HashSet<u64>,
}

impl Ifunc {
    pub(super) fn find(index: &FileIndex, name: &str) -> Self {
        let table = index.table();
        let resolvers = table.functions().filter(|function| function.resolves(name));
        let resolvers: Vec<_> = resolvers.take(MAX_RESOLVERS).collect();
        let references = resolvers.iter().flat_map(|resolver| resolver.references(&index.layout));

        let mut implementations = HashSet::default();
        let mut slots = HashSet::default();
        for (reference, address) in references {
            match reference {
                Reference::Address if index.is_function_start(address) => {
                    implementations.insert(address);
                }
                Reference::Load => drop(slots.insert(address)),
                _ => {}
            }
        }
        // A library takes the address of a function that it exports from the global offset table.
        if !slots.is_empty() {
            let targets = plt::slot_names(&index.file, &index.layout, &[]);
            let names: HashSet<_> =
                slots.iter().filter_map(|slot| Some(targets.get(slot)?.raw())).collect();
            let named = table.functions().filter(|function| {
                !function.name.is_stub() && function.names().any(|it| names.contains(it.0.raw()))
            });
            implementations.extend(named.map(|function| function.address));
        }
        for resolver in &resolvers {
            implementations.remove(&resolver.address);
        }
        Self { has_resolver: !resolvers.is_empty(), implementations }
    }

    /// Whether the resolver's code does not show what it returns, as when it reads a table.
    pub(super) fn is_opaque(&self) -> bool {
        self.has_resolver && self.implementations.is_empty()
    }
}
