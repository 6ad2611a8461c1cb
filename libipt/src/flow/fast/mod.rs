//! The fast loop, for the packets that make up nearly all of a trace: TNT, TIP, PAD, MTC and CYC.
//!
//! It takes a few kilobytes at a time, in two passes that have no unpredictable branch:
//!
//! 1. [`split`] turns the packets into a batch: one string of TNT bits and a list of targets.
//! 2. [`replay`] looks up `(block, next few bits)` in a [`Table`] of transitions, each of which
//!    [`build`] has worked out once from the walker's blocks.
//!
//! At anything else, errors included, it stops, and the walker goes on from the same state.

mod batch;
mod build;
mod entry;
mod paths;
mod replay;
mod slab;
mod split;
#[cfg(target_arch = "x86_64")]
mod split_avx2;
mod table;
mod track;

pub(super) use paths::{Hop, Paths};
pub(super) use replay::follow;
pub(super) use table::Table;
pub(super) use track::Track;

use super::{Options, Run, Stream, cache::Cache, scan::Extent};
use crate::{
    code::Identity,
    event::{Event, EventKind, Next, Timing},
    packet::{LastIp, Parser, Tnt},
};
use split::TimingPackets;

/// Whether the processor has all that the x86 code here uses, as those since about 2013 do.
#[cfg(target_arch = "x86_64")]
#[inline]
fn has_x86_extensions() -> bool {
    static HAS_ALL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("movbe")
            && is_x86_feature_detected!("popcnt")
    });
    *HAS_ALL
}

/// How eagerly a stream uses the fast loop. A batch that fails early is wasted work, so batches
/// start small after a failure.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    batch_size: usize,
    /// The walker is on its own until it has used up this many events.
    walk_until: u64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { batch_size: batch::MAX_SIZE, walk_until: 0 }
    }
}

/// All that a run depends on, besides the trace and the return stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunStart {
    /// Where the reader stands, after the packet of the `first` event.
    pub(super) offset: u64,
    first: Branches,
    last_ip: LastIp,
    ip: u64,
    code: Identity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Branches {
    Outcomes(Tnt),
    Target(u64),
}

/// What a run that followed its whole batch did, besides to the time and the return stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunEnd {
    /// The bytes of trace read.
    pub(super) size: usize,
    last_ip: LastIp,
    ip: u64,
    last_block: Extent,
    instructions: u64,
}

impl Stream {
    /// The state before a free walk, if the fast loop can take that over.
    #[inline]
    pub(super) fn run_start(&self, options: &Options) -> Option<RunStart> {
        let may_run = options.uses_fast_loop() && self.consumed >= self.pace.walk_until;
        let first = match self.next {
            _ if !may_run || !self.events.is_idle() => return None,
            // After a deferred TIP the clock is ahead of the TNT, and the walker must report that.
            Next::Event(event) if event.stamp != self.events.timing.stamp() => return None,
            Next::Event(Event { kind: EventKind::Tnt(tnt), .. }) => Branches::Outcomes(tnt),
            Next::Event(Event { kind: EventKind::Tip, ip, .. }) => Branches::Target(ip?),
            _ => return None,
        };
        let (offset, last_ip) = (self.events.reader.offset(), self.events.last_ip);
        Some(RunStart { offset, first, last_ip, ip: self.walk.ip, code: self.code.identity() })
    }

    /// Follows one batch from `start`, or as much of it as fits the code.
    pub(super) fn run(
        &mut self,
        start: &RunStart,
        cache: &mut Cache,
        track: &mut Track,
    ) -> Option<Run> {
        let mut limit = usize::MAX;
        let timing = loop {
            self.begin_run(start, limit, cache, track);
            match self.timing_after(track.timing_offsets()) {
                Ok(timing) => break timing,
                Err(alarm_offset) => limit = alarm_offset,
            }
        };
        loop {
            follow(&mut [track], &cache.table, cache.options.portable);
            if !track.follow_carefully(cache, &mut self.walk.stack) {
                break;
            }
        }
        match self.end_run(cache, track) {
            Ok(end) => Some(self.pass_run(&end, timing)),
            Err(partial) => partial,
        }
    }

