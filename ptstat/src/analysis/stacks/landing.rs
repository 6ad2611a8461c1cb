//! In which outer frame a `longjmp`, an exception or any other jump to a handler lands.

use super::{
    Role, Watcher,
    clue::LabelUse,
    frames::Frames,
    stack::{Frame, Kind, LabelKind},
};
use crate::analysis::functions::Place;

/// A wrong guess leaves frames behind, and a loop would add more in each round. So once this many
/// frames have been guessed for one address, the innermost of them takes all further jumps there.
const MOST_GUESSES: usize = 4;
/// A function may return this far past its return address, to skip data that follows the call.
pub(super) const LONGEST_SKIP: u64 = 256;

/// The frame that a jump lands in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Landing {
    depth: usize,
    /// The depth of the outermost frame that it could be.
    outermost: usize,
    is_guess: bool,
}

impl Landing {
    pub(super) fn sure(depth: usize) -> Self {
        Self { depth, outermost: depth, is_guess: false }
    }

    /// The first of the frames at `depths` that has the least `rank`.
    fn among<R: Ord>(depths: &[usize], rank: impl Fn(usize) -> R) -> Option<Self> {
        let depth = depths.iter().copied().min_by_key(|&depth| rank(depth))?;
        let is_guess = depths.iter().any(|&other| other != depth);
        Some(Self { depth, outermost: depths.iter().copied().min()?, is_guess })
    }
}

impl<W: Watcher> Frames<'_, W> {
    pub(super) fn is_unwinder(&self, frame: Frame) -> bool {
        matches!(self.code.functions.role(frame.code), Role::Unwind | Role::ResumeUnwind)
    }

    /// Where control lands at `to`, which is in no frame's way. The innermost frame is left.
    pub(super) fn landing(&mut self, top: Frame, to: Place) -> Option<Landing> {
        if !to.has_symbol && !self.is_unwinder(top) {
            return self.landing_after_call(top, to);
        }
        self.announced_landing(top, to).or_else(|| self.landing_in_function(to, self.depth() - 1))
    }

    /// The frame that has said that control may come to `to`.
    pub(super) fn announced_landing(&mut self, top: Frame, to: Place) -> Option<Landing> {
        let chain = &self.stack.chain;
        let labels = chain.live_labels();
        let labels = labels.filter(|(_, it)| it.address == to.ip && it.kind != LabelKind::Guessed);
        let depths: Vec<_> = labels.map(|(depth, _)| depth).collect();
        Landing::among(&depths, |_| ())
            .or_else(|| self.landing_at_pad(to))
            .or_else(|| self.landing_after_call(top, to))
    }

    /// The innermost frame whose open call has `to` as its landing pad in the exception table.
    fn landing_at_pad(&mut self, to: Place) -> Option<Landing> {
        let space = self.code.space().clone();
        let functions = &mut self.code.functions;
        let callee = self.stack.chain.find(|frame| {
            // A call that never returns may be the last instruction of its function. A signal comes
            // before the instruction at which the frame would resume.
            let back = u64::from(frame.kind != Kind::Interrupt);
            let at = frame.resume.and_then(|resume| resume.checked_sub(back));
            at.and_then(|at| functions.landing_pad(&space, at)) == Some(to.ip)
        })?;
        Some(Landing::sure(callee - 1))
    }

    /// The frame whose call of code without a symbol, which may be `setjmp`, returned to `to`.
    fn landing_after_call(&self, top: Frame, to: Place) -> Option<Landing> {
        let depth = self.frame_of_call_site(to)?;
        // Without symbols, a switch in a recursive function looks much like a `longjmp`.
        (self.stack.chain.frames[depth].shown != top.shown).then(|| Landing::sure(depth))
    }

    /// One of the outermost `count` frames that runs the function of `to`. A handler lies close to
    /// the call that it guards, so that is the one whose open call is the nearest.
    pub(super) fn landing_in_function(&self, to: Place, count: usize) -> Option<Landing> {
        let chain = &self.stack.chain;
        let callee = |depth: usize| chain.frames.get(depth + 1);
        let has_cleaned_up = |depth| {
            callee(depth).is_some_and(|it| self.code.functions.role(it.code) == Role::ResumeUnwind)
        };
        let fits = |&(depth, frame): &(usize, &Frame)| {
            depth < count && frame.holds(to) && !has_cleaned_up(depth)
        };
        let depths: Vec<_> = chain.innermost_first().filter(fits).map(|(depth, _)| depth).collect();
        let open_call = |depth| callee(depth).map_or(Some(self.stack.after), |it| it.resume);
        Landing::among(&depths, |depth| open_call(depth).map_or(u64::MAX, |it| it.abs_diff(to.ip)))
    }

    /// Leaves the frames above `landing`, and goes on at `to`.
    pub(super) fn land(&mut self, landing: Landing, to: Place) {
        let Landing { mut depth, outermost, is_guess } = landing;
        if is_guess {
            let labels = self.stack.chain.live_labels();
            let mut guesses =
                labels.filter(|(_, it)| (it.address, it.kind) == (to.ip, LabelKind::Guessed));
            if let (Some((innermost, _)), Some(_)) = (guesses.next(), guesses.nth(MOST_GUESSES - 2))
            {
                depth = depth.min(innermost);
            }
        }
        self.unwind(depth, to);
        let chain = &mut self.stack.chain;
        chain.remove_label(to.ip, LabelKind::Taken(LabelUse::Chained));
        if is_guess {
            chain.add_label(to.ip, LabelKind::Guessed);
            // Later returns show how deep the jump really landed.
            let end = depth.min(outermost + 1);
            chain.guess_ends_at = Some(chain.guess_ends_at.map_or(end, |other| other.min(end)));
        }
    }
}
