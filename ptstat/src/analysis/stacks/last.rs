//! The stack that each thread has after its last selected step.
//!
//! A thread's stack may change after that step: in a lead-in, or because trace is lost. So it is
//! copied before either, if the thread has taken a step since the last copy.

use super::{
    Callee, Opening, Spent, Stacks, Watcher,
    stack::{Kind, Stack},
};
use crate::analysis::{
    Analysis, CallStacks, Charge, Elapsed, Env,
    functions::{FunctionId, Functions, Place},
    profile::{Thread, TimeUnit},
};
use libipt::{
    event::{Event, EventKind},
    flow::{Block, Transition},
};
use libipt_recording::{CodeSpace, Ending, Reader, Stop, is_kernel_address};

/// Where a frame is in its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Position {
    /// The instruction at this address ran last.
    After(u64),
    /// The one at this address was broken off, by a fault, an interrupt or a signal.
    Before(u64),
    /// In the call that returns to this address.
    Call(u64),
    Unknown,
}

/// What is known about a thread at its end.
#[derive(Default)]
pub(crate) struct LastStack {
    /// The innermost comes first.
    pub(crate) frames: Vec<(FunctionId, Position)>,
    /// How many of them are of a traced kernel, and lie on user code.
    pub(crate) kernel_frames: usize,
    pub(crate) lacks_callers: bool,
    pub(crate) is_unsure: bool,
    pub(crate) ending: Ending,
    pub(crate) space: CodeSpace,
    /// The time of its last [own](Ending) step, and the number of that among those of all threads.
    pub(crate) last_step: (Option<u64>, u64),
    now: Option<u64>,
    /// It has taken such a step since `frames` were copied.
    is_stale: bool,
}

/// The watcher that lets a stack grow as deep as it may really be.
struct Deep;

impl Watcher for Deep {
    type PerThread = ();

    /// A recursion that overflows the usual 8 MiB has a quarter of this.
    const MOST_FRAMES: usize = 1 << 21;

    fn new_thread(&mut self, _: &Thread) {}

    fn enter(&mut self, (): &mut (), _: Callee, _: &mut Functions) {}

    fn leave(&mut self, (): &mut ()) {}

    fn discover(&mut self, (): &mut (), _: &[FunctionId], _: &mut Functions) {}

    fn restart(&mut self, (): &mut (), _: Option<&str>) {}

    fn spend(&mut self, (): &mut (), _: Spent) {}

    fn elapse(&mut self, (): &mut (), _: Option<(u64, TimeUnit)>, _: u64) {}
}

/// The analysis that finds the last stack of each thread.
pub(crate) struct LastStacks {
    stacks: Stacks<Deep>,
    threads: Vec<LastStack>,
    steps: u64,
}

impl LastStack {
    fn copy(&mut self, stack: &Stack) {
        let mut frames = &stack.chain.frames[..];
        // Once a signal handler has returned, the thread is where the signal found it.
        if let ([callers @ .., top], Some(Stop::SystemCall(_))) = (frames, self.ending.user)
            && let (Kind::Restorer, true, Some(at)) = (top.kind, top.interrupts, top.resume)
        {
            frames = callers;
            self.ending.user = Some(Stop::Before(at));
        }
        let mut position = match self.ending.kernel.or(self.ending.user) {
            Some(Stop::Before(ip)) => Position::Before(ip),
            stop => stop.map_or(Position::Unknown, |stop| Position::After(stop.ip())),
        };
        self.frames.clear();
        self.kernel_frames = 0;
        for frame in frames.iter().rev().filter(|frame| frame.kind != Kind::Inner) {
            self.frames.push((frame.shown, position));
            position = match frame.resume {
                Some(ip) if frame.interrupts => Position::Before(ip),
                resume => resume.map_or(Position::Unknown, Position::Call),
            };
            let is_kernel_entry = self.ending.kernel.is_some()
                && self.kernel_frames == 0
                && frame.kind == Kind::Interrupt
                && frame
                    .resume
                    .is_some_and(|ip| !is_kernel_address(ip) || self.ending.pending() == Some(ip));
            if is_kernel_entry {
                self.kernel_frames = self.frames.len();
                if let Some(Stop::SystemCall(ip)) = self.ending.user {
                    position = Position::After(ip);
                }
            }
        }
        self.lacks_callers = stack.chain.lacks_callers;
        self.is_unsure = stack.chain.guess_ends_at.is_some() || stack.chain.lost.is_some();
    }
}

