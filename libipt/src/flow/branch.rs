//! Branches that need trace: using up TNT bits and TIPs.

use super::{Options, Step, Stream, scan::Extent};
use crate::{
    ErrorKind, Query,
    code::Class,
    event::{Event, EventKind, Next, Stamp},
};

impl Stream {
    /// Finds where the last instruction of `block` led, and returns the outcome if it is
    /// conditional.
    #[inline]
    pub(super) fn branch(
        &mut self,
        block: &Extent,
        options: &Options,
    ) -> Result<Option<bool>, ErrorKind> {
        let class = block.last.class;
        let Next::Event(Event { kind, ip, stamp, .. }) = self.next else {
            return Err(mismatch(block, Query::Nothing));
        };
        let before = self.walk.consumed_ticks;
        let mut taken = None;
        self.walk.ip = match (class, kind) {
            (Class::Conditional, EventKind::Tnt(_)) => match *taken.insert(self.take_bit()) {
                true => block.target(),
                false => block.last.end(block.last_ip),
            },
            (Class::Conditional, EventKind::Tip) => return Err(mismatch(block, Query::Target)),
            (Class::Return, EventKind::Tnt(_)) => match self.take_bit() {
                true => self.walk.stack.pop().ok_or(ErrorKind::ReturnStackEmpty)?,
                false => return Err(ErrorKind::BadCompressedReturn),
            },
            (_, EventKind::Tnt(_)) => {
                self.walk.ip = self.take_deferred_tip().ok_or(mismatch(block, Query::Outcome))?;
                return Ok(None);
            }
            (_, EventKind::Tip) => {
                let target = ip.ok_or(ErrorKind::BadPacket)?;
                if class == Class::Return {
                    // The processor drops the address whether or not the return went there.
                    self.walk.stack.pop();
                }
                self.finish_packet();
                target
            }
            _ => return Err(mismatch(block, Query::Event)),
        };
        if options.ticks {
            self.tick(block, kind == EventKind::Tip, stamp, before);
        }
        Ok(taken)
    }

    #[inline]
    fn take_bit(&mut self) -> bool {
        let Next::Event(Event { kind: EventKind::Tnt(tnt), .. }) = &mut self.next else {
            unreachable!("the caller has seen a TNT");
        };
        tnt.len -= 1;
        let bit = tnt.bits >> tnt.len != 0;
        tnt.bits &= (1 << tnt.len) - 1;
        self.walk.loop_guard = Default::default();
        if tnt.len == 0 {
            self.finish_packet();
        }
        bit
    }

    /// A processor may hold a TIP back until the TNT around its branch is full.
    fn take_deferred_tip(&mut self) -> Option<u64> {
        let tip = self.events.pull_tip()?;
        if let Next::Event(tnt) = &mut self.next {
            tnt.offset = tip.offset;
        }
        self.walk.loop_guard = Default::default();
        Some(tip.ip.unwrap_or(0))
    }

    /// Uses up the next event, a TNT or TIP.
    #[inline]
    pub(super) fn finish_packet(&mut self) {
        self.advance();
        self.walk.since_anchor = Some(0);
        self.walk.has_just_branched = true;
    }

    /// Uses up `bits` outcomes and `tips` targets that the fast loop has followed.
    pub(super) fn pass_branches(&mut self, mut bits: u32, mut tips: u32) {
        while bits > 0 || tips > 0 {
            match self.next {
                Next::Event(Event { kind: EventKind::Tnt(_), .. }) if bits > 0 => {
                    self.take_bit();
                    bits -= 1;
                    continue;
                }
                Next::Event(Event { kind: EventKind::Tnt(_), .. }) => {
                    self.take_deferred_tip();
                }
                _ => self.finish_packet(),
            }
            tips -= 1;
        }
    }

    /// Queues a tick if the time moved at the branch that ends `block`. It `used` a packet with
    /// that time; `before` is the time of the last event used up before it.
    fn tick(&mut self, block: &Extent, used_tip: bool, used: Stamp, before: u64) {
        let is_news = |stamp: Stamp, since: u64| stamp.is_absolute && stamp.ticks != since;
        let (stamp, ip) = match self.next {
            _ if used_tip && used.ticks != before => (used, block.last_ip),
            _ if !used_tip && is_news(used, before) => (used, self.walk.ip),
            _ if !matches!(block.last.class, Class::Conditional | Class::Return) => return,
            Next::Event(Event { kind: EventKind::Tnt(_), stamp, .. })
                if is_news(stamp, self.walk.consumed_ticks) =>
            {
                (stamp, self.walk.ip)
            }
            _ => return,
        };
        self.walk.consumed_ticks = stamp.ticks;
        self.walk.since_anchor = Some(0);
        self.walk.has_just_branched = false;
        let tick = Event::new(EventKind::Tick, Some(ip), stamp, self.offset());
        self.queued = Some(Ok(Step::Event(tick)));
    }
}

fn mismatch(block: &Extent, found: Query) -> ErrorKind {
    let needed = match block.last.class {
        Class::Conditional => Query::Outcome,
        Class::Return => Query::Return,
        _ => Query::Target,
    };
    ErrorKind::Mismatch { ip: block.last_ip, needed, found }
}
