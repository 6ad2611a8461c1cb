//! The fast loop, for the packets that make up nearly all of a trace: TNT, TIP, PAD, MTC and CYC,
//! and those of kernel entries and PTWRITEs.
//!
//! It takes a few kilobytes at a time, in passes that have no unpredictable branch:
//!
//! 1. [`split`] turns the packets into one string of TNT bits and a list of the others.
//! 2. [`legs`] turns that list into targets and events, which completes a batch.
//! 3. [`replay`] looks up `(block, next few bits)` in the cache's table of transitions, each of
//!    which was worked out once from the walker's blocks.
//!
//! With [`Options::marks`](super::Options::marks), [`events`] takes it through visits to the kernel
//! and PTWRITEs.
//!
//! At anything else, errors included, it stops, and the walker goes on from the same state.

mod batch;
mod events;
mod legs;
mod replay;
mod replay_alone;
#[cfg(target_arch = "x86_64")]
mod replay_x86;
mod split;
#[cfg(target_arch = "x86_64")]
mod split_avx2;
mod track;

pub(super) use replay::follow;
pub(super) use track::Track;

use super::{
    Detail, Run, Stream,
    cache::Cache,
    marks::{Marks, Passed},
    run::{RunOutcome, RunStart},
};
use replay_alone::Guessing;
use split::{TimingPackets, Wanted};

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
/// stream over it. It takes at most `limit` bytes. `None` if not even the first branch fits.
pub(super) fn run(
    stream: &mut Stream,
    start: &RunStart,
    mut limit: usize,
    cache: &mut Cache,
    track: &mut Box<Track>,
    marks: &mut Marks,
) -> Option<Run> {
    let first_limit = limit;
    let mut timing = loop {
        fill_batch(stream, start, limit, cache, track);
        track.batch.is_cut_short |= limit != first_limit;
        match stream.read_clocks(track.timed_before(track.batch.end.offset), cache.options(), marks)
        {
            Passed::Until(timing) => break timing,
            Passed::OutOfBoundsAt(offset) => limit = offset,
        }
    };
    track.begin(cache, stream.code(), start.ip);
    let mut guesses =
        cache.options().detail == Detail::Transitions && track.credit.allows_guessing();
    if guesses {
        track.warm_up(cache.lookup());
    }
    loop {
        guesses = guesses && track.follow_alone(cache.lookup()) == Guessing::Stopped;
        if !guesses {
            follow(std::slice::from_mut(track), cache);
        }
        if !track.follow_carefully(cache, stream.return_stack()) {
            break;
        }
    }
    let outcome = end_run(stream, cache, track);
    let skipped = track.timed_before(outcome.skipped());
    if outcome.skipped() != track.batch.end.offset {
        timing = stream.time_after(skipped.timing_packets);
    }
    match outcome.followed() {
        Some(it) => {
            stream.finish_marks(
                marks,
                (start, it.branches),
                skipped.events,
                track.transitions(),
                cache,
            );
        }
        None => marks.clear(),
    }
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
    stream.count_run(track.events_passed, track.batch.is_cut_short);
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
    let timing = match options.track_time {
        _ if options.stops_at_time() => TimingPackets::Stop,
        _ if options.marks_time() => TimingPackets::Place,
        true => TimingPackets::Collect,
        false => TimingPackets::Skip,
    };
    let wanted = Wanted {
        timing,
        events: options.marks && !options.stops_at_time() && stream.expects_to_pass_events(),
        disables: !stream.has_skl014(),
        deferred_tips: track.expects_deferred_tips,
        portable: options.portable,
    };
    let (input, parser) = stream.packets();
    let (position, size) = (&start.position, track.batch_size);
    let limited = &input[..limit.min(input.len())];
    split::split(&mut track.batch.packets, position.first, limited, size, parser, wanted);
    legs::make_legs(&mut track.batch, input, position, wanted);
}
