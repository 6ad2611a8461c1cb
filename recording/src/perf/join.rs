//! How one record's trace continues that of the record before.

use super::Gap;
use crate::fields::index;
use libipt::Bytes;
use memchr::memmem;

const PSB: [u8; 16] = 0x8202_8202_8202_8202_8202_8202_8202_8202_u128.to_le_bytes();

/// perf pads the trace in a record with zeros to a multiple of eight bytes.
pub(super) const MAX_PADDING: usize = 7;

/// The trace in one record.
pub(super) struct Payload {
    pub(super) bytes: Bytes,
    /// Its position in all that was written to the buffer. Samples have none.
    pub(super) offset: Option<u64>,
    pub(super) tid: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Joint {
    /// Without the `padding` at the end of the first payload and the `overlap` at the start of the
    /// second, they are one trace.
    Continues {
        padding: usize,
        overlap: usize,
    },
    /// The second payload only repeats the first.
    Nothing,
    Gap(Gap),
}

impl Payload {
    pub(super) fn joint(&self, next: &Self, snapshots: bool) -> Joint {
        let (old, new) = (&*self.bytes, &*next.bytes);
        let distance = self.offset.zip(next.offset).and_then(|(a, b)| b.checked_sub(a));
        let shared = distance.and_then(|distance| old.len().checked_sub(index(distance)));
        let adjacent = shared.filter(|&shared| shared <= MAX_PADDING);
        let adjacent = adjacent.map(|padding| Joint::Continues { padding, overlap: 0 });
        let by_offset = || {
            let shared = shared.filter(|&shared| shared > MAX_PADDING)?;
            compare(&old[old.len() - shared..], new, 0).ok()
        };
        if !snapshots && next.offset.is_some() {
            let bytes = distance.and_then(|distance| distance.checked_sub(old.len() as u64));
            return adjacent.or_else(by_offset).unwrap_or(Joint::Gap(Gap::Lost { bytes }));
        }
        // Once a snapshot's buffer has wrapped its offsets mean little, so look at the content.
        // But without time stamps, a loop can make the very same bytes twice.
        let timed = || super::stream::first_tsc(&next.bytes.clone().into(), 0).is_some();
        let by_content = || (adjacent.is_none() || timed()).then(|| find_overlap(old, new))?;
        let joint = by_offset().or_else(by_content).or(adjacent);
        self.bytes.evict();
        joint.unwrap_or(Joint::Gap(Gap::NotRecorded))
    }
}

/// Looks in `old` for the first PSB of `new`, followed by the same trace. An overlap without a
/// PSB is not found, but is not decoded twice either, as decoding starts at a PSB.
fn find_overlap(old: &[u8], new: &[u8]) -> Option<Joint> {
    let start = memmem::find(new, &PSB)?;
    // Keeps a file that is made of near matches from taking quadratic time.
    let mut budget = 16 * old.len();
    for candidate in memmem::find_iter(old, &PSB) {
        // All PSBs are alike, so one at the very end proves nothing.
        let tail = Some(&old[candidate..]).filter(|tail| tail.len() >= 2 * PSB.len())?;
        match compare(tail, new, start) {
            Ok(joint) => return Some(joint),
            Err(compared) => budget = budget.checked_sub(compared)?,
        }
    }
    None
}

/// The joint if `tail` is what `new` has from `start` on. If not, how many bytes agree.
fn compare(tail: &[u8], new: &[u8], start: usize) -> Result<Joint, usize> {
    let same = tail.iter().zip(&new[start..]).take_while(|(a, b)| a == b).count();
    let is_padding = |rest: &[u8]| rest.len() <= MAX_PADDING && rest.iter().all(|&byte| byte == 0);
    if is_padding(&new[start + same..]) {
        Ok(Joint::Nothing)
    } else if is_padding(&tail[same..]) {
        Ok(Joint::Continues { padding: tail.len() - same, overlap: start + same })
    } else {
        Err(same)
    }
}
