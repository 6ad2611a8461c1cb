//! The last pass, and the hottest loop: from transition to transition.
//!
//! Each transition needs the one before it, and a table entry that is seldom in the L1 cache, so
//! one track leaves the core waiting. Several tracks take turns instead: each asks for its next
//! entry, which has arrived when its turn comes again.

use super::track::{MAX_STEPS, Track};
use crate::flow::cache::{Cache, Lookup};

/// Follows `tracks` in turn, and returns the first that needs [`Track::follow_carefully`].
#[inline]
pub(in crate::flow) fn follow(tracks: &mut [Box<Track>], cache: &mut Cache) -> usize {
    let portable = cache.options().portable;
    let table = cache.lookup();
    match table.has_ids() {
        true => follow_listing::<true>(tracks, table, portable),
        false => follow_listing::<false>(tracks, table, portable),
    }
}

#[inline]
fn follow_listing<const LIST: bool>(
    tracks: &mut [Box<Track>],
    table: Lookup<'_>,
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))] portable: bool,
) -> usize {
    #[cfg(target_arch = "x86_64")]
    if !portable && super::has_x86_extensions() {
        return super::replay_x86::follow::<LIST>(tracks, table);
    }
    assert!(!tracks.is_empty(), "there is always a track to follow");
    loop {
        if let Some(index) = tracks.iter_mut().position(|track| !track.step::<LIST>(table)) {
            return index;
        }
    }
}

impl Track {
    /// Follows one transition, unless it is not in its home, leaves the track's own stack, or takes
    /// a TIP too early.
    #[inline(always)]
    pub(super) fn step<const LIST: bool>(&mut self, table: Lookup<'_>) -> bool {
        let (key, before, entry) = (self.key, self.progress, table.entry(self.key));
        if !entry.holds(key) {
            return false;
        }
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
        self.peak.reach(depth + entry.peak());
        self.last_key = key;
        if LIST {
            debug_assert!(self.steps < MAX_STEPS);
            self.transitions[self.steps % MAX_STEPS] = entry.transition();
            self.steps += 1;
        }
        self.progress = after;
        self.key = self.batch.key(next, after);
        true
    }
}
