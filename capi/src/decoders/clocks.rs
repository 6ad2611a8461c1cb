//! The time and the core's frequency, as a caller asks for them.

use crate::abi::{
    Outcome,
    pt_error_code::{pte_no_cbr, pte_no_time},
    required,
};
use libipt::event::{Event, EventKind, Stamp};
use std::mem::MaybeUninit;

/// Stores `stamp`, even if it is only relative.
pub(super) fn store_time(
    stamp: Stamp,
    time: Option<&mut MaybeUninit<u64>>,
    lost_mtc: Option<&mut MaybeUninit<u32>>,
    lost_cyc: Option<&mut MaybeUninit<u32>>,
) -> Outcome {
    required(time)?.write(stamp.ticks);
    for (output, count) in [(lost_mtc, 0), (lost_cyc, stamp.lost_cyc)] {
        output.into_iter().for_each(|output| _ = output.write(count));
    }
    if stamp.is_absolute { Ok(0) } else { Err(pte_no_time.into()) }
}

/// The last ratio of the core clock to the bus clock that the caller has been given.
#[derive(Clone, Copy, Default)]
pub(super) struct CoreBusRatio(Option<u8>);

impl CoreBusRatio {
    pub(super) fn follow(&mut self, event: &Event) {
        if let EventKind::CoreBusRatio(ratio) = event.kind() {
            self.0 = Some(ratio);
        }
    }

    pub(super) fn store(self, output: Option<&mut MaybeUninit<u32>>) -> Outcome {
        required(output)?.write(self.0.ok_or(pte_no_cbr)?.into());
        Ok(0)
    }
}
