//! Picking the hottest basic blocks and conditional branches.

use crate::analysis::{
    functions::Functions,
    hot_spots::{HotSpots, Site},
    profile::Function,
};
use libipt::code::Class;
use std::cmp::Reverse;

/// Instructions that no branch leaves or enters, or a single branch.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub(crate) first: Site,
    pub(crate) address: u64,
    pub(crate) length: u64,
}

impl Spot {
    pub(crate) fn instructions(&self) -> u64 {
        self.first.runs * self.length
    }
}

/// The spots with the most instructions, among any number of them.
pub(crate) struct Hottest<'a> {
    spots: Vec<Spot>,
    limit: usize,
    offered: usize,
    /// A spot with fewer instructions is known not to be among them.
    least: u64,
    functions: &'a Functions,
}

impl<'a> Hottest<'a> {
    fn new(limit: usize, functions: &'a Functions) -> Self {
        Self { spots: Vec::new(), limit, offered: 0, least: 0, functions }
    }

    #[inline]
    fn offer(&mut self, spot: Spot) {
        self.offered += 1;
        if spot.instructions() >= self.least {
            self.spots.push(spot);
            if self.spots.len() / 2 > self.limit {
                self.trim();
            }
        }
    }

    /// Leaves the hottest, in order.
    fn trim(&mut self) {
        self.spots.sort_unstable_by_key(|spot| {
            let function = self.functions.get(spot.first.function);
            (Reverse(spot.instructions()), spot.address, function, spot.first.position)
        });
        self.least = self.spots.get(self.limit).map_or(self.least, Spot::instructions);
        self.spots.truncate(self.limit);
    }

    /// How many there were to pick from.
    pub(crate) fn offered(&self) -> usize {
        self.offered
    }

    /// The most that are kept.
    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// One of those that are kept, the hottest being 0.
    pub(crate) fn get(&self, rank: usize) -> (&Spot, &Function) {
        let spot = &self.spots[rank];
        (spot, self.functions.get(spot.first.function))
    }
}

/// The `limit` hottest blocks, and as many conditional branches.
pub(crate) fn blocks_and_branches<'a>(
    hot_spots: &mut HotSpots,
    functions: &'a Functions,
    limit: usize,
) -> [Hottest<'a>; 2] {
    let mut blocks = Hottest::new(limit, functions);
    let mut branches = Hottest::new(limit, functions);

    // The decoder's blocks overlap, and events cut them. These are the basic blocks, each with its
    // last site while it is open.
    let mut open: Option<(Spot, Site)> = None;
    hot_spots.take_sites(functions, |site, address| {
        let spot = Spot { first: site, address, length: 1 };
        if site.class == Class::Conditional {
            branches.offer(spot);
        }
        match &mut open {
            Some((block, last))
                if matches!(last.class, Class::Other | Class::PtWrite)
                    && last.is_followed_by(&site) =>
            {
                block.length += 1;
                *last = site;
            }
            _ => open.replace((spot, site)).into_iter().for_each(|(block, _)| blocks.offer(block)),
        }
    });
    open.into_iter().for_each(|(block, _)| blocks.offer(block));

    blocks.trim();
    branches.trim();
    [blocks, branches]
}
