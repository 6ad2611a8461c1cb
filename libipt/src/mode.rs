//! The execution mode, which events report and instructions depend on.

/// The execution mode, which decides how bytes divide into instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// The trace has not said. Code is read as 16-bit code.
    #[default]
    Unknown,
    /// 16-bit code.
    Bits16,
    /// 32-bit code.
    Bits32,
    /// 64-bit code.
    Bits64,
}

impl Mode {
    /// The mode that a MODE.Exec packet names.
    pub fn from_segment_bits(cs_l: bool, cs_d: bool) -> Self {
        match (cs_l, cs_d) {
            (false, false) => Self::Bits16,
            (false, true) => Self::Bits32,
            (true, false) => Self::Bits64,
            (true, true) => Self::Unknown,
        }
    }
}
