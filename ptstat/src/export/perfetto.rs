//! A timeline for Perfetto: a track for each thread and a slice for each call and each untraced
//! stretch, written as they happen.

use super::{Measure, UNTRACED, labels::Labeller, plain_text};
use crate::analysis::{
    profile::{Function, Thread},
    timeline::{Entrance, Moment, Timeline},
};
use prost::Message;
use std::io::{self, Write};

const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;

/// Flags of a packet: the table of names starts here, or the packet needs that table.
const STARTS_NAMES: u32 = 1;
const NEEDS_NAMES: u32 = 2;

/// Tracks of processes are numbered apart from those of threads.
const PROCESS_TRACKS: u64 = 1 << 32;

/// The names of functions are numbered from 1, and never get this far.
const UNTRACED_NAME: u64 = u32::MAX as u64;

pub(crate) struct Perfetto<W> {
    out: W,
    /// One axis serves all threads, so unless it is given, the first call decides.
    axis: Option<Measure>,
    /// The position of each thread's last event.
    positions: Vec<Option<u64>>,
    /// The position of the last event of any thread.
    latest: u64,
    function_count: u64,
    labeller: Labeller,
    has_begun: bool,
    has_named_untraced: bool,
    buffer: Vec<u8>,
}

impl<W: Write> Perfetto<W> {
    pub(crate) fn new(out: W, axis: Option<Measure>) -> Self {
        Self {
            out,
            axis,
            positions: Default::default(),
            latest: 0,
            function_count: 0,
            labeller: Labeller::default(),
            has_begun: false,
            has_named_untraced: false,
            buffer: Default::default(),
        }
    }

    /// What positions on the timeline stand for, once there are any.
    #[cfg(feature = "cli")]
    pub(crate) fn axis(&self) -> Option<Measure> {
        self.axis
    }

    fn write(&mut self, mut packet: Packet) -> io::Result<()> {
        packet.sequence = 1;
        let has_begun = std::mem::replace(&mut self.has_begun, true);
        packet.flags = if has_begun { NEEDS_NAMES } else { STARTS_NAMES };
        self.buffer.clear();
        Trace { packet: Some(packet) }.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    fn event(&mut self, thread: usize, at: Moment, event: Event) -> io::Result<()> {
        let natural = if at.time.is_some() { Measure::Time } else { Measure::Instructions };
        // A gap may come before the first timing packet, and lies at the start on either axis.
        if event.kind != INSTANT {
            self.axis.get_or_insert(natural);
        }
        let known = match self.axis.unwrap_or(natural) {
            Measure::Time => at.clock(),
            Measure::Instructions => Some(at.instructions),
        };
        // Perfetto sorts by position, so slices nest only if no thread ever goes back.
        let last = self.positions[thread];
        self.latest = known.max(last).unwrap_or(self.latest).min(i64::MAX as u64);
        self.positions[thread] = Some(self.latest);
        let event = Some(Event { track: thread as u64 + 1, ..event });
        self.write(Packet { timestamp: Some(self.latest), event, ..Packet::default() })
    }

    fn name(&mut self, name: Name) -> io::Result<()> {
        self.write(Packet { names: Some(Names { name: Some(name) }), ..Packet::default() })
    }

    fn track(&mut self, track: TrackDescriptor) -> io::Result<()> {
        self.write(Packet { track: Some(track), ..Packet::default() })
    }
}

impl<W: Write> Timeline for Perfetto<W> {
    fn thread(&mut self, thread: &Thread) -> io::Result<()> {
        self.positions.push(None);
        let id = self.positions.len() as u64;
        let name = plain_text(&thread.name);
        // Perfetto keeps 0 for the idle task, and has no room for perf's -1.
        let usable = |id: Option<u32>| i32::try_from(id?).ok().filter(|&id| id > 0);
        let Some((pid, tid)) = usable(thread.pid).zip(usable(thread.tid)) else {
            return self.track(TrackDescriptor {
                id,
                name: Some(name),
                ..TrackDescriptor::default()
            });
        };
        if pid == tid {
            let process = Some(ProcessIds { pid, name: name.clone() });
            self.track(TrackDescriptor {
                id: PROCESS_TRACKS + id,
                process,
                ..TrackDescriptor::default()
            })?;
        }
        self.track(TrackDescriptor {
            id,
            thread: Some(ThreadIds { pid, tid, name }),
            ..TrackDescriptor::default()
        })
    }

    fn function(&mut self, function: &Function) -> io::Result<()> {
        self.function_count += 1;
        let text = plain_text(&self.labeller.label(function));
        self.name(Name { id: self.function_count, text })
    }

    fn enter(&mut self, thread: usize, function: usize, _: Entrance, at: Moment) -> io::Result<()> {
        let name_id = Some(function as u64 + 1);
        self.event(thread, at, Event { kind: SLICE_BEGIN, name_id, ..Event::default() })
    }

    fn leave(&mut self, thread: usize, _: bool, at: Moment) -> io::Result<()> {
        self.event(thread, at, Event { kind: SLICE_END, ..Event::default() })
    }

    fn gap(&mut self, thread: usize, reason: &str, at: Moment) -> io::Result<()> {
        let name = Some(format!("[gap: {}]", plain_text(reason)));
        self.event(thread, at, Event { kind: INSTANT, name, ..Event::default() })
    }

    fn untraced(&mut self, thread: usize, from: Moment, to: Moment) -> io::Result<()> {
        if self.axis != Some(Measure::Time) {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_named_untraced, true) {
            self.name(Name { id: UNTRACED_NAME, text: UNTRACED.into() })?;
        }
        let name_id = Some(UNTRACED_NAME);
        self.event(thread, from, Event { kind: SLICE_BEGIN, name_id, ..Event::default() })?;
        self.leave(thread, true, to)
    }
}

// The fields of Perfetto's schema that are used here. Messages that follow each other read as
// one, so a field that may repeat can be written one value at a time.

#[derive(Message)]
struct Trace {
    #[prost(message, tag = 1)]
    packet: Option<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = 8)]
    timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    sequence: u32,
    #[prost(message, tag = 11)]
    event: Option<Event>,
    #[prost(message, tag = 12)]
    names: Option<Names>,
    #[prost(uint32, tag = 13)]
    flags: u32,
    #[prost(message, tag = 60)]
    track: Option<TrackDescriptor>,
}

#[derive(Message)]
struct Event {
    #[prost(uint32, tag = 9)]
    kind: u32,
    #[prost(uint64, optional, tag = 10)]
    name_id: Option<u64>,
    #[prost(uint64, tag = 11)]
    track: u64,
    #[prost(string, optional, tag = 23)]
    name: Option<String>,
}

#[derive(Message)]
struct Names {
    #[prost(message, tag = 2)]
    name: Option<Name>,
}

#[derive(Message)]
struct Name {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, tag = 2)]
    text: String,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, optional, tag = 2)]
    name: Option<String>,
    #[prost(message, tag = 3)]
    process: Option<ProcessIds>,
    #[prost(message, tag = 4)]
    thread: Option<ThreadIds>,
}

#[derive(Message)]
struct ProcessIds {
    #[prost(int32, tag = 1)]
    pid: i32,
    #[prost(string, tag = 6)]
    name: String,
}

#[derive(Message)]
struct ThreadIds {
    #[prost(int32, tag = 1)]
    pid: i32,
    #[prost(int32, tag = 2)]
    tid: i32,
    #[prost(string, tag = 5)]
    name: String,
}
