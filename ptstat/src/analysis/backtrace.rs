//! Backtraces: the last stack of each thread with its inlined frames and lines, and how it ended.

use crate::analysis::{
    driver::Findings,
    functions::{FunctionId, Functions, NO_SYMBOL},
    profile::{Function, Thread},
    stacks::{LastStack, LastStacks, Position},
};
use libipt_recording::{
    CodeSpace, Exits, Stop,
    symbols::{SourceLine, original_name},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// The functions with which a thread sends itself a signal.
const RAISERS: [&str; 3] = ["abort", "raise", "gsignal"];
/// Those with which it ends its process.
const EXITS: [&str; 2] = ["_exit", "_Exit"];
/// The C library makes such a system call within this many frames of them.
const CALL_DEPTH: usize = 4;

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It died before frame 0 completed.
    Faulted,
    /// It died in `abort` or `raise`.
    Aborted,
    SystemCall,
    /// Frame 0 has not completed, and nothing shows that the thread died of that.
    Interrupted,
    Running,
}

/// A function on a stack, which may be inlined in the next.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) function: Function,
    pub(crate) position: Position,
    pub(crate) line: Option<SourceLine>,
    pub(crate) is_inlined: bool,
}

#[derive(Debug)]
pub(crate) struct Backtrace {
    pub(crate) thread: Thread,
    pub(crate) state: State,
    pub(crate) has_exited: bool,
    /// Trace was lost after frame 0.
    pub(crate) is_cut_off: bool,
    /// The outermost frame was called by code that the trace does not show.
    pub(crate) lacks_callers: bool,
    pub(crate) is_unsure: bool,
    /// Frame 0 is in a recursion of which the trace cannot show more than one round.
    pub(crate) is_in_silent_recursion: bool,
    /// When it ran last.
    pub(crate) time: Option<u64>,
    /// Each of them once, since a recursion may have the same few a million times.
    pub(crate) frames: Vec<Frame>,
    /// Indices into `frames`, the innermost first.
    pub(crate) stack: Vec<usize>,
}

/// The backtraces of the threads that ran, the one that ran last first. With `has_deadline`,
/// the stacks are from some moment that the user chose, and not from the end of the trace.
pub(crate) fn backtraces(
    stacks: LastStacks,
    findings: &Findings,
    functions: &Functions,
    exits: &Exits,
    has_deadline: bool,
) -> Vec<Backtrace> {
    let mut all = Vec::from_iter(stacks.finish().map(|(index, mut last)| {
        last.ending.is_cut_off |= findings.lacks_ends[index];
        (&findings.threads[index], last)
    }));
    let mut process_ends = FxHashMap::default();
    for (thread, last) in &mut all {
        let end = process_ends.entry(thread.pid).or_default();
        *end = last.last_step.0.max(*end);
        // The kernel's way of ending a thread, or of serving its last fault, is of no interest.
        if exits.contains(thread.tid) || last.ending.pending().is_some() && !has_deadline {
            last.frames.drain(..std::mem::take(&mut last.kernel_frames));
        }
    }
    let states = states(&all, functions, exits);
    let mut all = Vec::from_iter(all.into_iter().zip(states));
    all.sort_by_key(|((thread, last), state)| {
        // A thread that crashes runs on in the kernel until it has stopped the others.
        let has_crashed = matches!(state, State::Faulted | State::Aborted);
        let (time, step) = last.last_step;
        Reverse((if has_crashed { process_ends[&thread.pid] } else { time }, has_crashed, step))
    });
    let backtrace = |((thread, last), state): ((&Thread, LastStack), State)| {
        let mut known = FxHashMap::default();
        let (mut frames, mut stack) = (Vec::new(), Vec::new());
        for &(function, position) in &last.frames {
            let indices = known.entry((function, position)).or_insert_with(|| {
                let first = frames.len();
                frames.extend(with_inlined(function, position, &last.space, functions));
                first..frames.len()
            });
            stack.extend(indices.clone());
        }
        Backtrace {
            thread: thread.clone(),
            state,
            has_exited: exits.contains(thread.tid),
            is_cut_off: last.ending.is_cut_off,
            lacks_callers: last.lacks_callers,
            is_unsure: last.is_unsure,
            is_in_silent_recursion: last.ending.is_in_silent_recursion(&last.space),
            time: last.last_step.0,
            frames,
            stack,
        }
    };
    all.into_iter().map(backtrace).collect()
}

fn states(all: &[(&Thread, LastStack)], functions: &Functions, exits: &Exits) -> Vec<State> {
    let has_ended_in = |names: &[&str], (thread, last): &(&Thread, LastStack)| {
        let mut innermost = last.frames.iter().take(CALL_DEPTH);
        matches!(last.ending.user, Some(Stop::SystemCall(_)))
            && exits.contains(thread.tid)
            && innermost.any(|&(id, _)| names.contains(&functions.get(id).name()))
    };
    // The threads that one takes along may well exit before it.
    let enders = all.iter().filter(|it| has_ended_in(&RAISERS, it) || has_ended_in(&EXITS, it));
    let ended = FxHashSet::from_iter(enders.map(|it| it.0.pid));
    let endings = Vec::from_iter(all.iter().map(|(thread, last)| (thread.tid, last.ending)));
    let state = |(it, has_faulted): (&(&Thread, LastStack), bool)| match it.1.ending.user {
        _ if has_ended_in(&RAISERS, it) => State::Aborted,
        _ if has_faulted && !ended.contains(&it.0.pid) => State::Faulted,
        Some(Stop::Before(_)) => State::Interrupted,
        Some(Stop::SystemCall(_)) => State::SystemCall,
        Some(Stop::After(_)) | None => State::Running,
    };
    all.iter().zip(exits.faults(&endings)).map(state).collect()
}

/// The functions that are inlined at `position`, the innermost first, and then the function `id`.
fn with_inlined(
    id: FunctionId,
    position: Position,
    space: &CodeSpace,
    functions: &Functions,
) -> Vec<Frame> {
    let address = match position {
        Position::After(ip) | Position::Before(ip) => Some(ip),
        // A return address may lie on the next line, or even in the next function.
        Position::Call(resume) => resume.checked_sub(1),
        Position::Unknown => None,
    };
    let location = address.and_then(|address| space.locate(address));
    let mut inlined =
        location.map(|it| functions.symbolizer().inline_frames(it)).unwrap_or_default();
    let line = inlined.pop().and_then(|outermost| outermost.source_line().cloned());
    let whole = functions.get(id);
    let inlined = inlined.iter().map(|frame| Frame {
        function: Function {
            name: frame.name().unwrap_or(NO_SYMBOL).into(),
            file: whole.file.clone(),
            ..Function::default()
        },
        position,
        line: frame.source_line().cloned(),
        is_inlined: true,
    });
    let function = Function { name: original_name(&whole.name).into(), ..whole.clone() };
    inlined.chain([Frame { function, position, line, is_inlined: false }]).collect()
}
