//! Files that are cut short, unfinished or corrupt.

use crate::support::{Root, at, list, started, visits};
use libipt_recorder::perf::{Compression, PerfData as Writer, Sampling, Setup, Task};
use libipt_recording::{
    Error, Input, Selection,
    perf::{Defect, PerfData},
};

const VISITS: usize = 6;

fn recording() -> Writer {
    let sampling = Some(Sampling { period: 100, frequency: true, trace_size: 0 });
    let filter = "filter 0x0/0x20@/two".into();
    let mut writer = started(Setup { sampling, filter, ..Setup::default() });
    writer.fork(at(7, 0, 200), Task::process(8)).sample(at(7, 0, 300), 0x1000, &[]);
    writer.trace_in_pieces(at(7, 0, 9000), visits(&[(1000, 0x1000); VISITS]), 101);
    writer
}

fn blocks(root: &Root, data: &PerfData) -> usize {
    list(&Input::perf(data, root.search()), &Selection::default()).matches("1000*2").count()
}

#[test]
fn a_cut_file_says_where_and_decodes_up_to_there() {
    let (root, file) = (Root::new(), recording().to_file());
    let mut counts = Vec::new();
    for size in 8..file.len() {
        let cut = size as u64;
        match PerfData::from_bytes(&file[..size]) {
            Ok(data) => {
                assert_eq!(data.defects(), [Defect::Truncated { offset: cut }]);
                counts.push(blocks(&root, &data));
            }
            Err(error) => {
                assert!(matches!(error, Error::Damaged { offset, .. } if offset == cut), "{error}");
                // Leave `[]` without a type: this stops compiling, as users' programs would, if
                // the libraries link a crate such as serde_json that compares numbers with its types.
                assert_eq!(counts, [], "a shorter file did open");
            }
        }
    }
    counts.dedup();
    assert_eq!(counts, Vec::from_iter(0..=VISITS));
}

#[test]
fn a_pipe_that_ends_inside_a_record_is_truncated() {
    let file = recording().to_pipe();
    let data = PerfData::from_bytes(&file[..file.len() - 20]).unwrap();
    assert_eq!(data.defects(), [Defect::Truncated { offset: file.len() as u64 - 20 }]);
    assert_eq!(blocks(&Root::new(), &data), VISITS - 1);
}

#[test]
fn a_file_that_perf_never_finished_decodes() {
    let mut file = recording().to_file();
    let word = |at: usize| u64::from_le_bytes(file[at..at + 8].try_into().unwrap());
    let end = word(40) + word(48);
    file.truncate(end as usize);
    file[48..56].fill(0);
    let data = PerfData::from_bytes(file).unwrap();
    assert_eq!(data.defects(), [Defect::Unfinished { offset: end }]);
    assert_eq!(blocks(&Root::new(), &data), VISITS);
}

#[test]
fn bad_and_lost_records_are_counted_and_the_rest_decodes() {
    let mut writer = started(Setup::default());
    writer.raw(10, 2, &[1; 16]).lost(at(7, 0, 200), 5);
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x1000)]));
    let data = PerfData::from_bytes(writer.to_file()).unwrap();
    assert_eq!(data.defects(), [Defect::BadRecords(1), Defect::LostRecords(5)]);
    assert_eq!(blocks(&Root::new(), &data), 1);
}

#[test]
fn compressed_records_cannot_unpack_without_limit() {
    let frame_header = [0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x48];
    let one_byte_128k_times = [0x02, 0x00, 0x10, 0xff];
    let mut writer = started(Setup::default());
    writer.raw(81, 0, &[&frame_header[..], &one_byte_128k_times.repeat(1000)].concat());
    assert!(matches!(PerfData::from_bytes(writer.to_file()), Err(Error::TooMany { .. })));
}

#[test]
fn no_corrupt_byte_causes_a_panic_or_makes_up_trace() {
    let (root, plain) = (Root::new(), recording());
    let packed = plain.clone().compress(Compression::default()).to_file();
    for file in [plain.to_file(), plain.to_pipe(), packed] {
        for (position, value) in (0..file.len()).flat_map(|at| [(at, 0), (at, 0xff)]) {
            let mut corrupt = file.clone();
            corrupt[position] = value;
            if let Ok(data) = PerfData::from_bytes(corrupt) {
                assert!(blocks(&root, &data) <= VISITS, "{value:#x} at {position}");
            }
        }
    }
}
