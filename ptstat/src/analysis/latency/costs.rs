//! What one call spent in each function, and how that compares with a typical call.

use crate::analysis::{focus::CallId, functions::FunctionId};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// The typical call is worked out from at most so many.
const MOST_SAMPLES: usize = 1 << 10;
/// A call that is kept remembers the functions that took the most time and the most instructions, so
/// many of each.
const MOST_PARTS: usize = 1 << 9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) time: u64,
    pub(crate) instructions: u64,
}

impl Amount {
    #[inline]
    fn add(&mut self, other: Self) {
        self.time = self.time.saturating_add(other.time);
        self.instructions += other.instructions;
    }

    /// How much more it is than `other`, in each measure.
    pub(crate) fn beyond(self, other: Self) -> Self {
        Self {
            time: self.time.saturating_sub(other.time),
            instructions: self.instructions.saturating_sub(other.instructions),
        }
    }
}

/// What a call spends time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Function(FunctionId),
    /// The thread was off the CPU, or in code that is not traced.
    Untraced,
    /// Its coroutine was waiting.
    Suspended,
}

/// What a call that is kept has spent.
pub(crate) type Parts = Box<[(Part, Amount)]>;

#[derive(Debug, Default)]
pub(super) struct Costs {
    pub(super) total: Amount,
    parts: FxHashMap<Part, Amount>,
}

impl Costs {
    #[inline]
    pub(super) fn add(&mut self, part: Part, amount: Amount) {
        self.total.add(amount);
        self.parts.entry(part).or_default().add(amount);
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.parts.iter().for_each(|(&part, &amount)| self.add(part, amount));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn clear(&mut self) {
        // The room that one large call needed would slow all later ones down.
        if self.parts.capacity() > 64 + 8 * self.parts.len() {
            self.parts = FxHashMap::default();
        }
        self.parts.clear();
        self.total = Amount::default();
    }

    /// The parts that are worth keeping.
    pub(super) fn largest(&self) -> Parts {
        let mut parts = Vec::from_iter(self.parts.iter().map(|(&part, &amount)| (part, amount)));
        if parts.len() > 2 * MOST_PARTS {
            // Equal ones all go, since their order depends on how the trace was decoded.
            let mut bar = |measure: fn(&Amount) -> u64| {
                let rank = parts.len() - MOST_PARTS - 1;
                measure(&parts.select_nth_unstable_by_key(rank, |it| measure(&it.1)).1.1)
            };
            let (time, instructions) = (bar(|it| it.time), bar(|it| it.instructions));
            parts.retain(|(_, it)| it.time > time || it.instructions > instructions);
        }
        parts.into()
    }
}

/// A sample of the calls, which is the same in every run.
#[derive(Debug, Default)]
pub(super) struct Sample {
    /// Each with its lot.
    calls: Vec<(u32, Parts)>,
    /// Each step of this halves the chance of a call to be in it.
    least_lot: u32,
}

impl Sample {
    #[inline]
    pub(super) fn offer(&mut self, id: CallId, costs: &Costs) {
        // Every Nth call would fall in step with a program's own rhythm.
        let lot = FxBuildHasher.hash_one(FxBuildHasher.hash_one(id)).leading_zeros();
        if lot >= self.least_lot {
            self.calls.push((lot, costs.largest()));
            while self.calls.len() > MOST_SAMPLES {
                self.least_lot += 1;
                self.calls.retain(|(lot, _)| *lot >= self.least_lot);
            }
        }
    }

    /// The median of each part, where a call that lacks it counts as zero.
    pub(super) fn typical(&self) -> FxHashMap<Part, Amount> {
        let mut amounts = FxHashMap::<_, Vec<_>>::default();
        for &(part, amount) in self.calls.iter().flat_map(|(_, parts)| parts) {
            amounts.entry(part).or_default().push(amount);
        }
        let medians = |(part, mut amounts): (Part, Vec<Amount>)| {
            let zeros = self.calls.len() - amounts.len();
            let rank = ((self.calls.len() - 1) / 2).checked_sub(zeros)?;
            let time = amounts.select_nth_unstable_by_key(rank, |it| it.time).1.time;
            let middle = amounts.select_nth_unstable_by_key(rank, |it| it.instructions).1;
            Some((part, Amount { time, ..*middle }))
        };
        amounts.into_iter().filter_map(medians).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::focus::{Entries, Numbering};

    #[test]
    fn a_sample_stays_small_and_does_not_fall_in_step_with_the_calls() {
        let (mut sample, mut numbering) = (Sample::default(), Numbering::default());
        let mut thread = Entries::default();
        for index in 0..200_000 {
            // Calls get slower and slower, and every fourth is suspended.
            let mut costs = Costs::default();
            costs.add(Part::Untraced, Amount { time: index, instructions: 0 });
            if index % 4 == 0 {
                costs.add(Part::Suspended, Amount { time: 5, instructions: 0 });
            }
            sample.offer(numbering.add(&mut thread), &costs);
        }
        assert!((MOST_SAMPLES / 3..=MOST_SAMPLES).contains(&sample.calls.len()));
        let typical = sample.typical();
        assert!(typical[&Part::Untraced].time.abs_diff(100_000) < 10_000, "{typical:?}");
        assert_eq!(typical.get(&Part::Suspended), None);
    }
}
