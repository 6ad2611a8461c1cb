//! The ways in which two stacks of one instruction are known to differ. Each needs evidence from
//! gdb or from the run, so that none can excuse a wrong stack of ours.

use std::collections::BTreeMap;

use crate::{
    functions::Functions,
    gdb::{self, Seen},
    ours,
    programs::Run,
};

/// A sample that differs in several ways has the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Agrees,
    SignalTrampoline,
    StrippedColdCode,
    AboutToJump,
    NoUnwindTable,
    Unexplained,
}

impl Kind {
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Agrees => "The same frames",
            Self::SignalTrampoline => "gdb also has `<signal handler called>` under a handler",
            Self::StrippedColdCode => "gdb has `??` for stripped cold code, and we its function",
            Self::AboutToJump => "gdb loses callers just before longjmp or an exception lands",
            Self::NoUnwindTable => "gdb guesses wrong in code without an unwind table",
            Self::Unexplained => "Unexplained",
        }
    }
}

/// These load the registers of the frame that they go to, or overwrite their own return address,
/// before they jump.
const JUMPERS: [&str; 4] =
    ["__longjmp", "____longjmp_chk", "_Unwind_RaiseException", "_Unwind_Resume"];

pub(crate) struct Judge<'a> {
    pub(crate) run: &'a Run,
    pub(crate) seen: &'a Seen,
    pub(crate) functions: &'a Functions<'a>,
}

impl Judge<'_> {
    /// How `ours` differs from gdb's stack at `step`.
    pub(crate) fn kind(&self, step: usize, ours: &[ours::Frame]) -> Kind {
        let gdbs = self.seen.stack(step);
        let failure = || (0..ours.len()).find_map(|depth| self.gdb_fails_at(depth, ours, gdbs));
        self.compare(ours, gdbs).or_else(failure).unwrap_or(Kind::Unexplained)
    }

    /// `None` unless both have the same frames, however they show them.
    fn compare(&self, ours: &[ours::Frame], gdbs: &[gdb::Frame]) -> Option<Kind> {
        let kept = without_trampolines(gdbs);
        if ours.len() != kept.len() {
            return None;
        }
        let least = if kept.len() == gdbs.len() { Kind::Agrees } else { Kind::SignalTrampoline };
        let mut pairs = ours.iter().zip(kept);
        pairs.try_fold(least, |kind, (ours, gdbs)| Some(kind.max(self.compare_frame(ours, gdbs)?)))
    }

    fn compare_frame(&self, ours: &ours::Frame, gdbs: u64) -> Option<Kind> {
        if self.functions.are_same(self.entry(ours), gdbs) {
            return Some(Kind::Agrees);
        }
        self.is_stripped_cold_code(ours, gdbs).then_some(Kind::StrippedColdCode)
    }

    /// Whether `address` is in nameless code that the function of `frame` jumped to while it had
    /// something on the stack, so not as a tail call.
    fn is_stripped_cold_code(&self, frame: &ours::Frame, address: u64) -> bool {
        let (Run { ips, stack_pointers, .. }, functions) = (self.run, self.functions);
        let bounds = functions.bounds(self.entry(frame)).zip(functions.bounds(address));
        let Some((hot, cold)) = bounds.filter(|_| functions.symbol(address).is_none()) else {
            return false;
        };
        (frame.began + 1..ips.len()).find(|&step| cold.contains(&ips[step])).is_some_and(|step| {
            hot.contains(&ips[step - 1])
                && stack_pointers[step] == stack_pointers[step - 1]
                && stack_pointers[step] < stack_pointers[frame.began]
        })
    }

    /// Why gdb cannot get past our frame at `depth`, if it has a known reason. It must agree up to
    /// that frame, and have agreed on the callers when the frame began.
    fn gdb_fails_at(
        &self,
        depth: usize,
        ours: &[ours::Frame],
        gdbs: &[gdb::Frame],
    ) -> Option<Kind> {
        let inner = &gdbs[gdbs.len().checked_sub(ours.len() - depth)?..];
        self.compare(&ours[depth..], inner)?;
        self.compare(&ours[..=depth], self.seen.stack(ours[depth].began))?;
        let address = inner[0].address;
        if self.functions.symbol(address).is_some_and(|symbol| JUMPERS.contains(&symbol)) {
            return Some(Kind::AboutToJump);
        }
        self.functions.bounds(address).is_none().then_some(Kind::NoUnwindTable)
    }

    /// Complaints about functions of ours that are one for gdb, such as `f` and `f.cold`. Either
    /// would pass for gdb's frame.
    pub(crate) fn split_functions<'f>(
        &self,
        frames: impl Iterator<Item = &'f ours::Frame>,
    ) -> Vec<String> {
        let frames = frames.filter(|frame| self.functions.has_known_bounds(self.entry(frame)));
        let functions = BTreeMap::from_iter(frames.map(|frame| (frame.first_step, frame)));
        let complaint = |frame: &&ours::Frame| {
            let mut earlier = functions.range(..frame.first_step).map(|(_, other)| other);
            let other =
                earlier.find(|it| self.functions.are_same(self.entry(it), self.entry(frame)))?;
            Some(format!("{} and {} are one function for gdb\n", other.name, frame.name))
        };
        functions.values().filter_map(complaint).collect()
    }

    /// Both stacks at `step`, for people.
    pub(crate) fn show(&self, step: usize, ours: &[ours::Frame]) -> String {
        let describe = |address| self.functions.describe(address);
        let ours =
            ours.iter().map(|it| format!("  ours: {}, {}\n", it.name, describe(self.entry(it))));
        let gdbs =
            self.seen.stack(step).iter().map(|it| format!("  gdb:  {}\n", describe(it.address)));
        format!("step {step}\n{}", String::from_iter(ours.chain(gdbs)))
    }

    /// An address in the function of `frame`.
    fn entry(&self, frame: &ours::Frame) -> u64 {
        self.run.ips[frame.first_step]
    }
}

/// The addresses of `frames`. A trampoline stays while it runs, as we have it then too.
fn without_trampolines(frames: &[gdb::Frame]) -> Vec<u64> {
    let (running, callers) = frames.split_last().expect("gdb has a frame");
    let callers = callers.iter().filter(|frame| !frame.is_trampoline);
    callers.chain([running]).map(|frame| frame.address).collect()
}
