//! `ptstat backtrace`.

use crate::{
    analysis::{
        backtrace::{Backtrace, Frame, State, backtraces},
        functions::Functions,
        profile::TimeUnit,
        stacks::{LastStacks, Position},
    },
    cli::{
        answer::{Answer, Format},
        job::{Job, JobFlags},
        table::{Cell, Table, json_row},
    },
    export::numbers::with_separators,
};
use libipt_cli::{Failure, Output, Report};
use libipt_recording::Exits;
use serde_json::Value;
use std::collections::BTreeSet;

const EXAMPLES: &str = "\
Examples:
  ptstat backtrace perf.data                 where the program crashed
  ptstat backtrace --to +1.5ms perf.data     where each thread was at that time
  ptstat backtrace --function free --call 7 perf.data
                                             who made that call";

/// The longest round of a recursion that a table folds, in frames.
const LONGEST_ROUND: usize = 64;
/// Folding fewer frames than this is not worth its line.
const FEWEST_FOLDED: usize = 8;

/// Each thread's stack at the end of the trace or at --to, the thread that ran last first
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut job = Job::open(&flags.input, true, output, report)?;
    job.driver.code.ignore_forms();
    job.driver.code.functions.name_per_thread();
    let exits = Exits::new(job.perf_data(), job.selection());
    let has_deadline = job.selection().to.is_some();
    let mut stacks = LastStacks::new();
    let (code, findings) = job.run(&mut stacks)?;
    let all = backtraces(stacks, &findings, &code.functions, &exits, has_deadline);

    let mut answer = if flags.format.json {
        write_json(&all, findings.time_unit, output)?;
        Answer::new(flags.format, output, report).after_member()
    } else {
        let mut answer = Answer::new(flags.format, output, report);
        all.iter().for_each(|it| answer.text_table(Some(&heading(it)), &table(it)));
        answer
    };
    answer.time_unit(findings.time_unit);
    answer.notes(notes(&all, &code.functions));
    answer.finish()
}

fn notes(all: &[Backtrace], functions: &Functions) -> Vec<String> {
    let mut notes = Vec::new();
    if all.len() > 1 && all.iter().all(|it| it.time.is_none()) {
        notes.push("the trace has no time, so it does not tell which thread ran last".into());
    }
    for backtrace in all.iter().filter(|it| it.is_in_silent_recursion) {
        notes.push(format!(
            "{} is in an endless recursion; that has no conditional branch, so the trace shows only \
             its first round",
            Cell::thread_label(&backtrace.thread)
        ));
    }
    let frames = || all.iter().flat_map(|it| &it.frames);
    if frames().any(|frame| frame.line.is_some()) {
        return notes;
    }
    let mut files =
        BTreeSet::from_iter(frames().map(|it| it.function.file()).filter(|it| !it.is_empty()));
    for file in functions.files() {
        if files.contains(file.name())
            && functions.symbolizer().binary(file).has_debug_information()
        {
            files.remove(file.name());
        }
    }
    if !files.is_empty() {
        notes.push(format!(
            "no frame has a source line, for lack of debug information in {}; build with -g, or \
             install the debug file",
            Vec::from_iter(files).join(", ")
        ));
    }
    notes
}

fn address(frame: &Frame) -> Cell {
    match frame.position {
        Position::After(ip) | Position::Before(ip) | Position::Call(ip) => Cell::Address(ip),
        Position::Unknown => Cell::Missing,
    }
}

fn is_interrupted(frame: &Frame) -> bool {
    matches!(frame.position, Position::Before(_))
}

/// Writes the member `threads` a frame at a time, since an overflowed stack has very many.
fn write_json(
    all: &[Backtrace],
    unit: Option<TimeUnit>,
    output: &mut Output,
) -> Result<(), Failure> {
    let comma = |index| if index == 0 { "" } else { "," };
    output.push("{\n  \"threads\": [");
    for (index, backtrace) in all.iter().enumerate() {
        write!(output, "{}\n    {{", comma(index));
        for (key, cell) in thread_members(backtrace, unit) {
            write!(output, "\n      \"{key}\": {},", cell.json());
        }
        output.push("\n      \"frames\": [");
        let frames = Vec::from_iter(backtrace.frames.iter().map(|it| frame_json(it).to_string()));
        for (number, &frame) in backtrace.stack.iter().enumerate() {
            write!(output, "{}\n        {}", comma(number), frames[frame]);
            output.drain()?;
        }
        output.push("\n      ]\n    }");
    }
    output.push("\n  ],");
    Ok(())
}

