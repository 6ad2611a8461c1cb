//! Building call trees: one for each thread, or one for all.
//!
//! A return may reveal a caller, which is put under all that the thread ran since its last restart.
//! So that part is kept in an *open* tree of the thread's own, and added to the *settled* tree at
//! the next restart. Where threads share the settled tree, open trees are also added to it when
//! room runs out. That frees what exited threads hold, although the reader does not tell of exits.

use super::{
    Callee, Finished, Spent, Stacks, Watcher,
    backlog::{Backlog, MOST_VISITS},
    tree::{Budget, NodeId, Tree},
};
use crate::analysis::{
    driver::Findings,
    functions::{FunctionId, Functions},
    profile::{self, CallTree, Profile, Thread, TimeUnit},
};
use rustc_hash::FxHashMap;

/// The watcher that builds call trees.
#[derive(Debug, Default)]
pub(crate) struct Trees {
    by_thread: bool,
    budget: Budget,
    threads: Vec<ThreadTrees>,
    /// The settled tree of all threads, unless `by_thread`.
    shared: Tree,
    /// The threads whose open trees could be added to `shared` to make room.
    open_threads: Vec<ThreadSlot>,
    /// What the `running` thread has done since its path was last brought up to date.
    backlog: Box<Backlog>,
    running: ThreadSlot,
    /// Counts the backlogs, to tell which thread has been idle the longest.
    flushes: u64,
    has_missed_caller: bool,
}

/// An index into the threads of [`Trees`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadSlot(usize);

#[derive(Debug, Default)]
struct ThreadTrees {
    /// `None` once it was given up for room. The thread then runs in the shared tree.
    open: Option<Tree>,
    /// The node of each frame, in the tree that the thread runs in.
    path: Vec<NodeId>,
    /// Only with `by_thread`.
    settled: Option<Box<Tree>>,
    last_flush: u64,
}

impl Trees {
    /// With `by_thread`, each thread gets a tree of its own.
    pub(crate) fn new(by_thread: bool) -> Self {
        Self { by_thread, ..Self::default() }
    }

    /// Counts samples of the present stack of a thread.
    pub(crate) fn sample(&mut self, slot: ThreadSlot, probe: usize, count: u64) {
        self.flush();
        let thread = &mut self.threads[slot.0];
        if let Some(&node) = thread.path.last() {
            thread.open.as_mut().unwrap_or(&mut self.shared).add_samples(node, probe, count);
        }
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
        self.flushes += 1;
        self.threads[self.running.0].last_flush = self.flushes;
        self.make_room();
        let thread = &mut self.threads[self.running.0];
        let tree = thread.open.as_mut().unwrap_or(&mut self.shared);
        self.backlog.flush(tree, &mut thread.path, &mut self.budget);
    }

    /// Gives a thread an empty open tree, and settles the one that it had.
    fn reopen(&mut self, slot: ThreadSlot) {
        let thread = &mut self.threads[slot.0];
        match thread.open.replace(Tree::default()) {
            Some(open) if self.by_thread => {
                thread.settled.get_or_insert_default().absorb(open, &mut [], &mut self.budget);
            }
            Some(open) => self.shared.absorb(open, &mut [], &mut self.budget),
            None if self.by_thread => {}
            None => self.open_threads.push(slot),
        }
    }

    #[inline]
    fn make_room(&mut self) {
        // A lone thread has no other to share nodes with.
        if !self.budget.has_room_for(MOST_VISITS)
            && !self.open_threads.is_empty()
            && self.threads.len() > 1
        {
            self.give_up_open_trees();
        }
    }

    /// Starts with the thread that has been idle the longest, and has most likely exited.
    #[cold]
    fn give_up_open_trees(&mut self) {
        self.open_threads.sort_by_key(|slot| std::cmp::Reverse(self.threads[slot.0].last_flush));
        while self.budget.is_half_spent()
            && let Some(slot) = self.open_threads.pop()
        {
            let thread = &mut self.threads[slot.0];
            if let Some(open) = thread.open.take() {
                self.shared.absorb(open, &mut thread.path, &mut self.budget);
            }
        }
    }
}

impl Watcher for Trees {
    type PerThread = ThreadSlot;

    fn new_thread(&mut self, _: &Thread) -> ThreadSlot {
        let slot = ThreadSlot(self.threads.len());
        self.threads.push(ThreadTrees { last_flush: self.flushes, ..Default::default() });
        self.reopen(slot);
        slot
    }

    #[inline]
    fn enter(&mut self, slot: &mut ThreadSlot, callee: Callee, functions: &mut Functions) {
        self.budget.prepare(functions);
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
        let thread = &mut self.threads[slot.0];
        self.has_missed_caller |= thread.open.is_none();
        if let Some(open) = &mut thread.open {
            for &caller in callers.iter().rev() {
                if !open.put_under(caller, &mut self.budget) {
                    break;
                }
            }
        }
        for &function in callers {
            self.enter(slot, Callee { function, is_call: false }, functions);
        }
    }

    fn restart(&mut self, slot: &mut ThreadSlot, _: Option<&str>) {
        self.flush();
        self.reopen(*slot);
    }

    #[inline]
    fn spend(&mut self, slot: &mut ThreadSlot, spent: Spent) {
        self.backlog(*slot).current().instructions += spent.instructions;
    }

    #[inline]
    fn elapse(&mut self, slot: &mut ThreadSlot, _: Option<(u64, TimeUnit)>, time: u64) {
        let visit = self.backlog(*slot).current();
        visit.time = visit.time.saturating_add(time);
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
        let Finished { watcher: mut trees, states: slots, unsure } = self.finish();
        let mut settled = vec![(Thread::default(), trees.shared)];
        for (thread, slot) in slots {
            let tree = trees.threads[slot.0].settled.take();
            settled.extend(tree.map(|tree| (findings.threads[thread].clone(), *tree)));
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
                calls: node.calls,
            });
            profile.trees.push(CallTree { thread, nodes: nodes.collect() });
            let renumbered = tree.samples().map(|(node, probe, n)| ((node.index() - 1, probe), n));
            samples.push(renumbered.collect());
        }

        let mut notes = trees.budget.notes();
        notes.extend(unsure_note(unsure));
        notes.extend(trees.has_missed_caller.then(|| {
            "the stacks of the threads were merged to save memory before a return revealed some of \
             their callers, whose inclusive figures lack what ran until then; select less with \
             --from, --to or --tid"
                .into()
        }));
        BuiltTrees { profile, samples, notes, unsure }
    }
}
