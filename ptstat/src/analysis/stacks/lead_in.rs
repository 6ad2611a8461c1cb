//! Following stacks through code that the selection leaves out, so that what is selected starts with
//! its callers.

use super::{Break, Callee, Spent, Stacks, Watcher, forks::Forks};
use crate::analysis::{
    Analysis, CallStacks,
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
};
#[cfg(feature = "cli")]
use crate::analysis::{Env, functions::Place};
use libipt_recording::Reader;
use std::mem::{swap, take};

/// How the stack looks where a stretch that `--function` selects begins.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    /// The function's frame lies on so many others.
    At(usize),
    /// The function is among callers that only a later return reveals.
    Orphan,
    /// That return has come, and the function's frame lies on so many others.
    Discovered(usize),
}

/// The watcher that wants to know next to nothing.
#[derive(Default)]
pub(super) struct Unwatched {
    /// The last frame that was entered is a new call.
    was_call: bool,
}

impl Watcher for Unwatched {
    type PerThread = ();

    fn new_thread(&mut self, _: &Thread) {}

    fn enter(&mut self, (): &mut (), callee: Callee, _: &mut Functions) {
        self.was_call = callee.is_call;
    }

    fn leave(&mut self, (): &mut ()) {}

    fn discover(&mut self, (): &mut (), _: &[FunctionId], _: &mut Functions) {}

    fn restart(&mut self, (): &mut (), _: Option<&str>) {}

    fn spend(&mut self, (): &mut (), _: Spent) {}

    fn elapse(&mut self, (): &mut (), _: Option<(u64, TimeUnit)>, _: u64) {}
}

impl<W: Watcher> CallStacks for Stacks<W> {
    fn prepare(&mut self, reader: &Reader) {
        self.threads.shared.forks = Forks::new(reader.forks());
        if reader.decoder().threads() > 1 {
            self.threads.watcher.allow_second_thread();
        }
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
        self.follow_unwatched(thread, |stacks| show(stacks));
    }

    #[cfg(feature = "cli")]
    fn open_stretch(&mut self, at: Place, opening: Opening, env: &mut Env<'_>) {
        // The watcher must not see the way here, which leads through the callers.
        let is_call = self.follow_unwatched(env.thread, |stacks| {
            stacks.threads.watcher.was_call = false;
            let mut frames = stacks.threads.frames(env);
            frames.arrive(at);
            frames.stack.exit = super::Exit::Direct;
            frames.watcher.was_call
        });
        let mut stack = self.threads.hidden.remove(&env.thread).unwrap_or_default();
        stack.chain.lost.iter_mut().for_each(|lost| lost.instructions = 0);
        let count = stack.chain.shown().count();
        if let Opening::At(depth) | Opening::Discovered(depth) = opening {
            stack.unshown = depth.min(count.saturating_sub(1));
        }
        let frames = self.threads.watched_frames(env);
        let (watcher, state, functions) =
            (frames.watcher, frames.state, &mut frames.code.functions);
        *frames.stack = stack;
        let shown = (1..).zip(frames.stack.chain.shown()).skip(frames.stack.unshown);
        if let Opening::Discovered(_) = opening {
            return watcher.discover(state, &Vec::from_iter(shown.map(|it| it.1)), functions);
        } else if opening == Opening::Orphan {
            watcher.restart(state, None);
        }
        for (depth, function) in shown {
            watcher.enter(
                state,
                Callee { function, is_call: is_call && depth == count },
                functions,
            );
        }
    }

    #[cfg(feature = "cli")]
    fn close_stretch(&mut self, thread: usize, has_returned: bool) {
        self.hide(thread, (!has_returned).then_some(Break::Unseen));
    }
}

impl<W: Watcher> Stacks<W> {
    /// Lends `follow` stacks that have the one of `thread`, and tell the watcher nothing.
    fn follow_unwatched<T>(
        &mut self,
        thread: usize,
        follow: impl FnOnce(&mut Stacks<Unwatched>) -> T,
    ) -> T {
        self.hide(thread, Some(Break::Unseen));
        let new = || Box::new(Stacks::new(Unwatched::default()));
        let mut other = self.unwatched.take().unwrap_or_else(new);
        let stacks = &mut other.threads.stacks;
        stacks.resize_with(stacks.len().max(thread + 1), || None);
        stacks[thread] = self.threads.hidden.remove(&thread).map(|stack| (stack, ()));

        let unsure = self.threads.shared.unsure;
        self.swap_knowledge(&mut other);
        let result = follow(&mut other);
        self.swap_knowledge(&mut other);
        self.threads.shared.unsure = unsure;

        let stack = other.threads.stacks[thread].take();
        self.threads.hidden.extend(stack.map(|(stack, ())| (thread, stack)));
        self.unwatched = Some(other);
        result
    }

    /// Tells the watcher that `thread` leaves its frames, and keeps them. There is a reason `why` if
    /// they have not returned.
    fn hide(&mut self, thread: usize, why: Option<Break>) {
        let threads = &mut self.threads;
        let Some(Some((stack, state))) = threads.stacks.get_mut(thread) else { return };
        if threads.hidden.contains_key(&thread) {
            return;
        }
        stack.leave_all(&mut threads.watcher, state, why);
        stack.unshown = 0;
        if why.is_some() {
            threads.watcher.restart(state, None);
        }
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
