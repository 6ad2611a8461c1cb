//! Whether any function is spelt as the user wrote, and which are nearly so.

use crate::analysis::{
    Analysis, Env,
    executions::ExecutionCount,
    functions::Functions,
    located::{LocatedExecutions, Totals},
};
use libipt::flow::{Block, Transition};
use libipt_recording::CodeSpace;
use rustc_hash::FxHashSet;
use std::sync::Arc;

const MOST_SUGGESTIONS: usize = 5;
/// Longer names are not compared, as that takes the product of the lengths.
const LONGEST_COMPARED: usize = 256;

/// The analysis that looks for a name among the symbols of all files whose code runs.
pub(crate) struct Speller<'a> {
    executions: LocatedExecutions,
    search: Search<'a>,
}

struct Search<'a> {
    name: &'a str,
    /// The addresses of those that were searched. The symbolizer keeps them alive.
    files: FxHashSet<usize>,
    is_found: bool,
}

impl<'a> Speller<'a> {
    pub(crate) fn new(name: &'a str) -> Self {
        let search = Search { name, files: FxHashSet::default(), is_found: false };
        Self { executions: LocatedExecutions::default(), search }
    }

    pub(crate) fn has_found(&self) -> bool {
        self.search.is_found
    }
}

impl Totals for Search<'_> {
    fn add(&mut self, space: &CodeSpace, block: &Block, _: ExecutionCount, env: &mut Env<'_>) {
        let Some(location) = space.locate(block.ip()).filter(|_| !self.is_found) else { return };
        let symbolizer = env.code.functions.symbolizer();
        let is_new = self.files.insert(Arc::as_ptr(location.file).addr());
        // Generated code has names that are in no table of symbols.
        self.is_found = is_new && symbolizer.has_function(location.file, self.name)
            || symbolizer.symbol(location).is_some_and(|it| it.name() == self.name);
    }
}

impl Analysis for Speller<'_> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.executions.add_block(block, env, &mut self.search);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.executions.add_run(transitions, env, &mut self.search);
    }

    fn needs_thread_order(&self) -> bool {
        false
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.executions.settle(env, &mut self.search);
    }
}

/// The names of the functions met so far that are the most like `text`, the nearest first.
pub(crate) fn near_names<'a>(text: &str, functions: &'a Functions) -> Vec<&'a str> {
    let text = text.replace(['*', '?'], "").to_lowercase();
    let allowed = text.chars().count().div_ceil(3);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        // The path, the parameters and the generic arguments are easily left out.
        let plain = name.split(['(', '<']).find(|it| !it.is_empty()).unwrap_or_default();
        let last = name.rsplit("::").next().and_then(|it| it.split(['(', '<']).next());
        let forms = [Some(name.as_str()), Some(plain), plain.rsplit("::").next(), last];
        let forms = forms.into_iter().flatten();
        let forms = forms.filter(|it| it.len().max(text.len()) <= LONGEST_COMPARED);
        let typos = forms.map(|it| strsim::osa_distance(it, &text)).min();
        let is_part = text.len() > 2 && name.contains(&text);
        typos.filter(|&it| it <= allowed).or(is_part.then_some(allowed + 1))
    };
    let names = functions.iter().map(|(_, function)| function.name());
    let names = names.filter(|name| !name.starts_with('['));
    let mut near = Vec::from_iter(names.filter_map(|it| Some((distance(it)?, it.len(), it))));
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(MOST_SUGGESTIONS).map(|(.., name)| name).collect()
}
