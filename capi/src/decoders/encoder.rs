//! The encoder.

use super::buffer::Buffer;
use crate::abi::{pt_config, pt_error_code::pte_eos, pt_packet, required, status};
use std::{ffi::c_int, mem::MaybeUninit};

/// Writes packets into the buffer of its configuration, from its start on.
pub struct pt_encoder {
    buffer: Buffer,
    offset: usize,
    scratch: Vec<u8>,
}

/// An encoder with a copy of `config`, or null if that names no buffer.
///
/// # Safety
/// `config` is null or valid, and its buffer can be written and outlives the encoder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_alloc_encoder(
    config: *const pt_config,
) -> Option<Box<pt_encoder>> {
    // SAFETY: the caller's promise.
    let buffer = unsafe { Buffer::new(config) }?;
    Some(Box::new(pt_encoder { buffer, offset: 0, scratch: Vec::new() }))
}

/// Frees the encoder.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_free_encoder(encoder: Option<Box<pt_encoder>>) {
    drop(encoder);
}

/// Moves to `offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_enc_sync_set(encoder: Option<&mut pt_encoder>, offset: u64) -> c_int {
    status(|| {
        let encoder = required(encoder)?;
        let offset = usize::try_from(offset).ok().filter(|&it| it <= encoder.buffer.len());
        encoder.offset = offset.ok_or(pte_eos)?;
        Ok(0)
    })
}

/// Stores the offset of the next packet.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_enc_get_offset(
    encoder: Option<&pt_encoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    status(|| {
        required(offset)?.write(required(encoder)?.offset as u64);
        Ok(0)
    })
}

/// Its copy of the configuration.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_enc_get_config(encoder: Option<&pt_encoder>) -> Option<&pt_config> {
    encoder.map(|encoder| encoder.buffer.config())
}

/// Writes `packet`, and returns its size. With an error nothing is written.
///
/// # Safety
/// `packet` is null, or has its type set and the payload for that.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_enc_next(
    encoder: Option<&mut pt_encoder>,
    packet: Option<&pt_packet>,
) -> c_int {
    status(|| {
        let pt_encoder { buffer, offset, scratch } = required(encoder)?;
        scratch.clear();
        // SAFETY: the caller's promise.
        unsafe { required(packet)?.get() }?.encode(scratch)?;
        buffer.write(*offset, scratch)?;
        *offset += scratch.len();
        Ok(scratch.len() as c_int)
    })
}
