//! The caller's configuration, and the trace that it lends.

use crate::{
    abi::{
        Failure, pt_config,
        pt_error_code::{pte_bad_opc, pte_eos, pte_invalid},
        pt_packet_unknown,
    },
    boundary::{Foreign, Plain, lock, read_sized},
};
use libipt::{Bytes, ErrorKind, Trace};
use rustc_hash::FxHashMap;
use std::{
    mem::offset_of,
    sync::{Arc, Mutex},
};

/// Clones share one copy of the configuration, which stays at its address.
#[derive(Clone)]
pub(super) struct Buffer(Arc<Shared>);

struct Shared {
    config: Foreign<pt_config>,
    unknown: Mutex<Unknown>,
}

/// What the configuration's callback has said since the last sync. Decoders look ahead and go back,
/// but it expects to be asked once about each packet.
#[derive(Default)]
struct Unknown {
    sizes: FxHashMap<u64, Result<u8, Failure>>,
    last_failure: Option<Failure>,
}

impl Buffer {
    /// `None` if the configuration names no buffer.
    ///
    /// # Safety
    /// Unless it is null, `config` must lead to as many bytes as it says. Its buffer and callback must
    /// stay valid for as long as the result, or a trace made from it, is used.
    pub(super) unsafe fn new(config: *const pt_config) -> Option<Self> {
        // SAFETY: the caller's promise, and it has no member that some bytes are no value of.
        let (mut config, size) = unsafe { read_sized(config, pt_config::zeroed()) }?;
        config.size = size;
        let has_buffer = size >= offset_of!(pt_config, decode) && !config.begin.is_null();
        let length = config.end.addr().checked_sub(config.begin.addr()).filter(|_| has_buffer)?;
        isize::try_from(length).ok()?;
        Some(Self(Arc::new(Shared { config: Foreign(config), unknown: Mutex::default() })))
    }

    #[inline(always)]
    pub(super) fn config(&self) -> &pt_config {
        &self.0.config.0
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.config().end.addr() - self.config().begin.addr()
    }

    /// The bytes as they are now. They must not be kept beyond the call that is being served.
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the promise to `new`, which has checked the bounds.
        unsafe { std::slice::from_raw_parts(self.config().begin, self.len()) }
    }

    /// Copies `bytes` to `offset`, if they all fit.
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        if self.len().checked_sub(offset).is_none_or(|room| room < bytes.len()) {
            return Err(pte_eos.into());
        }
        // SAFETY: they lie within the buffer, which an encoder's caller lends for writing.
        unsafe { self.config().begin.add(offset).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// The bytes as a trace, which holds no copy of them, and so sees when they are rewritten.
    pub(super) fn trace(&self) -> Trace {
        let (trace, buffer) = (Trace::from(Bytes::from_owner(self.clone())), self.clone());
        match self.config().decode.callback {
            Some(_) => {
                trace.skipping_unknown(move |at| buffer.skip_unknown(at).map_or(0, usize::from))
            }
            None => trace,
        }
    }

    /// Asks the callback about the packet at `offset`, and returns that with its size.
    pub(super) fn ask_about(&self, offset: usize) -> Result<(pt_packet_unknown, u8), Failure> {
        let (config, rest) = (self.config(), self.bytes().get(offset..).ok_or(pte_eos)?);
        let callback = config.decode.callback.ok_or(pte_bad_opc)?;
        let mut unknown = pt_packet_unknown { packet: rest.as_ptr(), r#priv: std::ptr::null_mut() };
        // SAFETY: the promise to `new`.
        let size = unsafe { callback(&mut unknown, config, rest.as_ptr(), config.decode.context) };
        match u8::try_from(size) {
            _ if size < 0 => Err(Failure(size)),
            Ok(size) if usize::from(size) <= rest.len() => Ok((unknown, size)),
            Ok(_) => Err(pte_eos.into()),
            Err(_) => Err(pte_invalid.into()),
        }
    }

    fn skip_unknown(&self, offset: u64) -> Result<u8, Failure> {
        let known = lock(&self.0.unknown).sizes.get(&offset).copied();
        let size = known.unwrap_or_else(|| self.ask_about(offset as usize).map(|it| it.1));
        let mut unknown = lock(&self.0.unknown);
        unknown.sizes.insert(offset, size);
        unknown.last_failure = size.err().or(unknown.last_failure);
        size
    }

    pub(super) fn forget_unknown(&self) {
        *lock(&self.0.unknown) = Unknown::default();
    }

    /// The result for an error of this `kind`. At an unknown opcode, the callback has had its say.
    pub(super) fn failure(&self, kind: ErrorKind) -> Failure {
        let is_unknown = matches!(kind, ErrorKind::UnknownOpcode(_));
        lock(&self.0.unknown).last_failure.filter(|_| is_unknown).unwrap_or(kind.into())
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
