//! Reading one block from the code.

use crate::{
    ErrorKind,
    code::{Class, Code, Fetcher, Shape},
    flow::Options,
    image::Region,
};

/// The instructions of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::flow) struct Extent {
    pub(in crate::flow) ip: u64,
    /// In an empty block this is `ip`, and `last` has no size.
    pub(in crate::flow) last_ip: u64,
    pub(in crate::flow) last: Shape,
    pub(in crate::flow) count: u16,
}

impl Extent {
    pub(in crate::flow) fn empty(ip: u64) -> Self {
        Self { ip, last_ip: ip, ..Self::default() }
    }

    /// Where the block leads, if its last instruction needs no trace or is taken.
    #[inline]
    pub(in crate::flow) fn target(&self) -> u64 {
        self.last.target(self.last_ip)
    }
}

/// Why a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::flow) enum Exit {
    /// Another block follows at [`Extent::target`].
    Next,
    /// The last instruction needs trace.
    Branch,
    /// The goal's event comes right after the last instruction.
    Event,
    /// The goal's event belongs at [`Extent::target`].
    Arrived,
    /// The last instruction jumps over the [mark](PTWRITE_MARK) of an emulated PTWRITE.
    PtWriteMark,
    NoCode,
    BadInstruction,
    EndlessLoop,
}

impl Exit {
    pub(in crate::flow) fn error(self, extent: &Extent) -> Option<ErrorKind> {
        let ip = extent.target();
        match self {
            Self::NoCode => Some(ErrorKind::NoCode { ip }),
            Self::BadInstruction => Some(ErrorKind::BadInstruction { ip }),
            Self::EndlessLoop => Some(ErrorKind::EndlessLoop { ip }),
            Self::Next | Self::Branch | Self::Event | Self::Arrived | Self::PtWriteMark => None,
        }
    }
}

/// What a bound walk looks for. Each question is about the block as read so far.
pub(in crate::flow) trait Goal {
    /// Whether it comes right after the last instruction. That `ends_block` if it is a direct
    /// branch at which the options end blocks.
    fn follows(&self, extent: &Extent, ends_block: bool) -> bool;

    /// Whether it belongs at the [target](Extent::target).
    fn is_at(&self, extent: &Extent) -> bool;

    /// Whether it lies a number of instructions ahead, so that a loop cannot keep the walk from it.
    fn is_counted(&self) -> bool;
}

/// What [`scan`] found.
#[derive(Clone, Copy, Debug)]
pub(in crate::flow) struct Scanned {
    pub(in crate::flow) extent: Extent,
    pub(in crate::flow) exit: Exit,
    /// `None` unless all its instructions lie in one region that other images may have too.
    pub(super) footprint: Option<Footprint>,
}

impl Scanned {
    pub(in crate::flow) fn empty(ip: u64, exit: Exit) -> Self {
        Self { extent: Extent::empty(ip), exit, footprint: None }
    }
}

/// Where the instructions of a block lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Footprint {
    pub(super) region: Window,
    /// The addresses of their lowest and their highest byte.
    pub(super) lowest: u64,
    pub(super) highest: u64,
}

/// A [`Region`] without its borrow: which bytes of which buffer lie at which address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) start: u64,
    pub(super) size: u64,
    pub(super) buffer: usize,
    pub(super) offset: u64,
}

impl Window {
    #[inline]
    pub(super) fn of(region: &Region<'_>) -> Option<Self> {
        let source = region.source?;
        Some(Self {
            start: region.start,
            size: region.bytes.len() as u64,
            buffer: source.buffer_id(),
            offset: source.buffer_offset_of(region.bytes) as u64,
        })
    }

    #[inline]
    pub(super) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }

    pub(super) fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.start)
    }
}

