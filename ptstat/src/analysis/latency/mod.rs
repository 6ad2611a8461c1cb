//! How long each call of the wanted function took, and what the slowest spent their time on.

mod costs;
mod distribution;

pub(crate) use costs::{Amount, Part};
pub(crate) use distribution::{Distribution, MOST_VALUES};

use crate::analysis::{
    clock::RealClock,
    focus::{CallId, Entries, Numbering},
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
    stacks::{CallWatcher, Callee, Spent, Watcher},
};
use costs::{Costs, Parts, Sample};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap, io, rc::Rc};

/// What to measure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// How many of the slowest calls to keep.
    pub(crate) limit: usize,
    /// Instructions decide which is slower. Otherwise they only break ties.
    pub(crate) by_instructions: bool,
    /// The one call to report on. The typical call still comes from all.
    pub(crate) only: Option<CallId>,
}

impl Settings {
    /// What makes one amount greater than another.
    pub(crate) fn rank(self, Amount { time, instructions }: Amount) -> (u64, u64) {
        if self.by_instructions { (instructions, time) } else { (time, instructions) }
    }
}

/// A call among the slowest.
#[derive(Debug)]
pub(crate) struct SlowCall {
    /// Counted from 1 in order of entry, once all calls are known.
    pub(crate) number: u64,
    /// The one that entered it.
    pub(crate) thread: Rc<Thread>,
    pub(crate) start: Option<u64>,
    pub(crate) total: Amount,
    pub(crate) parts: Parts,
}

/// Calls of one kind.
#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) count: u64,
    slowest: BTreeMap<(Reverse<(u64, u64)>, CallId), SlowCall>,
}

impl Group {
    /// The slowest comes first.
    pub(crate) fn slowest(&self) -> impl Iterator<Item = &SlowCall> {
        self.slowest.values()
    }

    #[inline]
    fn add(&mut self, entry: Entry, costs: &Costs, settings: Settings) {
        self.count += 1;
        let key = (Reverse(settings.rank(costs.total)), entry.id);
        if self.slowest.len() == settings.limit {
            match self.slowest.last_entry() {
                Some(fastest) if key < *fastest.key() => fastest.remove(),
                _ => return,
            };
        }
        let Entry { thread, start, .. } = entry;
        let call =
            SlowCall { number: 0, thread, start, total: costs.total, parts: costs.largest() };
        self.slowest.insert(key, call);
    }
}

/// What the calls took.
#[derive(Debug, Default)]
pub(crate) struct Latencies {
    /// Those that the trace shows from entry to return. The figures below are of these.
    pub(crate) whole: Group,
    /// Those that were entered, and of which something is missing.
    pub(crate) cut: Group,
    /// The function was also found running, without having been entered.
    pub(crate) has_unnumbered: bool,
    pub(crate) times: Distribution,
    pub(crate) instructions: Distribution,
    pub(crate) typical: FxHashMap<Part, Amount>,
}

impl Latencies {
    pub(crate) fn is_rounded(&self) -> bool {
        self.times.is_rounded() || self.instructions.is_rounded()
    }
}

/// The watcher that measures calls.
pub(crate) struct Stopwatch {
    settings: Settings,
    latencies: Latencies,
    numbering: Numbering,
    sample: Sample,
    /// How many calls are on no stack, and may come back.
    waiting: usize,
    /// Empty ones, which keep their memory.
    spare: Vec<Costs>,
}

pub(crate) struct TimedThread {
    thread: Rc<Thread>,
    frames: Vec<FunctionId>,
    /// For each open call: what it has spent since it came, without the calls still open in it.
    open: Vec<Costs>,
    /// What ran since the last restart, while a waiting call may turn out to have been under it.
    since_restart: Costs,
    clock: RealClock,
    entries: Entries,
}

struct Entry {
    id: CallId,
    thread: Rc<Thread>,
    start: Option<u64>,
}

pub(crate) struct TimedCall {
    /// `None` if it was running already.
    entry: Option<Entry>,
    costs: Costs,
    is_waiting: bool,
    /// When it last left a stack.
    gone_at: Option<u64>,
}

impl Stopwatch {
    pub(crate) fn new(settings: Settings) -> Self {
        let (latencies, numbering, sample, spare) = Default::default();
        Self { settings, latencies, numbering, sample, waiting: 0, spare }
    }

    /// Fails if the temporary file of the calls' numbers does.
    pub(crate) fn finish(self) -> io::Result<Latencies> {
        let mut latencies = Latencies { typical: self.sample.typical(), ..self.latencies };
        let kept = latencies.whole.slowest.iter_mut().chain(&mut latencies.cut.slowest);
        let mut kept: FxHashMap<_, _> = kept.map(|((_, id), call)| (*id, call)).collect();
        self.numbering.for_each(|number, id| {
            kept.get_mut(&id).into_iter().for_each(|call| call.number = number);
        })?;
        Ok(latencies)
    }

