//! Adding up what runs inside one function, from its entry until it returns to its caller.

use super::{Callee, Finished, Spent, Stacks, Watcher};
use crate::analysis::{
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

/// The watcher that adds up the work inside the [wanted](Functions::want) function.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    inside: Work,
    /// The earliest and the latest time at which a thread was inside.
    span: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub(crate) struct ScopeThread {
    depth: usize,
    /// The depth of the function's outermost frame. A tail call keeps it.
    entered_at: Option<usize>,
    /// The work outside since the last restart, which was inside after all if the function turns
    /// out to be a caller.
    outside: Work,
    now: Option<u64>,
}

impl Scope {
    #[inline]
    fn account<'a>(&'a mut self, state: &'a mut ScopeThread) -> &'a mut Work {
        if state.entered_at.is_some() { &mut self.inside } else { &mut state.outside }
    }

    fn cover(&mut self, from: u64, to: u64) {
        let (first, last) = self.span.unwrap_or((from, to));
        self.span = Some((first.min(from), last.max(to)));
    }
}

impl Watcher for Scope {
    type PerThread = ScopeThread;

    fn new_thread(&mut self, _: &Thread) -> ScopeThread {
        ScopeThread::default()
    }

    fn enter(&mut self, state: &mut ScopeThread, callee: Callee, functions: &mut Functions) {
        state.depth += 1;
        self.replace(state, callee, functions);
    }

    fn leave(&mut self, state: &mut ScopeThread) {
        state.entered_at.take_if(|depth| *depth == state.depth);
        state.depth -= 1;
    }

    fn replace(&mut self, state: &mut ScopeThread, callee: Callee, functions: &mut Functions) {
        if functions.is_wanted(callee.function) {
            state.entered_at.get_or_insert(state.depth);
            self.inside.calls += u64::from(callee.is_call);
        }
    }

    fn discover(
        &mut self,
        state: &mut ScopeThread,
        callers: &[FunctionId],
        functions: &mut Functions,
    ) {
        for &function in callers {
            self.enter(state, Callee { function, is_call: false }, functions);
        }
        if state.entered_at.is_some() {
            let work = std::mem::take(&mut state.outside);
            state.now.inspect(|&now| self.cover(now.saturating_sub(work.real_time), now));
            self.inside.add(work);
        }
    }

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
        let Some((now, _)) = now else { return };
        let passed = state.now.replace(now).map_or(0, |before| now.saturating_sub(before));
        let real_time = passed.max(time);
        self.account(state).add(Work { process_time: time, real_time, ..Work::default() });
        if state.entered_at.is_some() {
            self.cover(now.saturating_sub(real_time), now);
        }
    }
}

impl Stacks<Scope> {
    /// Also returns the instructions, inside or not, whose callers are unsure.
    pub(crate) fn into_work(self) -> (Work, u64) {
        let Finished { watcher: Scope { inside, span }, unsure, .. } = self.finish();
        // Threads that are inside at the same time share their real time.
        let span = span.map_or(0, |(first, last)| last - first);
        (Work { real_time: inside.real_time.min(span), ..inside }, unsure)
    }
}
