//! Making up for the names that a compiler leaves out of a unit, or gives to several functions.

use super::{Definition, Line, Scope, Unit};
use crate::symbols::{file_index::FileIndex, name::Name, suffix};
use rustc_hash::FxHashMap;

impl Unit {
    /// `index` has the symbols of its file.
    pub(super) fn complete_names(&mut self, index: &FileIndex) {
        self.take_mangled_names_from_symbols(index);
        self.place_lambdas();
        self.find_namesakes();
        self.add_scopes_of_symbols(index);
    }

    /// Gives code outside all scopes that of its symbol. Assemblers, and compilers that were asked
    /// only for line tables, describe few functions or none.
    fn add_scopes_of_symbols(&mut self, index: &FileIndex) {
        let mut scopes = FxHashMap::default();
        for span in self.spans.iter_mut().filter(|span| span.scope.is_none()) {
            let Some(function) = index.table().find(span.addresses.start).1 else { continue };
            let entry = function.address;
            span.scope = Some(*scopes.entry(entry).or_insert_with(|| {
                let name = Name::copied(suffix::stem(function.name.raw()));
                self.definitions.push(Definition { name, line: None, has_namesake: false });
                let definition = self.definitions.len() - 1;
                let (parent, call) = (None, None);
                self.scopes.push(Scope { definition, entry, parent, call, call_discriminator: 0 });
                self.scopes.len() - 1
            }));
        }
    }

    /// GCC gives no mangled name for a C++ function that other files cannot call, so that every
    /// lambda is `operator()`, and one made-up name for all kinds of a constructor or destructor. A
    /// copy that was not inlined has the real one in its symbol.
    fn take_mangled_names_from_symbols(&mut self, index: &FileIndex) {
        for scope in self.scopes.iter_mut().filter(|scope| scope.parent.is_none()) {
            let symbol = index.table().find(scope.entry).1;
            let Some(symbol) = symbol.filter(|it| it.address == scope.entry) else { continue };
            let Definition { name, line, .. } = &mut self.definitions[scope.definition];
            let stems = symbol.names().map(|(it, _)| suffix::stem(it.raw()));
            // Where `C1` is an alias of `C2`, compilers and gcov know the code as `C2`.
            if let Some(kind) = stems.filter(|it| is_kind_of(it, name.raw())).max() {
                let (name, line) = (Name::copied(kind), *line);
                scope.definition = self.definitions.len();
                self.definitions.push(Definition { name, line, has_namesake: false });
            } else if !name.is_mangled() && (symbol.name.is_mangled() || name.is_empty()) {
                *name = Name::copied(suffix::stem(symbol.name.raw()));
            }
        }
    }

    /// GCC gives a lambda's function no line, so it takes the first that has code of it.
    fn place_lambdas(&mut self) {
        let own = self.spans.iter().map(|span| (span.scope, span.line));
        let calls = self.scopes.iter().map(|scope| (scope.parent, scope.call));
        let mut first_lines = FxHashMap::default();
        for (scope, line) in own.chain(calls).filter_map(|(scope, line)| scope.zip(line)) {
            let index = self.scopes[scope].definition;
            let definition = &self.definitions[index];
            if definition.line.is_none() && definition.name.raw().starts_with(b"operator()") {
                let first = first_lines.entry(index).or_insert(line);
                *first = line.min(*first);
            }
        }
        first_lines.into_iter().for_each(|(index, line)| self.definitions[index].line = Some(line));
    }

    fn find_namesakes(&mut self) {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        for (index, it) in self.definitions.iter().enumerate().filter(|it| !it.1.name.is_mangled())
        {
            let Some(Line { source, number }) = it.line else { continue };
            by_name.entry((it.name.raw(), source)).or_default().push((index, number));
        }
        let namesakes = by_name.into_values().filter(|all| all.iter().any(|it| it.1 != all[0].1));
        for (index, _) in Vec::from_iter(namesakes.flatten()) {
            self.definitions[index].has_namesake = true;
        }
    }
}

/// Whether `symbol` is `name` with one kind of constructor or destructor, such as `C2`, in the place
/// of GCC's `C4` or `D4`.
fn is_kind_of(symbol: &[u8], name: &[u8]) -> bool {
    let at = symbol.iter().zip(name).take_while(|(a, b)| a == b).count();
    name.starts_with(b"_Z")
        && matches!(name[..name.len().min(at + 1)], [.., b'C' | b'D', b'4'])
        && matches!(symbol.get(at), Some(b'0'..=b'2'))
        && symbol.get(at + 1..) == name.get(at + 1..)
}
