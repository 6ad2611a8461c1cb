//! The ledger of losses in words.

use super::counted;
use libipt_recording::{Cause, ErrorGroup, Losses, perf::Source};

/// A file can have a stream for each of thousands of threads.
const MOST_CUT_OFFS: usize = 8;

/// A line for each count that is not zero.
pub(super) fn describe(losses: &Losses) -> Vec<String> {
    let mut lines: Vec<String> = losses.error_groups().map(errors).collect();
    if losses.skipped_bytes != 0 {
        lines.push(format!("{} of trace skipped", counted(losses.skipped_bytes, "byte")));
    }
    if losses.overflows != 0 {
        lines.push(format!(
            "{}: the processor dropped packets; record less, with an address filter or fewer \
             timing packets",
            counted(losses.overflows, "overflow")
        ));
    }
    if losses.gaps != 0 {
        lines.push(gaps(losses));
    }
    lines
}

/// A line for each stream that ends inside a packet.
pub(super) fn cut_offs(losses: &Losses) -> Vec<String> {
    let mut lines = Vec::new();
    for &(source, offset) in losses.cut_offs().iter().take(MOST_CUT_OFFS) {
        let place = place(offset, source);
        lines.push(format!("the trace is truncated: it ends unfinished at {place}"));
    }
    if let Some(more @ 1..) = losses.cut_offs().len().checked_sub(MOST_CUT_OFFS) {
        lines.push(format!("and so is that of {}", counted(more as u64, "more stream")));
    }
    lines
}

fn errors(&ErrorGroup { count, cause, first, source }: &ErrorGroup) -> String {
    let which = if count == 1 { "" } else { "the first " };
    let text = first.kind().libipt_message();
    let place = place(first.offset(), source);
    let line = format!("{}: {text}, {which}at {place}", counted(count, "error"));
    let first_cause = match cause {
        Cause::Own => return line,
        Cause::PatchedAfterLoad | Cause::WrongCode => return format!("{line}: {}", first.kind()),
        Cause::MissingCode => "the missing code",
        Cause::EarlierError => "an earlier error",
        Cause::Overflow => "an overflow",
        Cause::Gap => "a gap",
        Cause::LateStart => "the trace starting in the middle of the run",
        Cause::NoTnt => "recording with notnt",
    };
    format!("{line}; a consequence of {first_cause}")
}

fn gaps(losses: &Losses) -> String {
    const LOST: &str =
        "trace was lost while recording; give perf a larger buffer, as with `perf record -m,256M`";
    const UNRECORDED: &str = "what ran there is not in the recording, as between snapshots or \
                              samples, or on a CPU whose trace is absent";
    let gaps = counted(losses.gaps, "gap");
    match (losses.gaps - losses.unrecorded_gaps, losses.unrecorded_gaps) {
        (_, 0) => format!("{gaps}: {LOST}"),
        (0, _) => format!("{gaps}: {UNRECORDED}"),
        (lost, unrecorded) => format!("{gaps}: at {unrecorded}, {UNRECORDED}; at {lost}, {LOST}"),
    }
}

fn place(offset: u64, source: Option<Source>) -> String {
    let source = source.map(|source| format!(" of {source}")).unwrap_or_default();
    format!("offset {offset:#x}{source}")
}
