//! The fast loop, for the packets that make up nearly all of a trace: TNT, TIP, PAD, MTC and CYC.
//!
//! It takes a few kilobytes at a time, in two passes that have no unpredictable branch:
//!
//! 1. [`split`] turns the packets into a [`Batch`]: one string of TNT bits and a list of targets.
//! 2. [`replay`] looks up `(block, next few bits)` in a [`Table`] of transitions, each of which
//!    [`build`] has worked out once from the walker's blocks.
//!
//! At anything else, errors included, it stops, and the walker goes on from the same state.

mod batch;
mod build;
mod paths;
mod replay;
mod split;
mod table;

use super::{Detail, Options, Run, Stream, Transition, cache::Cache};
use crate::{
    event::{Event, EventKind, Next, Timing},
    packet::{LastIp, Packet},
};
use batch::Batch;
use paths::Paths;
use replay::Replay;
use split::TimingPackets;
use table::Table;

/// The fast loop's tables and buffers.
#[derive(Debug)]
pub(super) struct FastLoop {
    table: Table,
    pub(super) paths: Paths,
    batch: Batch,
    /// The transitions of the last run, and room for more.
    transitions: Vec<Transition>,
    transition_count: usize,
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

impl FastLoop {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            table: Table::new(options.detail == Detail::Transitions),
            paths: Paths::default(),
            batch: Batch::default(),
            transitions: Vec::new(),
            transition_count: 0,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.table.size() + self.paths.size()
    }

    #[inline]
    pub(super) fn transitions(&self) -> &[Transition] {
        &self.transitions[..self.transition_count]
    }
}

impl Stream {
    /// Follows the next TNT or TIP, and as many after it as it can, on the fast loop.
    #[inline]
    pub(super) fn run(&mut self, cache: &mut Cache) -> Option<Run> {
        let may_run = cache.options.uses_fast_loop() && self.consumed >= self.pace.walk_until;
        if may_run && self.events.is_idle() { self.run_batch(cache) } else { None }
    }

    fn run_batch(&mut self, cache: &mut Cache) -> Option<Run> {
        let timing = self.split(&mut cache.fast.batch, &cache.options)?;
        let context = cache.graph.context(&self.code);
        let replayed = Replay::new(cache, context, &mut self.walk.stack).run(self.walk.ip);

        let batch = &cache.fast.batch;
        if (replayed.bits, replayed.tips) == (batch.bit_count, batch.tip_count()) {
            self.events.reader.advance(batch.size, self.events.reader.parser());
            self.events.last_ip = LastIp(batch.last_ip);
            self.events.timing = timing;
            self.finish_packet();
            self.pace.batch_size = batch::MAX_SIZE.min(self.pace.batch_size * 2);
        } else {
            self.pass_branches(replayed.bits, replayed.tips);
            self.pace = Pace { batch_size: 128, walk_until: self.consumed + 1 };
        }
        self.walk.last_block = Some(replayed.last_block?);
        self.walk.ip = replayed.ip;
        Some(Run { count: replayed.instructions })
    }

    /// Fills `batch` from the next event on, and returns the time after it. The batch ends before
    /// the time at which a [`Step::Time`](super::Step::Time) is due.
    fn split(&mut self, batch: &mut Batch, options: &Options) -> Option<Timing> {
        let Next::Event(Event { kind, ip, .. }) = self.next else { return None };
        let mut timing = self.events.timing;
        let timing_packets = match timing.is_tracked {
            false => TimingPackets::Skip,
            true if options.report_time => TimingPackets::Stop,
            true => TimingPackets::Collect,
        };
        let (parser, last_ip) = (self.events.reader.parser(), self.events.last_ip.0);
        let mut input = self.events.reader.buffered();
        loop {
            batch.start(last_ip);
            match kind {
                EventKind::Tnt(tnt) => batch.push_tnt(tnt),
                _ => batch.push_tip(ip?),
            }
            split::split(batch, input, self.pace.batch_size, parser, timing_packets);

            let rings = |timing: &Timing| self.alarm.is_some_and(|at| at <= timing.stamp().ticks);
            let mut packets = batch.timing_packets(input);
            let ringing = packets.find(|(_, packet): &(usize, Packet)| {
                // MTC and CYC packets cannot fail.
                let _ = timing.update(packet, false);
                rings(&timing)
            });
            let Some((offset, _)) = ringing else { return Some(timing) };
            (input, timing) = (&input[..offset], self.events.timing);
        }
    }
}
