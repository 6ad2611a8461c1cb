//! Following the call stack of each thread.
//!
//! Code is cut into [fragments](fragment), once for each block. The [rules] say what the step from
//! one fragment to the next does to a thread's [stack], and a [`Watcher`] is told the result. They
//! leave jumps to handlers to [landing], and coroutines to [switch]. A run is [replayed](replay)
//! from a [plan] for each transition, which is faster and has the same result. [Forks](forks) and the
//! [lead-in](lead_in) give a thread callers that its selected code does not show.

mod backlog;
mod builder;
mod call_sites;
mod clue;
mod forest;
mod forks;
mod fragment;
mod frames;
#[cfg(feature = "cli")]
mod inlining;
mod landing;
#[cfg(feature = "cli")]
mod last;
mod lead_in;
mod plan;
mod replay;
mod role;
mod rules;
#[cfg(feature = "cli")]
mod scope;
mod stack;
mod suspended;
mod switch;
mod timeline;
#[cfg(feature = "cli")]
mod tracker;
mod tree;
mod trees;

pub(crate) use fragment::Spent;
pub(crate) use role::Role;
#[cfg(feature = "cli")]
pub(crate) use scope::{Scope, Work};
pub(crate) use stack::Serial;
pub(crate) use timeline::{Closed, TimelineFeed};
pub(crate) use trees::{BuiltTrees, Trees};
#[cfg(feature = "cli")]
pub(crate) use {
    inlining::Inlining,
    last::{LastStack, LastStacks, Position},
    lead_in::Opening,
    timeline::InlinedCall,
    tracker::{CallWatcher, Tracker},
};

use crate::analysis::{
    Analysis, CallStacks, Charge, Elapsed, Env,
    code::Op,
    functions::{FunctionId, Functions, Place},
    profile::{Thread, TimeUnit},
};
use clue::Text;
use fragment::{BlockFragments, Exit, Fragment};
use frames::{Frames, Shared};
use lead_in::Unwatched;
use libipt::{
    event::{Event, EventKind},
    flow::{Block, Transition},
};
use plan::Plans;
use rustc_hash::FxHashMap;
use stack::Stack;
use suspended::Process;

/// Is told how the stack of each thread changes, and what runs on it.
pub(crate) trait Watcher {
    /// What it keeps for each thread.
    type PerThread;

    /// A deeper stack starts afresh. Its callers are found again as it returns to them.
    const MOST_FRAMES: usize = frames::MOST_FRAMES;

    /// The user allows more than one thread to work.
    fn allow_second_thread(&mut self) {}

    fn new_thread(&mut self, thread: &Thread) -> Self::PerThread;

    fn enter(&mut self, state: &mut Self::PerThread, callee: Callee, functions: &mut Functions);

    fn leave(&mut self, state: &mut Self::PerThread);

    /// Another function takes over the innermost frame, as in a tail call.
    fn replace(&mut self, state: &mut Self::PerThread, callee: Callee, functions: &mut Functions) {
        self.leave(state);
        self.enter(state, callee, functions);
    }

    /// The stack is empty, and a return shows that `callers` have been under all that ran since the
    /// last restart. They are the frames now, the outermost first.
    fn discover(
        &mut self,
        state: &mut Self::PerThread,
        callers: &[FunctionId],
        functions: &mut Functions,
    );

    /// All `frames`, the outermost first, are about to be left although they have not returned.
    fn set_aside(
        &mut self,
        _state: &mut Self::PerThread,
        _frames: impl Iterator<Item = Serial>,
        _why: Break,
    ) {
    }

    /// The stack is empty, and `frames` that were set aside are about to be entered or discovered. If
    /// they `has_twins`, they may as well be those of another stack that looks the same.
    fn take_up(
        &mut self,
        _state: &mut Self::PerThread,
        _frames: impl Iterator<Item = Serial>,
        _has_twins: bool,
    ) {
    }

    /// The innermost frame is interrupted before its next instruction.
    fn interrupt(&mut self, _state: &mut Self::PerThread) {}

    /// The innermost frame has put `value` into the trace.
    fn ptwrite(&mut self, _state: &mut Self::PerThread, _value: u64) {}

