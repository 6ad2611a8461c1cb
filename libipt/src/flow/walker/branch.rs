//! Branches that need trace: using up TNT bits and TIPs.

use super::Walker;
use crate::{
    ErrorKind, Query,
    code::Class,
    event::EventKind,
    flow::{
        Edge, Options,
        cache::{Extent, LoopGuard},
        cursor::Cursor,
    },
};

impl Walker {
    /// Finds where the last instruction of `block` led, and returns the outcome if it is
    /// conditional.
    #[inline]
    pub(super) fn branch(
        &mut self,
        block: &Extent,
        cursor: &mut Cursor,
        options: &Options,
    ) -> Result<Option<bool>, ErrorKind> {
        let class = block.last.class;
        let Some(&event) = cursor.event() else { return Err(mismatch(block, Query::Nothing)) };
        let before = self.consumed_ticks;
        let mut taken = None;
        self.processor.ip = match (class, event.kind) {
            (Class::Conditional, EventKind::Tnt(_)) => match *taken.insert(self.take_bit(cursor)) {
                true => block.target(),
                false => block.last.end(block.last_ip),
            },
            (Class::Conditional, EventKind::Tip) => return Err(mismatch(block, Query::Target)),
            (Class::Return, EventKind::Tnt(_)) => match self.take_bit(cursor) {
                true => self.processor.stack.pop().ok_or(ErrorKind::ReturnStackEmpty)?,
                false => return Err(ErrorKind::BadCompressedReturn),
            },
            (_, EventKind::Tnt(_)) => {
                let target = self.take_deferred_tip(cursor);
                self.processor.ip = target.ok_or(mismatch(block, Query::Outcome))?;
                self.last_edge = Some(Edge { from: block.last_ip, to: self.ip() });
                return Ok(None);
            }
            (_, EventKind::Tip) => {
                let target = event.ip.ok_or(ErrorKind::BadPacket)?;
                if class == Class::Return {
                    // The processor drops the address whether or not the return went there.
                    self.processor.stack.pop();
                }
                self.finish_packet(cursor);
                target
            }
            _ => return Err(mismatch(block, Query::Event)),
        };
        self.last_edge = Some(Edge { from: block.last_ip, to: self.ip() });
        if options.ticks {
            self.tick(block, &event, before, cursor);
        }
        Ok(taken)
    }

    #[inline]
    fn take_bit(&mut self, cursor: &mut Cursor) -> bool {
        let (bit, is_last) = cursor.take_bit();
        self.approach.loop_guard = LoopGuard::default();
        if is_last {
            self.finish_packet(cursor);
        }
        bit
    }

    fn take_deferred_tip(&mut self, cursor: &mut Cursor) -> Option<u64> {
        self.approach.loop_guard = LoopGuard::default();
        cursor.take_deferred_tip().map(|tip| tip.ip.unwrap_or(0))
    }

    /// Uses up the next event, a TNT or TIP.
    #[inline]
    pub(in crate::flow) fn finish_packet(&mut self, cursor: &mut Cursor) {
        self.consume(cursor);
        self.since_anchor = Some(0);
        self.pending.has_just_branched = true;
    }

    /// Goes on after an event that the fast loop has followed. The cursor stands behind it.
    pub(in crate::flow) fn finish_event(&mut self, cursor: &mut Cursor) {
        self.finish_packet(cursor);
        self.pending.has_just_branched = false;
    }

    /// Uses up `bits` outcomes and `tips` targets that the fast loop has followed.
    pub(in crate::flow) fn skip_branches(
        &mut self,
        mut bits: u32,
        mut tips: u32,
        cursor: &mut Cursor,
    ) {
        while bits > 0 || tips > 0 {
            let is_tnt = cursor.event().is_some_and(|it| matches!(it.kind, EventKind::Tnt(_)));
            if is_tnt && bits > 0 {
                self.take_bit(cursor);
                bits -= 1;
                continue;
            }
            if is_tnt {
                self.take_deferred_tip(cursor);
            } else {
                self.finish_packet(cursor);
            }
            tips -= 1;
        }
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
