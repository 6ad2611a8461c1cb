//! The counts of millions of instructions, kept as one record for each stretch of straight code.

use crate::analysis::functions::FunctionId;
use libipt::code::Class;
use std::cmp::Reverse;

/// With more different stretches than this, the colder half is forgotten. GCC's cc1 runs a sixth
/// as many, of four instructions on average.
pub(super) const MOST_STRETCHES: usize = 1 << 20;
/// Those that have not been merged yet fill the rest. This many take 70 MiB, which is what a decoder
/// with a full cache leaves of 256 MB.
const CAPACITY: usize = 5 << 18;
/// Merging fewer is not worth its time before the end.
const FEW: usize = 1 << 19;

/// The most instructions in a stretch, which makes that 56 bytes.
const LONGEST: usize = 10;

/// One instruction, and some or all of its runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Site {
    pub(crate) function: FunctionId,
    /// Its [home](crate::analysis::homes), until the sites are [taken](Sites::take).
    pub(crate) position: u64,
    pub(crate) runs: u64,
    pub(crate) taken: u64,
    pub(crate) not_taken: u64,
    pub(crate) size: u8,
    pub(crate) class: Class,
    pub(super) first_run: FirstRun,
}

/// When and where an instruction first ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FirstRun {
    /// Lower for an earlier one.
    pub(super) age: u32,
    /// Stands for the distance of its address from its home.
    pub(super) shift: u32,
}

impl Site {
    /// Whether `next` lies right after it in the same function, and ran as often.
    #[inline]
    pub(crate) fn is_followed_by(&self, next: &Self) -> bool {
        self.position.checked_add(self.size.into()) == Some(next.position)
            && (self.function, self.runs) == (next.function, next.runs)
    }

    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.taken += other.taken;
        self.not_taken += other.not_taken;
        self.first_run = self.first_run.min(other.first_run);
        // Code that changed may have had several instructions here; any order gives this.
        if (other.size, other.class as u8) > (self.size, self.class as u8) {
            self.size = other.size;
            self.class = other.class;
        }
    }
}

/// Sites that follow each other and differ only in their sizes, except that the last may branch.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    function: FunctionId,
    position: u64,
    runs: u64,
    first_run: FirstRun,
    len: u8,
    sizes: [u8; LONGEST],
    /// Those of the last site.
    class: Class,
    taken: u64,
    not_taken: u64,
}

impl Stretch {
    fn of(site: &Site) -> Self {
        let Site { function, position, runs, taken, not_taken, size, class, first_run } = *site;
        let mut sizes = [0; LONGEST];
        sizes[0] = size;
        Self { function, position, runs, first_run, len: 1, sizes, class, taken, not_taken }
    }

    fn push(&mut self, site: &Site) {
        self.sizes[usize::from(self.len)] = site.size;
        self.len += 1;
        self.class = site.class;
        self.taken = site.taken;
        self.not_taken = site.not_taken;
    }

    #[inline]
    fn for_each_site(&self, mut visit: impl FnMut(Site)) {
        let Self { function, position, runs, first_run, class, taken, not_taken, .. } = *self;
        let mut site = Site { function, position, runs, first_run, ..Site::default() };
        let last = usize::from(self.len) - 1;
        for &size in &self.sizes[..last] {
            visit(Site { size, ..site });
            site.position = site.position.wrapping_add(size.into());
        }
        visit(Site { size: self.sizes[last], class, taken, not_taken, ..site });
    }
}

/// A list of sites in which one instruction may come many times, until they are merged. A hash table
/// would take several times the memory.
#[derive(Debug, Default)]
pub(super) struct Sites {
    stretches: Vec<Stretch>,
    /// The last site, if the last stretch can take another after it.
    open_end: Option<Site>,
    /// How many stretches there were after the last merge.
    merged: usize,
    has_forgotten: bool,
}

impl Sites {
    #[inline]
    pub(super) fn push(&mut self, site: Site) {
        let goes_on = |last: &Site| last.is_followed_by(&site) && last.first_run == site.first_run;
        let len = match self.stretches.last_mut() {
            Some(stretch) if self.open_end.as_ref().is_some_and(goes_on) => {
                stretch.push(&site);
                stretch.len.into()
            }
            _ => {
                self.stretches.push(Stretch::of(&site));
                1
            }
        };
        let is_plain = site.class == Class::Other && (site.taken, site.not_taken) == (0, 0);
        self.open_end = (is_plain && len < LONGEST).then_some(site);
    }

    /// Whether some counts are too low, as there were too many stretches.
    pub(super) fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    /// Merges the sites if it is time, so that memory stays bounded. With `by_shift`, an instruction
    /// keeps a site for each address that it ran at.
    #[inline]
    pub(super) fn limit(&mut self, by_shift: bool) {
        if self.stretches.len() > CAPACITY.min(FEW + 2 * self.merged) {
            self.merge(by_shift, MOST_STRETCHES);
        }
    }

