//! The compressed protocol buffer that pprof reads.

use super::{Measure, labels, plain_text};
use crate::analysis::{
    file_names::is_program,
    profile::{CallTree, Profile, TimeUnit},
};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, BufWriter, Write};

/// The file has instructions, calls and any times; pprof shows `measure` unless asked otherwise.
pub(crate) fn write(profile: &Profile, measure: Measure, out: &mut impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    let mut strings = Strings::default();
    strings.index("");
    // Messages that follow each other read as one, so the samples need not be held in memory.
    for tree in &profile.trees {
        for sample in samples(tree, profile.time_unit.is_some(), &mut strings) {
            out.write_all(&Root { samples: vec![sample], ..Root::default() }.encode_to_vec())?;
        }
    }

    let mut root = Root::default();
    let time_unit = |unit| if unit == TimeUnit::Ticks { "ticks" } else { "nanoseconds" };
    let time = profile.time_unit.map(|unit| ("time", time_unit(unit)));
    for (kind, unit) in [("instructions", "count"), ("calls", "count")].into_iter().chain(time) {
        root.sample_types.push(ValueType { kind: strings.index(kind), unit: strings.index(unit) });
    }
    root.default_sample_type =
        strings.index(if measure == Measure::Time { "time" } else { "instructions" });

    let mut mappings = FxHashMap::default();
    // pprof adds up the functions of one name.
    for ((id, function), label) in (1..).zip(&profile.functions).zip(labels::of_profile(profile)) {
        let name = strings.index(&label);
        let file = strings.index(&function.file);
        let mapping = *mappings.entry(file).or_insert_with(|| {
            let id = root.mappings.len() as u64 + 1;
            // With `has_functions`, pprof does not look for the file.
            root.mappings.push(Mapping { id, file, has_functions: true });
            id
        });
        root.functions.push(Function { id, name });
        root.locations.push(Location { id, mapping, lines: vec![Line { function: id }] });
    }
    // pprof takes the first file for the program.
    root.mappings.sort_by_key(|mapping| !is_program(&strings.list[mapping.file as usize]));
    root.strings = strings.list;
    out.write_all(&root.encode_to_vec())?;
    out.into_inner()?.finish().map(drop)
}

fn samples<'a>(
    tree: &'a CallTree,
    has_time: bool,
    strings: &mut Strings,
) -> impl Iterator<Item = Sample> + use<'a> {
    let thread = &tree.thread;
    let pid = thread.pid.map(|id| id.to_string());
    let tid = thread.tid.map(|id| id.to_string());
    let name = tree.thread().map(|thread| thread.name.clone());
    let labels = [("thread", name), ("pid", pid), ("tid", tid)];
    let label = |(key, text): (_, Option<String>)| {
        Some(Label { key: strings.index(key), text: strings.index(&text?) })
    };
    let labels: Vec<_> = labels.into_iter().filter_map(label).collect();
    tree.nodes.iter().map(move |node| {
        let stack = std::iter::successors(Some(node), |node| Some(&tree.nodes[node.parent?]));
        let values =
            [node.instructions, node.calls].into_iter().chain(has_time.then_some(node.time));
        Sample {
            locations: stack.map(|node| node.function as u64 + 1).collect(),
            values: values.map(|value| value.try_into().unwrap_or(i64::MAX)).collect(),
            labels: labels.clone(),
        }
    })
}

#[derive(Default)]
struct Strings {
    list: Vec<String>,
    indices: FxHashMap<String, u64>,
}

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        *self.indices.entry(text.into()).or_insert_with(|| {
            self.list.push(plain_text(text));
            self.list.len() as u64 - 1
        })
    }
}

// The fields of pprof's schema that are used here. Text is an index into `Root::strings`.

#[derive(Message)]
struct Root {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 14)]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    kind: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    values: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 5)]
    file: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::profile::Function;
    use std::io::Read;

    #[test]
    fn the_program_is_the_first_mapping() {
        let files = ["[vdso]", "/lib/libc.so.6", "", "/a.sources/a.solver"];
        let function = |file: &str| Function { file: file.into(), ..Function::default() };
        let profile = Profile { functions: files.map(function).into(), ..Profile::default() };
        let (mut packed, mut bytes) = (Vec::new(), Vec::new());
        write(&profile, Measure::Instructions, &mut packed).unwrap();
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
        let root = Root::decode(&bytes[..]).unwrap();
        assert_eq!(root.strings[root.mappings[0].file as usize], "/a.sources/a.solver");
    }
}
