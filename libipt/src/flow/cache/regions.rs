//! The regions that blocks were last read from.
//!
//! A search of an image with hundreds of sections misses the processor's cache at each level, and
//! takes as long as reading the block does.

use crate::{
    Bytes,
    code::{Code, Fetcher, Identity},
    image::Region,
};
use std::ops::Range;

const SLOTS: usize = 256;
/// A slot is for addresses with the same bits above these.
const SLOT_SHIFT: u32 = 14;

#[derive(Debug, Default)]
pub(super) struct RecentRegions {
    /// Empty until one is needed.
    slots: Vec<Option<Known>>,
    /// The code that blocks have been read from most recently, and how many in a row.
    streak: (Identity, u32),
}

/// A [`Region`] that owns its bytes.
#[derive(Debug)]
struct Known {
    code: Identity,
    start: u64,
    section: u64,
    source: Bytes,
    range: Range<usize>,
}

impl RecentRegions {
    /// A fetcher for `code` that need not search for `ip`.
    #[inline]
    pub(super) fn fetcher<'a>(&'a mut self, code: &'a Code, ip: u64) -> Fetcher<'a> {
        /// An image that is gone after fewer blocks would not repay keeping its regions.
        const WARM: u32 = 64;
        let identity = code.identity();
        if self.streak.0 != identity {
            self.streak = (identity, 0);
        }
        if self.streak.1 < WARM {
            self.streak.1 += 1;
            return code.fetcher();
        }
        self.slots.resize_with(SLOTS, || None);
        let slot = &mut self.slots[(ip >> SLOT_SHIFT) as usize % SLOTS];
        let holds =
            |it: &Known| it.code == identity && ip.wrapping_sub(it.start) < it.range.len() as u64;
        if !slot.as_ref().is_some_and(holds) {
            let region = code.image.region(code.space, ip).unwrap_or_default();
            let Region { start, bytes, section, source: Some(source) } = region else {
                return code.fetcher_at(region);
            };
            let offset = bytes.as_ptr().addr() - source.as_ptr().addr();
            let (source, range) = (source.clone(), offset..offset + bytes.len());
            *slot = Some(Known { code: identity, start, section, source, range });
        }
        let Known { start, section, source, range, .. } = slot.as_ref().expect("it was filled");
        let bytes = &source[range.clone()];
        code.fetcher_at(Region { start: *start, bytes, section: *section, source: Some(source) })
    }
}