    #[cold]
    fn merge(&mut self, by_shift: bool, most: usize) {
        self.open_end = None;
        let group = |it: &Stretch| (it.function, if by_shift { it.first_run.shift } else { 0 });
        // Untouched capacity costs nothing, while growing would leave copies in the allocator's heap.
        let unmerged = std::mem::replace(&mut self.stretches, Vec::with_capacity(CAPACITY));
        sweep(unmerged, group, |site| self.push(site));
        self.open_end = None;
        while self.stretches.len() > most {
            let middle = self.stretches.len() / 2;
            let median = self.stretches.select_nth_unstable_by_key(middle, |it| it.runs).1.runs;
            self.stretches.retain(|stretch| stretch.runs > median);
            self.has_forgotten = true;
        }
        self.merged = self.stretches.len();
    }

    /// Moves each site by the `distance` for its shift, and hands over one for each function and
    /// position, in their order.
    pub(super) fn take(&mut self, distance: impl Fn(u32) -> u64, visit: impl FnMut(Site)) {
        self.open_end = None;
        let mut stretches = std::mem::take(&mut self.stretches);
        for stretch in &mut stretches {
            stretch.position = stretch.position.wrapping_add(distance(stretch.first_run.shift));
        }
        sweep(stretches, |stretch| stretch.function, visit);
    }
}

/// Adds up the sites with the same `group` and position, and hands them over in that order.
fn sweep<K: Ord + Copy>(
    mut stretches: Vec<Stretch>,
    group: impl Fn(&Stretch) -> K,
    mut visit: impl FnMut(Site),
) {
    // They are taken from the end, so that their memory is freed while `visit` fills other.
    stretches.sort_unstable_by_key(|stretch| Reverse((group(stretch), stretch.position)));
    // The sites that a later stretch may still add to, in order. They lie within one's length.
    let mut open: Vec<Site> = Vec::new();
    let mut open_group = None;
    while let Some(stretch) = stretches.pop() {
        if stretches.len().is_multiple_of(1 << 16) {
            stretches.shrink_to_fit();
        }
        let is_new_group = open_group.replace(group(&stretch)) != Some(group(&stretch));
        let is_done = |site: &&Site| is_new_group || site.position < stretch.position;
        let done = open.iter().take_while(is_done).count();
        open.drain(..done).for_each(&mut visit);

        let mut index = 0;
        stretch.for_each_site(|site| {
            while open.get(index).is_some_and(|it| it.position < site.position) {
                index += 1;
            }
            match open.get_mut(index) {
                Some(known) if known.position == site.position => known.add(&site),
                Some(_) => open.insert(index, site),
                None => open.push(site),
            }
        });
    }
    open.into_iter().for_each(visit);
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    fn taken(mut sites: Sites, distance: impl Fn(u32) -> u64) -> Vec<Site> {
        let mut all = Vec::new();
        sites.take(distance, |site| all.push(site));
        all
    }

    /// A block of `len` instructions with sizes from `size`, the last a conditional branch.
    fn block(start: u64, len: u64, size: impl Fn(u64) -> u8, runs: u64) -> Vec<Site> {
        let mut position = start;
        let site = |index| {
            let mut site = Site { position, runs, size: size(position), ..Site::default() };
            position += u64::from(site.size);
            if index == len - 1 {
                site.class = Class::Conditional;
                site.taken = runs / 2;
                site.not_taken = runs / 3;
            }
            site
        };
        (0..len).map(site).collect()
    }

    #[test]
    fn overlapping_blocks_add_up_as_single_instructions_do_whenever_they_are_merged() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (by_shift, mut sites, mut expected) =
                (rng.bool(), Sites::default(), BTreeMap::new());
            let distance = |shift: u32| if by_shift { 7 * u64::from(shift) } else { 0 };
            for age in 0..rng.u32(..60) {
                // The second version of the code has other instructions at the same positions.
                let version = u64::from(rng.u8(..5) == 0);
                let size = |position: u64| 1 + ((position + version) % 15) as u8 % 4 * 4;
                let first_run = FirstRun { age, shift: rng.u32(..3) };
                for site in block(rng.u64(..500), rng.u64(1..30), size, rng.u64(1..7)) {
                    let mut site = Site { first_run, ..site };
                    sites.push(site);
                    site.position += distance(first_run.shift);
                    let known = expected.entry(site.position);
                    known.and_modify(|known: &mut Site| known.add(&site)).or_insert(site);
                }
                if rng.u8(..10) == 0 {
                    sites.merge(by_shift, usize::MAX);
                }
            }
            assert!(!sites.has_forgotten());
            assert_eq!(taken(sites, distance), Vec::from_iter(expected.into_values()), "{seed}");
        }
    }

    #[test]
    fn ever_new_code_stays_within_the_capacity_and_leaves_the_hot_site() {
        let mut sites = Sites::default();
        let branch = |position, runs| block(position, 1, |_| 2, runs)[0];
        sites.push(branch(0, 1000));
        for number in 1..=2 * CAPACITY as u64 {
            sites.push(branch(2 * number, 1));
            sites.limit(true);
            assert!(sites.stretches.len() <= CAPACITY);
            assert!(!sites.has_forgotten() || number >= MOST_STRETCHES as u64);
        }
        assert!(sites.has_forgotten());
        assert_eq!(taken(sites, |_| 0)[0], branch(0, 1000));
    }
}
