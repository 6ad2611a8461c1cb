//! An address in rendered text, which can be overwritten with another.

use libipt_cli::hex_digits;

/// Hexadecimal digits in a buffer, and their value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AddressField {
    address: u64,
    /// The position after the last digit.
    end: u32,
    is_padded: bool,
}

fn digit_count(address: u64) -> usize {
    (address | 1).ilog2() as usize / 4 + 1
}

impl AddressField {
    /// One of 16 digits.
    pub(crate) fn padded(end: usize, address: u64) -> Self {
        Self { address, end: end as u32, is_padded: true }
    }

    /// One without leading zeros.
    pub(crate) fn unpadded(end: usize, address: u64) -> Self {
        Self { address, end: end as u32, is_padded: false }
    }

    /// Adds `distance` to the address in `text`. Returns false if that takes more or fewer digits.
    ///
    /// That also rules out a target that would wrap around in 16-bit or 32-bit code.
    #[inline]
    pub(crate) fn relocate(&mut self, distance: u64, text: &mut [u8]) -> bool {
        let old_count = digit_count(self.address);
        self.address = self.address.wrapping_add(distance);
        let halves = [(self.address >> 32) as u32, self.address as u32].map(hex_digits);
        let digits = halves.as_flattened();
        let end = self.end as usize;
        if self.is_padded {
            text[end - 16..end].copy_from_slice(digits);
            return true;
        }
        text[end - old_count..end].copy_from_slice(&digits[16 - old_count..]);
        digit_count(self.address) == old_count
    }
}
