//! Finding a PSB to start at, and saying where a decoder is.

use super::buffer::Buffer;
use crate::abi::{
    Failure, Flags, Outcome, pt_config,
    pt_error_code::{pte_eos, pte_nosync},
    required, status,
};
use libipt::{Config, Trace, event::Event, flow::Options, packet::PacketReader};
use std::{ffi::c_int, mem::MaybeUninit};

/// What every decoder is made from.
pub(super) struct Source {
    pub(super) buffer: Buffer,
    pub(super) config: Config,
    pub(super) options: Options,
    /// Searches, and knows the PSB of the last sync.
    reader: PacketReader,
    /// The offset of the events of that PSB's header, until something after them is asked for.
    header: Option<u64>,
}

/// Where a search for a PSB starts.
#[derive(Clone, Copy)]
pub(super) enum Position {
    At(u64),
    /// There has been an error at this offset.
    Failed(u64),
}

/// A decoder that can be synchronised.
pub(super) trait Decoder {
    fn source(&self) -> &Source;

    fn source_mut(&mut self) -> &mut Source;

    /// `None` before the first sync.
    fn position(&self) -> Option<Position>;

    /// Starts afresh at the PSB at `offset`.
    fn start(&mut self, offset: u64) -> Outcome;
}

impl Source {
    /// # Safety
    /// As for [`Buffer::new`].
    pub(super) unsafe fn new(config: *const pt_config, flags: Flags) -> Option<Self> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::new(config) }?;
        let (config, options) = buffer.config().translate(flags);
        let reader = PacketReader::new(buffer.trace(), config.errata);
        Some(Self { buffer, config, options, reader, header: None })
    }

    pub(super) fn trace(&self) -> Trace {
        self.reader.trace().clone()
    }

    pub(super) fn synced_at(&self) -> Option<u64> {
        self.reader.synced_at()
    }

    /// Takes `offset` for that of a PSB.
    pub(super) fn sync_to(&mut self, offset: u64) {
        self.reader.sync_to(offset);
    }

    /// Notes the first event after a sync. A decoder reads ahead, and may be past further PSBs
    /// already. So while the caller is in this header, searches start from its PSB.
    pub(super) fn enter_header(&mut self, first: &Event) {
        self.header = Some(first.offset());
    }

    /// Notes an event that the caller has been given.
    pub(super) fn pass(&mut self, event: &Event) {
        self.header.take_if(|offset| *offset != event.offset());
    }

    #[inline(always)]
    pub(super) fn leave_header(&mut self) {
        self.header = None;
    }

    /// A reader that stands where a search from `position` starts.
    fn search_from(&self, position: Option<Position>, otherwise: u64) -> PacketReader {
        let mut reader = self.reader.clone();
        match position {
            Some(Position::At(at) | Position::Failed(at)) if self.header.is_none() => {
                reader.seek(at);
            }
            _ => reader.seek(self.synced_at().unwrap_or(otherwise)),
        }
        reader
    }
}

fn start(decoder: &mut impl Decoder, psb: u64) -> Outcome {
    let source = decoder.source_mut();
    source.buffer.forget_unknown();
    source.sync_to(psb);
    source.leave_header();
    decoder.start(psb)
}

pub(super) fn forward(decoder: &mut impl Decoder) -> Outcome {
    let (position, source) = (decoder.position(), decoder.source());
    let mut reader = source.search_from(position, 0);
    if let (Some(Position::Failed(offset)), None) = (position, source.header) {
        reader.seek_past_error(offset);
    }
    start(decoder, reader.sync_forward().ok_or(pte_eos)?)
}

pub(super) fn backward(decoder: &mut impl Decoder) -> Outcome {
    let source = decoder.source();
    let mut reader = source.search_from(decoder.position(), source.buffer.len() as u64);
    loop {
        let psb = reader.sync_backward().ok_or(pte_eos)?;
        match start(decoder, psb) {
            // The end of the trace has cut its header off.
            Err(failure) if failure == pte_eos.into() => {}
            // The header is damaged, and the next search must not find it again.
            Err(failure) => {
                decoder.source_mut().header = Some(psb);
                return Err(failure);
            }
            Ok(flags) => return Ok(flags),
        }
    }
}

pub(super) fn at(decoder: &mut impl Decoder, offset: u64) -> Outcome {
    let source = decoder.source();
    if offset >= source.buffer.len() as u64 {
        return Err(pte_eos.into());
    }
    start(decoder, source.reader.clone().sync_within(offset..offset + 1).ok_or(pte_nosync)?)
}

/// Stores a number that a decoder has only once it is synchronised.
fn store<D>(
    decoder: Option<&D>,
    output: Option<&mut MaybeUninit<u64>>,
    number: impl FnOnce(&D) -> Option<u64>,
) -> c_int {
    status(|| {
        let (decoder, output) = (required(decoder)?, required(output)?);
        output.write(number(decoder).ok_or(Failure::from(pte_nosync))?);
        Ok(0)
    })
}

pub(super) fn offset<D: Decoder>(
    decoder: Option<&D>,
    output: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    store(decoder, output, |it| it.position().map(|(Position::At(at) | Position::Failed(at))| at))
}

pub(super) fn sync_offset<D: Decoder>(
    decoder: Option<&D>,
    output: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    store(decoder, output, |it| it.source().synced_at())
}

pub(super) fn config<D: Decoder>(decoder: Option<&D>) -> Option<&pt_config> {
    decoder.map(|it| it.source().buffer.config())
}
