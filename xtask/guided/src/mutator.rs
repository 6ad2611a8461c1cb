//! Makes the next input from one that has reached new code.

use crate::{
    input::Input,
    mutate::{one_in, pick},
    targets::{Joints, Target},
};
use fastrand::Rng;

/// A run starts with this many generated inputs. The latest this many give records to others.
const SEEDS: usize = 500;

/// A check takes time in proportion to the input's size. Inputs above this size get that many
/// fewer turns, or they would take most of the time.
const LARGE: usize = 32 << 10;

/// By how much libFuzzer may lengthen a part in one step.
const GROWTH: usize = 256;

pub(crate) struct Mutator {
    target: Target,
    seeds: Vec<Input>,
}

impl Mutator {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, seeds: Vec::new() }
    }

    pub(crate) fn mutate(&mut self, rng: &mut Rng, input: Option<Input>) -> Input {
        let Some(mut input) = input.filter(|it| has_turn(rng, it)) else {
            return self.generate(rng);
        };
        if self.seeds.len() < SEEDS || one_in(rng, 30) {
            return self.generate(rng);
        }
        let index = rng.usize(..input.parts.len());
        let part = &mut input.parts[index];
        match rng.u8(..10) {
            0 => input.choices = rng.u64(..),
            1 | 2 => {
                let donor = self.seeds[rng.usize(..SEEDS)].parts.get(index);
                let donor = donor.filter(|_| !one_in(rng, 4)).unwrap_or(part).clone();
                transplant(rng, part, &donor, self.target.joints(index));
            }
            3..6 => self.target.damage(rng, index, part),
            // Only libFuzzer knows the values that the parsers have compared the input with.
            _ => {
                let size = part.len();
                part.resize(size + GROWTH, 0);
                let size = libfuzzer_sys::fuzzer_mutate(part, size, size + GROWTH);
                part.truncate(size);
            }
        }
        input
    }

    fn generate(&mut self, rng: &mut Rng) -> Input {
        let input = loop {
            let input = self.target.input(rng.u64(..), 0);
            if has_turn(rng, &input) {
                break input;
            }
        };
        if self.seeds.len() == SEEDS {
            self.seeds.remove(0);
        }
        self.seeds.push(input.clone());
        input
    }
}

fn has_turn(rng: &mut Rng, input: &Input) -> bool {
    rng.usize(..=input.size()) <= LARGE
}

/// Puts up to three whole records of `donor` between two of `bytes`, or in the place of some.
fn transplant(rng: &mut Rng, bytes: &mut Vec<u8>, donor: &[u8], joints: Joints) {
    let mut records = |bytes: &[u8], counts: &[usize]| {
        let joints = joints(bytes);
        let first = rng.usize(..joints.len());
        let last = (first + pick(rng, counts)).min(joints.len() - 1);
        joints[first]..joints[last].max(joints[first])
    };
    let (old, new) = (records(bytes, &[0, 0, 0, 1, 1, 3]), records(donor, &[0, 1, 1, 1, 2, 3]));
    bytes.splice(old, donor[new].iter().copied());
}
