//! The instruction decoder.

use super::{
    clocks::store_time,
    flow::{Code, Flow},
    synchronise,
};
use crate::{
    abi::{Bits, Flags, pt_asid, pt_config, pt_event, pt_insn, required, status},
    boundary::Output,
    code::pt_image,
};
use libipt::{code::Instruction, flow::Stepper, image::Origin};
use std::{ffi::c_int, mem::MaybeUninit};

/// Yields the instructions that ran, and the events between them. Each call that succeeds returns
/// `pt_status_flag`s. Fetch events while one is pending, then ask for the next instruction, and
/// synchronise again after an error.
pub struct pt_insn_decoder(Flow);

impl Code for pt_insn {
    type Taken<'a> = &'a Instruction;

    fn take(stepper: &mut Stepper) -> Option<(&Instruction, Origin)> {
        stepper.instruction()
    }

    #[inline(always)]
    fn take_queued(stepper: &mut Stepper) -> Option<(&Instruction, Origin)> {
        stepper.queued_instruction()
    }

    #[inline(always)]
    fn set(&mut self, instruction: &Instruction) -> u64 {
        self.ip = instruction.ip();
        self.mode = instruction.mode().into();
        self.iclass = instruction.class().into();
        self.raw = instruction.padded_bytes();
        self.size = instruction.end().wrapping_sub(instruction.ip()) as u8;
        instruction.ip()
    }

    #[inline(always)]
    fn describe(&mut self, isid: c_int, bits: Bits) {
        self.isid = isid;
        self.speculative = bits;
    }

    fn set_empty(&mut self, ip: u64) {
        self.ip = ip;
    }
}

/// As `pt_evt_alloc_decoder`.
///
/// # Safety
/// `config` is null or valid, and its trace outlives the decoder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_insn_alloc_decoder(
    config: *const pt_config,
) -> Option<Box<pt_insn_decoder>> {
    // SAFETY: the caller's promise.
    Some(Box::new(pt_insn_decoder(unsafe { Flow::new(config, Flags::Instruction) }?)))
}

/// Frees the decoder.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_free_decoder(decoder: Option<Box<pt_insn_decoder>>) {
    drop(decoder);
}

/// As `pt_evt_sync_forward`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_sync_forward(decoder: Option<&mut pt_insn_decoder>) -> c_int {
    status(|| synchronise::forward(&mut required(decoder)?.0))
}

/// As `pt_evt_sync_backward`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_sync_backward(decoder: Option<&mut pt_insn_decoder>) -> c_int {
    status(|| synchronise::backward(&mut required(decoder)?.0))
}

/// As `pt_evt_sync_set`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_sync_set(
    decoder: Option<&mut pt_insn_decoder>,
    offset: u64,
) -> c_int {
    status(|| synchronise::at(&mut required(decoder)?.0, offset))
}

/// As `pt_evt_get_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_get_offset(
    decoder: Option<&pt_insn_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::offset(decoder.map(|it| &it.0), offset)
}

/// As `pt_evt_get_sync_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_get_sync_offset(
    decoder: Option<&pt_insn_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::sync_offset(decoder.map(|it| &it.0), offset)
}

/// Its copy of the configuration.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_get_config(
    decoder: Option<&pt_insn_decoder>,
) -> Option<&pt_config> {
    synchronise::config(decoder.map(|it| &it.0))
}

/// Goes on after an error at the next address that the trace names, and keeps its state.
/// `-pte_event_ignored` means: fetch one event, and call this again.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_resync(decoder: Option<&mut pt_insn_decoder>) -> c_int {
    status(|| required(decoder)?.0.resync())
}

/// Its image, which at first is an empty one that it owns.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_get_image(decoder: Option<&mut pt_insn_decoder>) -> *mut pt_image {
    decoder.map_or(std::ptr::null_mut(), |decoder| decoder.0.image())
}

/// Reads code from `image` from the next instruction on or, if that is null, from its own again.
///
/// # Safety
/// `image` is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_insn_set_image(
    decoder: Option<&mut pt_insn_decoder>,
    image: *mut pt_image,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| required(decoder)?.0.set_image(unsafe { pt_image::share(image) }))
}

/// As `pt_qry_time`, for the last packet used.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_time(
    decoder: Option<&mut pt_insn_decoder>,
    time: Option<&mut MaybeUninit<u64>>,
    lost_mtc: Option<&mut MaybeUninit<u32>>,
    lost_cyc: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    status(|| store_time(required(decoder)?.0.time(), time, lost_mtc, lost_cyc))
}

/// As `pt_qry_core_bus_ratio`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_insn_core_bus_ratio(
    decoder: Option<&mut pt_insn_decoder>,
    cbr: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    status(|| required(decoder)?.0.ratio.store(cbr))
}

/// Stores the address space that the events fetched so far have named.
///
/// # Safety
/// `asid` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_insn_asid(
    decoder: Option<&pt_insn_decoder>,
    asid: *mut pt_asid,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe { required(decoder)?.0.store_asid(asid, size) })
}

/// Stores the pending event, which takes effect now. Without one it returns `-pte_bad_query`.
///
/// # Safety
/// `event` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_insn_event(
    decoder: Option<&mut pt_insn_decoder>,
    event: *mut pt_event,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| required(decoder)?.0.event(unsafe { Output::new(event, size) }?))
}

/// Stores the next instruction. It also does if that is a branch which does not fit the trace, or
/// for which the trace has ended; with any other error it stores only the address.
///
/// An error repeats until a sync. Only code that could not be read is tried again.
///
/// # Safety
/// `insn` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_insn_next(
    decoder: Option<&mut pt_insn_decoder>,
    insn: *mut pt_insn,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Flow::next(decoder.map(|it| &mut it.0), insn, size) }
}
