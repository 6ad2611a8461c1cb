//! The fast loop, for the packets that make up nearly all of a trace: TNT, TIP, PAD, MTC and CYC.
//!
//! It takes a few kilobytes at a time, in two passes that have no unpredictable branch:
//!
//! 1. [`split`] turns the packets into a batch: one string of TNT bits and a list of targets.
//! 2. [`replay`] looks up `(block, next few bits)` in the cache's table of transitions, each of
//!    which was worked out once from the walker's blocks.
//!
//! At anything else, errors included, it stops, and the walker goes on from the same state.

mod batch;
mod replay;
mod split;
#[cfg(target_arch = "x86_64")]
mod split_avx2;
mod track;

pub(super) use replay::follow;
pub(super) use track::Track;

use super::{
    Run, Stream,
    cache::Cache,
    cursor::Branches,
    run::{RunOutcome, RunStart},
    stream::Elapsed,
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

/// Follows one batch of `stream` from `start`, or as much of it as fits the code, and moves the
/// stream over it. `None` if not even the first branch fits.
pub(super) fn run(
    stream: &mut Stream,
    start: &RunStart,
    cache: &mut Cache,
    track: &mut Track,
) -> Option<Run> {
    let mut limit = usize::MAX;
    let timing = loop {
        fill_batch(stream, start, limit, cache, track);
        match stream.time_after(track.timing_offsets()) {
            Elapsed::Until(timing) => break timing,
            Elapsed::AlarmAt(offset) => limit = offset,
        }
    };
    track.begin(cache, stream.code(), start.ip);
    loop {
        follow(&mut [track], cache);
        if !track.follow_carefully(cache, stream.return_stack()) {
            break;
        }
    }
    let outcome = end_run(stream, cache, track);
    stream.finish_run(&outcome, timing)
}

/// Sets `track` at `start`, for a caller who follows it beside others.
pub(super) fn begin_run(
    stream: &mut Stream,
    start: &RunStart,
    cache: &mut Cache,
    track: &mut Track,
) {
    fill_batch(stream, start, usize::MAX, cache, track);
    track.begin(cache, stream.code(), start.ip);
}

/// Ends a run whose track has stopped for good. The stream is still to be moved over it.
pub(super) fn end_run(stream: &mut Stream, cache: &mut Cache, track: &mut Track) -> RunOutcome {
    track.finish(cache, stream.return_stack())
}

/// Fills the batch of `track` from at most `limit` bytes.
fn fill_batch(
    stream: &mut Stream,
    start: &RunStart,
    limit: usize,
    cache: &Cache,
    track: &mut Track,
) {
    let options = cache.options();
    let timing_packets = match (options.report_time, options.track_time) {
        (true, _) => TimingPackets::Stop,
        (false, true) => TimingPackets::Collect,
        (false, false) => TimingPackets::Skip,
    };
    let batch = &mut track.batch;
    batch.start(start.position.last_ip);
    match start.position.first {
        Branches::Outcomes(tnt) => batch.push_tnt(tnt),
        Branches::Target(ip) => batch.push_tip(ip),
    }
    let (input, parser) = stream.packets();
    let input = &input[..limit.min(input.len())];
    split::split(batch, input, track.batch_size, parser, timing_packets, options.portable);
}
