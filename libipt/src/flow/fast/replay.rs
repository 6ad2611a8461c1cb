//! The second pass, and the hottest loop: from transition to transition.
//!
//! Each transition needs the one before it, and a table entry that is seldom in the L1 cache, so
//! one track leaves the core waiting. Several tracks take turns instead: each asks for its next
//! entry, which has arrived when its turn comes again.

use super::{
    batch::{Batch, MAX_TIPS},
    table::{Entry, Key, NODE_MASK, Table},
    track::{Cursor, MAX_DEPTH, MAX_STEPS, Track},
};
use crate::flow::Transition;
use std::hint::select_unpredictable;

/// Follows `track` until it needs [`Track::follow_carefully`].
pub(super) fn follow_alone(track: &mut Track, table: &Table) {
    follow_together(&mut [track], table);
}

/// Follows `tracks` in turn, and returns the first that needs [`Track::follow_carefully`].
#[allow(unsafe_code)]
pub(in crate::flow) fn follow_together(tracks: &mut [&mut Track], table: &Table) -> usize {
    #[cfg(target_arch = "x86_64")]
    if super::split_avx2::is_supported() && is_x86_feature_detected!("movbe") {
        /// The same code with shifts and byte swaps that take fewer instructions.
        #[target_feature(enable = "sse,bmi1,bmi2,movbe")]
        fn follow_bmi(tracks: &mut [&mut Track], table: &Table) -> usize {
            follow(tracks, table, |entry| {
                use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T0>(entry.cast());
            })
        }
        // SAFETY: the processor has the features, which is all that the function requires.
        return unsafe { follow_bmi(tracks, table) };
    }
    follow(tracks, table, |_| {})
}

/// The parts of a [`Table`] that stay in registers.
#[derive(Clone, Copy)]
struct Lookup<'a> {
    entries: &'a [Entry],
    ids: &'a [Transition],
    shift: u32,
}

#[inline(always)]
fn follow(tracks: &mut [&mut Track], table: &Table, prefetch: impl Fn(*const Entry)) -> usize {
    let lookup = Lookup { entries: &table.entries, ids: &table.ids, shift: table.shift };
    match (tracks, table.has_ids()) {
        ([track], true) => follow_one::<true>(track, lookup),
        ([track], false) => follow_one::<false>(track, lookup),
        (tracks, true) => follow_several::<true>(tracks, lookup, prefetch),
        (tracks, false) => follow_several::<false>(tracks, lookup, prefetch),
    }
}

#[inline(always)]
fn follow_one<const LIST: bool>(track: &mut Track, lookup: Lookup<'_>) -> usize {
    let Track { calls, batch, transitions, .. } = track;
    let mut at = track.at; // a copy can stay in registers
    aim(&mut at, batch, lookup);
    while step::<LIST>(&mut at, batch, calls, transitions, lookup) {}
    track.at = at;
    0
}

#[inline(always)]
fn follow_several<const LIST: bool>(
    tracks: &mut [&mut Track],
    lookup: Lookup<'_>,
    prefetch: impl Fn(*const Entry),
) -> usize {
    assert!(!tracks.is_empty());
    for track in tracks.iter_mut() {
        aim(&mut track.at, &track.batch, lookup);
    }
    loop {
        for (index, track) in tracks.iter_mut().enumerate() {
            let Track { at, calls, batch, transitions, .. } = track;
            if !step::<LIST>(at, batch, calls, transitions, lookup) {
                return index;
            }
            prefetch(lookup.entries.as_ptr().wrapping_add(at.slot as usize));
        }
    }
}

/// Works out the key of the next transition and its slot.
#[inline(always)]
fn aim(at: &mut Cursor, batch: &Batch, lookup: Lookup<'_>) {
    let before_tip = u32::from(batch.tips[at.tips as usize % MAX_TIPS].position) - at.bits;
    at.key = Key::new(at.node, batch.bits_at(at.bits), before_tip);
    at.slot = Table::home(at.key, lookup.shift) as u32;
}

/// Follows one transition, unless it is not in its slot, leaves the track's own stack, or wants a
/// TIP that is not there.
#[inline(always)]
fn step<const LIST: bool>(
    cursor: &mut Cursor,
    batch: &Batch,
    calls: &mut [u32; 258],
    transitions: &mut [Transition; MAX_STEPS],
    lookup: Lookup<'_>,
) -> bool {
    let Cursor { key, slot, tips, depth: old_depth, .. } = *cursor;
    let entry = &lookup.entries[slot as usize];
    if entry.key != key {
        return false;
    }
    let tip = &batch.tips[tips as usize % MAX_TIPS];
    let bits = cursor.bits + entry.bits();
    let depth = old_depth.wrapping_add_signed(entry.depth_change());
    if depth > MAX_DEPTH || bits < select_unpredictable(entry.takes_tip(), tip.earliest.into(), 0) {
        return false;
    }

    let top = usize::from(old_depth as u8);
    let next = select_unpredictable(depth < old_depth, calls[top], entry.next());
    // Both slots are written whatever the entry pushes; `depth` says which count.
    calls[top + 1..top + 3].copy_from_slice(&entry.returns);
    if LIST {
        transitions[cursor.steps as usize % MAX_STEPS] = lookup.ids[slot as usize];
        cursor.steps += 1;
    }
    cursor.node = select_unpredictable(entry.takes_tip(), tip.node, next) & NODE_MASK;
    cursor.tips = tips + u32::from(entry.takes_tip());
    cursor.peak = cursor.peak.max(old_depth + entry.peak());
    cursor.instructions += u64::from(entry.instructions());
    (cursor.bits, cursor.depth, cursor.last_key) = (bits, depth, key);
    aim(cursor, batch, lookup);
    true
}
