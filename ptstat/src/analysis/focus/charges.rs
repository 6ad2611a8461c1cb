//! Keeping times as they are when blocks are [split](super::split_blocks).
//!
//! Time is charged to the end of the next block. To reach the same branch as with whole blocks, it
//! must be carried past the direct calls and jumps that now end one.

use crate::analysis::{Analysis, CallStacks, Charge, Elapsed, Env};
use libipt::{
    code::Class,
    event::Event,
    flow::{Block, Transition},
};

/// Shows all to another analysis, with the charges moved on.
pub(crate) struct Deferring<A> {
    pub(crate) analysis: A,
    /// The last block ended only because it was split.
    is_in_block: bool,
    owed: Option<Elapsed>,
    charges: Vec<Charge>,
}

fn is_split(block: &Block) -> bool {
    matches!(block.last_class(), Class::Call | Class::Jump)
}

impl<A: Analysis> Deferring<A> {
    pub(crate) fn new(analysis: A) -> Self {
        Self { analysis, is_in_block: false, owed: None, charges: Vec::new() }
    }

    fn owe(&mut self, mut elapsed: Elapsed) {
        if let Some(owed) = self.owed {
            elapsed.time = elapsed.time.saturating_add(owed.time);
            elapsed.cycles = elapsed.cycles.saturating_add(owed.cycles);
        }
        self.owed = Some(elapsed);
    }

    /// A whole block would have ended here.
    fn pay(&mut self, env: &mut Env<'_>) {
        self.is_in_block = false;
        if let Some(owed) = self.owed.take() {
            self.analysis.elapse(owed, env);
        }
    }

    /// What is owed is for `block` now, which has just been shown.
    fn pass(&mut self, block: &Block, env: &mut Env<'_>) {
        if let Some(owed) = &mut self.owed {
            owed.last = env.code.ops(block, env.decoder).0.last().copied();
        }
        self.is_in_block = is_split(block);
        if !self.is_in_block {
            self.pay(env);
        }
    }
}

impl<A: Analysis> Analysis for Deferring<A> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.analysis.block(block, env);
        self.pass(block, env);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.timed_run(transitions, &[], env);
    }

    fn timed_run(&mut self, transitions: &[Transition], charges: &[Charge], env: &mut Env<'_>) {
        let decoder = env.decoder;
        let Some(last) = transitions.last().and_then(|&it| decoder.blocks(it).last()) else {
            return;
        };
        let owed = self.owed.take().map(|Elapsed { now, time, cycles, .. }| Charge {
            transition: 0,
            block: 0,
            now,
            time,
            cycles,
        });
        self.charges.clear();
        for &charge in owed.iter().chain(charges) {
            let Charge { now, time, cycles, .. } = charge;
            let place = (charge.transition..transitions.len()).find_map(|index| {
                let first = if index == charge.transition { charge.block } else { 0 };
                let further = decoder.blocks(transitions[index]).skip(first);
                Some((index, (first..).zip(further).find(|(_, it)| !is_split(it))?.0))
            });
            match (place, self.charges.last_mut()) {
                (None, _) => self.owe(Elapsed { now, time, cycles, last: None }),
                (Some(place), Some(same)) if place == (same.transition, same.block) => {
                    same.now = now;
                    same.time = same.time.saturating_add(time);
                    same.cycles = same.cycles.saturating_add(cycles);
                }
                (Some((transition, block)), _) => {
                    self.charges.push(Charge { transition, block, ..charge });
                }
            }
        }
        self.analysis.timed_run(transitions, &self.charges, env);
        self.pass(&last, env);
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.analysis.call_stacks()
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        self.pay(env);
        self.analysis.event(event, env);
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        if self.is_in_block && elapsed.last.is_some() {
            return self.owe(elapsed);
        }
        self.pay(env);
        self.analysis.elapse(elapsed, env);
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.pay(env);
        self.analysis.gap(reason, env);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.analysis.settle(env);
    }

    fn has_failed(&self) -> bool {
        self.analysis.has_failed()
    }
}
