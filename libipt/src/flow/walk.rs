//! The walker: one block or event at a time, by the plain rules.
//!
//! The walk sees only the next event. If that is a TNT or TIP, it walks *freely* to the first
//! instruction that needs trace. If it has a place in the code, the walk is *bound* for it.

use super::{
    Options, Step, Stream,
    cache::Cache,
    placement::Placement,
    scan::{Exit, Extent, Goal, scan},
    stream::{Causes, State},
};
use crate::{
    Errata, Error, ErrorKind,
    code::{Class, Role},
    event::{Event, EventKind, Next},
};

/// What the stream will do next, once nothing else is due.
pub(super) enum Due {
    Step(Result<Step, Error>),
    /// Walk freely; the fast loop can do that too.
    FreeWalk,
    End,
}

impl Stream {
    /// Synchronises or recovers until the stream can take a step or has ended.
    #[inline]
    pub(super) fn prepare(&mut self, options: &Options) {
        while self.queued.is_none() {
            match self.state {
                State::Walking | State::Done => break,
                State::New(_) | State::Searching(_) => self.search(),
                State::Resyncing(since) => self.resync(since, options),
            }
        }
    }

    /// Takes the next step of a prepared stream, unless that is a free walk.
    #[inline]
    pub(super) fn step(&mut self, cache: &mut Cache) -> Due {
        match self.queued.take() {
            Some(step) => Due::Step(step),
            None if self.state == State::Done => Due::End,
            None => self.walk_on(cache),
        }
    }

    fn walk_on(&mut self, cache: &mut Cache) -> Due {
        if std::mem::take(&mut self.walk.owes_empty_block) {
            let empty = *self.walk.last_block.insert(Extent::empty(self.walk.ip));
            let id = cache.graph.partial_node(&self.code, &empty);
            return Due::Step(Ok(Step::Block(cache.graph.block(id, None))));
        }
        let has_just_branched = std::mem::take(&mut self.walk.has_just_branched);
        let event = match self.next {
            Next::Event(event) => event,
            Next::Failed(error) => return Due::Step(Err(self.fail(error.kind, &cache.options))),
            Next::End { offset, inside_packet } => {
                self.state = State::Done;
                self.coverage.cut_off_at = inside_packet.then_some(offset);
                return if self.walk.is_on { Due::Step(Ok(Step::EndOfTrace)) } else { Due::End };
            }
        };
        let result = match event.kind {
            EventKind::Tnt(_) | EventKind::Tip if !self.walk.is_on => Err(ErrorKind::NotEnabled),
            EventKind::Tnt(_) | EventKind::Tip => match self.time_step(cache) {
                Some(step) => Ok(step),
                None => return Due::FreeWalk,
            },
            _ if self.walk.causes.is_some() => {
                self.deliver_after_instruction(&event, &cache.options)
            }
            _ => {
                if has_just_branched && self.events.has_erratum(Errata::BDM64) {
                    self.bdm64(&event);
                }
                self.approach(event, cache)
            }
        };
        Due::Step(result.map_err(|kind| self.fail(kind, &cache.options)))
    }

    /// Delivers `event` if the walk is at its place, and otherwise walks one block towards it.
    fn approach(&mut self, mut event: Event, cache: &mut Cache) -> Result<Step, ErrorKind> {
        if self.skd022_applies(&event) {
            event.kind = EventKind::Disabled;
            self.next = Next::Event(event);
        }
        self.check_trigger()?;
        let Some(placement) = self.way_to(&event) else {
            return self.deliver(&event, &cache.options);
        };
        if let Some(step) = self.time_step(cache) {
            return Ok(step);
        }
        Ok(self.walk_bound(placement, cache))
    }

    /// What is left of the way to `event`; `None` if it is due.
    pub(super) fn way_to(&self, event: &Event) -> Option<Placement> {
        let is_disable =
            matches!(event.kind, EventKind::Disabled | EventKind::AsyncDisabled { .. });
        match Placement::of(event) {
            // As in libipt, a disable while off walks to its place before it fails.
            _ if !self.walk.is_on && !is_disable => None,
            Placement::AtOnce => None,
            Placement::Before(ip) if ip == self.walk.ip => None,
            Placement::Disable(_) if self.walk.has_arrived => None,
            Placement::Counted(count) => {
                let left = u64::from(count).saturating_sub(self.walk.since_anchor?);
                (left > 0).then_some(Placement::Counted(left as u16))
            }
            placement => Some(placement),
        }
    }

    /// The step that reports the time, if it is wanted before the code that comes next.
    #[inline]
    fn time_step(&mut self, cache: &Cache) -> Option<Step> {
        let now = self.next_time()?;
        let is_news = cache.options.report_time && self.reported_time != Some(now);
        let alarm_rings = self.alarm.take_if(|alarm| *alarm <= now).is_some();
        (is_news || alarm_rings).then(|| {
            self.reported_time = Some(now);
            Step::Time(now)
        })
    }

