//! What happens to traces and programs on their way to a decoder.

use super::{Section, pick, plain::from_hex};
use fastrand::Rng;
use std::ops::Range;

/// Packets that are well formed, and so get further than noise does.
const STRAY_PACKETS: &[&str] = &[
    "02 f3",                                           // OVF
    "02 23",                                           // PSBEND
    "02 83",                                           // STOP
    "02 82 02 82 02 82 02 82 02 82 02 82 02 82 02 82", // PSB
    "01",                                              // TIP.PGD
    "0d",                                              // TIP without address
    "2d ?? ??",                                        // TIP
    "31 ?? ??",                                        // TIP.PGE
    "3d ?? ??",                                        // FUP
    "99 00",                                           // MODE.Exec
    "99 21",                                           // MODE.TSX
    "02 a3 ?? ?? ?? ?? ?? ??",                         // long TNT
    "02 43 ?? ?? 00 00 00 00",                         // PIP
    "02 c8 ?? ?? 00 00 00",                            // VMCS
    "19 ?? ?? ?? ?? ?? ?? ??",                         // TSC
    "02 73 ?? ?? 00 ?? 00",                            // TMA
    "02 03 ?? 00",                                     // CBR
    "02 62",                                           // EXSTOP
    "02 22 00 ??",                                     // PWRE
    "02 12 ?? ?? ?? ??",                               // PTW
    "02 13 ?? ??",                                     // CFE
    "02 63 ??",                                        // BBP
    "d9 40 01 ?? 00",                                  // TRIG
];

const STRAY_CODE: &[&str] =
    &["eb fe", "eb ??", "74 ??", "c3", "ff e0", "e8 fb ff ff ff", "0f 05", "0f 22 d8", "0f 39"];

/// Changes, drops, repeats or adds bytes in one place. Returns which of the old bytes are gone
/// or have lost their neighbour.
pub fn damage_trace(rng: &mut Rng, trace: &mut Vec<u8>) -> Range<usize> {
    if trace.is_empty() {
        return 0..0;
    }
    let start = rng.usize(..trace.len());
    let end = (start + pick(rng, &[1, 1, 2, 5, 16, 100])).min(trace.len());
    let old = &trace[start..end];
    let new = match rng.u8(..7) {
        0 => [&[old[0] ^ 1 << rng.u8(..8)], &old[1..]].concat(),
        1 => old.iter().map(|_| rng.u8(..)).collect(),
        2 => vec![0; old.len()],
        3 => Vec::new(),
        4 => old.repeat(2),
        _ => [&from_hex(pick(rng, STRAY_PACKETS), rng), old].concat(),
    };
    trace.splice(start..end, new);
    start.saturating_sub(1)..end
}

/// Overwrites a little of one section, or cuts it short, or moves it.
pub fn damage_code(rng: &mut Rng, sections: &mut [Section]) {
    let candidates = sections.iter_mut().filter(|section| !section.bytes.is_empty());
    let Some(section) = rng.choice(candidates.collect::<Vec<_>>()) else { return };
    let at = rng.usize(..section.bytes.len());
    let patch = match rng.u8(..12) {
        0 => return section.bytes.truncate(at),
        1 => return section.address = section.address.wrapping_add(rng.u64(1..20)),
        2..6 => from_hex("?? ?? ??", rng),
        _ => from_hex(pick(rng, STRAY_CODE), rng),
    };
    section.bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
}
