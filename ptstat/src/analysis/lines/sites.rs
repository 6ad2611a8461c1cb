//! The counts of the instructions of one file, in about 25 bytes each.

use crate::analysis::form::FormId;
use libipt::code::Class;
use std::{collections::BTreeMap, ops::Range};

/// How often an instruction ran and, for a conditional branch, which way it went. Where the trace
/// ends at a branch, it ran and went neither way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Runs {
    pub(crate) total: u64,
    pub(crate) taken: u64,
    pub(crate) not_taken: u64,
}

/// An instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    /// In [`Sites`] its offset in the file, and in a binary its address.
    pub(crate) position: u64,
    pub(crate) class: Class,
    pub(crate) form: FormId,
    pub(crate) runs: Runs,
}

/// In order of their offsets. Where code changed, several may have the same.
#[derive(Debug, Default)]
pub(super) struct Sites {
    /// By all but the lowest byte of the offset.
    pages: BTreeMap<u64, Page>,
}

/// Both lists are in the order of their keys.
#[derive(Debug, Default)]
struct Page {
    totals: Vec<(Key, u64)>,
    /// Taken and not taken.
    outcomes: Vec<(Key, [u64; 2])>,
}

#[derive(Clone, Copy, Debug)]
struct Key {
    low_byte: u8,
    class: Class,
    form: FormId,
}

impl Key {
    fn order(self) -> (u8, u8, FormId) {
        (self.low_byte, self.class as u8, self.form)
    }

    fn search<T>(self, list: &[(Key, T)]) -> Result<usize, usize> {
        list.binary_search_by_key(&self.order(), |(key, _)| key.order())
    }

    fn entry<T: Default>(self, list: &mut Vec<(Key, T)>) -> &mut T {
        let index = self.search(list).unwrap_or_else(|index| {
            // Doubling would waste a third of the memory.
            if list.len() == list.capacity() {
                list.reserve_exact(8);
            }
            list.insert(index, (self, T::default()));
            index
        });
        &mut list[index].1
    }
}

impl Sites {
    /// Returns how many of `sites` are new.
    pub(super) fn add(&mut self, sites: &[Site]) -> usize {
        let mut new = 0;
        for sites in sites.chunk_by(|a, b| a.position >> 8 == b.position >> 8) {
            let page = self.pages.entry(sites[0].position >> 8).or_default();
            let known = page.totals.len();
            for &Site { position, class, form, runs } in sites {
                let key = Key { low_byte: position as u8, class, form };
                *key.entry(&mut page.totals) += runs.total;
                if class == Class::Conditional {
                    let [taken, not_taken] = key.entry(&mut page.outcomes);
                    *taken += runs.taken;
                    *not_taken += runs.not_taken;
                }
            }
            new += page.totals.len() - known;
        }
        new
    }

    pub(super) fn within(&self, offsets: Range<u64>) -> impl Iterator<Item = Site> {
        let Range { start, end } = offsets;
        let sites = self.pages.range(start >> 8..).flat_map(move |(&number, page)| {
            let position = move |key: Key| number << 8 | u64::from(key.low_byte);
            let first = page.totals.partition_point(|&(key, _)| position(key) < start);
            page.totals[first..].iter().map(move |&(key, total)| {
                let found = (key.class == Class::Conditional).then(|| key.search(&page.outcomes));
                let [taken, not_taken] =
                    found.and_then(Result::ok).map_or([0, 0], |index| page.outcomes[index].1);
                let runs = Runs { total, taken, not_taken };
                Site { position: position(key), class: key.class, form: key.form, runs }
            })
        });
        sites.take_while(move |site| site.position < end)
    }
}
