//! What each way of getting from one fragment to the next does to the stack.
//!
//! A trace has no stack pointer, so the evidence is where control arrives: at the return address
//! of a frame, at the entry of a function, or in the middle of one that is on the stack.

use super::{
    Role, Watcher,
    fragment::Exit,
    frames::{Frame, Frames, Kind},
};
use crate::analysis::functions::Place;

/// To restart a system call, the kernel goes back by the size of the instruction.
const SYSCALL_SIZE: u64 = 2;
/// The size of a call that the kernel patches in.
const CALL_SIZE: u64 = 5;
/// A function may return this far past its return address, to skip data that follows the call.
const LONGEST_SKIP: u64 = 256;

impl<W: Watcher> Frames<'_, W> {
    /// Applies the exit of the last fragment, now that it is known to lead to `to`.
    #[inline]
    pub(super) fn arrive(&mut self, to: Place) {
        let exit = self.stack.exit;
        let after = self.stack.after;
        let Some(top) = self.top() else {
            self.stack.was_untraced = false;
            return self.start(to);
        };
        if self.stack.was_untraced && exit != Exit::Abort {
            self.stack.was_untraced = false;
            return self.come_back(top, exit, after, to);
        }
        match exit {
            Exit::Direct => self.go_on(to),
            Exit::Call => {
                let is_inner = to.has_symbol && !to.is_entry && to.function == top.code;
                self.note_call_site(after, to);
                self.push(if is_inner { Kind::Inner } else { Kind::Call }, Some(after), to);
            }
            Exit::Return if top.resume == Some(to.ip) => {
                self.pop();
                self.go_on(to);
            }
            Exit::Return => self.return_elsewhere(top, to),
            Exit::IndirectJump => self.jump(top, to),
            Exit::FarCall | Exit::Interrupt => self.push(Kind::Interrupt, Some(after), to),
            Exit::FarReturn => self.return_far(after, to),
            Exit::Abort => {
                self.stack.was_untraced = false;
                self.roll_back();
                self.go_on(to);
            }
        }
    }

    /// Goes on in the innermost frame. If `to` is in another function, that is a tail call.
    #[inline]
    fn go_on(&mut self, to: Place) {
        if self.top().is_none_or(|top| top.code != to.function) {
            self.replace(to);
        }
    }

    /// Goes on in the frame at `depth`.
    fn unwind(&mut self, depth: usize, to: Place) {
        self.truncate(depth + 1);
        self.go_on(to);
    }

    /// Goes on in a stack of which nothing is known, such as that of another coroutine.
    fn switch_stack(&mut self, to: Place) {
        self.restart(None);
        self.start(to);
    }

    /// Returns from the frame that `to` is the return address of, if there is one.
    fn try_return(&mut self, to: Place) -> bool {
        let restarted = Some(to.ip.wrapping_add(SYSCALL_SIZE));
        let found = self.find(|_, frame| {
            frame.resume == Some(to.ip)
                || frame.kind == Kind::Interrupt && frame.resume == restarted
        });
        found.inspect(|&depth| self.unwind(depth - 1, to)).is_some()
    }

    fn is_in(&self, frame: &Frame, to: Place) -> bool {
        self.functions.whole(frame.code) == self.functions.whole(to.function)
    }

    /// The outer frame in which a `longjmp` or an exception lands at `to`, if it can be one.
    fn landing(&self, top: Frame, to: Place) -> Option<usize> {
        let frames = &self.stack.frames;
        // Without symbols, a switch in a recursive function looks much like a `longjmp`.
        let of_setjmp = self.frame_of_call_site(to.ip);
        let of_setjmp = of_setjmp.filter(|&depth| frames[depth].shown != top.shown);
        if of_setjmp.is_some() || !to.has_symbol && !self.is_unwinder(top) {
            return of_setjmp;
        }
        self.find(|depth, frame| {
            let callee = frames.get(depth + 1).map(|callee| self.functions.role(callee.code));
            self.is_in(frame, to) && callee.is_some_and(|role| role != Role::ResumeUnwind)
        })
    }

    fn is_unwinder(&self, frame: Frame) -> bool {
        matches!(self.functions.role(frame.code), Role::Unwind | Role::ResumeUnwind)
    }

    fn jump(&mut self, top: Frame, to: Place) {
        if to.is_entry || to.has_symbol && self.is_in(&top, to) {
            return self.go_on(to);
        }
        match self.landing(top, to) {
            Some(depth) => self.unwind(depth, to),
            None if self.is_unwinder(top) => self.switch_stack(to),
            None => self.go_on(to),
        }
    }

    /// A near return to another address than the innermost call left.
    #[cold]
    fn return_elsewhere(&mut self, top: Frame, to: Place) {
        if self.try_return(to) {
            return;
        }
        let skips_data = top.resume.is_some_and(|it| to.ip.wrapping_sub(it) < LONGEST_SKIP);
        match top.kind {
            // A retpoline, which stands for an indirect jump.
            Kind::Inner => {
                self.pop();
                self.top().inspect(|&top| self.jump(top, to));
            }
            // The kernel was in the middle of patching a call in, and its trap handler made that.
            Kind::Interrupt if top.resume == Some(to.ip.wrapping_sub(CALL_SIZE)) => {
                self.unwind(self.depth() - 2, to);
            }
            // A signal handler returns to the code that asks the kernel to resume.
            Kind::Interrupt if self.depth() > 1 => self.replace(to),
            _ if to.is_entry => self.go_on(to),
            _ if self.depth() == 1 => self.discover(to),
            _ => match self.landing(top, to) {
                Some(depth) => self.unwind(depth, to),
                None if !to.has_symbol && skips_data => self.unwind(self.depth() - 2, to),
                None if !to.has_symbol || self.is_in(&top, to) => self.go_on(to),
                None => self.switch_stack(to),
            },
        }
    }

    /// A return from an interrupt or a system call.
    #[cold]
    fn return_far(&mut self, after: u64, to: Place) {
        self.functions.note_arrival(to);
        // Kernels return to the next instruction in order to serialise the processor.
        if to.ip == after {
            return self.go_on(to);
        }
        if !self.try_return(to) {
            let depth = self.find(|_, frame| frame.kind == Kind::Interrupt).unwrap_or(0);
            let resume = self.stack.frames[depth].resume;
            self.truncate(depth);
            self.surface(resume, to);
        }
    }

    /// Tracing starts again at `to`, after `exit` led out of the traced code.
    #[cold]
    fn come_back(&mut self, top: Frame, exit: Exit, after: u64, to: Place) {
        self.functions.note_arrival(to);
        let is_jump = matches!(exit, Exit::Direct | Exit::IndirectJump);
        let is_return = matches!(exit, Exit::Return | Exit::FarReturn);
        let is_restart = exit == Exit::FarCall && to.ip == after.wrapping_sub(SYSCALL_SIZE);
        let expects_after = !(is_return || is_jump && to.is_entry);
        if is_restart || to.ip == after && expects_after {
            return self.go_on(to);
        }
        if self.try_return(to) {
            return;
        }
        if is_jump && !to.is_entry && self.is_in(&top, to) {
            return self.go_on(to);
        }
        let resume =
            if is_jump || is_return { self.pop().and_then(|it| it.resume) } else { Some(after) };
        self.surface(resume, to);
    }

    /// Control comes to `to` from the kernel or from untraced code, and not to `resume`, where
    /// the innermost frame was expected to go on.
    fn surface(&mut self, resume: Option<u64>, to: Place) {
        let Some(top) = self.top() else {
            return if to.is_entry { self.start(to) } else { self.discover(to) };
        };
        if self.functions.role(top.code) == Role::Exec && !self.is_in(&top, to) {
            self.switch_stack(to);
        } else if to.is_entry || !to.has_symbol {
            // A signal handler or a callback.
            self.push(Kind::Interrupt, resume, to);
        } else if self.is_in(&top, to) {
            self.go_on(to);
        } else if let Some(depth) = self.landing(top, to) {
            self.unwind(depth, to);
        } else {
            self.switch_stack(to);
        }
    }
}