impl LastStacks {
    pub(crate) fn new() -> Self {
        Self { stacks: Stacks::new(Deep), threads: Vec::new(), steps: 0 }
    }

    /// Those of the threads that took a step, each with the thread's index.
    pub(crate) fn finish(mut self) -> impl Iterator<Item = (usize, LastStack)> {
        (0..self.threads.len()).for_each(|thread| self.copy(thread));
        self.threads.into_iter().enumerate().filter(|(_, last)| !last.frames.is_empty())
    }

    #[inline]
    fn thread(&mut self, env: &Env<'_>) -> &mut LastStack {
        if env.thread >= self.threads.len() {
            self.threads.resize_with(env.thread + 1, LastStack::default);
        }
        &mut self.threads[env.thread]
    }

    /// The running thread has taken a step, which `follow` shows to its ending.
    #[inline]
    fn step(&mut self, env: &Env<'_>, follow: impl FnOnce(&mut Ending) -> bool) {
        self.steps += 1;
        let (steps, thread) = (self.steps, self.thread(env));
        if follow(&mut thread.ending) {
            thread.is_stale = true;
            thread.last_step = (thread.now, steps);
            if !thread.space.is_same_version(env.code.space()) {
                thread.space = env.code.space().clone();
            }
        }
    }

    fn copy(&mut self, thread: usize) {
        if let Some(last) = self.threads.get_mut(thread)
            && std::mem::take(&mut last.is_stale)
            && let Some(Some((stack, ()))) = self.stacks.threads.stacks.get(thread)
        {
            last.copy(stack);
        }
    }
}

impl Analysis for LastStacks {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.stacks.block(block, env);
        self.step(env, |ending| ending.block(block));
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.stacks.run(transitions, env);
        self.step(env, |ending| ending.run(transitions, env.decoder));
    }

    fn timed_run(&mut self, transitions: &[Transition], charges: &[Charge], env: &mut Env<'_>) {
        if let Some((now, _)) = charges.last().and_then(|charge| charge.now) {
            self.thread(env).now = Some(now);
        }
        self.run(transitions, env);
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        Some(self)
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        self.stacks.event(event, env);
        self.step(env, |ending| ending.event(event, env.code.space()));
        // The time of a system call comes with the event after it.
        let thread = self.thread(env);
        if event.kind() == EventKind::Disabled && thread.ending.kernel.is_none() {
            thread.last_step.0 = thread.now;
        }
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        self.thread(env).now = elapsed.now.map(|(now, _)| now);
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.copy(env.thread);
        self.thread(env).ending.lose();
        self.stacks.gap(reason, env);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.stacks.settle(env);
    }
}

impl CallStacks for LastStacks {
    fn prepare(&mut self, reader: &Reader) {
        self.stacks.prepare(reader);
    }

    fn note_exec(&mut self, thread: usize) {
        self.stacks.note_exec(thread);
    }

    fn lead_in(&mut self, thread: usize, show: &mut dyn FnMut(&mut dyn Analysis)) {
        self.copy(thread);
        self.stacks.lead_in(thread, show);
    }

    fn open_stretch(&mut self, at: Place, opening: Opening, env: &mut Env<'_>) {
        self.stacks.open_stretch(at, opening, env);
    }

    fn close_stretch(&mut self, thread: usize, has_returned: bool) {
        self.copy(thread);
        self.stacks.close_stretch(thread, has_returned);
    }
}
