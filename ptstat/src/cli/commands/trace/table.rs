//! Events as an indented table. A call in which nothing else is shown takes one line.

use super::listing::{Context, Event, Frame, Snippet, Stamp, Style};
use crate::{
    analysis::{
        profile::{Function, Thread, TimeUnit},
        timeline::{Entrance, Moment},
    },
    cli::{answer::Format, names::Names},
    export::{
        UNTRACED,
        labels::Labeller,
        numbers::{duration, with_separators},
    },
};
use libipt_cli::{Line, Text, printable};

const TIME_WIDTH: usize = 16;
const TID_WIDTH: usize = 8;
/// The ends of the columns for the duration and for the instructions, after the two above.
const DURATION_END: usize = 14;
const INSTRUCTIONS_END: usize = DURATION_END + 14;
/// Deeper frames are not indented further, and give their depth as a number.
const MOST_INDENTS: usize = 100;
/// Nearly all numbers are less than this, and are written without `core::fmt`.
const SHORT: u64 = 1_000_000;

pub(super) struct Table {
    names: Names,
    labeller: Labeller,
    functions: Vec<Snippet>,
    /// The column for each thread.
    threads: Vec<String>,
    stamp: Stamp,
    /// The last entry with its thread and depth, until it is known whether its return comes next.
    held: Option<(Frame, usize, usize)>,
    has_headings: bool,
}

/// What a line says of a length: its time with the unit, and its instructions.
type Length = (Option<(u64, TimeUnit)>, Option<u64>);

/// Writes a [short](SHORT) `number` so that it ends at `column`, with a `mark` after the thousands.
#[inline(always)]
fn write_short<'a, 'b>(
    number: u64,
    mark: &str,
    column: usize,
    line: &'a mut Line<'b>,
) -> &'a mut Line<'b> {
    let width = |it| 1 + usize::from(it >= 10) + usize::from(it >= 100);
    if number < 1000 {
        return line.pad_to(column - width(number)).decimal(number);
    }
    let (high, low) = (number / 1000, number % 1000);
    line.pad_to(column - 4 - width(high)).decimal(high).str(mark);
    line.str_if(low < 100, "0").str_if(low < 10, "0").decimal(low)
}

#[cold]
fn write_long(text: &str, column: usize, line: &mut Line<'_>) {
    line.str(" ").pad_to(column.saturating_sub(text.len())).str(text);
}

/// As [`instant`](crate::export::numbers::instant) does.
fn write_instant(time: Option<(u64, TimeUnit)>, line: &mut Line<'_>) {
    const SECOND: u64 = 1_000_000_000;
    let width = |it: u64| it.max(1).ilog10() as usize + 1;
    match time {
        None => line.pad_to(TIME_WIDTH - 1).str("-"),
        Some((time, TimeUnit::Ticks)) => {
            line.pad_to(TIME_WIDTH.saturating_sub(width(time))).decimal(time)
        }
        Some((time, TimeUnit::Nanoseconds)) => {
            let (seconds, rest) = (time / SECOND, time % SECOND);
            line.pad_to(TIME_WIDTH.saturating_sub(10 + width(seconds))).decimal(seconds);
            let end = line.len() + 10 - width(rest);
            line.str(".00000000").truncate(end).decimal(rest)
        }
    };
}

impl Table {
    pub(super) fn new(format: Format) -> Self {
        let (labeller, functions, threads, stamp, held, has_headings) = Default::default();
        Self { names: format.names(), labeller, functions, threads, stamp, held, has_headings }
    }

    #[cold]
    fn write_headings(&mut self, text: &mut Text) {
        self.has_headings = true;
        let [time, tid, duration, instructions] = ["time", "tid", "duration", "instructions"];
        write!(text, "{time:>TIME_WIDTH$}{tid:>TID_WIDTH$}{duration:>DURATION_END$}");
        writeln!(text, "{instructions:>0$}  function", INSTRUCTIONS_END - DURATION_END);
    }

