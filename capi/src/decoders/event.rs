//! The event decoder.

use super::{
    queries::Queries,
    synchronise::{self, Decoder, Position, Source},
};
use crate::{
    abi::{Outcome, pt_config, pt_event, required, status},
    boundary::Output,
};
use libipt::flow::QueryDecoder;
use std::{ffi::c_int, mem::MaybeUninit};

/// Yields the events of a trace, and its branches as events too. It needs no code.
pub struct pt_event_decoder(Queries);

impl Decoder for pt_event_decoder {
    fn source(&self) -> &Source {
        &self.0.source
    }

    fn source_mut(&mut self) -> &mut Source {
        &mut self.0.source
    }

    fn position(&self) -> Option<Position> {
        self.0.position()
    }

    fn start(&mut self, psb: u64) -> Outcome {
        self.0.start(psb).map(|_| 0)
    }
}

/// As `pt_pkt_alloc_decoder`.
///
/// # Safety
/// `config` is null or valid, and its trace outlives the decoder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_evt_alloc_decoder(
    config: *const pt_config,
) -> Option<Box<pt_event_decoder>> {
    // SAFETY: the caller's promise.
    Some(Box::new(pt_event_decoder(unsafe { Queries::new(config) }?)))
}

/// Frees the decoder.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_free_decoder(decoder: Option<Box<pt_event_decoder>>) {
    drop(decoder);
}

/// As `pt_pkt_sync_forward`, from as far as it has read. It then reads the PSB+, and returns any
/// error in that.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_sync_forward(decoder: Option<&mut pt_event_decoder>) -> c_int {
    status(|| synchronise::forward(required(decoder)?))
}

/// As `pt_pkt_sync_backward`. It passes over a PSB+ that the end of the trace cuts off.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_sync_backward(decoder: Option<&mut pt_event_decoder>) -> c_int {
    status(|| synchronise::backward(required(decoder)?))
}

/// Starts at the PSB at `offset`. Returns `-pte_nosync` if there is none.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_sync_set(
    decoder: Option<&mut pt_event_decoder>,
    offset: u64,
) -> c_int {
    status(|| synchronise::at(required(decoder)?, offset))
}

/// Stores how far it has read, which is one event ahead.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_get_offset(
    decoder: Option<&pt_event_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::offset(decoder, offset)
}

/// As `pt_pkt_get_sync_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_get_sync_offset(
    decoder: Option<&pt_event_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::sync_offset(decoder, offset)
}

/// Its copy of the configuration.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_evt_get_config(
    decoder: Option<&pt_event_decoder>,
) -> Option<&pt_config> {
    synchronise::config(decoder)
}

/// Stores the next event. An error or the end repeats until a sync.
///
/// # Safety
/// `event` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_evt_next(
    decoder: Option<&mut pt_event_decoder>,
    event: *mut pt_event,
    size: usize,
) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let (queries, output) = (&mut required(decoder)?.0, unsafe { Output::new(event, size) }?);
        let event = queries.expect()?;
        queries.ask(QueryDecoder::event);
        queries.source.pass(&event);
        output.write(|it| it.set(&event, event.ip()));
        Ok(0)
    })
}
