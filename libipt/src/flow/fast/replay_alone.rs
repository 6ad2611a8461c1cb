//! The hot loop for one track alone, in a trace without compressed returns.
//!
//! With no other track to turn to, the core waits for each table entry before it can make the next
//! key. But where no return takes a bit, a transition nearly always uses all bits of its key, and the
//! TIP after them. This loop assumes so and only checks it, so the core runs ahead into the next legs.

use super::track::{MAX_STEPS, Track};
use crate::flow::cache::{KEY_BITS, Lookup, Progress};

/// A wrong guess costs about as much as so many right ones gain.
const COST_OF_SURPRISE: i32 = 3;

/// The most credit that a track has, and the debt at which it stops guessing.
const MOST_CREDIT: i32 = 256;

/// A table of up to this size stays in the processor's cache by itself.
const STAYS_CACHED: usize = 4 << 20;

/// How well guessing has paid for a track. Without credit, it earns some back with each batch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Credit(i32);

impl Credit {
    /// Whether to guess in the next batch.
    pub(super) fn allows_guessing(&mut self) -> bool {
        self.0 += i32::from(self.0 < 0);
        self.0 >= 0
    }
}

impl Track {
    /// Loads the entry for the start of each leg into the processor's cache. These loads overlap far
    /// better than those of the loop do.
    pub(super) fn warm_up(&self, table: Lookup<'_>) {
        if table.size() <= STAYS_CACHED {
            return;
        }
        let (mut start, mut all) = (0, false);
        for leg in &self.batch.legs[..=self.batch.tips as usize] {
            let key = self.batch.key_in(leg, leg.target, start);
            all ^= table.entry(key).takes_tip();
            start = leg.limit.end();
        }
        std::hint::black_box(all);
    }

    /// Does what [`follow`](super::follow) does for this track, while guessing pays. Transitions must
    /// be listed.
    pub(super) fn follow_alone(&mut self, table: Lookup<'_>) -> Guessing {
        loop {
            let before = self.steps;
            self.follow_guesses(table);
            let gain = (self.steps - before) as i32;
            self.credit.0 = (self.credit.0 + gain - COST_OF_SURPRISE).min(MOST_CREDIT);
            if !self.step::<true>(table) {
                return Guessing::Stopped;
            }
            if self.credit.0 < -MOST_CREDIT {
                return Guessing::GivenUp;
            }
        }
    }

    /// Takes [steps](Self::step) for as long as each goes as far as its key allows.
    #[inline(never)]
    fn follow_guesses(&mut self, table: Lookup<'_>) {
        let Self { batch, calls, transitions, .. } = self;
        let (mut progress, mut key, mut last_key) = (self.progress, self.key, self.last_key);
        let (mut steps, mut peak) = (self.steps, self.peak);
        // The bits and TIPs of `progress` again, worked out without waiting for an entry.
        let mut guess = Progress::new(progress.bits(), progress.tips(), 0, 0);
        loop {
            let (entry, left) = (table.entry(key), batch.leg(guess).limit.left_after(guess.bits()));
            let after = progress.plus(entry.progress);
            if !entry.holds(key) || after.is_out_of_range() {
                break;
            }
            let next = if left < KEY_BITS {
                guess = guess.plus(Progress::new(left, 1, 0, 0));
                if !entry.uses(left, true) || guess.bits() < batch.leg(guess).earliest {
                    break;
                }
                batch.leg(guess).target
            } else {
                guess = guess.plus(Progress::new(KEY_BITS, 0, 0, 0));
                let Some(next) = entry.next().filter(|_| entry.uses(KEY_BITS, false)) else {
                    break;
                };
                next
            };
            calls[progress.depth() + 1..][..entry.words.len()].copy_from_slice(&entry.words);
            peak.reach(progress.depth() + entry.peak());
            transitions[steps % MAX_STEPS] = entry.transition();
            steps += 1;
            progress = after;
            last_key = std::mem::replace(&mut key, batch.key(next, guess));
        }
        self.progress = progress;
        self.key = key;
        self.last_key = last_key;
        self.steps = steps;
        self.peak = peak;
    }
}

/// How [`Track::follow_alone`] has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guessing {
    /// The track needs [`Track::follow_carefully`].
    Stopped,
    GivenUp,
}
