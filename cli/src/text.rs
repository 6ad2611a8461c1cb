//! Building text without `core::fmt`, which is several times too slow for a listing.

use std::{borrow::Cow, fmt};

/// A growing buffer of output.
#[derive(Debug, Default)]
pub struct Text {
    /// The text and the room after it. The room is initialised, so that a hot loop can copy
    /// a fixed number of bytes into it and then keep only a part.
    bytes: Vec<u8>,
    len: usize,
}

impl Text {
    /// The text so far.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no text.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets the text and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// `size` bytes after the text. [`advance`](Self::advance) makes some of them part of it.
    #[inline]
    pub fn room(&mut self, size: usize) -> &mut [u8] {
        if self.bytes.len() - self.len < size {
            self.grow(size);
        }
        &mut self.bytes[self.len..][..size]
    }

    #[cold]
    fn grow(&mut self, size: usize) {
        let wanted = self.len + size;
        self.bytes.resize(wanted + wanted.min(64 << 10), 0);
    }

    /// Keeps the first `size` bytes of the [`room`](Self::room).
    #[inline]
    pub fn advance(&mut self, size: usize) {
        self.len += size;
    }

    /// Appends `bytes`.
    #[inline]
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Appends what `write` puts on a [`Line`].
    #[inline(always)]
    pub fn line(&mut self, write: impl FnOnce(&mut Line<'_>)) {
        let bytes = self.room(Line::ROOM).try_into().expect("the room has the size asked for");
        let mut line = Line { bytes, len: 0 };
        write(&mut line);
        self.len += line.len();
    }

    /// Lets `write!` and `writeln!` append, with no error to handle. Not for hot paths.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) {
        // Only a faulty `Display` can fail, and what it wrote until then is kept.
        let _ = fmt::write(self, arguments);
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

/// Up to 255 bytes of fixed texts and numbers. Its length is a byte, which spares the bounds
/// checks; text of unknown length belongs in [`Text::push`].
#[derive(Debug)]
pub struct Line<'a> {
    bytes: &'a mut [u8; Line::ROOM],
    len: u8,
}

impl Line<'_> {
    const ROOM: usize = 256 + Self::WIDEST_COLUMN;
    const WIDEST_COLUMN: usize = 48;

    /// The bytes written so far.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// Whether nothing was written.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Writes all of `bytes` and keeps the first `size`.
    #[inline(always)]
    fn put(&mut self, bytes: &[u8], size: usize) -> &mut Self {
        self.bytes[usize::from(self.len)..][..bytes.len()].copy_from_slice(bytes);
        self.len += size as u8;
        self
    }

    /// Appends a short text.
    #[inline(always)]
    pub fn str(&mut self, text: &str) -> &mut Self {
        self.put(text.as_bytes(), text.len())
    }

    /// Appends a short text if `condition` holds.
    #[inline(always)]
    pub fn str_if(&mut self, condition: bool, text: &str) -> &mut Self {
        self.put(text.as_bytes(), if condition { text.len() } else { 0 })
    }

    /// Appends the low `digits` hexadecimal digits of `value`: 1 to 16.
    #[inline(always)]
    pub fn hex_padded(&mut self, value: u64, digits: usize) -> &mut Self {
        let value = value << (64 - 4 * digits);
        self.put(&hex_digits((value >> 32) as u32), digits.min(8));
        if digits > 8 { self.put(&hex_digits(value as u32), digits - 8) } else { self }
    }

    /// Appends `value` as 16 hexadecimal digits.
    #[inline(always)]
    pub fn hex16(&mut self, value: u64) -> &mut Self {
        self.hex_padded(value, 16)
    }

    /// Appends `value` in hexadecimal, without leading zeros.
    #[inline(always)]
    pub fn hex(&mut self, value: u64) -> &mut Self {
        self.hex_padded(value, (value | 1).ilog2() as usize / 4 + 1)
    }

    /// Appends `value` in decimal.
    #[inline]
    pub fn decimal(&mut self, value: impl Into<u64>) -> &mut Self {
        let mut value = value.into();
        let size = value.max(1).ilog10() as usize + 1;
        let mut digits = [0; 20];
        for digit in digits[..size].iter_mut().rev() {
            *digit = b'0' + (value % 10) as u8;
            value /= 10;
        }
        self.put(&digits, size)
    }

    /// Appends up to 48 spaces, until the line is `column` bytes long.
    #[inline(always)]
    pub fn pad_to(&mut self, column: usize) -> &mut Self {
        self.put(&[b' '; Self::WIDEST_COLUMN], column.saturating_sub(self.len()))
    }

    /// Cuts the line to at most `len` bytes.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) -> &mut Self {
        self.len = self.len().min(len) as u8;
        self
    }
}

/// The eight lower-case hexadecimal digits of `value`, all worked out at once in one word.
#[inline(always)]
pub fn hex_digits(value: u32) -> [u8; 8] {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let mut nibbles = u64::from(value);
    nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
    nibbles = (nibbles | nibbles << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    let letters = (nibbles + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    (nibbles + u64::from(b'0') * EACH_BYTE + letters * u64::from(b'a' - b'0' - 10)).to_be_bytes()
}

/// The number of the C-state that a packet holds, which is one less.
pub fn c_state(encoded: u8) -> u8 {
    encoded.wrapping_add(1) % 16
}

/// `text` with its control characters escaped, so that a name from a file cannot drive the
/// terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    // ptstat's exports were released with Rust's escapes, not the library's `\xNN`.
    let escape = |text: &mut String, character: char| text.extend(character.escape_default());
    libipt_recording::printable_with(text.as_bytes(), escape).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_the_standard_library_prints_them() {
        let values = (0..64).flat_map(|shift| [1 << shift, 0xfedc_ba98_7654_3210_u64 >> shift]);
        for value in values.chain([0, 9, 10, 99, 100, u64::MAX]) {
            let mut text = Text::default();
            text.line(|line| {
                line.hex(value).pad_to(20).hex16(value).str(" ").decimal(value);
            });
            assert_eq!(text.as_bytes(), format!("{value:<20x}{value:016x} {value}").as_bytes());
        }
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\né\u{202e}"), r"a\u{1b}[2J\né\u{202e}");
    }
}
