//! Which of the functions met so far the user has asked about.

use crate::analysis::{functions::FunctionId, profile::Function, query::Query};
use libipt_recording::{
    CodeSpace, Location,
    symbols::{Routine, Symbolizer, Wanted},
};

/// Why the user has named a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// `--function` selects what runs inside it.
    Selection,
    /// The answer is about it, as with `calls --callers`.
    Subject,
}

/// A value for each [`Purpose`].
type ByPurpose<T> = [T; 2];

/// [`Functions`](super::functions::Functions) tells this of each function that it meets.
#[derive(Default)]
pub(crate) struct Requests {
    requests: ByPurpose<Option<Request>>,
    /// By [`FunctionId`].
    is_wanted: Vec<ByPurpose<bool>>,
}

impl Requests {
    /// Makes [`is_wanted`](Self::is_wanted) true of the functions that `query` means. To be called
    /// before any code is looked up.
    pub(crate) fn want(&mut self, purpose: Purpose, query: Query) {
        self.requests[purpose as usize] = Some(Request::new(query));
    }

    pub(crate) fn query(&self, purpose: Purpose) -> Option<&Query> {
        self.requests[purpose as usize].as_ref().map(|request| &request.query)
    }

    #[inline]
    pub(crate) fn is_wanted(&self, purpose: Purpose, id: FunctionId) -> bool {
        self.is_wanted[id.index()][purpose as usize]
    }

    /// The function at `location` if a request has its name, and which requests do. A piece that is
    /// asked for by its own name is a function of its own.
    pub(super) fn routine(
        &mut self,
        symbolizer: &Symbolizer,
        space: &CodeSpace,
        location: Location<'_>,
    ) -> (Option<Routine>, ByPurpose<bool>) {
        let asked = self.requests.each_mut().map(|request| {
            request.as_mut()?.routine(symbolizer, space, location).filter(|it| it.is_wanted)
        });
        let has_name = asked.each_ref().map(Option::is_some);
        (asked.into_iter().flatten().next(), has_name)
    }

    /// Such a routine has become `function`, which the qualifiers can be compared with.
    pub(super) fn note_routine(
        &mut self,
        id: FunctionId,
        function: &Function,
        has_name: ByPurpose<bool>,
    ) {
        self.note(id, |purpose, query| has_name[purpose] && query.admits(function));
    }

    /// The function `id` is new or was renamed, and is known to have no other name than `name`.
    pub(super) fn note_name(&mut self, id: FunctionId, name: &str) {
        self.note(id, |_, query| {
            query.text() == name || name.starts_with("0x") && query.matches(name)
        });
    }

    fn note(&mut self, id: FunctionId, is_meant: impl Fn(usize, &Query) -> bool) {
        self.is_wanted.resize(self.is_wanted.len().max(id.index() + 1), [false; 2]);
        for (purpose, request) in self.requests.iter().enumerate() {
            self.is_wanted[id.index()][purpose] |=
                request.as_ref().is_some_and(|it| is_meant(purpose, &it.query));
        }
    }
}

/// A query, with what its name means in each file of one symbolizer.
struct Request {
    query: Query,
    wanted: Wanted,
}

impl Request {
    fn new(query: Query) -> Self {
        Self { wanted: Wanted::new(query.plain_name()), query }
    }

    /// The function at `location`, and whether it has the name. The qualifier is not looked at.
    fn routine(
        &mut self,
        symbolizer: &Symbolizer,
        space: &CodeSpace,
        location: Location<'_>,
    ) -> Option<Routine> {
        if !self.query.is_pattern() {
            return symbolizer.routine(space, location, Some(&mut self.wanted));
        }
        let mut routine = symbolizer.routine(space, location, None)?;
        let others = symbolizer.symbol(location).map(|it| it.spellings()).unwrap_or_default();
        routine.is_wanted = routine.name.iter().chain(&others).any(|it| self.query.matches(it));
        Some(routine)
    }
}
