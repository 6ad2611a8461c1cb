//! Reading instructions from an image.

use super::{Instruction, MAX_INSTRUCTION_SIZE, Mode, Shape, plain};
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
    #[inline]
    pub(crate) fn identity(&self) -> Identity {
        let space = if self.image.has_address_spaces() { self.space } else { AddressSpace::ANY };
        (self.image.version(), space, self.mode)
    }

    /// Whether an instruction of this `size` at `ip` takes more than one read.
    pub(crate) fn is_split(&self, ip: u64, size: u8) -> bool {
        self.image.read_once(self.space, ip, &mut [0; MAX_INSTRUCTION_SIZE]) < size.into()
    }

    pub(crate) fn fetcher(&self) -> Fetcher<'_> {
        self.fetcher_at(Region::default())
    }

    /// A fetcher that starts in `region`, which must be one of this code.
    #[inline]
    pub(crate) fn fetcher_at<'a>(&'a self, region: Region<'a>) -> Fetcher<'a> {
        Fetcher { code: self, region }
    }

    /// Reads from `bytes` at `start`, and from the image only outside them.
    pub(crate) fn fetcher_in<'a>(&'a self, start: u64, bytes: &'a [u8]) -> Fetcher<'a> {
        self.fetcher_at(Region { start, bytes, ..Region::default() })
    }
}

/// Reads instructions, and searches the image only on leaving the region of the last one.
#[derive(Clone, Debug)]
pub(crate) struct Fetcher<'a> {
    code: &'a Code,
    region: Region<'a>,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn code(&self) -> &'a Code {
        self.code
    }

    /// The region of the last instruction's first byte. It is empty for code from a callback.
    pub(crate) fn region(&self) -> &Region<'a> {
        &self.region
    }

    #[inline(always)]
    pub(crate) fn shape(&mut self, ip: u64) -> Result<Shape, ErrorKind> {
        match Shape::decode(self.bytes_at(ip), self.code.mode) {
            Some(shape) => Ok(shape),
            None => self.across_regions(ip).map(|instruction| instruction.shape),
        }
    }

    /// Passes the instructions from `ip` on that are quickly seen to be no branch, as far as they
    /// lie in the current region, but at most `most`. Returns how many, and the address and shape of
    /// the last.
    #[inline(always)]
    pub(crate) fn skip_plain(&self, ip: u64, most: u16) -> Option<(u16, u64, Shape)> {
        let offset = usize::try_from(ip.wrapping_sub(self.region.start)).ok()?;
        let all = self.region.bytes.get(offset..).filter(|_| self.code.mode == Mode::Bits64)?;
        let (mut rest, mut count, mut last_size) = (all, 0, 0);
        while count < most
            && let Some(size) = plain::size(rest)
            && let Some(after) = rest.get(size.into()..)
        {
            rest = after;
            count += 1;
            last_size = size;
        }
        let last_ip = ip.wrapping_add((all.len() - rest.len() - usize::from(last_size)) as u64);
        (count > 0).then_some((count, last_ip, Shape { size: last_size, ..Shape::default() }))
    }

    #[inline]
    pub(crate) fn instruction(&mut self, ip: u64) -> Result<Instruction, ErrorKind> {
        Instruction::decode(self.bytes_at(ip), ip, self.code.mode)
            .or_else(|_| self.across_regions(ip))
    }

    /// Whether the instruction just read at `ip` continues in another region.
    #[inline(always)]
    pub(crate) fn straddles(&self, ip: u64, shape: Shape) -> bool {
        let size = self.region.bytes.len() as u64;
        size != 0 && ip - self.region.start + u64::from(shape.size) > size
    }

    #[inline]
    fn bytes_at(&mut self, ip: u64) -> &'a [u8] {
        if ip.wrapping_sub(self.region.start) >= self.region.bytes.len() as u64 {
            self.region = self.code.image.region(self.code.space, ip).unwrap_or_default();
            if self.region.bytes.is_empty() {
                return &[];
            }
        }
        &self.region.bytes[ip.wrapping_sub(self.region.start) as usize..]
    }

    /// Reads an instruction that no one region holds. A callback is asked for no more than it needs.
    #[cold]
    fn across_regions(&self, ip: u64) -> Result<Instruction, ErrorKind> {
        let Code { image, space, mode } = self.code;
        let (mut bytes, mut size) = ([0; MAX_INSTRUCTION_SIZE], 0);
        let mut result = Err(ErrorKind::NoCode { ip });
        while result.is_err() && size < bytes.len() {
            match image.read_once(*space, ip.wrapping_add(size as u64), &mut bytes[size..]) {
                0 => break,
                more => size += more,
            }
            result = Instruction::decode(&bytes[..size], ip, *mode);
        }
        result
    }
}
