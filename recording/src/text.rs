//! Making untrusted names safe to show.

use std::fmt::Write;

/// `bytes` as text, with control characters and invalid UTF-8 written as `\xNN`.
pub(crate) fn printable(bytes: &[u8]) -> String {
    printable_with(bytes, |text, character| {
        push_hex(text, character.encode_utf8(&mut [0; 4]).as_bytes());
    })
}

/// `bytes` as text, where `escape` writes each character that a terminal would act on. Invalid
/// UTF-8 is written as `\xNN`.
pub fn printable_with(bytes: &[u8], escape: impl Fn(&mut String, char)) -> String {
    let mut text = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        for character in part.valid().chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                escape(&mut text, character);
            } else {
                text.push(character);
            }
        }
        push_hex(&mut text, part.invalid());
    }
    text
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escapes_what_a_terminal_would_act_on() {
        assert_eq!(printable("größe.so".as_bytes()), "größe.so");
        assert_eq!(printable(b"a\x1b[2J\n\xff\xc2\x9b"), r"a\x1b[2J\x0a\xff\xc2\x9b");
    }
}
