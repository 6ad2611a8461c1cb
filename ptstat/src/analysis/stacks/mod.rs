//! Following the call stack of each thread.
//!
//! Code is cut into [legs](leg), once for each block and transition. The [rules] say what the step
//! from one leg to the next does to a thread's [frames], and a [`Watcher`] is told the result.

mod frames;
mod leg;
mod rules;
mod scope;
mod timeline;
mod tree;

pub(crate) use leg::Leg;
pub(crate) use scope::{Scope, Work};
pub(crate) use timeline::TimelineFeed;
pub(crate) use tree::{Grown, Trees};

use crate::analysis::{
    Analysis, Elapsed, Scene,
    code::{Code, Op},
    functions::{FunctionId, Functions},
    lists::Lists,
    profile::Thread,
};
use frames::{CallSites, Frames, Stack};
use leg::Exit;
use libipt::{
    event::{Event, EventKind},
    flow::{Block, Decoder, Transition},
};

/// Is told how the stack of each thread changes, and what runs on it.
pub(crate) trait Watcher {
    /// What it keeps for each thread.
    type Track;

    fn new_track(&mut self, thread: &Thread) -> Self::Track;

    fn enter(&mut self, track: &mut Self::Track, entry: Entry, functions: &mut Functions);

    fn leave(&mut self, track: &mut Self::Track);

    /// Another function takes over the innermost frame, as in a tail call.
    fn replace(&mut self, track: &mut Self::Track, entry: Entry, functions: &mut Functions) {
        self.leave(track);
        self.enter(track, entry, functions);
    }

    /// The stack is empty, and a return shows that `caller` has been under all that ran since the
    /// last restart. It is the only frame now.
    fn discover(&mut self, track: &mut Self::Track, caller: FunctionId, functions: &mut Functions);

    /// The stack is empty, and what runs next has nothing to do with what ran before. After a gap
    /// there is a `reason`.
    fn restart(&mut self, track: &mut Self::Track, reason: Option<&str>);

    fn spend(&mut self, track: &mut Self::Track, leg: &Leg);

    fn elapse(&mut self, track: &mut Self::Track, elapsed: Elapsed);

    fn has_failed(&self) -> bool {
        false
    }
}

/// The function of a new frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) function: FunctionId,
    /// It starts at its beginning. Otherwise it was already running.
    pub(crate) is_call: bool,
}

/// The analysis that follows call stacks.
pub(crate) struct Stacks<W: Watcher> {
    threads: Threads<W>,
    by_block: Lists<Leg>,
    by_transition: Lists<Leg>,
}

struct Threads<W: Watcher> {
    watcher: W,
    stacks: Vec<Option<(Stack, W::Track)>>,
    call_sites: CallSites,
}

impl<W: Watcher> Threads<W> {
    #[inline]
    fn frames<'a>(&'a mut self, scene: &'a mut Scene<'_>) -> Frames<'a, W> {
        if scene.thread >= self.stacks.len() {
            self.stacks.resize_with(scene.thread + 1, || None);
        }
        let (stack, track) = self.stacks[scene.thread].get_or_insert_with(|| {
            (Stack::default(), self.watcher.new_track(&scene.threads[scene.thread]))
        });
        let (watcher, call_sites) = (&mut self.watcher, &mut self.call_sites);
        let functions = &mut scene.code.functions;
        Frames { stack, track, watcher, call_sites, functions, thread: scene.thread }
    }

    #[inline]
    fn follow(&mut self, legs: &[Leg], scene: &mut Scene<'_>) {
        let mut frames = self.frames(scene);
        for leg in legs {
            frames.arrive(leg.start);
            frames.watcher.spend(frames.track, leg);
            (frames.stack.exit, frames.stack.after) = (leg.exit, leg.end);
        }
    }
}

impl<W: Watcher> Stacks<W> {
    pub(crate) fn new(watcher: W) -> Self {
        let threads = Threads { watcher, stacks: Vec::new(), call_sites: CallSites::default() };
        Self { threads, by_block: Lists::default(), by_transition: Lists::default() }
    }

