//! The forms that a perf.data and the trace in it can take.

use crate::support::{Root, at, list, mapping, run, started, visits};
use libipt::{
    AddressFilter, Errata, FilterKind,
    packet::{CompressedIp, Packet},
};
use libipt_recorder::perf::{AUX_TRUNCATED, Buffers, Compression, Sampling, Setup};
use libipt_recording::{
    Error, Selection,
    perf::{PerfData, Trigger},
};
use libipt_tests::encode;

const LABEL: &str = "[cpu 0, pid 7, tid 7, two]";

/// Visits to the first and the second instruction of `/two` in turn, at increasing times.
fn numbered(range: std::ops::Range<u64>) -> Vec<u8> {
    visits(&range.map(|number| (1000 + 10 * number, 0x1000 + number % 2)).collect::<Vec<_>>())
}

#[test]
fn file_pipe_and_compressed_forms_read_alike() {
    let root = Root::new();
    let mut plain = started(Setup::default());
    plain.trace(at(7, 0, 2000), numbered(0..2));
    let mut writers = vec![plain.clone()];
    for (piece, aligned) in [(60_000, false), (13, false), (13, true)] {
        writers.push(plain.clone().compress(Compression { piece, aligned }).clone());
    }
    for file in writers.iter().flat_map(|writer| [writer.to_file(), writer.to_pipe()]) {
        let input = root.input(file);
        assert_eq!(list(&input, &Selection::default()), format!("{LABEL} 1000*2 1001*1"));
        assert_eq!(input.perf_data().unwrap().defects(), []);
    }
}

#[test]
fn records_may_cut_packets_anywhere() {
    let (root, trace) = (Root::new(), numbered(0..3));
    for size in 1..trace.len() {
        let mut writer = started(Setup::default());
        writer.trace_in_pieces(at(7, 0, 2000), trace.clone(), size);
        assert_eq!(root.list(&writer), format!("{LABEL} 1000*2 1001*1 1000*2"), "size {size}");
    }
}

#[test]
fn a_hole_in_the_offsets_is_a_gap() {
    let (mut writer, end) = (started(Setup::default()), at(7, 0, 2000));
    writer.auxtrace(end, 0, numbered(0..1)).auxtrace(end, 140, numbered(1..2));
    let expected = format!("{LABEL} 1000*2 <100 bytes of trace lost> 1001*1");
    assert_eq!(Root::new().list(&writer), expected);
}

#[test]
fn a_truncated_buffer_is_a_gap_although_the_offsets_go_on() {
    for buffers in [Buffers::PerCpu, Buffers::PerThread] {
        // The first part ends inside a TIP.PGE, which the second must not complete.
        let (first, second) = (&numbered(0..2)[..70], numbered(2..3));
        let (mut writer, end) = (started(Setup { buffers, ..Setup::default() }), at(7, 0, 2000));
        writer.aux(end, 0, 70, AUX_TRUNCATED).aux(end, 70, second.len() as u64, AUX_TRUNCATED);
        writer.auxtrace(end, 0, [first, &second].concat());
        let listing = Root::new().list(&writer);
        assert!(listing.ends_with("two] 1000*2 <trace lost> 1000*2 <trace lost>"), "{listing}");
    }
}

#[test]
fn overlapping_snapshots_are_decoded_once() {
    let trace = numbered(0..7);
    let size = trace.len() / 7;
    // Neither starts or ends at a PSB.
    let (first, second) = (0..3 * size + 5, size - 9..4 * size);
    // The offsets are right until the buffer has wrapped.
    for offset in [second.start as u64, 0, 0x10_0000] {
        let (mut writer, end) =
            (started(Setup { snapshot: true, ..Setup::default() }), at(7, 0, 2000));
        writer.auxtrace(end, 0, &trace[first.clone()]);
        writer.auxtrace(end, offset, &trace[second.clone()]);
        writer.auxtrace(end, offset, &trace[second.clone()]);
        writer.auxtrace(end, 0x20_0000, &trace[6 * size - 4..]);
        let expected = format!("{LABEL} 1000*2 1001*1 1000*2 1001*1 <not recorded> 1000*2");
        assert_eq!(Root::new().list(&writer), expected, "offset {offset}");
    }
}

