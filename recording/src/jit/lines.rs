//! The source lines of one function in a jitdump.

use super::records::{Header, Load};
use crate::fields::{Fields, until_nul};
use std::ops::Range;

/// V8 adds the size of an ELF header to every address, for the sake of old versions of perf.
const V8_SHIFT: u64 = 0x40;
/// Stands for the file name of the entry before.
const SAME_FILE: &[u8] = b"\xff";
/// An entry starts with an address, a line and a column.
const FIXED_SIZE: usize = 16;

/// The code from `offset` in its function on is of this line.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) offset: u64,
    pub(crate) number: u32,
    /// Where the dump has the name of the source file; empty if that is not known.
    pub(crate) file: Range<usize>,
}

/// The `count` entries at `entries` in `dump`, which belong to `load`, in order of offset.
pub(crate) fn read(
    dump: &[u8],
    header: Header,
    load: &Load,
    count: u64,
    entries: Range<usize>,
) -> Vec<Line> {
    let start = load.address.wrapping_add(if header.is_from_v8 { V8_SHIFT } else { 0 });
    let script = script_in_name(dump, load).filter(|_| header.is_from_v8);
    let (dump, mut at) = (&dump[..entries.end], entries.start);
    let mut lines: Vec<Line> = Vec::new();
    for _ in 0..count {
        let mut fields = Fields::at(dump, at as u64);
        let (Some(address), Some(number), Some(_column)) =
            (fields.u64(), fields.u32(), fields.u32())
        else {
            break;
        };
        let (name, name_start) = (until_nul(fields.0), at + FIXED_SIZE);
        let mut file = name_start..name_start + name.len();
        at = file.end + 1;
        if name == SAME_FILE {
            file = lines.last().map_or(0..0, |before| before.file.clone());
        } else if let Some(script) = script.clone().filter(|it| is_garbled(fields.0, it.len())) {
            at = name_start + script.len() + 1;
            file = script;
        }
        // Once the entries are out of step, nothing after them can be trusted.
        let offset = address.wrapping_sub(start);
        if offset > load.code.len() as u64 {
            break;
        }
        lines.push(Line { offset, number, file });
    }
    lines.sort_by_key(|line| line.offset);
    lines
}

/// Node.js 20 writes freed memory in place of the name of a user's script, at that name's `size`
/// and with NULs in it. Returns whether `rest` starts that way.
fn is_garbled(rest: &[u8], size: usize) -> bool {
    let is_text = |name| str::from_utf8(name).is_ok_and(|it| !it.contains(char::is_control));
    // Freed memory starts with a pointer, which has a NUL by its seventh byte.
    let name = until_nul(rest);
    let is_whole_name = name.len() > 6 && is_text(name);
    rest.get(size) == Some(&0) && !is_text(&rest[..size]) && !is_whole_name
}

/// Where the script is in a name of V8's, such as `JS:*main /srv/app.js:12:3`.
fn script_in_name(dump: &[u8], load: &Load) -> Option<Range<usize>> {
    let name = &dump[load.name.clone()];
    let end = name.rsplitn(3, |&byte| byte == b':').nth(2)?.len();
    // The function's own name may have spaces too, as `get size` has.
    let is_script = |&at: &usize| name[at..].starts_with(b"/") || name[at..].starts_with(b"file:");
    let mut starts = memchr::memchr_iter(b' ', &name[..end]).map(|space| space + 1);
    let start = starts.clone().find(is_script).or_else(|| starts.next_back())?;
    Some(load.name.start + start..load.name.start + end)
}
