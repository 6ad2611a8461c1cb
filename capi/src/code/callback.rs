//! Code that the caller reads for us.

use crate::{
    abi::{
        Failure, pt_asid,
        pt_error_code::{pte_internal, pte_nomap},
        pt_max_insn_size,
    },
    boundary::{Foreign, lock},
};
use libipt::image::AddressSpace;
use rustc_hash::FxHashMap;
use std::{
    ffi::{c_int, c_void},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// With more, all are forgotten. It is as many as a table of 40 MiB holds.
const MOST_ANSWERS: usize = 900_000;

pub(super) type ReadMemory =
    unsafe extern "C-unwind" fn(*mut u8, usize, *const pt_asid, u64, *mut c_void) -> c_int;

/// The memory callback of an image.
pub(super) struct Callback {
    read: ReadMemory,
    context: Foreign<*mut c_void>,
    /// Decoders may hold on to it after that has ended, when its context may be gone.
    is_installed: AtomicBool,
}

/// What it has said about one address.
#[derive(Clone, Copy)]
struct Answer {
    bytes: [u8; pt_max_insn_size],
    size: u8,
}

/// What a callback has told one decoder. A block is read more than once, and gdb's callback is slow.
pub(super) struct Answers {
    callback: Arc<Callback>,
    /// By CR3, VMCS and address.
    known: Mutex<FxHashMap<[u64; 3], Answer>>,
}

impl Callback {
    /// # Safety
    /// Until [`uninstall`](Self::uninstall), `read` must be safe to call as the header says.
    pub(super) unsafe fn new(read: ReadMemory, context: *mut c_void) -> Self {
        Self { read, context: Foreign(context), is_installed: AtomicBool::new(true) }
    }

    pub(super) fn uninstall(&self) {
        self.is_installed.store(false, Relaxed);
    }

    /// Asks as libipt does, for one instruction. gdb and lldb fail a larger read as a whole if some
    /// of it is not mapped.
    fn ask(&self, asid: &pt_asid, address: u64) -> Result<Answer, Failure> {
        if !self.is_installed.load(Relaxed) {
            return Err(pte_nomap.into());
        }
        let mut bytes = [0; pt_max_insn_size];
        // SAFETY: it is installed, and the buffer has that size.
        match unsafe { (self.read)(bytes.as_mut_ptr(), bytes.len(), asid, address, self.context.0) }
        {
            0 => Err(pte_internal.into()),
            code @ ..0 => Err(Failure(code)),
            size => Ok(Answer { bytes, size: bytes.len().min(size as usize) as u8 }),
        }
    }
}

impl Answers {
    pub(super) fn new(callback: Arc<Callback>) -> Self {
        Self { callback, known: Mutex::default() }
    }

    /// Fills the front of `buffer` and returns how much. A failure is not remembered.
    pub(super) fn read(
        &self,
        space: AddressSpace,
        address: u64,
        buffer: &mut [u8],
    ) -> Result<usize, Failure> {
        let asid = pt_asid::from(space);
        let key = [asid.cr3, asid.vmcs, address];
        let known = lock(&self.known).get(&key).copied();
        let answer = match known {
            Some(answer) => answer,
            None => {
                let answer = self.callback.ask(&asid, address)?;
                let mut known = lock(&self.known);
                if known.len() == MOST_ANSWERS {
                    known.clear();
                }
                *known.entry(key).or_insert(answer)
            }
        };
        let size = buffer.len().min(answer.size.into());
        buffer[..size].copy_from_slice(&answer.bytes[..size]);
        Ok(size)
    }

    /// Frees them. A stepper keeps every image that it has learnt code from, and so this struct.
    pub(super) fn forget(&self) {
        *lock(&self.known) = FxHashMap::default();
    }
}
