//! Reading one block from the code.

use super::Options;
use crate::{
    ErrorKind,
    code::{Class, Code, Shape},
};

/// The instructions of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) ip: u64,
    /// In an empty block this is `ip`, and `last` has no size.
    pub(super) last_ip: u64,
    pub(super) last: Shape,
    pub(super) count: u16,
}

impl Extent {
    pub(super) fn empty(ip: u64) -> Self {
        Self { ip, last_ip: ip, ..Self::default() }
    }

    /// Where the block leads, if its last instruction needs no trace or is taken.
    #[inline]
    pub(super) fn target(&self) -> u64 {
        self.last.target(self.last_ip)
    }
}

/// Why a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// Another block follows at [`Extent::target`].
    Next,
    /// The last instruction needs trace.
    Branch,
    /// The goal's event comes right after the last instruction.
    Event,
    /// The goal's event belongs at [`Extent::target`].
    Arrived,
    NoCode,
    BadInstruction,
    EndlessLoop,
}

impl Exit {
    pub(super) fn error(self, extent: &Extent) -> Option<ErrorKind> {
        let ip = extent.target();
        match self {
            Self::NoCode => Some(ErrorKind::NoCode { ip }),
            Self::BadInstruction => Some(ErrorKind::BadInstruction { ip }),
            Self::EndlessLoop => Some(ErrorKind::EndlessLoop { ip }),
            Self::Next | Self::Branch | Self::Event | Self::Arrived => None,
        }
    }
}

/// What a bound walk looks for. Each question is about the block as read so far.
pub(super) trait Goal {
    /// Whether it comes right after the last instruction. That `ends_block` if it is a direct
    /// branch at which the options end blocks.
    fn follows(&self, extent: &Extent, ends_block: bool) -> bool;

    /// Whether it belongs at the [target](Extent::target).
    fn is_at(&self, extent: &Extent) -> bool;

    /// Whether it lies a number of instructions ahead, so that a loop cannot keep the walk from it.
    fn is_counted(&self) -> bool;
}

/// Reads the block at `ip`, up to the `goal` if there is one. `on_call` gets each return address.
#[inline(always)]
pub(super) fn scan(
    code: &Code,
    ip: u64,
    options: &Options,
    goal: Option<&dyn Goal>,
    mut on_call: impl FnMut(u64),
) -> (Extent, Exit) {
    let is_counted = goal.is_some_and(Goal::is_counted);
    let mut fetcher = code.fetcher();
    let mut extent = Extent::empty(ip);
    let mut guard = LoopGuard::at(ip);
    let mut home = None;
    let exit = loop {
        let ip = extent.target();
        let fetched = fetcher.shape(ip);
        if let Err(ErrorKind::NoCode { .. }) = fetched {
            break if goal.is_none() && extent.count > 0 { Exit::Next } else { Exit::NoCode };
        }
        // A free walk stays in one piece of a section, a bound walk in one section.
        let region = fetcher.region();
        let here = if goal.is_none() { region.start } else { region.section };
        if *home.get_or_insert(here) != here {
            break Exit::Next;
        }
        let Ok(shape) = fetched else { break Exit::BadInstruction };

        extent = Extent { last_ip: ip, last: shape, count: extent.count + 1, ..extent };
        if shape.pushes_return() {
            on_call(shape.end(ip));
        }
        let (is_direct, ends_block) = match shape.class {
            Class::Call => (true, options.end_on_call),
            Class::Jump => (true, options.end_on_jump),
            _ => (false, false),
        };
        if goal.is_some_and(|goal| goal.follows(&extent, ends_block)) {
            break Exit::Event;
        }
        if shape.class.needs_trace() {
            break Exit::Branch;
        }
        if goal.is_some_and(|goal| goal.is_at(&extent)) {
            break Exit::Arrived;
        }
        if is_direct && !is_counted && guard.returns_to(extent.target()) {
            break Exit::EndlessLoop;
        }
        if ends_block && !is_counted || extent.count == u16::MAX || fetcher.straddles(ip, shape) {
            break Exit::Next;
        }
    };
    (extent, exit)
}

/// Notices that a walk without help from the trace has come round in a circle, from which it can
/// never escape. This is Brent's algorithm: it remembers one address, ever less often.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LoopGuard {
    mark: Option<u64>,
    steps: u64,
}

impl LoopGuard {
    fn at(ip: u64) -> Self {
        Self { mark: Some(ip), steps: 0 }
    }

    /// An address that the walk has been at.
    pub(super) fn mark(&self) -> Option<u64> {
        self.mark
    }

    #[inline]
    pub(super) fn returns_to(&mut self, ip: u64) -> bool {
        let is_back = self.mark == Some(ip);
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.mark = Some(ip);
        }
        is_back
    }
}
