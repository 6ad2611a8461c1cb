//! Following a run by the [plans](super::plan) of its transitions.
//!
//! Nearly every step is a jump within a function, a call of an entry, a return to the caller or a
//! tail call. For those there are shortcuts here, which must do just what the [rules](super::rules)
//! do. Every other step is left to the rules.

use super::{
    Callee, Watcher,
    call_sites::Site,
    fragment::{BlockFragments, Exit, Spent},
    frames::Frames,
    plan::{BATCH, Packed, Plans, Source, Start},
    stack::{Clues, Kind},
};
use crate::analysis::{Charge, functions::FunctionId};
use libipt::flow::{Decoder, Transition};

/// What the loop keeps at hand, instead of in the [`Stack`](super::stack::Stack).
#[derive(Clone, Copy)]
struct Position {
    exit: Exit,
    after: u64,
    site: Site,
    /// The function of the innermost frame.
    function: FunctionId,
    /// The stack has a frame, no clue is pending and tracing has been on. Shortcuts need that.
    is_plain: bool,
    /// What the innermost frame has yet to be charged.
    spent: Spent,
}

/// The charges of a run that are still to come.
struct Charges<'a> {
    rest: &'a [Charge],
    /// The transition and block of the first, as one number.
    next: u64,
}

impl<'a> Charges<'a> {
    #[inline]
    fn new(rest: &'a [Charge]) -> Self {
        let next = rest.first().map_or(u64::MAX, |it| Self::key(it.transition, it.block));
        Self { rest, next }
    }

    #[inline]
    fn key(transition: usize, block: usize) -> u64 {
        (transition as u64) << 16 | block as u64
    }
}

impl<W: Watcher> Frames<'_, W> {
    pub(super) fn replay(
        &mut self,
        transitions: &[Transition],
        charges: &[Charge],
        plans: &mut Plans,
        blocks: &mut BlockFragments,
        decoder: &Decoder,
    ) {
        let mut charges = Charges::new(charges);
        let mut at = self.position();

        for (first, batch) in (0..).step_by(BATCH).zip(transitions.chunks(BATCH)) {
            let sites = &mut self.shared.call_sites;
            plans.load(batch, &mut Source { blocks, sites, code: self.code, decoder });
            for (index, plan) in (first..).zip(&plans.loaded[..batch.len()]) {
                let fragments = &mut plans.fragments[plan.fragments()];
                if fragments.is_empty() {
                    self.store(at);
                    charges =
                        self.follow_blocks(transitions[index], index, charges, blocks, decoder);
                    at = self.position();
                }
                for fragment in fragments {
                    self.step(&mut at, fragment, plan.ip);
                    self.charge(&mut charges, index, fragment.blocks_ended.into());
                }
            }
        }
        self.store(at);
    }

    #[inline]
    fn position(&self) -> Position {
        let stack = &self.stack;
        let function = self.top().map(|top| top.code);
        Position {
            exit: stack.exit,
            after: stack.after,
            site: stack.site,
            function: function.unwrap_or_default(),
            is_plain: function.is_some() && !stack.was_untraced && stack.clues == Clues::default(),
            spent: Spent::default(),
        }
    }

    #[inline]
    fn store(&mut self, at: Position) {
        self.spend(at.spent);
        self.stack.exit = at.exit;
        self.stack.after = at.after;
        self.stack.site = at.site;
    }

    /// Passes on the charges up to the point at which `blocks_ended` blocks of the transition with
    /// this `index` have ended.
    #[inline(always)]
    fn charge(&mut self, charges: &mut Charges<'_>, index: usize, blocks_ended: usize) {
        while charges.next < Charges::key(index, blocks_ended)
            && let [charge, rest @ ..] = charges.rest
        {
            self.watcher.elapse(self.state, charge.now, charge.time);
            *charges = Charges::new(rest);
        }
    }

    /// Follows a transition that has no plan.
    #[cold]
    fn follow_blocks<'c>(
        &mut self,
        transition: Transition,
        index: usize,
        mut charges: Charges<'c>,
        blocks: &mut BlockFragments,
        decoder: &Decoder,
    ) -> Charges<'c> {
        for (ended, block) in (1..).zip(decoder.blocks(transition)) {
            let fragments = blocks.get(&block, self.code, decoder, &mut self.shared.call_sites);
            fragments.iter().for_each(|it| self.follow(it));
            self.charge(&mut charges, index, ended);
        }
        charges
    }

    /// Goes on to `fragment`, of a transition that starts at `base`, and through it.
    #[inline(always)]
    fn step(&mut self, at: &mut Position, fragment: &mut Packed, base: u64) {
        let is_idle =
            (fragment.idle_exits & at.exit.bit() != 0) & (fragment.function == at.function);
        if !(is_idle & at.is_plain) {
            let ip = base.wrapping_add_signed(fragment.start.into());
            self.spend(std::mem::take(&mut at.spent));
            if at.is_plain && self.try_shortcut(*at, fragment, ip) {
                at.function = fragment.function;
            } else {
                self.store(*at);
                self.arrive_by_rules(ip);
                *at = self.position();
            }
        }
        at.spent = at.spent.plus(fragment.counts);
        at.exit = fragment.exit;
        at.site = fragment.site;
        at.after = base.wrapping_add_signed(fragment.end.into());
    }

    #[inline(always)]
    fn try_shortcut(&mut self, from: Position, to: &mut Packed, ip: u64) -> bool {
        let Position { exit, after, site, .. } = from;
        if exit == Exit::Return {
            let returns = matches!(&self.stack.chain.frames[..], [.., caller, top]
                if top.resume == Some(ip) && caller.code == to.function);
            if returns {
                self.pop();
            }
            returns
        } else if exit == Exit::Call {
            if to.kind == Start::Named || self.depth() >= W::MOST_FRAMES {
                return false;
            }
            if to.kind == Start::Nameless {
                self.note_call_site(site);
                if to.entered == to.function {
                    to.entered = self.entered_at(ip);
                }
            }
            self.add(Kind::Call, Some(after), to.function, to.entered);
            self.enter(to.entered, true);
            true
        } else {
            // A jump that is not idle and leads to an entry comes from another function.
            let is_tail_call =
                matches!(exit, Exit::Direct | Exit::IndirectJump) && to.kind == Start::Entry;
            if is_tail_call {
                self.replace_by(to.function, Callee { function: to.function, is_call: true });
            }
            is_tail_call
        }
    }

    #[inline(never)]
    fn entered_at(&mut self, ip: u64) -> FunctionId {
        let place = self.code.place(ip);
        self.code.functions.entered_at(place)
    }

    #[inline(never)]
    fn arrive_by_rules(&mut self, ip: u64) {
        let place = self.code.place(ip);
        self.arrive(place);
    }
}
