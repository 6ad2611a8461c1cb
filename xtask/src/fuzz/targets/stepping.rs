//! The stepper, the iterator of instructions and the edge decoder, each beside the walker.

use super::{Verdict, same};
use crate::mutate::{one_in, pick};
use fastrand::Rng;
use libipt::{
    Config, ErrorKind,
    code::Instruction,
    event::Event,
    flow::{Decoder, EdgeDecoder, Options, Step, Stepper, Stream, Upcoming},
};
use libipt_tests::{agreement::Case, edges::check_edges};

/// So many steps are taken at most, as one block can have thousands.
const MOST_STEPS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Item {
    Instruction(Instruction),
    Event(Event),
}

fn stream_of(case: &Case, config: &Config) -> Stream {
    Stream::new(case.trace.clone(), config, case.images[0].clone())
}

/// Up to the first error, a stepper gives what the walker gives, whatever it is asked in between.
pub(super) fn check_stepper(rng: &mut Rng, case: &Case) -> Verdict {
    let mut options = case.options;
    (options.resync_on_error, options.report_time) = (false, false);
    (options.share_code, options.cache_size) = (rng.bool(), pick(rng, &[0, 30_000, usize::MAX]));
    let mut stepper = Stepper::new(options);
    stepper.start(stream_of(case, &case.config));

    let walked = walk(stream_of(case, &case.config), options);
    let (mut expected, takes_blocks, asks) = (&walked[..], rng.u8(..3), pick(rng, &[30, 3000]));
    while let Some(&first) = expected.first() {
        match rng.u32(..asks) {
            0 => _ = stepper.offset(),
            1 => _ = stepper.time(),
            2 => _ = stepper.ip(),
            _ => {}
        }
        // Only the walker lists code on the way to a disable that comes while tracing is off.
        if !stepper.is_enabled() && matches!(stepper.upcoming(), Upcoming::Error(_)) {
            break;
        }
        let mut count = 1;
        match first {
            Item::Event(event) => {
                same("the stepper has another event", stepper.event(), Some(event))?
            }
            Item::Instruction(it) if rng.u8(..2) < takes_blocks => {
                let block = stepper.block().map(|it| it.0);
                same("the stepper has another block", block.map(|it| it.ip()), Some(it.ip()))?;
                count = block.map_or(1, |it| it.instruction_count() as usize);
            }
            Item::Instruction(it) => {
                let found = stepper.instruction().map(|it| *it.0);
                same("the stepper has another instruction", found, Some(it))?;
            }
        }
        expected = expected.get(count..).unwrap_or_default();
    }
    go_past_errors(rng, &mut stepper, case);
    Ok(())
}

/// The instructions and events before the first error.
fn walk(stream: Stream, options: Options) -> Vec<Item> {
    let (mut decoder, mut items) = (Decoder::new(stream, options), Vec::new());
    while let Some(step) = decoder.next().filter(|_| items.len() < MOST_STEPS) {
        match step {
            Ok(Step::Block(it)) => items.extend(decoder.instructions(&it).map(Item::Instruction)),
            Ok(Step::Event(event)) => items.push(Item::Event(event)),
            Ok(_) => {}
            // How many laps are listed depends on where blocks start, which a question can change.
            Err(error) if matches!(error.kind(), ErrorKind::EndlessLoop { .. }) => {
                while items.pop_if(|it| matches!(it, Item::Instruction(_))).is_some() {}
                break;
            }
            Err(_) => break,
        }
    }
    items
}

/// The walker recovers in other ways, so from here on only panics and hangs count.
fn go_past_errors(rng: &mut Rng, stepper: &mut Stepper, case: &Case) {
    let mut errors = 0;
    for _ in 0..MOST_STEPS / 20 {
        if one_in(rng, 300) {
            stepper.set_image(pick(rng, &case.images));
        }
        match *stepper.upcoming() {
            Upcoming::Event(_) => _ = stepper.event(),
            Upcoming::Error(error) if error.kind() == ErrorKind::Truncated || errors > 50 => return,
            Upcoming::Error(_) => (_, errors) = (stepper.resync(), errors + 1),
            Upcoming::End if !stepper.is_enabled() => return,
            _ if one_in(rng, 4) => _ = stepper.instruction(),
            _ => _ = stepper.block(),
        }
    }
}

/// The iterator gives the walker's instructions and errors.
pub(super) fn check_iterator(case: &Case) -> Verdict {
    let decoder = || Decoder::new(stream_of(case, &case.config), case.options);
    let (mut walker, mut found, mut count) = (decoder(), decoder().into_instructions(), 0);
    while let Some(step) = walker.next() {
        let expected: Vec<_> = match step {
            Ok(Step::Block(block)) => walker.instructions(&block).map(Ok).collect(),
            Ok(_) => continue,
            Err(error) => vec![Err(error)],
        };
        count += expected.len();
        for item in expected {
            same("the iterator has another instruction", found.next(), Some(item))?;
        }
        if count > MOST_STEPS {
            return Ok(());
        }
    }
    same("the iterator has more instructions", found.next(), None)
}

/// The edges are those of the walker's listing, and a map has the same.
pub(super) fn check_edge_decoder(rng: &mut Rng, case: &Case) -> Verdict {
    let mut decoder = EdgeDecoder::new(case.images[0].clone(), &case.config);
    let (edges, report) = decoder.edges(&case.trace);
    // A listing has the branches outside the filters too.
    if case.config.filters.is_empty() {
        let checked = check_edges(&edges, stream_of(case, &case.config));
        checked.map_err(|text| format!("the edges are not those of the listing\n{text}"))?;
    }
    let size = pick(rng, &[1, 100, 1024]);
    let (mut map, mut expected) = (vec![0; size], vec![0_u8; size]);
    for (edge, count) in edges {
        let counter = &mut expected[edge.index_in(size)];
        *counter = (u64::from(*counter) + count).min(255) as u8;
    }
    same("a map comes with another report", decoder.fill_map(&case.trace, &mut map), report)?;
    same("a map has other edges", &map, &expected)?;

    decoder.join_traces(true);
    for part in case.trace.chunks(1 + case.trace.len() / rng.usize(1..5)) {
        decoder.set_image(pick(rng, &case.images));
        decoder.fill_map(part, &mut map);
    }
    Ok(())
}
