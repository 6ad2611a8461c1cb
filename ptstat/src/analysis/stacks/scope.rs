//! Adding up what runs inside one function, from its entry until it returns to its caller.

use super::{CallWatcher, Callee, Finished, Spent, Stacks, Tracker, Watcher};
use crate::analysis::{
    clock::RealClock,
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
};

/// What ran, and for how long.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub(crate) instructions: u64,
    pub(crate) float_instructions: u64,
    pub(crate) float_operations: u64,
    pub(crate) calls: u64,
    /// While traced.
    pub(crate) process_time: u64,
    /// Traced or not, added up over the threads.
    pub(crate) real_time: u64,
}

impl Work {
    fn add(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.float_instructions += other.float_instructions;
        self.float_operations += other.float_operations;
        self.calls += other.calls;
        self.process_time = self.process_time.saturating_add(other.process_time);
        self.real_time = self.real_time.saturating_add(other.real_time);
    }
}

/// The watcher that adds up the work inside the [wanted](crate::analysis::requests::Requests::want) function.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    inside: Work,
    /// The earliest and the latest time at which a thread was inside.
    span: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub(crate) struct ScopeThread {
    open_calls: usize,
    /// The work outside since the last restart, which was inside after all if the function turns
    /// out to be a caller.
    outside: Work,
    clock: RealClock,
}

impl Scope {
    #[inline]
    fn account<'a>(&'a mut self, state: &'a mut ScopeThread) -> &'a mut Work {
        if state.open_calls != 0 { &mut self.inside } else { &mut state.outside }
    }

    /// A thread has been inside for the last `real_time`.
    fn cover(&mut self, state: &ScopeThread, real_time: u64) {
        let Some(to) = state.clock.now() else { return };
        let from = to.saturating_sub(real_time);
        let (first, last) = self.span.unwrap_or((from, to));
        self.span = Some((first.min(from), last.max(to)));
    }
}

impl Watcher for Scope {
    type PerThread = ScopeThread;

    fn new_thread(&mut self, _: &Thread) -> ScopeThread {
        ScopeThread::default()
    }

    fn enter(&mut self, _: &mut ScopeThread, _: Callee, _: &mut Functions) {}

    fn leave(&mut self, _: &mut ScopeThread) {}

    fn discover(&mut self, _: &mut ScopeThread, _: &[FunctionId], _: &mut Functions) {}

    fn restart(&mut self, state: &mut ScopeThread, _: Option<&str>) {
        *state = ScopeThread::default();
    }

    #[inline]
    fn spend(&mut self, state: &mut ScopeThread, spent: Spent) {
        let work = self.account(state);
        work.instructions += spent.instructions;
        work.float_instructions += spent.float_instructions;
        work.float_operations += spent.float_operations;
    }

    fn elapse(&mut self, state: &mut ScopeThread, now: Option<(u64, TimeUnit)>, time: u64) {
        let real_time = time.saturating_add(state.clock.advance(now, time));
        self.account(state).add(Work { process_time: time, real_time, ..Work::default() });
        if state.open_calls != 0 {
            self.cover(state, real_time);
        }
    }
}

impl CallWatcher for Scope {
    type Call = ();

    fn begin(&mut self, _: &mut ScopeThread, is_entered: bool) {
        self.inside.calls += u64::from(is_entered);
    }

    fn come(&mut self, state: &mut ScopeThread, (): &mut (), _: usize, is_discovered: bool) {
        state.open_calls += 1;
        if is_discovered {
            let work = std::mem::take(&mut state.outside);
            self.cover(state, work.real_time);
            self.inside.add(work);
        }
    }

    fn go(&mut self, state: &mut ScopeThread, (): &mut (), _: bool) {
        state.open_calls -= 1;
    }
}

impl Stacks<Tracker<Scope>> {
    /// Also returns the instructions, inside or not, whose callers are unsure.
    pub(crate) fn into_work(self) -> (Work, u64) {
        let Finished { watcher, unsure, .. } = self.finish();
        let Scope { inside, span } = watcher.finish();
        // Threads that are inside at the same time share their real time.
        let span = span.map_or(0, |(first, last)| last - first);
        (Work { real_time: inside.real_time.min(span), ..inside }, unsure)
    }
}
