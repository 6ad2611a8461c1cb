//! Reading instructions from an image.

use super::{Instruction, MAX_INSTRUCTION_SIZE, Mode, Shape};
use crate::{
    ErrorKind,
    image::{AddressSpace, Image, Region},
};

/// All that decides which instruction lies at an address.
#[derive(Clone, Debug, Default)]
pub(crate) struct Code {
    pub(crate) image: Image,
    pub(crate) space: AddressSpace,
    pub(crate) mode: Mode,
}

/// Equal for two [`Code`]s that read the same everywhere.
pub(crate) type Identity = (u64, AddressSpace, Mode);

impl Code {
    pub(crate) fn identity(&self) -> Identity {
        let space = if self.image.has_address_spaces() { self.space } else { AddressSpace::ANY };
        (self.image.version(), space, self.mode)
    }

    pub(crate) fn fetcher(&self) -> Fetcher<'_> {
        Fetcher { code: self, region: Region::default() }
    }
}

/// Reads instructions, and searches the image only on leaving the region of the last one.
#[derive(Clone, Debug)]
pub(crate) struct Fetcher<'a> {
    code: &'a Code,
    region: Region<'a>,
}

impl<'a> Fetcher<'a> {
    /// The region of the last instruction's first byte.
    pub(crate) fn region(&self) -> &Region<'a> {
        &self.region
    }

    #[inline(always)]
    pub(crate) fn shape(&mut self, ip: u64) -> Result<Shape, ErrorKind> {
        match Shape::decode(self.bytes_at(ip)?, self.code.mode) {
            Some(shape) => Ok(shape),
            None => self.across_regions(ip).map(|instruction| instruction.shape),
        }
    }

    pub(crate) fn instruction(&mut self, ip: u64) -> Result<Instruction, ErrorKind> {
        Instruction::decode(self.bytes_at(ip)?, ip, self.code.mode)
            .or_else(|_| self.across_regions(ip))
    }

    /// Whether the instruction just read at `ip` continues in another region.
    #[inline(always)]
    pub(crate) fn straddles(&self, ip: u64, shape: Shape) -> bool {
        ip - self.region.start + u64::from(shape.size) > self.region.bytes.len() as u64
    }

    #[inline]
    fn bytes_at(&mut self, ip: u64) -> Result<&'a [u8], ErrorKind> {
        if ip.wrapping_sub(self.region.start) >= self.region.bytes.len() as u64 {
            let region = self.code.image.region(self.code.space, ip);
            self.region = region.ok_or(ErrorKind::NoCode { ip })?;
        }
        Ok(&self.region.bytes[(ip - self.region.start) as usize..])
    }

    #[cold]
    fn across_regions(&self, ip: u64) -> Result<Instruction, ErrorKind> {
        let mut bytes = [0; MAX_INSTRUCTION_SIZE];
        let size = self.code.image.read(self.code.space, ip, &mut bytes);
        Instruction::decode(&bytes[..size], ip, self.code.mode)
    }
}
