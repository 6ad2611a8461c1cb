//! Which calls of the wanted function are open. This is the one definition of such a call.
//!
//! A call lasts from the function's entry until its frame goes, so a tail call is part of it. In a
//! recursion each entry is a call, and they nest. A call whose stack is suspended is *parked*, and is
//! known again by the serial of its frame.

use super::{Break, Callee, Serial, Spent, Watcher, frames::MOST_FRAMES};
use crate::analysis::{
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
    requests::Purpose,
};
use std::collections::BTreeMap;

/// With more parked frames, the half that has waited the longest is given up.
const MOST_PARKED: usize = 1 << 14;

/// A watcher that is also told of the calls of the wanted function. On each thread,
/// [`come`](Self::come) and [`go`](Self::go) nest.
pub(crate) trait CallWatcher: Watcher {
    /// What it keeps for each call.
    type Call;

    /// The function has a new frame. Unless that `is_entered`, it was already running.
    fn begin(&mut self, state: &mut Self::PerThread, is_entered: bool) -> Self::Call;

    /// The frame of `call` is the innermost one now, on top of `depth` others. If it `is_discovered`,
    /// it has been under all that ran since the last restart.
    fn come(
        &mut self,
        state: &mut Self::PerThread,
        call: &mut Self::Call,
        depth: usize,
        is_discovered: bool,
    );

    /// Its frame leaves the stack. Unless it `has_returned`, it may come again, on any thread.
    fn go(&mut self, state: &mut Self::PerThread, call: &mut Self::Call, has_returned: bool);

    /// It will not come again. It `is_whole` if the trace has shown all from its entry to its return.
    fn end(&mut self, _call: Self::Call, _is_whole: bool) {}
}

struct Tracked<C> {
    call: C,
    /// The number of frames under its own.
    depth: usize,
    is_entered: bool,
    /// Some of it was not seen.
    has_hole: bool,
}

/// The calls that share a frame which is on no stack. There are several after tail calls.
struct Parked<C> {
    calls: Vec<Tracked<C>>,
    /// [`Tracker::parkings`] and [`Tracker::gaps`] when it was parked.
    since: u64,
    gaps: u64,
}

/// The watcher that finds the calls, and passes all on to another.
pub(crate) struct Tracker<W: CallWatcher> {
    watcher: W,
    /// By process, since a forked child has the serials of its parent.
    parked: BTreeMap<(Option<u32>, Serial), Parked<W::Call>>,
    parkings: u64,
    gaps: u64,
}

pub(crate) struct TrackedThread<W: CallWatcher> {
    state: W::PerThread,
    pid: Option<u32>,
    depth: usize,
    /// The outermost comes first.
    open: Vec<Tracked<W::Call>>,
    /// Those of a stack whose frames are about to be entered again; the outermost comes last.
    returning: Vec<Tracked<W::Call>>,
}

impl<W: CallWatcher> Tracker<W> {
    pub(crate) fn new(watcher: W) -> Self {
        Self { watcher, parked: BTreeMap::new(), parkings: 0, gaps: 0 }
    }

    /// Ends the calls that never came back.
    pub(crate) fn finish(mut self) -> W {
        self.give_up_parked(u64::MAX);
        self.watcher
    }

    fn give_up(&mut self, calls: Vec<Tracked<W::Call>>) {
        calls.into_iter().for_each(|it| self.watcher.end(it.call, false));
    }

    fn give_up_parked(&mut self, until: u64) {
        for (key, parked) in std::mem::take(&mut self.parked) {
            if parked.since <= until {
                self.give_up(parked.calls);
            } else {
                self.parked.insert(key, parked);
            }
        }
    }

    /// `callee` has the innermost frame now.
    #[inline]
    fn note(
        &mut self,
        thread: &mut TrackedThread<W>,
        callee: Callee,
        is_discovered: bool,
        functions: &Functions,
    ) {
        let is_wanted = functions.requests.is_wanted(Purpose::Selection, callee.function);
        if is_wanted || !thread.returning.is_empty() {
            self.open(thread, is_wanted.then_some(callee), is_discovered);
        }
    }

    #[inline(never)]
    fn open(&mut self, thread: &mut TrackedThread<W>, wanted: Option<Callee>, is_discovered: bool) {
        let depth = thread.depth - 1;
        while let Some(mut it) = thread.returning.pop_if(|it| it.depth == depth) {
            self.watcher.come(&mut thread.state, &mut it.call, depth, is_discovered);
            thread.open.push(it);
        }
        let shares_frame = thread.open.last().is_some_and(|it| it.depth == depth);
        let Some(Callee { is_call, .. }) = wanted.filter(|it| it.is_call || !shares_frame) else {
            return;
        };
        // An endless round of tail calls would open calls without end.
        if shares_frame
            && thread.open.len() >= MOST_FRAMES
            && let Some(mut last) = thread.open.pop()
        {
            self.watcher.go(&mut thread.state, &mut last.call, false);
            self.watcher.end(last.call, false);
        }
        let mut call = self.watcher.begin(&mut thread.state, is_call);
        self.watcher.come(&mut thread.state, &mut call, depth, is_discovered);
        thread.open.push(Tracked { call, depth, is_entered: is_call, has_hole: false });
    }

