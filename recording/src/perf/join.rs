//! How one record's trace continues that of the record before, in a full trace.

use super::Gap;
use crate::fields::index;
use libipt::Bytes;

/// perf pads the trace in a record with zeros to a multiple of eight bytes.
const MAX_PADDING: usize = 7;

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
    pub(super) fn joint(&self, next: &Self) -> Joint {
        let (old, new) = (&*self.bytes, &*next.bytes);
        let distance = self.offset.zip(next.offset).and_then(|(a, b)| b.checked_sub(a));
        let joint = match distance.and_then(|distance| old.get(index(distance)..)) {
            Some(rest) if rest.len() <= MAX_PADDING => {
                Some(Joint::Continues { padding: rest.len(), overlap: 0 })
            }
            Some(shared) => compare(shared, new),
            None => None,
        };
        let bytes = distance.and_then(|distance| distance.checked_sub(old.len() as u64));
        joint.unwrap_or(Joint::Gap(Gap::Lost { bytes }))
    }
}

/// `bytes` without the zeros at their end that may be padding.
pub(super) fn without_padding(bytes: &[u8]) -> &[u8] {
    let zeros = bytes.iter().rev().take(MAX_PADDING).take_while(|&&byte| byte == 0).count();
    &bytes[..bytes.len() - zeros]
}

/// The joint if `new` starts with `tail`.
fn compare(tail: &[u8], new: &[u8]) -> Option<Joint> {
    let same = tail.iter().zip(new).take_while(|(a, b)| a == b).count();
    if without_padding(&new[same..]).is_empty() {
        Some(Joint::Nothing)
    } else if without_padding(&tail[same..]).is_empty() {
        Some(Joint::Continues { padding: tail.len() - same, overlap: same })
    } else {
        None
    }
}