#[test]
fn trace_in_samples_is_decoded_once() {
    let sampling = Some(Sampling { period: 5000, frequency: false, trace_size: 4096 });
    let mut writer = started(Setup { sampling, ..Setup::default() });
    for range in [0..2, 1..3, 5..6] {
        writer.sample(at(7, 0, 1000 + 10 * range.end), 0x1000, &numbered(range));
    }
    let expected = format!("{LABEL} 1000*2 1001*1 1000*2 <not recorded> 1001*1");
    assert_eq!(Root::new().list(&writer), expected);

    let data = PerfData::from_bytes(writer.to_file()).unwrap();
    let event = data.events().iter().find(|event| event.samples == 3).unwrap();
    assert_eq!(event.trigger, Trigger::Overflow { period: 5000 });
}

#[test]
fn ptwrites_come_out_without_branch_tracing() {
    let ptwrite = |payload| Packet::Ptw { payload, wide: false, has_ip: true };
    let place = Packet::Fup(CompressedIp::Full(0x5000));
    let header = [Packet::Psb, Packet::Tsc(1000), Packet::PsbEnd];
    let mut writer = started(Setup { branches: false, ptwrite: true, ..Setup::default() });
    let trace = [encode(&header), encode(&[ptwrite(1), place, ptwrite(2), place])].concat();
    writer.trace(at(7, 0, 2000), trace);
    assert_eq!(Root::new().list(&writer), format!("{LABEL} ptw:1 ptw:2"));
    assert!(!PerfData::from_bytes(writer.to_file()).unwrap().settings().branches);
}

#[test]
fn the_configuration_comes_from_the_file() {
    let filter = "filter 0x10/0x20@/three,stop 0xffffffff81000000/0x100".into();
    let setup = Setup { cpu: "6/78/3".parse().unwrap(), filter, ..Setup::default() };
    let mut writer = started(setup.clone());
    writer.mmap(at(7, 0, 200), &mapping("/three", 0x7000)).trace(at(7, 0, 2000), numbered(0..1));
    for file in [writer.to_file(), writer.to_pipe()] {
        let data = PerfData::from_bytes(file).unwrap();
        assert_eq!(data.config().clock, setup.clock);
        assert!(data.config().errata.contains(Errata::SKL014));
        let kernel = 0xffff_ffff_8100_0000;
        let expected = [
            AddressFilter { kind: FilterKind::Trace, first: 0x7010, last: 0x702f },
            AddressFilter { kind: FilterKind::Stop, first: kernel, last: kernel + 0xff },
        ];
        assert_eq!(data.config().filters, expected);
        assert_eq!(data.machine().command, setup.command);
        assert_eq!(data.timebase().unwrap().nanoseconds(4000), setup.time.nanoseconds(4000));
        assert_eq!(data.streams()[0].first_tsc(), Some(1000));
    }
}

#[test]
fn a_recording_without_intel_pt_names_its_events() {
    // A pipe's header, and an ATTR record of 64 bytes that are zero but for their size.
    let mut file = [&b"PERFILE2"[..], &16_u64.to_le_bytes(), &[64, 0, 0, 0, 0, 0, 72, 0]].concat();
    file.extend([0, 0, 0, 0, 64].into_iter().chain([0; 59]));
    let error = PerfData::from_bytes(file).unwrap_err();
    assert!(matches!(&error, Error::NoIntelPt { events, .. } if events == &["cycles"]));
    assert!(error.to_string().contains("perf record -e intel_pt//"));
}

#[test]
fn an_empty_trace_is_called_empty() {
    let (root, mut writer) = (Root::new(), started(Setup::default()));
    writer.itrace_start(at(8, 0, 200)).mmap(at(7, 0, 300), &mapping("/three", 0x1000));
    root.write("perf.data", &writer.to_file());
    for command in ["ptxed perf.data", "ptdump perf.data", "ptstat top --from +1ms perf.data"] {
        let (status, _, said) = run(root.path(), command);
        assert!(status == 1 && said.contains("empty") && !said.contains("tsc=1"), "{said}");
    }
}

#[test]
fn notnt_is_bit_55_of_the_configuration() {
    let mut file = started(Setup::default()).to_file();
    let settings = PerfData::from_bytes(file.clone()).unwrap().settings().clone();
    assert!(settings.tnt);
    let config = file.windows(8).position(|word| word == settings.config.to_le_bytes()).unwrap();
    file[config + 6] |= 0x80;
    assert!(!PerfData::from_bytes(file).unwrap().settings().tnt);
}
