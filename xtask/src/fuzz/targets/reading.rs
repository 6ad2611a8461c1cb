//! Reading a recording to its end, in several ways.

use super::{Verdict, printable, same};
use crate::mutate::{self, one_in, pick};
use fastrand::Rng;
use libipt::flow::{Detail, Options, Step};
use libipt_recording::{
    Input, Item, Reader, Selection,
    sideband::{Format, Style},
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
    let fast = totals(Reader::new(input, options, &selection), &format)?;
    same("the fast loop reads other (instructions, errors)", walked, fast)?;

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

/// How many instructions and errors there are.
fn totals(mut reader: Reader, format: &Format) -> Result<(u64, u64), String> {
    let (mut instructions, mut errors) = (0, 0);
    while let Some(item) = reader.next() {
        match item {
            Item::Step(step) => {
                instructions += step.instruction_count();
                if let Step::Block(block) = step {
                    reader.space().locate(block.ip());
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
    Ok((instructions, errors))
}