/// Reads the block at `ip`, up to the `goal` if there is one. `on_call` gets each return address.
#[inline(always)]
pub(in crate::flow) fn scan(
    mut fetcher: Fetcher<'_>,
    ip: u64,
    options: &Options,
    goal: Option<&dyn Goal>,
    mut on_call: impl FnMut(u64),
) -> Scanned {
    let is_counted = goal.is_some_and(Goal::is_counted);
    let mut extent = Extent::empty(ip);
    let mut guard = LoopGuard::at(ip);
    let mut first_region = Region::default();
    let (mut lowest, mut highest) = (ip, ip);
    let exit = loop {
        // Most instructions are no branch, and a free walk needs no check for those. The last that
        // a block has room for is left to the checks below.
        if goal.is_none()
            && extent.count != 0
            && let Some((count, last_ip, last)) =
                fetcher.skip_plain(extent.target(), u16::MAX - 1 - extent.count)
        {
            lowest = lowest.min(extent.target());
            extent = Extent { last_ip, last, count: extent.count + count, ..extent };
            highest = highest.max(last.end(last_ip).wrapping_sub(1));
        }
        let ip = extent.target();
        // A free walk stays in one region, a bound walk in one section.
        let size = first_region.bytes.len() as u64;
        if goal.is_none() && size != 0 && ip.wrapping_sub(first_region.start) >= size {
            break Exit::Next;
        }
        let fetched = fetcher.shape(ip);
        if let Err(ErrorKind::NoCode { .. }) = fetched {
            break if goal.is_none() && extent.count > 0 { Exit::Next } else { Exit::NoCode };
        }
        if extent.count == 0 {
            first_region = *fetcher.region();
        } else if fetcher.region().section != first_region.section {
            break Exit::Next;
        }
        let Ok(shape) = fetched else { break Exit::BadInstruction };

        extent = Extent { last_ip: ip, last: shape, count: extent.count + 1, ..extent };
        lowest = lowest.min(ip);
        highest = highest.max(ip.saturating_add(u64::from(shape.size) - 1));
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
        if shape.displacement == PTWRITE_MARK.len() as i32
            && shape.class == Class::Jump
            && options.emulated_ptwrite
        {
            // The block depends on the bytes that are jumped over, whatever they are.
            highest = highest.max(shape.end(ip).saturating_add(PTWRITE_MARK.len() as u64 - 1));
            if is_ptwrite_mark(fetcher.code(), shape.end(ip)) {
                break Exit::PtWriteMark;
            }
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
    let region = (options.share_code && extent.count > 0).then(|| Window::of(&first_region));
    // The last instruction may wrap round to address 0, which `highest` cannot show.
    let region = region.flatten().filter(|it| it.contains(lowest) && it.contains(highest));
    let footprint =
        region.filter(|_| highest != u64::MAX).map(|region| Footprint { region, lowest, highest });
    Scanned { extent, exit, footprint }
}

/// What the jump at the start of perf's emulated PTWRITE passes over: a `ud2` and a text.
const PTWRITE_MARK: [u8; 16] = *b"\x0f\x0bperf,ptwrite  ";

#[cold]
fn is_ptwrite_mark(code: &Code, address: u64) -> bool {
    let mut bytes = [0; PTWRITE_MARK.len()];
    code.image.read(code.space, address, &mut bytes);
    bytes == PTWRITE_MARK
}

/// Notices that a walk without help from the trace has come round in a circle, from which it can
/// never escape. This is Brent's algorithm: it remembers one address, ever less often.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::flow) struct LoopGuard {
    mark: Option<u64>,
    steps: u64,
}

impl LoopGuard {
    fn at(ip: u64) -> Self {
        Self { mark: Some(ip), steps: 0 }
    }

    /// An address that the walk has been at.
    pub(in crate::flow) fn mark(&self) -> Option<u64> {
        self.mark
    }

    #[inline]
    pub(in crate::flow) fn returns_to(&mut self, ip: u64) -> bool {
        let is_back = self.mark == Some(ip);
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.mark = Some(ip);
        }
        is_back
    }
}
