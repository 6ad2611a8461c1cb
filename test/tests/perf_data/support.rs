//! Small programs and traces, and a listing that is easy to compare.

use libipt::{
    event::EventKind,
    flow::{Options, Step},
    packet::{CompressedIp, Packet},
};
use libipt_recorder::perf::{Mapping, Origin, PerfData as Writer, Setup, Task};
use libipt_recording::{
    Caveat, Input, Item, Problem, Reader, Selection,
    perf::{CodeSearch, PerfData},
    symbols::Symbolizer,
};
use libipt_tests::encode;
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

/// An input, with the files that it may still look for.
pub(crate) struct Opened {
    input: Input,
    _root: Root,
}

impl std::ops::Deref for Opened {
    type Target = Input;

    fn deref(&self) -> &Input {
        &self.input
    }
}

impl Root {
    /// The [`functions`] that run in `input`.
    pub(crate) fn ran(self, input: Input) -> (String, Opened) {
        (functions(&input, &self.search()), Opened { input, _root: self })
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

/// For each time and address, a PSB and then code from there to the next system call.
pub(crate) fn visits(list: &[(u64, u64)]) -> Vec<u8> {
    let visit = |&(tsc, ip): &(u64, u64)| {
        let (enable, disable) = (CompressedIp::Full(ip), CompressedIp::Suppressed);
        let header = encode(&[Packet::Psb, Packet::Tsc(tsc), Packet::PsbEnd, MODE_64]);
        [header, encode(&[Packet::TipPge(enable), Packet::TipPgd(disable)])].concat()
    };
    list.iter().flat_map(visit).collect()
}

/// Checks that [`Reader::instructions`] gives what the walker's blocks hold, unless `input` can be
/// read only once.
pub(crate) fn assert_instructions_agree(input: &Input, selection: &Selection) {
    if input.size().is_none() {
        return;
    }
    let mut found = Reader::instructions(input, selection);
    let mut walker = Reader::new(input, Options::default(), selection);
    while let Some(item) = walker.next() {
        match item {
            Item::Step(Step::Block(block)) => {
                for instruction in walker.decoder().instructions(&block) {
                    assert_eq!(found.next(), Some(Ok(instruction)));
                }
            }
            Item::Error(error) => assert_eq!(found.next(), Some(Err(error))),
            _ => {}
        }
    }
    assert_eq!(found.next(), None);
}

/// Each block as `address*instructions`, between contexts, gaps, errors and PTWRITEs.
pub(crate) fn list(input: &Input, selection: &Selection) -> String {
    assert_instructions_agree(input, selection);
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

/// Like [`list`], with each block's function in place of its address, and no contexts. Blocks that
/// follow each other in one function are joined.
pub(crate) fn functions(input: &Input, search: &CodeSearch) -> String {
    assert_instructions_agree(input, &Selection::default());
    let symbolizer = Symbolizer::new(search);
    let mut options = Options::default();
    options.share_code = true;
    let mut reader = Reader::new(input, options, &Selection::default());
    let (mut words, mut is_open) = (Vec::<(String, u64)>::new(), false);
    while let Some(item) = reader.next() {
        match item {
            Item::Step(Step::Block(block)) if block.instruction_count() != 0 => {
                let symbol = reader.space().locate(block.ip()).and_then(|it| symbolizer.symbol(it));
                let name = symbol.map_or("?".into(), |symbol| symbol.name().to_owned());
                match words.last_mut().filter(|last| is_open && last.0 == name) {
                    Some(last) => last.1 += block.instruction_count(),
                    None => words.push((name, block.instruction_count())),
                }
                is_open = true;
            }
            Item::Step(Step::Event(event)) if !event.is_status_update() => is_open = false,
            Item::Error(_) => words.push(("error".into(), 0)),
            _ => {}
        }
    }
    let word = |(name, count)| if count == 0 { name } else { format!("{name}*{count}") };
    words.into_iter().map(word).collect::<Vec<_>>().join(" ")
}

pub(crate) fn caveats(input: &Input) -> Vec<Caveat> {
    let mut reader = Reader::new(input, Options::default(), &Selection::default());
    reader.by_ref().for_each(drop);
    reader.caveats()
}

/// Where [`elf`] puts the code in its file.
pub(crate) const CODE_OFFSET: u64 = 0x100;

/// An ELF file with a build id of twenty times `id`, and `code` linked at `address`.
pub(crate) fn elf(id: u8, address: u64, code: &[u8]) -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let size = code.len() as u64;
    let mut file = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0".to_vec(),
        words(&[address, 64, 0]),
        vec![0, 0, 0, 0, 64, 0, 56, 0, 2, 0, 0, 0, 0, 0, 0, 0],
        words(&[1, CODE_OFFSET, address, address, size, size, 1]),
        words(&[4, 176, 0, 0, 36, 36, 4]),
        b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0".to_vec(),
        vec![id; 20],
    ]
    .concat();
    file.resize(CODE_OFFSET as usize, 0);
    [&file, code].concat()
}

pub(crate) fn problems(input: &Input) -> Vec<(String, Problem)> {
    let mut reader = Reader::new(input, Options::default(), &Selection::default());
    reader.by_ref().for_each(drop);
    reader.problems().iter().map(|(file, problem)| (file.name().into(), problem.clone())).collect()
}

/// Runs a tool in `folder`, and gives its status, output and messages.
pub(crate) fn run(folder: &Path, command: &str) -> (i32, String, String) {
    let mut words = command.split(' ');
    let mut tool = libipt_tests::tool(words.next().unwrap());
    let done = tool.args(words).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (done.status.code().unwrap(), text(done.stdout), text(done.stderr))
}
