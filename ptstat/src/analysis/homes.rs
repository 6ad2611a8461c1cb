//! One address for each place in a file, whatever the process: its *home*.
//!
//! That is the address at which the place lay in the first mapping of it in which code ran. Homes
//! in different files may coincide, so a home means something only together with its file. It
//! is a key and not for output, as the place itself may only have run at other addresses.

use libipt_recording::{CodeFile, CodeSpace, Location};
use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

/// The homes given so far. They depend on the order of the calls, so the first instruction that
/// ran in a mapping must be asked about before the code that ran after it.
#[derive(Debug, Default)]
pub(crate) struct Homes {
    /// By the address of the file and the first offset. Those of one file do not overlap.
    extents: BTreeMap<(usize, u64), Extent>,
    /// That of each extent. This keeps their addresses from being used again.
    files: Vec<Arc<CodeFile>>,
    /// The file, offsets and shift of the extent that was found last. The next is mostly the same.
    last: Option<(usize, RangeInclusive<u64>, u64)>,
}

/// A range of a file whose homes are contiguous.
#[derive(Debug)]
struct Extent {
    last_offset: u64,
    /// What is added to an offset to give its home.
    shift: u64,
}

impl Homes {
    /// The home of `location`, which `space` has at `ip`.
    #[inline]
    pub(crate) fn of(&mut self, space: &CodeSpace, ip: u64, location: Location<'_>) -> u64 {
        if let Some((file, offsets, shift)) = &self.last
            && *file == Arc::as_ptr(location.file).addr()
            && offsets.contains(&location.offset)
        {
            return location.offset.wrapping_add(*shift);
        }
        self.look_up(space, ip, location)
    }

    /// The files that have homes, some of them more than once.
    #[cfg(feature = "cli")]
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<CodeFile>> {
        self.files.iter()
    }

    fn look_up(&mut self, space: &CodeSpace, ip: u64, location: Location<'_>) -> u64 {
        let Location { file, offset, .. } = location;
        let id = Arc::as_ptr(file).addr();
        let lowest = match self.extents.range((id, 0)..=(id, offset)).next_back() {
            Some((&(_, first), it)) if offset <= it.last_offset => {
                self.last = Some((id, first..=it.last_offset, it.shift));
                return offset.wrapping_add(it.shift);
            }
            Some((_, before)) => before.last_offset + 1,
            None => 0,
        };
        let after = self.extents.range((id, offset)..=(id, u64::MAX)).next();
        let highest = after.map_or(u64::MAX, |(&(_, first), _)| first - 1);

        // The whole mapping gets its homes now, so that a function has all of them in one process.
        let shift = ip.wrapping_sub(offset);
        let is_mapped = |offset: u64| {
            let found = space.locate(offset.wrapping_add(shift));
            found.is_some_and(|it| Arc::ptr_eq(it.file, file) && it.offset == offset)
        };
        let first = offset - reach(offset - lowest, |distance| is_mapped(offset - distance));
        let last_offset = offset + reach(highest - offset, |distance| is_mapped(offset + distance));
        self.extents.insert((id, first), Extent { last_offset, shift });
        self.files.push(Arc::clone(file));
        ip
    }
}

/// The distance up to which `holds` is true, at most `most`. Steps double and then halve, so a
/// small hole may be passed over.
fn reach(most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    let mut distance = 0;
    let mut try_step = |step: u64| {
        let fits = step <= most - distance && holds(distance + step);
        distance += if fits { step } else { 0 };
        fits
    };
    let doublings = (0..u64::BITS).take_while(|&bit| try_step(1 << bit)).count();
    for bit in (0..doublings).rev() {
        try_step(1 << bit);
    }
    distance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mapping_of_a_file_keeps_the_addresses_at_which_it_first_ran() {
        let file = Arc::new(CodeFile::from_bytes("dump", vec![0x90; 0x3000]));
        let mut first = CodeSpace::new();
        first.map(0x10_000, Arc::clone(&file), 0, 0x1000);
        first.map(0x50_000, Arc::clone(&file), 0x1000, 0x1234);
        let mut second = CodeSpace::new();
        second.map(0x90_000, file, 0, 0x3000);

        let mut homes = Homes::default();
        let mut home = |space: &CodeSpace, ip| homes.of(space, ip, space.locate(ip).unwrap());
        assert_eq!(home(&first, 0x50_123), 0x50_123);
        assert_eq!(home(&second, 0x91_000), 0x50_000);
        assert_eq!(home(&second, 0x92_233), 0x51_233);
        assert_eq!(home(&second, 0x92_234), 0x92_234);
        assert_eq!(home(&second, 0x90_fff), 0x90_fff);
        assert_eq!(home(&first, 0x10_000), 0x90_000);
    }
}
