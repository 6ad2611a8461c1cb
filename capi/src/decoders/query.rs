//! The query decoder.

use super::{
    clocks::{CoreBusRatio, store_time},
    queries::{Queries, is_on_or_off},
    synchronise::{self, Decoder, Position, Source},
};
use crate::{
    abi::{
        Failure, Outcome, pt_config,
        pt_error_code::{pte_bad_query, pte_eos, pte_invalid},
        pt_event,
        pt_status_flag::{pts_eos, pts_event_pending, pts_ip_suppressed},
        required, status,
    },
    boundary::Output,
};
use libipt::{
    event::{Event, EventKind, Stamp},
    flow::QueryDecoder,
};
use std::{
    ffi::c_int,
    mem::{MaybeUninit, offset_of},
};

/// Answers the questions of a caller who walks the code. One of the wrong kind gives
/// `-pte_bad_query`, and uses nothing up. Each answer comes with `pt_status_flag`s.
pub struct pt_query_decoder {
    queries: Queries,
    /// The address in the header of the last sync.
    start: Option<u64>,
    /// That of the last answer.
    time: Stamp,
    ratio: CoreBusRatio,
}

fn is_branch(event: &Event) -> bool {
    matches!(event.kind(), EventKind::Tnt(_) | EventKind::Tip)
}

impl pt_query_decoder {
    fn sync(
        &mut self,
        ip: Option<&mut MaybeUninit<u64>>,
        how: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let flags = how(self)?;
        ip.into_iter().for_each(|ip| _ = ip.write(self.start.unwrap_or(0)));
        Ok(flags | pts_ip_suppressed.when(self.start.is_none()))
    }

    #[inline]
    fn flags(&mut self) -> c_int {
        while self.queries.peek().is_ok_and(is_on_or_off) {
            self.queries.ask(QueryDecoder::event);
        }
        match self.queries.peek() {
            Ok(event) => pts_event_pending.when(!is_branch(event)),
            Err(failure) if failure == pte_eos.into() => pts_eos as c_int,
            // Fetching the event gives the error.
            Err(_) => pts_event_pending as c_int,
        }
    }

    #[inline]
    fn answer<T>(
        &mut self,
        query: impl FnOnce(&mut QueryDecoder) -> Option<T>,
    ) -> Result<T, Failure> {
        let next = self.queries.expect()?;
        let answer = self.queries.ask(|decoder| Some((query(decoder)?, decoder.time())));
        let (answer, time) = answer.flatten().ok_or(pte_bad_query)?;
        self.queries.source.pass(&next);
        self.time = time;
        Ok(answer)
    }
}

impl Decoder for pt_query_decoder {
    fn source(&self) -> &Source {
        &self.queries.source
    }

    fn source_mut(&mut self) -> &mut Source {
        &mut self.queries.source
    }

    fn position(&self) -> Option<Position> {
        self.queries.position()
    }

    fn start(&mut self, psb: u64) -> Outcome {
        self.time = Stamp::default();
        self.ratio = CoreBusRatio::default();
        self.start = Some(self.queries.start(psb)?).filter(is_on_or_off).and_then(|it| it.ip());
        Ok(self.flags())
    }
}

/// As `pt_evt_alloc_decoder`.
///
/// # Safety
/// `config` is null or valid, and its trace outlives the decoder.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_qry_alloc_decoder(
    config: *const pt_config,
) -> Option<Box<pt_query_decoder>> {
    // SAFETY: the caller's promise.
    let queries = unsafe { Queries::new(config) }?;
    let (start, time, ratio) = Default::default();
    Some(Box::new(pt_query_decoder { queries, start, time, ratio }))
}

/// Frees the decoder.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_free_decoder(decoder: Option<Box<pt_query_decoder>>) {
    drop(decoder);
}

/// As `pt_evt_get_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_get_offset(
    decoder: Option<&pt_query_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::offset(decoder, offset)
}

/// As `pt_evt_get_sync_offset`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_get_sync_offset(
    decoder: Option<&pt_query_decoder>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    synchronise::sync_offset(decoder, offset)
}

/// Its copy of the configuration.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_get_config(
    decoder: Option<&pt_query_decoder>,
) -> Option<&pt_config> {
    synchronise::config(decoder)
}

/// As `pt_evt_sync_forward`. It stores the address at which the walk starts in `ip`, which may be
/// null. If tracing is off, that is zero and the result has `pts_ip_suppressed`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_sync_forward(
    decoder: Option<&mut pt_query_decoder>,
    ip: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    status(|| required(decoder)?.sync(ip, synchronise::forward))
}

/// The same for `pt_evt_sync_backward`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_sync_backward(
    decoder: Option<&mut pt_query_decoder>,
    ip: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    status(|| required(decoder)?.sync(ip, synchronise::backward))
}

/// The same for `pt_evt_sync_set`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_sync_set(
    decoder: Option<&mut pt_query_decoder>,
    ip: Option<&mut MaybeUninit<u64>>,
    offset: u64,
) -> c_int {
    status(|| required(decoder)?.sync(ip, |it| synchronise::at(it, offset)))
}

/// Stores whether the next conditional branch or compressed return was taken.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_cond_branch(
    decoder: Option<&mut pt_query_decoder>,
    taken: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    status(|| {
        let (decoder, taken) = (required(decoder)?, required(taken)?);
        taken.write(decoder.answer(QueryDecoder::outcome)?.into());
        Ok(decoder.flags())
    })
}

/// Stores the target of the next indirect branch, or returns `pts_ip_suppressed`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_indirect_branch(
    decoder: Option<&mut pt_query_decoder>,
    ip: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    status(|| {
        let (decoder, ip) = (required(decoder)?, required(ip)?);
        let target = decoder.answer(QueryDecoder::target)?.ip();
        target.into_iter().for_each(|target| _ = ip.write(target));
        Ok(decoder.flags() | pts_ip_suppressed.when(target.is_none()))
    })
}

/// Stores the pending event. `size` must reach at least to its variant.
///
/// # Safety
/// `event` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_qry_event(
    decoder: Option<&mut pt_query_decoder>,
    event: *mut pt_event,
    size: usize,
) -> c_int {
    status(|| {
        if size < offset_of!(pt_event, variant) {
            return Err(pte_invalid.into());
        }
        // SAFETY: the caller's promise. Unlike other functions, this leaves any further room alone.
        let output = unsafe { Output::new(event, size.min(size_of::<pt_event>())) }?;
        let decoder = required(decoder)?;
        if decoder.queries.peek().is_ok_and(is_branch) {
            return Err(pte_bad_query.into());
        }
        let event = decoder.answer(QueryDecoder::event)?;
        decoder.ratio.follow(&event);
        output.write(|it| it.set(&event, event.ip()));
        Ok(decoder.flags())
    })
}

/// Stores the time of the last answer and, unless they are null, the two counts that a `pt_event`
/// has. Before the first TSC packet that time is relative, and the result is `-pte_no_time`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_time(
    decoder: Option<&mut pt_query_decoder>,
    time: Option<&mut MaybeUninit<u64>>,
    lost_mtc: Option<&mut MaybeUninit<u32>>,
    lost_cyc: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    status(|| store_time(required(decoder)?.time, time, lost_mtc, lost_cyc))
}

/// Stores the ratio of the last `ptev_cbr` event, or returns `-pte_no_cbr`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_qry_core_bus_ratio(
    decoder: Option<&mut pt_query_decoder>,
    cbr: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    status(|| required(decoder)?.ratio.store(cbr))
}
