//! How much of a trace was decoded.

/// Which parts of a trace have not been decoded, so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The offset of the first PSB. What lies before it cannot be decoded.
    pub first_psb: Option<u64>,
    /// The bytes passed over between errors and the points at which decoding went on.
    pub skipped_bytes: u64,
    /// Where the trace ends inside a packet or a PSB+ header.
    pub cut_off_at: Option<u64>,
}
