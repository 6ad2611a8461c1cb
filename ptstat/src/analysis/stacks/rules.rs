//! What each way of getting from one fragment to the next does to the stack.
//!
//! A trace has no stack pointer, so the evidence is where control arrives: at the return address
//! of a frame, at the entry of a function, or in the middle of one that is on the stack. The
//! [clues](super::clue) on the way tell whether it may have left the stack.

use super::{
    Role, Watcher,
    clue::{Clue, LabelUse, Load, Text},
    fragment::{Exit, Fragment, Spent},
    frames::Frames,
    landing::LONGEST_SKIP,
    stack::{Clues, Frame, Kind, LabelKind},
};
use crate::analysis::functions::Place;

/// To restart a system call, the kernel goes back by the size of the instruction.
const SYSCALL_SIZE: u64 = 2;
/// The size of a call that the kernel patches in.
const CALL_SIZE: u64 = 5;
/// Signals do not nest deeper than this. Frames that look so come from pauses in the tracing.
const MOST_NESTED_SIGNALS: usize = 16;

impl<W: Watcher> Frames<'_, W> {
    pub(super) fn follow(&mut self, fragment: &Fragment) {
        self.arrive(fragment.start);
        match fragment.clue {
            Some(Clue::Load(load)) => self.stack.clues.load = self.stack.clues.load.max(Some(load)),
            Some(Clue::Label(distance, used)) => {
                let address = fragment.start.ip.wrapping_add_signed(distance.into());
                self.stack.clues.label = Some((address, used));
                self.stack.chain.add_label(address, LabelKind::Taken(used));
            }
            None => {}
        }
        self.spend(Spent::default().plus(fragment.counts));
        self.stack.exit = fragment.exit;
        self.stack.after = fragment.end;
        self.stack.site = fragment.site;
    }

    /// Applies the exit of the last fragment, now that it is known to lead to `to`.
    pub(super) fn arrive(&mut self, to: Place) {
        let exit = self.stack.exit;
        let after = self.stack.after;
        let was_untraced = std::mem::take(&mut self.stack.was_untraced);
        let Some(top) = self.top() else {
            return if !self.try_inherit(to) {
                self.start(to)
            };
        };
        if was_untraced && exit != Exit::Abort {
            return self.come_back(top, exit, after, to);
        }
        if exit == Exit::Direct && to.function == top.code {
            return;
        }
        let clues = std::mem::take(&mut self.stack.clues);
        match exit {
            Exit::Direct => {
                self.jump_out(top, clues, to);
                self.stack.clues.load = clues.load;
            }
            Exit::Call => self.call(top, clues, to),
            Exit::Return | Exit::IndirectJump if self.try_leap(top, clues, to) => {}
            Exit::Return if top.resume == Some(to.ip) => self.unwind(self.depth() - 2, to),
            Exit::Return => self.return_elsewhere(top, clues, to),
            Exit::IndirectJump => self.jump(top, clues, to),
            Exit::FarCall => {
                self.note_system_call();
                self.push(Kind::Interrupt, Some(after), to);
            }
            Exit::Interrupt => self.push(Kind::Interrupt, Some(after), to),
            Exit::FarReturn => self.return_far(after, to),
            Exit::Abort => {
                self.roll_back();
                self.go_on(to);
            }
        }
    }

    /// Like [`arrive`](Self::arrive), where no code is mapped at `to`. A jump or return that leads
    /// there is the cause of a crash, so its function keeps its frame.
    #[cold]
    pub(super) fn arrive_nowhere(&mut self, to: Place) {
        let is_branch = matches!(self.stack.exit, Exit::Direct | Exit::IndirectJump | Exit::Return);
        let is_expected = |top: Frame| top.holds(to) || top.resume == Some(to.ip);
        if is_branch && !self.stack.was_untraced && self.top().is_some_and(|it| !is_expected(it)) {
            self.stack.clues = Clues::default();
            self.push(Kind::Call, Some(self.stack.after), to);
        } else {
            self.arrive(to);
        }
    }

    fn call(&mut self, top: Frame, clues: Clues, to: Place) {
        let kind = if to.has_symbol && !to.is_entry && to.function == top.code {
            Kind::Inner
        } else if clues.load == Some(Load::Foreign) {
            Kind::OtherStack
        } else {
            Kind::Call
        };
        self.note_call(self.stack.after, to);
        self.push(kind, Some(self.stack.after), to);
    }

    /// Goes on in the innermost frame. If `to` is in another function, that is a tail call.
    pub(super) fn go_on(&mut self, to: Place) {
        if self.top().is_none_or(|top| top.code != to.function) {
            self.replace(to);
        }
    }

    /// Goes on in the frame at `depth`.
    pub(super) fn unwind(&mut self, depth: usize, to: Place) {
        self.truncate(depth + 1);
        self.go_on(to);
    }

    /// Returns from the frame that `to` is the return address of, if there is one.
    fn try_return(&mut self, to: Place) -> bool {
        let restarted = Some(to.ip.wrapping_add(SYSCALL_SIZE));
        let found = self.stack.chain.find(|frame| {
            frame.resume == Some(to.ip) || frame.kind.is_from_outside() && frame.resume == restarted
        });
        found.inspect(|&depth| self.unwind(depth - 1, to)).is_some()
    }

    /// A jump that stays in the innermost frame, unless it is a call or a return in disguise.
    fn jump_out(&mut self, top: Frame, clues: Clues, to: Place) {
        let is_leaving = to.is_entry || !top.holds(to);
        let pushed = clues.label.filter(|&(label, used)| match used {
            LabelUse::Pushed => true,
            LabelUse::Stored => label == self.stack.after,
            LabelUse::Chained => false,
        });
        if let Some((resume, _)) = pushed.filter(|_| is_leaving) {
            self.note_call(resume, to);
            return self.push(Kind::Call, Some(resume), to);
        }
        // The kernel has sent the thread to code that mends something and jumps back, such as the
        // abort handler of a restartable sequence.
        if top.kind == Kind::Interrupt
            && is_leaving
            && to.has_symbol
            && !to.is_entry
            && let [.., interrupted, _] = self.stack.chain.frames[..]
            && interrupted.holds(to)
        {
            return self.unwind(self.depth() - 2, to);
        }
        self.go_on(to);
    }

    /// A return or an indirect jump. Returns false if, as far as the `clues` tell, the stack pointer
    /// is where the innermost frame had it.
    fn try_leap(&mut self, top: Frame, clues: Clues, to: Place) -> bool {
        let Some(load) = clues.load else { return false };
        let is_return = self.stack.exit == Exit::Return;
        if self.is_resumption(to) {
            self.switch_stack(to);
        } else if is_return && top.resume == Some(to.ip) {
            return false;
        } else if let Some(landing) = self.announced_landing(top, to) {
            self.land(landing, to);
        } else if self.try_return(to) {
        } else if load == Load::MaybeOwn && !(is_return && to.is_entry) {
            return false;
        } else if to.has_symbol
            && !to.is_entry
            && let Some(landing) = self.landing_in_function(to, self.depth())
        {
            self.land(landing, to);
        } else {
            self.switch_stack(to);
        }
        true
    }

    fn jump(&mut self, top: Frame, clues: Clues, to: Place) {
        if to.is_entry || to.has_symbol && top.holds(to) {
            return self.jump_out(top, clues, to);
        }
        if to.has_symbol && top.resume == Some(to.ip) {
            return self.unwind(self.depth() - 2, to);
        }
        match self.landing(top, to) {
            Some(landing) => self.land(landing, to),
            None if self.is_unwinder(top) => self.switch_stack(to),
            None => self.jump_out(top, clues, to),
        }
    }

    /// A near return to another address than the innermost call left.
    #[cold]
    fn return_elsewhere(&mut self, top: Frame, clues: Clues, to: Place) {
        if self.try_return(to) {
            return;
        }
        let is_from_outside = top.kind.is_from_outside() && self.depth() > 1;
        let is_near = top.resume.is_some_and(|it| to.ip.wrapping_sub(it) < LONGEST_SKIP);
        let skips_data = is_near && self.stack.chain.frames[self.depth() - 2].holds(to);
        if top.kind == Kind::Inner {
            // A retpoline, which stands for an indirect jump.
            self.pop();
            let Some(top) = self.top() else { return };
            // The function that jumped to the thunk goes on.
            if to.has_symbol && self.stack.last_replaced == (top.serial, to.function) {
                return self.replace(to);
            }
            self.jump(top, clues, to);
        } else if is_from_outside && top.resume == Some(to.ip.wrapping_sub(CALL_SIZE)) {
            // The kernel was in the middle of patching a call in, and its trap handler made that.
            self.unwind(self.depth() - 2, to);
        } else if is_from_outside {
            self.return_from_handler(top, to);
        } else if self.depth() == 1 && !to.is_entry {
            self.return_to_unknown(to);
        } else if self.shared.suspended.any_waits_at(self.process, to.ip) {
            self.switch_stack(to);
        } else if to.is_entry {
            self.jump_out(top, clues, to);
        } else if top.first_code != top.code && top.first_code == to.function && to.has_symbol {
            // What looked like a tail call had been given a return address.
            self.replace(to);
        } else if skips_data && to.has_symbol {
            self.unwind(self.depth() - 2, to);
        } else if let Some(landing) = self.landing(top, to) {
            self.land(landing, to);
        } else if is_near && !to.has_symbol {
            self.unwind(self.depth() - 2, to);
        } else if !to.has_symbol || top.holds(to) {
            self.go_on(to);
        } else {
            self.switch_stack(to);
        }
    }

    /// What was taken for a signal handler returns to `to`.
    fn return_from_handler(&mut self, top: Frame, to: Place) {
        if to.is_entry || !Text::at(self.code.space(), to.ip).follows_call(to.ip) {
            self.replace(to);
            if let Some(top) = self.stack.chain.frames.last_mut() {
                top.kind = Kind::Restorer;
            }
        } else {
            // An instruction called it, while tracing was paused.
            let entered = if top.first_code == top.code { top.shown } else { top.first_code };
            self.shared.resume_points.insert(entered);
            self.lose_callers(to);
        }
    }

    /// A return from an interrupt or a system call.
    #[cold]
    fn return_far(&mut self, after: u64, to: Place) {
        self.code.functions.note_arrival(to);
        // Kernels return to the next instruction in order to serialise the processor.
        if to.ip == after {
            return self.go_on(to);
        }
        if !self.try_return(to) {
            let depth = self.stack.chain.find(|frame| frame.kind.is_from_outside()).unwrap_or(0);
            let resume = self.stack.chain.frames[depth].resume;
            self.truncate(depth);
            self.surface(Kind::Interrupt, resume, to);
        }
    }

    /// Tracing starts again at `to`, after `exit` led out of the traced code.
    fn come_back(&mut self, top: Frame, exit: Exit, after: u64, to: Place) {
        self.code.functions.note_arrival(to);
        let is_jump = matches!(exit, Exit::Direct | Exit::IndirectJump);
        let is_return = matches!(exit, Exit::Return | Exit::FarReturn);
        let is_restart = exit == Exit::FarCall && to.ip == after.wrapping_sub(SYSCALL_SIZE);
        let expects_after = !(is_return || is_jump && to.is_entry);
        if exit != Exit::Interrupt || to.ip != after {
            self.stack.clues = Clues::default();
        }
        if is_restart || to.ip == after && expects_after {
            return self.go_on(to);
        }
        if self.try_return(to) {
            return self.catch_up();
        }
        if is_jump && !to.is_entry && top.holds(to) {
            return self.go_on(to);
        }
        let resume =
            if is_jump || is_return { self.pop().and_then(|it| it.resume) } else { Some(after) };
        self.catch_up();
        let is_kernel = matches!(exit, Exit::Interrupt | Exit::FarCall | Exit::FarReturn);
        self.surface(if is_kernel { Kind::Interrupt } else { Kind::Callback }, resume, to);
    }

    /// Control comes to `to` from the kernel or from untraced code, and not to `resume`, where
    /// the innermost frame was expected to go on. A new frame would be of this `kind`.
    #[cold]
    fn surface(&mut self, kind: Kind, mut resume: Option<u64>, to: Place) {
        // The last signal is over, even if the kernel delivers the next before it resumes.
        if self.top().is_some_and(|top| top.kind == Kind::Restorer) {
            resume = self.pop().and_then(|restorer| restorer.resume);
        }
        let Some(top) = self.top() else {
            if self.try_inherit(to) {
                return;
            }
            return if to.is_entry { self.start(to) } else { self.return_to_unknown(to) };
        };
        let is_in_top = to.has_symbol && top.holds(to);
        // A trace without records tells of an exec only by the name of the function.
        let is_exec = self.code.functions.role(top.code) == Role::Exec && !top.holds(to);
        if is_exec || self.stack.has_new_program {
            self.restart(None);
            self.start(to);
        } else if !is_in_top && Text::at(self.code.space(), to.ip).is_rseq_abort(to.ip) {
            self.abort_sequence(top, resume, to);
        } else if !to.is_entry && is_in_top {
            self.go_on(to);
        } else if to.is_entry || !to.has_symbol {
            if kind == Kind::Interrupt && self.is_end_of_pause(to) {
                return self.lose_callers(to);
            }
            // A signal handler or a callback.
            self.push(kind, resume, to);
        } else if let Some(landing) = self.landing(top, to) {
            self.land(landing, to);
        } else {
            self.switch_stack(to);
        }
    }

    /// The kernel has broken off a restartable sequence, and goes on at its abort handler `to`.
    /// That belongs to the interrupted function, wherever it lies, and is no call of anything.
    fn abort_sequence(&mut self, top: Frame, resume: Option<u64>, to: Place) {
        if top.code != to.function {
            let function = self.code.functions.entered_at(to);
            self.add(Kind::Interrupt, resume, to.function, function);
            self.enter(function, false);
        }
    }

    /// Whether the kernel's coming back at `to` is the end of a pause in the tracing, and no signal.
    fn is_end_of_pause(&mut self, to: Place) -> bool {
        let frames = self.stack.chain.innermost_first();
        frames.filter(|(_, frame)| frame.kind == Kind::Interrupt).count() >= MOST_NESTED_SIGNALS
            || self.shared.resume_points.contains(&self.code.functions.entered_at(to))
    }
}
