//! What is known about the call stack of one thread.

use super::{
    Break, Watcher,
    call_sites::Site,
    clue::{LabelUse, Load},
    fragment::Exit,
};
use crate::analysis::{
    functions::{FunctionId, Place},
    profile::TimeUnit,
};
use libipt_recording::is_kernel_address;

/// How many frames or labels a search looks at, so that no trace can make each step slow.
pub(super) const SEARCH_DEPTH: usize = 1 << 12;
/// How many of the innermost frames the abort of a transaction can bring back.
const RESTORED_FRAMES: usize = 16;
/// A frame with more labels than this forgets those that it took first.
const MOST_LABELS_PER_FRAME: usize = 16;

/// How a frame came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Call,
    /// A call right after a load of the stack pointer, so perhaps the first frame of a coroutine.
    OtherStack,
    /// A call within a function, as in a retpoline. Watchers are not told of it.
    Inner,
    /// An interrupt, a system call or a signal.
    Interrupt,
    /// A call from code that is not traced.
    Callback,
    /// A signal handler has returned to this code, which asks the kernel to resume.
    Restorer,
}

impl Kind {
    /// Whether the kernel or untraced code made it, and not the frame under it.
    pub(super) fn is_from_outside(self) -> bool {
        matches!(self, Self::Interrupt | Self::Callback | Self::Restorer)
    }
}

/// Tells a frame from all others. On one stack, an inner frame has a greater one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(u64);

impl Serial {
    #[inline]
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub(super) kind: Kind,
    /// The frame under it made no call, but was broken off before the instruction at `resume`.
    #[cfg(feature = "cli")]
    pub(super) interrupts: bool,
    /// Where the frame under it goes on.
    pub(super) resume: Option<u64>,
    /// The [function](crate::analysis::functions::Place::function) of the code that runs in it.
    pub(super) code: FunctionId,
    /// The same before any tail call.
    pub(super) first_code: FunctionId,
    /// What watchers were told; for code without a symbol, more than `code` says.
    pub(super) shown: FunctionId,
    pub(super) serial: Serial,
}

impl Frame {
    /// Whether `place` lies in the function that runs in it.
    pub(super) fn holds(&self, place: Place) -> bool {
        self.code == place.function
    }
}

/// An address to which a jump may come back in a frame: a handler, or the return from `setjmp`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Label {
    pub(super) address: u64,
    pub(super) frame: Serial,
    pub(super) kind: LabelKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LabelKind {
    Taken(LabelUse),
    SetJump,
    /// A jump was thought to land here, but may have been meant for another frame.
    Guessed,
}

/// What has been seen since the last call, return or indirect jump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Clues {
    pub(super) load: Option<Load>,
    pub(super) label: Option<(u64, LabelUse)>,
}

/// The frames of one thread or coroutine, and what goes with them when it is suspended.
#[derive(Clone, Debug, Default)]
pub(super) struct Chain {
    /// The outermost comes first.
    pub(super) frames: Vec<Frame>,
    /// In the order of their frames, some of which may have returned.
    pub(super) labels: Vec<Label>,
    /// A jump may have landed in another frame than was thought. That has no effect any more once
    /// there are only this many frames.
    pub(super) guess_ends_at: Option<usize>,
    /// Set if there are callers that the trace may once have shown, but which is not known.
    pub(super) lost: Option<Lost>,
    /// Its outermost frame was called by code that the trace does not show.
    pub(super) lacks_callers: bool,
    /// While it is suspended: it stands for several, which cannot be told apart.
    pub(super) has_twins: bool,
}

/// What may help to find the callers of a chain again.
#[derive(Clone, Debug, Default)]
pub(super) struct Lost {
    /// The addresses at which its outermost frames went on, the earliest first. They begin the key
    /// of a [suspended](super::suspended) chain.
    pub(super) trail: Vec<u64>,
    /// The frames that the thread had before, in case it has not left that stack after all.
    pub(super) before: Vec<Frame>,
    /// What has run since it was last resumed. That is unsure unless the callers are found.
    pub(super) instructions: u64,
}

impl Chain {
    /// The functions that watchers have been told of, the outermost first.
    pub(super) fn shown(&self) -> impl Iterator<Item = FunctionId> {
        self.frames.iter().filter(|frame| frame.kind != Kind::Inner).map(|frame| frame.shown)
    }

    /// The serials of their frames.
    pub(super) fn serials(&self) -> impl Iterator<Item = Serial> {
        self.frames.iter().filter(|frame| frame.kind != Kind::Inner).map(|frame| frame.serial)
    }

    /// The depth of the innermost frame that `fits`, counted from zero.
    pub(super) fn find(&self, mut fits: impl FnMut(&Frame) -> bool) -> Option<usize> {
        self.innermost_first().find(|(_, frame)| fits(frame)).map(|(depth, _)| depth)
    }

    /// The frames within reach of a search, with their depths.
    pub(super) fn innermost_first(&self) -> impl Iterator<Item = (usize, &Frame)> {
        self.frames.iter().enumerate().rev().take(SEARCH_DEPTH)
    }

    pub(super) fn depth_of(&self, serial: Serial) -> Option<usize> {
        self.frames.binary_search_by_key(&serial, |frame| frame.serial).ok()
    }

