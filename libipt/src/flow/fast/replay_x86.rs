//! The hot loop in assembly, for processors with BMI2 and MOVBE.
//!
//! It does what [`Track::step`] does, in 47 instructions where the compiler needs 64. While the
//! table fits the processor's caches, that number is what limits the loop. The property tests run both.

use super::{
    batch::{Batch, LIST_SIZE, Leg, Packets},
    track::{MAX_STEPS, Track},
};
use crate::flow::cache::{Entry, Key, KeyLimit, Lookup, Progress};
use std::{arch::asm, mem::offset_of, ptr};

/// What a track needs in order to take turns with others.
#[derive(Debug, Default)]
pub(super) struct Turn {
    /// The address of the track that comes next.
    next: usize,
    /// Where in the table the home of its key lies, in bytes.
    home: usize,
}

const _: () = assert!(size_of::<Leg>() == 1 << 4 && size_of::<Entry>() == 1 << 5);

/// Follows `tracks` in turn, and returns the first that needs [`Track::follow_carefully`]. With
/// `LIST`, their transitions are listed.
#[allow(unsafe_code)]
#[inline]
pub(super) fn follow<const LIST: bool>(tracks: &mut [Box<Track>], table: Lookup<'_>) -> usize {
    assert!(super::has_x86_extensions());
    let (entries, shift) = table.raw_parts();
    assert!(entries.len() as u64 == 1 << (u64::BITS - shift));
    let mut next = 0;
    let mut last = None;
    for track in tracks.iter_mut().rev() {
        track.turn = Turn { next, home: (track.key.hash() >> shift) as usize * size_of::<Entry>() };
        let track = ptr::from_mut::<Track>(track);
        next = track.expose_provenance();
        last.get_or_insert(track);
    }
    let mut track = last.expect("there is always a track to follow");

    const LEGS: usize = offset_of!(Track, batch) + offset_of!(Batch, legs);
    const LIMIT: usize = LEGS + offset_of!(Leg, limit);
    // SAFETY: the processor has the features. The tracks form a ring, and are borrowed throughout.
    // A hash that is shifted by `shift` lies within `entries`. Every index into a track's arrays is a
    // byte, 16 bits divided by eight, or masked, and the arrays have room for that.
    unsafe {
        asm!(
            "mov [{t} + {next}], {key}",
            "jmp 3f",
            ".p2align 5",
            "2:",
            // The progress after the transition, and the leg that it leads to.
            "mov {after}, [{table} + {home} + {entry_progress}]",
            "add {after}, [{t} + {progress}]",
            "test {after}, {out_of_range}",
            "jnz 4f",
            "rorx {leg:e}, {after:e}, 16 - 4",
            "and {leg:e}, {leg_mask}",
            "movzx {used:e}, {after:x}",
            "cmp {used:e}, [{t} + {leg} + {leg_earliest}]",
            "jb 4f",
            "mov [{t} + {last_key}], {key}",
            ".if {list}",
            "mov {a}, [{t} + {steps}]",
            "and {a:e}, {steps_mask}",
            "shl {a:e}, 2",
            "add {a}, [{t} + {transitions}]",
            "mov {key:e}, [{table} + {home} + {entry_words} + 12]",
            "shr {key:e}, 8",
            "mov [{a}], {key:e}",
            "inc qword ptr [{t} + {steps}]",
            ".endif",
            // The stack.
            "movzx {a:e}, byte ptr [{t} + {progress} + 4]",
            "mov [{t} + {progress}], {after}",
            "movups {words}, [{table} + {home} + {entry_words}]",
            "movups [{t} + 4 * {a} + {calls} + 4], {words}",
            "add {a:l}, [{table} + {home} + {entry_words} + 12]",
            "shlx {a}, {ones}, {a}",
            "and [{t} + {peak}], {a}",
            // The next block.
            "rorx {a}, {after}, 32",
            "movzx {a:e}, {a:l}",
            "mov {key:e}, [{t} + 4 * {a} + {calls} + 4]",
            "test byte ptr [{table} + {home} + {entry_progress} + 2], 1",
            "cmovnz {key:e}, [{t} + {leg} + {leg_target}]",
            // The next bits, and how many of them count.
            "mov {a:e}, {used:e}",
            "shr {a:e}, 3",
            "movbe {a}, [{t} + {a} + {bits}]",
            "and {after:e}, 7",
            "shlx {a}, {a}, {after}",
            "mov {after:e}, [{t} + {leg} + {leg_end}]",
            "mov {leg:e}, [{t} + {leg} + {leg_longest}]",
            "sub {after:e}, {used:e}",
            "cmp {after:e}, {leg:e}",
            "cmovb {leg:e}, {after:e}",
            // The next key, and its home.
            "shrx {after}, {ones}, {leg}",
            "andn {a}, {after}, {a}",
            "or {key:e}, {leg:e}",
            "or {key}, {a}",
            "mov [{t} + {next_key}], {key}",
            "imul {key}, {multiplier}",
            "shrx {key}, {key}, {shift}",
            "shl {key}, 5",
            "mov [{t} + {next_home}], {key}",
            "prefetcht0 [{table} + {key}]",
            "3:",
            "mov {t}, [{t} + {next}]",
            "mov {home}, [{t} + {next_home}]",
            "mov {key}, [{t} + {next_key}]",
            "cmp {key}, [{table} + {home} + {entry_key}]",
            "je 2b",
            "4:",
            t = inout(reg) track,
            key = inout(reg) next => _,
            table = in(reg) entries.as_ptr(),
            shift = in(reg) u64::from(shift),
            multiplier = in(reg) Key::MULTIPLIER,
            out_of_range = in(reg) Progress::OUT_OF_RANGE,
            ones = in(reg) u64::MAX,
            home = out(reg) _,
            after = out(reg) _,
            leg = out(reg) _,
            used = out(reg) _,
            a = out(reg) _,
            words = out(xmm_reg) _,
            list = const LIST as u8,
            next = const offset_of!(Track, turn.next),
            next_home = const offset_of!(Track, turn.home),
            next_key = const offset_of!(Track, key),
            last_key = const offset_of!(Track, last_key),
            progress = const offset_of!(Track, progress),
            calls = const offset_of!(Track, calls),
            peak = const offset_of!(Track, peak),
            transitions = const offset_of!(Track, transitions),
            steps = const offset_of!(Track, steps),
            steps_mask = const MAX_STEPS - 1,
            bits = const offset_of!(Track, batch.packets) + offset_of!(Packets, bits),
            leg_mask = const (LIST_SIZE - 1) * size_of::<Leg>(),
            leg_target = const LEGS + offset_of!(Leg, target),
            leg_earliest = const LEGS + offset_of!(Leg, earliest),
            leg_end = const LIMIT + KeyLimit::END_OFFSET,
            leg_longest = const LIMIT + KeyLimit::LONGEST_OFFSET,
            entry_key = const Entry::KEY_OFFSET,
            entry_progress = const offset_of!(Entry, progress),
            entry_words = const offset_of!(Entry, words),
            options(nostack),
        );
    }
    tracks.iter().position(|it| ptr::eq(&**it, track)).expect("the ring holds only these")
}
