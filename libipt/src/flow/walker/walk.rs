//! Walking one block.

use super::{
    Action, Processor, Walk, Walker,
    errata::Skl014,
    placement::{Causes, Placement},
};
use crate::{
    ErrorKind,
    code::{Code, Instruction},
    flow::{
        Block, Options,
        cache::{Cache, ContextId, Exit, Extent, Goal, Scanned, scan},
        cursor::Cursor,
    },
};

/// The event that a bound walk looks for.
pub(super) struct EventGoal<'a> {
    /// A count is that of the instructions still to go.
    placement: Placement,
    skl014: Option<Skl014<'a>>,
}

impl EventGoal<'_> {
    pub(super) fn without_errata(placement: Placement) -> Self {
        Self { placement, skl014: None }
    }
}

impl Goal for EventGoal<'_> {
    fn follows(&self, extent: &Extent, ends_block: bool) -> bool {
        self.placement.follows(extent.last_ip, extent.last)
            || self.skl014.is_some_and(|erratum| erratum.disables(extent, ends_block))
    }

    fn is_at(&self, extent: &Extent) -> bool {
        match self.placement {
            Placement::Before(ip) | Placement::Disable(Some(ip)) => ip == extent.target(),
            Placement::Counted(count) => count == extent.count,
            _ => false,
        }
    }

    fn is_counted(&self) -> bool {
        matches!(self.placement, Placement::Counted(_))
    }
}

impl Walk {
    /// Whether it is bound for a disable that names `ip`, and so has no instruction from there.
    pub(in crate::flow) fn is_empty_from(self, ip: u64) -> bool {
        self == Self::Bound(Placement::Disable(Some(ip)))
    }
}

/// Reads the block from `ip` towards `placement`. `on_call` gets each return address.
#[inline]
fn scan_to(
    placement: Placement,
    code: &Code,
    ip: u64,
    cursor: &Cursor,
    options: &Options,
    on_call: impl FnMut(u64),
) -> Scanned {
    if Walk::Bound(placement).is_empty_from(ip) {
        return Scanned::empty(ip, Exit::Arrived);
    }
    let goal = EventGoal { placement, skl014: Skl014::of(placement, cursor.config()) };
    scan(code.fetcher(), ip, options, Some(&goal), on_call)
}

impl Walker {
    /// Walks one block, as [`next_action`](Self::next_action) has asked.
    #[inline]
    pub(in crate::flow) fn walk(
        &mut self,
        walk: Walk,
        cursor: &mut Cursor,
        cache: &mut Cache,
    ) -> Block {
        match walk {
            Walk::Free => self.walk_free(cursor, cache),
            Walk::Bound(placement) => self.walk_bound(placement, cursor, cache),
        }
    }

    /// The block that [`walk`](Self::walk) would take, without its outcome, and its context.
    pub(in crate::flow) fn preview(
        &self,
        walk: Walk,
        cursor: &Cursor,
        cache: &mut Cache,
    ) -> (Block, ContextId) {
        let context = cache.graph_mut().enter(self.code());
        let block = match walk {
            Walk::Free => {
                let id = cache.graph_mut().read_at(context, self.ip());
                cache.graph().block(context, id, None)
            }
            Walk::Bound(placement) => {
                let (code, options) = (self.code(), cache.options());
                let scanned = scan_to(placement, code, self.ip(), cursor, options, |_| {});
                cache.graph_mut().partial_block(context, &scanned)
            }
        };
        (block, context)
    }

    /// Moves over the next `instruction`, which must not be the last of the block that is due.
    pub(in crate::flow) fn pass(&mut self, instruction: &Instruction) {
        let shape = instruction.shape();
        if shape.pushes_return() {
            self.processor.stack.push(instruction.end());
        }
        self.processor.ip = shape.target(instruction.ip());
        self.since_anchor = self.since_anchor.map(|since| since + 1);
    }

    fn walk_free(&mut self, cursor: &mut Cursor, cache: &mut Cache) -> Block {
        let graph = cache.graph_mut();
        let context = graph.enter(self.code());
        let id = graph.read_at(context, self.ip());
        graph.return_addresses(context, id).for_each(|to| self.processor.stack.push(to));
        let (extent, exit) = graph.extent(context, id);
        let taken = self.leave(&extent, exit, false, cursor, cache.options());
        cache.graph().block(context, id, taken)
    }

    fn walk_bound(
        &mut self,
        placement: Placement,
        cursor: &mut Cursor,
        cache: &mut Cache,
    ) -> Block {
        let is_counted = matches!(placement, Placement::Counted(_));
        let Processor { code, ip, stack, .. } = &mut self.processor;
        let scanned = scan_to(placement, code, *ip, cursor, cache.options(), |to| stack.push(to));
        let exit = Self::fup_with_nlip(&scanned.extent, scanned.exit, cursor);
        self.leave(&scanned.extent, exit, is_counted, cursor, cache.options());
        if exit == Exit::Arrived && matches!(placement, Placement::Disable(_)) {
            self.approach.has_arrived = true;
        }
        self.partial_block(&scanned, cache)
    }

