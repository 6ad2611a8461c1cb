//! The frames of one thread, and the ways to change and search them.

use super::{Callee, Role, Watcher, fragment::Exit};
use crate::analysis::functions::{FunctionId, Functions, Place};
use rustc_hash::FxHashMap;

/// A deeper stack starts afresh. Its callers are found again as it returns to them.
const MOST_FRAMES: usize = 1 << 17;
/// How many frames a search looks at, so that no trace can make each step slow.
const SEARCH_DEPTH: usize = 1 << 12;
/// How many of the innermost frames the abort of a transaction can bring back.
const RESTORED_FRAMES: usize = 16;
const MOST_CALL_SITES: usize = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Call,
    /// A call within a function, as in a retpoline. Watchers are not told of it.
    Inner,
    /// An interrupt, a system call, a signal or a call from code that is not traced.
    Interrupt,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub(super) kind: Kind,
    /// Where the frame under it goes on.
    pub(super) resume: Option<u64>,
    /// The [function](Place::function) of the code that runs in it.
    pub(super) code: FunctionId,
    /// What watchers were told; for code without a symbol, more than `code` says.
    pub(super) shown: FunctionId,
    /// Tells it from other frames that have been at the same depth.
    serial: u64,
}

/// The state of one thread.
#[derive(Debug, Default)]
pub(super) struct Stack {
    pub(super) frames: Vec<Frame>,
    /// How the last fragment ended. What that does to the stack depends on where the next one starts.
    pub(super) exit: Exit,
    /// The address after the last fragment.
    pub(super) after: u64,
    /// Tracing has been off since the last fragment.
    pub(super) was_untraced: bool,
    /// The next interrupt is the abort of a transaction.
    pub(super) is_aborting: bool,
    /// The innermost frames at the start of the last transaction, and the depth of the first.
    checkpoint: (usize, Vec<Frame>),
    frames_made: u64,
}

impl Stack {
    pub(super) fn shown_depth(&self) -> usize {
        self.frames.iter().filter(|frame| frame.kind != Kind::Inner).count()
    }

    pub(super) fn begin_transaction(&mut self) {
        let base = self.frames.len().saturating_sub(RESTORED_FRAMES);
        self.checkpoint = (base, self.frames[base..].to_vec());
    }
}

/// For calls that may be of `setjmp`: by thread and return address, the depth and serial number of
/// the frame that last made the call.
pub(super) type CallSites = FxHashMap<(usize, u64), (usize, u64)>;

/// A stack, with all that is needed to change it.
pub(super) struct Frames<'a, W: Watcher> {
    pub(super) stack: &'a mut Stack,
    pub(super) state: &'a mut W::PerThread,
    pub(super) watcher: &'a mut W,
    pub(super) call_sites: &'a mut CallSites,
    pub(super) functions: &'a mut Functions,
    pub(super) thread: usize,
}

impl<W: Watcher> Frames<'_, W> {
    #[inline]
    pub(super) fn top(&self) -> Option<Frame> {
        self.stack.frames.last().copied()
    }

    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.stack.frames.len()
    }

    #[inline]
    fn add(&mut self, kind: Kind, resume: Option<u64>, code: FunctionId, shown: FunctionId) {
        self.stack.frames_made += 1;
        // Nothing is known to be under the outermost frame.
        let resume = resume.filter(|_| self.depth() > 0);
        self.stack.frames.push(Frame { kind, resume, code, shown, serial: self.stack.frames_made });
    }

    /// Calls the function at `to`.
    #[inline]
    pub(super) fn push(&mut self, kind: Kind, resume: Option<u64>, to: Place) {
        if self.depth() >= MOST_FRAMES {
            self.restart(None);
            return self.start(to);
        }
        if kind == Kind::Inner {
            return self.add(kind, resume, to.function, to.function);
        }
        let function = self.functions.entered_at(to);
        self.add(kind, resume, to.function, function);
        self.watcher.enter(self.state, Callee { function, is_call: true }, self.functions);
    }

    /// Puts the first frame on an empty stack.
    pub(super) fn start(&mut self, at: Place) {
        self.add(Kind::Call, None, at.function, at.function);
        let callee = Callee { function: at.function, is_call: at.is_entry };
        self.watcher.enter(self.state, callee, self.functions);
    }

    /// Returns from the outermost frame, to a caller at `to` that the trace has not shown.
    pub(super) fn discover(&mut self, to: Place) {
        self.truncate(0);
        self.add(Kind::Call, None, to.function, to.function);
        self.watcher.discover(self.state, to.function, self.functions);
    }

    /// Lets the function at `to` take over the innermost frame.
    pub(super) fn replace(&mut self, to: Place) {
        let function = self.functions.entered_at(to);
        let Some(top) = self.stack.frames.last_mut() else { return self.start(to) };
        top.code = to.function;
        top.shown = function;
        let callee = Callee { function, is_call: to.is_entry || !to.has_symbol };
        if top.kind == Kind::Inner {
            top.kind = Kind::Call;
            self.watcher.enter(self.state, callee, self.functions);
        } else {
            self.watcher.replace(self.state, callee, self.functions);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Frame> {
        let frame = self.stack.frames.pop()?;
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

    /// Gives up all that is known about the stack.
    pub(super) fn restart(&mut self, reason: Option<&str>) {
        self.truncate(0);
        *self.stack = Stack { frames_made: self.stack.frames_made, ..Stack::default() };
        self.watcher.restart(self.state, reason);
    }

    /// Goes back to the frames that there were when the transaction began.
    pub(super) fn roll_back(&mut self) {
        let (base, saved) = std::mem::take(&mut self.stack.checkpoint);
        let Some(now) = self.stack.frames.get(base..).filter(|_| !saved.is_empty()) else { return };
        let is_same = |(a, b): &(&Frame, &Frame)| (a.serial, a.shown) == (b.serial, b.shown);
        let kept = saved.iter().zip(now).take_while(is_same).count();
        self.truncate(base + kept);
        for &frame in &saved[kept..] {
            self.stack.frames.push(frame);
            if frame.kind != Kind::Inner {
                let callee = Callee { function: frame.shown, is_call: false };
                self.watcher.enter(self.state, callee, self.functions);
            }
        }
    }

    /// The depth of the innermost frame that `fits`, counted from zero.
    pub(super) fn find(&self, mut fits: impl FnMut(usize, &Frame) -> bool) -> Option<usize> {
        let mut frames = self.stack.frames.iter().enumerate().rev().take(SEARCH_DEPTH);
        frames.find(|(depth, frame)| fits(*depth, frame)).map(|(depth, _)| depth)
    }

    /// Notes that the innermost frame calls `callee`, if a `longjmp` could come back to `resume`.
    #[inline]
    pub(super) fn note_call_site(&mut self, resume: u64, callee: Place) {
        let may_be_setjmp =
            !callee.has_symbol || self.functions.role(callee.function) == Role::SetJump;
        if let Some(top) = self.top().filter(|_| may_be_setjmp) {
            if self.call_sites.len() >= MOST_CALL_SITES {
                self.call_sites.clear();
            }
            self.call_sites.insert((self.thread, resume), (self.depth() - 1, top.serial));
        }
    }

    /// The depth of the frame that was noted for `resume`, if it is still there.
    pub(super) fn frame_of_call_site(&self, resume: u64) -> Option<usize> {
        let &(depth, serial) = self.call_sites.get(&(self.thread, resume))?;
        (self.stack.frames.get(depth)?.serial == serial).then_some(depth)
    }
}
