//! The steppers of decoders that have been freed, with all that they have learnt.
//!
//! A fuzzer makes a decoder for each run. The next one takes a stepper over, and so starts warm.

use crate::boundary::lock;
use libipt::{
    Config,
    flow::{Options, Stepper, Stream},
    image::Image,
};
use std::sync::{Arc, Mutex};

/// Enough for the threads that share a section cache to find one each.
const MOST: usize = 16;

/// Clones share the steppers. An image has those of the section cache that it was last filled from.
#[derive(Clone, Default)]
pub(crate) struct Spares(Arc<Mutex<Vec<Spare>>>);

type Spare = (Options, Box<Stepper>);

impl Spares {
    pub(crate) fn take(&self, options: &Options) -> Option<Box<Stepper>> {
        let mut spares = lock(&self.0);
        let latest = spares.iter().rposition(|spare| spare.0 == *options)?;
        Some(spares.remove(latest).1)
    }

    pub(crate) fn put(&self, options: Options, mut stepper: Box<Stepper>) {
        // The caller is about to free the trace.
        stepper.start(Stream::new([], &Config::default(), Image::new()));
        let mut spares = lock(&self.0);
        if spares.len() < MOST {
            spares.push((options, stepper));
        }
    }
}
