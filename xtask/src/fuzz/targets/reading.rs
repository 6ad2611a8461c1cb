//! Reading a recording to its end, in several ways.

use super::{Verdict, printable, same};
use crate::mutate::{self, one_in, pick};
use fastrand::Rng;
use libipt::{
    event::EventKind,
    flow::{Detail, Options, Step},
};
use libipt_recording::{
    Input, Item, Reader, Selection,
    sideband::{Format, Style},
    symbols::Symbolizer,
};

pub(super) fn check(rng: &mut Rng, input: &Input) -> Verdict {
    let mut selection = Selection::default();
    match rng.u8(..12) {
        0 => selection.pids.push(rng.u32(..4)),
        1 => selection.cpus.push(rng.u32(..2)),
        2 => selection.from = Some(mutate::number(rng, 2000)),
        3 => selection.to = Some(mutate::number(rng, 2000)),
        _ => {}
    }
    let (mut options, format) = (Options::default(), any_format(rng));
    options.resync_on_error = rng.bool();
    options.report_time = one_in(rng, 4);
    let walked = totals(Reader::new(input, options, &selection), &format)?;

    options.detail = pick(rng, &[Detail::Transitions, Detail::Counts]);
    options.threads = rng.usize(1..3);
    options.share_code = !one_in(rng, 4);
    let fast = totals(Reader::new(input, options, &selection), &format)?;
    same("the fast loop reads other (instructions, errors, PTWRITEs)", walked, fast)?;

    let count = pick(rng, &[0, 1, 10, 1000, u64::MAX]);
    let (tail, surplus) =
        Reader::last(input, options, &selection, count).map_err(|error| error.to_string())?;
    same("the tail has another length", count.min(walked.0), totals(tail, &format)?.0 - surplus)
}

pub(super) fn any_format(rng: &mut Rng) -> Format {
    let mut format = Format::default();
    format.style = pick(rng, &[None, Some(Style::Compact), Some(Style::Verbose)]);
    (format.file_name, format.offset, format.time) = (rng.bool(), rng.bool(), rng.bool());
    (format.warnings, format.switches) = (true, true);
    format
}

/// How many instructions and errors there are, and a sum of the values of the PTWRITEs.
fn totals(mut reader: Reader, format: &Format) -> Result<(u64, u64, u64), String> {
    let (mut instructions, mut errors, mut written) = (0, 0, 0_u64);
    let symbolizer = Symbolizer::new(&super::perf_data::search());
    while let Some(item) = reader.next() {
        match item {
            Item::Step(step) => {
                instructions += step.instruction_count();
                if let Step::Block(block) = step {
                    let place = reader.space().locate(block.ip());
                    let symbol = place.and_then(|place| symbolizer.symbol(place));
                    symbol.iter().try_for_each(|symbol| printable("a symbol", symbol))?;
                    let listed = reader.decoder().instructions(&block).count() as u64;
                    same("a block lists other instructions", listed, block.instruction_count())?;
                } else if let Step::Event(event) = step
                    && let EventKind::PtWrite { payload, .. } = event.kind()
                {
                    written = written.wrapping_add(payload);
                }
            }
            Item::Error(_) => errors += 1,
            Item::Context(context) => printable("a context", context)?,
            Item::Gap(gap) => printable("a gap", gap)?,
            Item::Sideband(note) => printable("a note", note.display(format))?,
            _ => {}
        }
    }
    std::hint::black_box((reader.position(), reader.skipped_bytes()));
    for (file, problem) in reader.problems() {
        printable("a problem", format_args!("{}: {problem}", file.name()))?;
    }
    reader.caveats().iter().try_for_each(|caveat| printable("a caveat", caveat))?;
    Ok((instructions, errors, written))
}
