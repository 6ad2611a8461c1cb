//! Going back to where the caller is: to the start of the last run, and from there by the walker.

use super::{Stepper, Task, Upcoming};
use crate::flow::walker::Walk;

/// So many blocks are walked after a question that a run cannot answer. It is a few runs' worth, so
/// that going back never takes most of the time.
const WALKED_AFTER_QUESTION: u32 = 1 << 15;

impl Stepper {
    /// Makes the stream stand after the last block that has been handed out wholly.
    #[inline]
    pub(super) fn walk_run_again(&mut self) {
        if self.is_among_code {
            self.to_be_walked = WALKED_AFTER_QUESTION;
        }
        if self.last_run.is_some() {
            self.go_back();
        }
    }

    #[cold]
    pub(super) fn go_back(&mut self) {
        let Some(run) = self.last_run.take() else { return };
        self.stream.restore(run.start);
        self.is_run = false;
        // The blocks that are only queued count as not begun.
        while !self.left.is_empty()
            && let Some(&last) = self.hops[..self.begun].last()
            && self.block_table.count(last) <= self.left.len()
        {
            self.left.end -= self.block_table.count(last);
            self.begun -= 1;
        }
        let whole = run.blocks + self.begun - usize::from(!self.left.is_empty());
        self.expect(Upcoming::Code, Task::Walk(Walk::Free));
        (0..whole).for_each(|_| self.end_step());
        self.hops.truncate(self.begun);
    }

    /// Makes it stand after the last instruction that has been handed out, with nothing in hand.
    pub(super) fn catch_up(&mut self) {
        self.walk_run_again();
        if !self.left.is_empty() {
            let count = self.hops.last().map_or(0, |&last| self.block_table.count(last));
            let passed = self.left.end.saturating_sub(count)..self.left.start;
            for &index in self.queue.get(passed).unwrap_or_default() {
                self.block_table.instruction(index).inspect(|it| self.stream.pass(it.0));
            }
            self.look_ahead();
        }
        self.drop_blocks();
    }
}
