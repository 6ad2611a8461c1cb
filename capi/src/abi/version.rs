//! Which libipt this stands in for.

use std::ffi::c_char;

pub const LIBIPT_VERSION_MAJOR: u8 = 2;
pub const LIBIPT_VERSION_MINOR: u8 = 3;
pub const LIBIPT_VERSION_PATCH: u16 = 0;

/// The version of the API.
#[repr(C)]
pub struct pt_version {
    pub major: u8,
    pub minor: u8,
    pub patch: u16,
    pub build: u32,
    /// Names this implementation and its own version.
    pub ext: *const c_char,
}

/// The version of the library that the program runs with.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_library_version() -> pt_version {
    pt_version {
        major: LIBIPT_VERSION_MAJOR,
        minor: LIBIPT_VERSION_MINOR,
        patch: LIBIPT_VERSION_PATCH,
        build: 0,
        ext: concat!("-rust-", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast(),
    }
}