    /// Where the thread's present costs go, if they may matter.
    #[inline]
    fn account<'a>(
        &self,
        open: &'a mut [Costs],
        since_restart: &'a mut Costs,
    ) -> Option<&'a mut Costs> {
        open.last_mut().or((self.waiting != 0).then_some(since_restart))
    }

    fn recycle(&mut self, mut costs: Costs) {
        if !costs.is_empty() {
            costs.clear();
            self.spare.push(costs);
        }
    }

    fn stop_waiting(&mut self, call: &mut TimedCall) {
        self.waiting -= usize::from(std::mem::take(&mut call.is_waiting));
    }
}

impl Watcher for Stopwatch {
    type PerThread = TimedThread;

    fn new_thread(&mut self, thread: &Thread) -> TimedThread {
        let (frames, open, since_restart, clock, entries) = Default::default();
        TimedThread { thread: thread.clone().into(), frames, open, since_restart, clock, entries }
    }

    #[inline]
    fn enter(&mut self, thread: &mut TimedThread, callee: Callee, _: &mut Functions) {
        thread.frames.push(callee.function);
    }

    #[inline]
    fn leave(&mut self, thread: &mut TimedThread) {
        thread.frames.pop();
    }

    fn discover(&mut self, thread: &mut TimedThread, callers: &[FunctionId], _: &mut Functions) {
        thread.frames.extend(callers);
    }

    fn restart(&mut self, thread: &mut TimedThread, reason: Option<&str>) {
        thread.since_restart.clear();
        if reason.is_some() {
            thread.clock = RealClock::default();
        }
    }

    #[inline]
    fn spend(&mut self, thread: &mut TimedThread, Spent { instructions, .. }: Spent) {
        if let Some(costs) = self.account(&mut thread.open, &mut thread.since_restart)
            && let Some(&function) = thread.frames.last().filter(|_| instructions != 0)
        {
            costs.add(Part::Function(function), Amount { instructions, time: 0 });
        }
    }

    #[inline]
    fn elapse(&mut self, thread: &mut TimedThread, now: Option<(u64, TimeUnit)>, time: u64) {
        thread.entries.pass_time(now);
        let untraced = thread.clock.advance(now, time);
        if let Some(costs) = self.account(&mut thread.open, &mut thread.since_restart)
            && let Some(&function) = thread.frames.last()
        {
            costs.add(Part::Function(function), Amount { time, instructions: 0 });
            if untraced != 0 {
                costs.add(Part::Untraced, Amount { time: untraced, instructions: 0 });
            }
        }
    }
}

impl CallWatcher for Stopwatch {
    type Call = TimedCall;

    fn begin(&mut self, thread: &mut TimedThread, is_entered: bool) -> TimedCall {
        self.latencies.has_unnumbered |= !is_entered;
        let entry = is_entered.then(|| Entry {
            id: self.numbering.add(&mut thread.entries),
            thread: Rc::clone(&thread.thread),
            start: thread.entries.now(),
        });
        TimedCall { entry, costs: Costs::default(), is_waiting: false, gone_at: None }
    }

    fn come(&mut self, thread: &mut TimedThread, call: &mut TimedCall, _: usize, is_late: bool) {
        self.stop_waiting(call);
        let mut back_at = thread.entries.now();
        if is_late {
            call.costs.add_all(&thread.since_restart);
            back_at = back_at.map(|now| now.saturating_sub(thread.since_restart.total.time));
        }
        if let Some((gone_at, back_at)) = call.gone_at.zip(back_at) {
            let time = back_at.saturating_sub(gone_at);
            call.costs.add(Part::Suspended, Amount { time, instructions: 0 });
        }
        thread.open.push(self.spare.pop().unwrap_or_default());
    }

    fn go(&mut self, thread: &mut TimedThread, call: &mut TimedCall, has_returned: bool) {
        let Some(mut costs) = thread.open.pop() else { return };
        if let Some(outer) = self.account(&mut thread.open, &mut thread.since_restart) {
            outer.add_all(&costs);
        }
        if call.costs.is_empty() {
            std::mem::swap(&mut call.costs, &mut costs);
        } else {
            call.costs.add_all(&costs);
        }
        self.recycle(costs);
        call.gone_at = thread.entries.now();
        call.is_waiting = !has_returned;
        self.waiting += usize::from(call.is_waiting);
    }

    fn end(&mut self, mut call: TimedCall, is_whole: bool) {
        self.stop_waiting(&mut call);
        let TimedCall { entry, costs, .. } = call;
        if let Some(entry) = entry {
            let latencies = &mut self.latencies;
            if is_whole {
                self.sample.offer(entry.id, &costs);
            }
            if self.settings.only.is_some_and(|only| only != entry.id) {
            } else if is_whole {
                latencies.times.add(costs.total.time);
                latencies.instructions.add(costs.total.instructions);
                latencies.whole.add(entry, &costs, self.settings);
            } else {
                latencies.cut.add(entry, &costs, self.settings);
            }
        }
        self.recycle(costs);
    }
}
