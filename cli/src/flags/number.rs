//! Numbers in C syntax, and decimals.

use std::num::IntErrorKind;

/// Parses a number as C's `strtoull` does: hexadecimal after `0x`, octal after `0`, else decimal.
/// A leading `-` wraps around at 2^64.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let too_large = || format!("the number does not fit in {} bits", 8 * size_of::<T>());
    let signed = text.trim_ascii_start();
    let unsigned = signed.strip_prefix(['-', '+']).unwrap_or(signed);
    let (digits, radix) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&unsigned[2..], 16),
        [b'0', ..] => (unsigned, 8),
        _ => (unsigned, 10),
    };
    match u64::from_str_radix(digits, radix) {
        Ok(value) if !digits.starts_with('+') => {
            let value = if signed.starts_with('-') { value.wrapping_neg() } else { value };
            T::try_from(value).map_err(|_| too_large())
        }
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(too_large()),
        _ if bare_hex(text).is_some() => Err(format!("hexadecimal needs 0x in front: 0x{text}")),
        _ => Err("expected a number: decimal, or hexadecimal after 0x".into()),
    }
}

/// A decimal such as `1.5` in units of its last of so many `places`; further digits are dropped.
/// Floating point would round a large one.
pub fn fixed_point(text: &str, places: usize) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    format!("0{whole}{fraction:0<places$.places$}").parse().ok().filter(|_| is_number)
}

/// The value of `text` if it is hexadecimal without `0x`.
pub(crate) fn bare_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn follows_c_syntax() {
        for (text, value) in [("0", 0), ("17", 17), ("017", 15), ("0X1f", 31), ("-1", u64::MAX)] {
            assert_eq!(number(text), Ok(value), "{text}");
        }
        for text in ["", "0x", "08", "1f", "--1", "++1", "0x+1", "1 ", "0x10000000000000000"] {
            assert!(number::<u64>(text).is_err(), "{text}");
        }
        assert_eq!(number::<u8>("256"), Err("the number does not fit in 8 bits".into()));
    }
}
