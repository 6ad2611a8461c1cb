//! The kernel's symbols, from the copy of `/proc/kallsyms` that perf keeps beside kcore.

use super::{
    name::Name,
    table::{Function, Kind},
};
use crate::{CodeFile, files::resolve_within, map_file};
use libipt::Bytes;
use memchr::memmem;
use std::path::Path;

/// The list gives no sizes. This keeps the last function of the kernel or of a module from
/// claiming unrelated code far behind it.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;

fn list_beside(kcore: &CodeFile) -> Bytes {
    let open = |directory| map_file(resolve_within(directory, "kallsyms".as_ref()).ok()?).ok();
    kcore.path().and_then(Path::parent).and_then(open).unwrap_or_default()
}

/// The address of the kernel's function `name`, without reading all the others.
pub(crate) fn address_of(name: &[u8], kcore: &CodeFile) -> Option<u64> {
    let list = list_beside(kcore);
    memmem::find_iter(&list, name).find_map(|at| {
        let start = memchr::memrchr(b'\n', &list[..at]).map_or(0, |end| end + 1);
        let end = at + name.len();
        let is_whole =
            list[..at].ends_with(b" ") && list.get(end).is_none_or(u8::is_ascii_whitespace);
        Some(parse(&list.slice(start..end)).filter(|_| is_whole)?.address)
    })
}

pub(super) fn beside(kcore: &CodeFile) -> Vec<Function> {
    let list = list_beside(kcore);
    let mut start = 0;
    let lines = list.split(|&byte| byte == b'\n').filter_map(|line| {
        let range = start..start + line.len();
        start = range.end + 1;
        parse(&list.slice(range))
    });
    lines.collect()
}

/// Reads a line such as `ffffffffc0001000 t ext4_read\t[ext4]`.
fn parse(line: &Bytes) -> Option<Function> {
    let mut fields = line.split(u8::is_ascii_whitespace);
    let (digits, letter, name) = (fields.next()?, fields.next()?, fields.next()?);
    let address = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    // A reader without privileges sees every address as 0.
    (address != 0 && matches!(letter, b"t" | b"T" | b"w" | b"W")).then(|| {
        let name = Name::new(line.slice(digits.len() + " t ".len()..).slice(..name.len()));
        let addresses = address..address.saturating_add(MAX_FUNCTION_SIZE);
        Function { is_local: letter == b"t", ..Function::new(addresses, Kind::Code, name) }
    })
}
