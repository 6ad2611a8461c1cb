//! Structs whose size the caller states, and other things behind raw pointers.

use crate::abi::{Failure, pt_error_code::pte_invalid};
use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// A struct of the header.
///
/// # Safety
/// All zero must be a value of it.
pub(crate) unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: the trait's promise.
        unsafe { std::mem::zeroed() }
    }
}

/// Where a caller wants a struct. Its idea of that struct may be shorter or longer than ours.
pub(crate) struct Output<T> {
    pointer: *mut T,
    size: usize,
}

impl<T: Plain> Output<T> {
    /// # Safety
    /// Unless it is null, `pointer` must have room for `size` bytes for as long as the result lives.
    #[inline(always)]
    pub(crate) unsafe fn new(pointer: *mut T, size: usize) -> Result<Self, Failure> {
        if pointer.is_null() { Err(pte_invalid.into()) } else { Ok(Self { pointer, size }) }
    }

    /// Whether the caller's struct is ours.
    #[inline(always)]
    pub(crate) fn fits(&self) -> bool {
        self.size == size_of::<T>() && self.pointer.is_aligned()
    }

    /// Writes as much of the struct as there is room for, and zeros in any room beyond it. `fill` is
    /// given a struct that is all zero.
    #[inline(always)]
    pub(crate) fn write<R>(self, fill: impl FnOnce(&mut T) -> R) -> R {
        let mut spare = MaybeUninit::<T>::uninit();
        let fits = self.fits();
        let place = if fits { self.pointer } else { spare.as_mut_ptr() };
        // SAFETY: `place` has room for a `T` and is aligned, and all zero is a `T`.
        let result = fill(unsafe {
            place.write_bytes(0, 1);
            &mut *place
        });
        if !fits {
            self.copy(&spare);
        }
        result
    }

    #[cold]
    fn copy(self, value: &MaybeUninit<T>) {
        let (bytes, known) = (self.pointer.cast::<u8>(), self.size.min(size_of::<T>()));
        // SAFETY: there is room for `size` bytes, and `value` has at least `known`.
        unsafe {
            bytes.copy_from_nonoverlapping(value.as_ptr().cast(), known);
            bytes.add(known).write_bytes(0, self.size - known);
        }
    }
}

/// Reads a struct that starts with its size. Returns that size too. What the caller's struct lacks
/// is as in `default`.
///
/// # Safety
/// Unless it is null, `pointer` must lead to as many bytes as it says, and any bytes must be a `T`.
pub(crate) unsafe fn read_sized<T>(pointer: *const T, mut default: T) -> Option<(T, usize)> {
    // SAFETY: the struct has at least its size.
    let size = unsafe { pointer.cast::<usize>().as_ref() }?.min(&size_of::<T>()).to_owned();
    // SAFETY: both have `size` bytes.
    unsafe { (&raw mut default).cast::<u8>().copy_from_nonoverlapping(pointer.cast(), size) };
    Some((default, size))
}

/// The number in an enum field. C lets that be one without a name, which Rust does not.
///
/// # Safety
/// The field must have been set.
pub(crate) unsafe fn enum_value<E>(field: &MaybeUninit<E>) -> usize {
    const { assert!(size_of::<E>() == size_of::<u32>()) };
    // SAFETY: it has four bytes, which have been set.
    unsafe { field.as_ptr().cast::<u32>().read() as usize }
}

/// An enum field with any number.
pub(crate) fn enum_field<E>(value: u8) -> MaybeUninit<E> {
    const { assert!(size_of::<E>() == size_of::<u32>()) };
    // SAFETY: the sizes are equal, and a `MaybeUninit` may hold any bytes.
    unsafe { std::mem::transmute_copy(&u32::from(value)) }
}

/// # Safety
/// Unless it is null, `pointer` must lead to a C string that outlives the result.
pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// A pointer of the caller's, which is only handed back or read from.
#[derive(Clone, Copy)]
pub(crate) struct Foreign<T>(pub(crate) T);

// SAFETY: what it leads to is used only during the caller's calls and on its thread. Whether it may
// make those from several threads is the caller's business.
unsafe impl<T> Send for Foreign<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Foreign<T> {}

/// No lock is held while a callback runs, so poisoning says nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
