//! The watcher that builds call trees, and the profile that they make.

use super::{
    Callee, Finished, Spent, Stacks, Watcher,
    backlog::Backlog,
    builder::ForestBuilder,
    forest::{Change, Forest, ThreadSlot},
    tree::OVERFLOW,
};
use crate::analysis::{
    clock::RealClock,
    driver::Findings,
    functions::{FunctionId, Functions},
    profile::{self, CallTree, Profile, Thread, TimeUnit},
};
use rustc_hash::FxHashMap;

/// Collects calls in a backlog, and passes them on to a [`Forest`].
#[derive(Debug)]
pub(crate) struct Trees {
    builder: ForestBuilder,
    /// What the `running` thread has done since the forest was last told.
    backlog: Box<Backlog>,
    running: ThreadSlot,
    /// By slot.
    clocks: Vec<RealClock>,
    has_named_overflow: bool,
}

impl Trees {
    /// With `by_thread`, each thread gets a tree of its own.
    pub(crate) fn new(by_thread: bool) -> Self {
        Self {
            builder: ForestBuilder::new(Forest::new(by_thread)),
            backlog: Box::default(),
            running: ThreadSlot::default(),
            clocks: Vec::new(),
            has_named_overflow: false,
        }
    }

    /// Counts samples of the present stack of a thread.
    pub(crate) fn sample(&mut self, slot: ThreadSlot, probe: usize, count: u64) {
        self.flush();
        self.builder.apply(Change::Sample { slot, probe, count }, &[]);
    }

    /// Adds a frame for a `function` that is inlined in the innermost one. That is no call.
    #[cfg(feature = "cli")]
    #[inline]
    pub(crate) fn enter_inlined(&mut self, slot: ThreadSlot, function: FunctionId) {
        self.backlog(slot).enter(Callee { function, is_call: false });
    }

    /// The backlog, which is that of the thread in `slot` and has room.
    #[inline]
    fn backlog(&mut self, slot: ThreadSlot) -> &mut Backlog {
        if (self.running != slot) | self.backlog.is_full() {
            self.flush();
            self.running = slot;
        }
        &mut self.backlog
    }

    #[inline(never)]
    fn flush(&mut self) {
        let (visits, current) = self.backlog.visits();
        self.builder.apply(Change::Visits { slot: self.running, current }, visits);
        self.backlog.clear();
    }

    /// This is rare beside calls, so their visits have no room for it.
    #[inline(never)]
    fn add_untraced(&mut self, slot: ThreadSlot, time: u64) {
        self.flush();
        self.builder.apply(Change::Untraced { slot, time }, &[]);
    }

    #[cold]
    fn name_overflow(&mut self, functions: &mut Functions) {
        self.builder.apply(Change::NameOverflow(functions.named(OVERFLOW, "")), &[]);
        self.has_named_overflow = true;
    }
}

impl Watcher for Trees {
    type PerThread = ThreadSlot;

    fn allow_second_thread(&mut self) {
        self.builder.allow_thread();
    }

    fn new_thread(&mut self, _: &Thread) -> ThreadSlot {
        self.builder.apply(Change::NewThread, &[]);
        self.clocks.push(RealClock::default());
        ThreadSlot(self.clocks.len() - 1)
    }

    #[inline]
    fn enter(&mut self, slot: &mut ThreadSlot, callee: Callee, functions: &mut Functions) {
        if !self.has_named_overflow {
            self.name_overflow(functions);
        }
        self.backlog(*slot).enter(callee);
    }

    #[inline]
    fn leave(&mut self, slot: &mut ThreadSlot) {
        self.backlog(*slot).leave();
    }

    fn discover(
        &mut self,
        slot: &mut ThreadSlot,
        callers: &[FunctionId],
        functions: &mut Functions,
    ) {
        self.flush();
        self.builder.apply(Change::Discover { slot: *slot, callers: callers.into() }, &[]);
        for &function in callers {
            self.enter(slot, Callee { function, is_call: false }, functions);
        }
    }

    fn restart(&mut self, slot: &mut ThreadSlot, reason: Option<&str>) {
        if reason.is_some() {
            self.clocks[slot.0] = RealClock::default();
        }
        self.flush();
        self.builder.apply(Change::Restart(*slot), &[]);
    }

    #[inline]
    fn spend(&mut self, slot: &mut ThreadSlot, spent: Spent) {
        self.backlog(*slot).current().instructions += spent.instructions;
    }

    #[inline]
    fn elapse(&mut self, slot: &mut ThreadSlot, now: Option<(u64, TimeUnit)>, time: u64) {
        let visit = self.backlog(*slot).current();
        visit.time = visit.time.saturating_add(time);
        let untraced = self.clocks[slot.0].advance(now, time);
        if untraced != 0 {
            self.add_untraced(*slot, untraced);
        }
    }
}

/// The call trees, and what else building them yields.
pub(crate) struct BuiltTrees {
    pub(crate) profile: Profile,
    /// For each tree: the samples by node and probe.
    pub(crate) samples: Vec<Vec<((usize, usize), u64)>>,
    /// The limits that were reached.
    pub(crate) notes: Vec<String>,
    /// The instructions whose callers are unsure.
    pub(crate) unsure: u64,
}

fn unsure_note(unsure: u64) -> Option<String> {
    (unsure != 0).then(|| {
        format!(
            "the callers of {unsure} instructions are unsure, as the trace does not tell where a \
             jump, a switch of stack or a pause led; own figures are exact"
        )
    })
}

impl Stacks<Trees> {
    pub(crate) fn into_trees(self, functions: &Functions, findings: &Findings) -> BuiltTrees {
        self.finish().into_trees(functions, findings)
    }
}

impl Finished<Trees> {
    pub(crate) fn into_trees(self, functions: &Functions, findings: &Findings) -> BuiltTrees {
        let Self { watcher, states: slots, unsure } = self;
        let mut forest = watcher.builder.finish();
        let mut settled =
            Vec::from_iter(forest.take_settled(None).map(|it| (Thread::default(), it)));
        for (thread, slot) in slots {
            let tree = forest.take_settled(Some(slot));
            settled.extend(tree.map(|tree| (findings.threads[thread].clone(), tree)));
        }
        settled.retain(|(_, tree)| tree.nodes().len() > 1);
        settled.sort_by(|a, b| a.0.cmp(&b.0));

        let mut profile = Profile { time_unit: findings.time_unit, ..Profile::default() };
        let mut numbers = FxHashMap::default();
        let mut samples = Vec::new();
        for (thread, tree) in settled {
            // The root is left out.
            let nodes = tree.nodes()[1..].iter().map(|node| profile::Node {
                parent: node.parent.index().checked_sub(1),
                function: *numbers.entry(node.function).or_insert_with(|| {
                    profile.functions.push(functions.get(node.function).clone());
                    profile.functions.len() - 1
                }),
                instructions: node.instructions,
                time: node.time,
                untraced: node.untraced,
                calls: node.calls,
            });
            profile.trees.push(CallTree { thread, nodes: nodes.collect() });
            let renumbered = tree.samples().map(|(node, probe, n)| ((node.index() - 1, probe), n));
            samples.push(renumbered.collect());
        }

        let mut notes = forest.notes();
        notes.extend(unsure_note(unsure));
        BuiltTrees { profile, samples, notes, unsure }
    }
}
