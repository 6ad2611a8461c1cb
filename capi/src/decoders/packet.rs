//! The packet decoder.

use super::synchronise::{self, Decoder, Position, Source};
use crate::{
    abi::{
        Flags, Outcome, pt_config,
        pt_error_code::{pte_eos, pte_nosync},
        pt_packet, required, status,
    },
    boundary::Output,
};
use libipt::{ErrorKind, packet::Parser};
use std::{ffi::c_int, mem::MaybeUninit};

/// Yields the packets of a trace.
pub struct pt_packet_decoder {
    source: Source,
    /// `None` until a sync.
    offset: Option<usize>,
}

impl pt_packet_decoder {
    /// Most packets are short TNTs or padding. For those, this compiles to a few instructions without a call.
    #[inline(always)]
    fn next(&mut self, output: Output<pt_packet>) -> c_int {
        if output.fits()
            && let Some(offset) = self.offset
            && let Some(&first) = self.source.buffer.bytes().get(offset)
            && first % 2 == 0
            && first != 2
            && let Ok((packet, size)) = Parser::default().parse(&[first])
        {
            output.write(|it| it.set(packet, size as u8));
            self.offset = Some(offset + size);
            return size as c_int;
        }
        self.next_of_any_kind(output)
    }

    #[inline(never)]
    fn next_of_any_kind(&mut self, output: Output<pt_packet>) -> c_int {
        status(|| self.parse(output))
    }

    #[inline(always)]
    fn parse(&mut self, output: Output<pt_packet>) -> Outcome {
        let offset = self.offset.ok_or(pte_nosync)?;
        let rest = self.source.buffer.bytes().get(offset..).unwrap_or_default();
        // A parser has state only inside PEBS blocks, which are unknown packets here.
        let size = match Parser::new(self.source.config.errata).parse(rest) {
            Ok((packet, size)) if pt_packet::can_hold(&packet) => {
                output.write(
                    #[inline(always)]
                    |it| it.set(packet, size as u8),
                );
                size
            }
            Ok(_) | Err(ErrorKind::UnknownOpcode(_)) => {
                let (unknown, size) = self.source.buffer.ask_about(offset)?;
                output.write(|it| it.set_unknown(unknown, size));
                size.into()
            }
            Err(kind) => return Err(kind.into()),
        };
        self.offset = Some(offset + size);
        Ok(size as c_int)
    }
}

impl Decoder for pt_packet_decoder {
    fn source(&self) -> &Source {
        &self.source
    }

    fn source_mut(&mut self) -> &mut Source {
        &mut self.source
    }

    fn position(&self) -> Option<Position> {
        self.offset.map(|offset| Position::At(offset as u64))
    }

    fn start(&mut self, psb: u64) -> Outcome {
        self.offset = Some(psb as usize);
        Ok(0)
    }
}

/// A decoder with a copy of `config`, or null if that names no buffer. It must be synchronised
/// before it decodes.
///
/// # Safety
/// `config` is null or valid, and its trace outlives the decoder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_pkt_alloc_decoder(
    config: *const pt_config,
) -> Option<Box<pt_packet_decoder>> {
    // SAFETY: the caller's promise.
    let source = unsafe { Source::new(config, Flags::Event) }?;
    Some(Box::new(pt_packet_decoder { source, offset: None }))
}

/// Frees the decoder.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_free_decoder(decoder: Option<Box<pt_packet_decoder>>) {
    drop(decoder);
}

/// Moves to the next PSB, but never to the one of the last sync. Without one, it stays and returns
/// `-pte_eos`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_sync_forward(decoder: Option<&mut pt_packet_decoder>) -> c_int {
    status(|| synchronise::forward(required(decoder)?))
}

/// Moves to the PSB before its position or, at first, to the last one.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_sync_backward(decoder: Option<&mut pt_packet_decoder>) -> c_int {
    status(|| synchronise::backward(required(decoder)?))
}

/// Stores the offset of the next packet.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_get_offset(
    decoder: Option<&pt_packet_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::offset(decoder, offset)
}

/// Stores the offset of the last sync.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_get_sync_offset(
    decoder: Option<&pt_packet_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::sync_offset(decoder, offset)
}

/// Its copy of the configuration.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_get_config(
    decoder: Option<&pt_packet_decoder>,
) -> Option<&pt_config> {
    synchronise::config(decoder)
}

/// Moves to `offset`, whatever is there.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_pkt_sync_set(
    decoder: Option<&mut pt_packet_decoder>,
    offset: u64,
) -> c_int {
    status(|| {
        let decoder = required(decoder)?;
        if offset > decoder.source.buffer.len() as u64 {
            return Err(pte_eos.into());
        }
        decoder.source.sync_to(offset);
        decoder.start(offset)
    })
}

/// Stores the next packet, and returns its size. It stays at one that it cannot decode.
///
/// # Safety
/// `packet` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_pkt_next(
    decoder: Option<&mut pt_packet_decoder>,
    packet: *mut pt_packet,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    status(|| Ok(required(decoder)?.next(unsafe { Output::new(packet, size) }?)))
}
