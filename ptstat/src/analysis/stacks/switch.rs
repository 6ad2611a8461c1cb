//! Going from one stack to another, and finding the callers of a stack that has lost them.

use super::{
    Break, Watcher,
    clue::Text,
    frames::Frames,
    stack::{Chain, Frame, Kind, Lost, SEARCH_DEPTH},
    suspended::Resumed,
};
use crate::analysis::functions::Place;

impl<W: Watcher> Frames<'_, W> {
    /// Whether `to` is where a suspended stack goes on, or the one that this stack was started from.
    pub(super) fn is_resumption(&self, to: Place) -> bool {
        let chain = &self.stack.chain;
        let is_below_other_stack =
            |pair: &[Frame]| pair[1].kind == Kind::OtherStack && pair[0].resume == Some(to.ip);
        self.shared.suspended.any_waits_at(self.process, to.ip)
            || chain.frames.windows(2).rev().take(SEARCH_DEPTH).any(is_below_other_stack)
    }

    /// Suspends the stack, and goes on at `to` in another.
    pub(super) fn switch_stack(&mut self, to: Place) {
        let chain = self.leave_stack(Break::Switch, None);
        let before = innermost(&chain);
        self.suspend(chain);

        match self.shared.suspended.resume_at(self.process, to.ip) {
            Resumed::One(mut chain) => {
                self.take_up(&mut chain);
                self.install(chain);
                return self.go_on(to);
            }
            Resumed::Several => {
                self.stack.chain.lost = Some(Lost { trail: vec![to.ip], ..Lost::default() })
            }
            Resumed::None if self.is_start(to) => {}
            Resumed::None => self.stack.chain.lost = Some(Lost { before, ..Lost::default() }),
        }
        self.start(to);
    }

    /// Whether a stack that is entered at `to` is a new one, which has no callers.
    fn is_start(&self, to: Place) -> bool {
        to.is_entry || to.has_symbol && !Text::at(self.code.space(), to.ip).follows_call(to.ip)
    }

    /// Goes on at `to` after code ran that the trace does not show, on whatever stack.
    pub(super) fn lose_callers(&mut self, to: Place) {
        let before = innermost(&self.restart(None));
        self.stack.chain.lost = Some(Lost { before, ..Lost::default() });
        self.start(to);
    }

    fn suspend(&mut self, mut chain: Chain) {
        self.rewind_to_setjmp(&mut chain);
        while let Some(depth) = chain.find(|frame| frame.kind == Kind::OtherStack) {
            self.shared.suspended.add(self.process, chain.split_off(depth));
        }
        self.shared.suspended.add(self.process, chain);
    }

    /// A stack that is left by `longjmp` goes on where its last `setjmp` returned.
    fn rewind_to_setjmp(&self, chain: &mut Chain) {
        let Some(&top) = chain.frames.last().filter(|&&top| self.is_unwinder(top)) else { return };
        if let Some((depth, address)) = chain.last_setjmp()
            && depth + 1 < chain.frames.len()
        {
            chain.frames.truncate(depth + 1);
            chain.frames.push(Frame { kind: Kind::Call, resume: Some(address), ..top });
        }
    }

    /// The outermost frame returns to `to`.
    pub(super) fn return_to_unknown(&mut self, to: Place) {
        match self.find_callers(to) {
            Some(callers) => {
                self.discover_chain(callers);
                self.go_on(to);
            }
            None => self.discover(to),
        }
    }

    /// The frames that a return to `to` shows to be under the outermost one, if they were lost.
    fn find_callers(&mut self, to: Place) -> Option<Chain> {
        let lost = self.stack.chain.lost.as_mut()?;
        let suspended = &mut self.shared.suspended;
        lost.trail.push(to.ip);
        let mut resumed = suspended.resume(self.process, &lost.trail);
        if matches!(resumed, Resumed::None) && lost.trail.len() > 1 {
            // Its switch may have been noticed only at this return.
            lost.trail = vec![to.ip];
            resumed = suspended.resume(self.process, &lost.trail);
        }
        match resumed {
            Resumed::One(chain) => Some(chain),
            Resumed::Several => None,
            Resumed::None => {
                lost.trail.clear();
                let callee = lost.before.iter().rposition(|frame| frame.resume == Some(to.ip))?;
                let mut frames = std::mem::take(&mut lost.before);
                frames.truncate(callee);
                Some(Chain { frames, ..Chain::default() })
            }
        }
    }
}

/// The frames of `chain` that are within reach of a search, as a stack without callers.
fn innermost(chain: &Chain) -> Vec<Frame> {
    let mut frames = chain.frames[chain.frames.len().saturating_sub(SEARCH_DEPTH)..].to_vec();
    if let Some(first) = frames.first_mut() {
        *first = Frame { kind: Kind::Call, resume: None, ..*first };
    }
    frames
}
