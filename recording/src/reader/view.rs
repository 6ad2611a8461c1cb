//! Who runs in a stream of a perf.data at a given time, and with which code.

use super::Context;
use crate::{
    CodeSpace,
    perf::{
        Source, Thread,
        history::{GenerationId, History},
        spaces::Spaces,
        switches::Turns,
    },
    record::Task,
};

/// The state of one stream from some time on.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) context: Context,
    pub(super) space: CodeSpace,
    pub(super) generation: Option<GenerationId>,
    /// The number of the thread's turn on the CPU.
    pub(super) turn: usize,
    /// The TSC at which this may change.
    pub(super) until: Option<u64>,
}

/// Why the view is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// Time has passed in this turn.
    Running(usize),
    /// Tracing is off or just starting, or the page tables change.
    Entering {
        /// Where code is about to run.
        ip: Option<u64>,
    },
}

impl View {
    pub(super) fn at(
        spaces: &Spaces,
        (stream, piece): (usize, usize),
        tsc: u64,
        occasion: Occasion,
    ) -> Self {
        let (stream, history) = (&spaces.data.streams()[stream], &spaces.data.0.history);
        let no_turns = Turns::default();
        let (turns, named) = match stream.source() {
            Source::Cpu(cpu) => (history.turns(cpu), stream.pieces()[piece].tid),
            Source::Thread(tid) => (None, Some(tid)),
        };
        let turns = turns.unwrap_or(&no_turns);
        let turn = match occasion {
            Occasion::Running(turn) => turn.max(turns.begun_by(tsc)).min(turns.entered_at(tsc)),
            Occasion::Entering { .. } => turns.entered_at(tsc),
        };
        let task = turns.get(turn).map(|turn| turn.task).or_else(|| guess(history, named, tsc));

        let names = task.map_or(&[][..], |task| history.thread(task.tid, tsc));
        let thread = task.map(|Task { pid, tid }| {
            let name = names.first().map(|(_, thread)| thread.name.clone()).unwrap_or_default();
            Thread { pid, tid, name }
        });
        let mut generations = task.map_or(&[][..], |task| history.process(task.pid, tsc));
        let space_of = |list: &[(u64, GenerationId)]| spaces.get(list.first().map(|it| it.1));
        let mut space = space_of(generations);
        // Without MTC packets, the clock can still stand before an exec when its program starts.
        if let Occasion::Entering { ip: Some(ip) } = occasion
            && generations.len() > 1
            && space.locate(ip).is_none()
            && space_of(&generations[1..]).locate(ip).is_some()
        {
            generations = &generations[1..];
            space = space_of(generations);
        }

        let changes = [
            turns.get(turn + 1).map(|next| next.latest),
            names.get(1).map(|next| next.0),
            generations.get(1).map(|next| next.0),
        ];
        Self {
            context: Context { source: Some(stream.source()), thread },
            space,
            generation: generations.first().map(|entry| entry.1),
            turn,
            until: changes.into_iter().flatten().min(),
        }
    }
}

/// The thread of a stream without context switches.
fn guess(history: &History, tid: Option<u32>, tsc: u64) -> Option<Task> {
    let tid = tid.or(history.only_process())?;
    let pid = history.thread(tid, tsc).first().map(|(_, thread)| thread.pid);
    Some(Task { pid: pid.or(history.only_process()).unwrap_or(tid), tid })
}