    /// Fills the batch of `track` from at most `limit` bytes, and sets it at the start.
    pub(super) fn begin_run(
        &mut self,
        start: &RunStart,
        limit: usize,
        cache: &mut Cache,
        track: &mut Track,
    ) {
        let timing_packets = match cache.options {
            Options { report_time: true, .. } => TimingPackets::Stop,
            Options { track_time: true, .. } => TimingPackets::Collect,
            _ => TimingPackets::Skip,
        };
        let batch = &mut track.batch;
        batch.start(start.last_ip.0);
        match start.first {
            Branches::Outcomes(tnt) => batch.push_tnt(tnt),
            Branches::Target(ip) => batch.push_tip(ip),
        }
        let parser = self.events.reader.parser();
        let input = self.events.reader.buffered();
        let input = &input[..limit.min(input.len())];
        split::split(
            batch,
            input,
            self.pace.batch_size,
            parser,
            timing_packets,
            cache.options.portable,
        );
        let context = cache.graph.context(&self.code);
        track.begin(&mut cache.graph, context, start.ip);
    }

    /// Ends a run whose track has stopped for good. If it followed its whole batch, the caller
    /// must [pass](Self::pass_run) it. Otherwise the part that it did follow has been passed.
    pub(super) fn end_run(
        &mut self,
        cache: &mut Cache,
        track: &mut Track,
    ) -> Result<RunEnd, Option<Run>> {
        let last_block = track.finish(&mut cache.graph, &mut self.walk.stack);
        let (at, end) = (track.progress, track.batch.end);
        let (ip, instructions) = (cache.graph.ip(track.key.node()), track.instructions());
        if let Some(last_block) =
            last_block.filter(|_| (at.bits(), at.tips()) == (end.bits, end.tips))
        {
            let last_ip = LastIp(end.last_ip);
            return Ok(RunEnd { size: end.size, last_ip, ip, last_block, instructions });
        }
        self.pass_branches(at.bits(), at.tips());
        self.pace = Pace { batch_size: 128, walk_until: self.consumed + 1 };
        Err(last_block.map(|block| {
            (self.walk.last_block, self.walk.ip) = (Some(block), ip);
            Run { count: instructions }
        }))
    }

    /// Moves the stream to the `end` of a run, where the time is `timing`.
    pub(super) fn pass_run(&mut self, end: &RunEnd, timing: Timing) -> Run {
        self.events.reader.advance(end.size, self.events.reader.parser());
        (self.events.last_ip, self.events.timing) = (end.last_ip, timing);
        self.finish_packet();
        (self.walk.last_block, self.walk.ip) = (Some(end.last_block), end.ip);
        self.pace.batch_size = batch::MAX_SIZE.min(self.pace.batch_size * 2);
        Run { count: end.instructions }
    }

    /// The time after the MTC and CYC packets at these `offsets` from the reader; or the offset of
    /// the one that rings the alarm, before which a run must end.
    #[inline]
    pub(super) fn timing_after<'a>(
        &mut self,
        offsets: impl IntoIterator<Item = &'a u16>,
    ) -> Result<Timing, usize> {
        let mut timing = self.events.timing;
        for offset in offsets.into_iter().map(|&offset| usize::from(offset)) {
            // Splitting has checked the packet, and neither kind can fail.
            if let Ok((packet, _)) =
                Parser::default().parse(&self.events.reader.buffered()[offset..])
            {
                let _ = timing.update(&packet, false);
            }
            if self.alarm.is_some_and(|alarm| alarm <= timing.stamp().ticks) {
                return Err(offset);
            }
        }
        Ok(timing)
    }
}
