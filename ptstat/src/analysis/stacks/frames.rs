//! The ways to change the frames of one thread, each of which tells the watcher.

use super::{
    Break, Callee, Role, Watcher,
    call_sites::{CallSites, Site},
    clue::Text,
    forks::Forks,
    fragment::Spent,
    stack::{Chain, Frame, Kind, LabelKind, Serial, Stack},
    suspended::{Process, Suspended},
};
use crate::analysis::{
    code::Code,
    functions::{FunctionId, Place},
};
use rustc_hash::FxHashSet;

/// The [limit](Watcher::MOST_FRAMES) of most watchers.
pub(super) const MOST_FRAMES: usize = 1 << 17;

/// What is known about the stacks of all threads.
#[derive(Debug, Default)]
pub(super) struct Shared {
    last_serial: Serial,
    pub(super) call_sites: CallSites,
    pub(super) forks: Forks,
    pub(super) suspended: Suspended,
    /// The functions at which tracing has been seen to resume after a pause.
    pub(super) resume_points: FxHashSet<FunctionId>,
    /// The instructions that ran on a stack that is a guess, or that has lost its callers.
    pub(super) unsure: u64,
}

/// A stack, with all that is needed to change it.
pub(super) struct Frames<'a, W: Watcher> {
    pub(super) stack: &'a mut Stack,
    pub(super) state: &'a mut W::PerThread,
    pub(super) watcher: &'a mut W,
    pub(super) shared: &'a mut Shared,
    pub(super) code: &'a mut Code,
    pub(super) thread: usize,
    pub(super) tid: Option<u32>,
    pub(super) process: Process,
}