    /// The stack is empty, and what runs next has nothing to do with what ran before. After a gap
    /// there is a `reason`.
    fn restart(&mut self, state: &mut Self::PerThread, reason: Option<&str>);

    /// Instructions have run in the innermost frame. They may be told after the time that they took.
    fn spend(&mut self, state: &mut Self::PerThread, spent: Spent);

    /// The clock has moved on to `now`, and the innermost frame is charged `time`.
    fn elapse(&mut self, state: &mut Self::PerThread, now: Option<(u64, TimeUnit)>, time: u64);

    fn has_failed(&self) -> bool {
        false
    }
}

/// Why frames are set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Break {
    /// The thread goes on in another stack, and this one waits.
    Switch,
    /// What they do next is not seen: there is a gap, a pause, or the end of what is selected.
    Unseen,
}

/// The function of a new frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Callee {
    pub(crate) function: FunctionId,
    /// It starts at its beginning. Otherwise it was already running.
    pub(crate) is_call: bool,
}

/// The analysis that follows call stacks.
pub(crate) struct Stacks<W: Watcher> {
    threads: Threads<W>,
    blocks: BlockFragments,
    /// Boxed, as they change hands at each turn of a lead-in.
    plans: Box<Plans>,
    /// Follows the lead-in, if there is one.
    unwatched: Option<Box<Stacks<Unwatched>>>,
}

struct Threads<W: Watcher> {
    watcher: W,
    stacks: Vec<Option<(Stack, W::PerThread)>>,
    /// The stacks of the threads that are in a lead-in. The watcher has not been told of them.
    hidden: FxHashMap<usize, Stack>,
    shared: Shared,
}

/// What is left when all stacks have been followed.
pub(crate) struct Finished<W: Watcher> {
    pub(crate) watcher: W,
    /// The watcher's state for each thread, with the thread's index.
    pub(crate) states: Vec<(usize, W::PerThread)>,
    /// The instructions that ran on a stack that is a guess, or that has lost its callers.
    pub(crate) unsure: u64,
}

impl<W: Watcher> Threads<W> {
    /// The frames of the running thread.
    #[inline]
    fn frames<'a>(&'a mut self, env: &'a mut Env<'_>) -> Frames<'a, W> {
        let hidden = if self.hidden.is_empty() { None } else { self.hidden.remove(&env.thread) };
        let mut frames = self.watched_frames(env);
        if let Some(mut stack) = hidden {
            stack.chain.lost.iter_mut().for_each(|lost| lost.instructions = 0);
            let mut chain = std::mem::take(&mut stack.chain);
            *frames.stack = stack;
            frames.take_up(&mut chain);
            frames.install(chain);
        }
        frames
    }

    /// Those of them that the watcher knows: none, until code after a lead-in runs.
    #[inline]
    fn watched_frames<'a>(&'a mut self, env: &'a mut Env<'_>) -> Frames<'a, W> {
        if env.thread >= self.stacks.len() {
            self.stacks.resize_with(env.thread + 1, || None);
        }
        let thread = &env.threads[env.thread];
        let (stack, state) = self.stacks[env.thread]
            .get_or_insert_with(|| (Stack::default(), self.watcher.new_thread(thread)));
        Frames {
            stack,
            state,
            watcher: &mut self.watcher,
            shared: &mut self.shared,
            code: env.code,
            thread: env.thread,
            tid: thread.tid,
            process: Process(thread.pid),
        }
    }
}

impl<W: Watcher> Stacks<W> {
    pub(crate) fn new(watcher: W) -> Self {
        let threads = Threads {
            watcher,
            stacks: Vec::new(),
            hidden: FxHashMap::default(),
            shared: Shared::default(),
        };
        Self { threads, blocks: BlockFragments::default(), plans: Box::default(), unwatched: None }
    }

    /// Follows one instruction, for those who need the stack in the middle of a block.
    pub(crate) fn op(&mut self, op: &Op, env: &mut Env<'_>) {
        let text = Text::at(env.code.space(), op.place.ip);
        let fragment = Fragment::of(op, &text, env.code, &mut self.threads.shared.call_sites);
        self.threads.frames(env).follow(&fragment);
    }

