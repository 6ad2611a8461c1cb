//! Events that wait for a later packet, and the packets that release them.

use super::{Event, EventDecoder, EventKind, Stamp};
use crate::{ErrorKind, mode::Mode, packet::CompressedIp};

/// The most events that may wait at once.
pub(super) const MAX_WAITING: usize = 14;

/// An event that lacks its address or its place in the order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiting {
    /// `None` for a packet that gives no event, but still owns the FUP after it.
    pub(super) kind: Option<EventKind>,
    pub(super) until: Until,
    /// The time of its own packet.
    pub(super) stamp: Stamp,
}

/// The packet that an event waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Until {
    /// A FUP, which then means nothing else.
    Fup,
    /// A FUP that also opens an asynchronous branch.
    SharedFup,
    /// A FUP or any kind of TIP.
    AnyIp,
    /// The TIP or TIP.PGD that ends an asynchronous branch.
    BranchEnd,
    ExStop,
    Pwrx,
    Cfe,
}

impl Waiting {
    fn is_open_branch(&self) -> bool {
        matches!(self.kind, Some(EventKind::AsyncBranch { .. }))
    }
}

impl EventDecoder {
    pub(super) fn wait(&mut self, kind: Option<EventKind>, until: Until) -> Result<(), ErrorKind> {
        if self.waiting.len() == MAX_WAITING {
            return Err(ErrorKind::TooManyWaitingEvents);
        }
        self.waiting.push(Waiting { kind, until, stamp: self.timing.stamp() });
        Ok(())
    }

    pub(super) fn emit_or_wait(
        &mut self,
        kind: EventKind,
        until: Option<Until>,
    ) -> Result<(), ErrorKind> {
        match until {
            Some(until) => return self.wait(Some(kind), until),
            None => self.emit(kind, None),
        }
        Ok(())
    }

    /// Releases the events whose wait is over, oldest first, at `ip`.
    pub(super) fn release(&mut self, ip: Option<u64>, is_over: impl Fn(Until) -> bool) {
        while let Some(waiting) = self.take_waiting(|waiting| is_over(waiting.until)) {
            self.release_one(waiting, ip);
        }
    }

    fn release_one(&mut self, waiting: Waiting, ip: Option<u64>) {
        let Some(kind) = waiting.kind else { return };
        self.ready.push_back(match kind {
            EventKind::PowerEntry { .. } | EventKind::Overflow => {
                Event { stamp: waiting.stamp, ..self.event(kind, ip) }
            }
            EventKind::Rsm | EventKind::Sipi(_) => self.event(kind, None),
            _ => self.event(kind, ip),
        });
    }

    pub(super) fn take_waiting(&mut self, wanted: impl Fn(&Waiting) -> bool) -> Option<Waiting> {
        self.waiting.iter().position(wanted).map(|index| self.waiting.remove(index))
    }

    pub(super) fn has_open_branch(&self) -> bool {
        self.waiting.iter().any(Waiting::is_open_branch)
    }

    /// Closes the oldest open asynchronous branch and returns where it started.
    fn close_branch(&mut self) -> Option<u64> {
        match self.take_waiting(Waiting::is_open_branch)?.kind {
            Some(EventKind::AsyncBranch { from }) => Some(from),
            _ => None,
        }
    }

    pub(super) fn fup(&mut self, ip: CompressedIp) -> Result<(), ErrorKind> {
        let ip = self.last_ip.update(ip);
        let owns_fup = |until: Until| matches!(until, Until::Fup | Until::AnyIp);
        let is_owned = self.waiting.iter().any(|waiting| owns_fup(waiting.until));
        self.release(ip, |until| owns_fup(until) || until == Until::SharedFup);
        if is_owned {
            return Ok(());
        }
        let from = ip.ok_or(self.last_ip.missing())?;
        self.wait(Some(EventKind::AsyncBranch { from }), Until::BranchEnd)
    }

