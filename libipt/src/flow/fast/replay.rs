//! The last pass, and the hottest loop: from transition to transition.
//!
//! Each transition needs the one before it, and a table entry that is seldom in the L1 cache, so
//! one track leaves the core waiting. Several tracks take turns instead: each asks for its next
//! entry, which has arrived when its turn comes again.

use super::track::{MAX_STEPS, Track};
use crate::flow::cache::{Cache, Entry, Lookup};

/// Follows `tracks` in turn, and returns the first that needs [`Track::follow_carefully`].
#[allow(unsafe_code)]
#[inline]
pub(in crate::flow) fn follow(tracks: &mut [Box<Track>], cache: &mut Cache) -> usize {
    let portable = cache.options().portable;
    let table = cache.lookup();
    #[cfg(target_arch = "x86_64")]
    if !portable && super::has_x86_extensions() {
        /// The same code with shifts and byte swaps that take fewer instructions.
        #[target_feature(enable = "sse,bmi1,bmi2,movbe")]
        fn follow_bmi(tracks: &mut [Box<Track>], table: Lookup<'_>) -> usize {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            follow_some(tracks, table, |entry| {
                #[allow(unused_unsafe, reason = "Rust 1.88 needs it")]
                // SAFETY: a prefetch is only a hint, whatever the address.
                unsafe {
                    _mm_prefetch::<_MM_HINT_T0>(entry.cast());
                }
            })
        }
        // SAFETY: the processor has the features, which is all that the function requires.
        return unsafe { follow_bmi(tracks, table) };
    }
    follow_some(tracks, table, |_| {})
}

#[inline(always)]
fn follow_some(
    tracks: &mut [Box<Track>],
    table: Lookup<'_>,
    prefetch: impl Fn(*const Entry),
) -> usize {
    assert!(!tracks.is_empty(), "there is always a track to follow");
    if table.has_ids() {
        follow_listing::<true>(tracks, table, prefetch)
    } else {
        follow_listing::<false>(tracks, table, prefetch)
    }
}

#[inline(always)]
fn follow_listing<const LIST: bool>(
    tracks: &mut [Box<Track>],
    table: Lookup<'_>,
    prefetch: impl Fn(*const Entry),
) -> usize {
    loop {
        for (index, track) in tracks.iter_mut().enumerate() {
            if !track.step::<LIST>(table) {
                return index;
            }
            prefetch(table.address(track.slot));
        }
    }
}

impl Track {
    /// Follows one transition, unless it is not in its slot, leaves the track's own stack, or takes
    /// a TIP too early.
    #[inline(always)]
    fn step<const LIST: bool>(&mut self, table: Lookup<'_>) -> bool {
        let (key, before) = (self.key, self.progress);
        let Some(entry) = table.at(self.slot).filter(|entry| entry.holds(key)) else {
            return false;
        };
        let after = before.plus(entry.progress);
        let leg = self.batch.leg(after);
        if after.is_out_of_range() || after.bits() < leg.earliest {
            return false;
        }

        // The entry's words land on the stack so that, whether it calls, returns or does neither,
        // the next block is the one just above the new top.
        let depth = before.depth();
        self.calls[depth + 1..][..entry.words.len()].copy_from_slice(&entry.words);
        let above_top = self.calls[after.depth() + 1];
        let next = std::hint::select_unpredictable(entry.takes_tip(), leg.target, above_top);
        self.depths_reached[depth + entry.peak()] = 1;
        self.last_key = key;
        if LIST {
            debug_assert!(self.steps < MAX_STEPS);
            self.transitions[self.steps % MAX_STEPS] = entry.transition();
            self.steps += 1;
        }
        self.progress = after;
        self.key = self.batch.key(next, after);
        self.slot = table.home(self.key);
        true
    }
}
