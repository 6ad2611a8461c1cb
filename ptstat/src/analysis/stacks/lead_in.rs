//! Following stacks through code that the selection leaves out, so that what is selected starts with
//! its callers.

use super::{Callee, Spent, Stacks, Watcher, forks::Forks};
use crate::analysis::{
    Analysis, CallStacks,
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
};
use libipt_recording::perf::Fork;
use std::mem::{swap, take};

/// The watcher that wants to know nothing.
pub(super) struct Unwatched;

impl Watcher for Unwatched {
    type PerThread = ();

    fn new_thread(&mut self, _: &Thread) {}

    fn enter(&mut self, (): &mut (), _: Callee, _: &mut Functions) {}

    fn leave(&mut self, (): &mut ()) {}

    fn discover(&mut self, (): &mut (), _: &[FunctionId], _: &mut Functions) {}

    fn restart(&mut self, (): &mut (), _: Option<&str>) {}

    fn spend(&mut self, (): &mut (), _: Spent) {}

    fn elapse(&mut self, (): &mut (), _: Option<(u64, TimeUnit)>, _: u64) {}
}

impl<W: Watcher> CallStacks for Stacks<W> {
    fn expect_forks(&mut self, forks: &[Fork]) {
        self.threads.shared.forks = Forks::new(forks);
    }

    fn note_exec(&mut self, thread: usize) {
        let watched = self.threads.stacks.get_mut(thread).and_then(Option::as_mut);
        let stack = self.threads.hidden.get_mut(&thread).or(watched.map(|it| &mut it.0));
        // Where the clock lags, the new program may be running by now.
        if let Some(stack) = stack.filter(|stack| stack.is_in_system_call()) {
            stack.has_new_program = true;
        }
    }

    fn lead_in(&mut self, thread: usize, show: &mut dyn FnMut(&mut dyn Analysis)) {
        self.hide(thread);
        let mut other = self.unwatched.take().unwrap_or_else(|| Box::new(Stacks::new(Unwatched)));
        let stacks = &mut other.threads.stacks;
        stacks.resize_with(stacks.len().max(thread + 1), || None);
        stacks[thread] = self.threads.hidden.remove(&thread).map(|stack| (stack, ()));

        let unsure = self.threads.shared.unsure;
        self.swap_knowledge(&mut other);
        show(&mut *other);
        self.swap_knowledge(&mut other);
        self.threads.shared.unsure = unsure;

        let stack = other.threads.stacks[thread].take();
        self.threads.hidden.extend(stack.map(|(stack, ())| (thread, stack)));
        self.unwatched = Some(other);
    }
}

impl<W: Watcher> Stacks<W> {
    /// Tells the watcher that `thread` leaves its frames, and keeps them.
    fn hide(&mut self, thread: usize) {
        let threads = &mut self.threads;
        let Some(Some((stack, state))) = threads.stacks.get_mut(thread) else { return };
        if threads.hidden.contains_key(&thread) {
            return;
        }
        stack.chain.shown().for_each(|_| threads.watcher.leave(state));
        threads.watcher.restart(state, None);
        threads.shared.unsure += stack.chain.lost.as_ref().map_or(0, |lost| lost.instructions);
        threads.hidden.insert(thread, take(stack));
    }

    /// Exchanges all that is known about the code and about other threads.
    fn swap_knowledge(&mut self, other: &mut Stacks<Unwatched>) {
        swap(&mut self.threads.shared, &mut other.threads.shared);
        swap(&mut self.blocks, &mut other.blocks);
        swap(&mut self.plans, &mut other.plans);
    }
}
