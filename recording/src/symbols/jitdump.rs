//! The functions and source lines in a jitdump, by their offsets in it.

use super::{Region, SourceLine, Symbol};
use crate::{
    fields::index,
    jit::{
        MAX_PLACEMENTS,
        lines::{self, Line},
        records::{self, Body, Header, Load, Record},
    },
    text::printable,
};
use libipt::Bytes;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

#[derive(Debug)]
pub(super) struct Jitdump {
    bytes: Bytes,
    header: Header,
    /// In the order of the file.
    functions: Vec<Function>,
}

#[derive(Debug)]
struct Function {
    /// The offsets of its records.
    load_at: usize,
    lines_at: Option<usize>,
    lines: OnceLock<Box<[Line]>>,
}

impl Jitdump {
    /// `None` if `bytes` are no jitdump.
    pub(super) fn read(bytes: &Bytes) -> Option<Self> {
        /// The lines of a function come right before its load, but threads may write in between.
        const MOST_WAITING: usize = 1 << 12;
        let header = Header::read(bytes).ok()?;
        let mut waiting = FxHashMap::default();
        let function = |Record { place, body, .. }| match body {
            Body::Lines { address, .. } => {
                if waiting.len() == MOST_WAITING {
                    waiting.clear();
                }
                waiting.insert(address, place.start);
                None
            }
            Body::Load(Load { address, code, .. }) if !code.is_empty() => {
                let lines_at = waiting.remove(&address);
                Some(Function { load_at: place.start, lines_at, lines: OnceLock::new() })
            }
            _ => None,
        };
        let functions = records::all(bytes, header).flatten().filter_map(function);
        Some(Self {
            bytes: bytes.clone(),
            header,
            functions: functions.take(MAX_PLACEMENTS).collect(),
        })
    }

    fn body_at(&self, offset: usize) -> Option<Body> {
        Some(Record::read(&self.bytes, offset).ok()?.body)
    }

    /// The function whose code has the byte at `offset`, and how far that is from its start.
    fn function_at(&self, offset: u64) -> Option<(&Function, Load, u64)> {
        let offset = index(offset);
        let before = &self.functions[..self.functions.partition_point(|it| it.load_at <= offset)];
        let function = before.last()?;
        let Body::Load(load) = self.body_at(function.load_at)? else { return None };
        let distance = load.code.contains(&offset).then(|| offset - load.code.start)?;
        Some((function, load, distance as u64))
    }

    pub(super) fn region(&self, offset: u64) -> Region {
        let Some((_, load, distance)) = self.function_at(offset) else {
            return Region::new(offset..offset.saturating_add(1), None);
        };
        let symbol = Symbol::generated(self.bytes.slice(load.name), offset, distance);
        Region::new(load.code.start as u64..load.code.end as u64, symbol)
    }

    pub(super) fn source_line(&self, offset: u64) -> Option<SourceLine> {
        let (function, load, distance) = self.function_at(offset)?;
        let lines = function.lines.get_or_init(|| {
            match function.lines_at.and_then(|offset| self.body_at(offset)) {
                Some(Body::Lines { count, entries, .. }) => {
                    lines::read(&self.bytes, self.header, &load, count, entries).into()
                }
                _ => Box::default(),
            }
        });
        let line = lines[..lines.partition_point(|line| line.offset <= distance)].last()?;
        let file = self.bytes.slice(line.file.clone()).slice(..super::name::MAX_LENGTH);
        let is_known = line.number != 0 && !file.is_empty();
        is_known.then(|| SourceLine { file: printable(&file), line: line.number })
    }
}
