//! Small programs and traces, and a listing that is easy to compare.

use libipt::{
    event::EventKind,
    flow::{Options, Step},
    packet::{CompressedIp, Packet},
};
use libipt_recorder::perf::{Mapping, Origin, PerfData as Writer, Setup, Task};
use libipt_recording::{
    Input, Item, Reader, Selection,
    perf::{CodeSearch, PerfData},
};
use std::{fs, path::Path};
use tempfile::TempDir;

pub(crate) const MODE_64: Packet = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };

/// A file system with the programs `/one`, `/two` and `/three`. Each has as many instructions as
/// its name says, the last a system call.
pub(crate) struct Root(TempDir);

impl Root {
    pub(crate) fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        for (name, size) in [("one", 1), ("two", 2), ("three", 3)] {
            root.write(name, &program(size));
        }
        root
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, content: &[u8]) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn search(&self) -> CodeSearch {
        let mut search = CodeSearch::default();
        search.sysroot = Some(self.path().into());
        search.build_id_cache = Some(self.path().join("cache"));
        search
    }

    pub(crate) fn input(&self, file: Vec<u8>) -> Input {
        Input::perf(&PerfData::from_bytes(file).unwrap(), self.search())
    }

    pub(crate) fn list(&self, writer: &Writer) -> String {
        list(&self.input(writer.to_file()), &Selection::default())
    }
}

/// `size` instructions: `nop`s and a `syscall`.
pub(crate) fn program(size: usize) -> Vec<u8> {
    [vec![0x90; size - 1], vec![0x0f, 0x05]].concat()
}

pub(crate) fn at(pid: u32, cpu: u32, tsc: u64) -> Origin {
    Origin { task: Task::process(pid), cpu, tsc }
}

pub(crate) fn mapping(path: &str, address: u64) -> Mapping {
    Mapping::new(path, 0, 0x1000, address)
}

/// A recording in which process 7 has started `/two`, at 0x1000, on CPU 0.
pub(crate) fn started(setup: Setup) -> Writer {
    let (mut writer, start) = (Writer::new(setup), at(7, 0, 100));
    writer.itrace_start(start).exec(start, "two").mmap(start, &mapping("/two", 0x1000));
    writer
}

pub(crate) fn encode(packets: &[Packet]) -> Vec<u8> {
    let mut bytes = Vec::new();
    packets.iter().for_each(|packet| packet.encode(&mut bytes).unwrap());
    bytes
}

/// For each time and address, a PSB and then code from there to the next system call.
pub(crate) fn visits(list: &[(u64, u64)]) -> Vec<u8> {
    let visit = |&(tsc, ip): &(u64, u64)| {
        let (enable, disable) = (CompressedIp::Full(ip), CompressedIp::Suppressed);
        let header = encode(&[Packet::Psb, Packet::Tsc(tsc), Packet::PsbEnd, MODE_64]);
        [header, encode(&[Packet::TipPge(enable), Packet::TipPgd(disable)])].concat()
    };
    list.iter().flat_map(visit).collect()
}

/// Each block as `address*instructions`, between contexts, gaps, errors and PTWRITEs.
pub(crate) fn list(input: &Input, selection: &Selection) -> String {
    let words = Reader::new(input, Options::default(), selection).filter_map(|item| match item {
        Item::Step(Step::Block(block)) if block.instruction_count() != 0 => {
            Some(format!("{:x}*{}", block.ip(), block.instruction_count()))
        }
        Item::Step(Step::Event(event)) => match event.kind() {
            EventKind::PtWrite { payload, .. } => Some(format!("ptw:{payload}")),
            _ => None,
        },
        Item::Context(context) => Some(format!("[{context}]")),
        Item::Gap(gap) => Some(format!("<{gap}>")),
        Item::Error(_) => Some("error".into()),
        Item::Hidden(_) => Some("hidden".into()),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" ")
}
