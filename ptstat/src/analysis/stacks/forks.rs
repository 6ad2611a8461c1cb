//! Giving a forked child the frames that its parent had.
//!
//! The records say who forked whom and when, but the trace's clock lags, and the parent may have run
//! on by the time that the child starts. So a parent's stack is kept at each of its last few system
//! calls, and the address at which the child starts tells which of them was the fork.

use super::{
    Watcher,
    clue::Text,
    frames::Frames,
    stack::{Chain, SEARCH_DEPTH},
};
use crate::analysis::functions::Place;
use libipt_recording::{is_kernel_address, perf::Fork};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, rc::Rc};

/// The system calls that are kept for each parent, at different addresses.
const MOST_CALLS: usize = 8;
/// The children that may wait for their first instruction. Most that wait long are never traced.
const MOST_WAITING: usize = 1024;

/// The stacks at some system calls, each with the address after the call; the latest last.
type Calls = VecDeque<(u64, Rc<Chain>)>;

#[derive(Debug, Default)]
pub(super) struct Forks {
    /// By thread id, until their last fork is over.
    parents: FxHashMap<u32, Parent>,
    /// The parent of each child that has not started.
    parent_of: FxHashMap<u32, u32>,
    /// The children whose parents have run on, each with the calls up to its fork; the oldest first.
    waiting: VecDeque<(u32, Calls)>,
}

#[derive(Debug, Default)]
struct Parent {
    /// The time and the child of each fork that is still to come.
    forks: VecDeque<(u64, u32)>,
    calls: Calls,
}

impl Forks {
    /// `forks` are in order of time.
    pub(super) fn new(forks: &[Fork]) -> Self {
        let mut all = Self::default();
        for &Fork { tsc, parent, child } in forks {
            all.parents.entry(parent).or_default().forks.push_back((tsc, child));
            all.parent_of.entry(child).or_insert(parent);
        }
        all
    }

    /// The thread `tid` has come to the time `now`.
    #[inline]
    pub(super) fn pass_time(&mut self, tid: u32, now: u64) {
        let Some(parent) = self.parents.get_mut(&tid) else { return };
        while let Some(&(_, child)) = parent.forks.front().filter(|(tsc, _)| *tsc < now) {
            parent.forks.pop_front();
            if self.parent_of.contains_key(&child) {
                self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
                self.waiting.push_back((child, parent.calls.clone()));
            }
        }
        if parent.forks.is_empty() {
            self.parents.remove(&tid);
        }
    }

    /// The stack of the parent of `child` at the system call that returns to `ip`. A child can ask
    /// only once.
    fn take(&mut self, child: u32, ip: u64) -> Option<Chain> {
        let parent = self.parent_of.remove(&child)?;
        let waiting = self.waiting.iter().position(|it| it.0 == child);
        let waiting = waiting.and_then(|index| self.waiting.remove(index));
        let calls = match &waiting {
            Some((_, calls)) => calls,
            None => &self.parents.get(&parent)?.calls,
        };
        calls.iter().find(|call| call.0 == ip).map(|call| Chain::clone(&call.1))
    }
}

impl<W: Watcher> Frames<'_, W> {
    /// The last instruction was a system call.
    #[inline]
    pub(super) fn note_system_call(&mut self) {
        let Some(parent) = self.tid.and_then(|tid| self.shared.forks.parents.get_mut(&tid)) else {
            return;
        };
        let (chain, after) = (&self.stack.chain, self.stack.after);
        parent.calls.retain(|call| call.0 != after);
        if chain.frames.len() <= SEARCH_DEPTH {
            parent.calls.drain(..parent.calls.len().saturating_sub(MOST_CALLS - 1));
            parent.calls.push_back((after, Rc::new(chain.clone())));
        }
    }

    /// The stack is empty, and the thread goes on at `to`. Returns whether that is where it was
    /// forked, so that it has its parent's frames now.
    pub(super) fn try_inherit(&mut self, to: Place) -> bool {
        // Where the kernel is traced, a child starts in that.
        let child = self.tid.filter(|_| !is_kernel_address(to.ip));
        let Some(mut chain) = child.and_then(|tid| self.shared.forks.take(tid, to.ip)) else {
            return false;
        };
        if Text::at(self.code.space(), to.ip).starts_own_stack(to.ip) {
            return false;
        }
        chain.lost.iter_mut().for_each(|lost| lost.instructions = 0);
        self.install(chain);
        self.go_on(to);
        true
    }
}