    /// The watcher, and its state for the running thread.
    pub(crate) fn current<'a>(
        &'a mut self,
        env: &'a mut Env<'_>,
    ) -> (&'a mut W, &'a mut W::PerThread) {
        let frames = self.threads.frames(env);
        (frames.watcher, frames.state)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn watcher_mut(&mut self) -> &mut W {
        &mut self.threads.watcher
    }

    /// Leaves every function.
    pub(crate) fn finish(self) -> Finished<W> {
        let Threads { mut watcher, stacks, shared, .. } = self.threads;
        let mut unsure = shared.unsure;
        let close = |(index, thread): (usize, Option<(Stack, W::PerThread)>)| {
            let (mut stack, mut state) = thread?;
            stack.complete_return(&mut watcher, &mut state);
            stack.leave_all(&mut watcher, &mut state, Some(Break::Unseen));
            watcher.restart(&mut state, None);
            unsure += stack.chain.lost.map_or(0, |lost| lost.instructions);
            Some((index, state))
        };
        let states = stacks.into_iter().enumerate().filter_map(close).collect();
        Finished { watcher, states, unsure }
    }

    /// The flow is broken off before the instruction at `ip`.
    fn interrupt(&mut self, ip: u64, env: &mut Env<'_>) {
        let place = Place { is_pending: true, ..env.code.place(ip) };
        let is_unmapped = !place.has_symbol && env.code.space().locate(ip).is_none();
        let mut frames = self.threads.frames(env);
        if is_unmapped {
            frames.arrive_nowhere(place);
        } else {
            frames.arrive(place);
        }
        frames.watcher.interrupt(frames.state);
        let is_abort = std::mem::take(&mut frames.stack.is_aborting);
        frames.stack.exit = if is_abort { Exit::Abort } else { Exit::Interrupt };
        frames.stack.after = ip;
    }
}

impl<W: Watcher> Analysis for Stacks<W> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        let sites = &mut self.threads.shared.call_sites;
        let fragments = self.blocks.get(block, env.code, env.decoder, sites);
        let mut frames = self.threads.frames(env);
        fragments.iter().for_each(|fragment| frames.follow(fragment));
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.timed_run(transitions, &[], env);
    }

    fn timed_run(&mut self, transitions: &[Transition], charges: &[Charge], env: &mut Env<'_>) {
        if !transitions.is_empty() {
            let decoder = env.decoder;
            let mut frames = self.threads.frames(env);
            frames.replay(transitions, charges, &mut self.plans, &mut self.blocks, decoder);
        }
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        if let (Some(tid), Some(now)) = (env.threads[env.thread].tid, event.time()) {
            self.threads.shared.forks.pass_time(tid, now);
        }
        match event.kind() {
            EventKind::AsyncBranch { from } => self.interrupt(from, env),
            EventKind::AsyncDisabled { at } => {
                self.interrupt(at, env);
                self.threads.frames(env).stack.was_untraced = true;
            }
            EventKind::Disabled => {
                let mut frames = self.threads.frames(env);
                frames.stack.was_untraced = true;
                if frames.stack.exit == Exit::FarCall {
                    frames.note_system_call();
                }
            }
            EventKind::PtWrite { payload, .. } => {
                let frames = self.threads.frames(env);
                frames.watcher.ptwrite(frames.state, payload);
            }
            EventKind::Transaction { aborted: true, .. } => {
                self.threads.frames(env).stack.is_aborting = true;
            }
            EventKind::Transaction { speculative: true, .. } => {
                self.threads.frames(env).stack.begin_transaction();
            }
            _ => {}
        }
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        let frames = self.threads.watched_frames(env);
        if frames.stack.has_returned_to_untraced() && elapsed.time == 0 {
            frames.stack.back_at = elapsed.now;
        } else {
            frames.watcher.elapse(frames.state, elapsed.now, elapsed.time);
        }
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.threads.hidden.remove(&env.thread);
        self.threads.frames(env).restart(Some(reason));
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        Some(self)
    }

    fn settle(&mut self, _: &mut Env<'_>) {
        self.plans.clear();
    }

    fn has_failed(&self) -> bool {
        self.threads.watcher.has_failed()
    }
}