impl<W: Watcher> Frames<'_, W> {
    #[inline]
    pub(super) fn top(&self) -> Option<Frame> {
        self.stack.chain.frames.last().copied()
    }

    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.stack.chain.frames.len()
    }

    /// Charges the innermost frame.
    #[inline]
    pub(super) fn spend(&mut self, spent: Spent) {
        self.watcher.spend(self.state, spent);
        if self.stack.chain.guess_ends_at.is_some() {
            self.shared.unsure += spent.instructions;
        } else if let Some(lost) = &mut self.stack.chain.lost {
            lost.instructions += spent.instructions;
        }
    }

    /// Tells the watcher the time that was [held back](Stack::back_at).
    pub(super) fn catch_up(&mut self) {
        if let now @ Some(_) = self.stack.back_at.take() {
            self.watcher.elapse(self.state, now, 0);
        }
    }

    /// Adds a frame without telling the watcher.
    #[inline]
    pub(super) fn add(
        &mut self,
        kind: Kind,
        resume: Option<u64>,
        code: FunctionId,
        shown: FunctionId,
    ) {
        let serial = self.shared.last_serial.advance();
        // Nothing is known to be under the outermost frame.
        let resume = resume.filter(|_| self.depth() > 0);
        let frame = Frame {
            kind,
            #[cfg(feature = "cli")]
            interrupts: kind == Kind::Interrupt && self.stack.exit == super::Exit::Interrupt,
            resume,
            code,
            first_code: code,
            shown,
            serial,
        };
        self.stack.chain.frames.push(frame);
    }

    #[inline]
    pub(super) fn enter(&mut self, function: FunctionId, is_call: bool) {
        self.watcher.enter(self.state, Callee { function, is_call }, &mut self.code.functions);
    }

    /// Calls the function at `to`.
    pub(super) fn push(&mut self, kind: Kind, resume: Option<u64>, to: Place) {
        if self.depth() >= W::MOST_FRAMES {
            self.restart(None);
            self.start(to);
            self.stack.chain.lacks_callers = true;
            return;
        }
        if kind == Kind::Inner {
            return self.add(kind, resume, to.function, to.function);
        }
        let function = self.code.functions.entered_at(to);
        self.add(kind, resume, to.function, function);
        self.enter(function, true);
    }

    /// Puts the first frame on an empty stack.
    pub(super) fn start(&mut self, at: Place) {
        self.stack.chain.lacks_callers = at.has_symbol
            && !at.is_entry
            && !Text::at(self.code.space(), at.ip).starts_own_stack(at.ip);
        self.add(Kind::Call, None, at.function, at.function);
        self.enter(at.function, at.is_entry);
    }

    /// Returns from the outermost frame, to a caller at `to` that the trace has not shown.
    pub(super) fn discover(&mut self, to: Place) {
        self.truncate(0);
        self.stack.chain.lacks_callers = true;
        self.add(Kind::Call, None, to.function, to.function);
        self.watcher.discover(self.state, &[to.function], &mut self.code.functions);
    }

    /// Returns from the outermost frame to `callers`, which have been under it since the last restart.
    pub(super) fn discover_chain(&mut self, mut callers: Chain) {
        self.truncate(0);
        if let (Some(lost), Some(still_lost)) = (&self.stack.chain.lost, &mut callers.lost) {
            still_lost.instructions = lost.instructions;
        }
        self.take_up(&mut callers);
        let shown: Vec<_> = callers.shown().collect();
        self.watcher.discover(self.state, &shown, &mut self.code.functions);
        self.stack.chain = callers;
        self.stack.checkpoint = Default::default();
    }

    /// Lets the function at `to` take over the innermost frame.
    pub(super) fn replace(&mut self, to: Place) {
        if self.depth() == 0 {
            return self.start(to);
        }
        let function = self.code.functions.entered_at(to);
        self.replace_by(to.function, Callee { function, is_call: to.is_entry || !to.has_symbol });
    }

    /// Lets `callee`, whose instructions are those of `code`, take over the innermost frame.
    #[inline]
    pub(super) fn replace_by(&mut self, code: FunctionId, callee: Callee) {
        let Some(top) = self.stack.chain.frames.last_mut() else { return };
        self.stack.last_replaced = (top.serial, top.code);
        top.code = code;
        top.shown = callee.function;
        if top.kind == Kind::Inner {
            top.kind = Kind::Call;
            self.enter(callee.function, callee.is_call);
        } else {
            self.watcher.replace(self.state, callee, &mut self.code.functions);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Frame> {
        let chain = &mut self.stack.chain;
        let frame = chain.frames.pop()?;
        chain.guess_ends_at.take_if(|end| chain.frames.len() <= *end);
        if frame.kind != Kind::Inner {
            self.watcher.leave(self.state);
        }
        Some(frame)
    }

    pub(super) fn truncate(&mut self, depth: usize) {
        while self.depth() > depth {
            self.pop();
        }
    }

    /// Leaves the stack, and returns it. After a gap there is a `reason`.
    pub(super) fn restart(&mut self, reason: Option<&str>) -> Chain {
        self.leave_stack(Break::Unseen, reason)
    }

    pub(super) fn leave_stack(&mut self, why: Break, reason: Option<&str>) -> Chain {
        self.stack.leave_all(self.watcher, self.state, Some(why));
        let mut chain = std::mem::take(self.stack).chain;
        self.watcher.restart(self.state, reason);
        if let Some(lost) = &mut chain.lost {
            self.shared.unsure += std::mem::take(&mut lost.instructions);
        }
        chain
    }

    /// Tells the watcher that the frames of `chain`, which were set aside, are about to come back.
    pub(super) fn take_up(&mut self, chain: &mut Chain) {
        let has_twins = std::mem::take(&mut chain.has_twins);
        self.watcher.take_up(self.state, chain.serials(), has_twins);
    }

    /// Gives an empty stack the frames of `chain`, which were called earlier.
    pub(super) fn install(&mut self, chain: Chain) {
        self.stack.chain = chain;
        self.reenter_from(0);
    }

    fn reenter_from(&mut self, depth: usize) {
        for depth in depth..self.depth() {
            let frame = self.stack.chain.frames[depth];
            if frame.kind != Kind::Inner {
                self.enter(frame.shown, false);
            }
        }
    }

    /// Goes back to the frames that there were when the transaction began.
    pub(super) fn roll_back(&mut self) {
        let (base, saved) = std::mem::take(&mut self.stack.checkpoint);
        let now = self.stack.chain.frames.get(base..).filter(|_| !saved.is_empty());
        let Some(now) = now else { return };
        let is_same = |(a, b): &(&Frame, &Frame)| (a.serial, a.shown) == (b.serial, b.shown);
        let kept = saved.iter().zip(now).take_while(is_same).count();
        self.truncate(base + kept);
        self.stack.chain.frames.extend(&saved[kept..]);
        self.reenter_from(base + kept);
    }

    /// Notes that the innermost frame calls `callee`, if a `longjmp` could come back to `resume`.
    pub(super) fn note_call(&mut self, resume: u64, callee: Place) {
        if !callee.has_symbol {
            self.note_call_site(self.stack.site);
        } else if self.code.functions.role(callee.function) == Role::SetJump {
            self.stack.chain.add_label(resume, LabelKind::SetJump);
        }
    }

    #[inline]
    pub(super) fn note_call_site(&mut self, site: Site) {
        if let Some(top) = self.stack.chain.frames.last() {
            self.shared.call_sites.note(site, self.thread, top.serial);
        }
    }

    /// The depth of the frame that was noted for `resume`, if it is still there.
    pub(super) fn frame_of_call_site(&self, resume: Place) -> Option<usize> {
        self.stack.chain.depth_of(self.shared.call_sites.last_caller(self.thread, resume)?)
    }
}
