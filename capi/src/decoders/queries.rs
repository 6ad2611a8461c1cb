//! What the event decoder and the query decoder share.

use super::synchronise::{Position, Source};
use crate::abi::{
    Failure, Flags, pt_config,
    pt_error_code::{pte_eos, pte_nosync},
};
use libipt::{
    event::{Event, EventKind},
    flow::QueryDecoder,
};

pub(super) struct Queries {
    pub(super) source: Source,
    /// `None` until a sync, and after an exception has passed through it.
    decoder: Option<Box<QueryDecoder>>,
}

/// Whether `event` is a header's statement that tracing is on, or off. libipt 2.0 has no such event,
/// and lldb would show it as a real one. So only the event decoder, which came later, yields it.
pub(super) fn is_on_or_off(event: &Event) -> bool {
    event.is_status_update()
        && matches!(event.kind(), EventKind::Enabled { .. } | EventKind::Disabled)
}

impl Queries {
    /// # Safety
    /// As for [`Source::new`].
    pub(super) unsafe fn new(config: *const pt_config) -> Option<Self> {
        // SAFETY: the caller's promise.
        Some(Self { source: unsafe { Source::new(config, Flags::Event) }?, decoder: None })
    }

    /// Starts at a PSB, and returns its first event.
    pub(super) fn start(&mut self, psb: u64) -> Result<Event, Failure> {
        let Source { config, options, .. } = &self.source;
        self.decoder = None;
        let decoder = QueryDecoder::new(self.source.trace(), config, *options, psb);
        self.decoder = Some(Box::new(decoder));
        let first = *self.peek()?;
        self.source.enter_header(&first);
        Ok(first)
    }

    #[inline]
    pub(super) fn peek(&self) -> Result<&Event, Failure> {
        let next = self.decoder.as_ref().ok_or(pte_nosync)?.peek();
        next.map_err(|error| self.source.buffer.failure(error.kind()))?.ok_or(pte_eos.into())
    }

    /// Like [`peek`](Self::peek), for a caller who wants what it finds.
    #[inline]
    pub(super) fn expect(&mut self) -> Result<Event, Failure> {
        self.peek().copied().inspect_err(|_| self.source.leave_header())
    }

    /// Puts a question to the decoder. That reads on, and so may call back.
    #[inline]
    pub(super) fn ask<T>(&mut self, query: impl FnOnce(&mut QueryDecoder) -> T) -> Option<T> {
        let mut decoder = self.decoder.take()?;
        let answer = query(&mut decoder);
        self.decoder = Some(decoder);
        Some(answer)
    }

    pub(super) fn position(&self) -> Option<Position> {
        let decoder = self.decoder.as_ref()?;
        Some(match decoder.peek() {
            Ok(_) => Position::At(decoder.offset()),
            Err(error) => Position::Failed(error.offset()),
        })
    }
}