fn thread_members(
    backtrace: &Backtrace,
    unit: Option<TimeUnit>,
) -> impl Iterator<Item = (&'static str, Cell)> {
    let state = match backtrace.state {
        State::Faulted => "faulted",
        State::Aborted => "aborted",
        State::SystemCall => "system_call",
        State::Interrupted => "interrupted",
        State::Running => "running",
    };
    Cell::THREAD_COLUMNS.into_iter().zip(Cell::of_thread(&backtrace.thread)).chain([
        ("state", state.into()),
        ("exited", Cell::Flag(backtrace.has_exited)),
        ("time", backtrace.time.and_then(|time| Cell::of_time(time, unit)).into()),
        ("cut_off", Cell::Flag(backtrace.is_cut_off)),
        ("lacks_callers", Cell::Flag(backtrace.lacks_callers)),
        ("unsure", Cell::Flag(backtrace.is_unsure)),
    ])
}

fn frame_json(frame: &Frame) -> Value {
    let columns = ["file", "function", "source", "line", "inlined", "address", "interrupted"];
    let mut row = Vec::from(Cell::of_function(&frame.function));
    row.extend([
        frame.line.as_ref().map(|it| it.file()).into(),
        frame.line.as_ref().map(|it| Cell::Id(it.line().into())).into(),
        Cell::Flag(frame.is_inlined),
        address(frame),
        Cell::Flag(is_interrupted(frame)),
    ]);
    Value::Object(json_row(&columns, &row))
}

fn heading(backtrace: &Backtrace) -> String {
    let state = match (backtrace.state, backtrace.has_exited && !backtrace.is_cut_off) {
        (State::Faulted, _) => "faulted or was killed",
        (State::Aborted, _) => "aborted",
        (State::SystemCall, true) => "ended in a system call",
        (State::SystemCall, false) => "is in a system call",
        (State::Interrupted, true) => "ended with its process",
        (State::Interrupted, false) => "is stopped by a fault or an interrupt",
        (State::Running, _) => "is running",
    };
    let caveats = [
        (backtrace.is_cut_off, "; what it did next is lost"),
        (backtrace.is_unsure, "; its callers are unsure"),
    ];
    let caveats = String::from_iter(caveats.iter().filter(|it| it.0).map(|it| it.1));
    format!("{} {state}{caveats}", Cell::thread_label(&backtrace.thread))
}

fn table(backtrace: &Backtrace) -> Table {
    let mut table = Table::new(["frame", "address", "file", "function", "source"]);
    let stack = &backtrace.stack;
    let mut number = 0;
    while number < stack.len() {
        let (length, repeats) = recursion(&stack[number..]).unwrap_or((1, 0));
        (number..number + length).for_each(|number| table.push(row(backtrace, number)));
        if repeats != 0 {
            let what = match length {
                1 => format!("frame {number} repeats"),
                _ => format!("frames {number} to {} repeat", number + length - 1),
            };
            table.remark(format!("... {what} {} more times", with_separators(repeats as u64)));
        }
        number += length * (1 + repeats);
    }
    if backtrace.lacks_callers {
        table.remark("... the trace does not show its callers".into());
    }
    table
}

fn row(backtrace: &Backtrace, number: usize) -> [Cell; 5] {
    let frame = &backtrace.frames[backtrace.stack[number]];
    let follows_inlined = || backtrace.frames[backtrace.stack[number - 1]].is_inlined;
    let mut label = frame.function.name.clone();
    if frame.is_inlined {
        label += " (inlined)";
    }
    if number != 0 && is_interrupted(frame) && !follows_inlined() {
        label += " (interrupted)";
    }
    [
        Cell::Id(number as u64),
        address(frame),
        Cell::File(frame.function.file.clone()),
        Cell::Function(frame.function.clone().into(), label),
        frame.line.as_ref().map(ToString::to_string).into(),
    ]
}

/// If `stack` starts with a recursion: the length of a round, and how many more of them follow.
fn recursion(stack: &[usize]) -> Option<(usize, usize)> {
    let rounds = (1..=LONGEST_ROUND.min(stack.len() / 3)).map(|length| {
        let same = stack.iter().zip(&stack[length..]).take_while(|(a, b)| a == b).count();
        (length, same / length)
    });
    rounds.into_iter().find(|&(length, repeats)| repeats >= 2 && length * repeats >= FEWEST_FOLDED)
}
