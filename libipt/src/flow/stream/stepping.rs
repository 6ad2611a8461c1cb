//! A stream for a caller who takes each part of a step itself, and may go back.

use super::Stream;
use crate::{
    Error, ErrorKind, Query,
    code::Instruction,
    event::{Event, Stamp},
    flow::{
        Block, Options, Step,
        cache::{Cache, ContextId},
        cursor::Cursor,
        walker::{Due, Walk, Walker},
    },
};

/// Where a stream stood before a run.
pub(in crate::flow) struct Checkpoint {
    cursor: Cursor,
    walker: Walker,
    runs_from: u64,
}

impl Stream {
    /// Synchronises a new stream to its first PSB. Without one, its trace has ended.
    pub(in crate::flow) fn synchronise(&mut self, options: &Options) -> Result<(), Error> {
        let Self { cursor, walker, recovery, alarm, .. } = self;
        recovery.recover(cursor, walker, options, alarm, 0).transpose().map(drop)
    }

    /// Moves on towards the next known address. Returns an event that has been met on the way.
    pub(in crate::flow) fn resync(&mut self, options: &Options) -> Result<Option<Event>, Error> {
        let step = self.recovery.resync_now(&mut self.cursor, &mut self.walker, options);
        Ok(step.transpose()?.and_then(|it| if let Step::Event(it) = it { Some(it) } else { None }))
    }

    /// Whether that address has been reached.
    pub(in crate::flow) fn is_in_step(&self) -> bool {
        self.recovery.is_walking()
    }

    #[inline]
    pub(in crate::flow) fn next_due(&mut self, cache: &mut Cache) -> Due {
        self.walker.next_due(&mut self.cursor, cache)
    }

    pub(in crate::flow) fn deliver(
        &mut self,
        event: &Event,
        options: &Options,
    ) -> Result<Event, ErrorKind> {
        self.walker.deliver_due(event, &mut self.cursor, options)
    }

    #[inline]
    pub(in crate::flow) fn preview(&self, walk: Walk, cache: &mut Cache) -> (Block, ContextId) {
        self.walker.preview(walk, &self.cursor, cache)
    }

    #[inline]
    pub(in crate::flow) fn walk_block(&mut self, walk: Walk, cache: &mut Cache) -> Block {
        self.walker.walk(walk, &mut self.cursor, cache)
    }

    /// See [`Walker::pass`].
    pub(in crate::flow) fn pass(&mut self, instruction: &Instruction) {
        self.walker.pass(instruction);
    }

    /// Makes the error for `kind`, and stays where it is. Code that lacks trace because that has
    /// ended is not at fault, and gives [`ErrorKind::Truncated`].
    pub(in crate::flow) fn fail_in_place(&mut self, kind: ErrorKind, options: &Options) -> Error {
        let error = self.walker.fail(kind, self.cursor.offset(), options);
        let wants_more = match kind {
            ErrorKind::Mismatch { found, .. } => matches!(found, Query::Nothing | Query::Outcome),
            ErrorKind::EndlessLoop { .. } => self.cursor.event().is_none(),
            _ => false,
        };
        match wants_more && self.cursor.is_exhausted() {
            true => Error { kind: ErrorKind::Truncated, ..error },
            false => error,
        }
    }

    #[inline]
    pub(in crate::flow) fn ip(&self) -> u64 {
        self.walker.ip()
    }

    /// See [`Cursor::time`].
    pub(in crate::flow) fn time(&self) -> Stamp {
        self.cursor.time()
    }

    pub(in crate::flow) fn checkpoint(&self) -> Checkpoint {
        let (cursor, walker) = (self.cursor.clone(), self.walker.clone());
        Checkpoint { cursor, walker, runs_from: self.runs_from }
    }

    pub(in crate::flow) fn restore(&mut self, checkpoint: Checkpoint) {
        self.cursor = checkpoint.cursor;
        self.walker = checkpoint.walker;
        self.runs_from = checkpoint.runs_from;
    }
}
