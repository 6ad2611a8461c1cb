//! Following the call stack of each thread.
//!
//! Code is cut into [fragments](fragment), once for each block and transition. The [rules] say
//! what the step from one fragment to the next does to a thread's [frames], and a [`Watcher`] is
//! told the result.

mod fragment;
mod frames;
mod role;
mod rules;
mod scope;
mod timeline;
mod tree;
mod trees;

pub(crate) use fragment::Fragment;
pub(crate) use role::Role;
pub(crate) use scope::{Scope, Work};
pub(crate) use timeline::TimelineFeed;
pub(crate) use trees::{BuiltTrees, Trees};

use crate::analysis::{
    Analysis, Elapsed, Env,
    code::{Code, Op},
    functions::{FunctionId, Functions, Place},
    lists::Lists,
    profile::Thread,
};
use fragment::Exit;
use frames::{CallSites, Frames, Stack};
use libipt::{
    event::{Event, EventKind},
    flow::{Block, Decoder, Transition},
};

/// How many transitions have their fragments loaded at a time.
const PRELOADED: usize = 64;

/// Is told how the stack of each thread changes, and what runs on it.
pub(crate) trait Watcher {
    /// What it keeps for each thread.
    type PerThread;

    fn new_thread(&mut self, thread: &Thread) -> Self::PerThread;

    fn enter(&mut self, state: &mut Self::PerThread, callee: Callee, functions: &mut Functions);

    fn leave(&mut self, state: &mut Self::PerThread);

    /// Another function takes over the innermost frame, as in a tail call.
    fn replace(&mut self, state: &mut Self::PerThread, callee: Callee, functions: &mut Functions) {
        self.leave(state);
        self.enter(state, callee, functions);
    }

    /// The stack is empty, and a return shows that `caller` has been under all that ran since the
    /// last restart. It is the only frame now.
    fn discover(
        &mut self,
        state: &mut Self::PerThread,
        caller: FunctionId,
        functions: &mut Functions,
    );

    /// The stack is empty, and what runs next has nothing to do with what ran before. After a gap
    /// there is a `reason`.
    fn restart(&mut self, state: &mut Self::PerThread, reason: Option<&str>);

    fn spend(&mut self, state: &mut Self::PerThread, fragment: &Fragment);

    fn elapse(&mut self, state: &mut Self::PerThread, elapsed: Elapsed);

    fn has_failed(&self) -> bool {
        false
    }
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
    by_block: Lists<Block, Fragment>,
    by_transition: Lists<Transition, Fragment>,
}

struct Threads<W: Watcher> {
    watcher: W,
    stacks: Vec<Option<(Stack, W::PerThread)>>,
    call_sites: CallSites,
}

impl<W: Watcher> Threads<W> {
    #[inline]
    fn frames<'a>(&'a mut self, env: &'a mut Env<'_>) -> Frames<'a, W> {
        if env.thread >= self.stacks.len() {
            self.stacks.resize_with(env.thread + 1, || None);
        }
        let (stack, state) = self.stacks[env.thread].get_or_insert_with(|| {
            (Stack::default(), self.watcher.new_thread(&env.threads[env.thread]))
        });
        let watcher = &mut self.watcher;
        let call_sites = &mut self.call_sites;
        let functions = &mut env.code.functions;
        Frames { stack, state, watcher, call_sites, functions, thread: env.thread }
    }

    #[inline]
    fn follow(&mut self, fragments: &[Fragment], env: &mut Env<'_>) {
        let mut frames = self.frames(env);
        for fragment in fragments {
            frames.arrive(fragment.start);
            frames.watcher.spend(frames.state, fragment);
            frames.stack.exit = fragment.exit;
            frames.stack.after = fragment.end;
        }
    }
}

impl<W: Watcher> Stacks<W> {
    pub(crate) fn new(watcher: W) -> Self {
        let threads = Threads { watcher, stacks: Vec::new(), call_sites: CallSites::default() };
        Self { threads, by_block: Lists::default(), by_transition: Lists::default() }
    }

    /// Follows one instruction, for those who need the stack in the middle of a block.
    pub(crate) fn op(&mut self, op: &Op, env: &mut Env<'_>) {
        self.threads.follow(&[Fragment::of(op, env.code.forms())], env);
    }

    /// The watcher, and its state for the running thread.
    pub(crate) fn current<'a>(
        &'a mut self,
        env: &'a mut Env<'_>,
    ) -> (&'a mut W, &'a mut W::PerThread) {
        let frames = self.threads.frames(env);
        (frames.watcher, frames.state)
    }

    /// Leaves every function. Returns the watcher, and its state for each thread by index.
    pub(crate) fn finish(self) -> (W, Vec<(usize, W::PerThread)>) {
        let Threads { mut watcher, stacks, .. } = self.threads;
        let close = |(index, thread): (usize, Option<(Stack, W::PerThread)>)| {
            let (stack, mut state) = thread?;
            (0..stack.shown_depth()).for_each(|_| watcher.leave(&mut state));
            watcher.restart(&mut state, None);
            Some((index, state))
        };
        let states = stacks.into_iter().enumerate().filter_map(close).collect();
        (watcher, states)
    }

    /// The flow is broken off before the instruction at `ip`.
    fn interrupt(&mut self, ip: u64, env: &mut Env<'_>) {
        let place = Place { is_pending: true, ..env.code.place(ip) };
        let mut frames = self.threads.frames(env);
        frames.arrive(place);
        let is_abort = std::mem::take(&mut frames.stack.is_aborting);
        frames.stack.exit = if is_abort { Exit::Abort } else { Exit::Interrupt };
        frames.stack.after = ip;
    }
}

#[inline]
fn fragments_of<'a>(
    block: &Block,
    by_block: &'a mut Lists<Block, Fragment>,
    code: &mut Code,
    decoder: &Decoder,
) -> &'a [Fragment] {
    by_block.get(
        decoder,
        block,
        block.ip(),
        || block.ip(),
        |fragments| {
            let first = fragments.len();
            let (ops, forms) = code.ops(block, decoder);
            ops.iter().for_each(|op| Fragment::of(op, forms).append_to(fragments, first));
        },
    )
}

impl<W: Watcher> Analysis for Stacks<W> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        let fragments = fragments_of(block, &mut self.by_block, env.code, env.decoder);
        self.threads.follow(fragments, env);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        let decoder = env.decoder;
        let stamp = env.code.space_changes();
        for batch in transitions.chunks(PRELOADED) {
            batch.iter().for_each(|transition| self.by_transition.preload(decoder, transition));
            for &transition in batch {
                let ip = || decoder.blocks(transition).next().map_or(0, |first| first.ip());
                let fragments =
                    self.by_transition.get(decoder, &transition, stamp, ip, |fragments| {
                        let first = fragments.len();
                        for block in decoder.blocks(transition) {
                            let more = fragments_of(&block, &mut self.by_block, env.code, decoder);
                            more.iter().for_each(|fragment| fragment.append_to(fragments, first));
                        }
                    });
                self.threads.follow(fragments, env);
            }
        }
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        match event.kind() {
            EventKind::AsyncBranch { from } => self.interrupt(from, env),
            EventKind::AsyncDisabled { at } => {
                self.interrupt(at, env);
                self.threads.frames(env).stack.was_untraced = true;
            }
            EventKind::Disabled => self.threads.frames(env).stack.was_untraced = true,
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
        let (watcher, state) = self.current(env);
        watcher.elapse(state, elapsed);
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.threads.frames(env).restart(Some(reason));
    }

    fn has_failed(&self) -> bool {
        self.threads.watcher.has_failed()
    }
}
