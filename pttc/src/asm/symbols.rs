//! The names in a source file.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::{
    error::{Fault, fault},
    syntax::excerpt,
};

/// A symbol's index in tables of values.
pub(super) type SymbolId = usize;

/// Hands out an id for each name. Parsers share it, and so it changes behind `&self`.
#[derive(Default)]
pub(super) struct Symbols<'a>(RefCell<Table<'a>>);

#[derive(Default)]
struct Table<'a> {
    ids: FxHashMap<String, SymbolId>,
    symbols: Vec<Symbol<'a>>,
    /// The last label that is not local, under which the local ones lie.
    scope: &'a str,
}

#[derive(Default)]
struct Symbol<'a> {
    first_use: Option<&'a str>,
    is_defined: bool,
}

/// Names are copied for every local label under them.
const LONGEST_NAME: usize = 255;

impl<'a> Table<'a> {
    fn id(&mut self, name: &'a str) -> Result<SymbolId, Fault<'a>> {
        if name.len() > LONGEST_NAME {
            return fault(name, format!("a name has at most {LONGEST_NAME} characters"));
        }
        let is_local = name.starts_with('.') && !name.starts_with("..@");
        let full = if is_local { format!("{}{name}", self.scope) } else { name.to_owned() };
        Ok(*self.ids.entry(full).or_insert_with(|| {
            self.symbols.push(Symbol::default());
            self.symbols.len() - 1
        }))
    }
}

impl<'a> Symbols<'a> {
    pub(super) fn refer(&self, name: &'a str) -> Result<SymbolId, Fault<'a>> {
        let mut table = self.0.borrow_mut();
        let id = table.id(name)?;
        table.symbols[id].first_use.get_or_insert(name);
        Ok(id)
    }

    /// Defines a constant.
    pub(super) fn define(&self, name: &'a str) -> Result<SymbolId, Fault<'a>> {
        let mut table = self.0.borrow_mut();
        let id = table.id(name)?;
        if std::mem::replace(&mut table.symbols[id].is_defined, true) {
            return fault(name, format!("`{}` is already defined", excerpt(name)));
        }
        Ok(id)
    }

    pub(super) fn define_label(&self, name: &'a str) -> Result<SymbolId, Fault<'a>> {
        let id = self.define(name)?;
        if !name.starts_with('.') {
            self.0.borrow_mut().scope = name;
        }
        Ok(id)
    }

    /// Defines a name that the assembler provides, if the source uses it and does not define it.
    pub(super) fn provide(&self, name: &str) -> Option<SymbolId> {
        let mut table = self.0.borrow_mut();
        let id = *table.ids.get(name)?;
        (!std::mem::replace(&mut table.symbols[id].is_defined, true)).then_some(id)
    }

    pub(super) fn is_used(&self, id: SymbolId) -> bool {
        self.0.borrow().symbols[id].first_use.is_some()
    }

    /// The id of each full name, once all that are used are defined.
    pub(super) fn finish(self) -> Result<FxHashMap<String, SymbolId>, Fault<'a>> {
        let table = self.0.into_inner();
        match table
            .symbols
            .iter()
            .find_map(|symbol| symbol.first_use.filter(|_| !symbol.is_defined))
        {
            Some(name) => fault(name, format!("`{}` is not defined", excerpt(name))),
            None => Ok(table.ids),
        }
    }
}
