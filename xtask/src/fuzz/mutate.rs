//! Changes that are likely to matter to a parser.

use fastrand::Rng;
use std::ops::Range;

pub(crate) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub(crate) fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

/// How many changes to make: mostly few, so that the rest of the input still gets somewhere.
pub(crate) fn few(rng: &mut Rng) -> usize {
    pick(rng, &[0, 1, 1, 1, 2, 2, 3, 5, 10, 30])
}

/// A number near `old`, near zero or near a power of two, or any.
pub(crate) fn number(rng: &mut Rng, old: u64) -> u64 {
    let base = match rng.u8(..8) {
        0 | 1 => old,
        2 | 3 => 0,
        4 => 1 << pick(rng, &[7, 8, 15, 16, 31, 32, 47, 48, 56, 63]),
        5 => 1 << rng.u32(..64),
        6 => old.wrapping_neg(),
        _ => rng.u64(..) >> rng.u32(..64),
    };
    base.wrapping_add_signed(pick(rng, &[0, 0, 0, -1, -1, 1, -2, 2, -8, 8, -16, 64, -4096]))
}

/// `usual`, or now and then an awkward number.
pub(crate) fn mostly(rng: &mut Rng, usual: u64) -> u64 {
    if one_in(rng, 10) { number(rng, usual) } else { usual }
}

/// A short stretch within `0..size`.
pub(crate) fn stretch(rng: &mut Rng, size: usize) -> Range<usize> {
    let start = rng.usize(..=size);
    start..size.min(start + pick(rng, &[1, 2, 4, 8, 8, 16, 40, 64, 500]))
}

/// Changes one aligned little-endian field, perhaps to the value of another.
pub(crate) fn field(rng: &mut Rng, bytes: &mut [u8]) {
    let width = pick(rng, &[1, 2, 4, 4, 8, 8, 8]).min(bytes.len());
    let Some(count) = bytes.len().checked_div(width) else { return };
    let at = rng.usize(..count) * width;
    let from = if one_in(rng, 5) { rng.usize(..count) * width } else { at };
    let mut old = [0; 8];
    old[..width].copy_from_slice(&bytes[from..from + width]);
    let old = u64::from_le_bytes(old);
    let new = if one_in(rng, 5) { old ^ 1 << rng.usize(..8 * width) } else { number(rng, old) };
    bytes[at..at + width].copy_from_slice(&new.to_le_bytes()[..width]);
}

/// Changes a field, or drops, copies or overwrites a stretch, or cuts off the end.
pub(crate) fn anything(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let (here, there) = (stretch(rng, bytes.len()), stretch(rng, bytes.len()));
    match rng.u8(..16) {
        0 => bytes.truncate(here.start),
        1 => drop(bytes.drain(here)),
        2 => drop(bytes.splice(here.start..here.start, bytes[there].to_vec())),
        3 => drop(bytes.splice(here, bytes[there].to_vec())),
        4 => rng.fill(&mut bytes[here]),
        5 => bytes[here].fill(pick(rng, &[0, 0xff])),
        _ => field(rng, bytes),
    }
}
