//! Building call trees: one for each thread, or one for all.
//!
//! A return may reveal a caller, which is put under all that the thread ran since its last restart.
//! So that part is kept in an *open* tree of the thread's own, and added to the *settled* tree at
//! the next restart. Where threads share the settled tree, open trees are also added to it when
//! room runs out. That frees what exited threads hold, although the reader does not tell of exits.

use super::{
    Callee, Fragment, Stacks, Watcher,
    tree::{Budget, NodeId, Tree},
};
use crate::analysis::{
    Elapsed,
    driver::Findings,
    functions::{FunctionId, Functions},
    profile::{self, CallTree, Profile, Thread},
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
    /// Counts the frames entered, to tell which thread has been idle the longest.
    frames_entered: u64,
    has_missed_caller: bool,
}

/// An index into the threads of [`Trees`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadSlot(usize);

#[derive(Debug, Default)]
struct ThreadTrees {
    /// `None` once it was given up for room. The thread then runs in the shared tree.
    open: Option<Tree>,
    /// The node of each frame, in the tree that the thread runs in.
    path: Vec<NodeId>,
    /// Only with `by_thread`.
    settled: Option<Box<Tree>>,
    last_entered: u64,
}

impl Trees {
    /// With `by_thread`, each thread gets a tree of its own.
    pub(crate) fn new(by_thread: bool) -> Self {
        Self { by_thread, ..Self::default() }
    }

    /// Counts samples of the present stack of a thread.
    pub(crate) fn sample(&mut self, slot: ThreadSlot, probe: usize, count: u64) {
        if let Some((tree, node)) = self.innermost(slot) {
            tree.add_samples(node, probe, count);
        }
    }

    #[inline]
    fn innermost(&mut self, slot: ThreadSlot) -> Option<(&mut Tree, NodeId)> {
        let thread = &mut self.threads[slot.0];
        Some((thread.open.as_mut().unwrap_or(&mut self.shared), *thread.path.last()?))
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
        if self.budget.is_spent() && !self.open_threads.is_empty() && self.threads.len() > 1 {
            self.give_up_open_trees();
        }
    }

    /// Starts with the thread that has been idle the longest, and has most likely exited.
    #[cold]
    fn give_up_open_trees(&mut self) {
        self.open_threads.sort_by_key(|slot| std::cmp::Reverse(self.threads[slot.0].last_entered));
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
        self.threads.push(ThreadTrees { last_entered: self.frames_entered, ..Default::default() });
        self.reopen(slot);
        slot
    }

    #[inline]
    fn enter(&mut self, slot: &mut ThreadSlot, callee: Callee, functions: &mut Functions) {
        self.make_room();
        self.frames_entered += 1;
        let thread = &mut self.threads[slot.0];
        thread.last_entered = self.frames_entered;
        let tree = thread.open.as_mut().unwrap_or(&mut self.shared);
        let caller = thread.path.last().copied();
        let node = tree.callee(caller, callee.function, &mut self.budget, functions);
        tree.node(node).calls += u64::from(callee.is_call);
        thread.path.push(node);
    }

    #[inline]
    fn leave(&mut self, slot: &mut ThreadSlot) {
        self.threads[slot.0].path.pop();
    }

    fn discover(&mut self, slot: &mut ThreadSlot, caller: FunctionId, functions: &mut Functions) {
        self.make_room();
        let thread = &mut self.threads[slot.0];
        self.has_missed_caller |= thread.open.is_none();
        match thread.open.as_mut().and_then(|open| open.put_under(caller, &mut self.budget)) {
            Some(node) => thread.path.push(node),
            None => self.enter(slot, Callee { function: caller, is_call: false }, functions),
        }
    }

    fn restart(&mut self, slot: &mut ThreadSlot, _: Option<&str>) {
        self.reopen(*slot);
    }

    #[inline]
    fn spend(&mut self, slot: &mut ThreadSlot, fragment: &Fragment) {
        if let Some((tree, node)) = self.innermost(*slot) {
            tree.node(node).instructions += u64::from(fragment.instructions);
        }
    }

    fn elapse(&mut self, slot: &mut ThreadSlot, elapsed: Elapsed) {
        if let Some((tree, node)) = self.innermost(*slot) {
            let node = tree.node(node);
            node.time = node.time.saturating_add(elapsed.time);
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
}

impl Stacks<Trees> {
    pub(crate) fn into_trees(self, functions: &Functions, findings: &Findings) -> BuiltTrees {
        let (mut trees, slots) = self.finish();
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
        notes.extend(trees.has_missed_caller.then(|| {
            "the stacks of the threads were merged to save memory before a return revealed some of \
             their callers, whose inclusive figures lack what ran until then; select less with \
             --from, --to or --tid"
                .into()
        }));
        BuiltTrees { profile, samples, notes }
    }
}