    pub(super) fn empty_block(&mut self, cache: &mut Cache) -> Block {
        let empty = Scanned::empty(self.ip(), Exit::Event);
        self.last_block = Some(empty.extent);
        self.partial_block(&empty, cache)
    }

    fn partial_block(&self, scanned: &Scanned, cache: &mut Cache) -> Block {
        let context = cache.graph_mut().enter(self.code());
        cache.graph_mut().partial_block(context, scanned)
    }

    /// Moves on from a block, and returns the outcome of its branch. An error becomes the next
    /// action, since the block has run.
    #[inline]
    fn leave(
        &mut self,
        extent: &Extent,
        exit: Exit,
        is_counted: bool,
        cursor: &mut Cursor,
        options: &Options,
    ) -> Option<bool> {
        self.resume_after(*extent, extent.target());
        self.since_anchor = self.since_anchor.map(|since| since + u64::from(extent.count));
        let result = match exit {
            Exit::Branch => self.branch(extent, cursor, options),
            Exit::Event => {
                self.pending.causes = Some(Causes::default());
                Ok(None)
            }
            Exit::Next | Exit::PtWriteMark if !is_counted && self.has_come_round(extent) => {
                Err(ErrorKind::EndlessLoop { ip: self.ip() })
            }
            Exit::PtWriteMark => {
                self.pending.action = Some(Action::PtWrite);
                Ok(None)
            }
            _ => exit.error(extent).map_or(Ok(None), Err),
        };
        result.unwrap_or_else(|kind| {
            self.pending.action = Some(Action::Fail(kind));
            None
        })
    }

    /// Whether the walk has been here before, with no trace used since.
    fn has_come_round(&mut self, block: &Extent) -> bool {
        // A block that is cut for its length may end elsewhere on every lap, so look inside it.
        let passes_mark = block.count == u16::MAX
            && self.approach.loop_guard.mark().is_some_and(|mark| {
                self.way_from(block.ip).take(block.count.into()).skip(1).any(|ip| ip == mark)
            });
        passes_mark || self.approach.loop_guard.returns_to(self.processor.ip)
    }

    /// The addresses that the code leads to without help from the trace, `start` included.
    pub(super) fn way_from(&self, start: u64) -> impl Iterator<Item = u64> {
        let mut fetcher = self.code().fetcher();
        std::iter::successors(Some(start), move |&ip| {
            let shape = fetcher.shape(ip).ok().filter(|shape| !shape.class.needs_trace())?;
            Some(shape.target(ip))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        Config, ErrorKind,
        flow::{Decoder, Options, Step, Stream},
        image::Image,
        packet::{CompressedIp::Full, Packet},
    };

    const START: u64 = 0x1000;

    /// The blocks before the first error and that error, for `nops` followed by `tail`.
    fn walk(nops: usize, tail: &[u8], goal: &[Packet]) -> (usize, Option<ErrorKind>) {
        let mut image = Image::new();
        image.map(START, [&vec![0x90; nops], tail].concat());
        let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
        let mut trace = Vec::new();
        for packet in
            [Packet::Psb, mode, Packet::Fup(Full(START)), Packet::PsbEnd].iter().chain(goal)
        {
            packet.encode(&mut trace).unwrap();
        }
        let stream = Stream::new(trace, &Config::default(), image);
        let mut blocks = 0;
        for step in Decoder::new(stream, Options::default()).take(30) {
            match step {
                Ok(step) => blocks += usize::from(matches!(step, Step::Block(_))),
                Err(error) => return (blocks, Some(error.kind())),
            }
        }
        (blocks, None)
    }

    #[test]
    fn a_loop_longer_than_a_block_is_noticed_within_a_few_laps() {
        let jump_back = [&[0xe9][..], &(-100_005_i32).to_le_bytes()].concat();
        for goal in [Packet::Tip(Full(0x42)), Packet::TipPgd(Full(0x42))] {
            let (_, error) = walk(100_000, &jump_back, &[goal]);
            assert!(matches!(error, Some(ErrorKind::EndlessLoop { .. })), "{goal:?}: {error:?}");
        }
    }

    #[test]
    fn long_straight_code_is_no_loop() {
        for goal in [Packet::Tip(Full(0x42)), Packet::TipPgd(Full(0x42))] {
            assert_eq!(walk(5 * 65_535, &[0xff, 0xe0], &[goal]), (6, None));
        }
    }
}
