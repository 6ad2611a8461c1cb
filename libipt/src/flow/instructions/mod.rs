//! The instructions that ran, one by one, at the speed of the fast loop.
//!
//! Each block is decoded once, into a [`Store`]. Transitions are then spread into a queue of indices
//! in that, some thousands at a time. So the caller's loop has no branch at the end of a block,
//! which the processor could not predict.

mod store;

use super::{Decoder, Step};
use crate::{Error, code::Instruction};
use store::{Span, Store};

/// The queue is filled until it has this many instructions, which fit the processor's first cache.
const QUEUED: usize = 2048;

impl Decoder {
    /// Yields the instructions that ran, and the errors between them, without events.
    ///
    /// It uses the fast loop whatever the [`Detail`](super::Detail), and takes up to about 100 MiB
    /// beyond the decoder's cache for the instructions that it has met.
    pub fn into_instructions(self) -> impl Iterator<Item = Result<Instruction, Error>> {
        Self::instructions_from(self.for_transitions(), Self::next, |it| it)
    }

    /// Like [`into_instructions`](Self::into_instructions), for a `source` that holds a `decoder`
    /// with [`Detail::Transitions`](super::Detail::Transitions). `next_step` may leave steps out.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    pub fn instructions_from<S>(
        source: S,
        next_step: fn(&mut S) -> Option<Result<Step, Error>>,
        decoder: fn(&S) -> &Decoder,
    ) -> impl Iterator<Item = Result<Instruction, Error>> {
        let feed = Feed { source, next_step, decoder, queue: Queue::default() };
        Instructions { next: 0, end: 0, feed: Box::new(feed) }
    }
}

struct Instructions<S> {
    /// The part of the queue that has not been yielded.
    next: usize,
    end: usize,
    /// Boxed, so that no call sees the fields above, and the caller's loop keeps them in registers.
    feed: Box<Feed<S>>,
}

impl<S> Iterator for Instructions<S> {
    type Item = Result<Instruction, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.next == self.end {
            match self.feed.refill()? {
                Ok(end) => self.end = end,
                Err(error) => return Some(Err(error)),
            }
            self.next = 0;
        }
        let instruction = self.feed.queue.get(self.next);
        self.next += 1;
        Some(Ok(instruction))
    }
}

/// Takes steps, and fills the queue from them.
struct Feed<S> {
    source: S,
    next_step: fn(&mut S) -> Option<Result<Step, Error>>,
    decoder: fn(&S) -> &Decoder,
    queue: Queue,
}

impl<S> Feed<S> {
    /// Puts the next instructions into the queue and returns how many, which is never zero.
    #[cold]
    #[inline(never)]
    fn refill(&mut self) -> Option<Result<usize, Error>> {
        loop {
            let step = match self.queue.run_progress {
                Some(_) => None,
                None => match (self.next_step)(&mut self.source)? {
                    Ok(step) => Some(step),
                    Err(error) => return Some(Err(error)),
                },
            };
            match self.queue.fill(step, (self.decoder)(&self.source)) {
                0 => {}
                count => return Some(Ok(count)),
            }
        }
    }
}

/// The instructions that come next.
#[derive(Default)]
struct Queue {
    store: Store,
    /// Indices in the store.
    indices: Vec<u32>,
    /// How many transitions of the decoder's last run have been queued, unless that is all of them.
    run_progress: Option<usize>,
}

impl Queue {
    #[inline(always)]
    fn get(&self, position: usize) -> Instruction {
        self.store.instruction(self.indices[position])
    }

    /// Starts afresh with the instructions of the decoder's new `step`, or else with more of its last
    /// run. Returns how many there are.
    fn fill(&mut self, step: Option<Step>, decoder: &Decoder) -> usize {
        match step {
            None | Some(Step::Run(_)) => self.fill_from_run(decoder),
            Some(Step::Block(block)) => {
                self.store.prepare(decoder);
                spread(self.store.single_block(&block, decoder), &mut self.indices, 0)
            }
            Some(_) => 0,
        }
    }

    fn fill_from_run(&mut self, decoder: &Decoder) -> usize {
        self.store.prepare(decoder);
        let transitions = decoder.transitions();
        let (mut done, mut count) = (self.run_progress.unwrap_or(0), 0);
        while count < QUEUED
            && let Some(&transition) = transitions.get(done)
        {
            count = spread(self.store.transition(transition, decoder), &mut self.indices, count);
            done += 1;
        }
        self.run_progress = (done < transitions.len()).then_some(done);
        count
    }
}

/// Writes the indices in `spans` after the first `count` of `indices`, and returns the new count.
#[inline(always)]
fn spread(spans: &[Span], indices: &mut Vec<u32>, mut count: usize) -> usize {
    let room = count + spans.len() * Span::LONGEST;
    if indices.len() < room {
        indices.resize(room, 0);
    }
    let indices = indices.as_mut_slice();
    for span in spans {
        // Writing too many needs no branch. The next span overwrites them.
        let longest: [u32; Span::LONGEST] = std::array::from_fn(|at| span.start() + at as u32);
        indices[count..count + Span::LONGEST].copy_from_slice(&longest);
        count += span.len();
    }
    count
}
