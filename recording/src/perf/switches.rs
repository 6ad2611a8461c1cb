//! Which thread a CPU ran when.

use crate::record::Task;
use std::ops::Range;

/// A sign of a context switch, at a time in perf's nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) time: u64,
    pub(super) leaving: Option<Task>,
    pub(super) arriving: Option<Task>,
    /// The arriving thread runs by now. Otherwise the leaving one still does.
    pub(super) done: bool,
}

/// A thread's turn on a CPU.
///
/// The switch to it is no instant. The kernel writes one record before it and one after, and in
/// between it loads the page tables and, if it traces single threads, stops and starts the trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    /// The TSC at which the thread before began to leave.
    pub(crate) earliest: u64,
    /// The TSC by which this one runs.
    pub(crate) latest: u64,
    pub(crate) task: Task,
}

/// The turns on one CPU, in order of time. The first starts at TSC 0.
#[derive(Debug, Default)]
pub(crate) struct Turns {
    turns: Vec<Turn>,
    /// The TSC and the thread id of each arrival. A thread that comes back to the CPU starts no
    /// new turn if the recording knows of no other thread in between.
    arrivals: Vec<(u64, u32)>,
}

impl Turns {
    pub(crate) const NONE: Self = Self { turns: Vec::new(), arrivals: Vec::new() };

    pub(super) fn new(mut marks: Vec<Mark>, tsc: impl Fn(u64) -> u64) -> Self {
        marks.sort_by_key(|mark| mark.time);
        let mut turns: Vec<Turn> = Vec::new();
        let mut arrivals = Vec::new();
        // When the running thread began to leave, and whether the last turn was only announced.
        let (mut left, mut announced) = (None, false);
        for mark in marks {
            let now = tsc(mark.time);
            if let Some(task) = mark.leaving.or(mark.arriving).filter(|_| turns.is_empty()) {
                turns.push(Turn { earliest: 0, latest: 0, task });
            }
            let Some(last) = turns.last_mut() else { continue };
            let now = now.max(last.latest);
            if let Some(task) = mark.arriving.filter(|_| mark.done && now != 0) {
                arrivals.push((now, task.tid));
            }
            match mark.arriving {
                Some(task) if task != last.task => {
                    let earliest = left.filter(|_| mark.done).unwrap_or(now);
                    turns.push(Turn { earliest, latest: now, task });
                    left = None;
                    announced = !mark.done;
                }
                Some(_) if mark.done && announced => {
                    last.latest = now;
                    announced = false;
                }
                Some(_) => left = None,
                None if mark.leaving.is_some_and(|task| task != last.task) => {}
                None => {
                    left = Some(now);
                    announced = false;
                }
            }
        }
        Self { turns, arrivals }
    }

    /// The TSC and the thread id of each arrival on the CPU within `times`.
    pub(crate) fn arrivals(&self, times: Range<u64>) -> &[(u64, u32)] {
        let first_from = |tsc| self.arrivals.partition_point(|arrival| arrival.0 < tsc);
        self.arrivals.get(first_from(times.start)..first_from(times.end)).unwrap_or_default()
    }

    pub(crate) fn get(&self, number: usize) -> Option<&Turn> {
        self.turns.get(number)
    }

    /// The number of the turn that has surely begun by `tsc`.
    pub(crate) fn begun_by(&self, tsc: u64) -> usize {
        self.turns.partition_point(|turn| turn.latest <= tsc).saturating_sub(1)
    }

    /// The number of the turn to which an enable or a change of page tables at `tsc` belongs. A
    /// thread that is leaving does neither.
    pub(crate) fn entered_at(&self, tsc: u64) -> usize {
        self.turns.partition_point(|turn| turn.earliest <= tsc).saturating_sub(1)
    }
}
