//! Configurations, and the functions that need no decoder.

use super::{Verdict, output::known};
use crate::{
    mutate::{self, mostly, one_in, pick},
    targets::{printable, same},
};
use fastrand::Rng;
use ipt::{
    abi::{pt_error_code::pte_bad_packet, *},
    decoders::*,
};
use std::{
    ffi::{CStr, c_int, c_void},
    mem::{self, MaybeUninit},
};

pub(super) fn any(rng: &mut Rng, trace: &mut [u8]) -> pt_config {
    // SAFETY: this is what `pt_config_init` does.
    let mut config: pt_config = unsafe { mem::zeroed() };
    // An older header has fewer members.
    let words = size_of::<pt_config>() / 8;
    config.size = 8 * if one_in(rng, 20) { rng.usize(1..words) } else { words };
    let bounds = trace.as_mut_ptr_range();
    (config.begin, config.end) = (bounds.start, bounds.end);
    config.decode.callback = one_in(rng, 4).then_some(measure_unknown);
    config.errata.bdm70 = if rng.bool() { rng.u32(..) } else { 0 };
    config.cpuid_0x15_eax = mostly(rng, 2) as u32;
    config.cpuid_0x15_ebx = mostly(rng, 160) as u32;
    config.mtc_freq = mostly(rng, 3) as u8;
    config.nom_freq = mostly(rng, 20) as u8;
    config.flags.variant.reserved = [rng.u32(..) & rng.u32(..), 0, 0, 0];
    if one_in(rng, 8) {
        config.addr_filter.config.addr_cfg = rng.u64(..) & 0x3333;
        config.addr_filter.addr0_a = mutate::number(rng, 0x1000);
        config.addr_filter.addr0_b = mutate::number(rng, 0x10_0000);
    }
    config
}

/// Its answer depends on the opcode, and need not fit the trace.
unsafe extern "C-unwind" fn measure_unknown(
    _: *mut pt_packet_unknown,
    _: *const pt_config,
    position: *const u8,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the library asks about a packet in the trace.
    let opcode = unsafe { *position };
    [1, 2, 2, 9, 0, 255, 256, -(pte_bad_packet as c_int)][usize::from(opcode >> 1) % 8]
}

/// C lets an enum have any `number`.
fn as_enum<E>(number: u32) -> MaybeUninit<E> {
    assert_eq!(size_of::<E>(), size_of::<u32>());
    // SAFETY: the sizes are equal, and a `MaybeUninit` may hold any bytes.
    unsafe { mem::transmute_copy(&number) }
}

pub(super) fn call(rng: &mut Rng) -> Verdict {
    // SAFETY: it takes any number, and returns a constant string.
    let text = unsafe { CStr::from_ptr(pt_errstr(as_enum(rng.u32(..32)))) };
    printable("an error", text.to_string_lossy())?;
    // SAFETY: this is a constant string too.
    let version = unsafe { CStr::from_ptr(pt_library_version().ext) };
    printable("the version", version.to_string_lossy())?;

    let (vendor, family) = (as_enum(rng.u32(..3)), mostly(rng, 6) as u16);
    let cpu = pt_cpu { vendor, family, model: rng.u8(..), stepping: rng.u8(..16) };
    // SAFETY: both are whole structs.
    known(unsafe { pt_cpu_errata(MaybeUninit::uninit().as_mut_ptr(), Some(&cpu)) })?;

    const WORDS: usize = size_of::<pt_packet>() / 8;
    let mut words = [0; WORDS].map(|_: u64| mutate::number(rng, 1));
    words[0] = rng.u64(..40);
    // SAFETY: it has only numbers, pointers and enums that may hold any number.
    encode(rng, &unsafe { mem::transmute::<[u64; WORDS], pt_packet>(words) })
}

/// Encodes `packet` somewhere in a buffer that may be too small.
pub(super) fn encode(rng: &mut Rng, packet: &pt_packet) -> Verdict {
    let (mut buffer, size) = ([0; 64], pick(rng, &[0, 3, 16, 32, 32]));
    let config = any(rng, &mut buffer[..size]);
    // SAFETY: the buffer outlives the encoder.
    let Some(mut encoder) = (unsafe { pt_alloc_encoder(&config) }) else { return Ok(()) };
    known(pt_enc_sync_set(Some(&mut encoder), rng.u64(..5)))?;
    let [mut before, mut after] = [MaybeUninit::new(0); 2];
    known(pt_enc_get_offset(Some(&encoder), Some(&mut before)))?;
    // SAFETY: all of the packet is set.
    let written = known(unsafe { pt_enc_next(Some(&mut encoder), Some(packet)) })?;
    known(pt_enc_get_offset(Some(&encoder), Some(&mut after)))?;
    let begin = pt_enc_get_config(Some(&encoder)).map(|it| it.begin);
    same("an encoder has another buffer", begin, Some(config.begin))?;
    pt_free_encoder(Some(encoder));
    // SAFETY: both were set from the start.
    let moved = unsafe { after.assume_init() - before.assume_init() };
    same("an encoder moves by another size than it returns", moved, written.max(0) as u64)?;
    same("an encoder writes past its buffer", buffer[size..].iter().max(), Some(&0))
}
