//! The cost follows the code that runs, and not the number of processes, mappings or files.

use crate::support::{Root, at, list, mapping, program, started, visits};
use libipt::flow::{Detail, Options, Stats};
use libipt_recorder::perf::{Setup, Task};
use libipt_recording::{Input, Reader, Selection, perf::PerfData};
use libipt_tests::encode;

/// The number of instructions, and how they were decoded.
fn count(input: &Input) -> (u64, Stats) {
    let mut options = Options::default();
    options.detail = Detail::Counts;
    options.share_code = true;
    let mut reader = Reader::new(input, options, &Selection::default());
    let steps = reader.by_ref().filter_map(|item| match item {
        libipt_recording::Item::Step(step) => Some(step.instruction_count()),
        _ => None,
    });
    (steps.sum(), reader.decoder().stats())
}

#[test]
fn processes_and_their_versions_share_the_code_of_a_file() {
    use libipt::packet::{CompressedIp::*, Packet, Tnt};
    let root = Root::new();
    root.write("branches", &[[0x74, 0].repeat(6), program(1)].concat());
    let (mut writer, mut trace) = (started(Setup::default()), Vec::new());
    for pid in 10..210 {
        let (start, base) = (at(pid, 0, 1000 * u64::from(pid)), 0x10_0000 * u64::from(pid));
        writer.switch_in(start, Task::process(pid - 1)).exec(start, "branches");
        writer.mmap(start, &mapping("/branches", base));
        // Each replaces the last, so each makes a new version of the process.
        for (tsc, plugin) in [(100, "/one"), (300, "/two"), (500, "/three")] {
            writer.mmap(start.later(tsc), &mapping(plugin, 0x1000));
            let header = [Packet::Psb, Packet::Tsc(start.tsc + tsc + 50), Packet::PsbEnd];
            let outcomes = Packet::Tnt8(Tnt { bits: 0, len: 6 });
            let code = [Packet::TipPge(Full(base)), outcomes, Packet::TipPgd(Suppressed)];
            trace.extend(header.into_iter().chain([crate::support::MODE_64]).chain(code));
        }
    }
    writer.trace(at(7, 0, 900_000), encode(&trace));
    let (instructions, stats) = count(&root.input(writer.to_file()));
    assert_eq!(instructions, 200 * 3 * 7);
    assert!(stats.blocks_read <= 7 && stats.transitions_built <= 2, "{stats:?}");
}

#[test]
fn a_file_is_opened_when_its_code_first_runs() {
    let (root, mut writer) = (Root::new(), started(Setup::default()));
    writer.mmap(at(7, 0, 100), &mapping("/late", 0x5000));
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x1000), (2000, 0x5000)]));
    let input = root.input(writer.to_file());
    let mut first_visit = Reader::instructions(&input, &Selection::default());
    assert_eq!(first_visit.next().unwrap().unwrap().ip(), 0x1000);
    root.write("late", &program(4));
    assert!(list(&input, &Selection::default()).ends_with("1000*2 5000*4"));
}

#[cfg(unix)]
#[test]
fn more_files_can_run_than_a_process_may_map() {
    const FILES: u64 = 70_000;
    let (root, mut writer) = (Root::new(), started(Setup::default()));
    let address = |number: u64| 0x10_0000 + 0x1000 * number;
    for number in 0..FILES {
        let name = format!("jitted-{number}.so");
        std::os::unix::fs::symlink("three", root.path().join(&name)).unwrap();
        writer.mmap(at(7, 0, 200), &mapping(&format!("/{name}"), address(number)));
    }
    let runs: Vec<_> = (0..FILES).map(|number| (1000, address(number))).collect();
    writer.trace(at(7, 0, 9000), visits(&runs));
    let data = PerfData::from_bytes(writer.to_file()).unwrap();
    assert_eq!(count(&Input::perf(&data, root.search())).0, 3 * FILES);
    assert!(data.mapped_files(&root.search()).iter().all(|file| file.problem().is_none()));
}