    /// Walks one block towards the branch that will use the next TNT or TIP.
    pub(super) fn walk_free(&mut self, cache: &mut Cache) -> Step {
        let graph = &mut cache.graph;
        let context = graph.context(&self.code);
        let id = graph.node_at(context, self.walk.ip);
        let node = graph.node(id);
        for &to in graph.calls(&node) {
            self.walk.stack.push(graph.ip(to));
        }
        let (extent, exit) = graph.extent(id);
        let taken = self.leave(&extent, exit, false, cache);
        Step::Block(cache.graph.block(id, taken))
    }

    fn walk_bound(&mut self, placement: Placement, cache: &mut Cache) -> Step {
        let config = &self.events.config;
        let has_skl014 = config.errata.contains(Errata::SKL014) && !config.filters.is_empty();
        let skl014 = (has_skl014 && placement == Placement::Disable(None)).then_some(config);
        let goal = Goal { placement, skl014 };
        let is_counted = goal.is_counted();
        let (ip, stack) = (self.walk.ip, &mut self.walk.stack);
        let (extent, exit) = if placement == Placement::Disable(Some(ip)) {
            (Extent::empty(ip), Exit::Arrived)
        } else {
            scan(&self.code, ip, &cache.options, Some(&goal), |to| stack.push(to))
        };
        let exit = self.fup_with_nlip(&extent, exit);
        let id = cache.graph.partial_node(&self.code, &extent);
        self.leave(&extent, exit, is_counted, cache);
        if exit == Exit::Arrived && matches!(placement, Placement::Disable(_)) {
            self.walk.has_arrived = true;
        }
        Step::Block(cache.graph.block(id, None))
    }

    /// Moves on from a block, and returns the outcome of its branch. An error is queued.
    #[inline]
    fn leave(
        &mut self,
        extent: &Extent,
        exit: Exit,
        is_counted: bool,
        cache: &Cache,
    ) -> Option<bool> {
        self.walk.last_block = Some(*extent);
        self.walk.since_anchor =
            self.walk.since_anchor.map(|since| since + u64::from(extent.count));
        self.walk.ip = extent.target();
        let result = match exit {
            Exit::Branch => self.branch(extent, &cache.options),
            Exit::Event => {
                self.walk.causes = Some(Causes::default());
                Ok(None)
            }
            Exit::Next if !is_counted && self.has_come_round(extent) => {
                Err(ErrorKind::EndlessLoop { ip: self.walk.ip })
            }
            _ => exit.error(extent).map_or(Ok(None), Err),
        };
        result.unwrap_or_else(|kind| {
            self.queued = Some(Err(self.fail(kind, &cache.options)));
            None
        })
    }

    /// Whether the walk has been here before, with no trace used since.
    fn has_come_round(&mut self, block: &Extent) -> bool {
        // A block that is cut for its length may end elsewhere on every lap, so look inside it.
        let passes_mark = block.count == u16::MAX
            && self.walk.loop_guard.mark().is_some_and(|mark| {
                self.way_from(block.ip).take(block.count.into()).skip(1).any(|ip| ip == mark)
            });
        passes_mark || self.walk.loop_guard.returns_to(self.walk.ip)
    }

    /// The addresses that the code leads to without help from the trace, `start` included.
    fn way_from(&self, start: u64) -> impl Iterator<Item = u64> {
        let mut fetcher = self.code.fetcher();
        std::iter::successors(Some(start), move |&ip| {
            let shape = fetcher.shape(ip).ok().filter(|shape| !shape.class.needs_trace())?;
            Some(shape.target(ip))
        })
    }

    /// SKD022: a VM entry that stops tracing looks like an interrupt before it.
    fn skd022_applies(&self, event: &Event) -> bool {
        let ip = self.walk.ip;
        event.kind == EventKind::AsyncDisabled { at: ip }
            && self.events.has_erratum(Errata::SKD022)
            && self.code.fetcher().shape(ip).is_ok_and(|shape| shape.role == Role::VmEntry)
    }

    /// FUP_WITH_NLIP: what looks like an interrupt after a far call is that call's own branch. The
    /// walk cannot get past the call otherwise, so no real interrupt is mistaken for it.
    fn fup_with_nlip(&mut self, block: &Extent, exit: Exit) -> Exit {
        let applies = exit == Exit::Branch
            && block.last.class == Class::FarCall
            && self.events.has_erratum(Errata::FUP_WITH_NLIP);
        let (true, Next::Event(event)) = (applies, &mut self.next) else { return exit };
        let after = block.last.end(block.last_ip);
        if event.kind == (EventKind::AsyncDisabled { at: after }) {
            event.kind = EventKind::Disabled;
            return Exit::Event;
        }
        if event.kind == (EventKind::AsyncBranch { from: after }) {
            event.kind = EventKind::Tip;
        }
        exit
    }

    /// BDM64: the branch just before an abort may be recorded wrongly. If the walk cannot get
    /// from there to the abort, it goes on at the abort.
    fn bdm64(&mut self, event: &Event) {
        const REACH: usize = 256;
        let (EventKind::Transaction { aborted: true, .. }, Some(abort)) = (event.kind, event.ip)
        else {
            return;
        };
        if !self.way_from(self.walk.ip).take(REACH + 1).any(|ip| ip == abort) {
            self.walk.ip = abort;
        }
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