    /// The labels of frames that are still there, the latest first, with the depths of those.
    pub(super) fn live_labels(&self) -> impl Iterator<Item = (usize, &Label)> {
        let labels = self.labels.iter().rev().take(SEARCH_DEPTH);
        labels.filter_map(|label| Some((self.depth_of(label.frame)?, label)))
    }

    /// The depth of the frame that last called `setjmp`, and the address that it returned to.
    pub(super) fn last_setjmp(&self) -> Option<(usize, u64)> {
        let (depth, label) = self.live_labels().find(|(_, it)| it.kind == LabelKind::SetJump)?;
        Some((depth, label.address))
    }

    /// Gives the innermost frame a label.
    pub(super) fn add_label(&mut self, address: u64, kind: LabelKind) {
        let Some(frame) = self.frames.last().map(|top| top.serial) else { return };
        while let Some(last) = self.labels.last()
            && self.depth_of(last.frame).is_none()
        {
            self.labels.pop();
        }
        self.remove_label(address, kind);
        let first = self.labels.partition_point(|label| label.frame < frame);
        if self.labels.len() - first >= MOST_LABELS_PER_FRAME {
            self.labels.remove(first);
        }
        self.labels.push(Label { address, frame, kind });
    }

    /// Takes a label from the innermost frame, if it has it.
    pub(super) fn remove_label(&mut self, address: u64, kind: LabelKind) {
        let Some(frame) = self.frames.last().map(|top| top.serial) else { return };
        let first = self.labels.partition_point(|label| label.frame < frame);
        let is_it = |it: &Label| (it.frame, it.address, it.kind) == (frame, address, kind);
        if let Some(index) = self.labels[first..].iter().position(is_it) {
            self.labels.remove(first + index);
        }
    }

    /// Takes away the frames from `depth` on, as a chain without callers.
    pub(super) fn split_off(&mut self, depth: usize) -> Self {
        let mut frames = self.frames.split_off(depth);
        let Some(first) = frames.first_mut() else { return Self::default() };
        *first = Frame { kind: Kind::Call, resume: None, ..*first };
        let labels =
            self.labels.split_off(self.labels.partition_point(|it| it.frame < first.serial));
        let guess_ends_at = self.guess_ends_at.map(|end| end.saturating_sub(depth));
        self.guess_ends_at.take_if(|end| *end >= depth);
        Self { frames, labels, guess_ends_at, ..Self::default() }
    }
}

/// The state of one thread.
#[derive(Clone, Debug, Default)]
pub(super) struct Stack {
    pub(super) chain: Chain,
    /// The callers of the function that `--function` selects, which the watcher is not told of.
    pub(super) unshown: usize,
    /// How the last fragment ended. What that does to the stack depends on where the next one starts.
    pub(super) exit: Exit,
    /// The address after the last fragment.
    pub(super) after: u64,
    /// That of the last fragment.
    pub(super) site: Site,
    pub(super) clues: Clues,
    /// Tracing has been off since the last fragment.
    pub(super) was_untraced: bool,
    /// When tracing went on again after a [return](Self::has_returned_to_untraced). The watcher is
    /// told once that frame is gone, since the time until then is no part of its call.
    pub(super) back_at: Option<(u64, TimeUnit)>,
    /// The system call that it is in has replaced the program.
    pub(super) has_new_program: bool,
    /// The frame that another function took over last, and the function that ran in it before.
    pub(super) last_replaced: (Serial, FunctionId),
    /// The next interrupt is the abort of a transaction.
    pub(super) is_aborting: bool,
    /// The innermost frames at the start of the last transaction, and the depth of the first.
    pub(super) checkpoint: (usize, Vec<Frame>),
}

impl Stack {
    /// Tells `watcher` that the frames which it knows go, for the reason `why` if they have not
    /// returned.
    pub(super) fn leave_all<W: Watcher>(
        &self,
        watcher: &mut W,
        state: &mut W::PerThread,
        why: Option<Break>,
    ) {
        let known = || self.chain.serials().skip(self.unshown);
        why.inspect(|&why| watcher.set_aside(state, known(), why));
        known().for_each(|_| watcher.leave(state));
    }

    /// The innermost function has returned to code that is not traced, as with an address filter. Its
    /// frame stays until it is known where control comes back.
    pub(super) fn has_returned_to_untraced(&self) -> bool {
        self.was_untraced && matches!(self.exit, Exit::Return | Exit::FarReturn)
    }

    /// Takes such a frame away at the end of the trace.
    pub(super) fn complete_return<W: Watcher>(
        &mut self,
        watcher: &mut W,
        state: &mut W::PerThread,
    ) {
        if self.has_returned_to_untraced()
            && self.chain.frames.pop_if(|top| top.kind != Kind::Inner).is_some()
        {
            watcher.leave(state);
        }
    }

    /// Whether that is where it stopped or, if the kernel is traced, runs.
    pub(super) fn is_in_system_call(&self) -> bool {
        self.exit == Exit::FarCall || is_kernel_address(self.after)
    }

    pub(super) fn begin_transaction(&mut self) {
        let frames = &self.chain.frames;
        let base = frames.len().saturating_sub(RESTORED_FRAMES);
        self.checkpoint = (base, frames[base..].to_vec());
    }
}
