//! Instructions, as far as following a trace needs them: their length and how they branch.
//!
//! Nothing else is decoded, so this also follows code that is newer than any disassembler, and
//! most undefined opcodes pass as [`Class::Other`].
//!
//! ```
//! use libipt::code::{Class, Instruction, Mode};
//!
//! let jump = Instruction::decode(&[0x74, 0x10, 0x90], 0x1000, Mode::Bits64)?;
//! assert_eq!((jump.class(), jump.bytes().len()), (Class::Conditional, 2));
//! assert_eq!(jump.target(), Some(0x1012));
//! # Ok::<(), libipt::ErrorKind>(())
//! ```

mod classify;
mod fetch;
mod length;
mod plain;

pub use crate::mode::Mode;
pub(crate) use fetch::{Code, Fetcher, Identity};

use crate::{
    ErrorKind,
    image::{AddressSpace, Image},
};

/// No instruction is longer than this.
pub const MAX_INSTRUCTION_SIZE: usize = 15;

/// How an instruction passes control on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// No branch.
    #[default]
    Other,
    /// PTWRITE, which is no branch either.
    PtWrite,
    /// A direct near jump.
    Jump,
    /// A direct near call.
    Call,
    /// A conditional jump, JCXZ or LOOP.
    Conditional,
    /// An indirect near jump, or JMPABS.
    IndirectJump,
    /// An indirect near call.
    IndirectCall,
    /// A near return.
    Return,
    /// A far call, software interrupt, system call or VMCALL.
    FarCall,
    /// A far return, a return from an interrupt or system call, or a VM entry.
    FarReturn,
    /// A far jump.
    FarJump,
}

impl Class {
    /// Whether only the trace can tell which instruction comes next.
    #[inline]
    pub fn needs_trace(self) -> bool {
        !matches!(self, Self::Other | Self::PtWrite | Self::Jump | Self::Call)
    }

    pub(crate) fn is_far(self) -> bool {
        matches!(self, Self::FarCall | Self::FarReturn | Self::FarJump)
    }
}

/// The instructions that events can bind to, where [`Class`] does not tell them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    None,
    MovToCr3,
    LoadVmcs,
    SoftwareInterrupt,
    SystemCall,
    InterruptReturn,
    UserInterruptReturn,
    VmEntry,
}

/// An instruction without its address and bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    /// Of a relative branch; otherwise zero.
    pub(crate) displacement: i32,
    pub(crate) size: u8,
    pub(crate) class: Class,
    pub(crate) role: Role,
}

impl Shape {
    /// Decodes the instruction at the front of `bytes`.
    #[inline(always)]
    pub(crate) fn decode(bytes: &[u8], mode: Mode) -> Option<Self> {
        match plain::size(bytes) {
            Some(size) if mode == Mode::Bits64 => Some(Self { size, ..Self::default() }),
            _ => Self::decode_fully(bytes, mode),
        }
    }

    #[inline(never)]
    fn decode_fully(bytes: &[u8], mode: Mode) -> Option<Self> {
        length::measure(bytes, mode).map(|encoding| classify::classify(&encoding, bytes, mode))
    }

    /// The address after the instruction at `ip`.
    #[inline]
    pub(crate) fn end(self, ip: u64) -> u64 {
        ip.wrapping_add(self.size.into())
    }

    /// Where the instruction at `ip` leads if it branches as it is encoded; otherwise its end.
    #[inline]
    pub(crate) fn target(self, ip: u64) -> u64 {
        self.end(ip).wrapping_add_signed(self.displacement.into())
    }

    /// Whether the processor remembers its end for return compression. A call to the next
    /// instruction only reads the instruction pointer, and is left out.
    #[inline]
    pub(crate) fn pushes_return(self) -> bool {
        self.class == Class::IndirectCall || self.class == Class::Call && self.displacement != 0
    }
}

/// One instruction at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    ip: u64,
    shape: Shape,
    bytes: [u8; MAX_INSTRUCTION_SIZE],
    mode: Mode,
}

impl Instruction {
    /// Decodes the instruction at the front of `bytes`, which lie at `ip`.
    ///
    /// # Errors
    /// [`ErrorKind::BadInstruction`] if it is cut off, too long, or in a reserved opcode map.
    #[inline]
    pub fn decode(bytes: &[u8], ip: u64, mode: Mode) -> Result<Self, ErrorKind> {
        let shape = Shape::decode(bytes, mode).ok_or(ErrorKind::BadInstruction { ip })?;
        Ok(Self { ip, shape, bytes: padded(bytes, shape.size.into()), mode })
    }

    /// Decodes the instruction at `ip` in `image`.
    ///
    /// # Errors
    /// [`ErrorKind::NoCode`] if nothing is mapped there, and otherwise as [`decode`](Self::decode).
    pub fn fetch(
        image: &Image,
        space: AddressSpace,
        ip: u64,
        mode: Mode,
    ) -> Result<Self, ErrorKind> {
        Code { image: image.clone(), space, mode }.fetcher().instruction(ip)
    }

    /// Its address.
    #[inline]
    pub fn ip(&self) -> u64 {
        self.ip
    }

    /// The address after it.
    #[inline]
    pub fn end(&self) -> u64 {
        self.shape.end(self.ip)
    }

    /// Its encoding.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.shape.size.into()]
    }

    /// Its encoding and then zeros, which is quicker to copy.
    #[inline]
    #[doc(hidden)] // shared with libipt-capi, and not a stable API
    pub fn padded_bytes(&self) -> [u8; MAX_INSTRUCTION_SIZE] {
        self.bytes
    }

    /// How it passes control on.
    #[inline]
    pub fn class(&self) -> Class {
        self.shape.class
    }

    /// The mode that it was decoded in.
    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The target of a direct or conditional branch.
    pub fn target(&self) -> Option<u64> {
        matches!(self.class(), Class::Jump | Class::Call | Class::Conditional)
            .then(|| self.shape.target(self.ip))
    }

    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    /// Adds `distance` to its address, wrapping around.
    #[inline]
    pub(crate) fn relocate(&mut self, distance: u64) {
        self.ip = self.ip.wrapping_add(distance);
    }
}

/// The first `size` of `bytes`, and then zeros.
#[inline(always)]
fn padded(bytes: &[u8], size: usize) -> [u8; MAX_INSTRUCTION_SIZE] {
    let mut padded = [0; MAX_INSTRUCTION_SIZE];
    match bytes.first_chunk() {
        // A copy of varying length would be a call, with branches that cannot be predicted.
        Some(&chunk) => {
            let masked = u128::from_le_bytes(chunk) & ((1 << (8 * size)) - 1);
            padded.copy_from_slice(&masked.to_le_bytes()[..MAX_INSTRUCTION_SIZE]);
        }
        None => padded[..size].copy_from_slice(&bytes[..size]),
    }
    padded
}
