//! `perf-PID.map`: lines of a start, a size and a name. It has no bytes and no times.

use crate::{Caveat, CodeFile, files::evict_passed};
use libipt::{
    Bytes,
    image::{Span, Spans},
};
use std::{fmt, ops::Range};

/// The names that a map has for some of a process's code.
pub(crate) struct PerfMap {
    text: Bytes,
    /// Each with its offset in its function, and with where the name is in `text`.
    functions: Spans<Range<usize>>,
}

impl PerfMap {
    /// Keeps the lines of `file` whose addresses are `wanted`. Where they overlap, the last counts.
    pub(crate) fn read(
        file: &CodeFile,
        wanted: impl Fn(u64, u64) -> bool,
        caveats: &mut Vec<Caveat>,
    ) -> Self {
        let text = file.bytes().cloned().unwrap_or_default();
        let mut functions = Spans::<Range<usize>>::default();
        let (mut bad_lines, mut is_ambiguous) = (0, false);
        let mut start = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        for line in text[start..].split(|&byte| byte == b'\n') {
            let trimmed = line.trim_ascii_end();
            match parse(trimmed) {
                Some((address, size, name)) => {
                    let end = start + trimmed.len();
                    let span = Span::new(address, size, 0, end - name.len()..end);
                    if let Some(span) = span.filter(|span| wanted(span.first, span.last)) {
                        let is_other = |old: &Span<Range<usize>>| text[old.file.clone()] != *name;
                        is_ambiguous |= functions.overlapping(span.first, span.last).any(is_other);
                        functions.insert(span);
                    }
                }
                None => bad_lines += u64::from(!trimmed.is_empty()),
            }
            evict_passed(&text, start..start + line.len() + 1);
            start += line.len() + 1;
        }
        let name = || file.name().into();
        caveats.extend((bad_lines != 0).then(|| Caveat::BadMap { file: name(), bad_lines }));
        caveats.extend(is_ambiguous.then(|| Caveat::AmbiguousMap { file: name() }));
        Self { text, functions }
    }

    /// The name of the function at `address`, and how far that is from its start.
    pub(crate) fn find(&self, address: u64) -> Option<(Bytes, u64)> {
        let span = self.functions.get(address)?;
        Some((self.text.slice(span.file.clone()), span.offset_of(address)))
    }
}

/// The start, the size and the name in `line`.
fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (address, rest) = split_number(line)?;
    let (size, name) = split_number(rest)?;
    Some((address, size, name.trim_ascii_start()))
}

/// The hexadecimal number at the front of `text`, which Java writes with `0x`, and what follows.
fn split_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest))
}

impl fmt::Debug for PerfMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerfMap").finish_non_exhaustive()
    }
}
