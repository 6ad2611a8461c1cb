//! The block decoder.

use super::{
    clocks::store_time,
    flow::{Code, Flow},
    synchronise,
};
use crate::{
    abi::{Bits, Flags, pt_asid, pt_block, pt_config, pt_event, required, status},
    boundary::Output,
    code::pt_image,
};
use libipt::{
    code::Instruction,
    flow::{Block, Stepper},
    image::Origin,
};
use std::{ffi::c_int, mem::MaybeUninit};

/// Like `pt_insn_decoder`, a block at a time.
pub struct pt_block_decoder(Flow);

impl Code for pt_block {
    type Taken<'a> = Block;

    fn take(stepper: &mut Stepper) -> Option<(Block, Origin)> {
        stepper.block()
    }

    #[inline(always)]
    fn take_queued(stepper: &mut Stepper) -> Option<(Block, Origin)> {
        stepper.queued_block()
    }

    #[inline(always)]
    fn set(&mut self, block: Block) -> u64 {
        self.ip = block.ip();
        self.end_ip = block.last_ip();
        self.mode = block.mode().into();
        self.iclass = block.last_class().into();
        self.ninsn = block.instruction_count() as u16;
        block.last_ip()
    }

    #[inline(always)]
    fn describe(&mut self, isid: c_int, bits: Bits) {
        self.isid = isid;
        self.speculative = bits;
    }

    fn set_empty(&mut self, ip: u64) {
        self.ip = ip;
        self.end_ip = ip;
    }

    fn complete(&mut self, read: impl FnOnce() -> Option<Instruction>) {
        if let Some(last) = read() {
            self.raw = last.padded_bytes();
            self.size = last.bytes().len() as u8;
        }
    }
}

/// As `pt_evt_alloc_decoder`.
///
/// # Safety
/// `config` is null or valid, and its trace outlives the decoder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_blk_alloc_decoder(
    config: *const pt_config,
) -> Option<Box<pt_block_decoder>> {
    // SAFETY: the caller's promise.
    Some(Box::new(pt_block_decoder(unsafe { Flow::new(config, Flags::Block) }?)))
}

/// Frees the decoder.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_free_decoder(decoder: Option<Box<pt_block_decoder>>) {
    drop(decoder);
}

/// As `pt_evt_sync_forward`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_sync_forward(decoder: Option<&mut pt_block_decoder>) -> c_int {
    status(|| synchronise::forward(&mut required(decoder)?.0))
}

/// As `pt_evt_sync_backward`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_sync_backward(decoder: Option<&mut pt_block_decoder>) -> c_int {
    status(|| synchronise::backward(&mut required(decoder)?.0))
}

/// As `pt_evt_sync_set`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_sync_set(
    decoder: Option<&mut pt_block_decoder>,
    offset: u64,
) -> c_int {
    status(|| synchronise::at(&mut required(decoder)?.0, offset))
}

/// As `pt_evt_get_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_get_offset(
    decoder: Option<&pt_block_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::offset(decoder.map(|it| &it.0), offset)
}

/// As `pt_evt_get_sync_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_get_sync_offset(
    decoder: Option<&pt_block_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::sync_offset(decoder.map(|it| &it.0), offset)
}

/// Its copy of the configuration.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_get_config(
    decoder: Option<&pt_block_decoder>,
) -> Option<&pt_config> {
    synchronise::config(decoder.map(|it| &it.0))
}

/// As `pt_insn_resync`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_resync(decoder: Option<&mut pt_block_decoder>) -> c_int {
    status(|| required(decoder)?.0.resync())
}

/// As `pt_insn_get_image`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_get_image(decoder: Option<&mut pt_block_decoder>) -> *mut pt_image {
    decoder.map_or(std::ptr::null_mut(), |decoder| decoder.0.image())
}

/// As `pt_insn_set_image`.
///
/// # Safety
/// `image` is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_blk_set_image(
    decoder: Option<&mut pt_block_decoder>,
    image: *mut pt_image,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| required(decoder)?.0.set_image(unsafe { pt_image::share(image) }))
}

/// As `pt_insn_time`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_time(
    decoder: Option<&mut pt_block_decoder>,
    time: Option<&mut MaybeUninit<u64>>,
    lost_mtc: Option<&mut MaybeUninit<u32>>,
    lost_cyc: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    status(|| store_time(required(decoder)?.0.time(), time, lost_mtc, lost_cyc))
}

/// As `pt_qry_core_bus_ratio`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_blk_core_bus_ratio(
    decoder: Option<&mut pt_block_decoder>,
    cbr: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    status(|| required(decoder)?.0.ratio.store(cbr))
}

/// As `pt_insn_asid`.
///
/// # Safety
/// `asid` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_blk_asid(
    decoder: Option<&pt_block_decoder>,
    asid: *mut pt_asid,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| unsafe { required(decoder)?.0.store_asid(asid, size) })
}

/// As `pt_insn_event`.
///
/// # Safety
/// `event` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_blk_event(
    decoder: Option<&mut pt_block_decoder>,
    event: *mut pt_event,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| required(decoder)?.0.event(unsafe { Output::new(event, size) }?))
}

/// As `pt_insn_next`. A block is empty only with an error, and holds the instructions that did run.
///
/// # Safety
/// `block` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_blk_next(
    decoder: Option<&mut pt_block_decoder>,
    block: *mut pt_block,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Flow::next(decoder.map(|it| &mut it.0), block, size) }
}