    /// Writes a line up to its last column, and indents that.
    #[inline(always)]
    fn begin(&mut self, thread: usize, depth: usize, at: Moment, length: Length, text: &mut Text) {
        self.stamp.write(thread, at, text, |text| {
            text.line(|line| write_instant(at.time, line));
            text.push(&self.threads[thread]);
        });
        text.line(|line| {
            match length.0 {
                None => {}
                Some((time @ ..1000, TimeUnit::Nanoseconds)) => {
                    write_short(time, ".", DURATION_END - 3, line).str(" ns");
                }
                Some((time @ ..SHORT, TimeUnit::Nanoseconds)) => {
                    write_short(time, ".", DURATION_END - 3, line).str(" us");
                }
                Some((time @ ..SHORT, TimeUnit::Ticks)) => {
                    write_short(time, ",", DURATION_END - 6, line).str(" ticks");
                }
                Some((time, unit)) => write_long(&duration(time, unit), DURATION_END, line),
            }
            match length.1 {
                None => _ = line.pad_to(INSTRUCTIONS_END),
                Some(count @ ..SHORT) => _ = write_short(count, ",", INSTRUCTIONS_END, line),
                Some(count) => write_long(&with_separators(count), INSTRUCTIONS_END, line),
            }
        });
        const SPACES: [u8; 64] = [b' '; 64];
        let mut indent = 2 + 2 * depth.min(MOST_INDENTS);
        while indent != 0 {
            text.room(SPACES.len()).copy_from_slice(&SPACES);
            text.advance(indent.min(SPACES.len()));
            indent = indent.saturating_sub(SPACES.len());
        }
        if depth > MOST_INDENTS {
            text.line(|line| _ = line.str("(").decimal(depth as u64).str(") "));
        }
    }

    #[inline(always)]
    fn write_name(&self, frame: Frame, text: &mut Text) {
        self.functions[frame.function].write(text);
        match frame.entrance {
            Entrance::Call => {}
            Entrance::Resume => text.push(" [already running]"),
            Entrance::Inline => text.push(" [inlined]"),
        }
    }

    /// Something else comes before the return of the held entry.
    #[inline(always)]
    fn release(&mut self, text: &mut Text) {
        if let Some((frame, thread, depth)) = self.held.take() {
            self.begin(thread, depth, frame.start, (None, None), text);
            self.write_name(frame, text);
            text.push(b" {\n");
        }
    }
}

impl Style for Table {
    fn thread(&mut self, thread: &Thread) {
        let name = thread.tid.map_or_else(|| printable(&thread.name).into(), |tid| tid.to_string());
        self.threads.push(format!(" {name:>0$}", TID_WIDTH - 1));
    }

    fn function(&mut self, function: &Function) {
        let label = self.labeller.label(function);
        let label = label.replacen(&function.name, &self.names.show(&function.name), 1);
        self.functions.push(Snippet::new(&printable(&label)));
    }

    #[inline(always)]
    fn write(&mut self, event: Event<'_>, context: Context<'_>, text: &mut Text) {
        let (Context { thread, at, .. }, depth) = (context, context.frames.len());
        if !self.has_headings {
            self.write_headings(text);
        }
        let is_leaf = matches!(event, Event::Leave { .. })
            && self.held.take_if(|&mut (_, held, _)| held == thread).is_some();
        self.release(text);
        let with_unit = |duration| at.time.map(|(_, unit)| (duration, unit));
        match event {
            Event::Enter(frame) => self.held = Some((frame, thread, depth)),
            Event::Leave { frame, has_returned } => {
                let instructions = at.instructions - frame.start.instructions;
                let length = (at.since(frame.start).and_then(with_unit), Some(instructions));
                self.begin(thread, depth, if is_leaf { frame.start } else { at }, length, text);
                text.line(|line| _ = line.str_if(!is_leaf, "} "));
                self.write_name(frame, text);
                text.line(|line| _ = line.str_if(!has_returned, " [no return seen]").str("\n"));
            }
            Event::Gap(reason) => {
                self.begin(thread, depth, at, (None, None), text);
                writeln!(text, "[gap: {}]", printable(reason));
            }
            Event::Untraced(duration) => {
                self.begin(thread, depth, at, (with_unit(duration), None), text);
                text.line(|line| _ = line.str(UNTRACED).str("\n"));
            }
            Event::PtWrite(value) => {
                self.begin(thread, depth, at, (None, None), text);
                text.line(|line| _ = line.str("[ptwrite: 0x").hex(value).str("]\n"));
            }
        }
    }
}
