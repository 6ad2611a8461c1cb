//! What a function gives back: its status, and what it writes.

use crate::mutate::one_in;
use fastrand::Rng;
use ipt::abi::pt_error_code::pte_bad_cpu;
use std::{ffi::c_int, mem::MaybeUninit};

const UNTOUCHED: u8 = 0xa5;

/// Passes on any `status` but an error that the header does not have. As in libipt, even
/// `pte_internal` is an answer to some damaged traces.
pub(super) fn known(status: c_int) -> Result<c_int, String> {
    match status < -(pte_bad_cpu as c_int) {
        true => Err(format!("a function returns {status}")),
        false => Ok(status),
    }
}

/// Gives `call` room for a `T`, which now and then is smaller, larger or not aligned, as that of a
/// program with another version of the header may be. Returns the status and, if that is no error
/// and the room was right, the `T`.
///
/// # Safety
/// Unless it fails, `call` must write a whole `T` where there is room for one.
pub(super) unsafe fn receive<T>(
    rng: &mut Rng,
    call: impl FnOnce(*mut T, usize) -> c_int,
) -> Result<(c_int, Option<T>), String> {
    const SIZE: usize = 256;
    #[repr(align(16))]
    struct Room([MaybeUninit<u8>; SIZE]);

    let mut room = Room([MaybeUninit::new(UNTOUCHED); SIZE]);
    let (start, size) = match one_in(rng, 50) {
        true => (rng.usize(8..24), rng.usize(..size_of::<T>() + 24)),
        false => (16, size_of::<T>()),
    };
    let place = room.0[start..].as_mut_ptr().cast::<T>();
    let status = known(call(place, size))?;
    // SAFETY: the caller's promise.
    let value = (status >= 0 && size == size_of::<T>()).then(|| unsafe { place.read_unaligned() });
    let mut around = room.0[start - 8..start].iter().chain(&room.0[start + size..][..64]);
    // SAFETY: these bytes were set above.
    match around.all(|byte| unsafe { byte.assume_init() } == UNTOUCHED) {
        true => Ok((status, value)),
        false => Err(format!("a function writes outside its {}", std::any::type_name::<T>())),
    }
}
