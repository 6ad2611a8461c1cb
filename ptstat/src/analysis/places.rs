//! Adding samples up by function or by address.

use crate::analysis::{
    Env,
    code::Op,
    functions::{FunctionId, Functions},
    profile::Function,
    sampler::Sampler,
    sampling::{Sample, Sink},
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Samples at further addresses are added up by function only.
const MOST_ADDRESSES: usize = 1 << 20;

pub(crate) struct Places {
    pub(crate) by_address: bool,
    /// By probe, function and address.
    samples: FxHashMap<(usize, FunctionId, Option<u64>), u64>,
}

impl Places {
    pub(crate) fn new(by_address: bool) -> Self {
        Self { by_address, samples: FxHashMap::default() }
    }

    /// The samples of `probe` at each place, the most first.
    pub(crate) fn of_probe<'a>(
        &self,
        probe: usize,
        functions: &'a Functions,
    ) -> Vec<(u64, Option<u64>, &'a Function)> {
        let samples = self.samples.iter().filter(|(key, _)| key.0 == probe);
        let mut rows: Vec<_> =
            samples.map(|(&(_, id, ip), &count)| (count, ip, functions.get(id))).collect();
        rows.sort_by_key(|&(count, ip, function)| (Reverse(count), ip, function));
        rows
    }

    pub(crate) fn caveat(&self) -> Option<String> {
        (self.by_address && self.samples.keys().any(|key| key.2.is_none())).then(|| {
            format!("only the first {MOST_ADDRESSES} addresses are told apart; use a longer period")
        })
    }
}

impl Sink for Places {
    fn add(&mut self, Sample { probe, count }: Sample, op: &Op, _: &Sampler, _: &mut Env<'_>) {
        let mut key = (probe, op.place.function, self.by_address.then_some(op.place.ip));
        if self.samples.len() >= MOST_ADDRESSES && !self.samples.contains_key(&key) {
            key.2 = None;
        }
        let sum = self.samples.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
}
