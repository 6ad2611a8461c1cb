//! Where the packets, records or lines of a part start. Each list is in order, and ends with the
//! part's size. A part may be damaged in any way.

use super::{c_api::CALL_SIZE, packets};

pub(super) fn of_packets(trace: &[u8]) -> Vec<usize> {
    let read = packets::read_all(trace.to_vec().into(), Default::default());
    read.into_iter().map(|(offset, _)| offset as usize).chain([trace.len()]).collect()
}

/// Of a perf.data. In the form of a file it has sizes and offsets that a record more or less would
/// put wrong, so it then has no joints inside.
pub(super) fn of_perf_data(file: &[u8]) -> Vec<usize> {
    const PIPE_HEADER: usize = 16;
    match number(file, 8, 8) == Some(PIPE_HEADER) {
        true => chain(file, PIPE_HEADER, perf_record_size),
        false => of_whole(file),
    }
}

pub(super) fn of_perf_records(records: &[u8]) -> Vec<usize> {
    chain(records, 0, perf_record_size)
}

fn perf_record_size(record: &[u8]) -> Option<usize> {
    const AUXTRACE: usize = 71;
    let trace = if number(record, 0, 4)? == AUXTRACE { number(record, 8, 8)? } else { 0 };
    number(record, 6, 2)?.checked_add(trace)
}

pub(super) fn of_jitdump(dump: &[u8]) -> Vec<usize> {
    chain(dump, number(dump, 8, 4).unwrap_or(0), |record| number(record, 4, 4))
}

pub(super) fn of_lines(text: &[u8]) -> Vec<usize> {
    chain(text, 0, |rest| Some(rest.iter().position(|&byte| byte == b'\n')? + 1))
}

pub(super) fn of_json(text: &[u8]) -> Vec<usize> {
    chain(text, 0, |rest| Some(rest.iter().position(|byte| b",{[".contains(byte))? + 1))
}

pub(super) fn of_calls(calls: &[u8]) -> Vec<usize> {
    chain(calls, 0, |_| Some(CALL_SIZE))
}

pub(super) fn of_bytes(bytes: &[u8]) -> Vec<usize> {
    (0..=bytes.len()).collect()
}

pub(super) fn of_whole(bytes: &[u8]) -> Vec<usize> {
    vec![0, bytes.len()]
}

/// Each record tells its `size`, and so where the next one starts.
fn chain(bytes: &[u8], first: usize, size: fn(&[u8]) -> Option<usize>) -> Vec<usize> {
    let next = |&at: &usize| at.checked_add(size(bytes.get(at..)?).filter(|&size| size > 0)?);
    let starts = std::iter::successors(Some(first), next).take_while(|&at| at < bytes.len());
    starts.chain([bytes.len()]).collect()
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    let field = bytes.get(at..at + width)?;
    Some(field.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}
