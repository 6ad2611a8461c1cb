//! Whether any function is spelt as the user wrote, and which are nearly so.

use crate::analysis::{Analysis, Env, functions::Functions, located::LocatedExecutions};
use libipt::flow::{Block, Transition};
use rustc_hash::FxHashSet;
use std::sync::Arc;

const MOST_SUGGESTIONS: usize = 5;
/// Longer names are not compared, as that takes the product of the lengths.
const LONGEST_COMPARED: usize = 256;

/// The analysis that looks for a name among the symbols of all files whose code runs.
pub(crate) struct Speller<'a> {
    name: &'a str,
    executions: LocatedExecutions,
    /// The addresses of those that were searched. The symbolizer keeps them alive.
    files: FxHashSet<usize>,
    pub(crate) is_found: bool,
}

impl<'a> Speller<'a> {
    pub(crate) fn new(name: &'a str) -> Self {
        Self { name, executions: Default::default(), files: Default::default(), is_found: false }
    }
}

impl Analysis for Speller<'_> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.executions.add_block(block, env);
        if self.executions.is_full() {
            self.settle(env);
        }
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.executions.add_run(transitions, env);
        if self.executions.is_full() {
            self.settle(env);
        }
    }

    fn needs_order(&self) -> bool {
        false
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        let functions = &env.code.functions;
        self.executions.drain_blocks(env.decoder, |space, block, _| {
            if let Some(location) = space.locate(block.ip()).filter(|_| !self.is_found) {
                let is_new = self.files.insert(Arc::as_ptr(location.file).addr());
                self.is_found = functions.is_spelt_at(location, self.name, is_new);
            }
        });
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
