//! perf's emulated PTWRITE: after a marked jump, 64 conditional branches spell a value, highest bit
//! first. The event comes before those branches, so the value is found by looking ahead.

use super::{Action, Walker};
use crate::{
    code::Class,
    event::{Event, EventKind},
    flow::{Step, alarm::Alarm, cache::Cache, cursor::Cursor},
};

/// How many steps the look ahead takes at most. An interrupt handler needs about a thousand.
const REACH: usize = 1 << 12;

/// The bits so far.
#[derive(Default)]
struct Value {
    bits: u64,
    len: u32,
}

impl Value {
    /// Returns the value once it is whole.
    fn push(&mut self, bit: bool) -> Option<u64> {
        self.bits = self.bits << 1 | u64::from(bit);
        self.len += 1;
        (self.len == u64::BITS).then_some(self.bits)
    }
}

impl Walker {
    /// The step for the emulated PTWRITE whose mark the walk has just passed.
    #[cold]
    pub(in crate::flow) fn emulated_ptwrite(
        &self,
        cursor: &Cursor,
        cache: &mut Cache,
        alarm: &Alarm,
    ) -> Step {
        let payload = next_outcomes(cursor.scout()).or_else(|| {
            let scout = Self { processor: self.processor.clone(), ..Self::default() };
            scout.own_outcomes(cursor.scout(), cache, alarm)
        });
        let Some((payload, next)) = payload.zip(cursor.event()) else { return Step::LostPtWrite };
        let kind = EventKind::PtWrite { payload, wide: true };
        Step::Event(Event::new(kind, Some(self.ip()), next.stamp, next.offset))
    }

    /// The outcomes of the next 64 branches, without those of any code that interrupts them.
    fn own_outcomes(mut self, mut cursor: Cursor, cache: &mut Cache, alarm: &Alarm) -> Option<u64> {
        let mut value = Value::default();
        // Where the function was interrupted, and how often. A signal handler may call it too.
        let (mut interrupted_at, mut depth) = (0, 0);
        for _ in 0..REACH {
            let may_resume = match self.next_action(&mut cursor, cache) {
                Action::Walk(walk) => {
                    let block = self.walk(walk, &mut cursor, cache);
                    match block.taken.filter(|_| depth == 0) {
                        Some(bit) if value.push(bit).is_some() => return Some(value.bits),
                        None if depth == 0 && block.last_class.needs_trace() => return None,
                        _ => block.last_class == Class::FarReturn,
                    }
                }
                Action::Yield(Ok(Step::Event(event))) => match event.kind {
                    EventKind::AsyncBranch { from: at } | EventKind::AsyncDisabled { at }
                        if depth == 0 || at == interrupted_at =>
                    {
                        interrupted_at = at;
                        depth += 1;
                        false
                    }
                    EventKind::Overflow | EventKind::Transaction { aborted: true, .. } => {
                        return None;
                    }
                    EventKind::Enabled { .. } if !event.is_status_update && depth == 0 => {
                        return None;
                    }
                    EventKind::Enabled { .. } => !event.is_status_update,
                    // The return from an interrupt takes its TIP after the events that it caused.
                    _ => self.has_just_left_interrupt(&event),
                },
                Action::Yield(Ok(_)) | Action::PtWrite => false,
                Action::Yield(Err(_)) | Action::Fail(_) | Action::End { .. } => return None,
            };
            if may_resume && depth > 0 && self.is_on() && self.ip() == interrupted_at {
                // Once the alarm is due, this may be another thread at the same instruction.
                if alarm.is_due(self.consumed_ticks) {
                    return None;
                }
                depth -= 1;
            }
        }
        None
    }

    fn has_just_left_interrupt(&self, event: &Event) -> bool {
        !event.is_status_update
            && self.pending.has_just_branched
            && self.last_block.is_some_and(|block| block.last.class == Class::FarReturn)
    }
}

/// The next 64 TNT bits, if nothing but PSB+ headers comes between them.
fn next_outcomes(mut cursor: Cursor) -> Option<u64> {
    let mut value = Value::default();
    for _ in 0..REACH {
        let event = cursor.event()?;
        match event.kind {
            EventKind::Tnt(tnt) => {
                let mut bits = (0..tnt.len).rev().map(|bit| tnt.bits >> bit & 1 != 0);
                if let Some(whole) = bits.find_map(|bit| value.push(bit)) {
                    return Some(whole);
                }
            }
            _ if event.is_status_update => {}
            _ => return None,
        }
        cursor.advance();
    }
    None
}
