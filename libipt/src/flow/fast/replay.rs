//! The second pass, and the hottest loop: from transition to transition.
//!
//! Each transition needs the one before it, and a table entry that is seldom in the L1 cache, so
//! one track leaves the core waiting. Several tracks take turns instead: each asks for its next
//! entry, which has arrived when its turn comes again.

use super::{
    batch::MAX_TIPS,
    track::{MAX_STEPS, Track},
};
use crate::flow::cache::{Cache, Entry, Lookup};

/// Follows some of `tracks` in turn, and returns the first that needs
/// [`Track::follow_carefully`].
#[allow(unsafe_code)]
#[inline]
pub(in crate::flow) fn follow(tracks: &mut [&mut Track], cache: &mut Cache) -> usize {
    let portable = cache.options().portable;
    let table = cache.lookup();
    #[cfg(target_arch = "x86_64")]
    if !portable && super::has_x86_extensions() {
        /// The same code with shifts and byte swaps that take fewer instructions.
        #[target_feature(enable = "sse,bmi1,bmi2,movbe")]
        fn follow_bmi(tracks: &mut [&mut Track], table: Lookup<'_>) -> usize {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            follow_some(tracks, table, |entry| {
                #[allow(unused_unsafe, reason = "Rust 1.88 needs it")]
                // SAFETY: a prefetch is only a hint, and the entry is live.
                unsafe {
                    _mm_prefetch::<_MM_HINT_T0>((&raw const *entry).cast());
                }
            })
        }
        // SAFETY: the processor has the features, which is all that the function requires.
        return unsafe { follow_bmi(tracks, table) };
    }
    follow_some(tracks, table, |_| {})
}

#[inline(always)]
fn follow_some(tracks: &mut [&mut Track], table: Lookup<'_>, prefetch: impl Fn(&Entry)) -> usize {
    if table.has_ids() {
        follow_listing::<true>(tracks, table, prefetch)
    } else {
        follow_listing::<false>(tracks, table, prefetch)
    }
}

/// The loops are written out for each number of tracks, so that their runners stay in registers.
#[inline(always)]
fn follow_listing<const LIST: bool>(
    tracks: &mut [&mut Track],
    lookup: Lookup<'_>,
    prefetch: impl Fn(&Entry),
) -> usize {
    macro_rules! in_turn {
        ($($index:literal $track:ident),+) => {{
            $(let mut $track = Runner::new($track, lookup);)+
            let stopped = loop {
                $(
                    if !$track.step::<LIST>(lookup) {
                        break $index;
                    }
                    prefetch($track.entry);
                )+
            };
            stopped
        }};
    }
    match tracks {
        [a, b, c, d, ..] => in_turn!(0 a, 1 b, 2 c, 3 d),
        [a, b, ..] => in_turn!(0 a, 1 b),
        [a] => in_turn!(0 a),
        [] => unreachable!("there is always a track to follow"),
    }
}

/// A track and its next entry. The rest of its state stays in memory: with four tracks there are too
/// few registers for it, and the compiler's spills cost more.
struct Runner<'a> {
    track: &'a mut Track,
    /// The home of its key.
    entry: &'a Entry,
}

impl<'a> Runner<'a> {
    #[inline(always)]
    fn new(track: &'a mut Track, lookup: Lookup<'a>) -> Self {
        Self { entry: lookup.entry(track.key), track }
    }

    /// Follows one transition, unless it is not in its slot, leaves the track's own stack, or
    /// wants a TIP that is not there.
    #[inline(always)]
    fn step<const LIST: bool>(&mut self, lookup: Lookup<'a>) -> bool {
        let (track, entry) = (&mut *self.track, self.entry);
        let (key, before) = (track.key, track.progress);
        if !entry.holds(key) {
            return false;
        }
        let after = before.plus(entry.progress);
        let tip = &track.batch.tips[before.tips() as usize % MAX_TIPS];
        if after.is_out_of_range() || after.bits() < entry.if_tip(tip.earliest.into()) {
            return false;
        }

        let depth = before.depth();
        let next = entry.next(tip.target, track.calls[depth]);
        // Both slots are written whatever the entry pushes; the depth says which count.
        track.calls[depth + 1..depth + 3].copy_from_slice(&entry.returns);
        track.depths_reached[depth + usize::from(entry.peak)] = 1;
        track.last_key = key;
        if LIST {
            debug_assert!(track.steps < MAX_STEPS);
            track.transitions[track.steps % MAX_STEPS] = lookup.transition(key);
            track.steps += 1;
        }
        track.progress = after;
        track.key = track.batch.key(next, after);
        self.entry = lookup.entry(track.key);
        true
    }
}
