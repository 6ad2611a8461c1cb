//! Finding out what is upcoming, and taking runs and blocks in hand.

use super::{LastRun, Stepper, Task, Upcoming, is_unreadable};
use crate::{
    ErrorKind,
    flow::{
        Block, Step,
        cache::Hop,
        fast,
        marks::Marks,
        walker::{Action, Due, Walk},
    },
    image::Origin,
};

/// A debugger's changes of the image mostly leave its files in place, and so free little.
const MOST_ABANDONED: usize = 768;

impl Stepper {
    pub(super) fn expect(&mut self, upcoming: Upcoming, task: Task) {
        self.upcoming = upcoming;
        self.task = task;
    }

    pub(super) fn fail(&mut self, kind: ErrorKind) {
        let error = self.stream.fail_in_place(kind, self.cache.options());
        self.expect(Upcoming::Error(error), Task::Nothing);
    }

    /// Finds out what is upcoming, when no block is in hand.
    pub(super) fn look_ahead(&mut self) {
        self.look_ahead_after(false);
    }

    #[inline]
    fn look_ahead_after(&mut self, has_walked_code: bool) {
        loop {
            let action = match self.stream.next_due(&mut self.cache) {
                Due::Event(event) => return self.expect(Upcoming::Event(event), Task::Deliver),
                Due::Action(action) => action,
            };
            let is_on = self.stream.is_enabled();
            return match action {
                // Only ptxed's output needs the walk to a disable that comes while tracing is off.
                Action::Walk(_) if !is_on => self.fail(ErrorKind::BadContext),
                Action::Walk(walk) if walk.is_empty_from(self.stream.ip()) => {
                    self.stream.walk_block(walk, &mut self.cache);
                    continue;
                }
                Action::Walk(walk) => self.expect(Upcoming::Code, Task::Walk(walk)),
                Action::End { .. } if is_on => self.expect(Upcoming::End, Task::Walk(Walk::Free)),
                Action::End { .. } => self.expect(Upcoming::End, Task::Nothing),
                // The caller has not come to that code yet, and may still change the image.
                Action::Fail(kind) if has_walked_code && is_unreadable(kind) => continue,
                Action::Fail(kind) => self.fail(kind),
                Action::Yield(Ok(Step::Event(tick))) => {
                    self.expect(Upcoming::Event(tick), Task::Nothing)
                }
                Action::Yield(Err(error)) => self.expect(Upcoming::Error(error), Task::Nothing),
                Action::Yield(Ok(_)) | Action::PtWrite => continue,
            };
        }
    }

    #[inline(never)]
    pub(super) fn fill_queue(&mut self) -> Option<()> {
        while self.left.is_empty() {
            if self.begun == self.hops.len() {
                self.begin_step()?;
            }
            let Self { hops, begun, context, cache, queue, .. } = self;
            let (blocks, count) = self.block_table.spread(&hops[*begun..], *context, cache, queue);
            self.begun += blocks;
            self.left = 0..count;
            if count == 0 {
                self.end_step();
            }
        }
        Some(())
    }

    /// Takes the next run or block in hand, if code is upcoming and can be read.
    fn begin_step(&mut self) -> Option<()> {
        while let Task::Walk(walk) = self.task {
            if self.begin_run(walk) {
                return Some(());
            }
            let (block, context) = self.stream.preview(walk, &mut self.cache);
            self.hops.push(Hop::of(&block));
            if block.count != 0 {
                self.block_table.place(&block, context, &self.cache);
                self.context = context;
                return Some(());
            }
            self.begun = 1;
            self.end_step();
        }
        None
    }

    /// Walks the next block without taking it in hand. `None` if it is empty.
    #[inline]
    pub(super) fn walk_whole_block(&mut self, walk: Walk) -> Option<(Block, Origin)> {
        let context = self.cache.graph_mut().enter(self.stream.code());
        let block = self.stream.walk_block(walk, &mut self.cache);
        self.last_run.iter_mut().for_each(|run| run.blocks += 1);
        let origin =
            (block.count != 0).then(|| self.block_table.place(&block, context, &self.cache));
        self.look_ahead_after(origin.is_some());
        Some((block, origin?))
    }

    /// Drops what is in hand, and takes a run in hand if one may start here.
    #[inline]
    pub(super) fn begin_run(&mut self, walk: Walk) -> bool {
        self.drop_blocks();
        self.is_among_code = true;
        if self.cache.is_full() || self.cache.has_abandoned_over(MOST_ABANDONED) {
            self.cache.clear();
            self.block_table.clear();
            self.stats.cache_clears += 1;
        }
        let may_run = self.to_be_walked == 0;
        self.to_be_walked = self.to_be_walked.saturating_sub(1);
        may_run && self.take_run(walk)
    }

    #[inline(never)]
    fn take_run(&mut self, walk: Walk) -> bool {
        let Self { stream, cache, track, .. } = self;
        let Some(start) = stream.run_start(walk, cache.options()) else { return false };
        let (checkpoint, track) = (stream.checkpoint(), track.get_or_insert_default());
        if fast::run(stream, &start, usize::MAX, cache, track, &mut Marks::default()).is_none() {
            return false;
        }
        for &transition in track.transitions() {
            self.hops.extend_from_slice(cache.paths().hops(transition));
        }
        self.context = track.context();
        self.is_run = true;
        self.last_run = Some(LastRun { start: checkpoint, blocks: 0 });
        self.stats.runs_replayed += 1;
        true
    }

    /// All that was in hand has been handed out.
    #[inline(never)]
    pub(super) fn end_step(&mut self) {
        let walked = match self.task {
            Task::Walk(walk) if !self.is_run => Some(self.stream.walk_block(walk, &mut self.cache)),
            _ => None,
        };
        self.look_ahead_after(walked.is_some_and(|block| block.count != 0));
    }

    pub(super) fn drop_blocks(&mut self) {
        if let Some(run) = &mut self.last_run {
            run.blocks += self.begun;
        }
        self.is_run = false;
        self.hops.clear();
        self.begun = 0;
        self.left = 0..0;
    }
}