    /// Follows one instruction, for those who need the stack in the middle of a block.
    pub(crate) fn op(&mut self, op: &Op, scene: &mut Scene<'_>) {
        self.threads.follow(&[Leg::of(op, scene.code.forms())], scene);
    }

    /// The watcher, and its track of the running thread.
    pub(crate) fn current<'a>(
        &'a mut self,
        scene: &'a mut Scene<'_>,
    ) -> (&'a mut W, &'a mut W::Track) {
        let frames = self.threads.frames(scene);
        (frames.watcher, frames.track)
    }

    /// Leaves every function. Returns the watcher, and its track of each thread by index.
    pub(crate) fn finish(self) -> (W, Vec<(usize, W::Track)>) {
        let Threads { mut watcher, stacks, .. } = self.threads;
        let close = |(index, thread): (usize, Option<(Stack, W::Track)>)| {
            let (stack, mut track) = thread?;
            (0..stack.shown_depth()).for_each(|_| watcher.leave(&mut track));
            watcher.restart(&mut track, None);
            Some((index, track))
        };
        let tracks = stacks.into_iter().enumerate().filter_map(close).collect();
        (watcher, tracks)
    }

    /// The flow is broken off before the instruction at `ip`.
    fn interrupt(&mut self, ip: u64, scene: &mut Scene<'_>) {
        let place = scene.code.place(ip);
        let mut frames = self.threads.frames(scene);
        frames.arrive(place);
        let is_abort = std::mem::take(&mut frames.stack.is_aborting);
        frames.stack.exit = if is_abort { Exit::Abort } else { Exit::Interrupt };
        frames.stack.after = ip;
    }
}

#[inline]
fn legs_of<'a>(
    block: &Block,
    by_block: &'a mut Lists<Leg>,
    code: &mut Code,
    decoder: &Decoder,
) -> &'a [Leg] {
    by_block.get(block.index(), |legs| {
        let (first, (ops, forms)) = (legs.len(), code.ops(block, decoder));
        ops.iter().for_each(|op| Leg::of(op, forms).append_to(legs, first));
    })
}

impl<W: Watcher> Analysis for Stacks<W> {
    fn block(&mut self, block: &Block, scene: &mut Scene<'_>) {
        let legs = legs_of(block, &mut self.by_block, scene.code, scene.decoder);
        self.threads.follow(legs, scene);
    }

    fn run(&mut self, transitions: &[Transition], scene: &mut Scene<'_>) {
        for &transition in transitions {
            let legs = self.by_transition.get(transition.index(), |legs| {
                let first = legs.len();
                for block in scene.decoder.blocks(transition) {
                    let more = legs_of(&block, &mut self.by_block, scene.code, scene.decoder);
                    more.iter().for_each(|leg| leg.append_to(legs, first));
                }
            });
            self.threads.follow(legs, scene);
        }
    }

    fn event(&mut self, event: &Event, scene: &mut Scene<'_>) {
        match event.kind() {
            EventKind::AsyncBranch { from } => self.interrupt(from, scene),
            EventKind::AsyncDisabled { at } => {
                self.interrupt(at, scene);
                self.threads.frames(scene).stack.was_untraced = true;
            }
            EventKind::Disabled => self.threads.frames(scene).stack.was_untraced = true,
            EventKind::Transaction { aborted: true, .. } => {
                self.threads.frames(scene).stack.is_aborting = true;
            }
            EventKind::Transaction { speculative: true, .. } => {
                self.threads.frames(scene).stack.begin_transaction();
            }
            _ => {}
        }
    }

    fn elapse(&mut self, elapsed: Elapsed, scene: &mut Scene<'_>) {
        let (watcher, track) = self.current(scene);
        watcher.elapse(track, elapsed);
    }

    fn gap(&mut self, reason: &str, scene: &mut Scene<'_>) {
        self.threads.frames(scene).restart(Some(reason));
    }

    fn forget(&mut self, _: &Decoder) {
        self.by_block.clear();
        self.by_transition.clear();
    }

    fn has_failed(&self) -> bool {
        self.threads.watcher.has_failed()
    }
}