    #[inline(never)]
    fn close(&mut self, thread: &mut TrackedThread<W>) {
        while let Some(mut it) = thread.open.pop_if(|it| it.depth == thread.depth) {
            self.watcher.go(&mut thread.state, &mut it.call, true);
            self.watcher.end(it.call, it.is_entered && !it.has_hole);
        }
    }

    fn park(&mut self, key: (Option<u32>, Serial), call: Tracked<W::Call>) {
        if self.parked.len() >= MOST_PARKED && !self.parked.contains_key(&key) {
            let mut ages = Vec::from_iter(self.parked.values().map(|it| it.since));
            self.give_up_parked(*ages.select_nth_unstable(MOST_PARKED / 2).1);
        }
        self.parkings += 1;
        let empty = Parked { calls: Vec::new(), since: self.parkings, gaps: self.gaps };
        self.parked.entry(key).or_insert(empty).calls.push(call);
    }
}

impl<W: CallWatcher> Watcher for Tracker<W> {
    type PerThread = TrackedThread<W>;

    fn new_thread(&mut self, thread: &Thread) -> TrackedThread<W> {
        let state = self.watcher.new_thread(thread);
        TrackedThread { state, pid: thread.pid, depth: 0, open: Vec::new(), returning: Vec::new() }
    }

    #[inline]
    fn enter(&mut self, thread: &mut TrackedThread<W>, callee: Callee, functions: &mut Functions) {
        self.watcher.enter(&mut thread.state, callee, functions);
        thread.depth += 1;
        self.note(thread, callee, false, functions);
    }

    #[inline]
    fn leave(&mut self, thread: &mut TrackedThread<W>) {
        self.watcher.leave(&mut thread.state);
        thread.depth -= 1;
        if thread.open.last().is_some_and(|it| it.depth == thread.depth) {
            self.close(thread);
        }
    }

    #[inline]
    fn replace(&mut self, thread: &mut Self::PerThread, callee: Callee, functions: &mut Functions) {
        self.watcher.replace(&mut thread.state, callee, functions);
        self.note(thread, callee, false, functions);
    }

    fn discover(
        &mut self,
        thread: &mut TrackedThread<W>,
        callers: &[FunctionId],
        functions: &mut Functions,
    ) {
        self.watcher.discover(&mut thread.state, callers, functions);
        for &function in callers {
            thread.depth += 1;
            self.note(thread, Callee { function, is_call: false }, true, functions);
        }
    }

    fn set_aside(
        &mut self,
        thread: &mut TrackedThread<W>,
        frames: impl Iterator<Item = Serial>,
        why: Break,
    ) {
        if thread.open.is_empty() {
            return;
        }
        let serials = Vec::from_iter(frames);
        while let Some(mut it) = thread.open.pop() {
            self.watcher.go(&mut thread.state, &mut it.call, false);
            it.has_hole |= why == Break::Unseen;
            match serials.get(it.depth).filter(|_| it.is_entered) {
                Some(&serial) => self.park((thread.pid, serial), it),
                None => self.watcher.end(it.call, false),
            }
        }
    }

    fn take_up(
        &mut self,
        thread: &mut TrackedThread<W>,
        frames: impl Iterator<Item = Serial>,
        has_twins: bool,
    ) {
        if self.parked.is_empty() {
            return;
        }
        for (depth, serial) in frames.enumerate() {
            let Some(Parked { calls, gaps, .. }) = self.parked.remove(&(thread.pid, serial)) else {
                continue;
            };
            if has_twins {
                self.give_up(calls);
                continue;
            }
            // It may have run during a gap of any thread.
            let has_hole = |it: &Tracked<_>| it.has_hole || gaps != self.gaps;
            let moved = |it| Tracked { depth, has_hole: has_hole(&it), ..it };
            thread.returning.extend(calls.into_iter().rev().map(moved));
        }
        thread.returning.reverse();
    }

    fn restart(&mut self, thread: &mut TrackedThread<W>, reason: Option<&str>) {
        self.gaps += u64::from(reason.is_some());
        self.watcher.restart(&mut thread.state, reason);
    }

    #[inline]
    fn spend(&mut self, thread: &mut TrackedThread<W>, spent: Spent) {
        self.watcher.spend(&mut thread.state, spent);
    }

    #[inline]
    fn elapse(&mut self, thread: &mut TrackedThread<W>, now: Option<(u64, TimeUnit)>, time: u64) {
        self.watcher.elapse(&mut thread.state, now, time);
    }

    fn interrupt(&mut self, thread: &mut TrackedThread<W>) {
        self.watcher.interrupt(&mut thread.state);
    }

    fn has_failed(&self) -> bool {
        self.watcher.has_failed()
    }
}
