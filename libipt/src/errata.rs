//! Processor models and the errata that their traces show.

use std::{fmt, str::FromStr};

bitflags::bitflags! {
    /// Processor errata that decoding works around, by the names in Intel's specification updates.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Errata: u32 {
        /// A PSB+ just before TIP.PGE claims that tracing is on.
        const BDM70 = 1 << 0;
        /// The branch before a transaction abort may be recorded wrongly.
        const BDM64 = 1 << 1;
        /// An OVF overwrites the tail of a CYC.
        const SKD007 = 1 << 2;
        /// The FUP or TIP.PGE after an OVF is lost.
        const SKD010 = 1 << 3;
        /// A VM entry that stops tracing emits a FUP.
        const SKD022 = 1 << 4;
        /// A direct branch out of the filtered range gives a TIP.PGD without address.
        const SKL014 = 1 << 5;
        /// A CYC or MTC just before a PSB is dropped.
        const SKL168 = 1 << 6;
        /// TMA packets are corrupt in some guests.
        const SKZ84 = 1 << 7;
        /// A stray TIP.PGD follows an OVF.
        const APL11 = 1 << 8;
        /// A FUP follows an OVF although tracing is off.
        const APL12 = 1 << 9;
        /// A software interrupt emits a FUP with the next linear address, as if an interrupt had
        /// come after it. Goldmont does this; the name is perf's.
        const FUP_WITH_NLIP = 1 << 10;
    }
}

/// The processor that recorded a trace. Parses from and prints as `family/model[/stepping]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    /// The display family of CPUID leaf 1.
    pub family: u16,
    /// The display model of CPUID leaf 1.
    pub model: u8,
    /// The stepping, which no workaround depends on.
    pub stepping: u8,
}

impl Cpu {
    /// The errata of this processor, or `None` if it is not known.
    pub fn errata(&self) -> Option<Errata> {
        use Errata as E;
        let core = E::BDM70 | E::SKD022;
        Some(match (self.family, self.model) {
            (6, 0x3d | 0x47 | 0x4f | 0x56) => E::BDM70 | E::BDM64,
            (6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => {
                core | E::SKD007 | E::SKD010 | E::SKL014 | E::SKL168
            }
            (6, 0x55 | 0x6a | 0x6c) => core | E::SKL014 | E::SKZ84,
            (6, 0x8f | 0xad | 0xae | 0xcf) | (19, 1) => core | E::SKZ84,
            (6, 0x66 | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7 | 0xa8) => core | E::SKL014,
            (6, 0x97 | 0x9a | 0xaa | 0xac | 0xb5 | 0xb7 | 0xba | 0xbd | 0xbf)
            | (6, 0xc5 | 0xc6 | 0xcc | 0xd5)
            | (18, 1 | 3) => core | E::APL11,
            (6, 0x5c | 0x5f) => E::APL11 | E::APL12 | E::FUP_WITH_NLIP,
            (6, 0x7a | 0x86 | 0x96 | 0x9c | 0xaf | 0xb6 | 0xdd) => E::APL11,
            _ => return None,
        })
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.family, self.model)?;
        if self.stepping != 0 {
            write!(f, "/{}", self.stepping)?;
        }
        Ok(())
    }
}

/// The text is not of the form `family/model[/stepping]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseCpuError;

impl fmt::Display for ParseCpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expected family/model or family/model/stepping, such as 6/85")
    }
}

impl std::error::Error for ParseCpuError {}

impl FromStr for Cpu {
    type Err = ParseCpuError;

    /// Each number is decimal, hexadecimal after `0x`, or octal after `0`.
    fn from_str(text: &str) -> Result<Self, ParseCpuError> {
        fn number<T: TryFrom<u32>>(text: &str) -> Result<T, ParseCpuError> {
            let value = match text.as_bytes() {
                [b'0', b'x' | b'X', ..] => u32::from_str_radix(&text[2..], 16),
                [b'0', _, ..] => u32::from_str_radix(&text[1..], 8),
                _ => text.parse(),
            };
            value.ok().and_then(|value| T::try_from(value).ok()).ok_or(ParseCpuError)
        }
        let mut parts = text.splitn(3, '/');
        Ok(Self {
            family: number(parts.next().ok_or(ParseCpuError)?)?,
            model: number(parts.next().ok_or(ParseCpuError)?)?,
            stepping: parts.next().map_or(Ok(0), number)?,
        })
    }
}
