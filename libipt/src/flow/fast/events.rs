//! Taking a track past the events of its batch.

use super::track::{Track, push_calls};
use crate::{
    event::{Event, Stamp},
    flow::{
        batch_event::{BatchEvent, Kind, Passage},
        cache::{Cache, Key, PrefixGoal, Progress},
        return_stack::ReturnStack,
        walker,
    },
};

impl Track {
    /// Whether all that comes before the next event has been used, but for the code up to it.
    #[inline]
    pub(super) fn is_at_event(&self) -> bool {
        let here = (self.progress.bits(), self.progress.tips());
        let next = self.batch.events.get(self.events_passed);
        next.is_some_and(|event| (event.bits.into(), event.tips.into()) == here)
    }

    /// Follows the code up to the next event and goes on after it. Returns false, with nothing
    /// changed, if that must be left to the walker.
    #[inline(never)]
    pub(super) fn pass_event(&mut self, cache: &mut Cache, older_calls: &mut ReturnStack) -> bool {
        let (context, event) = (self.context(), &self.batch.events[self.events_passed]);
        let graph = cache.graph_mut();
        let block = graph.resolve(context, self.key.node());
        let ip = graph.ip(context, block);
        let key = (block, goal_of(event, ip));
        let Some(prefix) = cache.way_to_event(context, key, |cache, whole| {
            let event = Event::new(event.kind(), event.ip(), Stamp::default(), 0);
            walker::reach(cache.graph().code(context), cache.options(), whole, &event)
        }) else {
            return false;
        };

        let graph = cache.graph_mut();
        let resume = prefix.resume.map_or(0, |distance| ip.wrapping_add_signed(distance));
        let next = graph.target_at(context, event.target().unwrap_or(resume));
        // Where an enable leads to no code, a caller who sees it may yet turn to another image.
        if event.enters_kernel() && !graph.has_code(context, next.node()) {
            return false;
        }
        let resumed = event.target() == Some(resume);

        let mut depth = self.progress.depth();
        if prefix.calls != 0 {
            let Some(calls) = graph.first_calls(block, prefix.calls) else { return false };
            push_calls(&mut self.calls, depth, calls);
            depth += calls.len();
            self.peak.reach(depth);
            depth = self.limit_depth(depth, graph, older_calls);
        }
        let has_block = prefix.count != 0;
        if has_block {
            self.list(cache, prefix.transition);
            self.last_key = Key::default();
            self.last_prefix = prefix.node;
        }
        self.batch.events[self.events_passed].passage =
            Passage { transitions: self.steps as u16, has_block, resumed };
        self.events_passed += 1;
        let progress =
            Progress::new(self.progress.bits(), self.progress.tips() + 1, depth as isize, 0);
        self.go_on(prefix.count.into(), progress, next);
        true
    }
}

/// All that decides where `event` belongs, if the block before it starts at `ip`.
#[inline]
fn goal_of(event: &BatchEvent, ip: u64) -> PrefixGoal {
    let distance = |address: u64| address.wrapping_sub(ip);
    match event.kind {
        Kind::AsyncBranch | Kind::AsyncDisabled => PrefixGoal::Interrupt(distance(event.data)),
        Kind::Disabled => PrefixGoal::Disable(event.ip().map(distance)),
        Kind::PtWrite { .. } => PrefixGoal::PtWrite(event.ip().map(distance)),
    }
}
