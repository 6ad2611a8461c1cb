//! Counters and the instruction mix of all that a decoder yields.

use crate::analysis::{
    counter::{Counter, Counts},
    executions::Executions,
    form::{Form, Forms},
};
use libipt::flow::{Decoder, Step};
use std::{cmp::Reverse, collections::BTreeMap};

/// Adds up the steps of one decoder. See the [crate's example](crate#counting).
#[derive(Debug, Default)]
pub struct Tally {
    executions: Executions,
    forms: Forms,
    by_form: Vec<u64>,
    outcomes: Counts,
}

impl Tally {
    /// A tally of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `step`, the last one that `decoder` yielded. Steps may be left out, except
    /// [`Step::CacheFull`].
    ///
    /// # Panics
    /// If the decoder's detail is [`Counts`](libipt::flow::Detail::Counts), which does not tell
    /// which instructions ran.
    #[inline]
    pub fn add(&mut self, step: &Step, decoder: &Decoder) {
        match step {
            Step::Block(block) => self.executions.add_block(block),
            Step::Run(run) => {
                let transitions = decoder.transitions();
                let is_detailed = !transitions.is_empty() || run.instruction_count() == 0;
                assert!(is_detailed, "a tally needs Detail::Transitions or Detail::Blocks");
                self.executions.add_run(transitions, decoder);
            }
            Step::CacheFull => self.expand(decoder),
            _ => {}
        }
    }

    /// The totals so far. More steps can be added afterwards.
    pub fn totals(&mut self, decoder: &Decoder) -> Totals {
        self.expand(decoder);
        self.expanded()
    }

    /// The totals as of the last [`expand`](Self::expand).
    pub(crate) fn expanded(&self) -> Totals {
        let forms = self.forms.iter().cloned();
        let forms: Vec<_> = self.by_form.iter().copied().zip(forms).collect();
        let mut counts = self.outcomes;
        forms.iter().for_each(|(times, form)| counts.add_all(&form.counts, *times));
        Totals { counts, forms }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn forms(&self) -> &Forms {
        &self.forms
    }

    #[cfg(feature = "cli")]
    pub(crate) fn executions(&mut self) -> &mut Executions {
        &mut self.executions
    }

    /// Turns the executions of blocks into those of instruction forms.
    pub(crate) fn expand(&mut self, decoder: &Decoder) {
        self.executions.drain(decoder, |block, runs| {
            runs.count_outcomes(&mut self.outcomes);
            let times = runs.total();
            self.forms.identify(decoder.instructions(block), |_, form| {
                let form = form.index();
                if form >= self.by_form.len() {
                    self.by_form.resize(form + 1, 0);
                }
                self.by_form[form] += times;
            });
        });
    }
}

/// What a [`Tally`] has added up.
#[derive(Clone, Debug)]
pub struct Totals {
    pub(crate) counts: Counts,
    forms: Vec<(u64, Form)>,
}

/// A way to divide instructions into groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// By Intel's mnemonic, such as `vaddpd`.
    Mnemonic,
    /// By what they do, such as `conditional branch`.
    Category,
    /// By the CPUID feature that they need, such as `AVX2`; `BASE` if none.
    Extension,
    /// By the bits of vector that they work on, such as `256`; or `scalar`, or `none`.
    VectorWidth,
}

impl Totals {
    /// The value of `counter`. `None` for [`Counter::Cycles`], which does not follow from the
    /// instructions: the decoder's [stream](libipt::flow::Stream) has it.
    pub fn count(&self, counter: Counter) -> Option<u64> {
        (counter != Counter::Cycles).then(|| self.counts.get(counter))
    }

    /// Each group and how many instructions of it ran, the most frequent first. Instructions
    /// that are too new for the disassembler are in the group `unknown`.
    pub fn mix(&self, grouping: Grouping) -> Vec<(&str, u64)> {
        let mut groups = BTreeMap::new();
        for (times, form) in &self.forms {
            let name = match grouping {
                Grouping::Mnemonic => &form.mnemonic,
                Grouping::Category => form.category,
                Grouping::Extension => &form.extension,
                Grouping::VectorWidth => form.width,
            };
            *groups.entry(name).or_default() += times;
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|&(_, times)| Reverse(times));
        groups
    }
}
