//! What /proc tells about a thread.

use std::{
    fs::{self, File},
    io,
};

use crate::perf::{Mapping, Task};

fn read(tid: u32, file: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/{file}"))?).into_owned())
}

fn status(tid: u32, field: &str) -> io::Result<String> {
    let status = read(tid, "status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value.ok_or(io::ErrorKind::InvalidData)?.trim().to_owned())
}

pub(super) fn task(tid: u32) -> io::Result<Task> {
    Ok(Task { pid: status(tid, "Tgid")?.parse().map_err(io::Error::other)?, tid })
}

pub(super) fn is_asleep(tid: u32) -> bool {
    status(tid, "State").is_ok_and(|state| state.starts_with(['S', 'D']))
}

pub(super) fn name(tid: u32) -> io::Result<String> {
    Ok(read(tid, "comm")?.trim_end_matches('\n').to_owned())
}

/// The address space, until the next exec.
pub(super) fn memory(tid: u32) -> io::Result<File> {
    File::open(format!("/proc/{tid}/mem"))
}

/// Where the program itself starts, after any dynamic linker.
pub(super) fn entry_point(tid: u32) -> io::Result<u64> {
    let vector = fs::read(format!("/proc/{tid}/auxv"))?;
    let (words, _) = vector.as_chunks();
    let entry = words.chunks_exact(2).find(|pair| u64::from_ne_bytes(pair[0]) == libc::AT_ENTRY);
    Ok(u64::from_ne_bytes(entry.ok_or(io::ErrorKind::InvalidData)?[1]))
}

/// The executable mappings, named as perf names them.
pub(super) fn code(tid: u32) -> io::Result<Vec<Mapping>> {
    Ok(read(tid, "maps")?.lines().filter_map(parse_mapping).collect())
}

/// Parses `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse_mapping(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, offset) = (fields.next()?, hex(fields.next()?)?);
    let path = match fields.nth(2).unwrap_or("").trim_start() {
        // The kernel emulates this page, and never reports it.
        "[vsyscall]" => return None,
        "" => "//anon",
        path => path,
    };
    let (start, end) = (hex(start)?, hex(end)?);
    permissions.contains('x').then(|| Mapping::new(path, offset, end - start, start))
}
