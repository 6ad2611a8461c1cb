//! Giving a timeline the inlined functions as well.
//!
//! Those begin and end anywhere in a block, so this follows smaller fragments than the plans of a run
//! have, one block at a time.

use super::{
    Closed, Stacks, TimelineFeed,
    clue::Text,
    fragment::{Exit, Fragment},
    timeline::InlinedCall,
};
use crate::analysis::{
    Analysis, CallStacks, Elapsed, Env,
    lines::inlines::Inlines,
    lists::{Lists, Relocate},
    timeline::Timeline,
};
use libipt::{
    event::Event,
    flow::{Block, Transition},
};

/// The analysis that tells a timeline of every call, inlined or not.
pub(crate) struct Inlining<T: Timeline> {
    stacks: Stacks<TimelineFeed<T>>,
    pieces: Lists<Block, Piece>,
    inlines: Inlines,
    has_met_inlined: bool,
}

/// A fragment whose instructions are all in the same inlined `calls`, the outermost first.
struct Piece {
    fragment: Fragment,
    calls: Vec<InlinedCall>,
}

impl Relocate for Piece {
    fn ip(&self) -> u64 {
        self.fragment.ip()
    }

    fn relocate(&mut self, distance: u64) {
        self.fragment.relocate(distance);
    }
}

impl<T: Timeline> Inlining<T> {
    pub(crate) fn new(stacks: Stacks<TimelineFeed<T>>) -> Self {
        let (pieces, inlines) = (Lists::of_at_most(1 << 18), Inlines::with_call_lines());
        Self { stacks, pieces, inlines, has_met_inlined: false }
    }

    /// Whether debug information has named any inlined function in the code so far.
    pub(crate) fn has_met_inlined(&self) -> bool {
        self.has_met_inlined
    }

    pub(crate) fn inlines(&self) -> &Inlines {
        &self.inlines
    }

    pub(crate) fn close(self) -> Closed<T> {
        self.stacks.close()
    }
}

impl<T: Timeline> Analysis for Inlining<T> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        let (code, sites) = (&mut *env.code, &mut self.stacks.threads.shared.call_sites);
        let make = |pieces: &mut Vec<Piece>| {
            let (first, space) = (pieces.len(), code.space().clone());
            let text = Text::at(&space, block.ip());
            for op in code.ops(block, env.decoder).0.to_vec() {
                let fragment = Fragment::of(&op, &text, code, sites);
                let location = space.locate(op.place.ip);
                let calls = location
                    .map(|it| self.inlines.calls_at(it, &mut code.functions))
                    .unwrap_or_default();
                self.has_met_inlined |= !calls.is_empty();
                let last = pieces[first..].last_mut().filter(|last| last.calls == calls);
                if !last.is_some_and(|last| last.fragment.try_extend(&fragment)) {
                    pieces.push(Piece { fragment, calls });
                }
            }
        };
        let pieces = self.pieces.get(env.decoder, block, block.ip(), || block.ip(), make);
        let mut frames = self.stacks.threads.frames(env);
        for Piece { fragment, calls } in pieces {
            // The frame comes first, then what is inlined in it, and then the instructions.
            frames.arrive(fragment.start);
            frames.stack.exit = Exit::Direct;
            frames.watcher.go_inside(frames.state, calls, &frames.code.functions);
            frames.follow(fragment);
        }
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        let decoder = env.decoder;
        let blocks = transitions.iter().flat_map(|&it| decoder.blocks(it));
        blocks.for_each(|block| self.block(&block, env));
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.stacks.call_stacks()
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        self.stacks.event(event, env);
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        self.stacks.elapse(elapsed, env);
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.stacks.gap(reason, env);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.stacks.settle(env);
    }

    fn has_failed(&self) -> bool {
        self.stacks.has_failed()
    }
}
