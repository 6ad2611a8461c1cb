//! The call trees of a recording: one for each thread, or one for all.
//!
//! A return may reveal a caller, which is put under all that the thread ran since its last restart.
//! So that part is kept in an *open* tree of the thread's own, and added to the *settled* tree at
//! the next restart. Where threads share the settled tree, open trees are also added to it when
//! room runs out. That frees what exited threads hold, although the reader does not tell of exits.

use super::{
    backlog::{MOST_VISITS, Visit, VisitNodes},
    tree::{Budget, NodeId, Tree},
};
use crate::analysis::functions::FunctionId;

/// An index into the threads of a [`Forest`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadSlot(pub(super) usize);

/// All that a [`Forest`] is told. It needs nothing else, so another thread can build it.
#[derive(Debug)]
pub(super) enum Change {
    /// A thread for the next slot.
    NewThread,
    /// The function that stands for stacks without room. It must come before any callee does.
    NameOverflow(FunctionId),
    /// The thread has made the visits that come with this, and is in the one at `current`.
    Visits {
        slot: ThreadSlot,
        current: u8,
    },
    /// See [`Watcher::discover`](super::Watcher::discover).
    Discover {
        slot: ThreadSlot,
        callers: Box<[FunctionId]>,
    },
    Restart(ThreadSlot),
    /// For so long the thread was not traced, with its present stack.
    Untraced {
        slot: ThreadSlot,
        time: u64,
    },
    /// Samples of the thread's present stack.
    Sample {
        slot: ThreadSlot,
        probe: usize,
        count: u64,
    },
}

#[derive(Debug, Default)]
pub(super) struct Forest {
    by_thread: bool,
    budget: Budget,
    threads: Vec<ThreadTrees>,
    /// The settled tree of all threads, unless `by_thread`.
    shared: Tree,
    /// The threads whose open trees could be added to `shared` to make room.
    open_threads: Vec<ThreadSlot>,
    /// Counts the backlogs, to tell which thread has been idle the longest.
    backlogs: u64,
    has_missed_caller: bool,
    scratch: Box<VisitNodes>,
}

#[derive(Debug, Default)]
struct ThreadTrees {
    /// `None` once it was given up for room. The thread then runs in the shared tree.
    open: Option<Tree>,
    /// The node of each frame, in the tree that the thread runs in.
    path: Vec<NodeId>,
    /// Only with `by_thread`.
    settled: Option<Box<Tree>>,
    last_backlog: u64,
}

impl Forest {
    /// With `by_thread`, each thread gets a tree of its own.
    pub(super) fn new(by_thread: bool) -> Self {
        Self { by_thread, ..Self::default() }
    }

    /// There are `visits` only with [`Change::Visits`].
    pub(super) fn apply(&mut self, change: Change, visits: &[Visit]) {
        match change {
            Change::NewThread => {
                self.threads
                    .push(ThreadTrees { last_backlog: self.backlogs, ..Default::default() });
                self.reopen(ThreadSlot(self.threads.len() - 1));
            }
            Change::NameOverflow(function) => self.budget.name_overflow(function),
            Change::Visits { slot, current } => self.add_visits(slot, visits, current),
            Change::Discover { slot, callers } => self.discover(slot, &callers),
            Change::Restart(slot) => self.reopen(slot),
            Change::Untraced { slot, time } => {
                if let Some((tree, node)) = self.present_stack(slot) {
                    let sum = &mut tree.node(node).untraced;
                    *sum = sum.saturating_add(time);
                }
            }
            Change::Sample { slot, probe, count } => {
                if let Some((tree, node)) = self.present_stack(slot) {
                    tree.add_samples(node, probe, count);
                }
            }
        }
    }

    fn present_stack(&mut self, slot: ThreadSlot) -> Option<(&mut Tree, NodeId)> {
        let thread = &mut self.threads[slot.0];
        Some((thread.open.as_mut().unwrap_or(&mut self.shared), *thread.path.last()?))
    }

    fn add_visits(&mut self, slot: ThreadSlot, visits: &[Visit], current: u8) {
        self.backlogs += 1;
        self.threads[slot.0].last_backlog = self.backlogs;
        // A lone thread has no other to share nodes with.
        if !self.budget.has_room_for(MOST_VISITS) && self.threads.len() > 1 {
            self.give_up_open_trees();
        }
        let thread = &mut self.threads[slot.0];
        let tree = thread.open.as_mut().unwrap_or(&mut self.shared);
        self.scratch.add(visits, tree, &thread.path, &mut self.budget);
        self.scratch.follow(visits, current, &mut thread.path);
    }

    fn discover(&mut self, slot: ThreadSlot, callers: &[FunctionId]) {
        let Some(open) = &mut self.threads[slot.0].open else {
            self.has_missed_caller = true;
            return;
        };
        for &caller in callers.iter().rev() {
            if !open.put_under(caller, &mut self.budget) {
                break;
            }
        }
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

    /// Starts with the thread that has been idle the longest, and has most likely exited.
    #[cold]
    fn give_up_open_trees(&mut self) {
        self.open_threads.sort_by_key(|slot| std::cmp::Reverse(self.threads[slot.0].last_backlog));
        while self.budget.is_half_spent()
            && let Some(slot) = self.open_threads.pop()
        {
            let thread = &mut self.threads[slot.0];
            if let Some(open) = thread.open.take() {
                self.shared.absorb(open, &mut thread.path, &mut self.budget);
            }
        }
    }

    /// Takes the settled tree of the thread in `slot` or, without one, that of all threads.
    pub(super) fn take_settled(&mut self, slot: Option<ThreadSlot>) -> Option<Tree> {
        match slot {
            Some(slot) => self.threads[slot.0].settled.take().map(|tree| *tree),
            None => Some(std::mem::take(&mut self.shared)),
        }
    }

    /// What to say about the limits that were reached.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = self.budget.notes();
        notes.extend(self.has_missed_caller.then(|| {
            "the stacks of the threads were merged to save memory before a return revealed some of \
             their callers, whose inclusive figures lack what ran until then; select less with \
             --from, --to or --tid"
                .into()
        }));
        notes
    }
}