    #[inline]
    pub(super) fn tip(&mut self, ip: CompressedIp) -> Result<(), ErrorKind> {
        let ip = self.last_ip.update(ip);
        let kind =
            self.close_branch().map_or(EventKind::Tip, |from| EventKind::AsyncBranch { from });
        self.ready.push_back(self.event(kind, ip));
        if self.has_open_branch() {
            return Err(ErrorKind::BadEvent);
        }
        self.release(ip, |until| matches!(until, Until::AnyIp | Until::BranchEnd));
        Ok(())
    }

    pub(super) fn tip_pge(&mut self, ip: CompressedIp) -> Result<(), ErrorKind> {
        let ip = self.last_ip.update(ip);
        self.is_on = true;
        self.ready.push_back(self.event(EventKind::Enabled { resumed: false }, ip));
        if self.has_open_branch() {
            return Err(ErrorKind::BadContext);
        }
        self.release(ip, |until| until == Until::AnyIp);
        Ok(())
    }

    pub(super) fn tip_pgd(&mut self, ip: CompressedIp) -> Result<(), ErrorKind> {
        let ip = self.last_ip.update(ip);
        self.is_on = false;
        let interrupted = self.close_branch();
        if let Some(at) = interrupted {
            self.ready.push_back(self.event(EventKind::AsyncDisabled { at }, ip));
        }
        let is_over = |waiting: &Waiting| matches!(waiting.until, Until::AnyIp | Until::BranchEnd);
        while let Some(waiting) = self.take_waiting(is_over) {
            match waiting.kind {
                Some(
                    EventKind::ExecMode(_) | EventKind::Paging { .. } | EventKind::Vmcs { .. },
                ) => {
                    self.release_one(waiting, None);
                }
                _ => return Err(ErrorKind::BadContext),
            }
        }
        if interrupted.is_none() {
            self.emit(EventKind::Disabled, ip);
        }
        Ok(())
    }

    /// Notes a MODE.Exec, and returns whether its mode and its interrupt flag are news.
    pub(super) fn note_exec_mode(&mut self, mode: Mode, interrupts: bool) -> (bool, bool) {
        let last = self.last_exec_mode.replace((mode, interrupts));
        let flag_is_new = last.is_none_or(|last| last.1 != interrupts);
        (last.is_none_or(|last| last.0 != mode), flag_is_new && self.reports_interrupt_flag)
    }

    pub(super) fn exec_mode(&mut self, mode: Mode, interrupts: bool) -> Result<(), ErrorKind> {
        let (mode_is_new, flag_is_new) = self.note_exec_mode(mode, interrupts);
        if mode_is_new || !flag_is_new {
            self.wait(mode_is_new.then_some(EventKind::ExecMode(mode)), Until::AnyIp)?;
        }
        if flag_is_new {
            self.wait(Some(EventKind::InterruptFlag(interrupts)), Until::AnyIp)?;
        }
        Ok(())
    }

    pub(super) fn vmcs(&mut self, base: u64) -> Result<(), ErrorKind> {
        let asynchronous = self.has_open_branch();
        let kind = EventKind::Vmcs { base, asynchronous };
        self.emit_or_wait(kind, asynchronous.then_some(Until::BranchEnd))?;
        // The page tables belong to the new virtual machine, so that must change first.
        let is_paging = |waiting: &Waiting| matches!(waiting.kind, Some(EventKind::Paging { .. }));
        if let Some(paging) = self.waiting.iter().position(is_paging) {
            self.waiting[paging..].rotate_right(1);
        }
        Ok(())
    }

    pub(super) fn exstop(&mut self, has_ip: bool) -> Result<(), ErrorKind> {
        while let Some(mwait) = self.take_waiting(|waiting| waiting.until == Until::ExStop) {
            if has_ip {
                self.wait(mwait.kind, Until::Fup)?;
            } else {
                self.release_one(mwait, None);
            }
        }
        self.emit_or_wait(EventKind::ExStop, has_ip.then_some(Until::Fup))
    }
}
