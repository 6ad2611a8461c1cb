//! Each kind of fault, set off by one byte among harmless ones.

use super::{Parts, Verdict, same};
use std::hint::black_box;

pub(super) fn make(number: u64) -> Parts {
    vec![[&[0; 20][..], &[number as u8], &[0; 9]].concat()]
}

pub(super) fn check(bytes: &[u8]) -> Verdict {
    for &byte in bytes {
        match byte {
            1 => _ = black_box(byte) + u8::MAX,
            2 => debug_assert!(bytes.is_empty(), "planted assertion"),
            3 => drop(std::thread::spawn(|| panic!("planted in a thread")).join()),
            4 => drop(black_box((0..1024).map(|_| vec![0_u8; 1 << 20]).collect::<Vec<_>>())),
            5 => same("planted", 1, 2)?,
            6 => std::process::abort(),
            7 if bytes.len() == 30 => loop {
                std::hint::spin_loop();
            },
            _ => {}
        }
    }
    Ok(())
}

/// One input in 2^40 has this fault, but each right byte takes a branch of its own.
pub(super) fn check_buried(bytes: &[u8]) -> Verdict {
    let has = |index: usize, byte| black_box(bytes.get(index) == Some(&byte));
    let is_found = has(0, b'f') && has(1, b'o') && has(2, b'u') && has(3, b'n') && has(4, b'd');
    same("buried", is_found, false)
}
