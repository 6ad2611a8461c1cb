//! The names that `%name` can refer to.

use nom::bytes::complete::take_while1;
use rustc_hash::FxHashMap;

use crate::{
    error::{Fault, fault},
    program::Program,
    syntax::{Parsed, excerpt},
};

#[derive(Clone, Copy)]
pub(super) enum Label {
    /// A virtual address or a constant of the assembly.
    Code(u64),
    /// An offset in the trace or in a sideband file.
    Offset(u64),
}

pub(super) struct Labels {
    by_name: FxHashMap<String, Label>,
    /// Code labels by their lower-case names, which is all that a directive knows of them.
    /// `None` where two differ only in case.
    by_lower_name: FxHashMap<String, Option<Label>>,
}

/// The label of the trace's size.
const END_OF_TRACE: &str = "eos";

pub(super) fn name(input: &str) -> Parsed<'_, &str> {
    take_while1(|c: char| c.is_ascii_alphanumeric() || c == '_')(input)
}

impl Labels {
    pub(super) fn new(program: &Program) -> Self {
        let mut code = vec![("org".to_owned(), program.origin)];
        for section in &program.sections {
            let fields =
                [("start", section.start), ("vstart", section.vstart), ("length", section.length)];
            code.extend(
                fields.map(|(field, value)| (format!("section_{}_{field}", section.name), value)),
            );
        }
        code.extend(program.labels.iter().map(|(name, &value)| (name.clone(), value)));

        let mut labels =
            Self { by_name: FxHashMap::default(), by_lower_name: FxHashMap::default() };
        for (name, value) in code {
            let lower = labels.by_lower_name.entry(name.to_ascii_lowercase());
            lower.and_modify(|label| *label = None).or_insert(Some(Label::Code(value)));
            labels.by_name.insert(name, Label::Code(value));
        }
        labels
    }

    /// Defines the label of a directive.
    pub(super) fn define<'a>(&mut self, name: &'a str, offset: usize) -> Result<(), Fault<'a>> {
        let taken = self.by_name.insert(name.to_owned(), Label::Offset(offset as u64)).is_some();
        if taken || name == END_OF_TRACE {
            return fault(name, format!("the label `{}` is already defined", excerpt(name)));
        }
        Ok(())
    }

    pub(super) fn set_end_of_trace(&mut self, size: usize) {
        self.by_name.entry(END_OF_TRACE.to_owned()).or_insert(Label::Offset(size as u64));
    }

    pub(super) fn get<'a>(&self, name: &'a str) -> Result<Label, Fault<'a>> {
        let lower = name.to_ascii_lowercase();
        let exact = self.by_name.get(name).or_else(|| self.by_name.get(&lower));
        match (exact, self.by_lower_name.get(&lower)) {
            (Some(&label), _) | (None, Some(&Some(label))) => Ok(label),
            (None, Some(None)) => {
                fault(name, format!("several labels are `{}` in lower case", excerpt(&lower)))
            }
            (None, None) => fault(name, format!("unknown label `{}`", excerpt(name))),
        }
    }
}
