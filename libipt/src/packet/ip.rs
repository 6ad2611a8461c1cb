//! Addresses in packets, which leave out what they share with the last one.

use crate::ErrorKind;

/// The address in a TIP, TIP.PGE, TIP.PGD or FUP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompressedIp {
    /// No address.
    Suppressed,
    /// Replaces bits 15:0 of the last address.
    Update16(u16),
    /// Replaces bits 31:0 of the last address.
    Update32(u32),
    /// Bits 47:0, to be sign-extended.
    SignExtended48(u64),
    /// Replaces bits 47:0 of the last address.
    Update48(u64),
    /// The whole address.
    Full(u64),
}

const LOW_48: u64 = (1 << 48) - 1;

impl CompressedIp {
    /// The form that a packet's IPBytes field names, holding as much of `ip` as fits.
    /// `None` for a reserved value.
    #[inline]
    pub const fn new(ip_bytes: u8, ip: u64) -> Option<Self> {
        Some(match ip_bytes {
            0 => Self::Suppressed,
            1 => Self::Update16(ip as u16),
            2 => Self::Update32(ip as u32),
            3 => Self::SignExtended48(ip & LOW_48),
            4 => Self::Update48(ip & LOW_48),
            6 => Self::Full(ip),
            _ => return None,
        })
    }

    /// The IPBytes field of the packet.
    #[inline]
    pub const fn ip_bytes(self) -> u8 {
        match self {
            Self::Suppressed => 0,
            Self::Update16(_) => 1,
            Self::Update32(_) => 2,
            Self::SignExtended48(_) => 3,
            Self::Update48(_) => 4,
            Self::Full(_) => 6,
        }
    }

    /// The payload and its size in bytes.
    #[inline]
    pub const fn payload(self) -> (u64, usize) {
        match self {
            Self::Suppressed => (0, 0),
            Self::Update16(low) => (low as u64, 2),
            Self::Update32(low) => (low as u64, 4),
            Self::SignExtended48(low) | Self::Update48(low) => (low, 6),
            Self::Full(ip) => (ip, 8),
        }
    }

    /// The whole address, given the last one.
    #[inline]
    pub const fn expand(self, last: u64) -> Option<u64> {
        Some(match self {
            Self::Suppressed => return None,
            Self::Update16(low) => last & !0xffff | low as u64,
            Self::Update32(low) => last & !0xffff_ffff | low as u64,
            Self::SignExtended48(low) => ((low << 16) as i64 >> 16) as u64,
            Self::Update48(low) => last & !LOW_48 | low & LOW_48,
            Self::Full(ip) => ip,
        })
    }
}

/// The last address that a packet carried, against which the next is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LastIp(pub(crate) Option<u64>);

impl LastIp {
    /// Expands `ip` and remembers it, unless it is suppressed.
    #[inline]
    pub fn update(&mut self, ip: CompressedIp) -> Option<u64> {
        let ip = ip.expand(self.0.unwrap_or(0))?;
        self.0 = Some(ip);
        self.0
    }

    /// The shortest form of `ip`, which is remembered: what a processor would write.
    pub fn compress(&mut self, ip: u64) -> CompressedIp {
        let last = self.0.replace(ip).unwrap_or(0);
        let mut forms = (1..=4).filter_map(|ip_bytes| CompressedIp::new(ip_bytes, ip));
        forms.find(|form| form.expand(last) == Some(ip)).unwrap_or(CompressedIp::Full(ip))
    }

    /// The error for a suppressed address where one is mandatory.
    pub(crate) fn missing(self) -> ErrorKind {
        if self.0.is_some() { ErrorKind::IpSuppressed } else { ErrorKind::NoIp }
    }
}
